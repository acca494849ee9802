"""A virtual X screen whose pixels the optics can read."""

import contextlib
import ctypes
import os
import random
import shutil
import signal
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from labctl_drivers.errors import DeviceFault, Refusal

PR_SET_PDEATHSIG = 1
DISPLAYS = range(1000, 50_000)
"""Far from those of real desktops, on which an old bench file must never open windows."""


@dataclass(frozen=True)
class Screen:
    display: str
    pixels: NDArray[np.uint32]
    """A live view of (rows, columns), as 0xXXRRGGBB."""


@contextlib.contextmanager
def virtual_screen(width: int, height: int, folder: Path) -> Iterator[Screen]:
    if sys.platform != "linux" or not shutil.which("Xvfb"):
        raise Refusal("emulated panels need Xvfb on Linux or in WSL: install the package xvfb")
    prctl = ctypes.CDLL(None).prctl
    options = f"-displayfd 1 -screen 0 {width}x{height}x24 -nolisten tcp -noreset -nocursor -s 0 -fbdir"
    with (folder / "Xvfb.log").open("w+") as log:
        server = subprocess.Popen(
            ["Xvfb", f":{random.choice(DISPLAYS)}", *options.split(), os.fspath(folder)],
            stdout=subprocess.PIPE,
            stderr=log,
            text=True,
            start_new_session=True,
            preexec_fn=lambda: prctl(PR_SET_PDEATHSIG, int(signal.SIGTERM)),  # It never outlives us.
        )
        with server:
            try:
                number = server.stdout.readline().strip() if server.stdout else ""
                if not number:
                    log.seek(0)
                    raise DeviceFault(f"Xvfb did not start: {log.read().strip()}")
                yield Screen(f":{number}", _map_xwd(folder / "Xvfb_screen0"))
            finally:
                server.terminate()


def _map_xwd(path: Path) -> NDArray[np.uint32]:
    header = np.fromfile(path, ">u4", 25).tolist()
    header_bytes, width, height, line_bytes, colours = (header[word] for word in (0, 4, 5, 12, 19))
    lines = np.memmap(path, np.uint32, "r", header_bytes + 12 * colours, (height, line_bytes // 4))
    return np.asarray(lines)[:, :width]
