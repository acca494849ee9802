"""Tells a table's preamble, header and first row of data apart."""

import re
from collections import Counter
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from labctl.tables.numerals import is_gap, is_number, parse
from labctl.tables.sources import Row, Source, filled_width, split_lines
from labctl_drivers.errors import Refusal

_UNIT = re.compile(
    r"[(\[].*[)\]]|-|%|°\w?|units?|a\.? ?u\.?|arb.*|counts?|DN|ADU|px|deg|rad|min|dBm?|volts?|watts?"
    r"|[pnuµμmckMG]?(?:V|Vrms|Vpp|W|A|J|K|m|s|g|L|Hz|Pa|lx)(?:/\S+)?"
)


@dataclass(frozen=True)
class Layout:
    start: int  # the first row of data, as an index into the head
    width: int
    header: Row | None


def find_layout(path: Path, head: list[Row], source: Source) -> Layout:
    """Learn what data look like from the end of the head, then look for where they begin."""
    rows = [cells for _, cells in head]
    sample = rows[len(rows) // 2 :][-20:]
    width = max(_usual_widths(sample, padded=not source.delimiter))
    numeric = [
        index
        for index in range(width)
        if _mostly_numbers([cells[index] for cells in sample if index < len(cells)])
    ]

    def numbers_and_words(cells: list[str]) -> tuple[int, int]:
        held = [cells[index] for index in numeric[:200] if index < len(cells) and not is_gap(cells[index])]
        numbers = sum(map(is_number, held))
        return numbers, len(held) - numbers

    def is_data(cells: list[str]) -> bool:
        numbers, words = numbers_and_words(cells)
        return numbers > words and (len(cells) >= width or not source.delimiter)

    def is_wide(cells: list[str]) -> bool:
        filled = sum(bool(cell.strip()) for cell in cells)
        return filled >= min(width, 2) and 2 * filled >= len(numeric)

    if not numeric:
        first = next((index for index, cells in enumerate(rows) if filled_width(cells) >= width), 0)
        if any(_recurs(rows, first, index) for index in range(filled_width(rows[first]))):
            return Layout(first, width, None)
        return Layout(first + 1, width, head[first])

    first = next((index for index, cells in enumerate(rows) if is_data(cells)), len(rows) - 1)
    steady = next((i for i in range(first, len(rows) - 2) if all(map(is_data, rows[i : i + 3]))), first)
    if _names_are_numbers(rows, first, numeric):
        return Layout(first + 1, width, head[first])
    wordy = [
        index
        for index, cells in enumerate(rows[:steady])
        if is_wide(cells) and not numbers_and_words(cells)[0] and numbers_and_words(cells)[1]
    ]
    if not wordy:
        return Layout(first, width, _header_in_comments(source, head[first][0], width))
    last = rows.index(rows[wordy[-1]])  # where files were joined, the header comes again
    start = next((i for i in range(last + 1, len(rows)) if numbers_and_words(rows[i])[0]), first)
    while start - 1 > last and is_wide(rows[start - 1]) and not _are_units(rows[start - 1]):
        start -= 1  # data whose numbers are all missing
    if last - 1 in wordy and head[last - 1][0] + 1 == head[last][0] and _are_units(rows[last]):
        last -= 1
    line, names = head[last]
    if source.delimiter == " ":
        names = _attach_units(names)
    if len(names) == width - 1 and source.delimiter and rows[start][0] == "1":  # R's row names
        names = ["", *names]
    if source.delimiter == " " and len(names) != width:  # prose, or names that hold spaces
        return Layout(start, width, None)
    if source.delimiter and len(names) < width:
        raise Refusal(
            f"{path}: the header in line {line} has {len(names)} names, but line {head[start][0]} has "
            f"{width} cells. If the numbers have decimal commas, separate the cells with semicolons."
        )
    return Layout(start, width, (line, names))


def _usual_widths(sample: list[list[str]], padded: bool) -> list[int]:
    """Filled widths, among the rows that have the usual number of cells."""
    usual = Counter(map(len, sample)).most_common(1)[0][0]
    return [filled_width(cells) for cells in sample if padded or len(cells) == usual]


def _mostly_numbers(cells: list[str]) -> bool:
    held = [cell for cell in cells if not is_gap(cell)]
    return bool(held) and 2 * sum(map(is_number, held)) >= len(held)


def _recurs(rows: list[list[str]], row: int, index: int) -> bool:
    return any(cells[index : index + 1] == [rows[row][index]] for cells in rows[row + 1 :])


def _names_are_numbers(rows: list[list[str]], first: int, numeric: list[int]) -> bool:
    """A header such as `class,400,410,420` over spectra, or the `0,1,2` that pandas writes."""
    cells, below = rows[first][: filled_width(rows[first])], rows[first + 1 :]
    names = [cell.strip() for cell in cells]
    values = [
        number[0] for name in names if is_number(name) and (number := parse(name.replace(",", "."), "."))
    ]
    steps = {(later > earlier) - (later < earlier) for earlier, later in pairwise(values)}
    if len(values) < 3 or steps not in ({1}, {-1}) or not below:
        return False
    counting = [name for name in names if is_number(name)] == [str(n) for n in range(len(values))]
    # Data can count 0, 1, 2 as well, but not far, and not above fractions or words.
    above_others = any(
        is_number(name) and not is_gap(cell) and not cell.strip().isdecimal()
        for name, cell in zip(names, below[0], strict=False)
    )
    if counting and (len(values) > 5 or above_others):
        return True
    for index, name in enumerate(names):
        if not is_gap(name) and not is_number(name) and not _recurs(rows, first, index):
            others = [row[index] for row in below if index < len(row)]
            if index in numeric or 2 * len(set(others)) <= len(others) or name.lower() in ("id", "label"):
                return True
    return False


def _are_units(cells: list[str]) -> bool:
    held = [cell.strip() for cell in cells if cell.strip()]
    return 2 * sum(bool(_UNIT.fullmatch(cell)) for cell in held) > len(held)


def _attach_units(words: list[str]) -> list[str]:
    """Undo the split of `Power (mW)` at its space."""
    names: list[str] = []
    for word in words:
        if names and word.startswith(("(", "[")):
            names[-1] += f" {word}"
        else:
            names.append(word)
    return names


def _header_in_comments(source: Source, first_line: int, width: int) -> Row | None:
    """numpy's `savetxt` and gnuplot put the names in a comment just above the data."""
    for line, text in [comment for comment in source.comments if comment[0] < first_line][:-4:-1]:
        text = re.sub(r"(?i)^\s*(columns|fields)\s*:", "", text)
        for delimiter in (source.delimiter, "\t", ",", " "):
            names = _attach_units(next(split_lines([text], delimiter), []))
            prose = any(is_number(name) or name.endswith(":") or "=" in name for name in names)
            if filled_width(names) == width and not prose and re.search(r"\w", text):
                return line, names
    return None
