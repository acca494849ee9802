"""The files of a run."""

import json
import re
import shutil
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime
from itertools import count
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np
from filelock import FileLock, Timeout

from labctl.learning.network import Network
from labctl.training.packing import Arrays, pack_network, unpack_network
from labctl_drivers.errors import Refusal
from labctl_drivers.files import check_format, replace_text, replacing

FORMAT = 1


class RunFolder:
    def __init__(self, path: str | PathLike[str]) -> None:
        self.path = Path(path)
        self.record_file = self.path / "run.json"
        self.bench_file = self.path / "bench.toml"
        self.metrics_file = self.path / "metrics.csv"
        self.checkpoint_file = self.path / "checkpoint.npz"
        self.weights_file = self.path / "weights.npz"
        self.scores_file = self.path / "scores.npz"
        self.log_file = self.path / "log.txt"

    @classmethod
    def create(cls, out: str | PathLike[str] | None, name: str) -> Self:
        """A new or empty folder: a run is never overwritten."""
        if out is not None:
            cls.check_free(out)
            Path(out).mkdir(parents=True, exist_ok=True)
            return cls(out)
        stem = f"{datetime.now():%Y%m%d-%H%M%S}-{re.sub(r'[^A-Za-z0-9]+', '-', name)[:40]}"
        for number in count(1):
            path = Path("runs", stem if number == 1 else f"{stem}-{number}")
            try:
                path.mkdir(parents=True)
                break
            except FileExistsError:
                if not path.parent.is_dir():
                    raise
        return cls(path)

    @staticmethod
    def check_free(out: str | PathLike[str]) -> None:
        path = Path(out)
        if path.exists() and (
            not path.is_dir() or any(not part.name.startswith(".") for part in path.iterdir())
        ):
            hint = f", or carry on with `labctl resume {path}`" if (path / "run.json").exists() else ""
            raise Refusal(f"{path} is not empty, and a run is never overwritten: choose another --out{hint}")

    @contextmanager
    def locked(self) -> Iterator[None]:
        lock = FileLock(self.path / ".lock", timeout=0)
        try:
            lock.acquire()
        except Timeout:
            raise Refusal(f"another labctl is working on the run in {self.path}") from None
        try:
            for leftover in self.path.glob(".*.partial.*"):
                leftover.unlink()
            yield
        finally:
            lock.release()

    def read_record(self) -> dict[str, Any]:
        if not self.record_file.is_file():
            raise Refusal(f"{self.path} is not a run folder: it has no run.json")
        try:
            record: dict[str, Any] = json.loads(self.record_file.read_bytes())
            check_format(self.record_file, record["format"], FORMAT)
            if missing := {"settings", "data", "bench", "sizes", "calibrations"} - set(record):
                raise KeyError(*missing)
        except (json.JSONDecodeError, UnicodeDecodeError, KeyError, TypeError) as error:
            raise Refusal(f"{self.record_file} is cut short or corrupt ({error!r})") from error
        return record

    def write_record(self, record: Mapping[str, Any]) -> None:
        replace_text(self.record_file, json.dumps({"format": FORMAT, **record}, indent=2, ensure_ascii=False))

    def keep_calibration(self, source: Path, record: dict[str, Any]) -> Path:
        """Copy a calibration into the run. Earlier ones stay."""
        number = len(record["calibrations"]) + 1
        path = self.path / ("calibration.h5" if number == 1 else f"calibration-{number}.h5")
        with replacing(path) as partial:
            shutil.copyfile(source, partial)
        record["calibrations"].append({"file": path.name, "from": source.name})
        return path

    def calibration(self, record: Mapping[str, Any]) -> Path | None:
        """The one in use."""
        return self.path / record["calibrations"][-1]["file"] if record["calibrations"] else None

    def write_weights(self, network: Network) -> None:
        from scipy.io import savemat

        write_arrays(self.weights_file, pack_network(network))
        with replacing(self.weights_file.with_suffix(".mat")) as partial:
            savemat(partial, {"format": FORMAT, **pack_network(network)}, oned_as="column")

    def read_weights(self) -> Network:
        if not self.weights_file.exists():
            raise Refusal(f"the run in {self.path} has no weights yet: finish it with `labctl resume`")
        return unpack_network(read_arrays(self.weights_file))


def write_arrays(path: Path, arrays: Mapping[str, Any]) -> None:
    with replacing(path) as partial, partial.open("wb") as file:
        np.savez(file, format=FORMAT, **arrays)


def read_arrays(path: Path) -> Arrays:
    try:
        with path.open("rb") as stream, np.load(stream, allow_pickle=False) as file:
            arrays = dict(file)
        version = int(arrays["format"])
    except (
        zipfile.BadZipFile,
        zlib.error,
        ValueError,
        EOFError,
        KeyError,
        OSError,
        NotImplementedError,
        TypeError,
    ) as error:
        raise Refusal(f"{path} is missing, cut short or corrupt ({error})") from error
    check_format(path, version, FORMAT)
    return arrays
