"""Exact arithmetic behind the bench interface. It counts the frames that a folded bench would need."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from labctl.bench.base import Bench, CalibrationSummary, Progress
from labctl.bench.engine import Layer, LayeredEngine
from labctl.bench.scheme import LayerScheme
from labctl.benchfile import BenchFile
from labctl.learning.network import weighted_sums
from labctl.learning.neurons import Neuron, ShiftedSigmoid
from labctl_calibration.model.stage_devices import stage_devices
from labctl_drivers.arrays import Floats

FULL_BENCH = ("input_panel", "weight_panel", "sum_camera", "valve_camera")


class IdealBench(Bench):
    check_frames = 2

    def __init__(self, file: BenchFile) -> None:
        super().__init__(file, stage_devices(FULL_BENCH, file.lenslets, file.optics))
        self._frames = self._checked_at = 0

    @property
    def frames(self) -> int:
        return self._frames

    def count(self, frames: int) -> None:
        if self.frames_until_check() <= 0:
            self.begin(0)
        self._frames += frames

    def calibrate(
        self, steps: Collection[str] = (), *, force: bool = False, progress: Progress | None = None
    ) -> CalibrationSummary:
        figures = {
            "frames": 0,
            "bench_seconds": 0.0,
            "product_error_percent": 0.0,
            "valve_error_percent": 0.0,
        }
        return CalibrationSummary(None, False, figures)

    def _multiply(self, weights: Floats, inputs: Floats) -> Floats:
        self.count(self.scheme().product_frames((len(inputs), len(weights), inputs.shape[1])))
        return np.asarray(inputs @ weights.T)

    def layered_engine(self, scheme: LayerScheme, neuron: Neuron | None = None) -> LayeredEngine:
        return ExactEngine(self, scheme, neuron or ShiftedSigmoid())

    def begin(self, seed: int) -> None:
        self._checked_at = self._frames = self._frames + self.check_frames

    def frames_until_check(self) -> int:
        return self._checked_at + self.file.calibration.check_every_frames - self._frames

    def state(self) -> dict[str, Any]:
        return {"frames": np.array([self._frames, self._checked_at])}

    def restore(self, state: Mapping[str, Any], calibration: Path | None) -> None:
        self._frames, self._checked_at = state["frames"].tolist()


class ExactEngine(LayeredEngine):
    def __init__(self, bench: IdealBench, scheme: LayerScheme, neuron: Neuron) -> None:
        super().__init__(scheme, neuron)
        self.bench = bench

    def layers(self, layers: Sequence[Layer]) -> list[tuple[Floats, Floats]]:
        self.bench.count(self.scheme.frames(layer.shape for layer in layers))
        sums = [weighted_sums(layer.weights, layer.biases, layer.inputs) for layer in layers]
        return [(each, self.neuron(each)) for each in sums]

    def signed_sums(self, weights: Floats, signs: Floats) -> Floats:
        self.bench.count(self.scheme.sum_frames([Layer(weights, np.zeros(len(weights)), signs).shape]))
        return np.asarray(signs @ weights.T)
