"""A camera that looks at a grid of spots."""

import math

import numpy as np

from labctl_drivers.arrays import Floats
from labctl_drivers.devices import Image
from labctl_drivers.errors import Refusal
from labctl_sim.physics import CameraPhysics

NOISE_POOL_FRAMES = 3


class Sensor:
    """Noise is a random stretch of a pool drawn once, which costs far less than fresh numbers."""

    def __init__(self, physics: CameraPhysics, grid: tuple[int, int], rng: np.random.Generator) -> None:
        self.physics = physics
        self.shape = (physics.height, physics.width)
        self.full_scale = 2**physics.bits - 1
        self.black = physics.black_level * self.full_scale
        self.counts_per_e = (self.full_scale - self.black) / physics.full_well_e
        pitch_px = min(physics.height / (grid[0] + 2.1), physics.width / (grid[1] + 2.8))
        if pitch_px < max(6 * physics.spot_sigma_px, 0.02 * max(self.shape)):
            raise Refusal(
                "the simulated cameras are too small for so many lenslets: enlarge [simulation.cameras]"
            )
        self.centres_px = self._place_spots(grid, pitch_px, rng)

        radius = min(math.ceil(3.6 * physics.spot_sigma_px), int(pitch_px / 2) - 1)
        self.corners = np.rint(self.centres_px).astype(int) - radius
        offsets = self.corners[:, :, None] + np.arange(2 * radius + 1) - self.centres_px[:, :, None]
        profiles = np.exp(-0.5 * (offsets / physics.spot_sigma_px) ** 2).astype(np.float32)
        self.spots = profiles[:, 0, :, None] * profiles[:, 1, None, :]

        size = physics.height * physics.width
        self.hot_pixels = rng.choice(size, round(physics.hot_pixel_share * size), replace=False)
        self.hot_counts = rng.uniform(0.1, 1, len(self.hot_pixels)) * self.full_scale
        self.noise = rng.standard_normal(NOISE_POOL_FRAMES * size, dtype=np.float32)
        self.darkness = self._digitise(self.noise * np.float32(physics.read_noise_e * self.counts_per_e))

    def _place_spots(self, grid: tuple[int, int], pitch_px: float, rng: np.random.Generator) -> Floats:
        lattice = (np.indices(grid).reshape(2, -1).T - (np.array(grid) - 1) / 2) * pitch_px
        lattice *= rng.choice([-1, 1], 2)
        angle = math.radians(rng.uniform(-1, 1) * self.physics.max_rotation_deg)
        rotation = np.array([[math.cos(angle), math.sin(angle)], [-math.sin(angle), math.cos(angle)]])
        return np.asarray(
            lattice @ rotation + np.array(self.shape) / 2 + rng.uniform(-1, 1, 2) * pitch_px / 4
        )

    def _digitise(self, counts: Floats) -> Image:
        if self.physics.gamma != 1:
            span = self.full_scale - self.black
            counts = span * (np.maximum(counts, 0) / span) ** (1 / self.physics.gamma)
        counts += np.float32(self.black + 0.5)
        np.clip(counts, 0, self.full_scale, out=counts)
        return counts.astype(np.uint8 if self.physics.bits == 8 else np.uint16)

    def expose(self, light_mw: Floats, exposure_s: float, rng: np.random.Generator) -> Image:
        """Photograph the spots. Their light is in mW through a fully open lenslet."""
        size = self.shape[0] * self.shape[1]
        dark_start, noise_start = rng.integers(len(self.noise) - size, size=2)
        image = self.darkness[dark_start : dark_start + size].reshape(self.shape).copy()

        peaks = np.maximum(light_mw, 0) * (exposure_s / self.physics.fill_s * (self.full_scale - self.black))
        counts = self.spots * peaks.astype(np.float32)[:, None, None]
        # Shot noise, in its normal approximation, and read noise.
        noise = counts * np.float32(self.counts_per_e)
        noise += np.float32((self.physics.read_noise_e * self.counts_per_e) ** 2)
        np.sqrt(noise, out=noise)
        noise *= self.noise[noise_start : noise_start + noise.size].reshape(noise.shape)
        counts += noise
        # Each line of a spot is copied as a single item.
        side, starts = self.spots.shape[1], self.corners @ (self.shape[1], 1)
        line = np.dtype(f"V{side * image.itemsize}")
        windows = np.ndarray((starts.max() + 1, side), line, image.data, 0, image.strides[::-1])
        windows[starts] = self._digitise(counts).view(line)[..., 0]

        pixels = image.reshape(-1)
        pixels[self.hot_pixels] = np.minimum(pixels[self.hot_pixels] + self.hot_counts, self.full_scale)
        return image
