"""The look of every figure, whatever a user's matplotlibrc says."""

import io
from contextlib import AbstractContextManager
from typing import Any

import matplotlib.style
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

BLUE, ORANGE, GREEN, PINK, GREY = "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#6b7280"
PANEL_INCHES = 3.5
STYLE: dict[str, Any] = {
    "font.size": 8.5,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.prop_cycle": cycler(color=[BLUE, ORANGE, GREEN, PINK, "#e69f00", "#56b4e9"]),
    "axes.formatter.useoffset": False,
    "figure.constrained_layout.hspace": 0.07,
    "figure.constrained_layout.wspace": 0.05,
    "legend.frameon": False,
    "lines.linewidth": 1.3,
    "lines.markersize": 3.5,
    "savefig.dpi": 170,
    "pdf.fonttype": 42,  # journals refuse Type 3 fonts
    "svg.hashsalt": "labctl",
}
LONGEST_LABEL = 22


def house_style() -> AbstractContextManager[None]:
    return matplotlib.style.context(["default", STYLE])


def panels(count: int, columns: int = 2, height_inches: float = 2.6) -> tuple[Figure, list[Axes]]:
    """One panel is a journal's column wide, and more take the page's width."""
    columns = min(count, columns)
    rows = -(-count // columns)
    figure = Figure((PANEL_INCHES * min(columns, 2), height_inches * rows), layout="constrained")
    return figure, [figure.add_subplot(rows, columns, index + 1) for index in range(count)]


def mark_simulated(figure: Figure) -> None:
    """In the figure itself, since it will travel without its page."""
    figure.supxlabel("simulated", x=0.995, ha="right", fontsize=7.5, color=GREY, style="italic")


def label_for(name: str, number: int) -> str:
    """A user's name for a figure. Draw it with `parse_math=False`. The page's table has it in full."""
    font = font_manager.get_font(font_manager.findfont(font_manager.FontProperties()))
    if not all(font.get_char_index(ord(character)) for character in name):
        return f"no. {number}"
    return name if len(name) <= LONGEST_LABEL else f"{name[: LONGEST_LABEL - 7]}… no. {number}"


def rendered(figure: Figure, kind: str) -> bytes:
    file = io.BytesIO()
    figure.savefig(file, format=kind)
    figure.set_layout_engine("none")  # laid out once, for every format
    return file.getvalue()
