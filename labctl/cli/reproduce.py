"""`labctl reproduce`: run a paper's experiments, and print the results beside the paper's."""

import itertools
import textwrap
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from labctl.cli.common import JsonOption, emit, note

_FIGURE_SUFFIXES = (".png", ".svg", ".pdf")


class Paper(StrEnum):
    ALL_POSITIVE = "all-positive"
    LOCAL_RULE = "local-rule"


def reproduce(
    paper: Annotated[Paper, typer.Argument(metavar="PAPER", help="all-positive or local-rule.")],
    seed: Annotated[int, typer.Option("--seed", min=0, help="Draw other runs.")] = 0,
    figure: Annotated[
        Path | None,
        typer.Option(
            "--figure",
            metavar="FILE",
            help="A new PNG, SVG or PDF file for local-rule's Figure 3.  [default: square-law.png]",
        ),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Run a paper's experiments in exact arithmetic, and print the results beside the paper's."""
    from labctl.reproduce.rows import table
    from labctl_drivers.errors import Refusal

    if paper is Paper.LOCAL_RULE:
        result = _local_rule(seed, _figure_path(figure))
        columns = {
            "multiplications_per_epoch": "products/epoch",
            "hidden_signal_multiplications_per_epoch": "for the rule",
            "sums_past_bias": "|s| > b",
        }
    elif figure:
        raise Refusal("Only local-rule draws a figure. Leave out --figure.")
    else:
        result, columns = _all_positive(seed), {}

    lines = [
        table(result["rows"], columns),
        "",
        "Mean +/- standard deviation over runs. Left open by the paper:",
    ]
    lines += [textwrap.fill(f"- {choice}", 100, subsequent_indent="  ") for choice in result["choices"]]
    if "figure" in result:
        lines += ["", f"Figure 3 is in {result['figure']}."]
    if result.get("skipped"):
        lines += ["", *(f"Not run: {name}: {reason}" for name, reason in result["skipped"].items())]
    emit({"seed": seed, **result}, "\n".join(lines), as_json)


def _all_positive(seed: int) -> dict[str, Any]:
    from labctl.reproduce import all_positive
    from labctl_drivers.errors import Refusal

    rows, skipped = [], {}
    for name in all_positive.BENCHMARKS:
        try:
            datasets = all_positive.load_runs(name, seed)
        except Refusal as error:
            skipped[name] = str(error)
            note(f"Skipping {name}: {error}")
            continue
        for variant in all_positive.VARIANTS:
            note(f"Training {name}, {variant}")
            rows.append(all_positive.reproduce(name, variant, datasets, seed))
    return {"rows": rows, "choices": all_positive.CHOICES, "skipped": skipped}


def _local_rule(seed: int, figure: Path) -> dict[str, Any]:
    from labctl.learning.neurons import SquareLaw
    from labctl.reproduce import local_rule
    from labctl.reproduce.figure import draw_square_law

    draw_square_law(figure, SquareLaw(alpha=1.0, bias=2.0))
    train, test = local_rule.load_runs(seed)
    rows = []
    for experiment in local_rule.EXPERIMENTS:
        note(f"Training {experiment.benchmark}, {experiment.rule}")
        rows.append(local_rule.reproduce(experiment, train, test, seed))
    return {"rows": rows, "choices": local_rule.CHOICES, "figure": str(figure)}


def _figure_path(given: Path | None) -> Path:
    from labctl_drivers.errors import Refusal

    if given is None:
        names = itertools.chain(["square-law.png"], (f"square-law-{n}.png" for n in itertools.count(2)))
        return next(path for path in map(Path, names) if not path.exists())
    if given.suffix.lower() not in _FIGURE_SUFFIXES:
        raise Refusal(
            f"--figure takes a name that ends in one of {', '.join(_FIGURE_SUFFIXES)}, not {given}."
        )
    if given.exists():
        raise Refusal(f"{given} exists already. Give --figure a new name.")
    if not given.parent.is_dir():
        raise Refusal(f"There is no folder {given.parent} for --figure. Make it first.")
    return given


commands = [reproduce]
