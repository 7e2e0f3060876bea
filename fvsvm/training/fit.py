"""One classifier from its datasets: plan, search, train the final weights, and calibrate."""

import math
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fvsvm.runtime import distributed
from fvsvm.runtime.checkpoints import NO_CHECKPOINTS, Checkpoints
from fvsvm.runtime.clock import NO_DEADLINE, Deadline
from fvsvm.runtime.logging import log
from fvsvm.store.dataset import Dataset, Splits
from fvsvm.store.gram import SavedGram, is_worth_keeping
from fvsvm.store.reader import block_slices
from fvsvm.svm.calibration import Calibration, calibrate
from fvsvm.svm.config import LossSettings
from fvsvm.svm.weights import Weights
from fvsvm.training.config import Observers, SgdSettings, are_watching, unwatched
from fvsvm.training.folds import plan_folds
from fvsvm.training.online import Stream
from fvsvm.training.plan import TrainingPlan, require_suited
from fvsvm.training.planner import make_plan
from fvsvm.training.runner import Runner
from fvsvm.training.solver import require_finite, retrying
from fvsvm.training.spaces import DenseSpace, GramSpace, Linear, PreconditioningSpace, Space
from fvsvm.training.trial import Trial
from fvsvm.training.warm_start import WarmStart

_SCORES = 1 << 23  # to which probabilities are fitted, at most
_TRAINING_SAMPLES = 1024  # that stand in for those if nothing is held out
_BLOCK, _SHORT_BLOCK = 256, 8  # of scores, and of their pieces on a GPU that has been full


class ValidationScores(NamedTuple):
    """The scores (N, C) to which probabilities and the fusion of channels are fitted."""

    scores: Tensor
    data: Dataset
    held_out: bool  # False if they are training scores, since nothing was held out


class TunedWeights(NamedTuple):
    """The weights from before the refit, which have not seen ``val``."""

    space: Space
    weights: Weights
    val: Dataset

    def plain(self) -> Linear:
        return retrying(self.space, lambda: self.space.plain(self.weights))

    def scores(self) -> Iterator[Tensor]:
        """Yield the scores (B, C) of ``val``, in blocks that are the same for every channel."""
        space, rows = self.space, self.space.rows_of(self.val.vectors)
        size = _BLOCK if space.block.share == 1 else _SHORT_BLOCK
        scores = map(self.weights, space.inputs(rows, block_slices(len(rows), size)))
        while pieces := list(islice(scores, _BLOCK // size)):
            yield torch.cat(pieces)


class FitResult(NamedTuple):
    """A trained linear classifier, and how it came about."""

    weight: Tensor  # (C, D)
    bias: Tensor  # (C,)
    shift: float | Tensor  # the part of the bias that was added after SGD
    calibration: Calibration
    selected: dict[str, Any]  # the values of the config keys that were open, and `epochs`
    curves: dict[str, Any]
    validation: ValidationScores
    tuned: TunedWeights | None  # if there are validation samples
    stream: Stream  # for `partial_fit` to go on from, but for the weights
    stopped_in: int | None  # the pass in which a callback ended training
    space: Space

    def shifted(self, shift: Tensor, calibration: Calibration) -> "FitResult":
        """Return the result with ``shift`` (C,) added to the bias, and to every score."""
        scores, own = self.validation.scores, shift.to(self.bias)
        return self._replace(
            bias=self.bias + own,
            shift=own + self.shift,
            calibration=calibration,
            validation=self.validation._replace(scores=scores + shift.to(scores)),
        )

    def val_scores(self) -> Iterator[Tensor]:
        """Yield the scores (B, C) of the whole validation set, from before the refit."""
        return (scores + self.shift for scores in (self.tuned.scores() if self.tuned else ()))


def fit(
    splits: Splits,
    loss: LossSettings,
    sgd: SgdSettings,
    *,
    seed: int,
    device: torch.device,
    warm_start: WarmStart | None = None,
    observers: Observers | None = None,
    with_objective: bool = False,
    checkpoints: Checkpoints = NO_CHECKPOINTS,
    deadline: Deadline = NO_DEADLINE,
) -> FitResult:
    """Train a linear classifier, and choose whatever the settings leave open on validation data.

    Args:
        warm_start: An earlier model to bring up to date. The settings then leave nothing open.
        observers: Lightning's callbacks and loggers. They see one fit of the chosen settings, and
            neither the search nor the refit. With None, a plain loop takes Lightning's place.
        with_objective: Whether to measure the paper's equation 1 after each epoch.
    """
    train, whole = splits.train, splits.refit or splits.train
    require_suited(loss, sgd, multilabel=train.labels.multilabel)

    def plan_state() -> dict[str, Any]:
        options: dict[str, Any] = {"with_objective": with_objective, "warm_start": warm_start}
        seconds = deadline.seconds_left()
        plan = make_plan(splits, loss, sgd, seed=seed, device=device, seconds=seconds, **options)
        return plan.state()

    # A plan depends on the machine, so other ranks and a resumed run take the first one.
    state = distributed.run_on_rank_zero(lambda: checkpoints.remember("plan", plan_state))
    plan = TrainingPlan.restore(loss, state)
    folds = plan_folds(splits, plan)
    space = _make_space(plan, splits, device, checkpoints, warm_start and warm_start.gram)
    if (deadline.is_set or warm_start) and not are_watching(observers):
        observers = None  # Lightning takes seconds to import
    runner = Runner(plan, space, splits, folds, checkpoints, deadline, warm_start)

    candidate, searched = runner.choose()
    on_folds, on_val = runner.tune(candidate, searched, observers)
    decider = on_folds or on_val  # of the epochs
    epochs = decider.chosen_epochs() if decider and not warm_start else sgd.max_epochs
    if on_val and splits.refit is None:
        (weights,) = on_val.best
    else:
        title, watchers = ("Refit", unwatched(observers)) if on_val else ("SGD", observers)
        weights, epochs = runner.conclude(title, candidate, on_val or on_folds, epochs, watchers)
    weight, bias = retrying(space, lambda: space.plain(weights))
    require_finite(weight, bias)

    validation = retrying(space, lambda: _validation_scores(space, on_folds, weights, whole))
    calibration, shift = _calibrate(validation)
    stream = Stream(
        seed,
        epochs,
        steps=epochs * math.ceil(len(whole) / plan.batch_size),
        moments=plan.moments,
        counts=plan.class_counts(whole),
        preconditioner=space.for_training(train).preconditioner,
        chosen=(loss, sgd.searched(), candidate),
    )
    space.release()
    chosen = {
        "center": sgd.centers(),
        "average": plan.averages,
        "precondition": plan.sgd.precondition,
        "epochs": epochs,
    }
    curves = {
        "metric": plan.metric(train),
        "search": [curve.record() for curve in searched.pruner.curves] if searched else [],
        "winner": searched.pruner.curves.index(searched.winner()) if searched else None,
        "final": decider.winner().record() if decider else None,
        "cross_validated": folds.cross_validated and bool(folds.tuning),
    }
    return FitResult(
        weight,
        bias + shift,
        shift,
        calibration,
        candidate.settings() | chosen,
        curves,
        validation._replace(scores=validation.scores + shift),
        TunedWeights(space, on_val.best[0], splits.val) if on_val and splits.val else None,
        stream,
        runner.stopped_in,
        space,
    )


def _make_space(
    plan: TrainingPlan,
    splits: Splits,
    device: torch.device,
    checkpoints: Checkpoints,
    saved: SavedGram | None,
) -> Space:
    dense = DenseSpace(splits.fitted_vectors(), plan.dtype, device, plan.centre)
    if plan.is_preconditioned:
        return PreconditioningSpace(dense, plan.sgd.precondition, plan.moments.variances)
    if not plan.uses_gram:
        return dense
    if saved and is_worth_keeping(dense.vectors, device):
        extended = distributed.run_on_rank_zero(lambda: saved.extended(dense.vectors, dense.centre))
        return GramSpace(dense, extended.kernel, extended)
    with distributed.failing_together():
        name = f"gram-{distributed.rank()}"
        own = checkpoints.remember(name, lambda: retrying(dense, dense.gram))
    return GramSpace(dense, distributed.all_reduce(own.to(device)))


def _validation_scores(
    space: Space, tuned: Trial | None, final: Weights, train: Dataset
) -> ValidationScores:
    """Score what each fold held out, or else some training samples with the ``final`` weights."""
    if tuned and any(sets := [fold.val.known() for fold in tuned.folds if fold.val]):
        return _score(space, tuned.best, sets, held_out=True)
    log.info("Nothing is held out: probabilities are fitted to training scores, and are rough")
    return _score(space, [final], [train.sample(_TRAINING_SAMPLES)], held_out=False)


def _score(
    space: Space, weights: Sequence[Weights], sets: Sequence[Dataset], *, held_out: bool
) -> ValidationScores:
    most = max(_SCORES // sets[0].labels.classes // len(sets), 1)
    sets = [data.sample(most) for data in sets]
    pairs = zip(weights, sets, strict=True)
    blocks = [scores for each, data in pairs for _, scores in space.scores(each, data)]
    return ValidationScores(torch.cat(blocks)[:, 0].cpu(), sets[0].concat(*sets[1:]), held_out)


def _calibrate(validation: ValidationScores) -> tuple[Calibration, float]:
    """Fit the probabilities, and return them with a shift for the bias.

    With several labels, a shifted score above 0 says that the label is more likely than not.
    """
    scores, data, held_out = validation
    found = calibrate(scores, data.labels, held_out=held_out, weights=data.weights)
    if not held_out:
        return found, 0.0
    return found._replace(offset=0.0), found.offset / found.slope
