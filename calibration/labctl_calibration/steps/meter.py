"""With no sum camera, the valve is the light meter: its curve against the source's power."""

import numpy as np

from labctl_calibration.desk import Desk, combine, power_ladder
from labctl_calibration.probes import CameraProbe
from labctl_calibration.results import Raw, StageCalibration, ValveMeter
from labctl_drivers.errors import DeviceFault, Refusal
from labctl_drivers.rig import Scene

POINTS = 36


def measure(desk: Desk) -> Raw:
    roles, spots = desk.roles, desk.known.spots
    ladder = power_ladder(desk.rig, roles.write_source)
    if ladder[-1] < 20 * ladder[0]:
        raise Refusal(
            "a bench with no sum camera needs a write source whose power spans a factor of 20 or more"
        )
    probe = CameraProbe(desk, roles.valve_camera, roles.read_source, spots.eyes[roles.valve_camera])
    probe.dose = spots.read_mw * spots.read_exposure_s
    scene = desk.open_scene({roles.weight_panel: spots.panels[roles.weight_panel].dark})
    desk.light(roles.write_source, False)
    outputs = [probe.mean(scene, 3)]
    desk.light(roles.write_source, True)
    powers_mw = np.geomspace(ladder[0], ladder[-1], POINTS).clip(ladder[0], ladder[-1])
    for power_mw in powers_mw:
        outputs.append(probe.mean(combine(scene, Scene({}, desk.powers(roles.write_source, power_mw))), 2))
    return {"powers_mw": np.r_[0, powers_mw], "outputs": np.array(outputs) * spots.read_mw}


def fit(raw: Raw, known: StageCalibration) -> ValveMeter:
    moved = np.abs(np.median(raw["outputs"] - raw["outputs"][0], axis=1))
    if moved[1] > 0.3 * moved[-1]:
        raise DeviceFault(
            "the dark weight panel already turns the valve on at the least write power. "
            "Put a neutral-density filter of OD 1 in the write beam, or add a sum camera"
        )
    return ValveMeter(raw["powers_mw"], raw["outputs"])
