"""Which steps of a layer are optical on a given bench, and what they cost in frames."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Literal

from labctl.bench.packing import count_frames
from labctl.learning.compensation import Minimum
from labctl_calibration.model.stage_devices import InputPath, StageDevices
from labctl_drivers.errors import Refusal

Encoding = Literal["compensated", "differential", "signed"]
Sums = Literal["optical", "host"]

MOST_PARTIAL_SUMS = 16
MOST_LAYERS = 16
LayerShape = tuple[int, int, int]
"""Patterns, neurons and inputs."""


@dataclass(frozen=True)
class Capacity:
    """How much one stage holds."""

    slots: int
    cells: int


@dataclass(frozen=True)
class LayerScheme:
    encoding: Encoding
    optical_sums: bool
    valve: bool
    minimum: Minimum
    capacities: tuple[Capacity, ...]
    """One for a folded bench, two for a cascade."""
    inputs: InputPath = "own"
    summing: str = "lenslets"

    @property
    def cascade(self) -> bool:
        return len(self.capacities) > 1

    @property
    def slots(self) -> int:
        return self.capacities[0].slots

    @property
    def shared_inputs(self) -> bool:
        return self.inputs == "shared"

    @property
    def one_pattern(self) -> bool:
        """A frame holds one pattern, so a larger batch saves nothing."""
        return self.cascade or self.shared_inputs

    def with_slots(self, slots: int) -> LayerScheme:
        """After neurons were retired."""
        if slots == self.slots:
            return self
        return replace(self, capacities=(replace(self.capacities[0], slots=slots), *self.capacities[1:]))

    def parts(self, inputs: int) -> int:
        """The lenslets that share one sum. The always-lit cell counts as an input."""
        return math.ceil((inputs + (self.encoding == "compensated")) / self.capacities[0].cells)

    def product_frames(self, shape: LayerShape) -> int:
        """For `multiply`."""
        patterns, neurons, inputs = shape
        runs = patterns * math.ceil(inputs / self.capacities[0].cells)
        return count_frames([(runs, neurons)], self.slots, self.shared_inputs)

    def sum_frames(self, layers: Sequence[LayerShape]) -> int:
        copies = 2 if self.encoding == "differential" else 1
        pieces = [(patterns * self.parts(inputs), copies * neurons) for patterns, neurons, inputs in layers]
        return count_frames(pieces, self.slots, self.shared_inputs)

    def frames(self, layers: Iterable[LayerShape]) -> int:
        """For layers that share their frames."""
        layers = list(layers)
        valve_frames = count_frames([layer[:2] for layer in layers], self.slots, self.shared_inputs)
        return self.optical_sums * self.sum_frames(layers) + self.valve * valve_frames

    def pass_frames(self, sizes: Sequence[int], patterns: int) -> int:
        """For one batch alone through the whole network."""
        if self.cascade:
            return patterns * (2 + self.optical_sums)
        return sum(self.frames([layer]) for layer in layer_shapes(sizes, patterns))

    def check_fit(self, sizes: Sequence[int]) -> None:
        """Refuse a network that the bench cannot hold, and name the largest that it can."""
        most = [MOST_PARTIAL_SUMS * self.capacities[0].cells - 1] * min(len(sizes), MOST_LAYERS + 1)
        if self.cascade:
            most = [
                self.capacities[0].cells - 1,
                min(self.capacities[1].cells - 1, self.slots),
                self.capacities[1].slots,
            ]
        if len(sizes) != len(most) or any(size > limit for size, limit in zip(sizes, most, strict=True)):
            layers = "exactly one hidden layer" if self.cascade else f"up to {MOST_LAYERS} layers"
            raise Refusal(
                f"a {topology(sizes)} network does not fit this bench, which takes {layers}. "
                f"The largest that fits is {topology(most)}"
            )

    def steps(self, sizes: Sequence[int]) -> dict[str, str]:
        """Where each step of a layer happens."""
        where = {True: "optical", False: "host"}
        steps = {
            "products": where[self.optical_sums and self.inputs != "host"],
            "sums": where[self.optical_sums and self.summing == "lenslets"],
            "subtraction": where[self.valve or self.encoding == "signed"],
            "thresholds": where[self.valve],
            "between_layers": where[self.cascade],
        }
        if any(self.parts(inputs) > 1 for inputs in sizes[:-1]):
            steps |= {"partial_sums": "host", "subtraction": "host"}
        return steps


def topology(sizes: Sequence[int]) -> str:
    return "-".join(map(str, sizes))


def layer_shapes(sizes: Sequence[int], patterns: int) -> list[LayerShape]:
    return [(patterns, neurons, inputs) for inputs, neurons in pairwise(sizes)]


def choose_scheme(
    devices: StageDevices,
    capacities: tuple[Capacity, ...],
    encoding: str | None,
    sums: str | None,
    minimum: str,
) -> LayerScheme:
    """What was asked for or, where nothing was, the most optical way that the bench allows."""
    for name, value, options in (
        ("encoding", encoding, (None, "compensated", "differential")),
        ("sums", sums, (None, "optical", "host")),
        ("minimum", minimum, ("neuron", "global")),
    ):
        if value not in options:
            raise Refusal(f"{name} must be {' or '.join(filter(None, options))}, not {value!r}")
    if devices.detection.signed and encoding:
        raise Refusal("a coherent bench shows signed weights as they are, so it takes no encoding")
    if len(capacities) > 1 and encoding == "differential":
        raise Refusal("a cascade passes light from valve to valve, so it needs the compensated encoding")
    chosen: Encoding = (
        "signed"
        if devices.detection.signed
        else "differential"
        if encoding == "differential"
        else "compensated"
    )
    optical_sums = bool(devices.sum_camera) if sums is None else sums == "optical"
    valve = bool(devices.valve_detector) and chosen == "compensated"
    if not devices.sum_camera and (optical_sums or not valve):
        raise Refusal("optical sums and the differential encoding need a sum_camera, and this bench has none")
    if not (optical_sums or valve):
        raise Refusal(
            "with sums on the host and no valve in use, nothing would be optical: use the ideal bench"
        )
    least: Minimum = "global" if minimum == "global" else "neuron"
    return LayerScheme(chosen, optical_sums, valve, least, capacities, devices.inputs, devices.summing)
