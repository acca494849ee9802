"""One line of results, ours beside the paper's, and the table that people read."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from labctl.reproduce.online import StoppedRuns
from labctl_drivers.arrays import Floats

Row = dict[str, Any]


def summarise(
    benchmark: str, variant: str, outcome: StoppedRuns, test_errors: Floats | None, paper: Mapping[str, float]
) -> Row:
    """Means and standard deviations over runs. Epochs are those of the runs that converged."""
    converged = outcome.converged
    return {
        "benchmark": benchmark,
        "variant": variant,
        "runs": len(outcome.epochs),
        **_mean_and_spread("epochs", outcome.epochs if converged is None else outcome.epochs[converged]),
        "converged_percent": None if converged is None else float(100 * converged.mean()),
        **_mean_and_spread("test_error_percent", [] if test_errors is None else test_errors),
        "paper": {key: paper.get(key) for key in ("epochs", "converged_percent", "test_error_percent")},
    }


def _mean_and_spread(key: str, values: Any) -> Row:
    return {
        key: float(np.mean(values)) if len(values) else None,
        f"{key}_sd": float(np.std(values, ddof=1)) if len(values) > 1 else None,
    }


def table(rows: Sequence[Row], extra_columns: Mapping[str, str]) -> str:
    """`extra_columns` maps further keys of the rows to their headings."""
    figures = {"epochs": ("epochs", 0), "converged_percent": ("converged %", 0)}
    figures["test_error_percent"] = ("test error %", 2)
    lines = [["benchmark", "variant", "runs"]]
    lines[0] += [text for heading, _ in figures.values() for text in (heading, "paper")]
    lines[0] += extra_columns.values()
    for row in rows:
        line = [row["benchmark"], row["variant"], str(row["runs"])]
        for key, (_, digits) in figures.items():
            ours = [f"{value:.{digits}f}" for value in (row[key], row.get(f"{key}_sd")) if value is not None]
            theirs = row["paper"][key]
            line += [" +/- ".join(ours) or "-", "-" if theirs is None else f"{theirs:g}"]
        lines.append(line + ["-" if row[key] is None else str(row[key]) for key in extra_columns])
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths, strict=True)).rstrip() for line in lines)
