"""Laying cells into the neurons' apertures, and finding their pixels on the input panel."""

from dataclasses import dataclass

import cv2
import numpy as np

from labctl_calibration.fitting.plane_maps import PlaneMap
from labctl_calibration.model.cell_map import PanelCells
from labctl_calibration.model.modulators import halftone_thresholds
from labctl_drivers.arrays import Flags, Floats, Ints

IMAGE_BLUR_PX = 0.6
"""A guess at the blur of the input panel's image, by which a halftone's pixels are weighed."""


@dataclass(frozen=True, eq=False)
class CellTemplate:
    """The cells of one neuron."""

    places: Ints
    offsets_px: Floats
    """Of each cell's middle from the neuron's."""
    cell_px: int
    guard_px: int

    def __len__(self) -> int:
        return len(self.places)

    def corners_px(self, centres_px: Floats) -> Ints:
        """(neurons, cells, 2). A neuron is rounded as a whole, so that its cells neither part nor overlap."""
        first = np.rint(centres_px + self.offsets_px[0] - self.cell_px / 2)
        return np.asarray(first[:, None] + np.rint(self.offsets_px - self.offsets_px[0]), np.intp)

    def only(self, cells: Flags | Ints) -> CellTemplate:
        places = self.places[cells]
        return CellTemplate(
            places - places.min(axis=0, initial=2**30), self.offsets_px[cells], self.cell_px, self.guard_px
        )


def fill_aperture(basis_px: Floats, cell_px: int, guard_px: int, margin_px: float, most: int) -> CellTemplate:
    """The most cells that are nearer to their own neuron than to any other, by a margin."""
    first, second = basis_px
    steps = np.array([first, second, first + second, first - second])
    lengths = np.linalg.norm(steps, axis=1)
    normals = steps / lengths[:, None]
    room_px = lengths / 2 - margin_px - cell_px / 2 * np.abs(normals).sum(axis=1)
    # Where the lattice is rectangular a diagonal neighbour touches only at a corner, and takes no margin.
    room_px[2:] += margin_px * (abs(normals[0] @ normals[1]) < 0.1)
    reach = int(lengths.max() / 2 / cell_px) + 1
    places = np.indices((2 * reach + 1,) * 2).reshape(2, -1).T - reach
    templates = []
    for phase in ((0, 0), (0.5, 0.5), (0, 0.5), (0.5, 0)):
        offsets_px = (places + phase) * cell_px
        inside = np.all(np.abs(offsets_px @ normals.T) <= room_px, axis=1)
        templates.append(CellTemplate(places, offsets_px.astype(float), cell_px, guard_px).only(inside))
    best = max(templates, key=len)
    return best.only(np.sort(np.argsort(np.abs(best.offsets_px).max(axis=1), kind="stable")[:most]))


def label_squares(shape: tuple[int, int], corners_px: Ints, side_px: int, drawn: Flags) -> Ints:
    """An image of the cells of the `drawn` neurons, numbered from 1."""
    labels = np.zeros(shape, np.int32)
    numbers = 1 + np.arange(corners_px[..., 0].size, dtype=np.int32).reshape(corners_px.shape[:2])
    y, x = np.moveaxis(corners_px[drawn], -1, 0)[..., None, None]
    labels[y + np.arange(side_px)[:, None], x + np.arange(side_px)] = numbers[drawn][..., None, None]
    return labels


def on_panel(shape: tuple[int, int], corners_px: Ints, side_px: int) -> Flags:
    return np.asarray(np.all((corners_px >= 0) & (corners_px + side_px <= shape), axis=(1, 2)))


def panel_cells(labels: Ints, binary: bool, importance: Floats | None = None) -> PanelCells:
    """`importance` is how much of each input pixel the weights let through; weight pixels count alike."""
    if not binary:
        return PanelCells(labels, np.zeros((0, 0), np.uint16))
    weights = np.ones(labels.shape) if importance is None else importance
    return PanelCells(labels, halftone_thresholds(labels, weights, turned=importance is None))


def seen_from(to_weight: PlaneMap, shape: tuple[int, int], cells: Ints, cores: Ints) -> tuple[Ints, Floats]:
    """For each pixel of the input panel: the cell on which its image falls, and how much of it is used."""
    y, x = to_weight.on_pixels(shape) - np.float32(0.5)
    for axis, coordinates in enumerate(np.ogrid[: shape[0], : shape[1]]):  # a polynomial folds back far away
        y[
            np.broadcast_to(np.abs(coordinates - to_weight.middle[axis]) > 2.5 * to_weight.reach[axis], shape)
        ] = -9
    labels = cv2.remap(cells.astype(np.float32), x, y, cv2.INTER_NEAREST).astype(np.int32)
    pixel_px = abs(np.linalg.det(to_weight.matrix)) ** 0.5
    open_cores = cv2.GaussianBlur(
        (cores > 0).astype(np.float32), (0, 0), np.hypot(IMAGE_BLUR_PX, 0.3 * pixel_px)
    )
    return labels, np.asarray(cv2.remap(open_cores, x, y, cv2.INTER_LINEAR), np.float32)
