"""The whole pipeline, from images to classes, as a scikit-learn estimator."""

import dataclasses
import os
from contextlib import AbstractContextManager
from typing import Any, Self

import numpy as np
import torch
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from fvsvm.data.labels import first_few, meaning_of_minus_one, plain_marks
from fvsvm.data.manifest import Manifest
from fvsvm.estimators.arguments import (
    deadline_of,
    seed_of,
    training_settings,
    with_feature_keys,
    working,
)
from fvsvm.estimators.samples import images_in, manifest_of, samples_of
from fvsvm.estimators.svm_classifier import SVMClassifier, predictions, quality
from fvsvm.estimators.targets import (
    classes_of,
    distinct,
    encode_targets,
    names_of,
    read_groups,
    read_targets,
    read_weights,
    relative,
)
from fvsvm.features.presets import features_of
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


class ImageClassifier(ClassifierMixin, BaseEstimator):
    """Learns a vocabulary, encodes the images and tunes a linear SVM, as ``fvsvm.train`` does.

    ``images`` are paths, PIL images, arrays, encoded bytes or binary files, in a sequence or in
    anything with ``__len__`` and ``__getitem__``; or one array (N, H, W[, channels]). They are
    read as they are needed. ``y`` is as for ``SVMClassifier``.

    ``features`` is a preset's name, ``auto`` to compare presets, or ``features.*`` keys over one,
    as in ``{"preset": "fv_small", "gaussians": 16}``. ``svm`` is an ``SVMClassifier``, whose
    arguments set the loss and SGD. ``compression`` is ``auto``, ``none``, ``pq`` or ``sq8``.
    Vocabularies and vectors stay in ``cache_dir`` for later fits; without one, no file is left.
    ``random_state`` replaces that of ``svm``. ``device`` is ``auto``, ``cpu``, ``cuda`` or
    ``cuda:<number>``, and ``verbose`` shows the progress.

    Fitting sets ``classes_`` and ``model_``, a ``fvsvm.Model``.
    """

    model_: Model
    _minus_one: str | None = None  # what it meant in the label matrix of `fit`

    def __init__(
        self,
        features: str | dict[str, Any] = "fv",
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
        """Cross-validate the settings, and train on all the images.

        Near-copies, and images with the same value in ``groups``, stay on one side of every fold.
        An image is drawn, and counts in validation, in proportion to its ``sample_weight``.
        """
        with working(self, verbose=self.verbose):
            svm = SVMClassifier() if self.svm is None else self.svm
            require(isinstance(svm, SVMClassifier), "svm", type(svm).__name__, "an SVMClassifier")
            deadline = deadline_of(svm)
            features, compression = (
                features_of(self.features),
                CompressionSettings(self.compression),
            )
            samples = samples_of(images)
            targets = read_targets(y, len(samples), samples="images")
            self._minus_one, targets = meaning_of_minus_one(targets), plain_marks(targets)
            classes = classes_of(targets)
            values = encode_targets(targets, classes, targets, "y")
            manifest = dataclasses.replace(
                _weighted(manifest_of(samples, values, names_of(classes), "train"), sample_weight),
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
        self.classes_, self.model_, self._hierarchy = classes, result.model, manifest.hierarchy
        self._curves = [fitted.curves for fitted in result.fits]
        self._choices: dict[str, Any] = result.choices() | result.details
        self._warnings = [*map(tuple, result.warnings)]
        return self

    def decision_function(self, images: Any) -> np.ndarray:
        """Scores (N, C). For two classes, half the lead of the second one (N,)."""
        scores = self._model().decision_function(images_in(images))
        is_binary = len(self.classes_) == 2 and not self.model_.calibration.multilabel
        return (scores[:, 1] - scores[:, 0]) / 2 if is_binary else scores

    def predict(self, images: Any) -> np.ndarray:
        """Each image's best class (N,). For several labels, 1 where a score is above 0 (N, C)."""
        scores = ScoreBlocks.of(self._model().channels, images_in(images))
        return predictions(scores, self.classes_, multilabel=self.model_.calibration.multilabel)

    def predict_proba(self, images: Any) -> np.ndarray:
        """Calibrated probabilities (N, C), in the order of ``classes_``."""
        return self._model().predict_proba(images_in(images))

    def score(self, images: Any, y: Any, sample_weight: Any = None) -> float:
        """Accuracy. For several labels, mean average precision."""
        model, samples = self._model(), samples_of(images)
        targets = self._targets(y, len(samples))
        weights = read_weights(sample_weight, len(samples), "images")
        scores = ScoreBlocks.of(model.channels, [sample.image for sample in samples])
        return quality(
            scores, self.classes_, targets, weights, multilabel=model.calibration.multilabel
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model with its encoders. ``fvsvm.load`` and every command open it."""
        check_is_fitted(self)
        self.model_.save(path)

    def report(self, images: Any, y: Any, path: str | os.PathLike[str]) -> None:
        """Write the HTML report of these images, which should be ones that ``fit`` has not seen."""
        model, file = self._model(), user_path(path)
        require(not file.is_dir(), "path", file, "the name of a file, such as report.html")
        require_writable(file.parent, "path")
        with working(self, verbose=self.verbose), self._workspace() as workspace:
            manifest = with_copies(self._test_manifest(images, y), workspace)
            result = evaluate_model(model, Test.of(model, manifest), workspace)
            result.warnings += [RunWarning(*each) for each in self._warnings]
            metrics = result.metrics(manifest, workspace.stopwatch.seconds()) | self._choices
            for warning in metrics["warnings"]:
                log.warning(warning["message"])
            with replacing(file) as temporary:
                write_report(temporary, result, manifest, metrics, self._curves, title=file.stem)

    def set_params(self, **params: Any) -> Self:
        """``svm__loss`` works even if ``svm`` is None. ``features__gaussians`` sets that key."""
        if params.get("svm", self.svm) is None and any(key.startswith("svm__") for key in params):
            params["svm"] = SVMClassifier()
        return super().set_params(**with_feature_keys(self.features, params))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array, tags.input_tags.three_d_array = False, True
        tags.input_tags.string = tags.classifier_tags.multi_label = True
        return tags

    def _model(self) -> Model:
        check_is_fitted(self)
        return self.model_.to(self.device)

    def _workspace(self, deadline: Deadline = NO_DEADLINE) -> AbstractContextManager[Workspace]:
        cache = None if self.cache_dir is None else Cache(user_path(self.cache_dir))
        return open_workspace(find_device(self.device), cache, deadline=deadline)

    def _targets(self, y: Any, count: int) -> np.ndarray:
        """Those of scored images, which must have the form that training had."""
        targets = plain_marks(read_targets(y, count, samples="images"), self._minus_one)
        if self.model_.calibration.multilabel:
            return encode_targets(targets, self.classes_, np.empty((0, len(self.classes_))), "y")
        if targets.ndim != 1:
            raise FvsvmError(
                f"y has shape {targets.shape}: as in training, give each image one label."
            )
        return targets

    def _test_manifest(self, images: Any, y: Any) -> Manifest:
        samples = samples_of(images)
        targets = self._targets(y, len(samples))
        classes, known = (
            distinct(targets),
            dict(zip(self.classes_.tolist(), self.model_.classes, strict=True)),
        )
        if known.keys().isdisjoint(classes.tolist()):
            raise FvsvmError(
                f"The model knows none of the classes of y ({first_few(names_of(classes))}): "
                f"use some of {first_few(self.model_.classes)}."
            )
        names = [
            known.get(c, name) for c, name in zip(classes.tolist(), names_of(classes), strict=True)
        ]
        manifest = manifest_of(
            samples, encode_targets(targets, classes, targets, "y"), names, "test"
        )
        return dataclasses.replace(manifest, hierarchy=self._hierarchy)


def _weighted(manifest: Manifest, sample_weight: Any) -> Manifest:
    """An image of no weight is left out, and equal weights are as good as none."""
    if sample_weight is None:
        return manifest
    weights = read_weights(sample_weight, len(manifest.samples), "images")
    rows = np.flatnonzero(weights)
    if not manifest.multilabel and len(manifest.classes_in(rows)) < 2:
        raise FvsvmError("sample_weight leaves only one class: a classifier needs at least two.")
    return dataclasses.replace(manifest.with_splits(train=rows), weights=relative(weights))
