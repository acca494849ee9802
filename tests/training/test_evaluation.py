import cv2
import numpy as np
import pytest
from scipy.io import loadmat
from scipy.stats import binomtest
from sklearn.datasets import load_iris

import labctl
from labctl.learning.confidence import error_interval_percent
from labctl.runs import inference


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return labctl.train(
        load_iris(return_X_y=True), {"base": "ideal"}, hidden=5, out=tmp_path_factory.mktemp("run")
    )


@pytest.mark.parametrize(("wrong", "rows"), [(0, 45), (1, 1), (3, 45), (190, 10_000)])
def test_the_interval_is_scipys(wrong, rows):
    expected = 100 * np.array(binomtest(wrong, rows).proportion_ci(method="wilson"))
    assert error_interval_percent(100 * wrong / rows, rows) == pytest.approx(expected, abs=0.01)


def test_it_scores_on_another_bench_as_foretold_and_saves_every_layer(run, tiny_bench, run_labctl, tmp_path):
    command = ("evaluate", run["run_dir"], "--bench", tiny_bench(), "--rows", 21, "--json")
    plan = run_labctl(*command, "--dry-run")[1]
    code, result, _ = run_labctl(*command, "--save", tmp_path / "layers.npz")
    assert (code, result["rows"], result["network"]) == (0, 21, "4-5-3")
    assert result["frames"] == pytest.approx(plan["frames"], abs=2)
    assert result["bench_seconds"] == pytest.approx(plan["bench_seconds"], rel=0.2)
    saved, weights = np.load(tmp_path / "layers.npz"), np.load(f"{run['run_dir']}/weights.npz")
    assert np.bincount(saved["labels"]).tolist() == [7, 7, 7]
    assert result["test_error_percent"] == 100 * np.mean(saved["labels"] != saved["predicted"]) < 15
    assert np.array_equal(saved["predicted"], saved["activations2"].argmax(axis=1))
    errors = saved["sums1"] - (saved["inputs"] @ weights["W1"].T - weights["theta1"])
    assert 0 < errors.std() < 0.2


def test_a_noise_seed_changes_only_the_noise(run, tiny_bench, tmp_path):
    sums = []
    for number, seed in enumerate((1, 1, 2)):
        labctl.evaluate(
            run["run_dir"], tiny_bench(), rows=6, noise_seed=seed, save=tmp_path / f"{number}.mat"
        )
        sums.append(loadmat(tmp_path / f"{number}.mat")["sums1"])
    assert np.array_equal(sums[0], sums[1])
    assert 0 < np.abs(sums[0] - sums[2]).max() < 0.5
    first, second = (
        labctl.train("xor", tiny_bench(), epochs=5, noise_seed=seed, out=tmp_path / f"run{seed}")
        for seed in (1, 2)
    )
    assert first["weights_sha256"] != second["weights_sha256"]


def test_every_frames_images_are_saved_by_row(run, tiny_bench, tmp_path):
    result = labctl.evaluate(run["run_dir"], tiny_bench(), rows=2, images=tmp_path / "images")
    files = sorted((tmp_path / "images").iterdir())
    assert len({file.name.rsplit("-", 1)[0] for file in files}) == 8 <= result["frames"]
    assert {"row00000-frame01-sum_camera.png", "row00029-frame04-valve_camera.png"} <= {f.name for f in files}
    image = cv2.imread(str(files[0]), cv2.IMREAD_UNCHANGED)
    assert (image.shape, image.dtype, image.max() > 255) == ((180, 240), np.uint16, True)


def test_an_interrupted_evaluation_keeps_what_it_measured(run, tmp_path, monkeypatch):
    def interrupt(done, total, bench):
        raise KeyboardInterrupt

    monkeypatch.setattr(inference, "MOST_BATCH_ROWS", 12)
    with pytest.raises(KeyboardInterrupt) as caught:
        labctl.evaluate(run["run_dir"], save=tmp_path / "part.npz", progress=interrupt)
    assert "on 12 rows" in caught.value.__notes__[0]
    assert len(set(np.load(tmp_path / "part.npz")["labels"])) == 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rows": 0}, "above 0"),
        ({"save": "layers.txt"}, ".npz or .mat"),
        ({"save": "nowhere/layers.npz"}, "cannot be written"),
        ({"images": "images"}, "no cameras"),
        ({"noise_seed": -1}, "noise_seed"),
    ],
)
def test_bad_requests_are_refused(run, options, message):
    with pytest.raises(labctl.Refusal, match=message):
        labctl.evaluate(run["run_dir"], **options)
