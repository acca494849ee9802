"""Whether each camera is linear, and whether the panels ripple at their refresh rate."""

import numpy as np

from labctl_calibration.desk import Desk
from labctl_calibration.probes import CameraProbe, too_bright
from labctl_calibration.results import Cameras, Raw, StageCalibration
from labctl_drivers.errors import DeviceFault

DOSE_SHARES = (1.0, 0.7, 0.5, 0.35, 0.25, 0.18)
GAMMA_TOLERANCE = 0.06
RIPPLE_FRAMES = 8
RIPPLE_RMS = 0.008


def measure(desk: Desk) -> Raw:
    raw: Raw = {}
    scene, roles = desk.open_scene(), desk.roles
    for role, eye in desk.known.spots.eyes.items():
        probe = CameraProbe(
            desk, role, roles.write_source if role == roles.sum_camera else roles.read_source, eye
        )
        probe.range_on(scene)
        dose, rows = probe.dose, []
        for share in DOSE_SHARES:
            probe.dose = max(dose * share, probe.dose_range[0])
            light = probe.read(scene).mean()
            rung, exposure_s = probe.setting()
            rows.append((probe.actual_mw[rung] * exposure_s, light))
        raw[f"{role}.linearity"] = np.array(rows)
        period_s = 1 / desk.panel(roles.weight_panel).settings.refresh_hz
        if role == roles.sum_camera and probe.shortest_s < period_s <= probe.longest_s:
            probe.dose, probe.preferred_s, series = dose / 2, period_s / 4, []
            for _ in range(RIPPLE_FRAMES):
                series.append(probe.read(scene))
                desk.rig.hold(0.382 * period_s)
            least_fill = np.max(np.mean(series, axis=0) / eye.capacity) * probe.actual_mw[0] * period_s
            raw |= {
                "series": np.array(series),
                "period_s": np.array(period_s),
                "least_fill": np.array(least_fill),
            }
    return raw


def fit(raw: Raw, known: StageCalibration) -> Cameras:
    gamma = {}
    for role in known.spots.eyes:
        doses, light = np.log(raw[f"{role}.linearity"]).T
        gamma[role] = 1 + float(np.polyfit(doses, light, 1)[0]) if np.ptp(doses) > 0.5 else 1.0
        if abs(gamma[role] - 1) > GAMMA_TOLERANCE:
            raise DeviceFault(
                f"{role} is not linear: its counts go as the light to the power {gamma[role]:.2f}. "
                "Switch off its gamma, automatic gain and automatic exposure"
            )
    if "series" not in raw:
        return Cameras(gamma, 0.0, 0.0)
    relative = raw["series"] / raw["series"].mean(axis=0)
    # What differs between neighbouring spots is shot noise, which whole periods would not cure.
    shot_variance = float(np.median(np.diff(relative, axis=1) ** 2)) / (2 * 0.455)
    ripple_rms = max(float(relative.var(axis=0, ddof=1).mean()) - shot_variance, 0.0) ** 0.5
    if ripple_rms > RIPPLE_RMS and raw["least_fill"] > 0.9:
        raise too_bright(known.design.roles.sum_camera, float(raw["least_fill"]))
    return Cameras(gamma, ripple_rms, float(raw["period_s"]) if ripple_rms > RIPPLE_RMS else 0.0)
