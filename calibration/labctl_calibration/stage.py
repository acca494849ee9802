"""A calibrated stage at work: it measures sums, and drives the valve to given sums.

Reference lenslets ride in every frame. They follow both sources, and one of them, a different one each
frame, is dark: so a stale frame, a blocked beam or a bumped panel shows before its numbers are used.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from labctl_calibration.painter import Block, Load, Painter, joined
from labctl_calibration.probes import whole_periods
from labctl_calibration.readout import SATURATED
from labctl_calibration.results import StageCalibration
from labctl_calibration.tracking import BadFrame, Drift
from labctl_drivers.arrays import Floats, Ints
from labctl_drivers.devices import Camera
from labctl_drivers.rig import Picture, Rig, Scene

FILL = 0.85
PREFERRED_EXPOSURE_S = 0.01
EXPOSURE_STEPS_PER_OCTAVE = 6
REFERENCE_TOLERANCE = 0.04
VALVE_REFERENCE_TOLERANCE = 0.15
MARKER_CONTRAST = 0.2
MARKER_LIGHT = 0.12
FLASH = 1.5


@dataclass(frozen=True, eq=False)
class Shot:
    """One planned frame. The load's last rows are the references, and of those the last is the marker."""

    scene: Scene
    load: Load
    dims: Floats
    products: Floats
    """Known for the references; for the other rows, a bound or an earlier measurement."""
    power_mw: float
    rows: int
    number: int


class Stage:
    def __init__(self, rig: Rig, known: StageCalibration) -> None:
        self.rig, self.known, self.design, self.roles = rig, known, known.design, known.design.roles
        self.painter, self.drift = Painter(known), Drift()
        self.set_mw, self.actual_mw = known.power.set_mw, known.power.actual_mw
        self.references = known.references
        usable = known.valve.curves.usable if self.design.has_valve else known.cells.usable
        free = np.setdiff1d(np.flatnonzero(usable), self.references)
        self.slots: Ints = free[np.lexsort(-known.geometry.grid[free].T[::-1])]
        """The lenslets for neurons, row by row."""
        self._reference_loads: dict[int, tuple[Load, Floats]] = {}
        self.sum_eye = known.spots.eyes.get(self.roles.sum_camera)
        if self.design.has_valve:
            self.valve_eye = known.spots.eyes[self.roles.valve_camera].select(known.valve.spots)

    def limit_power(self, most_mw: float) -> None:
        rungs = max(int(np.searchsorted(self.set_mw, most_mw, "right")), 1)
        self.set_mw, self.actual_mw = self.set_mw[:rungs], self.actual_mw[:rungs]

    def _with_references(self, lenslets: Ints, blocks: Sequence[Block], number: int) -> tuple[Load, Floats]:
        """The load of a frame, and the products of its references."""
        turn = number % len(self.references)
        if self.design.copied or turn not in self._reference_loads:  # a cascade's references share the inputs
            *lit, marker = np.roll(self.references, turn)
            inputs = blocks[0].inputs[:1] if self.design.copied else np.ones((1, 1))
            ones = np.ones((len(lit), inputs.shape[1]))
            marker_load, marker_product = self.painter.marker(int(marker), inputs)
            load = joined([self.painter.load(np.array(lit), Block(ones, ones * inputs)), marker_load])
            self._reference_loads[turn] = load, np.append(np.full(len(lit), inputs.sum()), marker_product)
        load, products = self._reference_loads[turn]
        return joined([*self.painter.loads(lenslets, blocks), load]), products

    def _next_number(self) -> int:
        self.drift.shots += 1
        return self.drift.shots

    def plan_sums(self, blocks: Sequence[Block]) -> Shot:
        """A frame that measures Σ w·a for each row. Neither weights nor inputs may be negative."""
        assert self.sum_eye
        rows, number, painter = sum(map(len, blocks)), self._next_number(), self.painter
        load, known_products = self._with_references(self.slots[:rows], blocks, number)
        products = np.concatenate([*(block.bound() for block in blocks), known_products])
        capacity, dims = self.sum_eye.capacity, np.ones(len(products))
        # The references are as bright as the brightest row could be.
        rate = painter.light(load, dims, products) / capacity[load.lenslets]
        level = max(rate[:rows].max(), 0.02 * rate[rows:].max())
        dims[rows:] = np.minimum(painter.dims_for(load, products, level * capacity[load.lenslets])[rows:], 1)
        dims[-1] = dims[-2]

        def light_per_mw() -> Floats:
            own = painter.everywhere(load, painter.light(load, dims, products))
            return painter.with_leakage(own) * self.drift.write_gain

        light = light_per_mw()
        shortest_s, longest_s = self._sum_exposures_s()
        most_mw = FILL / (np.max(light / capacity) * shortest_s)
        if self.design.has_valve:  # W′ lights the valve too
            most_mw = min(most_mw, self.known.valve.reference_light / light.max())
        enough_mw = FILL / (np.max(light / capacity) * min(max(PREFERRED_EXPOSURE_S, shortest_s), longest_s))
        enough, too_much = np.searchsorted(self.actual_mw, [enough_mw, most_mw]).tolist()
        rung = max(min(enough, too_much - 1), 0)
        if self.actual_mw[0] > most_mw:
            wanted = painter.light(load, dims, products) * most_mw / self.actual_mw[0]
            dims = np.maximum(painter.dims_for(load, products, wanted), 0.02 * dims)
            dims[-1] = dims[-2]
            light = light_per_mw()
        exposures_s = self._sum_exposure(light * self.actual_mw[rung]) or {self.roles.sum_camera: shortest_s}
        scene = self._scene(load, dims, rung, light.max(), exposures_s, self.known.timing.settle_s)
        return Shot(scene, load, dims, products, float(self.actual_mw[rung]), rows, number)

    def plan_valve(
        self, blocks: Sequence[Block], products: Floats, sums: Floats, lenslets: Ints | None = None
    ) -> Shot:
        """A frame that gives the valve `sums`, from rows whose Σ w·a is `products`.

        The panels show the weights rescaled to their range; the scale comes back as light.
        """
        valve, drift, rows, number = self.known.valve, self.drift, len(sums), self._next_number()
        lenslets = self.slots[:rows] if lenslets is None else lenslets
        load, known_products = self._with_references(lenslets, blocks, number)
        wanted = np.full(len(load.lenslets), valve.reference_light)
        wanted[:rows] = np.clip(sums, 0, valve.curves.sums[-1]) * valve.curves.light_per_sum[lenslets]
        wanted[-1] = 0
        wanted /= drift.write_gain * drift.valve_gain * drift.gains_of(len(valve.spots))[load.lenslets]
        products = np.concatenate([products, known_products])
        delivery = self.painter.deliver(load, products, wanted, self.actual_mw)
        drift.undelivered += int(delivery.short[:rows].sum())
        dims, power_mw = delivery.dims, float(self.actual_mw[delivery.rung])
        # The marker is dimmed like the references or, on panels of poor contrast, until the valve stays off.
        marker_light = np.full(len(dims), MARKER_LIGHT * valve.reference_light / power_mw)
        dims[-1] = min(dims[-2], self.painter.dims_for(load, products, marker_light)[-1])
        light = delivery.light * drift.write_gain
        flash = drift.last_peak_per_mw * max(power_mw, drift.last_power_mw) > FLASH * valve.reference_light
        exposures_s = self._sum_exposure(light) if self.sum_eye else {}
        scene = self._scene(
            load,
            dims,
            delivery.rung,
            light.max() / power_mw,
            exposures_s,
            valve.settle_s + flash * valve.recovery_s,
        )
        return Shot(self.reading_valve(scene), load, dims, products, power_mw, rows, number)

    def reading_valve(self, scene: Scene, read_mw: float | None = None) -> Scene:
        """Add the valve camera, with the dose at which it was calibrated. A cascade chooses the power."""
        spots, source, camera = self.known.spots, self.roles.read_source, self.roles.valve_camera
        dose = spots.read_mw * spots.read_exposure_s * _step_down(1 / max(self.drift.read_gain - 0.05, 1))
        shortest_s, _ = self.rig.get(camera, Camera).exposure_range_s
        if read_mw is None and source in self.rig:
            read_mw = max(min(spots.read_mw, dose / shortest_s), self.rig.devices[source].settings.min_mw)
        powers_mw = {**scene.powers_mw, source: read_mw} if read_mw else scene.powers_mw
        return replace(
            scene, powers_mw=powers_mw, exposures_s={**scene.exposures_s, camera: dose / (read_mw or 1.0)}
        )

    def _sum_exposures_s(self) -> tuple[float, float]:
        shortest_s, longest_s = self.rig.get(self.roles.sum_camera, Camera).exposure_range_s
        return max(shortest_s, self.known.cameras.period_s), longest_s

    def _sum_exposure(self, light: Floats) -> dict[str, float]:
        """The sum camera's exposure for this light, or nothing if even the shortest would saturate."""
        assert self.sum_eye
        shortest_s, longest_s = self._sum_exposures_s()
        exposure_s = FILL / float(np.max(light / self.sum_eye.capacity))
        if exposure_s < 0.93 * shortest_s:
            return {}
        exposure_s = min(max(_step_down(exposure_s), shortest_s), longest_s)
        return {self.roles.sum_camera: whole_periods(exposure_s, self.known.cameras.period_s)}

    def _scene(
        self,
        load: Load,
        dims: Floats,
        rung: int,
        peak_per_mw: float,
        exposures_s: dict[str, float],
        settle_s: float,
    ) -> Scene:
        self.drift.last_peak_per_mw, self.drift.last_power_mw = (
            float(peak_per_mw),
            float(self.actual_mw[rung]),
        )
        source = self.roles.write_source
        powers_mw = {source: float(self.set_mw[rung])} if source in self.rig else {}
        return Scene(self.painter.frames(load, dims), powers_mw, exposures_s, settle_s)

    def _sum_light(self, shot: Shot, pictures: Mapping[str, Picture]) -> Floats:
        """Each row's own light per mW, as the camera has it."""
        assert self.sum_eye
        readings, fill = self.sum_eye.read(pictures[self.roles.sum_camera])
        if fill >= SATURATED:
            raise BadFrame(f"{self.roles.sum_camera} is saturated")
        own = self.known.leakage.unmix(readings) / self.drift.gains_of(len(readings))
        return own[shot.load.lenslets] / shot.power_mw

    def read_sums(self, shot: Shot, pictures: Mapping[str, Picture]) -> Floats:
        light, rows = self._sum_light(shot, pictures), shot.rows
        expected = self.painter.light(shot.load, shot.dims, shot.products)[rows:]
        gain = self.drift.follow("write", light[rows:], expected, REFERENCE_TOLERANCE)
        return self.painter.products(shot.load, np.maximum(shot.dims, 1e-9), light / gain)[:rows]

    def with_inputs(self, shot: Shot, block: Block) -> Shot:
        """In a cascade: the same frame, now that the inputs which it really had are known."""
        load, known_products = self._with_references(shot.load.lenslets[: shot.rows], [block], shot.number)
        return replace(shot, load=load, products=np.concatenate([shot.products[: shot.rows], known_products]))

    def read_valve(self, shot: Shot, pictures: Mapping[str, Picture], read_mw: float | None = None) -> Floats:
        """The activations, on the scale of the nominal curve."""
        if self.roles.sum_camera in shot.scene.exposures_s:
            self.read_sums(shot, pictures)
        valve, camera = self.known.valve, self.roles.valve_camera
        readings, fill = self.valve_eye.read(pictures[camera])
        if fill >= SATURATED:
            raise BadFrame(f"{camera} is saturated")
        read_mw = read_mw or shot.scene.powers_mw.get(self.roles.read_source, 1.0)
        outputs = valve.leakage.unmix(readings * (valve.spots >= 0))[shot.load.lenslets] / read_mw
        lit, expected = outputs[shot.rows :], np.roll(valve.reference_outputs, shot.number)
        gain, inverting = self.drift.read_gain, valve.curves.inverting
        if (lit[-1] / (gain * expected[-1]) - 1) * (1 if inverting else -1) < MARKER_CONTRAST:
            raise BadFrame("the valve's reference spots do not show this frame's pattern")
        if not inverting:
            gain = self.drift.follow("read", lit[:-1], expected[:-1], VALVE_REFERENCE_TOLERANCE)
        lenslets = shot.load.lenslets[: shot.rows]
        return (outputs[: shot.rows] / gain - valve.curves.offset[lenslets]) / valve.curves.gain[lenslets]


def _step_down(value: float) -> float:
    """Round down to a coarse scale, so that a setting seldom changes."""
    return float(2 ** (math.floor(math.log2(value) * EXPOSURE_STEPS_PER_OCTAVE) / EXPOSURE_STEPS_PER_OCTAVE))
