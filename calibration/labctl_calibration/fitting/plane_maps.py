"""Smooth maps from one plane to another, fitted to points of which some are wrong."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.polynomial import polynomial

from labctl_drivers.arrays import Flags, Floats

POINTS_PER_TERM = 3
ALWAYS_NEAR_PX = 0.3


@dataclass(frozen=True, eq=False)
class PlaneMap:
    """A polynomial of up to the third degree, which covers keystone and radial distortion."""

    middle: Floats
    reach: Floats
    coefficients: Floats
    """(powers of y, powers of x, 2)."""
    agrees: Flags
    """The points that it was fitted to."""
    misfit: float

    def __call__(self, points: Floats) -> Floats:
        y, x = np.moveaxis((points - self.middle) / self.reach, -1, 0)
        return np.asarray(np.moveaxis(polynomial.polyval2d(y, x, self.coefficients), 0, -1))

    def on_pixels(self, shape: tuple[int, int]) -> Floats:
        """(2, rows, columns): at the middle of every pixel."""
        powers = [
            polynomial.polyvander((np.arange(size) + 0.5 - middle) / reach, len(self.coefficients) - 1)
            for size, middle, reach in zip(shape, self.middle, self.reach, strict=True)
        ]
        return np.array(
            [powers[0] @ self.coefficients[..., axis] @ powers[1].T for axis in (0, 1)], np.float32
        )

    def moved(self, shift: Floats) -> PlaneMap:
        """The same map, with every image shifted."""
        coefficients = self.coefficients.copy()
        coefficients[0, 0] += shift
        return replace(self, coefficients=coefficients)

    @property
    def matrix(self) -> Floats:
        """(2, 2): a step at the middle, as a row, times this is its image."""
        return np.asarray(self.coefficients[[1, 0], [0, 1]] / self.reach[:, None])


def fit_plane_map(
    points: Floats, images: Floats, trusted: Flags | None = None, most_degree: int = 3
) -> PlaneMap:
    """The lowest degree that the points call for. The fit starts from the `trusted` ones."""
    middle, reach = (
        (points.max(axis=0) + points.min(axis=0)) / 2,
        np.maximum(np.ptp(points, axis=0) / 2, 1e-9),
    )
    y, x = ((points - middle) / reach).T
    agrees = np.ones(len(points), bool) if trusted is None else trusted
    best: tuple[float, PlaneMap] | None = None
    for degree in range(1, most_degree + 1):
        wanted = np.add.outer(np.arange(degree + 1), np.arange(degree + 1)) <= degree
        terms = polynomial.polyvander2d(y, x, [degree, degree])[:, wanted.ravel()]
        if best and agrees.sum() < POINTS_PER_TERM * terms.shape[1]:
            break
        for _ in range(6):
            solution = np.linalg.lstsq(terms[agrees], images[agrees], rcond=1e-2)[0]
            misses = np.linalg.norm(terms @ solution - images, axis=1)
            agrees = misses <= max(3 * np.median(misses[agrees]), ALWAYS_NEAR_PX)
        coefficients = np.zeros((degree + 1, degree + 1, 2))
        coefficients[wanted] = solution
        # Schwarz's criterion, on a misfit that the wrong points cannot sway.
        typical, count = float(np.mean(np.sort(misses)[: max(2 * len(misses) // 3, 1)])), int(agrees.sum())
        score = 2 * count * np.log(typical + 0.01) + 2 * terms.shape[1] * np.log(count)
        if not best or score < best[0]:
            best = (
                score,
                PlaneMap(middle, reach, coefficients, agrees, float(np.sqrt(np.mean(misses[agrees] ** 2)))),
            )
    assert best
    return best[1]
