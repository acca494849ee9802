"""Weight normalisation for square-law neurons, whose sums must stay within the bias: |s| ≤ b."""

import numpy as np

from labctl.learning.network import Forward
from labctl.learning.neurons import Neuron
from labctl_drivers.arrays import Floats

# Sums stay this far inside the bias, where v = s + b is still bright enough to measure.
HEADROOM = 0.95


def largest_sums(weights: Floats, biases: Floats, low: float, high: float) -> Floats:
    """The largest |W·a − θ| of each neuron, over all inputs between `low` and `high`."""
    at_middle = weights.sum(axis=-1) * (low + high) / 2 - biases
    return np.asarray(np.abs(at_middle) + np.abs(weights).sum(axis=-1) * (high - low) / 2)


def shrink_factors(weights: Floats, biases: Floats, low: float, high: float, neuron: Neuron) -> Floats:
    """Factors for each neuron's weights and bias, after which no input takes its sum past the limit."""
    return np.asarray(
        1 / np.maximum(1.0, largest_sums(weights, biases, low, high) / (HEADROOM * neuron.sum_limit))
    )


def count_sums_past_bias(forward: Forward, neuron: Neuron) -> int:
    """How many sums of a pass had |s| > b. Only square-law neurons have such a limit."""
    return sum(int(np.count_nonzero(np.abs(sums) > neuron.sum_limit)) for sums in forward.sums)


def nearest_within_limit(weights: Floats, neuron: Neuron) -> Floats:
    """The nearest weights with Σ|w| within the limit, for neurons with no bias and inputs in −1..1.

    It takes the same amount off every |w|. Scaling would keep small, noisy weights that use up the limit.
    """
    sizes, limit = np.abs(weights), HEADROOM * neuron.sum_limit
    if sizes.sum(axis=-1).max() <= limit:
        return weights
    largest_first = np.sort(sizes, axis=-1)[..., ::-1]
    cuts = (largest_first.cumsum(axis=-1) - limit) / np.arange(1, sizes.shape[-1] + 1)
    cut = np.maximum(cuts.max(axis=-1, keepdims=True), 0.0)
    kept = np.maximum(sizes - cut, 0.0)
    return np.asarray(np.copysign(kept, weights))
