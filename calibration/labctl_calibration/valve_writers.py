"""Ways to put a known light on the valve and read its output: through the panels, or by the source alone."""

from abc import ABC, abstractmethod
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from labctl_calibration.desk import Desk, combine, power_ladder
from labctl_calibration.painter import Block, Painter
from labctl_calibration.probes import CameraProbe
from labctl_calibration.valve_curves import threshold_of
from labctl_drivers.arrays import Floats
from labctl_drivers.devices import PowerMeter
from labctl_drivers.errors import DeviceFault, Refusal
from labctl_drivers.rig import Scene


class ValveWriter(ABC):
    least: float
    most: float
    """The range of the light, apart from none at all."""
    by_hand = False
    inverting = False
    """Known once the threshold has been found."""

    def __init__(self, desk: Desk) -> None:
        self.desk = desk

    @abstractmethod
    def scene(self, light: ArrayLike) -> tuple[Scene, Floats]:
        """A scene for the wanted light, and the light that each spot will really get."""

    @abstractmethod
    def read(self, scene: Scene) -> Floats:
        """Each spot's output."""

    def sweep(self, levels: ArrayLike) -> tuple[Floats, Floats]:
        """(levels, spots) of light and of output."""
        rows = [
            (self.read(scene), self.light_seen(light)) for scene, light in map(self.scene, np.asarray(levels))
        ]
        return np.array([light for _, light in rows]), np.array([outputs for outputs, _ in rows])

    def light_seen(self, expected: Floats) -> Floats:
        return expected

    def power_at_valve_mw(self) -> float:
        return (
            1e3
            * self.meter_w("power_meter")
            / float(self.desk.rig.devices["power_meter"].settings.pickoff_ratio)
        )

    def meter_w(self, role: str) -> float:
        self.desk.rig.wait()
        return float(self.desk.rig.retry(role, self.desk.rig.get(role, PowerMeter).read_power_w))

    def find_threshold(self) -> float:
        """Double the light until the output stops moving, and no further."""
        levels = [
            0.0,
            *np.minimum(self.least * 2.0 ** np.arange(np.log2(self.most / self.least) + 1), self.most),
        ]
        outputs: list[float] = []
        for level in levels:
            outputs.append(float(np.median(self.read(self.scene(level)[0]))))
            moved = abs(outputs[-1] - outputs[0])
            if moved > 0.2 * max(outputs) and abs(outputs[-1] - outputs[-2]) < 0.04 * moved:
                break
        if moved <= 0.1 * max(outputs):
            raise DeviceFault(
                "the valve is dead: its output hardly changes with the write light. "
                "Check its drive cable and voltage, and that the write beam reaches it"
            )
        if abs(outputs[1] - outputs[0]) > 0.4 * moved:
            raise DeviceFault(
                "the least write light already turns the valve on. "
                "Put a neutral-density filter of OD 1 or more in the write beam"
            )
        self.inverting = outputs[-1] < outputs[0]
        return threshold_of(np.array(levels[: len(outputs)]), np.array(outputs))


class PanelWriter(ValveWriter):
    """Outputs are in the order of the valve camera's spots."""

    def __init__(self, desk: Desk) -> None:
        super().__init__(desk)
        known, roles = desk.known, desk.roles
        self.painter, self.ladder = Painter(known), known.power
        lenslets = np.flatnonzero(known.cells.usable)
        self.load = self.painter.load(lenslets, Block.even(len(lenslets)))
        self.most = float(np.median(self.load.unit) * self.ladder.actual_mw[-1])
        self.least = self.most / 2**13
        self.probe = CameraProbe(
            desk, roles.valve_camera, roles.read_source, known.spots.eyes[roles.valve_camera]
        )
        self.probe.dose = known.spots.read_mw * known.spots.read_exposure_s

    def scene(self, light: ArrayLike) -> tuple[Scene, Floats]:
        wanted = np.broadcast_to(light, len(self.painter.cells.usable))[self.load.lenslets].astype(float)
        delivery = self.painter.deliver(self.load, np.ones_like(wanted), wanted, self.ladder.actual_mw)
        scene = self.desk.scene(self.painter.frames(self.load, delivery.dims), "cells")
        power = Scene({}, self.desk.powers(self.desk.roles.write_source, self.ladder.set_mw[delivery.rung]))
        return replace(combine(scene, power), settle_s=None), delivery.light

    def read(self, scene: Scene) -> Floats:
        return self.probe.read(scene)


class SourceWriter(ValveWriter):
    """A valve with one spot, before the rest of the bench exists. Light is in mW."""

    def __init__(self, desk: Desk) -> None:
        super().__init__(desk)
        ladder = power_ladder(desk.rig, desk.roles.write_source)
        self.least, self.most = float(ladder[0]), float(ladder[-1])
        if self.least == self.most:
            raise Refusal("with no panels, the write_source must have a range: set its min_mw and max_mw")
        workers = (desk.roles.write_source, "power_meter", "output_meter")
        self.by_hand = any(desk.rig.devices[role].manual for role in workers if role in desk.rig)
        self.probe = None
        if "output_meter" not in desk.rig:
            self.probe = CameraProbe(desk, desk.roles.valve_camera, desk.roles.read_source, None)
            self.probe.range_on(self.scene(0.0)[0])

    def scene(self, light: ArrayLike) -> tuple[Scene, Floats]:
        """A scene with no power in it stands for a blocked beam."""
        wanted = float(np.max(light))
        if wanted < self.least / 2:
            return Scene(), np.zeros(1)
        power_mw = min(max(float(f"{wanted:.3g}"), self.least), self.most)
        return Scene({}, {self.desk.roles.write_source: power_mw}), np.array([power_mw])

    def light_seen(self, expected: Floats) -> Floats:
        """A meter knows better than a set point, above all one that was set by hand."""
        metered = expected.any() and "power_meter" in self.desk.rig
        return np.array([self.power_at_valve_mw()]) if metered else expected

    def read(self, scene: Scene) -> Floats:
        rig = self.desk.rig
        rig.present(scene)
        self.desk.light(self.desk.roles.write_source, bool(scene.powers_mw))
        if self.probe:
            return self.probe.read(Scene())
        rig.frames += 1
        return np.array([self.meter_w("output_meter")])


def valve_writer(desk: Desk) -> ValveWriter:
    return PanelWriter(desk) if desk.design.has_panels else SourceWriter(desk)
