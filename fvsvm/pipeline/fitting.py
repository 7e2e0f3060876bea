"""From each channel's datasets to one model."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from itertools import zip_longest
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fvsvm.evaluation.metrics import MetricAccumulator
from fvsvm.evaluation.names import BY_SAMPLE
from fvsvm.model.inference import Channel
from fvsvm.model.model import Model, fuse_models
from fvsvm.pipeline.channels import ChannelData
from fvsvm.pipeline.config import Settings
from fvsvm.pipeline.scoring import AccumulatorFactory
from fvsvm.pipeline.workspace import Workspace
from fvsvm.store.codecs.base import Codec
from fvsvm.store.dataset import Splits
from fvsvm.svm.calibration import fit_bias_shift
from fvsvm.svm.fusion import Fusion, learn_fusion
from fvsvm.svm.losses import loss_schemas
from fvsvm.training.config import Observers
from fvsvm.training.fit import FitResult, fit
from fvsvm.training.warm_start import WarmStart


class Trained(NamedTuple):
    """A model with the fit of each channel. Its validation scores are from before the refit."""

    model: Model
    fits: Sequence[FitResult]
    fusion: Fusion | None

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


class Inherited(NamedTuple):
    """What an update takes from an earlier run's channel."""

    selected: dict[str, Any]  # the settings that its search chose
    codec: Codec | None  # its quantizer, unless that must be learned again
    warm_start: WarmStart

    def from_zero(self) -> "Inherited":
        """Return it without the weights and the quantizer."""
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

    ``observers`` see the first channel.
    """
    fits = []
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

    splits, validation, fusion = channels[0].splits, fits[0].validation, None
    whole, scores, calibration = (
        splits.refit or splits.train,
        validation.scores,
        fits[0].calibration,
    )
    classes = whole.labels.names[: whole.labels.classes]
    if len(fits) > 1:
        fusion = learn_fusion(
            [each.validation.scores for each in fits],
            [each.calibration.slope for each in fits],
            torch.ones(len(fits), len(classes), dtype=torch.bool),
            validation.data.labels,
            held_out=validation.held_out,
            weights=validation.data.weights,
        )
        scores = fusion.apply([each.validation.scores for each in fits])
        calibration = fusion.calibration
    weighs_classes_alike = fits[0].curves["metric"] not in BY_SAMPLE
    if weighs_classes_alike and validation.held_out and settings.sgd.fit_intercept:
        counts, held_out = whole.labels.counts(whole.weights), validation.data
        shift, calibration = fit_bias_shift(
            scores, held_out.labels, held_out.weights, counts, calibration
        )
        if fusion is None:
            fits = [fits[0].shifted(shift, calibration)]
        else:
            fusion = fusion._replace(shifts=fusion.shifts + shift, calibration=calibration)
    members = [
        Model(classes, [Channel(encoder, each.weight, each.bias)], each.calibration, {})
        for (encoder, _), each in zip(channels, fits, strict=True)
    ]
    return Trained(members[0] if fusion is None else fuse_models(members, fusion), fits, fusion)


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
