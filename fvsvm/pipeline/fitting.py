"""From each channel's datasets to one model."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fvsvm.evaluation.metrics import MetricAccumulator
from fvsvm.evaluation.names import BY_SAMPLE
from fvsvm.model.inference import Channel
from fvsvm.model.model import Model, blend
from fvsvm.pipeline.channels import ChannelData
from fvsvm.pipeline.config import Settings
from fvsvm.pipeline.scoring import AccumulatorFactory
from fvsvm.pipeline.workspace import Workspace
from fvsvm.store.dataset import Splits
from fvsvm.svm.calibration import fit_bias_shift
from fvsvm.svm.fusion import Fusion, learn_fusion
from fvsvm.svm.losses import loss_schemas
from fvsvm.training.config import Observers, unwatched
from fvsvm.training.fit import FitResult, fit
from fvsvm.training.warm_start import Start, go_on


class Trained(NamedTuple):
    """The scores that it gives are from before the refit."""

    model: Model
    fits: Sequence[FitResult]
    fusion: Fusion | None

    def val_cards(self, splits: Splits, new: AccumulatorFactory) -> list[MetricAccumulator]:
        blocks = zip(*(each.val_scores() for each in self.fits), strict=True)
        return self._filled(new(splits.val or splits.train.take(slice(0))), blocks)

    def tuning_cards(self, new: AccumulatorFactory) -> list[MetricAccumulator]:
        """Of the samples that chose the settings: a validation set's, or those of folds."""
        evidence = self.fits[0].evidence
        if not evidence.held_out:
            return new(evidence.data.take(slice(0)))
        return self._filled(new(evidence.data), [[each.evidence.scores for each in self.fits]])

    def _filled(
        self, cards: list[MetricAccumulator], blocks: Iterable[Sequence[Tensor]]
    ) -> list[MetricAccumulator]:
        """A block has each channel's scores (B, C)."""
        for parts in blocks:
            every = parts
            if self.fusion is not None:
                every = [self.fusion.apply(parts), *self.fusion.rescale(parts)]
            for card, scores in zip(cards, every, strict=False):
                card.add(scores[:, None])
        return cards


def train_channels(
    channels: Sequence[ChannelData],
    settings: Sequence[Settings],
    workspace: Workspace,
    *,
    observers: Observers | None = None,
    with_objective: bool = False,
    starts: Sequence[Start] = (),
) -> Trained:
    """Fit each channel with its own ``settings``, from zero or from its start.

    ``observers`` see the first.
    """
    fits = []
    for number, (channel, own) in enumerate(zip(channels, settings, strict=True)):
        name = f"{number}-{channel.fingerprint()}" if workspace.is_resumable else ""
        train = partial(fit, with_objective=with_objective)
        fitted = (partial(go_on, start=starts[number]) if starts else train)(
            channel.splits,
            own.loss,
            own.sgd,
            seed=own.seed,
            device=workspace.device,
            observers=unwatched(observers) if number else observers,
            checkpoints=workspace.checkpoints.within(name),
            stage=workspace.forecast.next_fit(),
        )
        fits.append(fitted)

    splits, evidence, fusion = channels[0].splits, fits[0].evidence, None
    whole, scores, calibration = splits.refit or splits.train, evidence.scores, fits[0].calibration
    classes = whole.labels.names[: whole.labels.classes]
    if len(fits) > 1:
        fusion = learn_fusion(
            [each.evidence.scores for each in fits],
            [each.calibration.slope for each in fits],
            torch.ones(len(fits), len(classes), dtype=torch.bool),
            evidence.data.labels,
            held_out=evidence.held_out,
            weights=evidence.data.weights,
        )
        scores = fusion.apply([each.evidence.scores for each in fits])
        calibration = fusion.calibration
    weighs_classes_alike = fits[0].curves["metric"] not in BY_SAMPLE
    if weighs_classes_alike and evidence.held_out and settings[0].sgd.fit_intercept:
        counts, held_out = whole.labels.counts(whole.weights), evidence.data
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
    return Trained(members[0] if fusion is None else blend(members, fusion), fits, fusion)


def fixed_settings(settings: Settings, selected: Mapping[str, Any]) -> Settings:
    """Those that train as a fit did that ``selected`` these, with no search and no validation."""
    chosen, keys = dict(selected), dataclasses.asdict(settings.loss)
    keys |= {"name": chosen.pop("loss", settings.loss.name), "beta": chosen.pop("beta")}
    schema = loss_schemas()[keys["name"]]
    loss = schema(**{each.name: keys[each.name] for each in dataclasses.fields(schema)})
    epochs = chosen.pop("epochs")
    sgd = dataclasses.replace(settings.sgd, max_epochs=epochs, early_stopping=False, **chosen)
    return settings._replace(loss=loss, sgd=sgd)
