"""What a worker does. It is sent all that it needs, and leaves its own calibration store alone."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from labctl.bench import Bench, archive, open_bench
from labctl.bench.optical import OpticalBench
from labctl.benchfile import BenchFile
from labctl.learning.rule_loading import rule_file, rule_name
from labctl.provenance import versions
from labctl.runs.problem import Problem
from labctl.sweep.grid import Variant
from labctl.sweep.scheduling import Deal
from labctl.training import TrainSettings
from labctl.training.packing import weights_sha256
from labctl_calibration import store
from labctl_drivers.errors import LabctlError, Refusal
from labctl_drivers.registry import import_extra

Row = dict[str, Any]
BENCH_ERRORS = ("product_error_percent", "valve_error_percent", "host_sums_valve_error_percent")


class WrongVersion(Refusal):
    def __str__(self) -> str:
        who, theirs, ours = self.args
        return f"{who} has labctl {theirs}, and this machine {ours}: install the same version on all of them"


@dataclass(frozen=True, eq=False)
class Supplies:
    """What every point shares."""

    version: str
    documents: dict[str, dict[str, Any]]
    first: Problem
    """The first seed's. If it starts from another run's weights, every point does."""
    rule_sources: dict[str, bytes] = field(default_factory=dict)
    """A lab's own rules, by their paths on the machine that started the sweep."""


@dataclass(frozen=True, eq=False)
class Calibrated:
    variant: Variant
    row: Row
    """The calibration's figures, or the cause of its failure."""
    stored: bytes | None = None


class ScratchBench(OpticalBench):
    """With a store of its own, so that a result does not depend on what a machine calibrated earlier."""

    def __init__(self, file: BenchFile, folder: Path) -> None:
        super().__init__(file)
        self._folder = folder

    @property
    def store_folder(self) -> Path:
        return self._folder


def _scratch() -> TemporaryDirectory[str]:
    """Among the worker's own files, which Dask clears if the worker dies."""
    return TemporaryDirectory(dir=import_extra("distributed", "sweep").get_worker().local_directory)


@contextmanager
def _with_rule_at_hand(supplies: Supplies, settings: TrainSettings) -> Iterator[TrainSettings]:
    """A worker that lacks the rule's file, or sees it edited since the sweep began, runs a copy."""
    file = rule_file(settings.rule)
    if not file or (file.is_file() and file.read_bytes() == supplies.rule_sources[str(file)]):
        yield settings
        return
    with _scratch() as folder:
        (copy := Path(folder, "rule.py")).write_bytes(supplies.rule_sources[str(file)])
        yield settings.model_copy(update={"rule": f"{copy}:{rule_name(settings.rule)}"})


@contextmanager
def _opened(supplies: Supplies, variant: Variant, stored: bytes | None = None) -> Iterator[Bench]:
    file = variant.parse(supplies.documents[variant.bench])
    with _scratch() as folder:
        if stored:
            archive.new_path(Path(folder)).write_bytes(stored)
        with open_bench(file) if file.ideal else ScratchBench(file, Path(folder)) as bench:
            yield bench


def _ready_worker(supplies: Supplies) -> None:
    """Called by each task, since a worker may join at any time."""
    import cv2
    from threadpoolctl import threadpool_limits

    if (version := versions()["labctl"]) != supplies.version:
        raise WrongVersion("a worker", version, supplies.version)
    threadpool_limits(1)
    cv2.setNumThreads(1)


def _rejected_figures(bench: Bench | None) -> Mapping[str, Any]:
    """A calibration that was rejected as too poor has measured how poor, which is what a sweep asks."""
    rejected = archive.newest(bench.store_folder / "rejected") if isinstance(bench, ScratchBench) else None
    return dict(store.read_about(rejected)["figures"]) if rejected else {}


def _bench_errors(figures: Mapping[str, Any]) -> Row:
    return {name: figures.get(name) for name in BENCH_ERRORS}


def calibrate(supplies: Supplies, variant: Variant) -> Calibrated:
    _ready_worker(supplies)
    with ExitStack() as leaving:
        bench = None
        try:
            bench = leaving.enter_context(_opened(supplies, variant))
            summary = bench.calibrate()
        except LabctlError as error:
            row = _bench_errors(_rejected_figures(bench))
            return Calibrated(variant, row | {"status": "calibration failed", "cause": str(error)})
        row = _bench_errors(summary.figures) | {"calibration_frames": summary.figures["frames"]}
        return Calibrated(variant, row, summary.file.read_bytes() if summary.file else None)


def train(supplies: Supplies, calibrated: Calibrated, deal: Deal, settings: TrainSettings) -> Row:
    _ready_worker(supplies)
    if "cause" in calibrated.row:
        return calibrated.row
    first, dataset = supplies.first, deal.apply(supplies.first.dataset)
    problem = replace(first, dataset=dataset) if first.initial else Problem.of(dataset, settings)
    try:
        with (
            _with_rule_at_hand(supplies, settings) as settings,
            _opened(supplies, calibrated.variant, calibrated.stored) as bench,
        ):
            trainer = problem.train_in_memory(bench, settings)
            health = bench.health()
    except LabctlError as error:
        return calibrated.row | {"status": "training failed", "cause": str(error)}
    return calibrated.row | {
        "status": "ok",
        "test_error_percent": trainer.error_percent("test"),
        "train_error_percent": trainer.error_percent("train"),
        "fine_tuning_kept": (trainer.tally.pretraining or {}).get("fine_tuning_kept"),
        "test_rows": len(trainer.predictions["test"]),
        "independent_test_rows": trainer.scored_split("test").independent_rows,
        "epochs_run": round(trainer.epochs, 2),
        "frames": trainer.tally.frames,
        "bench_seconds": round(trainer.tally.seconds, 2),
        "undelivered": health.get("undelivered", 0),
        "weights_sha256": weights_sha256(trainer.network),
    }
