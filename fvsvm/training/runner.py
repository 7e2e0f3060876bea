"""The trials of one fit: the search, the tuning of the passes, and the final training."""

import math
from contextlib import AbstractContextManager
from dataclasses import dataclass

import numpy as np

from fvsvm.runtime.checkpoints import Checkpoints
from fvsvm.runtime.clock import Stage
from fvsvm.store.dataset import Dataset, Splits
from fvsvm.svm.config import Candidate
from fvsvm.svm.weights import Weights
from fvsvm.training.config import Observers, are_watching, unwatched
from fvsvm.training.folds import Folds
from fvsvm.training.grid import Grids
from fvsvm.training.loop import Checkpointer, run_round
from fvsvm.training.plan import TrainingPlan
from fvsvm.training.planner import Workload
from fvsvm.training.search import search
from fvsvm.training.solver import InitialWeights
from fvsvm.training.spaces import GramSpace, Space
from fvsvm.training.trial import Pacer, Trial, is_time_up


@dataclass
class Runner:
    """Each trial has a name of its own, under which it is saved."""

    method: TrainingPlan
    space: Space
    checkpoints: Checkpoints
    workload: Workload
    stage: Stage

    def choose(self, grid: Grids, splits: Splits, folds: Folds) -> tuple[Candidate, Trial | None]:
        """The settings, and the search that found them if any were open."""
        point, trial = grid.start()[0], None
        if folds.search:
            later = self.workload.visits_after_search(gram=self._is_gram)
            pacer = Pacer("Search", self.stage, later)
            trial = Trial(pacer, self.method, self.space, folds.search)
            with self._leaving_time(splits, folds):
                point = search(grid, trial, Checkpointer(self.checkpoints.within("Search"), trial))
            if trial.is_cut:
                self._cut(f"the search stopped {_when(trial)}")
        return grid.candidate(point, len(folds.tuning[0].train) if folds.tuning else None), trial

    def tune(
        self,
        candidate: Candidate,
        searched: Trial | None,
        splits: Splits,
        folds: Folds,
        observers: Observers | None,
    ) -> tuple[Trial | None, Trial | None]:
        """The candidate's trial on the tuning folds, and its trial on the validation set.

        - A validation set is the only fold, so one trial is both.
        - With a tiny one, the folds choose the epochs, and a second trial runs for so many.
        - With none, there is no second trial.
        """

        def train_on_folds(title: str, watchers: Observers | None, *, again: bool) -> Trial | None:
            if not folds.tuning or (searched and not folds.is_thinned and not again):
                return searched  # which has trained this candidate on the same samples
            origin = None
            is_watched = are_watching(watchers)
            if searched and self.method.is_brief and folds.is_thinned and not is_watched:
                origin = searched.origin()
            elif searched and self.stage.deadline == math.inf:
                searched.best = []  # frees them
            if searched and is_time_up(self.stage):
                self._cut("the winner of the search was not trained again")
                return searched
            trial = self.train(title, candidate, folds.tuning, watchers, origin=origin)
            if trial.is_cut:
                self._cut(f"training stopped {_when(trial)}")
                return max(trial, searched or trial, key=lambda each: each.winner().standing())
            return trial

        if not folds.cross_validated:
            # Lightning's loop must have a fit to show and, where that is cheap, train what is kept.
            is_last = splits.refit is None and not self.method.is_brief
            again = are_watching(observers) or (observers is not None and is_last)
            trial = train_on_folds("SGD", observers, again=again)
            return trial, trial
        with self._leaving_time(splits, folds):
            on_folds = train_on_folds("Folds", unwatched(observers), again=False)
        if splits.val is None:
            return on_folds, None
        epochs = on_folds.chosen_epochs() if on_folds else None
        with self.stage.allowing(math.inf):  # the folds have left it the time
            return on_folds, self.train("SGD", candidate, [splits], observers, epochs)

    def conclude(
        self,
        title: str,
        candidate: Candidate,
        whole: Dataset,
        tuned: Trial | None,
        epochs: int,
        observers: Observers | None,
    ) -> tuple[Weights, int]:
        """The weights from all the samples, and the passes that they stand for."""
        if tuned is None:
            final = self.train(title, candidate, [Splits(whole)], observers, epochs)
            if final.is_cut:
                self._cut(f"training stopped in pass {final.epoch} of {epochs}")
            return final.best[0], final.epoch  # a callback may have stopped it sooner
        if not is_time_up(self.stage):
            passes = self.workload.warm_passes(epochs, gram=self._is_gram)
            if passes and not are_watching(observers):  # who expect a whole fit
                # The samples that are new to these weights catch up by two visits a pass.
                data = whole.concat(whole.take(~np.isin(whole.ids, tuned.folds[0].train.ids)))
                origin = tuned.origin()
                final = self.train(title, candidate, [Splits(data)], observers, passes, origin)
            else:
                final = self.train(title, candidate, [Splits(whole)], observers, epochs)
                epochs = epochs if final.is_cut else final.epoch
            if not final.is_cut:
                return final.best[0], epochs
        self._cut("the model was not refitted with the samples that were held out")
        return tuned.best[0], epochs

    @property
    def _is_gram(self) -> bool:
        return isinstance(self.space, GramSpace)

    def _leaving_time(self, splits: Splits, folds: Folds) -> AbstractContextManager[None]:
        """For the trial on a tiny validation set, which costs as much as one fold."""
        has_trial = folds.cross_validated and splits.val is not None
        share = 1 - has_trial / (1 + max(len(folds.tuning), 1))
        return self.stage.allowing(share * self.stage.time_to_deadline())

    def _cut(self, what: str) -> None:
        self.stage.forecast.cut(what)

    def train(
        self,
        title: str,
        candidate: Candidate,
        folds: list[Splits],
        observers: Observers | None,
        epochs: int | None = None,
        origin: InitialWeights | None = None,
    ) -> Trial:
        """Train one candidate: for ``epochs``, or else until it stops early."""
        later = self.workload.refit_visits(gram=self._is_gram) if folds[0].val else 0
        pacer = Pacer(title, self.stage, later)
        trial = Trial(pacer, self.method, self.space, folds, epochs, origin)
        saver = Checkpointer(self.checkpoints.within(title), trial)
        saved = saver.restore()
        if not trial.race.curves:
            trial.start([candidate])
        if trial.solvers and observers is None:
            run_round(trial, saver)
        elif trial.solvers and observers is not None:
            from fvsvm.training import lightning  # which takes seconds to import

            lightning.run_round(trial, saver, observers, saved)
        if are_watching(observers) and trial.epochs_left() > 0:
            self.stage.forecast.stopped_in = trial.epoch
        if trial.validates:
            trial.winner()  # refuses one that has diverged
        return trial


def _when(trial: Trial) -> str:
    if max(len(curve.values) for curve in trial.race.curves) == 1:
        return "in its first pass, so the model has hardly trained"
    return f"in pass {trial.epoch}, with the best model so far"
