"""The six kinds of device.

Callers use the public methods, which hold the bench file's limits; drivers fill in the abstract ones.
No method waits for light to settle: `Rig` does that.
A call that raises `PassingFault` must be safe to repeat.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from labctl_drivers.clock import Clock
from labctl_drivers.errors import Refusal
from labctl_drivers.settings import (
    CameraSettings,
    DeviceSettings,
    PanelSettings,
    PowerMeterSettings,
    ShutterSettings,
    SourceSettings,
    ValveSettings,
)

PanelImage = NDArray[np.unsignedinteger[Any]]
Image = NDArray[np.unsignedinteger[Any]]


class Device[SettingsT: DeviceSettings](ABC):
    """Constructing a device touches no hardware; `connect` does."""

    Settings: ClassVar[type[DeviceSettings]] = DeviceSettings
    manual: ClassVar[bool] = False
    """A person works this device, so labctl cannot make it safe."""

    def __init__(self, settings: SettingsT, clock: Clock, role: str = "device") -> None:
        self.settings = settings
        self.clock = clock
        self.role = role

    @abstractmethod
    def connect(self) -> str:
        """Open the device without turning anything on, and return its identity."""

    def close(self) -> None:
        """Release the device. Harmless if it is not connected."""

    def make_safe(self) -> None:
        """Stop whatever could harm a person or the valve, and confirm it."""


class Panel[PanelT: PanelSettings](Device[PanelT]):
    Settings: ClassVar[type[DeviceSettings]] = PanelSettings
    bits: int = 8
    """A panel that has more says so once it is connected."""

    @property
    def shape(self) -> tuple[int, int]:
        return self.settings.height, self.settings.width

    def show(self, image: PanelImage) -> None:
        """Start to show an image of (rows, columns). The caller must not change it afterwards.

        Every panel takes uint8. One of more than 8 bits takes uint16 too, with 65,535 as its top level.
        """
        kinds = ("uint8", "uint16") if self.bits > 8 else ("uint8",)
        if image.dtype not in kinds or image.shape != self.shape:
            raise Refusal(
                f"{self.role} takes {' or '.join(kinds)} images of {self.shape}, "
                f"not {image.dtype} {image.shape}"
            )
        self._show(image)

    @abstractmethod
    def _show(self, image: PanelImage) -> None: ...

    def poll(self) -> None:
        """Keep the panel responsive while labctl waits. Raise `PanelLost` while its picture is wrong."""


class Camera[CameraT: CameraSettings](Device[CameraT]):
    """After `connect`, `shape`, `full_scale` and `exposure_range_s` describe the camera."""

    Settings: ClassVar[type[DeviceSettings]] = CameraSettings
    shape: tuple[int, int]
    full_scale: int
    exposure_range_s: tuple[float, float]
    """Both ends are equal if the exposure is fixed."""

    def set_exposure(self, exposure_s: float) -> float:
        """Set the nearest possible exposure, and return it."""
        shortest_s, longest_s = self.exposure_range_s
        if shortest_s == longest_s:
            return shortest_s
        return self._set_exposure(min(max(exposure_s, shortest_s), longest_s))

    def _set_exposure(self, exposure_s: float) -> float:
        raise NotImplementedError(f"{type(self).__name__} has an exposure range but cannot set it")

    @abstractmethod
    def trigger(self) -> None:
        """Ask for one exposure that starts no earlier than now, and return at once."""

    @abstractmethod
    def fetch(self) -> Image:
        """Wait for that exposure, and return it in an array that the caller may keep."""

    def burst(self, count: int) -> Iterator[tuple[float, Image]]:
        """Take exposures as fast as they come, none before now. Yield each with its start, on `clock`.

        The caller may close the iterator early. A driver overrides this if its camera can run faster alone.
        """
        for _ in range(count):
            start_s = self.clock.now()
            self.trigger()
            yield start_s, self.fetch()


class Switched[SettingsT: DeviceSettings](Device[SettingsT]):
    """A device with an output that is off when safe."""

    @abstractmethod
    def set_on(self, on: bool) -> None:
        """Switch the output (a shutter is on when open), and confirm it."""

    @abstractmethod
    def is_on(self) -> bool:
        """Ask the device itself."""

    def changed_setting(self) -> str | None:
        """Read the settings back while the output is on, and describe the first that is not as it was set."""
        return None

    def make_safe(self) -> None:
        self.set_on(False)


class LightValve[ValveT: ValveSettings](Switched[ValveT]):
    """The valve's AC drive. `set_on(True)` must fail until a drive without DC is confirmed."""

    Settings: ClassVar[type[DeviceSettings]] = ValveSettings
    fixed_hz: ClassVar[float | None] = None
    """The carrier of a controller that cannot change it."""

    def set_drive(self, drive_vrms: float, drive_hz: float) -> None:
        """Set a square wave with no DC, in volts RMS at the cell."""
        limits = self.settings
        if not 0 < drive_vrms <= limits.max_vrms:
            raise Refusal(f"{self.role}: {drive_vrms:g} V RMS is outside 0 to max_vrms {limits.max_vrms:g}")
        if not limits.min_hz <= drive_hz <= limits.max_hz:
            raise Refusal(f"{self.role}: {drive_hz:g} Hz is outside {limits.min_hz:g} to {limits.max_hz:g}")
        self._set_drive(drive_vrms, drive_hz)

    @abstractmethod
    def _set_drive(self, drive_vrms: float, drive_hz: float) -> None: ...


class Source[SourceT: SourceSettings](Switched[SourceT]):
    Settings: ClassVar[type[DeviceSettings]] = SourceSettings

    def set_power(self, power_mw: float) -> None:
        limits = self.settings
        if not limits.min_mw <= power_mw <= limits.max_mw:
            raise Refusal(f"{self.role}: {power_mw:g} mW is outside {limits.min_mw:g} to {limits.max_mw:g}")
        self._set_power(power_mw)

    @abstractmethod
    def _set_power(self, power_mw: float) -> None: ...


class Shutter[ShutterT: ShutterSettings](Switched[ShutterT]):
    Settings: ClassVar[type[DeviceSettings]] = ShutterSettings


class PowerMeter[MeterT: PowerMeterSettings](Device[MeterT]):
    Settings: ClassVar[type[DeviceSettings]] = PowerMeterSettings

    @abstractmethod
    def read_power_w(self) -> float:
        """One fresh reading. Out of range is a `DeviceFault`, never a number."""
