import functools
import json
import os
import signal
from pathlib import Path

import pytest
import tomli_w
from hypothesis import settings

from labctl.benchfile import merge
from labctl.cli import main

# Test processes run side by side, and each starts others.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or each of them compiles every library anew

# A shell's background job ignores these signals, and so would each program that a test starts and signals.
signal.signal(signal.SIGINT, signal.default_int_handler)
if hasattr(signal, "SIGHUP"):
    signal.signal(signal.SIGHUP, signal.SIG_DFL)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def labctl_home(tmp_path_factory):
    """Keep calibrations and caches out of the user's own store."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LABCTL_HOME", str(tmp_path_factory.mktemp("home")))
        yield Path(os.environ["LABCTL_HOME"])


@pytest.fixture(scope="session")
def real_data():
    """Other people's data, which the repository does not hold."""
    folder = Path(os.environ.get("LABCTL_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("set LABCTL_TEST_DATA to a folder with the public data sets (see CONTRIBUTING.md)")
    return folder


TINY_BENCH = {
    "base": "sim",
    "lenslets": {"columns": 6, "rows": 4, "pitch_px": 34},
    "devices": {role: {"width": 256, "height": 192} for role in ("input_panel", "weight_panel")},
    "simulation": {"cameras": {"width": 240, "height": 180, "max_rate_hz": 25}},
}
"""Its cameras are too slow for bursts, which would take the simulator ten times as long."""


@pytest.fixture(scope="session")
def bench_file(tmp_path_factory):
    """Write a bench file from tables, which are laid over one another."""

    def write(*tables):
        path = tmp_path_factory.mktemp("bench") / "bench.toml"
        path.write_text(tomli_w.dumps(functools.reduce(merge, tables)), encoding="utf-8")
        return path

    return write


@pytest.fixture(scope="session")
def tiny_bench(bench_file):
    """The reference bench's faults on 6×4 lenslets, which calibrate quickly. Keywords are top-level keys."""
    return lambda **changes: bench_file(TINY_BENCH, changes)


@pytest.fixture
def run_labctl(capsys):
    """Run a command in this process. Returns the exit code, the output (parsed if JSON) and the messages."""

    def run(*arguments):
        with pytest.raises(SystemExit) as ending:
            main([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        return ending.value.code, json.loads(out) if out and "--json" in arguments else out, err

    return run
