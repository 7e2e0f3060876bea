"""Early stopping, and the pruning of candidates that trail: both read the validation curves.

The search and Lightning's early stopping follow the same ``StoppingRule``.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from fvsvm.svm.config import Candidate

_GRACE = 4  # epochs before a candidate can be dropped, or a tenth of the patience if that is more
_BRIEF_GRACE = 2
SOON = 3  # epochs, within which a candidate that is at its best may have steps that are too long
_DOUBT = 2  # standard errors by which it must trail
_SLOWEST = 4  # a candidate is allowed to take up to this many times as long as a rival


class StoppingRule(NamedTuple):
    """Stop after ``patience`` epochs without a gain of more than ``min_delta``: the paper's θ.

    Its methods take the validation metric after each epoch so far.
    """

    max_epochs: int
    first_epoch: int = 1  # the earliest that may be chosen; patience counts from there
    patience: float = math.inf
    min_delta: float = 0.0

    def patience_left(self, values: Sequence[float]) -> float:
        """Return how many more epochs without a gain are allowed."""
        best, waited = -math.inf, 0
        for value in values[self.first_epoch - 1 :]:
            best, waited = (value, 0) if value - self.min_delta > best else (best, waited + 1)
        return self.patience - waited

    def prefers_last(self, values: Sequence[float], best_epoch: int) -> bool:
        """Return whether the last epoch is the best so far. A tie goes to it, for its margins."""
        return len(values) <= self.first_epoch or values[-1] >= values[best_epoch - 1]


@dataclass(eq=False)
class Curve:
    """A candidate's validation metric after each of its epochs."""

    candidate: Candidate
    values: list[float] = field(default_factory=list)  # the metric after each epoch
    objectives: list[float] = field(default_factory=list)
    standings: list[float] = field(default_factory=list)  # after each, the value at `best_epoch`
    best_epoch: int = 0
    ended: str | None = None  # "dropped", "patience" or "diverged"

    def standing(self, epochs: float = math.inf) -> float:
        """Return its best value within so many epochs."""
        return self.standings[max(int(min(epochs, len(self.standings))), 1) - 1]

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
    """Holds the curves of candidates that share ``samples`` to validate on, and ends poor ones.

    The first, which is the best guess, has a ``head_start`` of so many standard errors.
    """

    def __init__(
        self,
        rule: StoppingRule,
        samples: int,
        head_start: float = 0,
        *,
        is_brief: bool = False,
        is_quick: bool = False,
    ) -> None:
        self.rule, self._samples, self._head_start = rule, samples, head_start
        self._is_brief, self._is_quick = is_brief or is_quick, is_quick
        self._grace = max(_BRIEF_GRACE if self._is_brief else _GRACE, rule.patience / 10)
        self.curves: list[Curve] = []

    def note(self, curve: Curve, value: float, objective: float | None = None) -> None:
        """Add an epoch. A ``value`` of minus infinity stands for scores that are not finite."""
        curve.values.append(value)
        if objective is not None:
            curve.objectives.append(objective)
        if self.rule.prefers_last(curve.values, curve.best_epoch):
            curve.best_epoch = len(curve.values)
        curve.standings.append(curve.values[curve.best_epoch - 1])
        if value == -math.inf:
            curve.ended = "diverged"

    def leader(self) -> Curve:
        """Return the best curve, or the first of several.

        Those that have reached an epoch that may be chosen come first, then those still running.
        """

        def merit(curve: Curve) -> tuple[bool, bool, float]:
            value = curve.standing()
            if curve is self.curves[0]:
                value += self._head_start * self._error(value)
            is_eligible = curve.best_epoch >= self.rule.first_epoch
            return value > -math.inf and is_eligible, is_eligible or not curve.ended, value

        return max((curve for curve in self.curves if curve.values), key=merit)

    def retire(self, curve: Curve) -> None:
        """End a candidate that has run out of patience, or has no hope."""
        if not curve.ended and self.rule.patience_left(curve.values) <= 0:
            curve.ended = "patience"
        if not curve.ended and self._is_hopeless(curve) and curve is not self.leader():
            curve.ended = "dropped"

    def settled_early(self, curve: Curve, epochs: int) -> bool:
        """Return whether a curve came within a standard error of its best in so many epochs."""
        return max(curve.values[:epochs]) >= curve.standing() - self._error(curve.standing())

    def sure_epochs(self, running: list[Curve], epochs: int) -> int:
        """Return the epochs that a round is sure to make after these, for its progress bar."""
        most = self.rule.max_epochs - epochs
        left = [min(self.rule.patience_left(curve.values), most) for curve in running]
        if len(running) < len(self.curves) and self.leader() not in running:
            return math.ceil(min(max(self._grace - epochs, 1), max(left)))
        return math.ceil(max(min(left), 1))

    def _is_hopeless(self, curve: Curve) -> bool:
        """Return True if the extrapolated accuracy trails a rival's by two standard errors.

        The extrapolation adds what the latter half of the curve gained.

        Accuracy follows η times the epochs, so a rival with larger steps is taken at an earlier
        epoch. Under the decaying schedule, λ sets the pace.
        """
        epochs, own = len(curve.values), curve.standing()
        if epochs < self._grace:
            return False
        if self._is_brief and self._is_outrun(curve):
            return True
        hope = own + max(own - curve.standing(epochs / 2), 0) + _DOUBT * self._error(own)
        mine = curve.candidate
        for rival in self.curves:
            if rival.values and rival.ended != "dropped" and rival.standing() > hope:
                theirs, pace = rival.candidate, 1.0
                if mine.loss != theirs.loss:
                    pass  # their steps do not compare
                elif mine.decaying and theirs.decaying:
                    pace = mine.weight_decay / theirs.weight_decay
                elif not mine.decaying and not theirs.decaying:
                    pace = mine.eta / theirs.eta
                if rival.standing(epochs * min(max(pace, 1 / _SLOWEST), 1)) > hope:
                    return True
        return False

    def _is_outrun(self, curve: Curve) -> bool:
        """Return True if it has had twice the leader's epochs, or lacks the lead it should have.

        Longer steps lead at first, and so do more negatives, which must also repay their cost.
        """
        leader, epochs = self.leader(), len(curve.values)
        mine, theirs = curve.candidate, leader.candidate
        lead = curve.standing() - leader.standing(epochs)
        if mine.loss != theirs.loss:
            return lead < -self._error(curve.standing()) / 2 or epochs >= len(leader.values)
        if mine.eta > theirs.eta and curve.standing(1) > leader.standing(1) and lead < 0:
            return True
        if self._is_quick and mine.eta < theirs.eta and not self.settled_early(leader, SOON):
            # Shorter steps repay their passes only where the leader's overshoot.
            return curve.standing() <= leader.standing() + self._error(leader.standing())
        costs_more = mine.eta == theirs.eta and (mine.beta or 0) > (theirs.beta or 0)
        if costs_more and lead < self._error(curve.standing()):
            return True
        return epochs >= 2 * len(leader.values)

    def _error(self, value: float) -> float:
        """Return the standard error of an accuracy."""
        value = min(max(value, 0), 1)
        return math.sqrt(value * (1 - value) / self._samples)
