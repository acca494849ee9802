"""What all GenICam cameras share: the standard features, a software trigger, and bursts."""

import contextlib
from abc import abstractmethod
from collections.abc import Iterator
from typing import Any, ClassVar, NamedTuple

import numpy as np
from pydantic import Field

from labctl_drivers.devices import Camera, Image
from labctl_drivers.errors import DeviceFault, LabctlError, PassingFault
from labctl_drivers.settings import CameraSettings
from labctl_drivers.transport.link import agrees

# Not every model has these.
LINEAR_RESPONSE = {
    "ExposureMode": "Timed",
    "ExposureAuto": "Off",
    "GainAuto": "Off",
    "GammaEnable": False,
    "Gamma": 1.0,
    "AcquisitionFrameRateEnable": False,
}
# The selector comes first: it chooses the trigger that the others set.
SOFTWARE_TRIGGER = {"TriggerSelector": "FrameStart", "TriggerMode": "On", "TriggerSource": "Software"}
EXPOSURE_FEATURES = ("ExposureTime", "ExposureTimeAbs")
"""In microseconds. Older cameras have only the second."""


class GenICamSettings(CameraSettings):
    serial: str = Field(min_length=1, coerce_numbers_to_str=True)
    exposure_range_s: tuple[float, float] | None = None
    """Narrows the camera's own range."""
    features: dict[str, bool | int | float | str] = Field({})
    """Further GenICam features, set in this order, such as Width, OffsetX, Gain or BlackLevel."""
    timeout_s: float = Field(2.0, gt=0, le=60)


class FeatureRange(NamedTuple):
    least: float
    most: float
    step: float


class NumberedImage(NamedTuple):
    image: Image
    number: int
    """The camera's own count, which skips if an image is lost on the way."""


def cause_of(error: BaseException) -> str:
    """GenICam's messages end with the place in its C++ source, which is of no use to a lab."""
    return str(error).split(" : ")[0] or type(error).__name__


class GenICamCamera[GenICamT: GenICamSettings](Camera[GenICamT]):
    """After any fault the camera is opened afresh, so a late image is never credited to the next trigger.

    A subclass supplies one library's way to reach the device, its features and its images.
    """

    advice: ClassVar[str]
    _is_open = False
    _exposure_s: float | None = None
    _exposure_feature: str | None = None
    _unfetched = 0
    _last_number: int | None = None

    @abstractmethod
    def _open_device(self) -> str:
        """Open the camera, and return its maker and model."""

    @abstractmethod
    def _close_device(self) -> None:
        """Release the camera in any state, without raising."""

    @abstractmethod
    def _is_writable(self, name: str) -> bool: ...

    @abstractmethod
    def _read(self, name: str) -> Any: ...

    @abstractmethod
    def _write(self, name: str, value: object) -> None: ...

    @abstractmethod
    def _range_of(self, name: str) -> FeatureRange: ...

    @abstractmethod
    def _pixel_format(self) -> str:
        """The format to set, such as `Mono12`."""

    @abstractmethod
    def _arm(self) -> None:
        """Make the camera wait for triggers."""

    @abstractmethod
    def _wait_until_ready(self) -> None:
        """Return once the camera will take a trigger. It ignores one that comes sooner."""

    @abstractmethod
    def _reports_readiness(self) -> bool:
        """Whether `_wait_until_ready` holds good while an earlier image is still on its way."""

    @abstractmethod
    def _fire(self) -> None: ...

    @abstractmethod
    def _retrieve(self) -> NumberedImage:
        """Wait for the oldest image, and copy it."""

    def connect(self) -> str:
        self.close()
        with self._opened():
            self.shape = self._read("Height"), self._read("Width")
            pixel_format = self._read("PixelFormat")
            self.full_scale = 2 ** int("".join(filter(str.isdigit, pixel_format))) - 1
            self.exposure_range_s = self._find_exposure_range()
        return f"{self._model} {self.settings.serial}, {self.shape[1]}x{self.shape[0]}, {pixel_format}"

    def close(self) -> None:
        self._is_open, self._unfetched, self._last_number = False, 0, None
        self._close_device()

    @contextlib.contextmanager
    def _opened(self) -> Iterator[None]:
        try:
            if not self._is_open:
                self._open()
            yield
        except BaseException as error:
            self.close()
            if isinstance(error, Exception) and not isinstance(error, LabctlError):
                raise PassingFault(f"{self.role}: {cause_of(error)}. {self.advice}") from error
            raise

    def _open(self) -> None:
        self._model = self._open_device()
        self._set("PixelFormat", self._pixel_format())
        for name, value in LINEAR_RESPONSE.items():
            if self._is_writable(name):
                self._set(name, value)
        for name, value in self.settings.features.items():
            self._set(name, value)
        self._exposure_feature = next(filter(self._is_writable, EXPOSURE_FEATURES), None)
        if self._exposure_feature:
            self._send_exposure(self._exposure_s or self._read(self._exposure_feature) / 1e6)
        if self._is_writable("AcquisitionMode"):
            self._set("AcquisitionMode", "Continuous")
        self._arm()
        self._is_open = True

    def _select_software_trigger(self) -> None:
        for name, value in SOFTWARE_TRIGGER.items():
            self._set(name, value)

    def _set(self, name: str, value: object) -> None:
        try:
            # A camera with one choice only may not let even that be written.
            if self._is_writable(name) or self._read(name) != value:
                self._write(name, value)
            found = self._read(name)
        except Exception as error:
            found = cause_of(error)
        if not agrees(found, value, within=0.1):
            raise DeviceFault(f"{self.role}: the camera did not take {name} = {value!r}: {found}")

    def _find_exposure_range(self) -> tuple[float, float]:
        wanted_s = self.settings.exposure_range_s
        if not self._exposure_feature:
            if not (wanted_s and wanted_s[0] == wanted_s[1] > 0):
                raise DeviceFault(
                    f"{self.role}: this camera's exposure cannot be set. "
                    "Say what it is with two equal ends, as in exposure_range_s = [0.01, 0.01]"
                )
            self._exposure_s = wanted_s[0]
            return wanted_s
        own_us = self._range_of(self._exposure_feature)
        own_s = own_us.least / 1e6, own_us.most / 1e6
        shortest_s, longest_s = sorted(np.clip(wanted_s or own_s, *own_s).tolist())
        longest_s = self._send_exposure(longest_s)
        return self._send_exposure(shortest_s), longest_s

    def _send_exposure(self, exposure_s: float) -> float:
        assert self._exposure_feature
        least_us, most_us, step_us = self._range_of(self._exposure_feature)
        steps = min(round((exposure_s * 1e6 - least_us) / step_us), (most_us - least_us) // step_us)
        self._write(self._exposure_feature, least_us + max(int(steps), 0) * step_us)
        self._exposure_s = float(self._read(self._exposure_feature)) / 1e6
        return self._exposure_s

    def _set_exposure(self, exposure_s: float) -> float:
        self._discard_unfetched()
        with self._opened():
            return self._send_exposure(exposure_s)

    def trigger(self) -> None:
        self._discard_unfetched()
        self._start_exposure()

    def _start_exposure(self) -> float:
        with self._opened():
            self._wait_until_ready()
            self._unfetched += 1
            start_s = self.clock.now()
            self._fire()
            return start_s

    def fetch(self) -> Image:
        if not self._unfetched:
            raise PassingFault(f"{self.role}: no exposure was asked for")
        with self._opened():
            image, number = self._retrieve()
            self._unfetched -= 1
            if self._unfetched and self._last_number is not None and number > self._last_number + 1:
                raise PassingFault(f"{self.role}: an image of a burst was lost. {self.advice}")
            self._last_number = number
            return image

    def _discard_unfetched(self) -> None:
        """Ctrl-C, or a burst that was closed early, leaves exposures that nobody wants."""
        with contextlib.suppress(PassingFault):
            while self._unfetched:
                self.fetch()

    def burst(self, count: int) -> Iterator[tuple[float, Image]]:
        """Each exposure overlaps the caller's work on the last, and its readout if the camera allows."""
        self._discard_unfetched()
        next_start_s = self._start_exposure() if count > 0 else 0.0
        for left in reversed(range(count)):
            start_s = next_start_s
            with self._opened():
                # Without the last image's number, a lost image would shift those behind it unnoticed.
                overlap = self._last_number is not None and self._reports_readiness()
            if left and overlap:
                next_start_s = self._start_exposure()
            image = self.fetch()
            if left and not overlap:
                next_start_s = self._start_exposure()
            yield start_s, image

    @property
    def _patience_s(self) -> float:
        return self.settings.timeout_s + (self._exposure_s or 0.0)
