"""The valve at its operating point: every spot's curve, the leakage on both sides of it, and its times."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from labctl_calibration.context import CalibrationContext
from labctl_calibration.fitting.pooled_curve import first_guess
from labctl_calibration.fitting.transients import fit_settling, step_responses
from labctl_calibration.fitting.valve_curves import fit_curves
from labctl_calibration.fitting.valve_hysteresis import fit_lagging_curves, hysteresis_of
from labctl_calibration.fitting.valve_leakage import fit_valve_leakage
from labctl_calibration.model.calibration import Raw, StageCalibration
from labctl_calibration.model.encoder import Rows
from labctl_calibration.model.light import Leakage
from labctl_calibration.model.settling import Settling
from labctl_calibration.model.valve import CalibratedValve, Hysteresis
from labctl_calibration.steps.cells import choose_references
from labctl_calibration.transients import measure_steps, measure_transients
from labctl_calibration.valve_writers import PanelWriter, ValveWriter, valve_writer
from labctl_drivers.arrays import Flags, Floats, Ints
from labctl_drivers.errors import DeviceFault
from labctl_drivers.scenes import Scene

LEVELS_ALONE, LEVELS_BY_HAND, LEVELS_WITH_PANELS = 28, 12, 14
RANDOM_FRAMES = 96
FAN_IN = 16
TRANSITIONS = 10
TOP_THRESHOLDS = 4.6
"""The sweep ends, and references are held, at this many times the threshold."""
OVEREXPOSURE = 2.5
RECOVERY_DELAYS_S = (0.0, 0.25, 0.5, 1.0, 2.0, 4.0, 8.0, 16.0)
RECOVERED = 0.01
SETTLED = 1e-3
GOAL = 1.0
"""The error of a burst, against that of one settled exposure."""


def measure(context: CalibrationContext) -> Raw:
    rig, drive, context.valve_settling = context.rig, context.drive_valve(), None
    writer = valve_writer(context)
    threshold = writer.find_threshold()
    top = min(TOP_THRESHOLDS * threshold, writer.most)
    raw: Raw = {"drive": np.array(drive), "top": np.array(top), "declared_s": np.array(rig.declared_settle_s)}
    if rig.declared_settle_s and not writer.by_hand:
        scenes = (writer.scene(top)[0], writer.scene(0 if context.devices.panels else writer.least)[0])
        raw["steps"] = measure_steps(writer.watch, rig.hold, scenes, rig.declared_settle_s)
        context.valve_settling = Settling(_times_s(raw)[2])
    count = (
        LEVELS_BY_HAND if writer.by_hand else LEVELS_WITH_PANELS if context.devices.panels else LEVELS_ALONE
    )
    levels: Floats = top * np.linspace(0, 1, count) ** 1.5
    if isinstance(writer, PanelWriter):
        raw |= _match_spots(writer, top)
        is_reference = np.isin(np.arange(len(raw["spots"])), raw["references"])
        levels = np.where(is_reference, top, levels[:, None])
    raw["light"], raw["up"] = writer.sweep(levels)
    if "power_meter" in rig:
        uw_cm2 = 1e3 * writer.power_at_valve_mw() / rig.devices["power_meter"].settings.spot_area_cm2
        raw["uw_cm2_per_light"] = np.array(uw_cm2 / _on_valve(raw["light"][-1], context.calibration).mean())
    raw["light_down"], raw["down"] = (rows[::-1] for rows in writer.sweep(levels[::-1]))
    if isinstance(writer, PanelWriter):
        raw |= _measure_like_runs(writer, raw, threshold, is_reference)
    if "steps" in raw:
        raw["recovery"] = _measure_recovery(
            writer, threshold, top, abs(raw["steps"][-1, 1] - raw["steps"][-1, 3])
        )
    return raw


def _on_valve(own: Floats, calibration: StageCalibration) -> Floats:
    return calibration.leakage.mix(own) if calibration.has("leakage") else own


def _match_spots(writer: PanelWriter, top: float) -> Raw:
    """Which spot belongs to each neuron: each shows its number in binary, then the same inverted."""
    calibration = writer.context.calibration
    count = len(calibration.cells.usable)
    digits = np.arange(count) >> np.arange(max(count - 1, 1).bit_length())[:, None] & 1
    codes = writer.sweep(np.where(np.vstack([digits, 1 - digits]), top, 0))[1]
    contrast = np.subtract(*np.split(codes, 2)) * (-1 if writer.inverting else 1)
    numbers = 2 ** np.arange(len(digits)) @ (contrast > 0)
    clarity = np.abs(contrast).min(axis=0)
    clear = np.flatnonzero((clarity > 0.2 * np.quantile(clarity, 0.75)) & (numbers < count))
    clear = clear[np.argsort(clarity[clear])]  # of two spots that follow one neuron, the clearer counts
    spots = np.full(count, -1)
    spots[numbers[clear]] = clear
    working = calibration.cells.usable & (spots >= 0)
    if working.sum() < max(
        calibration.cells.usable.sum() / 2, calibration.devices.reference_count(count) + 1
    ):
        raise DeviceFault(
            f"only {working.sum()} of the valve's spots answer to their neurons. The others are stuck, or "
            "out "
            f"of view: check that {calibration.devices.roles.valve_camera} sees the whole valve, in focus"
        )
    return {"codes": codes, "spots": spots, "references": choose_references(calibration, working)}


def _random_frames(
    writer: PanelWriter, threshold: float, top: float, is_reference: Flags, seed: int
) -> Iterator[tuple[Scene, Floats, Scene]]:
    """Frames like a run's: a scene, its light, and the brighter frame of sums that a run shows before it."""
    rng, encoder, neurons = np.random.default_rng(seed), writer.encoder, writer.neurons
    while True:
        weights, inputs = rng.random((2, len(neurons), min(FAN_IN, encoder.fan_in)))
        inputs = (
            np.ones_like(inputs)
            if encoder.path == "valve"
            else inputs[[0] * len(neurons)]
            if encoder.shares_inputs
            else inputs
        )
        weights[is_reference[neurons]] = 1
        inputs[is_reference[neurons] & (not encoder.shares_inputs)] = 1
        rows, light = (
            Rows(weights, inputs),
            threshold * rng.normal(rng.uniform(0.4, 1.8), 1.0, len(is_reference)),
        )
        light = np.where(rng.random(len(light)) < 0.08, top * rng.random(len(light)), light)
        is_lit = np.arange(len(light)) != rng.choice(
            np.flatnonzero(is_reference)
        )  # as a run darkens its marker
        sums = np.zeros(len(light))
        sums[neurons] = (weights * inputs).sum(axis=1)
        before = top * rng.uniform(0.5, 1) * sums / sums[~is_reference].max()
        yield (
            *writer.scene(np.where(is_reference, top * is_lit, light.clip(0, top)), rows),
            writer.scene(before.clip(0, top), rows)[0],
        )


def _measure_like_runs(writer: PanelWriter, raw: Raw, threshold: float, is_reference: Flags) -> Raw:
    context, found = writer.context, {}
    frames = _random_frames(writer, threshold, float(raw["top"]), is_reference, 0)
    if context.valve_settling and context.calibration.timing.settling.modes.size and not context.backlight:
        changes = [
            [before, scene][number % 2 :]
            for number, (scene, _, before) in zip(range(TRANSITIONS), frames, strict=False)
        ]
        settle_s = context.valve_settling.settle_s
        found = measure_transients(writer.probe, changes, context.calibration.timing.latency_s, settle_s)
        pairs_mw = [map(_power_mw, change) for change in changes[::2]]
        found["burst_flash"] = np.array(np.mean([max(after / before, 1.0) for before, after in pairs_mw]))
        context.valve_settling = fit_settling(found, settle_s, GOAL, 1.0)
    scenes, light, _ = zip(*(next(frames) for _ in range(RANDOM_FRAMES)), strict=True)
    found |= {"random_light": np.array(light), "random_mw": np.array(list(map(_power_mw, scenes)))}
    return found | {"random": writer.probe.read_all(scenes)}


def _power_mw(scene: Scene) -> float:
    return sum(scene.powers_mw.values()) or 1.0


def _measure_recovery(writer: ValveWriter, threshold: float, top: float, span: float) -> Floats:
    """The output at threshold, at growing delays after a moderate overexposure; and last, before it."""
    rig, scene = writer.context.rig, writer.scene(threshold)[0]
    writer.read(writer.scene(top)[0])
    rested, outputs = writer.read(scene).mean(), []
    writer.read(writer.scene(OVEREXPOSURE * top)[0])
    for pause_s in np.diff(RECOVERY_DELAYS_S, prepend=0):
        rig.hold(float(pause_s))
        outputs.append(writer.read(scene).mean())
        if abs(outputs[-1] - rested) < RECOVERED * span:
            break
    return np.array([*outputs, rested])


def _times_s(raw: Raw) -> tuple[float, float, float]:
    """The rise, the decay, and the wait until settled."""
    if "steps" not in raw:
        return 0.0, 0.0, float(raw["declared_s"])
    rise, decay = step_responses(raw["steps"])
    settle_s = max(rise.settle_s(SETTLED), decay.settle_s(SETTLED))
    if settle_s > raw["declared_s"]:
        raise DeviceFault(
            f"the valve needs at least {settle_s:.2g} s to settle: set its settle_s well above that"
        )
    return rise.time_to(0.1) - rise.time_to(0.9), decay.time_to(0.1) - decay.time_to(0.9), settle_s


def _recovery_s(raw: Raw) -> float:
    if "recovery" not in raw:
        return 0.0
    span = abs(raw["steps"][-1, 1] - raw["steps"][-1, 3])
    late = np.flatnonzero(np.abs(raw["recovery"][:-1] - raw["recovery"][-1]) > RECOVERED * span)
    return RECOVERY_DELAYS_S[min(int(late[-1]) + 1, len(RECOVERY_DELAYS_S) - 1)] if len(late) else 0.0


def _readings(raw: Raw, spots: Ints, references: Ints) -> tuple[Floats, Floats]:
    """Every frame's light and outputs, by neuron, with the read beam's flicker taken out."""
    names = [
        pair
        for pair in (("light", "up"), ("light_down", "down"), ("random_light", "random"))
        if pair[1] in raw
    ]
    light, outputs = (np.vstack([raw[name] for name in column]) for column in zip(*names, strict=True))
    outputs, swept = outputs[:, spots] * (spots >= 0), slice(0, len(raw["up"]))
    # An inverting valve's references are too faint to follow the read beam.
    if len(references) and np.median(raw["up"][-1] - raw["up"][0]) > 0:
        lit = light[:, references] > 0.8 * light[swept, references].mean(axis=0)
        held = lit.sum(axis=1) >= len(references) - 1
        # What leaks into them from the other spots, or from each other, is no flicker.
        around = np.column_stack([np.ones(len(outputs)), outputs.mean(axis=1), lit])
        beam = (outputs[:, references] * lit).sum(axis=1)
        outputs /= np.where(held, beam / (around @ np.linalg.lstsq(around[held], beam[held])[0]), 1)[:, None]
    return light, outputs


def _light_ratios(raw: Raw) -> Floats:
    """For every frame of `_readings`, the light before over its own. The source changes before the panels."""
    per_mw = np.maximum(raw["random_light"] / raw["random_mw"][:, None], 1e-30)
    falling = np.full(raw["light"].shape, 1e3)
    return np.vstack([1 / falling, falling, np.ones_like(per_mw[:1]), per_mw[:-1] / per_mw[1:]])


def fit(raw: Raw, calibration: StageCalibration) -> CalibratedValve:
    spots, references = raw.get("spots", np.zeros(1, int)), raw.get("references", np.zeros(0, int))
    own, outputs = _readings(raw, spots, references)
    up, down = slice(0, len(raw["up"])), slice(len(raw["up"]), 2 * len(raw["up"]))
    before = after = Leakage(np.zeros((1, 1)))
    candidates = (spots >= 0) & ~np.isin(np.arange(len(spots)), references)
    if calibration.devices.panels:
        candidates &= calibration.cells.usable
        guess = first_guess(_on_valve(own[up], calibration), outputs[up], candidates)
        independent = len(raw["random"]) * bool(
            np.unique(np.rint(8 * raw["random_light"][:, candidates] / raw["top"])).size > 4
        )
        before, after = fit_valve_leakage(
            guess, own, outputs, calibration.leakage, calibration.geometry.centres_px, references, independent
        )
    light, outputs = before.mix(own), after.unmix(outputs)
    guess = first_guess(light[up], outputs[up], candidates)
    # By hand, the light on the way down is not quite that on the way up.
    order = np.argsort(light[down], axis=0)
    falling = [
        np.interp(x, y[rows], z[rows])
        for x, y, z, rows in zip(light[up].T, light[down].T, outputs[down].T, order.T, strict=True)
    ]
    gap = hysteresis_of(outputs[up][:, guess.usable], np.transpose(falling)[:, guess.usable])
    if "random_mw" in raw:
        curves, hysteresis = fit_lagging_curves(guess, light, outputs, _light_ratios(raw), gap)
    else:
        curves, hysteresis = fit_curves(guess, light, outputs, gap), Hysteresis()
    reference_outputs = np.zeros(len(spots))
    reference_outputs[references] = outputs[: down.stop, references].mean(axis=0)
    if len(references):  # a lit reference is to read 1, and a dark one about the dark level
        gain = np.where(curves.inverting, np.median(curves.gain), reference_outputs)
        is_reference = reference_outputs != 0
        curves = replace(
            curves,
            gain=np.where(is_reference, gain, curves.gain),
            offset=np.where(is_reference, reference_outputs - gain, curves.offset),
        )
    rise_s, decay_s, settle_s = _times_s(raw)
    return CalibratedValve(
        drive_vrms=float(raw["drive"][0]),
        drive_hz=float(raw["drive"][1]),
        curves=curves,
        hysteresis=hysteresis,
        spots=spots,
        leakage_before=before,
        leakage_after=after,
        references=references,
        reference_light=float(raw["top"]),
        reference_outputs=reference_outputs,
        rise_s=rise_s,
        decay_s=decay_s,
        settling=fit_settling(raw, settle_s, GOAL, 1.0),
        usual_flash=float(raw.get("burst_flash", 1.0)),
        recovery_s=_recovery_s(raw),
        uw_cm2_per_light=float(raw.get("uw_cm2_per_light", 0.0)),
    )
