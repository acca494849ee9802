"""The one solver for a source's power and a camera's exposure."""

import math
from dataclasses import dataclass, replace

import numpy as np

from labctl_drivers.arrays import Floats

STEPS_PER_OCTAVE = 6
"""Exposures are rounded down to a scale this coarse, so that the setting seldom changes."""


@dataclass(frozen=True, eq=False)
class PowerLadder:
    """The set points of a source that are used, and the light that each really gives."""

    set_mw: Floats
    actual_mw: Floats

    def up_to(self, most_mw: float) -> PowerLadder:
        steps = max(int(np.searchsorted(self.set_mw, most_mw, "right")), 1)
        return PowerLadder(self.set_mw[:steps], self.actual_mw[:steps])

    def step_reaching(self, power_mw: float) -> int:
        """The lowest step that gives this much, or else the highest."""
        return min(int(np.searchsorted(self.actual_mw, power_mw * (1 - 1e-9))), len(self.actual_mw) - 1)


@dataclass(frozen=True, eq=False)
class ExposureSolver:
    """A camera and the source that lights it. A dose is a power times an exposure, in mW·s."""

    ladder: PowerLadder
    shortest_s: float
    longest_s: float
    preferred_s: float
    period_s: float = 0.0
    """If the light ripples, exposures are multiples of this."""

    def preferring(self, exposure_s: float) -> ExposureSolver:
        return replace(self, preferred_s=exposure_s)

    @property
    def dose_range(self) -> tuple[float, float]:
        powers_mw = self.ladder.actual_mw
        return float(powers_mw[0] * self._least_s), float(powers_mw[-1] * self.longest_s)

    @property
    def _least_s(self) -> float:
        return max(self.shortest_s, self.period_s)

    def most_mw(self, dose: float) -> float:
        """The power above which no exposure is short enough."""
        return dose / self._least_s

    def solve(self, dose: float, most_mw: float = math.inf) -> tuple[int, float]:
        """The lowest power step that gives the dose within the preferred exposure, and the exposure."""
        enough = self.ladder.step_reaching(dose / min(max(self.preferred_s, self._least_s), self.longest_s))
        allowed = np.searchsorted(self.ladder.actual_mw, min(most_mw, self.most_mw(dose)) * (1 + 1e-9)) - 1
        step = max(min(enough, int(allowed)), 0)
        return step, self.exposure_s(dose, float(self.ladder.actual_mw[step]))

    def exposure_s(self, dose: float, power_mw: float) -> float:
        """The longest exposure that stays within the dose, or else the shortest."""
        exposure_s = min(dose / power_mw, self.longest_s)
        if self.period_s:
            return max(math.floor(exposure_s / self.period_s + 1e-9), 1) * self.period_s
        if exposure_s < self.longest_s:
            exposure_s = 2 ** (math.floor(math.log2(exposure_s) * STEPS_PER_OCTAVE + 1e-6) / STEPS_PER_OCTAVE)
        return max(exposure_s, self.shortest_s)
