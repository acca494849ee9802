"""How much sooner two workers finish a sweep of `sim` than one. It needs two idle cores."""

import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from labctl import data
from labctl.sweep import run_sweep

GRID: dict[str, list[Any]] = {"simulation.panels.contrast": [50, 100, 200, 400], "seed": list(range(4))}


def measure() -> dict[str, Any]:
    """Times cover the whole sweep: starting the cluster, calibrating, training, the table and the plot."""
    data.load("wine")  # imports scikit-learn; two workers go first, and so pay for any other import
    seconds, results = {}, {}
    with TemporaryDirectory() as folder:
        for workers in (2, 1):
            start = time.perf_counter()
            results[workers] = run_sweep("wine", GRID, workers=workers, out=Path(folder, str(workers)))
            seconds[workers] = time.perf_counter() - start
    if results[1]["failed"] or results[1]["rows"] != results[2]["rows"]:
        raise RuntimeError("the two sweeps must finish every point, and give the same table")
    times = {"one_worker_s": round(seconds[1], 1), "two_workers_s": round(seconds[2], 1)}
    return {"two_workers_vs_one": round(seconds[1] / seconds[2], 2), "sweep": times}
