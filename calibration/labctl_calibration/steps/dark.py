"""Dark frames: black level, read noise and hot pixels. Also whether each camera sees its own beam."""

import cv2
import numpy as np

from labctl_calibration.desk import Desk
from labctl_calibration.results import Dark, Darkness, Raw, StageCalibration
from labctl_drivers.errors import DeviceFault
from labctl_drivers.rig import Scene

FRAMES = 5
LONGEST_S = 0.1


def camera_roles(desk: Desk) -> list[str]:
    roles = [desk.roles.sum_camera, *[desk.roles.valve_camera] * desk.design.has_valve]
    return [role for role in roles if role in desk.rig]


def measure(desk: Desk) -> Raw:
    roles, raw = camera_roles(desk), {}
    for source in (desk.roles.write_source, desk.roles.read_source):
        desk.light(source, False)
    for name, exposure_s in (("short", 0.0), ("long", LONGEST_S)) if roles else ():
        frames = [desk.rig.take(Scene(exposures_s=dict.fromkeys(roles, exposure_s))) for _ in range(FRAMES)]
        for role in roles:
            # The middle three of five, so that a frame hit by a flash or a cosmic ray does not count.
            images = np.sort([frame[role].image for frame in frames], axis=0)
            raw[f"{role}.{name}"] = images[1:-1].sum(axis=0, dtype=np.uint32)
            raw[f"{role}.{name}_s"] = np.array(frames[0][role].exposure_s)
            raw[f"{role}.full_scale"] = np.array(desk.camera(role).full_scale)
    for role in roles:
        if (
            desk.roles.write_source if role == desk.roles.sum_camera else desk.roles.read_source
        ) not in desk.rig:
            raw[f"{role}.short"] = raw[f"{role}.long"] = _without_spots(raw[f"{role}.short"])
    if len(roles) == 2 and desk.roles.read_source in desk.rig:
        desk.light(desk.roles.read_source, True)
        frames = [desk.rig.take(Scene(exposures_s=dict.fromkeys(roles, LONGEST_S))) for _ in range(3)]
        raw |= {
            f"{role}.read_beam": np.median([frame[role].image.mean() for frame in frames]) for role in roles
        }
    return raw


def _without_spots(image: np.ndarray) -> np.ndarray:
    """For a beam that labctl cannot switch off: the level between the spots, and any lone bright pixels."""
    excess = image - cv2.medianBlur(image.astype(np.float32), 3)
    level, noise = np.median(image), max(1.48 * float(np.median(np.abs(excess))), 1.0)
    between_spots = image[image <= level + 4 * noise].mean()
    return np.where(excess > np.maximum(10 * noise, image - excess - level), image, between_spots)


def dark_image(raw: Raw, role: str, name: str) -> np.ndarray:
    return raw[f"{role}.{name}"] / np.float32(FRAMES - 2)


def fit(raw: Raw, known: StageCalibration) -> Dark:
    roles = known.design.roles
    cameras, sees_read_beam = {}, {}
    for role in (roles.sum_camera, roles.valve_camera):
        if f"{role}.short" not in raw:
            continue
        short, long, full_scale = (
            dark_image(raw, role, "short"),
            dark_image(raw, role, "long"),
            int(raw[f"{role}.full_scale"]),
        )
        black = float(np.median(short))
        if np.quantile(long, 0.99) > 0.5 * full_scale:
            raise DeviceFault(
                f"{role} is bright with every source off: shield it from room light and stray beams"
            )
        noise = max(1.48 * float(np.median(np.abs(short - black))), 0.3)
        is_hot = np.maximum(short, long - np.median(long) + black) > black + max(
            10 * noise, 0.02 * full_scale
        )
        cameras[role] = Darkness(float(short[~is_hot].mean()), noise, np.flatnonzero(is_hot))
        sees_read_beam[role] = raw.get(f"{role}.read_beam", 0.0) - long.mean() > 0.001 * full_scale
    if sees_read_beam.get(roles.sum_camera) and not sees_read_beam.get(roles.valve_camera):
        raise DeviceFault(
            f"the cameras are swapped: {roles.sum_camera} sees the read beam and {roles.valve_camera} "
            "does not. "
            "Exchange their entries in the bench file"
        )
    return Dark(cameras)
