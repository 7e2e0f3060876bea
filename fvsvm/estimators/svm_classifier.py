"""``SVMClassifier``: the trainer of linear classifiers as a scikit-learn estimator."""

import dataclasses
import os
from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import Any, ClassVar, Self

import numpy as np
import torch
from sklearn.base import clone
from sklearn.utils.validation import check_is_fitted

from fvsvm.data.arrays.values import widened
from fvsvm.data.hierarchy import read_costs, read_tree
from fvsvm.data.inputs import VectorInput
from fvsvm.data.labels import Labels, binary_targets, meaning_of_minus_one, names_as_array
from fvsvm.data.manifest import Links, tree_fingerprint
from fvsvm.estimators.arguments import (
    deadline_of,
    estimator_call,
    loss_keys,
    seed_of,
    svm_arguments,
    training_settings,
)
from fvsvm.estimators.classifier import Classifier, Problem, require_input_kind
from fvsvm.estimators.pickling import (
    CALIBRATION,
    NOVELTY,
    PROFILES,
    STREAM,
    TENSOR,
    TRAINED_ON,
    TRAINING,
)
from fvsvm.estimators.samples import (
    manifest_of,
    merge_copies,
    read_matrix,
    splits_of,
    weighted_dataset,
    with_copies_grouped,
    with_given_groups,
    with_relative_weights,
    without_outliers,
)
from fvsvm.estimators.targets import (
    class_names,
    classes_of,
    encode_targets,
    read_groups,
    read_targets,
    read_weights,
    relative_weights,
    without_weightless_classes,
)
from fvsvm.model.inference import Channel, ScoreBlocks, block_rows
from fvsvm.model.io import TrainedOn, TrainingState
from fvsvm.model.model import Model, hierarchy_of, load, novelty_of, trained_on, training_state
from fvsvm.model.novelty import Novelty
from fvsvm.pipeline.config import Settings
from fvsvm.pipeline.earlier_model import EarlierModel
from fvsvm.pipeline.novelty import Profiles
from fvsvm.pipeline.update import fit_vectors
from fvsvm.pipeline.workspace import Workspace, open_workspace
from fvsvm.runtime.compute import computing
from fvsvm.runtime.devices import find_device
from fvsvm.runtime.errors import FvsvmError, is_one_of
from fvsvm.store.compression import CompressionSettings
from fvsvm.store.dataset import Dataset
from fvsvm.store.reader import block_slices
from fvsvm.svm.calibration import Calibration, calibrate
from fvsvm.svm.config import Candidate, JointSettings, LossSettings, OneVsRestSettings
from fvsvm.svm.losses import LOSSES
from fvsvm.training.config import SgdSettings
from fvsvm.training.online import Stream, partial_fit

_UNCOMPRESSED = CompressionSettings("none")
_CALIBRATION_SAMPLES = 1024  # of a `partial_fit` batch, on which its probabilities are calibrated


class SVMClassifier(Classifier):
    """A linear SVM trained by SGD, which chooses its own settings on validation data.

    Most arguments are the config keys ``loss.*`` and ``sgd.*`` without their prefix.
    docs/reference.md#training-keys says what ``"auto"`` does for each.

    Parameters
    ----------
    loss : str or dict
        A loss's name, or a dictionary of ``loss.*`` keys, as in ``{"name": "ovr", "beta": 4}``.

        ``"ovr"`` (one-vs-rest), ``"mul"`` (multiclass), ``"rnk"`` (ranking), ``"war"`` (weighted
        ranking), ``"softmax"`` or ``"squared_hinge"``. ``"auto"`` goes by the data's shape.
    beta : float or str
        β, the negatives that ``"ovr"`` shows a class for each positive, or ``"all"``. Giving it
        makes ``loss="auto"`` mean ``"ovr"``. Other losses check it, and do not use it.
    cost : str
        The margin of ``"mul"``, ``"rnk"`` and ``"war"``: from ``hierarchy``, or ``"flat"`` for 1.
        Other losses check it, and do not use it.
    eta : float or str
        The step size η. 0 takes no steps, and needs ``start="means"``.
    weight_decay : float, str or None
        The L2 penalty λ, or ``"auto"`` to search for it. None is 0, except for minibatches of
        ``"rnk"`` and ``"war"`` on few samples.
    schedule : str
        ``"constant"`` steps, or ``"decaying"`` ones, which need λ > 0.
    batch_size : int or str
        The samples in a step. 1 takes the paper's single steps, as ``"auto"`` does with ``eta``.
    start : str
        The first weights: ``"zero"``, ``"prior"`` for the bias, or ``"means"`` for the closed form.
    max_epochs : int
        The most passes over the samples.
    min_epochs : int or str
        The earliest pass that may be kept.
    early_stopping : bool
        Keep the pass that validates best. False makes exactly ``max_epochs`` passes.
    patience : int or str
        The passes to wait for a gain.
    min_delta : float
        What a gain must exceed, as a fraction.
    metric : str
        What validation measures, such as ``"top1"``, ``"top1_per_class"`` or ``"map"``.
    refit : bool or str
        True trains the final model on ``X_val`` as well as ``X``. ``"auto"`` and False do not.
    class_weight : dict, str or None
        A weight for each class, which counts in validation too, or ``"balanced"`` to draw all
        classes equally often. A key that ``y`` lacks is ignored, since a fold may lack a class.
    hierarchy : str, os.PathLike or None
        A file with the classes' hierarchy.
    shuffle : bool
        Take the samples in a new order in each pass.
    replacement : bool
        Draw the samples, or the negatives of ``"ovr"``, with replacement.
    fit_intercept : bool
        Learn a bias.
    center : bool or str
        Subtract the mean vector while training.
    average : bool or str
        Keep a running mean of the weights as the result.
    precondition : str
        Rescale the vectors while training: ``"whiten"``, ``"standardize"`` or ``"none"``.
    dtype : str
        ``"float32"`` or ``"float64"`` weights. ``"auto"`` takes the second only for such input.
    time_budget : float or None
        The seconds that ``fit`` may take.

        The ``fvsvm`` logger warns of what that cuts short.
    verbose : bool
        Show the progress.
    random_state : int, RandomState or None
        The seed. None draws from NumPy's global generator.
    device : str or torch.device
        ``"cpu"``, ``"cuda"``, ``"cuda:<number>"``, or ``"auto"`` for a GPU if one works.
    warm_start : bool
        Let ``fit`` go on from the fitted or loaded weights and settings.

    Attributes
    ----------
    classes_ : ndarray of shape (C,)
        The labels, in the order of the columns.
    coef_ : ndarray of shape (C, D)
        The weights, for the vectors as they were given. Two classes share one row.
    intercept_ : ndarray of shape (C,)
        The bias of each row of ``coef_``.
    selected_ : dict
        The settings that were used, as in ``selected`` of a run's metrics.

        After ``partial_fit``, only those of the steps, and ``epochs``.
    n_iter_ : int
        The passes that the weights were trained for.

        It is 1 for the closed form, and after ``partial_fit``.
    n_features_in_ : int
        The dimension D.
    feature_names_in_ : ndarray of shape (D,)
        The names of a data frame's columns, if they are text.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> import fvsvm
    >>> X, y = load_iris(return_X_y=True)
    >>> svm = fvsvm.SVMClassifier(loss="softmax", random_state=0).fit(X[::2], y[::2])
    >>> svm.score(X[1::2], y[1::2]) > 0.9
    True
    >>> svm.coef_.shape
    (3, 4)
    """

    __module__ = "fvsvm"  # the name that a pickle stores
    _converters: ClassVar = {
        "_calibration": CALIBRATION,
        "_novelty": NOVELTY,
        "_profiles": PROFILES,
        "_shift": TENSOR,
        "_stream": STREAM,
        "_trained_on": TRAINED_ON,
        "_training": TRAINING,
    }
    _samples = "X"

    _shift: float | torch.Tensor  # the part of the bias that `fit` added after SGD, if it has run
    _stream: Stream  # where `partial_fit` goes on from
    _trained_on: TrainedOn | None  # None after `partial_fit`
    _training: TrainingState | None = None
    _novelty: Novelty | None = None  # from `fit`
    _profiles: Profiles | None = None  # which `partial_fit` gathers if no `fit` came before it
    _links: Links | None = None  # of the hierarchy

    def __init__(
        self,
        *,
        loss: str | Mapping[str, Any] = "auto",
        beta: float | str = OneVsRestSettings.beta,
        cost: str = JointSettings.cost,
        eta: float | str = SgdSettings.eta,
        weight_decay: float | str | None = SgdSettings.weight_decay,
        schedule: str = SgdSettings.schedule,
        batch_size: int | str = SgdSettings.batch_size,
        start: str = SgdSettings.start,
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
        warm_start: bool = False,
    ) -> None:
        self.loss = loss
        self.beta = beta
        self.cost = cost
        self.eta = eta
        self.weight_decay = weight_decay
        self.schedule = schedule
        self.batch_size = batch_size
        self.start = start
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
        self.warm_start = warm_start

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Open a saved model of vectors as a fitted classifier.

        This is a class method. The classifier has the arguments of the model's training.

        Parameters
        ----------
        path : str or os.PathLike
            A model's file, or the folder of a run.

        Returns
        -------
        classifier : SVMClassifier
        """
        require_input_kind(model := load(path), VectorInput, path)
        loaded, (channel,) = cls(**svm_arguments(model)), model.channels
        state, classes = training_state(model), names_as_array(model.classes)
        weight, bias = channel.weight * channel.share, channel.bias * channel.share
        selected = state.header["selected"][0] if state else {}
        loaded._set_fitted(classes, weight, bias, model.calibration, selected)
        loaded._trained_on, loaded._training = trained_on(model), state
        loaded._novelty, loaded._links = novelty_of(model), hierarchy_of(model)
        loaded.n_features_in_, loaded._minus_one = channel.dimension, model.origin.get("minus_one")
        if names := model.origin.get("feature_names"):
            loaded.feature_names_in_ = np.array(names, object)
        loaded._shift = state.tensors["shifts"][0] if state else 0.0
        loss, sgd = training_settings(loaded, classes, multilabel=model.calibration.multilabel)
        stream = Stream(seed_of(loaded.random_state), weights=(weight, bias - loaded._shift))
        loaded._stream = _without_search(stream, loss, sgd, selected)
        return loaded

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
        """Choose the settings that are left at ``"auto"``, and train on all of ``X``.

        It writes no file. With ``warm_start``, ``X`` is the whole set as it is now, with any new
        classes.

        Parameters
        ----------
        X : array, tensor or data frame of shape (N, D)
            The vectors. They need no scaling.
        y : array-like of shape (N,) or (N, C)
            A label of any type for each row. For several labels, a dense or sparse matrix of 1 for
            yes, 0 for no and -1 for ignore.
        X_val, y_val : like X and y, optional
            The samples on which the settings are chosen. They train only if ``refit`` is true.
            Give both or neither. Without them, the settings are cross-validated.
        sample_weight : array-like of shape (N,), optional
            A row is drawn, and counts in validation and calibration, in proportion to its weight.
        groups : array-like of shape (N,), optional
            Rows with the same value stay on one side of every fold, as near-copies do.
        sample_weight_val : array-like, optional
            The weights of the rows of ``X_val``, on the scale of ``sample_weight``. Without them,
            each weighs as much as the mean row of ``X``.

        Returns
        -------
        self : SVMClassifier
        """
        with estimator_call(self, verbose=self.verbose):
            opened = self._workspace()  # from which the time budget counts
            if (X_val is None) != (y_val is None):
                raise FvsvmError("X_val and y_val go together: pass both, or neither.")
            if X_val is None and sample_weight_val is not None:
                raise FvsvmError("sample_weight_val weighs X_val: pass that too, or neither.")
            earlier = self._earlier_model()
            x = read_matrix(self, X, reset=earlier is None)
            targets, weights = read_targets(y, len(x)), read_weights(sample_weight, len(x))
            targets = without_weightless_classes(targets, weights)
            self._minus_one, targets = meaning_of_minus_one(targets), binary_targets(targets)
            classes = classes_of(targets, y)
            train = self._dataset(x, targets, classes, weights)
            loss, sgd = self._settings(x, classes, multilabel=train.labels.multilabel)
            if groups is not None:
                train = dataclasses.replace(train, groups=read_groups(groups, len(x))[0][train.ids])
            val = None
            if X_val is not None:
                val = self._validation(X_val, y_val, sample_weight_val, train, classes)
            if sgd.has_open_steps() and sgd.shuffle:
                train = merge_copies(train, x, grouped=groups is not None)
            searched = sgd.eta, sgd.weight_decay, getattr(loss, "beta", None)
            if sgd.early_stopping or "auto" in searched:
                train = with_copies_grouped(train, val)
            splits = splits_of(train, val, refit=sgd.refit)
            settings = Settings(loss, sgd, seed_of(self.random_state), None, _UNCOMPRESSED)
            settings = settings._replace(hierarchy=tree_fingerprint(self.hierarchy))
            with opened as workspace:
                result = fit_vectors(
                    splits, settings, workspace, earlier, with_objective=bool(self.verbose)
                )
        (fitted,), model = result.fits, result.model
        self._trained_on, self._training = trained_on(model), training_state(model)
        self._novelty, self._profiles = novelty_of(model), None
        self._links = self._read_links(classes) or (earlier.hierarchy if earlier else None)
        self._shift = torch.as_tensor(fitted.shift, dtype=fitted.bias.dtype).cpu()
        weight, bias = fitted.weight.cpu(), fitted.bias.cpu()
        self._set_fitted(classes, weight, bias, fitted.calibration, fitted.selected)
        self._stream = fitted.stream._replace(weights=(weight, bias - self._shift))
        if earlier:
            self._stream = _without_search(self._stream, loss, sgd, fitted.selected)
        self._keep_for_report(result, self.hierarchy)
        return self

    @computing()
    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Make one pass over these samples, from the weights so far.

        There is no search: ``"auto"`` is what an earlier ``fit`` chose, or else a first guess.

        Parameters
        ----------
        X, y : array-like
            A batch of samples and their labels, as in ``fit``.
        classes : array-like of shape (C,), optional
            All the labels that will ever come. The first call needs them, unless ``y`` is a matrix
            or ``fit`` has run.
        sample_weight : array-like of shape (N,), optional
            The rows' shares in the steps of this pass.

        Returns
        -------
        self : SVMClassifier

        Examples
        --------
        >>> import fvsvm
        >>> svm = fvsvm.SVMClassifier(random_state=0)
        >>> for batch in [[[0, 0], [5, 0]], [[0, 1], [5, 1]]] * 5:
        ...     svm = svm.partial_fit(batch, ["left", "right"], classes=["left", "right"])
        >>> svm.predict([[6, 0]]).tolist()
        ['right']
        """
        with estimator_call(self, verbose=self.verbose):
            is_first = not hasattr(self, "classes_")
            x = read_matrix(self, X, reset=is_first)
            targets = read_targets(y, len(x), columns=None if is_first else self.classes_)
            weights = read_weights(sample_weight, len(x))
            targets = without_weightless_classes(targets, weights)
            # A later batch may lack a 0 by chance, and must not change what -1 means.
            if is_first or meaning_of_minus_one(targets) == "ignore":
                self._minus_one = meaning_of_minus_one(targets)
            targets = binary_targets(targets, self._minus_one or "ignore")
            if is_first and classes is None and targets.ndim == 1:
                raise FvsvmError("classes must be passed on the first call to partial_fit.")
            if classes is not None and targets.ndim == 1:
                classes = classes_of(read_targets(classes, len(classes)))
                if not is_first and not np.array_equal(classes, self.classes_):
                    raise FvsvmError("classes differs from the earlier calls': leave it out.")
            else:
                classes = classes_of(targets, y) if is_first else self.classes_
            if not is_first and self._calibration.multilabel != (targets.ndim == 2):
                raise FvsvmError("y must keep its form: a label for each row, or a matrix.")
            data = with_relative_weights(self._dataset(x, targets, classes, weights))
            stream = Stream(seed_of(self.random_state)) if is_first else self._stream
            loss, sgd = self._settings(x, classes, multilabel=data.labels.multilabel)
            stream, candidate = partial_fit(stream, data, loss, sgd, find_device(self.device))
        weight, bias = stream.result
        if stream.chosen:  # it follows a fit
            calibration, bias = self._calibration, bias + self._shift
            self._novelty = self._novelty and self._novelty.without_scores()
        else:
            sample = data.sample(_CALIBRATION_SAMPLES)
            scores = Channel(None, weight, bias).scores(sample.vectors.read(np.arange(len(sample))))
            calibration = calibrate(scores, sample.labels, held_out=False, weights=sample.weights)
            if is_first or self._profiles:  # an earlier release's has no record of its batches
                self._profiles = Profiles.of_stream(self._profiles, data)
        if is_first:
            self._links = self._read_links(classes)
        self._stream, self._trained_on, self._training = stream, None, None
        self._curves, self._choices, self._warnings = (), {}, ()  # of a fit that is outdated
        self._set_fitted(classes, weight, bias, calibration, candidate.settings() | {"epochs": 1})
        return self

    def decision_function(self, X: Any) -> np.ndarray:
        """Score each sample for each class. Two classes share one score.

        Parameters
        ----------
        X : array, tensor or data frame of shape (N, D)
            The samples, as in ``fit``.

        Returns
        -------
        scores : ndarray of shape (N, C) or (N,)
            Higher is more likely. With two classes, half of the second one's lead.
        """
        scores = self._scores(X).gather()
        return scores[:, 1] if len(self.coef_) < len(self.classes_) else scores

    def predict(self, X: Any) -> np.ndarray:
        """Label each sample.

        Parameters
        ----------
        X : array, tensor or data frame of shape (N, D)
            The samples, as in ``fit``.

        Returns
        -------
        labels : ndarray of shape (N,) or (N, C)
            The best class. With several labels, a matrix with 1 where a score is above 0.
        """
        return self._labels(self._scores(X))

    def predict_proba(self, X: Any) -> np.ndarray:
        """Estimate the calibrated probability of each class.

        Parameters
        ----------
        X : array, tensor or data frame of shape (N, D)
            The samples, as in ``fit``.

        Returns
        -------
        probabilities : ndarray of shape (N, C)
            In the order of ``classes_``. A row sums to 1, unless there are several labels.
        """
        return self._scores(X).probabilities(self._calibration)

    def novelty(self, X: Any) -> np.ndarray:
        """Measure how unlike the training data each sample is.

        Parameters
        ----------
        X : array, tensor or data frame of shape (N, D)
            The samples, as in ``fit``.

        Returns
        -------
        novelty : ndarray of shape (N,)
            The share of held-out samples that look more familiar, as in ``Model.novelty``.
        """
        return self._model().novelty(read_matrix(self, X))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Measure the accuracy or, with several labels, the mean average precision.

        Parameters
        ----------
        X : array, tensor or data frame of shape (N, D)
            The samples, as in ``fit``.
        y : array-like of shape (N,) or (N, C)
            Their true labels.
        sample_weight : array-like of shape (N,), optional
            How much each row counts.

        Returns
        -------
        score : float
            From 0 to 1.
        """
        return self._evaluator().score(self._scores(X), y, sample_weight)

    def report(self, X: Any, y: Any, path: str | os.PathLike[str]) -> None:
        """Write the HTML report of these labelled samples.

        It leads with the figure without the rows that ``fit`` has seen.

        Parameters
        ----------
        X : array, tensor or data frame of shape (N, D)
            Samples as in ``fit``, which should be ones that it has not seen.
        y : array-like of shape (N,) or (N, C)
            Their true labels.
        path : str or os.PathLike
            The file to write.
        """
        self._evaluator().report(self._model(), read_matrix(self, X), y, path, verbose=self.verbose)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "coef_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        name = loss_keys(self.loss)["name"]
        suited = ["auto", *(each for each, loss in LOSSES.items() if loss.multilabel)]
        tags.classifier_tags.multi_label = is_one_of(name, suited)
        return tags

    def _model(self) -> Model:
        check_is_fitted(self)
        weight, bias = map(torch.tensor, self._class_rows())
        channels = [Channel(None, weight, bias)]
        novelty = self._profiles.novelty() if self._profiles else self._novelty
        records = self._trained_on, self._training, novelty, self._links
        return Model(
            class_names(self.classes_), channels, self._calibration, self._input_form(), *records
        )

    def _read_links(self, classes: np.ndarray) -> Links | None:
        return None if self.hierarchy is None else read_tree(self.hierarchy, classes.tolist())

    def _is_multilabel(self) -> bool:
        return self._calibration.multilabel

    def _earlier_model(self) -> EarlierModel | None:
        """Return the model that this fit goes on from, if it is a warm start."""
        if self.warm_start and self._training:
            return EarlierModel("the earlier model", self._model())
        return None

    def _workspace(self) -> AbstractContextManager[Workspace]:
        """Open the workspace of a fit that starts now."""
        return open_workspace(find_device(self.device), deadline=deadline_of(self))

    def _problem(self, X: Any, y: Any, groups: Any) -> Problem:
        """Check the arguments and the samples, and convert them as ``data=vectors`` would."""
        x = read_matrix(reader := clone(self), X, reset=True)
        given = read_targets(y, len(x))
        classes = classes_of(targets := binary_targets(given), y)
        values = encode_targets(targets, classes, targets, "y")
        manifest = manifest_of(VectorInput(x.shape[1]), x, values, class_names(classes), "train")
        manifest = dataclasses.replace(
            with_given_groups(manifest, groups, "rows"),
            hierarchy=None if self.hierarchy is None else os.fspath(self.hierarchy),
        )
        loss, sgd = self._settings(x, classes, multilabel=manifest.multilabel)
        settings = Settings(loss, sgd, seed_of(self.random_state), None, _UNCOMPRESSED)
        reader._minus_one = meaning_of_minus_one(given)
        return Problem(classes, manifest, None, settings, reader._input_form())

    def _dataset(
        self, x: np.ndarray, targets: np.ndarray, classes: np.ndarray, weights: np.ndarray
    ) -> Dataset:
        """Return the training set, without rows of no weight or, if η is searched, far off."""
        costs = None if self.hierarchy is None else read_costs(self.hierarchy, classes.tolist())
        values = encode_targets(targets, classes, targets, "y")
        data = weighted_dataset(x, Labels.of(values, class_names(classes), costs), weights)
        return without_outliers(data, "X") if is_one_of(self.eta, ["auto"]) else data

    def _validation(
        self, X_val: Any, y_val: Any, sample_weight: Any, train: Dataset, classes: np.ndarray
    ) -> Dataset:
        """Return the validation set. By default a row weighs as much as the mean training row."""
        assert train.weights is not None
        x = read_matrix(self, X_val, "X_val")
        weights = read_weights(sample_weight, len(x), name="sample_weight_val")
        if sample_weight is None:
            are_equal = relative_weights(train.weights) is None  # a mean of equal numbers may round
            weights *= train.weights[0] if are_equal else train.weights.mean()
        targets = read_targets(y_val, len(x), "_val", columns=classes)
        targets = without_weightless_classes(targets, weights)
        targets = binary_targets(targets, self._minus_one)
        values = encode_targets(targets, classes, train.labels.values, "y_val")
        labels = Labels.of(values, train.labels.names, train.labels.costs)
        first = max(train.ids.max(), train.groups.max()) + 1
        return without_outliers(weighted_dataset(x, labels, weights, first), "X_val", first)

    def _settings(
        self, x: np.ndarray, classes: np.ndarray, *, multilabel: bool
    ) -> tuple[LossSettings, SgdSettings]:
        """Return the arguments as the trainer's settings, for these samples."""
        dtype = "float64" if x.dtype == np.float64 else "float32"
        return training_settings(self, classes, multilabel=multilabel, dtype=dtype)

    def _set_fitted(
        self,
        classes: np.ndarray,
        weight: torch.Tensor,
        bias: torch.Tensor,
        calibration: Calibration,
        selected: dict[str, Any],
    ) -> None:
        """Set the fitted attributes. Two classes get one row, as in scikit-learn."""
        self._calibration = calibration
        rows = [weight.numpy(), bias.numpy()]
        if len(classes) == 2 and not calibration.multilabel:
            rows = [(part[1:] - part[:1]) / 2 for part in rows]
        self.classes_, (self.coef_, self.intercept_) = classes, rows
        self.selected_, self.n_iter_ = selected, selected.get("epochs", 0)

    def _class_rows(self) -> list[np.ndarray]:
        """Return ``coef_`` and ``intercept_`` with a row for each class, even if there are two."""
        rows = [self.coef_, self.intercept_]
        return rows if len(self.coef_) == len(self.classes_) else [np.r_[-r, r] for r in rows]

    def _scores(self, X: Any) -> ScoreBlocks:
        """Prepare to score ``X`` by ``coef_`` and ``intercept_``, which a user may edit."""
        check_is_fitted(self)
        x = read_matrix(self, X)
        weight, bias = self._class_rows()
        cuts = block_slices(len(x), block_rows(x.shape[1], len(bias)))
        return ScoreBlocks((widened(x[cut]) @ weight.T + bias for cut in cuts), len(x))


def _without_search(
    stream: Stream, loss: LossSettings, sgd: SgdSettings, selected: Mapping[str, Any]
) -> Stream:
    """Let ``partial_fit`` keep the loss that an earlier search ``selected``, at its usual η."""
    return stream._replace(chosen=(loss, sgd.searched(), Candidate(0.0, loss=selected.get("loss"))))
