"""Picks the inputs and outputs of measured response curves from a file."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from labctl.tables.arrays import array_table, describe, is_array_file, read_arrays
from labctl.tables.files import listing
from labctl.tables.reading import read_table
from labctl.tables.table import Column, DataTable, name_key, name_words
from labctl_drivers.arrays import Floats
from labctl_drivers.errors import Refusal

_INPUT_WORDS = {"x", "in", "input", "inputs", "before", "write", "grey", "gray", "drive"}
_OUTPUT_WORDS = {"y", "out", "output", "outputs", "after", "read", "response", "signal", "transmission"}
_START_KEYS = ("start", "x0", "t0", "xzero", "xorg")
_STEP_KEYS = ("increment", "delta_x", "delta t", "dt", "xincr", "xinc", "sample interval")
_UNORDERED = (".mat", ".h5", ".hdf5")  # they list their arrays by name, so the first need not be x
_INDEX_NAMES = {"", "index", "idx", "i", "n", "no", "no.", "#", "id", "row", "point", "unnamed: 0"}


@dataclass(frozen=True, eq=False)
class Curves:
    x: Floats  # (N,), or (N, J) where each neuron has its own input
    y: Floats  # (N,) or (N, J); NaN for a gap
    x_name: str
    y_names: tuple[str, ...]
    notes: tuple[str, ...]


def read_curves(
    path: str | Path, x: str | int | None = None, y: str | int | None = None
) -> tuple[Floats, Floats]:
    """The arrays that `fit_response` takes."""
    curves = read_curve_file(path, x, y)
    return curves.x, curves.y


def read_curve_file(path: str | Path, x: str | int | None = None, y: str | int | None = None) -> Curves:
    """`x` and `y` each name a column, columns separated by commas, or an array."""
    path = Path(path)
    if not is_array_file(path):
        table = read_table(path)
        if len(table) < 4 <= len(table.columns) and not table.has_header:  # x and y are rows
            table = array_table(path, {"rows": np.array([column.numbers() for column in table.columns])})
        return _from_table(table, x, y)
    arrays = {name: array.squeeze() for name, array in read_arrays(path).items()}
    if all(array.ndim == 1 for array in arrays.values()) and len({a.shape for a in arrays.values()}) == 1:
        return _from_table(array_table(path, arrays), x, y)
    if len(arrays) == 1:
        ((name, array),) = arrays.items()
        return _from_table(
            array_table(path, {name: array.T if len(array) < array.shape[-1] else array}), x, y
        )
    return _from_arrays(path, arrays, x, y)


def _called(names: Iterable[str], words: set[str]) -> list[str]:
    return [name for name in names if words & set(name_words(name))]


def _from_arrays(
    path: Path, arrays: dict[str, np.ndarray], x: str | int | None, y: str | int | None
) -> Curves:
    def pick(wanted: str | int | None, words: set[str], option: str) -> str:
        found = _called(arrays, words)
        if wanted is not None:
            found = [n for i, n in enumerate(arrays, 1) if name_key(str(wanted)) in (name_key(n), str(i))]
        if len(found) != 1:
            raise Refusal(f"{path}: say which array is {option[2:]} with {option}: {describe(arrays)}")
        return found[0]

    x_name, y_name = pick(x, _INPUT_WORDS, "--x"), pick(y, _OUTPUT_WORDS, "--y")
    inputs, outputs = (_stack(array_table(path, {name: arrays[name]}).columns) for name in (x_name, y_name))
    names = tuple(f"neuron_{j + 1}" for j in range(outputs.shape[1])) if outputs.ndim == 2 else (y_name,)
    return Curves(inputs, outputs, x_name, names, (f"{path}: x is {x_name}, and y is {y_name}.",))


def _stack(columns: list[Column]) -> Floats:
    return columns[0].numbers() if len(columns) == 1 else np.column_stack([c.numbers() for c in columns])


def _from_table(table: DataTable, x: str | int | None, y: str | int | None) -> Curves:
    def given(wanted: str | int | None, option: str) -> list[Column]:
        if wanted is None:
            return []
        parts = [wanted] if isinstance(wanted, int) or table.named(wanted) else wanted.split(",")
        return [table.column(part, option) for part in parts]

    inputs, outputs = given(x, "--x"), given(y, "--y")
    notes = list(table.notes)
    if not inputs and (axis := _implied_axis(table, outputs)):
        inputs = [axis[0]]
        notes.append(axis[1])
    if not inputs or not outputs:
        inputs, outputs = _infer(table, inputs, outputs)
    if set(inputs) & set(outputs):
        raise Refusal(f"{table.path}: --x and --y name the same column")
    x_text = listing(inputs, 3) if inputs[0] in table.columns else f"the {inputs[0].header}"
    note = f"{table.path}: {len(table):,} rows; x is {x_text}, and y is {listing(outputs, 3)}."
    x_name = inputs[0].header if len(inputs) == 1 and inputs[0].header else "x"
    names = tuple(c.header or (f"neuron_{j + 1}" if outputs[1:] else "y") for j, c in enumerate(outputs))
    return Curves(_stack(inputs), _stack(outputs), x_name, names, (note, *notes))


def _implied_axis(table: DataTable, outputs: list[Column]) -> tuple[Column, str] | None:
    """An x that is in no column: the time base that an instrument states, or else the row's index."""
    numeric = [column for column in table.columns if len(_levels(column)) or column.is_numeric]
    stated = table.settings
    start, step = (next((stated[k] for k in keys if k in stated), 0) for keys in (_START_KEYS, _STEP_KEYS))
    if step:
        has_times = any(np.allclose(np.diff(c.parsed.values), step, 0.05, 0) for c in numeric if _is_time(c))
        if has_times or any(_called([c.header], _INPUT_WORDS) and not _is_sequence(c) for c in numeric):
            return None
        note = f"The file has no column for x, but states that it starts at {start:g}, in steps of {step:g}."
        return Column(table, len(table.columns), "time", start + step * np.arange(len(table))), note
    if len(numeric) == 1 and numeric in (table.columns, outputs):
        note = "The file has one column of numbers, so x counts its rows from 0."
        return Column(table, len(table.columns), "index", np.arange(len(table))), note
    return None


def _is_time(column: Column) -> bool:
    return not column.header or bool(_called([column.header], {"t", "time", "x", "second", "s"}))


def _is_sequence(column: Column) -> bool:
    return name_key(column.header) in ("x", "sequence") and bool(np.all(np.diff(column.parsed.values) == 1))


def _levels(column: Column) -> Floats:
    values = column.parsed.values
    return np.unique(values[~np.isnan(values)])


def _is_sweep(column: Column) -> bool:
    """Whether its values are evenly spaced, as set values are and readings are not."""
    steps = np.diff(_levels(column))
    return len(steps) > 2 and bool(np.mean(np.abs(steps / np.median(steps) - 1) < 0.1) > 0.9)


def _infer(
    table: DataTable, inputs: list[Column], outputs: list[Column]
) -> tuple[list[Column], list[Column]]:
    needed = (not inputs) + (not outputs)
    free = [c for c in table.columns if (c.is_numeric or len(_levels(c))) and c not in inputs + outputs]
    for useful in (
        lambda column: column.is_numeric,
        lambda column: np.isnan(column.parsed.values).mean() < 0.75,
        lambda column: len(_levels(column)) > 1 or column.parsed.wrong.any(),
        lambda column: not _is_row_number(column) and not (inputs and _is_sequence(column)),
    ):
        if len(fewer := [column for column in free if useful(column)]) >= needed:
            free = fewer
    if len(free) < needed:
        raise Refusal(
            f"{table.path}: a curve needs two columns of numbers, x and y. Found: {listing(free) or 'none'}. "
            "To fit one column against the number of its row, name it with --y."
        )
    if len(free) == 2 and _is_row_number(free[0]) and table.has_header and not free[0].header:
        raise Refusal(f"{table.path}: is the unnamed first column x, or a row number? Say with --x and --y.")

    def only(words: set[str], others: set[str]) -> list[Column]:
        found = [c for c in free if _called([c.header], words) and not _called([c.header], others)]
        return found if len(found) == 1 or _is_family(found) else []

    is_plain_sweep = needed == len(free) == 2 and _is_sweep(free[0]) and not _is_sweep(free[1])
    if is_plain_sweep and not _called([free[0].header], _OUTPUT_WORDS):  # though y be called `input power`
        return free[:1], free[1:]
    inputs = inputs or only(_INPUT_WORDS, _OUTPUT_WORDS)
    outputs = outputs or only(_OUTPUT_WORDS, _INPUT_WORDS)
    free = [column for column in free if column not in inputs + outputs]
    if not inputs and not outputs:
        if len(free) == 2 and table.has_header and _is_sweep(free[1]) and not _is_sweep(free[0]):
            free.reverse()
        elif table.has_header and table.path.suffix.lower() in _UNORDERED and not _is_sweep(free[0]):
            raise Refusal(f"{table.path}: say which arrays hold the curve with --x and --y: {listing(free)}.")
        inputs, free = free[:1], free[1:]
    if not inputs and len(free) == 1:
        inputs = free
    if not outputs and (len(free) == 1 or _is_family(free)):
        outputs = free
    if not inputs or not outputs:
        numeric = listing(column for column in table.columns if column.is_numeric)
        raise Refusal(f"{table.path}: say which columns hold the curve with --x and --y. Numbers: {numeric}.")
    return inputs, outputs


def _is_row_number(column: Column) -> bool:
    counts = bool(np.all(np.diff(column.parsed.values) == 1))
    return counts and column.table.has_header and name_key(column.header) in _INDEX_NAMES


def _is_family(columns: list[Column]) -> bool:
    """Names that differ only in a number, such as `spot 1` and `spot 2`."""
    stems = {re.sub(r"\d+", "", name_key(column.header)) for column in columns}
    return len(columns) > 1 and len(stems) == 1 and all(column.header for column in columns)
