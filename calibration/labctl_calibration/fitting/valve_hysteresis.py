"""How far a valve's output depends on the light before, and its curves without that."""

import numpy as np

from labctl_calibration.fitting.pooled_curve import PooledCurve
from labctl_calibration.fitting.valve_curves import fit_curves
from labctl_calibration.model.valve import Hysteresis, ValveCurves
from labctl_drivers.arrays import Floats, rms

LEAST_GAP = 0.012
"""Noise alone opens a gap of up to this share of the span between two sweeps."""
LAG_ROUNDS = 3
MOST_LAG = 0.3
OVERSHOOTS = (1.0, 1.2, 1.4, 1.7, 2.0, 2.5)


def hysteresis_of(up: Floats, down: Floats) -> float:
    """From (levels, spots) outputs, both in order of rising light."""
    span = np.maximum(np.ptp(up, axis=0), 1e-30)
    return float(np.abs(np.median((down - up) / span, axis=1)).max())


def fit_lagging_curves(
    guess: PooledCurve, light: Floats, outputs: Floats, ratios: Floats, gap: float
) -> tuple[ValveCurves, Hysteresis]:
    """`ratios` has the light before each reading over its own, and `gap` is that between the two sweeps."""
    curves, found = fit_curves(guess, light, outputs, gap), Hysteresis()
    for _ in range(LAG_ROUNDS * (gap > LEAST_GAP)):
        spots = np.flatnonzero(curves.usable)
        sums = np.transpose([np.interp(light[:, spot], curves.light[spot], curves.sums) for spot in spots])
        misses = (outputs - curves.offset)[:, spots] / curves.gain[spots] - curves.nominal_at(sums)
        per_share = (curves.nominal_at(1.01 * sums) - curves.nominal_at(sums)) / 0.01
        fits = []
        for overshoot in OVERSHOOTS:
            leverage = per_share * Hysteresis(overshoot=overshoot).approach(ratios[:, spots])
            lag = float(np.clip(np.sum(misses * leverage) / np.sum(leverage**2), 0, MOST_LAG))
            fits.append((rms(misses - lag * leverage), lag, overshoot))
        found = Hysteresis(*min(fits)[1:])
        curves = fit_curves(guess, light * found.felt_share(ratios), outputs, gap)
    return curves, found
