"""A sweep's errors against its first varied setting."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from labctl.sweep.grid import SEEDS, Grid
from labctl.sweep.table import error_column, grouped, known
from labctl.sweep.tasks import Row
from labctl_drivers.files import replacing

CALIBRATION_ERRORS = ("product_error_percent", "valve_error_percent")
MARKERS = "osD^vP<>ph"
MOST_LINES = len(MARKERS)
MOST_TICKS = 12
LOG_SCALE_RATIO = 10
LABEL_CHARACTERS = 40


def write_plot(path: Path, grid: Grid, rows: Sequence[Row], data_name: str) -> None:
    with rc_context({"text.parse_math": False, "text.usetex": False}), replacing(path) as partial:
        draw(grid, rows, data_name).savefig(partial, dpi=150)


def draw(grid: Grid, rows: Sequence[Row], data_name: str) -> Figure:
    x_key, *line_keys = grid.varied or [
        next((key for key in SEEDS if len(grid.axes.get(key, ())) > 1), "seed")
    ]
    columns = [error_column(rows)]
    if len(grid.groups) > 1:
        columns += [name for name in CALIBRATION_ERRORS if any(known(rows, name))]
    lines = list(grouped(rows, line_keys).items())
    figure = Figure(figsize=(max(4 * len(columns), 7), 4.5), layout="constrained")
    for axes, column in zip(figure.subplots(1, len(columns), squeeze=False)[0], columns, strict=True):
        positions = _lay_out_x(axes, [value for (value,) in grouped(rows, [x_key])])
        for index, (_, line) in enumerate(lines[:MOST_LINES]):
            groups = {positions[value]: group for (value,), group in grouped(line, [x_key]).items()}
            _draw_line(axes, dict(sorted(groups.items())), column, index)
        axes.set(xlabel=x_key, ylabel=column.replace("_percent", ", %").replace("_", " "))
        axes.set_ylim(0, 1.25 * max(known(rows, column), default=0) or 1)
        axes.grid(alpha=0.3)
    title = f"{_short(data_name)}, simulated. Dots are runs, lines their mean"
    if any(row["status"] != "ok" for row in rows):
        title += ", and × marks failed runs"
    if len(lines) > MOST_LINES:
        title += f"\nThe first {MOST_LINES} of {len(lines)} lines: the table has them all"
    figure.suptitle(title)
    if line_keys:
        handles = [
            Line2D([], [], label=", ".join(map(_short, values)), **_style(index))
            for index, (values, _) in enumerate(lines[:MOST_LINES])
        ]
        figure.legend(
            handles=handles, title=", ".join(line_keys), loc="outside lower center", ncols=4, frameon=False
        )
    return figure


def _lay_out_x(axes: Axes, values: list[Any]) -> dict[Any, float]:
    """Numbers stand at their value, and anything else side by side."""
    numeric = all(type(value) in (int, float) for value in values)
    positions = {value: value if numeric else index for index, value in enumerate(values)}
    if numeric and 0 < min(values) * LOG_SCALE_RATIO <= max(values):
        axes.set_xscale("log")
    if not numeric:
        axes.set_xticks(range(len(values)), map(_short, values), rotation=20, ha="right")
    else:
        ticks = sorted(values)[:: -(-len(values) // MOST_TICKS)]
        axes.set_xticks(ticks, [f"{value:g}" for value in ticks])
    axes.minorticks_off()
    axes.update_datalim([(position, 0) for position in positions.values()])
    return positions


def _style(index: int) -> dict[str, Any]:
    """Hollow marks and dashes, so that lines which coincide can still be told apart."""
    dashes = ("-", "--", ":", "-.")[index % 4]
    return {"color": f"C{index}", "linestyle": dashes, "marker": MARKERS[index], "fillstyle": "none"}


def _draw_line(axes: Axes, groups: dict[float, list[Row]], column: str, index: int) -> None:
    colour = _style(index)["color"]
    found = {x: known(group, column) for x, group in groups.items()}
    dots_x, dots_y = np.reshape([(x, y) for x, errors in found.items() for y in errors], (-1, 2)).T
    axes.scatter(dots_x, dots_y, s=14, color=colour, alpha=0.45, linewidths=0, clip_on=False)
    means = [float(np.mean(errors)) if errors else np.nan for errors in found.values()]
    axes.plot(list(found), means, **_style(index))
    failed = [
        x for x, group in groups.items() if any(r["status"] != "ok" and r[column] is None for r in group)
    ]
    heights = [0.97 - 0.03 * index] * len(failed)
    axes.plot(failed, heights, "x", color=colour, transform=axes.get_xaxis_transform())


def _short(value: object) -> str:
    text = str(value)
    return text if len(text) <= LABEL_CHARACTERS else f"…{text[-LABEL_CHARACTERS:]}"
