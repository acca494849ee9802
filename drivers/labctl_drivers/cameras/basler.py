"""Basler cameras through pypylon, on a software trigger."""

import contextlib
import math
from collections.abc import Iterator
from typing import Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from labctl_drivers.cameras.feed import Feed, FeedSettings
from labctl_drivers.devices import Camera, Image
from labctl_drivers.environment import environment
from labctl_drivers.errors import DeviceFault, PassingFault
from labctl_drivers.registry import import_extra
from labctl_drivers.settings import CameraSettings
from labctl_drivers.transport.link import agrees

TRANSPORT_LAYERS = {"usb": "BaslerUsb", "gige": "BaslerGigE", "emulator": "BaslerCamEmu"}
EMULATED_CAMERAS = 4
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
SOFTWARE_TRIGGER = {
    "TriggerSelector": "FrameStart",
    "TriggerMode": "On",
    "TriggerSource": "Software",
    "AcquisitionMode": "Continuous",
}


class BaslerSettings(CameraSettings):
    serial: str = Field(min_length=1, coerce_numbers_to_str=True)
    interface: Literal["usb", "gige", "emulator"] = "usb"
    pixel_format: Literal["Mono8", "Mono10", "Mono12", "Mono16"] = "Mono12"
    exposure_range_s: tuple[float, float] | None = None
    """Narrows the camera's own range."""
    features: dict[str, bool | int | float | str] = Field({})
    """Further GenICam features, set in this order, such as Width, OffsetX, Gain or BlackLevel."""
    timeout_s: float = Field(2.0, gt=0, le=60)
    feed: FeedSettings | None = None
    """Where `labctl emulate` puts the pictures for Basler's emulator."""

    @model_validator(mode="after")
    def _feed_is_for_the_emulator(self) -> Self:
        if self.feed and self.interface != "emulator":
            raise ValueError('feed is only for interface = "emulator": remove it for a real camera')
        return self

    def lock_key(self) -> str:
        return self.feed.lock_key() if self.feed else f"basler {self.serial}"


class BaslerCamera(Camera[BaslerSettings]):
    """After any fault the camera is opened afresh, so a late frame is never credited to the next trigger."""

    Settings = BaslerSettings
    _camera: Any = None
    _feed: Feed | None = None
    _exposure_s: float | None = None
    _triggered = False

    def connect(self) -> str:
        self._pylon = import_extra("pypylon.pylon", "basler")
        self.close()
        with self._opened() as camera:
            self.shape = camera.Height.Value, camera.Width.Value
            self.full_scale = 2 ** int(self.settings.pixel_format.removeprefix("Mono")) - 1
            own_s = self._exposure_us.Min / 1e6, self._exposure_us.Max / 1e6
            ends_s = sorted(np.clip(self.settings.exposure_range_s or own_s, *own_s).tolist())
            self.exposure_range_s = self._send_exposure(ends_s[0]), self._send_exposure(ends_s[1])
            self._send_exposure(ends_s[0])
            model = camera.GetDeviceInfo().GetModelName()
        size = f"{self.shape[1]}x{self.shape[0]}"
        return f"Basler {model} {self.settings.serial}, {size}, {self.settings.pixel_format}"

    def close(self) -> None:
        camera, self._camera, self._triggered = self._camera, None, False
        if self._feed:
            self._feed.close()
        if camera is not None:
            with contextlib.suppress(self._pylon.GenericException):
                camera.DestroyDevice()

    @contextlib.contextmanager
    def _opened(self) -> Iterator[Any]:
        try:
            if self._camera is None:
                self._open()
            yield self._camera
        except BaseException as error:
            self.close()
            if isinstance(error, self._pylon.GenericException):
                cause = str(error).split(" : ")[0]
                raise PassingFault(
                    f"{self.role}: {cause}. Check its cable, and close pylon Viewer"
                ) from error
            raise

    def _open(self) -> None:
        self._camera = camera = self._pylon.InstantCamera(self._find())
        camera.Open()
        self._set("PixelFormat", self.settings.pixel_format)
        for name, value in LINEAR_RESPONSE.items():
            if getattr(camera, name).IsWritable():
                self._set(name, value)
        for name, value in {**self.settings.features, **SOFTWARE_TRIGGER}.items():
            self._set(name, value)
        if self.settings.feed:
            self._feed = Feed(self.settings.feed, self.role)
            self._set("TestImageSelector", "Off")
            self._set("ImageFileMode", "On")
            camera.ImageFilename.Value = self.settings.feed.folder
        self._exposure_us = (
            camera.ExposureTime if camera.ExposureTime.IsWritable() else camera.ExposureTimeAbs
        )
        self._send_exposure(self._exposure_s or self._exposure_us.Value / 1e6)
        camera.StartGrabbing()

    def _find(self) -> Any:
        """Look on the one interface that the bench file names."""
        interface = self.settings.interface
        with environment({"PYLON_CAMEMU": str(EMULATED_CAMERAS)} if interface == "emulator" else {}):
            layer = self._pylon.TlFactory.GetInstance().CreateTl(TRANSPORT_LAYERS[interface])
            found = {info.GetSerialNumber(): info for info in layer.EnumerateDevices()} if layer else {}
            if self.settings.serial not in found:
                raise PassingFault(
                    f"{self.role}: there is no {interface} camera with serial {self.settings.serial} "
                    f"(found: {', '.join(found) or 'none'}). Check its cable, serial and interface"
                )
            return layer.CreateDevice(found[self.settings.serial])

    def _set(self, name: str, value: object) -> None:
        try:
            feature = getattr(self._camera, name)
            feature.Value = value
            found = feature.Value
        except (self._pylon.GenericException, AttributeError, TypeError, ValueError) as error:
            found = str(error).split(" : ")[0]
        if not agrees(found, value, within=0.1):
            raise DeviceFault(f"{self.role}: the camera did not take {name} = {value!r}: {found}")

    def _send_exposure(self, exposure_s: float) -> float:
        feature = self._exposure_us
        step_us = feature.Inc if feature.HasInc() else 1.0
        steps = round((exposure_s * 1e6 - feature.Min) / step_us)
        feature.Value = min(feature.Min + max(steps, 0) * step_us, feature.Max)
        self._exposure_s = float(feature.Value) / 1e6
        return self._exposure_s

    def _set_exposure(self, exposure_s: float) -> float:
        with self._opened():
            return self._send_exposure(exposure_s)

    def trigger(self) -> None:
        if self._triggered:  # The last exposure was never fetched.
            self.close()
        with self._opened() as camera:
            if self._feed and not self._feed.expose(self._exposure_us.Value / 1e6):
                camera.ForceFailedBufferCount.Value = 1
                camera.ForceFailedBuffer.Execute()
            if camera.CanWaitForFrameTriggerReady():
                camera.WaitForFrameTriggerReady(self._timeout_ms, self._pylon.TimeoutHandling_ThrowException)
            self._triggered = True
            camera.ExecuteSoftwareTrigger()

    def fetch(self) -> Image:
        if not self._triggered:
            raise PassingFault(f"{self.role}: no exposure was asked for")
        with self._opened() as camera:
            with camera.RetrieveResult(
                self._timeout_ms, self._pylon.TimeoutHandling_ThrowException
            ) as result:
                if not result.GrabSucceeded():
                    raise PassingFault(f"{self.role}: incomplete frame: {result.GetErrorDescription()}")
                image = np.asarray(result.GetArray())  # A copy of the buffer.
            self._triggered = False
            return image

    @property
    def _timeout_ms(self) -> int:
        return math.ceil(1e3 * (self.settings.timeout_s + (self._exposure_s or 0.0)))
