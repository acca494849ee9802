"""A run as a monitor sees it, from its folder alone."""

import contextlib
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from labctl.monitor.mailbox import Mailbox, Snapshot
from labctl.monitor.showing import sum_points
from labctl.report.history import GAINS, curve, last_batch, read_metrics
from labctl.runs.folder import RunFolder
from labctl_drivers.errors import Refusal

MOST_CURVE_POINTS = 150
CURVES = ("train_error_percent", "validation_error_percent", *GAINS)
ASK_EVERY_S = 0.5


@dataclass(frozen=True)
class RunState:
    record: dict[str, Any]
    live: bool = False
    stopping: bool = False
    ending: str = ""
    """Why a run that is neither live nor finished has ended."""
    snapshot: Snapshot = field(default_factory=Snapshot)
    curves: dict[str, list[list[float]]] = field(default_factory=dict)


class FollowedRun:
    """Pages read `state`, which `refresh` replaces as a whole."""

    def __init__(self, path: Path) -> None:
        self.folder, self.mailbox = RunFolder(path), Mailbox(path)
        self.state = RunState(self.folder.read_record())
        self._versions: dict[Path, tuple[int, int]] = {}
        self._refresh_at_s = 0.0

    def ask_to_stop(self) -> None:
        if self.mailbox.is_live():
            self.mailbox.stop_file.touch()

    def refresh(self) -> None:
        """Ask the run for a snapshot, and take in whatever has changed."""
        if time.monotonic() < self._refresh_at_s:
            return
        self._refresh_at_s = time.monotonic() + ASK_EVERY_S
        mailbox, live = self.mailbox, self.mailbox.is_live()
        state = replace(self.state, live=live, stopping=live and mailbox.stop_file.exists(), ending="")
        readers: dict[Path, Callable[[], dict[str, Any]]] = {
            self.folder.record_file: lambda: {"record": self.folder.read_record()},
            self.folder.metrics_file: lambda: {"curves": self._curves()},
            mailbox.snapshot_file: lambda: {"snapshot": mailbox.read()},
        }
        if not live:
            readers[self.folder.checkpoint_file] = lambda: {"snapshot": self._with_last_sums(state.snapshot)}
        for file, read in readers.items():
            with contextlib.suppress(OSError, Refusal):  # absent, or in use: the next refresh tries again
                stat = file.stat()
                if self._versions.get(file) != (version := (stat.st_mtime_ns, stat.st_size)):
                    state = replace(state, **read())
                    self._versions[file] = version
        with contextlib.suppress(OSError):
            if live:
                mailbox.wanted_file.touch()
            else:
                state = replace(state, ending=mailbox.ending_file.read_text(encoding="utf-8"))
        self.state = state

    def _curves(self) -> dict[str, list[list[float]]]:
        metrics = read_metrics(self.folder)
        return {
            name: [
                [round(float(x)), round(float(y), 4)]
                for x, y in zip(*curve(metrics, name, MOST_CURVE_POINTS), strict=True)
            ]
            for name in CURVES
        }

    def _with_last_sums(self, snapshot: Snapshot) -> Snapshot:
        job = last_batch(self.folder)
        return replace(snapshot, status={**snapshot.status, "sums": sum_points(job) if job else []})
