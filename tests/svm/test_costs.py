"""A step pays for the classes that it touches, and a device is seldom asked or exact."""

import math

import numpy as np
import pytest
import torch

from fvsvm import SVMClassifier
from fvsvm.data.labels import Labels
from fvsvm.svm import engines
from fvsvm.svm.config import Candidate
from fvsvm.svm.linear_svm import LinearSvm
from fvsvm.svm.losses import LOSSES, ClassCounts
from fvsvm.svm.weights import Weights
from tests.problems import blobs

C, D = 1000, 1024


def build(loss, beta=None):
    class_counts = ClassCounts.of(Labels.of(np.arange(C), range(C)))
    return LinearSvm(
        LOSSES[loss], class_counts, [Candidate(0.1, 0, beta)], Weights(C, D, torch.float32)
    )


def step(svm, x, **options):
    svm.step(x, torch.arange(len(x)), torch.arange(len(x)), **options)


@pytest.mark.parametrize(
    ("loss", "beta", "engine"),
    [
        ("ovr", 16.0, "loop"),
        ("ovr", math.inf, "sweep"),
        ("rnk", None, "loop"),
        ("mul", None, "sweep"),
    ],
)
def test_few_classes_are_scored_one_by_one(loss, beta, engine):
    svm = build(loss, beta)
    before = svm.engine().__name__
    step(svm, torch.eye(D)[:200])
    assert (before, svm.engine().__name__) == (engine, engine)


def test_war_changes_its_engine_as_violators_become_rare():
    svm, x = build("war"), torch.eye(D)[:200]
    step(svm, x)
    assert (svm.scores_needed, svm.engine()) == (2, engines.loop)
    svm.weights.matrix.copy_(5 * torch.eye(C, D))
    step(svm, x)
    assert (svm.scores_needed, svm.engine()) == (C, engines.sweep)


class Tf32(torch.overrides.TorchFunctionMode):
    """Cuts the factors of a product to the 10 bits of fraction that a tensor core keeps."""

    def __torch_function__(self, function, types, arguments=(), options=None):
        cut = {"linear": (0, 1), "matmul": (0, 1), "addmm_": (1, 2)}.get(function.__name__, ())
        arguments = [
            (each.view(torch.int32) & -(1 << 13)).view(torch.float32)
            if number in cut and each.dtype == torch.float32
            else each
            for number, each in enumerate(arguments)
        ]
        return function(*arguments, **(options or {}))


@pytest.mark.parametrize("device", ["portable"], indirect=True)
@pytest.mark.parametrize("loss", ["ovr", "war"])
def test_tf32_costs_no_accuracy(loss, device):
    x, y = blobs(12_000, classes=10, dimension=100, signal=0.3)
    x = x.astype(np.float32) + 1
    svm = SVMClassifier(
        loss=loss,
        eta=0.01,
        beta="all" if loss == "ovr" else "auto",
        max_epochs=4,
        early_stopping=False,
        random_state=0,
    )
    exact, weights = svm.fit(x[:2000], y[:2000]).score(x[2000:], y[2000:]), svm.coef_
    with Tf32():
        svm.fit(x[:2000], y[:2000])
    assert not np.array_equal(svm.coef_, weights)
    assert svm.score(x[2000:], y[2000:]) == pytest.approx(exact, abs=0.005)
    assert exact > 0.7
