"""Stored files: written so that a crash leaves the old one or the new, and read only in known formats."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from labctl_drivers.errors import Refusal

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


def replace_text(path: Path, text: str) -> None:
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8")


def check_format(source: object, version: int, newest: int) -> None:
    if version > newest:
        raise Refusal(f"{source} has format {version}, and this labctl reads up to {newest}: update labctl")
