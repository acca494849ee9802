"""Where the light is going, from a burst of exposures taken while the crystals still move.

What is left of a change at each age is a sum of measured modes, with unknown amounts in each spot. No shape
is assumed for them. The estimate is the weighted mean of the burst that has the least expected error.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from scipy.interpolate import CubicSpline

from labctl_calibration.model.readout import SATURATED, SpotReader
from labctl_drivers.arrays import Floats
from labctl_drivers.devices import Image

SETTLED_BURST_S = 0.04
SURPRISE = 8.0
"""Noise differs from spot to spot. A misfit of one shape with so many times its variance is no noise."""
LEAST_MISFIT = 1.5e-3


@dataclass(frozen=True)
class BurstWindow:
    """Ages, counted from the moment that the panels were given their images."""

    start_s: float
    until_s: float | None
    """None for a single exposure."""


@dataclass(frozen=True, eq=False)
class Settling:
    settle_s: float
    """After this, one exposure is enough."""
    ages_s: Floats = field(default_factory=lambda: np.zeros(0))
    modes: Floats = field(default_factory=lambda: np.zeros((0, 0)))
    """(modes, ages), in units of one exposure's noise. Empty where bursts are of no use."""
    interval_s: float = 0.0
    dead_s: float = 0.0
    """The least time from one exposure's start, and from its end, to the start of the next."""
    goal: float = 0.0
    """The error that a burst must reach, in the same units."""
    flicker: float = 0.0
    """Of the source, rms, from one exposure to the next."""

    @cached_property
    def _spline(self) -> CubicSpline:
        return CubicSpline(self.ages_s, self.modes, axis=1)

    @cached_property
    def _windows(self) -> dict[float, BurstWindow]:
        return {}

    @cached_property
    def _relaxed(self) -> dict[float, Settling]:
        return {}

    def _modes_at(self, ages_s: Floats) -> Floats:
        if not self.modes.size:
            return np.zeros((0, len(ages_s)))
        return np.asarray(self._spline(np.clip(ages_s, *self.ages_s[[0, -1]])) * (ages_s <= self.ages_s[-1]))

    def weights(self, ages_s: Floats) -> tuple[Floats, float]:
        """The weight of each exposure, and the error of their sum."""
        modes = self._modes_at(ages_s)
        weights = np.linalg.solve(np.eye(len(ages_s)) + modes.T @ modes, np.ones(len(ages_s)))
        return weights / weights.sum(), float(weights.sum() ** -0.5)

    def relaxed(self, factor: float) -> Settling:
        """For frames that can bear so many times the error."""
        if factor not in self._relaxed:
            self._relaxed[factor] = replace(self, goal=factor * self.goal)
        return self._relaxed[factor]

    def settled(self) -> BurstWindow:
        """For a frame in which more moves than the modes describe."""
        return BurstWindow(self.settle_s, self.settle_s + SETTLED_BURST_S if self.modes.size else None)

    def window(self, exposure_s: float) -> BurstWindow:
        """The shortest burst that reaches the goal. Where none is quicker than waiting, one late exposure."""
        if exposure_s not in self._windows:
            self._windows[exposure_s] = self._shortest_window(exposure_s)
        return self._windows[exposure_s]

    def _shortest_window(self, exposure_s: float) -> BurstWindow:
        if self.modes.size:
            start_s = float(self.ages_s[0])
            ages_s = np.arange(start_s, self.settle_s, max(self.interval_s, exposure_s + self.dead_s))
            for count in range(len(self.modes) + 4, len(ages_s) + 1):
                if self.weights(ages_s[:count] + exposure_s / 2)[1] <= self.goal:
                    return BurstWindow(start_s, float(ages_s[count - 1]) + exposure_s)
        return BurstWindow(self.settle_s, None)

    def estimate(self, ages_s: Floats, readings: Floats) -> tuple[Floats, bool]:
        """From (exposures, spots) to the settled (spots,), and whether the burst went as expected."""
        if len(ages_s) == 1:
            return readings[0], True
        weights, error = self.weights(ages_s)
        settled = weights @ readings
        return settled, error <= max(2 * self.goal, 1) and self._follows_modes(ages_s, readings, settled)

    def _follows_modes(self, ages_s: Floats, readings: Floats, settled: Floats) -> bool:
        """An image that came late does not."""
        modes, left = self._modes_at(ages_s), readings - settled
        if (freedom := min(len(ages_s) - 1 - len(modes), readings.shape[1] - 1)) < 3:
            return True
        misfit = left - modes.T @ np.linalg.solve(np.eye(len(modes)) + modes @ modes.T, modes @ left)
        # The source's flicker moves all spots together, and the references take it out.
        common = np.einsum("ks,ks->k", misfit, readings) / (
            np.einsum("ks,ks->k", readings, readings) + 1e-300
        )
        misfit -= readings * common[:, None]
        *others, largest = np.linalg.eigvalsh(misfit @ misfit.T)
        noise, scale = sum(others) / (freedom - 1), np.abs(readings).max()
        together = np.mean((readings * common[:, None]) ** 2)
        least = (LEAST_MISFIT * scale) ** 2
        return bool(
            largest <= max(SURPRISE * noise, least * misfit.size)
            and together <= max(SURPRISE * noise / misfit.size, least, (3 * self.flicker * scale) ** 2)
        )


@dataclass(frozen=True, eq=False)
class SpotReadings:
    counts_per_s: Floats
    fill: float
    """Of the brightest pixel in the last exposure: 1 if it is clipped."""
    steady: bool
    """False if the light moved in a way that the estimate does not allow for."""


def read_burst(
    reader: SpotReader, settling: Settling, burst: Sequence[tuple[float, Image]], exposure_s: float
) -> SpotReadings:
    """`burst` has each exposure's age at its start. Those that the last frame still clips are left out."""
    readings, peaks = zip(*(reader.read(image, exposure_s) for _, image in burst), strict=True)
    if (fill := reader.fill(peaks[-1])) >= SATURATED:
        return SpotReadings(readings[-1], fill, True)
    kept = np.array(peaks) < SATURATED * reader.ceiling
    ages_s = np.array([age_s for age_s, _ in burst]) + exposure_s / 2
    settled, steady = settling.estimate(ages_s[kept], np.array(readings)[kept])
    return SpotReadings(settled, fill, steady and (kept.sum() > 1 or len(burst) == 1))
