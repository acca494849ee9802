"""Writing a file so that a crash leaves either the old one or the new."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

REPLACE_ATTEMPTS = 20


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Give a path to write. It takes the place of `path` once it is whole and on the disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{os.getpid()}.partial.{path.name}")
    try:
        yield partial
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        for attempts_left in reversed(range(REPLACE_ATTEMPTS)):
            try:
                partial.replace(path)
                break
            except PermissionError:  # Windows refuses while a reader has the old file open
                if not attempts_left:
                    raise
                time.sleep(0.05)
    finally:
        partial.unlink(missing_ok=True)
