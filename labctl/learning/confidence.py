"""How far a figure from a finite number of rows can be trusted."""

import math

import numpy as np

from labctl_drivers.arrays import Floats

Z_95 = 1.96


def error_interval_percent(error_percent: float, rows: int) -> tuple[float, float]:
    """Wilson's 95% interval for an error on independent rows. It holds for few, and for none wrong."""
    wrong = rows * error_percent / 100
    centre, total = wrong + Z_95**2 / 2, rows + Z_95**2
    half = Z_95 * math.sqrt(wrong * (rows - wrong) / rows + Z_95**2 / 4)
    return 100 * (centre - half) / total if wrong else 0.0, min(100 * (centre + half) / total, 100.0)


def clearly_lower(losses: Floats, earlier_losses: Floats) -> bool:
    """Whether the same rows have a lower mean loss than before, by more than chance would give."""
    gains = earlier_losses - losses
    return bool(np.mean(gains) > Z_95 * np.std(gains) / math.sqrt(max(len(gains) - 1, 1)))
