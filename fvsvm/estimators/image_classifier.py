"""``ImageClassifier``: the whole pipeline, from images to classes, as a scikit-learn estimator."""

import dataclasses
import os
from contextlib import AbstractContextManager
from typing import Any, Self

import numpy as np
import torch
from sklearn.base import ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from fvsvm.data.labels import binary_targets, first_few, meaning_of_minus_one
from fvsvm.data.manifest import Manifest
from fvsvm.estimators.arguments import (
    deadline_of,
    estimator_call,
    seed_of,
    training_settings,
    with_feature_keys,
)
from fvsvm.estimators.pickling import PicklableEstimator
from fvsvm.estimators.samples import manifest_of, read_image_list, samples_of
from fvsvm.estimators.svm_classifier import SVMClassifier, default_score, predicted_labels
from fvsvm.estimators.targets import (
    class_names,
    classes_of,
    encode_targets,
    read_groups,
    read_targets,
    read_weights,
    relative_weights,
    unique_labels,
)
from fvsvm.features.config import DEFAULT_PRESET
from fvsvm.features.presets import parse_features
from fvsvm.model.inference import ScoreBlocks
from fvsvm.model.model import Model
from fvsvm.pipeline.config import Settings
from fvsvm.pipeline.duplicates import with_copies
from fvsvm.pipeline.evaluate import Test, evaluate_model
from fvsvm.pipeline.reporting import write_report
from fvsvm.pipeline.select_features import check_settings, train_with
from fvsvm.pipeline.warnings import RunWarning
from fvsvm.pipeline.workspace import Workspace, open_workspace
from fvsvm.runtime.clock import NO_DEADLINE, Deadline
from fvsvm.runtime.devices import find_device
from fvsvm.runtime.errors import FvsvmError, require
from fvsvm.runtime.files import replacing, require_writable, user_path
from fvsvm.runtime.logging import log
from fvsvm.store.cache import Cache
from fvsvm.store.compression import CompressionSettings


class ImageClassifier(ClassifierMixin, PicklableEstimator):
    """An image classifier: Fisher vectors or other features, and a linear SVM on them.

    ``fit`` learns a vocabulary, encodes the images and tunes the SVM, as ``fvsvm.train`` does.

    Parameters
    ----------
    features : str or dict, default="standard"
        A preset's name, or ``"auto"`` to compare presets. A dictionary changes ``features.*`` keys
        of a preset, as in ``{"preset": "fv_small", "gaussians": 16}``. See docs/features.md.
    svm : SVMClassifier or None, default=None
        Its arguments set the loss, SGD and the time budget.
    compression : str, default="auto"
        How the training vectors are stored: ``"none"``, ``"pq"`` or ``"sq8"``.
    cache_dir : str, os.PathLike or None, default=None
        A folder that keeps vocabularies and vectors for later fits. Without one, no file is left.
    random_state : int, RandomState or None, default=None
        The seed. None takes that of ``svm``.
    device : str or torch.device, default="auto"
        ``"cpu"``, ``"cuda"``, ``"cuda:<number>"``, or ``"auto"`` for a GPU if one works.
    verbose : bool, default=False
        Show the progress.

    Attributes
    ----------
    classes_ : ndarray of shape (C,)
        The labels, in the order of the columns.
    model_ : Model
        The trained model, which also gives heat maps and the best k classes.

    Examples
    --------
    >>> import numpy as np
    >>> import fvsvm
    >>> stripes = np.tile(np.sin(np.arange(48)) > 0, (48, 1))
    >>> noise = np.random.default_rng(0).random((12, 48, 48))
    >>> images = 0.7 * np.array([stripes, stripes.T] * 6) + 0.3 * noise
    >>> features = {"preset": "fv_small", "gaussians": 2, "pca_dim": 8}
    >>> classifier = fvsvm.ImageClassifier(features, random_state=0)
    >>> classifier.fit(images[:10], ["down", "across"] * 5).predict(images[10:]).tolist()
    ['down', 'across']
    """

    __module__ = "fvsvm"  # the name that a pickle stores

    model_: Model
    _minus_one: str | None  # what -1 meant in the label matrix of `fit`

    def __init__(
        self,
        features: str | dict[str, Any] = DEFAULT_PRESET,
        svm: SVMClassifier | None = None,
        compression: str = "auto",
        cache_dir: str | os.PathLike[str] | None = None,
        random_state: Any = None,
        device: str | torch.device = "auto",
        verbose: bool = False,
    ) -> None:
        self.features = features
        self.svm = svm
        self.compression = compression
        self.cache_dir = cache_dir
        self.random_state = random_state
        self.device = device
        self.verbose = verbose

    def fit(self, images: Any, y: Any, groups: Any = None, sample_weight: Any = None) -> Self:
        """Cross-validate the settings that are left at ``"auto"``, and train on all the images.

        Parameters
        ----------
        images : sequence, dataset, or array of shape (N, height, width[, channels])
            Paths, PIL images, arrays, files' bytes or binary files. A dataset is anything with
            ``__len__`` and ``__getitem__``. Each image is read when it is needed.
        y : array-like of shape (N,) or (N, C)
            A label for each image, or a matrix of several labels, as in ``SVMClassifier.fit``.
        groups : array-like of shape (N,), default=None
            Images with the same value stay on one side of every fold, as near-copies do.
        sample_weight : array-like of shape (N,), default=None
            An image is drawn, and counts in validation, in proportion to its weight.

        Returns
        -------
        self : ImageClassifier
        """
        with estimator_call(self, verbose=self.verbose):
            svm = SVMClassifier() if self.svm is None else self.svm
            require(isinstance(svm, SVMClassifier), "svm", type(svm).__name__, "an SVMClassifier")
            deadline = deadline_of(svm)
            features = parse_features(self.features)
            compression = CompressionSettings(self.compression)
            samples = samples_of(images)
            targets = read_targets(y, len(samples), samples="images")
            self._minus_one, targets = meaning_of_minus_one(targets), binary_targets(targets)
            classes = classes_of(targets)
            values = encode_targets(targets, classes, targets, "y")
            manifest = manifest_of(samples, values, class_names(classes), "train")
            manifest = dataclasses.replace(
                _weighted(manifest, sample_weight),
                hierarchy=None if svm.hierarchy is None else os.fspath(svm.hierarchy),
                groups=None if groups is None else read_groups(groups, len(samples), "images"),
            )
            loss, sgd = training_settings(svm, classes, multilabel=manifest.multilabel)
            seed = seed_of(svm.random_state if self.random_state is None else self.random_state)
            settings = Settings(loss, sgd, seed, compression=compression)
            with self._workspace(deadline) as workspace:
                check_settings(features, manifest, settings, workspace)
                manifest = with_copies(manifest, workspace)
                result = train_with(features, manifest, settings, workspace)
        self.classes_, self.model_ = classes, result.model
        # What a report shows of the training, in plain values, since a pickle holds them.
        self._hierarchy = manifest.hierarchy
        self._curves = [fitted.curves for fitted in result.fits]
        self._choices: dict[str, Any] = result.choices() | result.details
        self._warnings = [*map(tuple, result.warnings)]
        return self

    def decision_function(self, images: Any) -> np.ndarray:
        """Score each image for each class.

        Parameters
        ----------
        images : images
            The samples, as in ``fit``.

        Returns
        -------
        scores : ndarray of shape (N, C) or (N,)
            Higher is more likely. With two classes, half of the second one's lead.
        """
        scores = self._model().decision_function(read_image_list(images))
        is_binary = len(self.classes_) == 2 and not self.model_.calibration.multilabel
        return (scores[:, 1] - scores[:, 0]) / 2 if is_binary else scores

    def predict(self, images: Any) -> np.ndarray:
        """Label each image.

        Parameters
        ----------
        images : images
            The samples, as in ``fit``.

        Returns
        -------
        labels : ndarray of shape (N,) or (N, C)
            The best class. With several labels, a matrix with 1 where a score is above 0.
        """
        scores = ScoreBlocks.of(self._model().channels, read_image_list(images))
        return predicted_labels(
            scores, self.classes_, multilabel=self.model_.calibration.multilabel
        )

    def predict_proba(self, images: Any) -> np.ndarray:
        """Estimate the calibrated probability of each class.

        Parameters
        ----------
        images : images
            The samples, as in ``fit``.

        Returns
        -------
        probabilities : ndarray of shape (N, C)
            In the order of ``classes_``. A row sums to 1, unless there are several labels.
        """
        return self._model().predict_proba(read_image_list(images))

    def score(self, images: Any, y: Any, sample_weight: Any = None) -> float:
        """Measure the accuracy or, with several labels, the mean average precision.

        Parameters
        ----------
        images : images
            The samples, as in ``fit``.
        y : array-like of shape (N,) or (N, C)
            Their true labels.
        sample_weight : array-like of shape (N,), default=None
            How much each image counts.

        Returns
        -------
        score : float
            From 0 to 1.
        """
        model, samples = self._model(), samples_of(images)
        targets = self._targets(y, len(samples))
        weights = read_weights(sample_weight, len(samples), "images")
        scores = ScoreBlocks.of(model.channels, [sample.image for sample in samples])
        return default_score(
            scores, self.classes_, targets, weights, multilabel=model.calibration.multilabel
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to a file that ``fvsvm.load`` and the commands open.

        Parameters
        ----------
        path : str or os.PathLike
            The file to write. An existing folder gets ``model.safetensors``.
        """
        check_is_fitted(self)
        self.model_.save(path)

    def report(self, images: Any, y: Any, path: str | os.PathLike[str]) -> None:
        """Score these images, and write the HTML report of the results.

        Parameters
        ----------
        images : images
            Samples as in ``fit``, which should be ones that it has not seen.
        y : array-like of shape (N,) or (N, C)
            Their true labels.
        path : str or os.PathLike
            The file to write.
        """
        model, file = self._model(), user_path(path)
        require(not file.is_dir(), "path", file, "the name of a file, such as report.html")
        require_writable(file.parent, "path")
        with estimator_call(self, verbose=self.verbose), self._workspace() as workspace:
            manifest = with_copies(self._test_manifest(images, y), workspace)
            result = evaluate_model(model, Test.of(model, manifest), workspace)
            result.warnings += [RunWarning(*each) for each in self._warnings]
            metrics = result.metrics(manifest, workspace.stopwatch.seconds()) | self._choices
            for warning in metrics["warnings"]:
                log.warning(warning["message"])
            with replacing(file) as temporary:
                write_report(temporary, result, manifest, metrics, self._curves, title=file.stem)

    def set_params(self, **params: Any) -> Self:
        """Set arguments, as in scikit-learn.

        Parameters
        ----------
        **params : dict
            ``features__gaussians`` sets one key of ``features``. ``svm__loss`` sets an argument of
            ``svm``, even if that is None.

        Returns
        -------
        self : ImageClassifier
        """
        if params.get("svm", self.svm) is None and any(key.startswith("svm__") for key in params):
            params["svm"] = SVMClassifier()
        return super().set_params(**with_feature_keys(self.features, params))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array, tags.input_tags.three_d_array = False, True
        tags.input_tags.string = tags.classifier_tags.multi_label = True
        return tags

    def _model(self) -> Model:
        """Return the fitted model, on the estimator's device."""
        check_is_fitted(self)
        return self.model_.to(self.device)

    def _workspace(self, deadline: Deadline = NO_DEADLINE) -> AbstractContextManager[Workspace]:
        """Open the cache, or a temporary one, on the estimator's device."""
        cache = None if self.cache_dir is None else Cache(user_path(self.cache_dir))
        return open_workspace(find_device(self.device), cache, deadline=deadline)

    def _targets(self, y: Any, count: int) -> np.ndarray:
        """Check the labels of images to be scored, which must have the form that training had."""
        targets = binary_targets(read_targets(y, count, samples="images"), self._minus_one)
        if self.model_.calibration.multilabel:
            return encode_targets(targets, self.classes_, np.empty((0, len(self.classes_))), "y")
        if targets.ndim != 1:
            raise FvsvmError(
                f"y has shape {targets.shape}: as in training, give each image one label."
            )
        return targets

    def _test_manifest(self, images: Any, y: Any) -> Manifest:
        """Return labelled images as a test split, whose classes are named as the model's are."""
        samples = samples_of(images)
        targets = self._targets(y, len(samples))
        classes = unique_labels(targets)
        known = dict(zip(self.classes_.tolist(), self.model_.classes, strict=True))
        if known.keys().isdisjoint(classes.tolist()):
            raise FvsvmError(
                f"The model knows none of the classes of y ({first_few(class_names(classes))}): "
                f"use some of {first_few(self.model_.classes)}."
            )
        names = [
            known.get(c, name)
            for c, name in zip(classes.tolist(), class_names(classes), strict=True)
        ]
        manifest = manifest_of(
            samples, encode_targets(targets, classes, targets, "y"), names, "test"
        )
        return dataclasses.replace(manifest, hierarchy=self._hierarchy)


def _weighted(manifest: Manifest, sample_weight: Any) -> Manifest:
    """Add the samples' weights. An image of no weight is left out, and equal weights are none."""
    if sample_weight is None:
        return manifest
    weights = read_weights(sample_weight, len(manifest.samples), "images")
    rows = np.flatnonzero(weights)
    if not manifest.multilabel and len(manifest.classes_in(rows)) < 2:
        raise FvsvmError("sample_weight leaves only one class: a classifier needs at least two.")
    return dataclasses.replace(manifest.with_splits(train=rows), weights=relative_weights(weights))
