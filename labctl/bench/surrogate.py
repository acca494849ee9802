"""A fast model of a calibrated bench: its valve curve, its noise, and the error of its optical sums."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from labctl.bench.base import Bench
from labctl.bench.linear import signed_product
from labctl.bench.scheme import LayerScheme
from labctl.learning.compensation import differential_split, positive_layer
from labctl.learning.network import Forward, Network, weighted_sums
from labctl.learning.neurons import Neuron
from labctl_drivers.arrays import Floats
from labctl_drivers.errors import Refusal

# A calibration states its product error as a share of the largest product in frames whose inputs are scaled
# by 1, 3/4, 1/2 and 1/4. This is the rms of those scales, and turns it into a share of each frame's largest.
CHECK_BRIGHTNESS = 0.685


@dataclass(frozen=True)
class BenchErrors:
    """The random errors of a bench, as standard deviations."""

    fan_ins: tuple[int, ...] = (1,)
    sum_errors: tuple[float, ...] = (0.0,)
    """At each of `fan_ins`, as a share of the largest sum in the frame."""
    valve_error: float = 0.0
    """As a share of the valve's range."""

    @classmethod
    def of(cls, figures: Mapping[str, Any]) -> Self:
        """From the figures of a calibration. What a bench cannot measure, it does exactly on the host."""
        dense = "dense_" * ("dense_product_error_percent" in figures) + "product_error_percent"
        measured = {
            figures[fan_in]: figures[error] / 100 / CHECK_BRIGHTNESS
            for fan_in, error in (("fan_in", dense), ("wide_fan_in", "wide_product_error_percent"))
            if figures.get(error)
        } or {1: 0.0}
        valve_error = (figures.get("host_sums_valve_error_percent") or 0.0) / 100
        return cls(tuple(measured), tuple(measured.values()), valve_error)

    def sum_error(self, fan_in: float) -> float:
        return float(np.interp(fan_in, self.fan_ins, self.sum_errors))


class FastModel:
    """Exact arithmetic with the errors that a bench's calibration measured, drawn afresh at each call.

    It has no devices and draws no images. It knows nothing of drift, of light that the source cannot
    deliver, or of errors that differ from one lenslet to the next. Make one with `FastModel.of(bench)`.

    Attributes
    ----------
    neuron : Neuron
        The calibrated valve curve, or the host's curve on a bench without a valve.
    errors : BenchErrors
    frames : int
        The frames that the bench would have taken so far, without its drift checks.
    """

    def __init__(self, scheme: LayerScheme, neuron: Neuron, errors: BenchErrors, seed: Any = 0) -> None:
        self._scheme, self.neuron, self.errors = scheme, neuron, errors
        self.generator = np.random.default_rng(seed)
        self.frames = 0

    @classmethod
    def of(cls, bench: Bench, *, seed: int = 0, noise: float = 1.0) -> Self:
        """Model a bench, calibrating it first if need be. The model outlives the bench's `with` block.

        Parameters
        ----------
        bench : Bench
        seed : int
            Draws the noise.
        noise : float
            Multiplies every error. With 0 the model is smooth and repeats exactly.
        """
        with bench.working():
            scheme = bench.scheme(folded=True)
            neuron, errors = bench.engine(scheme).neuron, BenchErrors.of(bench.figures)
        scaled = tuple(noise * error for error in errors.sum_errors)
        return cls(scheme, neuron, BenchErrors(errors.fan_ins, scaled, noise * errors.valve_error), seed)

    def scheme(self, *, sums: str | None = None, folded: bool = True) -> LayerScheme:
        """How the modelled bench computes a layer. A model has only the one way."""
        if sums == "optical" and not self._scheme.optical_sums:
            raise Refusal("products need a sum_camera, and the modelled bench has none")
        return self._scheme

    def multiply(self, weights: Floats, inputs: Floats) -> Floats:
        """As `Bench.multiply`: (J, I) and (B, I), from 0 to 1, to the (B, J) products."""
        products: Floats = inputs @ weights.T
        self.frames += self._scheme.product_frames((*products.shape, weights.shape[1]))
        return products + self._sum_noise(np.abs(products), weights.shape[1], products.shape)

    def linear(self, weights: Floats, inputs: Floats) -> Floats:
        """As `Bench.linear`: (J, I) and (B, I), of any sign and size, to the (B, J) products."""
        return signed_product(self, weights, inputs)

    def layer(self, weights: Floats, biases: Floats, inputs: Floats) -> Floats:
        """As `Bench.layer`: (J, I) weights, (J,) biases θ and (B, I) inputs to the (B, J) activations."""
        return self.forward(Network((weights,), (biases,)), inputs).outputs

    def forward(self, network: Network, inputs: Floats) -> Forward:
        """A (B, I) batch through every layer."""
        activations, sums = [inputs], []
        for weights, biases in zip(network.weights, network.biases, strict=True):
            sums.append(self.sums(weights, biases, activations[-1]))
            activations.append(self.with_valve_noise(self.neuron.smoothed(sums[-1])))
        return Forward(tuple(activations), tuple(sums))

    def sums(self, weights: Floats, biases: Floats, inputs: Floats) -> Floats:
        """The (B, J) sums W·a − θ of one layer, as the bench would find them."""
        scheme, exact = self._scheme, weighted_sums(weights, biases, inputs)
        self.frames += scheme.frames([(len(inputs), len(weights), inputs.shape[1])])
        if not scheme.optical_sums or not any(self.errors.sum_errors):
            return exact
        if scheme.encoding == "compensated":  # m = s + θ′, which is far larger than s
            light = exact + positive_layer(weights, biases, scheme.minimum).thresholds(inputs)
        elif scheme.encoding == "differential":  # two lenslets, each with an error of its own
            light = math.sqrt(2) * (inputs @ np.vstack(differential_split(weights)).T)
        else:
            light = np.abs(exact + biases)
        return exact + self._sum_noise(light, weights.shape[1], exact.shape)

    def with_valve_noise(self, activations: Floats) -> Floats:
        if not (self._scheme.valve and self.errors.valve_error):
            return activations
        return activations + self.errors.valve_error * self.neuron.span * self.unit_noise(activations.shape)

    def _sum_noise(self, light: Floats, fan_in: int, shape: tuple[int, ...]) -> Floats:
        """Patterns that share a frame share its exposure, so the brightest sum sets the error of them all."""
        parts = math.ceil(fan_in / self._scheme.capacities[0].cells)
        sharing = 1 if self._scheme.cascade else max(self._scheme.slots // (light.shape[1] * parts), 1)
        largest = np.maximum.reduceat(light.max(axis=1), np.arange(0, len(light), sharing))
        deviation = self.errors.sum_error(fan_in / parts) / math.sqrt(parts) * largest.repeat(sharing)
        return np.asarray(deviation[: len(light), None] * self.unit_noise(shape))

    def unit_noise(self, shape: tuple[int, ...]) -> Floats:
        """Uniform, with a deviation of 1. It is much quicker to draw than normal noise."""
        return np.asarray((self.generator.random(shape, np.float32) - 0.5) * math.sqrt(12))
