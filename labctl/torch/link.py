"""From tensors to a bench and back, with the gradient of the calibrated model."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Self

import torch
from torch import Tensor

from labctl.bench import Bench
from labctl.bench.surrogate import FastModel
from labctl.learning.neurons import Neuron
from labctl_drivers.arrays import Floats
from labctl_drivers.errors import Refusal


class BenchLink:
    """One layer's use of a bench, and its count of frames.

    A copied layer shares the bench. A pickled one leaves it behind, since devices cannot be stored.
    """

    def __init__(self, bench: Bench | FastModel | None = None) -> None:
        self._bench, self.frames = bench, 0

    def __deepcopy__(self, memo: object) -> Self:
        return type(self)(self._bench)

    def __reduce__(self) -> tuple[type[Self], tuple[()]]:
        return type(self), ()

    @classmethod
    def to(cls, bench: Bench | FastModel) -> Self:
        if not isinstance(bench, Bench | FastModel):
            raise Refusal(f"give a bench from labctl.open_bench, or a labctl.FastModel, not {bench!r:.60}")
        return cls(bench)

    @property
    def bench(self) -> Bench | FastModel:
        if self._bench is None:
            raise Refusal("this model was loaded without a bench: call labctl.torch.use_bench(model, bench)")
        return self._bench

    @contextmanager
    def _counted(self) -> Iterator[Bench | FastModel]:
        """A calibration that the first use sets off is not counted."""
        bench = self.bench
        with bench.working() if isinstance(bench, Bench) else nullcontext():
            before = bench.frames
            yield bench
            self.frames += bench.frames - before

    def linear(self, weight: Tensor, inputs: Tensor) -> Tensor:
        """(J, I) and (..., I) to the measured (..., J) products, with the gradient of the exact ones."""
        exact = torch.nn.functional.linear(inputs, weight)
        if not exact.numel():
            return exact
        weights, rows = _array("weights", weight), _array("inputs", inputs)
        with self._counted() as bench:
            measured = bench.linear(weights, rows)
        return _tensor(measured, exact) + (exact - exact.detach())

    def neurons(self, weight: Tensor, bias: Tensor, inputs: Tensor) -> Tensor:
        """(J, I), (J,) and (..., I) to the measured (..., J) outputs S(W·a + b)."""
        sums = torch.nn.functional.linear(inputs, weight, bias)
        if not sums.numel():
            return sums
        weights, rows = _array("weights", weight), _array("inputs", inputs)
        thresholds = -_array("biases", bias)[0]
        with self._counted() as bench:
            # A panel shows 0 to 1, so any wider range of inputs is folded into the weights and thresholds.
            low = 0.0 if bench.scheme(folded=True).encoding == "signed" else float(rows.min(initial=0))
            span = max(float(abs(rows - low).max()), 1.0)
            measured = bench.layer(
                weights * span, thresholds - low * weights.sum(axis=1), (rows - low) / span
            )
            neuron = _neuron(bench)
        slopes = neuron.slope(_array("sums", sums))
        return _tensor(measured, sums) + _tensor(slopes, sums) * (sums - sums.detach())


def _neuron(bench: Bench | FastModel) -> Neuron:
    return bench.engine(bench.scheme(folded=True)).neuron if isinstance(bench, Bench) else bench.neuron


def _array(name: str, values: Tensor) -> Floats:
    """As rows of doubles on the host."""
    if values.is_complex() or not torch.isfinite(values).all():
        raise Refusal(f"the {name} of an optical layer must be real and finite")
    array: Floats = values.detach().to("cpu", torch.float64).reshape(-1, values.shape[-1]).numpy()
    return array


def _tensor(values: Floats, like: Tensor) -> Tensor:
    return torch.as_tensor(values, dtype=like.dtype).to(like.device).reshape(like.shape)
