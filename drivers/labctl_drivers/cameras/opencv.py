"""Any camera or video stream that OpenCV's `VideoCapture` opens."""

import math
import os
import sys
from typing import Any, Literal, Self

import cv2
import numpy as np
from pydantic import Field, model_validator

from labctl_drivers.cameras.stream import LONGEST_QUEUE_FRAMES, Request, Stream
from labctl_drivers.devices import Camera, Image
from labctl_drivers.environment import environment
from labctl_drivers.errors import DeviceFault, PassingFault
from labctl_drivers.settings import CameraSettings

BACKENDS = {"v4l2": cv2.CAP_V4L2, "dshow": cv2.CAP_DSHOW, "msmf": cv2.CAP_MSMF, "ffmpeg": cv2.CAP_FFMPEG}
FFMPEG_OPTIONS = "OPENCV_FFMPEG_CAPTURE_OPTIONS"
NO_PROBING = "probesize;32|analyzeduration;0|fpsprobesize;0"
V4L2_MANUAL_EXPOSURE = 1
V4L2_EXPOSURE_UNIT_S = 1e-4


class OpenCvSettings(CameraSettings):
    address: int | str
    """A camera's number, a device such as /dev/video0, or a stream's URL."""
    backend: Literal["v4l2", "dshow", "msmf", "ffmpeg"] | None = None
    exposure_s: float = Field(gt=0, le=10)
    """Set on a camera. A stream's cannot be set, so say what it is."""
    exposure_range_s: tuple[float, float] | None = None
    """Lets labctl choose the exposure."""
    width: int | None = Field(None, gt=0)
    height: int | None = Field(None, gt=0)
    bits: int = Field(8, ge=8, le=16)
    lag_frames: int = Field(3, ge=0, le=100)
    latency_s: float = Field(0.1, ge=0, le=10)
    """A frame is used only after `lag_frames` others, and this long after its exposure could have ended."""
    timeout_s: float = Field(2.0, gt=0, le=60)

    @property
    def chosen_backend(self) -> str:
        native = "dshow" if sys.platform == "win32" else "v4l2"
        return self.backend or ("ffmpeg" if "://" in str(self.address) else native)

    @model_validator(mode="after")
    def _range_is_possible(self) -> Self:
        if self.exposure_range_s and self.chosen_backend == "ffmpeg":
            raise ValueError("a stream's exposure cannot be set: remove exposure_range_s")
        if self.exposure_range_s and not 0 < self.exposure_range_s[0] <= self.exposure_range_s[1]:
            raise ValueError("exposure_range_s must be [shortest, longest], both above 0")
        return self

    def lock_key(self) -> str:
        return f"opencv {str(self.address).removeprefix('/dev/video')}"


class OpenCvCamera(Camera[OpenCvSettings]):
    Settings = OpenCvSettings
    _stream: Stream | None = None
    _request: Request | None = None

    def connect(self) -> str:
        self.full_scale = 2**self.settings.bits - 1
        self._exposure_s = self.settings.exposure_s
        self._open()
        self.exposure_range_s = self.settings.exposure_range_s or (self._exposure_s, self._exposure_s)
        self.trigger()
        rows, columns = self.shape = self._next_image().shape
        wanted = self.settings.width or columns, self.settings.height or rows
        if (columns, rows) != wanted:
            raise DeviceFault(f"{self.role}: it gives {columns}x{rows} pixels, not {wanted[0]}x{wanted[1]}")
        return f"OpenCV {self.settings.chosen_backend} camera, {columns}x{rows}, {self.settings.bits} bit"

    def close(self) -> None:
        stream, self._stream = self._stream, None
        if stream:
            stream.stop()

    def _open(self) -> None:
        self.close()
        self._capture = self._open_capture()
        try:
            self._configure()
        except BaseException:
            self._capture.release()
            raise
        self._start_stream()

    def _open_capture(self) -> Any:
        settings, options = self.settings, []
        if settings.chosen_backend == "ffmpeg":
            timeout_ms = math.ceil(1e3 * settings.timeout_s)
            options = [cv2.CAP_PROP_N_THREADS, 1]  # Each further decoding thread holds a frame back.
            options += [
                cv2.CAP_PROP_OPEN_TIMEOUT_MSEC,
                timeout_ms,
                cv2.CAP_PROP_READ_TIMEOUT_MSEC,
                timeout_ms,
            ]
        with environment({FFMPEG_OPTIONS: os.environ.get(FFMPEG_OPTIONS, NO_PROBING)}):
            capture = cv2.VideoCapture(settings.address, BACKENDS[settings.chosen_backend], options)
        if not capture.isOpened():
            raise PassingFault(
                f"{self.role}: OpenCV's {settings.chosen_backend} backend cannot open {settings.address!r}. "
                "Check the cable and address, and that no other program has the camera"
            )
        return capture

    def _configure(self) -> None:
        settings, capture = self.settings, self._capture
        if settings.chosen_backend != "ffmpeg":
            if settings.bits > 8:
                capture.set(cv2.CAP_PROP_FOURCC, cv2.VideoWriter.fourcc(*"Y16 "))
            for key, pixels in (
                (cv2.CAP_PROP_FRAME_WIDTH, settings.width),
                (cv2.CAP_PROP_FRAME_HEIGHT, settings.height),
            ):
                if pixels:
                    capture.set(key, pixels)
            capture.set(cv2.CAP_PROP_AUTO_WB, 0)  # Monochrome cameras have none.
            self._send_exposure(self._exposure_s)
        if settings.bits > 8:
            capture.set(cv2.CAP_PROP_CONVERT_RGB, 0)  # Last, as a change of format can undo it.

    def _start_stream(self) -> None:
        rate_hz = self._capture.get(cv2.CAP_PROP_FPS)
        self._stream = Stream(self._capture, 1 / (rate_hz if rate_hz > 0 else 30.0))

    def _send_exposure(self, exposure_s: float) -> None:
        if self.settings.chosen_backend == "v4l2":
            self._capture.set(cv2.CAP_PROP_AUTO_EXPOSURE, V4L2_MANUAL_EXPOSURE)
            code = max(round(exposure_s / V4L2_EXPOSURE_UNIT_S), 1)
            nearest_s = code * V4L2_EXPOSURE_UNIT_S
        else:
            code = round(math.log2(exposure_s))
            nearest_s = 2.0**code
        if (
            not self._capture.set(cv2.CAP_PROP_EXPOSURE, code)
            or self._capture.get(cv2.CAP_PROP_EXPOSURE) != code
        ):
            raise PassingFault(
                f"{self.role}: the camera did not take an exposure of {nearest_s:g} s. "
                "Check exposure_s and exposure_range_s against its data sheet, or try another backend"
            )
        self._exposure_s = nearest_s

    def _set_exposure(self, exposure_s: float) -> float:
        # A capture is not thread-safe, so its reader stops meanwhile.
        if self._stream and self._stream.running and self._stream.stop(release=False):
            self._send_exposure(exposure_s)
            self._start_stream()
        else:
            self._exposure_s = exposure_s
            self._open()
        return self._exposure_s

    def trigger(self) -> None:
        if not (self._stream and self._stream.running):
            self._open()
        assert self._stream
        self._request = self._stream.ask(self._exposure_s + self.settings.latency_s, self.settings.lag_frames)

    def fetch(self) -> Image:
        image = self._next_image()
        if image.shape != self.shape:
            self.close()
            raise PassingFault(f"{self.role}: a frame of {image.shape} came in place of {self.shape}")
        return image

    def _next_image(self) -> Image:
        request, self._request, settings = self._request, None, self.settings
        if not (request and self._stream):
            raise PassingFault(f"{self.role}: no exposure was asked for")
        frames_s = (settings.lag_frames + LONGEST_QUEUE_FRAMES) * max(self._stream.period_s, self._exposure_s)
        if not request.done.wait(settings.timeout_s + settings.latency_s + frames_s) or request.image is None:
            self.close()
            raise PassingFault(f"{self.role}: no frame came from {settings.address!r}. Check its cable")
        image = request.image
        if settings.bits == 8 and image.ndim == 3:
            image = cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)
        dtype = np.uint8 if settings.bits == 8 else np.uint16
        if image.ndim != 2 or image.dtype != dtype or image.max() > self.full_scale:
            raise DeviceFault(
                f"{self.role}: {image.dtype} frames of {image.shape}, up to {image.max()}, do not fit "
                f"bits = {settings.bits}. Use 16 for data in the high bits of a word, and 8 for a webcam"
            )
        return np.asarray(image)
