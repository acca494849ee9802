"""`labctl emulate`: a simulated bench behind the real drivers."""

import contextlib
import importlib.util
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import tomli_w

from labctl.benchfile import BenchFile
from labctl_drivers.clock import VirtualClock, WallClock
from labctl_drivers.errors import Refusal
from labctl_drivers.files import replace_text
from labctl_sim.emulators.bench import CAMERAS, VALVES, Models, emulated_bench

HEADING = (
    "# Written by `labctl emulate`, and true only while that runs. The optics behind it are simulated.\n"
)
STATE_HEADING = '{"written_by": "labctl emulate"'


def choose_models(camera: str | None, valve: str, ptys: bool) -> Models:
    camera = camera or ("basler" if importlib.util.find_spec("pypylon") else "opencv")
    for option, name, names in (("--camera", camera, CAMERAS), ("--valve", valve, tuple(VALVES))):
        if name not in names:
            raise Refusal(f"{option} must be one of {', '.join(names)}, not {name!r}")
    return Models(camera, valve, ptys)


@contextlib.contextmanager
def emulating(
    source: BenchFile, models: Models, fast: bool, bench_path: Path, state_path: Path | None = None
) -> Iterator[dict[str, Any]]:
    """Serve `source`, and yield the bench file. It appears whole at `bench_path` once all is ready."""
    if source.ideal or not source.simulated:
        raise Refusal(f"only a bench of simulated devices can be emulated, which {source.name} is not")
    if state_path and state_path.resolve() == bench_path.resolve():
        raise Refusal("--write and --state must be different files")
    _clear(bench_path, HEADING)
    if state_path:
        _clear(state_path, STATE_HEADING)

    def write_state(state: dict[str, Any]) -> None:
        if state_path:
            replace_text(state_path, json.dumps({"written_by": "labctl emulate", **state}) + "\n")

    with emulated_bench(
        source.build_world(VirtualClock() if fast else WallClock()), models, write_state
    ) as tables:
        document = {
            **{key: value for key, value in source.document.items() if key != "simulation"},
            # Calibrations are stored by name, and hold only for these optics at this speed.
            "name": f"emulated-{source.name}-{source.fingerprint({})[:8]}{'-fast' * fast}",
            "emulated": True,
            "devices": tables,
        }
        replace_text(bench_path, HEADING + tomli_w.dumps(document))
        yield document


def _clear(path: Path, heading: str) -> None:
    """Remove what an earlier emulator wrote, and nothing else."""
    if path.exists():
        with path.open(encoding="utf-8", errors="replace") as file:
            if not path.is_file() or file.read(len(heading)) not in ("", heading):
                raise Refusal(f"{path} exists, and `labctl emulate` did not write it: choose another name")
        path.unlink()
