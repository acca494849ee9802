"""Reads the names of a table's columns from a line that may be its header."""

import re
from itertools import zip_longest

from labctl.tables.numerals import is_gap, is_number, parse
from labctl.tables.rows import COMMENT, RowShape, filled_width, split_line

_UNIT = re.compile(
    r"[(\[](1?|.*[^\d.,].*)[)\]]|-|%|°\w?|units?|a\.? ?u\.?|arb.*|counts?|DN|ADU|px|deg|rad|min|dBm?"
    r"|(?i:volts?|watts?|seconds?|sequence)|[pnuµμmckMG]?(?:V|Vrms|Vpp|W|A|J|K|m|s|g|L|Hz|Pa|lx)(?:/\S+)?"
)


def are_units(cells: list[str]) -> bool:
    return 2 * sum(bool(_UNIT.fullmatch(cell)) for cell in cells) > sum(map(bool, cells))


def column_names(line: str, rows: list[list[str]], shape: RowShape) -> list[str]:
    """The names in a line above these rows, or none if it is prose. It need not be parted as they are."""
    names, delimiter = split_line(line, shape.delimiter), shape.delimiter
    role = "comment" if COMMENT.match(line) else shape.role(line)
    if "row" in role:  # pandas leaves its index without a name, and no other column need hold numbers
        return names if shape.numeric == [0] and not names[0] else []
    if role == "words":
        names = _over_their_columns(names, rows, delimiter)
        # A comma in a name, as in `P (mW, rms)`, would shift the names after it.
        whole = re.split(r",(?! |[^(\[]*[)\]])", line)
        if delimiter == "," and filled_width(names) > shape.length == len(whole):
            return whole
        may_be_row_names = rows[0][0] in ("0", "1") or 0 not in shape.numeric
        if len(names) == shape.width - 1 and may_be_row_names and len({row[0] for row in rows}) == len(rows):
            return ["", *names]  # R and pandas do not name their row names
        # Too few names are kept where they are a fault to be refused, as above decimal commas.
        if delimiter != " " and (len(names) >= shape.width - 1 or ("," in line and "." not in str(rows))):
            return names
    text = re.sub(rf"(?i)^(?:{COMMENT.pattern})?\s*((columns|fields|data)\s*:\s*)?|:?\s*$", "", line)
    ways = [(text, delimiter.strip() or "\t"), (text, ","), (re.sub(r"\s\s+|\t", "\t", text), "\t")]
    if delimiter == " " or role == "comment":  # or else it is a title. `Power (mW)` stays whole
        ways.append((re.sub(r"\s+(?![^(\[]*[)\]]|[\s(\[])", "\t", text), "\t"))
    for names in (_over_their_columns(split_line(*way), rows, delimiter) for way in ways):
        is_prose = any(is_number(name) or re.search(r":(\s|$)|.=", name) for name in names)
        if filled_width(names) == shape.width and not is_prose and re.search(r"\w", text):
            return names
    return []


def _over_their_columns(names: list[str], rows: list[list[str]], delimiter: str) -> list[str]:
    """Tabs that only line a table up leave empty cells, which differ between the header and the rows."""
    is_filled, given = [any(column) for column in zip_longest(*rows)], [name for name in names if name]
    has_margins = len(names) == len(is_filled) and not (names[0] and is_filled[-1])  # as in a spreadsheet
    if delimiter != "\t" or len(given) != sum(is_filled) or has_margins:
        return names
    return [given.pop(0) if filled else "" for filled in is_filled]


def opens_with_names(rows: list[list[str]], shape: RowShape) -> bool:
    """Words above words, `class,400,410,420` above spectra, or the `0,1,2` that pandas writes."""
    names = rows[0]

    def below(column: int) -> set[str]:
        return {cells[column] for cells in rows[1:] if len(cells) > column}

    if not shape.numeric:
        return not any(name in below(n) for n, name in enumerate(names) if name)
    numerals = list(filter(is_number, names))
    values = [number[0] for name in numerals if (number := parse(name.replace(",", "."), "."))]
    if len(values) < 3 or not rows[1:] or sorted(set(values)) not in (values, values[::-1]):
        return False
    # Data can count 0, 1, 2 as well, but not far, and not above fractions or words.
    under = [cell for name, cell in zip(names, rows[1], strict=False) if is_number(name) and not is_gap(cell)]
    if numerals == [*map(str, range(len(values)))] and (values[5:] or not all(map(str.isdecimal, under))):
        return True
    if not names[0] and "" not in below(0):  # the empty corner above an index
        return True
    return sum(is_number(names[n]) for n in shape.numeric if n < len(names)) > 2 and any(
        n in shape.numeric or 2 * len(below(n)) < len(rows) or name.lower() in ("id", "label")
        for n, name in enumerate(names)
        if not is_gap(name) and not re.search(r"\d", name) and name not in below(n)
    )
