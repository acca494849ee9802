"""A sweep's results against its first varied setting."""

import textwrap
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator
from matplotlib.transforms import offset_copy

from labctl.learning.confidence import error_interval_percent
from labctl.report import drawing
from labctl.sweep import pooling
from labctl.sweep.grid import SEEDS, Grid
from labctl.sweep.table import cell
from labctl.sweep.tasks import Row
from labctl.sweep.ticks import is_numeric, lay_out_x, value_label
from labctl_drivers.files import replacing

MOST_LINES = len(drawing.MARKERS)
WIDTH_INCHES = 2 * drawing.PANEL_WIDTH_INCHES
AXIS_ROOM_POINTS = 62
"""Of a panel's width, for its y axis."""
LINE_INCHES = 0.17
TITLE_CHARACTERS = 108
LEGEND_CHARACTERS = 95
SHIFT_POINTS = 3.0
"""Between the marks of different lines, so that their bars do not hide each other."""

Line = dict[float, list[Row]]
"""The runs at each place along the x axis."""


def write_plots(paths: Sequence[Path], grid: Grid, rows: Sequence[Row], data_name: str) -> None:
    """One figure, in the format of each path's suffix."""
    with drawing.house_style(), rc_context({"text.parse_math": False}):
        figure = draw(grid, rows, data_name)
        for path in paths:
            with replacing(path) as partial:
                partial.write_bytes(drawing.rendered(figure, path.suffix[1:]))


def draw(grid: Grid, rows: Sequence[Row], data_name: str) -> Figure:
    x_key, *line_keys = grid.varied or [
        next((key for key in SEEDS if len(grid.axes.get(key, ())) > 1), "seed")
    ]
    columns = [pooling.error_column(rows), *pooling.bench_columns(rows) * (len(grid.groups) > 1)]
    columns += ["frames"] * bool(pooling.unequal_frames(rows, grid))
    groups = list(pooling.grouped(rows, line_keys).items())
    has_repeats = len(rows) > len(pooling.grouped(rows, [x_key, *line_keys]))

    notes = " ".join(_notes(grid, rows, has_repeats, len(groups)))
    title = [f"Sweep on {value_label(data_name, 1)}", *textwrap.wrap(notes, TITLE_CHARACTERS)]
    labels = [_line_label(grid, line_keys, values) for values, _ in groups[:MOST_LINES] if line_keys]
    cells = columns[: len(columns) % 2] + columns  # of an odd number, the first takes a whole row
    down = len(cells) // 2
    height_inches = drawing.PANEL_HEIGHT_INCHES * down + LINE_INCHES * len(title)
    figure = Figure((WIDTH_INCHES, height_inches), layout="constrained")
    figure.suptitle("\n".join(title), fontsize="medium")

    x_values = [value for (value,) in pooling.grouped(rows, [x_key])]
    for column in columns:
        first, span = cells.index(column) + 1, cells.count(column)
        axes = figure.add_subplot(down, 2, (first, first + span - 1))
        places = lay_out_x(axes, x_values, 72 * drawing.PANEL_WIDTH_INCHES * span - AXIS_ROOM_POINTS)
        lines = [
            dict(sorted((places[x], runs) for (x,), runs in pooling.grouped(group, [x_key]).items()))
            for _, group in groups[:MOST_LINES]
        ]
        _draw_panel(axes, lines, column, is_numeric(x_values), has_repeats)
        axes.set(xlabel=x_key, ylabel=pooling.HEADINGS[column])
    if labels:
        handles = [
            Line2D([], [], label=label, **_style(index, is_numeric(x_values)))
            for index, label in enumerate(labels)
        ]
        heading = textwrap.fill(", ".join(line_keys), TITLE_CHARACTERS)
        place = partial(figure.legend, handles=handles, title=heading, loc="outside lower center")
        legend = drawing.fitted_legend(place, len(handles), WIDTH_INCHES - 0.2)
        figure.set_figheight(height_inches + legend.get_window_extent().height / figure.dpi)
    return figure


def _notes(grid: Grid, rows: Sequence[Row], has_repeats: bool, lines: int) -> Iterator[str]:
    yield "All figures are simulated."
    if has_repeats:
        yield "Dots are single runs, open marks their mean, and bars one standard deviation over the seeds."
    elif pooling.known(rows, "independent_test_rows"):
        yield "Each mark is one run. Bars are 95% confidence intervals, from the number of test rows."
    if any(row["status"] != "ok" for row in rows):
        yield "A run that failed before it gave a value is marked above the axes."
    if pooling.unequal_frames(rows, grid):
        yield "The runs had unequal numbers of frames: see the last panel."
    if lines > MOST_LINES:
        yield f"These are the first {MOST_LINES} of {lines} lines: the table has them all."


def _line_label(grid: Grid, keys: Sequence[str], values: Sequence[Any]) -> str:
    numbers = (
        list(map(cell, grid.axes[key])).index(value) + 1 for key, value in zip(keys, values, strict=True)
    )
    return textwrap.fill(", ".join(map(value_label, values, numbers, strict=True)), LEGEND_CHARACTERS)


def _style(index: int, joined: bool) -> dict[str, Any]:
    """Words have no values between them, so their marks are not joined."""
    return drawing.line_style(index) | ({} if joined else {"linestyle": "none"})


def _draw_panel(axes: Axes, lines: Sequence[Line], column: str, joined: bool, has_repeats: bool) -> None:
    figure, highest, strip = axes.get_figure(), 0.0, None
    assert isinstance(figure, Figure)
    for index, line in enumerate(lines):
        shift, style = SHIFT_POINTS * (index - (len(lines) - 1) / 2), _style(index, joined)
        shifted = offset_copy(axes.transData, figure, x=shift, units="points")
        marks: dict[str, Any] = {"transform": shifted, "clip_on": False, "in_layout": False}
        found = {x: pooling.repeats(runs, column) for x, runs in line.items()}
        means = np.array([np.mean(values) if values else np.nan for values in found.values()])
        bars = np.array([_bar(runs, column, has_repeats) for runs in line.values()])
        dots = np.reshape([(x, y) for x, ys in found.items() for y in ys if len(ys) > 1], (-1, 2))
        axes.plot(list(line), means, **style, **marks)
        axes.plot(*dots.T, "o", color=style["color"], ms=2.8, mew=0, alpha=0.5, **marks)
        for x, ends in zip(line, bars, strict=True):
            axes.plot([x, x], ends, "_-", color=style["color"], linewidth=0.8, ms=4, mew=0.8, **marks)
        highest = float(np.nanmax([highest, *means, *bars.ravel(), *dots[:, 1]]))

        if failed := [x for x, runs in line.items() if any(_is_missing(run, column) for run in runs)]:
            strip = strip or _failure_strip(axes)
            marks["transform"] = offset_copy(strip.transData, figure, x=2 * shift, units="points")
            strip.plot(failed, [0] * len(failed), "x", color=style["color"], ms=5, mew=1.3, **marks)
    axes.set_ylim(0, 1.08 * highest or 1)
    axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    axes.grid(axis="y", alpha=0.3)


def _is_missing(run: Row, column: str) -> bool:
    return bool(run["status"] != "ok" and run[column] is None)


def _bar(runs: Sequence[Row], column: str, has_repeats: bool) -> tuple[float, float]:
    """The ends of an error bar, or NaN for none."""
    values = pooling.repeats(runs, column)
    if len(values) > 1:
        mean, deviation = float(np.mean(values)), float(np.std(values, ddof=1))
        return max(mean - deviation, 0.0), mean + deviation
    if values and column == "test_error_percent" and not has_repeats and runs[0]["independent_test_rows"]:
        return error_interval_percent(values[0], runs[0]["independent_test_rows"])
    return np.nan, np.nan


def _failure_strip(axes: Axes) -> Axes:
    """A band above the axes and apart from their scale, so that no height in it can be read as a value."""
    strip = axes.inset_axes((0, 1.05, 1, 0.08), sharex=axes, facecolor="#eceef1")
    strip.set(ylim=(-1, 1), yticks=[0], yticklabels=["failed"])
    strip.tick_params(length=0, labelbottom=False)
    strip.spines[:].set_visible(False)
    return strip
