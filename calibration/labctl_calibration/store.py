"""Calibrations as HDF5 files: raw measurements, fits and provenance."""

import io
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, fields, is_dataclass
from pathlib import Path
from typing import Any, get_args, get_origin, get_type_hints

import numpy as np

from labctl_calibration.model.calibration import Raw, StageCalibration
from labctl_calibration.model.stage_devices import StageDevices
from labctl_drivers.errors import Refusal
from labctl_drivers.files import check_format, replacing

FORMAT = 2
KIND = "labctl calibration"


@dataclass
class Calibration:
    stages: list[StageCalibration]
    about: dict[str, Any] = field(default_factory=dict)
    """The bench file, device identities, time, versions and acceptance figures."""
    file: Path | None = None


def save(calibration: Calibration, path: Path) -> None:
    """The file is built in memory, because HDF5 crashes the program when a disk fills up under it."""
    import h5py

    content = io.BytesIO()
    with h5py.File(content, "w", libver=("v110", "v110")) as file:
        file.attrs.update(kind=KIND, format=FORMAT)
        written: dict[int, Any] = {}
        _write(file, "about", np.frombuffer(json.dumps(calibration.about).encode(), np.uint8), {})
        for number, stage in enumerate(calibration.stages, 1):
            fits = {step: getattr(stage, step) for step in stage.raw}
            parts = {"devices": stage.devices.model_dump_json(), "raw": stage.raw, "fits": fits}
            _write(file, f"stage{number}", parts, written)
    with replacing(path) as partial:
        partial.write_bytes(content.getbuffer())
    calibration.file = path


def _write(parent: Any, name: str, value: Any, written: dict[int, Any]) -> None:
    """An array that stands in two places, as a measurement and in a fit, is stored once."""
    if is_dataclass(value):
        value = {part.name: getattr(value, part.name) for part in fields(value)}
    if isinstance(value, dict):
        group = parent.create_group(name, track_order=True)
        for key, part in value.items():
            _write(group, key, part, written)
    elif id(value) in written:
        parent[name] = written[id(value)]
    elif np.ndim(value) and np.size(value):
        written[id(value)] = parent.create_dataset(
            name, data=value, compression="gzip", compression_opts=1, shuffle=True, fletcher32=True
        )
    elif value is not None:
        parent.attrs[name] = value


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    import h5py

    try:
        with h5py.File(path, "r") as file:
            if file.attrs["kind"] != KIND:
                raise KeyError("kind")
            check_format(path, int(file.attrs["format"]), FORMAT)
            yield file
    except Refusal:
        raise
    except (OSError, KeyError, ValueError, RuntimeError, TypeError) as error:
        cause = (
            "there is no such file" if not path.exists() else "it is cut short, corrupt or of another kind"
        )
        raise Refusal(
            f"cannot read the calibration {path}: {cause}. `labctl calibrate` makes a new one"
        ) from error


def read_about(path: Path) -> dict[str, Any]:
    with _opened(path) as file:
        return dict(json.loads(file["about"][()].tobytes()))


def load(path: Path) -> Calibration:
    """A file of an earlier format is fitted afresh from its raw measurements."""
    about = read_about(path)
    with _opened(path) as file:
        groups = [file[name] for name in sorted(file) if name.startswith("stage")]
        if file.attrs["format"] == FORMAT:
            return Calibration(list(map(_stage, groups)), about, path)
        contents = list(map(_everything, groups))
    from labctl_calibration.migration import from_format_1

    return Calibration([from_format_1(content, about["bench"]) for content in contents], about, path)


def _everything(group: Any) -> dict[str, Any]:
    parts = {name: _everything(part) if hasattr(part, "keys") else part[()] for name, part in group.items()}
    return {name: np.asarray(value) for name, value in group.attrs.items()} | parts


def _stage(group: Any) -> StageCalibration:
    raw: dict[str, Raw] = _everything(group["raw"])
    stage = StageCalibration(StageDevices.model_validate_json(group.attrs["devices"]), raw)
    kinds = get_type_hints(StageCalibration)
    for step in raw:
        setattr(stage, step, _read(group["fits"], step, kinds[step]))
    return stage


def _read(parent: Any, name: str, kind: Any) -> Any:
    if type(None) in get_args(kind):
        return _read(parent, name, get_args(kind)[0]) if name in parent else None
    if isinstance(kind, type) and is_dataclass(kind):
        # A fit that the file lacks takes its defaults, if it has one for every part.
        parts = get_type_hints(kind) if name in parent else {}
        return kind(**{key: _read(parent[name], key, part) for key, part in parts.items()})
    if get_origin(kind) is dict:
        group = parent[name]
        return {key: _read(group, key, get_args(kind)[1]) for key in (*group, *group.attrs)}
    value = parent.attrs[name] if name in parent.attrs else parent[name][()]
    return kind(value) if kind in (bool, int, float) else np.asarray(value)
