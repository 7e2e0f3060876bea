"""From scores (N, C) to what a scikit-learn classifier returns."""

from typing import Any

import numpy as np
import torch

from fvsvm._errors import require
from fvsvm._labels import Labels
from fvsvm.estimators._targets import encode_targets
from fvsvm.evaluation._metrics import Scorecard
from fvsvm.store._dataset import Dataset


def predictions(scores: np.ndarray, classes: np.ndarray, *, multilabel: bool) -> np.ndarray:
    return (scores > 0).astype(int) if multilabel else classes[scores.argmax(1)]


def quality(
    scores: np.ndarray,
    classes: np.ndarray,
    targets: np.ndarray,
    sample_weight: Any,
    *,
    multilabel: bool,
) -> float:
    """Accuracy or, for several labels, mean average precision."""
    if not multilabel:
        right = classes[scores.argmax(1)].astype(object) == targets.astype(object)
        return float(np.average(right, weights=sample_weight))
    require(sample_weight is None, "sample_weight", "[…]", "none with several labels")
    labels = Labels.of(encode_targets(targets, classes, scores, "y"), classes.tolist())
    card = Scorecard(Dataset.of(scores, labels))
    card.add(torch.from_numpy(scores)[:, None])
    return card.metrics()["map"].item()
