"""`labctl sweep`."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from labctl.cli.common import BenchSeedOption, JsonOption, emit, note
from labctl.cli.data_options import (
    DataArgument,
    GreyOption,
    IgnoreOption,
    KeepOption,
    LabelOption,
    SideOption,
    TestOption,
    ValidationOption,
)


def sweep(
    data: DataArgument,
    settings: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="KEY=V,V,…",
            help="A training setting (rule=local,backprop), a key of the bench file "
            "(simulation.panels.contrast=30,100), seed=0..4, noise_seed, bench_seed or bench. "
            "One value fixes it.",
        ),
    ] = None,
    bench: Annotated[
        str | None, Option(metavar="B", help="A preset or a simulated bench file.  [default: sim]")
    ] = None,
    bench_seed: BenchSeedOption = None,
    label: LabelOption = None,
    ignore: IgnoreOption = None,
    keep: KeepOption = None,
    validation: ValidationOption = None,
    test: TestOption = None,
    side: SideOption = None,
    grey: GreyOption = False,
    start_from: Annotated[
        Path | None, Option("--from", metavar="DIR", help="Fine-tune this finished run at every point.")
    ] = None,
    pretrain: Annotated[
        bool, Option("--pretrain", help="At every point, train on a model of its bench first.")
    ] = False,
    workers: Annotated[int | None, Option(help="Local worker processes.  [default: one a core]")] = None,
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="A Dask scheduler, in place of the local cluster.")
    ] = None,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="The sweep's folder.  [default: one in sweeps/]")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Train on simulated benches at every combination of settings. The same command resumes."""
    from labctl.cli.display import showing
    from labctl.runs.problem import DATA_OPTIONS
    from labctl.sweep import run_sweep
    from labctl.sweep.axes import parse_axes

    given = locals()
    axes = parse_axes(settings or ())
    axes += [(key, [given[key]]) for key in ("bench", "bench_seed") if given[key] is not None]
    axes += [("pretrain", [True])] * pretrain
    options = {name: given.get(name) for name in DATA_OPTIONS}
    with showing():
        result = run_sweep(
            data,
            axes,
            out=out,
            start_from=start_from,
            workers=workers,
            scheduler=scheduler,
            say=note,
            **options,
        )
    emit(result, _text(result), as_json)


def _cell(key: str, value: Any) -> str:
    if value is None:
        return "-"
    if key == "frames":
        return f"{value:,.0f}"
    is_score = key in ("test_error_percent", "train_error_percent", "deviation")
    return f"{value:.1f}" if is_score else f"{value:.2f}" if key.endswith("error_percent") else str(value)


def _text(result: dict[str, Any]) -> str:
    from labctl.sweep.pooling import HEADINGS

    summary = result["summary"]
    keys = [
        key for key in summary[0] if key not in ("failed", "deviation") or any(row[key] for row in summary)
    ]
    cells = [
        [HEADINGS.get(key, key) for key in keys],
        *([_cell(key, row[key]) for key in keys] for row in summary),
    ]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join(
        [
            *("  ".join(map(str.rjust, row, widths, strict=True)) for row in cells),
            *result["cautions"],
            "All figures are simulated.",
            f"Table: {result['table']}",
            f"Plot: {result['plot']}, and beside it as PDF and SVG",
        ]
    )


commands = [sweep]
