"""A simulated bench that copies a calibrated one."""

from typing import Any

import numpy as np
import tomli_w

from labctl_calibration.results import StageCalibration
from labctl_calibration.store import Calibration
from labctl_calibration.summary import panel_contrasts, spread
from labctl_calibration.valve_curves import THRESHOLD_SUM
from labctl_drivers.errors import Refusal
from labctl_drivers.roles import ROLES
from labctl_sim.physics import CameraPhysics

CURVE_POINTS = 49
HEADER = """\
# A simulated twin of "{name}", from its calibration of {time}.
# Curves and figures are measured. Gain patterns and alignment are drawn, at the measured size.
"""


def twin_toml(calibration: Calibration) -> str:
    about = calibration.about
    name = "".join(letter if letter.isprintable() else " " for letter in about["bench"]["name"])
    return HEADER.format(name=name, time=about["time"][:10]) + tomli_w.dumps(twin_document(calibration))


def twin_document(calibration: Calibration) -> dict[str, Any]:
    source, known = calibration.about["bench"], calibration.stages[0]
    if not known.design.has_panels:
        raise Refusal("a twin needs a whole calibration. For a valve alone, use its curve: see docs/valve.md")
    # The keys that every driver of a kind has describe the device; the others only say how to reach it.
    devices = {
        role: {"driver": "sim"}
        | {key: table[key] for key in ROLES[role].Settings.model_fields if key in table and key != "settle_s"}
        for role, table in source["devices"].items()
    }
    for role, panel in known.spots.panels.items():
        devices[role] |= {"height": int(panel.shape[0]), "width": int(panel.shape[1])}
        devices[role]["settle_s"] = round(max(0.5, 1.5 * known.timing.settle_s), 2)
    for role in known.spots.eyes:
        if known.raw["dark"][f"{role}.short_s"] == known.raw["dark"][f"{role}.long_s"]:
            devices[role]["exposure_s"] = float(known.raw["dark"][f"{role}.short_s"])
    simulation = {
        "seed": 0,
        "panels": _panels(known),
        "alignment": {
            "max_shift_px": min(float(np.abs(known.geometry.shift_px).max()), 6.0),
            "max_rotation_deg": min(abs(known.geometry.rotation_deg), 0.1),
        },
        "lenslets": {
            "leakage": _share(known.leakage.typical),
            "dead": known.design.rows * known.design.columns - int(known.cells.usable.sum()),
        },
        "cameras": _cameras(known),
    }
    if known.design.has_valve:
        simulation |= _valve(known)
        if known.design.roles.valve in devices:
            devices[known.design.roles.valve] |= {
                "drive_vrms": known.valve.drive_vrms,
                "drive_hz": known.valve.drive_hz,
            }
    return {
        "format": source["format"],
        "name": f"{source['name']} twin",
        "lenslets": source["lenslets"],
        "devices": devices,
        "calibration": source.get("calibration", {}),
        "simulation": _rounded(simulation),
    }


def _share(neighbour_over_own: float) -> float:
    return min(max(neighbour_over_own / (1 + 4 * neighbour_over_own), 0.0), 0.2)


def _open_share(known: StageCalibration) -> float:
    """The share of a lenslet that its cells cover."""
    design = known.design
    return design.cells * ((design.cell_px - 2 * design.guard_px) / design.pitch_px) ** 2


def _panels(known: StageCalibration) -> dict[str, Any]:
    timing, gains = known.timing, known.cells.gains[known.cells.usable][:, known.cells.live]
    panels: dict[str, Any] = {
        "gain_rms": min(
            spread(gains / gains.mean(axis=1, keepdims=True)) / len(known.spots.panels) ** 0.5, 0.2
        ),
        "ripple": min(2**0.5 * known.cameras.ripple_rms, 0.5) * bool(known.cameras.period_s),
    }
    if timing.settle_s:
        panels |= {
            "latency_refreshes": 60 * timing.latency_s,
            "rise_s": timing.rise_s,
            "fall_s": timing.fall_s,
        }
    contrasts = panel_contrasts(known)
    for role, curve in known.grey.curves.items():
        floor = 1 / contrasts[role] if contrasts else 0.0
        transmission = np.maximum(floor + (1 - floor) * curve, floor / 2 if contrasts else -1)
        panels[f"{role.removesuffix('_panel')}_curve"] = {"x": list(range(256)), "y": [transmission.tolist()]}
    return panels


def _cameras(known: StageCalibration) -> dict[str, Any]:
    """The simulator places spots itself, so the sensor is no smaller than they need."""
    role, reference = known.design.probe_role, CameraPhysics()
    eye, darkness = known.spots.eyes[role], known.dark.cameras[role]
    sigma_px = max(eye.radius_px / 3, 0.5)
    least = 6.5 * sigma_px * (np.array([known.design.rows, known.design.columns]) + 3)
    height, width = np.maximum(eye.shape, np.ceil(least)).astype(int).tolist()
    fill_s = reference.fill_s
    if known.design.has_sum_camera and not known.design.coherent:
        fill_s = _open_share(known) / float(np.max(known.cells.gains.sum(axis=1) / eye.capacity))
    return {
        "width": width,
        "height": height,
        "bits": min(max(eye.full_scale.bit_length(), 8), 16),
        "black_level": min(darkness.black / eye.full_scale, 0.4),
        "hot_pixel_share": min(len(darkness.hot) / int(eye.shape.prod()), 0.01),
        "spot_sigma_px": sigma_px,
        "fill_s": fill_s,
    }


def _valve(known: StageCalibration) -> dict[str, Any]:
    valve, curves = known.valve, known.valve.curves
    # The table runs on to where the references sit, flat as the calibration found it.
    sums = np.r_[np.linspace(0, curves.sums[-1], CURVE_POINTS), 1.4 * curves.sums[-1]]
    outputs = np.r_[np.interp(sums[:-1], curves.sums, curves.nominal), 1.0]
    if curves.inverting:
        outputs = 1 + outputs[0] - outputs
    slope = float(np.interp(THRESHOLD_SUM, curves.sums, np.gradient(curves.nominal, curves.sums))) / float(
        np.ptp(curves.nominal)
    )
    physics = {
        "best_vrms": valve.drive_vrms or 5.0,
        "best_hz": valve.drive_hz or 1000.0,
        "sensitivity_rms": min(spread(curves.light_per_sum[curves.usable]), 0.3),
        "read_gain_rms": min(spread(curves.gain[curves.usable]), 0.3),
        "hysteresis": min(curves.hysteresis / (2 * THRESHOLD_SUM * slope), 0.4),
        "leakage": _share(valve.leakage.typical),
        "curve": {"x": sums.tolist(), "y": [outputs.tolist()]},
    }
    if valve.rise_s:
        physics["time_constant_s"] = valve.rise_s / float(np.log(9))
    sums_per_mw = (known.cells.gains.sum(axis=1) / curves.light_per_sum)[curves.usable] / _open_share(known)
    return {"valve": physics, "sources": {"sum_per_mw": float(np.quantile(sums_per_mw, 0.9))}}


def _rounded(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _rounded(part) for key, part in value.items()}
    if isinstance(value, list):
        return [_rounded(part) for part in value]
    return float(f"{value:.5g}") if isinstance(value, float) else value
