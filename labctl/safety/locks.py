"""Locks on instruments, shared by every user and every LABCTL_HOME of this computer.

Each instrument has two. The program holds the first, and a second opener is refused. Its guardian holds the
other until the bench is safe, and a second opener waits. The system frees both when their holder dies.
"""

import contextlib
import hashlib
import os
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from labctl_drivers.devices import Device
from labctl_drivers.errors import Refusal

LONGEST_HANDOVER_S = 60.0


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
        folder.chmod(0o777)
    return folder


def _path(key: str, suffix: str) -> Path:
    return _folder() / f"{hashlib.sha256(key.encode()).hexdigest()[:16]}.{suffix}"


def _lock(key: str, suffix: str, timeout_s: float) -> FileLock:
    return FileLock(_path(key, suffix), timeout=timeout_s, mode=0o666, thread_local=False)


@contextlib.contextmanager
def program_locks(keys: Mapping[str, str]) -> Iterator[None]:
    with contextlib.ExitStack() as held:
        for key in sorted(keys):
            holder = _path(key, "holder")
            try:
                held.enter_context(_lock(key, "program", 0))
            except Timeout:
                raise Refusal(
                    f"the bench is in use: its {keys[key]} is held by {_read_holder(holder)}. "
                    "Wait for that to end, or stop it, which leaves the bench safe"
                ) from None
            holder.unlink(missing_ok=True)
            with holder.open("x", encoding="utf-8", errors="replace") as file:
                file.write(f"process {os.getpid()} ({' '.join([Path(sys.argv[0]).name, *sys.argv[1:3]])})")
            held.callback(holder.unlink, missing_ok=True)
        yield


def _read_holder(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8")
    except OSError:
        return "another process"


@contextlib.contextmanager
def guardian_locks(keys: Mapping[str, str]) -> Iterator[None]:
    with contextlib.ExitStack() as held:
        for key in sorted(keys):
            try:
                held.enter_context(_lock(key, "guardian", LONGEST_HANDOVER_S))
            except Timeout:
                raise Refusal(
                    f"the guardian of an earlier program is still at work on the {keys[key]}"
                ) from None
        yield
