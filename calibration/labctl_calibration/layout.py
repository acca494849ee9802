"""Where cells lie on a panel, which input each holds, and how they are drawn."""

from functools import lru_cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from labctl_drivers.arrays import Floats, Ints
from labctl_drivers.devices import Frame

TABLE_STEPS = 2**14
GOLDEN_RATIO = (1 + 5**0.5) / 2


def tile_size_px(cells: int, cell_px: float) -> int:
    return round(cells * cell_px)


class Layout:
    """One tile of cells under each lenslet."""

    def __init__(
        self,
        shape: tuple[int, int],
        corners_px: Ints,
        cell_grid: tuple[int, int],
        cell_px: float,
        guard_px: int = 0,
        mirrored: tuple[bool, bool] = (False, False),
    ) -> None:
        self.shape, self.cell_grid = shape, cell_grid
        self._cell_of_px = [
            _cells_along(cells, cell_px, guard_px)[:: -1 if flip else 1]
            for cells, flip in zip(cell_grid, mirrored, strict=True)
        ]
        self._tile = (len(self._cell_of_px[0]), len(self._cell_of_px[1]))
        self.on_panel = np.all((corners_px >= 0) & (corners_px + self._tile <= shape), axis=1)
        self._drawn = slice(None) if self.on_panel.all() else self.on_panel
        self._corners = tuple(corners_px[self._drawn].T)

    def draw(self, greys: NDArray[np.uint8], background: int) -> Frame:
        """From (lenslets, cells) grey levels to a frame."""
        rows, columns = self.cell_grid
        greys = greys[self._drawn]
        padded = np.full((len(greys), rows + 1, columns + 1), background, np.uint8)
        padded[:, :rows, :columns] = greys.reshape(-1, rows, columns)
        tiles = padded.take(self._cell_of_px[1], axis=2, mode="clip").take(
            self._cell_of_px[0], axis=1, mode="clip"
        )
        frame = np.full(self.shape, background, np.uint8)
        sliding_window_view(frame, self._tile, writeable=True)[self._corners] = tiles
        return frame


def _cells_along(cells: int, cell_px: float, guard_px: int) -> Ints:
    """The cell of each pixel across a tile. Guard pixels get `cells`, one past the last."""
    centres = np.arange(tile_size_px(cells, cell_px)) + 0.5
    cell = np.minimum(centres // cell_px, cells - 1).astype(np.intp)
    inside = centres - cell * cell_px
    return np.where((inside > guard_px) & (inside < cell_px - guard_px), cell, cells)


class GreyTable:
    """From wanted transmissions to grey levels. Cells round differently, so that their sums are true."""

    def __init__(self, levels: Floats, transmissions: Floats, signed: bool = False) -> None:
        """`transmissions` rise along `levels`, the panel's usable branch."""
        self.low = -1.0 if signed else 0.0
        wanted = np.linspace(self.low, 1, TABLE_STEPS + 1)
        self._table = np.rint(256 * np.interp(wanted, transmissions, levels)).astype(np.uint16)

    def levels(self, values: Floats) -> NDArray[np.uint8]:
        """Values beyond the panel's range are clipped. Cells are on the last axis."""
        scale = TABLE_STEPS / (1 - self.low)
        fine = self._table.take((values * scale + (0.5 - self.low * scale)).astype(np.intp), mode="clip")
        fine += _dither(values.shape[-1])
        fine >>= 8
        return fine.astype(np.uint8)


@lru_cache
def _dither(cells: int) -> NDArray[np.uint16]:
    return (256 * (np.arange(cells) * GOLDEN_RATIO % 1)).astype(np.uint16)


@lru_cache
def share_cells(cell_grid: tuple[int, int], live: tuple[int, ...], inputs: int) -> tuple[Ints, Ints]:
    """Give each input an equal, compact block of the live cells.

    Returns the input that each cell shows, and (inputs, cells each) the cells whose weights count.
    A spare cell shows its neighbour's input, so that the blocks have no dark edge.
    """
    each = len(live) // inputs
    height = round(each**0.5)
    row, column = np.divmod(np.array(live), cell_grid[1])
    strip = row // height
    order = np.array(live)[np.lexsort((row, np.where(strip % 2, -column, column), strip))]
    shown = np.zeros(cell_grid[0] * cell_grid[1], np.intp)
    shown[order] = np.minimum(np.arange(len(order)) // each, inputs - 1)
    return shown, order[: each * inputs].reshape(inputs, each)
