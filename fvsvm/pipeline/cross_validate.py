"""``data.folds``: score each sample with a model that has not seen its fold."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fvsvm.data.labels import Labels
from fvsvm.evaluation.label_issues import label_probabilities
from fvsvm.evaluation.metrics import MetricAccumulator
from fvsvm.model.model import Model
from fvsvm.pipeline.channels import ChannelData
from fvsvm.pipeline.config import Settings
from fvsvm.pipeline.fitting import Inherited, train_channels
from fvsvm.pipeline.scoring import AccumulatorFactory, score_stored
from fvsvm.pipeline.workspace import Workspace
from fvsvm.runtime import distributed
from fvsvm.runtime.logging import log
from fvsvm.store.dataset import Dataset, Splits
from fvsvm.svm.calibration import Calibration


def out_of_fold(
    channels: Sequence[ChannelData],
    folds: np.ndarray,
    settings: Settings,
    final: Model,
    new: AccumulatorFactory,
    workspace: Workspace,
    inherited: Sequence[Inherited] = (),
) -> list[MetricAccumulator]:
    """Train a model without each fold, and return the scores of all. ``folds`` go by id.

    Each fold's model is tuned and calibrated on its own training samples. Its scores are then put
    on the scale of the ``final`` model, so that those of all folds can be ranked together.
    """
    numbers, parts = np.unique(folds[channels[0].splits.train.ids]).tolist(), []
    if inherited:  # whose weights have seen every fold, and whose passes need no validation
        inherited = [each.from_zero() for each in inherited]
        settings = settings._replace(sgd=replace(settings.sgd, early_stopping=False))
    for place, number in enumerate(numbers, 1):
        log.info(f"Fold {place} of {len(numbers)}")
        rest, held_out = [], []
        for encoder, (data, *_) in channels:
            is_held = folds[data.ids] == number
            rest.append(ChannelData(encoder, Splits(data.take(~is_held))))
            held_out.append(_learnable(data.take(is_held).originals(), data.labels.take(~is_held)))
        own = replace(workspace, deadline=workspace.deadline.share(1 / (len(numbers) - place + 1)))
        trained = train_channels(rest, settings, own, inherited=inherited)
        model = _on_scale(trained.model, final.calibration)
        parts.append(score_stored(model, "cv", held_out, new))
    first, *others = (meters[0].data for meters in parts)
    joined = new(first.concat(*others))
    for meters in parts:
        for whole, part in zip(joined, meters, strict=True):
            whole.append(part)
    return joined


def recheck_labels(meter: MetricAccumulator, channels: Sequence[ChannelData]) -> None:
    """Give out-of-fold scores better probabilities of their labels, which order the suspects."""
    sets = [channel.seen() for channel in channels]
    vectors = [data.vectors.take(np.searchsorted(data.ids, meter.data.ids)) for data in sets]
    if (
        found := distributed.run_on_rank_zero(lambda: label_probabilities(meter, vectors))
    ) is not None:
        meter.column("own")[:, 0] = found


def _learnable(held_out: Dataset, trained: Labels) -> Dataset:
    """Leave out the labels of classes that the other folds lack, which no model could get right."""
    is_learned, labels = trained.sizes() > 0, held_out.labels
    if not labels.multilabel:
        return held_out.take(is_learned[labels.values])
    values = np.where(is_learned, labels.values, np.int8(-1))
    return held_out.with_labels(replace(labels, values=values))


def _on_scale(model: Model, calibration: Calibration) -> Model:
    """Rescale a model to give the same probabilities under another calibration.

    This relies on the channels' shares summing to 1.
    """
    gain = model.calibration.slope / calibration.slope
    shift = (model.calibration.offset - calibration.offset) / calibration.slope
    channels = [
        c._replace(weight=c.weight * gain, bias=c.bias * gain + shift) for c in model.channels
    ]
    return Model(model.classes, channels, calibration, {})
