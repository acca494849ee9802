"""Files of named arrays: numpy's, MATLAB's and HDF5."""

import math
import warnings
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from labctl.tables.files import check_bytes, check_shape, listing, reading
from labctl.tables.table import DataTable
from labctl_drivers.errors import Refusal

NUMPY_SUFFIXES = (".npy", ".npz")
_MATLAB_BYTES = {"logical": 1, "single": 4} | {f"{u}int{8 * n}": n for u in ("", "u") for n in (1, 2, 4)}


def is_array_file(path: Path) -> bool:
    return path.suffix.lower() in (*NUMPY_SUFFIXES, ".mat", ".h5", ".hdf5", ".hdf", ".he5", ".nxs")


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    """A file's arrays by name, without its scalars. The fields of a struct or group are `outer/inner`."""
    import h5py

    with reading(path), warnings.catch_warnings(action="ignore"):  # about MATLAB's objects
        reader = _numpy if path.suffix.lower() in NUMPY_SUFFIXES else _hdf5 if h5py.is_hdf5(path) else _matlab
        found = dict(_flatten(reader(path)))
    if not found:
        hint = " Save a MATLAB table with table2array or writetable." * (path.suffix.lower() == ".mat")
        raise Refusal(f"{path} has no rows of data: it holds no array of numbers.{hint}")
    short = {name.rpartition("/")[2]: array for name, array in found.items()}
    return short if len(short) == len(found) else found


def _numpy(path: Path) -> dict[str, Any]:
    with path.open("rb") as stream:
        try:
            loaded = np.load(stream, allow_pickle=False)
            return {path.stem: loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
        except ValueError as error:
            if "pickle" not in str(error).lower():
                raise
            raise Refusal(
                f"{path} is not a numpy file, or holds Python objects, which are not safe to load. "
                "Save arrays of numbers or strings, for instance with .astype(float) or .astype(str)."
            ) from error


def _matlab(path: Path) -> dict[str, Any]:
    from scipy.io.matlab import loadmat, matfile_version, varmats_from_mat, whosmat

    listed = []
    with path.open("rb") as stream:
        for _, variable in varmats_from_mat(stream) if matfile_version(stream)[0] else [("", stream)]:
            with suppress(TypeError):  # whosmat cannot size MATLAB's strings and tables
                listed += whosmat(variable)
    check_bytes(path, sum(math.prod(shape) * _MATLAB_BYTES.get(kind, 8) for _, shape, kind in listed))
    return {name: value for name, value in loadmat(path, simplify_cells=True).items() if name[:2] != "__"}


def _hdf5(path: Path) -> dict[str, Any]:
    import h5py

    with h5py.File(path) as file:
        names: list[str] = []
        file.visit(names.append)
        found = {
            name: file[name] for name in names if isinstance(file[name], h5py.Dataset) and name[0] != "#"
        }
        check_bytes(path, sum(item.nbytes for item in found.values() if item.shape))
        # MATLAB's -v7.3 files are HDF5, with the axes in reverse order.
        return {
            n: item[()].T.squeeze() if "MATLAB_class" in item.attrs else item[()] for n, item in found.items()
        }


def _flatten(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, np.ndarray]]:
    for name, value in values.items():
        value = value.toarray() if hasattr(value, "toarray") else value
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{name}/")
        elif isinstance(value, np.ndarray) and value.size > 1:
            if value.dtype.names:
                yield from _flatten({field: value[field] for field in value.dtype.names}, f"{prefix}{name}/")
            elif value.dtype != object or all(isinstance(cell, str | bytes) for cell in value.flat):
                yield prefix + name, np.array(value.tolist()) if value.dtype == object else value


def describe(arrays: Mapping[str, np.ndarray]) -> str:
    return listing(f"{name} {array.shape}" for name, array in arrays.items())


def array_table(path: Path, arrays: Mapping[str, np.ndarray]) -> DataTable:
    """Arrays side by side. Their names are the header if each is one column."""
    if len({len(array) for array in arrays.values()}) > 1 or any(a.ndim > 2 for a in arrays.values()):
        raise Refusal(f"{path}: these arrays do not make one table: {describe(arrays)}")
    cells: list[np.ndarray] = []
    for name, array in arrays.items():
        if array.dtype.kind not in "buifUS":
            raise Refusal(f"{path}: {name} holds {array.dtype}, and not real numbers or text")
        check_shape(path, len(array), len(cells) + array[0].size)
        cells += list(array.reshape(len(array), -1).T)
    return DataTable(path, list(arrays) if len(cells) == len(arrays) else None, cells)
