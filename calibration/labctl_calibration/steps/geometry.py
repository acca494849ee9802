"""Which lenslet lights each spot, and where it lies on each panel.

A lenslet's light follows a travelling sine grating with a phase that gives its position: a grating wider
than the panel gives it roughly, and one of two lenslet pitches to a tenth of a pixel.
"""

import math

import numpy as np

from labctl_calibration.desk import Desk
from labctl_calibration.probes import light_probe
from labctl_calibration.results import Geometry, Raw, StageCalibration
from labctl_drivers.arrays import Flags, Floats, Ints
from labctl_drivers.errors import DeviceFault

PHASES = 8
COARSE_PERIOD_PANELS = 1.25
PITCH_TOLERANCE = 0.02


def _periods_px(size_px: int, pitch_px: float) -> tuple[float, float]:
    return COARSE_PERIOD_PANELS * size_px, 2 * pitch_px


def measure(desk: Desk) -> Raw:
    probe, raw = light_probe(desk), {}
    probe.range_on(desk.open_scene())
    for role, panel in desk.known.spots.panels.items():
        readings = []
        for axis, size_px in enumerate(panel.shape):
            centres_px = np.expand_dims(np.arange(size_px) + 0.5, 1 - axis)
            for period_px in _periods_px(size_px, desk.design.pitch_px):
                for phase in range(PHASES):
                    wave = 0.5 + 0.5 * np.cos(2 * np.pi * (centres_px / period_px - phase / PHASES))
                    levels = np.rint(panel.dark + wave * (panel.bright - panel.dark))
                    readings.append(probe.read(desk.open_scene({role: levels})))
        raw[role] = np.reshape(readings, (2, 2, PHASES, -1))
    return raw


def _positions_px(readings: Floats, shape: Ints, pitch_px: float) -> Floats:
    """(spots, 2), from the panel's corner."""
    turns = np.angle(np.exp(2j * np.pi * np.arange(PHASES) / PHASES) @ readings) / (2 * np.pi)
    positions = []
    for (coarse, fine), size_px in zip(turns, shape, strict=True):
        coarse_px, fine_px = _periods_px(int(size_px), pitch_px)
        margin_px = (coarse_px - size_px) / 2
        rough_px = (coarse * coarse_px + margin_px) % coarse_px - margin_px
        positions.append((fine + np.rint(rough_px / fine_px - fine)) * fine_px)
    return np.column_stack(positions)


def _lattice(grid: Floats, positions_px: Floats, good: Flags) -> tuple[Floats, Flags]:
    """The affine map (3, 2) from rows and columns to pixels, and the spots that agree with it."""
    terms = np.column_stack([grid, np.ones(len(grid))])
    for _ in range(3):
        affine = np.linalg.lstsq(terms[good], positions_px[good])[0]
        misfit_px = np.linalg.norm(terms @ affine - positions_px, axis=1)
        good = misfit_px <= max(4 * np.median(misfit_px), 2.0)
    return affine, good


def fit(raw: Raw, known: StageCalibration) -> Geometry:
    design = known.design
    weight, pitch_px = design.roles.weight_panel, design.pitch_px
    positions = {role: _positions_px(raw[role], known.spots.panels[role].shape, pitch_px) for role in raw}
    phasors = np.exp(2j * np.pi * positions[weight] / pitch_px).mean(axis=0)
    grid = np.rint(positions[weight] / pitch_px - np.angle(phasors) / (2 * np.pi)).astype(int)
    grid -= grid.min(axis=0)
    rows, columns = grid.max(axis=0) + 1
    if np.abs(phasors).min() < 0.6 or len(np.unique(grid, axis=0)) < len(grid) or min(rows, columns) < 2:
        raise DeviceFault(
            f"the lenslets do not lie on a square grid of {pitch_px:g} px on {weight}: "
            "check lenslets.pitch_px, and that the array is square to the panel"
        )
    if rows > design.rows or columns > design.columns:
        raise DeviceFault(
            f"{design.probe_role} sees {columns}×{rows} lenslets, "
            f"but the bench file says {design.columns}×{design.rows}"
        )
    tile_px = design.cell_px * np.array([design.cell_rows, design.cell_columns])
    affines, corners_px, mirrored = {}, {}, {}
    rounding_px = np.zeros(2)
    for role in design.panel_roles:
        affines[role], _ = _lattice(grid, positions[role], np.ones(len(grid), bool))
        steps = np.diag(affines[role]) / pitch_px
        if np.abs(np.abs(steps) - 1).max() > PITCH_TOLERANCE:
            raise DeviceFault(
                f"a lenslet spans {abs(steps[1]) * pitch_px:.1f} × {abs(steps[0]) * pitch_px:.1f} px of "
                f"{role}, "
                f"not {pitch_px:g}: check lenslets.pitch_px, and image the panels on each other at 1:1"
            )
        mirrored[role] = steps < 0
        exact_px = np.column_stack([grid, np.ones(len(grid))]) @ affines[role] - tile_px / 2
        if design.copied:  # the neurons are the even spots, so an even count puts their middle off centre
            exact_px -= design.cell_px / 4 * (1 - np.array([design.rows, design.columns]) % 2)
        # The input cells follow the weight cells to wherever rounding put those.
        corners_px[role] = np.rint(exact_px + rounding_px * np.sign(steps)).astype(int)
        rounding_px = corners_px[role] - exact_px
    first, last = affines[weight], affines[design.panel_roles[-1]]
    middle = np.append(grid.mean(axis=0), 1)
    rotation_deg = math.degrees(math.atan(last[1, 0] / last[1, 1]) - math.atan(first[1, 0] / first[1, 1]))
    return Geometry(grid, corners_px, mirrored, middle @ (first - last), rotation_deg)
