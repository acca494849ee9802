"""Packing work into frames so that the lenslets stay full, and running them so that the optics never idle."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from labctl_calibration.painter import Block
from labctl_calibration.shooting import finish
from labctl_calibration.stage import Shot, Stage
from labctl_drivers.arrays import Floats
from labctl_drivers.rig import Picture, Rig


class Product:
    """Every row of (J, I) weights against every one of (B, I) inputs, in `parts` lenslets each."""

    def __init__(self, weights: Floats, inputs: Floats, parts: int) -> None:
        self.weights, self.inputs = _split(weights, parts), _split(inputs, parts)
        self.shape = (len(inputs), len(weights), parts)
        self.measured = np.zeros(math.prod(self.shape))
        self._last: tuple[slice, Block] | None = None

    def __len__(self) -> int:
        return len(self.measured)

    def block(self, rows: slice) -> Block:
        if not self._last or self._last[0] != rows:
            pattern, neuron, part = np.unravel_index(np.arange(rows.start, rows.stop), self.shape)
            self._last = rows, Block(self.weights[neuron, part], self.inputs[pattern, part])
        return self._last[1]

    def totals(self) -> Floats:
        """(B, J). Partial sums are added here, by the host."""
        return np.asarray(self.measured.reshape(self.shape).sum(axis=2))


def _split(rows: Floats, parts: int) -> Floats:
    if spare := -rows.shape[1] % parts:
        rows = np.pad(rows, ((0, 0), (0, spare)))
    return rows.reshape(len(rows), parts, -1)


Share = tuple[int, slice]
"""Which piece of work, and which of its rows."""


def pack(lengths: Sequence[int], slots: int) -> Iterator[list[Share]]:
    """Each frame's shares, in order."""
    frame: list[Share] = []
    free = slots
    for index, length in enumerate(lengths):
        start = 0
        while start < length:
            stop = min(start + free, length)
            frame.append((index, slice(start, stop)))
            free, start = free - (stop - start), stop
            if not free:
                yield frame
                frame, free = [], slots
    if frame:
        yield frame


def scatter(values: Floats, shares: Sequence[Share], targets: Sequence[Floats]) -> None:
    start = 0
    for index, rows in shares:
        stop = start + rows.stop - rows.start
        targets[index][rows], start = values[start:stop], stop


@dataclass(frozen=True)
class Task:
    """One frame."""

    plan: Callable[[], Shot]
    read: Callable[[Shot, Mapping[str, Picture]], None]
    after: int = -1
    """The last earlier task whose result `plan` needs."""


def sum_tasks(stage: Stage, products: Sequence[Product]) -> list[Task]:
    def plan(shares: list[Share]) -> Shot:
        return stage.plan_sums([products[index].block(rows) for index, rows in shares])

    def read(shares: list[Share], shot: Shot, pictures: Mapping[str, Picture]) -> None:
        scatter(stage.read_sums(shot, pictures), shares, [product.measured for product in products])

    frames = pack([len(product) for product in products], len(stage.slots))
    return [Task(partial(plan, shares), partial(read, shares)) for shares in frames]


def run(rig: Rig, tasks: Sequence[Task]) -> None:
    """Each frame is drawn while the crystals settle for the one before, unless it needs that one's result."""
    ahead = None
    for index, task in enumerate(tasks):
        shot = ahead or task.plan()
        rig.present(shot.scene)
        ahead = next((later.plan() for later in tasks[index + 1 : index + 2] if later.after < index), None)
        finish(rig, shot.scene, partial(task.read, shot))
