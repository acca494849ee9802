"""The fixture as a lab meets it: through the entry point, in a pytest of its own."""

import os
import subprocess
import sys

LAB_TESTS = """
import os, sys
import pytest

seen = []

def test_nothing_heavy_is_loaded():
    assert "labctl.pytest_plugin" in sys.modules
    assert not {"numpy", "pydantic", "labctl.bench"} & set(sys.modules)

@pytest.mark.parametrize("turn", range(2))
def test_each_test_finds_the_same_calibrated_bench(sim_bench, turn):
    assert sim_bench.file.lenslets.columns == 6 and sim_bench.calibration
    product = sim_bench.multiply([[1, 0.5]], [[1, 1]]).item()
    seen.append((sim_bench.frames, sim_bench.calibration.file, product))
    assert seen[0] == seen[-1] and seen[0][2] == pytest.approx(1.5, abs=0.05)

@pytest.mark.labctl_bench("ideal", seed=4)
def test_a_marker_chooses_another(sim_bench):
    assert sim_bench.file.ideal and sim_bench.file.simulation.seed == 4

@pytest.mark.labctl_bench("real.toml")
def test_real(sim_bench):
    pass

def test_other_tests_keep_the_labs_store():
    assert os.environ["LABCTL_HOME"].endswith("real-store")
"""


def test_a_labs_tests_get_its_twin_but_never_its_bench_or_its_store(tmp_path, tiny_bench):
    (tmp_path / "tests").mkdir()
    (tmp_path / "tests" / "test_lab.py").write_text(LAB_TESTS)
    (tmp_path / "pytest.ini").write_text("[pytest]\nlabctl_bench = twin.toml\n")
    tiny_bench().replace(tmp_path / "twin.toml")
    tiny_bench(devices={"write_shutter": {"driver": "manual"}}).replace(tmp_path / "real.toml")
    finished = subprocess.run(
        [sys.executable, "-m", "pytest", "--strict-markers", "--basetemp", tmp_path / "scratch"],
        cwd=tmp_path / "tests",
        env=os.environ | {"LABCTL_HOME": str(tmp_path / "real-store")},
        capture_output=True,
        text=True,
    )
    assert "5 passed, 1 error" in finished.stdout, finished.stdout
    assert "sim_bench takes only simulated benches, and 'real' has real devices" in finished.stdout
    assert not (tmp_path / "real-store").exists()
