"""From numbers to panel images, and the light that those images will give."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields

import numpy as np

from labctl_calibration.model.calibration import StageCalibration
from labctl_calibration.model.cell_map import share_cells
from labctl_calibration.model.exposure import PowerLadder
from labctl_calibration.model.light import Leakage
from labctl_calibration.model.modulators import GreyTable, modulator_for
from labctl_drivers.arrays import Flags, Floats, Ints
from labctl_drivers.devices import PanelImage


@dataclass(frozen=True, eq=False)
class Rows:
    """(n, I) weights and inputs: one row for each of n neurons."""

    weights: Floats
    inputs: Floats

    def __len__(self) -> int:
        return len(self.weights)

    @classmethod
    def even(cls, count: int) -> Rows:
        """Plain light, with a product of 1."""
        return cls(np.ones((count, 1)), np.ones((count, 1)))

    def bound(self) -> Floats:
        """The most that each row's |Σ w·a| can be, known without working it out."""
        weights, inputs = np.abs(self.weights), np.abs(self.inputs)
        by_norms = np.sqrt(np.einsum("ni,ni->n", weights, weights) * np.einsum("ni,ni->n", inputs, inputs))
        by_peaks = np.minimum(
            weights.sum(axis=1) * inputs.max(axis=1), inputs.sum(axis=1) * weights.max(axis=1)
        )
        return np.asarray(np.minimum(by_norms, by_peaks))


@dataclass(frozen=True, eq=False)
class CellPattern:
    """What some neurons hold, one a row, before they are attenuated. Light is per mW."""

    neurons: Ints
    weights: Floats
    inputs: Floats
    """Transmissions of the cells, the largest at 1."""
    unit: Floats
    """The light for Σ w·a = 1."""
    weight_background: Floats
    input_background: Floats
    """The light of lit cells through the other panel's dark."""
    square_background: Floats
    """The part of that which goes as the square of the inputs."""


def joined(patterns: Sequence[CellPattern]) -> CellPattern:
    parts = ([getattr(pattern, part.name) for pattern in patterns] for part in fields(CellPattern))
    return CellPattern(*map(np.concatenate, parts))


@dataclass(frozen=True, eq=False)
class InputBlocks:
    """The cells of each input at one fan-in, and what makes all blocks of a neuron equally bright."""

    shown: Ints
    counted: Ints
    levelling: Floats
    """(neurons, cells); 0 for a cell that does not count."""
    least: Floats
    """The gain of each neuron's faintest block."""


@dataclass(frozen=True, eq=False)
class Delivery:
    """How a pattern is to be lit so that the valve gets what was asked."""

    attenuation: Floats
    power_step: int
    own_light: Floats
    """What every neuron will gather, at that power."""
    short: Flags
    """The rows that the source cannot light enough."""


class FrameEncoder:
    """Each neuron is attenuated by a factor of its own: on both panels, if it has its own inputs."""

    def __init__(self, calibration: StageCalibration, bits: Mapping[str, int]) -> None:
        devices, self.cells = calibration.devices, calibration.cells
        self.path, self.cell_map = devices.inputs, calibration.geometry.cell_map
        self._roles = devices.panels
        panels, signed = calibration.panels, devices.detection.signed
        self._modulators = {role: modulator_for(panels[role], bits[role]) for role in self._roles}
        self._tables = {role: GreyTable(calibration.grey[role], panels[role], signed) for role in self._roles}
        self._exponent = 2 if self.path == "own" else 1
        self._floor_bend = calibration.grey[self._roles[-1]].floor_bend
        self._gains = self.cells.gains.astype(np.float32)
        self._blocks: dict[int, InputBlocks] = {}

    @property
    def fan_in(self) -> int:
        return len(self.cells.live)

    @property
    def shares_inputs(self) -> bool:
        return self.path in ("shared", "valve")

    def blocks(self, inputs: int) -> InputBlocks:
        if inputs not in self._blocks:
            shown, counted = share_cells(self.cell_map.places, self.cells.live, inputs)
            gains = self.cells.gains[:, counted].sum(axis=2)
            levelling = np.zeros(self.cells.gains.shape, np.float32)
            levelling[:, counted] = (gains.min(axis=1, keepdims=True) / gains)[..., None]
            self._blocks[inputs] = InputBlocks(shown, counted, levelling, gains.min(axis=1))
        return self._blocks[inputs]

    def pattern(self, neurons: Ints, rows: Rows) -> CellPattern:
        """Rescale each row to the panels' range, and spread it over the cells."""
        weights, inputs = rows.weights, rows.inputs
        if self.path == "host":
            weights, inputs = weights * inputs, np.ones_like(inputs)
        weight_scale = _largest(weights)
        input_scale = np.ones(len(inputs)) if self.path == "valve" else _largest(inputs)
        blocks, weights = self.blocks(weights.shape[1]), _scaled(weights, weight_scale)
        cell_weights = weights.take(blocks.shown, axis=1, mode="wrap")
        cell_weights *= blocks.levelling[neurons]
        cell_inputs = _scaled(inputs, input_scale).take(blocks.shown, axis=1, mode="wrap")
        least, floors = blocks.least[neurons], self.cells.input_floor[neurons]
        lit = cell_inputs * self._gains[neurons]
        return CellPattern(
            neurons,
            cell_weights,
            cell_inputs,
            least / (weight_scale * input_scale),
            self.cells.weight_floor[neurons] * least * np.einsum("ni->n", weights),
            floors * (1 + self._floor_bend) * np.einsum("nc->n", lit),
            -floors * self._floor_bend * np.einsum("nc,nc->n", lit, cell_inputs),
        )

    def background_light(self, pattern: CellPattern, attenuation: Floats) -> Floats:
        """The light that has nothing to do with the product."""
        on_inputs = attenuation ** (self._exponent - 1)
        from_inputs = on_inputs * (pattern.input_background + on_inputs * pattern.square_background)
        return attenuation * pattern.weight_background + from_inputs + self.cells.floor[pattern.neurons]

    def light(self, pattern: CellPattern, attenuation: Floats, products: Floats) -> Floats:
        signal = attenuation**self._exponent * pattern.unit * products
        return np.asarray(signal + self.background_light(pattern, attenuation))

    def per_product(self, pattern: CellPattern, attenuation: Floats) -> Floats:
        """The light that a product of 1 adds."""
        return np.asarray(np.maximum(attenuation, 1e-9) ** self._exponent * pattern.unit)

    def attenuation_for(self, pattern: CellPattern, products: Floats, light: Floats) -> Floats:
        """Solve `light` for the attenuation, which cannot pass 1."""
        signal = pattern.unit * np.maximum(products, 0)
        if self._exponent == 2:
            square = np.maximum(signal + pattern.square_background, 0)
            linear = pattern.weight_background + pattern.input_background
        else:
            square, linear = 0 * signal, signal + pattern.weight_background
        wanted = np.clip(light - self.background_light(pattern, np.zeros_like(light)), 0, 1e100)
        linear = np.maximum(linear, 0)
        root = np.maximum(linear + np.sqrt(linear**2 + 4 * square * wanted), 1e-100)
        return np.asarray(np.minimum(2 * wanted / root, 1))

    def everywhere(self, pattern: CellPattern, light: Floats) -> Floats:
        """Each neuron's own light: the pattern's, and for the rest what passes their dark weights."""
        own = self.cells.floor.copy()
        if self.shares_inputs:
            own += self.cells.input_floor * (self._gains @ pattern.inputs[0])
        own[pattern.neurons] = light
        return own

    def full_light(self, pattern: CellPattern, products: Floats) -> Floats:
        """With no attenuation."""
        return np.maximum(self.light(pattern, np.ones_like(products), products), 1e-30)

    def deliver(
        self, pattern: CellPattern, products: Floats, wanted: Floats, ladder: PowerLadder, leakage: Leakage
    ) -> Delivery:
        """Choose the source power, then attenuate each neuron to its own target.

        What leaks in from its neighbours counts towards a neuron's target.
        """
        full = self.full_light(pattern, products)
        step = power_step(wanted, full, ladder)
        wanted = wanted / ladder.actual_mw[step]
        own, darkest = wanted, self.background_light(pattern, np.zeros_like(wanted))
        for _ in range(3 if leakage.total < 0.1 else 8):
            leaking_in = (leakage.matrix @ self.everywhere(pattern, own))[pattern.neurons]
            own = np.minimum(np.maximum(wanted - leaking_in, darkest), full)
        return Delivery(
            self.attenuation_for(pattern, products, own),
            step,
            self.everywhere(pattern, own) * ladder.actual_mw[step],
            wanted - leaking_in > 1.01 * full,
        )

    def images(self, pattern: CellPattern, attenuation: Floats) -> dict[str, PanelImage]:
        factors = attenuation.astype(np.float32)[:, None]
        images = {self._roles[0]: self._image(self._roles[0], pattern.weights * factors, pattern.neurons)}
        if self.path == "own":
            images[self._roles[1]] = self._image(self._roles[1], pattern.inputs * factors, pattern.neurons)
        elif self.path == "shared":
            images[self._roles[1]] = self._image(self._roles[1], pattern.inputs[-1:], np.zeros(1, np.intp))
        return images

    def _image(self, role: str, transmissions: Floats, neurons: Ints) -> PanelImage:
        modulator = self._modulators[role]
        levels = np.full(self.cell_map.shape, modulator.dark_level, np.uint16)
        levels[neurons] = self._tables[role].fine_levels(transmissions, neurons)
        return modulator.cells(self.cell_map.panels[role], levels)


def power_step(wanted: Floats, full_light: Floats, ladder: PowerLadder) -> int:
    """The lowest source power that reaches every target."""
    return ladder.step_reaching(float(np.max(wanted / full_light)))


def _scaled(rows: Floats, scales: Floats) -> Floats:
    return np.asarray(rows * (1 / scales)[:, None]).astype(np.float32)


def _largest(rows: Floats) -> Floats:
    largest = np.abs(rows).max(axis=1)
    return np.asarray(np.where(largest > 1e-30, largest, 1.0))
