"""Making sure that a measurement can be saved, and saving it elsewhere if its place fails even so."""

import logging
import os
import tempfile
from collections.abc import Callable
from pathlib import Path

from labctl_drivers.errors import Refusal

ROOM_BYTES = 16 * 2**20

log = logging.getLogger("labctl.bench")


def require_room(folder: Path) -> None:
    """Refuse unless a file can be written there. Only writing one meets every quota and permission."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        probe = folder / f".{os.getpid()}.room"
        try:
            probe.write_bytes(bytes(ROOM_BYTES))
        finally:
            probe.unlink(missing_ok=True)
    except OSError as error:
        raise Refusal(
            f"nothing was measured, because a calibration could not be stored in {folder}: "
            f"{error.strerror}. Make room for {ROOM_BYTES // 2**20} MiB there, "
            "or set LABCTL_HOME to a folder that you can write to"
        ) from error


def keep(save: Callable[[Path], None], path: Path) -> Path:
    """Save to `path`, or else under its name in the working, home or temporary folder. Return the place."""
    try:
        save(path)
        return path
    except OSError as error:
        failure = f"the calibration could not be stored in {path.parent} ({error.strerror})"
    for folder in (Path.cwd, Path.home, tempfile.gettempdir):
        try:
            save(spare := Path(folder()) / path.name)
        except OSError, RuntimeError:  # RuntimeError: this user has no home folder
            continue
        log.warning("%s, so it is in %s. Move it to that folder once there is room", failure, spare)
        return spare
    raise Refusal(f"{failure}, nor in the working, home or temporary folder. Make room, and calibrate again")
