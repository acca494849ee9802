"""Light that lands on other spots than its own, near or far, and whether intensities add."""

import math

import numpy as np

from labctl_calibration.context import CalibrationContext
from labctl_calibration.model.calibration import Geometry, Raw, StageCalibration, SumLeakage
from labctl_calibration.model.light import Leakage
from labctl_calibration.probes import cell_groups, light_probe
from labctl_drivers.arrays import Flags, Floats, rms
from labctl_drivers.errors import DeviceFault

NEAR_STRIDE = 3
MOST_GROUPS = 256
FAR_LEAKAGE = 4e-4
"""If more than this share of a lit spot is left unexplained, the neurons are lit one at a time."""
DARK_DOUBT = 0.03
SUPERPOSITION_TOLERANCE = 0.03


def sparse_groups(geometry: Geometry, stride: int) -> Flags:
    """(groups, neurons): in each, the lit neurons are `stride` rows and columns apart."""
    group = geometry.grid[:, 0] % stride * stride + geometry.grid[:, 1] % stride
    return np.asarray((group == np.unique(group[geometry.cell_map.whole])[:, None]) & geometry.cell_map.whole)


def measure(context: CalibrationContext) -> Raw:
    probe, geometry = light_probe(context), context.calibration.geometry
    cells, probe.patient = cell_groups(context, probe)[0], True

    def read(groups: Flags) -> Floats:
        """A neuron that has inputs of its own is darkened on both panels, which leaves far less behind."""
        own = context.devices.inputs == "own"
        return probe.read_all(
            context.cell_scene(lit[:, None] & cells, lit[:, None] if own else True) for lit in groups
        )

    def read_rested(lit: Flags, frames: int) -> Floats:
        """After twice the wait: what a bright frame leaves behind would add up over all pairs of spots."""
        read(lit[None])
        context.rig.hold(context.settling(probe.role).settle_s)
        return read(np.tile(lit, (frames, 1)))

    # While half of the neurons show two patterns apart and together, the others follow the source.
    first, held = cells & (np.cumsum(cells) <= cells.sum() // 2), np.arange(len(geometry.grid)) % 2 == 0
    patterns = {"neither": np.zeros_like(cells), "first": first, "second": cells & ~first, "both": cells}
    readings = probe.read_all(
        context.cell_scene(np.where(held[:, None], cells, lit)) for lit in patterns.values()
    )
    dark = read_rested(np.zeros_like(held), 2)
    raw: Raw = dict(zip(patterns, readings, strict=True)) | {"held": held, "none": dark.mean(axis=0)}
    raw["lit"] = sparse_groups(geometry, NEAR_STRIDE)
    raw["groups"] = read(raw["lit"])
    # With half of the array lit, the other half shows what reaches further than the nearest neighbours.
    halves = (geometry.centres_px < np.median(geometry.centres_px, axis=0)).T & geometry.cell_map.whole
    raw["half_lit"] = np.vstack([halves, held & geometry.cell_map.whole])
    raw["halves"] = np.vstack([read_rested(lit, 1) for lit in raw["half_lit"]])
    own = _leakage(raw, geometry).unmix(raw["halves"][:2] - raw["none"])
    unexplained = rms(own[~halves & geometry.cell_map.whole]) / np.median(raw["both"] - raw["none"])
    noise = rms(np.diff(dark, axis=0)) / np.median(raw["both"] - raw["none"])
    if unexplained > FAR_LEAKAGE + 2.5 * noise:
        raw["lit"] = sparse_groups(
            geometry, MOST_GROUPS if geometry.lattice == "line" else math.isqrt(MOST_GROUPS)
        )
        raw["none"] = np.vstack([dark, read_rested(np.zeros_like(held), 2)]).mean(axis=0)
        raw["groups"] = read(raw["lit"])
    return raw


def _matrix(changes: Floats, lit: Flags, geometry: Geometry) -> Floats:
    """Each spot's change in a group is put down to the nearest neuron that was lit."""
    count, spots = lit.shape[1], np.arange(lit.shape[1])
    pitches = np.linalg.norm(geometry.centres_px[:, None] - geometry.centres_px, axis=2) / geometry.pitch_px
    steps = np.abs(geometry.grid[:, None] - geometry.grid).max(axis=2)
    matrix, typical = np.full((count, count), np.nan), np.median(changes[lit])
    for change, group in zip(changes, lit, strict=True):
        source = np.flatnonzero(group)[(steps + 1e-3 * pitches)[:, group].argmin(axis=1)]
        answers = change[source] > 0.2 * typical
        matrix[spots[answers], source[answers]] = change[answers] / change[source[answers]]
    # Far shares that do not stand out of the noise take the mean of all at their distance.
    far, rings = (steps > 1) & ~np.isnan(matrix), np.rint(pitches).astype(int)
    if len(lit) <= NEAR_STRIDE**2:
        matrix[far] = 0
    elif far.any():
        smooth = (np.bincount(rings[far], matrix[far]) / np.maximum(np.bincount(rings[far]), 1))[rings[far]]
        departures = matrix[far] - smooth
        matrix[far] = np.where(np.abs(departures) > 4.5 * np.median(np.abs(departures)), matrix[far], smooth)
    np.fill_diagonal(matrix, 0)
    return np.asarray(np.nan_to_num(matrix))


def _leakage(raw: Raw, geometry: Geometry) -> Leakage:
    """The least error in the dark frame adds up over all pairs of spots, so half-lit frames set its level."""

    def with_dark(factor: float) -> Leakage:
        return Leakage(_matrix(raw["groups"] - factor * raw["none"], raw["lit"], geometry))

    if "halves" not in raw:
        return with_dark(1)
    dark = ~raw["half_lit"] & geometry.cell_map.whole
    less, more = (
        with_dark(1 + step).unmix(raw["halves"] - raw["none"])[dark].mean()
        for step in (-DARK_DOUBT, DARK_DOUBT)
    )
    return with_dark(1 + DARK_DOUBT * float(np.clip((less + more) / (less - more or np.inf), -1, 1)))


def fit(raw: Raw, calibration: StageCalibration) -> SumLeakage:
    devices, whole, held = calibration.devices, calibration.geometry.cell_map.whole, raw["held"]
    leakage = _leakage(raw, calibration.geometry)
    own = leakage.unmix(np.array([raw[name] for name in ("neither", "first", "second", "both")]))
    if held.any() and devices.sum_camera:
        own = own / own[:, held & whole].sum(axis=1, keepdims=True)
    first, second, both = (own[1:] - own[0])[:, ~held & whole]
    error = float(np.median(both) / np.median(first + second) - 1)
    if (
        abs(error) > SUPERPOSITION_TOLERANCE * (1 if devices.sum_camera else 3)
        and not devices.detection.signed
    ):
        raise DeviceFault(
            f"intensities do not add: two patterns together give {error:+.0%} against their sum apart. "
            "The light is partly coherent. Use an LED, or pass the laser through a moving diffuser"
        )
    return SumLeakage(leakage.matrix, error)
