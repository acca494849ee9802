"""The rows of a sweep, and their CSV file."""

import csv
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from labctl.sweep.grid import Grid
from labctl.sweep.tasks import Row
from labctl.tables.spreadsheets import never_a_formula
from labctl_drivers.files import replacing

RESULTS = (
    "status",
    "test_error_percent",
    "train_error_percent",
    "product_error_percent",
    "valve_error_percent",
    "epochs_run",
    "frames",
    "bench_seconds",
    "calibration_frames",
    "undelivered",
    "weights_sha256",
    "cause",
    "test_rows",
    "fine_tuning_kept",
    "host_sums_valve_error_percent",
    "independent_test_rows",
)


def cell(value: Any) -> Any:
    """A setting as one cell. Layers are not joined with a dash, which a spreadsheet would take for a date."""
    if isinstance(value, tuple) and len(value) == 1:
        return value[0]
    return str(list(value)) if isinstance(value, tuple) else value if np.isscalar(value) else str(value)


def tidy_rows(grid: Grid, results: Mapping[int, Row]) -> list[Row]:
    """One for each point, in the grid's order."""
    return [
        {key: cell(value) for key, value in point.values.items()}
        | {name: results.get(point.number, {"status": "not run"}).get(name) for name in RESULTS}
        for point in grid.points
    ]


def write_table(path: Path, rows: Sequence[Row]) -> None:
    with replacing(path) as partial, partial.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(rows[0])
        writer.writerows(map(never_a_formula, row.values()) for row in rows)
