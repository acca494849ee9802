"""A camera that looks at the lenslets' spots, or at the valve's."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from labctl_drivers.arrays import Floats
from labctl_drivers.devices import Image
from labctl_drivers.errors import Refusal
from labctl_sim import draws, stray
from labctl_sim.lattice import TrueArray, turn
from labctl_sim.physics import Physics
from labctl_sim.sensor import Sensor, draw_orientation

MARGIN_PITCHES = (3.1, 3.8)
"""The sensor's height and width that are left over around the spots' centres."""


def _inside(depth: Floats) -> Floats:
    """A soft edge: 1 where `depth` is well above 0."""
    return np.asarray(0.5 + 0.5 * np.tanh(depth / 0.35))


def _bell(distance: Floats, sigma: float) -> Floats:
    return np.asarray(np.exp(-0.5 * np.minimum((distance / sigma) ** 2, 80)))


def _die(y: Floats, x: Floats) -> Floats:
    """The image of an LED's square die, with a dark electrode across it and a bond pad in one corner."""
    square = _inside(1.8 - np.abs(y)) * _inside(1.8 - np.abs(x))
    return np.asarray(square * (1 - 0.7 * _bell(x + 0.2, 0.3)) * (1 - _bell(np.hypot(y - 1.2, x - 1.2), 0.5)))


SPOT_SHAPES: dict[str, Callable[[Floats, Floats], Floats]] = {
    "gaussian": lambda y, x: _bell(np.hypot(y, x), 1),
    "disc": lambda y, x: _inside(2 - np.hypot(y, x)),
    "ring": lambda y, x: _bell(np.hypot(y, x) - 1.6, 0.45),
    "double": lambda y, x: _bell(np.hypot(y, x - 1.1), 0.6) + 0.7 * _bell(np.hypot(y, x + 1.3), 0.6),
    "die": _die,
}
"""Brightness, with a peak of about 1, at places in units of `spot_sigma_px`. All lie within 3 of them."""


class SpotSensor(Sensor):
    """Its channels are spots, whose light is in mW through a fully open lenslet.

    Attributes
    ----------
    centres_px : (spots, 2)
        Before any creep or bump.
    spots, corners : (spots, side, side) and (spots, 2)
        Each spot's profile, and the first pixel of the window that holds it.
    """

    def __init__(self, physics: Physics, role: str, array: TrueArray) -> None:
        camera = physics.cameras
        rng, traits = (draws.generator(physics.seed, role + part) for part in ("", " traits"))
        orientation, size_px = draw_orientation(camera, rng), np.array([camera.height, camera.width])
        places = array.places @ orientation + rng.uniform(-1, 1, 2) / 4
        pitch_px = float(np.min(size_px / (np.ptp(array.places, axis=0) + MARGIN_PITCHES)))
        if np.any(pitch_px * (np.abs(places) + 0.45) > size_px / 2):  # it is turned too far to fit as it is
            pitch_px = float(np.min(size_px / (np.ptp(places, axis=0) + MARGIN_PITCHES)))
        width_px = min(math.ceil(3.6 * camera.spot_sigma_px), int(pitch_px / 2) - 1)
        self._radius = math.ceil(width_px * camera.spot_aspect)
        if pitch_px < 6 * camera.spot_sigma_px or not 0 < 2 * self._radius < size_px.min():
            raise Refusal(
                f"the simulated cameras are too small for {array.count} spots of this size: "
                "in [simulation.cameras], raise width and height or lower spot_sigma_px"
            )
        self.centres_px = places * pitch_px + size_px / 2
        super().__init__(camera, rng, traits)

        to_array = orientation.T @ turn(-array.physics.angle_deg)
        self._to_profile = to_array / (camera.spot_sigma_px * np.array([1, camera.spot_aspect]))
        self._creep_ways = self._creep_way + 0.3 * traits.standard_normal((array.count, 2))
        self._ghosts = stray.ghosts(camera, array.places, traits) if camera.crosstalk else None
        self._place(0.0)
        self._veil = None
        if camera.glare:
            self._veil = self._draw_veil(self.centres_px, traits) * self.spots.sum(axis=(1, 2))[:, None]

    def _place(self, creep_px: float) -> None:
        self._placed_for = (creep_px, *self.bump_px)
        centres, side = self.centres_px + creep_px * self._creep_ways + self.bump_px, 2 * self._radius + 1
        self.corners = np.clip(np.rint(centres).astype(int) - self._radius, 0, np.array(self.shape) - side)
        offsets = (self.corners[:, :, None] + np.arange(side) - centres[:, :, None]).astype(np.float32)
        y, x = offsets[:, 0, :, None], offsets[:, 1, None, :]
        profile = SPOT_SHAPES[self.physics.spot_shape](
            *(per_y * y + per_x * x for per_y, per_x in self._to_profile.T.tolist())
        )
        self.spots = np.where(profile > 1e-9, profile, 0).astype(np.float32)
        lines = self.corners[:, :1] + np.arange(side)
        self._pixels = ((lines * self.shape[1] + self.corners[:, 1:])[:, :, None] + np.arange(side)).ravel()
        self._overlap = np.bincount(self._pixels).max() > 1

    def _photograph(
        self, counts: Floats, creep_px: float, black_shift: float, rng: np.random.Generator
    ) -> Image:
        if self._placed_for != (creep_px, *self.bump_px):
            self._place(creep_px)
        if self._ghosts is not None:
            counts = counts @ self._ghosts
        windows = self.spots.reshape(len(counts), -1) * counts[:, None]
        if self._veil is None and not (self._overlap or self.physics.black_wander):
            # Only the windows hold light, so the rest of the image comes ready-made.
            return self._paste(self._read(windows, 0.0, rng), self._dark_image(rng))
        whole: Floats = np.zeros(self.shape, np.float32)
        if self._overlap:
            np.add.at(whole.reshape(-1), self._pixels, windows.reshape(-1))
        else:
            self._paste(windows, whole)
        if self._veil is not None:
            whole = self._veiled(whole, counts @ self._veil)
        return self._read(whole, black_shift, rng)

    def _paste[ScalarT: np.generic](
        self, windows: NDArray[ScalarT], image: NDArray[ScalarT]
    ) -> NDArray[ScalarT]:
        """Each line of a window is copied as a single item."""
        side, starts = self.spots.shape[1], self.corners @ (self.shape[1], 1)
        line = np.dtype(f"V{side * image.itemsize}")
        targets = np.ndarray((starts.max() + 1, side), line, image.data, 0, image.strides[::-1])
        targets[starts] = windows.view(line)
        return image
