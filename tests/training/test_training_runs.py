import json

import numpy as np
import pandas as pd
import pytest
from scipy.io import loadmat
from sklearn.datasets import load_wine

import labctl

MEDIUM = {
    "lenslets": {"columns": 12, "rows": 8, "pitch_px": 26},
    "devices": {role: {"width": 344, "height": 240} for role in ("input_panel", "weight_panel")},
    "simulation": {"cameras": {"width": 320, "height": 240}},
}
ALWAYS_ON = {
    "without": ["write_source", "write_shutter", "read_source", "read_shutter", "valve"],
    "simulation": {"sources": {"sum_per_mw": 500}},
}
INVERTING_VALVE = {"x": [0, 1, 2, 3, 4, 6, 12], "y": [[1, 0.92, 0.7, 0.45, 0.25, 0.1, 0.05]]}


@pytest.fixture(scope="module")
def wine_csv(tmp_path_factory):
    wine = load_wine(as_frame=True)
    path = tmp_path_factory.mktemp("data") / "wine.csv"
    wine.data.assign(grape=np.array(["Barolo", "Grignolino", "Barbera"])[wine.target]).to_csv(
        path, index=False
    )
    return path


@pytest.mark.slow
def test_the_main_command_on_the_reference_bench(run_labctl, tmp_path):
    code, result, _ = run_labctl("train", "wine", "--rule", "local-dither", "--out", tmp_path, "--json")
    assert code == 0
    assert result["test_error_percent"] <= 7
    assert result["steps"] == dict.fromkeys(["products", "sums", "subtraction", "thresholds"], "optical") | {
        "between_layers": "host",
        "dither_sums": "host",
    }
    assert result["bench_seconds"] == pytest.approx(0.18 * result["frames"], rel=0.2)
    metrics = pd.read_csv(tmp_path / "metrics.csv")
    assert metrics.frames.is_monotonic_increasing
    assert metrics.train_loss.dropna().iloc[-1] < metrics.train_loss.iloc[0] / 4
    weights, for_matlab = np.load(tmp_path / "weights.npz"), loadmat(tmp_path / "weights.mat")
    assert np.array_equal(weights["W1"], for_matlab["W1"])
    assert weights["W1"].shape == (6, 13)
    record = json.loads((tmp_path / "run.json").read_text(encoding="utf-8"))
    assert record["bench"]["identities"] and record["data"]["checksum"] and record["versions"]["numpy"]
    assert record["result"]["weights_sha256"] == result["weights_sha256"]
    assert {"bench.toml", "calibration.h5", "log.txt"} <= {path.name for path in tmp_path.iterdir()}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("changes", "options", "steps"),
    [
        ({"without": ["valve", "valve_camera"]}, {}, {"sums": "optical", "thresholds": "host"}),
        ({"without": ["sum_camera"]}, {}, {"sums": "host", "thresholds": "optical"}),
        ({"without": ["input_panel"]}, {}, {"products": "host", "sums": "optical"}),
        ({"devices": {"write_source": {"min_mw": 5, "max_mw": 5}}}, {}, {"thresholds": "optical"}),
        ({"devices": {"sum_camera": {"exposure_s": 2e-3}, "valve_camera": {"exposure_s": 1e-3}}}, {}, {}),
        ({}, {"encoding": "differential"}, {"subtraction": "host"}),
        ({}, {"rule": "local-dither", "dither_sums": "optical"}, {"dither_sums": "optical"}),
        ({}, {"hidden": (6, 5), "minimum": "global"}, {}),
        (ALWAYS_ON, {}, {}),
        ({"base": "sim-harsh"}, {}, {}),
        ({"base": "sim-coherent", "lenslets": {"cell_px": 6}}, {"neuron": "tanh"}, {"thresholds": "host"}),
        ({"base": "sim-coherent", "lenslets": {"cell_px": 6}}, {}, {"subtraction": "optical"}),
        (
            {"base": "sim-cascade", "lenslets": {"copy_pitch_px": 2.0}},
            {"epochs": 5},
            {"between_layers": "optical"},
        ),
        ({"simulation": {"panels": {"inverting": True}, "cameras": {"bits": 8}}}, {}, {}),
        ({"simulation": {"valve": {"curve": INVERTING_VALVE}}}, {}, {}),
        ({"simulation": {"faults": {"rate": 0.02}}}, {}, {}),
    ],
    ids=lambda value: json.dumps(value)[:60],
)
def test_wine_trains_on_every_kind_of_bench(bench_file, tmp_path, changes, options, steps):
    result = labctl.train(
        "wine", bench_file({"base": "sim"}, MEDIUM, changes), out=tmp_path, **{"epochs": 15, **options}
    )
    assert result["train_error_percent"] <= 5
    assert result["test_error_percent"] <= 9
    assert steps.items() <= result["steps"].items()
    # Noise alone may fail a check now and then, and that frame is taken again.
    assert (result["retries"] > 0.02 * result["frames"]) == ("faults" in changes.get("simulation", {}))


def test_wine_trains_through_the_real_neurons_curves(bench_file, tmp_path, real_data):
    valve = {"simulation": {"valve": {"curve": str(real_data / "curves" / "intensifier-36-neurons.npz")}}}
    assert (
        labctl.train("wine", bench_file({"base": "sim"}, MEDIUM, valve), out=tmp_path, epochs=20)[
            "test_error_percent"
        ]
        <= 9
    )


@pytest.mark.parametrize(
    ("data", "frames", "limit"),
    [("xor", 224, 0), ("wine", 446, 3.2), ("cancer", 560, 2.0), ("sonar", 3292, 15)],
)
def test_a_hundredth_of_the_papers_frames_is_enough_on_ideal(
    request, monkeypatch, tmp_path, data, frames, limit
):
    if data in ("cancer", "sonar"):
        monkeypatch.setenv("LABCTL_DATA", str(request.getfixturevalue("real_data") / "benchmarks"))
    runs = [
        labctl.train(data, "ideal", out=tmp_path / str(seed), seed=seed, max_frames=frames)
        for seed in range(10)
    ]
    errors = sorted(run["test_error_percent"] for run in runs)
    assert np.mean(errors[:9] if data == "xor" else errors) <= limit
    assert all(frames - 8 <= run["frames"] <= frames for run in runs)


def test_the_same_seeds_give_the_same_weights_whether_measured_or_loaded(tiny_bench, tmp_path, monkeypatch):
    monkeypatch.setenv("LABCTL_HOME", str(tmp_path / "home"))
    runs = [
        labctl.train("xor", tiny_bench(), out=tmp_path / str(n), epochs=20, seed=seed)
        for n, seed in enumerate((1, 1, 2))
    ]
    assert [bool(run["calibration_frames"]) for run in runs] == [True, False, False]
    assert runs[0]["weights_sha256"] == runs[1]["weights_sha256"] != runs[2]["weights_sha256"]


@pytest.mark.parametrize(
    "options", [["--epochs", 4], ["--max-frames", 500], ["--epochs", 2, "--sums", "host"]]
)
def test_a_dry_run_foretells_the_frames_and_writes_nothing(tiny_bench, run_labctl, tmp_path, options):
    command = ["train", "wine", "--bench", tiny_bench(), "--out", tmp_path / "run", "--json", *options]
    _, plan, _ = run_labctl(*command, "--dry-run")
    assert not (tmp_path / "run").exists()
    _, result, _ = run_labctl(*command)
    assert result["frames"] == pytest.approx(plan["frames"], rel=0.03)
    assert result["scoring_frames"] == pytest.approx(plan["scoring_frames"], abs=2)
    assert result["bench_seconds"] == pytest.approx(plan["bench_seconds"], rel=0.05)


def test_a_wide_layer_uses_partial_sums_and_says_so(tiny_bench, tmp_path):
    result = labctl.train("digits", tiny_bench(), out=tmp_path, hidden=(2,), max_frames=40)
    assert result["steps"]["partial_sums"] == "host"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--hidden", "5000"], "The largest that fits is 3599-3599-3599"),
        (["--hidden", "60", "--bench", "sim-cascade"], "The largest that fits is 224-47-186"),
        (["--hidden", "4,4", "--rule", "local"], "one hidden layer"),
        (["--hidden", "four"], "hidden"),
        (["--rule", "hebb"], "backprop"),
        (["--max-frames", "3"], "too few"),
        (["--epochs", "9" * 400], "epochs"),
        (["--max-frames", "9" * 400], "max_frames"),
        (["--bench", "ideal", "--neuron", "square-law", "--alpha", "1e308", "--bias", "1e308"], "alpha"),
        (["--pretrain-epochs", "3"], "needs --pretrain"),
        (["--rule", "nowhere.py:Rule"], "cannot be loaded"),
        (["--neuron", "square-law"], "coherent"),
        (["--sums", "host", "--encoding", "differential"], "nothing would be optical"),
        (["--bench", "nowhere.toml"], "nowhere.toml"),
    ],
)
def test_a_refusal_comes_before_any_frame_or_folder(run_labctl, tmp_path, monkeypatch, arguments, message):
    monkeypatch.setattr("labctl_sim.world.World._catch_up", lambda world: None)
    monkeypatch.setattr("labctl_sim.world.World.show", lambda *arguments: pytest.fail("a panel moved"))
    code, out, err = run_labctl("train", "wine", "--out", tmp_path / "run", "--json", *arguments)
    assert (code, out) == (2, "")
    assert message in err
    assert not (tmp_path / "run").exists()


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("alpha", [1e-4, 1e4])
@pytest.mark.parametrize("bias", [1e-4, 1e4])
def test_the_most_extreme_square_laws_that_are_allowed_give_a_result(tmp_path, alpha, bias):
    options = {"neuron": "square-law", "alpha": alpha, "bias": bias, "pretrain": True, "pretrain_epochs": 20}
    assert labctl.train("xor", "ideal", out=tmp_path, hidden=np.int64(3), **options)["network"] == "2-3-1"


def test_a_run_is_never_overwritten(run_labctl, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folders = {run_labctl("train", "xor", "--bench", "ideal", "--json")[1]["run_dir"] for _ in range(3)}
    assert len(folders) == 3
    code, _, err = run_labctl("train", "xor", "--bench", "ideal", "--out", folders.pop())
    assert (code, "never overwritten" in err) == (2, True)


def test_rising_validation_error_stops_the_run_and_the_best_weights_are_kept(tmp_path, monkeypatch):
    from labctl.learning.learner import Learner

    update = Learner.update

    def unlearn(self, network, forward, labels, progress, *signed_sums):
        update(self, network, forward, labels if progress < 0.3 else (labels + 1) % 3, progress, *signed_sums)

    monkeypatch.setattr(Learner, "update", unlearn)
    result = labctl.train("wine", "ideal", out=tmp_path, epochs=200)
    assert result["stopped_early"]
    assert result["epochs"] < 190
    assert result["test_error_percent"] <= 7


def test_a_run_from_ideal_is_carried_to_a_bench_tuned_there_and_predicts(
    tiny_bench, run_labctl, tmp_path, wine_csv
):
    labctl.train(wine_csv, "ideal", out=tmp_path / "first", label="grape", hidden=(5,), seed=4)
    command = ["train", wine_csv, "--label", "grape", "--bench", tiny_bench(), "--from", tmp_path / "first"]
    code, tuned, _ = run_labctl(*command, "--max-frames", 30, "--out", tmp_path / "tuned", "--json")
    assert (code, tuned["network"]) == (0, "13-5-3")
    assert tuned["test_error_percent"] <= 9
    table = pd.read_csv(wine_csv)[::6]
    table[table.columns[-2::-1]].to_csv(tmp_path / "new.csv", index=False)
    for run, bench in (("tuned", []), ("tuned", ["--bench", "ideal"]), ("first", ["--bench", tiny_bench()])):
        _, predicted, _ = run_labctl("predict", tmp_path / run, tmp_path / "new.csv", "--json", *bench)
        assert np.mean(predicted["labels"] == table.grape) >= 0.9


def test_predictions_follow_the_curve_that_a_run_learnt_with(tiny_bench, tmp_path, wine_csv, caplog):
    concave = {"x": [0, 1, 2, 4, 8, 16], "y": [[0.3, 0.55, 0.7, 0.85, 0.96, 1]]}
    bench = tiny_bench(simulation={"valve": {"curve": concave}})
    labctl.train(wine_csv, bench, out=tmp_path, label="grape", epochs=4)
    own, exact = (np.array(labctl.predict(tmp_path, wine_csv, other)) for other in (None, "ideal"))
    assert np.mean(own == exact) > 0.97
    assert "fine-tune" not in caplog.text
    labctl.predict(tmp_path, wine_csv, tiny_bench())
    assert "fine-tune" in caplog.text
