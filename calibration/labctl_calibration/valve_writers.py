"""Ways to put a known light on the valve and read its output: through the panels, or by the source alone."""

from abc import ABC, abstractmethod
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from labctl_calibration.context import CalibrationContext
from labctl_calibration.model.encoder import FrameEncoder, Rows
from labctl_calibration.model.valve import threshold_of
from labctl_calibration.probes import CameraProbe, valve_output_probe
from labctl_drivers.arrays import Floats
from labctl_drivers.errors import DeviceFault, Refusal
from labctl_drivers.scenes import Scene

UNSATURATED = 0.3
"""The share of its range that a valve still gains from a doubling of the light."""


class ValveWriter(ABC):
    least: float
    most: float
    """The range of the light, apart from none at all."""
    by_hand = False
    probe: CameraProbe | None = None
    inverting = False
    """Known once the threshold has been found."""

    def __init__(self, context: CalibrationContext) -> None:
        self.context = context

    @abstractmethod
    def scene(self, light: ArrayLike) -> tuple[Scene, Floats]:
        """A scene for the wanted light, and the light that each neuron will really gather."""

    @abstractmethod
    def read(self, scene: Scene) -> Floats:
        """Each spot's output."""

    def sweep(self, levels: ArrayLike) -> tuple[Floats, Floats]:
        """(levels, spots) of light and of output."""
        rows = [
            (self.read(scene), self.light_seen(light)) for scene, light in map(self.scene, np.asarray(levels))
        ]
        return np.array([light for _, light in rows]), np.array([outputs for outputs, _ in rows])

    def watch(self, scene: Scene) -> tuple[Floats, Floats]:
        """Take a timed scene. Give the age of each reading, and the outputs."""
        assert self.probe
        return self.probe.watch(scene)

    def light_seen(self, expected: Floats) -> Floats:
        return expected

    def power_at_valve_mw(self) -> float:
        return (
            1e3
            * self.context.rig.read_power_w("power_meter")
            / float(self.context.rig.devices["power_meter"].settings.pickoff_ratio)
        )

    def find_threshold(self) -> float:
        """Double the light until the output stops moving, and no further."""
        levels = [
            0.0,
            *np.geomspace(self.least, self.most, int(np.log2(self.most / self.least) + 1.999)),
        ]
        outputs: list[float] = []
        for level in levels:
            outputs.append(float(np.mean(self.read(self.scene(level)[0]))))
            moved = abs(outputs[-1] - outputs[0])
            if moved > 0.2 * max(outputs) and abs(outputs[-1] - outputs[-2]) < 0.04 * moved:
                break
        if moved <= 0.1 * max(outputs):
            raise DeviceFault(
                "the valve is dead, or the write source is far too weak for it: its output hardly changes. "
                "Check its drive cable and voltage, and that enough of the write beam reaches it"
            )
        if abs(outputs[1] - outputs[0]) > 0.4 * moved:
            raise DeviceFault(
                "the least write light already turns the valve on. "
                "Put a neutral-density filter of OD 1 or more in the write beam"
            )
        if self.context.devices.panels and abs(outputs[-1] - outputs[-2]) > UNSATURATED * moved:
            raise DeviceFault(
                f"{self.context.roles.write_source} is too weak for the valve: at its max_mw, with every "
                "cell "
                "open, the valve is not yet fully on. Raise max_mw if it can give more, take out a "
                "filter, or use "
                "a stronger source"
            )
        self.inverting = outputs[-1] < outputs[0]
        return threshold_of(np.array(levels[: len(outputs)]), np.array(outputs))


class PanelWriter(ValveWriter):
    """Outputs are in the order of the valve camera's spots."""

    probe: CameraProbe

    def __init__(self, context: CalibrationContext) -> None:
        super().__init__(context)
        calibration = context.calibration
        self.encoder, self.neurons = (
            FrameEncoder(calibration, context.panel_bits),
            np.flatnonzero(calibration.cells.usable),
        )
        self.even = Rows.even(len(self.neurons))
        self.most = float(
            np.median(self.encoder.pattern(self.neurons, self.even).unit) * calibration.power.actual_mw[-1]
        )
        self.least = self.most / 2**13
        self.probe = valve_output_probe(context)

    def scene(self, light: ArrayLike, rows: Rows | None = None) -> tuple[Scene, Floats]:
        """The light comes through even cells, or through the given rows."""
        context, calibration, rows = self.context, self.context.calibration, rows or self.even
        wanted = np.broadcast_to(light, len(calibration.cells.usable))[self.neurons].astype(float)
        pattern, products = self.encoder.pattern(self.neurons, rows), (rows.weights * rows.inputs).sum(axis=1)
        delivery = self.encoder.deliver(pattern, products, wanted, calibration.power, calibration.leakage)
        scene = context.scene(self.encoder.images(pattern, delivery.attenuation), "cells")
        powers_mw = context.powers(context.roles.write_source, calibration.power.set_mw[delivery.power_step])
        return scene.then(Scene({}, powers_mw)), delivery.own_light

    def read(self, scene: Scene) -> Floats:
        return self.probe.read(scene)


class SourceWriter(ValveWriter):
    """A valve with one spot, before the rest of the bench exists. Light is in mW."""

    def __init__(self, context: CalibrationContext) -> None:
        super().__init__(context)
        ladder = context.ladder(context.roles.write_source).set_mw
        self.least, self.most = float(ladder[0]), float(ladder[-1])
        if self.least == self.most:
            raise Refusal("with no panels, the write_source must have a range: set its min_mw and max_mw")
        workers = (context.roles.write_source, "power_meter", "output_meter")
        self.by_hand = any(context.rig.devices[role].manual for role in workers if role in context.rig)
        if "output_meter" not in context.rig:
            self.probe = CameraProbe(context, context.roles.valve_camera, whole=True)
            self.probe.range_on(self.scene(0.0)[0])

    def scene(self, light: ArrayLike) -> tuple[Scene, Floats]:
        """A scene with no power in it stands for a blocked beam."""
        wanted = float(np.asarray(light).max())
        if wanted < self.least / 2:
            return Scene(), np.zeros(1)
        power_mw = min(max(float(f"{wanted:.3g}"), self.least), self.most)
        return Scene({}, {self.context.roles.write_source: power_mw}), np.array([power_mw])

    def light_seen(self, expected: Floats) -> Floats:
        """A meter knows better than a set point, above all one that was set by hand."""
        metered = expected.any() and "power_meter" in self.context.rig
        return np.array([self.power_at_valve_mw()]) if metered else expected

    def watch(self, scene: Scene) -> tuple[Floats, Floats]:
        return np.array([scene.settle_s]), self.read(replace(scene, until_s=None))[None]

    def read(self, scene: Scene) -> Floats:
        rig = self.context.rig
        rig.present(scene)
        self.context.light(self.context.roles.write_source, bool(scene.powers_mw))
        if self.probe:
            return self.probe.read(Scene(settle_s=0.0))
        rig.frames += 1
        return np.array([rig.read_power_w("output_meter")])


def valve_writer(context: CalibrationContext) -> ValveWriter:
    return PanelWriter(context) if context.devices.panels else SourceWriter(context)
