"""Each panel's latency, and how fast it brightens and darkens."""

import numpy as np

from labctl_calibration.desk import Desk
from labctl_calibration.probes import light_probe
from labctl_calibration.results import Raw, StageCalibration, Timing
from labctl_calibration.step_response import measure_steps, step_responses
from labctl_drivers.errors import DeviceFault

TOLERANCE = 5e-4
"""What is left of the last frame goes into a sum, and compensation magnifies it."""


def measure(desk: Desk) -> Raw:
    if not (declared_s := desk.rig.declared_settle_s):
        return {}
    probe, bright = light_probe(desk), desk.open_scene()
    probe.preferred_s = 0.003  # a long exposure would smear the step
    probe.range_on(bright)
    raw = {"declared_s": np.array(declared_s)}
    for role, panel in desk.known.spots.panels.items():
        scenes = (bright, desk.open_scene({role: panel.dark}))
        raw[role] = measure_steps(desk.rig, scenes, lambda scene: float(probe.read(scene).mean()), declared_s)
    return raw


def fit(raw: Raw, known: StageCalibration) -> Timing:
    if not raw:  # the bench file says that this bench answers at once
        return Timing(0.0, 0.0, 0.0, 0.0)
    panels = []
    for role in known.design.panel_roles:
        rows = raw[role].copy()
        if known.design.coherent:
            rows[:, 1:] = np.sqrt(np.maximum(rows[:, 1:], 0))
        rise, fall = step_responses(rows)
        (latency_s, rise_s), (_, fall_s) = rise.exponential(), fall.exponential()
        panels.append((latency_s, rise_s, fall_s, max(rise.settle_s(TOLERANCE), fall.settle_s(TOLERANCE))))
    timing = Timing(*np.max(panels, axis=0).tolist())
    if timing.settle_s > raw["declared_s"]:
        raise DeviceFault(
            f"the panels need at least {timing.settle_s:.2g} s to settle: set their settle_s well above that"
        )
    return timing
