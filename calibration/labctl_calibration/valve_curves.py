"""One nominal curve for a valve, and each spot's departure from it. No shape is assumed."""

from typing import Any

import numpy as np

from labctl_calibration.results import ValveCurves
from labctl_drivers.arrays import Flags, Floats, rms
from labctl_drivers.errors import DeviceFault

# The unit of s is chosen so that any valve passes this share of its span where the shifted sigmoid does.
THRESHOLD_SUM = 2.75
THRESHOLD_SHARE = 0.468
FLAT_SHARE = 0.9945
LARGEST_SUM = 12.0
KNOTS = 16
TABLE_POINTS = 129


def threshold_of(light: Floats, output: Floats) -> float:
    """The light at which a rising or falling curve is at its threshold."""
    share = np.maximum.accumulate((output - output[0]) / ((output[-1] - output[0]) or 1.0))
    return float(np.interp(THRESHOLD_SHARE, share, light))


def hysteresis_of(up: Floats, down: Floats) -> float:
    """From (levels, spots) outputs, both in order of rising light."""
    span = np.maximum(np.ptp(up, axis=0), 1e-30)
    return float(np.abs(np.median((down - up) / span, axis=1)).max())


def _pooled_curve(sums: Floats, shares: Floats) -> Any:
    """A cubic spline through all spots' points, stiffened just enough to bridge gaps."""
    from scipy.interpolate import BSpline

    knots = min(KNOTS, max(len(sums) // 2, 3))
    inner = float(np.median(sums.max(axis=0))) * np.linspace(0, 1, knots) ** 1.4
    padded = np.r_[[0.0] * 3, inner, [inner[-1]] * 3]
    basis = BSpline.design_matrix(sums.clip(0, inner[-1]).ravel(), padded, 3)
    bending = np.diff(np.eye(basis.shape[1]), 2, axis=0)
    normal = (basis.T @ basis).toarray() + 1e-3 * bending.T @ bending
    return BSpline(padded, np.linalg.solve(normal, basis.T @ shares.ravel()), 3)


def fit_curves(light: Floats, up: Floats, down: Floats, candidates: Flags) -> ValveCurves:
    """Fit (levels, spots) outputs, measured upward and downward, against the light on each spot."""
    outputs = (up + down) / 2
    offset, gain = outputs[0], outputs[-1] - outputs[0]
    if abs(np.median(gain)) < 0.1 * np.median(outputs.max(axis=0)):
        raise DeviceFault(
            "the valve is dead: its output hardly changes with the write light. Check its drive"
        )
    usable: Flags = candidates & (gain / np.median(gain) > 0.2) & (light[-1] > 0.5 * np.median(light[-1]))
    gain = np.where(usable, gain, np.median(gain))
    scale = np.array([threshold_of(x, y) for x, y in zip(light.T, outputs.T, strict=True)]) / THRESHOLD_SUM
    scale = np.where(usable & (scale > 0), scale, np.median(scale[usable]))
    for _ in range(5):
        curve = _pooled_curve((light / scale)[:, usable], ((outputs - offset) / gain)[:, usable])
        sums = np.minimum(light / scale, curve.t[-1])
        shape = curve(sums)
        # One Gauss-Newton step in each spot's offset, gain and log scale.
        slopes = np.stack([np.ones_like(sums), shape, -curve(sums, 1) * sums], axis=-1).transpose(1, 0, 2)
        misfit = ((outputs - offset) / gain - shape).T
        step = (
            np.linalg.solve(slopes.mT @ slopes + 1e-9 * np.eye(3), slopes.mT @ misfit[..., None])[..., 0]
            * usable[:, None]
        )
        offset, gain = offset + gain * step[:, 0], gain * (1 + step[:, 1].clip(-0.5, 0.5))
        scale = scale * np.exp(step[:, 2].clip(-0.3, 0.3))
    residuals = np.sqrt(np.mean(misfit**2, axis=1))
    usable &= residuals < max(6 * np.median(residuals[usable]), 0.03)

    fine = np.linspace(0, curve.t[-1], 1024)
    shape = np.maximum.accumulate(curve(fine))
    stretch = THRESHOLD_SUM / threshold_of(fine, shape)
    first, last = offset + gain * shape[0], offset + gain * shape[-1]
    dark = float(np.clip(np.median((np.minimum(first, last) / np.maximum(first, last))[usable]), 0, 0.95))
    share = (shape - shape[0]) / (shape[-1] - shape[0])
    table = np.linspace(0, min(stretch * np.interp(FLAT_SHARE, share, fine), LARGEST_SUM), TABLE_POINTS)
    gain = (last - first) / (1 - dark)
    return ValveCurves(
        sums=table,
        nominal=dark + (1 - dark) * np.interp(table, stretch * fine, share),
        light_per_sum=scale / stretch,
        gain=gain,
        offset=first - gain * dark,
        usable=usable,
        hysteresis=hysteresis_of(up[:, usable], down[:, usable]),
        residual_rms=rms(residuals[usable]),
    )
