"""Where the input panel's image falls: patches are opened under each neuron, and found on that panel."""

from dataclasses import dataclass

import numpy as np

from labctl_calibration.context import CalibrationContext
from labctl_calibration.fitting.cell_layout import label_squares, on_panel
from labctl_calibration.fitting.plane_maps import fit_plane_map
from labctl_calibration.probes import Probe
from labctl_calibration.steps.geometry.gratings import (
    Gratings,
    Phasors,
    coarse_positions_px,
    nearest_position_px,
)
from labctl_calibration.steps.geometry.neurons import NeuronLattice
from labctl_drivers.arrays import Flags, Floats
from labctl_drivers.devices import PanelImage
from labctl_drivers.errors import DeviceFault
from labctl_drivers.scenes import Scene

PATCHES = 3
LARGEST_PATCH_PX = 20
WORST_MISFIT_PX = 2.0


@dataclass(frozen=True, eq=False)
class PatchPairs:
    """(patches, neurons, 2): the same points on both panels."""

    weight_px: Floats
    input_px: Floats
    seen: Flags


def _patches(lattice: NeuronLattice) -> tuple[Floats, int]:
    """(patches, neurons, 2) offsets, round a triangle or along a strip; and the side of a patch."""
    area_px = abs(float(np.linalg.det(lattice.basis_px)))
    side_px = max(round(min(0.6 * lattice.pitch_px, 0.25 * area_px**0.5, LARGEST_PATCH_PX)), 2)
    if np.linalg.norm(lattice.basis_px[1]) > 3 * lattice.pitch_px:
        shares = np.add.outer(np.linspace(-0.3, 0.3, PATCHES), 0.14 * (lattice.grid[:, 0] % 2 - 0.5))
        # Patches on one line would fit shared inputs and own ones alike.
        zigzag_px = np.outer(0.12 * (-1) ** np.arange(PATCHES), lattice.basis_px[0])
        return shares[..., None] * lattice.basis_px[1] + zigzag_px[:, None], side_px
    angles = 2 * np.pi * np.arange(PATCHES) / PATCHES + 0.3
    offsets_px = 0.26 * lattice.pitch_px * np.column_stack([np.sin(angles), np.cos(angles)])
    return offsets_px[:, None] + np.zeros_like(lattice.centres_px), side_px


def find_patches(
    context: CalibrationContext, probe: Probe, lattice: NeuronLattice, log: list[Floats]
) -> PatchPairs:
    weight, role = context.devices.panels
    shape, levels = context.panel(weight).shape, context.calibration.panels[weight]
    offsets_px, side_px = _patches(lattice)
    corners_px = np.rint(lattice.centres_px + offsets_px - side_px / 2).astype(int)
    drawn = np.array(
        [on_panel(shape, corners[:, None], side_px) & lattice.distinct for corners in corners_px]
    )
    openings = [
        label_squares(shape, corners[:, None], side_px, which) > 0
        for corners, which in zip(corners_px, drawn, strict=True)
    ]
    images = [
        context.uniform(weight, np.where(each, levels.bright, levels.dark))
        for each in [*openings, np.zeros(shape, bool)]
    ]
    probe.range_on(context.open_scene().then(Scene({weight: images[0]})))
    probe.scale_dose(0.8)

    def through(image: PanelImage) -> Gratings:
        return Gratings(
            context, probe, role, lambda wave: Scene({weight: image, role: context.picture(role, wave)}), log
        )

    def phasors(period_px: float | None) -> Phasors:
        """Of the patches alone: what passes the dark weights around them is taken off."""
        *lit, dark = (through(image).both_axes(period_px) for image in images)
        return np.array(lit) - dark

    coarse = phasors(None)
    strengths = np.abs(coarse).min(axis=2)
    seen = drawn & (strengths > 0.45 * np.quantile(strengths, 0.9))
    pairs = PatchPairs(corners_px + side_px / 2, coarse_positions_px(coarse, context.panel(role).shape), seen)
    _require_stated_path(context, lattice, pairs)
    rough = fit_plane_map(*local_points(context.devices.inputs, lattice.centres_px, pairs), most_degree=1)
    patch_there_px = side_px * abs(np.linalg.det(rough.matrix)) ** 0.5
    period_px = max(4 * patch_there_px, 6 * rough.misfit + 0.08 * np.ptp(pairs.input_px[seen], axis=0).max())
    return PatchPairs(
        pairs.weight_px, nearest_position_px(phasors(period_px), period_px, pairs.input_px), seen
    )


def local_points(path: str, centres_px: Floats, pairs: PatchPairs) -> tuple[Floats, Floats]:
    """The pairs that were seen. Shared inputs are alike under every neuron, and count from its middle."""
    weight_px = pairs.weight_px - (centres_px if path == "shared" else 0)
    return weight_px[pairs.seen], pairs.input_px[pairs.seen]


def _require_stated_path(context: CalibrationContext, lattice: NeuronLattice, pairs: PatchPairs) -> None:
    if pairs.seen.sum() < 4 * PATCHES:
        raise DeviceFault(
            "hardly any neuron sees input_panel through weight_panel. Check with `labctl align` that the "
            "one is imaged on the other"
        )
    misfits = {}
    for path in ("own", "shared"):
        points_px, images_px = local_points(path, lattice.centres_px, pairs)
        misfits[path] = fit_plane_map(points_px, images_px, most_degree=1).misfit
    if (found := min(misfits, key=misfits.__getitem__)) != context.devices.inputs:
        what = "all neurons see the same part" if found == "shared" else "each neuron sees a part of its own"
        raise DeviceFault(f'{what} of input_panel: set optics.inputs = "{found}" in the bench file')
