import errno
import json
import os
import random
import signal
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_iris

import labctl
from labctl.runs import running
from labctl.runs.running import Watcher
from labctl.runs.stopping import Stopped


class Crash(Watcher):
    """Ends the run after some moves: by a request to stop, or with no chance to save."""

    def __init__(self, moves, polite=False):
        self.moves, self.polite = moves, polite

    def moved(self, run):
        self.moves -= 1
        if self.moves == 3:
            run.checkpoint()
        if self.moves == 0:
            run.stop.set() if self.polite else sys.exit("crash")


@pytest.mark.parametrize(
    ("changes", "options"),
    [
        ({}, {"rule": "local-dither", "dither_sums": "optical"}),
        ({"base": "sim-harsh", "simulation": {"faults": {"rate": 0.02}}}, {}),
        ({"base": "sim-cascade", "lenslets": {"copy_pitch_px": 5.0}}, {"hidden": (4,)}),
        ({"base": "sim-coherent"}, {}),
        (None, {"max_frames": 900}),
        ({}, {"pretrain": True, "pretrain_epochs": 900}),
    ],
)
def test_a_run_broken_again_and_again_ends_like_an_unbroken_one(tiny_bench, tmp_path, changes, options):
    bench = "ideal" if changes is None else tiny_bench(calibration={"check_every_frames": 60}, **changes)
    options = {"max_frames": 300, **options}
    whole = labctl.train("wine", bench, out=tmp_path / "whole", **options)
    with pytest.raises(SystemExit):
        labctl.train("wine", bench, out=tmp_path / "broken", watchers=[Crash(5)], **options)
    for breaks in range(1, 200):
        try:
            broken = labctl.resume(tmp_path / "broken", watchers=[Crash(9 + breaks, polite=breaks % 3 == 0)])
            break
        except SystemExit, Stopped:
            continue
    assert breaks > 2
    for key in ("weights_sha256", "frames", "test_error_percent", "train_error_percent", "retries"):
        assert broken[key] == whole[key]
    assert (tmp_path / "broken" / "metrics.csv").read_text() == (
        tmp_path / "whole" / "metrics.csv"
    ).read_text()
    assert labctl.resume(tmp_path / "broken") == broken


def start(*arguments):
    command = [sys.executable, "-m", "labctl", *map(str, arguments), "--json"]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def wait_for_progress(process, folder):
    """Until the table of metrics has changed twice, or the program has ended."""
    sizes, deadline = set(), time.monotonic() + 120
    while len(sizes) < 4 and process.poll() is None and time.monotonic() < deadline:
        sizes.add((folder / "metrics.csv").stat().st_size if (folder / "metrics.csv").exists() else 0)
        time.sleep(0.005)


@pytest.mark.slow
def test_killed_outright_it_resumes_to_the_same_weights(tiny_bench, tmp_path):
    whole = labctl.train("wine", tiny_bench(), out=tmp_path / "whole", max_frames=1500)
    folder, rng = tmp_path / "killed", random.Random(0)
    process = start("train", "wine", "--bench", tiny_bench(), "--out", folder, "--max-frames", 1500)
    for _ in range(3):
        wait_for_progress(process, folder)
        time.sleep(rng.uniform(0, 2.5))
        process.kill()
        process.communicate()
        process = start("resume", folder)
    assert json.loads(process.communicate()[0])["weights_sha256"] == whole["weights_sha256"]
    assert pd.read_csv(folder / "metrics.csv").equals(pd.read_csv(tmp_path / "whole" / "metrics.csv"))


@pytest.mark.skipif(os.name == "nt", reason="sends SIGINT to one process")
def test_ctrl_c_stops_at_a_safe_point_and_a_second_labctl_is_kept_out(tiny_bench, tmp_path):
    process = start("train", "wine", "--bench", tiny_bench(), "--out", tmp_path, "--max-frames", 20_000)
    wait_for_progress(process, tmp_path)
    with pytest.raises(labctl.Refusal, match="another labctl"):
        labctl.resume(tmp_path)
    process.send_signal(signal.SIGINT)
    _, err = process.communicate()
    assert process.returncode == 130
    assert "labctl resume" in err and "Traceback" not in err
    assert np.load(tmp_path / "checkpoint.npz")["metrics_bytes"] == (tmp_path / "metrics.csv").stat().st_size


def test_a_second_ctrl_c_stops_at_once_with_the_bench_dark(tiny_bench, tmp_path):
    class Impatient(Watcher):
        def moved(self, run):
            self.world = run.trainer.bench.rig.world
            signal.raise_signal(signal.SIGINT)
            signal.raise_signal(signal.SIGINT)
            pytest.fail("the run went on")

    with pytest.raises(KeyboardInterrupt):
        labctl.train("xor", tiny_bench(), out=tmp_path, watchers=[watcher := Impatient()])
    assert not any(watcher.world.controls.lights_mw.values())
    assert labctl.resume(tmp_path)["frames"] > 100


@pytest.fixture
def stopped(tmp_path, tiny_bench):
    iris = load_iris(as_frame=True).frame
    iris.to_csv(tmp_path / "iris.csv", index=False)
    with pytest.raises(Stopped):
        labctl.train(
            tmp_path / "iris.csv",
            tiny_bench(),
            out=tmp_path / "run",
            label="target",
            epochs=3,
            watchers=[Crash(5, True)],
        )
    return tmp_path / "run"


def test_changed_data_or_another_bench_is_refused(stopped, run_labctl, tiny_bench):
    code, _, err = run_labctl("resume", stopped, "--bench", tiny_bench(simulation={"seed": 9}))
    assert (code, "not the bench" in err) == (2, True)
    data = stopped.parent / "iris.csv"
    data.write_text(data.read_text().replace("5.1,3.5", "5.2,3.5"))
    code, _, err = run_labctl("resume", stopped)
    assert (code, "iris.csv has changed" in err) == (2, True)


def test_formats_from_the_future_are_named(stopped, run_labctl):
    np.savez(stopped / "checkpoint.npz", format=7)
    assert "checkpoint.npz has format 7" in run_labctl("resume", stopped)[2]
    (stopped / "run.json").write_text('{"format": 8}')
    assert "run.json has format 8" in run_labctl("resume", stopped)[2]


def test_a_full_disk_ends_the_run_cleanly_and_keeps_the_last_checkpoint(stopped, run_labctl, monkeypatch):
    def full(file, **arrays):
        file.write(b"PK")
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(np, "savez", full)
        code, _, err = run_labctl("resume", stopped)
    assert (code, "No space left" in err, "labctl resume" in err) == (2, True, True)
    assert run_labctl("resume", stopped)[0] == 0


def test_weights_that_blow_up_end_the_run_and_a_smaller_step_carries_on(run_labctl, tmp_path):
    code, _, err = run_labctl("train", "wine", "--bench", "ideal", "--step", "1e18", "--out", tmp_path)
    assert (code, "grew without bound" in err) == (2, True)
    assert run_labctl("resume", tmp_path, "--step", 1, "--json")[1]["test_error_percent"] < 10


def test_a_lasting_fault_exits_3_and_the_run_resumes_once_it_is_mended(tiny_bench, run_labctl, tmp_path):
    broken = tiny_bench(simulation={"faults": {"fail_at_s": 20}})
    code, _, err = run_labctl("train", "xor", "--bench", broken, "--out", tmp_path, "--epochs", 60)
    assert (code, "6 times in a row" in err) == (3, True)
    assert "attempt 5" in (tmp_path / "log.txt").read_text(encoding="utf-8")
    assert run_labctl("resume", tmp_path, "--bench", tiny_bench())[0] == 0


def test_a_bump_stops_the_run_and_a_new_calibration_is_accepted_and_noted(
    tiny_bench, run_labctl, tmp_path, monkeypatch
):
    monkeypatch.setattr(running, "CHECKPOINT_S", 0.0)
    code, _, err = run_labctl(
        "train",
        "wine",
        "--bench",
        tiny_bench(simulation={"faults": {"bump_at_s": 30}}),
        "--out",
        tmp_path,
        "--max-frames",
        900,
    )
    assert (code, "bumped" in err) == (3, True)
    assert pd.read_csv(tmp_path / "metrics.csv").bench_seconds.max() < 31
    assert run_labctl("resume", tmp_path)[0] == 3
    bumped = tiny_bench(simulation={"faults": {"bump_at_s": 0}})
    assert run_labctl("calibrate", "--bench", bumped)[0] == 0
    code, result, _ = run_labctl("resume", tmp_path, "--bench", bumped, "--json")
    assert code == 0
    assert result["test_error_percent"] < 12
    record = json.loads((tmp_path / "run.json").read_text(encoding="utf-8"))
    assert [used["file"] for used in record["calibrations"]] == ["calibration.h5", "calibration-2.h5"]
    assert "newer calibration" in record["events"][-1]["event"]
