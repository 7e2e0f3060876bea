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
from fvsvm.training.config import SgdSettings
from fvsvm.training.fit import fit
from fvsvm.training.spaces import Space
from fvsvm.training.stopping import Curve, Pruner, StoppingRule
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
    assert min(len(curve["metric"]) for curve in dropped) == 15
    assert max(map(best, dropped)) < max(map(best, curves))


@pytest.mark.parametrize("loss", ["ovr", "war"])
@pytest.mark.parametrize("scale", [0.01, 100])
@pytest.mark.parametrize("settings", [{"weight_decay": "auto"}, {"precondition": "auto"}])
def test_scaling_the_input_changes_nothing(scale, loss, settings):
    plain, scaled = (run(x, loss=loss, **settings) for x in (X, X * scale))
    torch.testing.assert_close((scaled.weight * scale, scaled.bias), plain[:2])
    assert scaled.calibration == pytest.approx(plain.calibration)


def test_a_sample_of_a_large_validation_set_judges_and_all_of_it_is_reported(monkeypatch):
    monkeypatch.setattr(folds_module, "_JUDGES", (100, 100))
    fitted = run()
    assert 100 <= len(fitted.validation.data) <= 100 + 12
    assert len(val_guesses(fitted)) == len(VAL)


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


def race_of(*curves, samples=10**6, patience=2, **rule):
    """Run a race on given curves. The first is the best guess."""
    race = Pruner(StoppingRule(max_epochs=999, patience=patience, **rule), samples)
    race.curves = [Curve(Candidate(1.0)) for _ in curves]
    for values in zip(*curves, strict=True):
        running = [pair for pair in zip(race.curves, values, strict=True) if not pair[0].ended]
        for curve, value in running:
            race.note(curve, value)
        for curve, _ in running:
            race.retire(curve)
    return race


def test_a_candidate_stays_while_its_pace_could_bring_it_to_the_lead():
    race = race_of([0.4, 0.5, 0.53, 0.54], [0.2, 0.4, 0.48, 0.52], [0.35, 0.4, 0.6, 0.7])
    assert [(each.ended, len(each.values)) for each in race.curves] == [
        (None, 4),
        (None, 4),
        ("dropped", 2),
    ]


@pytest.mark.parametrize(("patience", "passes"), [(3, 2), (40, 20)])
def test_a_longer_patience_gives_a_slow_starter_more_passes(patience, passes):
    behind = race_of([0.9] * 30, [0.1] * 30, patience=patience).curves[1]
    assert (behind.ended, len(behind.values)) == ("dropped", passes)


@pytest.mark.parametrize(
    ("samples", "value", "leader"), [(100, 0.52, 0), (100, 0.53, 1), (1000, 0.501, 1)]
)
def test_among_few_samples_a_rival_must_lead_by_half_a_standard_error(samples, value, leader):
    race = race_of([0.5], [value], samples=samples)
    assert race.leader() is race.curves[leader]


@pytest.mark.parametrize(("accuracy", "ended"), [(0.3, "patience"), (0.95, None)])
def test_a_gain_counts_by_its_share_of_the_errors_that_were_left(accuracy, ended):
    race = race_of([accuracy, accuracy + 0.002], patience=1, min_share=0.005)
    assert (race.curves[0].ended, race.curves[0].best_epoch) == (ended, 2)


def test_dropping_candidates_changes_the_block_size_but_not_the_steps(monkeypatch):
    monkeypatch.setattr(Space, "rows_at_a_time", lambda _: 64)
    monkeypatch.setattr(LinearSvm, "block_size", lambda svm: 40 + len(svm.candidates))
    found = run(batch_size=1).curves["search"]
    assert len({len(curve["metric"]) for curve in found}) > 2
    monkeypatch.setattr(LinearSvm, "block_size", lambda _: 48)
    assert found == run(batch_size=1).curves["search"]


def test_a_round_frees_its_weights_without_the_cycle_collector(monkeypatch):
    made, alive, zero_weights = [], [], Space.zero_weights

    def watched(self, rows):
        alive.append(sum(each() is not None for each in made))
        made.append(weakref.ref(weights := zero_weights(self, rows)))
        return weights

    monkeypatch.setattr(Space, "zero_weights", watched)
    gc.disable()
    try:
        run(val=None, loss="mul", max_epochs=1)
    finally:
        gc.enable()
    assert alive == [0, 1, 2, 3, 4, 0]  # five folds, and the final weights
