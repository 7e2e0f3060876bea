"""Candidates in training: a solver for each fold, validation after each epoch, and the best."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from fvsvm.runtime.clock import NO_DEADLINE, Deadline
from fvsvm.runtime.errors import FvsvmError
from fvsvm.runtime.logging import log, progress_bar
from fvsvm.store.dataset import Splits
from fvsvm.svm.config import Candidate
from fvsvm.svm.losses import ClassCounts
from fvsvm.svm.weights import Weights
from fvsvm.training.plan import TrainingPlan
from fvsvm.training.solver import DIVERGED, Block, InitialWeights, Solver, make_solvers, validate
from fvsvm.training.spaces import Space
from fvsvm.training.stopping import FEW, Curve, Pruner, StoppingRule

_MIN_SHARE = 0.005  # of the errors that are left: the least gain for which a search waits
_BAR = "{l_bar}{bar}| {n:.1f}/{total} [{elapsed}<{remaining}, {rate_fmt}{postfix}]"


class Trial:
    """Trains candidates side by side, in one round or several.

    A round is ``start``, then ``run_epoch`` while there are ``epochs_left``, then ``finish``.
    Every epoch of fvsvm is this one: a search's, a refit's, an update's and ``partial_fit``'s.

    Args:
        title: The name of its progress bar.
        folds: Each trains weights of its own. Their validation sets are judged as one.
        epochs: A fixed number of them. Otherwise validation stops each candidate, if there is any.
        initial: The weights from which its one candidate starts, in place of ``sgd.start``.
        counts: The class counts for the loss, in place of those of the training sets.
        deadline: When it has passed, the epoch ends at the next block, and ``is_cut`` is set.

    Attributes:
        best: The leading candidate's weights at its best epoch, for each fold.
    """

    def __init__(
        self,
        title: str,
        plan: TrainingPlan,
        space: Space,
        folds: Sequence[Splits],
        *,
        epochs: int | None = None,
        initial: InitialWeights | None = None,
        counts: ClassCounts | None = None,
        deadline: Deadline = NO_DEADLINE,
    ) -> None:
        self._title, self.plan, self.space, self.folds = title, plan, space, folds
        self._initial, self._counts, self._deadline = initial, counts, deadline
        self._held_out = [fold.val for fold in folds if fold.val is not None]
        self.validates = bool(self._held_out)
        if self.validates:
            self._pooled = self._held_out[0].concat(*self._held_out[1:])
        held_out = sum(map(len, self._held_out))
        self.pruner = Pruner(self._stopping_rule(epochs, held_out), held_out)
        self.best: list[Weights] = []
        self.solvers: list[Solver] = []  # none between rounds
        self.epoch = 0  # of this round, that are done
        self.is_cut = False
        self._round_start = 0  # the number of this round's first curve

    def start(self, candidates: Sequence[Candidate]) -> None:
        """Begin a round with these candidates."""
        self._round_start, self.epoch = len(self.pruner.curves), 0
        self.pruner.curves += map(Curve, candidates)
        self._make_solvers()
        for fold, solver in enumerate(self.solvers):
            if self._initial:
                solver.warm_start(self._initial, fold)
            else:
                solver.start()

    def run_epoch(self) -> None:
        """Make one pass over every fold, and validate. Lightning calls the three parts itself."""
        self.begin_epoch()
        for fold, block in self.steps():
            self.step(fold, block)
        self.end_epoch()

    def begin_epoch(self) -> None:
        """Draw the order of the samples."""
        left = [self.pruner.rule.patience_left(each.values) for each in self._running()]
        is_alone = len(self.pruner.curves) == 1 and self.pruner.curves[0].candidate.takes_steps
        self._bar.expect(int(min(self.epoch + (left[0] if is_alone else 1), self.max_epochs)))
        for solver in self.solvers:
            solver.begin_epoch(self.epoch + (self._initial.epochs if self._initial else 0))

    def steps(self) -> list[tuple[int, Block]]:
        """Return the blocks of an epoch, each after the number of its fold."""
        return [(n, block) for n, solver in enumerate(self.solvers) for block in solver.blocks]

    def step(self, fold: int, block: Block) -> None:
        """Take the SGD steps of one block, and then check the deadline.

        Past it, a fold that has not begun still takes one block, since validation needs them all.
        """
        solver = self.solvers[fold]
        if self.is_cut and (self.epoch or block.visits.start):
            return
        solver.step(block)
        self._bar.advance(block.visits.stop - block.visits.start or 1)  # the closed form has none
        is_end = solver is self.solvers[-1] and block == solver.blocks[-1]
        if self._deadline.has_passed() and not (is_end and self.epoch + 1 == self.max_epochs):
            self.is_cut = True

    def end_epoch(self) -> dict[str, float]:
        """Validate, and retire the candidates that are done. Return the best one's metrics."""
        self.epoch += 1
        for solver in self.solvers if self.is_cut else ():
            solver.svm.snapshot()
        if not self.validates:
            return {}
        running, pruner = self._running(), self.pruner
        metrics, values = validate(self.plan, self.solvers, self._held_out, self._pooled)
        for number, curve in enumerate(running):
            objectives = metrics.get("train/objective")
            pruner.note(curve, values[number], None if objectives is None else objectives[number])
        if (leader := pruner.leader()) in running and leader.best_epoch == self.epoch:
            self.best = []  # frees them first
            self.best = [solver.result(running.index(leader)) for solver in self.solvers]
        for curve in running:
            pruner.retire(curve)
        going = [number for number, curve in enumerate(running) if not curve.ended]
        if 0 < len(going) < len(running):
            for solver in self.solvers:
                solver.svm.keep(going)
        top = int(np.argmax(values))
        best = {name: each[top] for name, each in metrics.items()}
        self._bar.show(values[top], best.get("train/objective"), len(running))
        return best

    def epochs_left(self) -> float:
        """Return the epochs that this round still makes, unless a candidate gains."""
        rule = self.pruner.rule
        patience = max((rule.patience_left(curve.values) for curve in self._running()), default=0)
        return 0 if self.is_cut else min(patience, rule.max_epochs - self.epoch)

    def finish(self) -> None:
        """End the round, and free its weights."""
        if not self.validates:
            self.best = [solver.space.fold(solver.svm.result) for solver in self.solvers]
        if (initial := self._initial) and initial.retained:
            for weights, before in zip(self.best, initial.weights, strict=False):
                weights.move_toward(before, initial.retained)
        self.solvers = []
        self._bar.close()

    def winner(self) -> Curve:
        """Return the curve of the best candidate, or refuse one that has diverged."""
        if not self.pruner.curves[0].values:
            raise FvsvmError(
                "A callback stopped training before its first validation: allow a pass."
            )
        if (leader := self.pruner.leader()).standing() < 0:
            raise FvsvmError(DIVERGED)
        return leader

    def state(self) -> dict[str, Any]:
        """Return all that the rest of the trial depends on, as tensors and plain values."""
        return {
            "curves": [vars(c) | {"candidate": tuple(c.candidate)} for c in self.pruner.curves],
            "round_start": self._round_start,
            "epoch": self.epoch,
            "is_cut": self.is_cut,
            "best": [weights.state_dict() for weights in self.best],
            "solvers": [solver.svm.progress() for solver in self.solvers],
        }

    def restore(self, state: dict[str, Any]) -> None:
        """Go on from a ``state``, whose tensors are taken out so that they are not held twice."""
        curves = (each | {"candidate": Candidate(*each["candidate"])} for each in state["curves"])
        self.pruner.curves = [Curve(**each) for each in curves]
        self._round_start, self.epoch = state["round_start"], state["epoch"]
        self.is_cut = state["is_cut"]
        for tensors in state.pop("best"):
            self.best.append(self.space.zero_weights(len(tensors["bias"])))
            self.best[-1].load_state_dict(tensors)
        if saved := state.pop("solvers"):
            log.info(f"Going on after pass {self.epoch}")
            self._make_solvers()
            for solver, each in zip(self.solvers, saved, strict=True):
                solver.svm.restore(each)

    @property
    def max_epochs(self) -> int:
        return self.pruner.rule.max_epochs

    def _running(self) -> list[Curve]:
        """Return the curves of the candidates in training, in the order of their rows of W."""
        return [curve for curve in self.pruner.curves[self._round_start :] if not curve.ended]

    def _make_solvers(self) -> None:
        candidates = [curve.candidate for curve in self.pruner.curves[self._round_start :]]
        self.solvers = make_solvers(self.plan, self.space, self.folds, candidates, self._counts)
        title = self._title if candidates[0].takes_steps else "Closed form"
        title += f" ({len(candidates)} candidates)" if len(candidates) > 1 else ""
        visits = sum(solver.blocks[-1].visits.stop for solver in self.solvers) or 1
        self._bar = _EpochBar(title, visits, self.epoch, self._deadline)

    def _stopping_rule(self, epochs: int | None, held_out: int) -> StoppingRule:
        sgd, patience = self.plan.sgd, self.plan.patience
        if epochs or not held_out:
            epochs = epochs or sgd.max_epochs
            return StoppingRule(max_epochs=epochs, first_epoch=epochs)
        first = sgd.first_epoch(patience, few_held_out=held_out < FEW / 2)
        if first > 1 and sgd.early_stopping and sgd.min_epochs == "auto":
            log.info(f"Few validation samples: training runs for at least {first} passes")
        share = _MIN_SHARE * (sgd.patience == "auto" and not sgd.min_delta)
        return StoppingRule(sgd.max_epochs, first, patience, sgd.min_delta, share)


class _EpochBar:
    """A progress bar that counts passes of so many ``visits``, from ``epoch`` on."""

    def __init__(self, title: str, visits: int, epoch: int, deadline: Deadline) -> None:
        self._visits, self._deadline = visits, deadline
        self._bar = progress_bar(title, "passes", total=epoch + 1)
        self._bar.n = self._bar.last_print_n = self._bar.initial = epoch
        self._bar.bar_format = _BAR

    def expect(self, epochs: int) -> None:
        """Count toward so many passes, or toward those that end in time at the measured pace."""
        bar = self._bar
        if self._deadline.is_set and not bar.disable:
            rate = (bar.n - bar.initial) / max(bar.format_dict["elapsed"], 1e-9)
            in_time = int(bar.n + rate * self._deadline.seconds_left())
            epochs = min(epochs, max(in_time, round(bar.n) + 1))
        bar.total = epochs

    def advance(self, visits: int) -> None:
        self._bar.update(min(visits / self._visits, self._bar.total - self._bar.n))

    def show(self, value: float, objective: float | None, running: int) -> None:
        """Show the best validation metric, its objective, and how many candidates are left."""
        notes = [f"val {value:.1%}"]
        if objective is not None:
            notes.append(f"objective {objective:.4g}")
        if running > 1:
            notes.append(f"{running} left")
        self._bar.set_postfix_str(", ".join(notes), refresh=False)

    def close(self) -> None:
        self._bar.total = math.ceil(round(self._bar.n, 3)) or None
        self._bar.close()
