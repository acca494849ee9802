"""Following the sources from frame to frame, by the reference lenslets."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from labctl_drivers.arrays import Floats
from labctl_drivers.errors import PassingFault

LARGEST_JUMP = 1.1
LARGEST_DRIFT = 2.0
TRACKING = 0.2


class BadFrame(PassingFault):
    """The reference lenslets do not read as they must."""


@dataclass
class Drift:
    """What has moved since the calibration, and what the next frame needs to know of the last."""

    write_gain: float = 1.0
    read_gain: float = 1.0
    valve_gain: float = 1.0
    lenslet_gains: list[float] = field(default_factory=list)
    """Empty until one is repaired."""
    locked: list[str] = field(default_factory=lambda: ["write", "read"])
    """A beam that is not locked takes whatever gain the next frame shows."""
    shots: int = 0
    last_peak_per_mw: float = 0.0
    last_power_mw: float = 0.0
    undelivered: int = 0
    """Activations for which the source had too little light."""

    def gains_of(self, lenslets: int) -> Floats:
        return np.array(self.lenslet_gains) if self.lenslet_gains else np.ones(lenslets)

    def follow(
        self, beam: Literal["write", "read"], seen: Floats, expected: Floats, tolerance: float
    ) -> float:
        """A beam's gain in this frame, from references that agree with each other and with the past."""
        now, before = float(seen @ expected / (expected @ expected)), getattr(self, f"{beam}_gain")
        locked = beam in self.locked
        change, limit = (now / before, LARGEST_JUMP) if locked else (now, LARGEST_DRIFT)
        if not 1 / limit < change < limit:
            raise BadFrame(f"the {beam} light is at {change:.0%} of what it was")
        if np.abs(seen / now - expected).max() > tolerance * expected.max():
            raise BadFrame("the reference lenslets do not show this frame's pattern")
        setattr(self, f"{beam}_gain", before + TRACKING * (now - before) if locked else now)
        if not locked:
            self.locked.append(beam)
        return now
