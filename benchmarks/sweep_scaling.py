"""How much sooner two workers finish a sweep than one. It needs two idle cores."""

import json
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from labctl import data
from labctl.sweep import run_sweep

TARGET = 1.6
# The reference bench's faults on 6×4 lenslets.
GRID: dict[str, list[Any]] = {
    "lenslets": [{"columns": 6, "rows": 4, "pitch_px": 34}],
    "devices": [{role: {"width": 256, "height": 192} for role in ("input_panel", "weight_panel")}],
    "simulation.cameras": [{"width": 240, "height": 180}],
    "simulation.panels.contrast": [100, 200],
    "epochs": [6],
    "seed": list(range(8)),
}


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
    return {
        "points": results[1]["points"],
        "one_worker_s": round(seconds[1], 1),
        "two_workers_s": round(seconds[2], 1),
        "ratio": round(seconds[1] / seconds[2], 2),
        "target": TARGET,
    }


if __name__ == "__main__":
    print(json.dumps(measure()))
