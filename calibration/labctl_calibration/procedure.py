"""The order of the steps, which of them a bench needs, and running them."""

import importlib
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from labctl_calibration.cascade import Backlight
from labctl_calibration.design import Design
from labctl_calibration.desk import Desk
from labctl_calibration.results import StageCalibration
from labctl_calibration.stage import Stage
from labctl_calibration.tolerances import Tolerances
from labctl_drivers.errors import Refusal
from labctl_drivers.rig import Rig


@dataclass(frozen=True)
class Step:
    name: str
    applies: Callable[[Design], bool]
    outdates: tuple[str, ...] = ()
    """Later steps that must be measured again after this one."""

    def measure(self, desk: Desk) -> None:
        desk.known.raw[self.name] = importlib.import_module(f"{__package__}.steps.{self.name}").measure(desk)

    def fit(self, known: StageCalibration) -> None:
        module = importlib.import_module(f"{__package__}.steps.{self.name}")
        setattr(known, self.name, module.fit(known.raw[self.name], known))


def _has_panels(design: Design) -> bool:
    return design.has_panels


STEPS = (
    Step("dark", lambda design: True),
    Step("spots", _has_panels, ("meter", "geometry")),
    Step("meter", lambda design: design.has_panels and not design.has_sum_camera, ("geometry",)),
    Step("warmup", _has_panels),
    Step("cameras", _has_panels),
    Step("timing", _has_panels),
    Step("geometry", _has_panels, ("power", "leakage", "cells")),
    Step("power", _has_panels),
    Step("leakage", _has_panels),
    Step("cells", _has_panels, ("grey", "bias", "valve")),
    Step("grey", _has_panels),
    Step("bias", lambda design: design.coherent),
    Step("drive", lambda design: design.has_valve, ("valve",)),
    Step("valve", lambda design: design.has_valve),
)
ONLY_ON_REQUEST = "drive"

Progress = Callable[[str], None]


def check_steps(names: Collection[str], design: Design, rig: Rig) -> None:
    offered = [step.name for step in STEPS if step.applies(design)]
    offered = [name for name in offered if name != ONLY_ON_REQUEST or design.roles.valve in rig]
    if unknown := [name for name in names if name not in offered]:
        raise Refusal(
            f"this bench has no calibration step '{unknown[0]}'; its steps are {', '.join(offered)}"
        )


def calibrate(
    rig: Rig,
    stages: Sequence[StageCalibration],
    names: Collection[str],
    tolerances: Tolerances,
    progress: Progress,
) -> None:
    """Measure the named steps (or all) and any that are missing or outdated. Fit the others again."""
    backlight = None
    for known in stages:
        desk = Desk(rig, known, tolerances, backlight)
        steps = [step for step in STEPS if step.applies(known.design)]
        due = {
            step.name
            for step in steps
            if step.name != ONLY_ON_REQUEST and not (names and step.name in known.raw)
        }
        due |= set(names)
        if ONLY_ON_REQUEST in known.raw:  # its choice holds for the steps before it too
            next(step for step in STEPS if step.name == ONLY_ON_REQUEST).fit(known)
        for step in steps:
            if step.name in due:
                progress(f"{step.name}, second stage" if known.design.copied else step.name)
                if step.name != "dark":
                    desk.light_up(warm=step.name not in ("spots", "meter", "warmup") and "warmup" not in due)
                elif known.design.has_valve:
                    desk.drive_valve()
                step.measure(desk)
                due |= set(step.outdates)
            if step.name in known.raw:
                step.fit(known)
        if known is not stages[-1]:
            backlight = Backlight(Stage(rig, known))


def refit(known: StageCalibration) -> StageCalibration:
    """Fit a stage again from its raw measurements, with no bench."""
    fresh = StageCalibration(known.design, known.raw)
    for step in STEPS:
        if step.name in known.raw:
            step.fit(fresh)
    return fresh
