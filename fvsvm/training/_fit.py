"""One classifier from its datasets: choose the settings, train the final weights, and calibrate."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fvsvm._checkpoints import NO_CHECKPOINTS, Checkpoints
from fvsvm._progress import log
from fvsvm.store._dataset import Splits
from fvsvm.store._reader import cuts_of
from fvsvm.svm._calibration import Calibration
from fvsvm.svm._settings import Candidate, LossSettings
from fvsvm.training._calibrating import Evidence, fit_calibration, gather_evidence
from fvsvm.training._folds import Folds, plan_folds
from fvsvm.training._grid import Grid
from fvsvm.training._loop import run_round
from fvsvm.training._moments import Moments
from fvsvm.training._observers import Observers, unwatched
from fvsvm.training._online import Progress
from fvsvm.training._resuming import Saver
from fvsvm.training._search import search
from fvsvm.training._settings import SgdSettings
from fvsvm.training._solver import Method, require_finite, require_suited
from fvsvm.training._spaces import Space, cheaper_space, measured_once
from fvsvm.training._trial import Trial

_BLOCK = 256


class Fitted(NamedTuple):
    weight: Tensor  # (C, D)
    bias: Tensor  # (C,)
    calibration: Calibration
    selected: dict[str, Any]  # the values of the config keys that were open, and `epochs`
    curves: dict[str, Any]
    progress: Progress
    evidence: Evidence
    val_scores: Callable[[], Iterator[Tensor]]  # in blocks (B, C), from before the refit


def fit(
    splits: Splits,
    loss: LossSettings,
    sgd: SgdSettings,
    *,
    seed: int,
    device: torch.device,
    observers: Observers | None = None,
    with_objective: bool = False,
    checkpoints: Checkpoints = NO_CHECKPOINTS,
) -> Fitted:
    """``observers`` see one fit of the chosen settings, and neither the search nor the refit."""
    train, whole = splits.train, splits.refit or splits.train
    require_suited(loss, sgd, multilabel=train.labels.multilabel)
    moments = measured_once(lambda: Moments.of(whole.vectors))
    method = Method(loss, sgd, moments, seed, min(sgd.batch_size, len(train)), with_objective)
    searches = len(Grid(method, method.task(train)).start()) > 1
    if searches:
        _advise(method, splits)
    folds = plan_folds(splits, searches=searches, stops_early=sgd.early_stopping, seed=seed)
    grid = Grid(method, method.task(folds.search[0].train if folds.search else train))
    space = _space(method, splits, folds, len(grid.start()), device, checkpoints)
    runner = _Runner(method, space, checkpoints)

    candidate, searched = runner.choose(grid, folds)
    on_folds, on_val = runner.tune(candidate, searched, splits, folds, observers)
    decider = on_folds or on_val  # of the epochs
    epochs = decider.winner().best_epoch if decider else sgd.max_epochs

    if on_val and splits.refit is None:
        (weights,) = on_val.best
    else:
        title, watchers = ("Refit", unwatched(observers)) if on_val else ("SGD", observers)
        final = runner.train(title, candidate, [Splits(whole)], watchers, epochs)
        (weights,), epochs = final.best, final.epoch  # a callback may have stopped it sooner
    weight, bias = space.plain(weights)
    require_finite(weight, bias)

    evidence = gather_evidence(space, on_folds, weights, whole)
    calibration, shift = fit_calibration(evidence)
    space.release()

    def val_scores() -> Iterator[Tensor]:
        if on_val and splits.val:  # in the same blocks for every channel
            for inputs in space.inputs(splits.val.vectors, cuts_of(len(splits.val), _BLOCK)):
                yield on_val.best[0](inputs) + shift

    chosen = {"center": sgd.centers(), "average": method.averages, "epochs": epochs}
    curves = {
        "metric": method.metric(train),
        "search": [curve.record() for curve in searched.race.curves] if searched else [],
        "winner": searched.race.curves.index(searched.winner()) if searched else None,
        "final": decider.winner().record() if decider else None,
        "cross_validated": folds.cross_validated and bool(folds.tuning),
    }
    steps = epochs * math.ceil(len(whole) / method.batch_size)
    return Fitted(
        weight,
        bias + shift,
        calibration,
        candidate.settings() | chosen,
        curves,
        Progress(loss, sgd.searched(), candidate, moments, method.task(whole), epochs, steps),
        evidence._replace(scores=evidence.scores + shift),
        val_scores,
    )


@dataclass
class _Runner:
    """Runs the trials of one fit. Each has a name of its own, under which it is saved."""

    method: Method
    space: Space
    checkpoints: Checkpoints

    def choose(self, grid: Grid, folds: Folds) -> tuple[Candidate, Trial | None]:
        """The settings, and the search that found them if any were open."""
        point, trial = grid.start()[0], None
        if folds.search:
            trial = Trial("Search", self.method, self.space, folds.search)
            point = search(grid, trial, Saver(self.checkpoints.within("Search"), trial))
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
            if searched:
                searched.best = []  # frees them
            return self.train(title, candidate, folds.tuning, watchers)

        if not folds.cross_validated:
            # Lightning's loop must have a fit to show, and must train the weights that are kept.
            again = observers is not None and (observers.are_watching or splits.refit is None)
            trial = train_on_folds("SGD", observers, again=again)
            return trial, trial
        on_folds = train_on_folds("Folds", unwatched(observers), again=False)
        if splits.val is None:
            return on_folds, None
        epochs = on_folds.winner().best_epoch if on_folds else None
        return on_folds, self.train("SGD", candidate, [splits], observers, epochs)

    def train(
        self,
        title: str,
        candidate: Candidate,
        folds: list[Splits],
        observers: Observers | None,
        epochs: int | None = None,
    ) -> Trial:
        """Train one candidate: for ``epochs``, or else until it stops early."""
        trial = Trial(title, self.method, self.space, folds, epochs)
        saver = Saver(self.checkpoints.within(title), trial)
        saved = saver.restore()
        if not trial.race.curves:
            trial.start([candidate])
        if trial.solvers and observers is None:
            run_round(trial, saver)
        elif trial.solvers and observers is not None:
            from fvsvm.training import _lightning  # which takes seconds to import

            _lightning.run_round(trial, saver, observers, saved)
        if trial.validates:
            trial.winner()  # refuses one that has diverged
        return trial


def _space(
    method: Method,
    splits: Splits,
    folds: Folds,
    candidates: int,
    device: torch.device,
    checkpoints: Checkpoints,
) -> Space:
    """The cheaper one for the work that is planned."""
    sgd, dtype = method.sgd, getattr(torch, method.sgd.dtype)
    others = [each.vectors for each in (splits.val, splits.refit) if each is not None]
    vectors = splits.train.vectors.concat(*others).distinct()
    epochs = sgd.max_epochs
    if sgd.early_stopping and folds.tuning:
        epochs = min(epochs, 3 * sgd.patience_for(len(splits.train)))
    trains_again = splits.refit is not None or (folds.cross_validated and bool(folds.tuning))
    kind = cheaper_space(
        vectors,
        classes=splits.train.labels.classes,
        candidates=candidates * max(len(folds.tuning), 1),
        passes=2 * epochs if trains_again else epochs,
        dtype=dtype,
    )
    return kind(vectors, dtype, device, method.centre, checkpoints)


def _advise(method: Method, splits: Splits) -> None:
    is_separable = len(splits.train) <= splits.train.vectors.dimension
    if is_separable and method.loss_class.stalls and method.sgd.weight_decay == 0:
        name = method.loss.name
        log.info(f"With so few samples, loss={name} often gains from sgd.weight_decay=auto")
