"""A conversation with one instrument, in which a late reply never answers the next question."""

import contextlib
import logging
import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import ClassVar

from labctl_drivers.errors import DeviceFault, PassingFault
from labctl_drivers.transport.ports import Port, PortSettings

log = logging.getLogger("labctl.link")


def number(text: str) -> float:
    value = float(text)
    if not math.isfinite(value):
        raise ValueError(text)
    return value


def flag(text: str) -> bool:
    return {"0": False, "OFF": False, "1": True, "ON": True}[text.upper().lstrip("+")]


class Link(ABC):
    """Opens its port when first used.

    An exchange that ends in any other way than with a good reply, Ctrl-C included, leaves the link out of
    step. The next one first asks for the identity and discards all that comes before it: instruments answer
    in order, so nothing older can follow.
    """

    command_end: ClassVar[str]
    greeting: ClassVar[tuple[str, ...]] = ("*IDN?",)
    """Commands that are harmless in any state. The last asks for the identity."""

    def __init__(self, settings: PortSettings, role: str, model: str) -> None:
        self.settings = settings
        self.role = role
        self.model = settings.identity or model
        self.open_port: Callable[[], Port] = settings.open_port
        self._port: Port | None = None
        self._identity = ""
        self._in_step = False
        self._greeting_unanswered = False

    @abstractmethod
    def _read_reply(self, timeout_s: float) -> list[str]:
        """Read the lines of one whole reply."""

    @abstractmethod
    def _value(self, command: str, lines: list[str]) -> str:
        """Pick the value from a reply. Raise `ValueError` if it cannot be the reply to `command`."""

    def identify(self) -> str:
        self._in_step = False
        with self._exchange(self.greeting[-1]):
            return self._identity

    def ask[T](self, query: str, parse: Callable[[str], T], extra_s: float = 0.0) -> T:
        """A query changes nothing, so a link that was working puts it once more before it gives up.

        Without that, a call that reads back thirty settings would seldom get through a noisy line.
        """
        if self._in_step:
            try:
                return self._round_trip(query, parse, extra_s)
            except PassingFault as fault:
                log.info("asking again: %s", fault)
        return self._round_trip(query, parse, extra_s)

    def _round_trip[T](self, command: str, parse: Callable[[str], T], extra_s: float = 0.0) -> T:
        with self._exchange(command):
            self._write(command)
            lines = self._read_reply(self.settings.timeout_s + extra_s)
            try:
                if not all(map(_is_text, lines)):
                    raise ValueError
                return parse(self._value(command, lines))
            except ValueError, LookupError:
                raise PassingFault(f"{self.role}: garbled reply {lines!a:.80} to {command!r}") from None

    def tell(self, command: str) -> None:
        """Send a command that has no value, once only, and read its acknowledgement."""
        self._round_trip(command, {"": None}.__getitem__)

    def confirm(self, what: str, found: object, wanted: object, within: float = 0.0) -> None:
        """Compare a read-back. A mismatch may be noise on the line, so the call can be repeated."""
        if not agrees(found, wanted, within):
            raise PassingFault(
                f"{self.role}: {what} reads back as {found}, not {wanted}. "
                "Check the instrument's own limits and front panel"
            )

    def close(self) -> None:
        port, self._port, self._in_step = self._port, None, False
        if port:
            with contextlib.suppress(OSError):
                port.close()

    def _refused(self, command: str, reason: str) -> DeviceFault:
        return PassingFault(f"{self.role}: the instrument refused {command!r}: {reason}")

    def _write(self, command: str) -> None:
        assert self._port
        self._port.write((command + self.command_end).encode("ascii"))

    def _read(self, end: bytes, timeout_s: float) -> str:
        assert self._port
        return self._port.read_until(end, timeout_s).removesuffix(end).decode("latin-1")

    @contextlib.contextmanager
    def _exchange(self, command: str) -> Iterator[None]:
        was_in_step, self._in_step = self._in_step, False
        try:
            if not was_in_step:
                self._port = self._port or self.open_port()
                self._get_in_step()
            yield
        except OSError as error:
            self.close()
            cause = f"no reply to {command!r} in time" if isinstance(error, TimeoutError) else error
            raise PassingFault(
                f"{self.role}: {self.settings.address}: {cause}. {self.settings.advice()}"
            ) from error
        self._in_step = True

    def _get_in_step(self) -> None:
        older_may_follow, self._greeting_unanswered = self._greeting_unanswered, True
        for command in self.greeting:
            self._write(command)
        self._identity = self._read_identity()
        if older_may_follow:  # That may have been the answer to an earlier greeting.
            with contextlib.suppress(TimeoutError):
                for _ in self._replies(10 * self.settings.timeout_s):
                    pass
        self._greeting_unanswered = False

    def _read_identity(self) -> str:
        heard = ""
        try:
            for lines in self._replies(2 * self.settings.timeout_s):
                for line in lines:
                    if self.model.lower() in line.lower() and _is_text(line):
                        return line
                heard = " ".join(lines)
        except TimeoutError:
            if not heard:
                raise
        raise PassingFault(
            f"{self.role}: {self.settings.address} answers {heard!a:.80}, which lacks {self.model!r}. "
            'Check the address and driver; for a compatible model, set identity = "part of its name"'
        )

    def _replies(self, seconds: float) -> Iterator[list[str]]:
        """Replies as they come, but not for ever: something else may be chattering on this port."""
        deadline_s = time.monotonic() + seconds
        while time.monotonic() < deadline_s:
            yield self._read_reply(self.settings.timeout_s)


def agrees(found: object, wanted: object, within: float = 0.0) -> bool:
    """Numbers agree to 0.1%, or `within` the instrument's resolution; anything else must be equal."""
    if isinstance(found, float) and isinstance(wanted, int | float):
        return math.isclose(found, wanted, rel_tol=1e-3, abs_tol=within)
    return found == wanted


def _is_text(line: str) -> bool:
    return line.isascii() and line.isprintable()
