"""What a run folder holds of the run's course, finished or not."""

import io
import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labctl.bench.engine import Job
from labctl.learning.network import weighted_sums
from labctl.runs.folder import RunFolder, read_arrays
from labctl.runs.metrics import METRICS
from labctl.training.packing import unpack_job, within
from labctl.training.trainer import Tally
from labctl_drivers.arrays import Floats
from labctl_drivers.errors import Refusal

Metrics = dict[str, Floats]
GAINS = {"write_gain": "write light", "read_gain": "read light", "valve_gain": "valve sensitivity"}


@dataclass(frozen=True)
class RunProgress:
    activity: str
    epoch: float
    frames: int
    """Of training and of the final scoring."""
    frames_due: int | None
    """None for a run from before labctl stored its plan."""

    def __str__(self) -> str:
        if self.activity == "Pretraining":
            return "the bench is not used until the pretraining ends"
        due = f" of {self.frames_due:,}" if self.frames_due else ""
        return f"epoch {self.epoch:,.{1 if self.epoch >= 1 else 2}f}, {self.frames:,}{due} frames"


def drift_names(record: Mapping[str, Any]) -> dict[str, str]:
    """The columns of drift that a run measures, each with its label."""
    thresholds = record.get("steps", {}).get("thresholds")
    return dict(list(GAINS.items())[: {"exact": 0, "optical": len(GAINS)}.get(thresholds, 1)])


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


def read_checkpoint(folder: RunFolder, record: Mapping[str, Any]) -> tuple[RunProgress | None, Job | None]:
    """How far the run has come, and its last batch. In a finished run these are test rows, if it has any."""
    if not folder.checkpoint_file.exists():
        return None, None
    arrays = read_arrays(folder.checkpoint_file)
    tally, latest = Tally(**json.loads(str(arrays["trainer.tally"]))), within("trainer.latest", arrays)
    done, due = tally.frames + tally.scoring_frames, None
    if planned := record.get("planned_frames"):
        due = max(done, (tally.frames if tally.scoring_frames else planned["training"]) + planned["scoring"])
    is_pretraining = record["settings"]["pretrain"] and not tally.pretraining
    progress = RunProgress(
        "Pretraining" if is_pretraining else "Scoring" if tally.scoring in ("train", "test") else "Training",
        tally.updated * record["resolved"]["batch_size"] / record["data"]["rows"]["train"],
        done,
        due,
    )
    return progress, unpack_job(latest) if latest else None


def sum_pairs(job: Job) -> list[tuple[Floats, Floats]]:
    """For each layer, the exact sums of the inputs that it really had, and the sums that the run used."""
    exact = map(weighted_sums, job.network.weights, job.network.biases, job.activations[:-1], strict=True)
    return [(each.ravel(), measured.ravel()) for each, measured in zip(exact, job.sums, strict=True)]


def thinned(rows: NDArray[Any], most: int) -> NDArray[Any]:
    """A fixed random share of too many rows: every nth could be the same neuron each time."""
    return (
        rows if len(rows) <= most else rows[np.random.default_rng(0).choice(len(rows), most, replace=False)]
    )
