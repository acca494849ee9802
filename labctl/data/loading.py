"""Turns a name or a path into a data set."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from labctl.data.dataset import Dataset
from labctl.data.named import NAMES, load_named
from labctl_drivers.errors import Refusal


def load(
    source: str | Path,
    *,
    seed: int = 0,
    label: str | int | None = None,
    validation: str | Path | None = None,
    test: str | Path | None = None,
    ignore: Sequence[str | int] = (),
    side: int | None = None,
) -> Dataset:
    """Read a named data set."""
    if source not in NAMES:
        raise Refusal(f"{source} is not one of {', '.join(NAMES)}")
    data = load_named(str(source), seed, side)
    summary = (
        f"{data.name}: {len(data.feature_names)} features, {len(data.class_names)} classes; "
        f"{len(data.train)} rows to train, {len(data.validation)} to validate, {len(data.test)} to test."
    )
    return replace(data, notes=(summary, *data.notes))
