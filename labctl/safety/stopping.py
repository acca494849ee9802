"""`labctl safe`: switch off all that a bench file names."""

import contextlib
import time
import tomllib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from labctl.benchfile import load_bench
from labctl.benchfile.model import SIMULATED_DRIVER
from labctl.safety.locks import BenchInUse, guardian_locks, holders, lock_keys, program_locks, request_stop
from labctl.safety.shutdown import ShutdownState, build_device, shut_down
from labctl_drivers.devices import Switched
from labctl_drivers.errors import Refusal
from labctl_drivers.roles import ROLES

ANSWER_S = 3.0
"""The time that a program has to let go of its bench, and then its guardian."""
DYING_S = 1.0
POLL_S = 0.05


def make_bench_safe(bench: str, say: Callable[[str], None]) -> dict[str, ShutdownState]:
    """Take the bench from whatever program has it, and switch everything off, warm sources too."""
    outcomes, devices = {}, {}
    for role, table in _output_tables(bench).items():
        try:
            if table["driver"] == SIMULATED_DRIVER:
                outcomes[role] = ShutdownState("simulated")
            else:
                devices[role] = build_device(role, table, Path(bench).parent)
        except Exception as error:
            outcomes[role] = ShutdownState("failed", f"its table in {bench} cannot be used: {error}")
    keys = lock_keys(devices)
    with contextlib.ExitStack() as held:
        with contextlib.suppress(BenchInUse, OSError):  # no trouble with a lock may keep the light on
            _take_over(keys, held, say)
            held.enter_context(guardian_locks(keys, ANSWER_S))
        return outcomes | shut_down(devices, keep_warm=False)


def _take_over(keys: Mapping[str, str], held: contextlib.ExitStack, say: Callable[[str], None]) -> None:
    def lock_within(seconds: float) -> bool:
        give_up_s = time.monotonic() + seconds
        while True:
            with contextlib.suppress(BenchInUse):
                held.enter_context(program_locks(keys))
                return True
            request_stop(keys)
            if time.monotonic() >= give_up_s:
                return False
            time.sleep(POLL_S)

    if lock_within(0):
        return
    for holder in holders(keys):
        say(f"Asking {holder} to stop.")
    if lock_within(ANSWER_S):
        return
    for holder in holders(keys):
        outcome = "so it was ended" if holder.end() else "and cannot be ended from here: end it yourself"
        say(f"There was no answer from {holder}, {outcome}. A run can be resumed.")
    lock_within(DYING_S)


def _output_tables(bench: str) -> dict[str, Any]:
    """A mistake elsewhere in the file, or a camera driver that does not load, must not keep the light on."""
    try:
        tables = load_bench(bench).document.get("devices", {})
    except Refusal as refusal:
        try:
            tables = dict(tomllib.loads(Path(bench).read_text(encoding="utf-8-sig"))["devices"])
        except OSError, ValueError, LookupError, TypeError:
            raise refusal from None
    # A misspelt role may be an output, so it is kept, and reported as failed.
    return {role: table for role, table in tables.items() if issubclass(ROLES.get(role, Switched), Switched)}
