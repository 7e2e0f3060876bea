"""The rule that stops a candidate and the rule that drops one. Both read the validation curves.

The search and Lightning's early stopping follow the same ``StoppingRule``.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from fvsvm.svm.config import Candidate

FEW = 1000  # validation samples, under which the best-looking pass or rival is often the luckiest
_DOUBT = 0.5  # standard errors, which is about the noise in a difference on the same samples


class StoppingRule(NamedTuple):
    """Stop after ``patience`` epochs without a gain that counts.

    A gain must exceed ``min_delta``, the paper's θ, and the share ``min_share`` of the errors that
    were left. The methods take the validation metric after each epoch so far.
    """

    max_epochs: int
    first_epoch: int = 1  # the earliest that may be chosen; patience counts from there
    patience: float = math.inf
    min_delta: float = 0.0
    min_share: float = 0.0

    def patience_left(self, values: Sequence[float]) -> float:
        """Return how many more epochs without a gain are allowed."""
        best, waited = -math.inf, 0
        for value in values[self.first_epoch - 1 :]:
            least = max(self.min_delta, self.min_share * (1 - max(best, 0)))
            best, waited = (value, 0) if value - least > best else (best, waited + 1)
        return self.patience - waited

    def prefers_last(self, values: Sequence[float], best_epoch: int) -> bool:
        """Return whether the last epoch is the best so far. A tie goes to it, for its margins."""
        return len(values) <= self.first_epoch or values[-1] >= values[best_epoch - 1]


@dataclass(eq=False)
class Curve:
    """A candidate's validation metric after each of its epochs."""

    candidate: Candidate
    values: list[float] = field(default_factory=list)
    objectives: list[float] = field(default_factory=list)
    best_epoch: int = 0
    ended: str | None = None  # "dropped", "patience", "diverged" or "closed form"

    def standing(self) -> float:
        """Return its value at its best epoch."""
        return self.values[self.best_epoch - 1]

    def record(self) -> dict[str, Any]:
        """Return it as plain values, for ``curves.json``."""
        curves = {"metric": self.values, "objective": self.objectives}
        return {
            **self.candidate.settings(),
            "epochs": self.best_epoch,
            "ended": self.ended,
            **{k: [v if math.isfinite(v) else None for v in curve] for k, curve in curves.items()},
        }


class Pruner:
    """Follows the curves of candidates on the same ``samples``, and ends those that trail."""

    def __init__(self, rule: StoppingRule, samples: int) -> None:
        self.rule, self._samples = rule, samples
        self.curves: list[Curve] = []

    def note(self, curve: Curve, value: float, objective: float | None = None) -> None:
        """Add an epoch. A ``value`` of minus infinity stands for scores that are not finite."""
        curve.values.append(value)
        if objective is not None:
            curve.objectives.append(objective)
        if self.rule.prefers_last(curve.values, curve.best_epoch):
            curve.best_epoch = len(curve.values)
        if value == -math.inf:
            curve.ended = "diverged"
        elif not curve.candidate.takes_steps:
            curve.ended = "closed form"

    def leader(self) -> Curve:
        """Return the best curve. Among few samples, a rival must beat SGD's best guess clearly.

        One that ended before any of its epochs could be chosen comes last.
        """
        guess = next((curve for curve in self.curves if curve.candidate.takes_steps), None)

        def merit(curve: Curve) -> tuple[bool, float, bool]:
            value, is_guess = curve.standing(), curve is guess
            value += self._noise(value) * (is_guess and self._samples < FEW)
            is_early = curve.best_epoch < self.rule.first_epoch and curve.candidate.takes_steps
            return not (is_early and curve.ended), value, is_guess

        return max((curve for curve in self.curves if curve.values), key=merit)

    def retire(self, curve: Curve) -> None:
        """End a candidate that has run out of patience, or has no hope."""
        if not curve.ended and self.rule.patience_left(curve.values) <= 0:
            curve.ended = "patience"
        if not curve.ended and self._is_hopeless(curve):
            curve.ended = "dropped"

    def _is_hopeless(self, curve: Curve) -> bool:
        """Return True if its accuracy, extrapolated from its latter half, trails the leader's.

        It has half of its patience to show that pace, and two epochs at least.
        """
        values, leader = curve.values, self.leader()
        if curve is leader or len(values) < max(self.rule.patience / 2, 2):
            return False
        best, earlier = max(values), max(values[: len(values) // 2])
        return 2 * best - earlier + self._noise(best) < leader.standing()

    def _noise(self, value: float) -> float:
        """Return the difference in accuracy that chance explains."""
        value = min(max(value, 0), 1)
        return _DOUBT * math.sqrt(value * (1 - value) / self._samples)
