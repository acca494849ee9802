"""One sweep on a local cluster, and again on a scheduler and two workers that share no folder with it."""

import json
import os
import shutil
import subprocess
import sys
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import distributed
import psutil
import pytest

import labctl
from labctl.runs.stopping import Stopped
from labctl.sweep import run_sweep, tasks

ON_LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
START_S = 120


@pytest.fixture(scope="module")
def grid(tiny_bench):
    """A blocked beam fails calibration, and five frames are too few to train."""
    return {
        "bench": [tiny_bench()],
        "simulation.faults.blocked_beam": [False, True],
        "max_frames": [40, 5],
        "seed": [0, 1, 2],
    }


@pytest.fixture(scope="module")
def local(grid, tmp_path_factory):
    listening = set()

    def look(text):
        for process in [psutil.Process(), *psutil.Process().children(recursive=True)]:
            if process.status() != psutil.STATUS_ZOMBIE:
                listening.update(
                    each.laddr.ip for each in process.net_connections() if each.status == "LISTEN"
                )

    result = run_sweep("wine", grid, out=tmp_path_factory.mktemp("local"), workers=2, say=look)
    return SimpleNamespace(**result, listening=listening, csv=Path(result["table"]).read_bytes())


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """The tests that use it stand in order of the harm that they do to it."""
    folder = tmp_path_factory.mktemp("cluster")
    environment = os.environ | {"LABCTL_HOME": str(folder / "home")}
    with ExitStack() as leaving:

        def start(program, *arguments):
            command = [sys.executable, "-m", f"distributed.cli.dask_{program}", *ON_LOOPBACK, *arguments]
            process = leaving.enter_context(subprocess.Popen(command, cwd=folder, env=environment))
            leaving.callback(process.kill)
            return process

        scheduler = start("scheduler", "--port", "0", "--scheduler-file", "scheduler.json")
        for _ in range(2):
            start("worker", "--scheduler-file", "scheduler.json", "--nthreads", "1", "--no-nanny")
        client = leaving.enter_context(distributed.Client(scheduler_file=folder / "scheduler.json"))
        client.wait_for_workers(2, timeout=START_S)
        yield SimpleNamespace(
            client=client, address=client.scheduler.address, scheduler=scheduler, folder=folder
        )


def test_a_point_that_fails_is_a_row_with_its_cause(local):
    statuses = ["ok"] * 3 + ["training failed"] * 3 + ["calibration failed"] * 6
    assert [row["status"] for row in local.rows] == statuses
    assert "5 frames are too few" in local.rows[3]["cause"] and local.rows[3]["valve_error_percent"] > 0
    assert local.rows[6]["cause"] and local.failed == 9


def test_the_local_cluster_listens_only_on_loopback(local):
    assert local.listening == {"127.0.0.1"}


def test_a_row_is_what_train_gives(local, grid, tmp_path):
    alone = labctl.train("wine", grid["bench"][0], seed=2, max_frames=40, out=tmp_path)
    for key in ("weights_sha256", "test_error_percent", "train_error_percent", "frames", "bench_seconds"):
        assert local.rows[2][key] == alone[key]


def test_the_command_finds_a_finished_sweep_done(local, grid, run_labctl):
    settings = ["simulation.faults.blocked_beam=false,true", "max_frames=40,5", "seed=0..2"]
    command = ["sweep", "wine", *settings, "--bench", grid["bench"][0], "--out", Path(local.table).parent]
    code, result, _ = run_labctl(*command, "--json")
    assert (code, result["resumed"], result["rows"]) == (0, 12, local.rows)
    printed = run_labctl(*command)[1]
    assert "9 of 12 points failed" in printed and "product error (%)" in printed
    assert f"{local.rows[0]['valve_error_percent']:.2f}" in printed
    assert [Path(file).read_bytes()[1:4] for file in result["figures"]] == [b"PNG", b"PDF", b"?xm"]


@pytest.mark.slow
def test_a_separate_scheduler_gives_the_same_table(local, grid, cluster, tmp_path):
    with distributed.get_task_stream(cluster.client) as stream:
        result = run_sweep("wine", grid, out=tmp_path, scheduler=cluster.address)
    assert Path(result["table"]).read_bytes() == local.csv
    assert Counter(task["key"].partition("-")[0] for task in stream.data)["calibrate"] == 2
    assert not (cluster.folder / "home").exists()


@pytest.mark.slow
def test_points_start_from_a_run_or_pretrain_as_train_does(grid, cluster, tmp_path, run_labctl):
    bench, first = grid["bench"][0], tmp_path / "first"
    labctl.train("wine", "ideal", seed=3, epochs=5, out=first)
    for number, (arguments, options) in enumerate(
        [
            (["--from", first], {"start_from": first}),
            (["--from", first, "seed=7,8"], {"start_from": first, "seed": 8}),
            (
                ["--pretrain", "pretrain_epochs=50", "noise_seed=1,2"],
                {"pretrain": True, "pretrain_epochs": 50, "noise_seed": 2},
            ),
        ]
    ):
        where = ["--bench", bench, "--scheduler", cluster.address, "--out", tmp_path / f"sweep{number}"]
        result = run_labctl("sweep", "wine", "max_frames=60", *arguments, *where, "--json")[1]
        alone = labctl.train("wine", bench, max_frames=60, out=tmp_path / f"run{number}", **options)
        for key in ("weights_sha256", "test_error_percent", "test_rows", "frames"):
            assert result["rows"][-1][key] == alone[key]
        assert len(result["summary"]) == 1


def test_a_labs_own_rule_reaches_workers_that_lack_its_file(cluster, tmp_path):
    (rule := tmp_path / "mine.py").write_text(
        "import labctl\nclass Frozen(labctl.Rule):\n"
        "    def hidden_signals(self, batch): return [0 * slopes for slopes in batch.slopes]\n"
    )
    alone = labctl.train("xor", "ideal", rule=f"{rule}:Frozen", epochs=5, out=tmp_path / "run")
    settings = {"bench": "ideal", "rule": f"{rule}:Frozen", "epochs": 5}
    result = run_sweep(
        "xor", settings, out=tmp_path / "sweep", scheduler=cluster.address, say=lambda text: rule.unlink(True)
    )
    assert result["rows"][0]["weights_sha256"] == alone["weights_sha256"]


def test_a_stopped_sweep_runs_only_what_is_missing(local, grid, cluster, tmp_path):
    out = shutil.copytree(Path(local.table).parent, tmp_path / "sweep")
    (out / "points" / "00006.json").unlink()
    (out / "points" / "00007.json").write_text('{"sta')
    (out / "points" / "00008.json").write_text(json.dumps({"status": "crashed", "cause": "MemoryError"}))

    def interrupt(text):
        if text.startswith("10/12"):
            raise KeyboardInterrupt

    with pytest.raises(Stopped, match="10 of 12 points are done"):
        run_sweep("wine", grid, out=out, scheduler=cluster.address, say=interrupt)
    assert (out / "results.csv").read_text("utf-8").count("not run") == 2
    assert run_sweep("wine", grid, out=out, scheduler=cluster.address)["resumed"] == 10
    assert (out / "results.csv").read_bytes() == local.csv


def test_a_worker_with_another_version_is_refused(grid, cluster, tmp_path):
    other = tmp_path / "site" / "optical_labctl-0.0.1.dist-info"
    other.mkdir(parents=True)
    (other / "METADATA").write_text("Name: optical-labctl\nVersion: 0.0.1\n")
    site, worker = str(other.parent), list(cluster.client.nthreads())[:1]
    cluster.client.run(lambda: sys.path.insert(0, site), workers=worker)
    try:
        with pytest.raises(labctl.Refusal, match=f"{worker[0]} has labctl 0.0.1"):
            run_sweep("xor", grid, out=tmp_path / "out", scheduler=cluster.address)
        supplies = tasks.Supplies(tasks.versions()["labctl"], {}, None)
        with pytest.raises(labctl.Refusal, match=r"a worker has labctl 0\.0\.1"):  # as if it had joined late
            cluster.client.submit(tasks.calibrate, supplies, None, workers=worker).result()
    finally:
        cluster.client.run(lambda: sys.path.remove(site), workers=worker)


def test_the_table_is_the_same_when_a_busy_worker_is_killed(local, grid, cluster, tmp_path):
    pids, killed = cluster.client.run(os.getpid), []

    def kill_a_busy_worker(text):
        busy = [worker for worker, keys in cluster.client.processing().items() if keys]
        if "/12" in text and busy and not killed:
            killed.append(busy[0])
            psutil.Process(pids[busy[0]]).kill()

    result = run_sweep("wine", grid, out=tmp_path, scheduler=cluster.address, say=kill_a_busy_worker)
    assert killed and set(cluster.client.nthreads()) == set(pids) - set(killed)
    assert Path(result["table"]).read_bytes() == local.csv


def test_a_lost_scheduler_ends_the_sweep_with_a_message(grid, cluster, tmp_path):
    def kill_the_scheduler(text):
        if text.startswith("1/12"):
            cluster.scheduler.kill()

    with pytest.raises(labctl.Refusal, match="scheduler was lost"):
        run_sweep("wine", grid, out=tmp_path, scheduler=cluster.address, say=kill_the_scheduler)
