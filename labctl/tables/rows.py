"""Learns from a file's lines what its rows of data look like."""

import csv
import re
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import mode
from typing import Literal, Self

from labctl.tables.numerals import SPREADSHEET_ERRORS, is_gap, is_number

COMMENT = re.compile(rf"\s*(?!{'|'.join(map(re.escape, SPREADSHEET_ERRORS))})(?:#+|%+|//|```|sep=)")
BLANK = re.compile(r'(?:[\s,;|"]|[-=*_:]{3,}+)*+$')  # also separators alone, or a ruled line
IDLE = re.compile(f"{BLANK.pattern}|{COMMENT.pattern}")
_ENDS_IN_UNIT = re.compile(r"\d ?[^\W\d]+$")
_PADDED_MARK = re.compile(r"(?<![ \t])[ \t]*+([,;])[ \t]++")
_OPENS_WITH_NUMBER = re.compile(r'[\s"]*[-+−]?[.,]?\d')


def split_line(line: str, delimiter: str, strict: bool = False) -> list[str]:
    line = " ".join(line.split()) if delimiter == " " else line
    if '"' in line:
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True, strict=strict))
    else:  # csv limits the length of a cell, which a wide row passes under the wrong delimiter
        cells = line.split(delimiter)
    return [cell.strip() for cell in cells]


def filled_width(cells: list[str]) -> int:
    """How many cells there are up to the last that holds something."""
    return next((width for width in range(len(cells), 0, -1) if cells[width - 1]), 0)


@dataclass(frozen=True)
class RowShape:
    delimiter: str
    length: int  # in cells
    width: int  # without those at the end that are always empty
    numeric: list[int]  # the columns of numbers
    sample: Sequence[list[str]] = ()  # typical rows
    opens_with_number: bool = False  # or with a date or a time

    @classmethod
    def of(cls, lines: list[str], delimiter: str | None) -> Self:
        """From the later lines that open with a number, or from all the later ones if few do."""
        later = lines[len(lines) // 2 :]
        numbered, late = (list(filter(_OPENS_WITH_NUMBER.match, part)) for part in (lines, later))
        are_many = len(numbered) >= max(3, len(lines) / 10)  # above a footer
        pool = late if 3 * len(late) >= len(later) else numbered if are_many else later
        typical = pool[:: len(pool) // 21 + 1]  # spread out, since gaps come in runs
        delimiter = delimiter or choose_delimiter(typical)
        rows = [split_line(line, delimiter) for line in typical]
        length = mode(map(len, rows))
        rows = [cells for cells in rows if len(cells) == length]
        held = ([cell for cell in column if not is_gap(cell)] for column in zip(*rows, strict=True))
        numeric = [n for n, cells in enumerate(held) if 0 < len(cells) <= 2 * sum(map(is_number, cells))]
        is_unbroken = "\n".join(pool[-20:]) in "\n".join(lines)
        is_dated = bool(numeric and _OPENS_WITH_NUMBER.match(rows[0][0]) and is_unbroken)
        return cls(delimiter, length, max(map(filled_width, rows)), numeric, rows, 0 in numeric or is_dated)

    def role(self, line: str) -> Literal["row", "damaged row", "setting", "words", "remark"]:
        """What a line is, judged by the cells that should hold numbers. Words may be names or units."""
        opening = (cells := split_line(line, self.delimiter))[0]
        held = [n for n in self.numeric[:30] if n < len(cells) and not is_gap(cells[n])]
        numbers = sum(self._holds_number(cells[n], n) for n in held)
        filled = sum(bool(cell.strip("-")) for cell in cells[:1000])
        is_wide = filled >= min(self.width, 2) and 2 * filled >= len(self.numeric[:1000])
        is_class = [row[0] for row in self.sample].count(opening) > 1 and not is_gap(opening)
        is_key = self.opens_with_number and not (is_class or is_gap(opening) or re.search(r"\d", opening))
        if numbers and is_key and (filled <= 3 or len(cells) != self.length):
            return "setting"
        if opening.endswith(("=", ":")) and (numbers or filled == 2):
            return "setting"
        is_blank_row = not held and (_OPENS_WITH_NUMBER.match(line) or (is_wide and not is_key))
        if not numbers and len(cells) >= self.width and (is_class or is_blank_row):
            return "damaged row" if self.numeric else "row"
        if not numbers:
            return "words" if is_wide and held else "remark"
        return "row" if 2 * numbers > len(held) and len(cells) > self.numeric[-1] else "damaged row"

    def _holds_number(self, cell: str, column: int) -> bool:
        """633nm is a name above plain numbers. (1.5) is a number, to be refused and not skipped."""
        if _ENDS_IN_UNIT.search(cell) and not any(_ENDS_IN_UNIT.search(row[column]) for row in self.sample):
            return False
        return is_number(cell) or bool(re.fullmatch(r"[^\w\s]*\d[\d.,]*[^\w\s]*", cell))


def choose_delimiter(lines: list[str]) -> str:
    """The first mark that parts most lines, unless spaces part the numbers and its cells hold several."""
    lines = [_PADDED_MARK.sub(r"\1", line) for line in lines]
    split = {mark: [split_line(line, mark) for line in lines if mark in line] for mark in "\t;|, "}
    fitting = [m for m, rows in split.items() if 2 * sum(row[1:] != [""] for row in rows) > len(lines)]
    if fitting in ([",", " "], ["\t", " "]):
        by_mark, by_space = ([cell for row in split[mark] for cell in row[:50] if cell] for mark in fitting)
        tabs = "\t" in fitting  # between tabs, 1 234 is one number
        words = [sum(not is_number(c) or (" " in c and not tabs) for c in way) for way in (by_mark, by_space)]
        if words[1] < words[0] and all(is_number(cell) for cell in by_space if tabs or "," in cell):
            return " "
    return next(iter(fitting), next((mark for mark in "\t;" if split[mark]), ","))
