"""Fresh frames from a camera that runs freely and queues what nobody has read."""

import atexit
import threading
import time
from dataclasses import dataclass, field
from typing import Any

LONGEST_QUEUE_FRAMES = 16
WAITED_SHARE_OF_PERIOD = 0.25


@dataclass
class Request:
    asked_s: float
    not_before_s: float
    skip_frames: int
    seen: int = 0
    live: int = 0
    image: Any = None
    done: threading.Event = field(default_factory=threading.Event)

    def is_met_by(self, began_s: float, arrived_s: float, period_s: float) -> bool:
        """A frame that comes at once was queued, and may be of any age; one that is waited for is live."""
        if began_s < self.asked_s:
            return False
        self.seen += 1
        is_live = arrived_s - began_s > WAITED_SHARE_OF_PERIOD * period_s or self.seen > LONGEST_QUEUE_FRAMES
        self.live += is_live
        return is_live and self.live > self.skip_frames and arrived_s >= self.not_before_s


class Stream:
    """Owns a `cv2.VideoCapture`, and keeps its queue empty from a thread."""

    def __init__(self, capture: Any, period_s: float) -> None:
        self.period_s = period_s
        self._capture = capture
        self._request: Request | None = None
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._read, name="labctl camera", daemon=True)
        self._thread.start()
        atexit.register(self.stop)  # A thread still inside OpenCV would abort the interpreter's exit.

    @property
    def running(self) -> bool:
        return not self._stopping.is_set()

    def ask(self, delay_s: float, skip_frames: int) -> Request:
        now_s = time.monotonic()
        self._request = request = Request(now_s, now_s + delay_s, skip_frames)
        if not self.running:
            request.done.set()
        return request

    def stop(self, release: bool = True, timeout_s: float = 2.0) -> bool:
        """Say whether the thread ended, after which the capture may be used again or has been released."""
        atexit.unregister(self.stop)
        self._stopping.set()
        self._thread.join(timeout_s)
        if release and not self._thread.is_alive():
            self._capture.release()
        return not self._thread.is_alive()

    def _read(self) -> None:
        try:
            while self.running:
                began_s = time.monotonic()
                if not self._capture.grab():
                    break
                request = self._request
                wanted = request and not request.done.is_set()
                if request and wanted and request.is_met_by(began_s, time.monotonic(), self.period_s):
                    request.image = self._capture.retrieve()[1]
                    request.done.set()
        finally:
            self._stopping.set()
            if self._request:
                self._request.done.set()
