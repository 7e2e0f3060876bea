"""The kernels of a minibatch against their definitions in torch, and the sampling of classes."""

import numpy as np
import pytest
import torch

from fvsvm.runtime import threads as pools
from fvsvm.svm.batches import GRAIN, CodeBatch, Codebook, IntegerBatch, Panels, rounded
from fvsvm.svm.config import Candidate
from fvsvm.svm.linear_svm import LinearSvm
from fvsvm.svm.losses import LOSSES, ClassCounts
from fvsvm.svm.sampler import epoch_order, sample_classes
from fvsvm.svm.weights import Weights
from tests.problems import labels_of


def draw(*shape, seed=0):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


def integers(count, dimension):
    """Rows of unlike lengths, one of them zero, in room for more."""
    x = draw(count, dimension) * torch.logspace(-3, 3, count)[:, None]
    x[count // 2] = 0
    batch = IntegerBatch(count + 9, dimension).fill([draw(count + 9, dimension, seed=1)])
    return batch.fill(x.split(5)), x


def codes(count, parts, group):
    centroids, centre = 5 + draw(parts, 256, group), 5 + draw(parts * group, seed=1) / 9
    picks = torch.randint(256, (count, parts), generator=torch.Generator().manual_seed(0))
    x = centroids[range(parts), picks].flatten(1) - centre
    return CodeBatch(picks.to(torch.uint8), Codebook.of(centroids, centre)), x


BATCHES = {
    "one short row": lambda: integers(2, 3),
    "ragged": lambda: integers(37, 131),
    "deep": lambda: integers(13, 2500),
    "codes of 4": lambda: codes(37, 20, 4),
    "codes of 8": lambda: codes(50, 80, 8),
    "codes of 16": lambda: codes(7, 4, 16),
}


@pytest.mark.parametrize("rows", [1, 33, 170])
@pytest.mark.parametrize("name", BATCHES)
def test_scores_are_the_product_within_a_hundredth(name, rows):
    batch, x = BATCHES[name]()
    matrix, bias = draw(rows, x.shape[1], seed=2) * torch.logspace(-2, 2, rows)[:, None], draw(rows)
    spread = x.norm(dim=1)[:, None] * matrix.norm(dim=1) / x.shape[1] ** 0.5
    errors = batch.scores(Panels.of(matrix), bias) - (x @ matrix.T + bias)
    assert (errors.abs() <= spread / 100 + 1e-6).all()


@pytest.mark.parametrize("name", BATCHES)
def test_a_batch_knows_its_lengths(name):
    batch, x = BATCHES[name]()
    torch.testing.assert_close(batch.squares(), x.square().sum(1), rtol=1e-4, atol=0)


@pytest.mark.parametrize("name", BATCHES)
def test_parallel_vectors_overflow_no_sum(name):
    batch, x = BATCHES[name]()
    matrix = torch.cat([x, -x])
    scores = batch.scores(Panels.of(matrix), torch.zeros(len(matrix)))
    own = torch.cat([scores.diagonal(), -scores.diagonal(len(x))])
    torch.testing.assert_close(own, matrix.square().sum(1), rtol=2e-3, atol=0)


@pytest.mark.parametrize("rows", [1, 33, 170])
@pytest.mark.parametrize("name", BATCHES)
def test_steps_add_the_rounded_coefficients(name, rows):
    batch, x = BATCHES[name]()
    # Multiples of 2⁻¹⁰ add up exactly, in any order.
    coefficients = (draw(len(x), rows).pow(3) * 64).round() / 1024
    lots, eta = torch.arange(len(x)) * 27 % 64 / 64, draw(rows, seed=3).abs()
    wanted = (eta * rounded(coefficients, lots)).T @ x
    before = draw(rows, x.shape[1], seed=4) * wanted.std(correction=0)
    batch.step(matrix := before.clone(), coefficients, eta, lots)
    assert (matrix - before - wanted).norm() <= 2e-3 * wanted.norm()


def test_rounding_is_unbiased_and_sparse_and_keeps_a_hinges_steps():
    coefficients = -draw(300).mul(2).softmax(0).expand(1000, -1)
    found = rounded(coefficients, torch.arange(1000) / 1000)
    torch.testing.assert_close(found.mean(0), coefficients[0], rtol=0, atol=2 * GRAIN / 1000)
    assert found.count_nonzero(1).max() <= 1 / GRAIN + 1
    hinges = draw(9, 40).round().clamp(-1, 1)
    assert torch.equal(rounded(hinges, torch.linspace(0, 0.99, 9)), hinges)


@pytest.mark.parametrize("name", ["deep", "codes of 8"])
def test_any_number_of_threads_gives_the_same_bits(name, monkeypatch):
    monkeypatch.setattr(pools, "_THREAD_WORK", 1)
    found = []
    for threads in (1, 3):
        torch.set_num_threads(threads)
        batch, x = BATCHES[name]()
        matrix = draw(70, x.shape[1], seed=2)
        scores = batch.scores(Panels.of(matrix), torch.zeros(70))
        batch.step(matrix, scores.softmax(1), torch.ones(70), torch.zeros(len(x)))
        found.append(torch.cat([scores.flatten(), matrix.flatten()]))
    assert torch.equal(*found)


@pytest.mark.parametrize("name", ["ragged", "codes of 8"])
def test_weights_that_have_overflowed_give_no_finite_score(name):
    batch, x = BATCHES[name]()
    matrix = draw(3, x.shape[1])
    matrix[0, 5], matrix[1, 9] = torch.inf, torch.nan
    is_finite = batch.scores(Panels.of(matrix), torch.zeros(3)).isfinite()
    assert is_finite.all(0).tolist() == is_finite.any(0).tolist() == [False, False, True]


@pytest.mark.parametrize("costs", [None, np.array([[0, 1, 2], [1, 0, 2], [2, 2, 0]], np.uint8)])
def test_a_minibatch_of_ranking_takes_the_gradient_of_its_loss(costs):
    counts = ClassCounts.of(labels_of(range(3)))
    loss = LOSSES["rnk"](counts._replace(costs=None if costs is None else torch.tensor(costs)), [])
    scores, labels = draw(40, 2, 3).requires_grad_(), torch.arange(40) % 3
    loss.value(scores, labels).sum().backward()
    torch.testing.assert_close(loss.in_minibatch(scores.detach(), labels, None), -scores.grad)


def test_sampled_classes_hold_the_labels_and_are_otherwise_uniform(device):
    labels, seen = torch.tensor([7, 3, 7, 49], device=device), np.zeros(50)
    for key in epoch_order(0, 0, 400)[1].to(device):
        classes, places = sample_classes(labels, key[None], 50, 12)
        assert torch.equal(classes[places], labels)
        seen[classes.tolist()] += 1
    assert seen.sum() == 400 * 12
    assert np.abs(np.delete(seen, [3, 7, 49]) / 400 - 9 / 47).max() < 0.07


@pytest.mark.parametrize("loss", ["softmax", "squared_hinge", "mul"])
def test_a_step_on_sampled_classes_is_that_of_those_classes_alone(loss):
    labels, x, keys = torch.tensor([7, 3, 7, 49]), draw(4, 6), epoch_order(0, 0, 4)[1]
    classes, places = sample_classes(labels, keys, 50, 12)
    rows, before = torch.cat([classes, classes + 50]), draw(100, 6, seed=1)

    def stepped(matrix, y, **options):
        weights, counts = Weights(*matrix.shape, x.dtype), labels_of(range(len(matrix) // 2))
        weights.matrix[:] = matrix
        given = LOSSES[loss], ClassCounts.of(counts), [Candidate(0.1), Candidate(0.7)], weights
        LinearSvm(*given, batch_size=4, bias_feature=0.5, **options).step(x, y, keys)
        return torch.cat([weights.matrix - matrix, weights.bias[:, None]], 1)

    found, wanted = stepped(before, labels, sampled_classes=12), torch.zeros(100, 7)
    wanted[rows] = stepped(before[rows], places)
    assert wanted.any()
    torch.testing.assert_close(found, wanted)
