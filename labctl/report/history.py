"""What a run folder holds of the run's course, finished or not."""

import io
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labctl.bench.engine import Job
from labctl.learning.network import weighted_sums
from labctl.runs.folder import RunFolder, read_arrays
from labctl.runs.metrics import METRICS
from labctl.training.packing import unpack_job, within
from labctl_drivers.arrays import Floats
from labctl_drivers.errors import Refusal

Metrics = dict[str, Floats]
GAINS = {"write_gain": "write light", "read_gain": "read light", "valve_gain": "valve sensitivity"}


def read_metrics(folder: RunFolder) -> Metrics:
    """Each column, with NaN in its gaps. A row that the run is still writing is left out."""
    import pandas as pd

    text = folder.metrics_file.read_bytes() if folder.metrics_file.exists() else b""
    if text.count(b"\n") < 2:
        return dict.fromkeys(METRICS, np.zeros(0))
    try:
        table = pd.read_csv(io.BytesIO(text[: text.rindex(b"\n")]), usecols=METRICS, dtype=float)
    except ValueError as error:
        raise Refusal(f"{folder.metrics_file} is not as labctl wrote it ({error})") from error
    return {name: table[name].to_numpy() for name in METRICS}


def curve(metrics: Metrics, name: str, most_points: int) -> tuple[Floats, Floats]:
    """Frames, and a column's values. A longer column is averaged over equal runs of rows."""
    known = np.isfinite(metrics[name])
    points = np.column_stack([metrics["frames"][known], metrics[name][known]])
    if len(points) > most_points:
        starts = np.arange(0, len(points), -(-len(points) // most_points))
        points = np.add.reduceat(points, starts) / np.diff(starts, append=len(points))[:, None]
    return points[:, 0], points[:, 1]


def last_batch(folder: RunFolder) -> Job | None:
    """The last batch through the bench. In a finished run these are test rows, if there are any."""
    if not folder.checkpoint_file.exists():
        return None
    latest = within("trainer.latest", read_arrays(folder.checkpoint_file))
    return unpack_job(latest) if latest else None


def sum_pairs(job: Job) -> list[tuple[Floats, Floats]]:
    """For each layer, the exact sums of the inputs that it really had, and the sums that the run used."""
    exact = map(weighted_sums, job.network.weights, job.network.biases, job.activations)
    return [(each.ravel(), measured.ravel()) for each, measured in zip(exact, job.sums, strict=True)]


def thinned(rows: NDArray[Any], most: int) -> NDArray[Any]:
    """A fixed random share of too many rows: every nth could be the same neuron each time."""
    return (
        rows if len(rows) <= most else rows[np.random.default_rng(0).choice(len(rows), most, replace=False)]
    )
