import numpy as np
import pytest
import torch
from scipy.stats import chisquare

from fvsvm.data.labels import Labels
from fvsvm.svm.config import Candidate
from fvsvm.svm.losses import ClassCounts, OneVsRest
from fvsvm.svm.sampler import draw, epoch_order, other_classes


def test_draws_are_split_mix_64(device):
    # The generator's published first outputs from the state 1234567.
    outputs = [6457827717110365317, 3203168211198807973, 9817491932198370423]
    found = draw(torch.tensor([1234567], device=device), 3)
    assert found[0].tolist() == [output >> 33 for output in outputs]


def test_a_pass_visits_each_sample_once_in_an_order_of_its_own():
    orders = [epoch_order(seed, epoch, 50)[0].tolist() for seed in (0, 1) for epoch in (0, 1)]
    assert all(sorted(order) == list(range(50)) for order in orders)
    assert len({tuple(order) for order in orders}) == 4


def test_a_samples_draws_do_not_depend_on_the_other_samples():
    few, many = (
        dict(zip(*(t.tolist() for t in epoch_order(3, 2, n)), strict=True)) for n in (9, 99)
    )
    assert few.items() <= many.items()


def test_rivals_are_uniform_over_the_other_classes():
    keys = epoch_order(0, 0, 5000)[1]
    counts = np.bincount(other_classes(draw(keys, 4), torch.full((5000,), 2), 6).flatten())
    assert counts[2] == 0
    assert chisquare(np.delete(counts, 2)).pvalue > 0.01


@pytest.mark.parametrize(("replacement", "last"), [(False, 2500), (True, 70_000)])
def test_each_class_sees_beta_negatives_per_positive_or_all_there_are(replacement, last):
    counts = [500, 2000, 17500]
    labels = np.repeat(np.arange(3), counts)
    class_counts = ClassCounts.of(Labels.of(labels, range(3)))._replace(replacement=replacement)
    loss = OneVsRest(class_counts, [Candidate(0.1, beta=4.0)])
    draws = draw(epoch_order(0, 0, 20000)[1], 3)
    steps = loss(torch.zeros(20000, 1, 3), torch.tensor(labels), draws)[:, 0]
    assert (steps > 0).sum(0).tolist() == counts
    np.testing.assert_allclose(-steps.clamp(max=0).sum(0), [2000, 8000, last], rtol=0.05)


def test_with_replacement_a_pass_misses_a_share_of_1_over_e():
    order, keys = epoch_order(0, 0, 20000, replacement=True)
    assert len(order) == len(keys.unique()) == 20000
    assert len(order.unique()) / 20000 == pytest.approx(1 - 1 / np.e, abs=0.01)
    assert abs(np.corrcoef(order, np.arange(20000))[0, 1]) < 0.03


@pytest.mark.parametrize(("replacement", "tolerance"), [(False, 0.03), (True, 0.05)])
def test_rates_give_every_class_the_same_share_of_a_pass(replacement, tolerance):
    labels = np.repeat(np.arange(3), [100, 900, 8000])
    rates = 3000 / np.bincount(labels)[labels]
    order, _ = epoch_order(0, 0, 9000, replacement=replacement, rates=torch.tensor(rates))
    np.testing.assert_allclose(np.bincount(labels[order]), 3000, rtol=tolerance)
    assert replacement or (abs(np.bincount(order, minlength=9000) - rates) <= 1).all()
