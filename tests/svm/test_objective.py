import math

import numpy as np
import pytest
import torch

from fvsvm.data.labels import Labels
from fvsvm.svm.config import Candidate
from fvsvm.svm.losses import LOSSES, ClassCounts
from fvsvm.svm.sampler import draw, epoch_order

SCORES = torch.tensor([[[0.5, 0.25, 1.0, -2.0]]], dtype=torch.float64)
COUNTS = ClassCounts.of(Labels.of(np.arange(4), range(4)))


@pytest.mark.parametrize(
    ("loss", "expected"),
    [
        ("ovr", 0.5 + 1.25 + 2),
        ("mul", 1.5),
        ("rnk", (0.75 + 1.5) / 3),
        ("war", (1 + 1 / 2) * (0.75 + 1.5) / 2),
    ],
)
def test_the_loss_of_a_worked_example(loss, expected):
    value = LOSSES[loss](COUNTS, [Candidate(1, beta=math.inf)]).value(SCORES, torch.tensor([0]))
    assert value.item() == pytest.approx(expected)


@pytest.mark.parametrize(("name", "beta"), [("ovr", 1.0), ("mul", None), ("rnk", None)])
def test_a_step_follows_the_gradient_on_average(name, beta):
    loss, scores = LOSSES[name](COUNTS, [Candidate(1, beta=beta)]), SCORES.clone().requires_grad_()
    loss.value(scores, torch.tensor([0])).backward()
    draws = draw(epoch_order(0, 0, 20000)[1], loss.draws_per_sample)
    steps = loss(SCORES.expand(20000, 1, 4), torch.zeros(20000, dtype=torch.long), draws)
    np.testing.assert_allclose(steps.mean(0), -scores.grad[0] * loss.decay_share, atol=0.01)
