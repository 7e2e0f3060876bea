"""From scores (N, C) to what a scikit-learn classifier returns."""

import numpy as np
import torch

from fvsvm._compute import computing
from fvsvm._labels import Labels
from fvsvm.estimators._targets import encode_targets
from fvsvm.estimators._vector_samples import evened, weighed
from fvsvm.evaluation._metrics import Scorecard
from fvsvm.model._scores import Scores


def predictions(scores: Scores, classes: np.ndarray, *, multilabel: bool) -> np.ndarray:
    return scores.marks() if multilabel else classes[scores.best()]


@computing()
def quality(
    scores: Scores,
    classes: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
    *,
    multilabel: bool,
) -> float:
    """Accuracy or, for several labels, mean average precision."""
    if not multilabel:
        right = classes[scores.best()].astype(object) == targets.astype(object)
        return float(np.average(right, weights=weights / weights.max()))
    shaped = np.empty((scores.samples, len(classes)), np.int8)
    labels = Labels.of(encode_targets(targets, classes, shaped, "y"), classes.tolist())
    card, start = Scorecard(evened(weighed(shaped, labels, weights))), 0
    for block in scores.blocks:
        if (counts := weights[start : start + len(block)] > 0).any():
            card.add(torch.from_numpy(block[counts])[:, None])
        start += len(block)
    return card.metrics()["map"].item()
