"""MERGED: A closer look at the labels of a small set, where a fold's model lacks too many samples.

A card's wrong samples, in one form for one label and for several.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from scipy.sparse import csr_array
from scipy.special import expit

from fvsvm.data.groups import are_mostly_single
from fvsvm.evaluation.metrics import MetricAccumulator
from fvsvm.store.vectors import VectorSet

Places = tuple[np.ndarray, np.ndarray]  # rows and classes


class Mistakes(NamedTuple):
    """E samples, the most doubtful label first.

    With one label, a sample misses its own class and has the guess as an extra one. With several,
    a class is given where its score is above 0.
    """

    rows: np.ndarray  # (E,) of the card
    missed: csr_array  # (E, names)
    extra: csr_array
    worst: np.ndarray  # (E,): the wrong score that lies farthest from 0, or the guess's
    confidence: np.ndarray | None  # (E,): the guess's probability, with one label

    def chances(self, slope: float, offset: float) -> np.ndarray:
        """How sure (E,) the model is of each, given the map from its scores to logits."""
        if self.confidence is not None:
            return self.confidence
        return expit(np.abs(slope * self.worst + offset))

    def classes(self, number: int) -> tuple[list[int], list[int]]:
        """Those that one of the samples misses, and those that it has too many."""
        missed, extra = (m.indices[m.indptr[number] : m.indptr[number + 1]] for m in self[1:3])
        return missed.tolist(), extra.tolist()


def mistakes_of(card: MetricAccumulator) -> Mistakes:
    labels, confidence = card.labels, None
    if labels.multilabel:
        missed, extra, worst = _of_several(card)
        doubts = np.abs(worst)
    else:
        guesses = card.column("predicted")[:, 0]
        (wrong,) = (guesses != labels.values).nonzero()
        missed, extra = (wrong, labels.values[wrong]), (wrong, guesses[wrong])
        doubts = worst = card.column("score")[:, 0]
        if card.has("confidence"):  # which a model of several labels does not give
            doubts, confidence = -label_support(card), card.column("confidence")[:, 0]
    rows = np.union1d(missed[0], extra[0])
    rows, shape = rows[np.argsort(-doubts[rows], kind="stable")], (card.count, len(labels.names))
    lacked, added = (csr_array((np.ones_like(at[0]), at), shape)[rows] for at in (missed, extra))
    return Mistakes(
        rows, lacked, added, worst[rows], None if confidence is None else confidence[rows]
    )


def label_support(card: MetricAccumulator) -> np.ndarray:
    """The probability (N,) of each sample's label, over the mean of that in its class.

    So a hard class does not fill the list. One that the model lacks is no fault of the labels.
    """
    own, classes = card.column("own")[:, 0], card.labels.values
    usual = (np.bincount(classes, own) + own.mean()) / (np.bincount(classes) + 1)  # even of few
    return np.where(card.labels.is_known(), own / usual[classes].clip(min=1e-300), np.inf)


def _of_several(card: MetricAccumulator) -> tuple[Places, Places, np.ndarray]:
    worst, missed, extra = np.zeros(card.count), [], []
    for some, table in card.table.by_class():
        truth, scores = card.labels.matrix(some), table[:, 0]
        is_missed, is_extra = (truth > 0) & (scores <= 0), (truth == 0) & (scores > 0)
        missed.append(np.argwhere(is_missed) + np.array([0, some.start]))
        extra.append(np.argwhere(is_extra) + np.array([0, some.start]))
        wrong = np.c_[worst, np.where(is_missed | is_extra, scores, 0)]
        worst = wrong[np.arange(len(wrong)), np.abs(wrong).argmax(1)]
    lacked, added = np.concatenate(missed), np.concatenate(extra)
    return (lacked[:, 0], lacked[:, 1]), (added[:, 0], added[:, 1]), worst


_MOST_SAMPLES = 2000
_DOUBTED = 0.2  # the support under which a wrong sample does not teach
_RIDGE, _LOGISTIC_C = 0.4, 0.3  # the first is of the mean squared length
_SLACK = 0.02  # by which its accuracy may trail that of the folds


def label_probabilities(card: MetricAccumulator, vectors: Sequence[VectorSet]) -> np.ndarray | None:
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
