"""A run as a monitor sees it, from its folder alone."""

import contextlib
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from labctl.monitor.mailbox import Mailbox, Snapshot
from labctl.monitor.showing import sum_points
from labctl.report.history import GAINS, curve, read_checkpoint, read_metrics
from labctl.runs.folder import RunFolder
from labctl_drivers.errors import Refusal

MOST_CURVE_POINTS = 150
CURVES = ("train_error_percent", "validation_error_percent", *GAINS)
ASK_EVERY_S = 0.5
FRESH_S = 3.0
OUTDATED_SNAPSHOT_S = 30.0
"""A snapshot this much older than the checkpoint was written for a page that has since been closed."""


@dataclass(frozen=True)
class RunState:
    record: dict[str, Any]
    live: bool = False
    stopping: bool = False
    gone: bool = False
    """The folder no longer holds this run."""
    updated_at_s: float = 0.0
    """When the run last wrote a file, as `time.time()` counts."""
    snapshot: Snapshot = field(default_factory=Snapshot)
    curves: dict[str, list[list[float]]] = field(default_factory=dict)


class FollowedRun:
    """Pages read `state`, which `refresh` replaces as a whole."""

    def __init__(self, path: Path) -> None:
        self.folder, self.mailbox = RunFolder(path), Mailbox(path)
        self.state = RunState(self.folder.read_record())
        self._cache: dict[Path, tuple[tuple[int, int], Any]] = {}
        self._refreshed_at_s = -float("inf")

    @property
    def is_fresh(self) -> bool:
        """The folder is read only while a page is open, so one that has just opened must wait for this."""
        return time.monotonic() - self._refreshed_at_s < FRESH_S

    def ask_to_stop(self) -> None:
        if self.mailbox.is_live():
            self.mailbox.stop_file.touch()

    def refresh(self) -> None:
        """Ask the run for a snapshot, and take in whatever has changed."""
        if time.monotonic() - self._refreshed_at_s >= ASK_EVERY_S:
            self.state = self._read_state()
            self._refreshed_at_s = time.monotonic()

    def _read_state(self) -> RunState:
        folder, mailbox, before = self.folder, self.mailbox, self.state
        live = mailbox.is_live()  # before the record, so that a run that ends just now has said why
        record = self._read(folder.record_file, folder.read_record, before.record)
        if not _written_at_s(folder.record_file) or record["started"] != before.record["started"]:
            return replace(before, live=False, gone=True)
        snapshot = self._read(mailbox.snapshot_file, mailbox.read, Snapshot())
        snapshot_s, checkpoint_s = map(_written_at_s, (mailbox.snapshot_file, folder.checkpoint_file))
        if not live or snapshot_s < checkpoint_s - OUTDATED_SNAPSHOT_S:
            snapshot = self._read(folder.checkpoint_file, lambda: self._stored(record), Snapshot())
        if live:
            with contextlib.suppress(OSError):
                mailbox.wanted_file.touch()
        return RunState(
            record,
            live,
            stopping=live and mailbox.stop_file.exists(),
            updated_at_s=max(snapshot_s, checkpoint_s, _written_at_s(folder.record_file)),
            snapshot=replace(snapshot, tiles=snapshot.tiles or before.snapshot.tiles),
            curves=self._read(folder.metrics_file, self._curves, {}),
        )

    def _read[T](self, file: Path, read: Callable[[], T], absent: T) -> T:
        """What a file holds, read again only once it has changed."""
        try:
            stat = file.stat()
            version = stat.st_mtime_ns, stat.st_size
            if file not in self._cache or self._cache[file][0] != version:
                self._cache[file] = version, read()
        except FileNotFoundError:
            self._cache.pop(file, None)
        except OSError, Refusal:  # in use: the next refresh tries again
            pass
        return self._cache[file][1] if file in self._cache else absent

    def _curves(self) -> dict[str, list[list[float]]]:
        metrics = read_metrics(self.folder)
        return {
            name: [
                [round(float(x)), round(float(y), 4)]
                for x, y in zip(*curve(metrics, name, MOST_CURVE_POINTS), strict=True)
            ]
            for name in CURVES
        }

    def _stored(self, record: dict[str, Any]) -> Snapshot:
        progress, batch = read_checkpoint(self.folder, record)
        return Snapshot({"progress": progress and vars(progress), "sums": sum_points(batch) if batch else []})


def _written_at_s(file: Path) -> float:
    try:
        return file.stat().st_mtime
    except OSError:
        return 0.0
