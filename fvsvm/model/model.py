"""``Model``, a trained classifier from raw input to scores; ``load``; and several models as one."""

import copy
import os
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from fvsvm.data.arrays.values import is_bfloat16
from fvsvm.data.labels import Label, names_as_array, union_of_names
from fvsvm.data.manifest import Links
from fvsvm.features.encoder import attach_network, fingerprint_of, network_of
from fvsvm.model.encoding import encode_to_matrix, raise_unreadable
from fvsvm.model.explain import Explanation, column_to_explain, explain, gather_evidence
from fvsvm.model.inference import (
    Channel,
    ScoreBlocks,
    best_classes,
    encoders_of,
    map_vectors,
    measure_novelty,
    prediction_context,
)
from fvsvm.model.io import (
    PICKLE_FORMAT,
    ModelParts,
    TrainedOn,
    TrainingState,
    model_from_bytes,
    model_to_bytes,
    read_model,
    require_known_pickle,
    write_model,
)
from fvsvm.model.novelty import Novelty
from fvsvm.runtime.compute import computing
from fvsvm.runtime.devices import find_device
from fvsvm.runtime.errors import FvsvmError, require
from fvsvm.runtime.files import user_path
from fvsvm.svm.calibration import Calibration
from fvsvm.svm.fusion import Fusion

NO_NOVELTY = (
    "is of an earlier release, and cannot measure novelty: update its run with "
    "`python -m fvsvm.train update=<run>`, or fit or fuse it again"
)


class Model:
    """A trained classifier with its encoders, from ``fvsvm.load`` or ``ImageClassifier.model_``.

    The constructor is private.

    A model has one or more channels. Each turns a sample into a vector, such as the Fisher vector
    of its SIFT descriptors, and scores that with a linear classifier. The model's score is their
    weighted sum. A model of ready-made vectors has one channel, with no encoder.

    Attributes
    ----------
    classes : list of length C
        The class names, in the order of the columns.
    channels : list
        Each has the tensors ``weight`` (C, D) and ``bias`` (C,), and its ``share`` of the score.
    calibration : named tuple
        The ``slope`` and ``offset`` from scores to logits, and whether it is ``multilabel``.
    origin : dict
        How the training data was split. See docs/formats.md#the-model.

    Examples
    --------
    >>> import fvsvm
    >>> X, y = [[0, 0], [0, 1], [5, 0], [5, 1]], ["left", "left", "right", "right"]
    >>> fvsvm.SVMClassifier(random_state=0).fit(X, y).save("model.safetensors")
    >>> model = fvsvm.load("model.safetensors")
    >>> model.predict([[0, 0.5], [5, 0.5]]).tolist()
    ['left', 'right']
    >>> names, scores = model.predict_topk([5, 0.5], k=2)
    >>> names.tolist(), scores.shape
    ([['right', 'left']], (1, 2))
    """

    __module__ = "fvsvm"  # the name that a pickle stores

    def __init__(
        self,
        classes: Sequence[Label],
        channels: Sequence[Channel],
        calibration: Calibration,
        origin: dict[str, Any],
        trained_on: TrainedOn | None = None,
        training: TrainingState | None = None,
        novelty: Novelty | None = None,
        hierarchy: Links | None = None,
    ) -> None:
        known = trained_on, training, novelty, hierarchy
        self._parts = ModelParts(list(classes), list(channels), calibration, origin, *known)

    def __repr__(self) -> str:
        dimension = sum(channel.dimension for channel in self.channels)
        return f"<fvsvm.Model: {len(self.classes)} classes, {dimension:,} dimensions>"

    def __getstate__(self) -> dict[str, Any]:
        """Return the model's file, so that a pickle or a copy is on the CPU and opens anywhere."""
        state = {"format_version": PICKLE_FORMAT, "model": model_to_bytes(self)}
        network = network_of(encoders_of(self.channels))
        return state if network is None else state | {"network": network}

    def __setstate__(self, state: dict[str, Any]) -> None:
        require_known_pickle(state)
        self._parts = model_from_bytes(state["model"])
        attach_network(encoders_of(self.channels), state.get("network"))

    @property
    def classes(self) -> list[Label]:
        """The class names, in the order of the score columns."""
        return list(self._parts.classes)

    @property
    def channels(self) -> list[Channel]:
        """Each has a ``weight`` (C, D), a ``bias`` (C,) and its ``share`` of the score."""
        return list(self._parts.channels)

    @property
    def calibration(self) -> Calibration:
        """The ``slope`` and ``offset`` from scores to logits, and whether it is ``multilabel``."""
        return self._parts.calibration

    @property
    def origin(self) -> dict[str, Any]:
        """How the training data was split, as the model's file has it."""
        return dict(self._parts.origin)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to a file that ``fvsvm.load`` and the commands open.

        Parameters
        ----------
        path : str or os.PathLike
            The file to write. An existing folder gets ``model.safetensors``.
        """
        write_model(self, user_path(path))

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
        from fvsvm.exporting import export_model

        on_cpu = self if self.channels[0].bias.is_cpu else copy.deepcopy(self)
        export_model(on_cpu, "the model", user_path(path), "path", overwrite=overwrite)

    def score(self, x: Any, y: Any, sample_weight: Any = None) -> float:
        """Measure the accuracy or, with several labels, the mean average precision.

        Parameters
        ----------
        x : images, bags or vectors
            The samples, as in ``decision_function``.
        y : array-like of shape (N,) or (N, C)
            Their true labels. A label stands for the class that is written alike, as 7 for "7".
        sample_weight : array-like of shape (N,), optional
            How much each sample counts.

        Returns
        -------
        score : float
            From 0 to 1.
        """
        from fvsvm.estimators.evaluation import Evaluator

        return Evaluator.of(self).score(ScoreBlocks.of(self.channels, x), y, sample_weight)

    def report(self, x: Any, y: Any, path: str | os.PathLike[str]) -> None:
        """Write the HTML report of these labelled samples.

        Parameters
        ----------
        x : images, bags or vectors
            Samples as in ``decision_function``, which should be ones that it has not seen.
        y : array-like of shape (N,) or (N, C)
            Their true labels, as in ``score``.
        path : str or os.PathLike
            The file to write.
        """
        from fvsvm.estimators.evaluation import Evaluator

        Evaluator.of(self).report(self, self.channels[0].input.collect(x), y, path)

    @computing()
    def to(self, device: str | torch.device) -> Self:
        """Move the model to a device.

        It predicts there from now on. A pickle or a copy of it is always on the CPU.

        Parameters
        ----------
        device : str or torch.device
            ``"cpu"``, ``"cuda"``, ``"cuda:<number>"``, or ``"auto"`` for a GPU if one works.

        Returns
        -------
        self : Model
        """
        source, target = self.channels[0].bias.device, find_device(device)
        if source != target:
            try:
                self._move(target)
            except RuntimeError:  # the encoders move in place, and a full GPU may hold a part
                self._move(source)
                raise
        return self

    def transform(self, x: Any) -> np.ndarray:
        """Encode samples as the vectors that the classifier sees.

        Parameters
        ----------
        x : images, bags or vectors
            One sample or many, as in ``decision_function``.

        Returns
        -------
        vectors : ndarray of shape (N, D)
            Several channels stand side by side.
        """
        samples = self.channels[0].input.collect(x)
        if encoders := encoders_of(self.channels):
            with prediction_context(self.channels, samples):
                return encode_to_matrix(encoders, samples)
        return samples.astype(np.float32) if is_bfloat16(samples) else samples

    def decision_function(self, x: Any) -> np.ndarray:
        """Score each sample for each class, with two columns for two classes.

        Parameters
        ----------
        x : images, bags or vectors
            One sample or many, of the kind that the model was trained on.

            - An image is a path, a PIL image, a file's bytes, a binary file, or an array
              (height, width[, channels]) of uint8, uint16 or floats from 0 to 1. Several come in
              an iterable or a dataset.
            - A bag is an array (T, D) of descriptors, or its file.
            - Vectors are an array or a tensor (N, D), or one (D,).

        Returns
        -------
        scores : ndarray of shape (N, C)
            Higher is more likely. Two classes have two columns, unlike in the estimators.

        Raises
        ------
        FvsvmError
            If a sample cannot be read.
        """
        return ScoreBlocks.of(self.channels, x).gather()

    def predict_proba(self, x: Any) -> np.ndarray:
        """Estimate the calibrated probability of each class.

        Parameters
        ----------
        x : images, bags or vectors
            One sample or many, as in ``decision_function``.

        Returns
        -------
        probabilities : ndarray of shape (N, C)
            A row sums to 1, unless the model gives several labels.
        """
        return ScoreBlocks.of(self.channels, x).probabilities(self.calibration)

    def predict(self, x: Any) -> np.ndarray:
        """Label each sample.

        Parameters
        ----------
        x : images, bags or vectors
            One sample or many, as in ``decision_function``.

        Returns
        -------
        labels : ndarray of shape (N,) or (N, C)
            The best class. With several labels, a matrix with 1 where a score is above 0.
        """
        if self.calibration.multilabel:
            return ScoreBlocks.of(self.channels, x).above_zero()
        return self.predict_topk(x, k=1)[0][:, 0]

    def predict_topk(self, x: Any, k: int = 5) -> tuple[np.ndarray, np.ndarray]:
        """Find each sample's best classes.

        Parameters
        ----------
        x : images, bags or vectors
            One sample or many, as in ``decision_function``.
        k : int
            The number of classes to give, from 1.

        Returns
        -------
        labels : ndarray of shape (N, min(k, C))
            The classes, best first.
        scores : ndarray of shape (N, min(k, C))
            Their scores.
        """
        require(isinstance(k, int | np.integer) and k >= 1, "k", k, "a whole number from 1")

        def top_k(scores: np.ndarray) -> np.ndarray:
            columns = best_classes(scores, k)
            values = np.take_along_axis(scores, columns, 1)
            return np.rec.fromarrays([columns, values], [("column", int), ("score", values.dtype)])

        found = ScoreBlocks.of(self.channels, x).gather(top_k)
        return names_as_array(self.classes)[found["column"]], found["score"].copy()

    @computing()
    def novelty(self, x: Any) -> np.ndarray:
        """Measure how unlike the training data each sample is.

        Parameters
        ----------
        x : images, bags or vectors
            One sample or many, as in ``decision_function``.

        Returns
        -------
        novelty : ndarray of shape (N,)
            The share of held-out samples that look more familiar. About one known sample in twenty
            is above 0.95, and a blank image has 1.

        Raises
        ------
        FvsvmError
            If the model is of an earlier release, or a sample cannot be read.
        """
        measure = partial(measure_novelty, self.channels, require_novelty(self, "This model"))
        samples = self.channels[0].input.collect(x)
        with prediction_context(self.channels, samples):
            rows = raise_unreadable(map_vectors(self.channels, samples, measure), blank=1.0)
            return np.fromiter(rows, float)

    @computing()
    def explain(self, image: Any, label: Label | None = None) -> Explanation:
        """Show which patches of one image raised and lowered a class's score.

        Parameters
        ----------
        image : image
            Exactly one, as in ``decision_function``.
        label : class name, optional
            The class whose score is explained. None is the best one.

        Returns
        -------
        explanation : Explanation
            Each patch's part of the score, and a heat map of them as its ``picture``.
        """
        column = column_to_explain(self.channels, self.classes, label)
        if len(images := self.channels[0].input.collect(image)) != 1:
            raise FvsvmError(f"explain takes one image, not {len(images)}: call it for each.")
        with prediction_context(self.channels, images):
            (found,) = raise_unreadable(gather_evidence(self.channels, images))
            return explain(self.channels, self.classes, images[0], found, column)

    def _move(self, device: torch.device) -> None:
        channels = [channel.to(device) for channel in self.channels]
        self._parts = self._parts._replace(channels=channels)


@computing()
def load(
    path: str | os.PathLike[str],
    device: str | torch.device = "cpu",
    features: Callable[[Tensor], Any] | None = None,
) -> Model:
    """Open a saved model. Nothing in the file is executed.

    This imports neither Lightning nor Hydra.

    Parameters
    ----------
    path : str or os.PathLike
        A model's file, or the folder of a run.
    device : str or torch.device
        Where to predict, as in ``Model.to``.
    features : torch.nn.Module, function or None
        Your own network, if the model was trained on one.

        The file holds neither its code nor its weights. Another network is refused.

    Returns
    -------
    model : Model

    Examples
    --------
    >>> import fvsvm
    >>> svm = fvsvm.SVMClassifier().fit([[0, 0], [0, 1], [5, 0], [5, 1]], [0, 0, 1, 1])
    >>> svm.save("model.safetensors")
    >>> fvsvm.load("model.safetensors")
    <fvsvm.Model: 2 classes, 2 dimensions>
    """
    target = find_device(device)
    model = Model(*read_model(user_path(path)))
    attach_network(encoders_of(model.channels), features)
    return model.to(target)


def trained_on(model: Model) -> TrainedOn | None:
    """Return a model's record of its training samples, or None if it keeps none."""
    return model._parts.trained_on


def training_state(model: Model) -> TrainingState | None:
    """Return what a model keeps for a warm start. An older or a fused one keeps nothing."""
    return model._parts.training


def novelty_of(model: Model) -> Novelty | None:
    """Return a model's measure of novelty. One of an earlier release has none."""
    return model._parts.novelty


def require_novelty(model: Model, name: str) -> Novelty:
    """Return a model's measure of novelty, or ask for the update that adds it."""
    if not (novelty := novelty_of(model)):
        raise FvsvmError(f"{name} {NO_NOVELTY}.")
    return novelty


def hierarchy_of(model: Model) -> Links:
    """Return the links above a model's classes, if it was trained with a hierarchy."""
    return model._parts.hierarchy or []


def with_parts(model: Model, **changes: Any) -> Model:
    """Return the same classifier with other values for some fields of ``ModelParts``."""
    return Model(*model._parts._replace(**changes))


def fuse_models(models: Sequence[Model], fusion: Fusion) -> Model:
    """Join models into one, whose score is the sum of theirs as ``fusion`` weighs them.

    Channels with the same encoder become one, so that a sample is encoded once.
    """
    classes = all_classes(models)
    channels: dict[str | None, Channel] = {}
    members = zip(models, fusion.shares.tolist(), fusion.gains, fusion.shifts, strict=True)
    for model, share, gain, shift in members:
        for encoder, weight, bias, part in model.channels:
            weight = expand_to_classes(weight, model, classes) * gain.to(weight)[:, None]
            bias = expand_to_classes(bias, model, classes) * gain.to(bias) + shift.to(bias)
            channel = Channel(encoder, weight, bias, share * part)
            key = None if encoder is None else fingerprint_of(encoder)
            channels[key] = _merged(channels[key], channel) if key in channels else channel
    return Model(classes, list(channels.values()), fusion.calibration, {})


def _merged(first: Channel, second: Channel) -> Channel:
    """Return one channel whose scores are the sum of two channels' with the same encoder."""
    share = first.share + second.share
    weight, bias = (
        torch.lerp(a, b.to(a), second.share / share)
        for a, b in ((first.weight, second.weight), (first.bias, second.bias))
    )
    return Channel(first.encoder, weight, bias, share)


def all_classes(models: Sequence[Model]) -> list[Label]:
    """Return the classes that any of the models has."""
    return union_of_names(*(model.classes for model in models))


def expand_to_classes(values: Tensor, model: Model, classes: Sequence[Label]) -> Tensor:
    """Spread ``values``, a row for each of the model's classes, over the rows of ``classes``.

    The rows of the classes that the model lacks are zero.
    """
    numbers = {str(name): number for number, name in enumerate(classes)}
    rows = values.new_zeros(len(classes), *values.shape[1:])
    rows[[numbers[str(name)] for name in model.classes]] = values
    return rows
