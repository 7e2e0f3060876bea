"""MERGED: Candidates in training: a solver for each fold, validation after each epoch, and the best.

A trial's progress: its bar, its part in the run's forecast, and its deadline.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from fvsvm.evaluation.metrics import MetricAccumulator
from fvsvm.evaluation.names import PRECISIONS
from fvsvm.runtime.clock import Stage
from fvsvm.runtime.errors import FvsvmError
from fvsvm.runtime.logging import log, progress_bar
from fvsvm.store.dataset import Splits
from fvsvm.svm.config import Candidate
from fvsvm.svm.weights import Weights
from fvsvm.training.plan import TrainingPlan
from fvsvm.training.pruning import Curve, Pruner, StoppingRule
from fvsvm.training.solver import DIVERGED, Block, InitialWeights, Solver
from fvsvm.training.spaces import Space, measured_once

_BAR = "{l_bar}{bar}| {n:.1f}/{total} [{elapsed}<{remaining}, {rate_fmt}{postfix}]"


def is_time_up(stage: Stage) -> bool:
    return stage.deadline < math.inf and measured_once(lambda: stage.time_to_deadline() <= 0)


class Pacer:
    """The stage's unit is a candidate's visit to a sample. The trials to come make ``later``."""

    def __init__(self, title: str, stage: Stage, later: float = 0) -> None:
        self._title, self._stage, self._later = title, stage, later

    def begin(self, candidates: int, visits: int, epoch: int, loss: str | None = None) -> None:
        """A round whose passes make so many ``visits``, after this ``epoch``."""
        title = self._title + (f" {loss}" if loss else "")
        title += f" ({candidates} candidates)" if candidates > 1 else ""
        self._bar, self._visits = progress_bar(title, "passes", total=epoch + 1), visits
        self._bar.n = self._bar.last_print_n = self._bar.initial = epoch
        self._bar.bar_format, self._has_begun = _BAR, False

    def expect(self, sure: int, likely: float, candidates: int) -> None:
        """The bar counts toward the ``sure`` passes. The candidates have ``likely`` left."""
        self._bar.total = sure
        if self._stage.deadline < math.inf:
            each = self._stage.pace() * self._visits * candidates
            in_time = self._bar.n + self._stage.time_to_deadline() / each if each else 0
            self._bar.total = min(sure, max(int(in_time), round(self._bar.n) + 1))
        self._stage.units = likely * self._visits + self._later

    def advance(self, visits: int, candidates: int) -> bool:
        """Return whether the time is up."""
        self._bar.update(min(visits / self._visits, self._bar.total - self._bar.n))
        if self._has_begun:
            self._stage.advance(visits * candidates)
        else:  # the first block has waited for kernels to load
            self._stage.begin()
            self._has_begun = True
        return is_time_up(self._stage)

    def show(self, value: float, objective: float | None, running: int) -> None:
        notes = [f"val {value:.1%}"]
        if objective is not None:
            notes.append(f"objective {objective:.4g}")
        if running > 1:
            notes.append(f"{running} left")
        self._bar.set_postfix_str(", ".join(notes), refresh=False)

    def end(self) -> None:
        self._stage.units = self._later
        self._bar.total = math.ceil(round(self._bar.n, 3)) or None
        self._bar.close()


# Under so many validation samples, a rival must beat the best guess by so many standard errors.
# Folds ask for more, since the weights that had the luck are not the ones that are kept.
_FEW, _FEW_IN_FOLDS = (500, 0.5), (2000, 1.0)


class Trial:
    """Trains candidates side by side, in one round or several.

    A round is ``start``, then ``run_epoch`` while there are ``epochs_left``, then ``finish``.
    Validation pools the folds. With ``epochs``, or with nothing to validate on, nothing stops
    early. ``best`` holds the leader's weights at its best epoch, one set for each fold.
    With an ``origin``, its one candidate does not start from zero.
    """

    def __init__(
        self,
        pacer: Pacer,
        method: TrainingPlan,
        space: Space,
        folds: Sequence[Splits],
        epochs: int | None = None,
        origin: InitialWeights | None = None,
    ) -> None:
        self._pacer, self.method, self.space, self.folds = pacer, method, space, folds
        self._origin = origin
        self._held_out = [fold.val for fold in folds if fold.val is not None]
        self.validates = bool(self._held_out)
        if self.validates:
            self._pooled = self._held_out[0].concat(*self._held_out[1:])
        self.race = self._race(epochs)
        self.best: list[Weights] = []
        self.solvers: list[Solver] = []  # none between rounds
        self.epoch = 0  # of this round, that are done
        self.is_cut = False  # whether the time ran out, which ends an epoch where it is
        self._round_start = 0  # the number of this round's first curve

    def start(self, candidates: Sequence[Candidate]) -> None:
        self._round_start, self.epoch = len(self.race.curves), 0
        self.race.curves += map(Curve, candidates)
        self._make_solvers()

    def run_epoch(self) -> None:
        self.begin_epoch()
        for fold, block in self.steps():
            self.step(fold, block)
        self.end_epoch()

    def begin_epoch(self) -> None:
        sure, likely = self.race.epochs_left(self._running(), self.epoch)
        self._pacer.expect(self.epoch + math.ceil(sure), likely, len(self._running()))
        for solver in self.solvers:
            solver.begin_epoch(self.epoch + (self._origin.epochs if self._origin else 0))

    def steps(self) -> list[tuple[int, Block]]:
        """Those of every epoch, each after the number of its fold."""
        return [(n, block) for n, solver in enumerate(self.solvers) for block in solver.blocks]

    def step(self, fold: int, block: Block) -> None:
        if self.is_cut:
            return
        self.solvers[fold].step(block)
        visits = block.visits.stop - block.visits.start
        if not self._pacer.advance(visits, len(self.solvers[fold].svm.candidates)):
            return
        is_last_fold = fold == len(self.folds) - 1
        ends_epoch = is_last_fold and block == self.solvers[fold].blocks[-1]
        # Validation needs every fold to have begun, and a last epoch that is whole was not cut.
        has_begun = self.epoch > 0 or is_last_fold
        is_whole = ends_epoch and self.epoch + 1 == self.race.rule.max_epochs
        if has_begun and not is_whole:
            self.is_cut = True
            for solver in self.solvers:
                solver.svm.snapshot()

    def end_epoch(self) -> dict[str, float]:
        """Validate, and retire the candidates that are done. Return the best one's metrics."""
        self.epoch += 1
        if not self.validates:
            return {}
        running, race = self._running(), self.race
        metrics, values = self.space.fitting(self._validate)
        for number, curve in enumerate(running):
            objectives = metrics.get("train/objective")
            race.note(curve, values[number], None if objectives is None else objectives[number])
        if (leader := race.leader()) in running and leader.best_epoch == self.epoch:
            self._keep_weights(running.index(leader))
        for curve in running:
            race.retire(curve)
        going = [number for number, curve in enumerate(running) if not curve.ended]
        if 0 < len(going) < len(running):
            for solver in self.solvers:
                solver.svm.keep(going)
        top = int(np.argmax(values))
        best = {name: each[top] for name, each in metrics.items()}
        self._pacer.show(values[top], best.get("train/objective"), len(running))
        return best

    def epochs_left(self) -> float:
        """In this round, unless a candidate gains."""
        rule = self.race.rule
        patience = max((rule.patience_left(curve.values) for curve in self._running()), default=0)
        return 0 if self.is_cut else min(patience, rule.max_epochs - self.epoch)

    def finish(self) -> None:
        """End the round, and free its weights."""
        if not self.validates:
            self.best = [solver.space.fold(solver.svm.result) for solver in self.solvers]
        self.solvers = []
        self._pacer.end()

    def winner(self) -> Curve:
        if not self.race.curves[0].values:
            raise FvsvmError(
                "A callback stopped training before its first validation: allow a pass."
            )
        if (leader := self.race.leader()).standing() < 0:
            raise FvsvmError(DIVERGED)
        return leader

    def origin(self) -> InitialWeights:
        epochs, before = self.winner().best_epoch, self._origin or InitialWeights([], 0, 0)
        return InitialWeights(
            self.best, before.epochs + epochs, before.steps + epochs * self._epoch_steps
        )

    def chosen_epochs(self) -> int:
        """The winner's, with as many as the steps of the trial's origin come to."""
        return math.ceil(self.origin().steps / self._epoch_steps)

    @property
    def _epoch_steps(self) -> int:
        return math.ceil(len(self.folds[0].train) / self.method.batch_size)

    def state(self) -> dict[str, Any]:
        """All that the rest of the trial depends on, as tensors and plain values."""
        return {
            "curves": [vars(c) | {"candidate": tuple(c.candidate)} for c in self.race.curves],
            "round_start": self._round_start,
            "epoch": self.epoch,
            "is_cut": self.is_cut,
            "best": [weights.state_dict() for weights in self.best],
            "solvers": [solver.svm.progress() for solver in self.solvers],
        }

    @staticmethod
    def round_size(state: dict[str, Any]) -> int:
        """The candidates that restoring it builds."""
        return len(state["curves"]) - state["round_start"] if state["solvers"] else 0

    def restore(self, state: dict[str, Any]) -> None:
        """It takes the tensors out of ``state``, so that they are not held twice."""
        curves = (each | {"candidate": Candidate(*each["candidate"])} for each in state["curves"])
        self.race.curves = [Curve(**each) for each in curves]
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

    def _running(self) -> list[Curve]:
        """In the order of their rows of W."""
        return [curve for curve in self.race.curves[self._round_start :] if not curve.ended]

    def _make_solvers(self) -> None:
        candidates = [curve.candidate for curve in self.race.curves[self._round_start :]]

        def solver_of(fold: Splits) -> Solver:
            return Solver(self.method, self.space.for_training(fold.train), fold.train, candidates)

        self.solvers = self.space.fitting(lambda: [*map(solver_of, self.folds)])
        if origin := self._origin:
            for solver, weights in zip(self.solvers, origin.weights, strict=False):
                solver.start_from(weights, origin)
        visits = sum(len(fold.train) for fold in self.folds)
        self._pacer.begin(len(candidates), visits, self.epoch, candidates[0].loss)

    def _validate(self) -> tuple[dict[str, list[float]], list[float]]:
        """By running candidate: all metrics, and the deciding one or else minus infinity."""
        method, metric = self.method, self.method.metric(self._pooled)
        card = MetricAccumulator(self._pooled, with_map=metric in PRECISIONS, with_costs=False)
        is_finite = np.array(True)
        for solver, val in zip(self.solvers, self._held_out, strict=True):
            for _, scores in solver.space.scores(solver.svm.result, val):
                card.add(scores)
                is_finite = is_finite & np.isfinite(scores.sum((0, 2)).numpy(force=True))
        weights = method.sgd.class_weights()
        found, is_finite = measured_once(lambda: (card.metrics(weights), is_finite))
        metrics = {f"val/{name}": values.tolist() for name, values in found.items()}
        if method.with_objective:
            objectives = torch.stack([solver.objective() for solver in self.solvers])
            metrics["train/objective"] = objectives.mean(0).tolist()
        return metrics, np.where(is_finite, found[metric], -np.inf).tolist()

    def _keep_weights(self, number: int) -> None:
        self.best = []  # frees them first
        self.best = self.space.fitting(lambda: [solver.result(number) for solver in self.solvers])

    def _race(self, epochs: int | None) -> Pruner:
        sgd, samples = self.method.sgd, len(self.folds[0].train)
        held_out = sum(map(len, self._held_out))
        if epochs or not held_out:
            epochs = epochs or sgd.max_epochs
            return Pruner(StoppingRule(max_epochs=epochs, first_epoch=epochs), held_out)
        limit, head_start = _FEW_IN_FOLDS if len(self.folds) > 1 else _FEW
        are_few = held_out < limit
        patience = self.method.patience(samples)
        first = sgd.first_epoch(patience, few_held_out=are_few)
        if first > 1 and sgd.early_stopping and sgd.min_epochs == "auto":
            log.info(f"Few validation samples: training runs for at least {first} passes")
        rule = StoppingRule(sgd.max_epochs, first, patience, self.method.min_delta())
        kinds = {"is_brief": self.method.is_brief, "is_quick": self.method.is_quick}
        return Pruner(rule, held_out, head_start if are_few else 0, **kinds)
