"""Light meters for calibration, which find their own power and exposure."""

import math
from abc import ABC, abstractmethod

import numpy as np

from labctl_calibration.desk import Desk, combine, power_ladder
from labctl_calibration.readout import SATURATED, Eye
from labctl_drivers.arrays import Flags, Floats
from labctl_drivers.errors import DeviceFault
from labctl_drivers.rig import Scene

FILL = 0.75
PREFERRED_EXPOSURE_S = 0.02
RANGING_FRAMES = 10


def whole_periods(exposure_s: float, period_s: float) -> float:
    return max(math.floor(exposure_s / period_s + 1e-9), 1) * period_s if period_s else exposure_s


def too_bright(camera: str, excess: float) -> DeviceFault:
    density = math.ceil(10 * math.log10(2 * max(excess, 1))) / 10
    return DeviceFault(
        f"{camera} is saturated at the least power and the shortest usable exposure. "
        f"Put a neutral-density filter of OD {density:.1f} or more in its beam"
    )


class Probe(ABC):
    """Readings are per mW, whatever the dose (power, or power times exposure) at which they were taken."""

    role: str
    dose: float
    dose_range: tuple[float, float]
    preferred_s = PREFERRED_EXPOSURE_S

    @abstractmethod
    def observe(self, scene: Scene) -> tuple[Floats, float]:
        """The readings, and how full the detector is."""

    def range_on(self, scene: Scene) -> float:
        """Choose the dose for a scene, and return how full the detector then is."""
        least, most = self.dose_range
        for _ in range(RANGING_FRAMES):
            _, fill = self.observe(scene)
            if fill >= SATURATED and self.dose <= least:  # once more: it may have been a flash
                return self.observe(scene)[1]
            dose = self.dose / 6 if fill >= SATURATED else self.dose * min(FILL / max(fill, 1e-9), 30)
            dose = min(max(dose, least), most)
            settled = fill < SATURATED and (fill > FILL / 4 or dose == self.dose)
            fill, self.dose = fill * dose / self.dose, dose
            if settled:
                break
        return fill

    def read(self, scene: Scene) -> Floats:
        """A reading that is not saturated. The dose falls if it must."""
        for attempt in range(2 * RANGING_FRAMES):
            readings, fill = self.observe(scene)
            if fill < SATURATED:
                return readings
            if attempt % 2:
                self.dose = max(self.dose / 1.5, self.dose_range[0])
        raise too_bright(self.role, 5)

    def mean(self, scene: Scene, frames: int) -> Floats:
        return np.asarray(np.mean([self.read(scene) for _ in range(frames)], axis=0))


class CameraProbe(Probe):
    """Each spot of a camera or, before the spots are known, the whole image."""

    def __init__(self, desk: Desk, role: str, source: str, eye: Eye | None) -> None:
        self.desk, self.role, self.source, self.eye = desk, role, source, eye
        known, is_sum = desk.known, role == desk.roles.sum_camera
        self.set_mw = self.actual_mw = power_ladder(desk.rig, source)
        if is_sum and known.has("power"):
            self.set_mw, self.actual_mw = known.power.set_mw, known.power.actual_mw
        self.period_s = known.cameras.period_s if is_sum and known.has("cameras") else 0.0
        shortest_s, self.longest_s = desk.camera(role).exposure_range_s
        self.shortest_s = max(shortest_s, self.period_s)
        self.dose_range = (self.actual_mw[0] * self.shortest_s, self.actual_mw[-1] * self.longest_s)
        self.dose = min(max(self.actual_mw[0] * 1e-3, self.dose_range[0]), self.dose_range[1])

    def setting(self) -> tuple[int, float]:
        """The rung of the power ladder and the exposure: as little power as a short exposure allows."""
        preferred_s = min(max(self.preferred_s, self.shortest_s), self.longest_s)
        enough = int(np.searchsorted(self.actual_mw * preferred_s, self.dose * (1 - 1e-9)))
        allowed = int(np.searchsorted(self.actual_mw * self.shortest_s, self.dose * (1 + 1e-9))) - 1
        rung = max(min(enough, allowed), 0)
        exposure_s = min(max(self.dose / self.actual_mw[rung], self.shortest_s), self.longest_s)
        return rung, float(whole_periods(exposure_s, self.period_s))

    def observe(self, scene: Scene) -> tuple[Floats, float]:
        rung, exposure_s = self.setting()
        counts_per_s, fill = self.observe_at(scene, self.set_mw[rung], exposure_s)
        if fill < SATURATED:  # as full as the dose asked for would make it
            fill = min(fill * self.dose / (self.actual_mw[rung] * exposure_s), SATURATED - 1e-6)
        return counts_per_s / self.actual_mw[rung], fill

    def observe_at(self, scene: Scene, power_mw: float, exposure_s: float) -> tuple[Floats, float]:
        lighting = Scene({}, self.desk.powers(self.source, power_mw), {self.role: exposure_s})
        picture = self.desk.rig.take(combine(scene, lighting))[self.role]
        darkness, full_scale = self.desk.known.dark.cameras[self.role], self.desk.camera(self.role).full_scale
        if self.eye:
            counts_per_s, peak = self.eye.read(picture)
        else:
            pixels = picture.image.reshape(-1).copy()
            pixels[darkness.hot] = round(darkness.black)
            counts_per_s = np.array([(pixels.mean() - darkness.black) / picture.exposure_s])
            peak = float(pixels.max()) / full_scale
        black = darkness.black / full_scale
        return counts_per_s, 1.0 if peak >= SATURATED else max(peak - black, 0) / (1 - black)


class ValveProbe(Probe):
    """The valve as a light meter, for a bench with no sum camera. Light is in units of the dark panel's."""

    def __init__(self, desk: Desk) -> None:
        self.desk, self.role, known = desk, desk.roles.valve_camera, desk.known
        self.camera = CameraProbe(desk, self.role, desk.roles.read_source, known.spots.eyes[self.role])
        self.powers_mw, outputs = known.meter.powers_mw, known.meter.outputs
        self.dark, self.span = outputs[0], outputs[-1] - outputs[0]
        self.shares = np.maximum.accumulate((outputs - self.dark) / self.span)
        self.full_mw = np.array([np.interp(0.97, share, self.powers_mw) for share in self.shares.T])
        ladder = power_ladder(desk.rig, desk.roles.write_source)
        self.dose, self.dose_range = float(ladder[0]), (float(ladder[0]), float(ladder[-1]))

    def observe(self, scene: Scene) -> tuple[Floats, float]:
        spots = self.desk.known.spots
        scene = combine(scene, Scene({}, self.desk.powers(self.desk.roles.write_source, self.dose)))
        outputs, fill = self.camera.observe_at(scene, spots.read_mw, spots.read_exposure_s)
        shares = (outputs - self.dark) / self.span
        light = np.array(
            [
                np.interp(share, curve, self.powers_mw)
                for share, curve in zip(shares, self.shares.T, strict=True)
            ]
        )
        return light / self.dose, 1.0 if fill >= SATURATED else float(np.quantile(light / self.full_mw, 0.98))


def light_probe(desk: Desk) -> Probe:
    """The meter for the light that the lenslets gather."""
    if not desk.design.has_sum_camera:
        return ValveProbe(desk)
    role = desk.roles.sum_camera
    return CameraProbe(desk, role, desk.roles.write_source, desk.known.spots.eyes[role])


def cell_groups(desk: Desk, probe: Probe) -> Flags:
    """Split the cells into the fewest groups that the probe can take one at a time, and range it on them."""
    cells = np.arange(desk.design.cells)
    for count in (1, 2, 4, 8, 16, 32, 64):
        groups = (cells + cells // desk.design.cell_columns * 3) % count == np.arange(count)[:, None]
        fill = probe.range_on(desk.cell_scene(groups[0]))
        if fill < 0.9:
            return np.asarray(groups)
    raise too_bright(probe.role, 5)
