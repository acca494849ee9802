"""Maps raw features to the 0..1 that a panel can show."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from labctl_drivers.arrays import Flags, Floats
from labctl_drivers.errors import Refusal

WILD_SPANS = 10  # an empty stretch this many times the range of the rest sets wild values apart
WILD_SHARE = 0.1


def _tame_range(ordered: Floats) -> tuple[float, float]:
    """The range without a few wild values, which would press all the others into one grey level."""
    tail = int(WILD_SHARE * len(ordered))
    core = ordered[tail : len(ordered) - tail]
    if np.count_nonzero(np.diff(core)) < 10:  # flags and sparse counts have no range to judge by
        return ordered[0], ordered[-1]
    below, above = ordered[tail::-1], ordered[len(ordered) - tail - 1 :]
    low_jumps = np.flatnonzero(-np.diff(below) > WILD_SPANS * (core[-1] - below[:-1]))
    high_jumps = np.flatnonzero(np.diff(above) > WILD_SPANS * (above[:-1] - core[0]))
    return below[low_jumps.min(initial=tail)], above[high_jumps.min(initial=tail)]


@dataclass(frozen=True, eq=False)
class Scaling:
    """Maps each feature's training range to 0..1.

    Attributes
    ----------
    low, high : ndarray of shape (features,)
        The values that become 0 and 1, in the features' own units.
    fill : ndarray of shape (features,)
        What stands in for a gap: the training median.
    """

    low: Floats
    high: Floats
    fill: Floats

    @classmethod
    def fit(cls, train_features: ArrayLike) -> Scaling:
        """Learn each feature's range and median from the training rows, of shape (rows, features)."""
        features = np.asarray(train_features)
        low, high, fill = np.zeros((3, features.shape[1]))
        for index, column in enumerate(features.T):
            known = np.sort(column[np.isfinite(column)].astype(float))
            if known.size:
                low[index], high[index] = _tame_range(known)
                fill[index] = (known[(known.size - 1) // 2] + known[known.size // 2]) / 2
        return cls(low, high, fill)

    def outside(self, features: Floats) -> Flags:
        """Which values of (rows, features) `apply` would clip."""
        return (features < self.low) | (features > self.high)

    def apply(self, features: ArrayLike) -> Floats:
        """Fill gaps and scale. Values beyond the training range are clipped; a constant feature is 0."""
        scaled = np.array(features, dtype=float)
        if scaled.ndim != 2 or scaled.shape[1] != len(self.low):
            raise Refusal(f"expected rows of {len(self.low)} features, but got the shape {scaled.shape}")
        np.copyto(scaled, self.fill, where=np.isnan(scaled))
        np.clip(scaled, self.low, self.high, out=scaled)
        scaled -= self.low
        scaled /= np.where(self.high > self.low, self.high - self.low, 1.0)
        return scaled

    def to_dict(self) -> dict[str, list[float]]:
        return {"low": self.low.tolist(), "high": self.high.tolist(), "fill": self.fill.tolist()}

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Scaling:
        return cls(*(np.array(stored[key], dtype=float) for key in ("low", "high", "fill")))
