"""A labelled data set, in the form that the trainer takes."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from labctl_drivers.arrays import Floats, Ints

HELD_OUT_SHARE = 0.2
MAX_VALIDATION_ROWS = 2000  # each is measured again at every check, and frames are dear


@dataclass(frozen=True, eq=False)
class Split:
    features: Floats  # (rows, features), unscaled, NaN for a gap
    labels: Ints  # (rows,), indices into the class names

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: Any) -> "Split":
        return Split(self.features[rows], self.labels[rows])


@dataclass(frozen=True, eq=False)
class Dataset:
    name: str
    train: Split
    validation: Split
    test: Split
    class_names: tuple[str, ...]
    feature_names: tuple[str, ...]
    hidden: tuple[int, ...]  # the default topology
    outputs: int
    notes: tuple[str, ...] = ()
    schema: Mapping[str, Any] = field(default_factory=dict)  # what `read_features` needs; JSON-safe

    @cached_property
    def checksum(self) -> str:
        """SHA-256 of the class names and of every split's rows, in order."""
        digest = hashlib.sha256(json.dumps(self.class_names).encode())
        for split in (self.train, self.validation, self.test):
            digest.update(repr(split.features.shape).encode())
            digest.update(np.ascontiguousarray(split.features).tobytes())
            digest.update(np.ascontiguousarray(split.labels, "<i8").tobytes())
        return digest.hexdigest()


def hold_out(rows: Split, count: int, rng: np.random.Generator) -> tuple[Split, Split]:
    """Split off `count` rows at random, class by class in proportion. Each class keeps a row at least."""
    order = rng.permutation(len(rows))
    order = order[np.argsort(rows.labels[order], kind="stable")]
    sizes = np.bincount(rows.labels)
    labels = rows.labels[order]
    rank = np.arange(len(rows)) - (np.cumsum(sizes) - sizes)[labels]
    share = np.where(rank == sizes[labels] - 1, np.inf, (rank + 0.5) / sizes[labels])
    chosen = np.argsort(share, kind="stable")[:count]
    held = np.zeros(len(rows), bool)
    held[order[chosen[np.isfinite(share[chosen])]]] = True
    return rows[~held], rows[held]


def complete_splits(
    rows: Split, seed: int, validation: Split | None = None, test: Split | None = None
) -> tuple[Split, Split, Split]:
    """Take from `rows` whichever of validation and test was not given: a fifth each."""
    rng = np.random.default_rng(seed)
    fifth = round(HELD_OUT_SHARE * len(rows))
    if test is None:
        rows, test = hold_out(rows, fifth, rng)
    if validation is None:
        rows, validation = hold_out(rows, min(fifth, MAX_VALIDATION_ROWS), rng)
    return rows, validation, test
