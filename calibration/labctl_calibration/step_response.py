"""How the light answers a step, measured with one exposure for each delay."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import least_squares

from labctl_drivers.arrays import Floats
from labctl_drivers.rig import Rig, Scene

DELAYS = 12


def measure_steps(
    rig: Rig, scenes: tuple[Scene, Scene], read: Callable[[Scene], float], longest_s: float
) -> Floats:
    """Rows of a delay and the reading after a step to each scene. The last row is settled."""
    rows = []
    read(replace(scenes[1], settle_s=longest_s))
    for delay_s in [*np.geomspace(longest_s / 25, 0.6 * longest_s, DELAYS), 2 * longest_s]:
        row = [delay_s]
        for scene in scenes:
            rig.wait()
            row.append(read(replace(scene, settle_s=float(delay_s))))
            rig.hold(longest_s)
        rows.append(row)
    return np.array(rows)


@dataclass(frozen=True)
class StepResponse:
    delays_s: Floats
    left: Floats
    """The share of the step that has yet to happen."""

    def time_to(self, left: float) -> float:
        return float(np.interp(-left, -np.minimum.accumulate(self.left), self.delays_s))

    def exponential(self, largest: float = 2.0) -> tuple[float, float]:
        """The latency and time constant that fit the points at or below `largest`, and the one before."""
        first = max(int(np.argmax(self.left <= largest)) - 1, 0)
        delays_s, left = self.delays_s[first:], self.left[first:]

        def misfit(guess: Floats) -> Floats:
            return np.asarray(np.exp(-np.maximum(delays_s - guess[0], 0) / guess[1]) - left)

        start_s = self.time_to(0.8)
        guess = [0.9 * start_s, max(self.time_to(0.3) - start_s, 1e-3)]
        latency_s, constant_s = least_squares(
            misfit, guess, bounds=([0, 1e-4], np.inf), loss="soft_l1", f_scale=0.01
        ).x
        return float(latency_s), float(constant_s)

    def settle_s(self, tolerance: float) -> float:
        """The tail, extended below the noise as an exponential."""
        latency_s, constant_s = self.exponential(largest=0.3)
        return max(latency_s - constant_s * float(np.log(tolerance)), self.time_to(0.02))


def step_responses(rows: Floats) -> tuple[StepResponse, StepResponse]:
    delays_s, first, second = rows.T
    span = first[-1] - second[-1]
    return StepResponse(delays_s, (first[-1] - first) / span), StepResponse(
        delays_s, (second - second[-1]) / span
    )
