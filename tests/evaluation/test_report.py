"""The report, as real browsers show it."""

import base64
import contextlib
import csv
import json
import re
import shlex
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import binomtest
from sklearn.metrics import confusion_matrix, precision_recall_curve, precision_score

import fvsvm
from fvsvm.data.labels import Labels
from fvsvm.evaluation.metrics import MetricAccumulator
from fvsvm.evaluation.report.page import render_report
from fvsvm.store.dataset import Dataset
from tests.conftest import ANGLES, run, train, write_photos
from tests.evaluation import browsers
from tests.problems import blobs, several_labels, specimens

MARKUP = "<img src=x onerror=document.title=1>&amp;\"'{{7*7}}<!--<script>"
LONG = [
    f"Electrolytic capacitor of the rear power supply, {word}, seen from above" + " again" * 4
    for word in ("bulging", "leaking")
]
SCROLL_TO_THE_END = (
    "(frame.scrollTop = frame.scrollHeight) && frame.dispatchEvent(new Event('scroll'))"
).replace("frame", "document.querySelector('.scroll')")
VECTORS = "data=vectors", "data.root=set.npz", "cache_dir=cache", "sgd.max_epochs=6"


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


def on_vectors(*arguments, **arrays):
    np.savez("set.npz", **arrays)
    result = run("train", *VECTORS, "output_dir=run", *arguments)
    assert result.status == 0, result.err
    return Path("run").absolute()


def made_once(make):
    """A fixture for both browsers."""

    @pytest.fixture(scope="module", name=make.__name__)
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
    names = [f"class {number} " + "<&>'é" * 100 for number in range(count)]
    chances = random.random((len(labels), 1))
    card = MetricAccumulator(Dataset.of(chances, Labels.of(labels, names)))
    found = {"rank": (guesses != labels)[:, None], "predicted": guesses[:, None]}
    card.extend(found | dict.fromkeys(("score", "confidence", "own"), chances))
    metrics = {"test": card.summary(), "skipped": [], "several_labels": False}
    metrics |= {"samples": {"test": len(labels)}, "seconds": {"total": 1}}

    class Photos:
        path = "photos/{}.jpg".format

        def thumbnails(self, samples, side):
            return (
                f"data:image/jpeg;base64,{base64.b64encode(bytes(9000)).decode()}" for _ in samples
            )

    page = render_report("many", "", metrics, [], {"test": card}, Photos())
    Path("report.html").write_text(page, "utf-8")
    return Path.cwd(), labels, guesses


def held_out(folder):
    with Path(folder, "predictions.csv").open(encoding="utf-8") as file:
        return [row for row in csv.DictReader(file) if row["split"] == "test" and not row["error"]]


def metrics_of(folder):
    return json.loads(Path(folder, "metrics.json").read_text())


def opened(page, selector):
    """The paths in each part of the gallery that a click opens."""
    page.click(selector)
    paths = "[...e.querySelectorAll('small[title]')].map(each => each.title)"
    found = page.each("#gallery[open] section", f"{paths}.sort()")
    page.click("#gallery form button")
    return found


def test_it_shows_the_figures_with_names_as_text(photo_run, show):
    page, rows = show(photo_run), held_out(photo_run)
    wrong = [row for row in rows if row["label"] != row["predicted"]]
    low, high = binomtest(len(rows) - len(wrong), len(rows)).proportion_ci(method="wilson")
    assert (
        page.texts(".headline dd")[0] == f"{1 - len(wrong) / len(rows):.1%} {low:.1%} to {high:.1%}"
    )
    pairs = Counter(f"{row['label']} taken for {row['predicted']}" for row in wrong)
    assert {pair: int(count) for pair, count, *_ in page.cells("#confusions")} == pairs
    assert any(MARKUP in pair for pair in pairs)
    pictures = page.each("#errors img", "[e.alt, e.naturalWidth]")
    assert sorted(pictures) == sorted([row["path"], 72] for row in wrong)
    assert "<i>torn.png" in page.texts("#skipped")[0]
    assert "<i>torn.png" in page.texts(".headline + #warnings")[0]
    assert page.run("document.title") == "run · fvsvm"
    words = shlex.split(page.texts("#command pre")[0])
    assert words[:5] == ["python", "-m", "fvsvm.train", "data=folder", "data.root=a <b> c"]
    with contextlib.chdir(photo_run.parent):
        assert "already finished" in run("train", *words[3:]).err


def test_each_class_and_pair_opens_its_errors_and_a_thumbnail_enlarges(photo_run, show):
    page = show(photo_run)
    wrong = [row for row in held_out(photo_run) if row["label"] != row["predicted"]]

    def paths(**wanted):
        return sorted(row["path"] for row in wrong if wanted.items() <= row.items())

    for number, name in enumerate(page.texts("#classes td:first-child"), 1):
        found = opened(page, f"#classes tbody tr:nth-child({number}) button")
        assert found == [paths(label=name), paths(predicted=name)]
    for number, pair in enumerate(page.texts("#confusions td button"), 1):
        truth, guess = pair.split(" taken for ")
        found = opened(page, f"#confusions tbody tr:nth-child({number}) button")
        assert found == [paths(label=truth, predicted=guess)]
    page.click("#matrix button")
    page.click("#gallery .picture")
    (small, *_), (large,) = (
        page.each(f"{each}[open] img", "[e.alt, e.height]") for each in ("#gallery", "#zoom")
    )
    assert (large[0], large[1] > 2 * small[1]) == (small[0], True)
    page.click("#zoom img")
    assert page.each("dialog", "e.open") == [True, False]


def test_a_phone_shows_whole_words_and_search_reaches_into_long_names(photo_run, show):
    page = show(photo_run, width=390)
    assert page.run("document.documentElement.scrollWidth <= innerWidth && innerWidth") == 390
    lines = page.each(
        "#classes td:first-child, #matrix td:first-child",
        "[e.innerText, e.querySelector('bdi').getClientRects().length]",
    )
    assert {count for name, count in lines if name.split()[-1] in ANGLES} == {1}
    page.type("#classes input", " LEAKING,  seen ")
    assert page.texts("#classes td:first-child") == [LONG[1]]
    page.type("#classes input", "absent")
    assert (page.cells("#classes"), page.texts("#classes output")) == ([], ["No class matches."])
    (paper, ink) = (
        page.run(f"getComputedStyle(document.body).{each}") for each in ("backgroundColor", "color")
    )
    is_dark = page.run("matchMedia('(prefers-color-scheme: dark)').matches")
    assert is_dark == isinstance(page, browsers.Firefox)
    lighter, darker = (
        int(re.search(r"\d+", each)[0]) for each in ((ink, paper) if is_dark else (paper, ink))
    )
    assert lighter - darker > 180


def test_it_has_the_matrix_precision_tied_rivals_and_accuracy_by_coverage(tree_run, show):
    page, rows = show(tree_run), held_out(tree_run)
    truth, guesses = ([int(row[key]) for row in rows] for key in ("label", "predicted"))
    matrix = confusion_matrix(truth, guesses)
    assert [
        [int(c.replace("·", "0")) for c in row[1:]] for row in page.cells("#matrix")
    ] == matrix.tolist()
    precisions, wrong = (
        precision_score(truth, guesses, average=None),
        matrix * (1 - np.eye(6, dtype=int)),
    )
    table = sorted(page.cells("#classes"))
    assert [row[4] for row in table] == [f"{each:.1%}" for each in precisions]
    rivals = [(np.flatnonzero(row == row.max()), row.max()) for row in wrong]
    assert any(len(tied) > 1 for tied, _ in rivals)
    for row, (tied, count) in zip(table, rivals, strict=True):
        assert row[-1].startswith(", ".join(map(str, tied[:3])))
        assert row[-1].endswith(f"({count}{' each' * (len(tied) > 1)})")
    x = np.load(tree_run.parent / "set.npz")["x"][[int(row["path"]) for row in rows]]
    chances, is_right = fvsvm.load(tree_run).predict_proba(x).max(1), np.equal(truth, guesses)
    shown = page.cells("#coverage")
    assert len(shown) > 4
    for threshold, coverage, accuracy, _ in shown:
        is_kept = chances >= float(threshold)
        assert (coverage, accuracy) == (f"{is_kept.mean():.1%}", f"{is_right[is_kept].mean():.1%}")


def test_it_shows_the_search_the_stopping_point_and_the_density(tree_run, show):
    page, curves = show(tree_run), json.loads((tree_run / "curves.json").read_text())
    final, shown = curves["final"], [cell for row in page.cells(".search") for cell in row[4:]]
    best = [f"{each['metric'][each['epochs'] - 1]:.1%}" for each in curves["search"]]
    assert sorted(filter(None, shown)) == sorted(best)
    assert page.texts(".chosen") == [f"{final['metric'][final['epochs'] - 1]:.1%}"]
    points = page.each(".learning polyline:not(.rival)", "e.getAttribute('points')")[0].split()
    assert len(points) == len(final["metric"])
    stop = page.each(".stop", "e.getAttribute('d')")[0][1:].split()[0]
    assert float(stop) == float(points[final["epochs"] - 1].split(",")[0])
    # Of a class's five others, two are at height 1 and three are at height 2.
    assert page.texts("#density b")[0] == "1.60"
    wrong = [(int(r["label"]), int(r["predicted"])) for r in held_out(tree_run)]
    near = np.mean([a // 3 == b // 3 for a, b in wrong if a != b])
    assert page.cells("#density")[0] == ["1", f"{near:.1%}", "", "40.0%", ""]
    assert {"sgd", "total"} <= {row[0] for row in page.cells("#time")}
    assert [f"{each}:" for each in page.texts(".headline dt")] == page.texts("#meanings b")
    assert page.texts(".headline dt")[-1] == "Hierarchical cost"


def test_several_labels_lead_with_map_and_show_missed_and_extra_labels(multilabel_run, show):
    page, rows = (
        show(multilabel_run),
        np.array([int(row["path"]) for row in held_out(multilabel_run)]),
    )
    assert page.texts(".headline dt") == ["mAP", "11-point mAP", "Macro-F1", "Micro-F1", "Top-1"]
    x, targets = (np.load(multilabel_run.parent / "set.npz")[name][rows] for name in "xy")
    scores = fvsvm.load(multilabel_run).decision_function(x)
    missed, extra = (targets > 0) & (scores <= 0), (targets == 0) & (scores > 0)
    assert missed.sum() > 5 < extra.sum()
    for number, (name, *_, lacking, added, _) in enumerate(page.cells("#classes"), 1):
        wanted = [sorted(map(str, rows[each[:, int(name)]])) for each in (missed, extra)]
        assert opened(page, f"#classes tbody tr:nth-child({number}) button") == wanted
        assert [int(lacking), int(added)] == list(map(len, wanted))
    given = (scores > 0) & (targets >= 0)
    figures = (
        f"{1 - missed.sum() / (targets > 0).sum():.1%}",
        f"{1 - extra.sum() / given.sum():.1%}",
    )
    assert ["0.5", *figures, str(given.sum())] in page.cells("#coverage")
    column = int(page.texts("#precision bdi")[-1])
    truth, own = targets[:, column], scores[:, column]
    precision, recall, _ = precision_recall_curve(truth[truth >= 0], own[truth >= 0])
    expected = [precision[recall >= level / 100 - 1e-9].max() for level in range(101)]
    points = page.each("#precision polyline", "e.getAttribute('points')")[-1].split()
    heights = np.array([float(point.split(",")[1]) for point in points])
    np.testing.assert_allclose((150 - heights) / 140, expected, atol=0.001)


def test_ten_thousand_classes_stay_small_sortable_and_lead_to_their_paths(crowd, show):
    folder, labels, guesses = crowd
    assert 9e6 < (folder / "report.html").stat().st_size < 1e7
    page = show(folder)
    assert page.run("document.documentElement.scrollHeight") < 15_000
    assert sum(int(text.replace(",", "")) for text in page.texts(".histogram span")) == 10_000
    page.run(SCROLL_TO_THE_END)
    assert len(page.each("#classes tbody tr", "1")) > 500
    page.type("#classes input", "CLASS 43")
    page.run("document.querySelector('.scroll').scrollTop = 900")
    for _ in range(2):
        page.click("#classes th:nth-child(2) button")
    sizes = [int(row[1]) for row in page.cells("#classes")]
    assert sizes == sorted(np.bincount(labels)[[43, *range(430, 440), *range(4300, 4400)]])[::-1]
    assert page.run("document.querySelector('.scroll').scrollTop") == 0
    page.type("#classes input", "class 4321 <")
    (found,) = page.cells("#classes")
    assert found[2] == f"{np.mean(guesses[labels == 4321] == 4321):.1%}"
    wrong = [(own == 4321) & (guesses != labels) for own in (labels, guesses)]
    wanted = [sorted(f"photos/{n}.jpg" for n in np.flatnonzero(each)) for each in wrong]
    assert opened(page, "#classes tbody button") == wanted != [[], []]


def text_of(folder):
    page = Path(folder, "report.html").read_text("utf-8")
    return " ".join(re.sub(r"(?s)<(style|script).*?</\1>|<[^>]+>", " ", page).split())


def test_intervals_count_groups():
    x, y, groups = specimens(signal=0.2)
    folder = on_vectors("data.folds=3", "sgd.eta=0.1", "loss.beta=2", x=x, y=y, groups=groups)
    value = metrics_of(folder)["cv"]["top1"]
    low, high = map(float, re.search(r"Top-1 \S+ (\S+)% to (\S+)%", text_of(folder)).groups())
    wanted = binomtest(round(60 * value), 60).proportion_ci(method="wilson")
    assert high - low == pytest.approx(100 * (wanted.high - wanted.low), abs=0.5)
    assert "300 out-of-fold in 60 groups." in text_of(folder)
    assert "Top-5" not in text_of(folder)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ("data.test_fraction=0", "about the validation samples"),
        ("data.test_fraction=0 data.val_fraction=0 loss=mul", "in cross-validation"),
        ("data.val_fraction=0 sgd.eta=1 loss=rnk sgd.early_stopping=false", "there is no curve"),
    ],
)
def test_a_run_without_some_split_has_a_report(settings, words):
    x, y = blobs(300, 3, 8, signal=0.3)
    assert words in text_of(on_vectors(*settings.split(), x=x, y=y))


def test_the_command_names_a_users_own_config():
    x, y = blobs(300, 3, 8, signal=0.3)
    np.savez("set.npz", x=x, y=y)
    Path("own").mkdir()
    Path("own/mine.yaml").write_text("defaults: [train, _self_]\nseed: 3\n")
    assert (
        run("train", "--config-dir", "own", "-cn", "mine", *VECTORS, "output_dir=run").status == 0
    )
    words = shlex.split(
        re.search("<pre>(.*?)</pre>", Path("run/report.html").read_text("utf-8"))[1]
    )
    assert words[2] == "fvsvm.train"
    assert "already finished" in run("train", *words[3:]).err


def test_evaluate_writes_one(trained, show):
    data = "data=folder", f"data.root={trained.photos}", f"cache_dir={trained.cache}"
    assert run("evaluate", f"model={trained.folder}", *data, "output_dir=e").status == 0
    assert [row[:3] for row in show("e").cells("#classes")] == [[c, "2", "100.0%"] for c in ANGLES]
