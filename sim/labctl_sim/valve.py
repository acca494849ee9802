"""A liquid-crystal light valve. Its default curve is synthetic: the all-positive paper's shifted sigmoid."""

import math

import numpy as np

from labctl_drivers.arrays import Floats
from labctl_sim import draws, stray
from labctl_sim.lattice import TrueArray
from labctl_sim.physics import ValvePhysics

THRESHOLD = 2.75


class ValveCrystal:
    """The valve's spots in time.

    Attributes
    ----------
    output, tail : (spots,)
        The response that follows the light with `time_constant_s`, and the slower one.
    """

    def __init__(
        self, physics: ValvePhysics, array: TrueArray, rng: np.random.Generator, traits: np.random.Generator
    ) -> None:
        self.physics, count = physics, array.count
        self.sensitivity = draws.spread(physics.sensitivity_rms, count, rng)
        self.read_gain = draws.spread(physics.read_gain_rms, count, rng)
        self.stuck = rng.permutation(count)[: physics.stuck]
        self.steepness, self.skew = np.exp(physics.shape_rms * traits.standard_normal((2, count)))
        self._drift = traits.standard_normal(count)
        self._leak = stray.NeighbourLeak(array, physics.leakage, 0.0, traits)
        self._stray = None
        if physics.glare or physics.crosstalk:
            veil = stray.veil(physics, array.places, array.places, traits)
            self._stray = ((1 - physics.glare) * stray.ghosts(physics, array.places, traits) + veil).astype(
                float
            )
        if physics.curve:
            self._sums = np.array(physics.curve.x)
            self._outputs = np.array(physics.curve.y)[np.arange(count) % len(physics.curve.y)]
        self.reset()

    def reset(self) -> None:
        self.output = self._curve(np.zeros_like(self.sensitivity))
        self.tail = self.output.copy()
        self.latch: Floats = np.zeros_like(self.output)
        self.afterglow: Floats = np.zeros_like(self.output)

    def _curve(self, sums: Floats) -> Floats:
        if not self.physics.shape_rms:
            return self._common_curve(sums)
        bent = THRESHOLD * (np.maximum(sums, 0) / THRESHOLD) ** self.steepness
        return np.asarray(np.clip(self._common_curve(bent), 0, 10) ** self.skew)

    def _common_curve(self, sums: Floats) -> Floats:
        if not self.physics.curve:
            # Single precision is several times as quick, and its errors are far under any camera's noise.
            return np.asarray(1 / (1 + np.exp(THRESHOLD - np.maximum(sums, 0, dtype=np.float32))), float)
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
        curve = self._curve(sums * (self.sensitivity * math.exp(1.5 * overdrive)))
        return bright * lifted + bright * (1 - lifted) * curve

    def follow(self, sums: Floats, edges_s: Floats, drive: tuple[float, float]) -> Floats:
        """Respond to (steps, spots) of write light between `edges_s`. Return each step's mean output."""
        physics = self.physics
        if self._stray is not None:
            sums = sums @ self._stray
        if physics.drift_per_hour:
            sums = sums * draws.drifted(self._drift, physics.drift_per_hour, edges_s[-1])
        if physics.afterglow:
            excess = physics.afterglow * np.maximum(sums - physics.overexposure_sum, 0)
            self.afterglow, glow = _lag(self.afterglow, excess, edges_s, physics.recovery_s)
            sums = sums + glow
        if physics.hysteresis:
            sums, highest = sums * (1 - physics.hysteresis), sums * (1 + physics.hysteresis)
            for index, high in enumerate(highest):
                pushed_up = np.maximum(self.latch, sums[index])
                sums[index] = self.latch = np.minimum(pushed_up, high)
        targets = self.steady_output(sums, *drive)
        self.output, means = _lag(self.output, targets, edges_s, physics.time_constant_s)
        if physics.tail_share:
            self.tail, tails = _lag(
                self.tail, targets, edges_s, physics.time_constant_s * physics.tail_factor
            )
            means += physics.tail_share * (tails - means)
        return means

    def reflected(self, outputs: Floats | None = None) -> Floats:
        """The share of the read beam that each spot returns: now, or for (steps, spots) of outputs."""
        if outputs is None:
            outputs = self.output + self.physics.tail_share * (self.tail - self.output)
        returned = outputs * self.read_gain
        if len(self.stuck):
            returned[..., self.stuck] = self.read_gain[self.stuck]
        return self._leak(returned)


def _lag(state: Floats, targets: Floats, edges_s: Floats, time_constant_s: float) -> tuple[Floats, Floats]:
    """A first-order lag through a run of steps: its last state, and its mean in each step."""
    # At each edge, it is behind its target by what is left of every jump that the target has made so far.
    jumps = np.concatenate([state[None], targets[:-1]]) - targets
    ages = (edges_s[:, None] - edges_s[:-1]) / time_constant_s
    behind = (np.exp(-np.abs(ages).clip(max=100)) * (ages >= 0)) @ jumps
    lengths = ages.diagonal(-1)[:, None]
    return targets[-1] + behind[-1], targets - np.expm1(-lengths) / lengths * behind[:-1]
