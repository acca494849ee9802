"""Bench files, calibrations and runs of format 1. The zip holds what commit abcb31b wrote."""

import json
import shutil
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest
from sklearn.datasets import load_wine

import labctl
from labctl.bench import archive
from labctl_calibration import store
from labctl_drivers.errors import Refusal

RNG = np.random.default_rng(0)
WEIGHTS, INPUTS = RNG.normal(0, 1.2, (5, 8)), RNG.random((6, 8))
BIASES = WEIGHTS.sum(axis=1) / 2 - 2.75


@pytest.fixture
def released(tmp_path, monkeypatch):
    zipfile.ZipFile(Path(__file__).with_name("format-1.zip")).extractall(tmp_path)
    for copy in ("stopped/calibration.h5", "folded.h5"):
        shutil.copy(tmp_path / "finished/calibration.h5", tmp_path / copy)
    monkeypatch.setenv("LABCTL_HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    return tmp_path


def with_old_calibration(name):
    bench = labctl.open_bench(f"{name}.toml")
    bench.store_folder.mkdir(parents=True)
    shutil.copy(f"{name}.h5", archive.new_path(bench.store_folder))
    return bench


@pytest.mark.parametrize("name", ["folded", "cascade", "no-sum-camera"])
def test_an_old_calibration_still_gives_the_valves_curve(released, name):
    with with_old_calibration(name) as bench:
        summary = bench.calibrate()
        outputs = bench.layer(WEIGHTS, BIASES, INPUTS)
        assert not summary.measured and bench.health()["retries"] == 0
    expected = 1 / (1 + np.exp(2.75 - np.maximum(INPUTS @ WEIGHTS.T - BIASES, 0)))
    assert np.sqrt(np.mean((outputs - expected) ** 2)) < 2 * summary.valve_error_percent / 100


def test_an_old_coherent_calibration_still_multiplies(released):
    with with_old_calibration("coherent") as bench:
        assert not bench.calibrate().measured
        assert bench.multiply(WEIGHTS / 3, INPUTS) == pytest.approx(INPUTS @ WEIGHTS.T / 3, abs=0.08)


@pytest.mark.parametrize("name", ["folded", "cascade", "coherent", "no-sum-camera", "valve-alone"])
def test_it_opens_whole_and_is_reported_and_refitted(released, run_labctl, name):
    before, calibration = Path(f"{name}.h5").read_bytes(), store.load(Path(f"{name}.h5"))
    with h5py.File(f"{name}.h5") as file:
        assert file.attrs["format"] == 1
        assert all(
            set(parts) <= set(calibration.stages[0].raw[step]) for step, parts in file["stage1/raw"].items()
        )
        if "valve" in file["stage1/fits"]:
            old, new = file["stage1/fits/valve/curves"], calibration.stages[0].valve.curves
            assert new.nominal_at(old["sums"][()]) == pytest.approx(old["nominal"][()], abs=0.006)
    code, refitted, err = run_labctl("calibrate", "--refit", f"{name}.h5", "--json")
    assert code == 0, err
    assert refitted["valve_error_percent"] == calibration.about["figures"]["valve_error_percent"]
    assert store.load(Path(refitted["file"])).stages[0].devices == calibration.stages[0].devices
    assert run_labctl("calibrate", "--refit", f"{name}.h5")[0] == 0
    if name in ("folded", "valve-alone"):
        assert run_labctl("report", f"{name}.h5")[0] == 0
    assert Path(f"{name}.h5").read_bytes() == before


def test_a_step_is_measured_on_top_of_an_old_calibration(released):
    with with_old_calibration("folded") as bench:
        summary = bench.calibrate(["valve"])
    assert summary.figures["frames"] < 300 and summary.figures["host_sums_valve_error_percent"] < 1.2


def test_an_old_finished_run_predicts_and_has_a_twin(released, run_labctl):
    features, labels = load_wine(return_X_y=True)
    np.savetxt("rows.csv", features[::6], delimiter=",")
    names = json.loads(Path("finished/run.json").read_text())["data"]["class_names"]
    assert np.mean(np.array(labctl.predict("finished", "rows.csv")) != np.take(names, labels[::6])) < 0.1
    assert (
        labctl.resume("finished")["weights_sha256"]
        == json.loads(Path("finished/run.json").read_text())["result"]["weights_sha256"]
    )
    assert run_labctl("twin", "finished")[0] == 0


def test_an_old_stopped_run_carries_on_with_its_own_calibration(released):
    result = labctl.resume("stopped")
    assert result["test_error_percent"] < 10 and result["epochs"] > 4
    assert (result["calibration_frames"], result["retries"]) == (0, 0)
    assert not list(Path("home").rglob("*.h5"))


def test_a_calibration_without_a_fit_of_hysteresis_opens_uncompensated(released):
    store.save(store.load(Path("folded.h5")), path := released / "format-2.h5")
    with h5py.File(path, "r+") as file:
        del file["stage1/fits/valve/hysteresis"]
    assert store.load(path).stages[0].valve.hysteresis.lag == 0
    with h5py.File(path, "r+") as file:
        del file["stage1/fits/valve/settling"]
    with pytest.raises(Refusal, match="cut short, corrupt"):
        store.load(path)
