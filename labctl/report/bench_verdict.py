"""What limits a bench, from its calibration's figures. Independent errors are taken to add in quadrature."""

from collections.abc import Iterator, Mapping
from typing import Any

from labctl.report.document import Verdict

Figures = Mapping[str, Any]

CLEARLY = 1.4
"""The ratio of two errors from which one is named as the cause."""
LOW_PANEL_CONTRAST = 60.0
LOW_VALVE_CONTRAST = 5.0
HIGH_LEAKAGE_PERCENT = 3.0
HIGH_SUPERPOSITION_PERCENT = 1.5
HIGH_HYSTERESIS_PERCENT = 1.0


def _rest(whole: float, part: float) -> float:
    return float(max(whole**2 - part**2, 0.0) ** 0.5)


def bench_verdict(figures: Figures, valve_misfit_percent: float, coherent: bool) -> Verdict:
    verdict = _largest_error(figures, valve_misfit_percent)
    reasons = list(verdict.reasons)
    for stage, where in ((figures, ""), (figures.get("second_stage", {}), " in the second stage")):
        if flaws := list(_flaws(stage, coherent, stage is figures and verdict.limit == "hysteresis")):
            reasons.append(f"Also poor{where}: {'; '.join(flaws)}.")
    return Verdict(verdict.limit, verdict.headline, reasons)


def _largest_error(figures: Figures, valve_misfit_percent: float) -> Verdict:
    product, valve = figures.get("product_error_percent"), figures.get("host_sums_valve_error_percent")
    if product is None and valve is None:
        if "optics" in figures:
            return Verdict("unknown", "This calibration was never checked on fresh patterns.", [])
        return _valve_alone(figures["valve"], valve_misfit_percent)
    if valve is None:
        return _sums(figures, [])
    total = figures["valve_error_percent"]
    if product is None:
        return _valve(figures, [f"Neurons miss their nominal curve by {total:.2g}% rms of their range."])
    sums = _rest(total, valve)
    budget = [
        f"At fan-in {figures['fan_in']} neurons miss their nominal curve by {total:.2g}% rms of their range: "
        f"{sums:.2g}% comes from measuring the sums, and {valve:.2g}% from writing and reading the valve. "
        f"At fan-in {figures['wide_fan_in']} they miss by {figures['wide_valve_error_percent']:.2g}%."
    ]
    second = figures.get("second_stage_valve_error_percent", 0.0)
    if second > total:
        reason = f"The second stage's neurons miss by {second:.2g}%, given what the first valve showed."
        return Verdict("second-stage", "This bench is limited by its second stage.", [*budget, reason])
    if sums <= valve:
        return _valve(figures, budget)
    verdict = _sums(figures, budget)
    remedy = (
        "Subtraction compensation magnifies any error of a sum. `--sums host` avoids that, "
        f"and leaves {valve:.2g}%."
    )
    return Verdict(verdict.limit, verdict.headline, [*verdict.reasons, remedy])


def _sums(figures: Figures, reasons: list[str]) -> Verdict:
    product, noise = figures["product_error_percent"], figures["noise_floor_percent"]
    steady = _rest(product, noise)
    split = (
        f"The product error is {product:.2f}%: {min(noise, product):.2f}% changes from frame to frame, "
        f"and {steady:.2f}% repeats."
    )
    if 1 / CLEARLY < steady / max(noise, 1e-12) < CLEARLY:
        headline = "This bench is limited by its measured sums, through noise and repeating errors alike."
        return Verdict("sums", headline, [*reasons, split])
    if noise >= steady:
        advice = "Calibrating again will not help: try wider spots, deeper camera wells or a steadier source."
        return Verdict(
            "noise", "This bench is limited by noise in the measured sums.", [*reasons, f"{split} {advice}"]
        )
    advice = "Check focus and registration with `labctl align`, try a larger cell_px, and calibrate again."
    headline = "This bench is limited by errors in the sums that calibration does not remove."
    return Verdict("systematic", headline, [*reasons, f"{split} {advice}"])


def _valve(figures: Figures, reasons: list[str]) -> Verdict:
    # The fitted curve lies midway between the two sweeps, so hysteresis costs up to half of its gap.
    gap, error = figures["valve"]["hysteresis_percent"], figures["host_sums_valve_error_percent"]
    if gap / 2 > error / 2**0.5:
        return Verdict(
            "hysteresis", "This bench is limited by the valve's hysteresis.", [*reasons, _gap_text(gap)]
        )
    advice = (
        f"Hysteresis, at {gap:.2g}%, is not the main cause. Look to the light that the panels deliver, "
        "and to the valve camera's noise."
    )
    return Verdict("valve", "This bench is limited by writing and reading the valve.", [*reasons, advice])


def _gap_text(gap_percent: float) -> str:
    return (
        f"The rising and the falling curve differ by up to {gap_percent:.2g}% of the span. "
        "`labctl calibrate drive` shows whether another drive has less."
    )


def _valve_alone(valve: Figures, misfit_percent: float) -> Verdict:
    gap = valve["hysteresis_percent"]
    reasons = [
        f"Readings scatter about the fitted curve by {misfit_percent:.2g}% rms of the span, and the two "
        f"sweeps differ by up to {gap:.2g}%. With no panels, nothing can be said of products."
    ]
    if gap > max(
        HIGH_HYSTERESIS_PERCENT, 4 * misfit_percent
    ):  # scatter alone opens a gap of a few times itself
        return Verdict("hysteresis", "This valve is limited by its hysteresis.", reasons)
    return Verdict("noise", "This valve's curve is limited by the scatter of its readings.", reasons)


def _flaws(stage: Figures, coherent: bool, hysteresis_is_named: bool) -> Iterator[str]:
    if optics := stage.get("optics"):
        for role, contrast in optics["contrast"].items():
            if contrast < LOW_PANEL_CONTRAST:
                yield f"the {role.replace('_', ' ')}'s contrast is {contrast:.0f}:1 (check its polarisers)"
        if optics["leakage_percent"] > HIGH_LEAKAGE_PERCENT:
            yield f"{optics['leakage_percent']:.1f}% of a spot lands on each neighbour (check the focus)"
        if abs(error := optics["superposition_error_percent"]) > HIGH_SUPERPOSITION_PERCENT and not coherent:
            yield f"intensities fail to add by {abs(error):.1f}% (the light may be partly coherent)"
        if optics["whole_period_exposures"]:
            yield f"the panels ripple by {optics['ripple_percent']:.1f}%, which lengthens exposures"
        if lost := optics["lenslets"] - optics["usable_lenslets"]:
            yield f"{lost} of {optics['lenslets']} lenslets are unusable, which costs frames"
    if valve := stage.get("valve"):
        if valve["hysteresis_percent"] > HIGH_HYSTERESIS_PERCENT and not hysteresis_is_named:
            yield f"the valve's hysteresis is {valve['hysteresis_percent']:.1f}%"
        if valve["contrast"] < LOW_VALVE_CONTRAST:
            yield f"the valve's contrast is {valve['contrast']:.1f}:1 (try `labctl calibrate drive`)"
        if valve["recovery_s"]:
            yield f"the valve takes {valve['recovery_s']:g} s to recover from overexposure"
