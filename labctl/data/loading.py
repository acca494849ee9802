"""Turns a name, a path or arrays into a data set."""

import difflib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from labctl.data.dataset import Dataset
from labctl.data.files import DataOptions, load_own
from labctl.data.named import NAMES, load_named
from labctl.data.records import DataSource
from labctl.data.splitting import RowHistory, continue_split
from labctl.tables.files import listing
from labctl_drivers.errors import Refusal

RARE_CLASS_ROWS = 2


def is_named(source: object) -> bool:
    return isinstance(source, str) and source.lower() in NAMES


def load(
    source: DataSource,
    *,
    seed: int = 0,
    label: str | int | None = None,
    validation: DataSource | None = None,
    test: DataSource | None = None,
    ignore: Sequence[str | int] = (),
    keep: Sequence[str | int] = (),
    side: int | None = None,
    grey: bool = False,
) -> Dataset:
    """Read a named data set, a file or arrays, and split the rows.

    Parameters
    ----------
    source : str, path, or tuple of (features, labels)
        Features have the shape (rows, features), or are a DataFrame or a stack of images. Labels have the
        shape (rows,), or are one-hot.
    seed : int
        Draws the validation and test rows.
    label : str or int, optional
        The column of labels. A column is given by its name, or by its number from 1.
    validation, test : path, or tuple of (features, labels), optional
        Rows to use for these, in place of a fifth of `source` each.
    ignore, keep : sequence of str or int
        Columns to leave out, and columns to use exactly as they are.
    side : int, optional
        The length in pixels that images are brought down to.
    grey : bool
        Whether to average the colours of images.

    Returns
    -------
    Dataset
    """
    return load_like(source, DataOptions(label, validation, test, ignore, keep, side, grey), seed)


def load_like(
    source: DataSource,
    options: DataOptions,
    seed: int,
    like: Mapping[str, Any] | None = None,
    earlier: RowHistory | None = None,
    same_run: bool = False,
) -> Dataset:
    """`load`, with the columns and classes of the run whose data `like` describes.

    No row that `earlier` learnt from is a test row. `same_run` asks for that run's very own split.
    """
    if is_named(source):
        if replace(options, side=None, grey=False).are_given:
            raise Refusal(
                f"{source} has its own labels and split: --label, --validation, --test, --ignore and --keep "
                f"are for files. For a file of that name, write ./{source}."
            )
        data = load_named(str(source).lower(), seed, options.side)
    elif not isinstance(source, str | Path) or Path(source).exists():
        data = load_own(source, options, seed, like, same_run)
    else:
        hint = "".join(f" Did you mean {name}?" for name in difflib.get_close_matches(str(source), NAMES, 1))
        raise Refusal(f"there is no file {source}, and the named data sets are {listing(NAMES)}.{hint}")
    if earlier:
        data = continue_split(data, earlier, published=is_named(source))
    features = f"{len(data.feature_names)} features" if data.feature_names[1:] else "1 feature"
    notes = [
        f"{data.name}: {features}, {len(data.class_names)} classes; "
        f"{len(data.train):,} rows to train, {len(data.validation):,} to validate, "
        f"{len(data.test):,} to test.",
        *data.notes,
    ]
    counts = np.bincount(data.train.labels, minlength=len(data.class_names))
    if rare := [
        name for name, count in zip(data.class_names, counts, strict=True) if 0 < count < RARE_CLASS_ROWS
    ]:
        notes.append(f"Only one training row, which may be a typing slip: {listing(map(repr, rare))}.")
    return replace(data, notes=tuple(notes))
