"""No row that was learnt from is ever a test row."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

import labctl
from labctl.data import Split, load
from labctl.data.splitting import complete_splits, continue_split, row_history
from labctl.learning.network import Network
from labctl.runs.folder import RunFolder
from labctl.runs.problem import Problem, data_request, pose
from labctl.training import TrainSettings
from labctl_drivers.errors import Refusal


def noise(rows, seed=0):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(rng.random((rows, 4)).round(5), columns=list("abcd")).assign(
        label=rng.choice(["on", "off"], rows)
    )


def rows_of(*splits):
    return {tuple(row) for split in splits for row in split.features}


def learnt(problem):
    return rows_of(problem.dataset.train, problem.dataset.validation)


@pytest.fixture
def saved(tmp_path):
    def save(frame, name="rows.csv"):
        frame.to_csv(tmp_path / name, index=False)
        return tmp_path / name

    return save


@pytest.fixture
def start(tmp_path):
    """Pose a problem, and keep it in a folder as a finished run does."""

    def start(name, source, seed=0, earlier=None, **options):
        settings = TrainSettings.of(seed=seed)
        problem = pose(data_request(source, options), settings, earlier and RunFolder(tmp_path / earlier))
        folder, sizes = RunFolder.create(tmp_path / name, name), problem.sizes
        problem.store(folder)
        record = {"settings": {"seed": seed}, "data": problem.describe(), "sizes": sizes, "bench": {}}
        folder.write_record(record | {"first_weights": None, "start_from": None, "calibrations": []})
        weights = tuple(np.zeros(shape) for shape in zip(sizes[1:], sizes, strict=False))
        folder.write_weights(Network(weights, tuple(map(np.zeros, sizes[1:]))))
        assert Problem.restore(folder, folder.read_record()).dataset.checksum == problem.dataset.checksum
        return problem

    return start


@given(
    st.lists(st.tuples(st.integers(0, 40), st.integers(0, 2)), min_size=1, max_size=120), st.integers(0, 9)
)
def test_equal_rows_stay_on_one_side_even_if_their_labels_differ(rows, seed):
    values, labels = np.transpose(rows)
    splits = complete_splits(Split(values[:, None].astype(float), labels), seed)
    assert sum(len(rows_of(split)) for split in splits) == len(set(values))
    assert sum(map(len, splits)) == len(rows)


def test_fingerprints_are_fixed_and_ignore_the_precision():
    rows = np.array([[0.1, np.nan, -0.0], [np.nan, 0.1, 0], [0.1001, np.nan, 0]])
    prints = Split(rows, np.zeros(3, int)).fingerprints
    assert prints.tolist() == Split(np.abs(rows).astype("f4"), np.zeros(3, int)).fingerprints.tolist()
    assert len(set(prints)) == 3
    assert prints[0] == 6384813048629727409


def test_repeats_are_found_behind_their_ids(saved):
    data = load(saved(pd.concat([noise(50)] * 4).assign(id=range(200))))
    assert not rows_of(data.test) & rows_of(data.train, data.validation)
    assert len(data.test) == 40


def test_copies_of_the_test_rows_do_not_narrow_the_interval(saved, tmp_path):
    result = labctl.train(saved(pd.concat([noise(150)] * 5)), bench="ideal", out=tmp_path / "run")
    wrong = round(30 * result["test_error_percent"] / 100)
    expected = 100 * np.array(binomtest(wrong, 30).proportion_ci(method="wilson"))
    for figures in (result, labctl.evaluate(tmp_path / "run")):
        assert figures["test_rows"] == 150
        assert figures["test_error_interval_percent"] == pytest.approx(expected, abs=0.01)


def test_a_test_file_stays_whole_and_its_twins_are_not_trained_on(saved):
    rows = noise(100)
    data = load(saved(rows[:80]), test=saved(rows[60:], "test.csv"))
    assert (len(data.test), len(data.train) + len(data.validation)) == (40, 60)
    assert not rows_of(data.test) & rows_of(data.train, data.validation)
    with pytest.raises(Refusal, match="100 of the 100 training rows are also test rows"):
        load(saved(rows), test=saved(rows[::-1], "copy.csv"))


@pytest.mark.parametrize("named", [True, False])
def test_fine_tuning_keeps_the_split_whatever_the_seed(start, saved, named):
    source = "wine" if named else saved(noise(100))
    first, second = start("first", source), start("second", source, seed=7, earlier="first")
    for name, split in first.dataset.splits.items():
        assert rows_of(split) == rows_of(second.dataset.splits[name])


def test_a_chain_of_runs_remembers_every_file(start, saved):
    a, b = noise(100), noise(100, seed=1)
    first = start("first", saved(a, "a.csv"))
    second = start("second", saved(b, "b.csv"), earlier="first")
    both = pd.concat([a, b, noise(50, seed=2)]).iloc[:, ::-1].rename(columns={"label": "class"})
    third = start("third", saved(both, "all.csv"), seed=3, earlier="second")
    assert len(third.dataset.test) > 40
    assert not rows_of(third.dataset.test) & (learnt(first) | learnt(second))
    fourth = start("fourth", saved(b, "b.csv"), earlier="first", test=saved(a, "a.csv"))
    assert rows_of(fourth.dataset.test) == rows_of(first.dataset.test)


def test_published_splits_stay_as_they_are():
    xor = load("xor")
    assert continue_split(xor, row_history(xor), published=True).checksum == xor.checksum
    with pytest.raises(Refusal, match="every one of these test rows"):
        continue_split(xor, row_history(replace(xor, test=xor.test[:0])), published=True)


def test_a_run_without_fingerprints_is_read_again(start, saved, tmp_path):
    path = saved(noise(100))
    first = start("first", path)
    (tmp_path / "first" / "rows.npz").unlink()
    moved = shutil.move(path, tmp_path / "moved.csv")
    assert not rows_of(start("second", moved, seed=5, earlier="first").dataset.test) & learnt(first)
    with pytest.raises(Refusal, match="cannot tell which rows"):
        start("third", saved(noise(90), "part.csv"), earlier="first")


def test_a_version_1_run_keeps_its_columns_its_codes_and_its_split(start, saved, tmp_path):
    frame = pd.concat([noise(30)] * 2).assign(temperature=range(20, 80))
    frame.iloc[3, 0] = -9999
    start("run", saved(frame), ignore=["temperature"])
    folder = RunFolder(tmp_path / "run")
    record = json.loads(folder.record_file.read_text())
    rows = Split(frame[list("abcd")].to_numpy(), (frame.label == "on").to_numpy(int))
    train, validation, test = complete_splits(rows, 0, group=False)
    old = replace(load(saved(frame)), train=train, validation=validation, test=test)
    del record["data"]["request"]["ignore"]
    record["data"]["schema"]["version"], record["data"]["checksum"] = 1, old.checksum
    assert Problem.restore(folder, record).dataset.checksum == old.checksum


def test_arrays_are_kept_with_the_run(start):
    frame = noise(80).assign(kind=["x", "y", None, "z"] * 20)
    x, y = frame[list("abcd")].to_numpy(), frame.label.tolist()
    problem = start("arrays", (x[:60], y[:60]), test=(x[60:], y[60:]))
    assert (problem.rows, problem.dataset.class_names) == (
        {"train": 48, "validation": 12, "test": 20},
        ("off", "on"),
    )
    named = start("frame", (frame.drop(columns="label"), frame.label))
    assert named.dataset.feature_names == (*"abcd", "kind=x", "kind=y", "kind=z")
    for wrong in (x, (x, y[1:]), (x[0], y), ([[1], [1, 2]], [0, 1])):
        with pytest.raises(Refusal, match="features"):
            load(wrong)
