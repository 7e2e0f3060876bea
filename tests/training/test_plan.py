"""From the shape of the data to a plan, and from a plan to the candidates."""

import math
from dataclasses import replace

import pytest
import torch

from fvsvm import FvsvmError
from fvsvm.svm.config import AutoSettings, OneVsRestSettings
from fvsvm.svm.losses import LOSSES, ClassCounts, OneVsRest
from fvsvm.training.config import SgdSettings
from fvsvm.training.grid import candidates, with_batch_size, with_scale
from fvsvm.training.moments import Moments
from fvsvm.training.plan import Shape, TrainingPlan, make_plan, require_suited

CALTECH, COREL = Shape(2448, 102, 131_072), Shape(3600, 371, 32_768, multilabel=True)
TINY, OMNIGLOT = Shape(80_000, 200, 16_384), Shape(19_476, 1623, 16_384)
EMBEDDINGS, FACES = Shape(80_000, 200, 512), Shape(120_000, 10_000, 128)


def counts_of(shape):
    positives = torch.full((shape.classes,), shape.samples / shape.classes)
    return ClassCounts(shape.samples, positives, shape.samples - positives)


def plan_of(shape, loss="auto", stiffness=0.01, **settings):
    own = AutoSettings("auto") if loss == "auto" else LOSSES[loss].Settings(loss)
    plan = make_plan(shape, own, SgdSettings(**settings))
    unit = Moments(shape.samples, torch.zeros(1), 1.0, torch.ones(1))
    return with_batch_size(replace(plan, moments=unit, stiffness=stiffness), counts_of(shape))


@pytest.mark.parametrize(
    ("shape", "loss", "gram", "closed_form", "etas", "start"),
    [
        (CALTECH, "squared_hinge", True, True, 3, "prior"),
        (COREL, "squared_hinge", True, False, 3, "prior"),
        (OMNIGLOT, "squared_hinge", False, True, 1, "prior"),
        (TINY, "softmax", False, False, 1, "prior"),
        (TINY._replace(classes=10), "softmax", False, False, 3, "prior"),
        (EMBEDDINGS, "softmax", False, True, 3, "prior"),
        (Shape(150, 3, 4), "softmax", False, True, 5, "prior"),
        (Shape(600, 300, 128), "squared_hinge", False, True, 5, "prior"),
        (FACES, "softmax", False, True, 1, "means"),
    ],
)
def test_the_default_follows_the_shape(shape, loss, gram, closed_form, etas, start):
    plan = plan_of(shape)
    assert (plan.loss.name, plan.uses_gram, plan.races_closed_form) == (loss, gram, closed_form)
    assert (len(candidates(plan, counts_of(shape))), plan.sgd.start) == (etas, start)
    assert 8 <= plan.batch_size <= 2048
    assert TrainingPlan.restore(plan.state()) == plan


@pytest.mark.parametrize(
    "given", [{"eta": 0.1}, {"batch_size": 1}, {"weight_decay": 1e-4}, {"shuffle": False}]
)
def test_given_steps_are_those_of_table_1(given):
    plan = plan_of(TINY, **given)
    assert (plan.loss.name, plan.batch_size, plan.sgd.start) == ("ovr", 1, "zero")
    assert not plan.races_closed_form


def test_a_given_beta_means_one_vs_rest():
    plan = make_plan(TINY, AutoSettings("auto", beta=4), SgdSettings())
    assert plan.loss == OneVsRestSettings("ovr", 4)


@pytest.mark.parametrize("loss", LOSSES)
def test_every_loss_gets_minibatches_unless_it_draws_from_many_classes(loss):
    assert plan_of(TINY, loss).batch_size > 100
    assert not plan_of(EMBEDDINGS, loss).races_closed_form
    assert (plan_of(FACES, loss).batch_size == 1) == (loss in ("ovr", "rnk", "war"))


@pytest.mark.parametrize("stiffness", [0.001, 0.03, 1])
def test_a_batch_never_overshoots_and_shrinks_before_its_step_does(stiffness):
    plan, usual = (plan_of(OMNIGLOT, stiffness=each) for each in (stiffness, 1e-9))
    eta, unbounded = (candidates(each, counts_of(OMNIGLOT))[0].eta for each in (plan, usual))
    assert eta * stiffness <= 1.005
    is_kept = eta / plan.batch_size == pytest.approx(unbounded / usual.batch_size, rel=0.02)
    assert is_kept or plan.batch_size == 128


def test_a_few_long_rows_set_neither_the_unit_of_the_step_nor_the_stiffness():
    plan, lengths = plan_of(EMBEDDINGS), torch.ones(256, dtype=torch.float64)
    even = with_scale(plan, lengths.diag())
    lengths[:2] = 1000
    uneven = with_scale(plan, (lengths / lengths.mean()).diag())
    assert (even.usual, uneven.usual) == (1, pytest.approx(2 / lengths.mean()))
    assert even.stiffness < uneven.stiffness < 0.03
    assert with_scale(plan_of(EMBEDDINGS, start="zero"), lengths.diag()).stiffness > 0.4


def test_one_plain_pass_does_not_repay_a_gram_matrix():
    assert plan_of(CALTECH, eta=0.1, max_epochs=50).uses_gram
    assert not plan_of(CALTECH, eta=0.1, max_epochs=1).uses_gram


@pytest.mark.parametrize(
    ("classes", "each", "beta"),
    [(200, 400, 32), (1000, 1200, 64), (10_184, 450, 256), (1623, 12, math.inf), (3, 90, math.inf)],
)
def test_the_best_guess_at_beta_is_the_papers_unless_classes_are_few_or_small(classes, each, beta):
    counts = counts_of(Shape(classes * each, classes, 1))
    assert OneVsRest.betas(OneVsRestSettings("ovr"), counts)[0] == beta


@pytest.mark.parametrize(
    "settings", [{"eta": 0}, {"start": "mean"}, {"start": "prior", "fit_intercept": False}]
)
def test_a_start_that_cannot_work_is_refused(settings):
    with pytest.raises(FvsvmError, match=f"sgd.{next(iter(settings))}"):
        SgdSettings(**settings)


def test_several_labels_have_no_closed_form():
    with pytest.raises(FvsvmError, match="one label per sample"):
        require_suited(AutoSettings("auto"), SgdSettings(start="means"), multilabel=True)
