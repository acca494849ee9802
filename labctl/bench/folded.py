"""A bench with one stage, used for each layer in turn."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from functools import partial
from typing import Protocol

import numpy as np

from labctl.bench.acquisition import FrameTask, take_all
from labctl.bench.engine import Layer, LayeredEngine
from labctl.bench.packing import Product, Runs, Share, pack, scatter
from labctl.bench.scheme import LayerScheme
from labctl.bench.stage import Pictures, WorkingStage
from labctl.learning.compensation import (
    compensation_factor,
    differential_split,
    positive_layer,
    with_lit_cell,
)
from labctl.learning.neurons import Neuron
from labctl_calibration.model.encoder import Rows
from labctl_calibration.model.frames import FramePlan
from labctl_drivers.arrays import Floats


class Attendant(Protocol):
    def __call__[T](self, work: Callable[[], T]) -> T:
        """Do work that takes frames: after any check that is due, and again if the bench needed repair."""


class CompensatedLayer:
    """One layer by subtraction compensation: W′ gives m, then W″ = W′(1 − r) lights the valve."""

    def __init__(self, layer: Layer, scheme: LayerScheme) -> None:
        inputs = np.maximum(layer.inputs, 0)  # a measured activation can dip below zero
        positive = positive_layer(layer.weights, layer.biases, scheme.minimum)
        self.product = Product(positive.weights, with_lit_cell(inputs), scheme.parts(inputs.shape[1]))
        self.thresholds = positive.thresholds(inputs)
        self.activations = np.zeros(self.thresholds.size)
        if not scheme.optical_sums:
            self.product.measured.reshape(self.product.shape)[:, 0] = positive.exact_sums(inputs)

    def sums(self) -> Floats:
        return self.product.totals() - self.thresholds

    def sum_rows_needed(self, rows: slice) -> int:
        """How many of the product's rows must be measured before these can light the valve."""
        _, parts, neurons = self.product.shape
        return int(rows.stop if parts == 1 else -(-rows.stop // neurons) * parts * neurons)

    def for_valve(self, rows: slice) -> tuple[Rows, Floats, Floats]:
        """The rows to show, their product m, and the sum Σ W″a that the valve is to get."""
        _, parts, neurons = self.product.shape
        first, skipped = divmod(rows.start, neurons)
        measured = self.product.totals(slice(first, -(-rows.stop // neurons))).ravel()[skipped:][
            : rows.stop - rows.start
        ]
        sums = measured * compensation_factor(measured, self.thresholds.ravel()[rows])
        if parts > 1:  # no one neuron holds W″, so even light carries the host's total
            return Rows.even(len(sums)), np.ones(len(sums)), sums
        return self.product.rows(rows), measured, sums


class FoldedEngine(LayeredEngine):
    def __init__(self, scheme: LayerScheme, neuron: Neuron, stage: WorkingStage, attend: Attendant) -> None:
        super().__init__(scheme, neuron)
        self.stage, self._attend = stage, attend

    def _take(self, tasks: Callable[[], Sequence[FrameTask]]) -> None:
        """The tasks are made anew if the work is repeated, since a neuron may have been retired."""
        self._attend(lambda: take_all(self.stage, tasks()))
        self.scheme = self.scheme.with_slots(len(self.stage.slots))

    def _pack(self, pieces: Sequence[Runs]) -> list[list[Share]]:
        return list(pack(pieces, len(self.stage.slots), self.scheme.shared_inputs))

    def _sum_frames(self, products: Sequence[Product]) -> list[list[Share]]:
        return self._pack([(len(product) // product.shape[2], product.shape[2]) for product in products])

    def _sum_tasks(self, products: Sequence[Product]) -> list[FrameTask]:
        def plan(shares: list[Share]) -> FramePlan:
            return self.stage.plan_sums([products[index].rows(rows) for index, rows in shares])

        def read(shares: list[Share], plan: FramePlan, pictures: Pictures) -> None:
            scatter(self.stage.read_sums(plan, pictures), shares, [product.measured for product in products])

        return [
            FrameTask(partial(plan, shares), partial(read, shares)) for shares in self._sum_frames(products)
        ]

    def multiply(self, pairs: Sequence[tuple[Floats, Floats]]) -> list[Floats]:
        """inputs · weightsᵀ for each pair of weights and inputs, measured in shared frames."""
        products = [
            Product(weights, inputs, -(-weights.shape[1] // self.stage.fan_in)) for weights, inputs in pairs
        ]
        self._take(partial(self._sum_tasks, products))
        return [product.totals() for product in products]

    def layers(self, layers: Sequence[Layer]) -> list[tuple[Floats, Floats]]:
        if not self.scheme.valve:
            return [(sums, self.neuron(sums)) for sums in self._sums(layers)]
        work = [CompensatedLayer(layer, self.scheme) for layer in layers]
        self._take(partial(self._valve_tasks, work))
        return [(each.sums(), each.activations.reshape(each.thresholds.shape)) for each in work]

    def signed_sums(self, weights: Floats, signs: Floats) -> Floats:
        return 2 * self._sums([Layer(weights, weights.sum(axis=1) / 2, (signs + 1) / 2)])[0]

    def _sums(self, layers: Sequence[Layer]) -> list[Floats]:
        """W·a − θ, with no use of the valve."""
        if self.scheme.encoding == "compensated":
            work = [CompensatedLayer(layer, self.scheme) for layer in layers]
            self._take(partial(self._sum_tasks, [each.product for each in work]))
            return [each.sums() for each in work]
        if self.scheme.encoding == "signed":
            products = self.multiply([(layer.weights, layer.inputs) for layer in layers])
        else:
            pairs = [(np.vstack(differential_split(layer.weights)), layer.inputs) for layer in layers]
            products = [np.subtract(*np.hsplit(both, 2)) for both in self.multiply(pairs)]
        return [product - layer.biases for product, layer in zip(products, layers, strict=True)]

    def _valve_tasks(self, work: Sequence[CompensatedLayer]) -> list[FrameTask]:
        """The frames of sums, if they are optical, and then those of the valve."""
        stage, optical = self.stage, self.scheme.optical_sums
        products = [each.product for each in work] * optical
        tasks = self._sum_tasks(products)
        # The last row that each frame of sums holds, in the order in which `pack` takes them.
        ends = [(index, rows.stop) for *_, (index, rows) in self._sum_frames(products)]

        def plan(shares: list[Share]) -> FramePlan:
            rows, measured, sums = zip(*(work[index].for_valve(rows) for index, rows in shares), strict=True)
            return stage.plan_valve(
                rows, np.concatenate(measured), np.concatenate(sums), watch_light=not optical
            )

        def read(shares: list[Share], plan: FramePlan, pictures: Pictures) -> None:
            scatter(stage.read_valve(plan, pictures), shares, [each.activations for each in work])

        for shares in self._pack([(len(each.thresholds), each.thresholds.shape[1]) for each in work]):
            index, rows = shares[-1]
            after = bisect_left(ends, (index, work[index].sum_rows_needed(rows))) if optical else -1
            tasks.append(FrameTask(partial(plan, shares), partial(read, shares), after))
        return tasks
