"""One frame, both ways: from numbers to a scene, and from its pictures back to numbers.

References ride in every frame and follow both sources. One of them, the marker, is dark, and it is a
different one in each frame. Planning reads no device and changes nothing, so frames can be planned ahead.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from labctl_calibration.model.calibration import StageCalibration
from labctl_calibration.model.detection import BadFrame
from labctl_calibration.model.encoder import CellPattern, FrameEncoder, Rows, joined, power_step
from labctl_calibration.model.exposure import ExposureSolver
from labctl_calibration.model.readout import SATURATED, SpotReader
from labctl_calibration.model.settling import BurstWindow, Settling, read_burst
from labctl_calibration.model.valve import THRESHOLD_SUM
from labctl_drivers.arrays import Floats, Ints
from labctl_drivers.scenes import Picture, Scene

FILL = 0.85
LEAST_REFERENCE_SHARE = 0.02
LEAST_ATTENUATION = 0.02
NARROW_FAN_IN = 32
NARROW_RELAXED = 1.25
"""Compensation magnifies the error of a sum with the fan-in, so narrow layers bear a shorter burst."""
AFTER_SUMS_RELAXED = 1.6
"""The error that optical sums bring to the valve hides that of a shorter burst."""


@dataclass(frozen=True, eq=False)
class Corrections:
    """What has changed since the calibration."""

    write_gain: float
    read_gain: float
    neuron_gains: Floats
    """Of the light that each gathers."""
    valve_gains: Floats
    output_gains: Floats
    """Of each valve spot's sensitivity, and of its output."""
    slots: Ints
    """The neurons that take rows, in order."""
    references: Ints
    light_before: Floats
    """Each neuron's, per mW, in the frame before. Empty unless hysteresis is to be compensated."""


@dataclass(frozen=True, eq=False)
class FramePlan:
    """The pattern's first rows are the work. The references follow, and the last of those is the marker."""

    scene: Scene
    settling: Settling
    work: Sequence[Rows]
    pattern: CellPattern
    attenuation: Floats
    products: Floats
    """Known for the references. For the work, a bound or an earlier measurement."""
    power_mw: float
    peak_light: float
    """On the brightest neuron."""
    sums: Floats | None = None
    """In a valve frame: what the valve will get, which is what was asked as far as the light allows."""
    undelivered: int = 0
    read_mw: float = 1.0

    @property
    def rows(self) -> int:
        return sum(map(len, self.work))


@dataclass(frozen=True, eq=False)
class FrameReading:
    values: Floats
    """Products or activations, for every row of the pattern."""
    gain: float
    """Of the source, by the references."""


class FrameCodec:
    def __init__(
        self, calibration: StageCalibration, bits: Mapping[str, int], solvers: Mapping[str, ExposureSolver]
    ) -> None:
        """`bits` has each panel's depth, and `solvers` one for each camera."""
        self.calibration, self.devices, self.solvers = calibration, calibration.devices, dict(solvers)
        self.roles, self.detection = self.devices.roles, self.devices.detection
        self.encoder = FrameEncoder(calibration, bits)
        self.readers: dict[str, SpotReader] = {role: calibration.reader(role) for role in solvers}
        self.ladder = calibration.power
        self._bias = calibration.bias if calibration.has("bias") else np.zeros(len(calibration.cells.floor))
        self._valve_limit = calibration.valve.reference_light if calibration.has("valve") else np.inf

    def limit_power(self, most_mw: float) -> None:
        self.ladder = self.ladder.up_to(most_mw)
        if camera := self.devices.sum_camera:
            self.solvers[camera] = replace(self.solvers[camera], ladder=self.ladder)

    def sums_settling(self, fan_in: int) -> Settling:
        return self.calibration.timing.settling.relaxed(NARROW_RELAXED if fan_in <= NARROW_FAN_IN else 1.0)

    def valve_settling(self, optical_sums: bool) -> Settling:
        return self.calibration.valve.settling.relaxed(AFTER_SUMS_RELAXED if optical_sums else 1.0)

    def typical_exposure_s(self, camera: str) -> float:
        if camera == self.roles.valve_camera:
            return self._valve_exposure(1.0)[1]
        cells = self.calibration.cells
        light = 0.3 * cells.gains.sum(axis=1)
        dose = FILL / float(np.max(self.detection.brightest(light, self._bias) / cells.capacity))
        return self.solvers[camera].solve(dose, self._valve_limit / float(light.max()))[1]

    def _pattern(self, work: Sequence[Rows], neurons: Ints, references: Ints) -> tuple[CellPattern, Floats]:
        """The work and the references on their neurons, and the references' products."""
        inputs = work[0].inputs[:1] if self.encoder.shares_inputs else np.ones((1, 1))
        if not inputs.any():  # the references need light, and dark weights give the same products
            inputs = np.ones_like(inputs)
            work = [Rows(0 * rows.weights, np.ones_like(rows.inputs)) for rows in work]
        signs = np.append(self.detection.reference_weights(len(references) - 1), 0.0)
        lit = Rows(signs[:, None] * np.where(inputs < 0, -1.0, 1.0), inputs.repeat(len(signs), axis=0))
        places = np.split(neurons, np.cumsum([len(rows) for rows in work])[:-1])
        patterns = map(self.encoder.pattern, [*places, references], [*work, lit], strict=True)
        return joined(list(patterns)), signs * np.abs(inputs).sum()

    def with_work(self, plan: FramePlan, work: Sequence[Rows]) -> FramePlan:
        """In a cascade: the same frame, now that the inputs which it really had are known."""
        neurons, references = np.split(plan.pattern.neurons, [plan.rows])
        pattern, known = self._pattern(work, neurons, references)
        return replace(
            plan, work=work, pattern=pattern, products=np.append(plan.products[: plan.rows], known)
        )

    def plan_sums(
        self, work: Sequence[Rows], corrections: Corrections, number: int, early: bool = True
    ) -> FramePlan:
        """A frame that measures Σ w·a for each row. `number` counts frames, and moves the marker."""
        rows, encoder, solver = sum(map(len, work)), self.encoder, self.solvers[self.roles.sum_camera]
        pattern, known = self._pattern(
            work, corrections.slots[:rows], np.roll(corrections.references, number)
        )
        products = np.concatenate([*(each.bound() for each in work), known])
        sizes, bias = np.abs(products), self._bias[pattern.neurons]
        capacity = self.calibration.cells.capacity[pattern.neurons]
        # The references are as bright as the brightest row could be.
        wanted = encoder.light(pattern, np.ones(len(sizes)), sizes)
        shares = wanted / capacity
        level = max(shares[:rows].max(), LEAST_REFERENCE_SHARE * shares[rows:].max())
        wanted[rows:] = np.minimum(level * capacity[rows:], wanted[rows:])
        wanted = np.minimum(wanted, self.detection.largest_light(bias))

        def lit(wanted: Floats, least: Floats) -> tuple[Floats, float, float]:
            attenuation = np.maximum(encoder.attenuation_for(pattern, sizes, wanted), least)
            attenuation[:rows][sizes[:rows] == 0] = attenuation[:rows].max() or 1.0
            attenuation[-1] = attenuation[-2]
            return attenuation, *self._dose(pattern, attenuation, sizes, corrections.write_gain)

        attenuation, dose, peak = lit(wanted, np.zeros(len(sizes)))
        # W′ lights the valve too. If even the least power is too much for it or the camera, the panels help.
        if (share := min(solver.most_mw(dose), self._valve_limit / peak) / self.ladder.actual_mw[0]) < 1:
            attenuation, dose, peak = lit(wanted * share, LEAST_ATTENUATION * attenuation)
        step, exposure_s = solver.solve(dose, self._valve_limit / peak)
        settling = self.sums_settling(max(each.weights.shape[1] for each in work))
        power_mw = float(self.ladder.actual_mw[step])
        window = settling.window(exposure_s) if early else settling.settled()
        scene = self._scene(pattern, attenuation, step, {self.roles.sum_camera: exposure_s}, window)
        return FramePlan(scene, settling, work, pattern, attenuation, products, power_mw, peak * power_mw)

    def filling_dose(self, plan: FramePlan) -> float:
        """The dose that a frame of sums would have, if the source and the camera allowed any."""
        return self._dose(plan.pattern, plan.attenuation, np.abs(plan.products), 1.0)[0]

    def _dose(
        self, pattern: CellPattern, attenuation: Floats, products: Floats, gain: float
    ) -> tuple[float, float]:
        """The dose that fills the sum camera, and the light per mW on the brightest neuron."""
        encoder, cells = self.encoder, self.calibration.cells
        if self.devices.summing == "camera":  # each pixel sees one cell, and any cell may be fully lit
            brightest = (np.abs(pattern.weights) * pattern.inputs).max(axis=1).clip(LEAST_REFERENCE_SHARE)
            products = brightest * cells.gains[pattern.neurons].sum(axis=1) / pattern.unit
        own = encoder.everywhere(pattern, encoder.light(pattern, attenuation, products))
        light = gain * self.calibration.leakage.mix(self.detection.brightest(own, self._bias))
        return FILL / float(np.max(light / cells.capacity)), float(light.max())

    def plan_valve(
        self,
        work: Sequence[Rows],
        products: Floats,
        sums: Floats,
        corrections: Corrections,
        number: int,
        early: bool = True,
        watch_light: bool = False,
    ) -> FramePlan:
        """A frame that gives the valve `sums`, from rows whose Σ w·a is `products`.

        The panels show the weights rescaled to their range, and the scale comes back as light. With
        `watch_light` the sum camera is read too, so that the references follow the write source.
        """
        valve, rows = self.calibration.valve, len(sums)
        pattern, known = self._pattern(
            work, corrections.slots[:rows], np.roll(corrections.references, number)
        )
        neurons, products = pattern.neurons, np.concatenate([products, known])
        targets = valve.curves.light_for(neurons[:rows], sums)
        gains = corrections.write_gain * (corrections.valve_gains * corrections.neuron_gains)[neurons]
        wanted = np.concatenate([targets, np.full(len(known) - 1, valve.reference_light), [0.0]]) / gains
        if len(corrections.light_before):
            step = power_step(wanted, self.encoder.full_light(pattern, products), self.ladder)
            before = corrections.light_before[neurons[:rows]] * self.ladder.actual_mw[step]
            targets = targets / valve.hysteresis.felt_share(before / np.maximum(wanted[:rows], 1e-30))
            wanted[:rows] = targets / gains[:rows]
        delivery = self.encoder.deliver(pattern, products, wanted, self.ladder, valve.leakage_before)
        power_mw, light = float(self.ladder.actual_mw[delivery.power_step]), delivery.own_light
        excess = (valve.leakage_before.mix(light)[neurons] * gains)[:rows] - targets
        per_sum = valve.curves.thresholds[neurons[:rows]] / THRESHOLD_SUM
        delivered = sums.clip(0, valve.curves.sums[-1]) + excess / per_sum
        read_step, exposure_s = self._valve_exposure(corrections.read_gain)
        exposures_s = {self.roles.valve_camera: exposure_s}
        if watch_light and (solver := self.solvers.get(self.roles.sum_camera)):
            dose, _ = self._dose(pattern, delivery.attenuation, products, corrections.write_gain)
            if power_mw <= solver.most_mw(dose):
                dose = min(dose, power_mw * max(exposure_s, solver.preferred_s))
                exposures_s[self.roles.sum_camera] = solver.exposure_s(dose, power_mw)
        settling = self.valve_settling(not watch_light)
        window = settling.window(max(exposures_s.values())) if early else settling.settled()
        scene = self._scene(pattern, delivery.attenuation, delivery.power_step, exposures_s, window)
        read_mw = float(self.solvers[self.roles.valve_camera].ladder.set_mw[read_step])
        if (source := self.roles.read_source) in self.devices.present:
            scene = replace(scene, powers_mw={**scene.powers_mw, source: read_mw})
        peak = float(light.max()) * corrections.write_gain
        short = int(delivery.short[:rows].sum())
        return FramePlan(
            scene,
            settling,
            work,
            pattern,
            delivery.attenuation,
            products,
            power_mw,
            peak,
            delivered,
            short,
            read_mw,
        )

    def _valve_dose(self, read_gain: float) -> float:
        spots = self.calibration.spots
        return spots.read_mw * spots.read_exposure_s / max(read_gain - 0.05, 1)

    def _valve_exposure(self, read_gain: float) -> tuple[int, float]:
        solver = self.solvers[self.roles.valve_camera].preferring(self.calibration.spots.read_exposure_s)
        return solver.solve(self._valve_dose(read_gain))

    def read_at(self, plan: FramePlan, set_mw: float, read_mw: float, read_gain: float) -> FramePlan:
        """The same valve frame under another read power, which a cascade's second stage has chosen."""
        camera = self.roles.valve_camera
        exposure_s = self.solvers[camera].exposure_s(self._valve_dose(read_gain), read_mw)
        scene = plan.scene.then(Scene({}, {self.roles.read_source: set_mw}, {camera: exposure_s}))
        return replace(plan, scene=scene, read_mw=read_mw)

    def _scene(
        self,
        pattern: CellPattern,
        attenuation: Floats,
        step: int,
        exposures_s: dict[str, float],
        window: BurstWindow,
    ) -> Scene:
        source = self.roles.write_source
        powers_mw = {source: float(self.ladder.set_mw[step])} if source in self.devices.present else {}
        images = self.encoder.images(pattern, attenuation)
        return Scene(images, powers_mw, exposures_s, window.start_s, window.until_s)

    def _spots(self, role: str, settling: Settling, pictures: Mapping[str, Picture]) -> Floats:
        picture = pictures[role]
        spots = read_burst(self.readers[role], settling, picture.burst, picture.exposure_s)
        if spots.fill >= SATURATED:
            raise BadFrame(f"{role} is saturated")
        if not spots.steady:
            raise BadFrame(f"the light on {role} did not settle as it does in the calibration")
        return spots.counts_per_s

    def decode_sums(
        self, plan: FramePlan, pictures: Mapping[str, Picture], corrections: Corrections
    ) -> FrameReading:
        pattern, encoder = plan.pattern, self.encoder
        settling = plan.settling if plan.sums is None else self.calibration.timing.settling
        readings = self._spots(self.roles.sum_camera, settling, pictures)
        own = self.calibration.leakage.unmix(readings) / corrections.neuron_gains
        known = encoder.light(pattern, plan.attenuation, plan.products)[plan.rows :]
        light, gain = self.detection.decode(
            own[pattern.neurons] / plan.power_mw, self._bias[pattern.neurons], known
        )
        signal = light - encoder.background_light(pattern, plan.attenuation)
        return FrameReading(signal / encoder.per_product(pattern, plan.attenuation), gain)

    def decode_valve(
        self, plan: FramePlan, pictures: Mapping[str, Picture], corrections: Corrections
    ) -> FrameReading:
        """The activations, on the scale of the nominal curve. A reference reads 1 when it is lit."""
        valve, neurons = self.calibration.valve, plan.pattern.neurons
        readings = self._spots(self.roles.valve_camera, plan.settling, pictures)
        outputs, gain, curves = (
            (valve.outputs(readings) / corrections.output_gains)[neurons] / plan.read_mw,
            corrections.read_gain,
            valve.curves,
        )
        if not curves.inverting:  # an inverting valve's references are too faint to follow the read beam
            lit, expected = outputs[plan.rows : -1], valve.reference_outputs[neurons[plan.rows : -1]]
            if not (gain := float(lit @ expected / (expected @ expected))) > 0:
                raise BadFrame("the valve's references get no light")
        return FrameReading((outputs / gain - curves.offset[neurons]) / curves.gain[neurons], gain)
