"""The compiled loop takes the same steps on any number of threads."""

import contextlib

import pytest
import torch

from fvsvm.runtime import threads as pools
from fvsvm.svm.config import Candidate
from fvsvm.svm.engines import loop
from fvsvm.svm.linear_svm import LinearSvm
from fvsvm.svm.losses import ClassCounts, OneVsRest
from fvsvm.svm.weights import Weights
from tests.problems import blobs, labels_of


def test_threads_share_the_classes_and_a_sampled_pass_asks_for_few_scores(monkeypatch):
    monkeypatch.setattr(pools, "_THREAD_WORK", 1)
    (x, y), found = blobs(1000, 50, 30), []
    for threads in (1, 3):
        torch.set_num_threads(threads)
        weights = Weights(50, 30, torch.float64)
        svm = LinearSvm(OneVsRest, ClassCounts.of(labels_of(y)), [Candidate(0.1, beta=4)], weights)
        svm.step(torch.tensor(x), torch.tensor(y), torch.arange(1000), engine=loop)
        assert svm.scores_needed == pytest.approx(1 + 4, rel=0.1)
        found.append(weights.matrix)
    assert found[0].any()
    assert torch.equal(*found)


def test_kernels_get_the_threads_that_torch_lends_and_an_error_gives_them_back():
    torch.set_num_threads(3)
    with contextlib.suppress(KeyboardInterrupt), pools.lending_threads():
        found = torch.get_num_threads(), len(pools.parallel_for(str, 9, 1e9))
        raise KeyboardInterrupt
    assert (*found, torch.get_num_threads()) == (1, 3, 3)
    torch.set_num_threads(2)
    assert len(pools.parallel_for(str, 9, 1e9)) == 2
