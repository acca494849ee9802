"""What a run does when the user does not say: batches, budget and validation. docs/rules.md gives the reasons."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from labctl.learning.neurons import SquareLaw
from labctl.learning.rules import check_rule


@dataclass(frozen=True)
class Plan:
    batch_size: int
    in_flight: int
    """Batches on the bench at once: 1, or the number of layers."""
    epochs: int
    """The budget when the user gives none."""
    validations: int = 8
    """The most times that the validation rows are scored, at even intervals, the last at the very end."""
    validation_share: float = 0.05
    """The largest share of the budget that those scorings may take."""
    patience: int = 4
    """Stop after this many scorings in a row that are `clearly_worse` than the best (never under a frame budget)."""

    def validation_count(self, budget_frames: int, frames_per_validation: int) -> int:
        """How many scorings to make. It is 0 where the budget is too small for a comparison."""
        affordable = int(self.validation_share * budget_frames / max(frames_per_validation, 1))
        return min(self.validations, affordable) if affordable >= 2 and frames_per_validation else 0


def clearly_worse(wrong_rows: int, best_wrong_rows: int) -> bool:
    """Whether a scoring is worse than the best by more than chance. If not, the later weights are kept."""
    return wrong_rows - best_wrong_rows > max(2.0, math.sqrt(wrong_rows + best_wrong_rows))


def square_law_for(rule: str) -> SquareLaw:
    """The neuron of the coherent bench."""
    return SquareLaw(alpha=0.25, bias=8.0) if rule == "local" else SquareLaw(alpha=1.0, bias=2.0)


def plan(rule: str, sizes: Sequence[int], train_rows: int, lenslets: int) -> Plan:
    """The defaults for a network of `sizes` (inputs first). `lenslets` is 0 for one pattern a frame."""
    check_rule(rule, sizes)
    neurons = sum(sizes[1:])
    if lenslets == 0:
        return Plan(4, 1, max(1, round(800 / train_rows)))
    frames_per_phase = math.ceil(8 * neurons / lenslets)
    batch_size = 1 if rule == "local" else min(train_rows, frames_per_phase * lenslets // neurons)
    steps = {"local": 2500, "local-dither": 440}.get(rule, 220) * (1 if train_rows < 500 else 10)
    return Plan(batch_size, len(sizes) - 1, math.ceil(steps * batch_size / train_rows))
