"""The weights of a run, and how a measured batch changes them."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labctl.learning import rules
from labctl.learning.network import Forward, Network, targets
from labctl.learning.neurons import Neuron
from labctl.learning.normalisation import shrink_factors
from labctl.learning.recipes import RECIPES
from labctl_drivers.arrays import Floats, Ints
from labctl_drivers.errors import Refusal

FINE_TUNING_STEP = 0.2


class Learner:
    """`sizes` begins with the number of inputs. `step` multiplies the rule's default steps."""

    def __init__(
        self,
        rule: str,
        sizes: Sequence[int],
        neuron: Neuron,
        train_inputs: Floats,
        seed: int,
        *,
        step: float | None = None,
        initial: Network | None = None,
    ) -> None:
        rules.check_rule(rule, sizes)
        if initial is not None and initial.sizes != tuple(sizes):
            raise Refusal(f"The first weights are for sizes {initial.sizes}, not {tuple(sizes)}.")
        self.rule, self.sizes, self.neuron, self.recipe = rule, tuple(sizes), neuron, RECIPES[rule]
        self.step = step if step is not None else 1.0 if initial is None else FINE_TUNING_STEP
        self._generator = np.random.default_rng(seed)
        spread = max(float(np.sqrt(train_inputs.var(axis=0).mean())), 0.02)
        self._means = [train_inputs.mean(axis=0), *(np.full(n, neuron.mid) for n in sizes[1:-1])]
        self._spreads = [spread, *[neuron.span / 3] * (len(sizes) - 2)]
        self._layers = []
        for i, (fan_in, count) in enumerate(zip(sizes, sizes[1:], strict=False)):
            layer = np.zeros((count, fan_in + 1))
            if initial is None:
                first = self.recipe.first_output if i == len(sizes) - 2 else self.recipe.first_hidden
                layer[:, :-1] = self._generator.normal(0, first / np.sqrt(fan_in), (count, fan_in))
            else:
                layer[:, :-1] = initial.weights[i] * self._spreads[i] / neuron.width
                layer[:, -1] = (
                    initial.weights[i] @ self._means[i] - initial.biases[i] - neuron.centre
                ) / neuron.width
            self._layers.append(layer)
        self._first = [np.zeros_like(layer) for layer in self._layers]
        self._second = [np.zeros_like(layer) for layer in self._layers]
        self._updates = 0
        self._normalise()

    def _fold(self, i: int) -> tuple[Floats, Floats]:
        weights = self._layers[i][:, :-1] * (self.neuron.width / self._spreads[i])
        return weights, weights @ self._means[i] - self.neuron.centre - self.neuron.width * self._layers[i][
            :, -1
        ]

    def _normalise(self) -> None:
        if np.isfinite(self.neuron.sum_limit):
            for i, layer in enumerate(self._layers):
                layer *= shrink_factors(*self._fold(i), -1.0 if i else 0.0, 1.0, self.neuron)[:, None]

    @property
    def network(self) -> Network:
        return Network(*zip(*(self._fold(i) for i in range(len(self._layers))), strict=True))

    def draw_dither(self, batch_size: int) -> Floats | None:
        if self.rule != "local-dither":
            return None
        return rules.draw_dither(self._generator, (batch_size, self.sizes[1]))

    def update(
        self,
        network: Network,
        forward: Forward,
        labels: Ints,
        progress: float,
        dither: Floats | None = None,
        dither_sums: Floats | None = None,
    ) -> None:
        neuron, recipe = self.neuron, self.recipe
        error = rules.output_error(forward, targets(labels, self.sizes[-1], neuron), neuron)
        error = error / (neuron.span * neuron.error_gain(np.array(neuron.centre)))
        slopes = [
            np.maximum(neuron.slope(s), recipe.slope_floor * neuron.typical_slope) for s in forward.sums[:-1]
        ]
        signals = rules.layer_signals(self.rule, network, forward, error, slopes, neuron, dither, dither_sums)
        self._updates += 1
        for i, signal in enumerate(signals):
            weights, biases = rules.descent(
                signal, (forward.activations[i] - self._means[i]) / self._spreads[i]
            )
            change = np.column_stack([weights, -biases])
            last = i == len(signals) - 1
            step = self.step * (1 - progress) * (recipe.output_step if last else recipe.hidden_step)
            if recipe.adam:
                self._first[i] += (1 - recipe.momentum) * (change - self._first[i])
                self._second[i] += (1 - recipe.memory) * (change**2 - self._second[i])
                size = np.sqrt(self._second[i] / (1 - recipe.memory**self._updates)) + 1e-8
                self._layers[i] += step * self._first[i] / size * min(1, 2 / np.sqrt(self.sizes[i]))
            else:
                self._layers[i] += (
                    step
                    * change
                    * (
                        1
                        if last
                        else (neuron.typical_slope * neuron.width / neuron.span)
                        / neuron.width**2
                        / self.sizes[i]
                    )
                )
        self._normalise()

    def loss(self, outputs: Floats, labels: Ints) -> float:
        """The mean squared error, with the outputs' span as its unit."""
        wanted = targets(labels, self.sizes[-1], self.neuron)
        return float(np.mean(((outputs - wanted) / self.neuron.span) ** 2))

    def _arrays(self) -> dict[str, Floats]:
        groups = {"layer": self._layers, "first": self._first, "second": self._second}
        return {f"{name}_{i}": array for name, group in groups.items() for i, array in enumerate(group)}

    def state(self) -> dict[str, NDArray[Any]]:
        text = json.dumps([self._updates, self._generator.bit_generator.state]).encode()
        return {"random": np.frombuffer(text, np.uint8), **{k: v.copy() for k, v in self._arrays().items()}}

    def restore(self, state: Mapping[str, NDArray[Any]]) -> None:
        self._updates, self._generator.bit_generator.state = json.loads(state["random"].tobytes())
        for name, array in self._arrays().items():
            array[...] = state[name]
