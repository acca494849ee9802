"""Siglent SDG function generators. They clamp silently and have no error queue, so read-back is all."""

import string
from collections.abc import Callable, Iterator

from labctl_drivers.instruments.linked import LinkedValve, Reading
from labctl_drivers.instruments.scpi_generators import GENERATOR_HIGHEST_VRMS, GeneratorSettings
from labctl_drivers.transport.dialects import ScpiLink
from labctl_drivers.transport.link import flag, number

MODULATIONS = ("MDWV", "SWWV", "BTWV")


def _quantity(text: str) -> float:
    return number(text.rstrip(string.ascii_letters))


def _wave(fields: dict[str, str]) -> tuple[object, ...]:
    """Other shapes have other keys."""
    if fields["WVTP"] != "SQUARE":
        return (fields["WVTP"],)
    hz, duty, offset_v, vpp = (_quantity(fields[key]) for key in ("FRQ", "DUTY", "OFST", "AMP"))
    return "SQUARE", hz, f"{duty:g}", offset_v, vpp


class SiglentSDG(LinkedValve[GeneratorSettings]):
    Settings = GeneratorSettings
    dialect = ScpiLink
    model = "SDG"
    highest_vrms = GENERATOR_HIGHEST_VRMS

    def _tell(self, command: str) -> None:
        self.link.tell(f"C{self.settings.channel}:{command}")

    def _ask[T](self, header: str, pick: Callable[[dict[str, str]], T]) -> T:
        """Replies are key,value pairs after an optional header; that of `OUTP` starts with a bare state."""

        def parse(reply: str) -> T:
            words = [word.strip() for word in reply.split(" ", 1)[-1].split(",")]
            words = ["STATE", *words] if header == "OUTP" else words
            return pick(dict(zip(words[::2], words[1::2], strict=False)))

        return self.link.ask(f"C{self.settings.channel}:{header}?", parse)

    def _program(self, output_vrms: float, drive_hz: float) -> None:
        self._tell("OUTP LOAD,HZ")
        for header in MODULATIONS:
            self._tell(f"{header} STATE,OFF")
        for pair in ("WVTP,SQUARE", f"FRQ,{drive_hz:.7g}", "DUTY,50", "OFST,0", f"AMP,{2 * output_vrms:.7g}"):
            self._tell(f"BSWV {pair}")

    def _readings(self, output_vrms: float, drive_hz: float) -> Iterator[Reading]:
        yield Reading("the load", self._ask("OUTP", lambda fields: fields["LOAD"]), "HZ")
        for header in MODULATIONS:
            yield Reading(header, self._ask(header, lambda fields: flag(fields["STATE"])), False)
        names = "the shape", "the frequency", "the duty cycle", "the offset", "the amplitude"
        wanted = "SQUARE", drive_hz, "50", 0.0, 2 * output_vrms
        for name, found, value in zip(names, self._ask("BSWV", _wave), wanted, strict=True):
            yield Reading(name, found, value)

    def _send_output(self, on: bool) -> None:
        self._tell(f"OUTP {'ON' if on else 'OFF'}")

    def is_on(self) -> bool:
        return self._ask("OUTP", lambda fields: flag(fields["STATE"]))
