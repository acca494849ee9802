"""A liquid-crystal light valve. Its default curve is synthetic: the all-positive paper's shifted sigmoid."""

import math

import numpy as np

from labctl_drivers.arrays import Floats
from labctl_sim import draws
from labctl_sim.physics import ValvePhysics

THRESHOLD = 2.75


class Valve:
    def __init__(self, physics: ValvePhysics, grid: tuple[int, int], rng: np.random.Generator) -> None:
        self.physics, self.grid = physics, grid
        count = grid[0] * grid[1]
        self.sensitivity = draws.spread(physics.sensitivity_rms, count, rng)
        self.read_gain = draws.spread(physics.read_gain_rms, count, rng)
        self.stuck = rng.permutation(count)[: physics.stuck]
        if physics.curve:
            self._sums = np.array(physics.curve.x)
            self._outputs = np.array(physics.curve.y)[np.arange(count) % len(physics.curve.y)]
        self.reset()

    def reset(self) -> None:
        self.output = self._curve(np.zeros_like(self.sensitivity))
        self.latch: Floats = np.zeros_like(self.output)
        self.afterglow: Floats = np.zeros_like(self.output)

    def _curve(self, sums: Floats) -> Floats:
        if not self.physics.curve:
            return np.asarray(1 / (1 + np.exp(THRESHOLD - np.maximum(sums, 0))))
        position = np.interp(sums, self._sums, np.arange(len(self._sums)))
        left = np.minimum(position.astype(int), len(self._sums) - 2)
        spots = np.arange(len(self._outputs))
        low, high = self._outputs[spots, left], self._outputs[spots, left + 1]
        return np.asarray(low + (high - low) * (position - left))

    def steady_output(self, sums: Floats, drive_vrms: float, drive_hz: float) -> Floats:
        """More voltage lowers the threshold and lifts the dark level; less dims the bright level."""
        if drive_vrms <= 0:
            return self._curve(np.zeros_like(sums))
        detuning = self.physics.frequency_dependence * math.log(drive_hz / self.physics.best_hz)
        overdrive = math.log(drive_vrms / self.physics.best_vrms) - detuning
        bright = 1 / (1 + 2 * min(overdrive, 0) ** 2 + detuning**2)
        lifted = 1 - 1 / (1 + 2 * max(overdrive, 0) ** 2 + 0.2 * overdrive**2)
        return bright * (
            lifted + (1 - lifted) * self._curve(sums * (self.sensitivity * math.exp(1.5 * overdrive)))
        )

    def follow(self, sums: Floats, step_s: float, drive: tuple[float, float]) -> None:
        """Respond to (steps, spots) of write light, each step lasting `step_s`."""
        physics = self.physics
        age_s = step_s * np.arange(len(sums) - 1, -1, -1)
        if physics.afterglow:
            excess = physics.afterglow * np.maximum(sums - physics.overexposure_sum, 0)
            glow = self.afterglow * np.exp(-age_s[::-1, None] / physics.recovery_s)
            self.afterglow = _lag(self.afterglow, excess, age_s, step_s, physics.recovery_s)
            sums = sums + glow
        if physics.hysteresis:
            sums = np.clip(self.latch, sums * (1 - physics.hysteresis), sums * (1 + physics.hysteresis))
            self.latch = sums[-1]
        self.output = _lag(
            self.output, self.steady_output(sums, *drive), age_s, step_s, physics.time_constant_s
        )

    def reflected(self) -> Floats:
        """The share of the read beam that each spot returns."""
        output = self.output.copy()
        output[self.stuck] = 1
        return draws.leak(output * self.read_gain, self.physics.leakage, self.grid)


def _lag(state: Floats, targets: Floats, age_s: Floats, step_s: float, time_constant_s: float) -> Floats:
    """A first-order lag after a run of steps."""
    weights = np.exp(-age_s / time_constant_s) * -math.expm1(-step_s / time_constant_s)
    return np.asarray(state * (1 - weights.sum()) + weights @ targets)
