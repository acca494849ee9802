"""The rows of a sweep: written as CSV, and pooled over seeds."""

import csv
from collections import defaultdict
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


def grouped(rows: Sequence[Row], keys: Sequence[str]) -> dict[tuple[Any, ...], list[Row]]:
    groups = defaultdict(list)
    for row in rows:
        groups[tuple(row[key] for key in keys)].append(row)
    return groups


def known(rows: Sequence[Row], column: str) -> list[float]:
    return [row[column] for row in rows if row[column] is not None]


def error_column(rows: Sequence[Row]) -> str:
    """A very small data set has no test rows."""
    only_train = known(rows, "train_error_percent") and not known(rows, "test_error_percent")
    return "train_error_percent" if only_train else "test_error_percent"


def summarise(rows: Sequence[Row], keys: Sequence[str]) -> list[Row]:
    """For each combination of `keys`, the error's mean and sample deviation over the runs that finished."""
    column, summary = error_column(rows), []
    for values, group in grouped(rows, keys).items():
        errors = known(group, column)
        figures = {
            "runs": len(errors),
            "failed": len(group) - len(errors),
            column: float(np.mean(errors)) if errors else None,
            "deviation": float(np.std(errors, ddof=1)) if len(errors) > 1 else None,
        }
        summary.append(dict(zip(keys, values, strict=True)) | figures)
    return summary


def without_effect(rows: Sequence[Row], grid: Grid) -> list[str]:
    """The varied settings whose values all gave the very same weights."""
    finished, idle = [row for row in rows if row["status"] == "ok"], []
    for key in grid.varied if len(finished) == len(rows) else ():
        groups = grouped(finished, [other for other in grid.axes if other != key]).values()
        if all(len({row["weights_sha256"] for row in group}) == 1 for group in groups):
            idle.append(key)
    return idle
