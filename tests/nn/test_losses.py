"""The losses against torch's and scikit-learn's, and SGD on them against the trainer's steps."""

import math

import numpy as np
import pytest
import torch
from sklearn.metrics import hinge_loss
from torch.nn.functional import multi_margin_loss

from fvsvm import nn
from fvsvm.svm.config import Candidate
from fvsvm.svm.sampler import draw, epoch_order
from tests.svm.test_steps import COUNTS, PASSES, TREE, C, D, N, X, Y, build, harmonic, run_passes

SCORES = torch.tensor(np.random.default_rng(0).normal(size=(N, C)))
LABELS = torch.tensor(Y)
ETA, DRAWS = 0.1, 40_000


def module_of(name, beta, option):
    if name == "ovr":
        return nn.OneVsRestLoss("all" if beta == math.inf else beta, COUNTS)
    kind = {"mul": nn.MulticlassLoss, "rnk": nn.RankingLoss, "war": nn.WeightedRankingLoss}[name]
    return kind(TREE if option else None)


def test_ranking_is_torchs_multi_margin_loss():
    expected = multi_margin_loss(SCORES, LABELS) * C / (C - 1)
    assert nn.RankingLoss()(SCORES, LABELS).item() == pytest.approx(expected.item())


def test_multiclass_is_scikit_learns_hinge_loss():
    assert nn.MulticlassLoss()(SCORES, LABELS).item() == pytest.approx(hinge_loss(Y, SCORES))


@pytest.mark.parametrize(("beta", "rate"), [("all", 1), (100, 1), (2, 2 / (C - 1))])
def test_one_vs_rest_sums_scikit_learns_binary_hinges(beta, rate):
    weights = np.where(np.eye(C)[Y], 1, rate).T
    expected = sum(
        hinge_loss(c == Y, SCORES[:, c], sample_weight=own) * own.mean()
        for c, own in enumerate(weights)
    )
    assert nn.OneVsRestLoss(beta)(SCORES, LABELS).item() == pytest.approx(expected)


def test_weighted_ranking_weighs_torchs_margin_loss_by_the_exact_rank():
    sums = multi_margin_loss(SCORES, LABELS, reduction="none") * C
    ranks = (SCORES[range(N), Y][:, None] < SCORES + 1).sum(1) - 1
    expected = np.mean([harmonic(r) * s / max(r, 1) for r, s in zip(ranks, sums, strict=True)])
    assert nn.WeightedRankingLoss().eval()(SCORES, LABELS).item() == pytest.approx(expected)


def test_the_sampled_loss_has_the_right_gradient():
    def loss(scores):
        torch.manual_seed(0)
        return nn.WeightedRankingLoss(TREE)(scores, LABELS)

    assert torch.autograd.gradcheck(loss, SCORES.clone().requires_grad_(), fast_mode=True)


@pytest.mark.parametrize("decay", [0.0, 0.05])
@pytest.mark.parametrize(
    ("name", "beta", "option"),
    [
        ("ovr", math.inf, None),
        *((name, None, option) for name in ("mul", "war") for option in (None, "hierarchy")),
    ],
)
def test_sgd_on_one_sample_at_a_time_takes_the_trainers_steps(
    name, beta, option, decay, monkeypatch
):
    """From zero, where all rivals tie. The sampled rank is given the trainer's draws."""
    svm, x = build(name, [Candidate(ETA, decay, beta)], option=option, bias_feature=1.0)
    expected = run_passes(svm, x)
    linear, loss = torch.nn.Linear(D, C).double(), module_of(name, beta, option)
    weight, bias = (torch.nn.init.zeros_(each) for each in linear.parameters())
    groups = [{"params": [weight], "weight_decay": decay}, {"params": [bias]}]
    optimizer = torch.optim.SGD(groups, lr=ETA)
    for epoch in range(PASSES):
        order, keys = epoch_order(5, epoch, N)
        for i, picks in zip(order, draw(keys, C - 1) * (C - 1) >> 31, strict=True):
            monkeypatch.setattr(torch, "randint", lambda *_, picks=picks, **__: picks[None])
            optimizer.zero_grad()
            loss(linear(x[i, None]), LABELS[i, None]).backward()
            optimizer.step()
    assert weight.abs().max() > 0.1
    for found, wanted in zip((weight, bias), expected, strict=True):
        np.testing.assert_allclose(found.detach(), wanted, rtol=0, atol=1e-12)


@pytest.mark.parametrize(
    ("name", "beta", "option"),
    [
        ("ovr", 3.0, None),
        *((name, None, option) for name in ("rnk", "war") for option in (None, "hierarchy")),
    ],
)
def test_sgd_takes_the_trainers_mean_step_where_negatives_are_drawn(name, beta, option):
    torch.manual_seed(0)
    rule = build(name, [Candidate(ETA, beta=beta)], option=option)[0].loss
    draws = draw(epoch_order(0, 0, DRAWS)[1], rule.draws_per_sample)
    for i in range(5):
        x, labels = torch.tensor(X[i]), LABELS[i].expand(DRAWS)
        start = torch.tensor(np.random.default_rng(i).normal(size=(C, D)))
        steps = rule((start @ x).expand(DRAWS, 1, C), labels, draws)[:, 0]
        optimizer = torch.optim.SGD([weight := start.clone().requires_grad_()], lr=ETA)
        module_of(name, beta, option)((weight @ x).expand(DRAWS, C), labels).backward()
        optimizer.step()
        found = (weight.detach() - start) @ x / (ETA * x @ x)
        # Four standard errors of the difference between two such means.
        assert ((found - steps.mean(0)).abs() <= 4 * steps.std(0) * (2 / DRAWS) ** 0.5 + 1e-9).all()
