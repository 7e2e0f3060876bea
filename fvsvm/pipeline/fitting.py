"""From each channel's datasets to one model."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from fvsvm.evaluation.metrics import MetricAccumulator
from fvsvm.evaluation.names import BY_SAMPLE
from fvsvm.model.inference import Channel
from fvsvm.model.model import Model, fuse_models
from fvsvm.model.novelty import NO_ESTIMATE, NOTHING
from fvsvm.pipeline.channels import ChannelData
from fvsvm.pipeline.config import Settings
from fvsvm.pipeline.scoring import AccumulatorFactory
from fvsvm.pipeline.workspace import Workspace
from fvsvm.runtime.logging import log
from fvsvm.store.codecs.base import Codec
from fvsvm.store.dataset import Dataset, Splits
from fvsvm.svm.calibration import fit_bias_shift
from fvsvm.svm.fusion import Fusion, learn_fusion
from fvsvm.svm.losses import loss_schemas
from fvsvm.training.config import Observers
from fvsvm.training.fit import FitResult, fit
from fvsvm.training.warm_start import WarmStart

_MOST_DRIFT = 0.1  # of the samples, which may change before a model is calibrated again
_SIZE_SLACK = 1.25  # by which a class may then be smaller or larger than any was


class Trained(NamedTuple):
    """A model with the fit of each channel. Its validation scores are from before the refit."""

    model: Model
    fits: Sequence[FitResult]
    fusion: Fusion | None
    # The share of samples that have changed since held-out ones calibrated it, if any ever did.
    drift: float | None
    sizes: np.ndarray  # (C,): of the classes that it was trained on
    matches: Tensor  # of held-out samples, which calibrate its novelty
    caught: Tensor  # the earlier model's `Novelty.caught`, if it keeps that one's calibration

    def expected_scores(self) -> Tensor:
        """Return the validation scores (N, C) on the scale that the model gives new samples."""
        parts = [each.expected_scores() for each in self.fits]
        return parts[0] if self.fusion is None else self.fusion.apply(parts)

    def val_meters(self, splits: Splits, new: AccumulatorFactory) -> list[MetricAccumulator]:
        """Return the scores of the validation set: the model's, and then each channel's."""
        blocks = zip(*(each.val_scores() for each in self.fits), strict=True)
        return self._filled(new(splits.val or splits.train.take(slice(0))), blocks)

    def tuning_meters(self, new: AccumulatorFactory) -> list[MetricAccumulator]:
        """Like ``val_meters``, for the samples that chose the settings, which may be folds'."""
        validation = self.fits[0].validation
        if not validation.held_out:
            return new(validation.data.take(slice(0)))
        return self._filled(new(validation.data), [[each.validation.scores for each in self.fits]])

    def _filled(
        self, meters: list[MetricAccumulator], blocks: Iterable[Sequence[Tensor]]
    ) -> list[MetricAccumulator]:
        """Add blocks to the meters. A block has each channel's scores (B, C)."""
        for parts in blocks:
            every = parts
            if self.fusion is not None:
                every = [self.fusion.apply(parts), *self.fusion.rescale(parts)]
            for meter, scores in zip(meters, every, strict=False):
                meter.add(scores[:, None])
        return meters


class KeptCalibration(NamedTuple):
    """What an earlier model learned from held-out scores: its shares, shifts and calibration.

    With no validation split, learning those again takes folds, which cost more than the update.
    """

    fusion: Fusion  # even of one channel
    sizes: np.ndarray  # (C,): of the classes that it was trained on
    drift: float  # as in `Trained`
    matches: Tensor  # of the held-out samples that calibrated its novelty
    caught: Tensor  # its estimate of the unknown samples that novelty withholds

    def for_data(self, data: Dataset, earlier: WarmStart) -> "KeptCalibration | None":
        """Return it for today's classes, or None if too much has changed for it to hold.

        A class's shift follows from its size, whereas each tag has a threshold of its own.
        """
        sizes, drift = _class_sizes(data), self.drift + np.isin(data.ids, earlier.new_ids).mean()
        if drift > _MOST_DRIFT:
            return None
        if data.labels.multilabel:
            are_same = [*map(str, earlier.classes)] == [*map(str, data.labels.names)]
            return self._replace(sizes=sizes, drift=float(drift)) if are_same else None
        smallest, largest = self.sizes.min() / _SIZE_SLACK, self.sizes.max() * _SIZE_SLACK
        if sizes.min() < smallest or sizes.max() > largest:
            return None
        order, (shares, gains, known, calibration) = self.sizes.argsort(), self.fusion
        places = np.log1p(sizes), np.log1p(self.sizes[order])
        shifts = torch.tensor(np.array([np.interp(*places, each[order]) for each in known.numpy()]))
        fusion = Fusion(shares, gains[:, :1].expand_as(shifts), shifts, calibration)
        return self._replace(fusion=fusion, sizes=sizes, drift=float(drift))


class Inherited(NamedTuple):
    """What an update takes from an earlier run's channel."""

    selected: dict[str, Any]  # the settings that its search chose
    codec: Codec | None  # its quantizer, unless that must be learned again
    warm_start: WarmStart
    calibration: KeptCalibration | None = None  # of the whole model

    def from_zero(self) -> "Inherited":
        """Return it without the weights, the quantizer and the calibration."""
        return Inherited(self.selected, None, self.warm_start._replace(final=None, tuned=None))


def train_channels(
    channels: Sequence[ChannelData],
    settings: Settings,
    workspace: Workspace,
    *,
    observers: Observers | None = None,
    with_objective: bool = False,
    repeatable: bool = False,
    inherited: Sequence[Inherited] = (),
) -> Trained:
    """Fit each channel in an equal part of the time, fuse them, and shift the bias of rare classes.

    ``observers`` see the first channel. Without a validation split, an update keeps the earlier
    calibration, or else starts from zero.
    """
    splits, fits, kept = channels[0].splits, [], None
    if inherited and splits.val is None:
        *_, warm_start, kept = inherited[0]
        if kept := kept and kept.for_data(splits.train, warm_start):  # so no fold is needed
            sgd = dataclasses.replace(settings.sgd, early_stopping=False)
            settings = settings._replace(sgd=sgd)
        elif settings.sgd.early_stopping:  # the folds start from zero, and must be like the model
            inherited = [each.from_zero() for each in inherited]
    for number, (channel, earlier) in enumerate(zip_longest(channels, inherited)):
        own = fixed_settings(settings, earlier.selected) if earlier else settings
        name = f"{number}-{channel.fingerprint()}" if workspace.checkpoints.folder else ""
        fitted = fit(
            channel.splits,
            own.loss,
            own.sgd,
            seed=own.seed,
            device=workspace.device,
            warm_start=earlier and earlier.warm_start,
            observers=None if number else observers,
            with_objective=with_objective,
            repeatable=repeatable,
            checkpoints=workspace.checkpoints.within(name),
            deadline=workspace.deadline.share(1 / (len(channels) - number)),
        )
        fits.append(fitted._replace(selected=earlier.selected) if earlier else fitted)

    whole, is_held_out = splits.final, fits[0].validation.held_out
    if not (is_held_out or inherited):  # an update's folds never hold anything out
        log.info("Nothing is held out: probabilities are fitted to training scores, and are rough")
    if kept and len(fits) == 1:
        fits, fusion = [fits[0].shifted(kept.fusion.shifts[0], kept.fusion.calibration)], None
    else:
        fits, fusion = (fits, kept.fusion) if kept else _calibrated(fits, whole, settings)
    classes = whole.labels.names[: whole.labels.classes]
    members = [
        Model(classes, [Channel(encoder, each.weight, each.bias)], each.calibration, {})
        for (encoder, _), each in zip(channels, fits, strict=True)
    ]
    model = members[0] if fusion is None else fuse_models(members, fusion)
    drift = kept.drift if kept else 0.0 if is_held_out else None
    matches, caught = (kept.matches, kept.caught) if kept else (NOTHING, NO_ESTIMATE)
    return Trained(model, fits, fusion, drift, _class_sizes(whole), matches, caught)


def _calibrated(
    fits: list[FitResult], whole: Dataset, settings: Settings
) -> tuple[list[FitResult], Fusion | None]:
    """Fit the channels' fusion and the shift of the bias, which goes to a lone channel itself."""
    validation, calibration, fusion = fits[0].validation, fits[0].calibration, None
    scores, held_out = validation.scores, validation.data
    if len(fits) > 1:
        fusion = learn_fusion(
            [each.validation.scores for each in fits],
            [each.calibration.slope for each in fits],
            torch.ones(len(fits), whole.labels.classes, dtype=torch.bool),
            held_out.labels,
            held_out=validation.held_out,
            weights=held_out.weights,
        )
        scores = fusion.apply([each.validation.scores for each in fits])
        calibration = fusion.calibration
    weighs_classes_alike = fits[0].curves["metric"] not in BY_SAMPLE
    if not (weighs_classes_alike and validation.held_out and settings.sgd.fit_intercept):
        return fits, fusion
    counts = whole.labels.counts(whole.weights)
    shift, calibration = fit_bias_shift(
        scores, held_out.labels, held_out.weights, counts, calibration
    )
    if fusion is None:
        return [fits[0].shifted(shift, calibration)], None
    return fits, fusion._replace(shifts=fusion.shifts + shift, calibration=calibration)


def _class_sizes(data: Dataset) -> np.ndarray:
    """Return how many samples (C,) each class has, by their weights."""
    return data.labels.counts(data.weights)[0].astype(float)


def fixed_settings(settings: Settings, selected: Mapping[str, Any]) -> Settings:
    """Return the settings that repeat a fit which ``selected`` these values, with no search."""
    chosen, keys = dict(selected), dataclasses.asdict(settings.loss)
    keys["name"] = chosen.pop("loss", settings.loss.name)
    if (beta := chosen.pop("beta")) is not None:
        keys["beta"] = beta
    schema = loss_schemas()[keys["name"]]
    loss = schema(**{f.name: keys[f.name] for f in dataclasses.fields(schema) if f.name in keys})
    epochs = chosen.pop("epochs")
    sgd = dataclasses.replace(settings.sgd, max_epochs=epochs, min_epochs=epochs, **chosen)
    return settings._replace(loss=loss, sgd=sgd)
