"""What every emulated instrument is to its server, and the SCPI grammar that most of them share."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar

MAX_ERRORS = 20
UNDEFINED_HEADER = -113, "Undefined header"
SETTINGS_CONFLICT = -221, "Settings conflict"
OUT_OF_RANGE = -222, "Data out of range"
ILLEGAL_VALUE = -224, "Illegal parameter value"
SCPI_INFINITY = 9.9e37


class Instrument(ABC):
    command_end: ClassVar[bytes] = b"\n"

    @abstractmethod
    def respond(self, command: str) -> str:
        """Carry out one command, and return all that goes back on the wire."""


def header_pattern(header: str) -> re.Pattern[str]:
    """From a manual's notation, `[SOURce1:]VOLTage[:LEVel]`: short or long keywords, nothing between."""

    def keyword(match: re.Match[str]) -> str:
        return f"{match[1]}(?:{match[2]})?{'1?' if match[3] else ''}"

    pattern = re.sub(r"([A-Z]+)([a-z]*)(1?)", keyword, header.replace("*", r"\*"))
    return re.compile(":?" + pattern.replace("[", "(?:").replace("]", ")?"), re.IGNORECASE)


def parse_flag(text: str) -> bool:
    return {"ON": True, "1": True, "OFF": False, "0": False}[text.upper()]


def parse_keyword(text: str, *choices: str) -> str:
    """The short form of the choice that `text` spells."""
    matches = [re.sub("[a-z]", "", choice) for choice in choices if header_pattern(choice).fullmatch(text)]
    return matches[0]


class ScpiError(Exception):
    pass


class ScpiInstrument(Instrument):
    identity: str
    number_format = "{:+.15E}"
    flag_words = "0", "1"

    def __init__(self) -> None:
        self.errors: list[tuple[int, str]] = []
        self._nodes: list[tuple[re.Pattern[str], bool, Callable[[str], object]]] = []
        self.query("*IDN", lambda _: self.identity)
        self.query("*OPC", lambda _: "1")
        self.command("*CLS", lambda _: self.errors.clear())
        self.query("SYSTem:ERRor[:NEXT]", self._next_error)

    def query(self, header: str, answer: Callable[[str], object]) -> None:
        self._nodes.append((header_pattern(header), True, answer))

    def command(self, header: str, act: Callable[[str], object]) -> None:
        self._nodes.append((header_pattern(header), False, act))

    def setting(self, header: str, attribute: str, parse: Callable[[str], object]) -> None:
        self.query(header, lambda _: getattr(self, attribute))
        self.command(header, lambda text: setattr(self, attribute, parse(text)))

    def clamp(self, value: float, low: float, high: float) -> float:
        """Queue an error and apply the nearest value all the same."""
        if not low <= value <= high:
            self.queue_error(*OUT_OF_RANGE)
        return min(max(low, value), high)

    def queue_error(self, code: int, text: str) -> None:
        if len(self.errors) < MAX_ERRORS:
            self.errors.append((code, text))
        else:
            self.errors[-1] = -350, "Queue overflow"

    def _next_error(self, _: str) -> str:
        code, text = self.errors.pop(0) if self.errors else (0, "No error")
        return f'{code:+d},"{text}"'

    def execute(self, command: str) -> str | None:
        header, _, argument = command.strip().partition(" ")
        is_query = header.endswith("?")
        for pattern, answers, handler in self._nodes:
            if answers == is_query and pattern.fullmatch(header.removesuffix("?")):
                try:
                    value = handler(argument.strip())
                except (ValueError, LookupError) as error:
                    raise ScpiError(*ILLEGAL_VALUE) from error
                return self._format(value) if is_query else None
        raise ScpiError(*UNDEFINED_HEADER)

    def _format(self, value: object) -> str:
        if isinstance(value, bool):
            return self.flag_words[value]
        return self.number_format.format(value) if isinstance(value, float) else str(value)

    def respond(self, command: str) -> str:
        values = []
        try:
            for part in filter(str.strip, command.split(";")):
                if (value := self.execute(part)) is not None:
                    values.append(value)
        except ScpiError as error:
            self.queue_error(*error.args)
        return ";".join(values) + "\n" if values else ""
