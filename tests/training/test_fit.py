import os
import signal
from dataclasses import replace

import numpy as np
import pytest
import torch
from lightning.pytorch import Callback
from lightning.pytorch.callbacks import EarlyStopping

from fvsvm.runtime.clock import Deadline
from fvsvm.store.dataset import Splits
from fvsvm.svm.config import JointSettings, OneVsRestSettings
from fvsvm.training import fit, plan
from fvsvm.training.config import Observers, SgdSettings
from tests.problems import blobs, dataset

X, Y = blobs()
BOTH = dataset(X, Y)
TRAIN, VAL = BOTH.take(slice(250)), BOTH.take(slice(250, None))


class Curve(Callback):
    def __init__(self, key="val/top1"):
        self.key, self.values = key, []

    def on_validation_end(self, trainer, module):
        self.values.append(trainer.callback_metrics[self.key].item())


def run(*parts, loss="ovr", beta=2.0, seed=0, device="cpu", callbacks=(), costs=None, **settings):
    defaults = {"eta": 0.3, "dtype": "float64", "metric": "top1", "patience": 4, "min_epochs": 1}
    parts = [part.with_labels(replace(part.labels, costs=costs)) for part in parts]
    return fit.fit(
        Splits(*parts),
        OneVsRestSettings(loss, beta) if loss == "ovr" else JointSettings(loss),
        SgdSettings(**defaults | {"average": False} | settings),
        seed=seed,
        device=torch.device(device),
        observers=Observers(callbacks) if callbacks else None,
        with_objective=True,
    )


def scores(fitted, x):
    return x @ fitted.weight.numpy(force=True).T + fitted.bias.numpy(force=True)


def val_guesses(fitted):
    return torch.cat(list(fitted.val_scores())).argmax(1).numpy(force=True)


def test_training_stops_when_patience_runs_out_and_restores_the_best_pass(device):
    curve = Curve()
    fitted = run(TRAIN, VAL, callbacks=[curve], device=device)
    assert len(curve.values) == np.argmax(curve.values) + 1 + 4
    assert curve.values[fitted.selected["epochs"] - 1] == max(curve.values) > curve.values[-1]
    predicted = scores(fitted, X[250:]).argmax(1)
    assert (predicted == Y[250:]).mean() == pytest.approx(max(curve.values))
    np.testing.assert_array_equal(val_guesses(fitted), predicted)


@pytest.mark.parametrize("metric", ["top1", "top5_per_class", "map", "map_11_point"])
def test_a_gain_under_min_delta_does_not_count(metric):
    curve = Curve(f"val/{metric}")
    fitted = run(TRAIN, VAL, callbacks=[curve], min_delta=0.9, patience=2, metric=metric)
    assert len(curve.values) == 3
    assert fitted.curves["final"]["metric"] == pytest.approx(curve.values)


def test_few_validation_samples_cannot_choose_a_pass_before_the_patience():
    curve = Curve()
    fitted = run(TRAIN, VAL, callbacks=[curve], min_epochs="auto", patience=25, seed=1)
    late = curve.values[24:]
    assert len(late) == np.argmax(late) + 1 + 25
    assert curve.values[fitted.selected["epochs"] - 1] == max(late) < max(curve.values)


@pytest.mark.parametrize(
    "settings", [{}, {"min_delta": 0.01}, {"min_epochs": 9}, {"max_epochs": 2}]
)
def test_lightning_and_the_plain_loop_stop_alike_with_the_same_weights(settings):
    class Reason(Callback):
        def on_train_end(self, trainer, module):
            self.stopped_by = type(trainer.early_stopping_callback), trainer.should_stop

    watched, plain = (
        run(TRAIN, VAL, callbacks=[reason := Reason()], **settings),
        run(TRAIN, VAL, **settings),
    )
    assert reason.stopped_by == (EarlyStopping, True)
    assert watched.curves == plain.curves
    assert torch.equal(watched.weight, plain.weight)


def test_a_samples_weight_is_how_often_it_is_drawn():
    wrong = TRAIN.with_labels(replace(TRAIN.labels, values=(TRAIN.labels.values + 1) % 5))
    options = {"loss": "mul", "eta": 0.05, "early_stopping": False, "max_epochs": 4}
    shares = []
    for pair in ((1, 0.02), (0.02, 1)):
        both = replace(TRAIN.concat(wrong), weights=np.repeat(pair, 250))
        guesses = scores(run(both, **options), X[:250]).argmax(1)
        shares.append([np.mean(guesses == data.labels.values) for data in (TRAIN, wrong)])
    assert min(shares[0][0], shares[1][1]) > 0.7


def test_the_refit_trains_on_both_parts_for_the_chosen_passes():
    curve = Curve()
    fitted = run(TRAIN, VAL, BOTH, callbacks=[curve])
    epochs = fitted.selected["epochs"]
    assert curve.values[epochs - 1] == max(curve.values)
    plain = run(BOTH, max_epochs=epochs, early_stopping=False)
    torch.testing.assert_close(fitted.weight, plain.weight)
    refitted = (scores(fitted, X[250:]).argmax(1) == Y[250:]).mean()
    assert (val_guesses(fitted) == Y[250:]).mean() == pytest.approx(max(curve.values))
    assert refitted > max(curve.values) + 0.1  # which is why the metrics come from before it


def test_the_logged_objective_is_equation_1():
    curve = Curve("train/objective")
    options = {"weight_decay": 0.02, "early_stopping": False, "max_epochs": 3}
    fitted = run(TRAIN, VAL, beta="all", callbacks=[curve], **options)
    hinges = (1 - (2 * np.eye(5)[Y[:250]] - 1) * scores(fitted, X[:250])).clip(0)
    expected = 0.01 * fitted.weight.square().sum().item() + hinges.sum(1).mean()
    assert curve.values[-1] == pytest.approx(expected)


@pytest.mark.parametrize("batch_size", [1, 32])
@pytest.mark.parametrize("loss", ["ovr", "mul", "rnk", "war"])
def test_gram_space_gives_the_dense_model(loss, batch_size, monkeypatch, device):
    fits, data = [], dataset(*blobs(dimension=500))
    parts = data.take(slice(250)), data.take(slice(250, None)), data
    for short in (500, 0):
        monkeypatch.setattr(plan, "SHORT", short)
        options = {"loss": loss, "batch_size": batch_size, "max_epochs": 3, "device": device}
        fits.append(run(*parts, weight_decay=0.01, average=True, **options))
    assert [each.basis is None for each in fits] == [True, False]
    torch.testing.assert_close(fits[0][:2], fits[1][:2], rtol=0, atol=1e-10)
    torch.testing.assert_close(*(each.tuned.plain() for each in fits), rtol=0, atol=1e-10)


def test_a_gram_matrix_that_would_take_the_whole_budget_is_not_made(monkeypatch):
    monkeypatch.setattr(fit, "gram_seconds", lambda *_: 100)
    given = Splits(dataset(*blobs(20, 2, 4100))), JointSettings("mul"), SgdSettings(max_epochs=2)
    where = {"seed": 0, "device": torch.device("cpu")}
    fits = [fit.fit(*given, **where, deadline=Deadline.after(each)) for each in (100, 900)]
    assert [each.basis is None for each in fits] == [True, False]


def test_a_hierarchy_widens_the_margins_of_the_joint_losses_alone():
    def weights(loss, costs, eta):
        return run(TRAIN, VAL, loss=loss, costs=costs, eta=eta, max_epochs=3).weight

    double = 2 - 2 * np.eye(5, dtype=np.uint8)
    torch.testing.assert_close(weights("mul", double, 0.6), 2 * weights("mul", None, 0.3))
    torch.testing.assert_close(weights("ovr", double, 0.3), weights("ovr", None, 0.3))


@pytest.mark.parametrize("loss", ["mul", "rnk", "war"])
def test_rebalancing_lifts_the_rare_classes(loss):
    skewed = TRAIN.take((TRAIN.labels.values == 0) | (TRAIN.ids < 25))
    options = {"loss": loss, "eta": 0.02, "early_stopping": False, "max_epochs": 3, "center": False}
    natural, balanced = (
        (scores(run(skewed, class_weight=weight, **options), X[250:]).argmax(1) == 0).mean()
        for weight in (None, "balanced")
    )
    assert balanced < 0.4 < natural


def test_the_seed_and_replacement_decide_the_weights():
    first, again, *others = (
        run(TRAIN, VAL, max_epochs=2, **options).weight
        for options in ({"seed": 1}, {"seed": 1}, {"seed": 2}, {"seed": 1, "replacement": True})
    )
    assert torch.equal(first, again)
    assert not any(torch.allclose(first, other) for other in others)


@pytest.mark.parametrize(
    ("number", "ending"), [(signal.SIGTERM, SystemExit(143)), (signal.SIGINT, KeyboardInterrupt())]
)
def test_a_signal_is_no_success(number, ending):
    class Send(Callback):
        def on_train_epoch_start(self, trainer, module):
            os.kill(os.getpid(), number)

    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(type(ending)) as stop:
        run(TRAIN, VAL, callbacks=[Send()])
    assert stop.value.args == ending.args
    assert signal.signal(signal.SIGINT, handler) is signal.default_int_handler
