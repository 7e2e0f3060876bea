"""The closer look at a small set's labels."""

import numpy as np
import torch
from sklearn.kernel_ridge import KernelRidge

from fvsvm.evaluation.label_issues import _RIDGE, _leave_one_out, label_probabilities
from fvsvm.evaluation.metrics import MetricAccumulator
from tests.problems import blobs, dataset


def card_of(x, y, scores):
    card = MetricAccumulator(dataset(x, y), probabilities=lambda block: block.softmax(2))
    card.add(torch.tensor(scores)[:, None])
    return card


def test_each_score_is_that_of_a_ridge_regression_without_the_sample():
    x, y = blobs(20, 3, 30)
    kernel, targets, teaches = x @ x.T, np.eye(3)[y], np.arange(20) > 2
    found, centred = _leave_one_out(kernel, targets, teaches), targets - targets[teaches].mean(0)
    for row in range(20):
        others = teaches & (np.arange(20) != row)
        ridge = KernelRidge(alpha=_RIDGE).fit(x[others], centred[others])
        np.testing.assert_allclose(found[row], ridge.predict(x[[row]])[0], atol=1e-9)


def test_it_finds_flipped_labels_that_noisy_scores_hide():
    x, truth = blobs(200, 4, 300, signal=0.4)
    y = np.r_[(truth[:10] + 1) % 4, truth[10:]]
    card = card_of(x, y, np.eye(4)[truth] + np.random.default_rng(0).normal(0, 0.6, (200, 4)))
    assert set(card.column("own")[:, 0].argsort()[:10]) != set(range(10))
    assert set(label_probabilities(card, [card.data.vectors]).argsort()[:10]) == set(range(10))


def test_it_is_not_used_where_it_knows_less_than_the_folds():
    x, y = blobs(200, 4, 30, signal=0)
    card = card_of(x, y, np.eye(4)[y])
    assert label_probabilities(card, [card.data.vectors]) is None
