"""Confusion matrices, with a user's class names on their axes."""

import textwrap
from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from labctl.report.document import Plot
from labctl.report.drawing import FigurePanel, add_colour_bar, can_draw
from labctl_drivers.arrays import Ints

SPLIT_WORDS = {"train": "training", "test": "test"}
MOST_NAMED_CLASSES = 20
MOST_CLASSES_WITH_TWO_LINES = 5
MOST_CHARACTERS_ACROSS = 26
"""Of all the labels under a matrix, at full size."""
LINE_CHARACTERS = 18
FONT_POINTS = 8.0
LEAST_COUNT_POINTS = 5.0
WIDTH_POINTS, HEIGHT_POINTS = 165, 140
"""Of a matrix with no names beside it."""


def confusion_plot(names: Sequence[str], scored: Mapping[str, tuple[Ints, Ints]], where: str) -> Plot:
    """`scored` has each split's true and predicted classes, and `where` says how they were predicted."""
    key = "" if _fit_across(names) else " The numbers are those of the table of classes."
    panels = [
        FigurePanel(
            partial(_draw, names, split, *classes),
            f"The {len(classes[0]):,} {SPLIT_WORDS[split]} rows that were scored {where}, by class.{key}",
        )
        for split, classes in scored.items()
    ]
    return Plot("confusion", panels)


def _fit_across(names: Sequence[str]) -> bool:
    return (max(map(len, names)) + 1) * len(names) <= MOST_CHARACTERS_ACROSS and can_draw("".join(names))


def _row_labels(names: Sequence[str]) -> list[str]:
    """Each name with its number, cut in the middle, since long names often share their start or their end."""
    lines, labels = 1 + (len(names) <= MOST_CLASSES_WITH_TWO_LINES), []
    for number, name in enumerate(names, 1):
        wrapped = textwrap.wrap(name, LINE_CHARACTERS, break_long_words=False)
        if len(wrapped) > lines or any(len(line) > LINE_CHARACTERS for line in wrapped):
            wrapped = [f"{name[: LINE_CHARACTERS // 2]}…{name[1 - LINE_CHARACTERS // 2 :]}"]
        text = "\n".join(wrapped)
        labels.append(f"{text} ({number})" if can_draw("".join(wrapped)) else f"({number})")
    return labels


def _draw(names: Sequence[str], split: str, labels: Ints, predicted: Ints, axes: Axes) -> None:
    count = len(names)
    matrix = np.bincount(labels * count + predicted, minlength=count**2).reshape(count, count)
    percents = 100 * matrix / np.maximum(matrix.sum(axis=1, keepdims=True), 1)
    edges = (0.5, count + 0.5, count + 0.5, 0.5)
    image = axes.imshow(
        percents, cmap="Blues", vmin=0, vmax=100, extent=edges, interpolation="none", aspect="auto"
    )
    add_colour_bar(axes, image, "share of the true class (%)")
    title = f"{SPLIT_WORDS[split].capitalize()}: {np.sum(labels != predicted):,} of {len(labels):,} wrong"
    axes.set(title=title, xlabel="predicted class", ylabel="true class")
    axes.spines[:].set_visible(False)
    width_points = _name_classes(axes, names)
    size = min(FONT_POINTS, 1.4 * width_points / count / len(str(matrix.max())), 0.8 * HEIGHT_POINTS / count)
    for row, column in np.argwhere(matrix).tolist() if size >= LEAST_COUNT_POINTS else ():
        colour = "white" if percents[row, column] > 55 else "black"
        text = str(matrix[row, column])
        axes.text(column + 1, row + 1, text, ha="center", va="center", color=colour, fontsize=size)


def _name_classes(axes: Axes, names: Sequence[str]) -> float:
    """Label both axes, and return the width in points that is left for the matrix."""
    count, places = len(names), range(1, len(names) + 1)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(5, integer=True))
    if count > MOST_NAMED_CLASSES:
        return WIDTH_POINTS
    size, ticks = min(FONT_POINTS, 0.8 * HEIGHT_POINTS / count), list(names)
    if _fit_across(names):
        axes.set_xticks(places, ticks, parse_math=False, fontsize=size)
    else:
        ticks, numbers = _row_labels(names), places[:: 1 if count < 10 else -(-count // 5)]
        axes.set_xticks(numbers, map(str, numbers), fontsize=FONT_POINTS)
    axes.set_yticks(places, ticks, parse_math=False, fontsize=size)
    axes.tick_params(axis="y", length=0)
    return WIDTH_POINTS - 0.55 * size * max(len(line) for tick in ticks for line in tick.split("\n"))
