"""``time_budget``, on a clock that only work moves."""

import contextlib
import json
import re
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from fvsvm import FvsvmError, ImageClassifier, SVMClassifier
from fvsvm.cli import app
from fvsvm.features.encoder import Encoder
from fvsvm.features.tiling import Pool
from fvsvm.model import tiles
from fvsvm.pipeline import scoring
from fvsvm.runtime import clock as clock_module
from fvsvm.runtime.clock import Deadline, OverBudgetError
from fvsvm.svm import linear_svm
from fvsvm.training.solver import Solver
from tests.conftest import run_training, train
from tests.problems import blobs

X, Y = blobs(3000, 10, 60, signal=0.4)
STEP = Solver.step


@pytest.fixture
def clock(monkeypatch):
    """A block of SGD takes a second, and a photo ``photo`` seconds."""
    state, step, code = SimpleNamespace(now=1.0, photo=0.0), Solver.step, Encoder.code

    def wait(seconds):
        state.now += seconds

    for module in (clock_module, scoring, app):
        monkeypatch.setattr(module, "time", SimpleNamespace(perf_counter=lambda: state.now))
    monkeypatch.setattr(Solver, "step", lambda s, block: wait(1) or step(s, block))
    monkeypatch.setattr(Encoder, "code", lambda e, b: wait(state.photo * len(b.mask)) or code(e, b))
    return state


def fit(clock, *val, **settings):
    start, svm = clock.now, SVMClassifier(random_state=0, precondition="none", **settings)
    svm.fit(X[:1000], Y[:1000], *val)
    return svm, clock.now - start


@pytest.mark.slow
@pytest.mark.parametrize("val", [(), (X[1000:2000], Y[1000:2000]), (X[1000:1020], Y[1000:1020])])
@pytest.mark.parametrize("share", [0.1, 0.5, 0.98])
def test_a_fit_ends_on_time_with_a_good_model_and_says_what_it_cut(
    share, val, clock, caplog, monkeypatch
):
    monkeypatch.setattr(linear_svm, "_SMALL_BATCH", 0)  # many blocks a pass, as in a large fit
    whole, seconds = fit(clock, *val, refit=True)
    assert "time_budget" not in caplog.text
    cut, taken = fit(clock, *val, refit=True, time_budget=share * seconds)
    assert 0.8 * share * seconds - 1 <= taken <= 1.15 * share * seconds
    assert "To keep to time_budget" in caplog.text
    assert cut.score(X[2000:], Y[2000:]) > whole.score(X[2000:], Y[2000:]) - 0.03


@pytest.mark.slow
def test_a_budget_that_suffices_changes_nothing(clock, caplog):
    whole, seconds = fit(clock)
    np.testing.assert_array_equal(fit(clock, time_budget=seconds + 5)[0].coef_, whole.coef_)
    assert "time_budget" not in caplog.text


def test_explicit_settings_stop_where_the_time_ends(clock, caplog):
    explicit = {"eta": 0.1, "beta": "all", "early_stopping": False}
    cut, _ = fit(clock, **explicit, max_epochs=50, time_budget=6.5)
    assert "training stopped in pass 7 of 50" in caplog.text
    np.testing.assert_array_equal(cut.coef_, fit(clock, **explicit, max_epochs=7)[0].coef_)


def test_a_last_pass_that_ends_late_is_whole_and_the_bar_promises_no_more(clock, caplog, capsys):
    explicit = {"eta": 0.1, "beta": "all", "early_stopping": False}
    fit(clock, **explicit, max_epochs=7, time_budget=6.5)
    assert "time_budget" not in caplog.text
    fit(clock, **explicit, max_epochs=1000, time_budget=20, verbose=True)
    assert "/1000" not in capsys.readouterr().err


def test_cached_vectors_and_no_time_to_train_are_refused(trained):
    train(trained.photos, "whole", "cache")
    assert "is too short" in run_training(trained.photos, "run", "cache", "time_budget=0.01").err


@pytest.mark.parametrize("budget", [0, -1, "soon", float("nan"), True])
def test_a_budget_must_be_a_time(budget):
    with pytest.raises(FvsvmError, match="time_budget"):
        SVMClassifier(time_budget=budget).fit(X, Y)
    with pytest.raises(FvsvmError, match="time_budget"):
        ImageClassifier(svm=SVMClassifier(time_budget=budget)).fit([], [])


def test_a_run_reports_its_cuts_and_is_another_run_than_one_without_a_budget(photos, clock):
    result = run_training(photos, "run", "cache", "time_budget=12")
    assert re.search(r"Search.*\[\d+:\d+<\d+:\d+", result.err)  # the time so far, and the time left
    assert ", the search stopped " in result.out
    assert json.loads(Path("run/metrics.json").read_text())["cut_short"]
    assert clock.now <= 1 + 1.15 * 12
    assert "other settings" in run_training(photos, "run", "cache").err


def test_a_budget_too_small_for_the_vectors_is_refused_early_unless_they_are_cached(photos, clock):
    clock.photo = 10
    result = run_training(photos, "run", "cache", "time_budget=100")
    needed = re.search(r"time_budget=100 is too short.* take about (\d+) s", result.err)
    assert 250 < int(needed[1]) < 350  # 30 photos
    assert clock.now < 50
    assert not Path("run").exists()
    train(photos, "whole", "cache")
    assert train(photos, "run", "cache", "time_budget=100")["test"]["top1"] == 1


def test_the_poolings_of_tiles_take_the_time_of_one_pass(photos, clock, monkeypatch):
    def slow_pool(*shape):
        clock.now += 10
        return Pool(*shape)

    monkeypatch.setattr(tiles, "Pool", slow_pool)
    result = run_training(photos, "run", "cache", "time_budget=100", "features.tile=48")
    assert 250 < int(re.search(r"take about (\d+) s", result.err)[1]) < 350


def test_a_short_budget_that_suffices_is_neither_refused_nor_cut(trained, clock, monkeypatch):
    monkeypatch.setattr(Solver, "step", STEP)  # which then takes no time
    assert train(trained.photos, "run", trained.cache, "time_budget=1")["cut_short"] == []


def test_a_hopeless_budget_is_refused_before_the_vocabulary(photos):
    assert "is too short" in run_training(photos, "run", "cache", "time_budget=0.001").err
    assert not list(Path("cache/vocabularies").rglob("*.pt"))


@pytest.mark.parametrize(("seconds", "done"), [(0.09, 1000), (0.2, 10)])
def test_work_is_refused_as_soon_as_its_pace_is_measured_to_be_too_slow(seconds, done, clock):
    items = []
    with contextlib.suppress(OverBudgetError):
        for item in Deadline.after(100).paced(range(1000), 1000):
            clock.now += seconds + 1e-6
            items.append(item)
    assert len(items) == done


def test_stages_share_the_time_that_is_left_after_the_reserve(clock):
    deadline = Deadline.after(100)
    clock.now += 20
    assert deadline.reserving(30).share(1 / 2).seconds_left() == pytest.approx(25)
    assert deadline.reserving(90).seconds_left() == pytest.approx(5)
    assert not Deadline().reserving(30).share(1 / 2).is_set
