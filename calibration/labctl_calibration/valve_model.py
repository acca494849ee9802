"""What a calibrated valve does."""

import numpy as np

from labctl_drivers.arrays import Floats

THRESHOLD_SUM = 2.75
THRESHOLD_SHARE = 0.468


def threshold_of(light: Floats, output: Floats) -> float:
    share = np.maximum.accumulate((output - output[0]) / (output[-1] - output[0]))
    return float(np.interp(THRESHOLD_SHARE, share, light))
