"""Make the plan of a fit from a look at its data. This runs on one rank, and talks to no other."""

import logging
import math
import time
from dataclasses import replace

import torch

from fvsvm.runtime.logging import quiet
from fvsvm.store.dataset import Splits
from fvsvm.store.gram import is_worth_keeping
from fvsvm.svm.config import LossSettings
from fvsvm.training.config import SgdSettings
from fvsvm.training.folds import Folds, plan_folds
from fvsvm.training.grid import Grids
from fvsvm.training.moments import Moments
from fvsvm.training.plan import SHORT, TrainingPlan
from fvsvm.training.preconditioner import are_unscaled, better_kind, is_isotropic
from fvsvm.training.spaces import gram_fits
from fvsvm.training.warm_start import WarmStart

# Costs, in the multiplications of a matrix product that take as long.
_READ_COST = 100  # of one stored value
_GRAM_COST = 1.5  # of one multiplication for the Gram matrix, which is far larger than any cache
_GRAM_STEP_COST = 32  # of one sample's steps, for each candidate and column of the Gram matrix
_SAMPLED_COST = 25, 6  # of a sampled score's value and steps: by sample, and by class


def make_plan(
    splits: Splits,
    loss: LossSettings,
    sgd: SgdSettings,
    *,
    seed: int,
    device: torch.device,
    seconds: float = math.inf,
    with_objective: bool = False,
    warm_start: WarmStart | None = None,
) -> TrainingPlan:
    """Settle the kind of search, the preconditioner and the space, for a fit of ``seconds``."""
    train, classes = splits.train, splits.train.labels.classes
    plan = TrainingPlan(
        loss,
        sgd,
        Moments.of((splits.refit or train).vectors),
        seed,
        batch_size=min(sgd.batch_size, len(train)),
        with_objective=with_objective,
        is_weighted=any(part and part.weights_shift_classes() for part in (train, splits.val)),
        is_update=warm_start is not None,
    ).for_shape(len(train), classes)
    if sgd.may_precondition() and train.vectors.dimension > SHORT:
        plan = plan.preconditioned("standardize" if are_unscaled(train.vectors) else "none")
    if len(Grids(plan, plan.class_counts(train)).start()) > 1:
        plan = replace(plan.for_search(len(train), classes), searches=True)
    with quiet(logging.ERROR):  # the fit draws them again, on every rank
        folds = plan_folds(splits, plan)
    if sgd.may_precondition() and plan.is_preconditioned:
        plan = plan.preconditioned(better_kind(train, folds.search))
    if plan.searches and plan.is_quick:
        plan = replace(plan, is_isotropic=is_isotropic(train, plan.sgd.precondition))

    vectors = splits.fitted_vectors()
    count, dimension = len(vectors), vectors.dimension
    has_gram = bool(warm_start and warm_start.gram and is_worth_keeping(vectors, device))
    uses_gram = has_gram or (
        not plan.is_preconditioned
        and gram_fits(count, dimension, getattr(torch, sgd.dtype).itemsize, device)
        and _is_gram_cheaper(plan, splits, count, folds, warm_start)
        and (seconds == math.inf or _gram_seconds(count, dimension, device) < seconds / 2)
    )
    return replace(plan, uses_gram=uses_gram)


def _is_gram_cheaper(
    plan: TrainingPlan, splits: Splits, count: int, folds: Folds, warm_start: WarmStart | None
) -> bool:
    """Compare what all candidates' likely passes over ``count`` vectors cost in the two spaces.

    In Gram space they start from zero. Among the vectors a warm start needs only some of them.
    """
    grid = Grids(plan, plan.class_counts(folds.search[0].train if folds.search else splits.train))
    first, passes = grid.start(), plan.sgd.max_epochs
    if plan.sgd.early_stopping and folds.tuning and not plan.is_update:
        passes = min(passes, 3 * plan.patience(len(folds.tuning[0].train)))
    if splits.refit is not None or (folds.cross_validated and folds.tuning):
        passes *= 2
    scores: float = splits.train.labels.classes
    if plan.is_brief:
        asked = plan.loss_class(grid.counts, [grid.candidate(first[0])]).scores_per_sample
        scores = min(_SAMPLED_COST[plan.loss_class.by_class] * asked, scores)
    dimension = splits.train.vectors.dimension
    candidates = len(first) * max(len(folds.tuning), 1)
    dense = passes * (candidates * scores + _READ_COST) * dimension
    if warm_start and warm_start.final and not (folds.cross_validated and folds.tuning):
        dense *= warm_start.replayed_share(splits.train)
    return count * dimension / 2 + passes * candidates * _GRAM_STEP_COST * count < dense


def _gram_seconds(count: int, dimension: int, device: torch.device) -> float:
    """Estimate the time of the Gram matrix from that of a small product."""
    side = 512 if device.type == "cpu" else 4096
    matrix, times = torch.ones(side, side, device=device), []
    for _ in range(5):
        start = time.perf_counter()
        (matrix @ matrix)[0, 0].item()
        times.append(time.perf_counter() - start)
    return _GRAM_COST * count**2 * dimension / 2 * min(times) / side**3
