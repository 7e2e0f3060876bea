"""The trials of one fit, in order: the search, the tuning of the passes, and the final training."""

from dataclasses import dataclass, replace

from fvsvm.runtime.checkpoints import Checkpoints
from fvsvm.runtime.clock import NO_DEADLINE, Deadline
from fvsvm.store.dataset import Dataset, Splits
from fvsvm.svm.config import Candidate
from fvsvm.svm.weights import Weights
from fvsvm.training.config import Observers
from fvsvm.training.folds import Folds
from fvsvm.training.loop import Checkpointer, run_round
from fvsvm.training.plan import TrainingPlan
from fvsvm.training.solver import InitialWeights
from fvsvm.training.spaces import Linear, Space
from fvsvm.training.trial import Trial
from fvsvm.training.warm_start import WarmStart, catch_up


@dataclass
class Runner:
    """Runs the trials of a fit. Each is saved in ``checkpoints`` under its title.

    ``stopped_in`` becomes the pass in which a user's callback ended training, if one does.
    """

    plan: TrainingPlan
    space: Space
    splits: Splits
    folds: Folds
    checkpoints: Checkpoints
    deadline: Deadline
    warm_start: WarmStart | None = None
    stopped_in: int | None = None

    def search(self, rounds: list[list[Candidate]]) -> Trial:
        """Race the candidates on the folds. Those of one round train side by side."""
        trial = Trial(
            "Search", self.plan, self.space, self.folds.splits, deadline=self._for_folds()
        )
        checkpointer, begun = Checkpointer(self.checkpoints.within("Search"), trial), 0
        checkpointer.restore()
        for candidates in rounds:
            begun += len(candidates)
            if len(trial.pruner.curves) < begun and not trial.is_cut:
                trial.start(candidates)
            if len(trial.pruner.curves) == begun and trial.solvers:
                run_round(trial, checkpointer)
        if trial.is_cut:
            self.deadline.cut(f"the search stopped {_when(trial)}")
        return trial

    def tune(
        self,
        candidate: Candidate,
        searched: Trial | None,
        observers: Observers | None,
        *,
        repeatable: bool,
    ) -> tuple[Trial | None, Trial | None]:
        """Find the number of epochs. Return the trial on the folds, and that on the validation set.

        - A validation set is the only fold, so one trial is both.
        - With a tiny one, the folds choose the epochs, and a second trial runs for so many.
        - With none, there is no second trial.
        """
        splits, tuned = self.splits, self.warm_start and self.warm_start.tuned
        if not self.folds.cross_validated:
            # Observers must have a fit to watch. A candidate rounds otherwise beside its rivals.
            is_last = splits.refit is None and not self.plan.refits_warm
            again = bool(observers) or (repeatable and is_last and not self.deadline.is_set)
            trial = self._on_folds("SGD", candidate, searched, observers, tuned, again=again)
            return trial, trial
        early = replace(self, deadline=self._for_folds())
        on_folds = early._on_folds("Folds", candidate, searched, None)
        if splits.val is None:
            return on_folds, None
        epochs = on_folds.winner().best_epoch if on_folds else None
        unhurried = replace(self, deadline=NO_DEADLINE)  # the folds have left it the time
        on_val = unhurried._train("SGD", candidate, [splits], observers, epochs, earlier=tuned)
        self.stopped_in = unhurried.stopped_in
        return on_folds, on_val

    def conclude(
        self,
        title: str,
        candidate: Candidate,
        tuned: Trial | None,
        epochs: int,
        observers: Observers | None,
    ) -> tuple[Weights, int]:
        """Train on all the samples. Return the weights, and the epochs that they stand for."""
        whole = self.splits.final
        earlier = self.warm_start and self.warm_start.final
        goes_on = tuned and self._goes_on(candidate, tuned, whole) and not observers
        if candidate.takes_steps:  # a refit keeps its preconditioner
            own = tuned.folds[0].train if tuned and goes_on else self.splits.train
            self.space = self.space.for_training(own)
        # An update that is cut short still has the earlier model, which no other trial can match.
        if earlier and self._replays(candidate):
            tuned = None
        if tuned is None or not self.deadline.has_passed():
            if tuned and goes_on:
                data, initial = catch_up(tuned.best, tuned.folds[0].train, whole, epochs, self.plan)
                final = self._train(title, candidate, [Splits(data)], observers, 1, initial)
                made = epochs
            else:
                folds = [Splits(whole)]
                final = self._train(title, candidate, folds, observers, epochs, earlier=earlier)
                made = final.epoch  # a callback or the deadline may have stopped it sooner
            if not final.is_cut:
                return final.best[0], made
            if tuned is None:
                self.deadline.cut(f"training stopped in pass {final.epoch} of {final.max_epochs}")
                return final.best[0], made
        self.deadline.cut("the model was not refitted with the samples that were held out")
        return tuned.best[0], epochs

    def _on_folds(
        self,
        title: str,
        candidate: Candidate,
        searched: Trial | None,
        observers: Observers | None,
        earlier: Linear | None = None,
        *,
        again: bool = False,
    ) -> Trial | None:
        """Return the candidate's trial on the tuning folds, which may be the search itself."""
        folds = self.folds.splits
        if not folds or (searched and not again):
            return searched
        if searched and not self.deadline.is_set:
            searched.best = []  # frees them
        if searched and self.deadline.has_passed():
            self.deadline.cut("the winner of the search was not trained again")
            return searched
        trial = self._train(title, candidate, folds, observers, earlier=earlier)
        if trial.is_cut:
            self.deadline.cut(f"training stopped {_when(trial)}")
            return max(trial, searched or trial, key=lambda each: each.winner().standing())
        return trial

    def _train(
        self,
        title: str,
        candidate: Candidate,
        folds: list[Splits],
        observers: Observers | None,
        epochs: int | None = None,
        initial: InitialWeights | None = None,
        earlier: Linear | None = None,
    ) -> Trial:
        """Train one candidate for ``epochs``, or else until it stops early.

        An update replays from its ``earlier`` weights instead.
        """
        space, epochs = self.space, epochs if candidate.takes_steps else 1
        if earlier and self.warm_start and self._replays(candidate):
            data, epochs, initial = self.warm_start.replay(
                earlier, folds[0].train, self.plan, space
            )
            space, folds = space.for_training(self.splits.train), [Splits(data, folds[0].val)]
        trial = Trial(
            title, self.plan, space, folds, epochs=epochs, initial=initial, deadline=self.deadline
        )
        checkpointer = Checkpointer(self.checkpoints.within(title), trial)
        saved = checkpointer.restore()
        if not trial.pruner.curves:
            trial.start([candidate])
        if trial.solvers and observers is None:
            run_round(trial, checkpointer)
        elif trial.solvers and observers is not None:
            from fvsvm.training import lightning  # which takes seconds to import

            lightning.run_round(trial, checkpointer, observers, saved)
        if observers and trial.epochs_left() > 0:
            self.stopped_in = trial.epoch
        if trial.validates:
            trial.winner()  # refuses one that has diverged
        return trial

    def _for_folds(self) -> Deadline:
        """Return the folds' deadline, which leaves time for the trials that must follow them.

        That on a tiny validation set costs as much as one fold. An update's replay gets half.
        """
        has_trial = self.folds.cross_validated and self.splits.val is not None
        share = 1 - has_trial / (1 + max(len(self.folds.splits), 1))
        return self.deadline.share(1 / 2 if self.warm_start else share)

    def _replays(self, candidate: Candidate) -> bool:
        """Return False for Gram space and the closed form, where a whole fit costs little more."""
        return candidate.takes_steps and not self.plan.uses_gram

    def _goes_on(self, candidate: Candidate, tuned: Trial, whole: Dataset) -> bool:
        """Return whether the refit goes on from the tuned weights, since passes are dear.

        If over a third of the samples are new to them, one from the start is much better.
        """
        is_expensive = (
            self.plan.refits_warm and candidate.takes_steps and tuned.winner().best_epoch > 1
        )
        return is_expensive and len(whole) <= 1.5 * len(tuned.folds[0].train)


def _when(trial: Trial) -> str:
    if not trial.pruner.leader().candidate.takes_steps:
        return "with the closed form as the best model so far"
    if max(len(curve.values) for curve in trial.pruner.curves) == 1:
        return "in its first pass, so the model has hardly trained"
    return f"in pass {trial.epoch}, with the best model so far"
