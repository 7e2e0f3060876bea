"""Rare classes and tags are predicted, and the scores, labels and probabilities agree."""

import numpy as np
import pytest
import torch
from sklearn.metrics import balanced_accuracy_score, f1_score

import fvsvm
from fvsvm.data.labels import Labels
from fvsvm.svm.calibration import calibrate, fit_bias_shift
from tests.cli.test_trust import on_vectors, table
from tests.conftest import stripes


def draw(counts, dimension, signal, seed):
    means = signal * np.random.default_rng(0).normal(size=(len(counts), dimension))
    y = np.repeat(np.arange(len(counts)), counts)
    return np.float32(means[y] + np.random.default_rng(seed).normal(size=(len(y), dimension))), y


def tagged(count, seed):
    """Twelve tags, of which the rarest is on one sample in a hundred."""
    random = np.random.default_rng(seed)
    marks = (random.random((count, 12)) < np.geomspace(0.4, 0.01, 12)).astype(np.int8)
    directions = 0.35 * np.random.default_rng(0).normal(size=(12, 60))
    return marks @ directions + random.normal(size=(count, 60)), marks


def test_a_class_of_four_is_found_as_well_as_one_of_two_hundred():
    train, (x, y) = draw([200, 200, 4, 4], 5000, 0.13, 1), draw([100] * 4, 5000, 0.13, 2)
    svm = fvsvm.SVMClassifier(random_state=0).fit(*train)
    assert np.bincount(y, svm.predict(x) == y).min() > 80
    assert svm.predict_proba(x).mean(0) == pytest.approx([0.25] * 4, abs=0.08)
    svm.save("model.safetensors")
    assert (fvsvm.load("model.safetensors").predict_proba(x).argmax(1) == svm.predict(x)).all()
    assert svm.partial_fit(*draw([20, 20, 0, 0], 5000, 0.13, 3)).score(x, y) > 0.8
    by_frequency = fvsvm.SVMClassifier(metric="top1", random_state=0).fit(*train)
    assert np.mean(by_frequency.predict(x) >= 2) < 0.1


@pytest.mark.parametrize("settings", [{}, {"loss": "softmax"}, {"class_weight": "balanced"}])
def test_decisions_come_near_those_of_the_true_means_whatever_the_loss_has_done(settings):
    counts = [1500, 400, 100, 40]
    train, (x, y) = draw(counts, 8, 0.6, 1), draw([1000] * 4, 8, 0.6, 2)
    means = 0.6 * np.random.default_rng(0).normal(size=(4, 8))
    best = balanced_accuracy_score(y, np.square(x[:, None] - means).sum(2).argmin(1))
    assert fvsvm.SVMClassifier(random_state=0, **settings).fit(*train).score(x, y) > best - 0.05


def test_the_search_does_not_hold_rare_classes_against_short_steps():
    x, y = draw([24] * 6 + [3] * 4, 200, 0.6, 1)
    (curves,) = fvsvm.SVMClassifier(random_state=0).fit(x, y)._curves
    assert len(curves["search"]) == 6
    assert min(max(each["metric"]) for each in curves["search"]) > 0.9


def test_classes_of_equal_size_keep_their_bias():
    x, y = draw([30] * 3, 20, 0.5, 1)
    fixed = {"eta": 0.1, "beta": 1, "max_epochs": 3, "random_state": 0}
    first, second = (fvsvm.SVMClassifier(**fixed, metric=m).fit(x, y) for m in ("auto", "top1"))
    assert (first.intercept_ == second.intercept_).all()


def test_fused_channels_predict_a_rare_class():
    def images(counts, first):
        y = np.repeat([0, 1, 2], counts)
        return [stripes(0.2 * label, first + n) for n, label in enumerate(y)], y

    features = {"preset": "fv_small", "gaussians": 4, "vocabulary_descriptors": 5000}
    classifier = fvsvm.ImageClassifier(
        features | {"descriptors": ["sift", "color"]}, random_state=0
    )
    classifier.fit(*images([40, 40, 3], 0))
    assert np.mean(classifier.predict(images([0, 0, 30], 100)[0]) == 2) > 0.5


def test_each_tag_is_given_about_as_often_as_it_occurs_and_f1_is_scikit_learns():
    (x, marks), (test, truth) = tagged(3000, 1), tagged(4000, 2)
    metrics = on_vectors(x_train=x, y_train=marks, x_test=test, y_test=truth)
    model = fvsvm.load("run")
    given = model.predict(test)
    assert (abs(np.log(given.sum(0) / truth.sum(0))) < np.log(2)).all()
    assert (given == (model.predict_proba(test) > 0.5)).all()
    for form in ("macro", "micro"):
        wanted = f1_score(truth, given, average=form)
        assert metrics["test"][f"{form}_f1"] == pytest.approx(wanted, abs=1e-3)


def test_the_runs_table_and_figures_have_the_saved_models_decisions():
    (x, y), (test, truth) = draw([150, 150, 5], 500, 0.2, 1), draw([30] * 3, 500, 0.2, 2)
    metrics = on_vectors(x_train=x, y_train=y, x_test=test, y_test=truth)
    listed = [int(row["predicted"]) for row in table("predictions.csv") if row["split"] == "test"]
    assert listed == fvsvm.load("run").predict(test).tolist()
    assert metrics["test"]["top1_per_class"] > 0.85


def test_a_tag_that_is_always_or_never_there_is_always_or_never_given():
    x, marks = tagged(600, 1)
    marks[:, 0], marks[:, 1] = 1, 0
    given = fvsvm.SVMClassifier(random_state=0).fit(x, marks).predict(tagged(3000, 2)[0])
    assert given[:, :2].mean(0).tolist() == [1, 0]


def test_held_out_scores_that_tell_nothing_move_no_bias_beyond_their_own_size():
    labels = Labels.of(np.repeat([0, 1], [20, 10]), ["common", "rare"])
    scores = torch.tensor([-1.0, 1.0]) + 0.3 * torch.randn(30, 2, generator=torch.manual_seed(0))
    calibration = calibrate(scores, labels, held_out=True)
    assert calibration.slope < 0.01
    shift, _ = fit_bias_shift(scores, labels, None, labels.counts(None), calibration)
    assert shift.abs().max() < 0.5
