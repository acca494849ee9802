"""From a wanted transmission to pixels: through grey curves that vary by place, or as halftones.

A fine level is a grey level times 256. On a binary panel it is the share of a cell's pixels that are on.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from labctl_calibration.model.cell_map import PanelCells, even_spread
from labctl_drivers.arrays import Floats, Ints, rms
from labctl_drivers.devices import PanelImage

FineLevels = NDArray[np.uint16]

FINE = 256
TOP_FINE_LEVEL = 255 * FINE
TABLE_STEPS = 2**12
PLACE_BINS = 33
# The two-dimensional kin of the golden ratio: its multiples make a halftone that is even at every scale.
HALFTONE_STEPS = (0.5698402909980532, 0.7548776662466927)


@dataclass(frozen=True, eq=False)
class PanelLevels:
    shape: Ints
    dark: int
    bright: int
    binary: bool = False

    @property
    def ends(self) -> tuple[int, int]:
        """The dark and the bright end of the panel's grey curve. A halftone's levels always rise."""
        return (0, 255) if self.binary else (self.dark, self.bright)


@dataclass(frozen=True, eq=False)
class GreyCurve:
    """At a place of variation v, level g transmits mean[g] + v·by_place[0, g] + v²·by_place[1, g]."""

    mean: Floats
    """0 at the panel's dark level and 1 at its bright level. Signed amplitudes go on to −1."""
    by_place: Floats
    variation: Floats
    """(neurons, cells), from −1 to 1. Empty if the curve is the same everywhere."""
    floor_bend: float = 0.0
    """Through dark weights, an input cell of transmission t passes t + floor_bend·t·(1 − t)."""

    @classmethod
    def everywhere(cls, mean: Floats) -> GreyCurve:
        return cls(mean, np.zeros((2, 256)), np.zeros((0, 0)))

    def at(self, variation: Floats) -> Floats:
        """(places, 256)."""
        return np.asarray(self.mean + np.column_stack([variation, variation**2]) @ self.by_place)

    @property
    def variation_rms(self) -> float:
        """Of the transmission, over all places and levels."""
        return rms(self.at(self.variation.ravel()[::37]) - self.mean) if self.variation.size else 0.0

    def branch(self, panel: PanelLevels, signed: bool) -> Ints:
        """The levels in use, in order of rising transmission."""
        dark, bright = panel.ends
        step = 1 if bright > dark else -1
        return np.arange(int(self.mean.argmin()) if signed else dark, bright + step, step)


class GreyTable:
    """The inverse of a grey curve."""

    def __init__(self, curve: GreyCurve, panel: PanelLevels, signed: bool) -> None:
        self._low, levels = -1.0 if signed else 0.0, curve.branch(panel, signed)
        wanted, varies = np.linspace(self._low, 1, TABLE_STEPS + 1), curve.variation.size > 0
        rows = [
            np.interp(wanted, np.maximum.accumulate(row[levels]) + 1e-9 * np.arange(len(levels)), levels)
            for row in curve.at(np.linspace(-1, 1, PLACE_BINS) if varies else np.zeros(1))
        ]
        self._table = np.rint(FINE * np.ravel(rows)).astype(np.uint16)
        bins = np.rint((curve.variation + 1) / 2 * (PLACE_BINS - 1)).astype(np.intp)
        self._starts = bins * (TABLE_STEPS + 1) if varies else None

    def fine_levels(self, transmissions: Floats, neurons: Ints | None = None) -> FineLevels:
        """Rows of cells, and whose they are. Values beyond the panel's range are clipped."""
        scale = TABLE_STEPS / (1 - self._low)
        steps = transmissions * scale
        steps += 0.5 - self._low * scale
        indices = np.clip(steps, 0, TABLE_STEPS, out=steps).astype(np.intp)
        if self._starts is not None:
            indices += self._starts[neurons]
        return self._table.take(indices, mode="wrap")


class Modulator(ABC):
    """Draws one panel."""

    def __init__(self, panel: PanelLevels) -> None:
        self.panel = panel
        self.dark_level = FINE * panel.ends[0]

    @abstractmethod
    def cells(self, cells: PanelCells, levels: FineLevels) -> PanelImage:
        """An image from the fine level of every cell of every neuron."""

    @abstractmethod
    def pixels(self, levels: FineLevels) -> PanelImage:
        """An image from a fine level for each pixel."""


class GreyModulator(Modulator):
    """Eight bits. Cells round differently, so that their sums are true."""

    def cells(self, cells: PanelCells, levels: FineLevels) -> PanelImage:
        rounded = levels + (FINE * even_spread(levels.shape[-1])).astype(np.uint16)
        rounded >>= 8
        return cells.spread(rounded.astype(np.uint8), self.panel.dark)

    def pixels(self, levels: FineLevels) -> PanelImage:
        return ((levels + FINE // 2) >> 8).astype(np.uint8)


class DeepModulator(Modulator):
    """A panel of more than eight bits, which takes the fine levels themselves."""

    def cells(self, cells: PanelCells, levels: FineLevels) -> PanelImage:
        return cells.spread(self.pixels(levels), 257 * self.panel.dark)

    def pixels(self, levels: FineLevels) -> PanelImage:
        return levels + (levels >> 8)


class HalftoneModulator(Modulator):
    """A binary panel, such as a DMD."""

    def cells(self, cells: PanelCells, levels: FineLevels) -> PanelImage:
        return self._switched(cells.spread(levels, 0) > cells.thresholds)

    def pixels(self, levels: FineLevels) -> PanelImage:
        return self._switched(levels > TOP_FINE_LEVEL * halftone_order(levels.shape))

    def _switched(self, on: NDArray[np.bool_]) -> PanelImage:
        image = on.view(np.uint8)
        image *= np.uint8((self.panel.bright - self.panel.dark) % 256)
        image += np.uint8(self.panel.dark)
        return image


def modulator_for(panel: PanelLevels, bits: int) -> Modulator:
    return (HalftoneModulator if panel.binary else DeepModulator if bits > 8 else GreyModulator)(panel)


def halftone_order(shape: tuple[int, ...], turned: bool = False) -> Floats:
    """For each pixel, from 0 to 1: when it comes on. Two panels in one beam take orders that are `turned`."""
    down, across = HALFTONE_STEPS[::-1] if turned else HALFTONE_STEPS
    return (np.arange(shape[0])[:, None] * down + np.arange(shape[1]) * across) % 1


def halftone_thresholds(labels: Ints, importance: Floats, turned: bool) -> Ints:
    """Thresholds by which the importance of the pixels that are on grows evenly with a cell's level.

    Cells round differently, so that their sums are true.
    """
    flat, weights = labels.ravel(), importance.ravel().astype(float) + 1e-6
    order = np.argsort(flat + halftone_order(labels.shape, turned).ravel())
    totals = np.bincount(flat, weights)
    flat, weights = flat[order], weights[order]
    up_to = np.cumsum(weights) - (np.cumsum(totals) - totals)[flat] - weights * even_spread(len(totals))[flat]
    thresholds = np.empty(len(flat), np.uint16)
    thresholds[order] = np.clip(TOP_FINE_LEVEL * up_to / totals[flat], 0, TOP_FINE_LEVEL - 1)
    return thresholds.reshape(labels.shape)
