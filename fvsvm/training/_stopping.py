"""The stopping rule, which the search and Lightning's early stopping both follow."""

import math
from collections.abc import Sequence
from typing import NamedTuple


class StoppingRule(NamedTuple):
    """Stop after ``patience`` epochs without a gain of more than ``min_delta``: the paper's θ.

    Its methods take the validation metric after each epoch so far.
    """

    max_epochs: int
    first_epoch: int = 1  # the earliest that may be chosen; patience counts from there
    patience: float = math.inf
    min_delta: float = 0.0

    def patience_left(self, values: Sequence[float]) -> float:
        best, waited = -math.inf, 0
        for value in values[self.first_epoch - 1 :]:
            best, waited = (value, 0) if value - self.min_delta > best else (best, waited + 1)
        return self.patience - waited

    def prefers_last(self, values: Sequence[float], best_epoch: int) -> bool:
        """Whether the last epoch replaces the best so far. Among equals its margins are widest."""
        return len(values) <= self.first_epoch or values[-1] >= values[best_epoch - 1]
