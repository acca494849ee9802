"""A bench with devices, real or simulated."""

import json
import logging
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from labctl.bench import acceptance, archive, fitness, upkeep
from labctl.bench.acquisition import BenchMoved
from labctl.bench.base import Bench, CalibrationSummary, Progress
from labctl.bench.calibrating import CalibrationJob
from labctl.bench.cascade import CascadeEngine, backlight
from labctl.bench.checks import SECOND_STAGE_ERRORS, UsualErrors
from labctl.bench.drift import Drift
from labctl.bench.engine import Engine
from labctl.bench.folded import FoldedEngine
from labctl.bench.migration import STATE_FORMAT, current_state
from labctl.bench.scheme import Capacity, LayerScheme
from labctl.bench.stage import WorkingStage
from labctl.benchfile import BenchFile
from labctl.learning.neurons import Neuron, ShiftedSigmoid, SquareLaw, ValveCurve
from labctl_calibration import store
from labctl_calibration.lighting import PREFERRED_EXPOSURE_S
from labctl_calibration.model.stage_devices import stage_devices
from labctl_drivers.arrays import Floats
from labctl_drivers.devices import Image
from labctl_drivers.errors import Refusal

IDLE_S = 600.0
"""After so long without a frame, the sources are found anew."""

log = logging.getLogger("labctl.bench")


class OpticalBench(Bench):
    def __init__(self, file: BenchFile) -> None:
        super().__init__(file, stage_devices(file.devices, file.lenslets, file.optics))
        self.rig = file.build_rig()
        self.rig.on_images = lambda images: self.on_images(images)
        self.calibration: store.Calibration | None = None
        self.stages: list[WorkingStage] = []
        self._lit, self._darkenings = False, 0
        self._checked_at, self._used_at_s, self._retries_before = 0, 0.0, 0
        with ExitStack() as leaving:
            if not file.simulated:
                from labctl.safety import guard

                leaving.enter_context(guard(file, self.rig))
            leaving.callback(self.rig.close)
            leaving.callback(self.make_safe)
            self.rig.connect()
            self.identities = dict(self.rig.identities)
            self._leaving = leaving.pop_all()

    def close(self) -> None:
        self._leaving.close()

    def make_safe(self) -> None:
        """Close the shutters, and switch off the sources and the valve until the bench is next used."""
        self._lit = False
        self.rig.make_safe()

    def confirm(self) -> None:
        self.rig.watch.confirm()

    @property
    def frames(self) -> int:
        return self.rig.frames

    @property
    def figures(self) -> Mapping[str, Any]:
        return self.calibration.about["figures"] if self.calibration else {}

    @property
    def images(self) -> dict[str, Image]:
        return {role: picture.image for role, picture in self.rig.pictures.items()}

    @property
    def seconds(self) -> float:
        return self.rig.clock.now()

    @contextmanager
    def safely(self) -> Iterator[None]:
        if not self.rig.identities:
            raise Refusal("this bench is closed: open it again with open_bench")
        try:
            with self.rig.watch.vouching():
                yield
        except BaseException:
            self.make_safe()
            raise

    @contextmanager
    def working(self) -> Iterator[None]:
        with self.safely():
            if not self.calibration:
                self.calibrate()
            elif not self._lit:
                self._wake()
            yield

    @property
    def store_folder(self) -> Path:
        return archive.folder_for(self.file, self.fingerprint)

    def calibrate(
        self, steps: Collection[str] = (), *, force: bool = False, progress: Progress | None = None
    ) -> CalibrationSummary:
        with self.safely():
            measured = force or bool(steps) or not self._adopt_stored()
            if measured:
                self.use(None)
                job = CalibrationJob(
                    self.file,
                    self.rig,
                    self.stage_devices,
                    self.store_folder,
                    progress or (lambda step: None),
                )
                self.use(job.run(steps, self._try_out))
                self.begin(None)
        assert self.calibration
        return CalibrationSummary(self.calibration.file, measured, self.calibration.about["figures"])

    def _try_out(self, calibration: store.Calibration) -> dict[str, Any]:
        """The errors of a new calibration, on fresh patterns."""
        try:
            self.use(calibration)
            return acceptance.measure(self, self.stages[0])
        finally:
            self.use(None)

    def peek_calibration(self) -> bool:
        if self.file.simulated:
            self.calibrate()
        elif path := archive.newest(self.store_folder):
            self.use(store.load(path))
        return self.calibration is not None

    def _adopt_stored(self) -> bool:
        if not (path := archive.newest(self.store_folder)):
            return False
        self.use(store.load(path))
        try:
            self.begin(None)
        except BenchMoved as moved:
            log.warning("calibrating again, because the bench has changed: %s", moved.evidence)
            self.use(None)
        return self.calibration is not None

    def use(self, calibration: store.Calibration | None) -> None:
        """Work with this calibration from now on. The next use of the bench checks it."""
        if calibration and calibration.about["fingerprint"] != self.fingerprint:
            raise Refusal(
                f"{calibration.file} was made for another bench or geometry than '{self.file.name}'"
            )
        self.calibration, self._lit = calibration, False
        stages = calibration.stages if calibration and self.stage_devices[0].panels else []
        usual = UsualErrors.of(self.figures)
        errors = (usual, SECOND_STAGE_ERRORS if np.isfinite(usual.worst) else usual)
        self.stages = [
            WorkingStage(self.rig, *pair, early=len(stages) == 1)
            for pair in zip(stages, errors, strict=False)
        ]
        self.rig.warm_up_s = max((stage.warmup for stage in stages), default=0.0)
        if len(stages) > 1:  # the first valve's camera must be able to watch at any read power
            first, second = self.stages
            watching = first.codec.solvers[first.roles.valve_camera]
            second.codec.limit_power(
                watching.most_mw(stages[0].spots.read_mw * stages[0].spots.read_exposure_s)
            )

    def require_accuracy(self, scheme: LayerScheme, sizes: Sequence[int]) -> None:
        figures = self.figures
        if not figures and (path := archive.newest(self.store_folder)):
            with suppress(Refusal):  # a damaged file is named when it is loaded
                figures = store.read_about(path)["figures"]
        fitness.require_accuracy(figures, self.file.calibration, scheme, sizes)

    def _capacities(self) -> tuple[Capacity, ...]:
        return (
            tuple(Capacity(len(stage.slots), stage.fan_in) for stage in self.stages) or super()._capacities()
        )

    def begin(self, seed: int | None) -> None:
        self.rig.restart(seed)
        self._retries_before = self.rig.retries
        for stage in self.stages:
            stage.use(Drift())
        self._wake()

    def _wake(self) -> None:
        """Light the bench, and find out where its sources and its valve stand."""
        self._darkenings = self.rig.watch.darkenings
        for stage in self.stages:
            stage.lighting.light_up(warm=True)
            if self.signed:
                self.rig.switch("bias_shutter", True)
            upkeep.unlock(stage)
        self._lit = True
        self.check()

    def check(self, thorough: bool = False) -> bool:
        """Measure and repair the drift, or raise `BenchMoved`. Say whether it changed a neuron."""
        changed = False
        for index, stage in enumerate(self.stages):
            if index:
                self.rig.present(backlight(self.stages[0]).scenes["cells"])
            changed |= upkeep.check(stage, thorough)
        self._checked_at, self._used_at_s = self.frames, self.seconds
        return changed

    def _attend[T](self, work: Callable[[], T]) -> T:
        self.rig.attend()
        if self.seconds - self._used_at_s > IDLE_S or self.rig.watch.darkenings != self._darkenings:
            self._wake()
        elif self.frames_until_check() <= 0:
            self.check()
        result = upkeep.surviving(self.stages, lambda: self.check(thorough=True), work)
        self._used_at_s = self.seconds
        return result

    @property
    def check_frames(self) -> int:
        return sum(len(devices.cameras) for devices in self.stage_devices)

    def frames_until_check(self) -> int:
        return self._checked_at + self.file.calibration.check_every_frames - self.frames

    def frame_seconds(self, scheme: LayerScheme, sizes: Sequence[int]) -> float:
        if not self.stages:
            return self.rig.declared_settle_s + PREFERRED_EXPOSURE_S
        job = scheme.optical_sums, scheme.valve, max(sizes[:-1]) + 1
        return float(np.mean([stage.frame_seconds(*job) for stage in self.stages]))

    def _multiply(self, weights: Floats, inputs: Floats) -> Floats:
        return self.layered_engine(self.scheme(sums="optical", folded=True)).multiply([(weights, inputs)])[0]

    def _neuron(self, scheme: LayerScheme, chosen: Neuron | None) -> Neuron:
        if scheme.valve:
            curves = self.stages[0].calibration.valve.curves
            return ValveCurve(curves.sums, curves.nominal)
        return chosen or (SquareLaw() if scheme.encoding == "signed" else ShiftedSigmoid())

    def layered_engine(self, scheme: LayerScheme, neuron: Neuron | None = None) -> FoldedEngine:
        return FoldedEngine(scheme, self._neuron(scheme, neuron), self.stages[0], self._attend)

    def engine(self, scheme: LayerScheme, neuron: Neuron | None = None) -> Engine:
        if scheme.cascade:
            return CascadeEngine(scheme, self._neuron(scheme, neuron), self.stages, self._attend)
        return super().engine(scheme, neuron)

    def health(self) -> dict[str, float]:
        first = self.stages[0].drift
        return {
            "write_gain": first.write_gain,
            "read_gain": first.read_gain,
            "valve_gain": first.valve_gain,
            "undelivered": sum(stage.drift.undelivered for stage in self.stages),
            "retries": self.rig.retries - self._retries_before,
        }

    def state(self) -> dict[str, Any]:
        header = {
            "format": STATE_FORMAT,
            "drift": [asdict(stage.drift) for stage in self.stages],
            "counts": [self.frames, self._checked_at, self.rig.retries - self._retries_before],
            "used_at_s": self._used_at_s,
            "calibration": self.calibration and self.calibration.about["time"],
        }
        devices = {f"devices.{name}": part for name, part in self.rig.snapshot().items()}
        return {"header": np.array(json.dumps(header)), **devices}

    def restore(self, state: Mapping[str, Any], calibration: Path | None) -> None:
        """Devices that can be put back carry on exactly. Others, or a new calibration, are checked first."""
        state = current_state(state)
        header = json.loads(str(state["header"]))
        self.use(store.load(calibration) if calibration else None)
        assert self.calibration
        self.rig.frames, self._checked_at, retries = header["counts"]
        self._retries_before = self.rig.retries - retries
        same_calibration = header["calibration"] == self.calibration.about["time"]
        for stage, stored in zip(self.stages, header["drift"], strict=True):
            stage.use(Drift(**stored) if same_calibration else Drift(undelivered=stored["undelivered"]))
        if self.rig.restore(
            {name.removeprefix("devices."): state[name] for name in state if name != "header"}
        ):
            self._used_at_s, self._lit = header["used_at_s"], same_calibration
