"""A table that has been read, and its columns."""

import difflib
import re
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from labctl.tables.files import listing
from labctl.tables.numerals import is_number, parse, proven_marks, tidy
from labctl_drivers.arrays import Flags, Floats, Ints
from labctl_drivers.errors import Refusal


def name_key(name: str) -> str:
    """Names match whatever their case, and whether spaces or underscores part their words."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().replace("_", " ").split())


def name_words(name: str) -> list[str]:
    return re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())


@dataclass(frozen=True, eq=False)
class ColumnNumbers:
    values: Floats  # NaN for a gap, and for a cell that is no number
    wrong: Flags  # the cells that are no number
    unit: str = ""


@dataclass(eq=False)
class Column:
    table: DataTable = field(repr=False)
    position: int  # from 0
    header: str  # empty if it has none
    cells: np.ndarray = field(repr=False)  # numbers, or text

    @property
    def name(self) -> str:
        return self.header or f"column {self.position + 1}"

    def __str__(self) -> str:
        return f"column {self.position + 1}" + (f" ({self.header!r})" if self.header else "")

    def place(self, row: int) -> str:
        return f"{self.table.path}, {self.table.place(row)}, {self}"

    @property
    def is_text(self) -> bool:
        return self.cells.dtype.kind not in "buif"

    @cached_property
    def distinct(self) -> tuple[list[str], Ints]:
        """The different texts in order of appearance, and which of them each row holds."""
        codes, values = pd.factorize(self.cells.astype(object), use_na_sentinel=False)
        texts = [tidy(v.decode(errors="replace") if isinstance(v, bytes) else str(v)) for v in values]
        merged, texts_left = pd.factorize(np.array(texts, object))
        return texts_left.tolist(), merged[codes]

    @cached_property
    def parsed(self) -> ColumnNumbers:
        if not self.is_text:
            values = self.cells.astype(float, copy=False)
            values = np.where(infinite, np.nan, values) if (infinite := np.isinf(values)).any() else values
            return ColumnNumbers(values, np.zeros(len(values), bool))
        (texts, codes), mark = self.distinct, self._decimal_mark()
        numbers = [parse(t, mark or ".") if mark or not re.search(r"\d[.,]\d", t) else None for t in texts]
        values = np.array([number[0] if number else np.nan for number in numbers])[codes]
        units = np.array([number[1] if number else "" for number in numbers], object)[codes]
        # A unit counts if most numbers carry it. Otherwise it is a slip, as in 1O for 10.
        known = units[~np.isnan(values)]
        unit = next((unit for unit, count in Counter(known).items() if 2 * count > len(known)), "")
        wrong = np.array([not number or number[1] not in ("", unit) for number in numbers])[codes]
        return ColumnNumbers(np.where(wrong | np.isinf(values), np.nan, values), wrong, unit)

    @cached_property
    def is_numeric(self) -> bool:
        """Whether it holds more numbers than words, be they numbers with doubtful marks or mixed units."""
        wrong = np.flatnonzero(self.parsed.wrong)
        if np.sum(~np.isnan(self.parsed.values)) > len(wrong):
            return True
        cells = [self.text(row) for row in wrong[:100].tolist()]
        return 2 * sum(is_number(cell) and bool(re.search("[,. ]", cell)) for cell in cells) > len(cells)

    def text(self, row: int) -> str:
        return self.distinct[0][int(self.distinct[1][row])]

    def numbers(self, advice: str = "") -> Floats:
        """Every cell as a number, or NaN for a gap. Anything else is refused."""
        if self.parsed.wrong.any():
            row = int(self.parsed.wrong.argmax())
            problem = "is not a number"
            if is_number(self.text(row)):
                problem = "has another unit than the rest, or a mark in doubt (decimals or thousands)"
            raise Refusal(
                f"{self.place(row)}: {self.text(row)[:40]!r} {problem}. "
                f"Write plain numbers such as -1234.5 or 1.2340, and leave a cell empty for a gap.{advice}"
            )
        return self.parsed.values

    def _decimal_mark(self) -> str | None:
        """The column decides if it can, or else the rest of the table. None if 1,234 stays in doubt."""
        texts, delimiter = self.distinct[0], self.table.delimiter
        has_comma, has_point = (any(mark in text for text in texts) for mark in ",.")
        marks = proven_marks(texts) or (self.table.decimal_marks if has_comma or has_point else {"."})
        if len(marks) == 1:
            return next(iter(marks))
        if has_comma:
            return "," if delimiter == ";" and not has_point and not marks else None
        # Only the likes of 1.234 are left: thousands perhaps, beside 987 or in a file with semicolons.
        beside_hundreds = delimiter != "," and any(re.fullmatch(r"\d{3}", text) for text in texts)
        return None if delimiter == ";" or beside_hundreds else "."


@dataclass(eq=False)
class DataTable:
    """The rows of a user's file, column by column."""

    path: Path
    headers: Sequence[str] | None
    cells: Sequence[np.ndarray] = field(repr=False)
    lines: Sequence[int] | Ints = ()  # where each row stands in a text file or a sheet
    notes: Sequence[str] = ()
    delimiter: str = ""
    decimal_marks: set[str] = field(default_factory=set)  # those that its columns prove
    settings: Mapping[str, float] = field(default_factory=dict)  # numbers that the preamble names
    is_sparse: bool = False  # a column that it lacks is zero

    def __post_init__(self) -> None:
        self.has_header = self.headers is not None
        self.columns = [
            Column(self, position, tidy(self.headers[position]) if self.headers else "", cells)
            for position, cells in enumerate(self.cells)
        ]

    def __len__(self) -> int:
        return len(self.cells[0] if self.cells else self.lines)

    def place(self, row: int) -> str:
        return f"line {self.lines[row]}" if self.delimiter else f"row {row + 1}"

    def named(self, name: str) -> list[Column]:
        """The columns with exactly this name, or else with this name in any case."""
        exact = [column for column in self.columns if column.header == name]
        key = name_key(name)
        return exact or [column for column in self.columns if name_key(column.name) == key]

    def column(self, wanted: str | int, option: str) -> Column:
        """The column that a user means by a name, with or without its unit, or by a number from 1."""
        text = str(wanted).strip()
        found = self.named(text) if isinstance(wanted, str) else []
        if not found and text.isdecimal() and 1 <= int(text) <= len(self.columns):
            return self.columns[int(text) - 1]
        found = found or [
            c for c in self.columns if name_key(re.split(r"[(\[]", c.name)[0]) == name_key(text)
        ]
        if len(found) == 1:
            return found[0]
        if found:
            raise Refusal(f"{option} {text}: in {self.path} that fits {listing(found)}. Give its number.")
        names = [column.header for column in self.columns if column.header]
        hint = "".join(f" Did you mean {name!r}?" for name in difflib.get_close_matches(text, names, 1))
        raise Refusal(
            f"{option} {text}: {self.path} has no such column.{hint} Give a number from 1 to "
            f"{len(self.columns)}" + (f", or one of: {listing(names)}." if names else ": it has no header.")
        )
