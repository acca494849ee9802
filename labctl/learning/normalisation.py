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
