"""The light that each neuron gathers, and where it goes. With a sum camera its unit is a count a second."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from labctl_drivers.arrays import Flags, Floats, Ints


@dataclass(frozen=True, eq=False)
class Leakage:
    matrix: Floats
    """The share of each column's own light that shows in each other spot."""

    @cached_property
    def _inverse(self) -> Floats:
        return np.asarray(np.linalg.inv(np.eye(len(self.matrix)) + self.matrix))

    def mix(self, own: Floats) -> Floats:
        return np.asarray(own + own @ self.matrix.T)

    def unmix(self, readings: Floats) -> Floats:
        return np.asarray(readings @ self._inverse.T)

    @property
    def typical(self) -> float:
        """Into one nearest neighbour."""
        return float(np.median(np.sort(self.matrix, axis=0)[-2:])) if len(self.matrix) > 1 else 0.0

    @cached_property
    def total(self) -> float:
        """Into a typical spot, from all the others together."""
        return float(np.median(self.matrix.sum(axis=1)))


@dataclass(frozen=True, eq=False)
class CellLight:
    """At 1 mW a neuron gathers Σ gain·(w·a + weight_floor·w + input_floor·a) + floor, over its cells."""

    gains: Floats
    weight_floor: Floats
    input_floor: Floats
    floor: Floats
    capacity: Floats
    """Each spot's counts when its brightest pixel is full, with every cell lit."""
    live: Ints
    """The cells that lie inside the aperture."""
    usable: Flags
    references: Ints
