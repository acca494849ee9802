"""Numbers as people write them: decimal commas, grouped thousands, units and marks for a gap."""

import math
import re
import unicodedata

SEPARATOR = "\0"  # between the cells of a column, which is kept as one string

SPREADSHEET_ERRORS = ("#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NUM!", "#NAME?", "#NULL!", "#NV")
# A class may be called "none" or "-", so only these mark a gap among words.
TEXT_GAPS = frozenset({"", "?", "NA", "N/A", "n/a", "nan", "NaN", "NULL", "<NA>", *SPREADSHEET_ERRORS})
_NUMBER_GAPS = {gap.casefold() for gap in TEXT_GAPS} | {
    *("none", "missing", "n.a.", ".", "-", "--", "---", "–", "—"),
    *("inf", "+inf", "-inf", "infinity", "-infinity", "∞", "-∞"),
}
_NUMBER_AND_UNIT = re.compile(
    r"([-+]?(?:(?:\d{1,3}(?:[ '’]\d{3})+|\d+)(?:[.,]\d+)*\.?|[.,]\d+)(?:[eE][-+]?\d+)?)"
    r" ?((?:[^\W\d_]|[%°])(?:[^\W\d_]|[/^.°]){0,9}[23]?)?"
)
_GROUPED = {mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}(?:[{mark}]\d{{3}})+") for mark in ".,"}
_PROOF_OF_DECIMAL_MARK = {
    mark: re.compile(
        rf"(?<![^\0]) *[-+−]?(?![1-9]\d{{0,2}}[{mark}]\d{{3}}(?![\deE]))"
        rf"[\d{other}'’\s]{{0,30}}[{mark}]\d+(?:[eE][-+]?\d+)?[^\d\0.,]{{0,12}}(?![^\0])"
        rf"|(?<![^\0]) *[-+−]?[1-9]\d{{0,2}}(?:[{other}]\d{{3}}){{2,}} *(?![^\0])"
    )
    for mark, other in (".,", ",.")
}


def tidy(cell: str) -> str:
    """A cell without the differences that nobody sees."""
    return " ".join(unicodedata.normalize("NFC", cell).split())


def _plain(cell: str) -> str:
    return unicodedata.normalize("NFKC", cell).replace("−", "-").strip()


def is_gap(cell: str) -> bool:
    return _plain(cell).casefold() in _NUMBER_GAPS


def is_number(cell: str) -> bool:
    match = _NUMBER_AND_UNIT.fullmatch(_plain(cell))
    return bool(match) and any(parse(cell, mark) for mark in ".,")


def proven_marks(cells: str) -> set[str]:
    """The decimal marks that these cells show beyond doubt. 1,234 proves nothing; 1,5 and 1.234.567 do."""
    if "." not in cells and "," not in cells:
        return set()
    return {mark for mark, proof in _PROOF_OF_DECIMAL_MARK.items() if proof.search(cells)}


def parse(cell: str, decimal_mark: str) -> tuple[float, str] | None:
    """A cell's number and unit, NaN for a gap, or None if it is neither."""
    text = _plain(cell)
    match = _NUMBER_AND_UNIT.fullmatch(text)
    if not match:
        return (math.nan, "") if is_gap(text) else None
    whole, mark, fraction = re.sub("[ '’]", "", match[1]).partition(decimal_mark)
    grouping = "," if decimal_mark == "." else "."
    if _GROUPED[grouping].fullmatch(whole):
        whole = whole.replace(grouping, "")
    if grouping in whole + fraction or decimal_mark in fraction:
        return None
    return float(f"{whole}.{fraction}" if mark else whole), match[2] or ""
