"""Every engine against Table 1 of the paper, autograd and scikit-learn."""

import math
from functools import cache

import numpy as np
import pytest
import torch
from scipy.stats import poisson
from sklearn.linear_model import SGDClassifier

from fvsvm import FvsvmError
from fvsvm.data.labels import Labels
from fvsvm.svm.config import Candidate
from fvsvm.svm.engines import iterate, loop, sweep
from fvsvm.svm.linear_svm import LinearSvm
from fvsvm.svm.losses import LOSSES, ClassCounts
from fvsvm.svm.sampler import draw, epoch_order
from fvsvm.svm.weights import Weights
from tests.conftest import needs_cuda

N, D, C, PASSES = 90, 12, 7, 2
_random = np.random.default_rng(0)
Y = np.concatenate([np.arange(C), _random.choice(C, N - C, p=np.arange(1, C + 1) / 28)])
X = 0.3 * (_random.normal(size=(C, D))[Y] + _random.normal(size=(N, D)) + 0.5)
COUNTS = np.bincount(Y)
TARGETS = _random.choice(np.array([1, 0, -1], np.int8), (N, C), p=[0.2, 0.7, 0.1])
_groups = np.arange(C)[:, None] // [1, 2, 4]  # a binary tree
TREE = (_groups[:, None] != _groups).sum(2).astype(np.uint8)
PAPERS_LOSSES = "ovr", "mul", "rnk", "war"
KINDS = [("ovr", math.inf), ("ovr", 3.0), ("mul", None), ("rnk", None), ("war", None)]
ENGINES = [
    (iterate, "cpu"),
    (sweep, "cpu"),
    (loop, "cpu"),
    pytest.param(iterate, "cuda", marks=needs_cuda),
]


def visits(passes=PASSES):
    """Each visit's sample, and its draws as uniform numbers in [0, 1)."""
    for epoch in range(passes):
        order, keys = epoch_order(5, epoch, N)
        yield from zip(order.tolist(), draw(keys, C).numpy() / 2**31, strict=True)


def negative_rates(beta):
    return np.minimum(1, beta * COUNTS / (N - COUNTS))


def decay_shares(loss, beta):
    return np.minimum(1, COUNTS * (1 + beta) / N) if loss == "ovr" else np.ones(C)


def other_class(label, uniform):
    return [c for c in range(C) if c != label][int(uniform * (C - 1))]


def harmonic(rank):
    return sum(1 / j for j in range(1, rank + 1))


@cache
def textbook(loss, candidate, bias_feature, option=None):
    """Table 1, one sample at a time. The last column of w is the bias, and does not decay."""
    first_eta, decay, beta, decaying, _ = candidate
    cost = TREE if option == "hierarchy" else 1 - np.eye(C)
    targets = TARGETS if option == "multilabel" else np.eye(C)[Y]
    shares = np.ones(C)
    if loss == "ovr":
        positives, negatives = (targets > 0).sum(0), (targets == 0).sum(0)
        rates = np.minimum(beta * positives / negatives, 64 if option == "replacement" else 1)
        shares = (positives + rates * negatives) / N
    w = np.zeros((C, D + 1))
    for t, (i, uniforms) in enumerate(visits()):
        x, y = np.append(X[i], bias_feature), Y[i]
        s, eta = w @ x, np.full(C, first_eta)
        if decaying:
            eta = 1 / (decay * (shares * t + 1 / (decay * first_eta)))
        w[:, :D] *= ((1 - eta * decay * shares.clip(max=1)) ** shares.clip(min=1))[:, None]
        if loss == "ovr":
            for c in np.flatnonzero(targets[i] >= 0):
                sign, repeats = (1, 1) if targets[i, c] else (-1, int(uniforms[c] < rates[c]))
                if option == "replacement" and sign < 0:
                    repeats = int(poisson.isf(uniforms[c], rates[c]))
                for _ in range(repeats):
                    if 1 - sign * s[c] > 0:
                        w[c] += eta[c] * sign * x
                        s[c] += eta[c] * sign * x @ x
        elif loss == "mul":
            rival = np.argmax(cost[y] + s)
            if rival != y:
                w[y] += eta[y] * x
                w[rival] -= eta[rival] * x
        else:
            for k in range(1, C if loss == "war" else 2):
                rival = other_class(y, uniforms[k - 1])
                if cost[y, rival] - s[y] + s[rival] > 0:
                    weight = harmonic((C - 1) // k) if loss == "war" else 1
                    w[y] += weight * eta[y] * x
                    w[rival] -= weight * eta[rival] * x
                    break
    return w[:, :D], w[:, D] * bias_feature


def build(loss, candidates, dtype=torch.float64, option=None, **options):
    rows, x = len(candidates) * C, torch.tensor(X, dtype=dtype)
    weights = Weights(rows, D, dtype)
    counts = ClassCounts.of(Labels.of(TARGETS if option == "multilabel" else Y, range(C)))._replace(
        costs=torch.tensor(TREE) if option == "hierarchy" else None,
        replacement=option == "replacement",
    )
    svm = LinearSvm(LOSSES[loss], counts, candidates, weights, **options)
    return svm, x


def run_passes(svm, inputs, device="cpu", labels=Y, epochs=range(PASSES), **options):
    svm.to(device)
    for epoch in epochs:
        order, keys = epoch_order(5, epoch, N)
        block = inputs[order], torch.tensor(labels)[order], keys
        svm.step(*(each.to(device) for each in block), **options)
    return weights_of(svm.cpu())


def weights_of(svm):
    return svm.weights.matrix.numpy(), svm.weights.bias.numpy()


def assert_same(found, expected, tolerance=1e-11):
    assert np.abs(expected[0]).max() > 0.01
    for got, wanted in zip(found, expected, strict=True):
        np.testing.assert_allclose(got, wanted, rtol=0, atol=tolerance)


@pytest.mark.parametrize("bias_feature", [0.0, 0.37])
@pytest.mark.parametrize("decay", [0.0, 0.05])
@pytest.mark.parametrize(("engine", "where"), ENGINES)
@pytest.mark.parametrize(("loss", "beta"), KINDS)
def test_engines_take_the_steps_of_table_1(loss, beta, engine, where, decay, bias_feature):
    candidate = Candidate(0.21, decay, beta)
    for block_size in (1, 7, 32, 200):
        svm, inputs = build(loss, [candidate], bias_feature=bias_feature)
        found = run_passes(svm, inputs, where, engine=engine, block_size=block_size)
        assert_same(found, textbook(loss, candidate, bias_feature))


@pytest.mark.parametrize("candidate", [(0.21, 0.0, 3.3, False), (0.83, 0.05, 9.0, True)])
@pytest.mark.parametrize(("engine", "where"), ENGINES)
@pytest.mark.parametrize(
    ("loss", "option"),
    [
        *((loss, None) for loss in PAPERS_LOSSES),
        *((loss, "hierarchy") for loss in ("mul", "rnk", "war")),
        ("ovr", "multilabel"),
        ("ovr", "replacement"),
    ],
)
def test_the_papers_options_with_a_fixed_or_decaying_step(loss, option, engine, where, candidate):
    candidate, labels = Candidate(*candidate), TARGETS if option == "multilabel" else Y
    for block_size in (5, 200):
        svm, inputs = build(loss, [candidate], option=option, bias_feature=0.37)
        found = run_passes(svm, inputs, where, labels, engine=engine, block_size=block_size)
        assert_same(found, textbook(loss, candidate, 0.37, option))


@pytest.mark.parametrize("loss", PAPERS_LOSSES)
def test_dropping_a_candidate_does_not_disturb_the_others(loss):
    candidates = [Candidate(0.21, 0.0, 1.0), Candidate(0.83, 0.05, 4.0, decaying=True)]
    svm, inputs = build(loss, candidates, bias_feature=0.1)
    run_passes(svm, inputs, epochs=[0])
    svm.keep([1])
    assert_same(run_passes(svm, inputs, epochs=[1]), textbook(loss, candidates[1], 0.1))


def test_the_average_weighs_later_snapshots_more():
    svm, inputs = build("mul", [Candidate(0.21, 0.01)], bias_feature=0.1, average=True)
    snapshots = []
    for epoch in range(3):
        snapshots.append(run_passes(svm, inputs, epochs=[epoch])[0].copy())
        svm.snapshot()
    expected = np.average(snapshots, 0, np.diff(np.arange(4) ** 4))
    np.testing.assert_allclose(svm.result.matrix, expected, atol=1e-12)


@pytest.mark.parametrize(("engine", "where"), ENGINES)
@pytest.mark.parametrize("loss", PAPERS_LOSSES)
def test_candidates_side_by_side_train_as_they_do_alone(loss, engine, where):
    candidates = [
        Candidate(0.21, 0.0, 1.0),
        Candidate(0.03, 0.1, math.inf),
        Candidate(1.1, 0.01, 4.0, decaying=True),
    ]
    svm, inputs = build(loss, candidates, bias_feature=0.1)
    alone = zip(*(textbook(loss, candidate, 0.1) for candidate in candidates), strict=True)
    assert_same(run_passes(svm, inputs, where, engine=engine), [np.concatenate(a) for a in alone])


@pytest.mark.parametrize("engine", [iterate, sweep, loop])
def test_strong_decay_does_not_overflow_float32(engine):
    candidate = Candidate(0.9, 1.0, math.inf)  # P would be 1e-90 at the end of one block
    svm, inputs = build("ovr", [candidate], dtype=torch.float32, bias_feature=0.1)
    found = run_passes(svm, inputs, engine=engine, block_size=200)
    assert_same(found, textbook("ovr", candidate, 0.1), 1e-4)


def test_scores_are_those_of_the_weights():
    svm, inputs = build("war", [Candidate(0.1, 0.02)])
    weight, bias = run_passes(svm, inputs)
    np.testing.assert_allclose(svm.result(inputs), X @ weight.T + bias, atol=1e-12)


def test_a_step_that_wipes_out_the_weights_is_refused():
    with pytest.raises(FvsvmError, match="weight_decay"):
        build("mul", [Candidate(2.0, 0.5)])


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("decay", [0.0, 0.01])
def test_unweighted_one_vs_rest_is_scikit_learns_sgd(decay):
    peer = SGDClassifier(
        alpha=decay,
        learning_rate="constant",
        eta0=0.1,
        max_iter=1,
        shuffle=False,
        fit_intercept=False,
    ).fit(X, Y)
    svm, inputs = build("ovr", [Candidate(0.1, decay, math.inf)], bias_feature=0)
    svm.step(inputs, torch.tensor(Y), torch.arange(N))
    assert_same(weights_of(svm), (peer.coef_, peer.intercept_), 1e-8)


def sample_loss(loss, beta, s, y, uniforms):
    """Equations 4, 6, 8 and 11, for one sample's scores and draws."""
    if loss == "ovr":
        own = torch.arange(C) == y
        seen = own | torch.tensor(uniforms < negative_rates(beta))
        return (1 - torch.where(own, s, -s)).relu()[seen].sum()
    if loss == "mul":
        return (s + (torch.arange(C) != y)).max() - s[y]
    for k in range(1, C if loss == "war" else 2):
        if (hinge := 1 - s[y] + s[other_class(y, uniforms[k - 1])]) > 0:
            return hinge * (harmonic((C - 1) // k) if loss == "war" else 1)
    return 0 * s[y]


@pytest.mark.parametrize("size", [40, 10])
@pytest.mark.parametrize(("loss", "beta"), KINDS)
def test_a_minibatch_step_is_an_autograd_step_on_the_mean_loss(loss, beta, size, device):
    eta, decay, feature = 0.5, 0.1, 0.37
    svm, inputs = build(loss, [Candidate(eta, decay, beta)], batch_size=40, bias_feature=feature)
    w = torch.tensor(np.random.default_rng(1).normal(size=(C, D + 1)), requires_grad=True)
    svm.weights.matrix[:], svm.weights.bias[:] = w.detach()[:, :D], w.detach()[:, D] * feature
    order, keys = (part[:size] for part in epoch_order(5, 0, N))
    svm.to(device).step(*(t.to(device) for t in (inputs[order], torch.tensor(Y)[order], keys)))

    losses = [
        sample_loss(loss, beta, w @ torch.tensor(np.append(X[i], feature)), Y[i], uniforms)
        for i, uniforms in list(visits(1))[:size]
    ]
    penalty = decay / 2 * (torch.tensor(decay_shares(loss, beta))[:, None] * w[:, :D] ** 2).sum()
    (torch.stack(losses).mean() + penalty).backward()
    stepped = (w - eta * size / 40 * w.grad).detach().numpy()  # a short batch, a shorter step
    assert_same(weights_of(svm.cpu()), (stepped[:, :D], stepped[:, D] * feature))


def test_sparse_steps_are_added_across_column_tiles():
    random = torch.Generator().manual_seed(0)
    inputs = torch.randn(20, 2500, generator=random, dtype=torch.float64)
    steps = torch.randn(800, 20, generator=random, dtype=torch.float64)
    steps *= torch.rand(800, 20, generator=random) < 0.01
    weights = Weights(800, 2500, torch.float64)
    torch.set_num_threads(1)
    weights.add(steps, inputs)
    torch.testing.assert_close(weights.matrix, steps @ inputs)
