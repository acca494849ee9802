"""Cameras whose library has one call that exposes and blocks. It runs in a thread, under a deadline."""

import contextlib
import queue
import threading
from abc import abstractmethod
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, ClassVar

from pydantic import Field

from labctl_drivers.devices import Camera, Image
from labctl_drivers.errors import DeviceFault, LabctlError, PassingFault
from labctl_drivers.settings import CameraSettings


class SnapSettings(CameraSettings):
    bits: int | None = Field(None, ge=8, le=16)
    """If the library reports the word's size and not the sensor's."""
    timeout_s: float = Field(5.0, gt=0, le=60)


class SnapSeries:
    """`count` exposures, back to back, after `lag` that may have been queued before they were asked for."""

    def __init__(self, snap: Callable[[bool], Image], now: Callable[[], float], count: int, lag: int) -> None:
        self.has_failed = False
        self._results: queue.SimpleQueue[tuple[float, Image] | Exception] = queue.SimpleQueue()
        self._stopping = threading.Event()
        self._thread = threading.Thread(
            target=self._take, args=(snap, now, count, lag), name="labctl camera", daemon=True
        )
        self._thread.start()

    def _take(self, snap: Callable[[bool], Image], now: Callable[[], float], count: int, lag: int) -> None:
        calls_s: deque[float] = deque(maxlen=lag + 1)
        try:
            for index in range(count + lag):
                if self._stopping.is_set():
                    return
                calls_s.append(now())
                image = snap(index == 0)
                if index >= lag:
                    self._results.put((calls_s[0], image))
        except Exception as error:
            self.has_failed = True
            self._results.put(error)

    def next(self, timeout_s: float) -> tuple[float, Image]:
        try:
            result = self._results.get(timeout=timeout_s)
        except queue.Empty:
            raise TimeoutError("no image came in time") from None
        if isinstance(result, Exception):
            raise result
        return result

    def stop(self, timeout_s: float = 0.0) -> bool:
        """Start no more exposures, and say whether the last has ended."""
        self._stopping.set()
        self._thread.join(timeout_s)
        return not self._thread.is_alive()


class SnapCamera[SnapT: SnapSettings](Camera[SnapT]):
    """After any fault the camera is opened afresh, so a late image is never credited to the next trigger."""

    advice: ClassVar[str]
    _lag = 0
    _exposure_s = 0.0
    _is_sound = False
    _is_triggered = False
    _series: SnapSeries | None = None

    @abstractmethod
    def _open_device(self) -> tuple[str, int]:
        """Open the camera and set `shape`. Return its name and its bits."""

    @abstractmethod
    def _close_device(self) -> None:
        """Harmless if it is not open."""

    @abstractmethod
    def _wanted_range_s(self) -> tuple[float, float]: ...

    @abstractmethod
    def _send_exposure(self, exposure_s: float) -> float: ...

    @abstractmethod
    def _snap(self, is_first: bool) -> Any:
        """Take one image, in memory of its own. `is_first` is false for the rest of a series."""

    def connect(self) -> str:
        self._is_sound = False
        with self._as_faults():
            self._finish_series()
            self._close_device()
            name, bits = self._open_device()
            shortest_s, longest_s = sorted(self._wanted_range_s())
            self._exposure_s = actual_s = self._send_exposure(shortest_s)
        self._is_sound = True
        bits = self.settings.bits or bits
        self.full_scale = 2**bits - 1
        self.exposure_range_s = actual_s, actual_s if shortest_s == longest_s else max(longest_s, actual_s)
        return f"{name}, {self.shape[1]}x{self.shape[0]}, {bits} bit"

    def close(self) -> None:
        self._is_sound = False
        with contextlib.suppress(PassingFault), self._as_faults():
            self._finish_series()  # A library must not be unloaded under a call that is stuck in it.
            self._close_device()

    @contextlib.contextmanager
    def _as_faults(self) -> Iterator[None]:
        try:
            yield
        except LabctlError:
            raise
        except Exception as error:  # Vendors' libraries raise anything.
            self._is_sound = False
            cause = str(error).rstrip(". \n") or type(error).__name__
            raise PassingFault(f"{self.role}: {cause}. {self.advice}") from error

    def _finish_series(self) -> None:
        """Let an exposure that nobody fetched, or that came too late, end unused."""
        self._is_triggered = False
        if self._series:
            if not self._series.stop(self._patience_s):
                raise TimeoutError("an earlier exposure has still not ended")
            self._is_sound &= not self._series.has_failed
            self._series = None

    def _make_ready(self) -> None:
        self._finish_series()
        if not self._is_sound:
            self._close_device()
            self._open_device()
            self._send_exposure(self._exposure_s)
            self._is_sound = True

    def _set_exposure(self, exposure_s: float) -> float:
        with self._as_faults():
            self._make_ready()
            self._exposure_s = self._send_exposure(exposure_s)
        return self._exposure_s

    def _start_series(self, count: int) -> SnapSeries:
        with self._as_faults():
            self._make_ready()
        self._series = SnapSeries(self._snap, self.clock.now, count, self._lag)
        return self._series

    def _next(self, series: SnapSeries) -> tuple[float, Image]:
        with self._as_faults():
            start_s, image = series.next(self._patience_s)
        if image.shape != self.shape or image.dtype.kind != "u":
            raise DeviceFault(f"{self.role}: {image.dtype} images of {image.shape}. Choose a grey pixel type")
        return start_s, image

    def trigger(self) -> None:
        self._start_series(1)
        self._is_triggered = True

    def fetch(self) -> Image:
        if not (self._series and self._is_triggered):
            raise PassingFault(f"{self.role}: no exposure was asked for")
        self._is_triggered = False
        return self._next(self._series)[1]

    def burst(self, count: int) -> Iterator[tuple[float, Image]]:
        """The exposures follow one another while the caller works.

        The libraries' own sequences are not used: they do not say when each exposure began.
        """
        series = self._start_series(count)
        try:
            for _ in range(count):
                yield self._next(series)
        finally:
            series.stop()

    @property
    def _patience_s(self) -> float:
        return (self.settings.timeout_s + self._exposure_s) * (self._lag + 1)
