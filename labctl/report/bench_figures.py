"""The figures of one calibrated stage."""

from collections.abc import Iterator

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from labctl.report.document import Plot
from labctl.report.drawing import BLUE, GREY, ORANGE, panels
from labctl.report.history import thinned
from labctl_calibration.results import StageCalibration
from labctl_calibration.summary import light_unit
from labctl_calibration.valve_curves import THRESHOLD_SUM
from labctl_drivers.arrays import Flags, Floats

MOST_CURVES = 200
MOST_DOTS = 700


def stage_plots(known: StageCalibration) -> Iterator[Plot]:
    suffix = "-2" * known.design.copied
    for step, name, draw in (
        ("valve", "valve", _valve),
        ("drive", "drive", _drive),
        ("grey", "grey", _grey),
        ("cells", "gains", _gains),
    ):
        if known.has(step):
            yield draw(name + suffix, known)


def _valve(name: str, known: StageCalibration) -> Plot:
    valve, curves, raw = known.valve, known.valve.curves, known.raw["valve"]
    (factor, unit), used = light_unit(known), np.flatnonzero(curves.usable)
    up, down = (
        valve.leakage.unmix(raw[way][:, valve.spots] * (valve.spots >= 0))[:, used] for way in ("up", "down")
    )
    sweeps = (
        ("light rising", BLUE, "-", raw["light"][:, used], up),
        ("light falling", ORANGE, "--", raw.get("light_down", raw["light"])[:, used], down),
    )
    figure, (measured, corrected) = panels(2)
    top = float(np.median(np.maximum(up[0], up[-1])))
    shown, is_alone = thinned(np.arange(len(used)), MOST_CURVES), len(used) == 1
    if not is_alone:
        alpha = float(np.clip(25 / len(shown), 0.15, 0.6))
        measured.plot(
            factor * raw["light"][:, used[shown]], up[:, shown] / top, color=GREY, lw=0.5, alpha=alpha
        )
    for label, colour, dashes, light, outputs in sweeps:
        median = factor * np.median(light, axis=1), np.median(outputs, axis=1) / top
        measured.plot(*median, dashes, marker="o" * is_alone, color=colour, label=label)
        sums = light / curves.light_per_sum[used]
        activations = (outputs - curves.offset[used]) / curves.gain[used]
        dots = thinned(np.column_stack([sums.ravel(), activations.ravel()]), MOST_DOTS)
        corrected.plot(*dots.T, "o", color=colour, ms=3.5 if is_alone else 2, mew=0, alpha=0.7)
    corrected.plot(curves.sums, curves.nominal, color="black", linewidth=0.8, label="nominal curve")
    title = "Valve curve" if is_alone else f"Valve curves of {len(used)} spots"
    measured.set(title=title, xlabel=f"write light ({unit})", ylabel="relative output", ylim=(0, None))
    corrected.set(title="As calibrated", xlabel="sum s", ylabel="activation", ylim=(0, None))
    measured.legend()
    corrected.legend(loc="lower right")
    spread = "" if is_alone else " Grey lines are single spots, and coloured ones their median."
    return Plot(
        name,
        figure,
        f"Left: the valve's output as measured.{spread} Right: the same readings, once each spot's own "
        "threshold, gain and offset are taken out.",
    )


def _drive(name: str, known: StageCalibration) -> Plot:
    drive, raw, (factor, unit) = known.drive, known.raw["drive"], light_unit(known)
    best_vrms, best_hz = drive.drive_vrms[drive.best], drive.drive_hz[drive.best]
    figure, (curves, *maps) = panels(4, height_inches=2.3)
    outputs = np.median(raw["up"] + raw["down"], axis=2)
    rows = np.flatnonzero(drive.drive_hz == best_hz)
    for row, colour in zip(rows, colormaps["viridis"](np.linspace(0, 0.9, len(rows))), strict=True):
        label = f"{drive.drive_vrms[row]:g} V"
        curves.plot(factor * raw["light"], outputs[row] / outputs.max(), color=colour, label=label)
    curves.set(title=f"Curves at {best_hz:g} Hz", xlabel=f"write light ({unit})", ylabel="relative output")
    curves.legend(fontsize=7, ncols=2, handlelength=1, columnspacing=1)
    for axes, title, label, values in zip(
        maps,
        ("Span", "Threshold", "Contrast"),
        ("share of the widest", unit.replace(" through", "\nthrough"), "bright over dark"),
        (drive.span / drive.span.max(), factor * drive.threshold, drive.contrast),
        strict=True,
    ):
        for hz in np.unique(drive.drive_hz):
            at_hz = drive.drive_hz == hz
            axes.plot(drive.drive_vrms[at_hz], values[at_hz], "o-", label=f"{hz:g} Hz")
        axes.plot(best_vrms, values[drive.best], "o", ms=9, mfc="none", color="black", label="chosen")
        axes.set(title=title, xlabel="drive (V RMS)", ylabel=label, ylim=(0, 1.1 * values.max()))
    maps[0].legend(fontsize=7)
    return Plot(
        name, figure, f"The sweep of the valve's drive, which chose {best_vrms:g} V RMS at {best_hz:g} Hz."
    )


def _grey(name: str, known: StageCalibration) -> Plot:
    figure, all_axes = panels(len(known.grey.curves), height_inches=2.2)
    for axes, (role, curve) in zip(all_axes, known.grey.curves.items(), strict=True):
        panel = known.spots.panels[role]
        ends = int(curve.argmin()) if known.design.coherent else panel.dark, panel.bright
        axes.axvspan(min(ends), max(ends), color=BLUE, alpha=0.07, linewidth=0)
        axes.plot(curve)
        axes.set(
            title=role.replace("_", " ").capitalize(),
            xlabel="grey level",
            ylabel="amplitude" if known.design.coherent else "transmission",
            xlim=(0, 255),
        )
    return Plot(
        name,
        figure,
        "Grey curves, from each panel's dark level to its bright one. The shaded levels are used.",
    )


def _gains(name: str, known: StageCalibration) -> Plot:
    cells, design = known.cells, known.design
    each = np.full(cells.gains.shape, np.nan)
    each[:, cells.live] = cells.gains[:, cells.live] / cells.gains[:, cells.live].mean(axis=1, keepdims=True)
    maps: list[tuple[str, Floats, Flags]] = [
        ("Light through each lenslet", cells.gains.sum(axis=1)[:, None, None], cells.usable),
        (
            "Gain of each cell, within its lenslet",
            each.reshape(-1, design.cell_rows, design.cell_columns),
            cells.usable,
        ),
    ]
    if known.has("valve"):
        curves = known.valve.curves
        maps += [
            (
                "Threshold of each valve spot",
                THRESHOLD_SUM * curves.light_per_sum[:, None, None],
                curves.usable,
            ),
            ("Output of each valve spot", curves.gain[:, None, None], curves.usable),
        ]
    figure, all_axes = panels(len(maps), height_inches=2.6)
    for axes, (title, tiles, usable) in zip(all_axes, maps, strict=True):
        _draw_map(axes, known, tiles / np.nanmedian(tiles[usable]), usable)
        axes.set_title(title)
    return Plot(
        name,
        figure,
        "Gain maps, relative to their median. Calibration divides all of these out. "
        "Grey places are unusable or, on the valve, hold the references.",
    )


def _draw_map(axes: Axes, known: StageCalibration, tiles: Floats, usable: Flags) -> None:
    grid, (height, width) = known.geometry.grid, tiles.shape[1:]
    rows, columns = np.maximum(grid.max(axis=0) + 1, (known.design.rows, known.design.columns))
    image = np.full((rows, columns, height, width), np.nan)
    image[tuple(grid[usable].T)] = tiles[usable]
    least, most = np.nanpercentile(image, [0.5, 99.5])
    drawn = axes.imshow(
        image.swapaxes(1, 2).reshape(rows * height, columns * width),
        cmap=colormaps["viridis"].with_extremes(bad="#d5dae0"),
        vmin=least,
        vmax=most,
        extent=(0.5, columns + 0.5, rows + 0.5, 0.5),
        interpolation="none",
        aspect="auto",
    )
    axes.figure.colorbar(drawn, ax=axes, shrink=0.8).outline.set_visible(False)
    axes.set(xlabel="lenslet column", ylabel="lenslet row")
    axes.spines[:].set_visible(False)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(6, integer=True))
