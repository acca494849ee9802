"""Ctrl-C: once for the next safe point, twice for now."""

import logging
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from labctl_drivers.errors import LabctlError

log = logging.getLogger("labctl.run")


class Stopped(LabctlError):
    """The run was asked to stop, and did so at a checkpoint."""

    exit_code = 130


@contextmanager
def stop_on_ctrl_c(stop: threading.Event) -> Iterator[None]:
    def handle(number: int, frame: FrameType | None) -> None:
        if stop.is_set():
            raise KeyboardInterrupt
        stop.set()
        log.warning("stopping at the next safe point; Ctrl-C again stops at once")

    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGINT, handle)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, before)
