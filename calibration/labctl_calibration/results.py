"""What each step of a calibration finds.

Light is in the probe's units: with a sum camera, counts a second. Gains and floors are per mW of write light.
"""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labctl_calibration.design import Design
from labctl_calibration.layout import GreyTable, Layout
from labctl_calibration.readout import Eye
from labctl_drivers.arrays import Flags, Floats, Ints

Raw = dict[str, NDArray[Any]]


@dataclass(frozen=True, eq=False)
class Darkness:
    black: float
    noise: float
    hot: Ints


@dataclass(frozen=True, eq=False)
class Dark:
    cameras: dict[str, Darkness]


@dataclass(frozen=True, eq=False)
class PanelLevels:
    shape: Ints
    dark: int
    bright: int


@dataclass(frozen=True, eq=False)
class Spots:
    panels: dict[str, PanelLevels]
    eyes: dict[str, Eye]
    read_mw: float
    read_exposure_s: float
    """The valve camera's setting, at which the brightest valve spot fits."""


@dataclass(frozen=True, eq=False)
class ValveMeter:
    """On a bench with no sum camera: each valve spot's output, (powers, spots), against write power."""

    powers_mw: Floats
    outputs: Floats


@dataclass(frozen=True, eq=False)
class WarmUp:
    wait_s: float


@dataclass(frozen=True, eq=False)
class Cameras:
    gamma: dict[str, float]
    ripple_rms: float
    period_s: float
    """Sum-camera exposures are multiples of this. 0 if the panels do not ripple."""


@dataclass(frozen=True, eq=False)
class Timing:
    latency_s: float
    rise_s: float
    fall_s: float
    """Time constants, of the slower panel."""
    settle_s: float


@dataclass(frozen=True, eq=False)
class Geometry:
    grid: Ints
    """The row and column of the lenslet behind each of the probe's spots."""
    corners_px: dict[str, Ints]
    mirrored: dict[str, Flags]
    shift_px: Floats
    rotation_deg: float
    """Of the input panel against the weight panel."""


@dataclass(frozen=True, eq=False)
class PowerLadder:
    set_mw: Floats
    actual_mw: Floats


@dataclass(frozen=True, eq=False)
class Leakage:
    matrix: Floats
    """The share of each column's own reading that shows in each other spot."""
    superposition_error: float = 0.0

    @cached_property
    def inverse(self) -> Floats:
        return np.asarray(np.linalg.inv(np.eye(len(self.matrix)) + self.matrix))

    def unmix(self, readings: Floats) -> Floats:
        return readings @ self.inverse.T

    @property
    def typical(self) -> float:
        """Into one nearest neighbour."""
        return float(np.median(np.sort(self.matrix, axis=0)[-2:])) if len(self.matrix) > 1 else 0.0


@dataclass(frozen=True, eq=False)
class Cells:
    """A lenslet gathers Σ gain·(w·a + weight_floor·w + input_floor·a) + floor, over its cells."""

    gains: Floats
    weight_floor: Floats
    input_floor: Floats
    floor: Floats
    misalignment: Floats
    """The share of light that passes when the panels show opposite checkerboards."""
    live: Ints
    usable: Flags
    references: Ints


@dataclass(frozen=True, eq=False)
class Grey:
    curves: dict[str, Floats]
    """Transmission at each level: 0 at the panel's dark level, and 1 at its bright level."""


@dataclass(frozen=True, eq=False)
class Bias:
    amplitudes: Floats


@dataclass(frozen=True, eq=False)
class ValveCurves:
    """Spot j gives offset_j + gain_j · nominal(light / light_per_sum_j)."""

    sums: Floats
    nominal: Floats
    """Rises from the dark level to 1, also if the valve inverts: then `gain` is negative."""
    light_per_sum: Floats
    gain: Floats
    offset: Floats
    usable: Flags
    hysteresis: float
    """The widest gap between the upward and the downward curve, as a share of the span."""
    residual_rms: float

    @cached_property
    def inverting(self) -> bool:
        return bool(np.median(self.gain) < 0)


@dataclass(frozen=True, eq=False)
class Valve:
    drive_vrms: float
    drive_hz: float
    curves: ValveCurves
    spots: Ints
    """The valve camera's spot for each lenslet."""
    leakage: Leakage
    references: Ints
    reference_light: float
    reference_outputs: Floats
    rise_s: float
    decay_s: float
    """From 10% to 90% of a step, the panels' response included."""
    settle_s: float
    recovery_s: float
    uw_cm2_per_light: float
    """0 on a bench with no power meter."""


@dataclass(frozen=True, eq=False)
class Drive:
    """One entry for each drive that was tried."""

    drive_vrms: Floats
    drive_hz: Floats
    threshold: Floats
    span: Floats
    contrast: Floats
    hysteresis: Floats
    best: int


@dataclass(eq=False)
class StageCalibration:
    """Each step sets the attribute of its name, and keeps its measurements in `raw`."""

    design: Design
    raw: dict[str, Raw] = field(default_factory=dict)
    dark: Dark = field(init=False)
    spots: Spots = field(init=False)
    meter: ValveMeter = field(init=False)
    warmup: WarmUp = field(init=False)
    cameras: Cameras = field(init=False)
    timing: Timing = field(init=False)
    geometry: Geometry = field(init=False)
    power: PowerLadder = field(init=False)
    leakage: Leakage = field(init=False)
    cells: Cells = field(init=False)
    grey: Grey = field(init=False)
    bias: Bias = field(init=False)
    drive: Drive = field(init=False)
    valve: Valve = field(init=False)

    def has(self, step: str) -> bool:
        return step in vars(self)

    @property
    def references(self) -> Ints:
        """The lenslets that follow the sources. With a valve, their spots on it must work too."""
        return self.valve.references if self.design.has_valve else self.cells.references

    def layout(self, role: str) -> Layout:
        design, panel = self.design, self.spots.panels[role]
        corners_px, cell_grid = self.geometry.corners_px[role], (design.cell_rows, design.cell_columns)
        if design.copied:  # its cells need not lie a whole number of pixels apart, so each is a tile
            offsets_px = np.indices(cell_grid).reshape(2, -1).T * design.cell_px + design.cell_px % 1 / 2
            corners_px, cell_grid = (
                np.rint(corners_px[:, None] + offsets_px).astype(int).reshape(-1, 2),
                (1, 1),
            )
        (height, width), (flip_y, flip_x) = panel.shape.tolist(), self.geometry.mirrored[role].tolist()
        guard_px = design.guard_px if role == design.roles.weight_panel else 0
        return Layout(
            (height, width),
            corners_px,
            cell_grid,
            int(design.cell_px),
            panel.dark,
            guard_px,
            (flip_y, flip_x),
        )

    def grey_table(self, role: str) -> GreyTable:
        """Along the branch from the dark level to the bright; on a coherent bench, through dark to −1."""
        panel, curve = self.spots.panels[role], self.grey.curves[role]
        step = 1 if panel.bright > panel.dark else -1
        first = int(curve.argmin()) if self.design.coherent else panel.dark
        levels = np.arange(first, panel.bright + step, step)
        return GreyTable(levels.astype(float), np.maximum.accumulate(curve[levels]), self.design.coherent)
