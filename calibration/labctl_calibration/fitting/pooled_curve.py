"""One curve that all of a valve's spots share, each with its own offset, gain and scale.

No shape is assumed. Readings are (frames, spots), and the first frames are a sweep from dark to bright.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.interpolate import BSpline

from labctl_calibration.fitting.smoothing import Smooth, solve_penalised, spline_basis
from labctl_calibration.model.valve import THRESHOLD_SUM, threshold_of
from labctl_drivers.arrays import Flags, Floats
from labctl_drivers.errors import DeviceFault

KNOTS = 16


@dataclass(frozen=True, eq=False)
class PooledCurve:
    """Spot j gives offset[j] + gain[j]·curve(light / scale[j])."""

    curve: BSpline
    offset: Floats
    gain: Floats
    scale: Floats
    usable: Flags

    def sums(self, light: Floats) -> Floats:
        return np.asarray(np.clip(light / self.scale, self.curve.t[0], self.curve.t[-1]))

    def misfit(self, light: Floats, outputs: Floats) -> Floats:
        return np.asarray((outputs - self.offset) / self.gain - self.curve(self.sums(light)))

    def of_spot(self, spot: int) -> Smooth:
        knots, values = self.curve.t * self.scale[spot], self.offset[spot] + self.gain[spot] * self.curve.c
        return Smooth(
            BSpline(knots, values, self.curve.k), (knots[0], knots[-1]), 0.0, np.zeros(0, bool), False
        )


def _spline_through(sums: Floats, shares: Floats, knots: int) -> BSpline:
    basis, penalty = spline_basis(float(np.median(sums.max(axis=0))) * np.linspace(0, 1, 99) ** 1.4, knots)
    design, values = (
        BSpline.design_matrix(sums.clip(0, basis.t[-1]).ravel(), basis.t, basis.k),
        shares.ravel(),
    )
    fitted, _ = solve_penalised(
        (design.T @ design).toarray(), design.T @ values, float(values @ values), values.size, penalty
    )
    return BSpline(basis.t, fitted, basis.k)


def first_guess(light: Floats, outputs: Floats, candidates: Flags) -> PooledCurve:
    """From one sweep."""
    offset, gain = outputs[0], outputs[-1] - outputs[0]
    if abs(np.median(gain[candidates])) < 0.1 * np.median(outputs.max(axis=0)[candidates]):
        raise DeviceFault(
            "the valve is dead: its output hardly changes with the write light. Check its drive"
        )
    typical = np.median(gain[candidates])
    usable: Flags = candidates & (gain / typical > 0.2) & (light[-1] > 0.5 * np.median(light[-1, candidates]))
    scale = np.array([threshold_of(x, y) for x, y in zip(light.T, outputs.T, strict=True)]) / THRESHOLD_SUM
    scale = np.where(usable & (scale > 0), scale, np.median(scale[usable]))
    return PooledCurve(
        BSpline([0, 0, 1, 1], [0, 1], 1), offset, np.where(usable, gain, typical), scale, usable
    )


def pool(guess: PooledCurve, light: Floats, outputs: Floats) -> PooledCurve:
    """Fit the common curve and each spot's offset, gain and scale, in turns."""
    pooled, usable, knots = guess, guess.usable, min(KNOTS, max(len(light) // 4, 3))
    for _ in range(4):
        shares = (outputs - pooled.offset) / pooled.gain
        pooled = replace(
            pooled, curve=_spline_through((light / pooled.scale)[:, usable], shares[:, usable], knots)
        )
        sums = pooled.sums(light).T
        # One Gauss-Newton step in each spot's offset, gain and log scale.
        slopes = np.stack([np.ones_like(sums), pooled.curve(sums), -pooled.curve(sums, 1) * sums], axis=-1)
        misfit = pooled.misfit(light, outputs).T[..., None]
        step = (
            np.linalg.solve(slopes.mT @ slopes + 1e-9 * np.eye(3), slopes.mT @ misfit)[..., 0]
            * usable[:, None]
        )
        pooled = replace(
            pooled,
            offset=pooled.offset + pooled.gain * step[:, 0],
            gain=pooled.gain * (1 + step[:, 1].clip(-0.5, 0.5)),
            scale=pooled.scale * np.exp(step[:, 2].clip(-0.3, 0.3)),
        )
    return pooled
