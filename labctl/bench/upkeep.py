"""Keeping a stage true: frames of known answer repair what has drifted, and retire what has failed."""

import logging
from collections.abc import Callable, Sequence

from labctl.bench import checks
from labctl.bench.acquisition import BenchMoved, FrameFailed
from labctl.bench.repairs import retire
from labctl.bench.stage import WorkingStage
from labctl.bench.sum_survey import survey_sums
from labctl.bench.valve_survey import survey_valve

HEADROOM = 1.4
MOST_REPEATS = 8
LENIENT_FRAMES = 4000

log = logging.getLogger("labctl.bench")


def unlock(stage: WorkingStage) -> None:
    """After a pause the sources may be anywhere: expose as if they were bright, and learn them."""
    stage.drift.locked = []
    if stage.devices.sum_camera:
        stage.drift.write_gain = HEADROOM


def check(stage: WorkingStage, thorough: bool = False) -> bool:
    """A frame for each camera, and more if they show a need. Say whether a neuron was repaired or retired."""
    changed = bool(stage.devices.sum_camera) and survey_sums(stage, thorough)
    return (stage.calibration.has("valve") and survey_valve(stage, thorough)) or changed


def surviving[T](stages: Sequence[WorkingStage], survey: Callable[[], bool], work: Callable[[], T]) -> T:
    """Do the work. If a frame fails for good, `survey` the bench and do the work again.

    A bench that then looks healthy may have met a passing fault; next, a pattern that is hard on its optics;
    and last, a fault of a few cells that only this pattern shows.
    """
    fruitless = 0
    for _ in range(MOST_REPEATS):
        try:
            return work()
        except FrameFailed as failure:
            evidence, stage = failure.evidence, stages[0]
            log.info("looking the bench over, because %s", evidence)
            fruitless = 0 if survey() else fruitless + 1
            if fruitless == 2:
                for each in stages:
                    each.drift.lenient_until = each.drift.planned + LENIENT_FRAMES
            elif fruitless > 2:
                if not isinstance(failure.bad, checks.WrongNumbers):
                    raise
                retire(stage, failure.bad.neurons, evidence)
    raise BenchMoved(evidence)
