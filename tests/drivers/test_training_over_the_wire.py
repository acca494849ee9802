"""The closed loop on the real drivers alone."""

import subprocess
import sys
import tomllib

import pytest


@pytest.mark.slow
def test_wine_over_the_wire_is_within_3_points_of_sim(emulate, run_labctl, tmp_path):
    pytest.importorskip("pypylon")

    def train_wine(bench, name):
        code, result, messages = run_labctl(
            "train", "wine", "--bench", bench, "--out", tmp_path / name, "--json"
        )
        assert code == 0, messages
        return result

    with emulate() as emulator:
        tables = tomllib.loads(emulator.bench.read_text())["devices"].values()
        assert "sim" not in {table["driver"] for table in tables}
        subprocess.run([sys.executable, "-m", "labctl", "calibrate", "--bench", emulator.bench], check=True)
        wired = train_wine(emulator.bench, "wired")
        assert wired["simulated"]
        assert not any(emulator.switches)
        assert emulator.state["valve_highest_dc_v"] == 0
    assert abs(wired["test_error_percent"] - train_wine("sim", "sim")["test_error_percent"]) <= 3
