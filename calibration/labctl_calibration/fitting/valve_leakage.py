"""The light that leaks between a valve's spots, before the valve and after it."""

from dataclasses import replace

import numpy as np

from labctl_calibration.fitting.pooled_curve import PooledCurve, pool
from labctl_calibration.fitting.response_leakage import ROWS_PER_NEIGHBOUR, fit_leakage
from labctl_calibration.model.light import Leakage
from labctl_drivers.arrays import Floats, Ints, rms

NEIGHBOURS = 8


def _with_references(pooled: PooledCurve, references: Ints, light: Floats, outputs: Floats) -> PooledCurve:
    """References are only ever dark or fully lit, so they are given the typical spot's curve."""
    offset, gain, scale = (np.array(part) for part in (pooled.offset, pooled.gain, pooled.scale))
    scale[references] = np.median(scale[pooled.usable])
    shares = pooled.curve(np.clip(light[:, references] / scale[references], 0, pooled.curve.t[-1]))
    typical = np.median(offset[pooled.usable]) + np.median(gain[pooled.usable]) * shares
    brightness = outputs[:, references].sum(axis=0) / typical.sum(axis=0)
    offset[references], gain[references] = (
        brightness * np.median(part[pooled.usable]) for part in (offset, gain)
    )
    return replace(pooled, offset=offset, gain=gain, scale=scale)


def fit_valve_leakage(
    guess: PooledCurve,
    own: Floats,
    outputs: Floats,
    camera: Leakage,
    centres_px: Floats,
    references: Ints,
    independent: int,
) -> tuple[Leakage, Leakage]:
    """The leakage before the valve and after it. `independent` frames gave each spot a level of its own.

    The light may leak as it does onto the sum camera, or that camera's leakage may be its own. The fit starts
    from whichever explains more. All the distant spots together count as one more neighbour.
    """
    spots, count = np.union1d(np.flatnonzero(guess.usable), references), len(guess.usable)
    distances = np.linalg.norm(centres_px[spots, None] - centres_px[spots], axis=2)
    near: Ints = np.argsort(distances, axis=1)[:, 1 : min(NEIGHBOURS + 1, len(spots))]
    can_tell = independent >= ROWS_PER_NEIGHBOUR * near.shape[1]
    fits = [
        (start, pool(guess, start.mix(own), outputs))
        for start in [camera, Leakage(0 * camera.matrix)][: 1 + can_tell]
    ]
    start, pooled = min(
        fits, key=lambda pair: rms(pair[1].misfit(pair[0].mix(own), outputs)[:, guess.usable])
    )
    pooled = _with_references(pooled, references, start.mix(own), outputs)
    all_together = replace(
        pooled,
        offset=np.zeros(1),
        gain=pooled.gain[spots].mean(keepdims=True),
        scale=pooled.scale[spots].mean(keepdims=True),
    )
    curves = (*(pooled.of_spot(spot) for spot in spots.tolist()), all_together.of_spot(0))
    x, y = (
        np.column_stack([each, each.mean(axis=1)]) for each in (start.mix(own)[:, spots], outputs[:, spots])
    )
    x = x.max() * (x / x.max()).round(5)  # levels that differ only by rounding would each get a knot
    if can_tell:
        near = np.column_stack([near, np.full(len(spots), len(spots))])
    # A reference is saturated, and does not show what leaks into it before the valve.
    shows = np.append(~np.isin(spots, references), True) & can_tell
    model = fit_leakage(x, y, curves, np.vstack([near, np.arange(near.shape[1]) % len(spots)]), before=shows)
    before, after = np.zeros((2, count, count))
    for matrix, fitted in zip((before, after), (model.before, model.after) if model else (), strict=False):
        matrix[np.ix_(spots, spots)] = fitted[:-1, :-1] + fitted[:-1, -1:] / len(spots)
    return Leakage(before + start.matrix + before @ start.matrix), Leakage(after)
