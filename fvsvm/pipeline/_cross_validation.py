"""Score each sample with a model that has not seen its fold."""

from collections.abc import Sequence

import numpy as np

from fvsvm._progress import log
from fvsvm.evaluation._metrics import Scorecard
from fvsvm.evaluation._rechecking import label_probabilities
from fvsvm.model._model import Model
from fvsvm.pipeline._fitting import train_channels
from fvsvm.pipeline._scoring import NewCards, score_stored
from fvsvm.pipeline._settings import Settings
from fvsvm.pipeline._stores import Encoded
from fvsvm.pipeline._workspace import Workspace
from fvsvm.store._dataset import Splits
from fvsvm.svm._calibration import Calibration


def out_of_fold(
    channels: Sequence[Encoded],
    folds: np.ndarray,
    settings: Sequence[Settings],
    final: Model,
    new: NewCards,
    workspace: Workspace,
) -> list[Scorecard]:
    """The cards of the channels' training samples, fold after fold. ``folds`` go by id.

    Each fold's model is tuned and calibrated on its own training samples. Its scores are then put
    on the scale of the ``final`` model, so that those of all folds can be ranked together.
    """
    numbers, parts = np.unique(folds[channels[0].splits.train.ids]).tolist(), []
    for place, number in enumerate(numbers, 1):
        log.info(f"Fold {place} of {len(numbers)}")
        rest, held_out = [], []
        for encoder, (data, *_) in channels:
            is_held = folds[data.ids] == number
            rest.append(Encoded(encoder, Splits(data.take(~is_held))))
            held_out.append(data.take(is_held).originals())
        model = _on_scale(train_channels(rest, settings, workspace).model, final.calibration)
        parts.append(score_stored(model, "cv", held_out, new))
    first, *others = (cards[0].data for cards in parts)
    joined = new(first.concat(*others))
    for cards in parts:
        for whole, part in zip(joined, cards, strict=True):
            whole.take_over(part)
    return joined


def recheck_labels(card: Scorecard, channels: Sequence[Encoded], workspace: Workspace) -> None:
    """Give an out-of-fold card the better probabilities of its labels, which order the suspects."""
    sets = [channel.seen() for channel in channels]
    vectors = [data.vectors.take(np.searchsorted(data.ids, card.data.ids)) for data in sets]
    if (found := workspace.alone(lambda: label_probabilities(card, vectors))) is not None:
        card.revise("own", found)


def _on_scale(model: Model, calibration: Calibration) -> Model:
    """With the same probabilities under another calibration. The channels' shares sum to 1."""
    gain = model.calibration.slope / calibration.slope
    shift = (model.calibration.offset - calibration.offset) / calibration.slope
    channels = [
        c._replace(weight=c.weight * gain, bias=c.bias * gain + shift) for c in model.channels
    ]
    return Model(model.classes, channels, calibration, {})
