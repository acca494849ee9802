"""Arrays as all four packages use them. Images are (rows, columns) and points are (y, x)."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Flags = NDArray[np.bool_]


def rms(values: Floats) -> float:
    return float(np.sqrt(np.mean(values**2)))
