"""Thorlabs controllers that echo each command and end with a prompt."""

import math
from typing import ClassVar

from labctl_sim.emulators.generators import ValveDrive, Wave
from labctl_sim.emulators.instrument import Instrument

LCC25_CARRIER_HZ = 2000.0


class PromptInstrument(Instrument):
    command_end = b"\r"
    identity: str
    ranges: ClassVar[dict[str, tuple[float, float]]]
    """Whole-number ends make a whole-number setting."""

    def __init__(self) -> None:
        self.values = {name: low for name, (low, _) in self.ranges.items()}

    def respond(self, command: str) -> str:
        try:
            value = self.execute(command)
        except KeyError:
            value = "Command error CMD_NOT_DEFINED"
        except ValueError:
            value = "Command error CMD_ARG_INVALID"
        return f"{command}\r> " if value is None else f"{command}\r{value}\r> "

    def execute(self, command: str) -> str | None:
        if command in ("*idn?", "id?"):
            return self.identity
        if command.endswith("?"):
            value = self.values[command[:-1]]
            return f"{value:.3f}" if isinstance(value, float) else str(value)
        name, _, text = command.partition("=")
        low, high = self.ranges[name]
        value = type(low)(text)
        if not low <= value <= high:
            raise ValueError(text)
        self.values[name] = value
        return None


class ThorlabsLCC25(PromptInstrument, ValveDrive):
    """Starts in mode 0, which alternates between two levels."""

    identity = "THORLABS LCC25 EMULATED"
    ranges: ClassVar[dict[str, tuple[float, float]]] = {
        **dict.fromkeys(("volt1", "volt2"), (0.0, 25.0)),
        **dict.fromkeys(("enable", "extern", "remote"), (0, 1)),
        "mode": (0, 2),
        "freq": (5.0, 150.0),
    }

    def __init__(self) -> None:
        super().__init__()
        self._update_wave()

    def respond(self, command: str) -> str:
        reply = super().respond(command)
        self._update_wave()
        return reply

    def _update_wave(self) -> None:
        levels = self.values["volt1"], self.values["volt2"]
        vrms = (math.hypot(*levels) / math.sqrt(2), *levels)[int(self.values["mode"])]
        self.wave = Wave(2 * vrms, math.inf, bool(self.values["enable"]), "SQU", LCC25_CARRIER_HZ)


class ThorlabsSC10(PromptInstrument):
    """In the timed modes the blade counts as open whenever the controller is enabled."""

    identity = "THORLABS SC10 EMULATED"
    ranges: ClassVar[dict[str, tuple[float, float]]] = {
        **dict.fromkeys(("open", "shut"), (0, 999_999)),
        **dict.fromkeys(("trig", "xto", "baud"), (0, 1)),
        "mode": (1, 5),
        "rep": (1, 99),
    }
    enabled = False
    interlock_tripped = False
    stuck_open = False

    @property
    def is_open(self) -> bool:
        return self.stuck_open or (self.enabled and not self.interlock_tripped)

    def execute(self, command: str) -> str | None:
        if command == "ens":
            self.enabled = not self.enabled
            return None
        flags = {"ens?": self.enabled, "closed?": not self.is_open, "interlock?": self.interlock_tripped}
        return f"{flags[command]:d}" if command in flags else super().execute(command)
