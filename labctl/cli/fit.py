"""`labctl fit`: fit a response curve that was measured elsewhere."""

import csv
import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from labctl.cli.common import JsonOption, emit, note

if TYPE_CHECKING:
    from labctl.tables import Curves
    from labctl_calibration.fitting.response import Response

_COLUMN = "a name, or a number from 1. For several neurons, a list with commas."


def fit(
    file: Annotated[
        Path, typer.Argument(metavar="FILE", help="Text in columns, xlsx, npy, npz, mat or HDF5.")
    ],
    x: Annotated[str | None, typer.Option("--x", metavar="COLUMN", help=f"The input: {_COLUMN}")] = None,
    y: Annotated[str | None, typer.Option("--y", metavar="COLUMN", help=f"The output: {_COLUMN}")] = None,
    at: Annotated[str, typer.Option("--at", metavar="X,X,...", help="Give the fit at these x.")] = "",
    out: Annotated[
        Path | None, typer.Option("--out", metavar="CSV", help="Write the usable branch as a new table.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Fit a measured response curve, and find its usable monotonic branch."""
    from labctl.tables import read_curve_file
    from labctl_calibration.fitting.response import fit_response
    from labctl_drivers.errors import Refusal

    try:
        points = [float(part) for part in at.split(",") if part.strip()]
    except ValueError as error:
        raise Refusal(f"--at takes numbers with commas between them, such as 0.5,1,2, not {at!r}") from error
    if out and out.exists():
        raise Refusal(f"{out} exists already. Give --out a new name.")
    curves = read_curve_file(file, x, y)
    note("\n".join(curves.notes))
    try:
        response = fit_response(curves.x, curves.y)
    except Refusal as error:
        raise Refusal(f"{file}: {error}") from error
    result = _summary(curves, response)
    low, high = result["measured"]
    if outside := [point for point in points if not low <= point <= high]:
        raise Refusal(f"--at {outside[0]:g} lies outside the measured range of x, {low:g} to {high:g}")
    values = response.alone(points)
    result |= {"at": points, "values": (values[:, 0] if response.single else values).tolist()}
    lines = _describe(result)
    lines += [f"At {p:g}: {' '.join(f'{v:.6g}' for v in row)}" for p, row in zip(points, values, strict=True)]
    if out:
        _write_table(out, curves, response)
        result["file"] = str(out)
        lines.append(f"Wrote {out}.")
    emit(result, "\n".join(lines), as_json)


def _summary(curves: Curves, response: Response) -> dict[str, Any]:
    import numpy as np

    low, high = response.branch
    ends = response.alone(response.branch)
    live = [not curve.flat for curve in response.curves]
    errors = [100 * c.noise / np.ptp(c(np.linspace(*c.span, 1000))) for c in response.curves if not c.flat]
    return {
        "branch": list(response.branch),
        "rising": bool(np.median((ends[1] - ends[0])[live]) > 0),
        "measured": [float(np.nanmin(curves.x)), float(np.nanmax(curves.x))],
        "neurons": len(response.curves),
        "branches": response.branches.tolist(),
        "flat": [name for name, alive in zip(curves.y_names, live, strict=True) if not alive],
        "extrapolated": sum(bool(start > low or stop < high) for start, stop in response.measured),
        "leakage": response.leakage is not None,
        "residual_percent": float(np.median(errors)),
        "outliers": sum(int(curve.outliers.sum()) for curve in response.curves),
        "gaps": int(np.isnan(curves.x.T + curves.y.T).sum()),
    }


def _describe(result: dict[str, Any]) -> list[str]:
    low, high = result["branch"]
    digits = 4 - math.floor(math.log10(high - low))
    lines = [
        f"Usable branch: {'rising' if result['rising'] else 'falling'} "
        f"from x = {round(low, digits):.10g} to {round(high, digits):.10g}.",
        f"Residual {result['residual_percent']:.2f}% of the output range (rms, on the fitted rows). "
        f"Left out: {result['outliers']} outliers and {result['gaps']} gaps.",
    ]
    if result["neurons"] > 1:
        how = "with the leakage between them" if result["leakage"] else "one by one"
        lines.insert(0, f"{result['neurons']} neurons, fitted {how}. The figures are medians over them.")
    if result["extrapolated"]:
        lines.append(
            f"{result['extrapolated']} neurons were measured over part of the branch, and go straight on."
        )
    if result["flat"]:
        lines.append(f"Flat: {', '.join(result['flat'])}.")
    return lines


def _write_table(path: Path, curves: Curves, response: Response) -> None:
    from labctl.tables.spreadsheets import never_a_formula

    x, y = response.sample()
    names = map(never_a_formula, (curves.x_name, *curves.y_names))
    with path.open("x", encoding="utf-8", newline="") as stream:
        writer = csv.writer(stream)
        writer.writerow(names)
        writer.writerows([point, *row] for point, row in zip(x.tolist(), y.tolist(), strict=True))


commands = [fit]
