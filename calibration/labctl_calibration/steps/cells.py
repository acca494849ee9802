"""The gain of every cell, and the light that dark cells pass. One calibration serves every fan-in."""

import numpy as np

from labctl_calibration.design import Design
from labctl_calibration.desk import Desk
from labctl_calibration.probes import cell_groups, light_probe
from labctl_calibration.results import Cells, Raw, StageCalibration
from labctl_calibration.steps.leakage import own_light
from labctl_drivers.arrays import Flags, Floats, Ints
from labctl_drivers.errors import DeviceFault

TOTAL_FRAMES = 12


def checkerboard(design: Design) -> Flags:
    return np.asarray(np.indices((design.cell_rows, design.cell_columns)).sum(axis=0).ravel() % 2 == 0)


def _lit_inputs(design: Design) -> Flags:
    """(cells, cells): the inputs that are lit while each cell is measured: it and its neighbours."""
    places = np.indices((design.cell_rows, design.cell_columns)).reshape(2, -1).T
    return np.asarray((np.abs(places[:, None] - places).max(axis=2) <= 1) | (not design.has_input_panel))


def measure(desk: Desk) -> Raw:
    """One cell of each lenslet in a frame, with the exposure raised to match."""
    probe, design = light_probe(desk), desk.design
    singles = list(zip(np.eye(design.cells, dtype=bool), _lit_inputs(design), strict=True))
    probe.range_on(desk.cell_scene(*singles[design.cells // 2]))
    probe.dose = max(0.9 * probe.dose, probe.dose_range[0])
    raw = {"single": np.array([probe.read(desk.cell_scene(*lit)) for lit in singles])}
    patterns: dict[str, tuple[Flags | bool, Flags | bool]] = {"neither": (False, False)}
    if design.has_input_panel or design.copied:
        patterns |= {"inputs_only": (False, True), "weights_only": (True, False)}
    if design.has_input_panel:
        patterns["opposed"] = (checkerboard(design), ~checkerboard(design))
    for name, lit in patterns.items():
        probe.range_on(desk.cell_scene(*lit))
        raw[name] = probe.mean(desk.cell_scene(*lit), 2)
    groups = cell_groups(desk, probe)
    raw["groups"] = np.array(
        [probe.mean(desk.cell_scene(lit), max(TOTAL_FRAMES // len(groups), 2)) for lit in groups]
    )
    return raw


def fit(raw: Raw, known: StageCalibration) -> Cells:
    design = known.design
    light = {name: own_light(readings, known) for name, readings in raw.items()}
    # On a coherent bench the floors have signs that intensities do not show. They are small, and left out.
    counted = 0.0 if design.coherent else 1.0
    floor = counted * light["neither"]
    inputs_only = counted * (light.get("inputs_only", floor) - floor)
    weights_only = counted * (light.get("weights_only", floor) - floor)
    total = (light["groups"] - floor - inputs_only).sum(axis=0) - weights_only
    total = np.maximum(total, 1e-6 * total.max())

    gains = (
        np.maximum(light["single"] - floor - _lit_inputs(design).mean(axis=1)[:, None] * inputs_only, 0).T
        + 1e-9 * total[:, None]
    )
    gains *= (total / gains.sum(axis=1))[:, None]
    shares = np.median(gains / total[:, None], axis=0)
    live = np.flatnonzero(shares > 0.4 * np.median(shares))
    evenness = gains[:, live].min(axis=1) / np.median(gains[:, live], axis=1)
    usable = (evenness > 0.5 * np.median(evenness)) & (np.abs(np.log(total / np.median(total))) < np.log(3))
    for role in design.panel_roles:
        usable &= known.layout(role).on_panel.reshape(len(usable), -1).all(axis=1)
    if usable.sum() <= design.reference_count:
        raise DeviceFault(
            f"only {usable.sum()} lenslets are usable: check the focus and the alignment with `labctl align`"
        )
    crossed = counted * (light.get("opposed", floor) - floor - (inputs_only + weights_only) / 2)
    misalignment = crossed / total * design.has_input_panel
    references = choose_references(known, usable)
    return Cells(
        gains, weights_only / total, inputs_only / total, floor, misalignment, live, usable, references
    )


def choose_references(known: StageCalibration, usable: Flags) -> Ints:
    """Along an edge, which has few neighbours; in odd rows and columns, which a cascade leaves free."""
    grid, count = known.geometry.grid, known.design.reference_count
    cost: Floats = np.where(usable, 0.0, np.inf) + 1000 * (grid % 2 == 0).sum(axis=1) - 100 * grid[:, 0]
    chosen: list[int] = []
    for column in np.linspace(0, grid[:, 1].max(), count):
        chosen.append(int(np.argmin(cost + np.abs(grid[:, 1] - column))))
        cost[chosen[-1]] = np.inf
    return np.array(chosen)
