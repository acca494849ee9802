"""A check of two frames, which repairs what has drifted and stops a bench that has moved."""

import numpy as np

from labctl_calibration.painter import Block
from labctl_calibration.shooting import BenchMoved, measure_sums, measure_valve
from labctl_calibration.stage import Stage
from labctl_calibration.tolerances import Tolerances
from labctl_calibration.valve_curves import THRESHOLD_SUM
from labctl_drivers.arrays import rms

FAN_IN = 16
WORTH_REPAIR = 0.012
LARGEST_REPAIR = 1.25
REPAIR_FRAMES = 4
HEADROOM = 1.4


def unlock(stage: Stage) -> None:
    """After a pause the sources may be anywhere: expose as if they were bright, and learn them."""
    stage.drift.locked = []
    if stage.design.has_sum_camera:
        stage.drift.write_gain = HEADROOM


def check(stage: Stage, tolerances: Tolerances) -> None:
    if stage.design.has_sum_camera:
        _check_sums(stage, tolerances)
    if stage.design.has_valve:
        _check_valve(stage, tolerances)


def _product_error(stage: Stage) -> float:
    rng = np.random.default_rng(stage.drift.shots)
    weights, inputs = rng.random((2, len(stage.slots), min(FAN_IN, stage.painter.fan_in)))
    if stage.design.copied:
        inputs[:] = 1
    exact = (weights * inputs).sum(axis=1)
    return rms(measure_sums(stage, Block(weights, inputs)) - exact) / float(exact.max())


def _check_sums(stage: Stage, tolerances: Tolerances) -> None:
    error = _product_error(stage)
    if error > WORTH_REPAIR:
        even = Block.even(len(stage.slots))
        gains = stage.drift.gains_of(len(stage.known.cells.usable))
        gains[stage.slots] *= np.mean([measure_sums(stage, even) for _ in range(REPAIR_FRAMES)], axis=0)
        if gains.min() < 1 / LARGEST_REPAIR or gains.max() > LARGEST_REPAIR:
            raise BenchMoved(
                f"its lenslets pass from {gains.min():.0%} to {gains.max():.0%} of the light they did"
            )
        stage.drift.lenslet_gains = gains.tolist()
        error = _product_error(stage)
    if 100 * error > tolerances.max_product_error_percent:
        raise BenchMoved(f"its product error is {error:.1%}")


def _check_valve(stage: Stage, tolerances: Tolerances) -> None:
    """Spots at threshold give the valve's sensitivity; dark ones, an inverting valve's read beam."""
    curves, drift = stage.known.valve.curves, stage.drift
    at_threshold = np.arange(len(stage.slots)) % 2 == 0
    sums = np.where(at_threshold, THRESHOLD_SUM, 0.3)
    for _ in range(3):
        outputs, expected = measure_valve(stage, sums), np.interp(sums, curves.sums, curves.nominal)
        if curves.inverting:
            raw = [
                (curves.offset[stage.slots] + curves.gain[stage.slots] * y)[~at_threshold]
                for y in (outputs, expected)
            ]
            drift.read_gain *= float(np.median(raw[0] / raw[1]))
        ratio = (
            float(np.interp(np.median(outputs[at_threshold]), curves.nominal, curves.sums)) / THRESHOLD_SUM
        )
        if abs(ratio - 1) > WORTH_REPAIR + curves.hysteresis:
            drift.valve_gain *= float(np.clip(ratio, 0.5, 2))
        error = rms(outputs - expected) / float(np.ptp(curves.nominal))
        if 100 * error <= tolerances.max_valve_error_percent and 0.5 < drift.valve_gain < 2:
            return
    raise BenchMoved(f"its valve error is {error:.1%}")
