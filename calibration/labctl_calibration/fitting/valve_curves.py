"""A valve's nominal curve, and each spot's departure from it."""

import numpy as np

from labctl_calibration.fitting.pooled_curve import PooledCurve, pool
from labctl_calibration.fitting.smoothing import spline_basis
from labctl_calibration.model.valve import THRESHOLD_SUM, ValveCurves, threshold_of
from labctl_drivers.arrays import Floats, rms

FLAT_SHARE = 0.9945
LARGEST_SUM = 12.0
SHAPE_KNOTS = 8
TABLE_POINTS = 129
SHAPE_SHRINKAGES = np.logspace(-2, 4, 13)


def _shapes(pooled: PooledCurve, light: Floats, outputs: Floats, fine: Floats) -> tuple[Floats, Floats]:
    """Each spot's departure from the common curve at `fine`, as far as it is not noise; and what is left."""
    misfit, basis = (
        pooled.misfit(light, outputs).T,
        spline_basis(fine[-1] * np.linspace(0, 1, 99) ** 1.4, SHAPE_KNOTS)[0],
    )
    if len(misfit) == 1:
        return np.zeros((1, len(fine))), misfit
    design, used = basis(pooled.sums(light).T), pooled.usable
    sizes, vectors = np.linalg.eigh(design.mT @ design)
    projected = (vectors.mT @ design.mT @ misfit[..., None])[..., 0]

    def score(shrinkage: float) -> float:
        """Generalised cross-validation, over all the spots."""
        explained = projected**2 * (sizes + 2 * shrinkage) / (sizes + shrinkage) ** 2
        left = np.sum(misfit[used] ** 2) - explained[used].sum()
        return float(left / (misfit[used].size - 1.4 * (sizes / (sizes + shrinkage))[used].sum()) ** 2)

    amounts = vectors @ (projected / (sizes + min(SHAPE_SHRINKAGES, key=score)))[..., None]
    return amounts[..., 0] @ basis(fine).T, misfit - (design @ amounts)[..., 0]


def fit_curves(guess: PooledCurve, light: Floats, outputs: Floats, hysteresis: float) -> ValveCurves:
    """From the light that each spot got, and its own output."""
    pooled = pool(guess, light, outputs)
    fine = np.linspace(0, pooled.curve.t[-1], 512)
    departures, misfit = _shapes(pooled, light, outputs, fine)
    residuals = np.sqrt(np.mean(misfit**2, axis=1))
    usable = pooled.usable & (residuals < max(6 * np.median(residuals[pooled.usable]), 0.03))

    common = np.maximum.accumulate(pooled.curve(fine))
    share = (common - common[0]) / (common[-1] - common[0])
    stretch = THRESHOLD_SUM / threshold_of(fine, common)
    sums = np.linspace(0, min(stretch * np.interp(FLAT_SHARE, share, fine), LARGEST_SUM), TABLE_POINTS)
    wanted = np.interp(sums, stretch * fine, share)
    # Every spot starts at its own dark output, and ends at what it gives where the common curve is flat.
    own = np.maximum.accumulate(pooled.curve(fine) + departures, axis=1)
    reach = np.minimum(sums[-1] / stretch, light.max(axis=0) / pooled.scale)
    ends = np.array([np.interp([0, end], fine, curve) for end, curve in zip(reach, own, strict=True)])
    low, high = ends.T
    span = (high - low).clip(min=1e-3) / wanted[-1]
    places = np.array(
        [np.interp(wanted, curve, fine) for curve in (own - low[:, None]) / span[:, None] + 1e-9 * fine]
    )
    # Where the curve is flat its inverse follows noise, and plain proportion does as well.
    trust = np.gradient(wanted, sums) ** 2
    trust /= trust + 0.005**2
    places = trust * places + (1 - trust) * np.minimum(sums / stretch, reach[:, None])
    first, last = pooled.offset + pooled.gain * low, pooled.offset + pooled.gain * (low + span)
    dark = float(np.clip(np.median((np.minimum(first, last) / np.maximum(first, last))[usable]), 0, 0.95))
    gain = (last - first) / (1 - dark)
    return ValveCurves(
        sums=sums,
        nominal=dark + (1 - dark) * wanted,
        light=pooled.scale[:, None] * np.minimum(places, reach[:, None]),
        gain=gain,
        offset=first - gain * dark,
        usable=usable,
        hysteresis=hysteresis,
        residual_rms=rms(residuals[usable]),
        shape_rms=rms(departures[usable][:, fine <= sums[-1] / stretch]),
    )
