"""Figures and sentences about a run that the command line, reports and the monitor share."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from labctl.advice import command
from labctl.learning.confidence import error_interval_percent

if TYPE_CHECKING:
    from labctl.runs.folder import RunFolder
    from labctl.training import RunSetup


def next_step(folder: RunFolder, record: Mapping[str, Any]) -> str:
    """What to do with a run that did not finish, given how it ended."""
    kind, resume = record.get("ending", {}).get("kind"), ("resume", folder.path)
    if kind == "diverged":
        step = min((record["settings"]["step"] or 1.0) / 10, 1.0)
        return f"Carry on with a smaller step: {command(*resume, '--step', f'{step:g}')}"
    if kind == "damaged":
        return f"Train it again from the start with: {command(*resume, '--restart')}"
    is_simulation = record["bench"]["seed"] is not None
    if is_simulation and kind == "calibration":
        return "This simulated bench will fail again. Change its bench file, and start a new run."
    if is_simulation and kind in ("bump", "fault"):
        return (
            f"A simulated fault comes back each time. Take it out of {folder.bench_file}, "
            f"then carry on with: {command(*resume, '--bench', folder.bench_file)}"
        )
    if kind == "bump":
        return (
            f"Calibrate with: {command('calibrate', '--bench', folder.bench_file)}\n"
            f"Then carry on with: {command(*resume)}"
        )
    if kind in ("calibration", "fault", "error"):
        return f"Once that is put right, carry on with: {command(*resume)}"
    return f"Carry on with: {command(*resume)}"


def only_training_rows(record: Mapping[str, Any]) -> bool:
    """XOR has four patterns in all, so its "test rows" are its training rows again."""
    return str(record["data"]["request"]["source"]).lower() == "xor"


def scored_figures(record: Mapping[str, Any], wrong: int, rows: int, independent: int) -> dict[str, Any]:
    """A test's error, interval and size, under the keys that results use."""
    error = 100 * (wrong / max(rows, 1))
    is_sample = rows and not only_training_rows(record)
    return {
        "test_error_percent": error if rows else None,
        "test_error_interval_percent": list(error_interval_percent(error, independent))
        if is_sample
        else None,
        "test_rows": rows,
    }


def score_text(figures: Mapping[str, Any]) -> str:
    if not figures["test_error_interval_percent"]:
        return f"Test error: {figures['test_error_percent']:.1f}% on the same {figures['test_rows']} patterns"
    low, high = figures["test_error_interval_percent"]
    digits = 1 if figures["test_rows"] <= 1000 else 2
    return (
        f"Test error: {figures['test_error_percent']:.{digits}f}% on {figures['test_rows']:,} rows "
        f"(95% interval {low:.{digits}f} to {high:.{digits}f}%)"
    )


def pretraining_advice(setup: RunSetup) -> str | None:
    if setup.settings.pretrain or setup.fine_tuning or (epochs := setup.epochs) >= 1:
        return None
    return (
        f"This budget buys only {epochs:.2g} of an epoch on the bench. Add --pretrain to learn from every "
        "row on a model of this bench first, which takes no frames."
    )


def learnt_where(result: Mapping[str, Any]) -> list[str]:
    """Where the weights of a finished run come from. There is nothing to say of a run from scratch."""
    lines = [f"Started from the weights of {result['start_from']}."] if result["start_from"] else []
    if not (outcome := result["pretraining"]):
        return lines
    reached = outcome["model_validation_error_percent"]
    lines.append(
        f"Pretrained for {outcome['epochs']:,.0f} epochs by backprop on the host's model of this bench"
        + ("." if reached is None else f", to a validation error of {reached:.1f}% on that model.")
    )
    if outcome["error_after_percent"] is None:
        return [*lines, "The budget was too small to test a fine-tuning, so nothing was learnt on the bench."]
    rows = outcome["compared_rows"]
    before, after = (round(outcome[f"error_{side}_percent"] * rows / 100) for side in ("before", "after"))
    measured = f"the bench got {before:,} of {rows:,} rows wrong before it, and {after:,} after"
    if outcome["fine_tuning_kept"]:
        return [*lines, f"Fine-tuning on the bench clearly lowered the loss, and was kept: {measured}."]
    return [
        *lines,
        f"Fine-tuning on the bench did not clearly help, so the pretrained weights were kept: {measured}.",
    ]
