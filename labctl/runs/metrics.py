"""A run's table of metrics."""

import csv
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Self

METRICS = (
    "step",
    "epoch",
    "frames",
    "bench_seconds",
    "train_loss",
    "train_error_percent",
    "validation_error_percent",
    "write_gain",
    "read_gain",
    "valve_gain",
    "undelivered",
    "retries",
)


class MetricsTable:
    """It stays open during the run, so that a spreadsheet on Windows cannot lock the run out."""

    def __init__(self, path: Path, kept_bytes: int) -> None:
        """Rows past `kept_bytes` came after the checkpoint, and are dropped."""
        self._file = path.open("a", newline="", encoding="utf-8", buffering=1)
        self._rows = csv.writer(self._file)
        if not self._file.truncate(min(kept_bytes, self.size)):
            self._rows.writerow(METRICS)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._file.close()

    @property
    def size(self) -> int:
        return os.fstat(self._file.fileno()).st_size

    def append(self, row: Mapping[str, float]) -> None:
        self._rows.writerow(f"{row[name]:.9g}" if name in row else "" for name in METRICS)

    def sync(self) -> None:
        os.fsync(self._file.fileno())
