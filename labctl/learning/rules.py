"""The learning rules. Equation numbers are those of the local-rule paper.

A rule gives each neuron a *signal*, (B, J). Its weights then move by signal × input, and θ by −signal.
Leading axes stack independent networks.
"""

import numpy as np

from labctl.learning.network import Forward, Network
from labctl.learning.neurons import Neuron, SquareLaw
from labctl.learning.rule import MeasuredBatch, Rule
from labctl.learning.rule_defaults import RuleDefaults
from labctl_drivers.arrays import Floats


def output_error(forward: Forward, targets: Floats, neuron: Neuron) -> Floats:
    """e = −∂E/∂s at the outputs, which is the output layer's signal under every rule (Eq. 4 and 13)."""
    return (targets - forward.outputs) * neuron.error_gain(forward.sums[-1])


def backprop_signal(signal_above: Floats, weights_above: Floats, slope: Floats) -> Floats:
    """Eq. 5: the error sent back through the weights."""
    return np.asarray(slope * (signal_above @ weights_above))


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


def descent(signal: Floats, inputs: Floats) -> tuple[Floats, Floats]:
    """The changes of W and θ per unit step, averaged over the batch."""
    if inputs.shape[-2] == 1:  # the same, and several times quicker in online learning
        return signal.mT * inputs, -signal[..., 0, :]
    return signal.mT @ inputs / inputs.shape[-2], -signal.mean(axis=-2)


class Backprop(Rule):
    """The gradient, with slopes from the calibrated curve at the measured sums."""

    def hidden_signals(self, batch: MeasuredBatch) -> list[Floats]:
        signals = [batch.error]
        for weights, slope in zip(batch.network.weights[:0:-1], batch.slopes[::-1], strict=True):
            signals.insert(0, backprop_signal(signals[0], weights, slope))
        return signals[:-1]


class Local(Rule):
    """The paper's anti-Hebbian rule, with γ from the output sums that were measured anyway."""

    defaults = RuleDefaults(0.1, 0.2, 0.001, 0.001, first_hidden=1.0, first_output=0.5, slope_floor=0.15)
    effort, one_hidden_layer = 4.0, True
    square_law = SquareLaw(alpha=0.25, bias=8.0)
    limit_widths = 1.3
    """It pushes no hidden sum further than this from the centre."""

    def hidden_signals(self, batch: MeasuredBatch) -> list[Floats]:
        neuron, forward = self.neuron, batch.forward
        gamma = broadcast_scalar(batch.error, centred_output_sums(batch.network, forward, neuron))
        signal = local_signal(gamma, forward.activations[1] - neuron.mid, batch.slopes[0])
        kept = spare_saturated(signal, forward.sums[0], neuron, self.limit_widths)
        return [kept / (2 * neuron.width) ** 2]  # 1/S′ brings the width in twice; for tanh this is 1


class LocalDither(Rule):
    """One broadcast scalar along a random direction, whose mean is the gradient."""

    defaults = RuleDefaults(0.45, 0.4, 0.005, 0.002, first_hidden=0.35, first_output=0.3)
    effort, one_hidden_layer, uses_signed_sums = 2.0, True, True

    def hidden_signals(self, batch: MeasuredBatch) -> list[Floats]:
        dither = draw_dither(self.generator, batch.slopes[0].shape)
        gamma = broadcast_scalar(batch.error, batch.signed_sums(batch.network.weights[-1], dither))
        return [dither_signal(gamma, dither, batch.slopes[0])]


class Readout(Rule):
    """The control: only the output layer learns."""

    defaults = RuleDefaults(0.0, 1.0, 0.0, 0.001, first_hidden=1.5, first_output=0.5, slope_floor=0.0)

    def hidden_signals(self, batch: MeasuredBatch) -> list[Floats]:
        return [np.zeros_like(slope) for slope in batch.slopes]


RULES: dict[str, type[Rule]] = {
    "backprop": Backprop,
    "local": Local,
    "local-dither": LocalDither,
    "readout": Readout,
}
