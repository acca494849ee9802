"""Any camera that Micro-Manager drives, through pymmcore-plus."""

import contextlib
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import Field

from labctl_drivers.devices import Camera, Image
from labctl_drivers.errors import DeviceFault, PassingFault, Refusal
from labctl_drivers.registry import import_extra
from labctl_drivers.settings import CameraSettings


class MicroManagerSettings(CameraSettings):
    config: str
    """The full path of a Micro-Manager configuration file that holds only this camera."""
    exposure_range_s: tuple[float, float]
    """Adapters seldom report it. Give both ends equal to fix the exposure."""
    bits: int | None = Field(None, ge=8, le=16)
    """If the adapter reports the word's size and not the sensor's."""
    discard_frames: int = Field(0, ge=0, le=100)
    """For adapters of free-running cameras, whose snap returns a queued frame."""
    python_devices: bool = False
    """The configuration has `#py` lines, for a camera that is written in Python."""
    timeout_s: float = Field(5.0, gt=0, le=60)

    def lock_key(self) -> str:
        return f"micromanager {Path(self.config).resolve()}"


class MicroManagerCamera(Camera[MicroManagerSettings]):
    """`snapImage` blocks with no deadline, so it runs in a thread."""

    Settings = MicroManagerSettings
    _core: Any = None
    _snap: Future[Any] | None = None
    _triggered = False

    def connect(self) -> str:
        self.close()
        settings = self.settings
        if not Path(settings.config).is_file():
            raise Refusal(
                f"{self.role}: there is no configuration file {settings.config}. Give its full path"
            )
        if settings.python_devices:
            self._core = core = import_extra("pymmcore_plus.experimental.unicore", "micromanager").UniMMCore()
        else:
            self._core = core = import_extra("pymmcore_plus", "micromanager").CMMCorePlus()
        with self._as_faults():
            core.loadSystemConfiguration(settings.config)
            if not core.getCameraDevice():
                raise DeviceFault(f"{self.role}: {settings.config} has no default camera")
            core.setAutoShutter(False)
            self.shape = core.getImageHeight(), core.getImageWidth()
            bits = settings.bits or core.getImageBitDepth()
            name = core.getDeviceName(core.getCameraDevice())
        self.full_scale = 2**bits - 1
        shortest_s, longest_s = sorted(settings.exposure_range_s)
        actual_s = self._set_exposure(shortest_s)
        self.exposure_range_s = (actual_s, actual_s if shortest_s == longest_s else longest_s)
        return f"Micro-Manager {name}, {self.shape[1]}x{self.shape[0]}, {bits} bit"

    def close(self) -> None:
        if self._core is not None:
            with contextlib.suppress(PassingFault), self._as_faults():
                self._finish_snap()
                self._core.unloadAllDevices()
        self._core = self._snap = None

    @contextlib.contextmanager
    def _as_faults(self) -> Iterator[None]:
        try:
            yield
        except DeviceFault:
            raise
        except Exception as error:  # Adapters raise anything.
            cause = "no frame in time" if isinstance(error, TimeoutError) else error
            raise PassingFault(f"{self.role}: {cause}. Try the configuration in Micro-Manager") from error

    def _set_exposure(self, exposure_s: float) -> float:
        with self._as_faults():
            self._finish_snap()
            self._core.setExposure(exposure_s * 1e3)
            self._exposure_s = float(self._core.getExposure()) / 1e3
        return self._exposure_s

    def _finish_snap(self) -> None:
        """Let an exposure that nobody fetched, or that came too late, end unused."""
        self._triggered = False
        if self._snap:
            self._snap.exception(self._patience_s)
            self._snap = None

    def trigger(self) -> None:
        with self._as_faults():
            self._finish_snap()
        self._snap, self._triggered = Future(), True
        threading.Thread(target=self._take, args=(self._snap,), name="labctl camera", daemon=True).start()

    def _take(self, snap: Future[Any]) -> None:
        try:
            for _ in range(self.settings.discard_frames + 1):
                self._core.snapImage()
                image = np.array(self._core.getImage())
            snap.set_result(image)
        except Exception as error:
            snap.set_exception(error)

    def fetch(self) -> Image:
        if not (self._snap and self._triggered):
            raise PassingFault(f"{self.role}: no exposure was asked for")
        self._triggered = False
        with self._as_faults():
            image: Image = self._snap.result(self._patience_s)
        if image.shape != self.shape or image.dtype.kind != "u":
            raise DeviceFault(f"{self.role}: {image.dtype} frames of {image.shape}. Choose a grey pixel type")
        return image

    @property
    def _patience_s(self) -> float:
        return (self.settings.timeout_s + self._exposure_s) * (self.settings.discard_frames + 1)
