"""Whether a run's mistakes are the bench's, the training's or the data's."""

from collections.abc import Iterator

import numpy as np

from labctl.report.confusion import SPLIT_WORDS
from labctl.report.document import Verdict
from labctl.report.run_words import ending_words, is_exact, learnt_words
from labctl.report.stored_run import StoredRun

FEW = 3
"""Fewer rows than this are no evidence."""


def run_verdict(run: StoredRun) -> Verdict:
    is_optical = bool(run.batch) and not is_exact(run.record)
    changed, rows = run.changed_classes() if is_optical else (0, 1)
    reasons = learnt_words(run.record) + (_bench_reasons(run, changed, rows) if is_optical else [])
    reasons += [f"{run.damage}, so the figures of the last batch are left out."] * bool(run.damage)
    if not run.scored:
        headline, *advice = (
            ["This run is still running."] if run.live else ending_words(run.folder, run.record)
        )
        return Verdict("unfinished", headline, [*advice, *reasons])
    errors = {name: float(np.mean(labels != predicted)) for name, (labels, predicted) in run.scored.items()}
    split = list(run.scored)[-1]
    count, error = len(run.scored[split][0]), errors[split]
    wrong, score = round(error * count), f"The training error is {errors['train']:.1%}."
    if split == "test":
        least, most = run.record["result"]["test_error_interval_percent"]
        reasons.insert(
            0, f"The test error is {error:.1%}, with a 95% interval of {least:.1f}% to {most:.1f}%. {score}"
        )
    else:
        reasons.insert(0, f"{score} No rows are held out, so it says nothing of new ones.")
    if wrong < FEW and error < 0.1:
        right = f"This run gets {count - wrong:,} of {count:,} {SPLIT_WORDS[split]} rows right"
        return Verdict("none", right + (": too few mistakes to find a cause." if wrong else "."), reasons)
    if is_optical:
        reasons.append(
            "That batch is too small to rule the bench out as the cause. " * (rows * error < FEW)
            + "The same command with `--bench ideal` shows what the bench's errors cost in all."
        )
    if changed >= max(rows * error / 2, FEW):
        limit, headline = "bench", "The bench's errors change enough classes to limit this run."
        remedies = _against_bench_errors(run)
    elif errors["train"] >= error / 2:
        limit, headline = "fit", "This run is limited by how well the network fits its training rows."
        remedies = _against_a_poor_fit(run)
    else:
        limit = "data"
        headline = "This run is limited by its data: it fits the training rows much better than new ones."
        remedies = iter(["more rows", _other_size(run, "fewer")])
    options = ", or ".join(remedies)
    return Verdict(limit, headline, reasons + [f"Try {options}."] * bool(options))


def _against_bench_errors(run: StoredRun) -> Iterator[str]:
    """Only what this run does not do already, and can."""
    settings = run.record["settings"]
    if run.uses_valve and run.uses_optical_sums:
        if settings["minimum"] == "global":
            yield "`--minimum neuron`, which magnifies the errors of the sums less"
        yield "`--sums host`, which avoids the errors of the sums"
    if not settings["pretrain"]:
        yield "`--pretrain`, which learns weights that tolerate this bench's errors"


def _against_a_poor_fit(run: StoredRun) -> Iterator[str]:
    settings, result = run.record["settings"], run.record["result"]
    if settings["pretrain"]:
        yield "a larger `--pretrain-epochs`"
    elif result["stopped_early"]:
        yield "a smaller `--step`, since the validation error rose"
    else:
        if result["epochs"] < 1 and not is_exact(run.record):
            yield "`--pretrain`, since the frames bought less than one epoch"
        yield (
            "a larger `--max-frames`"
            if settings["max_frames"] and not settings["epochs"]
            else "more `--epochs`"
        )
    yield _other_size(run, "more")
    if settings["rule"] != "backprop" and not settings["pretrain"]:
        yield "`--rule backprop`, to see how much the rule costs"


def _other_size(run: StoredRun, how: str) -> str:
    return f"{how} `--hidden` neurons" + " in the run that this one started from" * bool(
        run.record["start_from"]
    )


def _bench_reasons(run: StoredRun, changed: int, rows: int) -> list[str]:
    misses = ", ".join(
        f"{error:.2g}% in layer {number}" for number, error in enumerate(run.activation_errors_percent(), 1)
    )
    reasons = [
        f"With the same weights, exact arithmetic gives another class for {changed:,} of the {rows:,} rows "
        f"of the last batch. Their activations miss by {misses} (rms, of the neurons' range)."
    ]
    result = run.record.get("result", {})
    if undelivered := result.get("undelivered"):
        reasons.append(f"The source had too little light for {undelivered:,} activations.")
    if past := result.get("sums_past_bias"):
        reasons.append(f"{past:,} sums passed the bias beam's amplitude, where the square law folds back.")
    return reasons
