"""Turns a name or a path into a data set."""

import difflib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from labctl.data.dataset import Dataset
from labctl.data.files import load_file
from labctl.data.named import NAMES, load_named
from labctl.tables.table import listing
from labctl_drivers.errors import Refusal

RARE_CLASS_ROWS = 2


def load(
    source: str | Path,
    *,
    seed: int = 0,
    label: str | int | None = None,
    validation: str | Path | None = None,
    test: str | Path | None = None,
    ignore: Sequence[str | int] = (),
    keep: Sequence[str | int] = (),
    side: int | None = None,
) -> Dataset:
    """Read a named data set or a file.

    Columns are given by name, or by number from 1. `keep` trains on columns that look like ids, and
    `side` is the length in pixels that images are brought down to.
    """
    held_out = {part: Path(file) for part, file in (("validation", validation), ("test", test)) if file}
    if isinstance(source, str) and source.lower() in NAMES:
        if label is not None or held_out or ignore or keep:
            raise Refusal(
                f"{source} has its own labels and split: --label, --validation, --test, --ignore and --keep "
                f"are for files. For a file of that name, write ./{source}."
            )
        data = load_named(source.lower(), seed, side)
    elif Path(source).exists():
        data = load_file(
            Path(source), seed=seed, label=label, held_out=held_out, ignore=ignore, keep=keep, side=side
        )
    else:
        hint = "".join(f" Did you mean {name}?" for name in difflib.get_close_matches(str(source), NAMES, 1))
        raise Refusal(f"there is no file {source}, and the named data sets are {listing(NAMES)}.{hint}")
    notes = [
        f"{data.name}: {len(data.feature_names)} features, {len(data.class_names)} classes; "
        f"{len(data.train):,} rows to train, {len(data.validation):,} to validate, "
        f"{len(data.test):,} to test.",
        *data.notes,
    ]
    counts = np.bincount(data.train.labels, minlength=len(data.class_names))
    if rare := [
        name for name, count in zip(data.class_names, counts, strict=True) if count < RARE_CLASS_ROWS
    ]:
        notes.append(f"Only one training row, which may be a typing slip: {listing(map(repr, rare))}.")
    return replace(data, notes=tuple(notes))
