"""Locks on instruments, shared by every user and every LABCTL_HOME of this computer.

Each instrument has two. The program holds the first, and a second opener is refused. Its guardian holds the
other until the bench is safe, and a second opener waits. The system frees both when their holder dies.
"""

import contextlib
import hashlib
import json
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import psutil
from filelock import FileLock, Timeout

from labctl.safety.windows import share_with_all_users
from labctl_drivers.devices import Device
from labctl_drivers.errors import Refusal

LONGEST_HANDOVER_S = 60.0
SAME_START_S = 2.0


class BenchInUse(Refusal):
    pass


class Holder(NamedTuple):
    """The program that has an instrument."""

    pid: int
    started_s: float
    command: str

    def __str__(self) -> str:
        return f"process {self.pid} ({self.command})"

    def end(self) -> bool:
        """Kill it, unless it is this program, or another that has been given its number since."""
        try:
            process = psutil.Process(self.pid)
            if self.pid == os.getpid() or abs(process.create_time() - self.started_s) > SAME_START_S:
                return False
            process.kill()
        except psutil.Error:
            return False
        return True


def lock_keys(devices: Mapping[str, Device[Any]]) -> dict[str, str]:
    """The role at each instrument. A device with no address is known by its class and settings."""
    return {
        device.settings.lock_key() or f"{type(device).__name__} {device.settings.model_dump_json()}": role
        for role, device in devices.items()
        if not device.manual
    }


def _folder() -> Path:
    # Not the temporary folder, which differs between users and shells.
    shared = os.environ.get("PROGRAMDATA", r"C:\ProgramData") if sys.platform == "win32" else "/tmp"
    folder = Path(shared) / "labctl-locks"
    with contextlib.suppress(FileExistsError):
        folder.mkdir()
        share_with_all_users(folder)
    return folder


def _path(key: str, suffix: str) -> Path:
    return _folder() / f"{hashlib.sha256(key.encode()).hexdigest()[:16]}.{suffix}"


def _lock(key: str, suffix: str, timeout_s: float) -> FileLock:
    return FileLock(_path(key, suffix), timeout=timeout_s, mode=0o666, thread_local=False)


@contextlib.contextmanager
def program_locks(keys: Mapping[str, str]) -> Iterator[None]:
    command = " ".join([Path(sys.argv[0]).name, *sys.argv[1:3]])
    record = json.dumps(Holder(os.getpid(), psutil.Process().create_time(), command))
    with contextlib.ExitStack() as held:
        for key in sorted(keys):
            try:
                held.enter_context(_lock(key, "program", 0))
            except Timeout:
                raise BenchInUse(
                    f"the bench is in use: its {keys[key]} is held by {_holder(key) or 'another process'}. "
                    "Wait for that to end, or stop it with `labctl safe`"
                ) from None
            for suffix in ("stop", "holder"):
                _path(key, suffix).unlink(missing_ok=True)
            with _path(key, "holder").open("x", encoding="ascii") as file:
                file.write(record)
            _path(key, "holder").chmod(0o644)
            held.callback(_forget_holder, key)
        yield


def _forget_holder(key: str) -> None:
    with contextlib.suppress(OSError):  # Windows refuses while another program reads it
        _path(key, "holder").unlink()


def _holder(key: str) -> Holder | None:
    try:
        return Holder(*json.loads(_path(key, "holder").read_bytes()))
    except OSError, ValueError, TypeError:
        return None


def holders(keys: Mapping[str, str]) -> set[Holder]:
    return {holder for key in keys if (holder := _holder(key))}


def request_stop(keys: Mapping[str, str]) -> None:
    """Ask whoever holds these instruments to switch them off and let go. Any user can, on any system."""
    for key in keys:
        with contextlib.suppress(OSError):
            _path(key, "stop").open("x").close()


def stop_request_on(keys: Mapping[str, str]) -> Callable[[], bool]:
    paths = [_path(key, "stop") for key in keys]
    return lambda: any(map(os.path.exists, paths))


@contextlib.contextmanager
def guardian_locks(keys: Mapping[str, str], timeout_s: float = LONGEST_HANDOVER_S) -> Iterator[None]:
    with contextlib.ExitStack() as held:
        for key in sorted(keys):
            try:
                held.enter_context(_lock(key, "guardian", timeout_s))
            except Timeout:
                raise BenchInUse(
                    f"the guardian of an earlier program is still at work on the {keys[key]}"
                ) from None
        yield
