"""The browsers, and the runs that several files of tests open in them."""

import contextlib
from pathlib import Path

import numpy as np
import pytest

from tests.conftest import ANGLES, train, write_photos
from tests.evaluation import browsers
from tests.evaluation.reports import CROWD_NAME, LONG, MARKUP, on_vectors, write_made_up_report
from tests.problems import blobs, several_labels


@pytest.fixture(
    scope="module",
    params=[pytest.param(name, marks=pytest.mark.slow) for name in ("chromium", "firefox")],
)
def _browser(request, tmp_path_factory):
    with getattr(browsers, request.param)(tmp_path_factory.mktemp("browser")) as started:
        yield started


@pytest.fixture
def show(_browser):
    """A page must ask for no file, and raise no error."""
    yield _browser.show
    assert not _browser.faults()
    _browser.run("(() => { try { localStorage.clear() } catch {} })()")


def made_once(make):
    """A fixture for both browsers."""

    @pytest.fixture(scope="package", name=make.__name__)
    def fixture(tmp_path_factory):
        with contextlib.chdir(tmp_path_factory.mktemp(make.__name__)):
            return make()

    return fixture


@made_once
def photo_run():
    photos = write_photos(Path("a <b> c"), 10, ANGLES | {MARKUP: 0.03, LONG[0]: 0.8, LONG[1]: 1.55})
    (photos / "across/0.png").rename(photos / f"across/{MARKUP}.png")
    (photos / "across/<i>torn.png").write_bytes(b"torn")
    train(photos, "run", "cache", "data.test_fraction=0.5")
    return Path("run").absolute()


@made_once
def tree_run():
    Path("tree").write_text("".join(f"{number},{'ab'[number // 3]}\n" for number in range(6)))
    x, y = blobs(900, 6, 16, signal=0.4, seed=2)
    return on_vectors("data.hierarchy=tree", x=x, y=y)


@made_once
def multilabel_run():
    x, targets = several_labels()
    return on_vectors(x=x + np.random.default_rng(1).normal(0, 1.5, x.shape), y=targets)


@made_once
def crowd():
    """Ten thousand classes with long names, and more thumbnails than a page can hold."""
    random, count = np.random.default_rng(0), 10_000
    labels = np.r_[np.arange(count), random.integers(count, size=3 * count)]
    guesses = np.where(random.random(len(labels)) < 0.6, labels, (labels + 1) % count)
    names = [CROWD_NAME.format(number) for number in range(count)]
    return write_made_up_report(names, labels, guesses), labels, guesses
