"""Test patterns. They lie on a square grid that is centred on each panel, in pixels of the weight panel."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from labctl.align.controls import Controls
from labctl_drivers.arrays import Flags
from labctl_drivers.devices import PanelImage
from labctl_drivers.roles import FIRST_STAGE
from labctl_drivers.settings import Lenslets

SQUARES_ACROSS = 12
CELLS_ACROSS_SQUARE = 8

Shapes = Mapping[str, tuple[int, int]]


@dataclass(frozen=True)
class PatternGrid:
    """The lenslet array of the bench file or, without one, a grid that fills the weight panel."""

    counts: tuple[int, int]
    """Rows and columns."""
    pitch_px: float
    cell_px: int
    magnification: float = 1.0
    """Pixels of the weight panel for each pixel of the input panel."""

    @classmethod
    def of(cls, lenslets: Lenslets | None, shapes: Shapes) -> Self:
        if lenslets:
            return cls((lenslets.rows, lenslets.columns), lenslets.pitch_px, lenslets.cell_px)
        rows, columns = shapes.get(FIRST_STAGE.weight_panel, (SQUARES_ACROSS, SQUARES_ACROSS))
        input_rows, input_columns = shapes.get(FIRST_STAGE.input_panel or "", (rows, columns))
        pitch_px = max(min(rows, columns) // SQUARES_ACROSS, 1)
        return cls(
            (rows // pitch_px, columns // pitch_px),
            pitch_px,
            max(pitch_px // CELLS_ACROSS_SQUARE, 1),
            min(rows / input_rows, columns / input_columns),
        )


def draw(controls: Controls, grid: PatternGrid, shapes: Shapes) -> dict[str, PanelImage]:
    """An image for each panel. One that does not hold the pattern is open, so that the other can be seen."""
    images: dict[str, PanelImage] = {}
    for role, shape in shapes.items():
        is_input = role == FIRST_STAGE.input_panel
        scale = grid.magnification if is_input else 1.0
        rows, columns = (_lit_along(axis, controls, grid, shape[axis], scale) for axis in (0, 1))
        lit = rows[:, None] & columns
        if controls.pattern != "dark" and controls.place == ("weight" if is_input else "input"):
            lit = np.ones(shape, bool)
        elif controls.pattern != "dark" and controls.place == "opposed" and is_input:
            lit = ~lit
        images[role] = (lit != controls.inverted) * np.uint8(255)
    return images


def _lit_along(axis: int, controls: Controls, grid: PatternGrid, size_px: int, scale: float) -> Flags:
    pitch_px, count, offset = grid.pitch_px, grid.counts[axis], controls.offset[axis]
    width_px = max(controls.size_cells * grid.cell_px, scale)  # never finer than this panel's pixels
    from_centre_px = (np.arange(size_px) + 0.5 - size_px / 2) * scale
    from_edge_px = from_centre_px + count * pitch_px / 2
    if controls.pattern == "lenslet":
        return np.asarray(from_edge_px // pitch_px == count // 2 + offset)
    if controls.pattern == "cells":
        square, inside_px = np.divmod(from_edge_px - offset, pitch_px)
        from_corner_px = inside_px - (pitch_px - width_px) / 2
        return np.asarray(
            (square >= 0) & (square < count) & (from_corner_px >= 0) & (from_corner_px < width_px)
        )
    if controls.pattern == ("horizontal", "vertical")[axis]:
        return np.asarray((from_centre_px - offset) // width_px % 2 == 0)
    return np.full(size_px, controls.pattern != "dark")
