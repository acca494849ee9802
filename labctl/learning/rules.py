"""The learning rules. Equation numbers are those of the local-rule paper.

A rule gives each neuron a *signal*, (B, J). Its weights then move by signal × input, and θ by −signal.
Leading axes stack independent networks.
"""

from collections.abc import Sequence

import numpy as np

from labctl.learning.network import Forward, Network
from labctl.learning.neurons import Neuron
from labctl_drivers.arrays import Floats
from labctl_drivers.errors import Refusal

RULES = ("backprop", "local", "local-dither", "readout")
LOCAL_RULES = ("local", "local-dither")


def check_rule(rule: str, sizes: Sequence[int]) -> None:
    """Refuse a rule that does not exist, or cannot train a network of these sizes (inputs first)."""
    if rule not in RULES:
        raise Refusal(f"There is no rule {rule!r}. Choose one of {', '.join(RULES)}.")
    if len(sizes) < 2 or min(sizes) < 1:
        raise Refusal(
            f"A network needs inputs, outputs and a neuron in every layer, not sizes {list(sizes)}."
        )
    if rule in LOCAL_RULES and len(sizes) != 3:
        raise Refusal(
            f"The rule {rule} trains networks with one hidden layer, and this one has {len(sizes) - 2}. "
            "Give one hidden size, or use backprop."
        )


def logarithmic_energy(outputs: Floats, targets: Floats) -> Floats:
    """Eq. 3 for each pattern. With t = ±1, one of its two terms is 0 and the other is 2 ln(2 / (1 + t·o))."""
    return np.asarray(2 * np.log(2 / (1 + targets * outputs)).sum(axis=-1))


def output_error(forward: Forward, targets: Floats, neuron: Neuron) -> Floats:
    """e = −∂E/∂s at the outputs, which is the output layer's signal under every rule (Eq. 4 and 13)."""
    return (targets - forward.outputs) * neuron.error_gain(forward.sums[-1])


def backprop_signal(signal_above: Floats, weights_above: Floats, slope: Floats) -> Floats:
    """Eq. 5: the error sent back through the weights."""
    return slope * (signal_above @ weights_above)


def broadcast_scalar(error: Floats, direction_sums: Floats) -> Floats:
    """γ = e·(W₂z), as (B, 1): all that a local rule tells the hidden layer."""
    return np.asarray((error * direction_sums).sum(axis=-1, keepdims=True))


def centred_output_sums(network: Network, forward: Forward, neuron: Neuron) -> Floats:
    """W₂z for z = h − mid, from the measured output sums: s, less what it would be with h at mid level."""
    at_mid_level = neuron.mid * network.weights[-1].sum(axis=-1) - network.biases[-1]
    return np.asarray(forward.sums[-1] - at_mid_level[..., None, :])


def local_signal(gamma: Floats, direction: Floats, slope: Floats) -> Floats:
    """Eq. 6 and 14: γ z / S′."""
    return gamma * direction / slope


def spare_saturated(signal: Floats, sums: Floats, neuron: Neuron, limit_widths: float) -> Floats:
    """Drop each push outward on a neuron whose sum is over `limit_widths` from the centre.

    Eq. 6 pushes hardest where the slope is least, so without this the hidden weights grow without bound.
    """
    offset = sums - neuron.centre
    return np.where((np.abs(offset) < limit_widths * neuron.width) | (signal * offset < 0), signal, 0.0)


def dither_signal(gamma: Floats, dither: Floats, slope: Floats) -> Floats:
    """γ z S′ for random z = ±1. Its mean over z is `backprop_signal`."""
    return gamma * dither * slope


def draw_dither(generator: np.random.Generator, shape: tuple[int, ...]) -> Floats:
    return np.where(generator.random(shape) < 0.5, -1.0, 1.0)


def layer_signals(
    rule: str,
    network: Network,
    forward: Forward,
    error: Floats,
    slopes: Sequence[Floats],
    neuron: Neuron,
    dither: Floats | None = None,
    dither_sums: Floats | None = None,
) -> list[Floats]:
    """The signal of every layer, first to last, from the output error and the slopes of the hidden layers.

    `dither_sums` is W₂z where a bench measured it. Without it, the host computes that product.
    """
    if rule == "backprop":
        signals = [error]
        for weights, slope in zip(network.weights[:0:-1], slopes[::-1], strict=True):
            signals.insert(0, backprop_signal(signals[0], weights, slope))
        return signals
    if rule == "local":
        gamma = broadcast_scalar(error, centred_output_sums(network, forward, neuron))
        return [local_signal(gamma, forward.activations[1] - neuron.mid, slopes[0]), error]
    if rule == "local-dither":
        if dither is None:
            raise ValueError("local-dither needs the dither that was drawn for this batch")
        gamma = broadcast_scalar(
            error, dither @ network.weights[1].mT if dither_sums is None else dither_sums
        )
        return [dither_signal(gamma, dither, slopes[0]), error]
    return [*(np.zeros_like(sums) for sums in forward.sums[:-1]), error]


def descent(signal: Floats, inputs: Floats) -> tuple[Floats, Floats]:
    """The changes of W and θ per unit step, averaged over the batch."""
    if inputs.shape[-2] == 1:  # the same, and several times quicker in online learning
        return signal.mT * inputs, -signal[..., 0, :]
    return signal.mT @ inputs / inputs.shape[-2], -signal.mean(axis=-2)
