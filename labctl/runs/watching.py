"""How a run tells the world what it is doing."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from labctl.runs.running import Run


class Watcher:
    """Does nothing. Subclasses show progress; none can change a result."""

    def say(self, text: str) -> None:
        """A line for the user."""

    def calibrating(self, step: str) -> None:
        """A step of the calibration begins."""

    def moved(self, run: "Run") -> None:
        """The trainer has reached a safe point."""
