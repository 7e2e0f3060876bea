"""The report, as real browsers show it."""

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
from tests.conftest import ANGLES, NO_SEARCH, run, train, write_photos
from tests.evaluation import browsers
from tests.evaluation.reports import (
    LONG,
    MARKUP,
    VECTORS,
    held_out,
    metrics_of,
    on_vectors,
    text_of,
)
from tests.problems import blobs, specimens

SCROLL_TO_THE_END = (
    "(frame.scrollTop = frame.scrollHeight) && frame.dispatchEvent(new Event('scroll'))"
).replace("frame", "document.querySelector('.scroll')")


def opened(page, selector):
    """The paths in each part of the gallery that a click opens."""
    page.click(selector)
    paths = "[...e.querySelectorAll('small[title]')].map(each => each.title)"
    found = page.each("#gallery[open] section", f"{paths}.sort()")
    page.click("#gallery .close")
    page.await_views()
    return found


def figures_at(page, threshold):
    """Coverage, the number of answers, accuracy, and the ends of its interval if it has one."""
    page.type("#threshold", str(threshold))
    coverage, count, *rest = re.findall(r"[\d.]+", " ".join(page.texts("#coverage dd")))
    return float(coverage) / 100, int(count), *(float(each) / 100 for each in rest)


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
    (small, *_), (large, *_) = (
        page.each(f"{each}[open] img", "[e.alt, e.height]") for each in ("#gallery", "#viewer")
    )
    assert (large[0], large[1] > 2 * small[1]) == (small[0], True)
    page.click("#viewer .close")
    page.await_views("gallery")


def test_a_phone_shows_whole_words_and_search_reaches_into_long_names(photo_run, show):
    page = show(photo_run, width=390)
    assert page.run("document.documentElement.scrollWidth <= innerWidth && innerWidth") == 390
    lines = page.each(
        "#classes td:first-child, #matrix tbody td:first-child",
        "[e.innerText, e.querySelector('bdi').getClientRects().length]",
    )
    assert {count for name, count in lines if name.split()[-1] in ANGLES} == {1}
    page.type("#classes input", " LEAKING,  seen ")
    assert page.texts("#classes td:first-child") == [LONG[1]]
    page.type("#classes input", "above bulg capacitor")
    assert page.texts("#classes td:first-child") == [LONG[0]]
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
    for threshold in 0, 0.337, 0.5, 0.62, 0.815:
        is_kept = chances >= threshold
        right, count = is_right[is_kept].sum(), is_kept.sum()
        low, high = binomtest(right, count).proportion_ci(method="wilson")
        coverage, answers, accuracy, *ends = figures_at(page, threshold)
        assert answers == count
        assert [coverage, accuracy] == pytest.approx([is_kept.mean(), right / count], abs=5.1e-4)
        assert ends == pytest.approx([low, high], abs=5.6e-3)
    page.type("#threshold", "1")
    assert page.texts("#coverage dd") == ["0.0% 0 given", "–"]


def test_the_thresholds_command_is_copied_and_withholds_what_the_page_says(tree_run, show):
    page, rows = show(tree_run), [int(row["path"]) for row in held_out(tree_run)]
    page.type("#threshold", "0.61")
    page.run("document.querySelector('#coverage [type=range]').focus()")
    page.press("ArrowRight")
    page.click("#coverage .command button")
    page.click("#classes input")
    page.press("Control+v")
    (copied,) = page.each("#classes input", "e.value.trim()")
    assert copied == "python -m fvsvm.predict model=run input=INPUT min_probability=0.611"
    np.save("new.npy", np.load(tree_run.parent / "set.npz")["x"][rows])
    words = shlex.split(copied.replace("INPUT", str(Path("new.npy").absolute())))
    with contextlib.chdir(tree_run.parent):
        table = csv.DictReader(run("predict", *words[3:], "max_novelty=1").out.splitlines())
    given = sum(row["label"].isdecimal() for row in table)  # and not the groups a and b
    assert "may answer with a group" in page.texts("#coverage")[0]
    assert 0 < given < len(rows)
    assert page.texts("#covered small") == [f"{given} given"]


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
    chances = fvsvm.load(multilabel_run).predict_proba(x)
    for threshold in 0.123, 0.5, 0.9:
        given = (chances >= threshold) & (targets >= 0)
        right = (given & (targets > 0)).sum()
        wanted = right / (targets > 0).sum(), given.sum(), right / given.sum()
        assert figures_at(page, threshold) == pytest.approx(wanted, abs=5.1e-4)
    assert page.texts("#coverage pre")[0].endswith("top_k=4 min_probability=0.9")
    cards = page.each("#errors figcaption", "[...e.children].map(line => line.innerText)")
    assert len(cards) > 10
    for own, *disputes, _, path in cards:
        (row,) = np.flatnonzero(rows == int(path))
        assert own == (", ".join(map(str, np.flatnonzero(targets[row] > 0))) or "no label")
        words = [re.fullmatch(r"(\w+) (\d)\s+(.*)% likely", each).groups() for each in disputes]
        kinds = np.select([missed[row], extra[row]], ["missed", "extra"], "")
        assert [(kind, int(c)) for kind, c, _ in words] == [
            (k, c) for c, k in enumerate(kinds) if k
        ]
        shown = [float(each) / 100 for *_, each in words]
        assert shown == pytest.approx(chances[row, kinds != ""], abs=6e-4)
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
    page.type("#classes input", "43 CLASS")
    page.run("document.querySelector('.scroll').scrollTop = 900")
    for _ in range(2):
        page.click("#classes th:nth-child(2) button")
    sizes = [int(row[1]) for row in page.cells("#classes")]
    # A shortened name ends in its place, which is its number plus 1.
    matching = [c for c in range(10_000) if "43" in f"{c} {c + 1}"]
    assert sizes == sorted(np.bincount(labels)[matching])[::-1]
    assert page.run("document.querySelector('.scroll').scrollTop") == 0
    page.type("#classes input", "class 4321 #4322 <")
    (found,) = page.cells("#classes")
    assert found[2] == f"{np.mean(guesses[labels == 4321] == 4321):.1%}"
    wrong = [(own == 4321) & (guesses != labels) for own in (labels, guesses)]
    wanted = [sorted(f"photos/{n}.jpg" for n in np.flatnonzero(each)) for each in wrong]
    assert opened(page, "#classes tbody button") == wanted != [[], []]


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
    page = Path("run/report.html").read_text("utf-8")
    words = shlex.split(re.search("(?s)Repeat this run.*?<pre>(.*?)</pre>", page)[1])
    assert words[2] == "fvsvm.train"
    assert "already finished" in run("train", *words[3:]).err


def test_evaluate_writes_one(trained, show):
    data = "data=folder", f"data.root={trained.photos}", f"cache_dir={trained.cache}"
    assert run("evaluate", f"model={trained.folder}", *data, "output_dir=e").status == 0
    assert [row[:3] for row in show("e").cells("#classes")] == [[c, "2", "100.0%"] for c in ANGLES]


def test_a_thresholds_interval_counts_groups(show):
    x, y, groups = specimens(signal=0.2)
    folder = on_vectors("data.folds=3", "sgd.eta=0.1", "loss.beta=2", x=x, y=y, groups=groups)
    *_, accuracy, low, high = figures_at(show(folder), 0)
    wanted = binomtest(round(60 * accuracy), 60).proportion_ci(method="wilson")
    assert high - low == pytest.approx(wanted.high - wanted.low, abs=0.015)


def test_an_update_says_what_changed(trained, photos, show):
    write_photos(photos, 3, {"<b>new": 1.2})
    (photos / "down/0.png").unlink()
    result = run("train", f"update={trained.folder}", f"data.root={photos}", "output_dir=new")
    assert result.status == 0, result.err
    changes, moved = show("new").texts("#update p")
    assert changes == "Samples since run: 3 new, 1 removed. New classes: <b>new."
    common = metrics_of("new")["update"]["common"]
    assert f"to {common['after']:.1%} on the {common['samples']} test samples" in moved


def test_compared_features_have_a_row_each_and_the_chosen_one_is_boxed(trained, show):
    data = "data=folder", f"data.root={trained.photos}", f"cache_dir={trained.cache}"
    candidates = "features=auto", "features.presets=[fv_tiny,fv_small]"
    result = run("train", *data, *candidates, *NO_SEARCH, "output_dir=run")
    assert result.status == 0, result.err
    page, found = show("run", width=390), metrics_of("run")["features"]
    tried, spared = found["compared"]  # since the first is always right
    figures = f"{tried['value']:.1%}", f"{tried['milliseconds']:.1f}"
    wanted = [["fv_tiny", *figures, ""], ["fv_small", "–", "–", spared["note"]]]
    assert page.cells("#features") == wanted
    assert page.texts("#features .chosen td:first-child") == [found["chosen"]]
    assert page.run("document.documentElement.scrollWidth <= innerWidth")


def test_fused_channels_have_their_shares_and_their_own_curves(trained, show):
    metrics = train(trained.photos, "run", trained.cache, "features.descriptors=[sift,color]")
    page, channels = show("run"), metrics["channels"]
    shares = ", ".join(f"{each['share']:.0%} {each['name']}" for each in channels)
    assert page.texts("#metrics p")[-1] == f"Shares of the fused score: {shares}."
    assert page.texts(".learning h2") == ["Learning (sift)", "Learning (color)"]
    titles = page.each("main > section", "e.querySelector('h2').innerText")
    assert page.texts("#contents a") == ["Figures", *titles[1:]]
    page.click(f"#contents a:nth-child({titles.index('Learning (color)') + 1})")
    assert page.texts(":target h2") == ["Learning (color)"]


def test_unreadable_files_are_listed_with_their_reasons(photo_run, show):
    (skipped,) = metrics_of(photo_run)["skipped"]
    assert show(photo_run).texts("#skipped li") == [f"{skipped['path']} {skipped['reason']}"]


def test_a_report_from_python_names_no_file_and_no_command():
    x, y = blobs(300, 3, 8, signal=0.3)
    fvsvm.cross_validate(fvsvm.SVMClassifier(max_epochs=3), x, y, folds=3).report("report.html")
    text = text_of(".")
    assert "labels that you pass in Python" in text
    absent = "python -m", "fvsvm.predict", "suspects.csv", "metrics.json", "saved model", "photo"
    assert [each for each in absent if each in text] == []
