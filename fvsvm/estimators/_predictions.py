"""From scores (N, C) to what a scikit-learn classifier returns."""

from typing import Any

import numpy as np
import torch

from fvsvm._errors import require
from fvsvm._labels import Labels
from fvsvm.estimators._targets import encode_targets
from fvsvm.evaluation._metrics import Scorecard
from fvsvm.model._scores import Scores
from fvsvm.store._dataset import Dataset


def predictions(scores: Scores, classes: np.ndarray, *, multilabel: bool) -> np.ndarray:
    return scores.marks() if multilabel else classes[scores.best()]


def quality(
    scores: Scores,
    classes: np.ndarray,
    targets: np.ndarray,
    sample_weight: Any,
    *,
    multilabel: bool,
) -> float:
    """Accuracy or, for several labels, mean average precision."""
    if not multilabel:
        right = classes[scores.best()].astype(object) == targets.astype(object)
        return float(np.average(right, weights=sample_weight))
    require(sample_weight is None, "sample_weight", "[…]", "none with several labels")
    shaped = np.empty((scores.samples, len(classes)), np.int8)
    labels = Labels.of(encode_targets(targets, classes, shaped, "y"), classes.tolist())
    card = Scorecard(Dataset.of(shaped, labels))
    for block in scores.blocks:
        card.add(torch.from_numpy(block)[:, None])
    return card.metrics()["map"].item()
