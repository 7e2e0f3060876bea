"""One classifier from its datasets: choose the settings, train the final weights, and calibrate."""

import math
from dataclasses import replace
from functools import partial

import torch

from fvsvm._checkpoints import NO_CHECKPOINTS, Checkpoints
from fvsvm._forecast import Forecast, Stage, product_rate
from fvsvm.store._dataset import Splits
from fvsvm.svm._settings import LossSettings
from fvsvm.training._calibrating import fit_calibration, gather_evidence
from fvsvm.training._fitted import Fitted, Tuned
from fvsvm.training._folds import Folds, plan_folds
from fvsvm.training._grid import Grids
from fvsvm.training._method import SHORT, Method, require_suited
from fvsvm.training._moments import Moments
from fvsvm.training._observers import Observers, are_watching, unwatched
from fvsvm.training._online import Progress
from fvsvm.training._preconditioner import are_unscaled, better_kind, is_isotropic
from fvsvm.training._runner import Runner
from fvsvm.training._settings import SgdSettings
from fvsvm.training._solver import require_finite
from fvsvm.training._spaces import DenseSpace, GramSpace, PreconditioningSpace, Space, measured_once
from fvsvm.training._workload import Workload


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
) -> Fitted:
    """``observers`` see one fit of the chosen settings, and neither the search nor the refit.

    ``stage`` is the fit's part in the run's forecast, and has its deadline.
    """
    train, whole, stage = splits.train, splits.refit or splits.train, stage or Stage(Forecast())
    require_suited(loss, sgd, multilabel=train.labels.multilabel)
    moments = measured_once(lambda: Moments.of(whole.vectors))
    method = Method(loss, sgd, moments, seed, min(sgd.batch_size, len(train)), with_objective)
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
    evidence = space.fitting(lambda: gather_evidence(space, *held_out, weights, whole))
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
    return Fitted(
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


def _planned(method: Method, splits: Splits, checkpoints: Checkpoints) -> tuple[Method, Folds]:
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


def _workload(method: Method, grid: Grids, splits: Splits, folds: Folds, vectors: int) -> Workload:
    train, val = folds.tuning[0][:2] if folds.tuning else (splits.train, None)
    again = splits.refit is not None or (folds.cross_validated and bool(folds.tuning))
    sizes = {"vectors": vectors, "train": len(train), "val": len(val or ())}
    return Workload.of(method, grid, **sizes, folds=len(folds.tuning), again=again)


def cheaper_space(workload: Workload, seconds: float, device: torch.device) -> type[Space]:
    """A Gram matrix may take half of the ``seconds`` that there are."""
    has_time = seconds == math.inf or workload.gram_seconds(device) < seconds / 2
    return GramSpace if has_time and workload.prefers_gram() else DenseSpace
