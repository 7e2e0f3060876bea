"""What ``ImageClassifier`` and ``SVMClassifier`` share: all that is done with a fitted model."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from fvsvm.data.inputs import Input
from fvsvm.data.manifest import Manifest
from fvsvm.estimators.evaluation import Evaluator
from fvsvm.estimators.pickling import PicklableEstimator
from fvsvm.features.config import FeatureSettings
from fvsvm.features.presets import Candidates
from fvsvm.model.inference import ScoreBlocks
from fvsvm.model.model import Model
from fvsvm.pipeline.config import Settings
from fvsvm.pipeline.result import Result
from fvsvm.runtime.errors import FvsvmError

_ESTIMATORS = {"photos": "ImageClassifier.load", "vectors": "SVMClassifier.load"}


class Problem(NamedTuple):
    """An estimator's arguments and a user's labelled samples, as the pipeline takes them."""

    classes: np.ndarray  # as the user gave them
    manifest: Manifest
    features: FeatureSettings | Candidates | None
    settings: Settings
    form: dict[str, Any]  # how the samples and labels were written, for the model's `origin`


class Classifier(ClassifierMixin, PicklableEstimator):
    """The base of both classifiers. A subclass gives ``_model``."""

    _samples: ClassVar[str]  # the name of the argument that holds them
    classes_: np.ndarray
    _minus_one: str | None = None  # what -1 has meant in the label matrices of training
    # What a report shows of the training, in plain values, since a pickle holds them.
    _hierarchy: str | None = None
    _curves: Sequence[dict[str, Any]] = ()
    _choices: Mapping[str, Any] = {}
    _warnings: Sequence[tuple[str, str]] = ()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to a file that ``fvsvm.load`` and the commands open.

        Parameters
        ----------
        path : str or os.PathLike
            The file to write. An existing folder gets ``model.safetensors``.
        """
        self._model().save(path)

    def export(self, path: str | os.PathLike[str], overwrite: bool = False) -> None:
        """Write the model as an ONNX file.

        The file is kept only if it gives the model's results.

        Parameters
        ----------
        path : str or os.PathLike
            The file to write. It may hold an earlier export, but no other file.
        overwrite : bool
            Rename any other file at ``path`` to a ``.bak`` file.
        """
        self._model().export(path, overwrite)

    def _model(self) -> Model:
        """Return the fitted model, or raise scikit-learn's error."""
        raise NotImplementedError

    def _is_multilabel(self) -> bool:
        raise NotImplementedError

    def _labels(self, scores: ScoreBlocks) -> np.ndarray:
        """Return each sample's best class (N,) or, for several labels, a matrix of 0 and 1."""
        return scores.above_zero() if self._is_multilabel() else self.classes_[scores.best()]

    def _input_form(self) -> dict[str, Any]:
        """Return what a model's ``origin`` keeps of how the samples and labels were written."""
        names = getattr(self, "feature_names_in_", np.empty(0)).tolist()
        form = {"minus_one": self._minus_one, "feature_names": names}
        return {key: value for key, value in form.items() if value}

    def _evaluator(self) -> Evaluator:
        check_is_fitted(self)
        training = self._hierarchy, self._curves, self._choices, self._warnings
        return Evaluator(
            self.classes_, self._is_multilabel(), self._samples, self._minus_one, *training
        )

    def _keep_for_report(self, result: Result, hierarchy: str | os.PathLike[str] | None) -> None:
        self._hierarchy = None if hierarchy is None else os.fspath(hierarchy)
        self._curves = [fitted.curves for fitted in result.fits]
        self._choices = result.choices() | result.details
        self._warnings = [(kind, message) for kind, message in result.warnings]


def require_input_kind(model: Model, kind: type[Input], path: object) -> None:
    """Refuse a saved model that takes another ``kind`` of sample, and name what opens it."""
    if not isinstance(taken := model.channels[0].input, kind):
        opener = _ESTIMATORS.get(taken.noun, "load")
        raise FvsvmError(f"{path} takes {taken.noun}: open it with fvsvm.{opener}.")
