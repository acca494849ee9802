"""A run under way: checkpoints, metrics, the log, and the result."""

import logging
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any

import numpy as np

from labctl.bench.scheme import topology
from labctl.learning.network import weighted_sums
from labctl.learning.rule_loading import rule_name
from labctl.runs.folder import RunFolder, write_arrays
from labctl.runs.metrics import MetricsTable
from labctl.runs.stopping import Stopped, stop_on_ctrl_c
from labctl.runs.wording import pretraining_advice, scored_figures
from labctl.training import Trainer
from labctl.training.packing import numbered, under, weights_sha256

CHECKPOINT_S = 2.0

log = logging.getLogger("labctl.run")


@contextmanager
def logging_to(folder: RunFolder) -> Iterator[None]:
    handler = logging.FileHandler(folder.log_file, encoding="utf-8")
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    logger = logging.getLogger("labctl")
    level = logger.level
    logger.addHandler(handler)
    logger.setLevel(min(logger.getEffectiveLevel(), logging.INFO))
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
        handler.close()


class Watcher:
    """How a run tells what it is doing. Subclasses show progress; none can change a result."""

    def say(self, text: str) -> None:
        """A line for the user."""

    def calibrating(self, step: str) -> None:
        """A step of the calibration begins."""

    def moved(self, run: Run) -> None:
        """The trainer has reached a safe point."""


class Run:
    def __init__(
        self,
        folder: RunFolder,
        record: dict[str, Any],
        trainer: Trainer,
        metrics: MetricsTable,
        watchers: Sequence[Watcher],
    ) -> None:
        self.folder, self.record, self.trainer, self.watchers = folder, record, trainer, watchers
        self.metrics = metrics
        self.stop = threading.Event()
        """Set it to stop at the next safe point."""
        self._writer = ThreadPoolExecutor(1, "labctl checkpoint")
        self._writing: Future[None] | None = None

    def checkpoint(self) -> None:
        """The state is taken now, and written while the next frames go on."""
        self.await_checkpoint()
        arrays = under("trainer", self.trainer.state()) | under("bench", self.trainer.bench.state())
        arrays["metrics_bytes"] = self.metrics.size
        self._writing = self._writer.submit(self._write, arrays)

    def _write(self, arrays: dict[str, Any]) -> None:
        self.trainer.bench.confirm()  # keep no result from after the instruments' last good read-back
        self.metrics.sync()  # so that a power cut cannot leave a checkpoint ahead of the table
        self.folder.write_checkpoint(arrays)

    def await_checkpoint(self) -> None:
        if self._writing:
            self._writing.result()

    def to_the_end(self) -> dict[str, Any]:
        """A fault leaves the last checkpoint as it is: what came after it may rest on a bad frame."""
        due = time.monotonic()
        with stop_on_ctrl_c(self.stop), self._writer:
            while not (self.trainer.tally.finished or self.stop.is_set()):
                if time.monotonic() >= due:
                    self.checkpoint()
                    due = time.monotonic() + CHECKPOINT_S
                if row := self.trainer.advance():
                    self.metrics.append(row)
                for watcher in self.watchers:
                    watcher.moved(self)
            self.checkpoint()
            self.await_checkpoint()
            if not self.trainer.tally.finished:
                raise Stopped(f"stopped after {self.trainer.tally.frames} frames")
            return self._conclude()

    def _conclude(self) -> dict[str, Any]:
        trainer, tally, setup = self.trainer, self.trainer.tally, self.trainer.setup
        self.folder.write_weights(trainer.network)
        write_arrays(self.folder.scores_file, self._scores())
        health, test = trainer.bench.health(), trainer.scored_split("test")
        wrong = int(np.sum(trainer.predictions["test"] != test.labels))
        result = {
            "train_error_percent": trainer.error_percent("train"),
            **scored_figures(self.record, wrong, len(test), test.independent_rows),
            "epochs": round(trainer.epochs, 2 if trainer.epochs >= 0.1 else 4),
            "frames": tally.frames,
            "bench_seconds": round(tally.seconds, 2),
            "scoring_frames": tally.scoring_frames,
            "scoring_bench_seconds": round(tally.scoring_seconds, 2),
            "calibration_frames": self.record["calibration_frames"],
            "weights_sha256": weights_sha256(trainer.network),
            "network": topology(setup.sizes),
            "rule": rule_name(setup.settings.rule),
            "start_from": self.record["start_from"],
            "pretraining": tally.pretraining,
            "advice": pretraining_advice(setup),
            "bench": trainer.bench.file.name,
            "simulated": trainer.bench.file.stand_in,
            "steps": self.record["steps"],
            "stopped_early": tally.stopped_early,
            "weights_from_step": tally.best_step,
            "undelivered": health.get("undelivered", 0),
            "sums_past_bias": tally.sums_past_bias,
            "retries": health.get("retries", 0),
        }
        self.record |= {"result": result, "finished": datetime.now(UTC).isoformat()}
        self.folder.write_record(self.record)
        return result

    def _scores(self) -> dict[str, Any]:
        """Each split's predictions, and for one batch the measured sums and activations beside the exact."""
        trainer = self.trainer
        scores: dict[str, Any] = {}
        for name in ("train", "test"):
            scores |= {
                f"{name}_labels": trainer.scored_split(name).labels,
                f"{name}_predicted": trainer.predictions[name],
            }
        if job := trainer.latest:
            exact = list(
                map(weighted_sums, job.network.weights, job.network.biases, job.activations[:-1], strict=True)
            )
            scores |= numbered("measured_sums", job.sums) | numbered("exact_sums", exact)
            scores |= numbered("measured_activations", job.activations[1:])
            scores |= numbered(
                "exact_activations", [trainer.engine.neuron(np.asarray(sums)) for sums in exact]
            )
        return scores
