"""Finds a grid of spots in a camera image, knowing neither their size nor their pitch."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import cv2
import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial import KDTree

from labctl_calibration.fitting.spot_centres import centroids
from labctl_calibration.fitting.spot_lattice import (
    MIN_SPOTS,
    TOLERANCE,
    SpotLattice,
    brightest_within,
    fit_lattice,
)
from labctl_drivers.arrays import Floats
from labctl_drivers.errors import Refusal

MAX_PIXELS = 100_000_000
FAINTEST = 0.15  # of the typical spot: below it lies the light that leaks into dark lenslets
GHOST = 0.3  # of the typical spot
SIGNIFICANCE = 6.0  # in deviations of the noise


@dataclass(frozen=True, eq=False)
class SpotGrid:
    centres: Floats  # (N, 2) as (y, x), sorted by y; the centre of the first pixel is (0, 0)
    pitch_px: float  # between nearest neighbours
    lattice: Literal["square", "hexagonal"]  # a rectangular grid counts as square
    sigma_px: float  # of the typical spot, taken as Gaussian
    basis: Floats  # (2, 2): the two shortest lattice steps, one a row
    strays: int  # bright spots that lie off the lattice, and were left out

    @property
    def count(self) -> int:
        return len(self.centres)


@dataclass(frozen=True, eq=False)
class _Peaks:
    points: Floats
    heights: Floats
    scale_px: float


def find_spots(image: ArrayLike) -> SpotGrid:
    """Find the grid, or the single line, of spots in an image.

    A spot may have any compact shape: it may be speckled, a ring, a short streak or a few lobes.

    Parameters
    ----------
    image : array_like of shape (height, width)
        Grey levels, in any unit.

    Returns
    -------
    SpotGrid
    """
    pixels = _as_pixels(image)
    smooth = np.asarray(cv2.medianBlur(pixels, 3), np.float32)
    scales = list(_peaks_by_scale(smooth))
    peaks, rough = _best_scale(scales)
    starts = _without_ghosts(peaks.points[rough.members], peaks.heights[rough.members], rough.basis)
    for finer in scales[: scales.index(peaks)][:-4:-1]:
        starts = _with_small_spots(
            starts, finer, rough, GHOST * float(np.median(peaks.heights[rough.members]))
        )
    centres, sigma_px = centroids(pixels, smooth, starts, peaks.scale_px, rough.pitch_px)
    grid = fit_lattice(centres) or rough
    outsiders = peaks.points[~rough.members]
    return SpotGrid(
        centres[np.argsort(centres[:, 0])],
        grid.pitch_px,
        "hexagonal" if grid.hexagonal else "square",
        sigma_px,
        grid.basis,
        int(np.sum(KDTree(centres).query(outsiders)[0] > 2 * sigma_px)),
    )


def _best_scale(scales: list[_Peaks]) -> tuple[_Peaks, SpotLattice]:
    """Of the scales that show the main lattice, the one that shows the most spots, and then the strongest."""
    grids = [(peaks, grid) for peaks in scales if (grid := fit_lattice(peaks.points, peaks.heights))]
    if not grids:
        raise Refusal(
            f"no grid of spots found: it takes at least {MIN_SPOTS} bright spots on a square or hexagonal "
            "lattice. Check that the beam is not blocked, and the focus and exposure."
        )
    grids.sort(key=lambda pair: -_strength(*pair))
    grids = [pair for pair in grids if _strength(*pair) > 0.02 * _strength(*grids[0])]
    main = next((pair for pair in grids if _are_lobes(*grids[0], *pair)), grids[0])[1]
    alike = [pair for pair in grids if abs(pair[1].pitch_px / main.pitch_px - 1) < 0.1]
    return max(alike, key=lambda pair: int(pair[1].members.sum()))


def _strength(peaks: _Peaks, grid: SpotLattice) -> float:
    return float(np.sum(peaks.heights[grid.members] ** 2))


def _are_lobes(fine: _Peaks, fine_grid: SpotLattice, coarse: _Peaks, coarse_grid: SpotLattice) -> bool:
    """Lobes may fall on a fine lattice, but they leave much of it empty, and gather round the true spots."""
    lobes, spots = fine.points[fine_grid.members], coarse.points[coarse_grid.members]
    gathered = all(
        np.mean(KDTree(targets).query(points)[0] < coarse_grid.pitch_px / 2) > 0.95
        for points, targets in ((lobes, spots), (spots, fine.points))
    )
    return bool(gathered and len(lobes) * fine_grid.cell_px2 < 0.85 * len(spots) * coarse_grid.cell_px2)


def _with_small_spots(starts: Floats, finer: _Peaks, grid: SpotLattice, least_height: float) -> Floats:
    """Add spots at the empty sites next to known ones. A small spot looks faint at a large one's scale."""
    nearest = starts[KDTree(starts).query(finer.points)[1]]
    steps = np.round((finer.points - nearest) @ np.linalg.inv(grid.basis))
    misfit_px = np.linalg.norm(finer.points - nearest - steps @ grid.basis, axis=1)
    new = (np.abs(steps).max(axis=1) == 1) & (misfit_px < TOLERANCE * grid.pitch_px)
    new &= finer.heights > least_height
    points = finer.points[new]
    return np.vstack([starts, points[brightest_within(points, finer.heights[new], grid.pitch_px / 2)]])


def _as_pixels(image: ArrayLike) -> Floats:
    array = np.asarray(image)
    if array.ndim != 2 or array.dtype.kind not in "buif" or min(array.shape) < 8:
        raise Refusal(
            f"expected a grey image of 8×8 pixels or more, not {array.dtype} of shape {array.shape}"
        )
    if array.size > MAX_PIXELS:
        raise Refusal(f"the image has {array.size:,} pixels; the limit is {MAX_PIXELS:,}")
    pixels = array.astype(np.float32, order="C")
    known = np.isfinite(pixels)
    pixels -= np.median(pixels[known]) if known.any() else 0
    pixels[~known] = 0
    return pixels


def _peaks_by_scale(image: Floats) -> Iterator[_Peaks]:
    """Differences of Gaussians over a pyramid. They ignore any smooth background."""
    step, floor = 1, 1e-5 * float(np.abs(image).max())
    while min(image.shape) >= 8:
        for sigma in (1.0, 2.0, 2.8) if step == 1 else (2.0, 2.8):
            band = cv2.GaussianBlur(image, (0, 0), sigma) - cv2.GaussianBlur(image, (0, 0), 1.6 * sigma)
            points, heights = _peaks(np.asarray(band, np.float32), sigma, floor)
            yield _Peaks(points * step, heights, sigma * step)
        image, step = np.asarray(cv2.pyrDown(image), np.float32), 2 * step


def _peaks(band: Floats, sigma: float, floor: float) -> tuple[Floats, Floats]:
    # Noise is what changes fastest. Spots that fill the image would swamp a plain deviation.
    sample = band[:: len(band) // 128 + 1]
    fast = np.median(np.abs(np.diff(sample, 4, axis=1))) * sigma**4 / 3
    noise = 1.48 * min(float(fast), float(np.median(np.abs(sample))))
    is_peak = (band == cv2.dilate(band, np.ones((5, 5), np.uint8))) & (band > SIGNIFICANCE * noise + floor)
    points = np.argwhere(is_peak)
    heights = band[is_peak]

    def around(dy: int, dx: int) -> Floats:
        rows, columns = np.clip(points + np.array([dy, dx]), 0, np.array(band.shape) - 1).T
        return np.asarray(band[rows, columns])

    # An edge or a streak stays high along one direction, and a spot along none.
    far, slant = round(2.5 * sigma), round(1.8 * sigma)
    directions = ((0, far), (far, 0), (slant, slant), (slant, -slant))
    ridge = np.max([np.minimum(around(y, x), around(-y, -x)) for y, x in directions], axis=0)
    keep = ridge < 0.6 * heights
    if keep.sum() >= MIN_SPOTS:
        typical = np.sort(heights[keep])[-MIN_SPOTS]
        keep &= heights > FAINTEST * np.median(heights[keep & (heights > FAINTEST * typical)])
    offsets = [
        (around(y, x) - around(-y, -x)) / (2 * (2 * heights - around(y, x) - around(-y, -x)) + 1e-30)
        for y, x in ((1, 0), (0, 1))
    ]
    refined, heights = (points + np.transpose(offsets))[keep], heights[keep]
    twins = KDTree(refined).query_pairs(2.0, output_type="ndarray")[:, 1]  # equal pixels of one flat top
    return np.delete(refined, twins, axis=0), np.delete(heights, twins)


def _without_ghosts(points: Floats, heights: Floats, basis: Floats) -> Floats:
    """Ghost orders continue the lattice, but are faint and lie apart from every bright spot."""
    sites = points @ np.linalg.inv(basis)
    steps_to_bright, _ = KDTree(sites[heights > GHOST * np.median(heights)]).query(sites, p=np.inf)
    return np.asarray(points[steps_to_bright < 2.5])
