"""Light that lands on a neighbouring spot, and whether intensities add."""

import numpy as np

from labctl_calibration.desk import Desk
from labctl_calibration.probes import cell_groups, light_probe
from labctl_calibration.results import Leakage, Raw, StageCalibration
from labctl_drivers.arrays import Flags, Floats, Ints
from labctl_drivers.errors import DeviceFault

STRIDE = 3
SUPERPOSITION_TOLERANCE = 0.03


def sparse_groups(grid: Ints) -> Flags:
    """(9, lenslets): every third lenslet of every third row, so no spot has two lit neighbours."""
    return np.asarray(grid[:, 0] % STRIDE * STRIDE + grid[:, 1] % STRIDE == np.arange(STRIDE**2)[:, None])


def leakage_matrix(changes: Floats, grid: Ints) -> Floats:
    """From each spot's change (9, spots) as each of the `sparse_groups` was lit."""
    seen = changes[sparse_groups(grid).argmax(axis=0)].T
    own = np.diag(seen)
    answers = np.abs(own) > 0.2 * np.median(np.abs(own))
    adjacent = np.abs(grid[:, None] - grid).max(axis=2) == 1
    return np.asarray(np.where(adjacent & answers, seen / np.where(answers, own, 1), 0))


def measure(desk: Desk) -> Raw:
    probe = light_probe(desk)
    cells = cell_groups(desk, probe)[0]
    raw = {
        "groups": np.array(
            [
                probe.read(desk.cell_scene(lit[:, None] & cells))
                for lit in sparse_groups(desk.known.geometry.grid)
            ]
        )
    }
    first = cells & (np.cumsum(cells) <= cells.sum() // 2)
    for name, lit in (("none", False), ("first", first), ("second", cells & ~first), ("both", cells)):
        raw[name] = probe.mean(desk.cell_scene(lit), 2)
    return raw


def fit(raw: Raw, known: StageCalibration) -> Leakage:
    apart = raw["first"] + raw["second"] - 2 * raw["none"]
    error = float(np.median(raw["both"] - raw["none"]) / np.median(apart) - 1)
    if (
        abs(error) > SUPERPOSITION_TOLERANCE * (1 if known.design.has_sum_camera else 3)
        and not known.design.coherent
    ):
        raise DeviceFault(
            f"intensities do not add: two patterns together give {error:+.0%} against their sum apart. "
            "The light is "
            "partly coherent. Use an LED, or pass the laser through a moving diffuser"
        )
    return Leakage(leakage_matrix(raw["groups"] - raw["none"], known.geometry.grid), error)


def own_light(readings: Floats, known: StageCalibration) -> Floats:
    """What each lenslet gathered itself: an intensity or, on a coherent bench, the size of an amplitude."""
    unmixed = known.leakage.unmix(readings)
    return np.sqrt(np.maximum(unmixed, 0)) if known.design.coherent else unmixed
