"""A Micro-Manager camera, written in Python, that shows a picture feed. It runs in the driver's process."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from pymmcore_plus.experimental.unicore import SimpleCameraDevice

from labctl_drivers.cameras.feed import Feed, FeedSettings
from labctl_sim.emulators.cameras import PICTURE_FILES


class FeedCamera(SimpleCameraDevice):
    def __init__(self) -> None:
        super().__init__()
        self._exposure_ms = 1.0
        for name in ("Address", "Folder", "Bits"):
            self.register_property(name, default_value="", property_type=str)

    def initialize(self) -> None:
        address, folder = self.get_property_value("Address"), self.get_property_value("Folder")
        self._feed = Feed(FeedSettings(address=address, folder=folder), "picture feed")
        self._path = str(Path(folder) / PICTURE_FILES[0])
        self._shape = self._read().shape

    def shutdown(self) -> None:
        self._feed.close()

    def _read(self) -> Any:
        words = np.asarray(cv2.imread(self._path, cv2.IMREAD_UNCHANGED))
        return words >> (16 - int(self.get_property_value("Bits")))

    def get_exposure(self) -> float:
        return self._exposure_ms

    def set_exposure(self, exposure: float) -> None:
        self._exposure_ms = exposure

    def sensor_shape(self) -> tuple[int, int]:
        return self._shape[0], self._shape[1]

    def dtype(self) -> Any:
        return np.uint16

    def snap(self, buffer: Any) -> Mapping[str, Any]:
        if not self._feed.expose(self._exposure_ms / 1e3):
            raise RuntimeError("the frame was dropped")
        buffer[:] = self._read()
        return {}
