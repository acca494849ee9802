"""What the drivers that talk over a link share."""

import contextlib
from abc import abstractmethod
from collections.abc import Iterable, Iterator
from typing import ClassVar, NamedTuple

from pydantic import Field

from labctl_drivers.clock import Clock
from labctl_drivers.devices import Device, LightValve, Source
from labctl_drivers.errors import DeviceFault, Refusal
from labctl_drivers.settings import DeviceSettings, SourceSettings, ValveSettings
from labctl_drivers.transport.link import Link, agrees
from labctl_drivers.transport.ports import PortSettings


class Reading(NamedTuple):
    """A setting as the instrument reports it, beside what it should be."""

    name: str
    found: object
    wanted: object
    within: float = 0.0


def first_difference(readings: Iterable[Reading]) -> str | None:
    for name, found, wanted, within in readings:
        if not agrees(found, wanted, within):
            return f"{name} reads back as {found}, not {wanted}"
    return None


class Linked[SettingsT: DeviceSettings](Device[SettingsT]):
    """A device with a `link`. Connecting changes nothing, and `make_safe` works without it."""

    dialect: ClassVar[type[Link]]
    model: ClassVar[str]
    """Text that the instrument's identity holds."""

    def __init__(self, settings: SettingsT, clock: Clock, role: str = "device") -> None:
        super().__init__(settings, clock, role)
        assert isinstance(settings, PortSettings)
        self.link = self.dialect(settings, role, self.model)

    def connect(self) -> str:
        return self.link.identify()

    def close(self) -> None:
        self.link.close()

    def _confirm(self, readings: Iterable[Reading]) -> None:
        for reading in readings:
            self.link.confirm(*reading)


class AmplifiedSettings(ValveSettings):
    amplifier_gain: float = Field(1.0, gt=0)
    """Volts at the cell for each volt that the instrument gives a high-impedance load."""


class LinkedValve[AmplifiedT: AmplifiedSettings](Linked[AmplifiedT], LightValve[AmplifiedT]):
    """The output is on only after the whole waveform has been read back."""

    highest_vrms: ClassVar[float]
    _drive: tuple[float, float] | None = None
    _wanted_on = False

    @abstractmethod
    def _program(self, output_vrms: float, drive_hz: float) -> None:
        """Set a square wave without DC, while the output is off."""

    @abstractmethod
    def _readings(self, output_vrms: float, drive_hz: float) -> Iterator[Reading]:
        """Read back every setting that shapes the wave."""

    @abstractmethod
    def _send_output(self, on: bool) -> None: ...

    def connect(self) -> str:
        identity = super().connect()
        reach_vrms = self.highest_vrms * self.settings.amplifier_gain
        if self.settings.max_vrms > reach_vrms:
            raise Refusal(
                f"{self.role}: max_vrms is {self.settings.max_vrms:g}, but this instrument reaches only "
                f"{reach_vrms:g} V RMS. Lower max_vrms, or add an amplifier and give its amplifier_gain"
            )
        return identity

    def _set_drive(self, drive_vrms: float, drive_hz: float) -> None:
        self._drive = None
        self._switch(False)
        drive = drive_vrms / self.settings.amplifier_gain, drive_hz
        self._program(*drive)
        self._confirm(self._readings(*drive))
        self._drive = drive
        if self._wanted_on:
            self._switch(True)

    def set_on(self, on: bool) -> None:
        self._wanted_on = False
        if on:
            self._check_drive()
        self._switch(on)
        self._wanted_on = on

    def _check_drive(self) -> None:
        """Someone may have been at the front panel since the drive was set."""
        if self._drive is None:
            raise DeviceFault(f"{self.role}: the output stays off until a drive has been set and confirmed")
        with contextlib.suppress(DeviceFault):
            if not self.changed_setting():
                return
        self._switch(False)
        self._program(*self._drive)
        self._confirm(self._readings(*self._drive))

    def changed_setting(self) -> str | None:
        return first_difference(self._readings(*self._drive)) if self._drive else None

    def _switch(self, on: bool) -> None:
        self._send_output(on)
        self.link.confirm("the output", self.is_on(), on)


class LinkedSource[SourceT: SourceSettings](Linked[SourceT], Source[SourceT]):
    """Never comes on at whatever power its last user left."""

    _power_mw: float | None = None

    @abstractmethod
    def _send_power(self, power_mw: float) -> None:
        """Set the power."""

    @abstractmethod
    def _power_reading(self, power_mw: float) -> Reading: ...

    @abstractmethod
    def _mode_reading(self) -> Reading: ...

    @abstractmethod
    def _select_steady_mode(self) -> None: ...

    @abstractmethod
    def _switch(self, on: bool) -> None: ...

    def _set_power(self, power_mw: float) -> None:
        if self._power_mw is None:
            self._select_steady_mode()
        self._send_power(power_mw)
        self.link.confirm(*self._power_reading(power_mw))
        self._power_mw = power_mw

    def set_on(self, on: bool) -> None:
        if on:
            self._power_mw = self._power_mw or self.settings.min_mw
            self._select_steady_mode()
            self._set_power(self._power_mw)
        self._switch(on)

    def changed_setting(self) -> str | None:
        return first_difference([self._mode_reading(), self._power_reading(self._power_mw or 0.0)])
