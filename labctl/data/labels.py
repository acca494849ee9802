"""Turns a column of labels into classes."""

from collections.abc import Sequence
from decimal import Decimal, InvalidOperation

import numpy as np

from labctl.data.columns import readable
from labctl.tables import Column
from labctl.tables.numerals import TEXT_GAPS
from labctl.tables.table import listing
from labctl_drivers.arrays import Ints
from labctl_drivers.errors import Refusal

MAX_CLASSES = 1000
NO_LABEL = -1


def class_key(text: str) -> tuple[bool, Decimal | str]:
    """Equal for two spellings of one class, as 1 and 1.0. Sorts numbers by value, and before words."""
    try:
        number = Decimal(text.replace(",", ".").replace("−", "-").replace("_", "?"))
        if number.is_finite():
            return False, number
    except InvalidOperation:
        pass
    return True, text if len(text) == 1 else text.casefold()  # a and A are two letters to recognise


def find_classes(column: Column) -> tuple[str, ...]:
    """The classes, each as it was first written."""
    where = f"{column.table.path}, {column}"
    texts = [text for text in column.distinct()[0] if text not in TEXT_GAPS]
    if len(texts) > min(MAX_CLASSES, max(10, len(column.table) // 2)):
        raise Refusal(
            f"{where} has {len(texts):,} different values in {len(column.table):,} rows, so it holds no "
            f"classes (the limit is {MAX_CLASSES:,}). Choose the labels with --label."
        )
    classes: dict[tuple[bool, Decimal | str], str] = {}
    for text in readable(column, texts):
        key = class_key(text)
        if classes.setdefault(key, text) != text and key[0]:
            raise Refusal(
                f"{where}: are {classes[key]!r} and {text!r} one class or two? Spell them alike, or apart."
            )
    if len(classes) < 2:
        raise Refusal(f"{where}: training needs two classes or more, and it has {listing(texts) or 'none'}")
    return tuple(classes[key] for key in sorted(classes))


def class_indices(column: Column, class_names: Sequence[str]) -> Ints:
    """Each row's class, or NO_LABEL for a gap."""
    index = {class_key(name): position for position, name in enumerate(class_names)}
    texts, codes = column.distinct()
    for code, text in enumerate(texts):
        if text not in TEXT_GAPS and class_key(text) not in index:
            raise Refusal(
                f"{column.table.place(int(np.argmax(codes == code)))}, {column}: the class {text!r} is not "
                f"in the training file, which has {listing(class_names)}"
            )
    return np.array([index.get(class_key(text), NO_LABEL) for text in texts], np.int64)[codes]
