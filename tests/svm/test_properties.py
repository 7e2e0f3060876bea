"""Seeded property-based tests of the engines."""

import numpy as np
import pytest
import torch
from hypothesis import assume, given
from hypothesis import strategies as st

from fvsvm.data.labels import Labels
from fvsvm.svm.config import Candidate
from fvsvm.svm.engines import iterate, loop, sweep
from fvsvm.svm.linear_svm import LinearSvm
from fvsvm.svm.losses import LOSSES, ClassCounts
from fvsvm.svm.sampler import epoch_order
from fvsvm.svm.weights import Weights
from tests.strategies import seeded


@pytest.mark.slow
@seeded
@given(
    loss=st.sampled_from(list(LOSSES)),
    shape=st.tuples(st.integers(2, 40), st.integers(2, 12), st.integers(2, 7)),
    steps=st.tuples(st.sampled_from([0.013, 0.31]), st.sampled_from([0.0, 0.07]), st.booleans()),
    beta=st.sampled_from([0.5, 2.0, float("inf")]),
    replacement=st.booleans(),
    block=st.integers(1, 50),
    seed=st.integers(0, 1000),
)
def test_all_engines_take_the_same_steps(loss, shape, steps, beta, replacement, block, seed):
    (count, dimension, classes), (eta, decay, decaying) = shape, steps
    assume(decay or not decaying)
    eta /= 20 if loss == "squared_hinge" else 1  # or it would diverge
    random = np.random.default_rng(seed)
    x, y = (
        torch.tensor(random.normal(size=(count, dimension))),
        random.integers(classes, size=count),
    )
    class_counts = ClassCounts.of(Labels.of(y, range(classes)))._replace(replacement=replacement)
    candidates = [
        Candidate(eta * n, decay, beta if loss == "ovr" else None, decaying) for n in (1, 2)
    ]

    def scores(engine, size):
        weights = Weights(2 * classes, dimension, x.dtype)
        svm = LinearSvm(LOSSES[loss], class_counts, candidates, weights, bias_feature=0.3)
        for epoch in range(2):
            order, keys = epoch_order(seed, epoch, count)
            svm.step(x[order], torch.tensor(y)[order], keys, engine=engine, block_size=size)
        return svm.result(x).unflatten(1, (-1, svm.loss.classes))

    expected = scores(iterate, 1)  # one sample at a time, by the definition
    for engine in (iterate, sweep, loop):
        assert scores(engine, block) == pytest.approx(expected, abs=1e-8)
