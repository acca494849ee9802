"""`labctl report`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from labctl.cli.common import BenchSeedOption, JsonOption, emit


def report(
    source: Annotated[
        Path | None, typer.Argument(metavar="[DIR]", help="A run folder, or a calibration file.")
    ] = None,
    bench: Annotated[
        str | None, Option(metavar="B", help="Take this bench's newest stored calibration.")
    ] = None,
    bench_seed: BenchSeedOption = None,
    out: Annotated[
        Path | None,
        Option(metavar="FILE", help="A new .html file, or a folder.  [default: the run folder, or this one]"),
    ] = None,
    figures: Annotated[str, Option(metavar="KIND[,KIND…]", help="pdf, svg, png, or none.")] = "pdf,svg",
    as_json: JsonOption = False,
) -> None:
    """Write one HTML page on a run or a calibration, with a verdict, and its figures for a paper."""
    from labctl.bench.finding import find_calibration
    from labctl.report.writing import write_report
    from labctl_drivers.errors import Refusal

    if bool(source) == bool(bench):
        raise Refusal("name one thing to report on: a run folder, a calibration file, or a --bench")
    formats = [kind for kind in figures.lower().replace(",", " ").split() if kind != "none"]
    result = write_report(source or find_calibration(None, bench, bench_seed), out, formats)
    lines = [
        verdict["headline"] + " (simulated)" * result["simulated"] for verdict in result["verdicts"].values()
    ]
    lines.append(f"Wrote {result['file']}")
    lines += [f"Figures in {Path(file).parent}" for file in result["figures"][:1]]
    emit(result, "\n".join(lines), as_json)


commands = [report]
