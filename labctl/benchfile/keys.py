"""Validation errors in the words of a bench file."""

import difflib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, get_args

from pydantic import BaseModel, ValidationError

CLOSE = 0.7
SMALLEST, LARGEST = 1e-20, 1e20
"""No quantity of a bench lies beyond these, and arithmetic on one that did would overflow."""


def unknown_key(path: str, key: str, valid: Iterable[str]) -> str:
    """Name the valid key that was probably meant, or else list them all."""
    keys, typed = list(valid), key.lower()
    # A key without its unit, such as `pitch` for `pitch_px`, is close however short it is.
    nearest = difflib.get_close_matches(typed, keys, n=1, cutoff=CLOSE) or [
        each for each in keys if each.rpartition("_")[0] == typed
    ]
    hint = f"the nearest valid key is '{nearest[0]}'" if nearest else f"the valid keys are {', '.join(keys)}"
    return f"unknown key '{path}{key}'; {hint if keys else 'this table takes no keys'}"


def validate[ModelT: BaseModel](
    model: type[ModelT], table: Mapping[str, Any], path: str, problems: list[str]
) -> ModelT | None:
    """Build the model, or add what is wrong with the table to `problems`."""
    try:
        built = model.model_validate(table)
    except ValidationError as error:
        for detail in error.errors():
            *parents, key = [str(part) for part in detail["loc"]] or [""]
            where = "".join(f"{part}." for part in [path, *parents] if part)
            if detail["type"] == "extra_forbidden":
                problems.append(unknown_key(where, key, _keys_at(model, parents)))
            elif detail["type"] == "missing":
                problems.append(f"'{where}{key}' is missing")
            else:
                given = "" if isinstance(detail["input"], dict) else f", not {detail['input']!r:.60}"
                message = detail["msg"].removeprefix("Value error, ")
                problems.append(f"'{(where + key).rstrip('.')}': {message}{given}")
        return None
    absurd = [
        f"'{key}' must be 0, or from {SMALLEST:g} to {LARGEST:g} in size"
        for key, number in _numbers(built, path)
        if number and not SMALLEST <= abs(number) <= LARGEST
    ]
    problems += absurd
    return None if absurd else built


def _numbers(table: BaseModel, path: str) -> Iterator[tuple[str, float]]:
    for name, value in table:
        key = f"{path}.{name}".lstrip(".")
        if isinstance(value, BaseModel):
            yield from _numbers(value, key)
        elif isinstance(value, int | float):
            yield key, value


def _keys_at(model: type[BaseModel], parents: list[str]) -> list[str]:
    for parent in parents:
        annotation = model.model_fields[parent].annotation if parent in model.model_fields else None
        options = (annotation, *get_args(annotation))
        model = next(
            (kind for kind in options if isinstance(kind, type) and issubclass(kind, BaseModel)), model
        )
    return list(model.model_fields)
