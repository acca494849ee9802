"""Finds the table in a file: under an instrument's preamble, and above its footer."""

import re
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from labctl.tables.files import check_shape
from labctl.tables.header import are_units, column_names, opens_with_names
from labctl.tables.numerals import is_number, parse
from labctl.tables.rows import IDLE, RowShape, filled_width, split_line
from labctl_drivers.errors import Refusal

MARGIN_LINES = 500  # the most that a preamble or a footer may have
_TOTAL = re.compile(r"(?i)((grand )?totals?|sum|summe|mean|average|avg|median|std(ev)?|min|max):?")


@dataclass(frozen=True)
class TableLayout:
    shape: RowShape
    body: range  # the indices of the lines of data
    header: int  # its line's index, or −1
    names: list[str]

    def settings(self, lines: list[str]) -> dict[str, float]:
        """The numbers above the data, each by the word before it or by its column's name."""
        rows = [split_line(line, self.shape.delimiter) for line in lines[: self.body.start]]
        pairs = [pair for cells in rows for pair in pairwise(cells)]
        pairs += (pair for cells in rows[self.header + 1 :] for pair in zip(self.names, cells, strict=False))
        numbers = ((name, parse(text.replace(",", "."), ".")) for name, text in pairs if is_number(text))
        return {name.casefold().rstrip(":"): number[0] for name, number in numbers if number}


def find_layout(path: Path, lines: list[str], delimiter: str | None = None) -> TableLayout:
    head = [n for n, line in enumerate(lines[: 2 * MARGIN_LINES]) if not IDLE.match(line)]
    if not head:
        raise Refusal(f"{path} has no rows of data")
    check_shape(path, 0, max(len(lines[n]) for n in head) // 100)
    shape = RowShape.of([lines[n] for n in head], delimiter)
    cells = {n: split_line(lines[n], shape.delimiter) for n in head}
    roles = {n: shape.role(lines[n]) for n in head}
    # A line of the preamble may look like a row, but hardly three together.
    threes = (head[i : i + 3] for i in range(len(head) - 2))
    first = next((n for n in head if roles[n] == "row"), head[-1])
    steady = next((three[0] for three in threes if all(roles[n] == "row" for n in three)), first)
    # The data begin below the last names or setting. Where files were joined, the names come again.
    above = [n for n in head if n < steady and roles[n] in ("words", "setting")]
    above = [n for n in above if lines.index(lines[n]) == n]
    start = next((n for n in head if n > above[-1] and "row" in roles[n]), steady) if above else first
    earlier = [n for n in head if n < start and cells[n][1:] and all(map(is_number, cells[n]))]
    if len(earlier) >= 5:
        raise Refusal(
            f"{path} holds several tables: one from line {earlier[0] + 1}, and another from line "
            f"{start + 1}. Save the one that you mean by itself."
        )
    rows = [cells[n] for n in head if n >= start]
    # Two words above settings are most likely a setting themselves.
    words = [n for n in above if roles[n] == "words" and (roles[above[-1]] == "words" or any(cells[n][2:]))]
    # Units stand below the names, and Origin adds a line of comments below those.
    below_words = [n for before, n in pairwise(head) if before in words and n in words[-2:]]
    units = [n for n in below_words if are_units(cells[n][: shape.width])]
    words = [n for n in words if n < min(units, default=start)]
    # numpy and gnuplot put the names in a comment, just above the data.
    top = max((n for n in head if n < start), default=0)
    places = [*words[-1:], *range(start - 1, max(start - 3, top) - 1, -1)]
    readings = ((n, column_names(lines[n], rows[:20], shape)) for n in places)
    header, names = next((reading for reading in readings if reading[1]), (-1, []))
    is_settled = header in words and len(names) >= shape.width and roles[above[-1]] == "words"
    if not is_settled and opens_with_names(rows, shape):
        header, names, start = start, rows[0], start + 1
    return TableLayout(shape, range(start, _before_footer(lines, start, shape)), header, names)


def _before_footer(lines: list[str], start: int, shape: RowShape) -> int:
    """Leave out totals, remarks and settings below the data. A word that recurs is a class."""
    tail = [n for n in range(max(start, len(lines) - MARGIN_LINES), len(lines)) if not IDLE.match(lines[n])]
    cells = {n: split_line(lines[n], shape.delimiter) for n in tail}
    openings = {n: next(filter(None, cells[n]), "") for n in tail}
    for n in reversed(tail):
        is_total = n > start and _TOTAL.fullmatch(openings[n]) and [*openings.values()].count(openings[n]) < 2
        is_attached = filled_width(cells[n]) == shape.width > 1 and shape.role(lines[n - 1]) == "row"
        if not is_total and (is_attached or "row" in shape.role(lines[n])):
            return n + 1
    return max(start, len(lines) - MARGIN_LINES)
