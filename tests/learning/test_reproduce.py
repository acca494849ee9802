import json

import numpy as np
import pytest

from labctl.cli import main
from labctl.learning.network import Network
from labctl.reproduce import all_positive, local_rule, online
from labctl_drivers.errors import Refusal

KEYS = {"benchmark", "variant", "runs", "epochs", "converged_percent", "test_error_percent", "paper"}


def run(capsys, *arguments, code=0):
    with pytest.raises(SystemExit) as stopped:
        main(["reproduce", *arguments])
    assert stopped.value.code == code
    return capsys.readouterr()


@pytest.mark.parametrize(
    ("name", "least_converged", "most_error"),
    [("xor", 95, None), ("sonar", 90, None), ("wine", None, 3.5), ("cancer", None, 2.0)],
)
def test_truncated_runs_give_table_4(name, least_converged, most_error, request, monkeypatch):
    if name in ("sonar", "cancer"):
        monkeypatch.setenv("LABCTL_DATA", str(request.getfixturevalue("real_data") / "benchmarks"))
    row = all_positive.reproduce(name, "truncated", all_positive.load_runs(name, 0), 0)
    if least_converged:
        assert row["converged_percent"] >= least_converged
        assert 0.5 <= row["epochs"] / row["paper"]["epochs"] <= 2
    else:
        assert row["test_error_percent"] <= most_error


@pytest.mark.slow
def test_local_rule_command(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "square-law.png").write_text("mine")
    result = json.loads(run(capsys, "local-rule", "--json").out)
    assert (tmp_path / "square-law.png").read_text() == "mine"
    assert (tmp_path / result["figure"]).read_bytes().startswith(b"\x89PNG")
    assert all(row.keys() >= KEYS and not row["sums_past_bias"] for row in result["rows"])
    tanh, square, wide = (
        {row["variant"]: row for row in result["rows"] if row["benchmark"].endswith(end)}
        for end in ("digits", "b=2", "b=50")
    )
    assert tanh["local"]["converged_percent"] >= 80 and tanh["readout"]["converged_percent"] <= 20
    assert tanh["local-dither"]["converged_percent"] == 100
    assert tanh["local-dither"]["epochs"] <= 2.5 * tanh["backprop"]["epochs"]
    assert min(square[rule]["converged_percent"] for rule in ("backprop", "local-dither")) >= 90
    assert wide["local"]["converged_percent"] >= 70


def test_data_that_cannot_be_had_is_named_and_the_rest_is_run(capsys, monkeypatch):
    def only_wine(name, **options):
        if name != "wine":
            raise Refusal("set LABCTL_DATA")
        return load(name, **options)

    load = all_positive.load
    monkeypatch.setattr(all_positive, "load", only_wine)
    printed = run(capsys, "all-positive").out
    assert "Not run: sonar: set LABCTL_DATA" in printed
    assert [line.split()[:3] for line in printed.splitlines()[1:3]] == [
        ["wine", variant, "10"] for variant in all_positive.VARIANTS
    ]


@pytest.mark.parametrize(
    ("paper", "name", "message"),
    [
        ("local-rule", "mine.png", "exists"),
        ("local-rule", "plot.doc", ".png"),
        ("local-rule", "nowhere/plot.png", "no folder"),
        ("all-positive", "plot.png", "Only local-rule"),
    ],
)
def test_a_bad_figure_name_is_refused(capsys, tmp_path, paper, name, message):
    (tmp_path / "mine.png").write_text("mine")
    assert message in run(capsys, paper, "--figure", str(tmp_path / name), code=2).err


def test_each_run_has_eight_digits_of_each_class():
    train, test = local_rule.load_runs(0)
    assert train.inputs.shape == (10, 40, 100) and test.inputs.shape == (10, 861, 100)
    assert all(np.bincount(labels).tolist() == [8] * 5 for labels in train.labels)


def counting_runs():
    """Two runs whose one weight counts the epochs."""
    network = Network((np.zeros((2, 1, 1)),), (np.zeros((2, 1)),))

    def epochs():
        while True:
            network.weights[0][...] += 1
            yield

    return network, epochs(), network.weights[0][:, 0, 0]


def test_each_run_keeps_the_weights_that_it_converged_with():
    network, epochs, count = counting_runs()
    outcome = online.until_converged(network, epochs, lambda: count == [3, 99], 10)
    assert outcome.epochs.tolist() == outcome.network.weights[0].ravel().tolist() == [3, 10]
    assert outcome.converged.tolist() == [True, False]


def test_each_run_keeps_the_weights_of_its_least_validation_error():
    network, epochs, count = counting_runs()
    outcome = online.until_validation_stalls(network, epochs, lambda: np.abs(count - [2, 7]), 50, 3)
    assert outcome.epochs.tolist() == outcome.network.weights[0].ravel().tolist() == [2, 7]
    assert count[0] < 12
