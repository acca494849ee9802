"""Progress on standard error."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from labctl.durations import duration

if TYPE_CHECKING:
    from labctl.bench import Bench
    from labctl.runs.running import Run

REDRAW_S = 0.2
PLAIN_LINE_S = 30.0


class Display(logging.Handler):
    """A bar on a terminal, and now and then a line in a file. It is a run's `Watcher`, and shows warnings."""

    def __init__(self) -> None:
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TextColumn

        super().__init__(logging.WARNING)
        self.console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)
        columns = (
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TextColumn("{task.fields[detail]}", markup=False),
        )
        self.bar = Progress(
            *columns, console=self.console, transient=True, auto_refresh=False, redirect_stdout=False
        )
        self.task = self.bar.add_task("", total=None, detail="")
        self._drawn_at = 0.0
        self._first: dict[str, tuple[float, int]] = {}
        """For each unit of progress, when it was first shown and at what count."""

    def emit(self, record: logging.LogRecord) -> None:
        self.say(record.getMessage())

    def say(self, text: str) -> None:
        self.console.print(text)

    def calibrating(self, step: str) -> None:
        self.say(f"Calibrating: {step}")

    def moved(self, run: Run) -> None:
        trainer = run.trainer
        if trainer.activity == "Pretraining":
            title, count = trainer.activity, (round(100 * trainer.pretraining_share), 100, "percent")
        else:
            title = "Scoring" if trainer.activity == "Scoring" else f"Epoch {trainer.epochs:.0f}"
            count = (*trainer.frames_done_and_due(), "frames")
        self._show(title, *count, trainer.bench)

    def scored(self, done: int, total: int, bench: Bench) -> None:
        self._show("Scoring", done, total, "rows", bench)

    def _show(self, title: str, done: int, total: int, unit: str, bench: Bench) -> None:
        now = time.monotonic()
        first_s, first_done = self._first.setdefault(unit, (now, done))
        if now - self._drawn_at < (REDRAW_S if self.console.is_terminal else PLAIN_LINE_S):
            return
        self._drawn_at, detail = now, f"{done}%" if unit == "percent" else f"{done:,} of {total:,} {unit}"
        if done > first_done:
            detail += f", {duration((total - done) * (now - first_s) / (done - first_done))} left"
        # A live bar would draw over the prompts of a device that is worked by hand.
        if self.console.is_terminal and not any(entry.cls.manual for entry in bench.file.devices.values()):
            self.bar.start()
            self.bar.update(
                self.task, description=title, completed=done, total=total, detail=detail, refresh=True
            )
        else:
            self.say(f"{title}: {detail}")
            self._drawn_at += PLAIN_LINE_S * self.console.is_terminal


@contextmanager
def showing() -> Iterator[Any]:
    display = Display()
    logging.getLogger("labctl").addHandler(display)
    try:
        yield display
    finally:
        logging.getLogger("labctl").removeHandler(display)
        if display.bar.live.is_started:
            display.bar.stop()
