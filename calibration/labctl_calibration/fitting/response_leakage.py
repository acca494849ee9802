"""Fits neurons that leak into each other, before their thresholder and after it:

    y_j = f_j(x_j + Σ_k before_jk x_k) + Σ_k after_jk g_k(x_k),        k ≠ j

g_k is a first estimate of f_k. Both sums count from each neuron's darkest input, so that f_j is neuron j's
curve while the others are dark.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg
from scipy.interpolate import BSpline

from labctl_calibration.fitting.smoothing import Smooth, robust_weights, solve_penalised, spline_basis
from labctl_drivers.arrays import Flags, Floats, Ints

KNOTS = 20
MAX_NEIGHBOURS = 48  # of each neuron; the rest are taken not to reach it
ROWS_PER_NEIGHBOUR = 8
MAX_ROWS = 20_000  # more add time, and no accuracy
REACH = 0.1  # a curve goes straight on for this share of its span, and then stays level


@dataclass(frozen=True, eq=False)
class LeakyNeurons:
    curves: tuple[Smooth, ...]  # f
    sources: tuple[Smooth, ...]  # g
    dark: Floats  # (J,)
    before: Floats  # (J, J)
    after: Floats  # (J, J)

    def predict(self, x: Floats) -> Floats:
        drives = x + (x - self.dark) @ self.before.T
        own = np.column_stack([f.extended(u, REACH) for f, u in zip(self.curves, drives.T, strict=True)])
        return np.asarray(own + _emitted(self.sources, x, self.dark) @ self.after.T)


def _emitted(curves: tuple[Smooth, ...], x: Floats, dark: Floats) -> Floats:
    return np.column_stack([g(column) - g(low) for g, column, low in zip(curves, x.T, dark, strict=True)])


def fit_leakage(
    x: Floats, y: Floats, alone: tuple[Smooth, ...], near: Ints | None = None, before: Flags | bool = True
) -> LeakyNeurons | None:
    """`alone` are the curves fitted one by one, and `near` each neuron's neighbours, if they are known.

    With `near`, leakage before the thresholder is fitted only for the neurons that `before` marks.
    None if these rows cannot show leakage: there are too few, or all the inputs move together.
    """
    x, y = x[:: len(x) // MAX_ROWS + 1], y[:: len(x) // MAX_ROWS + 1]
    measured = ~np.isnan(x + y)
    neighbours = min(
        x.shape[1] - 1, MAX_NEIGHBOURS, int(measured.sum(axis=0).min() - 30) // ROWS_PER_NEIGHBOUR
    )
    if neighbours < 1 and near is None:
        return None
    # A row with a gap in another neuron's input still says something about this one.
    weights = measured * np.where(np.isnan(x).any(axis=1, keepdims=True), 0.05, 1.0)
    x, y = np.where(np.isnan(x), np.nanmedian(x, axis=0), x), np.nan_to_num(y)
    ranks = x.argsort(axis=0, kind="stable").argsort(axis=0)
    if np.abs(np.corrcoef(ranks.T)).min() > 0.99:
        return None
    count, dark = x.shape[1], x.min(axis=0)
    model = LeakyNeurons(alone, alone, dark, np.zeros((count, count)), np.zeros((count, count)))
    if near is not None:  # then `alone` come from a model of all the neurons together, and g is good already
        return _refit(alone, x, y, weights, near, 2 * before)
    for drive_steps in (0, 3):  # the first pass only improves g
        near = _most_influential(model.curves, x, y, weights, neighbours)
        model = _refit(model.curves, x, y, weights, near, drive_steps)
    return model


def _most_influential(sources: tuple[Smooth, ...], x: Floats, y: Floats, weights: Floats, count: int) -> Ints:
    emitted = _emitted(sources, x, x.min(axis=0))
    centred = (emitted - emitted.mean(axis=0)) / (np.ptp(emitted, axis=0) + 1e-300)
    unexplained = weights * np.column_stack([y[:, j] - g(x[:, j]) for j, g in enumerate(sources)])
    influence = np.abs(
        linalg.solve(centred.T @ centred + 0.1 * np.eye(len(sources)), centred.T @ unexplained)
    )
    np.fill_diagonal(influence, -1)
    return np.asarray(np.argsort(-influence, axis=0)[:count].T)


def _refit(
    sources: tuple[Smooth, ...],
    x: Floats,
    y: Floats,
    weights: Floats,
    neighbours: Ints,
    drive_steps: Ints | int,
) -> LeakyNeurons:
    count, dark = x.shape[1], x.min(axis=0)
    emitted = _emitted(sources, x, dark)
    x_spans, y_spans = np.ptp(x, axis=0), np.ptp(emitted, axis=0) + 1e-300
    lit, emitted = (x - dark) / x_spans, emitted / y_spans
    curves, (before, after) = [], np.zeros((2, count, count))
    steps = np.broadcast_to(drive_steps, count)
    for j, (source, near) in enumerate(zip(sources, neighbours, strict=True)):
        rows = weights[:, j] > 0
        # Scaled to this neuron's own ranges, so that one penalty suits every coefficient.
        inputs, outputs = lit[rows][:, near] * x_spans[j], emitted[rows][:, near]
        curve, into, onto = _fit_neuron(
            source, x[rows, j], y[rows, j], weights[rows, j], inputs, outputs, steps[j]
        )
        curves.append(curve)
        before[j, near], after[j, near] = into * x_spans[j] / x_spans[near], onto / y_spans[near]
    return LeakyNeurons(tuple(curves), sources, dark, before, after)


def _fit_neuron(
    curve: Smooth, x: Floats, y: Floats, trust: Floats, inputs: Floats, outputs: Floats, drive_steps: int
) -> tuple[Smooth, Floats, Floats]:
    """Gauss-Newton on the leakage before the curve. The curve and the leakage after it are linear."""
    count, level = inputs.shape[1], float(np.median(y))
    swing = float(np.ptp(curve(x)))
    before: Floats = np.zeros(count)
    after: Floats = np.zeros(count)
    if not swing:
        return curve, before, after
    residuals = y - curve(x)
    for step in range(drive_steps + 2):
        drive = x + inputs @ before
        basis, bends = spline_basis(drive, KNOTS)
        columns, target = [basis(drive), outputs], y - level
        if moves_drive := 0 < step <= drive_steps:
            slope = curve.spline(np.clip(drive, *curve.span), 1)
            columns.append(inputs * slope[:, None] / swing)
            target = target + slope * (drive - x)
        design = np.hstack(columns)
        noise = 1.48 * float(np.median(np.abs(residuals))) + 2e-3 * swing
        weights = trust * robust_weights(residuals, 2 * noise)
        weighted = design.T * weights
        penalty = linalg.block_diag(bends, np.eye(design.shape[1] - len(bends)))
        fitted, _ = solve_penalised(
            weighted @ design, weighted @ target, float(weights @ target**2), float(weights.sum()), penalty
        )
        residuals = target - design @ fitted
        own, after, change = np.split(fitted, [len(bends), len(bends) + count])
        spline = BSpline(basis.t, own + level, basis.k)
        curve = replace(curve, spline=spline, span=(float(drive.min()), float(drive.max())))
        if moves_drive:
            before = change / swing
    noise = float(np.sqrt(np.average(residuals**2, weights=weights)))
    return replace(curve, noise=noise, outliers=weights == 0), before, after
