"""``ImageClassifier``: the whole pipeline, from images to classes, as a scikit-learn estimator."""

import copy
import dataclasses
import os
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, Self

import numpy as np
import torch
from sklearn.utils.metadata_routing import UNUSED
from sklearn.utils.validation import check_is_fitted

from fvsvm.data.inputs import ImageInput
from fvsvm.data.labels import binary_targets, meaning_of_minus_one, names_as_array
from fvsvm.data.manifest import Manifest
from fvsvm.estimators.arguments import (
    deadline_of,
    estimator_call,
    seed_of,
    svm_arguments,
    training_settings,
    with_feature_keys,
)
from fvsvm.estimators.classifier import Classifier, Problem, require_input_kind
from fvsvm.estimators.pickling import to_plain
from fvsvm.estimators.samples import manifest_of, read_image_list, with_given_groups
from fvsvm.estimators.svm_classifier import SVMClassifier
from fvsvm.estimators.targets import (
    class_names,
    classes_of,
    encode_targets,
    read_targets,
    read_weights,
    relative_weights,
    without_weightless_classes,
)
from fvsvm.features.config import DEFAULT_PRESET, FeatureSettings
from fvsvm.features.encoder import attach_network
from fvsvm.features.presets import Candidates, as_keys, parse_features
from fvsvm.model.inference import ScoreBlocks, encoders_of
from fvsvm.model.model import Model, load, training_state, with_parts
from fvsvm.pipeline.config import Settings
from fvsvm.pipeline.duplicates import with_copies
from fvsvm.pipeline.earlier_model import EarlierModel, cache_for_update
from fvsvm.pipeline.result import Result
from fvsvm.pipeline.select_features import check_settings, train_with
from fvsvm.pipeline.update import update_model
from fvsvm.pipeline.workspace import Workspace, open_workspace
from fvsvm.runtime.devices import find_device
from fvsvm.runtime.errors import FvsvmError, require
from fvsvm.runtime.files import user_path
from fvsvm.store.cache import Cache
from fvsvm.store.compression import CompressionSettings


class ImageClassifier(Classifier):
    """An image classifier: a linear SVM on Fisher vectors or other features.

    ``fit`` learns a vocabulary, encodes the images and tunes the SVM, as ``fvsvm.train`` does.

    Parameters
    ----------
    features : str, dict, torch.nn.Module or function
        A preset's name, or ``"auto"`` to compare presets. A dictionary changes ``features.*`` keys
        of a preset, as in ``{"preset": "fv_small", "gaussians": 16}``.
        Your own network may stand alone, or as the key ``network``.

        A network takes (N, 3, H, W) in 0..1 to (N, D), (N, T, d) or (N, d, h, w). See
        docs/python.md#your-own-network.
    svm : SVMClassifier or None
        An ``SVMClassifier`` whose arguments set the loss, SGD and the time budget.

        Its ``device`` and ``verbose`` are not used.
    compression : str
        How the training vectors are stored: ``"auto"``, ``"none"``, ``"pq"`` or ``"sq8"``.
    cache_dir : str, os.PathLike or None
        A folder that keeps vocabularies and vectors for later fits.

        Without one, they wait in ``TMPDIR`` until ``fit`` ends.
    random_state : int, RandomState or None
        A seed or ``RandomState``. None takes that of ``svm``, or else 0 if there is a cache.
    device : str or torch.device
        ``"cpu"``, ``"cuda"``, ``"cuda:<number>"``, or ``"auto"`` for a GPU if one works.
    verbose : bool
        Show the progress.

        That includes the memory and disk that are needed.
    warm_start : bool
        Let ``fit`` update the fitted or loaded model, as ``fvsvm.train update=`` does.

    Attributes
    ----------
    classes_ : ndarray of shape (C,)
        The labels, in the order of the columns.
    model_ : Model
        The trained ``Model``, which also gives heat maps.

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
    # Or scikit-learn would take an argument that is not called `X` for metadata to be routed.
    __metadata_request__fit = __metadata_request__score = {"images": UNUSED}  # noqa: RUF012
    __metadata_request__predict = __metadata_request__predict_proba = __metadata_request__fit
    __metadata_request__decision_function = __metadata_request__fit
    _samples = "images"

    model_: Model
    _features: Any  # the argument `features` as `model_` has them

    def __init__(
        self,
        features: str | dict[str, Any] | Callable[[torch.Tensor], Any] = DEFAULT_PRESET,
        svm: SVMClassifier | None = None,
        compression: str = "auto",
        cache_dir: str | os.PathLike[str] | None = None,
        random_state: Any = None,
        device: str | torch.device = "auto",
        verbose: bool = False,
        warm_start: bool = False,
    ) -> None:
        self.features = features
        self.svm = svm
        self.compression = compression
        self.cache_dir = cache_dir
        self.random_state = random_state
        self.device = device
        self.verbose = verbose
        self.warm_start = warm_start

    @classmethod
    def load(
        cls, path: str | os.PathLike[str], features: Callable[[torch.Tensor], Any] | None = None
    ) -> Self:
        """Open a saved model of images as a fitted classifier.

        This is a class method. The classifier has the arguments of the model's training.

        Parameters
        ----------
        path : str or os.PathLike
            A model's file, or the folder of a run.
        features : torch.nn.Module, function or None
            Your own network, if the model was trained on one, as for ``fvsvm.load``.

        Returns
        -------
        classifier : ImageClassifier
            Its ``features`` are those of that file, whatever it is fitted to next.
        """
        require_input_kind(model := load(path, features=features), ImageInput, path)
        state, arguments = training_state(model), svm_arguments(model)
        keys: dict[str, Any] = {"from_model": str(user_path(path).absolute())}
        if features is not None:
            keys["network"] = features
        if state and state.header["settings"]["mirror"]:
            keys["mirror"] = True
        seed = arguments.pop("random_state", None)
        loaded = cls(keys, SVMClassifier(**arguments), random_state=seed)
        loaded.classes_, loaded.model_ = names_as_array(model.classes), model
        loaded._features, loaded._minus_one = dict(keys), model.origin.get("minus_one")
        return loaded

    def fit(self, images: Any, y: Any, groups: Any = None, sample_weight: Any = None) -> Self:
        """Cross-validate the settings that are left at ``"auto"``, and train on all the images.

        With ``warm_start``, they are the whole set as it is now, with any new classes.

        Parameters
        ----------
        images : sequence, dataset, or array of shape (N, height, width[, channels])
            Paths, PIL images, arrays, files' bytes or binary files. A dataset is anything with
            ``__len__`` and ``__getitem__``. Each image is read when it is needed.
        y : array-like of shape (N,) or (N, C)
            A label for each image, or a matrix of several labels, as in ``SVMClassifier.fit``.
        groups : array-like of shape (N,), optional
            Images with the same value stay on one side of every fold, as near-copies do.
        sample_weight : array-like of shape (N,), optional
            An image is drawn, and counts in validation, in proportion to its weight. The
            vocabulary ignores the weights, but an image of weight 0 is left out of everything.

        Returns
        -------
        self : ImageClassifier
        """
        with estimator_call(self, verbose=self.verbose), self._workspace() as workspace:
            problem = self._problem(images, y, groups, sample_weight)
            _, manifest, features, settings, form = problem
            self._minus_one = form.get("minus_one")
            if self._continues(features):
                result = self._update(problem, workspace)
            else:
                check_settings(features, manifest, settings, workspace)
                result = train_with(features, with_copies(manifest, workspace), settings, workspace)
            cache_for_update(result, workspace)
        origin = result.model.origin | self._input_form()
        self.classes_, self.model_ = problem.classes, with_parts(result.model, origin=origin)
        self._features = to_plain(self.features)  # a copy, if it is a dictionary
        self._keep_for_report(result, self._svm().hierarchy)
        return self

    def decision_function(self, images: Any) -> np.ndarray:
        """Score each sample for each class. Two classes share one score.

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
        """Label each sample.

        Parameters
        ----------
        images : images
            The samples, as in ``fit``.

        Returns
        -------
        labels : ndarray of shape (N,) or (N, C)
            The best class. With several labels, a matrix with 1 where a score is above 0.
        """
        return self._labels(ScoreBlocks.of(self._model().channels, read_image_list(images)))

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

    def novelty(self, images: Any) -> np.ndarray:
        """Measure how unlike the training data each sample is.

        Parameters
        ----------
        images : images
            The samples, as in ``fit``.

        Returns
        -------
        novelty : ndarray of shape (N,)
            The share of held-out samples that look more familiar, as in ``Model.novelty``.
        """
        return self._model().novelty(read_image_list(images))

    def score(self, images: Any, y: Any, sample_weight: Any = None) -> float:
        """Measure the accuracy or, with several labels, the mean average precision.

        Parameters
        ----------
        images : images
            The samples, as in ``fit``.
        y : array-like of shape (N,) or (N, C)
            Their true labels.
        sample_weight : array-like of shape (N,), optional
            How much each image counts.

        Returns
        -------
        score : float
            From 0 to 1.
        """
        scores = ScoreBlocks.of(self._model().channels, read_image_list(images))
        return self._evaluator().score(scores, y, sample_weight)

    def report(self, images: Any, y: Any, path: str | os.PathLike[str]) -> None:
        """Write the HTML report of these labelled samples.

        It leads with the figure without the images that ``fit`` has seen, and their near-copies.

        Parameters
        ----------
        images : images
            Samples as in ``fit``, which should be ones that it has not seen.
        y : array-like of shape (N,) or (N, C)
            Their true labels.
        path : str or os.PathLike
            The file to write.
        """
        self._evaluator().report(
            self._model(), read_image_list(images), y, path, self._cache(), verbose=self.verbose
        )

    def set_params(self, **params: Any) -> Self:
        """Set arguments, such as ``features__gaussians`` or ``svm__loss``.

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

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if hasattr(self, "model_") and not hasattr(self, "_features"):  # an earlier release's
            self._features = to_plain(self.features)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array, tags.input_tags.three_d_array = False, True
        tags.input_tags.string = tags.classifier_tags.multi_label = True
        return tags

    def _model(self) -> Model:
        """Return the fitted model, on the estimator's device."""
        check_is_fitted(self)
        return self.model_.to(self.device)

    def _is_multilabel(self) -> bool:
        return self.model_.calibration.multilabel

    def _svm(self) -> SVMClassifier:
        svm = SVMClassifier() if self.svm is None else self.svm
        require(isinstance(svm, SVMClassifier), "svm", type(svm).__name__, "an SVMClassifier")
        return svm

    def _cache(self) -> Cache | None:
        return None if self.cache_dir is None else Cache(user_path(self.cache_dir))

    def _workspace(self) -> AbstractContextManager[Workspace]:
        """Open the workspace of a fit that starts now."""
        deadline = deadline_of(self._svm())
        return open_workspace(find_device(self.device), self._cache(), deadline=deadline)

    def _problem(self, images: Any, y: Any, groups: Any, sample_weight: Any = None) -> Problem:
        """Check the arguments and the samples, and convert them for the pipeline."""
        svm, features = self._svm(), parse_features(self.features)
        compression = CompressionSettings(self.compression)
        require(self.warm_start in (True, False), "warm_start", self.warm_start, "True or False")
        if not (images := read_image_list(images)):
            raise FvsvmError("There are no images: pass paths, PIL images or arrays.")
        given = read_targets(y, len(images), samples="images")
        weights = read_weights(sample_weight, len(images), "images")
        given = without_weightless_classes(given, weights)
        classes = classes_of(targets := binary_targets(given), y)
        values = encode_targets(targets, classes, targets, "y")
        manifest = manifest_of(ImageInput(), images, values, class_names(classes), "train")
        manifest = with_given_groups(manifest, groups, "images")
        manifest = dataclasses.replace(
            manifest if sample_weight is None else _weighted(manifest, weights),
            hierarchy=None if svm.hierarchy is None else os.fspath(svm.hierarchy),
        )
        loss, sgd = training_settings(svm, classes, multilabel=manifest.multilabel)
        state = svm.random_state if self.random_state is None else self.random_state
        if state is None and self.cache_dir is not None:  # a new seed would miss the cache
            state = 0
        settings = Settings(loss, sgd, seed_of(state), compression=compression)
        form = {"minus_one": meaning} if (meaning := meaning_of_minus_one(given)) else {}
        return Problem(classes, manifest, features, settings, form)

    def _continues(self, features: FeatureSettings | Candidates | None) -> bool:
        """Return whether this fit is a warm start. Other features can keep nothing of a model."""
        if not (self.warm_start or self._svm().warm_start) or not hasattr(self, "model_"):
            return False
        if features != parse_features(self._features):
            return False
        if callable(network := as_keys(self.features).get("network")):
            try:  # the user may have trained it further
                attach_network(encoders_of(copy.deepcopy(self.model_).channels), network)
            except FvsvmError:
                return False
        return True

    def _update(self, problem: Problem, workspace: Workspace) -> Result:
        """Bring the model up to date. An older or a fused one can hand on only its encoders."""
        _, manifest, features, settings, _ = problem
        state = training_state(self.model_)
        if isinstance(features, Candidates):  # the model has the winner's encoders
            features = FeatureSettings(mirror=bool(state and state.header["settings"]["mirror"]))
        manifest, settings = with_copies(manifest, workspace), settings._replace(features=features)
        if not state:
            encoders = encoders_of(copy.deepcopy(self.model_).channels)
            return train_with(features, manifest, settings._replace(encoders=encoders), workspace)
        earlier = EarlierModel("the earlier model", self.model_)
        draw = {"val_fraction": 0, "test_fraction": 0, "seed": settings.seed}
        return update_model(earlier, manifest, settings, workspace, draw=draw, folds=None).result


def _weighted(manifest: Manifest, weights: np.ndarray) -> Manifest:
    """Add the samples' weights. An image of no weight is left out, and equal weights are none."""
    rows = np.flatnonzero(weights)
    return dataclasses.replace(
        manifest.only(rows),
        classes=manifest.classes,
        label_matrix=manifest.label_matrix[rows],
        weights=relative_weights(weights[rows]),
    )
