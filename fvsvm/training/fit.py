"""MERGED: One classifier from its datasets: choose the settings, train the final weights, and calibrate.

What a fit gives.

Choose the scores that a classifier's probabilities are fitted to, and fit them.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fvsvm.runtime.checkpoints import NO_CHECKPOINTS, Checkpoints
from fvsvm.runtime.clock import Forecast, Stage, product_rate
from fvsvm.runtime.logging import log
from fvsvm.store.dataset import Dataset, Splits
from fvsvm.store.known_gram import KnownGram
from fvsvm.store.reader import cuts_of
from fvsvm.svm.calibration import Calibration, calibrate
from fvsvm.svm.config import LossSettings
from fvsvm.svm.weights import Weights
from fvsvm.training.config import Observers, SgdSettings, are_watching, unwatched
from fvsvm.training.folds import Folds, plan_folds
from fvsvm.training.grid import Grids
from fvsvm.training.moments import Moments
from fvsvm.training.online import Progress
from fvsvm.training.plan import SHORT, TrainingPlan, require_suited
from fvsvm.training.planner import Workload
from fvsvm.training.preconditioner import are_unscaled, better_kind, is_isotropic
from fvsvm.training.runner import Runner
from fvsvm.training.solver import require_finite
from fvsvm.training.spaces import DenseSpace, GramSpace, PreconditioningSpace, Space, measured_once

_SCORES = 1 << 23  # at most
_TRAINING_SAMPLES = 1024


class ValidationScores(NamedTuple):
    """The scores (N, C) of some ``data``. Channels are fused by them too."""

    scores: Tensor
    data: Dataset
    held_out: bool


def validation_scores(
    space: Space,
    folds: Sequence[Splits],
    tuned: Sequence[Weights],
    weights: Weights,
    train: Dataset,
) -> ValidationScores:
    """From what the ``tuned`` weights of each fold held out, or else from the final weights."""
    if any(held_out := [fold.val.known() for fold in folds if fold.val]):
        return _scored(space, tuned, held_out, held_out=True)
    log.info("Nothing is held out: probabilities are fitted to training scores, and are rough")
    return _scored(space, [weights], [train.sample(_TRAINING_SAMPLES)], held_out=False)


def fit_calibration(evidence: ValidationScores) -> tuple[Calibration, float]:
    """Also return a shift for the bias.

    With several labels, a shifted score above 0 says that the label is more likely than not.
    """
    scores, data, held_out = evidence
    found = calibrate(scores, data.labels, held_out=held_out, weights=data.weights)
    if not held_out:
        return found, 0.0
    return found._replace(offset=0.0), found.offset / found.slope


def _scored(
    space: Space, weights: Sequence[Weights], sets: Sequence[Dataset], *, held_out: bool
) -> ValidationScores:
    most = max(_SCORES // sets[0].labels.classes // len(sets), 1)
    sets = [data.sample(most) for data in sets]
    pairs = zip(weights, sets, strict=True)
    blocks = [scores for each, data in pairs for _, scores in space.scores(each, data)]
    return ValidationScores(torch.cat(blocks)[:, 0].cpu(), sets[0].concat(*sets[1:]), held_out)


_BLOCK, _SHORT_BLOCK = 256, 8  # of scores, and of their pieces on a GPU that has been full

Linear = tuple[Tensor, Tensor]  # W (C, D) and the bias (C,), for the vectors as they are


class Tuned(NamedTuple):
    """The weights from before the refit, which have not seen ``val``."""

    space: Space
    weights: Weights
    val: Dataset

    def plain(self) -> Linear:
        return self.space.plain(self.weights)

    def scores(self) -> Iterator[Tensor]:
        """In the same blocks (B, C) for every channel."""
        space, rows = self.space, self.space.rows_of(self.val.vectors)
        size = _BLOCK if space.block.share == 1 else _SHORT_BLOCK
        scores = map(self.weights, space.inputs(rows, cuts_of(len(rows), size)))
        while pieces := list(islice(scores, _BLOCK // size)):
            yield torch.cat(pieces)


class FitResult(NamedTuple):
    weight: Tensor  # (C, D)
    bias: Tensor  # (C,)
    shift: float | Tensor  # the part of the bias that was added after SGD
    calibration: Calibration
    selected: dict[str, Any]  # the values of the config keys that were open, and `epochs`
    curves: dict[str, Any]
    evidence: ValidationScores
    tuned: Tuned | None  # if there are validation samples
    gram: Callable[[], KnownGram] | None  # makes one that an update could use
    progress: Progress | None = None  # unless it is an update

    def shifted(self, shift: Tensor, calibration: Calibration) -> "FitResult":
        """With ``shift`` (C,) added to the bias, and to every score."""
        scores, own = self.evidence.scores, shift.to(self.bias)
        return self._replace(
            bias=self.bias + own,
            shift=own + self.shift,
            calibration=calibration,
            evidence=self.evidence._replace(scores=scores + shift.to(scores)),
        )

    def val_scores(self) -> Iterator[Tensor]:
        return (scores + self.shift for scores in (self.tuned.scores() if self.tuned else ()))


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
    stage: Stage | None = None,
) -> FitResult:
    """``observers`` see one fit of the chosen settings, and neither the search nor the refit.

    ``stage`` is the fit's part in the run's forecast, and has its deadline.
    """
    train, whole, stage = splits.train, splits.refit or splits.train, stage or Stage(Forecast())
    require_suited(loss, sgd, multilabel=train.labels.multilabel)
    moments = measured_once(lambda: Moments.of(whole.vectors))
    method = TrainingPlan(loss, sgd, moments, seed, min(sgd.batch_size, len(train)), with_objective)
    method, folds = _planned(method, splits, checkpoints)
    grid = Grids(method, method.task(folds.search[0].train if folds.search else train))
    vectors = splits.fitted_vectors()
    workload = _workload(method, grid, splits, folds, len(vectors))._replace(device=device)

    def takes_gram() -> bool:
        return cheaper_space(workload, stage.time_to_deadline(), device) is GramSpace

    # It depends on the machine, and a run may go on on another.
    is_gram = not method.is_preconditioned and measured_once(
        lambda: checkpoints.remember("space", takes_gram)
    )
    kind = GramSpace if is_gram else DenseSpace
    space: Space = kind(vectors, method.dtype, device, method.centre, checkpoints)
    if method.is_preconditioned:
        space = PreconditioningSpace(space, method.sgd.precondition, moments.variances)
    if stage.guess:
        stage.guess = workload.visit_cost(gram=is_gram) / product_rate(device)
    if stage.deadline < math.inf and not are_watching(observers):
        observers = None  # Lightning takes seconds to import
    runner = Runner(method, space, checkpoints, workload, stage)

    candidate, searched = runner.choose(grid, splits, folds)
    on_folds, on_val = runner.tune(candidate, searched, splits, folds, observers)
    decider = on_folds or on_val  # of the epochs
    epochs = decider.chosen_epochs() if decider else sgd.max_epochs

    runner.space = space.for_training(train)  # the refit keeps its preconditioner
    if on_val and splits.refit is None:
        (weights,) = on_val.best
    else:
        title, watchers = ("Refit", unwatched(observers)) if on_val else ("SGD", observers)
        tuned = on_val or on_folds
        weights, epochs = runner.conclude(title, candidate, whole, tuned, epochs, watchers)
    stage.skip()
    weight, bias = space.plain(weights)
    require_finite(weight, bias)

    held_out = (on_folds.folds, on_folds.best) if on_folds else ([], [])
    evidence = space.fitting(lambda: validation_scores(space, *held_out, weights, whole))
    calibration, shift = fit_calibration(evidence)
    space.release()

    chosen = {
        "center": sgd.centers(),
        "average": method.averages,
        "precondition": method.sgd.precondition,
        "epochs": epochs,
    }
    curves = {
        "metric": method.metric(train),
        "search": [curve.record() for curve in searched.race.curves] if searched else [],
        "winner": searched.race.curves.index(searched.winner()) if searched else None,
        "final": decider.winner().record() if decider else None,
        "cross_validated": folds.cross_validated and bool(folds.tuning),
    }
    steps = epochs * math.ceil(len(whole) / method.batch_size)
    ended = candidate, moments, method.task(whole), epochs, steps, runner.space.preconditioner
    return FitResult(
        weight,
        bias + shift,
        shift,
        calibration,
        candidate.settings() | chosen,
        curves,
        evidence._replace(scores=evidence.scores + shift),
        Tuned(space, on_val.best[0], splits.val) if on_val and splits.val else None,
        space.gram_to_keep(),
        Progress(loss, sgd.searched(), *ended),
    )


def _planned(
    method: TrainingPlan, splits: Splits, checkpoints: Checkpoints
) -> tuple[TrainingPlan, Folds]:
    """The folds, and the method with its kind of search and of preconditioner."""
    train, sgd, classes = splits.train, method.sgd, splits.train.labels.classes
    is_weighted = any(part is not None and part.favours_classes() for part in (train, splits.val))
    method = replace(method, is_weighted=is_weighted).for_shape(len(train), classes)
    if sgd.may_precondition() and train.vectors.dimension > SHORT:
        is_wild = measured_once(lambda: are_unscaled(train.vectors))
        method = method.preconditioned("standardize" if is_wild else "none")
    searches = len(Grids(method, method.task(train)).start()) > 1
    if searches:
        method = method.for_search(len(train), classes)
    kinds = {"searches": searches, "stops_early": sgd.early_stopping, "is_quick": method.is_quick}
    folds = plan_folds(splits, seed=method.seed, **kinds)
    if sgd.may_precondition() and method.is_preconditioned:
        choose = partial(better_kind, train, folds.search)  # which rounding might tip
        method = method.preconditioned(measured_once(lambda: checkpoints.remember("kind", choose)))
    if searches and method.is_quick:
        look = partial(is_isotropic, train, method.sgd.precondition)
        found = measured_once(lambda: checkpoints.remember("isotropic", look))
        method = replace(method, is_isotropic=found)
    return method, folds


def _workload(
    method: TrainingPlan, grid: Grids, splits: Splits, folds: Folds, vectors: int
) -> Workload:
    train, val = folds.tuning[0][:2] if folds.tuning else (splits.train, None)
    again = splits.refit is not None or (folds.cross_validated and bool(folds.tuning))
    sizes = {"vectors": vectors, "train": len(train), "val": len(val or ())}
    return Workload.of(method, grid, **sizes, folds=len(folds.tuning), again=again)


def cheaper_space(workload: Workload, seconds: float, device: torch.device) -> type[Space]:
    """A Gram matrix may take half of the ``seconds`` that there are."""
    has_time = seconds == math.inf or workload.gram_seconds(device) < seconds / 2
    return GramSpace if has_time and workload.prefers_gram() else DenseSpace
