"""The valve at its operating point: every spot's curve up and down, leakage behind it, and its times."""

import numpy as np

from labctl_calibration.desk import Desk
from labctl_calibration.results import Leakage, Raw, StageCalibration, Valve
from labctl_calibration.step_response import measure_steps, step_responses
from labctl_calibration.steps.leakage import leakage_matrix, sparse_groups
from labctl_calibration.valve_curves import fit_curves
from labctl_calibration.valve_writers import ValveWriter, valve_writer
from labctl_drivers.arrays import Floats, Ints
from labctl_drivers.errors import DeviceFault

LEVELS = 28
LEVELS_BY_HAND = 12
TOP_THRESHOLDS = 4.6
"""The sweep ends, and reference lenslets are held, at this many times the threshold."""
OVEREXPOSURE = 2.5
RECOVERY_DELAYS_S = (0.0, 0.25, 0.5, 1.0, 2.0, 4.0, 8.0, 16.0)
RECOVERED = 0.01
SETTLED = 1e-3


def measure(desk: Desk) -> Raw:
    raw: Raw = {"drive": np.array(desk.drive_valve())}
    writer = valve_writer(desk)
    threshold = writer.find_threshold()
    top = min(TOP_THRESHOLDS * threshold, writer.most)
    count = LEVELS_BY_HAND if writer.by_hand else LEVELS
    levels: Floats = top * np.linspace(0, 1, count) ** 1.5
    if desk.design.has_panels:
        grid, is_reference = desk.known.geometry.grid, np.zeros(len(desk.known.geometry.grid), bool)
        is_reference[desk.known.cells.references] = True
        raw["codes"] = writer.sweep(np.where(_codes(len(grid)), top, 0))[1]
        raw["groups"] = writer.sweep(
            np.where(np.vstack([sparse_groups(grid), [False] * len(grid)]), top, top / 20)
        )[1]
        levels = np.where(is_reference, top, levels[:, None])
    raw["light"], raw["up"] = writer.sweep(levels)
    if "power_meter" in desk.rig:
        meter = desk.rig.devices["power_meter"].settings
        uw_cm2 = 1e6 * writer.meter_w("power_meter") / meter.pickoff_ratio / meter.spot_area_cm2
        raw["uw_cm2_per_light"] = np.array(uw_cm2 / raw["light"][-1].mean())
    raw["down"] = writer.sweep(levels[::-1])[1][::-1]
    if desk.rig.declared_settle_s and not writer.by_hand:
        scenes = (writer.scene(top)[0], writer.scene(0 if desk.design.has_panels else writer.least)[0])
        raw["steps"] = measure_steps(
            desk.rig, scenes, lambda scene: float(writer.read(scene).mean()), desk.rig.declared_settle_s
        )
        raw["recovery"] = _measure_recovery(writer, threshold, top)
    return raw | {"top": np.array(top)}


def _codes(lenslets: int) -> np.ndarray:
    """Each lenslet's number in binary, one digit a frame, then the same inverted."""
    digits = np.arange(lenslets) >> np.arange(max(lenslets - 1, 1).bit_length())[:, None] & 1
    return np.vstack([digits, 1 - digits])


def _measure_recovery(writer: ValveWriter, threshold: float, top: float) -> Floats:
    """The output at threshold, at growing delays after a moderate overexposure."""
    rig, scene = writer.desk.rig, writer.scene(threshold)[0]
    writer.read(writer.scene(OVEREXPOSURE * top)[0])
    outputs = []
    for pause_s in np.diff(RECOVERY_DELAYS_S, prepend=0):
        rig.hold(float(pause_s))
        outputs.append(writer.read(scene).mean())
    return np.array(outputs)


def _match_spots(codes: Floats, lenslets: int, inverting: bool) -> Ints:
    """The valve spot of each lenslet, or −1."""
    plain, inverted = np.split(codes, 2)
    contrast = (plain - inverted) * (-1 if inverting else 1)
    clear = np.abs(contrast).min(axis=0) > 0.1 * np.median(np.abs(contrast))
    numbers = 2 ** np.arange(len(plain)) @ (contrast > 0)
    spots = np.full(lenslets, -1)
    clear &= numbers < lenslets
    spots[numbers[clear]] = np.flatnonzero(clear)
    return spots


def fit(raw: Raw, known: StageCalibration) -> Valve:
    light, up, down = raw["light"], raw["up"], raw["down"]
    spots, leakage, references = np.zeros(1, int), Leakage(np.zeros((1, 1))), np.zeros(0)
    if known.design.has_panels:
        spots = _match_spots(raw["codes"], light.shape[1], bool(np.median(up[-1] - up[0]) < 0))
        seen, held = spots >= 0, known.cells.references
        if not seen[held].all() or seen.sum() < known.cells.usable.sum() / 2:
            raise DeviceFault(
                f"only {seen.sum()} valve spots answer to their lenslets, or a reference lenslet's does not. "
                f"Check that {known.design.roles.valve_camera} sees the whole valve, in focus"
            )
        changes = (raw["groups"][:-1] - raw["groups"][-1])[:, spots] * seen
        leakage = Leakage(leakage_matrix(changes, known.geometry.grid))
        up, down = leakage.unmix(up[:, spots] * seen), leakage.unmix(down[:, spots] * seen)
        references = np.vstack([up, down])[:, held].mean(axis=0)
        if (
            np.median(up[-1] - up[0]) > 0
        ):  # an inverting valve's references are too faint to follow the read beam
            up, down = (
                sweep * references.sum() / sweep[:, held].sum(axis=1, keepdims=True) for sweep in (up, down)
            )
    curves = fit_curves(light, up, down)
    if known.design.has_panels:
        curves.usable[:] &= known.cells.usable
        curves.usable[known.cells.references] = False
    rise_s = decay_s = settle_s = recovery_s = 0.0
    if "steps" in raw:
        rise, decay = step_responses(raw["steps"])
        rise_s, decay_s = (response.time_to(0.1) - response.time_to(0.9) for response in (rise, decay))
        settle_s = max(rise.settle_s(SETTLED), decay.settle_s(SETTLED))
        span = abs(raw["steps"][-1, 1] - raw["steps"][-1, 2])
        late = np.flatnonzero(np.abs(raw["recovery"] - raw["recovery"][-2:].mean())[:-2] > RECOVERED * span)
        recovery_s = RECOVERY_DELAYS_S[late[-1] + 1] if len(late) else 0.0
    drive_vrms, drive_hz = raw["drive"].tolist()
    uw_cm2_per_light = float(raw.get("uw_cm2_per_light", 0.0))
    return Valve(
        drive_vrms,
        drive_hz,
        curves,
        spots,
        leakage,
        float(raw["top"]),
        references,
        rise_s,
        decay_s,
        settle_s,
        recovery_s,
        uw_cm2_per_light,
    )
