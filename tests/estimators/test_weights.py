"""``sample_weight``, ``groups``, and the copies of a row that stand for a weight."""

import dataclasses

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.metrics import precision_recall_curve

from fvsvm import FvsvmError, SVMClassifier
from fvsvm.estimators import svm_classifier
from fvsvm.estimators.samples import merge_copies
from tests.problems import blobs, dataset, several_labels

X, Y = blobs(120, 3, 20, signal=0.5)
WEIGHTS = np.random.default_rng(0).integers(4, size=120)


def quick(**settings):
    return SVMClassifier(**{"max_epochs": 2, "beta": 1, "random_state": 0} | settings)


@pytest.fixture
def given(monkeypatch):
    """The datasets that ``fit`` would train on."""

    def stop(splits, *_, **__):
        raise StopIteration(splits)

    def given(svm, *data, **keywords):
        with pytest.raises(StopIteration) as caught:
            svm.fit(*data, **keywords)
        return caught.value.value

    monkeypatch.setattr(svm_classifier, "fit_vectors", stop)
    return given


@pytest.mark.parametrize("eta", ["auto", 0.5])
def test_no_weight_leaves_a_row_out_and_equal_weights_are_none(eta):
    y, kept = np.where(WEIGHTS > 0, Y, 9), WEIGHTS > 0
    expected = quick(eta=eta, refit=True).fit(X[kept], Y[kept], X[kept] + 0.1, Y[kept])
    found = quick(eta=eta, refit=True).fit(
        X, y, X + 0.1, y, sample_weight=0.1 * kept, sample_weight_val=0.1 * kept
    )
    assert_array_equal(found.predict_proba(X), expected.predict_proba(X))


def test_partial_fit_leaves_them_out_too():
    kept = WEIGHTS > 0
    expected = quick().partial_fit(X[kept], Y[kept], [0, 1, 2])
    found = quick().partial_fit(X, Y, [0, 1, 2], sample_weight=3 * kept)
    assert_array_equal(found.predict_proba(X), expected.predict_proba(X))


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_the_heavier_of_two_contrary_labels_wins(method):
    x, truth = blobs(300, 2, 5, signal=3)
    x, y, classes = np.r_[x, x], np.r_[truth, 1 - truth], [[0, 1]] * (method != "fit")
    for weights, accuracy in (([9, 1], 1), ([1, 9], 0)):
        svm = getattr(quick(), method)(x, y, *classes, sample_weight=np.repeat(weights, 300))
        assert svm.score(x[:300], truth) == pytest.approx(accuracy, abs=0.05)


def test_weights_equal_repeats_with_several_labels():
    x, marks = several_labels(120)
    repeated = quick().fit(x.repeat(WEIGHTS, 0), marks.repeat(WEIGHTS, 0))
    weighted = quick().fit(x[::-1], marks[::-1], sample_weight=WEIGHTS[::-1])
    assert_array_equal(weighted.predict_proba(x), repeated.predict_proba(x))


def test_weighted_precision_follows_scikit_learns_curve():
    x, marks = several_labels(120)
    svm, weights, areas = quick(eta=0.1).fit(x[:, :3], marks), WEIGHTS / 7, []
    for mark, score in zip(marks.T, svm.decision_function(x[:, :3]).T, strict=True):
        known = mark >= 0
        curve = precision_recall_curve(mark[known], score[known], sample_weight=weights[known])
        areas.append(-np.diff(curve[1]) @ np.maximum.accumulate(curve[0][:-1]))
    assert svm.score(x[:, :3], marks, weights) == pytest.approx(np.mean(areas))
    assert svm.score(x[:, :3], marks) != pytest.approx(np.mean(areas))


def test_validation_rows_without_weights_weigh_as_the_mean_row(given):
    splits = given(quick(eta=1, refit=True), X[:4], [0, 1, 0, 1], X[4:6], [0, 1], [2, 6, 0, 4])
    assert splits.refit.weights * 6 == pytest.approx([2, 6, 4, 4, 4])
    assert np.shares_memory(splits.train.vectors.parts[0][0], X)
    splits = given(quick(refit=True), X[:2], [0, 1], X[4:6], [0, 1], sample_weight_val=[4, 2])
    assert splits.refit.weights * 4 == pytest.approx([1, 1, 4, 2])
    assert splits.val.weights.tolist() == [1, 0.5]


def test_groups_reach_the_folds_and_those_that_share_a_copy_become_one(given):
    rows, groups = [0, 0, 0, 1, 1, 2], ["a", "a", "b", "c", "c", "a"]
    train = given(quick(), X[rows], Y[rows], groups=groups).train
    found = sorted(zip(train.ids, train.groups, 2 * train.weights, strict=True))
    assert found == [(0, 0, 2), (2, 0, 1), (3, 2, 2), (5, 0, 1)]


@pytest.mark.parametrize("settings", [{"eta": 0.1}, {"shuffle": False}])
def test_explicit_settings_keep_every_row_in_its_place(settings, given):
    train = given(quick(**settings), np.r_[X, X], np.r_[Y, Y], sample_weight=[1, 2] * 120).train
    assert train.ids.tolist() == list(range(240))


def merged(x, y):
    data = dataclasses.replace(dataset(x, y), weights=np.ones(len(x)))
    return merge_copies(data, x, grouped=False)


def test_a_twentieth_of_copies_is_merged_and_the_last_column_tells_rows_apart():
    x = np.zeros((100, 300), np.float16)
    x[:, -1], y = np.arange(100), np.zeros(100, int)
    x[1:5], x[4, 0] = x[0], -0.0
    assert merged(x, y).ids.tolist() == list(range(100))
    x[5] = x[0]
    assert sorted(merged(x, y).weights) == [1] * 94 + [6]


def test_rows_that_are_equal_by_chance_stay_samples_of_their_own():
    random = np.random.default_rng(0)
    x = random.integers(2, size=(200, 6)).astype(float)
    assert len(merged(x, random.integers(2, size=200))) == 200
    assert len(merged(x[:, :2], x[:, 0].astype(int))) == 200


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"sample_weight": [1] * 119 + [None]}, "Row 119 of sample_weight is nan"),
        ({"sample_weight": ["1"] * 120}, "finite numbers"),
        ({"sample_weight": Y == 1}, "only one class"),
        ({"sample_weight_val": WEIGHTS}, "weighs X_val"),
        ({"X_val": X, "y_val": Y, "sample_weight_val": [1]}, "sample_weight_val has shape"),
        ({"groups": [None] * 120}, "Row 0 of groups"),
    ],
)
def test_bad_weights_and_groups_are_named(keywords, message):
    with pytest.raises(FvsvmError, match=message):
        quick().fit(X, Y, **keywords)
