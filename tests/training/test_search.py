import dataclasses
import gc
import logging
import weakref

import numpy as np
import pytest
import torch
from sklearn.metrics import balanced_accuracy_score

from fvsvm.store.dataset import Splits
from fvsvm.svm.config import Candidate, JointSettings, OneVsRestSettings
from fvsvm.svm.linear_svm import LinearSvm
from fvsvm.training import folds as folds_module
from fvsvm.training import planner, spaces
from fvsvm.training.config import SgdSettings
from fvsvm.training.fit import fit
from fvsvm.training.pruning import Curve, Pruner, StoppingRule
from fvsvm.training.spaces import DenseSpace
from fvsvm.training.trial import Trial
from tests.problems import blobs, dataset, unencoded

X, Y = blobs(1600, 12, 40, signal=0.4)
TRAIN, VAL = np.split(np.arange(1600), [600])
FULL = {"dtype": "float64", "patience": 3, "min_epochs": 1, "precondition": "none"}


def run(x=X, train=TRAIN, val=VAL, loss="ovr", beta="auto", device="cpu", **settings):
    data = dataset(x, Y)
    return fit(
        Splits(data.take(train), None if val is None else data.take(val)),
        OneVsRestSettings(loss, beta) if loss == "ovr" else JointSettings(loss),
        SgdSettings(**FULL | settings),
        seed=0,
        device=torch.device(device),
    )


def val_guesses(fitted):
    blocks = [block.argmax(1).numpy(force=True) for block in fitted.val_scores()]
    return np.concatenate([[], *blocks])


def best(curve):
    return max(curve["metric"])


@pytest.mark.parametrize("loss", ["ovr", "mul", "rnk", "war"])
def test_the_best_candidate_wins_and_gives_the_same_model_alone(loss, device):
    found = run(loss=loss, weight_decay="auto", device=device)
    curves, selected = found.curves["search"], dict(found.selected)
    assert {curve["weight_decay"] > 0 for curve in curves} == {True, False}
    assert balanced_accuracy_score(Y[VAL], val_guesses(found)) == pytest.approx(
        max(map(best, curves))
    )
    epochs = selected.pop("epochs")
    alone = run(loss=loss, max_epochs=epochs, early_stopping=False, device=device, **selected)
    assert not alone.curves["search"]
    torch.testing.assert_close(alone[:2], found[:2])


def test_poor_candidates_are_dropped_early():
    curves = run(patience=30, average=False).curves["search"]
    dropped = [curve for curve in curves if curve["ended"] == "dropped"]
    assert min(len(curve["metric"]) for curve in dropped) < 10
    assert max(map(best, dropped)) < max(map(best, curves))


def test_the_grid_grows_until_the_winner_is_inside_it():
    # One huge dimension of noise sets the norm, so the others need steps far above the middle.
    x = np.c_[X, np.random.default_rng(1).normal(size=1600) * 0.3]
    x[::600, -1] = 300
    found = run(x, loss="mul", average=False, min_delta=0.01)
    etas = [curve["eta"] for curve in found.curves["search"]]
    assert max(etas[:4]) < found.selected["eta"] < max(etas)


@pytest.mark.parametrize("loss", ["ovr", "war"])
@pytest.mark.parametrize("scale", [0.01, 100])
@pytest.mark.parametrize("settings", [{"weight_decay": "auto"}, {"precondition": "auto"}])
def test_scaling_the_input_changes_nothing(scale, loss, settings):
    plain, scaled = (run(x, loss=loss, **settings) for x in (X, X * scale))
    torch.testing.assert_close((scaled.weight * scale, scaled.bias), plain[:2])
    assert scaled.calibration == pytest.approx(plain.calibration)


def test_a_small_memory_budget_runs_rounds_and_finds_the_same_model(monkeypatch):
    whole, sizes, start = run(), [], Trial.start
    monkeypatch.setattr(Trial, "start", lambda trial, c: sizes.append(len(c)) or start(trial, c))
    monkeypatch.setattr(
        spaces, "search_bytes", lambda _: 2 * 3 * 12 * 40 * 8
    )  # three copies of two
    torch.testing.assert_close(run()[:2], whole[:2])
    assert max(sizes) == 2 < len(sizes)


@pytest.mark.parametrize("val", [VAL, None])
def test_a_large_set_is_searched_on_a_subsample_and_trained_whole(val, monkeypatch, caplog):
    caplog.set_level(logging.INFO, "fvsvm")
    monkeypatch.setattr(folds_module, "SEARCH_SAMPLES", 200)
    monkeypatch.setattr(folds_module, "_SEARCH_PER_CLASS", 5)
    found = run(val=val)
    assert "Searching on 200 of the 600" in caplog.text
    selected = dict(found.selected)
    alone = run(val=None, max_epochs=selected.pop("epochs"), early_stopping=False, **selected)
    torch.testing.assert_close(alone.weight, found.weight)


@pytest.mark.parametrize(("val", "said"), [(None, "No"), (VAL[:9], "Too few")])
def test_a_missing_or_tiny_validation_set_is_replaced_by_folds(val, said, caplog):
    caplog.set_level(logging.INFO, "fvsvm")
    found = run(val=val)
    assert f"{said} validation samples: cross-validating on 5 folds" in caplog.text
    assert len(val_guesses(found)) == (0 if val is None else 9)
    scores = X[700:] @ found.weight.numpy().T + found.bias.numpy()
    assert (scores.argmax(1) == Y[700:]).mean() > np.mean(val_guesses(run()) == Y[VAL]) - 0.03


def test_folds_are_stratified_and_never_take_a_classs_only_sample():
    labels = np.repeat(np.arange(4), [1, 2, 10, 20])
    folds = folds_module.cross_validation(unencoded(labels), seed=0)
    assert sorted(np.concatenate([fold.val.ids for fold in folds])) == list(range(1, 33))
    for fold in folds:
        assert sorted([*fold.train.ids, *fold.val.ids]) == list(range(33))
        assert fold.train.labels.sizes().all()
        assert fold.val.labels.sizes()[2:].tolist() == [2, 4]


@pytest.mark.parametrize("seed", range(20))
def test_no_group_straddles_a_fold_and_every_class_trains_in_each(seed):
    random = np.random.default_rng(seed)
    groups = 7 * random.integers(12, size=90)
    labels = np.where(random.random(90) < 0.8, groups % 5, random.integers(9, size=90))
    folds = folds_module.cross_validation(
        dataclasses.replace(unencoded(labels), groups=groups), seed
    )
    assert len(folds) > 2
    for fold in folds:
        assert len(fold.train) + len(fold.val) == 90
        assert not np.isin(fold.val.groups, fold.train.groups).any()
        assert set(fold.train.labels.values) == set(labels)


def test_a_slow_candidate_is_judged_by_its_rivals_at_the_same_stage():
    pruner = Pruner(StoppingRule(max_epochs=999, patience=40), samples=10**6, head_start=0)
    pruner.curves = fast, slow, poor = [Curve(Candidate(eta)) for eta in (1.0, 0.25, 1.0)]
    for values in [(0.3, 0.2, 0.2), (0.6, 0.25, 0.25), (0.7, 0.28, 0.28), (0.8, 0.3, 0.3)]:
        for curve, value in zip(pruner.curves, values, strict=True):
            pruner.note(curve, value, None)
    for curve in pruner.curves:
        pruner.retire(curve)
    assert (fast.ended, slow.ended, poor.ended) == (None, None, "dropped")


@pytest.mark.parametrize(("patience", "passes"), [(5, 4), (40, 4), (500, 50)])
def test_a_longer_patience_gives_a_slow_starter_more_passes(patience, passes):
    pruner = Pruner(StoppingRule(max_epochs=999, patience=patience), samples=10**6, head_start=0)
    pruner.curves = ahead, behind = [Curve(Candidate(1.0)), Curve(Candidate(1.0))]
    while not behind.ended:
        pruner.note(ahead, 0.9, None)
        pruner.note(behind, 0.1, None)
        pruner.retire(behind)
    assert (behind.ended, len(behind.values)) == ("dropped", passes)


@pytest.mark.parametrize(("head_start", "leader"), [(0, 1), (0.5, 1), (1, 0)])
def test_a_rival_must_overcome_the_first_candidates_head_start(head_start, leader):
    pruner = Pruner(StoppingRule(max_epochs=999, patience=9), samples=100, head_start=head_start)
    pruner.curves = [Curve(Candidate(eta)) for eta in (1.0, 3.0)]
    for curve, value in zip(pruner.curves, (0.5, 0.54), strict=True):  # the standard error is 0.05
        pruner.note(curve, value, None)
    assert pruner.leader() is pruner.curves[leader]


def test_dropping_candidates_changes_the_block_size_but_not_the_steps(monkeypatch):
    monkeypatch.setattr(planner, "gram_fits", lambda *_: False)
    monkeypatch.setattr(DenseSpace, "rows_at_a_time", lambda _: 64)
    monkeypatch.setattr(LinearSvm, "block_size", lambda svm: 40 + len(svm.candidates))
    found = run().curves["search"]
    assert len({len(curve["metric"]) for curve in found}) > 2
    monkeypatch.setattr(LinearSvm, "block_size", lambda _: 48)
    assert found == run().curves["search"]


def test_a_round_frees_its_weights_without_the_cycle_collector(monkeypatch):
    made, alive, zero_weights = [], [], DenseSpace.zero_weights

    def watched(self, rows):
        alive.append(sum(each() is not None for each in made))
        made.append(weakref.ref(weights := zero_weights(self, rows)))
        return weights

    monkeypatch.setattr(DenseSpace, "zero_weights", watched)
    monkeypatch.setattr(spaces, "search_bytes", lambda _: 1)
    gc.disable()
    try:
        run(loss="mul", max_epochs=1)
    finally:
        gc.enable()
    assert len(alive) > 3
    assert not any(alive)
