"""The gain of every cell, and the light that dark cells pass. One calibration serves every fan-in."""

import numpy as np

from labctl_calibration.context import CalibrationContext
from labctl_calibration.model.calibration import Raw, StageCalibration
from labctl_calibration.model.light import CellLight
from labctl_calibration.probes import CameraProbe, cell_groups, light_probe
from labctl_drivers.arrays import Flags, Floats, Ints
from labctl_drivers.errors import DeviceFault

TOTAL_FRAMES = 12
LIVE_SHARE = 0.6
"""A cell that typically passes less than this share of the median lies outside the aperture."""
LIVE_SPOT_SHARE = 0.35
"""The same for the spots of a valve, which differ more, and are too few to spare."""
LEAST_EVENNESS = 0.3


def _lit_inputs(calibration: StageCalibration) -> Flags:
    """(cells, cells): the inputs that are lit while each cell is measured.

    Behind a narrow guard a cell sees some of its neighbours' inputs, so they are lit too. Behind a wide one
    it does not, and their light through the dark guards would be as much as its own.
    """
    cell_map = calibration.geometry.cell_map
    lit = cell_map.touching if cell_map.guard_px <= 1 else np.eye(cell_map.shape[1], dtype=bool)
    return lit | (len(calibration.devices.panels) == 1)


def measure(context: CalibrationContext) -> Raw:
    """One cell of each neuron in a frame, with the exposure raised to match."""
    probe, calibration = light_probe(context), context.calibration
    neurons, cells = calibration.geometry.cell_map.shape
    singles = list(zip(np.eye(cells, dtype=bool), _lit_inputs(calibration), strict=True))
    probe.range_on(context.cell_scene(*singles[cells // 2]))
    probe.scale_dose(0.9)
    raw = {"single": probe.read_all(context.cell_scene(*lit) for lit in singles)}
    patterns = {"neither": (False, False)}
    if context.devices.inputs != "host":
        patterns |= {"inputs_only": (False, True), "weights_only": (True, False)}
    for name, lit in patterns.items():
        probe.range_on(context.cell_scene(*lit))
        raw[name] = probe.mean(context.cell_scene(*lit), 2)
    groups = cell_groups(context, probe)
    raw["groups"] = np.array(
        [probe.mean(context.cell_scene(lit), max(TOTAL_FRAMES // len(groups), 2)) for lit in groups]
    )
    raw["capacity"] = np.ones(neurons)
    if isinstance(probe, CameraProbe) and probe.reader:
        share = (
            groups[-1].mean() if context.devices.summing == "camera" else 1
        )  # an image's peak is one cell's
        raw["capacity"] = probe.reader.capacity(probe.picture.image, probe.picture.exposure_s) / share
    return raw


def fit(raw: Raw, calibration: StageCalibration) -> CellLight:
    light = {name: calibration.own_light(readings) for name, readings in raw.items() if name != "capacity"}
    whole = calibration.geometry.cell_map.whole
    # On a coherent bench the floors have signs that intensities do not show. They are small, and left out.
    counted = 0.0 if calibration.devices.detection.signed else 1.0
    floor = counted * light["neither"]
    inputs_only = counted * (light.get("inputs_only", floor) - floor)
    weights_only = counted * (light.get("weights_only", floor) - floor)
    total = (light["groups"] - floor - inputs_only).sum(axis=0) - weights_only
    total = np.maximum(total, 1e-6 * total.max())

    # Each reading holds its cell's light, and what the lit inputs send through dark weights.
    singles, lit = light["single"] - floor, _lit_inputs(calibration)
    gains = singles - lit.mean(axis=1)[:, None] * inputs_only
    for _ in range(6 * (len(calibration.devices.panels) == 2)):
        shares = np.maximum(gains, 0) / np.maximum(gains, 1e-300).sum(axis=0)
        gains = (gains + singles - lit @ shares * inputs_only) / 2
    gains = np.maximum(gains, 0).T + 1e-9 * total[:, None]
    gains *= (total / gains.sum(axis=1))[:, None]
    shares = np.median((gains / total[:, None])[whole], axis=0)
    least = LIVE_SPOT_SHARE if calibration.devices.inputs == "valve" else LIVE_SHARE
    live = np.flatnonzero(shares > least * np.quantile(shares, 0.75))
    evenness = gains[:, live].min(axis=1) / np.median(gains[:, live], axis=1)
    usable = whole & (evenness > LEAST_EVENNESS * np.median(evenness[whole]))
    brightness = total / np.median(total[whole])
    usable &= (brightness > 1 / 3) & (brightness < 3)
    if usable.sum() <= calibration.devices.reference_count(int(usable.sum())):
        raise DeviceFault(
            f"only {usable.sum()} neurons are usable: check the focus and the alignment with `labctl align`"
        )
    references = choose_references(calibration, usable)
    return CellLight(
        gains, weights_only / total, inputs_only / total, floor, raw["capacity"], live, usable, references
    )


def choose_references(calibration: StageCalibration, usable: Flags) -> Ints:
    """Along an edge, which has few neighbours; in odd rows and columns, which a cascade leaves free."""
    grid, count = calibration.geometry.grid, calibration.devices.reference_count(len(usable))
    cost: Floats = np.where(usable, 0.0, np.inf) + 1000 * (grid % 2 == 0).sum(axis=1) - 100 * grid[:, 0]
    chosen: list[int] = []
    for column in np.linspace(0, grid[:, 1].max(), min(count, int(usable.sum()) - 1)):
        chosen.append(int(np.argmin(cost + np.abs(grid[:, 1] - column))))
        cost[chosen[-1]] = np.inf
    return np.array(chosen)
