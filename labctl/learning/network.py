"""A network as the bench sees it, and what one pass through it gives."""

from dataclasses import dataclass

import numpy as np

from labctl.learning.neurons import Neuron
from labctl_drivers.arrays import Floats, Ints


@dataclass(frozen=True, eq=False)
class Network:
    """Layers a = S(W·a − θ): `weights` are (J, I) and `biases`, the θ, are (J,).

    Leading axes stack independent networks, which the functions of this package then treat together.
    """

    weights: tuple[Floats, ...]
    biases: tuple[Floats, ...]

    @property
    def sizes(self) -> tuple[int, ...]:
        """The number of inputs, then the number of neurons in each layer."""
        return (self.weights[0].shape[-1], *(layer.shape[-2] for layer in self.weights))


@dataclass(frozen=True, eq=False)
class Forward:
    """`activations[0]` is the (B, I) batch. Layer l gives `activations[l + 1]` from untruncated `sums[l]`."""

    activations: tuple[Floats, ...]
    sums: tuple[Floats, ...]

    @property
    def outputs(self) -> Floats:
        return self.activations[-1]


def weighted_sums(weights: Floats, biases: Floats, inputs: Floats) -> Floats:
    """s = W·a − θ, as (B, J)."""
    return np.asarray(inputs @ weights.mT - biases[..., None, :])


def exact_forward(network: Network, neuron: Neuron, inputs: Floats) -> Forward:
    activations, sums = [inputs], []
    for weights, biases in zip(network.weights, network.biases, strict=True):
        sums.append(weighted_sums(weights, biases, activations[-1]))
        activations.append(neuron(sums[-1]))
    return Forward(tuple(activations), tuple(sums))


def classify(outputs: Floats, neuron: Neuron) -> Ints:
    """The class of each row: its brightest output, or for a single output whether it passes mid level."""
    if outputs.shape[-1] == 1:
        return (outputs[..., 0] > neuron.mid).astype(np.intp)
    return np.asarray(outputs.argmax(axis=-1))


def targets(labels: Ints, output_count: int, neuron: Neuron) -> Floats:
    """The outputs that `classify` would read as `labels`, at levels that the neuron can reach."""
    classes = np.arange(output_count) if output_count > 1 else np.ones(1)
    return np.where(np.asarray(labels)[..., None] == classes, neuron.high, neuron.low)


def row_losses(outputs: Floats, labels: Ints, neuron: Neuron) -> Floats:
    """The mean squared error of each row's outputs, with the neuron's span as its unit."""
    errors = (outputs - targets(labels, outputs.shape[-1], neuron)) / neuron.span
    return np.asarray(np.mean(errors**2, axis=-1))
