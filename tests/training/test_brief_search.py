"""The search of a large set, on small ones that count as large."""

import logging
import math

import numpy as np
import pytest
import torch

from fvsvm.runtime.checkpoints import Checkpoints
from fvsvm.runtime.logging import logging_to_stderr
from fvsvm.store.dataset import Splits
from fvsvm.svm.config import Candidate, JointSettings, OneVsRestSettings
from fvsvm.svm.losses import ClassCounts, OneVsRest
from fvsvm.training import fit, folds, plan, planner, runner
from fvsvm.training import trial as trial_module
from fvsvm.training.config import SgdSettings
from fvsvm.training.pruning import Curve, Pruner, StoppingRule
from fvsvm.training.trial import Trial
from tests.problems import blobs, dataset

X, Y = blobs(6000, 20, 200, signal=0.2)
DATA = dataset(X, Y)
TRAIN, VAL = DATA.take(slice(1000)), DATA.take(slice(1000, 2000))


@pytest.fixture
def large(monkeypatch):
    monkeypatch.setattr(plan, "_LARGE_SAMPLES", 500)
    monkeypatch.setattr(plan, "_EXPENSIVE", 0)


def run(loss="ovr", val=VAL, checkpoints=None, **settings):
    return fit.fit(
        Splits(TRAIN, val, TRAIN.concat(val)) if val else Splits(TRAIN.concat(VAL)),
        OneVsRestSettings(loss) if loss == "ovr" else JointSettings(loss),
        SgdSettings(precondition="none", **settings),
        seed=0,
        device=torch.device("cpu"),
        checkpoints=Checkpoints(checkpoints),
    )


def accuracy(fitted):
    scores = X[2000:] @ fitted.weight.numpy().T + fitted.bias.numpy()
    return (scores.argmax(1) == Y[2000:]).mean()


def passes(fitted):
    return sum(len(curve["metric"]) for curve in fitted.curves["search"])


@pytest.mark.parametrize(("loss", "val"), [("ovr", VAL), ("ovr", None), ("mul", VAL), ("war", VAL)])
def test_it_is_about_as_accurate_in_fewer_passes(loss, val, request):
    full = run(loss, val)
    request.getfixturevalue("large")
    brief = run(loss, val)
    assert passes(brief) < 0.7 * passes(full)
    assert accuracy(brief) > accuracy(full) - 0.015


@pytest.mark.parametrize(
    ("classes", "each", "beta"),
    [
        (200, 400, 32),
        (1000, 1200, 64),
        (10_184, 450, 256),
        (1623, 12, math.inf),
        (10, 9000, math.inf),
    ],
)
def test_beta_is_the_papers_unless_classes_are_few_or_small(classes, each, beta):
    positives = torch.full((classes,), float(each))
    task = ClassCounts(classes * each, positives, classes * each - positives)
    assert OneVsRest.axes(OneVsRestSettings("ovr"), task)["beta"].brief == beta


def test_a_winner_that_trails_at_first_stays_and_its_rival_is_dropped():
    pruner = Pruner(StoppingRule(max_epochs=99, patience=3), samples=5000, is_brief=True)
    pruner.curves = slow, fast = [Curve(Candidate(0.48)), Curve(Candidate(1.5))]
    # Top-1 on Tiny ImageNet's validation part.
    for values in [(0.218, 0.243), (0.245, 0.268), (0.26, 0.27), (0.273, 0.27)]:
        assert not slow.ended
        assert not fast.ended
        for curve, value in zip(pruner.curves, values, strict=True):
            pruner.note(curve, value)
        for curve in pruner.curves:
            pruner.retire(curve)
    assert (slow.ended, fast.ended) == (None, "dropped")


@pytest.mark.usefixtures("large")
def test_the_refit_goes_on_from_the_winner_and_resumes(monkeypatch, tmp_path):
    monkeypatch.setattr(planner, "gram_fits", lambda *_: False)
    monkeypatch.setattr(runner, "SHORT", 0)
    starts, begin = [], Trial.begin_epoch

    def watched(trial):
        if not trial.validates:
            starts.append(trial.solvers[0].svm.weights.matrix.norm().item())
            if len(starts) == stop:
                raise KeyboardInterrupt
        begin(trial)

    monkeypatch.setattr(Trial, "begin_epoch", watched)
    stop, settings = 0, {"min_epochs": 9, "val": VAL.take(slice(300))}
    whole = run(**settings)
    assert starts[0] > 0
    assert len(starts) < whole.selected["epochs"]
    stop = len(starts) + 2
    with pytest.raises(KeyboardInterrupt):
        run(checkpoints=tmp_path, **settings)
    assert torch.equal(run(checkpoints=tmp_path, **settings).weight, whole.weight)


@pytest.mark.usefixtures("large")
def test_a_sample_of_the_validation_set_judges_and_all_of_it_is_reported(monkeypatch):
    monkeypatch.setattr(folds, "_LARGE_VALIDATION", 100)
    fitted = run()
    assert len(fitted.validation.data) == 100
    assert sum(map(len, fitted.val_scores())) == len(VAL)


@pytest.mark.usefixtures("large")
def test_a_thinned_search_hands_its_weights_on(monkeypatch, caplog):
    caplog.set_level(logging.INFO, "fvsvm")
    whole = run()
    monkeypatch.setattr(folds, "SEARCH_SAMPLES", 400)
    monkeypatch.setattr(folds, "_SEARCH_PER_CLASS", 5)
    thinned = run()
    assert accuracy(thinned) > accuracy(whole) - 0.03
    search, final = thinned.curves["search"][thinned.curves["winner"]], thinned.curves["final"]
    assert thinned.selected["epochs"] == final["epochs"] + math.ceil(search["epochs"] * 0.4)
    assert "Searching on 400 of the 1,000" in caplog.text


@pytest.mark.parametrize("is_large", [False, True])
def test_no_bar_counts_toward_passes_that_are_not_made(is_large, monkeypatch, request):
    if is_large:
        request.getfixturevalue("large")
    promised, made, expect, end = (
        [],
        [],
        trial_module._EpochBar.expect,
        trial_module._EpochBar.close,
    )

    def ended(bar):
        made.append((max(promised), round(bar._bar.n)))
        promised.clear()
        end(bar)

    monkeypatch.setattr(
        trial_module._EpochBar, "expect", lambda p, n, *m: promised.append(n) or expect(p, n, *m)
    )
    monkeypatch.setattr(trial_module._EpochBar, "close", ended)
    with logging_to_stderr():
        run("mul")
    totals, counts = np.transpose(made)
    assert (totals == counts).all()
