"""What an update learns, on vectors."""

from pathlib import Path

import numpy as np
import pytest
import torch
from lightning.pytorch import Callback

import fvsvm
from fvsvm.runtime.clock import Deadline
from fvsvm.store.vectors import VectorSet
from fvsvm.training import lightning
from fvsvm.training.solver import Solver
from fvsvm.training.trial import Trial
from tests.conftest import run
from tests.pipeline.failures.test_resume import Fuse, until_done
from tests.pipeline.updating.runs import changes, on_vectors, results, rows_of, save, update
from tests.problems import blobs, several_labels, specimens

pytestmark = pytest.mark.slow

FIXED = "sgd.eta=0.1", "sgd.max_epochs=12"


def accuracy(folder, x, y):
    return (fvsvm.load(folder).predict(x) == y).mean()


@pytest.mark.parametrize(
    ("dimension", "settings"),
    [
        (60, "loss=ovr"),
        (60, "loss=softmax sgd.refit=false"),
        (60, "loss=mul compression=sq8 sgd.precondition=none"),
        (1500, "loss=war sgd.precondition=none"),  # in Gram space
        (60, "loss=mul data.val_fraction=0"),
    ],
)
def test_twice_the_samples_and_a_new_class_give_a_fresh_runs_accuracy(dimension, settings):
    x, y = blobs(6000, dimension=dimension, signal=(2.4 if dimension < 99 else 4) / dimension**0.5)
    early = np.flatnonzero(y[:600] < 4)
    chosen = on_vectors("old", x[early], y[early], *settings.split(), *FIXED[1:])["overrides"]
    on_vectors("fresh", x[:1200], y[:1200], *settings.split(), *chosen.split())
    assert changes(update("old", "new")) == {"new": 720, "new_classes": ["4"]}
    x, y = x[1200:], y[1200:]
    assert accuracy("new", x, y) > accuracy("fresh", x, y) - 0.02 > accuracy("old", x, y)
    assert accuracy("new", x[y == 4], 4) > accuracy("fresh", x[y == 4], 4) - 0.08
    chances = fvsvm.load("new").predict_proba(x).max(1)
    assert chances.mean() == pytest.approx(accuracy("new", x, y), abs=0.06)


def test_corrected_labels_are_learned_and_the_movement_is_counted():
    x, y = blobs(600, signal=0.6)
    wrong = np.where(y == 0, 1, np.where(y == 1, 0, y))
    on_vectors("old", x, wrong, *FIXED)
    save(x, y)
    found = update("old", "new")
    assert changes(found) == {"relabelled": 240}
    then, now = ([r for r in rows_of(each) if r["split"] == "test"] for each in ("old", "new"))
    was_right = np.array([a["predicted"] == b["label"] for a, b in zip(then, now, strict=True)])
    is_right = np.array([row["predicted"] == row["label"] for row in now])
    assert found["update"]["common"] == {
        "split": "test",
        "samples": 120,
        "metric": "top1",
        "before": was_right.mean(),
        "after": is_right.mean(),
        "gained": (is_right & ~was_right).sum(),
        "lost": (was_right & ~is_right).sum(),
    }
    assert was_right.mean() < 0.65 < 0.95 < is_right.mean()


def test_validation_samples_stay_unseen():
    x, y = blobs(500, dimension=400, signal=0)
    on_vectors("0", x[:400], y[:400], *FIXED)
    for number in (1, 2):
        save(x[: 400 + 10 * number], y[: 400 + 10 * number])
        assert update(number - 1, str(number))["val"]["top1"] < 0.4
    Path("2/update.safetensors").unlink()
    assert update(2, "3")["val"]["top1"] < 0.4


def test_a_new_sample_of_a_group_joins_it():
    x, y, groups = specimens(100, signal=0.5)
    early = np.flatnonzero((np.arange(len(x)) % 5 > 0) & (groups < 70))
    on_vectors("old", x[early], y[early], *FIXED, groups=groups[early])
    save(x, y, groups=groups)
    assert sum(update("old", "new")["groups"].values()) == 100


def test_groups_that_come_one_at_a_time_fill_every_split():
    x, y, groups = specimens(20, shots=12, signal=0.5)
    y = np.arange(len(x)) % 3
    on_vectors("10", x[:120], y[:120], *FIXED, "sgd.early_stopping=false", groups=groups[:120])
    for count in range(11, 16):
        save(x[: 12 * count], y[: 12 * count], groups=groups[: 12 * count])
        found = update(count - 1, str(count))
    assert found["groups"] == {"train": 10, "val": 2, "test": 3}


def test_without_a_state_rows_must_stay_in_place():
    x, y = blobs(400)
    on_vectors("old", x[50:], y[50:], *FIXED)
    Path("old/update.safetensors").unlink()
    save(x, y)
    assert "have moved, changed or gone" in run("train", "update=old").err
    save(np.roll(x, -50, 0), np.roll(y, -50))
    assert changes(update("old", "new")) == {"new": 50}


def test_folds_are_trained_again():
    x, y = blobs(300, dimension=400, signal=0)
    old = on_vectors("old", x[:280], y[:280], "data.folds=3", *FIXED)
    save(x, y)
    found = update("old", "new")
    assert (found["samples"]["cv"], found["update"]["common"]["samples"]) == (300, 280)
    assert found["cv"]["top1"] < 0.35
    assert found["update"]["common"]["before"] == pytest.approx(old["cv"]["top1"])


def test_several_labels_are_compared_by_map():
    x, y = several_labels(900)
    old = on_vectors("old", x[:600], y[:600], *FIXED)
    save(x, y)
    found = update("old", "new")
    assert found["update"]["common"]["before"] == pytest.approx(old["test"]["map"])
    assert min(found["update"]["common"]["after"], found["test"]["map"]) > 0.95
    save(x, y.clip(0))
    assert changes(update("new", "newer")) == {"relabelled": (y < 0).any(1).sum()}


def test_an_update_that_is_cut_short_goes_on_to_the_same_model(monkeypatch):
    x, y = blobs(600)
    on_vectors("old", x[:300], y[:300], *FIXED)
    save(x, y)
    epochs = Fuse(monkeypatch, Trial, "end_epoch")
    update("old", "whole")
    whole, epochs.calls, epochs.every = epochs.calls, 0, 4
    _, cuts = until_done(lambda: update("old", "cut", "checkpoint_share=1"))
    assert (epochs.calls, cuts > 0) == (whole, True)
    assert torch.equal(*(fvsvm.load(each).channels[0].weight for each in ("whole", "cut")))


@pytest.mark.parametrize("setting", ["data.val_fraction=0", "data.val_fraction=0.2"])
def test_a_deadline_that_cuts_an_update_does_not_lose_the_model(setting, monkeypatch):
    x, y = blobs(9000, 30, signal=0.3)
    on_vectors("old", x[:2970], y[:2970], "sgd.eta=0.001", "sgd.max_epochs=20", setting)
    save(x[:3000], y[:3000])
    with monkeypatch.context() as patch:
        patch.setattr(Deadline, "has_passed", lambda deadline: deadline.is_set)
        assert update("old", "cut", "time_budget=100")["cut_short"]
    update("cut", "next")
    old, cut, following = (accuracy(each, x[3000:], y[3000:]) for each in ("old", "cut", "next"))
    assert min(cut, following) > old - 0.01


class StopAtOnce(Callback):
    def on_train_epoch_end(self, trainer, module):
        trainer.should_stop = True


def test_an_update_that_a_callback_stopped_does_not_pass_for_fully_trained():
    x, y = blobs(600)
    on_vectors("old", x[:400], y[:400], *FIXED, "data.val_fraction=0")
    save(x[10:], y[10:])  # after a removal, it trains from zero
    stop = "+callbacks.stop._target_=tests.pipeline.updating.test_learning.StopAtOnce"
    assert "stopped" in [each["kind"] for each in update("old", "stopped", stop)["warnings"]]
    update("stopped", "next")
    update("old", "whole")
    weights = [fvsvm.load(each).channels[0].weight for each in ("next", "whole")]
    torch.testing.assert_close(*weights)


# The model takes one round, and another to calibrate it once over a tenth of the samples are new.
@pytest.mark.parametrize(("new", "for_model"), [(20, 1), (60, 2)])
def test_an_update_trains_each_fold_once_and_not_in_lightnings_loop(new, for_model, monkeypatch):
    x, y = blobs(300)
    on_vectors("old", x[:-new], y[:-new], "data.folds=3", *FIXED)
    save(x, y)
    rounds, loops = Fuse(monkeypatch, Trial, "start"), Fuse(monkeypatch, lightning, "run_round")
    update("old", "new")
    assert (rounds.calls, loops.calls) == (for_model + 3, 0)


def test_updates_of_two_runs_fuse():
    x, y = blobs(600, signal=0.6)
    for name, loss in (("a", "ovr"), ("b", "mul")):
        on_vectors(name, x[:400], y[:400], f"loss={loss}", "sgd.refit=false", *FIXED)
    save(x, y)
    alone = update("a", "a2"), update("b", "b2")
    given = "models=[a2,b2]", "data=vectors", "data.root=set.npz", "cache_dir=cache"
    found = results("both", *given, command="fuse")
    assert found["samples"]["test"] <= alone[0]["samples"]["test"]
    assert found["test"]["top1"] > 0.9


def test_in_gram_space_an_update_gives_the_model_of_a_fresh_fit():
    x, y = blobs(260, dimension=5000, signal=0.1)

    def give(count):
        parts = {"train": slice(100, count), "val": slice(60), "test": slice(60, 100)}
        arrays = {f"{k}_{s}": v[cut] for s, cut in parts.items() for k, v in (("x", x), ("y", y))}
        np.savez("set.npz", **arrays)

    given = "data=vectors", "data.root=set.npz", "cache_dir=cache"
    give(220)
    chosen = results("old", *given, *FIXED)["overrides"].split()
    give(260)
    assert "Gram matrix" in update("old", "new", "cache_dir=empty")["said"]
    results("fresh", *given, *chosen)
    weights = [fvsvm.load(each).channels[0].weight for each in ("new", "fresh")]
    torch.testing.assert_close(*weights)


def test_the_gram_matrix_is_extended_to_what_an_empty_cache_gives(monkeypatch):
    x, y = blobs(200, dimension=5000, signal=0.1)
    on_vectors("old", x[10:170] + 0.1, y[10:170], *FIXED)
    save(np.delete(x, 50, 0) + 0.1, np.delete(y, 50))
    whole = Fuse(monkeypatch, VectorSet, "gram")
    update("old", "new")
    assert whole.calls == 0
    update("old", "slow", "cache_dir=empty")
    scores = [fvsvm.load(each).decision_function(x + 0.1) for each in ("new", "slow")]
    np.testing.assert_allclose(*scores, atol=1e-3)


def test_among_the_vectors_an_update_replays_few_of_the_old_samples(monkeypatch):
    x, y = blobs(3000)
    on_vectors("old", x[:2970], y[:2970], *FIXED, "sgd.early_stopping=false")
    save(x, y)
    visits, step = [], Solver.step
    monkeypatch.setattr(Solver, "step", lambda s, b: visits.append(b.visits) or step(s, b))
    update("old", "new")
    assert 0 < sum(each.stop - each.start for each in visits) < 2 * 2400  # of 12 passes, twice


@pytest.mark.parametrize("side", ["train", "test"])
def test_a_leak_that_comes_with_new_samples_is_noticed(side):
    x, y = blobs(1400, dimension=100, signal=0.1)
    parts = {"x_train": x[:1000], "y_train": y[:1000], "x_test": x[1000:], "y_test": y[1000:]}
    np.savez("set.npz", **parts)
    results("old", "data=vectors", "data.root=set.npz", "cache_dir=cache", *FIXED)
    assert not update("old", "same")["warnings"]
    copied = slice(1000, 1060) if side == "train" else slice(60)
    for name, values in (("x", x[copied] + 1e-3), ("y", y[copied])):
        parts[f"{name}_{side}"] = np.r_[parts[f"{name}_{side}"], values]
    np.savez("set.npz", **parts)
    (warning,) = update("old", "new")["warnings"]
    assert warning["message"].startswith("60 of the ")
