"""Devices that a person works. labctl asks, believes the answer, and cannot make them safe."""

import sys

from labctl_drivers.devices import Device, LightValve, PowerMeter, Shutter, Source, Switched
from labctl_drivers.errors import DeviceFault
from labctl_drivers.settings import (
    DeviceSettings,
    PowerMeterSettings,
    ShutterSettings,
    SourceSettings,
    ValveSettings,
)
from labctl_drivers.transport.link import number


class Manual[SettingsT: DeviceSettings](Device[SettingsT]):
    manual = True

    def connect(self) -> str:
        return "worked by hand"

    def _say(self, text: str, end: str = "\n") -> None:
        print(f"{self.role}: {text}", end=end, file=sys.stderr, flush=True)

    def _ask(self, request: str) -> str:
        self._say(f"{request}, then press Enter: ", end="")
        answer = sys.stdin.readline() if sys.stdin else ""
        if not answer:
            raise DeviceFault(f"{self.role}: nobody can answer for this manual device. Run in a terminal")
        return answer.strip()


class ManualSwitch[SettingsT: DeviceSettings](Manual[SettingsT], Switched[SettingsT]):
    requests = ("switch it off", "switch it on")
    _on: bool | None = None

    def connect(self) -> str:
        self._say("this device is worked by hand, so labctl cannot make it safe")
        return super().connect()

    def set_on(self, on: bool) -> None:
        if on is not self._on:
            self._ask(self.requests[on])
            self._on = on

    def is_on(self) -> bool:
        return self._on is not False

    def make_safe(self) -> None:
        """Never waits for an answer: there may be nobody there."""
        if self.is_on():
            self._say(f"labctl cannot make this device safe: {self.requests[False]} yourself")
            self._on = None


class ManualValve(ManualSwitch[ValveSettings], LightValve[ValveSettings]):
    _drive: tuple[float, float] | None = None

    def _set_drive(self, drive_vrms: float, drive_hz: float) -> None:
        if self._drive != (drive_vrms, drive_hz):
            self._ask(
                f"set a square wave of {drive_hz:g} Hz, offset 0 and duty 50%, that measures "
                f"{drive_vrms:.4g} V RMS ({2 * drive_vrms:.4g} V peak to peak) at the cell"
            )
            self._drive = drive_vrms, drive_hz

    def set_on(self, on: bool) -> None:
        if on and self._drive is None:
            raise DeviceFault(f"{self.role}: the output stays off until a drive has been set")
        super().set_on(on)


class ManualSource(ManualSwitch[SourceSettings], Source[SourceSettings]):
    _power_mw: float | None = None

    def _set_power(self, power_mw: float) -> None:
        if power_mw != self._power_mw:
            self._ask(f"set it to {power_mw:g} mW")
            self._power_mw = power_mw


class ManualShutter(ManualSwitch[ShutterSettings], Shutter[ShutterSettings]):
    requests = ("block the beam", "unblock the beam")


class ManualPowerMeter(Manual[PowerMeterSettings], PowerMeter[PowerMeterSettings]):
    def read_power_w(self) -> float:
        while True:
            answer = self._ask("type the reading in mW")
            try:
                return number(answer) / 1e3
            except ValueError:
                self._say(f"{answer!r} is not a number such as 1.25")
