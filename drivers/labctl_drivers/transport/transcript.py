"""A port that plays a script of bytes, for testing a driver without its instrument."""

from collections import deque


class Transcript:
    """Each entry is the bytes that the driver must send next, and the bytes that come back.

    Use it as `device.link.open_port = lambda: transcript`, and end with `transcript.assert_used_up()`.
    """

    def __init__(self, *script: tuple[bytes, bytes]) -> None:
        self.script = deque(script)
        self.unread = b""

    def write(self, data: bytes) -> None:
        assert self.script, f"the driver sent {data!r} after the end of the transcript"
        expected, reply = self.script.popleft()
        assert data == expected, f"the driver sent {data!r}, not {expected!r}"
        self.unread += reply

    def read_until(self, end: bytes, timeout_s: float) -> bytes:
        if end not in self.unread:
            raise TimeoutError
        reply, _, self.unread = self.unread.partition(end)
        return reply + end

    def close(self) -> None:
        """Like a serial line, this keeps delivering whatever was on its way."""

    def assert_used_up(self) -> None:
        assert not self.script, f"the driver never sent {self.script[0][0]!r}"
        assert not self.unread.strip(), f"the driver never read {self.unread!r}"
