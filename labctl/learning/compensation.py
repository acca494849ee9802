"""Subtraction compensation: signed weights as light, which has no sign (the all-positive paper, section 2).

Weights are (J, I), biases (J,), inputs (B, I) and sums (B, J). Leading axes stack independent layers.

    layer = positive_layer(weights, biases)
    lit = with_lit_cell(inputs)
    thresholds = layer.thresholds(inputs)                     # θ′
    measured = layer.exact_sums(inputs)                       # m; a bench shows layer.weights and lit
    factor = compensation_factor(measured, thresholds)        # W″ = layer.weights × factor
    sums = measured - thresholds                              # the untruncated W·a − θ
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from labctl_drivers.arrays import Floats

Minimum = Literal["neuron", "global"]

# The always-lit cell is half open, and never fainter than a weight of 1. More would only add to m, whose
# relative error reaches the sum; less would leave a pattern of zeros too faint to measure.
LIT_CELL_SHARE = 0.5
LEAST_LIT_WEIGHT = 1.0


@dataclass(frozen=True, eq=False)
class PositiveLayer:
    """A layer after the shift by W_min."""

    weights: Floats
    """W′ ≥ 0, as (J, I + 1). The last column belongs to the always-lit cell."""
    minimum: Floats
    """W_min, as (J,)."""
    biases: Floats
    """θ, as (J,)."""

    def thresholds(self, inputs: Floats) -> Floats:
        """Eq. 1: θ′ = θ − W_min Σa, raised by the light of the always-lit cell. Inputs are (B, I)."""
        fixed = self.biases + self.weights[..., -1]
        return np.asarray(fixed[..., None, :] - self.minimum[..., None, :] * inputs.sum(-1, keepdims=True))

    def exact_sums(self, inputs: Floats) -> Floats:
        """m = ΣW′a with the always-lit cell, computed by the host. Inputs are (B, I)."""
        return np.asarray(inputs @ self.weights[..., :-1].mT + self.weights[..., None, :, -1])


def weight_minimum(weights: Floats, biases: Floats, minimum: Minimum = "neuron") -> Floats:
    """W_min for each neuron: its least weight, or (`global`) the layer's least weight or bias."""
    least: Floats = weights.min(axis=-1)
    if minimum == "neuron":
        return least
    return np.asarray(np.zeros_like(least) + np.minimum(least, biases).min(axis=-1, keepdims=True))


def shifted_layer(weights: Floats, biases: Floats, minimum: Floats) -> PositiveLayer:
    """W′ = W − W_min and its always-lit cell, for any (J,) W_min that no weight of its neuron lies below."""
    shifted = weights - minimum[..., None]
    lit_cell = np.maximum(LIT_CELL_SHARE * shifted.max(axis=-1, keepdims=True), LEAST_LIT_WEIGHT)
    return PositiveLayer(np.concatenate([shifted, lit_cell], axis=-1), minimum, biases)


def positive_layer(weights: Floats, biases: Floats, minimum: Minimum = "neuron") -> PositiveLayer:
    return shifted_layer(weights, biases, weight_minimum(weights, biases, minimum))


def with_lit_cell(inputs: Floats) -> Floats:
    """The inputs as the input panel shows them, (B, I + 1): the last cell is always 1."""
    return np.concatenate([inputs, np.ones_like(inputs[..., :1], shape=(*inputs.shape[:-1], 1))], axis=-1)


def compensation_factor(measured: Floats, thresholds: Floats) -> Floats:
    """Eq. 2 and 3: max(0, 1 − r) with r = θ′/m. A lenslet that measured no light stays dark."""
    ratio = np.divide(thresholds, measured, out=np.ones(np.shape(measured)), where=measured > 0)
    return np.asarray(np.maximum(0.0, 1 - ratio))


def differential_split(weights: Floats) -> tuple[Floats, Floats]:
    """W⁺ and W⁻, both ≥ 0, with W = W⁺ − W⁻."""
    return np.maximum(weights, 0.0), np.maximum(-weights, 0.0)
