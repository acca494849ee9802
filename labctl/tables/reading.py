"""Reads a text file or a workbook into a table."""

import csv
import io
import re
from pathlib import Path

import numpy as np
import pandas as pd

from labctl.tables.files import check_shape, listing, reading
from labctl.tables.layout import TableLayout, find_layout
from labctl.tables.numerals import TEXT_GAPS, is_number, proven_marks
from labctl.tables.rows import BLANK, IDLE, RowShape, choose_delimiter, filled_width, split_line
from labctl.tables.sources import sheet_lines, text_lines
from labctl.tables.table import DataTable
from labctl_drivers.errors import Refusal

_LIBSVM_LINE = re.compile(r"[-+]?\d[\d.eE]*([ \t]+(qid|\d+):[-+\d.eE]+)*\s*(#.*)?")
_NO_TIME_OF_DAY = re.compile(r"\s\d+:(?![0-5]\d(?![\d.]))")
_QUOTES_CLOSE = re.compile(r"""(?:[^"]*+(?<![^\s,;|"])"[^"]*+")*+[^"]*+""")
# Only after numbers, and only with a word in it: "# 3" and "lens # two" may be cells.
_BEFORE_REMARK = re.compile(r"^([-+\d.,;:/eE\s]*+)(?<=\s)# (?=.*[^\W\d])[^\t]*$")
_ARFF_NAME = re.compile(r"""(?im)^\s*@attribute\s+(?:['"](.*?)['"]|([^\s{]+))""")
_SINGLE_QUOTED = re.compile(r"(?<![^,\t]) *'((?:[^'\\]|\\.)*)' *(?![^,\t])")


def read_table(path: str | Path) -> DataTable:
    """Read a table from text in columns, an xlsx workbook, or an ARFF or libsvm file."""
    with reading(path := Path(path)) as members:
        if "xl/workbook.xml" in members:  # whatever its name: instruments often call plain text .xls
            lines, notes = sheet_lines(path)
            return _read_lines(path, lines, find_layout(path, lines, "\t"), notes)
        if members:
            raise Refusal(f"{path} is an archive, or a spreadsheet other than xlsx. Save the table as CSV.")
        lines = text_lines(path)
        opening = [line.strip() for line in lines[:1000] if not IDLE.match(line)][:20]
        if opening and opening[0].lower().startswith("@relation"):
            return _read_arff(path, lines)
        if all(map(_LIBSVM_LINE.fullmatch, opening)) and any(map(_NO_TIME_OF_DAY.search, opening)):
            return _read_libsvm(path, lines)
        lines = [_BEFORE_REMARK.sub(r"\1", s) if "#" in s and not IDLE.match(s) else s for s in lines]
        return _read_lines(path, lines, find_layout(path, lines), [])


def _read_arff(path: Path, lines: list[str]) -> DataTable:
    """ARFF is CSV under a list of names. scipy's reader of it takes neither strings nor accents."""
    start = next((n + 1 for n, line in enumerate(lines) if line.strip().lower() == "@data"), len(lines))
    if re.search(r"(?im)^(\{|\s*@end\b)", "\n".join(lines[: start + 100])):
        raise Refusal(f"{path} is sparse or nested ARFF, which labctl does not read. Export it as CSV.")
    names = [quoted or bare for quoted, bare in _ARFF_NAME.findall("\n".join(lines[:start]))]
    rows = [_SINGLE_QUOTED.sub(lambda c: '"{}"'.format(c[1].replace('"', '""')), r) for r in lines[start:]]
    delimiter = choose_delimiter([row for row in rows[:100] if not IDLE.match(row)])
    shape = RowShape(delimiter, len(names), len(names), numeric=[])
    return _read_lines(path, [""] * start + rows, TableLayout(shape, range(start, len(lines)), -1, names), [])


def _read_libsvm(path: Path, lines: list[str]) -> DataTable:
    from sklearn.datasets import load_svmlight_file

    features, labels = load_svmlight_file(io.BytesIO("\n".join(lines).encode()), zero_based=True)
    check_shape(path, *features.shape)
    used = range(int(0 not in features.indices), features.shape[1])
    columns = [labels if np.any(labels % 1) else labels.astype(int), *features.toarray().T[used.start :]]
    return DataTable(path, ["label", *(f"feature {index}" for index in used)], columns, is_sparse=True)


def _read_lines(path: Path, lines: list[str], layout: TableLayout, notes: list[str]) -> DataTable:
    shape, names = layout.shape, layout.names
    # Without a header, a last column that is seldom filled may be missing from the typical rows.
    width = max(filled_width(names), shape.width) if names else shape.length
    check_shape(path, len(layout.body), width)
    if shape.delimiter == " ":
        lines = [" ".join(line.split()) for line in lines]
    rows = _data_rows(path, lines, layout, width)
    if 0 < len(names) < width:
        advice = " If the numbers have decimal commas, separate the cells with semicolons."
        raise Refusal(
            f"{path}: the header in line {layout.header + 1} has {len(names)} names, but line {rows[0] + 1} "
            f"has {width} cells.{advice if shape.delimiter == ',' else ''}"
        )
    cells, marks = _parse([lines[row] for row in rows.tolist()], shape, width)
    used = [n for n in range(width) if (names and names[n]) or any(str(cell).strip() for cell in cells[n])]
    kept = slice(min(used, default=0), max(used, default=0) + 1)  # without empty margins
    unread = np.setdiff1d(np.arange(len(lines)), np.append(rows, layout.header), assume_unique=True).tolist()
    if skipped := [n + 1 for n in unread if not (BLANK if n in layout.body else IDLE).match(lines[n])]:
        runs = np.split(skipped, np.flatnonzero(np.diff(skipped) > 1) + 1)
        spans = listing(f"{run[0]} to {run[-1]}" if len(run) > 1 else run[0] for run in runs)
        notes.append(f"Lines that are not data, and were skipped: {spans}.")
    headers, settings = names[kept] or None, layout.settings(lines)
    return DataTable(path, headers, cells[kept], rows + 1, notes, shape.delimiter, marks, settings)


def _data_rows(path: Path, lines: list[str], layout: TableLayout, width: int) -> np.ndarray:
    """The indices of the lines that hold a row. pandas would fill out a short row in silence."""
    shape, above = layout.shape, set(lines[: layout.body.start])  # in joined files the header comes again
    rows = [n for n in layout.body if lines[n][:1].isdigit() or not IDLE.match(lines[n])]
    if not (rows := [n for n in rows if lines[n] not in above]):
        raise Refusal(f"{path} has no rows of data")
    for n in rows:
        has_open_quote = '"' in (line := lines[n]) and not _QUOTES_CLOSE.fullmatch(line)
        if has_open_quote or line.count(shape.delimiter) != shape.length - 1:
            _check_row(f"{path}, line {n + 1}", line, shape, width, is_last=n == rows[-1])
    return np.array(rows)


def _check_row(place: str, line: str, shape: RowShape, width: int, is_last: bool) -> None:
    try:
        cells = split_line(line, shape.delimiter, strict=True)
    except csv.Error as error:
        raise Refusal(f"{place}: a quotation mark is out of place") from error
    needed = shape.numeric[-1] + 1 if shape.numeric and not is_last else min(shape.length, width)
    if len(cells) >= needed and filled_width(cells) <= width:
        return
    if not any(map(is_number, cells)) and not is_last:
        raise Refusal(
            f"{place} is text between the rows of numbers: {line.strip()[:40]!r}. Remove such lines, or open "
            "each with #. If the file holds several tables, save one by itself."
        )
    cause = "A value may be missing together with its separator, or the file may hold several tables."
    if len(cells) > width:
        cause = "The row may have a separator too many or end in a remark, or there may be several tables."
    elif is_last:
        cause = "It is the last line, so the file may be cut short."
    raise Refusal(f"{place}: {len(cells)} cells, where the table has {width} columns. {cause}")


def _parse(lines: list[str], shape: RowShape, width: int) -> tuple[list[np.ndarray], set[str]]:
    """The columns and their decimal marks. Only measurements are converted: classes keep their spelling."""
    sample = [split_line(line, shape.delimiter) for line in lines[:: len(lines) // 100 + 1]]
    marks = proven_marks(cell for cells in sample for cell in cells)
    # Without a proven mark, pandas converts only whole numbers: 1.234 may be thousands.
    (decimal,) = marks if len(marks) == 1 else "." if shape.delimiter == "," and not marks else "\0"
    measured = {str(n) for n in range(width) if len({cells[n] for cells in sample if n < len(cells)}) > 50}
    frame = pd.read_csv(
        io.BytesIO("\n".join([shape.delimiter.join(map(str, range(width))), *lines]).encode()),
        sep=shape.delimiter,
        decimal=decimal,
        usecols=range(width),
        index_col=False,
        skipinitialspace=True,
        low_memory=False,
        dtype={str(n): object for n in range(width) if str(n) not in measured},
        keep_default_na=False,
        na_values={name: [*TEXT_GAPS] for name in measured},
    )
    return [column.to_numpy() for _, column in frame.items()], marks
