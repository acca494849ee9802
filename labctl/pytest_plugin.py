"""Fixtures for a lab's own tests. pytest loads this wherever labctl is installed, so it imports little."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from labctl.bench import Bench


def pytest_addoption(parser: pytest.Parser) -> None:
    text = "the preset or simulated bench file that the sim_bench fixture opens"
    parser.addini("labctl_bench", text, default="sim")
    parser.getgroup("labctl").addoption("--labctl-bench", metavar="B", help=text)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", "labctl_bench(bench=None, seed=None): choose the bench that sim_bench opens"
    )


@pytest.fixture(scope="session")
def _labctl_scratch_home(tmp_path_factory: pytest.TempPathFactory) -> Path:
    return tmp_path_factory.mktemp("labctl-home")


@pytest.fixture
def sim_bench(
    request: pytest.FixtureRequest, monkeypatch: pytest.MonkeyPatch, _labctl_scratch_home: Path
) -> Iterator[Bench]:
    """A calibrated simulated bench, in the same state for every test.

    Choose it with the `labctl_bench` marker, `--labctl-bench` or the ini key `labctl_bench`.
    LABCTL_HOME is a temporary folder during the test, so each bench is calibrated once a session.
    """
    from labctl.bench import open_bench
    from labctl.benchfile import load_bench
    from labctl_drivers.errors import Refusal

    marker = request.node.get_closest_marker("labctl_bench") or pytest.mark.labctl_bench.mark
    try:
        file = load_bench(*_chosen(request.config, *marker.args, **marker.kwargs))
        file.require_simulated("sim_bench")
    except Refusal as refusal:
        raise pytest.fail.Exception(str(refusal), pytrace=False) from None
    monkeypatch.setenv("LABCTL_HOME", str(_labctl_scratch_home))
    with open_bench(file) as bench:
        if not bench.calibrate().measured:
            yield bench
            return
    with open_bench(file) as bench:  # so that the first test, like the rest, finds a stored calibration
        bench.calibrate()
        yield bench


def _chosen(
    config: pytest.Config, bench: str | Path | None = None, seed: int | None = None
) -> tuple[str | Path, int | None]:
    """A path on the command line starts where pytest was run, and any other at pytest's root folder."""
    from labctl.benchfile import PRESETS

    typed = None if bench else config.getoption("labctl_bench")
    name = bench or typed or config.getini("labctl_bench")
    folder = config.invocation_params.dir if typed else config.rootpath
    return name if str(name).lower() in PRESETS else folder / name, seed
