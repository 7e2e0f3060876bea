"""Preconditioning, and the decay that the ranking losses get unasked."""

import numpy as np
import pytest
import torch
from sklearn.datasets import load_wine
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.metrics import balanced_accuracy_score
from sklearn.model_selection import cross_val_score

from fvsvm import SVMClassifier
from fvsvm.training import spaces
from fvsvm.training.preconditioner import WithinClassScatter, _sample
from fvsvm.training.trial import Trial
from tests.problems import blobs, dataset

X, Y = blobs(3000, 8, 40, signal=0.45)
RANDOM = np.random.default_rng(1)
UNITS = 10 ** RANDOM.uniform(-3, 3, 40)


def classifier(**settings):
    return SVMClassifier(**{"random_state": 0, "device": "cpu"} | settings)


def accuracy(model, x, y=Y, count=600):
    return model.fit(x[:count], y[:count]).score(x[count:], y[count:])


def with_nuisance(x):
    """Three directions of noise, thirty times as long as the others and along no axis."""
    random = np.random.default_rng(2)
    return x + random.normal(size=(len(x), 3)) @ random.normal(size=(3, x.shape[1])) * 0.6


SPOILED = {
    "a column of widths": np.c_[X, RANDOM.uniform(200, 4000, len(X))],
    "columns in unlike units": X * UNITS + 5 * UNITS,
    "a constant column": np.c_[X * UNITS, np.full(len(X), 1e7 / 3)].astype(np.float32),
    "a date": np.c_[X, np.full(len(X), 20240000.0)],
    "nuisance directions": with_nuisance(X),
}


@pytest.mark.parametrize("loss", [pytest.param("ovr", marks=pytest.mark.slow), "softmax"])
@pytest.mark.parametrize("name", SPOILED)
def test_unequal_scales_cost_little(name, loss):
    ideal = accuracy(LinearDiscriminantAnalysis(), SPOILED[name].astype(float))
    assert 0.7 < ideal < 0.97
    assert accuracy(classifier(loss=loss), SPOILED[name]) > ideal - 0.04


def test_long_vectors_are_standardised_only_if_their_scales_are_wild():
    x, y = blobs(400, 3, 4100, signal=0.12)
    plain, wild = classifier(max_epochs=9), classifier(max_epochs=9)
    clean = accuracy(plain, x, y, 150)
    assert accuracy(wild, np.c_[x, RANDOM.uniform(200, 4000, 400)], y, 150) > clean - 0.1 > 0.7
    assert [svm.selected_["precondition"] for svm in (plain, wild)] == ["whiten", "standardize"]


@pytest.mark.parametrize("precondition", ["auto", "standardize"])
def test_an_extreme_value_that_the_sample_misses_does_no_harm(precondition):
    x = RANDOM.normal(size=(9000, 10))
    y = (x[:, :3].sum(1) > 0).astype(int)
    x[np.setdiff1d(np.arange(8000), _sample(y[:8000], 3072))[0], 9] = 1e6
    assert accuracy(classifier(precondition=precondition), x, y, 8000) > 0.97


@pytest.mark.parametrize("copies", [0, 200])
def test_a_rare_class_is_found_whether_or_not_rows_repeat(copies):
    y = (np.arange(9000) % 33 == 0).astype(int)
    x = np.random.default_rng(0).normal(size=(9000, 10)) + 0.6 * y[:, None]
    rows = np.r_[:3000, :copies]
    guesses = classifier().fit(x[rows], y[rows]).predict(x[3000:])
    assert balanced_accuracy_score(y[3000:], guesses) > 0.74  # Bayes' rule gets 0.83


def test_unscaled_wine():
    assert cross_val_score(classifier(), *load_wine(return_X_y=True), cv=3).mean() > 0.95


def test_columns_of_faint_noise_are_not_blown_up():
    x = np.c_[X, RANDOM.normal(size=(len(X), 400)) * 1e-3]
    assert (
        accuracy(svm := classifier(), x) > 0.8 > accuracy(classifier(precondition="standardize"), x)
    )
    assert svm.selected_["precondition"] == "whiten"


def test_noise_that_is_alike_in_all_directions_is_hardly_whitened():
    spectrum = WithinClassScatter.of(dataset(*blobs(150, 5, 100))).spectrum("whiten")
    factors = spectrum.preconditioner().factors
    assert factors.max() < 1.3 * factors.min()  # the sample's own variances differ a hundredfold


@pytest.mark.parametrize("kind", ["whiten", "standardize"])
@pytest.mark.parametrize("dimension", [40, 400])
def test_the_map_keeps_the_unit_of_eta(kind, dimension):
    x, y = blobs(2000, 8, dimension)
    x = torch.tensor(with_nuisance(x))
    whitening = WithinClassScatter.of(dataset(x.numpy(), y)).spectrum(kind).preconditioner()
    assert (whitening.apply_(x.clone()).var(0).sum() / x.var(0).sum() - 1).abs() < 0.05


@pytest.mark.parametrize("given", [{"eta": 0.1}, {"weight_decay": 0.01}, {"fit_intercept": False}])
def test_given_settings_are_meant_for_the_vectors_as_they_are(given):
    svm = classifier(max_epochs=3, **given).fit(X[:99], Y[:99])
    assert svm.selected_["precondition"] == "none"


@pytest.mark.parametrize("kind", ["whiten", "standardize"])
def test_the_weights_are_those_of_plain_sgd_on_mapped_vectors(kind):
    x, settings = with_nuisance(X)[:300], {"eta": 0.05, "max_epochs": 3, "early_stopping": False}
    scales, v, factors = WithinClassScatter.of(dataset(x, Y[:300])).spectrum(kind).preconditioner()
    matrix = (scales[:, None] * (torch.eye(40) + v * (factors - 1) @ v.T)).numpy()
    settings |= {"beta": "all", "fit_intercept": False}
    settings["metric"] = "top1"  # or each one's own folds would shift its bias
    folded = classifier(precondition=kind, **settings).fit(x, Y[:300])
    plain = classifier(**settings).fit(x @ matrix, Y[:300])
    wanted = plain.decision_function(x @ matrix)
    np.testing.assert_allclose(folded.decision_function(x), wanted, atol=1e-8)


def test_vectors_that_are_not_held_give_the_same_model(monkeypatch):
    held = classifier().fit(X[:300] * UNITS, Y[:300])
    monkeypatch.setattr(spaces, "held_bytes", lambda _: 0)
    np.testing.assert_allclose(classifier().fit(X[:300] * UNITS, Y[:300]).coef_, held.coef_, 1e-6)


def test_no_validation_sample_shapes_its_own_preconditioner(monkeypatch):
    seen, of, begin = {}, WithinClassScatter.of, Trial.begin_epoch

    def watched(data, *more):
        spread = of(data, *more)
        seen[spread.spectrum("whiten").preconditioner().factors[0].item()] = data.ids
        return spread

    def checked(trial):
        for solver, fold in zip(trial.solvers, trial.folds, strict=True):
            ids = seen[solver.space.preconditioner.factors[0].item()]
            overlaps.extend([np.isin(fold.val.ids, ids).sum()] if fold.val else [])
        begin(trial)

    overlaps = []
    monkeypatch.setattr(WithinClassScatter, "of", watched)
    monkeypatch.setattr(Trial, "begin_epoch", checked)
    classifier(loss="ovr", precondition="whiten", max_epochs=1).fit(with_nuisance(X)[:300], Y[:300])
    assert len(overlaps) >= 5
    assert not any(overlaps)


def test_a_sample_of_very_many_classes_has_several_rows_of_each():
    classes = np.arange(40_000) % 4000
    assert set(np.bincount(classes[_sample(classes, 800)])) == {0, 8}


def test_partial_fit_goes_on_under_the_preconditioner_of_fit():
    x, svm = SPOILED["columns in unlike units"], classifier(loss="auto")
    svm.fit(x[:100], Y[:100])
    before = svm.score(x[2000:], Y[2000:])
    for rows in np.split(np.arange(100, 2000), 4):
        svm.partial_fit(x[rows], Y[rows]).set_params(weight_decay=1e-6)
    assert svm.score(x[2000:], Y[2000:]) > before + 0.04


@pytest.mark.parametrize(
    ("settings", "samples", "decays"),
    [
        ({"loss": "war"}, 32, True),
        ({"loss": "rnk"}, 32, True),
        ({"loss": "war", "weight_decay": 0}, 32, False),
        ({"loss": "war", "eta": 0.1}, 32, False),
        ({"loss": "war"}, 96, False),
        ({"loss": "mul"}, 32, False),
    ],
)
def test_ranking_on_few_samples_gets_weight_decay_unless_it_is_set(settings, samples, decays):
    svm = classifier(max_epochs=5, **settings).fit(X[:samples], Y[:samples], X[-99:], Y[-99:])
    assert (svm.selected_["weight_decay"] > 0) == decays
