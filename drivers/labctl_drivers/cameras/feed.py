"""Vendors' camera emulators show image files. This asks `labctl emulate` to write the next one."""

from labctl_drivers.transport.dialects import ScpiLink
from labctl_drivers.transport.link import flag
from labctl_drivers.transport.ports import VisaSettings

FEED_MODEL = "picture feed"


class FeedSettings(VisaSettings):
    folder: str


class Feed(ScpiLink):
    def __init__(self, settings: FeedSettings, role: str) -> None:
        super().__init__(settings, role, FEED_MODEL)

    def expose(self, exposure_s: float) -> bool:
        """Say whether the frame is to arrive whole."""
        return self.ask(f"EXP? {exposure_s:.9g}", flag)
