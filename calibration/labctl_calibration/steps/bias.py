"""On a coherent bench: the bias beam's amplitude in each spot. Its phase is followed in every frame."""

from labctl_calibration.desk import Desk
from labctl_calibration.probes import light_probe
from labctl_calibration.results import Bias, Raw, StageCalibration
from labctl_calibration.steps.leakage import own_light
from labctl_drivers.errors import DeviceFault

FRAMES = 16


def measure(desk: Desk) -> Raw:
    probe, scene = light_probe(desk), desk.cell_scene(False, False)
    desk.rig.switch("bias_shutter", True)
    probe.range_on(scene)
    raw = {"bias": probe.mean(scene, FRAMES)}
    desk.rig.switch("bias_shutter", False)
    return raw


def fit(raw: Raw, known: StageCalibration) -> Bias:
    amplitudes = own_light(raw["bias"], known)
    if amplitudes.mean() < 0.02 * known.cells.gains.sum(axis=1).mean():
        raise DeviceFault("the bias beam is blocked: opening bias_shutter adds no light on sum_camera")
    return Bias(amplitudes)
