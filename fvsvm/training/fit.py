"""One classifier from its datasets: plan, search, train the final weights, and calibrate."""

import math
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fvsvm.runtime import distributed
from fvsvm.runtime.checkpoints import NO_CHECKPOINTS, Checkpoints
from fvsvm.runtime.clock import NO_DEADLINE, Deadline
from fvsvm.runtime.threads import lending_threads
from fvsvm.store.dataset import Dataset, Splits
from fvsvm.store.gram import is_worth_keeping
from fvsvm.svm.calibration import Calibration, calibrate
from fvsvm.svm.config import LossSettings
from fvsvm.svm.weights import Weights
from fvsvm.training.config import Observers, SgdSettings
from fvsvm.training.folds import plan_folds
from fvsvm.training.gram import GramBasis, gram_seconds
from fvsvm.training.grid import candidates, with_batch_size, with_scale
from fvsvm.training.moments import Moments
from fvsvm.training.online import Stream
from fvsvm.training.plan import GRAM_VECTORS, SHORT, Shape, TrainingPlan, make_plan, require_suited
from fvsvm.training.preconditioner import are_unscaled, better_kind
from fvsvm.training.runner import Runner
from fvsvm.training.solver import require_finite, retrying
from fvsvm.training.spaces import Linear, Space
from fvsvm.training.trial import Trial
from fvsvm.training.warm_start import WarmStart

_SCORES = 1 << 23  # to which probabilities are fitted, at most
_TRAINING_SAMPLES = 1024  # that stand in for those if nothing is held out
_GROWTH_SAMPLES = 256
_BLOCK = 256
# Up to so many multiplications a pass, for at least so many classes, torch gets one thread. More
# would gain little, and on a busy machine each of many small operations would wait for them.
_SMALL_WORK, _FEW = 1 << 26, 64


class ValidationScores(NamedTuple):
    """The scores (N, C) to which probabilities and the fusion of channels are fitted."""

    scores: Tensor
    data: Dataset
    held_out: bool  # False if they are training scores, since nothing was held out
    growth: float = 1  # from their scale to that of the final weights


class TunedWeights(NamedTuple):
    """The weights from before the refit, which have not seen ``val``."""

    space: Space
    basis: GramBasis | None
    weights: Weights
    val: Dataset

    def plain(self) -> Linear:
        return _plain(self.space, self.basis, self.weights)

    def scores(self) -> Iterator[Tensor]:
        """Yield the scores (B, C) of ``val``, in blocks that are the same for every channel."""
        rest = self.weights.bias.new_empty(0, len(self.weights.bias))
        for _, scores in self.space.scores(self.weights, self.val):
            *whole, rest = torch.cat([rest, scores[:, 0]]).split(_BLOCK)
            yield from whole
        yield rest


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
    basis: GramBasis | None  # if it trained in Gram space

    def shifted(self, shift: Tensor, calibration: Calibration) -> "FitResult":
        """Return the result with ``shift`` (C,) added to the bias, and to every score."""
        scores, own = self.validation.scores, shift.to(self.bias)
        return self._replace(
            bias=self.bias + own,
            shift=own + self.shift,
            calibration=calibration,
            validation=self.validation._replace(scores=scores + shift.to(scores)),
        )

    def expected_scores(self) -> Tensor:
        """Return the held-out scores (N, C) on the scale of the final weights."""
        scores, _, _, growth = self.validation
        shift = torch.as_tensor(self.shift).to(scores)
        return (scores - shift) * growth + shift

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
    repeatable: bool = False,
    checkpoints: Checkpoints = NO_CHECKPOINTS,
    deadline: Deadline = NO_DEADLINE,
) -> FitResult:
    """Train a linear classifier, and choose whatever the settings leave open on validation data.

    Args:
        warm_start: An earlier model to bring up to date. The settings then leave nothing open.
        observers: Lightning's callbacks and loggers. They see one fit of the chosen settings, and
            neither the search nor the refit. With None, a plain loop takes Lightning's place.
        with_objective: Whether to measure the paper's equation 1 after each epoch.
        repeatable: Whether the ``selected`` settings must give these very weights again. With no
            refit, the winner of the search then trains once more, alone.
    """
    require_suited(loss, sgd, multilabel=splits.train.labels.multilabel)

    def plan_state() -> dict[str, Any]:
        plan = _plan_for(splits, loss, sgd, device, deadline, warm_start)
        return replace(plan, seed=seed, with_objective=with_objective).state()

    # A deadline and rounding can sway a plan, so other ranks and a resumed run take the first one.
    state = distributed.run_on_rank_zero(lambda: checkpoints.remember("plan", plan_state))
    plan, basis = TrainingPlan.restore(state), None
    assert plan.moments is not None
    centre, variances = plan.centre, None if plan.uses_gram else plan.moments.variances
    if plan.uses_gram:
        long = Space(splits.fitted_vectors(), plan.dtype, device, centre)
        basis = GramBasis(long, checkpoints, warm_start and warm_start.gram)
        splits, centre = basis.embed(splits), None
    train, whole = splits.train, splits.final
    counts = plan.class_counts(train)
    searches = plan.races_closed_form or len(candidates(with_batch_size(plan, counts), counts)) > 1
    needs_large_validation = (
        searches or sgd.eta == "auto" or (plan.is_update and sgd.early_stopping)
    )
    folds = plan_folds(
        splits, seed, searches=needs_large_validation, stops_early=sgd.early_stopping
    )
    if sgd.may_precondition() and plan.sgd.precondition != "none" and not basis:
        kind = distributed.run_on_rank_zero(lambda: better_kind(train, folds.splits))
        plan = plan.with_sgd(precondition=kind)
    vectors, kind = splits.fitted_vectors(), plan.sgd.precondition
    space = Space(vectors, plan.dtype, device, centre, kind, variances)
    is_small = len(vectors) * vectors.dimension * max(train.labels.classes, _FEW) <= _SMALL_WORK
    with lending_threads() if is_small and not plan.is_exact else nullcontext():
        if plan.sgd.batch_size != 1 or plan.sgd.start != "zero":
            own = folds.splits[0].train if folds.splits and plan.refits_warm else train
            products = retrying(space, lambda: space.for_training(own).products(own))
            plan = with_batch_size(with_scale(plan, products), counts)
        runner = Runner(plan, space, splits, folds, checkpoints, deadline, warm_start)

        grid = candidates(plan, counts)
        rounds = [[grid[0]._replace(eta=0.0)], grid] if plan.races_closed_form else [grid]
        searched = runner.search(rounds) if searches and folds.splits else None
        candidate = searched.winner().candidate if searched else grid[0]
        on_folds, on_val = runner.tune(candidate, searched, observers, repeatable=repeatable)
        decider = on_folds or on_val  # of the epochs
        epochs = decider.winner().best_epoch if decider and not warm_start else sgd.max_epochs
        if on_val and splits.refit is None:
            (weights,) = on_val.best
        else:
            title, watchers = ("Refit", None) if on_val else ("SGD", observers)
            weights, epochs = runner.conclude(
                title, candidate, on_val or on_folds, epochs, watchers
            )
    weight, bias = _plain(space, basis, weights)
    require_finite(weight, bias)

    validation = retrying(space, lambda: _validation_scores(space, on_folds, weights, whole))
    calibration, shift = _calibrate(validation)
    # `partial_fit` takes single steps, and the best guess is the longest that it can trust there.
    stream_candidate = candidate if candidate.takes_steps else grid[0]
    if sgd.batch_size == "auto" and plan.batch_size > 1:
        eta = min(stream_candidate.eta, grid[0].eta) * plan.usual / plan.batch_size
        stream_candidate = stream_candidate._replace(eta=eta)
    stream = Stream(
        seed,
        epochs,
        steps=epochs * math.ceil(len(whole) / (1 if sgd.batch_size == "auto" else plan.batch_size)),
        moments=plan.moments,
        counts=plan.class_counts(whole),
        preconditioner=None if basis else runner.space.for_training(train).preconditioner,
        chosen=(loss, sgd.searched(), stream_candidate),
    )
    space.release()
    chosen = {
        "batch_size": plan.batch_size,
        "start": plan.sgd.start if candidate.takes_steps else "means",
        "center": plan.sgd.center,
        "average": plan.sgd.average,
        "precondition": plan.sgd.precondition,
        "epochs": epochs,
    }
    curves = {
        "metric": plan.metric(train),
        "search": [curve.record() for curve in searched.pruner.curves] if searched else [],
        "winner": searched.pruner.curves.index(searched.winner()) if searched else None,
        "final": decider.winner().record() if decider else None,
        "cross_validated": folds.cross_validated and bool(folds.splits),
    }
    return FitResult(
        weight,
        bias + shift,
        shift,
        calibration,
        candidate.settings() | chosen,
        curves,
        validation._replace(scores=validation.scores + shift),
        TunedWeights(space, basis, on_val.best[0], splits.val) if on_val and splits.val else None,
        stream,
        runner.stopped_in,
        basis,
    )


def _plan_for(
    splits: Splits,
    loss: LossSettings,
    sgd: SgdSettings,
    device: torch.device,
    deadline: Deadline,
    warm_start: WarmStart | None,
) -> TrainingPlan:
    """Make the plan for the shape of the data, and add what a look at its vectors shows."""
    train, vectors = splits.train, splits.fitted_vectors()
    if sgd.may_precondition() and vectors.dimension > SHORT and are_unscaled(train.vectors):
        sgd = replace(sgd, precondition="standardize")
    is_saved = bool(warm_start and warm_start.gram and is_worth_keeping(vectors, device))
    in_time = not deadline.is_set or (
        gram_seconds(len(vectors), vectors.dimension, device) < deadline.seconds_left() / 2
    )
    allows_gram = (is_saved or in_time) and len(vectors) <= GRAM_VECTORS
    plan = make_plan(Shape.of(train), loss, sgd, allows_gram=allows_gram)
    return replace(
        plan,
        uses_gram=plan.uses_gram or is_saved,
        moments=Moments.of(splits.final.vectors),
        is_weighted=any(part and part.weights_shift_classes() for part in (train, splits.val)),
        is_update=warm_start is not None,
    )


def _plain(space: Space, basis: GramBasis | None, weights: Weights) -> Linear:
    """Return the W and bias for the user's vectors, from weights of the space."""
    linear = retrying(space, lambda: space.plain(weights))
    return basis.expand(linear) if basis else linear


def _validation_scores(
    space: Space, tuned: Trial | None, final: Weights, train: Dataset
) -> ValidationScores:
    """Score what each fold held out, or else some training samples with the ``final`` weights."""
    if tuned and any(sets := [fold.val.known() for fold in tuned.folds if fold.val]):
        found = _score(space, tuned.best, sets, held_out=True)
        return found._replace(growth=_growth(space, tuned, final))
    return _score(space, [final], [train.sample(_TRAINING_SAMPLES)], held_out=False)


def _growth(space: Space, tuned: Trial, final: Weights) -> float:
    """Return the scale of the final weights' scores, as a multiple of the folds'.

    Other steps give another scale. It is measured on samples that have trained both.
    """
    sets = [fold.train.sample(_GROWTH_SAMPLES // len(tuned.folds)) for fold in tuned.folds]
    then, now = (
        _score(space, weights, sets, held_out=False).scores.double()
        for weights in (tuned.best, [final] * len(sets))
    )
    before, after = ((each.amax(1).mean() - each.mean()).item() for each in (then, now))
    return after / before if before else 1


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
    scores, data, held_out, _ = validation
    found = calibrate(scores, data.labels, held_out=held_out, weights=data.weights)
    if not held_out:
        return found, 0.0
    return found._replace(offset=0.0), found.offset / found.slope
