"""The compiled kernels give torch's products, and the same steps on any number of threads."""

import numpy as np
import pytest
import torch

from fvsvm.runtime import threads as pools
from fvsvm.svm.config import Candidate
from fvsvm.svm.engines import loop
from fvsvm.svm.kernels.products import add_gram
from fvsvm.svm.linear_svm import LinearSvm
from fvsvm.svm.losses import ClassCounts, OneVsRest
from fvsvm.svm.weights import DenseWeights
from tests.problems import blobs, labels_of


@pytest.mark.parametrize("shape", [(3, 1), (48, 100), (9, 2500)])
def test_the_half_gram_matrix_is_the_whole_one(shape):
    x, gram = np.random.default_rng(0).normal(size=shape), np.zeros((shape[0], shape[0]))
    add_gram(x, gram)
    np.testing.assert_allclose(gram, x @ x.T, atol=1e-9)


def test_threads_share_the_classes_and_a_sampled_pass_asks_for_few_scores(monkeypatch):
    monkeypatch.setattr(pools, "_THREAD_WORK", 1)
    (x, y), found = blobs(1000, 50, 30), []
    for threads in (1, 3):
        torch.set_num_threads(threads)
        weights = DenseWeights(50, 30, torch.float64)
        svm = LinearSvm(OneVsRest, ClassCounts.of(labels_of(y)), [Candidate(0.1, beta=4)], weights)
        svm.step(torch.tensor(x), torch.tensor(y), torch.arange(1000), engine=loop)
        assert svm.scores_needed == pytest.approx(1 + 4, rel=0.1)
        found.append(weights.matrix)
    assert found[0].any()
    assert torch.equal(*found)
