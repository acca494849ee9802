"""Turns a text file or a workbook into lines."""

import io
import locale
import re
import warnings
from pathlib import Path

import pandas as pd
from charset_normalizer import from_path

from labctl.tables.files import listing
from labctl.tables.numerals import is_number, tidy
from labctl_drivers.errors import Refusal

# A table has too few letters to tell every code page apart: given them all, µW comes out as Chinese.
ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", locale.getencoding(), "cp1252", "latin_1"]
_CELL_OF_SEVERAL_LINES = re.compile(r'"(?<![^\n\t;,|]")(?:[^"\n]|"")*+\n(?:[^"]|""){0,5000}+"(?![^\n\t;,|])')


def text_lines(path: Path) -> list[str]:
    readings = from_path(path, cp_isolation=ENCODINGS, threshold=float("inf"))
    text = str(min(readings, key=lambda reading: "utf_8" not in reading.could_be_from_charset)).rstrip("\x1a")
    text = text.replace("\0", "").replace("\ufeff", "")
    text = io.IncrementalNewlineDecoder(None, translate=True).decode(text, final=True)
    if len(re.findall(r"[\x01-\x08\x0e-\x19]", text[:2000])) > 0.02 * len(text[:2000]):
        raise Refusal(f"{path} is a binary file that labctl does not read. Unpack it, or save it as CSV.")
    return _CELL_OF_SEVERAL_LINES.sub(lambda cell: cell[0].replace("\n", " "), text).split("\n")


def sheet_lines(path: Path) -> tuple[list[str], list[str]]:
    """The first visible sheet that holds a table of numbers, as lines with tabs, and a note."""
    with warnings.catch_warnings(action="ignore"), pd.ExcelFile(path, engine="openpyxl") as book:
        names = [sheet.title for sheet in book.book.worksheets if sheet.sheet_state == "visible"]
        tops = [book.parse(name, header=None, nrows=100).map(str) for name in names]
        counts = [top.map(is_number).any(axis=1).sum() for top in tops]
        name = names.pop(next(n for n, count in enumerate(counts) if 2 * count >= max(counts)))
        sheet = book.parse(name, header=None, dtype=object, na_filter=False).map(_sheet_cell)
    notes = [f"Read the sheet {name!r}, and not {listing(map(repr, names))}."] if names else []
    return sheet.to_csv(sep="\t", header=False, index=False).splitlines(), notes


def _sheet_cell(value: object) -> str:
    """One more digit keeps a true 1.234 from being taken for thousands, beside text such as 1,5."""
    return re.sub(r"\.\d{3}$", r"\g<0>0", str(value)) if isinstance(value, float) else tidy(str(value))
