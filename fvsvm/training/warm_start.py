"""Go on from an earlier run's weights, with its settings. docs/update.md gives the method."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch

from fvsvm.runtime.checkpoints import Checkpoints
from fvsvm.runtime.clock import Stage
from fvsvm.store.dataset import Dataset, Splits
from fvsvm.store.known_gram import KnownGram, is_worth_keeping
from fvsvm.store.vectors import VectorSet
from fvsvm.svm.config import LossSettings
from fvsvm.svm.weights import DenseWeights, Weights
from fvsvm.training.config import Observers, SgdSettings, are_watching
from fvsvm.training.fit import FitResult, Linear, Tuned, fit_calibration, validation_scores
from fvsvm.training.folds import is_large, places_in_class, plan_folds
from fvsvm.training.grid import Grids
from fvsvm.training.moments import Moments
from fvsvm.training.plan import TrainingPlan, require_suited
from fvsvm.training.planner import Workload
from fvsvm.training.runner import Runner
from fvsvm.training.solver import InitialWeights, require_finite
from fvsvm.training.spaces import DenseSpace, GramSpace, PreconditioningSpace, Space, measured_once

_REPLAY = 4  # visits to old samples for each to a new one
_MOST = 2 / 3  # of the earlier run's passes, which is also what a new class gets
_CALIBRATED = 5000  # validation samples, at most


class Start(NamedTuple):
    """What one channel goes on from. Its weights have a row for each of today's classes."""

    final: Linear | None  # None if they are not known, and training starts from zero
    tuned: Linear | None  # from before the refit
    new: np.ndarray  # the ids of the samples that those have not seen as they are now
    selected: dict[str, object]
    gram: KnownGram | None
    stops_early: bool  # whether the earlier run held samples out where it had no validation set


def go_on(
    splits: Splits,
    loss: LossSettings,
    sgd: SgdSettings,
    start: Start,
    *,
    seed: int,
    device: torch.device,
    observers: Observers | None,
    checkpoints: Checkpoints,
    stage: Stage,
) -> FitResult:
    """As ``fit``, with settings that leave nothing open.

    The weights from before the refit are updated too, so that validation stays honest.
    """
    train, val, whole = splits.train, splits.val, splits.refit or splits.train
    require_suited(loss, sgd, multilabel=train.labels.multilabel)
    moments = measured_once(lambda: Moments.of(whole.vectors))
    method = TrainingPlan(loss, sgd, moments, seed, min(sgd.batch_size, len(train)), is_update=True)
    method = method.for_shape(len(train), train.labels.classes)
    is_small = not is_large(len(train), train.labels.classes)
    kinds = {"searches": is_small and start.stops_early, "stops_early": start.stops_early}
    folds = plan_folds(splits, seed=seed, **kinds)
    on_folds = folds.tuning if folds.cross_validated else []
    updater = _Updater(method, splits, start, len(on_folds), device, checkpoints, stage)
    space, watchers = updater.space, observers if are_watching(observers) else None

    if val is not None and splits.refit is not None:
        tuned = updater.update("SGD", train, start.tuned, val, watchers)
        weights = updater.update("Refit", whole, start.final)
    else:
        tuned = weights = updater.update("SGD", train, start.final, val, watchers)
    held_out, judges = on_folds, updater.from_zero("Folds", on_folds) if on_folds else []
    if val is not None and not on_folds:
        held_out, judges = [Splits(train, val.sample(_CALIBRATED))], [tuned]
    stage.skip()
    weight, bias = space.plain(weights)
    require_finite(weight, bias)
    evidence = space.fitting(lambda: validation_scores(space, held_out, judges, weights, whole))
    calibration, shift = fit_calibration(evidence)
    space.release()
    curves: dict[str, Any] = {
        "metric": method.metric(train),
        "search": [],
        "winner": None,
        "final": None,
        "cross_validated": bool(on_folds),
    }
    return FitResult(
        weight,
        bias + shift,
        shift,
        calibration,
        start.selected,
        curves,
        evidence._replace(scores=evidence.scores + shift),
        Tuned(space, tuned, val) if val else None,
        space.gram_to_keep(),
    )


class _Updater:
    """The trials of one channel, and their space."""

    def __init__(
        self,
        method: TrainingPlan,
        splits: Splits,
        start: Start,
        folds: int,
        device: torch.device,
        checkpoints: Checkpoints,
        stage: Stage,
    ) -> None:
        self._method, self._start, self._epochs = method, start, method.sgd.max_epochs
        train, vectors = splits.train, splits.fitted_vectors()
        grid = Grids(method, method.task(train))
        self._candidate = grid.candidate(grid.start()[0])
        given = [each for each in (start.final, start.tuned) if each]
        passes = self._passes(train) * len(given) + self._epochs * (folds + (not start.final))
        passes += self._epochs * (splits.refit is not None and not start.tuned)
        count = len(vectors) + sum(len(bias) for _, bias in given)
        sizes = {"vectors": count, "train": len(train), "val": 0, "folds": 0}
        workload = Workload.of(method, grid, **sizes, again=False)
        workload = workload._replace(passes=math.ceil(passes), device=device)
        known = start.gram if passes and is_worth_keeping(vectors, device) else None
        is_gram = measured_once(
            lambda: checkpoints.remember("space", lambda: bool(known) or workload.prefers_gram())
        )

        # A Gram space holds W as a sum of its vectors, so the rows of W join them.
        self._rows: dict[int, VectorSet] = {}
        for weight, _ in given if is_gram else ():
            rows = weight if method.centre is None else weight + method.centre.to(weight)
            self._rows[id(weight)] = VectorSet.of(rows.numpy())
        vectors, dtype = vectors.concat(*self._rows.values()), method.dtype
        kind = GramSpace if is_gram else DenseSpace
        self.space: Space = kind(vectors, dtype, device, method.centre, checkpoints)
        if isinstance(self.space, GramSpace):
            self.space.known = known
        if method.is_preconditioned:
            variances = method.moments.variances
            self.space = PreconditioningSpace(self.space, method.sgd.precondition, variances)
        self._runner = Runner(method, self.space, checkpoints, workload, stage)
        self._train = train

    def from_zero(
        self, title: str, folds: list[Splits], observers: Observers | None = None
    ) -> list[Weights]:
        folds = folds if observers else [Splits(fold.train) for fold in folds]
        self._runner.space = self.space
        return self._run(title, folds, observers, self._epochs)

    def update(
        self,
        title: str,
        data: Dataset,
        earlier: Linear | None,
        val: Dataset | None = None,
        observers: Observers | None = None,
    ) -> Weights:
        """Only ``observers`` need ``val``, to see its metrics after each pass."""
        if earlier is None:
            return self.from_zero(title, [Splits(data, val)], observers)[0]
        before = self._placed(*earlier)
        if not (passes := self._passes(data)):
            return before
        method, share = self._method, min(passes / self._epochs, 1)
        is_new = np.isin(data.ids, self._start.new)
        visited = _rehearsal(data, is_new, passes, self._epochs, method.seed)
        steps = self._epochs * math.ceil(len(data) / method.batch_size)
        # The new passes take the place of as many old ones, or many updates would overtrain.
        # Without a mean to smooth them, a few passes can refit only half as much.
        shortening = 1 - (share if method.averages else share / 2)
        origin = InitialWeights([before], self._epochs, steps, shortening)
        self._runner.space = self.space.for_training(self._train)
        folds = [Splits(visited, val if observers else None)]
        (after,) = self._run(title, folds, observers, math.ceil(passes), origin)
        if method.averages and not self._candidate.decaying:  # a short mean is a noisy one
            after.move_toward(before, 1 - max(share, self._changed_in_class(data)))
        return after

    def _run(
        self,
        title: str,
        folds: list[Splits],
        observers: Observers | None,
        epochs: int,
        origin: InitialWeights | None = None,
    ) -> list[Weights]:
        trial = self._runner.train(title, self._candidate, folds, observers, epochs, origin)
        if trial.is_cut:
            self._runner.stage.forecast.cut(f"training stopped in pass {trial.epoch} of {epochs}")
        return trial.best

    def _passes(self, data: Dataset) -> float:
        """Over the old samples: a whole number, or a part of one."""
        changed = np.isin(data.ids, self._start.new).mean()
        passes = self._epochs * min(
            max(_REPLAY * changed, _MOST * self._changed_in_class(data)), _MOST
        )
        return math.ceil(passes) if passes > 1 else passes

    def _changed_in_class(self, data: Dataset) -> float:
        """The share of new samples, in the class where that is largest."""
        strata, is_new = data.labels.strata(), np.isin(data.ids, self._start.new)
        return (np.bincount(strata, is_new) / np.bincount(strata).clip(1)).max()

    def _placed(self, weight: torch.Tensor, bias: torch.Tensor) -> Weights:
        """The weights that give the same scores in the space."""
        space = self.space
        placed = space.zero_weights(len(bias))
        if isinstance(placed, DenseWeights):
            placed.matrix.copy_(weight[:, space.columns])
        else:
            (rows,) = space.inputs(space.rows_of(self._rows[id(weight)]), [slice(None)])
            placed.add(torch.eye(len(bias), dtype=space.dtype, device=space.device), rows)
        placed.bias.copy_(bias if space.centre is None else bias + weight @ space.centre.to(weight))
        return placed


def _rehearsal(data: Dataset, is_new: np.ndarray, passes: float, epochs: int, seed: int) -> Dataset:
    """The samples of a pass, weighted so that a new one gets about ``epochs`` visits in all."""
    places, sizes = places_in_class(data.labels.strata(), seed)
    is_kept = is_new | (places < np.ceil(sizes * passes))
    rates = np.where(is_new, epochs / max(passes, 1), 1.0)
    weights = rates if data.weights is None else rates * data.weights
    return replace(data, weights=weights).take(is_kept)
