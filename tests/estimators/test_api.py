"""The estimator as scikit-learn's users expect it."""

import enum
import logging
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import fvsvm
from fvsvm import SVMClassifier
from tests.problems import blobs, several_labels

X, Y = blobs(300, 3, 20, signal=1)
Colour = enum.Enum("Colour", "RED GREEN BLUE")


def quick(**settings):
    return SVMClassifier(**{"max_epochs": 4, "random_state": 0, "device": "cpu"} | settings)


@parametrize_with_checks([SVMClassifier(max_epochs=8)])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.slow
@parametrize_with_checks([SVMClassifier(loss="war", max_epochs=8)])
def test_scikit_learns_checks_with_a_ranking_loss(estimator, check):
    check(estimator)


def test_it_is_silent_and_writes_no_file(capfd, caplog, recwarn):
    caplog.set_level(logging.INFO)
    quick().fit(X, Y)
    assert (*capfd.readouterr(), caplog.text, recwarn.list) == ("", "", "", [])
    assert not list(Path().iterdir())
    quick(verbose=True).fit(X, Y)
    assert "cross-validating on 5 folds" in capfd.readouterr().err


def test_it_leaves_its_input_and_the_global_random_state_alone():
    x, state = X.copy(), torch.get_rng_state()
    quick().fit(x, Y)
    np.testing.assert_array_equal(x, X)
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize(
    "names", [["b", "007", "a"], [-5, 10**12, 3], [2.0, 7.0, 1.0], ["a", 1, False], [*Colour]]
)
def test_labels_of_any_type_come_back_as_they_went_in(names):
    y = [names[label] for label in Y]
    svm = quick().fit(X, y)
    assert svm.predict(X[:3]).tolist() == names
    assert svm.score(X, y) > 0.97


def test_tensors_and_other_layouts_give_the_same_model(device):
    x = X.astype(np.float16)
    expected = quick(device=device).fit(x.astype(np.float32), Y).coef_
    tensor = torch.tensor(x, dtype=torch.float32, device=device, requires_grad=True)
    for twin in (x, np.asfortranarray(x), x[::-1].copy()[::-1], tensor):
        svm = quick(device=device).fit(twin, torch.tensor(Y, device=device))
        np.testing.assert_array_equal(svm.coef_, expected)
    assert svm.score(tensor.bfloat16(), torch.tensor(Y)) > 0.97


def test_pipelines_and_grid_search():
    pipeline = make_pipeline(StandardScaler(), quick())
    search = GridSearchCV(pipeline, {"svmclassifier__loss": ["ovr", "mul"]}, cv=2).fit(X, Y)
    assert search.best_score_ > 0.97


@pytest.mark.parametrize("classes", [2, 3])
def test_scores_probabilities_and_the_saved_model_agree(classes):
    names = np.array(["cat", "dog", "eel"])[Y % classes]
    svm = quick().fit(X, names)
    scores, chances = svm.decision_function(X), svm.predict_proba(X)
    assert svm.coef_.shape == (1 if classes == 2 else 3, 20)
    np.testing.assert_allclose(scores, (X @ svm.coef_.T + svm.intercept_).squeeze())
    svm.save("svm.safetensors")
    model = fvsvm.load("svm.safetensors")
    assert model.classes == svm.classes_.tolist()
    np.testing.assert_allclose(model.predict_proba(X), chances)
    np.testing.assert_array_equal(model.predict(X), svm.predict(X))
    np.testing.assert_array_equal(chances.argsort(1), model.decision_function(X).argsort(1))
    np.testing.assert_allclose(chances.sum(1), 1)


@pytest.mark.parametrize("loss", ["ovr", "war"])
def test_probabilities_are_calibrated_on_new_samples(loss):
    x, y = blobs(6000)
    chances = quick(loss=loss).fit(x[:2000], y[:2000]).predict_proba(x[2000:])
    confidence, right = chances.max(1), chances.argmax(1) == y[2000:]
    for half in (confidence < np.median(confidence), confidence >= np.median(confidence)):
        assert confidence[half].mean() == pytest.approx(right[half].mean(), abs=0.05)


def test_several_labels():
    x, marks = several_labels()
    svm = quick().fit(x[:300], marks[:300])
    assert svm.score(x[300:], marks[300:]) > 0.95
    predicted, known = svm.predict(x[300:]), marks[300:] >= 0
    assert (predicted == marks[300:])[known].mean() > 0.9
    np.testing.assert_array_equal(svm.predict_proba(x[300:]) > 0.5, predicted)


def test_an_ignored_sample_does_not_move_its_class():
    x, marks = several_labels()
    moved = np.where(marks[:, :1] < 0, -x, x)
    svm = quick(eta=0.01, beta="all", fit_intercept=False, early_stopping=False)
    before, after = (svm.fit(each, marks).coef_ for each in (x, moved))
    np.testing.assert_array_equal(before[0], after[0])
    assert not np.allclose(before[1], after[1])


@pytest.mark.parametrize("loss", ["ovr", "mul", "rnk", "war"])
def test_partial_fit_learns_from_batches_that_lack_classes(loss):
    svm = quick(loss=loss)
    for start in range(0, 300, 2):
        svm.partial_fit(X[start : start + 2] + 5, Y[start : start + 2], classes=[0, 1, 2])
    assert svm.score(X + 5, Y) > 0.9


def test_partial_fit_goes_on_from_a_pickled_fit():
    svm = quick().fit(X, Y)
    later = pickle.loads(pickle.dumps(svm)).partial_fit(X[:30], 1 - Y[:30] % 2)
    assert later.selected_["eta"] <= svm.selected_["eta"] / svm.selected_["batch_size"]
    assert 0 < np.linalg.norm(later.coef_ - svm.coef_) < np.linalg.norm(svm.coef_)
