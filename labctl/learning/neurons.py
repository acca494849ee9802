"""Neuron responses S(s), and the levels and scales that learning reads from them."""

from abc import ABC, abstractmethod

import numpy as np
from numpy.typing import ArrayLike

from labctl_drivers.arrays import Floats
from labctl_drivers.errors import Refusal

SIGMOID_SHIFT = 2.75


class Neuron(ABC):
    """A rising response to the sum s = W·a − θ."""

    low: float
    """The lowest output that can be reached. Targets aim at `low` and `high`."""
    high: float
    centre: float
    """The sum at which the output is `mid`."""
    width: float
    """The scale of s over which the output changes: 1 for the logistic function."""
    signed: bool = False
    sum_limit: float = float("inf")
    """The largest |s| at which the response still tells the sign of s."""

    @abstractmethod
    def __call__(self, sums: Floats) -> Floats: ...

    @abstractmethod
    def slope(self, sums: Floats) -> Floats:
        """dS/ds."""

    def smoothed(self, sums: Floats) -> Floats:
        """The response whose derivative `slope` is. Only a measured curve differs from it."""
        return self(sums)

    @property
    def mid(self) -> float:
        return (self.low + self.high) / 2

    @property
    def span(self) -> float:
        return self.high - self.low

    @property
    def typical_slope(self) -> float:
        """The steepest slope of a logistic curve with this span and width."""
        return self.span / (4 * self.width)

    def error_gain(self, sums: Floats) -> Floats | float:
        """−∂E/∂s per unit of δ = t − o, for the energy E that is matched to this neuron.

        For a valve E = ∫(S(s) − t) ds, which is the cross-entropy when S is a sigmoid.
        """
        return 1.0


class ShiftedSigmoid(Neuron):
    """The all-positive paper's valve: a sigmoid moved by 2.75, and flat below s = 0 when truncated."""

    def __init__(self, truncated: bool = True) -> None:
        self.truncated = truncated
        self.low = float(self(np.zeros(()))) if truncated else 0.0
        self.high = 1.0
        self.centre = SIGMOID_SHIFT + float(np.log(self.mid / (1 - self.mid)))
        self.width = 1.0

    def __call__(self, sums: Floats) -> Floats:
        light = np.maximum(sums, 0.0) if self.truncated else sums
        return 0.5 + 0.5 * np.tanh((light - SIGMOID_SHIFT) / 2)  # the logistic function, with no overflow

    def slope(self, sums: Floats) -> Floats:
        outputs = self(sums)
        slope = outputs * (1 - outputs)
        return np.where(sums < 0, 0.0, slope) if self.truncated else slope


class ValveCurve(Neuron):
    """A calibrated valve: a rising table of outputs against sums, flat outside it."""

    _SLOPE_WINDOW = 0.2  # in widths: wide enough to average out the noise of a measured table

    def __init__(self, sums: ArrayLike, outputs: ArrayLike) -> None:
        self.sums = np.array(sums, dtype=float)
        outputs = np.array(outputs, dtype=float)
        if self.sums.ndim != 1 or self.sums.shape != outputs.shape or self.sums.size < 2:
            raise Refusal("A valve curve needs two or more sums, and one output for each.")
        if not (np.isfinite(np.append(self.sums, outputs)).all() and (np.diff(self.sums) > 0).all()):
            raise Refusal("A valve curve needs finite numbers, with the sums in rising order.")
        if outputs[-1] <= outputs[0]:
            raise Refusal("A valve curve must rise. Check the valve's drive, and calibrate again.")
        self.outputs = np.maximum.accumulate(outputs)
        self.low, self.high = float(self.outputs[0]), float(self.outputs[-1])
        quartiles = np.interp(self.low + self.span * np.array([0.25, 0.5, 0.75]), self.outputs, self.sums)
        self.centre = float(quartiles[1])
        self.width = float((quartiles[2] - quartiles[0]) / np.log(9))

    def __call__(self, sums: Floats) -> Floats:
        return np.asarray(np.interp(sums, self.sums, self.outputs))

    def slope(self, sums: Floats) -> Floats:
        half = self._SLOPE_WINDOW * self.width
        return (self(sums + half) - self(sums - half)) / (2 * half)

    def smoothed(self, sums: Floats) -> Floats:
        """The curve's mean over the window that `slope` spans."""
        half = self._SLOPE_WINDOW * self.width
        sums = np.clip(sums, self.sums[0] - half, self.sums[-1] + half, dtype=float)
        return (self._integral(sums + half) - self._integral(sums - half)) / (2 * half)

    def _integral(self, sums: Floats) -> Floats:
        areas = np.append(0.0, np.cumsum(np.diff(self.sums) * (self.outputs[1:] + self.outputs[:-1]) / 2))
        below = np.maximum(np.searchsorted(self.sums, sums) - 1, 0)
        return np.asarray(areas[below] + (sums - self.sums[below]) * (self.outputs[below] + self(sums)) / 2)


class Tanh(Neuron):
    """The local-rule paper's neuron (Eq. 2), with its logarithmic energy (Eq. 3)."""

    low, high, centre, width, signed = -1.0, 1.0, 0.0, 0.5, True

    def __call__(self, sums: Floats) -> Floats:
        return np.tanh(sums)

    def slope(self, sums: Floats) -> Floats:
        return np.asarray(1 - np.tanh(sums) ** 2)

    def error_gain(self, sums: Floats) -> Floats | float:
        return 2.0  # Eq. 4


class SquareLaw(Neuron):
    """A detector of (s + b)², where b is a coherent bias (Eq. 10 to 12). It folds back below s = −b."""

    signed, centre = True, 0.0

    def __init__(self, alpha: float = 1.0, bias: float = 2.0) -> None:
        if not (0 < alpha < np.inf and 0 < bias < np.inf):
            raise Refusal(f"A square-law neuron needs α > 0 and b > 0, not α = {alpha} and b = {bias}.")
        self.alpha, self.bias, self.sum_limit = alpha, bias, bias
        self.low = float(np.tanh(-alpha * bias**2))
        self.high = -self.low  # a little more can be reached, but this keeps mid level at s = 0
        self.width = 1 / (4 * alpha * bias)

    def __call__(self, sums: Floats) -> Floats:
        return np.tanh(self.alpha * sums * (sums + 2 * self.bias))  # Eq. 12

    def slope(self, sums: Floats) -> Floats:
        return 2 * self.alpha * (sums + self.bias) * (1 - self(sums) ** 2)

    def error_gain(self, sums: Floats) -> Floats | float:
        return 4 * self.alpha * (sums + self.bias)  # Eq. 13
