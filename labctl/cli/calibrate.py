"""`labctl calibrate` and `labctl twin`."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from labctl.cli.common import BenchOption, BenchSeedOption, JsonOption, emit
from labctl.cli.display import duration, showing

STEPS = "dark, spots, meter, warmup, cameras, timing, geometry, power, leakage, cells, grey, bias, valve; or drive"


def calibrate(
    steps: Annotated[
        list[str] | None, typer.Argument(metavar="[STEP]...", help=f"Only these: {STEPS}.")
    ] = None,
    bench: BenchOption = "sim",
    bench_seed: BenchSeedOption = None,
    csv: Annotated[
        Path | None, Option(metavar="FILE", help="Write the valve curves to a new CSV file.")
    ] = None,
    refit: Annotated[
        Path | None, Option(metavar="FILE", help="Fit a stored calibration again, with no bench.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Measure a bench, check the result on fresh patterns, and store it."""
    from labctl.bench import open_bench
    from labctl.bench.calibrating import refit_calibration
    from labctl_calibration import store
    from labctl_calibration.summary import export_valve_curves
    from labctl_drivers.errors import Refusal

    if csv and (csv.exists() or not csv.parent.is_dir()):
        raise Refusal(f"{csv} exists already, or its folder does not: choose another name")
    if refit:
        calibration = refit_calibration(refit)
        file, figures, simulated = (
            calibration.file,
            calibration.about["figures"],
            calibration.about["simulated"],
        )
    else:
        with showing() as display, open_bench(bench, bench_seed) as opened:
            summary = opened.calibrate(
                [step.lower() for step in steps or ()], force=True, progress=display.calibrating
            )
        file, figures, simulated = summary.file, summary.figures, opened.file.simulated
    if csv and file:
        export_valve_curves(store.load(file).stages, csv)
    result = {**figures, "simulated": simulated, "file": file and str(file)}
    emit(result, _text(result), as_json)


def twin(
    calibration: Annotated[Path | None, typer.Argument(help="A calibration file or a run folder.")] = None,
    bench: Annotated[
        str | None, Option(metavar="B", help="Take this bench's newest stored calibration.")
    ] = None,
    bench_seed: BenchSeedOption = None,
    out: Annotated[Path, Option("--out", "--write", metavar="FILE", help="The new bench file.")] = Path(
        "twin.toml"
    ),
    as_json: JsonOption = False,
) -> None:
    """Write a simulated bench file that copies a calibrated bench."""
    from labctl.bench.finding import find_calibration
    from labctl.twin import twin_toml
    from labctl_drivers.errors import Refusal

    if out.exists():
        raise Refusal(f"{out} exists already: choose another --out")
    found = find_calibration(calibration, bench, bench_seed)
    out.write_text(twin_toml(found), encoding="utf-8")
    emit(
        {"file": str(out), "calibration": str(found.file)}, f"Wrote {out}. Use it with --bench {out}", as_json
    )


def _text(result: dict[str, Any]) -> str:
    if not result["file"]:
        return "The ideal bench is exact, and needs no calibration."
    kind = " (simulated)" if result["simulated"] else ""
    lines = [
        f"Calibrated in {result['frames']:,} frames, {duration(result['bench_seconds'])} of bench time{kind}."
    ]
    for stage in filter(None, (result, result.get("second_stage"))):
        lines += ["Second stage:"] * (stage is not result)
        lines += _optics_lines(stage["optics"]) if "optics" in stage else []
        lines += _valve_lines(stage["valve"]) if "valve" in stage else []
    if result["product_error_percent"] is not None:
        lines.append(
            "Product error: {product_error_percent:.2f}% at fan-in {fan_in} (noise floor {noise_floor_percent:.2f}%), "
            "{wide_product_error_percent:.2f}% at {wide_fan_in} (noise floor {wide_noise_floor_percent:.2f}%)".format(
                **result
            )
        )
    if result["valve_error_percent"] is not None:
        line = "Valve error: {host_sums_valve_error_percent:.2f}% with host sums"
        if "wide_valve_error_percent" in result:
            line += "; with optical sums {valve_error_percent:.2f}% at fan-in {fan_in}, {wide_valve_error_percent:.2f}% at {wide_fan_in}"
        if "second_stage_valve_error_percent" in result:
            line += "; second stage {second_stage_valve_error_percent:.2f}%"
        lines.append(line.format(**result))
    return "\n".join([*lines, f"Stored in {result['file']}"])


def _optics_lines(optics: dict[str, Any]) -> list[str]:
    contrast = "".join(f"; {role} contrast {value:.0f}:1" for role, value in optics["contrast"].items())
    timing = "Panels: latency {latency_s:.3f} s, rise {rise_s:.3f} s, fall {fall_s:.3f} s; a frame waits {settle_s:.2f} s"
    return [
        "Lenslets: {usable_lenslets} of {lenslets} usable, {cells} cells each, leakage {leakage_percent:.1f}%".format(
            **optics
        ),
        timing.format(**optics) + contrast,
        *["The panels ripple, so exposures are whole refresh periods."] * optics["whole_period_exposures"],
    ]


def _valve_lines(valve: dict[str, Any]) -> list[str]:
    drive = " at {drive_vrms:g} V RMS and {drive_hz:g} Hz" * bool(valve["drive_vrms"])
    drive += (
        " (the best of {drives_tried})" * bool(valve["drives_tried"]) + ", inverting" * valve["inverting"]
    )
    lines = [
        "Valve" + drive + ": threshold {threshold:.3g} {light_unit}, gain {gain:.3g} of full output per unit",
        "  dark level {dark_level:.3f}, contrast {contrast:.0f}:1, hysteresis {hysteresis_percent:.1f}%",
        *[
            "  spread between spots: threshold {threshold_spread_percent:.0f}%, output {output_spread_percent:.0f}%"
        ]
        * bool(valve["threshold_spread_percent"]),
        *["  rise {rise_s:.3f} s, decay {decay_s:.3f} s, recovery from overexposure {recovery_s:g} s"]
        * bool(valve["settle_s"]),
    ]
    return [line.format(**valve) for line in lines]


commands = [calibrate, twin]
