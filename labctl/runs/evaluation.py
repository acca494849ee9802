"""Scoring a finished run's test rows on any bench, with no training."""

import math
from collections.abc import Callable
from contextlib import ExitStack
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from labctl.bench import Bench
from labctl.bench.opening import BenchLike
from labctl.bench.scheme import topology
from labctl.data import Split
from labctl.learning.network import classify
from labctl.runs.inference import FinishedRun, TrainedNetwork
from labctl.runs.recording import Measurements, check_new_file, saving_images
from labctl.runs.relocation import stored_problem
from labctl.runs.wording import score_text, scored_figures
from labctl.training.batches import evenly_spaced
from labctl.training.setup import optical_steps, scoring_frames
from labctl_drivers.arrays import Ints
from labctl_drivers.errors import Refusal


def evaluate(
    run_dir: str | PathLike[str],
    bench: BenchLike | None = None,
    *,
    rows: int | None = None,
    bench_seed: int | None = None,
    noise_seed: int | None = None,
    save: str | PathLike[str] | None = None,
    images: str | PathLike[str] | None = None,
    data: str | PathLike[str] | None = None,
    dry_run: bool = False,
    progress: Callable[[int, int, Bench], None] = lambda done, total, bench: None,
) -> dict[str, Any]:
    """Measure the test error of a finished run. The run's folder is not changed.

    Parameters
    ----------
    run_dir : str or path
    bench : str, path or dict, optional
        Any bench that can hold the network. By default, the run's own.
    rows : int, optional
        Score only this many test rows, spread evenly over them all.
    bench_seed, noise_seed : int, optional
        Draw another simulated bench, or other noise on the same one.
    save : str or path, optional
        A new .npz or .mat file for every layer's sums and activations, row by row.
    images : str or path, optional
        A new folder for the camera images of every frame. Rows then share no frame.
    data : str or path, optional
        Where the run's data file now is, if it has moved away from the run.
    dry_run : bool
        Only work out `frames` and `bench_seconds`.
    progress : callable
        Called after each batch, with the rows done, the rows in all and the bench.

    Returns
    -------
    dict
        What `labctl evaluate --json` prints: `test_error_percent`, `test_error_interval_percent` (95%),
        `rows`, `frames`, `bench_seconds` and more.
    """
    if rows is not None and not (isinstance(rows, int | np.integer) and rows > 0):
        raise Refusal(f"the number of rows must be a whole number above 0, not {rows!r}")
    save_file = None if save is None else check_new_file(Path(save))
    run = FinishedRun.read(run_dir)
    problem = stored_problem(run.folder, run.record, data, "evaluate")
    test = Split(problem.scaling.apply(problem.dataset.test.features), problem.dataset.test.labels)
    if not len(test):
        raise Refusal(f"the run in {run.folder.path} has no test rows")
    chosen = evenly_spaced(len(test), rows)
    with run.on_bench(bench, bench_seed, noise_seed) as (opened, trained):
        trained.scheme(opened)
        if images is not None and opened.file.ideal:
            raise Refusal("the ideal bench has no cameras: leave out --images, or give another --bench")
        if dry_run:
            figures = _estimate(opened, trained, len(chosen), images is not None)
        else:
            figures = _measure(run.record, opened, trained, test, chosen, save_file, images, progress)
        return figures | {
            "rows": len(chosen),
            "of_rows": len(test),
            "network": topology(run.network.sizes),
            "bench": opened.file.name,
            "simulated": opened.file.stand_in,
            "steps": optical_steps(
                trained.scheme(opened), run.network.sizes, trained.settings.neuron, opened.file.ideal
            ),
        }


def _estimate(bench: Bench, trained: TrainedNetwork, rows: int, row_by_row: bool) -> dict[str, Any]:
    calibrated, scheme = bench.peek_calibration(), trained.scheme(bench)
    frames = scoring_frames(
        scheme, trained.network.sizes, rows, 1 if row_by_row else trained.batch_rows(scheme)
    )
    frames += math.ceil(frames / bench.file.calibration.check_every_frames) * bench.check_frames
    seconds = round(frames * bench.frame_seconds(scheme, trained.network.sizes), 1)
    return {"frames": frames, "bench_seconds": seconds, "calibrated": calibrated}


def _measure(
    record: dict[str, Any],
    bench: Bench,
    trained: TrainedNetwork,
    test: Split,
    chosen: Ints,
    save: Path | None,
    images: str | PathLike[str] | None,
    progress: Callable[[int, int, Bench], None],
) -> dict[str, Any]:
    """Rows go in a shuffled order, so that those done before an interruption are a fair sample."""
    order, measured = np.random.default_rng(0).permutation(chosen), Measurements(save)

    def figures() -> dict[str, Any]:
        independent = test[order[: measured.rows]].independent_rows
        return scored_figures(record, measured.wrong, measured.rows, independent)

    try:
        with ExitStack() as stack:
            stack.callback(measured.save)
            writer = None if images is None else stack.enter_context(saving_images(Path(images), len(order)))
            engine = stack.enter_context(trained.engine(bench))
            frames, seconds = bench.frames - bench.check_frames, bench.seconds
            size = 1 if writer else trained.batch_rows(engine.scheme)
            for start in range(0, len(order), size):
                batch = order[start : start + size]
                if writer:
                    bench.on_images = writer.for_row(int(batch[0]))
                forward = engine.forward(trained.network, test.features[batch])
                measured.add(batch, test.labels[batch], classify(forward.outputs, engine.neuron), forward)
                progress(measured.rows, len(order), bench)
    except BaseException as error:
        if measured.rows:
            error.add_note(f"Scored before that, of {len(order):,} rows. {score_text(figures())}")
        raise
    return figures() | {
        "frames": bench.frames - frames,
        "bench_seconds": round(bench.seconds - seconds, 2),
        "undelivered": bench.health().get("undelivered", 0),
    }
