"""Find a classifier's mistakes on held-out samples, and rank them by how doubtful the label is."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from scipy.sparse import csr_array
from scipy.special import expit

from fvsvm.data.groups import are_mostly_single
from fvsvm.evaluation.metrics import MetricAccumulator
from fvsvm.store.vectors import VectorSet

# For `label_probabilities`:
_MAX_SAMPLES = 2000
_MIN_SUPPORT = 0.2  # a mispredicted sample with less `label_support` is not trained on
_RIDGE = 0.4  # the ridge penalty, as a share of the vectors' mean squared length
_LOGISTIC_C = 0.3
_SLACK = 0.02  # by which the ridge's accuracy may trail that of the folds

Cells = tuple[np.ndarray, np.ndarray]  # the rows and the classes of some entries of (N, C)


class Mistakes(NamedTuple):
    """The E samples that a classifier got wrong, the most doubtful label first.

    With one label, a sample misses its own class and has the prediction as an extra one. With
    several, a class is predicted where its score is above 0.
    """

    rows: np.ndarray  # (E,): their rows in the accumulator
    missed: csr_array  # (E, C): true classes that were not predicted
    extra: csr_array  # (E, C): predicted classes that are not true
    worst: np.ndarray  # (E,): the wrong score that lies farthest from 0, or the guess's
    confidence: np.ndarray | None  # (E,): the guess's probability, with one label

    def chances(self, slope: float, offset: float) -> np.ndarray:
        """Return the model's confidence (E,) in each, given the map from scores to logits."""
        if self.confidence is not None:
            return self.confidence
        return expit(np.abs(slope * self.worst + offset))

    def classes(self, number: int) -> tuple[list[int], list[int]]:
        """Return the missed and the extra classes of one mistake."""
        missed, extra = (m.indices[m.indptr[number] : m.indptr[number + 1]] for m in self[1:3])
        return missed.tolist(), extra.tolist()


def find_mistakes(meter: MetricAccumulator) -> Mistakes:
    """Return the mistakes of a single classifier."""
    labels, confidence = meter.labels, None
    if labels.multilabel:
        missed, extra, worst = _multilabel_errors(meter)
        doubts = np.abs(worst)
    else:
        guesses = meter.column("predicted")[:, 0]
        (wrong,) = (guesses != labels.values).nonzero()
        missed, extra = (wrong, labels.values[wrong]), (wrong, guesses[wrong])
        doubts = worst = meter.column("score")[:, 0]
        if meter.has("confidence"):  # which a model of several labels does not give
            doubts, confidence = -label_support(meter), meter.column("confidence")[:, 0]
    rows = np.union1d(missed[0], extra[0])
    rows, shape = rows[np.argsort(-doubts[rows], kind="stable")], (meter.count, len(labels.names))
    lacked, added = (csr_array((np.ones_like(at[0]), at), shape)[rows] for at in (missed, extra))
    return Mistakes(
        rows, lacked, added, worst[rows], None if confidence is None else confidence[rows]
    )


def label_support(meter: MetricAccumulator) -> np.ndarray:
    """Return the probability (N,) of each sample's label, divided by its class's mean of that.

    The division keeps a hard class from filling the list. A class that the model lacks is no fault
    of the labels, and gets infinity.
    """
    own, classes = meter.column("own")[:, 0], meter.labels.values
    usual = (np.bincount(classes, own) + own.mean()) / (np.bincount(classes) + 1)  # smoothed
    return np.where(meter.labels.is_known(), own / usual[classes].clip(min=1e-300), np.inf)


def label_probabilities(
    meter: MetricAccumulator, vectors: Sequence[VectorSet]
) -> np.ndarray | None:
    """Return each label's leave-one-out probability (N,), or None if that does not suit the data.

    This is for small sets, where a fold's model lacks too many samples. ``vectors`` has those of
    each channel. Ridge regression scores a sample from all the others whose labels are trusted, and
    logistic regression turns those scores into probabilities.
    """
    labels = meter.labels
    is_suitable = 2 * labels.classes**2 <= meter.count <= _MAX_SAMPLES
    if labels.multilabel or not are_mostly_single(meter.data.groups) or not is_suitable:
        return None
    from sklearn.linear_model import LogisticRegression

    y, is_right = labels.values, meter.column("rank")[:, 0] == 0
    is_trusted = is_right | (label_support(meter) >= _MIN_SUPPORT)
    kernel = np.mean([_kernel(each) for each in vectors], axis=0)
    scores = _leave_one_out(kernel, np.eye(labels.classes)[y], is_trusted)
    is_accurate = np.mean(scores.argmax(1) == y) >= is_right.mean() - _SLACK
    if not (is_accurate and scores.std() > 0 and labels.take(is_trusted).sizes().all()):
        return None
    scores /= scores.std()
    model = LogisticRegression(C=_LOGISTIC_C, max_iter=1000).fit(scores[is_trusted], y[is_trusted])
    return model.predict_proba(scores)[np.arange(len(y)), y]


def _multilabel_errors(meter: MetricAccumulator) -> tuple[Cells, Cells, np.ndarray]:
    """Return the missed and extra labels, and each sample's wrong score (N,) farthest from 0."""
    worst, missed, extra = np.zeros(meter.count), [], []
    for some, table in meter.table.by_class():
        truth, scores = meter.labels.matrix(some), table[:, 0]
        is_missed, is_extra = (truth > 0) & (scores <= 0), (truth == 0) & (scores > 0)
        missed.append(np.argwhere(is_missed) + np.array([0, some.start]))
        extra.append(np.argwhere(is_extra) + np.array([0, some.start]))
        wrong = np.c_[worst, np.where(is_missed | is_extra, scores, 0)]
        worst = wrong[np.arange(len(wrong)), np.abs(wrong).argmax(1)]
    lacked, added = np.concatenate(missed), np.concatenate(extra)
    return (lacked[:, 0], lacked[:, 1]), (added[:, 0], added[:, 1]), worst


def _kernel(vectors: VectorSet) -> np.ndarray:
    """Return the Gram matrix (N, N) of the centred vectors, scaled to a mean diagonal of 1."""
    first = vectors.read(np.arange(1))[0].float()  # a shift that keeps rounding errors small
    kernel = vectors.gram(torch.float32, torch.device("cpu"), first).double().numpy()
    kernel += kernel.mean() - kernel.mean(0) - kernel.mean(1, keepdims=True)
    return kernel / (kernel.diagonal().mean() or 1)


def _leave_one_out(kernel: np.ndarray, targets: np.ndarray, is_trusted: np.ndarray) -> np.ndarray:
    """Return the scores (N, C) of kernel ridge regression on the other trusted samples.

    Leaving a sample out divides its residual by 1 minus its leverage.
    """
    known = targets[is_trusted] - targets[is_trusted].mean(0)
    inverse = np.linalg.inv(kernel[is_trusted][:, is_trusted] + _RIDGE * np.eye(len(known)))
    duals = inverse @ known
    scores = kernel[:, is_trusted] @ duals
    scores[is_trusted] = known - duals / inverse.diagonal()[:, None]
    return scores
