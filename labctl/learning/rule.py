"""What a learning rule is. The built-in rules and a lab's own are subclasses of `Rule`."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from labctl.learning.network import Forward, Network
from labctl.learning.neurons import Neuron, SquareLaw
from labctl.learning.rule_defaults import RuleDefaults
from labctl_drivers.arrays import Floats
from labctl_drivers.errors import Refusal

SignedSums = Callable[[Floats, Floats], Floats]

_CONTAINERS: dict[str, type] = {"list": list, "tuple": tuple, "dict": dict}


class RuleFailed(Refusal):
    """A rule raised an error, or gave signals that cannot be used."""


def host_signed_sums(weights: Floats, signs: Floats) -> Floats:
    return np.asarray(signs @ weights.mT)


@dataclass(frozen=True, eq=False)
class MeasuredBatch:
    """What a rule learns from: B patterns that have passed through the bench.

    Attributes
    ----------
    network : Network
        The weights that the batch went through. `weights[l]` is (neurons, inputs).
    forward : Forward
        The measured `sums[l]` and `activations[l + 1]` of each layer l, as (B, neurons).
    error : (B, outputs) array
        e = −∂E/∂s at the output sums. It is positive where an output should rise.
    slopes : sequence of (B, neurons) arrays
        For each hidden layer, the slope S′ of the calibrated curve at the measured sums.
    signed_sums : callable
        Takes the output weights and (B, neurons) signs z = ±1, and gives the (B, outputs) sums W₂z.
    """

    network: Network
    forward: Forward
    error: Floats
    slopes: Sequence[Floats]
    signed_sums: SignedSums = host_signed_sums


class Rule(ABC):
    """A way to teach the hidden layers. The output layer learns from its own error under every rule.

    Subclass it and write `hidden_signals`. Attributes that are NumPy arrays, numbers or text, or lists,
    tuples and dicts of those, go into each checkpoint, so a rule that remembers something resumes exactly.
    Override `state` and `restore` to keep anything else.

    Parameters
    ----------
    sizes : tuple of int
        The number of inputs, then the number of neurons in each layer.
    neuron : Neuron
        The calibrated curve.
    generator : numpy.random.Generator
        Draw every random number from it. It follows the run's seed, and is kept in checkpoints.
    """

    defaults: ClassVar[RuleDefaults] = RuleDefaults()
    """The optimiser's settings."""
    effort: ClassVar[float] = 1.0
    """The updates that it needs, as a multiple of backprop's. It scales the default budget."""
    one_hidden_layer: ClassVar[bool] = False
    """Whether it trains only networks with exactly one."""
    uses_signed_sums: ClassVar[bool] = False
    """Whether it calls `batch.signed_sums`, once a batch, which `--dither-sums optical` then measures."""
    square_law: ClassVar[SquareLaw] = SquareLaw(alpha=1.0, bias=2.0)
    """Its default neuron on a coherent bench."""

    def __init__(self, sizes: Sequence[int], neuron: Neuron, generator: np.random.Generator) -> None:
        self.sizes, self.neuron, self.generator = tuple(sizes), neuron, generator

    @abstractmethod
    def hidden_signals(self, batch: MeasuredBatch) -> Sequence[Floats]:
        """One (B, neurons) signal for each hidden layer, first to last.

        A neuron's weights move by its signal times its inputs, and its bias θ by minus the signal.
        """

    @classmethod
    def check(cls, sizes: Sequence[int]) -> None:
        """Refuse a network (inputs first) that the rule cannot train. It is called before any frame."""
        if len(sizes) < 2 or min(sizes) < 1:
            raise Refusal(
                f"A network needs inputs, outputs and a neuron in every layer, not sizes {list(sizes)}."
            )
        if cls.one_hidden_layer and len(sizes) != 3:
            raise Refusal(
                f"This rule trains networks with one hidden layer, and this one has {len(sizes) - 2}. "
                "Give one hidden size, or use backprop."
            )

    def state(self) -> dict[str, Any]:
        """Named arrays, as copies, from which `restore` carries on."""
        arrays: dict[str, Any] = {}
        outline = {}
        for name, value in vars(self).items():
            with suppress(TypeError):
                outline[name] = _outline(value, arrays)
        return arrays | {"outline": np.array(json.dumps(outline))}

    def restore(self, state: Mapping[str, Any]) -> None:
        for name, outline in json.loads(str(state.get("outline", "{}"))).items():
            setattr(self, name, _filled(outline, state))


def _outline(value: object, arrays: dict[str, Any]) -> list[Any]:
    """A value as JSON: its kind, then its content. Its arrays are put in `arrays`."""
    if isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
        arrays[name := str(len(arrays))] = np.array(value)
        return ["array" if isinstance(value, np.ndarray) else "scalar", name]
    if value is None or type(value) in (bool, int, float, str):
        return ["plain", value]
    if isinstance(value, list | tuple | dict) and type(value) in _CONTAINERS.values():
        parts = value.items() if isinstance(value, dict) else value
        return [type(value).__name__, [_outline(part, arrays) for part in parts]]
    raise TypeError(type(value))


def _filled(outline: list[Any], arrays: Mapping[str, Any]) -> Any:
    kind, content = outline
    if kind in _CONTAINERS:
        return _CONTAINERS[kind](_filled(part, arrays) for part in content)
    return content if kind == "plain" else arrays[content].copy() if kind == "array" else arrays[content][()]
