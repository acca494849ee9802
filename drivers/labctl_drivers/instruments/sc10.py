"""The Thorlabs SC10 shutter controller, which can only toggle."""

from pydantic import Field

from labctl_drivers.devices import Shutter
from labctl_drivers.errors import DeviceFault, PassingFault
from labctl_drivers.instruments.linked import Linked
from labctl_drivers.settings import ShutterSettings
from labctl_drivers.transport.dialects import PromptLink
from labctl_drivers.transport.link import flag
from labctl_drivers.transport.ports import SerialSettings

MANUAL_MODE = 1
LONGEST_TRAVEL_S = 0.3
TRAVEL_POLL_S = 0.01


class SC10Settings(ShutterSettings, SerialSettings):
    baud: int = Field(9600, gt=0)


class SC10Link(PromptLink):
    greeting = ("", "id?")


class ThorlabsSC10(Linked[SC10Settings], Shutter[SC10Settings]):
    Settings = SC10Settings
    dialect = SC10Link
    model = "SC10"

    def set_on(self, on: bool) -> None:
        if on and self.link.ask("mode?", int) != MANUAL_MODE:
            self._enable(False)
            self.link.tell(f"mode={MANUAL_MODE}")
            self.link.confirm("mode", self.link.ask("mode?", int), MANUAL_MODE)
        if on and self.link.ask("interlock?", flag):
            raise DeviceFault(f"{self.role}: the interlock has tripped. Close it and check the key switch")
        self._enable(on)
        deadline_s = self.clock.now() + LONGEST_TRAVEL_S
        while self.is_on() != on:
            if self.clock.now() > deadline_s:
                raise PassingFault(
                    f"{self.role}: the blade did not {'open' if on else 'close'}. Check its cable and the key"
                )
            self.clock.sleep(TRAVEL_POLL_S)

    def _enable(self, enabled: bool) -> None:
        """Look first: a toggle whose reply was lost has still happened."""
        if self.link.ask("ens?", flag) != enabled:
            self.link.tell("ens")
            self.link.confirm("ens", self.link.ask("ens?", flag), enabled)

    def is_on(self) -> bool:
        return not self.link.ask("closed?", flag)
