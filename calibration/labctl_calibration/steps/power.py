"""What the write source really gives at each set point that will be used."""

import numpy as np

from labctl_calibration.desk import Desk, power_ladder
from labctl_calibration.probes import CameraProbe, light_probe, whole_periods
from labctl_calibration.readout import SATURATED
from labctl_calibration.results import PowerLadder, Raw, StageCalibration
from labctl_drivers.errors import DeviceFault

LINEAR = 0.012
"""Smaller departures are taken for the source's own noise."""


def measure(desk: Desk) -> Raw:
    set_mw, probe = power_ladder(desk.rig, desk.roles.write_source), light_probe(desk)
    if len(set_mw) == 1 or not isinstance(probe, CameraProbe):
        return {"set_mw": set_mw, "light": set_mw}
    cell = (
        np.arange(desk.design.cells) == desk.design.cells // 2
    )  # so little light suits the valve at any power
    scene = desk.cell_scene(cell, cell)
    probe.range_on(scene)
    light = []
    for power_mw in set_mw:
        exposure_s = whole_periods(
            min(max(probe.dose / power_mw, probe.shortest_s), probe.longest_s), probe.period_s
        )
        readings = [probe.observe_at(scene, power_mw, exposure_s) for _ in range(3)]
        light.append(np.median([np.nan if fill >= SATURATED else spots.mean() for spots, fill in readings]))
    return {"set_mw": set_mw, "light": np.array(light)}


def fit(raw: Raw, known: StageCalibration) -> PowerLadder:
    set_mw = raw["set_mw"]
    efficiency = raw["light"] / set_mw
    efficiency = np.nan_to_num(efficiency / np.nanmedian(efficiency), nan=1.0)
    # Quantisation eats the faintest readings of a camera with few bits, or whose exposure cannot grow.
    faint = raw["light"] * known.raw["dark"].get(f"{known.design.probe_role}.long_s", np.inf) < _faintest(
        known
    )
    efficiency = np.where(faint, 1.0, efficiency)
    actual_mw = set_mw if np.abs(efficiency - 1).max() < LINEAR else set_mw * efficiency
    if np.any(np.diff(actual_mw) <= 0):
        raise DeviceFault(
            f"the light does not rise with the set power of {known.design.roles.write_source}. "
            "If its power is fixed, give it equal min_mw and max_mw"
        )
    return PowerLadder(set_mw, actual_mw)


def _faintest(known: StageCalibration) -> float:
    """The counts of a spot whose brightest pixel holds 40."""
    eye = known.spots.eyes[known.design.probe_role]
    return float(eye.capacity.mean() * 40 / eye.full_scale) * known.design.has_sum_camera
