"""Wait until the light holds still."""

import numpy as np

from labctl_calibration.desk import Desk
from labctl_calibration.probes import light_probe
from labctl_calibration.results import Raw, StageCalibration, WarmUp
from labctl_drivers.errors import DeviceFault

STEADY = 0.007
LONGEST_S = 3600.0


def measure(desk: Desk) -> Raw:
    """Each interval is twice the last, so that a slow approach is not taken for stillness."""
    probe, scene = light_probe(desk), desk.open_scene()
    probe.range_on(scene)
    interval_s = desk.tolerances.warm_up_check_s if desk.rig.declared_settle_s else 0.0
    lit_s = desk.rig.clock.now() - desk.rig.switched_at_s.get(desk.roles.write_source, desk.rig.clock.now())
    times_s, light = [0.0], [probe.mean(scene, 4).mean()]
    while interval_s:
        desk.rig.hold(interval_s)
        times_s.append(times_s[-1] + interval_s)
        light.append(probe.mean(scene, 4).mean())
        if abs(light[-1] / light[-2] - 1) < STEADY:
            break
        if times_s[-1] > LONGEST_S:
            raise DeviceFault(
                f"{desk.roles.write_source} is not stable after an hour: it moved "
                f"{abs(light[-1] / light[-2] - 1):.1%} in the last {interval_s:.0f} s. "
                "Check its cooling and supply"
            )
        interval_s = min(2 * interval_s, max(300.0, interval_s))
    return {"times_s": lit_s + np.array(times_s), "light": np.array(light)}


def fit(raw: Raw, known: StageCalibration) -> WarmUp:
    """Times count from when the source came on. One that was still from the first look gets no wait."""
    return WarmUp(float(raw["times_s"][-2]) if len(raw["times_s"]) > 2 else 0.0)
