"""A data set made ready for a bench."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from labctl import data
from labctl.bench import Bench
from labctl.learning.network import Network
from labctl.runs.folder import RunFolder
from labctl.training import Trainer, TrainSettings, prepare
from labctl_drivers.errors import Refusal

DATA_OPTIONS = ("label", "validation", "test", "ignore", "keep", "side")
SPLITS = ("train", "validation", "test")


@dataclass(frozen=True)
class Problem:
    dataset: data.Dataset
    scaling: data.Scaling
    sizes: tuple[int, ...]
    initial: Network | None

    @classmethod
    def of(cls, dataset: data.Dataset, settings: TrainSettings) -> Self:
        hidden = dataset.hidden if settings.hidden is None else settings.hidden
        sizes = (len(dataset.feature_names), *hidden, dataset.outputs)
        return cls(dataset, data.Scaling.fit(dataset.train.features), sizes, None)

    def train_in_memory(self, bench: Bench, settings: TrainSettings) -> Trainer:
        """The whole of a run, with no folder. It gives the weights that `train` would."""
        prepare(bench, settings, self.sizes, self.rows)  # refuses before any frame is spent
        with bench.working():
            setup = prepare(bench, settings, self.sizes, self.rows)
            trainer = Trainer(bench, setup, self.scaled_splits(), self.initial)
            trainer.run()
        return trainer

    @property
    def rows(self) -> dict[str, int]:
        return {name: len(getattr(self.dataset, name)) for name in SPLITS}

    def scaled_splits(self) -> dict[str, data.Split]:
        splits = {name: getattr(self.dataset, name) for name in SPLITS}
        return {
            name: data.Split(self.scaling.apply(split.features), split.labels)
            for name, split in splits.items()
        }

    def describe(self) -> dict[str, Any]:
        dataset = self.dataset
        return {
            "name": dataset.name,
            "checksum": dataset.checksum,
            "rows": self.rows,
            "notes": dataset.notes,
            "class_names": dataset.class_names,
            "feature_names": dataset.feature_names,
            "schema": dataset.schema,
            "scaling": self.scaling.to_dict(),
        }


def data_request(source: str | Path, options: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments of `data.load`, with paths that hold from any working folder."""
    request = {
        "source": source,
        **{name: value for name, value in options.items() if value not in (None, (), [])},
    }
    for name in ("source", "validation", "test"):
        is_named = name == "source" and str(source).lower() in data.NAMES
        if name in request:
            request[name] = str(request[name]) if is_named else str(Path(request[name]).absolute())
    return request


def pose(request: Mapping[str, Any], settings: TrainSettings, start_from: RunFolder | None = None) -> Problem:
    """A run that starts from another keeps that one's scaling, since its weights are made for it."""
    dataset = data.load(**request, seed=settings.seed)
    if not start_from:
        return Problem.of(dataset, settings)
    before, initial = start_from.read_record()["data"], start_from.read_weights()
    for what in ("class_names", "feature_names"):
        if list(getattr(dataset, what)) != before[what]:
            raise Refusal(
                f"the {what.replace('_', ' ')} differ from those that {start_from.path} was trained on"
            )
    if settings.hidden not in (None, initial.sizes[1:-1]):
        raise Refusal(f"{start_from.path} has hidden layers {initial.sizes[1:-1]}, so leave out --hidden")
    return Problem(dataset, data.Scaling.from_dict(before["scaling"]), initial.sizes, initial)
