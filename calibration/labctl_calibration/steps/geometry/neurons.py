"""Where the neurons lie on the weight panel: on a lattice of any shape and angle, or in strips."""

from dataclasses import dataclass, replace

import numpy as np

from labctl_calibration.context import CalibrationContext
from labctl_calibration.fitting.plane_maps import fit_plane_map
from labctl_calibration.fitting.spot_lattice import fit_lattice
from labctl_calibration.probes import Probe
from labctl_calibration.steps.geometry.gratings import (
    Gratings,
    coarse_positions_px,
    nearest_position_px,
    pixel_positions_px,
)
from labctl_drivers.arrays import Flags, Floats, Ints
from labctl_drivers.errors import DeviceFault
from labctl_drivers.scenes import Scene

FINE_PERIOD_PITCHES = 2.0
WORST_MISFIT_PITCHES = 0.08


@dataclass(frozen=True, eq=False)
class NeuronLattice:
    grid: Ints
    centres_px: Floats
    basis_px: Floats
    distinct: Flags
    """False for a spot that is only a fainter image of another's neuron."""

    @property
    def pitch_px(self) -> float:
        return float(np.linalg.norm(self.basis_px, axis=1).min())


def find_neurons(context: CalibrationContext, probe: Probe, log: list[Floats]) -> NeuronLattice:
    role = context.roles.weight_panel

    def scene_of(transmissions: Floats) -> Scene:
        return context.open_scene({role: context.picture(role, transmissions)})

    probe.range_on(context.open_scene())
    gratings = Gratings(context, probe, role, scene_of, log)
    coarse = gratings.both_axes()
    rough_px, strengths = coarse_positions_px(coarse, context.panel(role).shape), np.abs(coarse).max(axis=1)
    spots_px = context.calibration.spots.cameras[probe.role].regions.centres_px
    across, along = np.linalg.svd(spots_px - spots_px.mean(axis=0), compute_uv=False)[::-1]
    return (_strips if across < 0.05 * along else _lattice)(gratings, rough_px, strengths)


def _no_lattice(gratings: Gratings) -> DeviceFault:
    return DeviceFault(
        f"the spots on {gratings.probe.role} do not come from a regular array on {gratings.role}. "
        "Check with `labctl align` that the lenslets lie against the panel, or against its image."
        + gratings.context.devices.other_summing(gratings.probe.role)
    )


def _upright(basis_px: Floats) -> Floats:
    """The step nearest to the panel's rows comes second, and both point the way that pixels are counted."""
    first, second = basis_px
    steps = np.array([first, second, first + second, first - second])
    lengths = np.linalg.norm(steps, axis=1)
    steps = steps[(lengths < 1.1 * lengths.min()) | (np.arange(4) < 2)]
    slopes = np.abs(steps[:, 0]) / np.linalg.norm(steps, axis=1)
    down, across = steps[slopes.argmax()], steps[slopes.argmin()]
    if slopes.argmax() == slopes.argmin():
        down, across = basis_px
    return np.array([down * np.sign(down[0]), across * np.sign(across[1])])


def _distinct(grid: Ints, strengths: Floats) -> Flags:
    order = np.argsort(-strengths)
    return np.isin(np.arange(len(grid)), order[np.unique(grid[order], axis=0, return_index=True)[1]])


def _beam_slopes(positions_px: Floats, strengths: Floats, trusted: Flags) -> Floats:
    """(neurons, 2): the gradient of the light's logarithm, for a Gaussian beam."""
    y, x = (positions_px - positions_px.mean(axis=0)).T / 100
    terms = np.column_stack([np.ones_like(y), y, x, y * y, y * x, x * x])
    trusted = trusted & (strengths > 0.4 * np.median(strengths))
    if trusted.sum() < 2 * terms.shape[1]:
        return np.zeros_like(positions_px)
    _, by_y, by_x, yy, yx, xx = np.linalg.lstsq(terms[trusted], np.log(strengths[trusted]), rcond=1e-3)[0]
    return np.asarray(np.column_stack([by_y + 2 * yy * y + yx * x, by_x + yx * y + 2 * xx * x]) / 100)


def _lattice(gratings: Gratings, rough_px: Floats, strengths: Floats) -> NeuronLattice:
    """A lenslet that is only partly lit has its light off centre, so the brightest are trusted first."""
    bright = strengths >= np.quantile(strengths, 0.4 if len(strengths) >= 16 else 0)
    if not (found := fit_lattice(rough_px) or fit_lattice(rough_px[bright])):
        raise _no_lattice(gratings)
    period_px = FINE_PERIOD_PITCHES * float(np.linalg.norm(found.basis, axis=1).max())
    positions_px = nearest_position_px(gratings.both_axes(period_px), period_px, rough_px)
    basis_px = _upright((fit_lattice(positions_px[bright]) or found).basis)
    # The lattice grows from a bright neuron in the middle, so that an error in its steps cannot build up.
    distances = np.linalg.norm(positions_px - np.median(positions_px[bright], axis=0), axis=1)
    origin_px = positions_px[np.where(bright, distances, np.inf).argmin()]
    sites = (positions_px - origin_px) @ np.linalg.inv(basis_px)
    for reach in (2.5, 5, 10, 20, np.inf):
        near = np.abs(sites).max(axis=1) < reach
        to_sites = fit_plane_map(positions_px[near], 100 * np.rint(sites[near]), bright[near], most_degree=1)
        sites = to_sites(positions_px) / 100
    grid = np.rint(sites).astype(int)
    lattice = fit_plane_map(grid.astype(float), positions_px, bright)
    pitch_px = float(np.linalg.norm(lattice.matrix, axis=1).min())
    if not lattice.misfit < WORST_MISFIT_PITCHES * pitch_px:
        raise _no_lattice(gratings)
    # The beam's slope pulls each position towards the brighter side: by slope × (pitch/π)² at this period.
    positions_px -= (pitch_px / np.pi) ** 2 * _beam_slopes(positions_px, strengths, lattice.agrees)
    lattice = fit_plane_map(grid.astype(float), positions_px, lattice.agrees)
    return NeuronLattice(
        grid - grid.min(axis=0), lattice(grid.astype(float)), lattice.matrix, _distinct(grid, strengths)
    )


def _strips(gratings: Gratings, rough_px: Floats, strengths: Floats) -> NeuronLattice:
    """A strip's middle says nothing of its direction, so each half of it is found by itself."""
    shape, middle_px = gratings.context.panel(gratings.role).shape, np.median(rough_px, axis=0)
    sideways = np.linalg.svd(rough_px - rough_px.mean(axis=0))[2][1]
    is_first = pixel_positions_px(shape, sideways) < middle_px @ sideways
    halves = [
        replace(gratings, scene_of=lambda wave, half=half: gratings.scene_of(wave * half))  # type: ignore[misc]
        for half in (is_first, ~is_first)
    ]
    ends_px = np.array([coarse_positions_px(half.both_axes(), shape) for half in halves])
    along, normal = _directions(ends_px)
    pitch_px = float(np.median(np.diff(np.sort(rough_px @ normal))))
    if not pitch_px > 2:
        raise _no_lattice(gratings)
    period_px = (FINE_PERIOD_PITCHES + 1) * pitch_px
    for half, points_px in zip(halves, ends_px, strict=True):
        rough = points_px @ normal
        points_px += np.outer(
            nearest_position_px(half.phasors(normal, period_px), period_px, rough) - rough, normal
        )
    along, normal = _directions(ends_px)
    across_px, lengthwise_px = ends_px.mean(axis=0) @ normal, ends_px @ along
    order = np.argsort(across_px)
    steps_px = np.diff(across_px[order])
    grid = np.zeros((len(order), 2), int)
    grid[order[1:], 0] = np.cumsum(np.rint(steps_px / np.median(steps_px)))
    line = fit_plane_map(grid.astype(float), np.outer(across_px, normal), most_degree=1)
    if not line.misfit < WORST_MISFIT_PITCHES * pitch_px:
        raise _no_lattice(gratings)
    length_px = 2 * float(np.median(np.ptp(lengthwise_px, axis=0)))
    centres_px = line(grid.astype(float)) + np.median(lengthwise_px.mean(axis=0)) * along
    return NeuronLattice(
        grid, centres_px, np.array([line.matrix[0], length_px * along]), _distinct(grid, strengths)
    )


def _directions(ends_px: Floats) -> tuple[Floats, Floats]:
    """Along the strips and across them."""
    steps_px = ends_px[1] - ends_px[0]
    along = np.median(steps_px / np.linalg.norm(steps_px, axis=1, keepdims=True), axis=0)
    along *= np.sign(along[np.abs(along).argmax()]) / np.linalg.norm(along)
    return along, np.array([along[1], -along[0]])
