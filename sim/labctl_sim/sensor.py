"""A camera's sensor: from the light on its pixels to noisy, digitised counts."""

from abc import ABC, abstractmethod
from typing import Any

import cv2
import numpy as np

from labctl_drivers.arrays import Floats
from labctl_drivers.devices import Image
from labctl_sim import draws, stray
from labctl_sim.lattice import turn
from labctl_sim.physics import CameraPhysics

SPARE_NOISE = 600_000
"""How many more numbers the noise pool holds than one image needs."""
CHUNK_PIXELS = 36_000
"""So many fit the cache, with their noise."""
MOST_COUNTS = 1e8
"""Far past saturation, and within the 32-bit integers that OpenCV rounds to."""
RESPONSE_STEPS = 2**16
VEIL_CELLS = (18, 24)
CREEP_STEP_PX = 0.01


def draw_orientation(physics: CameraPhysics, rng: np.random.Generator) -> Floats:
    """The matrix that mirrors and rotates rows of (y, x) on their way to a camera."""
    flips, angle_deg = rng.choice([-1, 1], 2), -rng.uniform(-1, 1) * physics.max_rotation_deg
    mirrored = flips[0] != flips[1] if physics.mirrored is None else physics.mirrored
    upright = int(flips[0])
    if physics.rotation_deg is not None:
        upright, angle_deg = 1, physics.rotation_deg
    return np.asarray(np.diag([upright, -upright if mirrored else upright]) @ turn(angle_deg))


class Sensor(ABC):
    """Noise is a random stretch of a pool drawn once, which costs far less than fresh numbers.

    Each stretch is added or subtracted at random, so that no two exposures are correlated.

    Attributes
    ----------
    full_scale : int
        What the camera says that its largest count is.
    top, black : float
        Its converter's largest count, and its mean count in the dark.
    bump_px : (2,)
        How far a knock has moved the image.
    """

    def __init__(self, physics: CameraPhysics, rng: np.random.Generator, traits: np.random.Generator) -> None:
        self.physics, self.shape = physics, (physics.height, physics.width)
        data_bits = physics.data_bits or physics.bits
        self.full_scale, self.top = 2**physics.bits - 1, 2**data_bits - 1
        self._unused_low_bits = physics.bits - data_bits if physics.data_alignment == "high" else 0
        self.black: float = physics.black_level * self.top
        self.span = self.top - self.black
        counts_per_e = self.span / physics.full_well_e

        size = physics.height * physics.width
        self.hot_pixels = rng.choice(size, round(physics.hot_pixel_share * size), replace=False)
        self.hot_counts = rng.uniform(0.1, 1, len(self.hot_pixels)) * self.top
        pool = rng.standard_normal(size + SPARE_NOISE, dtype=np.float32)
        pool -= pool.mean()
        self._shot_noise = pool * np.float32(counts_per_e**0.5)
        self._read_noise = pool * np.float32(physics.read_noise_e * counts_per_e)
        self._dtype: type[np.unsignedinteger[Any]] = np.uint8 if physics.bits == 8 else np.uint16
        self._response = None
        if physics.gamma != 1 or physics.compression:
            # A table, from below the dark to past the full well. Real cameras apply gamma in this way too.
            self._steps_per_count, self._dark_step = 0.5 * RESPONSE_STEPS / self.span, RESPONSE_STEPS // 8
            filled = (np.arange(RESPONSE_STEPS) - self._dark_step) / (0.5 * RESPONSE_STEPS)
            read = filled * (1 - physics.compression * np.clip(filled, 0, 1))
            if physics.gamma != 1:
                read = np.maximum(read, 0) ** (1 / physics.gamma)
            self._response = (self.black + self.span * read).astype(np.float32)
        self._darkness = np.empty(len(pool), self._dtype)
        self._digitise(np.zeros_like(pool), self._read_noise, self._digitiser(0.0), self._darkness)

        self.bump_px: Floats = np.zeros(2)
        self._wander_phases = traits.uniform(0, 2 * np.pi, 2)
        self._creep_way = turn(traits.uniform(0, 360))[0]
        self._veil_centres_px = (
            np.indices(VEIL_CELLS).reshape(2, -1).T + 0.5
        ) * self.shape / VEIL_CELLS - 0.5

    def expose(
        self, light_mw: Floats, exposure_s: float, rng: np.random.Generator, time_s: float = 0.0
    ) -> Image:
        """Photograph the mean light of an exposure at `time_s`."""
        physics = self.physics
        counts = light_mw * (exposure_s / physics.fill_s * self.span)
        counts = counts.clip(0, MOST_COUNTS, out=counts).astype(np.float32, copy=False)
        creep_px = CREEP_STEP_PX * round(physics.creep_px_per_hour * time_s / 3600 / CREEP_STEP_PX)
        strayed = draws.wander(time_s, physics.black_wander_s, self._wander_phases)
        image = self._photograph(counts, creep_px, physics.black_wander * self.top * strayed, rng)
        pixels = image.reshape(-1)
        pixels[self.hot_pixels] = np.minimum(pixels[self.hot_pixels] + self.hot_counts, self.top)
        if self._unused_low_bits:
            image <<= self._unused_low_bits
        return image

    @abstractmethod
    def _photograph(
        self, counts: Floats, creep_px: float, black_shift: float, rng: np.random.Generator
    ) -> Image:
        """From each channel's mean counts, which may be overwritten, to the image."""

    def _draw_veil(self, emitters_px: Floats, traits: np.random.Generator) -> Floats:
        """(emitters, veil cells): the counts that glare puts on a pixel, for each count that is emitted."""
        pixels_per_cell = self.shape[0] * self.shape[1] / len(self._veil_centres_px)
        return stray.veil(self.physics, emitters_px, self._veil_centres_px, traits) / pixels_per_cell

    def _veiled(self, counts: Floats, veil: Floats) -> Floats:
        """Take the glare out of a whole image, and lay it over the image as `veil`."""
        spread = cv2.resize(veil.reshape(VEIL_CELLS), self.shape[::-1], interpolation=cv2.INTER_LINEAR)
        return np.asarray(cv2.scaleAdd(counts, 1 - self.physics.glare, spread, dst=counts))

    def _dark_image(self, rng: np.random.Generator) -> Image:
        start = int(rng.random() * SPARE_NOISE)
        return self._darkness[start : start + self.shape[0] * self.shape[1]].reshape(self.shape).copy()

    def _read(self, counts: Floats, black_shift: float, rng: np.random.Generator) -> Image:
        """Add shot noise, in its normal approximation, and read noise to mean counts, and digitise them."""
        shot_place, read_place, coin = rng.random(3).tolist()
        spare = len(self._shot_noise) - counts.size
        shot, read = self._shot_noise[int(shot_place * spare) :], self._read_noise[int(read_place * spare) :]
        image, digitiser = np.empty(counts.size, self._dtype), self._digitiser(black_shift)
        for start in range(0, counts.size, CHUNK_PIXELS):
            chunk = slice(start, min(start + CHUNK_PIXELS, counts.size))
            means = counts.reshape(-1)[chunk]
            noisy: Floats = np.asarray(cv2.sqrt(means[None]), np.float32)[0]
            noisy *= shot[chunk]
            (np.add if coin < 0.5 else np.subtract)(means, noisy, out=noisy)
            self._digitise(noisy, read[chunk], digitiser, image[chunk])
        return image.reshape(counts.shape)

    def _digitiser(self, black_shift: float) -> Image | float:
        """The count for each step of the response, or the black level if the response is straight."""
        if self._response is None:
            return self.black + black_shift
        return np.asarray(np.clip(self._response + np.float32(black_shift + 0.5), 0, self.top), self._dtype)

    def _digitise(self, counts: Floats, noise: Floats, digitiser: Image | float, into: Image) -> None:
        """All are 1-D. OpenCV scales, adds, rounds and clips in one pass."""
        counts, noise, row = counts[None], noise[None], into[None]
        if isinstance(digitiser, float):
            depth = cv2.CV_8U if self._dtype is np.uint8 else cv2.CV_16U
            cv2.addWeighted(counts, 1, noise, 1, digitiser, row, depth)
            cv2.threshold(row, self.top, 0, cv2.THRESH_TRUNC, row)
        else:
            scale = self._steps_per_count
            steps = cv2.addWeighted(counts, scale, noise, scale, self._dark_step, dtype=cv2.CV_16U)
            np.take(digitiser, np.asarray(steps, np.intp), out=row, mode="clip")
