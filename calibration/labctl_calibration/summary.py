"""A calibration's findings as plain numbers, and its valve curves as a table."""

import csv
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from labctl_calibration.results import StageCalibration
from labctl_calibration.valve_curves import THRESHOLD_SUM
from labctl_drivers.arrays import Floats
from labctl_drivers.errors import Refusal


def light_unit(known: StageCalibration) -> tuple[float, str]:
    """A factor from the calibration's light to the most physical unit that the bench can measure."""
    if known.valve.uw_cm2_per_light:
        return known.valve.uw_cm2_per_light, "µW/cm²"
    if not known.design.has_panels:
        return 1.0, "mW at the source"
    return 1 / float(np.median(known.cells.gains.sum(axis=1))), "mW through a fully lit lenslet"


def panel_contrasts(known: StageCalibration) -> dict[str, float]:
    """Bright over dark. The weight panel's dark rim is taken out of its figure."""
    cells, design = known.cells, known.design
    if design.coherent or design.copied:
        return {}
    open_share = ((design.cell_px - 2 * design.guard_px) / design.cell_px) ** 2
    if design.has_input_panel:
        floors = [np.median(cells.input_floor) * open_share, np.median(cells.weight_floor)]
    else:
        floors = [
            np.median(cells.floor / cells.gains.sum(axis=1))
            * design.cells
            * (design.cell_px / design.pitch_px) ** 2
        ]
    return {
        role: 1 + 1 / max(float(floor), 1e-6) for role, floor in zip(design.panel_roles, floors, strict=True)
    }


def spread(values: Floats) -> float:
    return float(np.std(values) / abs(np.mean(values)))


def describe(stages: Sequence[StageCalibration]) -> dict[str, Any]:
    figures = _stage_figures(stages[0])
    return figures | ({"second_stage": _stage_figures(stages[1])} if len(stages) > 1 else {})


def _stage_figures(known: StageCalibration) -> dict[str, Any]:
    figures: dict[str, Any] = {}
    if known.design.has_panels:
        working = known.valve.curves.usable.copy() if known.design.has_valve else known.cells.usable.copy()
        working[known.references] = True
        figures["optics"] = {
            "lenslets": known.design.rows * known.design.columns,
            "usable_lenslets": int(working.sum()),
            "cells": len(known.cells.live),
            "contrast": panel_contrasts(known),
            "leakage_percent": 100 * known.leakage.typical,
            "superposition_error_percent": 100 * known.leakage.superposition_error,
            "shift_px": known.geometry.shift_px.tolist(),
            "rotation_deg": known.geometry.rotation_deg,
            "latency_s": known.timing.latency_s,
            "rise_s": known.timing.rise_s,
            "fall_s": known.timing.fall_s,
            "settle_s": known.timing.settle_s,
            "ripple_percent": 100 * known.cameras.ripple_rms,
            "whole_period_exposures": bool(known.cameras.period_s),
            "warm_up_s": known.warmup.wait_s,
            "hot_pixels": {role: len(camera.hot) for role, camera in known.dark.cameras.items()},
        }
    if known.design.has_valve:
        figures["valve"] = _valve_figures(known)
    return figures


def _valve_figures(known: StageCalibration) -> dict[str, Any]:
    valve, curves = known.valve, known.valve.curves
    factor, unit = light_unit(known)
    thresholds = THRESHOLD_SUM * curves.light_per_sum[curves.usable] * factor
    slope = float(np.interp(THRESHOLD_SUM, curves.sums, np.gradient(curves.nominal, curves.sums)))
    return {
        "drive_vrms": valve.drive_vrms,
        "drive_hz": valve.drive_hz,
        "drives_tried": len(known.drive.span) if known.has("drive") else 0,
        "light_unit": unit,
        "threshold": float(np.median(thresholds)),
        "gain": slope * THRESHOLD_SUM / float(np.median(thresholds)),
        "dark_level": float(curves.nominal[0]),
        "contrast": 1 / max(float(curves.nominal[0]), 1e-6),
        "inverting": curves.inverting,
        "threshold_spread_percent": 100 * spread(thresholds),
        "output_spread_percent": 100 * spread(curves.gain[curves.usable]),
        "hysteresis_percent": 100 * curves.hysteresis,
        "leakage_percent": 100 * valve.leakage.typical,
        "rise_s": valve.rise_s,
        "decay_s": valve.decay_s,
        "settle_s": valve.settle_s,
        "recovery_s": valve.recovery_s,
    }


def export_valve_curves(stages: Sequence[StageCalibration], path: Path) -> None:
    """One row for each reading. Spots are numbered as the valve camera found them."""
    if not stages[0].design.has_valve:
        raise Refusal("this calibration has no valve curves to export")
    with path.open("x", newline="", encoding="utf-8-sig") as file:
        table = csv.writer(file)
        table.writerow(
            ["stage", "step", "drive_vrms", "drive_hz", "direction", "spot", "write_light", "unit", "output"]
        )
        for stage, known in enumerate(stages, 1):
            (factor, unit), raw = light_unit(known), known.raw["valve"]
            lenslets = np.flatnonzero(known.valve.curves.usable)
            spots = known.valve.spots[lenslets]
            sweeps = [("valve", raw["drive"], raw["light"][:, lenslets], raw["up"], raw["down"])]
            if drives := known.raw.get("drive"):
                light = np.broadcast_to(drives["light"][:, None], (len(drives["light"]), len(spots)))
                sweeps += [
                    ("drive", drive, light, up, down)
                    for drive, up, down in zip(drives["drives"], drives["up"], drives["down"], strict=True)
                ]
            for step, drive, light, *both in sweeps:
                for direction, outputs in zip(("up", "down"), both, strict=True):
                    table.writerows(
                        [stage, step, *drive, direction, spot + 1, f"{x * factor:.6g}", unit, f"{y:.6g}"]
                        for column, spot in enumerate(spots)
                        if spot < outputs.shape[1]
                        for x, y in zip(light[:, column], outputs[:, spot], strict=True)
                    )
