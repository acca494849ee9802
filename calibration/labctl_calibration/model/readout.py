"""From a camera image to each spot's light: linearise, sum, and take off the dark."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labctl_drivers.arrays import Floats, Ints
from labctl_drivers.devices import Image

SATURATED = 0.98


@dataclass(frozen=True, eq=False)
class Regions:
    """The pixels that are summed: one shape, laid at each centre."""

    centres_px: Floats
    offsets_px: Ints
    """(pixels, 2)."""
    background: Ints
    """Flat indices of pixels that no spot lights. They follow the black level and any even glare."""

    def indices(self, shape: tuple[int, ...], hot: Ints) -> Ints:
        """(spots, pixels), flat. A hot pixel is read from one beside it."""
        points = np.rint(self.centres_px).astype(np.intp)[:, None] + self.offsets_px
        indices: Ints = np.ravel_multi_index((points[..., 0], points[..., 1]), shape, mode="clip")
        for step in (1, shape[1], -2):
            is_hot = np.isin(indices, hot)
            indices[is_hot] = (indices[is_hot] + step) % (shape[0] * shape[1])
        return indices

    def moved(self, shift_px: Ints) -> Regions:
        return replace(self, centres_px=self.centres_px + shift_px)


def square_offsets(radius_px: int) -> Ints:
    return np.indices((2 * radius_px + 1,) * 2).reshape(2, -1).T - radius_px


@dataclass(frozen=True, eq=False)
class CameraDark:
    """A camera with no light on it, at its shortest exposure and at a long one."""

    short: Floats
    long: Floats
    short_s: float
    long_s: float
    black: float
    noise: float
    hot: Ints


@dataclass(frozen=True, eq=False)
class SpotReader:
    regions: Regions
    dark: CameraDark
    ceiling: int
    """The count at which a pixel is full, which may lie below the camera's stated full scale."""
    response: Floats
    """The linear count for each count from 0 to the ceiling. Empty for a linear camera."""

    @cached_property
    def indices(self) -> Ints:
        return self.regions.indices(self.dark.short.shape, self.dark.hot)

    @cached_property
    def _ones(self) -> Floats:
        return np.ones(self.indices.shape[1], np.float32)

    @cached_property
    def _dark_counts(self) -> tuple[Floats, Floats]:
        """Each spot's counts at no exposure, and their growth in a second."""
        dark = self.dark
        short, long = (self._sums(image.ravel())[0] for image in (dark.short, dark.long))
        per_s = (long - short) / (dark.long_s - dark.short_s) if dark.long_s > dark.short_s else 0 * short
        return short - per_s * dark.short_s, per_s

    def _linear(self, pixels: NDArray[Any]) -> Floats:
        if not len(self.response):
            return pixels.astype(np.float32)
        if pixels.dtype.kind == "f":
            return np.asarray(np.interp(pixels, np.arange(len(self.response)), self.response))
        return np.asarray(self.response.take(pixels, mode="clip"))

    def _sums(self, flat: NDArray[Any]) -> tuple[Floats, float]:
        pixels = flat.take(self.indices, mode="wrap")
        # Several times faster than `sum` on short rows; float32 holds a spot's counts to a part in a million.
        counts = np.asarray(self._linear(pixels) @ self._ones, float)
        if len(background := self.regions.background):
            counts -= self._linear(flat.take(background, mode="wrap")).mean(dtype=float) * len(self._ones)
        return counts, float(pixels.max())

    def fill(self, peak: float) -> float:
        """How much of its range a pixel of this count has used. 1 if it may be clipped."""
        if peak >= SATURATED * self.ceiling:
            return 1.0
        black, top, full = self._linear(np.array([self.dark.black, peak, self.ceiling], float))
        return float(np.clip((top - black) / (full - black), 0, SATURATED - 1e-6))

    @cached_property
    def summed_ahead(self) -> dict[int, tuple[Image, tuple[Floats, float]]]:
        """By each image's identity. The image is kept, so that no other can take that identity."""
        return {}

    def sum_ahead(self, image: Image) -> None:
        """Do the work of `read` now, while the optics are busy."""
        self.summed_ahead[id(image)] = image, self._sums(image.reshape(-1))

    def read(self, image: Image, exposure_s: float) -> tuple[Floats, float]:
        """Counts a second in each spot, and the count of the brightest pixel."""
        ahead = self.summed_ahead.pop(id(image), None)
        counts, peak = ahead[1] if ahead else self._sums(image.reshape(-1))
        black, per_s = self._dark_counts
        return (counts - black) / exposure_s - per_s, peak

    def signal(self, image: Image) -> Floats:
        """(spots, pixels), above the black level."""
        black = self._linear(np.array([self.dark.black]))
        return np.asarray(self._linear(image.reshape(-1).take(self.indices)) - black)

    def capacity(self, image: Image, exposure_s: float) -> Floats:
        """Each spot's counts when its brightest pixel is full, if it keeps the shape that it has here."""
        black, full = self._linear(np.array([self.dark.black, self.ceiling], float))
        counts, peaks = self.read(image, exposure_s)[0] * exposure_s, self.signal(image).max(axis=1)
        capacity = counts / np.maximum(peaks, 1e-9) * (full - black)
        lit = peaks > 0.2 * np.median(peaks)
        return np.asarray(np.where(lit, capacity, np.median(capacity[lit])))

    def centroid_px(self, image: Image) -> Floats:
        """Where the light lies within the regions, on average."""
        profile = self.signal(image).sum(axis=0, dtype=float)
        profile = np.maximum(profile - 0.2 * profile.max(), 0)
        return np.asarray(profile @ self.regions.offsets_px / max(profile.sum(), 1e-9))
