"""The valve at its operating point: every spot's curve up and down, leakage behind it, and its times."""

import numpy as np

from labctl_calibration.desk import Desk
from labctl_calibration.results import Leakage, Raw, StageCalibration, Valve
from labctl_calibration.step_response import measure_steps, step_responses
from labctl_calibration.steps.cells import choose_references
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
    rig, known, drive = desk.rig, desk.known, desk.drive_valve()
    writer = valve_writer(desk)
    threshold = writer.find_threshold()
    top = min(TOP_THRESHOLDS * threshold, writer.most)
    raw: Raw = {"drive": np.array(drive), "top": np.array(top), "declared_s": np.array(rig.declared_settle_s)}
    levels: Floats = top * np.linspace(0, 1, LEVELS_BY_HAND if writer.by_hand else LEVELS) ** 1.5
    if desk.design.has_panels:
        raw |= _measure_spots(writer, top)
        is_reference = np.isin(np.arange(len(known.geometry.grid)), raw["references"])
        levels = np.where(is_reference, top, levels[:, None])
    raw["light"], raw["up"] = writer.sweep(levels)
    if "power_meter" in rig:
        uw_cm2 = 1e3 * writer.power_at_valve_mw() / rig.devices["power_meter"].settings.spot_area_cm2
        raw["uw_cm2_per_light"] = np.array(uw_cm2 / raw["light"][-1].mean())
    raw["light_down"], raw["down"] = (rows[::-1] for rows in writer.sweep(levels[::-1]))
    if rig.declared_settle_s and not writer.by_hand:
        scenes = (writer.scene(top)[0], writer.scene(0 if desk.design.has_panels else writer.least)[0])
        raw["steps"] = measure_steps(
            rig, scenes, lambda scene: float(writer.read(scene).mean()), rig.declared_settle_s
        )
        raw["recovery"] = _measure_recovery(writer, threshold, top)
    return raw


def _measure_spots(writer: ValveWriter, top: float) -> Raw:
    """Which spot belongs to each lenslet, which can be references, and what leaks between them."""
    known = writer.desk.known
    grid = known.geometry.grid
    codes = writer.sweep(np.where(_codes(len(grid)), top, 0))[1]
    spots = _match_spots(codes, len(grid), writer.inverting)
    working = known.cells.usable & (spots >= 0)
    if working.sum() < max(known.cells.usable.sum() / 2, known.design.reference_count + 1):
        raise DeviceFault(
            f"only {working.sum()} valve spots answer to their lenslets. "
            f"Check that {known.design.roles.valve_camera} sees the whole valve, in focus"
        )
    lit = np.vstack([sparse_groups(grid), np.zeros(len(grid), bool)])
    groups = writer.sweep(np.where(lit, top, top / 20))[1]
    return {"codes": codes, "spots": spots, "references": choose_references(known, working), "groups": groups}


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


def _by_lenslet(raw: Raw, known: StageCalibration) -> tuple[Leakage, Floats, Floats, Floats]:
    """The leakage; both sweeps without it, in the lenslets' order; and the references' outputs."""
    spots, held = raw["spots"], raw["references"]
    groups, up, down = (raw[name][:, spots] * (spots >= 0) for name in ("groups", "up", "down"))
    leakage = Leakage(leakage_matrix(groups[:-1] - groups[-1], known.geometry.grid))
    up, down = leakage.unmix(up), leakage.unmix(down)
    references = np.vstack([up, down])[:, held].mean(axis=0)
    if np.median(up[-1] - up[0]) > 0:  # an inverting valve's references are too faint to follow the read beam
        up, down = (rows * references.sum() / rows[:, held].sum(axis=1, keepdims=True) for rows in (up, down))
    return leakage, up, down, references


def _times_s(raw: Raw) -> dict[str, float]:
    if "steps" not in raw:
        return {"rise_s": 0.0, "decay_s": 0.0, "settle_s": float(raw["declared_s"]), "recovery_s": 0.0}
    rise, decay = step_responses(raw["steps"])
    span = abs(raw["steps"][-1, 1] - raw["steps"][-1, 2])
    late = np.flatnonzero(np.abs(raw["recovery"] - raw["recovery"][-2:].mean())[:-2] > RECOVERED * span)
    settle_s = max(rise.settle_s(SETTLED), decay.settle_s(SETTLED))
    if settle_s > raw["declared_s"]:
        raise DeviceFault(
            f"the valve needs at least {settle_s:.2g} s to settle: set its settle_s well above that"
        )
    return {
        "rise_s": rise.time_to(0.1) - rise.time_to(0.9),
        "decay_s": decay.time_to(0.1) - decay.time_to(0.9),
        "settle_s": settle_s,
        "recovery_s": RECOVERY_DELAYS_S[late[-1] + 1] if len(late) else 0.0,
    }


def fit(raw: Raw, known: StageCalibration) -> Valve:
    light, references = raw["light"], raw.get("references", np.zeros(0, int))
    if known.design.has_panels:
        leakage, up, down, reference_outputs = _by_lenslet(raw, known)
        candidates = known.cells.usable & ~np.isin(np.arange(light.shape[1]), references)
    else:  # the light on the way down was measured too, and is not quite that on the way up
        order = np.argsort(raw["light_down"][:, 0])
        up, down = raw["up"], np.interp(light, raw["light_down"][order, 0], raw["down"][order, 0])
        leakage, reference_outputs, candidates = Leakage(np.zeros((1, 1))), np.zeros(0), np.ones(1, bool)
    return Valve(
        drive_vrms=float(raw["drive"][0]),
        drive_hz=float(raw["drive"][1]),
        curves=fit_curves(light, up, down, candidates),
        spots=raw.get("spots", np.zeros(1, int)),
        leakage=leakage,
        references=references,
        reference_light=float(raw["top"]),
        reference_outputs=reference_outputs,
        uw_cm2_per_light=float(raw.get("uw_cm2_per_light", 0.0)),
        **_times_s(raw),
    )
