"""The report, as a real browser shows it."""

import csv
import json
import os
import shlex
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import sync_playwright
from scipy.stats import binomtest
from sklearn.metrics import precision_recall_curve

import fvsvm
from fvsvm._labels import Labels
from fvsvm.evaluation._metrics import Scorecard
from fvsvm.evaluation._report import render_report
from fvsvm.store._dataset import Dataset
from tests.conftest import ANGLES, run, train, write_photos
from tests.problems import blobs, several_labels

BROWSER = next(
    filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
)
pytestmark = pytest.mark.skipif(not BROWSER, reason="Chromium is not installed")
MARKUP = "<img src=x onerror=document.title=1>&amp;\"'{{7*7}}"
VECTORS = (
    "data=vectors",
    "data.root=set.npz",
    "cache_dir=cache",
    "output_dir=run",
    "sgd.max_epochs=6",
)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as driver:
        yield driver.chromium.launch(
            executable_path=BROWSER,
            chromium_sandbox=hasattr(os, "geteuid") and os.geteuid() != 0,  # root cannot have one
            args=["--disable-quic", "--disable-sync", "--host-resolver-rules=MAP * ~NOTFOUND"],
        )


@pytest.fixture
def show(browser):
    """Open a copy that has no other file beside it. It must ask for none, and raise no error."""
    page, faults = browser.new_page(offline=True), []
    page.on("pageerror", lambda error: faults.append(str(error)))
    page.on("console", lambda message: faults.append(message.text))
    page.on("request", lambda asked: asked.url.endswith("alone.html") or faults.append(asked.url))

    def opened(folder):
        page.goto(Path(shutil.copy(Path(folder, "report.html"), "alone.html")).absolute().as_uri())
        return page

    yield opened
    page.close()
    assert not faults


def cells(page, section):
    script = "rows => rows.map(row => [...row.cells].map(cell => cell.textContent.trim()))"
    return page.eval_on_selector_all(f"{section} tbody tr", script)


def held_out(folder):
    with Path(folder, "predictions.csv").open(encoding="utf-8") as file:
        return [row for row in csv.DictReader(file) if row["split"] == "test" and not row["error"]]


def test_it_shows_the_errors_of_a_run_on_photos_with_names_as_text(show):
    photos = write_photos(Path("a <b> c"), 10, ANGLES | {MARKUP: 0.03})
    (photos / "across/0.png").rename(photos / f"across/{MARKUP}.png")
    (photos / "across/<i>torn.png").write_bytes(b"torn")
    metrics = train(photos, "run", "cache", "data.test_fraction=0.5")
    page, rows = show("run"), held_out("run")
    wrong = [row for row in rows if row["label"] != row["predicted"]]
    low, high = binomtest(len(rows) - len(wrong), len(rows)).proportion_ci(method="wilson")
    shown = page.locator(".headline dd").first.inner_text()
    assert shown.split() == f"{metrics['test']['top1']:.1%} {low:.1%} to {high:.1%}".split()
    pairs = Counter((row["label"], row["predicted"]) for row in wrong)
    assert {(a, b): int(count) for a, b, count, *_ in cells(page, "#confusions")} == pairs
    assert any(MARKUP in pair for pair in pairs)
    pictures = page.eval_on_selector_all("img", "all => all.map(i => [i.alt, i.naturalWidth])")
    paths = [row["path"] for row in wrong]
    chances = fvsvm.load("run").predict_proba(paths).max(1)
    assert pictures == [[paths[number], 200] for number in np.argsort(-chances)]
    assert "<i>torn.png" in page.inner_text("#skipped")
    assert page.title() == "run · fvsvm"

    words = shlex.split(page.locator("#command pre").first.inner_text())
    assert words[:5] == ["python", "-m", "fvsvm.train", "data=folder", "data.root=a <b> c"]
    assert "already finished" in run("train", *words[3:]).err


def test_it_shows_the_search_the_stopping_point_and_the_density(show):
    x, y = blobs(600, 4, 16, signal=0.4)
    np.savez("set.npz", x=x, y=y)
    Path("tree").write_text("0,a\n1,a\n2,b\n3,b\n")
    assert run("train", *VECTORS, "data.hierarchy=tree").status == 0
    page, curves = show("run"), json.loads(Path("run/curves.json").read_text())
    final, shown = curves["final"], [cell for row in cells(page, ".search") for cell in row[3:]]
    best = [f"{each['metric'][each['epochs'] - 1]:.1%}" for each in curves["search"]]
    assert sorted(filter(None, shown)) == sorted(best)
    assert page.inner_text(".chosen").strip() == f"{final['metric'][final['epochs'] - 1]:.1%}"
    points = page.locator(".learning polyline:not(.rival)").first.get_attribute("points").split()
    assert len(points) == len(final["metric"])
    stop = page.locator(".stop").first.get_attribute("d")[1:].split()[0]
    assert float(stop) == float(points[final["epochs"] - 1].split(",")[0])
    # Of a class's three others, one is at height 1 and two are at height 2.
    assert page.locator("#density b").first.inner_text() == "1.67"
    wrong = [(int(r["label"]), int(r["predicted"])) for r in held_out("run")]
    near = np.mean([a // 2 == b // 2 for a, b in wrong if a != b])
    assert cells(page, "#density")[0] == ["1", f"{near:.1%}", "", "33.3%", ""]
    assert {"sgd", "total"} <= {row[0] for row in cells(page, "#time")}


def test_several_labels_get_precision_and_recall(show):
    x, marks = several_labels()
    np.savez("set.npz", x=x, y=marks)
    assert run("train", *VECTORS).status == 0
    page, rows = show("run"), [int(row["path"]) for row in held_out("run")]
    assert page.locator("#precision polyline").count() == marks.shape[1]
    scores = fvsvm.load("run").decision_function(x[rows])
    is_guess = (marks[rows] > 0).any(1) | (scores.max(1) > 0)
    wrong = is_guess & (marks[rows, scores.argmax(1)] == 0)
    assert not is_guess.all()
    assert page.locator("#errors figure").count() == wrong.sum()
    column = int(page.locator("#precision bdi").last.inner_text())
    truth, scores = marks[rows, column], fvsvm.load("run").decision_function(x[rows])[:, column]
    precision, recall, _ = precision_recall_curve(truth[truth >= 0], scores[truth >= 0])
    expected = [precision[recall >= level / 100 - 1e-9].max() for level in range(101)]
    points = page.locator("#precision polyline").last.get_attribute("points").split()
    heights = np.array([float(point.split(",")[1]) for point in points])
    np.testing.assert_allclose((150 - heights) / 140, expected, atol=0.001)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ("data.test_fraction=0", "about the validation samples"),
        ("data.test_fraction=0 data.val_fraction=0 loss=mul", "in cross-validation"),
        ("data.val_fraction=0 sgd.eta=1 loss=rnk sgd.early_stopping=false", "there is no curve"),
    ],
)
def test_a_run_without_some_split_has_a_report(settings, words, show):
    x, y = blobs(300, 3, 8, signal=0.3)
    np.savez("set.npz", x=x, y=y)
    assert run("train", *VECTORS, *settings.split()).status == 0
    assert words in show("run").inner_text("main")


def test_the_command_names_a_users_own_config(show):
    x, y = blobs(300, 3, 8, signal=0.3)
    np.savez("set.npz", x=x, y=y)
    Path("own").mkdir()
    Path("own/mine.yaml").write_text("defaults: [train, _self_]\nseed: 3\n")
    assert run("train", "--config-dir", "own", "-cn", "mine", *VECTORS).status == 0
    words = shlex.split(show("run").locator("#command pre").first.inner_text())
    assert words[2] == "fvsvm.train"
    assert "already finished" in run("train", *words[3:]).err


def test_evaluate_writes_one(trained, show):
    data = "data=folder", f"data.root={trained.photos}", f"cache_dir={trained.cache}"
    assert run("evaluate", f"model={trained.folder}", *data, "output_dir=e").status == 0
    assert [row[:3] for row in cells(show("e"), "#classes")] == [[c, "2", "100.0%"] for c in ANGLES]


def test_ten_thousand_classes_stay_small_sortable_and_searchable(show):
    random, count = np.random.default_rng(0), 10_000
    labels = np.r_[np.arange(count), random.integers(count, size=3 * count)]
    guesses = np.where(random.random(len(labels)) < 0.6, labels, (labels + 1) % count)
    names = [f"class {number} " + "<&>'é" * 100 for number in range(count)]
    scores = np.zeros((len(labels), 1))
    card = Scorecard(Dataset.of(scores, Labels.of(labels, names)))
    card.extend(
        {"rank": (guesses != labels)[:, None], "predicted": guesses[:, None], "score": scores}
    )
    metrics = {"test": {k: v.item() for k, v in card.metrics().items()}, "skipped": []}
    metrics |= {"samples": {"test": len(labels)}, "seconds": {"total": 1}}
    page = render_report("many", "", metrics, [], {"test": card}, lambda row: (str(row), None))
    Path("report.html").write_text(page, "utf-8")
    assert Path("report.html").stat().st_size < 8e6  # thumbnails and curves add under 1 MB
    page = show(".")
    assert page.evaluate("document.documentElement.scrollHeight") < 6000
    bars = page.locator(".histogram span").all_inner_texts()
    assert sum(int(text.replace(",", "")) for text in bars) == count
    for _ in range(2):
        page.click("#classes th:nth-child(2)")
    sizes = [int(row[1]) for row in cells(page, "#classes")]
    assert sizes == sorted(np.bincount(labels), reverse=True)
    page.fill("#classes input", "CLASS 4321 ")
    (found,) = cells(page, "#classes")
    assert found[2] == f"{np.mean(guesses[labels == 4321] == 4321):.1%}"
