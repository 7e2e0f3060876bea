"""Softmax and the squared hinge on every engine, against autograd and scikit-learn."""

from functools import cache

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression, SGDClassifier
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

from fvsvm import FvsvmError, SVMClassifier
from fvsvm.svm.config import Candidate
from fvsvm.svm.engines import iterate, loop, sweep
from tests.svm.test_steps import (
    ENGINES,
    TARGETS,
    C,
    D,
    X,
    Y,
    assert_same,
    build,
    run_passes,
    visits,
)

SMOOTH = "softmax", "squared_hinge"
CANDIDATES = Candidate(0.21), Candidate(0.03, 0.1), Candidate(0.15, 0.05, decaying=True)
PLAIN = {"early_stopping": False, "shuffle": False, "device": "cpu"}


def sample_loss(loss, scores, i, option):
    targets = torch.tensor(TARGETS[i] if option else np.eye(C)[Y[i]]).double()
    counted, truth = scores[targets >= 0], targets[targets >= 0]
    if loss == "squared_hinge":
        return (1 - (2 * truth - 1) * counted).relu().square().sum()
    if option:
        return binary_cross_entropy_with_logits(counted, truth, reduction="sum")
    return cross_entropy(scores, torch.tensor(Y[i]))


@cache
def by_autograd(loss, option):
    """One sample at a time, for each candidate. The last column of w is the bias."""
    found = []
    for first_eta, decay, _, decaying, _ in CANDIDATES:
        w = torch.zeros(C, D + 1, dtype=torch.float64)
        for t, (i, _) in enumerate(visits()):
            eta = 1 / (decay * t + 1 / first_eta) if decaying else first_eta
            scores = w.requires_grad_() @ torch.tensor(np.append(X[i], 0.37))
            penalty = decay / 2 * w[:, :D].square().sum()
            (gradient,) = torch.autograd.grad(sample_loss(loss, scores, i, option) + penalty, w)
            w = w.detach() - eta * gradient
        found.append(w.numpy())
    return np.concatenate(found)[:, :D], np.concatenate(found)[:, D] * 0.37


@pytest.mark.parametrize(("engine", "where"), ENGINES)
@pytest.mark.parametrize("option", [None, "multilabel"])
@pytest.mark.parametrize("loss", SMOOTH)
def test_engines_take_the_steps_of_a_one_sample_loop(loss, option, engine, where):
    for count, block_size in ((3, 7), (3, 200), (1, 200)):  # the first alone has no decay
        svm, inputs = build(loss, CANDIDATES[:count], option=option, bias_feature=0.37)
        labels = TARGETS if option else Y
        found = run_passes(svm, inputs, where, labels, engine=engine, block_size=block_size)
        assert_same(found, [each[: count * C] for each in by_autograd(loss, option)], 1e-10)


@pytest.mark.parametrize("engine", [iterate, loop, sweep])
def test_float32_with_its_own_exponential_agrees_to_rounding(engine):
    svm, inputs = build("softmax", CANDIDATES, dtype=torch.float32, bias_feature=0.37)
    assert_same(run_passes(svm, inputs, engine=engine), by_autograd("softmax", None), 5e-6)


@pytest.mark.parametrize("option", [None, "multilabel"])
@pytest.mark.parametrize("loss", SMOOTH)
def test_the_value_is_the_loss(loss, option):
    svm, _ = build(loss, CANDIDATES[:1], option=option)
    scores = torch.tensor(np.random.default_rng(0).normal(size=(9, 1, C)) * 30)
    found = svm.loss.value(scores, torch.tensor((TARGETS if option else Y)[:9]))
    wanted = [sample_loss(loss, scores[i, 0], i, option) for i in range(9)]
    torch.testing.assert_close(found[:, 0], torch.stack(wanted))


def test_the_squared_hinge_is_scikit_learns_sgd():
    svm = SVMClassifier(loss="squared_hinge", eta=0.05, max_epochs=2, fit_intercept=False, **PLAIN)
    peer = SGDClassifier("squared_hinge", alpha=0, learning_rate="constant", eta0=0.05, tol=None)
    peer.set_params(max_iter=2, shuffle=False, fit_intercept=False)
    np.testing.assert_allclose(svm.fit(X, Y).coef_, peer.fit(X, Y).coef_, atol=1e-10)


def test_softmax_with_decay_reaches_logistic_regression():
    settings = {"weight_decay": 0.05, "max_epochs": 100, "fit_intercept": False, "random_state": 0}
    svm = SVMClassifier(loss="softmax", **PLAIN | settings | {"shuffle": True}).fit(X, Y)
    peer = LogisticRegression(C=1 / (0.05 * len(X)), fit_intercept=False, tol=1e-8).fit(X, Y)
    np.testing.assert_allclose(svm.coef_, peer.coef_, atol=0.005)


@pytest.mark.parametrize("engine", [iterate, sweep])
def test_a_candidate_that_overflows_does_not_disturb_the_others(engine):
    candidates = [CANDIDATES[0], Candidate(1e6)]
    svm, inputs = build("squared_hinge", candidates, dtype=torch.float32, bias_feature=0.37)
    weight, bias = run_passes(svm, inputs, engine=engine, block_size=200)
    assert not np.isfinite(weight[C:]).all()
    assert_same((weight[:C], bias[:C]), [w[:C] for w in by_autograd("squared_hinge", None)], 1e-5)


def test_a_squared_hinge_that_diverges_says_so():
    with pytest.raises(FvsvmError, match="diverged"):
        SVMClassifier(loss="squared_hinge", eta=1e4, max_epochs=9, **PLAIN).fit(X, Y)
