"""From a camera image to one number for each spot."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from labctl_drivers.arrays import Floats, Ints
from labctl_drivers.devices import Image
from labctl_drivers.rig import Picture

SATURATED = 0.98


class Windows:
    """Square windows, as precomputed pixel indices. A hot pixel is read from the one beside it."""

    def __init__(
        self, centres_px: Floats, radius_px: int, shape: tuple[int, ...], hot: Ints | None = None
    ) -> None:
        span = np.arange(-radius_px, radius_px + 1)
        y, x = np.rint(centres_px).astype(np.intp).T
        rows = np.clip(y[:, None, None] + span[:, None], 0, shape[0] - 1)
        columns = np.clip(x[:, None, None] + span, 0, shape[1] - 1)
        self.indices = (rows * shape[1] + columns).reshape(len(y), -1)
        for step in (1, shape[1], -2) if hot is not None else ():
            is_hot = np.isin(self.indices, np.asarray(hot))
            self.indices[is_hot] = (self.indices[is_hot] + step) % (shape[0] * shape[1])

    def pixels(self, image: Image | Floats) -> Floats:
        return np.asarray(image.reshape(-1).take(self.indices, mode="wrap"))

    def sums(self, image: Image | Floats) -> Floats:
        return _row_sums(self.pixels(image))


def _row_sums(pixels: Floats) -> Floats:
    # Several times faster than `sum` on short rows; float32 holds a spot's counts to a part in a million.
    return np.asarray(pixels.astype(np.float32) @ np.ones(pixels.shape[1], np.float32), float)


@dataclass(frozen=True, eq=False)
class Eye:
    """A camera's spots, and what they read in the dark."""

    centres_px: Floats
    radius_px: int
    shape: Ints
    hot: Ints
    full_scale: int
    black: Floats
    black_per_s: Floats
    capacity: Floats
    """Each spot's counts when its brightest pixel is full."""

    @cached_property
    def windows(self) -> Windows:
        return Windows(self.centres_px, self.radius_px, tuple(self.shape), self.hot)

    def read(self, picture: Picture) -> tuple[Floats, float]:
        """Counts a second in each spot, and how full the brightest pixel is."""
        pixels = self.windows.pixels(picture.image)
        counts = _row_sums(pixels) - self.black - self.black_per_s * picture.exposure_s
        return counts / picture.exposure_s, float(pixels.max()) / self.full_scale

    def select(self, spots: Ints) -> "Eye":
        per_spot = ("centres_px", "black", "black_per_s", "capacity")
        return replace(self, **{name: getattr(self, name)[spots] for name in per_spot})
