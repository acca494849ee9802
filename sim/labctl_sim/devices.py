"""Simulated devices: the same interfaces as real ones, on a shared `World`, with injected faults."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from pydantic import Field

from labctl_drivers.devices import (
    Camera,
    Device,
    Image,
    LightValve,
    Panel,
    PanelImage,
    PowerMeter,
    Shutter,
    Source,
)
from labctl_drivers.errors import DeviceFault, PassingFault
from labctl_drivers.settings import (
    CameraSettings,
    DeviceSettings,
    PanelSettings,
    PowerMeterSettings,
    ShutterSettings,
    SourceSettings,
    ValveSettings,
)
from labctl_sim.beams import OpenExposure
from labctl_sim.world import World

LINK_FAULTS = {"timeout": "no reply in time", "garbled": "a garbled reply", "disconnect": "connection lost"}


class Simulated[SettingsT: DeviceSettings](Device[SettingsT]):
    def __init__(self, settings: SettingsT, world: World, role: str) -> None:
        super().__init__(settings, world.clock, role)
        self.world = world

    def connect(self) -> str:
        return f"simulated {self.role}"

    def _exchange(self) -> str | None:
        """Raise an injected fault of the link, or return the kind of any other."""
        faults = self.world.physics.faults
        if not faults.rate or self.world.state.fault_noise.random() >= faults.rate:
            return None
        possible = [kind for kind in faults.kinds if kind in LINK_FAULTS or isinstance(self, Camera)]
        kind = str(self.world.state.fault_noise.choice(possible)) if possible else None
        if kind in LINK_FAULTS:
            raise PassingFault(f"{self.role}: {LINK_FAULTS[kind]} (injected)")
        return kind

    def _turn(self, knob: str, value: Any) -> None:
        self._exchange()
        self.world.controls.knobs[f"{self.role}.{knob}"] = value

    def _knob(self, knob: str, default: Any = None) -> Any:
        return self.world.controls.knobs.get(f"{self.role}.{knob}", default)

    def is_on(self) -> bool:
        return bool(self._knob("on"))


class SimulatedPanel(Simulated[PanelSettings], Panel[PanelSettings]):
    Settings = PanelSettings

    def _show(self, image: PanelImage) -> None:
        self._exchange()
        self.world.show(self.role, image)


class SimulatedCameraSettings(CameraSettings):
    exposure_s: float | None = Field(None, gt=0)
    """Fixes the exposure."""


class SimulatedCamera(Simulated[SimulatedCameraSettings], Camera[SimulatedCameraSettings]):
    Settings = SimulatedCameraSettings
    _exposure: OpenExposure | None = None

    def connect(self) -> str:
        sensor, fixed_s = self.world.sensors[self.role], self.settings.exposure_s
        self.shape, self.full_scale = sensor.shape, sensor.full_scale
        self.exposure_range_s = (
            fixed_s or sensor.physics.min_exposure_s,
            fixed_s or sensor.physics.max_exposure_s,
        )
        return super().connect()

    def _set_exposure(self, exposure_s: float) -> float:
        self._turn("exposure_s", exposure_s)
        return exposure_s

    def trigger(self) -> None:
        self._exposure = self._begin()

    def fetch(self) -> Image:
        exposure, self._exposure = self._exposure, None
        return self._deliver(self._finish(exposure) if exposure else None)

    def burst(self, count: int) -> Iterator[tuple[float, Image]]:
        """The camera runs alone, one exposure ahead of the caller, so two cameras can run side by side."""
        if count < 1:
            return
        exposure = self._begin()
        try:
            for left in reversed(range(count)):
                start_s, image = self.world.started_s + exposure.start_s, self._finish(exposure)
                if left:
                    exposure = self._begin()
                yield start_s, self._deliver(image)
        finally:
            self.world.cancel_exposure(exposure)

    def _begin(self) -> OpenExposure:
        return self.world.begin_exposure(self.role, self._knob("exposure_s", self.exposure_range_s[0]))

    def _finish(self, exposure: OpenExposure) -> Image | None:
        self.clock.sleep(exposure.end_s - self.world.now_s)
        return self.world.finish_exposure(exposure)

    def _deliver(self, image: Image | None) -> Image:
        """Pass an image on, unless an injected fault spoils it."""
        faults, sent = self.world.physics.faults, self.world.state.last_images
        if self.world.is_past(faults.fail_at_s):
            raise PassingFault(f"{self.role}: no frame arrived (injected)")
        fault = self._exchange()
        if fault == "stale" and self.role in sent:
            return sent[self.role].copy()
        if image is None or fault in ("stale", "dropped"):
            raise PassingFault(f"{self.role}: no frame arrived")
        if fault == "saturated":
            image = np.full_like(image, self.full_scale)
        if faults.rate:
            sent[self.role] = image
        return image


class SimulatedValve(Simulated[ValveSettings], LightValve[ValveSettings]):
    Settings = ValveSettings

    def _set_drive(self, drive_vrms: float, drive_hz: float) -> None:
        self._turn("drive", [drive_vrms, drive_hz])
        self._apply()

    def set_on(self, on: bool) -> None:
        if on and not self._knob("drive"):
            raise DeviceFault(f"{self.role}: set the drive before switching it on")
        self._turn("on", on)
        self._apply()

    def _apply(self) -> None:
        drive_vrms, drive_hz = self._knob("drive") if self.is_on() else (0.0, 0.0)
        self.world.set_drive(self.role, drive_vrms, drive_hz)


class SimulatedSource(Simulated[SourceSettings], Source[SourceSettings]):
    Settings = SourceSettings

    def _set_power(self, power_mw: float) -> None:
        self._turn("power_mw", power_mw)
        self._apply()

    def set_on(self, on: bool) -> None:
        self._turn("on", on)
        self._apply()

    def _apply(self) -> None:
        self.world.set_light(self.role, self._knob("power_mw", self.settings.min_mw) * self.is_on())


class SimulatedShutter(Simulated[ShutterSettings], Shutter[ShutterSettings]):
    Settings = ShutterSettings

    def set_on(self, on: bool) -> None:
        self._turn("on", on)
        self.world.set_shutter(self.role, on)


class SimulatedPowerMeter(Simulated[PowerMeterSettings], PowerMeter[PowerMeterSettings]):
    Settings = PowerMeterSettings

    def read_power_w(self) -> float:
        self._exchange()
        return self.world.read_meter_w(self.role)


SIMULATED: dict[type, type[Simulated[Any]]] = {
    Panel: SimulatedPanel,
    Camera: SimulatedCamera,
    LightValve: SimulatedValve,
    Source: SimulatedSource,
    Shutter: SimulatedShutter,
    PowerMeter: SimulatedPowerMeter,
}
