"""A labelled data set, in the form that the trainer takes."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labctl_drivers.arrays import Flags, Floats, Ints

SPLITS = ("train", "validation", "test")
Fingerprints = NDArray[np.uint64]


@dataclass(frozen=True, eq=False)
class Split:
    """Labelled rows.

    Attributes
    ----------
    features : ndarray of shape (rows, features)
        Unscaled, with NaN for a gap.
    labels : ndarray of shape (rows,)
        Indices into the class names.
    """

    features: Floats
    labels: Ints

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: Any) -> Split:
        return Split(self.features[rows], self.labels[rows])

    @cached_property
    def fingerprints(self) -> Fingerprints:
        """A hash of each row's features, to single precision, so that a copy in another format is known.

        Runs store these, so the arithmetic must never change.
        """
        hashes = np.zeros(len(self), np.uint64)
        for start in range(0, len(self), 4096):  # in blocks that stay in the processor's cache
            block, part = self.features[start : start + 4096], hashes[start : start + 4096]
            values = np.where(np.isnan(block), np.inf, block).astype(np.float64) + 0.0  # -0.0 becomes 0.0
            for bits in ((values.view(np.uint64) + np.uint64(1 << 28)) >> np.uint64(29)).T:
                part[:] = (part ^ bits) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(1)
                part ^= part >> np.uint64(31)
        return hashes

    @cached_property
    def groups(self) -> tuple[Ints, Ints]:
        """The first row of each set of equal rows, and for each row the number of its set."""
        import pandas as pd

        numbers = pd.factorize(self.fingerprints)[0]
        return np.flatnonzero(np.diff(np.maximum.accumulate(numbers), prepend=-1)), numbers

    @property
    def independent_rows(self) -> int:
        """How many rows these are worth in a test, where copies fail together: Kish's effective size."""
        _, copies = np.unique(self.groups[1] + len(self) * self.labels, return_counts=True)
        return round(len(self) ** 2 / max(int(copies @ copies), 1))


@dataclass(frozen=True, eq=False)
class Dataset:
    """A data set, as `load` gives it.

    Attributes
    ----------
    train, validation, test : Split
        The rows to learn from, to stop early on, and to score on.
    hidden : tuple of int
        The default sizes of the hidden layers.
    notes : tuple of str
        What was read, left out and filled, in sentences for the user.
    schema : mapping
        What `read_features` needs to read other files alike. It can be stored as JSON.
    given : tuple of str
        The splits that the user or a publisher chose. The others were drawn.
    """

    name: str
    train: Split
    validation: Split
    test: Split
    class_names: tuple[str, ...]
    feature_names: tuple[str, ...]
    hidden: tuple[int, ...]
    outputs: int
    notes: tuple[str, ...] = ()
    schema: Mapping[str, Any] = field(default_factory=dict)
    given: tuple[str, ...] = ()

    @property
    def splits(self) -> dict[str, Split]:
        return {name: getattr(self, name) for name in SPLITS}

    @cached_property
    def checksum(self) -> str:
        """SHA-256 of the class names and of every split's rows, in order."""
        digest = hashlib.sha256(json.dumps(self.class_names).encode())
        for split in self.splits.values():
            digest.update(repr(split.features.shape).encode())
            digest.update(np.ascontiguousarray(split.features).tobytes())
            digest.update(np.ascontiguousarray(split.labels, "<i8").tobytes())
        return digest.hexdigest()


def draw_rows(labels: Ints, count: int, rng: np.random.Generator) -> Flags:
    """Choose `count` rows at random, class by class in proportion. Each class keeps a row at least."""
    order = rng.permutation(len(labels))
    order = order[np.argsort(labels[order], kind="stable")]
    sizes, labels = np.bincount(labels), labels[order]
    rank = np.arange(len(labels)) - (np.cumsum(sizes) - sizes)[labels]
    share = np.where(rank == sizes[labels] - 1, np.inf, (rank + 0.5) / sizes[labels])
    chosen = np.argsort(share, kind="stable")[:count]
    held = np.zeros(len(labels), bool)
    held[order[chosen[np.isfinite(share[chosen])]]] = True
    return held


def hold_out(rows: Split, count: int, rng: np.random.Generator) -> tuple[Split, Split]:
    """The rows that remain, and `count` that were drawn."""
    held = draw_rows(rows.labels, count, rng)
    return rows[~held], rows[held]
