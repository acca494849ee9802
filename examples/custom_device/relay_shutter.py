"""A lab's own device: a shutter on a microcontroller.

Its firmware answers one line to each of `*IDN?`, `OPEN?`, `OPEN 0` and `OPEN 1`, the last three with 0 or 1.
"""

from labctl_drivers.devices import Shutter
from labctl_drivers.instruments.linked import Linked
from labctl_drivers.settings import ShutterSettings
from labctl_drivers.transport.dialects import ScpiLink
from labctl_drivers.transport.link import flag
from labctl_drivers.transport.ports import SerialSettings


class RelaySettings(ShutterSettings, SerialSettings):
    """`address`, `baud`, `timeout_s` and `settle_s` are inherited. Add your own keys here."""


class RelayShutter(Linked[RelaySettings], Shutter[RelaySettings]):
    Settings = RelaySettings
    dialect = ScpiLink
    model = "Relay shutter"

    def set_on(self, on: bool) -> None:
        # `ask` may send twice, which is harmless only because this command is no toggle.
        self.link.confirm("the shutter", self.link.ask(f"OPEN {on:d}", flag), on)

    def is_on(self) -> bool:
        return self.link.ask("OPEN?", flag)
