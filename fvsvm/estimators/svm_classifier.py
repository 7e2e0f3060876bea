"""MERGED: The trainer as a scikit-learn estimator.

From scores (N, C) to what a scikit-learn classifier returns.
"""

import dataclasses
import os
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import torch
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from fvsvm.data.arrays.values import widened
from fvsvm.data.hierarchy import read_costs
from fvsvm.data.labels import Labels, meaning_of_minus_one, plain_marks
from fvsvm.estimators.arguments import deadline_of, seed_of, training_settings, working
from fvsvm.estimators.samples import (
    evened,
    merge_copies,
    read_matrix,
    splits_of,
    weighed,
    with_copies_grouped,
    without_outliers,
)
from fvsvm.estimators.targets import (
    classes_of,
    encode_targets,
    names_of,
    read_groups,
    read_targets,
    read_weights,
    relative,
    weighed_targets,
)
from fvsvm.evaluation.metrics import MetricAccumulator
from fvsvm.model.inference import Channel, ScoreBlocks, block_rows
from fvsvm.model.io import TrainedOn
from fvsvm.model.model import Model
from fvsvm.pipeline.config import Settings
from fvsvm.pipeline.identity import VECTORS
from fvsvm.pipeline.train import train_on_vectors
from fvsvm.pipeline.workspace import open_workspace
from fvsvm.runtime.compute import computing
from fvsvm.runtime.devices import find_device
from fvsvm.runtime.errors import FvsvmError, is_one_of
from fvsvm.store.dataset import Dataset
from fvsvm.store.index import vector_checksums
from fvsvm.store.reader import cuts_of
from fvsvm.svm.calibration import Calibration, calibrate
from fvsvm.svm.config import JointSettings, LossSettings, OneVsRestSettings
from fvsvm.svm.losses import contenders, loss_schemas
from fvsvm.training.config import SgdSettings
from fvsvm.training.online import Stream, partial_fit


def predictions(scores: ScoreBlocks, classes: np.ndarray, *, multilabel: bool) -> np.ndarray:
    return scores.above_zero() if multilabel else classes[scores.best()]


@computing()
def quality(
    scores: ScoreBlocks,
    classes: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
    *,
    multilabel: bool,
) -> float:
    """Accuracy or, for several labels, mean average precision."""
    if not multilabel:
        right = classes[scores.best()].astype(object) == targets.astype(object)
        return float(np.average(right, weights=weights / weights.max()))
    shaped = np.empty((scores.samples, len(classes)), np.int8)
    labels = Labels.of(encode_targets(targets, classes, shaped, "y"), classes.tolist())
    card, start = MetricAccumulator(evened(weighed(shaped, labels, weights))), 0
    for block in scores.blocks:
        if (counts := weights[start : start + len(block)] > 0).any():
            card.add(torch.from_numpy(block[counts])[:, None])
        start += len(block)
    return card.metrics()["map"].item()


_ROUGH_CALIBRATION = 1024  # samples of a `partial_fit` batch


class SVMClassifier(ClassifierMixin, BaseEstimator):
    """A linear SVM trained by SGD, which chooses its own settings on validation data.

    The arguments are the config keys ``loss.*``, ``sgd.*`` and ``time_budget``, and
    docs/reference.md explains each. ``X`` is an array, a tensor or a data frame (N, D). ``y`` is a
    label for each row or, for several labels, a matrix (N, C) of 1 for yes, 0 for no and -1 for
    ignore.

    Fitting sets ``classes_``, ``coef_`` (C, D), ``intercept_`` (C,), ``selected_`` (the settings
    that were used) and ``n_iter_`` (the passes). Two classes share one row, as in scikit-learn.
    """

    time_budget: float | None = None  # for pickles of release 1
    cost: str = JointSettings.cost
    precondition: str = SgdSettings.precondition
    _trained_on: TrainedOn | None = None  # unknown after `partial_fit`
    _shift: float | torch.Tensor = 0.0  # the part of the bias that `fit` added after SGD
    _minus_one: str | None = "no"  # what it has meant in the label matrices of training

    def __init__(
        self,
        *,
        loss: str = "ovr",
        beta: float | str = OneVsRestSettings.beta,
        cost: str = JointSettings.cost,
        eta: float | str = SgdSettings.eta,
        weight_decay: float | str | None = SgdSettings.weight_decay,
        schedule: str = SgdSettings.schedule,
        batch_size: int = SgdSettings.batch_size,
        max_epochs: int = SgdSettings.max_epochs,
        min_epochs: int | str = SgdSettings.min_epochs,
        early_stopping: bool = SgdSettings.early_stopping,
        patience: int | str = SgdSettings.patience,
        min_delta: float = SgdSettings.min_delta,
        metric: str = SgdSettings.metric,
        refit: bool | str = "auto",
        class_weight: str | Mapping[Any, float] | None = SgdSettings.class_weight,
        hierarchy: str | os.PathLike[str] | None = None,
        shuffle: bool = SgdSettings.shuffle,
        replacement: bool = SgdSettings.replacement,
        fit_intercept: bool = SgdSettings.fit_intercept,
        center: bool | str = SgdSettings.center,
        average: bool | str = SgdSettings.average,
        precondition: str = SgdSettings.precondition,
        dtype: str = "auto",
        time_budget: float | None = None,
        verbose: bool = False,
        random_state: Any = None,
        device: str | torch.device = "auto",
    ) -> None:
        self.loss = loss
        self.beta = beta
        self.cost = cost
        self.eta = eta
        self.weight_decay = weight_decay
        self.schedule = schedule
        self.batch_size = batch_size
        self.max_epochs = max_epochs
        self.min_epochs = min_epochs
        self.early_stopping = early_stopping
        self.patience = patience
        self.min_delta = min_delta
        self.metric = metric
        self.refit = refit
        self.class_weight = class_weight
        self.hierarchy = hierarchy
        self.shuffle = shuffle
        self.replacement = replacement
        self.fit_intercept = fit_intercept
        self.center = center
        self.average = average
        self.precondition = precondition
        self.dtype = dtype
        self.time_budget = time_budget
        self.verbose = verbose
        self.random_state = random_state
        self.device = device

    def fit(
        self,
        X: Any,
        y: Any,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight: Any = None,
        groups: Any = None,
        *,
        sample_weight_val: Any = None,
    ) -> Self:
        """Train from zero. Without ``X_val``, settings are cross-validated and all of X is used.

        A row is drawn, and counts in validation and calibration, in proportion to its weight.
        Near-copies, and rows with the same value in ``groups``, stay on one side of every fold.
        ``X_val`` only chooses the settings, unless ``refit`` is true. ``sample_weight_val`` weighs
        its rows, on the scale of ``sample_weight``.
        """
        with working(self, verbose=self.verbose):
            deadline = deadline_of(self)
            if (X_val is None) != (y_val is None):
                raise FvsvmError("X_val and y_val go together: pass both, or neither.")
            if X_val is None and sample_weight_val is not None:
                raise FvsvmError("sample_weight_val weighs X_val: pass that too, or neither.")
            x = read_matrix(self, X, reset=True)
            targets, weights = read_targets(y, len(x)), read_weights(sample_weight, len(x))
            targets = weighed_targets(targets, weights)
            self._minus_one, targets = meaning_of_minus_one(targets), plain_marks(targets)
            classes = classes_of(targets)
            train, val = self._dataset(x, targets, classes, weights), None
            loss, sgd = self._settings(train, x, classes)
            if groups is not None:
                train = dataclasses.replace(train, groups=read_groups(groups, len(x))[train.ids])
            if X_val is not None:
                val = self._validation(X_val, y_val, sample_weight_val, train, classes)
            if sgd.has_open_steps() and sgd.shuffle:
                train = merge_copies(train, x, grouped=groups is not None)
            searched = sgd.eta, sgd.weight_decay, loss.name, getattr(loss, "beta", None)
            if sgd.early_stopping or "auto" in searched:
                train = with_copies_grouped(train, val)
            splits = splits_of(train, val, refit=sgd.refit)
            seed = seed_of(self.random_state)
            with open_workspace(find_device(self.device), deadline=deadline) as workspace:
                settings = Settings(loss, sgd, seed)
                (fitted,) = train_on_vectors(
                    splits, settings, workspace, with_objective=bool(self.verbose)
                ).fits
            seen = vector_checksums(train.vectors.concat(val.vectors) if val else train.vectors)
        self._trained_on = TrainedOn.of(VECTORS, seen)
        self._shift = torch.as_tensor(fitted.shift, dtype=fitted.bias.dtype).cpu()
        self._adopt(classes, fitted.weight, fitted.bias, fitted.calibration, fitted.selected)
        weight, bias = self._head
        self._stream = fitted.stream._replace(weights=(weight, bias - self._shift))
        return self

    @computing()
    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Make one pass over these samples. The first call needs all the ``classes``.

        ``sample_weight`` shares out the steps of this pass among them.
        """
        with working(self, verbose=self.verbose):
            is_first = not hasattr(self, "classes_")
            x = read_matrix(self, X, reset=is_first)
            targets, weights = read_targets(y, len(x)), read_weights(sample_weight, len(x))
            targets = weighed_targets(targets, weights)
            # A later batch may lack a 0 by chance, and must not change what -1 means.
            if is_first or meaning_of_minus_one(targets) == "ignore":
                self._minus_one = meaning_of_minus_one(targets)
            targets = plain_marks(targets, self._minus_one or "ignore")
            if is_first and classes is None and targets.ndim == 1:
                raise FvsvmError("classes must be passed on the first call to partial_fit.")
            if classes is not None and targets.ndim == 1:
                classes = classes_of(read_targets(classes, len(classes)))
                if not is_first and not np.array_equal(classes, self.classes_):
                    raise FvsvmError("classes differs from the earlier calls': leave it out.")
            else:
                classes = classes_of(targets) if is_first else self.classes_
            if not is_first and self._calibration.multilabel != (targets.ndim == 2):
                raise FvsvmError("y must keep its form: a label for each row, or a matrix.")
            data = evened(self._dataset(x, targets, classes, weights))
            stream = Stream(seed_of(self.random_state)) if is_first else self._stream
            stream, candidate = partial_fit(
                stream, data, *self._settings(data, x, classes), find_device(self.device)
            )
        weight, bias = stream.result
        if stream.chosen:  # it follows a fit
            calibration, bias = self._calibration, bias + self._shift
        else:
            sample = data.sample(_ROUGH_CALIBRATION)
            scores = Channel(None, weight, bias).scores(sample.vectors.read(np.arange(len(sample))))
            calibration = calibrate(scores, sample.labels, held_out=False, weights=sample.weights)
        self._stream, self._trained_on = stream, None
        self._adopt(classes, weight, bias, calibration, candidate.settings() | {"epochs": 1})
        return self

    def decision_function(self, X: Any) -> np.ndarray:
        """Scores (N, C). For two classes, half the lead of the second one (N,)."""
        scores = self._scores(X).gather()
        return scores[:, 1] if len(self.coef_) < len(self.classes_) else scores

    def predict(self, X: Any) -> np.ndarray:
        """Each row's best class (N,). For several labels, 1 where a score is above 0 (N, C)."""
        scores = self._scores(X)
        return predictions(scores, self.classes_, multilabel=self._calibration.multilabel)

    def predict_proba(self, X: Any) -> np.ndarray:
        """Calibrated probabilities (N, C), in the same order as the scores."""
        scores, chances = self._scores(X), self._calibration.probabilities
        return scores.gather(lambda block: chances(torch.from_numpy(block)).numpy())

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Accuracy. For several labels, mean average precision."""
        scores = self._scores(X)
        targets = plain_marks(read_targets(y, scores.samples), self._minus_one)
        weights = read_weights(sample_weight, scores.samples)
        multilabel = self._calibration.multilabel
        return quality(scores, self.classes_, targets, weights, multilabel=multilabel)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a model file that ``fvsvm.load`` opens. An existing folder gets the usual name."""
        check_is_fitted(self)
        weight, bias = map(torch.tensor, self._rows())
        channels = [Channel(None, weight, bias)]
        Model(names_of(self.classes_), channels, self._calibration, {}, self._trained_on).save(path)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "coef_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        known = is_one_of(self.loss, loss_schemas())
        tags.classifier_tags.multi_label = known and bool(contenders(self.loss, multilabel=True))
        return tags

    def _dataset(
        self, x: np.ndarray, targets: np.ndarray, classes: np.ndarray, weights: np.ndarray
    ) -> Dataset:
        costs = None if self.hierarchy is None else read_costs(self.hierarchy, classes.tolist())
        values = encode_targets(targets, classes, targets, "y")
        data = weighed(x, Labels.of(values, names_of(classes), costs), weights)
        return without_outliers(data, "X") if is_one_of(self.eta, ["auto"]) else data

    def _validation(
        self, X_val: Any, y_val: Any, sample_weight: Any, train: Dataset, classes: np.ndarray
    ) -> Dataset:
        """Without weights of its own, a row weighs as much as the mean row of ``train``."""
        assert train.weights is not None
        x = read_matrix(self, X_val, "X_val")
        weights = read_weights(sample_weight, len(x), name="sample_weight_val")
        if sample_weight is None:
            are_equal = relative(train.weights) is None  # a mean of equal numbers may round
            weights *= train.weights[0] if are_equal else train.weights.mean()
        targets = weighed_targets(read_targets(y_val, len(x), "_val"), weights)
        targets = plain_marks(targets, self._minus_one)
        values = encode_targets(targets, classes, train.labels.values, "y_val")
        labels = Labels.of(values, train.labels.names, train.labels.costs)
        first = max(train.ids.max(), train.groups.max()) + 1
        return without_outliers(weighed(x, labels, weights, first), "X_val", first)

    def _settings(
        self, data: Dataset, x: np.ndarray, classes: np.ndarray
    ) -> tuple[LossSettings, SgdSettings]:
        dtype = "float64" if x.dtype == np.float64 else "float32"
        return training_settings(self, classes, multilabel=data.labels.multilabel, dtype=dtype)

    def _adopt(
        self,
        classes: np.ndarray,
        weight: torch.Tensor,
        bias: torch.Tensor,
        calibration: Calibration,
        selected: dict[str, Any],
    ) -> None:
        self._head, self._calibration = (weight.cpu(), bias.cpu()), calibration
        rows = [part.numpy() for part in self._head]
        if len(classes) == 2 and not calibration.multilabel:
            rows = [(part[1:] - part[:1]) / 2 for part in rows]
        self.classes_, (self.coef_, self.intercept_) = classes, rows
        self.selected_, self.n_iter_ = selected, selected["epochs"]

    def _rows(self) -> list[np.ndarray]:
        """W and the bias, with a row for each class."""
        rows = [self.coef_, self.intercept_]
        return rows if len(self.coef_) == len(self.classes_) else [np.r_[-r, r] for r in rows]

    def _scores(self, X: Any) -> ScoreBlocks:
        check_is_fitted(self)
        x, (weight, bias) = read_matrix(self, X), self._rows()
        cuts = cuts_of(len(x), block_rows(x.shape[1], len(bias)))
        return ScoreBlocks((widened(x[cut]) @ weight.T + bias for cut in cuts), len(x))
