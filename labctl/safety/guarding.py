"""What surrounds a real bench while it is open."""

import contextlib
import json
import os
import subprocess
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from labctl.safety.caretaker import Caretaker
from labctl.safety.endings import platform_session, signals_as_exceptions
from labctl.safety.guardian import DONE, READY
from labctl.safety.locks import lock_keys, program_locks, stop_request_on
from labctl.safety.pulse import new_pulse
from labctl.safety.suspending import dark_while_suspended
from labctl.safety.windows import hearing_session_end
from labctl_drivers.devices import Device, Switched
from labctl_drivers.errors import DeviceFault
from labctl_drivers.rig import Rig

if TYPE_CHECKING:
    from labctl.benchfile import BenchFile

LONGEST_FAREWELL_S = 20.0
# -P keeps a lab's own `labctl.py` or `serial.py` in the working folder from being imported.
GUARDIAN = [sys.executable, "-P", "-c", "from labctl.safety.guardian import main; main()"]


def real_devices(bench_file: BenchFile, rig: Rig) -> dict[str, Device[Any]]:
    from labctl.benchfile.model import SIMULATED_DRIVER

    entries = bench_file.devices
    return {role: device for role, device in rig.devices.items() if entries[role].driver != SIMULATED_DRIVER}


@contextlib.contextmanager
def guard(bench_file: BenchFile, rig: Rig) -> Iterator[None]:
    """Lock the bench and watch over it. Connect inside this, and close the devices before leaving it.

    The guardian switches everything off again even after a good end: that covers a clean-up that was
    interrupted, and a device that was lit but failed to connect.
    """
    devices = real_devices(bench_file, rig)
    keys = lock_keys(devices)
    tables = {
        role: bench_file.document["devices"][role]
        for role, device in devices.items()
        if isinstance(device, Switched)
    }
    idle_s = bench_file.safety.idle_s
    with contextlib.ExitStack() as stack:
        pulse = stack.enter_context(contextlib.closing(new_pulse()))
        locks, guardian = (stack.enter_context(contextlib.ExitStack()) for _ in range(2))
        locks.enter_context(program_locks(keys))
        orders = {"pid": os.getpid(), "path": sys.path, "keys": keys, "devices": tables}
        guardian.enter_context(_guardian(orders | {"pulse": pulse.path, "idle_s": idle_s}))

        def release() -> None:
            locks.close()
            guardian.close()

        caretaker = Caretaker(rig.watch, pulse, idle_s, stop_request_on(keys), release)
        for context in (
            signals_as_exceptions(),
            platform_session(),
            rig.watch.running(),
            caretaker.running(),
            dark_while_suspended(caretaker.holding_dark),
            _dark_at_session_end(caretaker),
        ):
            stack.enter_context(context)
        yield


def _dark_at_session_end(caretaker: Caretaker) -> contextlib.AbstractContextManager[None]:
    """The bench is dark from the moment Windows asks, and the work goes on if the shutdown is called off."""
    held = contextlib.ExitStack()

    def decided(ends: bool) -> None:
        with held:
            if ends:
                caretaker.stop("stopped because Windows is logging off or shutting down")

    return hearing_session_end(lambda: held.enter_context(caretaker.holding_dark()), decided)


@contextlib.contextmanager
def _guardian(orders: dict[str, Any]) -> Iterator[None]:
    process = _start_detached(GUARDIAN)
    assert process.stdin and process.stdout
    try:
        with contextlib.suppress(OSError):
            process.stdin.write(json.dumps(orders, default=str).encode() + b"\n")
        answer = json.loads(process.stdout.readline() or '"it ended at once"')
        if answer != READY:
            raise DeviceFault(f"the guardian did not start, so nothing was switched on: {answer}")
        yield
    finally:
        if os.getpid() == orders["pid"]:  # Not in a forked child.
            with contextlib.suppress(OSError), process.stdin, process.stdout:
                process.stdin.write(DONE.encode())
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(LONGEST_FAREWELL_S)


def _start_detached(command: list[str]) -> subprocess.Popen[bytes]:
    """Start a process that no Ctrl-C, hang-up or closed console reaches."""
    pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    if sys.platform == "win32":
        apart = subprocess.CREATE_NO_WINDOW | subprocess.CREATE_NEW_PROCESS_GROUP
        with contextlib.suppress(PermissionError):  # The job that we run in may forbid leaving it.
            return subprocess.Popen(
                command, creationflags=apart | subprocess.CREATE_BREAKAWAY_FROM_JOB, **pipes
            )
        return subprocess.Popen(command, creationflags=apart, **pipes)
    return subprocess.Popen(command, start_new_session=True, **pipes)
