"""A run's side of the monitor. It only reads what the run has measured anyway."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from filelock import FileLock

from labctl.bench import Bench
from labctl.monitor.mailbox import Mailbox, Snapshot
from labctl.runs.running import Watcher
from labctl.runs.stopping import Stopped

if TYPE_CHECKING:
    from labctl.runs.running import Run

LOOK_EVERY_S = 0.1
PUBLISH_EVERY_S = 1.0
MOST_SHARE_OF_TIME = 0.05
LOCK_WAIT_S = 1.0

log = logging.getLogger("labctl.monitor")


class LiveFeed(Watcher):
    """Use it in a `with` block, while holding the run folder's lock."""

    def __init__(self, run_dir: Path, bench: Bench) -> None:
        self.mailbox, self.bench = Mailbox(run_dir), bench
        self._lock = FileLock(self.mailbox.lock_file)
        self._look_at_s = self._publish_at_s = 0.0
        self._first: tuple[float, int] | None = None
        self._has_failed = False

    def __enter__(self) -> Self:
        with self._harmless():
            self.mailbox.path.mkdir(exist_ok=True)
            self.mailbox.clear()  # a request that was meant for an earlier process
            self._lock.acquire(LOCK_WAIT_S)
        return self

    def __exit__(self, *error: object) -> None:
        with self._harmless():
            self.mailbox.clear()
        with self._harmless():
            self._lock.release()

    @contextmanager
    def _harmless(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if not self._has_failed:
                log.info("the monitor's feed failed, and the run carries on: %r", error)
            self._has_failed = True

    def calibrating(self, step: str) -> None:
        """A step may take minutes, so its name is left for any page that opens meanwhile."""
        status = {"calibrating": step}
        with self._harmless():
            if not self._publish(lambda: status):
                self.mailbox.write(Snapshot(status))
        if self._is_asked_to_stop():
            raise Stopped("stopped during calibration")

    def moved(self, run: Run) -> None:
        if (now_s := time.perf_counter()) >= self._look_at_s:
            self._look_at_s = now_s + LOOK_EVERY_S
            if not self._first or run.trainer.activity == "Pretraining":
                self._first = now_s, run.trainer.frames_done_and_due()[0]
            with self._harmless():
                self._publish(lambda: self._status(run))
            if self._is_asked_to_stop():
                run.stop.set()

    def _is_asked_to_stop(self) -> bool:
        with self._harmless():
            return self._lock.is_locked and self.mailbox.stop_file.exists()
        return False

    def _publish(self, status: Callable[[], dict[str, Any]]) -> bool:
        """Write a snapshot with its pictures if one is wanted and due, and say whether it was."""
        if time.perf_counter() < self._publish_at_s or not self.mailbox.wanted_file.exists():
            return False
        from labctl.monitor.showing import bench_light, bench_tiles

        self._publish_at_s = (start_s := time.perf_counter()) + PUBLISH_EVERY_S
        self.mailbox.wanted_file.unlink()
        self.mailbox.write(Snapshot(status() | bench_light(self.bench), bench_tiles(self.bench)))
        took_s = time.perf_counter() - start_s
        self._publish_at_s = max(self._publish_at_s, start_s + took_s / MOST_SHARE_OF_TIME)
        return True

    def _status(self, run: Run) -> dict[str, Any]:
        from labctl.monitor.showing import sum_points
        from labctl.report.history import RunProgress

        assert self._first
        trainer, (first_s, first_done) = run.trainer, self._first
        done, due = trainer.frames_done_and_due()
        frame_s = (time.perf_counter() - first_s) / (done - first_done) if done > first_done else None
        return {
            "progress": vars(RunProgress(trainer.activity, trainer.epochs, done, due)),
            "pretraining_share": trainer.pretraining_share,
            "left_s": frame_s and (due - done) * frame_s,
            "sums": sum_points(trainer.latest) if trainer.latest else [],
        }
