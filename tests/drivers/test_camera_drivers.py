import time
from functools import partial

import cv2
import numpy as np
import pytest

from labctl_drivers.cameras.stream import Request
from labctl_drivers.clock import VirtualClock
from labctl_drivers.conformance import Nonconformance, check_device
from labctl_drivers.errors import DeviceFault, PassingFault
from labctl_drivers.rig import Rig
from labctl_sim.emulators.cameras import Imager, PictureFeed, VideoStream
from labctl_sim.emulators.wire import Injector, on_socket

SHAPE = 48, 64
LAG_FRAMES = 3


class View:
    """A ramp whose level the test sets."""

    level = 0

    def __init__(self, bits=12):
        self.imager = Imager(self.expose, SHAPE, bits, Injector())

    def expose(self, exposure_s):
        self.exposure_s = exposure_s
        return self.picture

    @property
    def picture(self):
        return (self.level + np.arange(np.prod(SHAPE)).reshape(SHAPE) % 150).astype(np.uint16)

    def set_light(self, bright):
        self.level = 100 * bright


@pytest.fixture
def camera_on(stack, serve, device, tmp_path):
    def opencv(view, **keys):
        port = stack.enter_context(on_socket(VideoStream(view.imager, 1e-3, 100, LAG_FRAMES).serve))
        table = {"exposure_s": 1e-3, "bits": view.imager.bits, "lag_frames": LAG_FRAMES + 1, "latency_s": 0}
        return device("sum_camera", "opencv", address=f"tcp://127.0.0.1:{port}", **table | keys)

    def feed(view):
        return {
            "address": serve(PictureFeed(view.imager, tmp_path / "feed")),
            "folder": str(tmp_path / "feed"),
        }

    def basler(view, **keys):
        pytest.importorskip("pypylon")
        table = {"serial": "0815-0000", "features": {"Width": SHAPE[1], "Height": SHAPE[0]}}
        return device("sum_camera", "basler", interface="emulator", feed=feed(view), **table | keys)

    def micromanager(view):
        pytest.importorskip("pymmcore_plus")
        from labctl_sim.emulators.bench import micromanager_table

        table = micromanager_table(tmp_path / "camera.cfg", feed(view), view.imager.bits)
        return device("sum_camera", exposure_range_s=(1e-5, 0.1), **table)

    drivers = {"opencv": opencv, "basler": basler, "micromanager": micromanager}
    return lambda driver, view, **keys: drivers[driver](view, **keys)


def take(camera):
    camera.trigger()
    return camera.fetch()


@pytest.mark.parametrize("driver", ["opencv", "basler", "micromanager"])
def test_camera_conforms(camera_on, driver):
    view = View()
    check_device(camera_on(driver, view), view.set_light)


def test_stream_really_lags_and_conformance_notices(camera_on):
    view = View()
    with pytest.raises(Nonconformance, match="follow the light"):
        check_device(camera_on("opencv", view, lag_frames=0), view.set_light)


@pytest.mark.parametrize(
    ("driver", "bits"), [("opencv", 8), ("opencv", 12), ("basler", 12), ("micromanager", 12)]
)
def test_every_frame_is_exact_and_fresh_even_after_a_fault(camera_on, driver, bits):
    view = View(bits)
    camera = camera_on(driver, view)
    camera.connect()
    for view.level, fault in enumerate(
        [None, "dropped", None, "disconnect" if driver == "opencv" else None, None]
    ):
        view.imager.injector.planned.extend([fault] if fault else [])
        image = Rig({}, VirtualClock()).retry("the camera", partial(take, camera))
        assert np.array_equal(image, view.picture)
        assert not view.imager.injector.planned


def test_queued_frames_are_never_taken_for_live_ones():
    request = Request(asked_s=10.0, not_before_s=10.0, skip_frames=0)
    assert not request.is_met_by(9.99, 10.02, period_s=0.03)
    assert not any(request.is_met_by(11.0, 11.0001, period_s=0.03) for _ in range(10))
    assert request.is_met_by(11.0, 11.02, period_s=0.03)


@pytest.mark.parametrize("driver", ["basler", "micromanager"])
def test_exposure_reaches_the_camera_and_outlasts_a_bad_frame(camera_on, driver):
    view = View()
    camera = camera_on(driver, view)
    camera.connect()
    assert camera.set_exposure(0.00025) == pytest.approx(0.00025)
    view.imager.injector.planned.append("dropped")
    with pytest.raises(PassingFault):
        take(camera)
    take(camera)
    assert view.exposure_s == pytest.approx(0.00025)


@pytest.mark.parametrize(
    ("driver", "keys", "message"),
    [
        ("basler", {"serial": "123"}, "found: 0815-0000"),
        ("basler", {"features": {"Wdith": 64}}, "Wdith"),
        ("basler", {"features": {"Width": 99_999}}, "Width"),
        ("opencv", {"width": 100}, "64x48"),
        ("opencv", {"bits": 9}, "bits = 9"),
    ],
)
def test_wrong_setting_is_named(camera_on, driver, keys, message):
    view = View()
    view.level = 2000
    with pytest.raises(DeviceFault, match=message):
        camera_on(driver, view, **keys).connect()


class Webcam:
    """Stands in for `cv2.VideoCapture`."""

    ignores_exposure = False

    def __init__(self, *_):
        self.properties = Webcam.last = {}

    def set(self, key, value):
        if not (key == cv2.CAP_PROP_EXPOSURE and self.ignores_exposure):
            self.properties[key] = value
        return True

    def get(self, key):
        return 200 if key == cv2.CAP_PROP_FPS else self.properties.get(key, -1)

    def grab(self):
        time.sleep(0.005)
        return True

    def retrieve(self):
        return True, np.full((*SHAPE, 3), 7, np.uint8)

    def isOpened(self):
        return True

    def release(self):
        pass


@pytest.mark.parametrize(("backend", "code", "actual_s"), [("v4l2", 90, 0.009), ("dshow", -7, 1 / 128)])
def test_webcam_exposure_is_in_the_backends_units_and_read_back(device, monkeypatch, backend, code, actual_s):
    monkeypatch.setattr(cv2, "VideoCapture", Webcam)
    keys = {
        "address": 0,
        "backend": backend,
        "exposure_s": 0.002,
        "exposure_range_s": (1e-3, 0.1),
        "latency_s": 0,
    }
    camera = device("sum_camera", "opencv", **keys)
    camera.connect()
    assert camera.set_exposure(0.009) == pytest.approx(actual_s)
    assert Webcam.last[cv2.CAP_PROP_EXPOSURE] == code
    assert np.array_equal(take(camera), np.full(SHAPE, 7))
    monkeypatch.setattr(Webcam, "ignores_exposure", True)
    with pytest.raises(DeviceFault, match="did not take"):
        camera.set_exposure(0.05)
