"""Starting a run, or taking one up again."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from labctl.bench import Bench, archive, open_bench
from labctl.benchfile import BenchFile, parse_bench
from labctl.data import Scaling
from labctl.provenance import versions
from labctl.runs.folder import RunFolder, read_arrays
from labctl.runs.problem import DATA_OPTIONS, Problem, data_request, pose
from labctl.runs.running import Run, logging_to
from labctl.runs.watching import Watcher
from labctl.training import Setup, Trainer, TrainSettings, prepare
from labctl.training.packing import pack_network, unpack_network, within
from labctl_calibration.shooting import BenchMoved
from labctl_drivers.errors import Refusal

BenchLike = str | PathLike[str] | BenchFile

log = logging.getLogger("labctl.run")


def _posed(
    data: str | Path, start_from: str | PathLike[str] | None, options: dict[str, Any]
) -> tuple[dict[str, Any], TrainSettings, Problem]:
    request = data_request(data, {name: options.pop(name, None) for name in DATA_OPTIONS})
    earlier = RunFolder(start_from) if start_from else None
    if earlier and options.get("seed") is None:  # the same split, so that no test row was ever trained on
        options["seed"] = earlier.read_record()["settings"]["seed"]
    settings = TrainSettings.of(**{name: value for name, value in options.items() if value is not None})
    return request, settings, pose(request, settings, earlier)


def train(
    data: str | Path,
    bench: BenchLike = "sim",
    *,
    bench_seed: int | None = None,
    out: str | PathLike[str] | None = None,
    start_from: str | PathLike[str] | None = None,
    watchers: Sequence[Watcher] = (),
    **options: Any,
) -> dict[str, Any]:
    """Train into a new run folder. The options and the result are those of `labctl train --json`."""
    if out is not None:
        RunFolder.check_free(out)
    request, settings, problem = _posed(data, start_from, options)
    for watcher in watchers:
        for line in problem.dataset.notes:
            watcher.say(line)
    with open_bench(bench, bench_seed) as opened:
        prepare(opened, settings, problem.sizes, problem.rows)
        folder = RunFolder.create(out, problem.dataset.name)
        record: dict[str, Any] = {
            "started": datetime.now(UTC).isoformat(),
            "versions": versions(),
            "settings": settings.model_dump(),
            "sizes": problem.sizes,
            "start_from": start_from and str(Path(start_from).absolute()),
            "first_weights": problem.initial
            and {name: array.tolist() for name, array in pack_network(problem.initial).items()},
            "data": {"request": request, **problem.describe()},
            "bench": {
                "name": opened.file.name,
                "simulated": opened.file.simulated,
                "seed": opened.file.simulation.seed if opened.file.simulated else None,
                "fingerprint": opened.fingerprint,
                "identities": opened.identities,
            },
            "calibrations": [],
            "calibration_frames": 0,
            "events": [],
        }
        with folder.locked():
            if folder.record_file.exists():  # another labctl took the folder first
                RunFolder.check_free(folder.path)
            folder.write_record(record | {"bench_file": opened.file.document})
            return _carry_on(folder, folder.read_record(), problem, opened, watchers)


def resume(
    run_dir: str | PathLike[str],
    bench: BenchLike | None = None,
    *,
    step: float | None = None,
    watchers: Sequence[Watcher] = (),
) -> dict[str, Any]:
    """Carry on from the last checkpoint. `bench` is for the same bench at other addresses."""
    folder = RunFolder(run_dir)
    folder.read_record()
    with folder.locked():
        record = folder.read_record()
        if "result" in record:
            return {**record["result"], "run_dir": str(folder.path)}
        if step is not None:
            record["settings"]["step"] = step
        settings = TrainSettings.of(**record["settings"])
        problem = pose(record["data"]["request"], settings)
        if problem.dataset.checksum != record["data"]["checksum"]:
            raise Refusal(
                f"the data in {record['data']['request']['source']} has changed since this run began"
            )
        problem = replace(
            problem, scaling=Scaling.from_dict(record["data"]["scaling"]), sizes=tuple(record["sizes"])
        )
        if first_weights := record["first_weights"]:
            problem = replace(
                problem,
                initial=unpack_network({name: np.array(values) for name, values in first_weights.items()}),
            )
        with open_bench(bench or parse_bench(record["bench_file"], source=str(folder.record_file))) as opened:
            if opened.fingerprint != record["bench"]["fingerprint"]:
                raise Refusal(
                    f"this is not the bench that {folder.path} began on: its devices or geometry differ. "
                    "To move weights to another bench, finish the run and use `labctl train --from`"
                )
            record["bench_file"] = opened.file.document
            _note(record, "resumed" if step is None else f"resumed with step {step:g}")
            return _carry_on(folder, record, problem, opened, watchers)


def _note(record: dict[str, Any], event: str) -> None:
    record["events"].append({"time": datetime.now(UTC).isoformat(), "event": event})


@contextmanager
def _resumable(folder: RunFolder, record: dict[str, Any]) -> Iterator[None]:
    with logging_to(folder):
        try:
            yield
        except BaseException as error:
            log.info("the run ended: %r", error)
            if isinstance(error, BenchMoved):
                _note(record, str(error))
                folder.write_record(record | {"bench_moved": True})
            error.add_note(f"Carry on with: labctl resume {folder.path}")
            raise


def _carry_on(
    folder: RunFolder, record: dict[str, Any], problem: Problem, bench: Bench, watchers: Sequence[Watcher]
) -> dict[str, Any]:
    from labctl.monitor.feed import LiveFeed  # it builds on this package

    def tell(method: str, text: str) -> None:
        for watcher in watchers:
            getattr(watcher, method)(text)

    with _resumable(folder, record), LiveFeed(folder.path, bench) as feed:
        watchers = [*watchers, feed]
        folder.write_text(folder.bench_file, bench.file.to_toml())
        state = read_arrays(folder.checkpoint_file) if folder.checkpoint_file.exists() else None
        if state:
            newest = archive.newest(archive.folder_for(bench.file, bench.fingerprint))
            used = record["calibrations"]
            # A simulated run keeps its calibration, and so its exact course, unless the bench moved under it.
            may_switch = used and (not bench.file.simulated or record.pop("bench_moved", False))
            if newest and may_switch and archive.made_at(newest.name) > archive.made_at(used[-1]["from"]):
                folder.keep_calibration(newest, record)
                _note(record, f"took up the newer calibration {newest.name}")
                tell("say", f"Using the newer calibration {newest.name}.")
            bench.restore(within("bench", state), folder.calibration(record))
        else:
            summary = bench.calibrate(progress=lambda step: tell("calibrating", step))
            record["calibration_frames"] += summary.figures["frames"] if summary.measured else 0
            if summary.file:
                record["calibrations"].clear()
                folder.keep_calibration(summary.file, record)
        frames = bench.frames
        with bench.working():
            setup = _setup(bench, record, problem)
            trainer = Trainer(bench, setup, problem.scaled_splits(), problem.initial)
            if state:
                trainer.restore(within("trainer", state))
                trainer.tally.frames += bench.frames - frames
            else:
                trainer.begin()
            folder.cut_metrics(int(state["metrics_bytes"]) if state else 0)
            folder.write_record(record)
            return {**Run(folder, record, trainer, watchers).to_the_end(), "run_dir": str(folder.path)}


def _setup(bench: Bench, record: dict[str, Any], problem: Problem) -> Setup:
    """Note what was decided, and hold to it later, even if a new calibration has other lenslets."""
    setup = prepare(bench, TrainSettings.of(**record["settings"]), problem.sizes, problem.rows)
    resolved = record.setdefault("resolved", setup.describe())
    record["steps"] = setup.optical_steps()
    return replace(
        setup,
        batch_size=resolved["batch_size"],
        plan=replace(setup.plan, epochs=resolved["default_epochs"], in_flight=resolved["in_flight"]),
    )


def estimate(
    data: str | Path,
    bench: BenchLike = "sim",
    *,
    bench_seed: int | None = None,
    start_from: str | PathLike[str] | None = None,
    **options: Any,
) -> dict[str, Any]:
    """The frames and bench time that `train` would take. Nothing real is switched on."""
    _, settings, problem = _posed(data, start_from, options)
    with open_bench(bench, bench_seed) as opened:
        prepare(opened, settings, problem.sizes, problem.rows)
        calibrated = opened.peek_calibration()
        setup = prepare(opened, settings, problem.sizes, problem.rows)
        frame_s = opened.frame_seconds(setup.method)
    scoring_frames = setup.final_scoring_frames
    return {
        "frames": setup.frames,
        "bench_seconds": round(setup.frames * frame_s, 1),
        "scoring_frames": scoring_frames,
        "scoring_bench_seconds": round(scoring_frames * frame_s, 1),
        "calibrated": calibrated,
        "steps": setup.optical_steps(),
        **setup.describe(),
    }
