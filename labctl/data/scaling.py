"""Maps raw features to the 0..1 that a panel can show."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from labctl_drivers.arrays import Floats
from labctl_drivers.errors import Refusal


@dataclass(frozen=True, eq=False)
class Scaling:
    low: Floats
    high: Floats
    fill: Floats  # what stands in for a gap: the training median

    @classmethod
    def fit(cls, train_features: ArrayLike) -> "Scaling":
        """Learn each feature's range and median. Give it the training rows only."""
        features = np.asarray(train_features)
        low, high, fill = np.zeros((3, features.shape[1]))
        for index, column in enumerate(features.T):
            known = column[np.isfinite(column)].astype(float)
            if known.size:
                low[index], high[index], fill[index] = known.min(), known.max(), np.median(known)
        return cls(low, high, fill)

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
    def from_dict(cls, stored: Mapping[str, Any]) -> "Scaling":
        return cls(*(np.array(stored[key], dtype=float) for key in ("low", "high", "fill")))
