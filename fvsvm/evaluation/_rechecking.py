"""A closer look at the labels of a small set, where a fold's model lacks too many samples."""

from collections.abc import Sequence

import numpy as np
import torch

from fvsvm._groups import are_mostly_single
from fvsvm.evaluation._metrics import Scorecard
from fvsvm.evaluation._mistakes import label_support
from fvsvm.store._vector_set import VectorSet

_MOST_SAMPLES = 2000
_DOUBTED = 0.2  # the support under which a wrong sample does not teach
_RIDGE, _LOGISTIC_C = 0.4, 0.3  # the first is of the mean squared length
_SLACK = 0.02  # by which its accuracy may trail that of the folds


def label_probabilities(card: Scorecard, vectors: Sequence[VectorSet]) -> np.ndarray | None:
    """That of each sample's label (N,), from each channel's ``vectors`` of the card's samples.

    Ridge regression scores a sample from all the others that are not in doubt, and logistic
    regression turns those scores into probabilities. None where this does not suit the data.
    """
    labels = card.labels
    fits = 2 * labels.classes**2 <= card.count <= _MOST_SAMPLES
    if labels.multilabel or not are_mostly_single(card.data.groups) or not fits:
        return None
    from sklearn.linear_model import LogisticRegression

    y, is_right = labels.values, card.column("rank")[:, 0] == 0
    teaches = is_right | (label_support(card) >= _DOUBTED)
    kernel = np.mean([_kernel(each) for each in vectors], axis=0)
    scores = _leave_one_out(kernel, np.eye(labels.classes)[y], teaches)
    is_sound = np.mean(scores.argmax(1) == y) >= is_right.mean() - _SLACK
    if not (is_sound and scores.std() > 0 and labels.take(teaches).sizes().all()):
        return None
    scores /= scores.std()
    model = LogisticRegression(C=_LOGISTIC_C, max_iter=1000).fit(scores[teaches], y[teaches])
    return model.predict_proba(scores)[np.arange(len(y)), y]


def _kernel(vectors: VectorSet) -> np.ndarray:
    """Of the centred vectors, with a mean of 1 on its diagonal."""
    first = vectors.read(np.arange(1))[0].float()  # a shift that keeps rounding errors small
    kernel = vectors.gram(torch.float32, torch.device("cpu"), first).double().numpy()
    kernel += kernel.mean() - kernel.mean(0) - kernel.mean(1, keepdims=True)
    return kernel / (kernel.diagonal().mean() or 1)


def _leave_one_out(kernel: np.ndarray, targets: np.ndarray, teaches: np.ndarray) -> np.ndarray:
    """Scores (N, C). Leaving a sample out divides its residual by 1 minus its leverage."""
    known = targets[teaches] - targets[teaches].mean(0)
    inverse = np.linalg.inv(kernel[teaches][:, teaches] + _RIDGE * np.eye(len(known)))
    duals = inverse @ known
    scores = kernel[:, teaches] @ duals
    scores[teaches] = known - duals / inverse.diagonal()[:, None]
    return scores
