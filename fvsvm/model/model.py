"""MERGED: Several models as one.

A trained classifier, from raw input to scores.
"""

import os
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from fvsvm.data.arrays.values import is_bfloat16
from fvsvm.data.labels import Label, joined_names
from fvsvm.features.encoder import fingerprint_of
from fvsvm.model.encoding import encode_to_matrix, or_raise
from fvsvm.model.explain import Explanation, explain, explainable_column, scores_or_evidence
from fvsvm.model.inference import Channel, Scores, best_classes, encoders_of, moved, predicting
from fvsvm.model.io import TrainedOn, read_model, write_model
from fvsvm.runtime.compute import computing
from fvsvm.runtime.devices import find_device
from fvsvm.runtime.errors import FvsvmError, require
from fvsvm.runtime.files import user_path
from fvsvm.svm.calibration import Calibration
from fvsvm.svm.fusion import Fusion


class Model:
    """A trained classifier. Get one from ``fvsvm.load``; the constructor is private.

    Each method takes what the model was trained on. Images ``x`` are paths, PIL images, arrays,
    encoded bytes or binary files: alone, or in an iterable or an indexable set. An array is
    (height, width) or (height, width, channels), of uint8, uint16 or floats from 0 to 1. Bags are
    arrays (T, D) or their files, likewise. Vectors are an array or tensor (N, D), or one (D,).
    Results have one row per sample. An unreadable file raises ``FvsvmError``.
    """

    def __init__(
        self,
        classes: Sequence[Label],
        channels: Sequence[Channel],
        calibration: Calibration,
        origin: dict[str, Any],
        trained_on: TrainedOn | None = None,
    ) -> None:
        self._classes, self._channels = list(classes), list(channels)
        self._calibration, self._origin = calibration, origin
        self._trained_on = trained_on

    def __repr__(self) -> str:
        dimension = sum(channel.dimension for channel in self._channels)
        return f"<fvsvm.Model: {len(self._classes)} classes, {dimension:,} dimensions>"

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle or a copy is on the CPU, so that it opens anywhere."""
        channels = [c._replace(weight=c.weight.cpu(), bias=c.bias.cpu()) for c in self._channels]
        return Model, (self._classes, channels, self._calibration, self._origin, self._trained_on)

    @property
    def classes(self) -> list[Label]:
        """The class names, in the order of the score columns."""
        return list(self._classes)

    @property
    def channels(self) -> list[Channel]:
        """Each has a ``weight`` (C, D), a ``bias`` (C,) and its ``share`` of the score."""
        return list(self._channels)

    @property
    def calibration(self) -> Calibration:
        """The ``slope`` and ``offset`` from scores to logits, and whether it is ``multilabel``."""
        return self._calibration

    @property
    def origin(self) -> dict[str, Any]:
        """How the training data was split, as the model's file has it."""
        return dict(self._origin)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a file that ``fvsvm.load`` opens. An existing folder gets ``model.safetensors``."""
        write_model(self, user_path(path))

    @computing()
    def to(self, device: str | torch.device) -> Self:
        """Move the model to ``cpu``, ``cuda``, ``cuda:<number>`` or ``auto``, and return it."""
        source, target = self._channels[0].bias.device, find_device(device)
        if source != target:
            try:
                self._channels = [moved(channel, target) for channel in self._channels]
            except RuntimeError:  # the encoders move in place, and a full GPU may hold a part
                self._channels = [moved(channel, source) for channel in self._channels]
                raise
        return self

    def transform(self, x: Any) -> np.ndarray:
        """The vectors (N, D) that the classifier sees."""
        samples, encoders = self._channels[0].input.collect(x), encoders_of(self._channels)
        if encoders:
            with predicting(self._channels, samples):
                return encode_to_matrix(encoders, samples)
        return samples.astype(np.float32) if is_bfloat16(samples) else samples

    def decision_function(self, x: Any) -> np.ndarray:
        """Scores (N, C). Higher is more likely."""
        return Scores.of(self._channels, x).reduced()

    def predict_proba(self, x: Any) -> np.ndarray:
        """Calibrated probabilities (N, C). They sum to 1 unless a sample has several labels."""
        chances = self._calibration.probabilities
        return Scores.of(self._channels, x).reduced(lambda s: chances(torch.from_numpy(s)).numpy())

    def predict(self, x: Any) -> np.ndarray:
        """Each sample's best class (N,). For several labels, 1 where a score is above 0 (N, C)."""
        if self._calibration.multilabel:
            return Scores.of(self._channels, x).marks()
        return self.predict_topk(x, k=1)[0][:, 0]

    def predict_topk(self, x: Any, k: int = 5) -> tuple[np.ndarray, np.ndarray]:
        """The names (N, k) and scores (N, k) of the best classes, best first; at most all C."""
        require(isinstance(k, int | np.integer) and k >= 1, "k", k, "a whole number from 1")

        def leaders(scores: np.ndarray) -> np.ndarray:
            columns = best_classes(scores, k)
            values = np.take_along_axis(scores, columns, 1)
            return np.rec.fromarrays([columns, values], [("c", int), ("s", values.dtype)])

        found = Scores.of(self._channels, x).reduced(leaders)
        names = np.array(self._classes, object if len(set(map(type, self._classes))) > 1 else None)
        return names[found["c"]], found["s"].copy()

    @computing()
    def explain(self, image: Any, label: Label | None = None) -> Explanation:
        """Which patches of one image raised and lowered the score of ``label``, or of the best."""
        column = explainable_column(self._channels, self._classes, label)
        if len(images := self._channels[0].input.collect(image)) != 1:
            raise FvsvmError(f"explain takes one image, not {len(images)}: call it for each.")
        with predicting(self._channels, images):
            (found,) = or_raise(scores_or_evidence(self._channels, images))
            return explain(self._channels, self._classes, images[0], found, column)


def trained_on(model: Model) -> TrainedOn | None:
    """None for a model that kept no record of its samples, as those of release 1."""
    return model._trained_on


def with_record(model: Model, origin: dict[str, Any], record: TrainedOn | None) -> Model:
    return Model(model.classes, model.channels, model.calibration, origin, record)


@computing()
def load(path: str | os.PathLike[str], device: str | torch.device = "cpu") -> Model:
    """Open a model from a run's folder, or from its ``model.safetensors``.

    ``device`` is ``cpu``, ``cuda``, ``cuda:<number>`` or ``auto``. Nothing in the file is executed.
    """
    target = find_device(device)
    return Model(*read_model(user_path(path))).to(target)


def all_classes(models: Sequence[Model]) -> list[Label]:
    return joined_names(*(model.classes for model in models))


def widen(values: Tensor, model: Model, classes: Sequence[Label]) -> Tensor:
    """From a row for each of the model's classes to one for each of ``classes``, with zeros."""
    numbers = {str(name): number for number, name in enumerate(classes)}
    rows = values.new_zeros(len(classes), *values.shape[1:])
    rows[[numbers[str(name)] for name in model.classes]] = values
    return rows


def blend(models: Sequence[Model], fusion: Fusion) -> Model:
    """Channels with the same encoder become one, so that a sample is encoded once."""
    classes = all_classes(models)
    channels: dict[str | None, Channel] = {}
    members = zip(models, fusion.shares.tolist(), fusion.gains, fusion.shifts, strict=True)
    for model, share, gain, shift in members:
        for encoder, weight, bias, part in model.channels:
            weight = widen(weight, model, classes) * gain.to(weight)[:, None]
            bias = widen(bias, model, classes) * gain.to(bias) + shift.to(bias)
            channel = Channel(encoder, weight, bias, share * part)
            key = None if encoder is None else fingerprint_of(encoder)
            channels[key] = _merged(channels[key], channel) if key in channels else channel
    return Model(classes, list(channels.values()), fusion.calibration, {})


def _merged(first: Channel, second: Channel) -> Channel:
    share = first.share + second.share
    weight, bias = (
        torch.lerp(a, b.to(a), second.share / share)
        for a, b in ((first.weight, second.weight), (first.bias, second.bias))
    )
    return Channel(first.encoder, weight, bias, share)
