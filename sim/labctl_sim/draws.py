"""What the bench seed draws: the simulator's hidden truth."""

import zlib

import cv2
import numpy as np

from labctl_drivers.arrays import Floats
from labctl_sim.physics import PanelPhysics, SampledCurve

TURN_BACK_LEVEL = 0.95


def generator(seed: int, part: str) -> np.random.Generator:
    """A stream for each part, so that adding or removing one leaves the others as they were."""
    return np.random.default_rng([seed, zlib.crc32(part.encode())])


def grey_curve(
    physics: PanelPhysics, measured: SampledCurve | None, signed: bool, rng: np.random.Generator
) -> Floats:
    """Transmission at each of the 256 levels; if `signed`, amplitude from −1 to 1."""
    if measured:
        curve = np.interp(np.arange(256), measured.x, measured.y[0])
        return np.asarray(curve / curve.max(), np.float32)
    level = np.linspace(0, 1, 256)
    s_shape = np.sin(np.pi / 2 * (level / TURN_BACK_LEVEL) ** rng.uniform(0.85, 1.35)) ** 2
    s_shape -= 0.6 * np.maximum(level - TURN_BACK_LEVEL, 0)
    floor = -1.0 if signed else 1 / physics.contrast
    curve = floor + (1 - floor) * s_shape
    return np.array(curve[::-1] if physics.inverting else curve, np.float32)


def gain_pattern(physics: PanelPhysics, shape: tuple[int, int], rng: np.random.Generator) -> Floats:
    """Blurred noise whose autocorrelation is `grain_px` wide at half height."""
    noise = cv2.GaussianBlur(rng.standard_normal(shape, dtype=np.float32), (0, 0), physics.grain_px / 3.33)
    return np.asarray(np.maximum(1 + physics.gain_rms * noise / noise.std(), 0), np.float32)


def gaussian_beam(corner_intensity: float, shape: tuple[int, int]) -> Floats:
    y, x = (np.arange(size) - (size - 1) / 2 for size in shape)
    radius_squared = y[:, None] ** 2 + x**2
    return np.asarray(corner_intensity ** (radius_squared / max(radius_squared.max(), 1)), np.float32)


def spread(rms: float, count: int, rng: np.random.Generator) -> Floats:
    return np.maximum(1 + rms * rng.standard_normal(count), 0.1)


def leak(spots: Floats, share: float, grid: tuple[int, int]) -> Floats:
    """Move `share` of each spot's light to each of its four neighbours. Spots are on the last axis."""
    if not share:
        return spots
    light = spots.reshape(*spots.shape[:-1], *grid)
    mixed = light * (1 - 4 * share)
    lost = light * share
    mixed[..., 1:, :] += lost[..., :-1, :]
    mixed[..., :-1, :] += lost[..., 1:, :]
    mixed[..., :, 1:] += lost[..., :, :-1]
    mixed[..., :, :-1] += lost[..., :, 1:]
    return mixed.reshape(spots.shape)
