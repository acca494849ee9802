"""From `KEY=V,V,…` to the values that each setting takes."""

import re
import tomllib
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from labctl_drivers.errors import Refusal

MOST_POINTS = 10_000
COMMA_OUTSIDE_BRACKETS = re.compile(r",(?![^\[\]]*\])")
RANGE = re.compile(r"(\d{1,18})\.\.(\d{1,18})")
ALIASES = {"simulation.seed": "bench_seed"}

Axes = dict[str, list[Any]]


def check_size(points: int) -> None:
    if points > MOST_POINTS:
        raise Refusal(f"a sweep takes up to {MOST_POINTS:,} points, not {points:,}: split it, or vary less")


def parse_axes(texts: Iterable[str]) -> list[tuple[str, list[Any]]]:
    axes = []
    for text in texts:
        key, _, values = (part.strip() for part in text.partition("="))
        items = [item.strip() for item in COMMA_OUTSIDE_BRACKETS.split(values)]
        if not key or not all(items):
            raise Refusal(
                f"cannot read {text!r:.80}: write KEY=V,V,… with no spaces, as in "
                "simulation.panels.contrast=30,100,200"
            )
        parsed: list[Any] = []
        for item in items:
            parsed += [item] if key == "bench" else _values(item)
            check_size(len(parsed))
        axes.append((key, parsed))
    return axes


def _values(item: str) -> list[Any]:
    """A range such as 0..4, a TOML value, or else a word."""
    if bounds := RANGE.fullmatch(item):
        first, last = map(int, bounds.groups())
        if last < first:
            raise Refusal(f"the range {item} is empty: write {last}..{first}")
        check_size(last - first + 1)
        return list(range(first, last + 1))
    try:
        return [tomllib.loads(f"value = {item}")["value"]]
    except tomllib.TOMLDecodeError:
        return [item]


def collect_axes(pairs: Iterable[tuple[str, Any]]) -> Axes:
    """Give each key one spelling, and refuse repeats. A lone value fixes its setting."""
    axes: Axes = {}
    for given, values in pairs:
        key = ALIASES.get(given, given.replace("-", "_"))
        if key in axes:
            raise Refusal(f"{key} is given twice: list all its values once, as {key}=V,V,…")
        several = isinstance(values, Iterable) and not isinstance(values, str | Mapping)
        axes[key] = [
            each.item() if isinstance(each, np.generic) else each
            for each in (values if several else [values])
        ]
        if not axes[key]:
            raise Refusal(f"{key} has no values")
    return axes
