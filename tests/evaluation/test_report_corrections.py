"""Labels are corrected in the report, and the commands that it shows apply them."""

import csv
import io
import json
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest

import fvsvm
from fvsvm.runtime.files import unescape_cell, write_csv
from tests.conftest import ANGLES, NO_SEARCH, TINY, run, stripes, train, write_photos
from tests.evaluation.reports import (
    CROWD_NAME,
    MARKUP,
    on_vectors,
    text_of,
    write_made_up_report,
)
from tests.problems import blobs, several_labels

REFUSE = "Object.defineProperty(window, 'localStorage', { get() { throw new Error('refused') } })"
FULL = "Storage.prototype.setItem = () => { throw new Error('full') }"


def downloaded(page):
    page.download()
    with Path("corrections.csv").open(encoding="utf-8", newline="") as file:
        header, *rows = csv.reader(file)
    assert header == ["path", "label"]
    assert len(dict(rows)) == len(rows)
    return dict(rows)


def labels_of(folder):
    with Path(folder, "predictions.csv").open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    return {unescape_cell(row["path"]): unescape_cell(row["label"]) for row in rows}


def apply(command):
    """Run a line that the page shows, and return the one folder that it makes."""
    before, (_, _, module, *words) = set(Path().glob("runs/*")), shlex.split(command)
    result = run(module.removeprefix("fvsvm."), *words)
    assert result.status == 0, result.err
    (folder,) = set(Path().glob("runs/*")) - before
    return folder


def commands(page):
    return page.each("#corrections pre", "e.textContent")


def close(page):
    page.click("#viewer .close")
    page.await_views()


def find_class(page, words):
    page.press("/", *words, "Enter")


def click_class(page, name):
    place = page.texts(".option .clamp").index(name)
    page.click(f"#options li:nth-child({place + 1}) .option")


def test_planted_labels_are_corrected_in_two_rounds_of_updates(show):
    photos = write_photos(Path("my photos"), 14)
    truth = {str(path): path.parent.name for path in photos.glob("*/*")}
    planted = {"down/a.png": "across", "across/b.png": "slanted", "slanted/c.png": "down"}
    planted |= {"down/d.png": "slanted", "across/e.png": "down"}
    for seed, (name, label) in enumerate(planted.items(), 100):
        stripes(ANGLES[label], seed).save(photos / name)
        truth[str(photos / name)] = label
    given = {path: Path(path).parent.name for path in truth}
    a, b, c, d, e = (str(photos / name) for name in planted)
    train(photos, first := "it's a,b=${c} [1]", "cache", "data.folds=3", *NO_SEARCH)

    page = show(first)
    page.click("#errors img[alt$='a.png']")
    click_class(page, "across")
    close(page)
    page.run("document.querySelector('#errors img[alt$=\"b.png\"]').parentElement.focus()")
    page.press("Enter")
    find_class(page, "SLAN")
    close(page)
    for name, key in ("c.png", "x"), ("d.png", "k"):
        page.click(f"#errors img[alt$='{name}']")
        page.press(key)
        close(page)
    assert page.reload().texts("#tally") == ["2 relabelled, 1 left out, 1 kept."]
    rows = {"down/a.png": "across", "across/b.png": "slanted", "slanted/c.png": ""}
    assert downloaded(page) == rows
    wanted = given | {a: truth[a], b: truth[b]}
    del wanted[c], truth[c]
    second, fresh = map(apply, commands(page))
    assert labels_of(second) == labels_of(fresh) == wanted
    assert json.loads((second / "metrics.json").read_text())["update"]["relabelled"] == 2

    page = show(second)
    assert page.texts("#tally") == ["0 relabelled, 0 left out, 0 kept."]
    assert downloaded(page) == rows
    for path in d, e:
        page.click(f"#errors img[alt='{path}']")
        page.press("2")  # the model's guess
        close(page)
    assert downloaded(page) == rows | {"down/d.png": "slanted", "across/e.png": "down"}
    third, fresh = map(apply, commands(page))
    assert labels_of(third) == labels_of(fresh) == truth
    assert "update" not in json.loads((fresh / "metrics.json").read_text())
    assert {str(path) for path in photos.glob("*/*")} == given.keys()
    assert not Path("outputs").exists()


def test_choices_survive_a_reload_can_be_undone_and_stay_in_their_report(photo_run, tree_run, show):
    page = show(photo_run)
    assert page.each("#download", "e.disabled") == [True]
    page.click("#errors .picture")
    page.click("#keep")
    page.click("#leave-out")
    is_own = page.texts("#viewed .labels") == [MARKUP]
    find_class(page, "onerror")
    page.press("x", "ArrowLeft", "u")
    close(page)
    shown = page.texts("#errors .choice .clamp")
    assert shown == ["Kept", "Left out", "Kept" if is_own else f"Now {MARKUP}"]
    assert page.reload().texts("#errors .choice .clamp") == shown
    assert show(tree_run).texts(".choice .clamp") == []
    page = show(photo_run)
    page.click("#errors figure:nth-child(2) .choice button")
    assert page.reload().texts("#errors .choice .clamp") == shown[::2]
    assert page.run("document.title") == "run · fvsvm"


@pytest.mark.parametrize("script", [REFUSE, FULL], ids=["refused", "full"])
def test_without_storage_the_page_says_so_and_still_downloads(script, tree_run, show):
    page = show(tree_run, script=script)
    page.click("#errors .open")
    (path,) = page.texts("#path")
    page.press("x")
    close(page)
    assert page.each("#unsaved", "e.checkVisibility()") == [True]
    assert downloaded(page) == {path: ""}


def test_names_reach_the_file_as_write_csv_has_them_and_come_back(show):
    names = ["=1+1", "-3", '@a, "b"', "+é\U0001f600", "a; b", MARKUP, "long " + "x" * 1200 + " end"]
    names.append("'=2")
    x, y = blobs(700, len(names), 8, signal=0.3)
    page = show(on_vectors(x=x, y=np.array(names)[y]))
    given, chosen = labels_of("run"), {}
    page.click("#errors .open")
    for name in names:
        while given[path := page.texts("#path")[0]] == name:
            page.press("ArrowRight")
        chosen[path] = name
        page.click(f".option[value='{sorted(names).index(name)}']")
    close(page)
    page.download()
    write_csv(wanted := io.StringIO(), ["path", "label"], chosen.items())
    lines = Path("corrections.csv").read_bytes().decode().split("\r\n")
    assert sorted(lines) == sorted(wanted.getvalue().split("\r\n"))
    assert labels_of(apply(commands(page)[0])) == given | chosen


def test_several_labels_are_added_and_removed(show):
    x, targets = several_labels()
    page = show(on_vectors(x=x + np.random.default_rng(1).normal(0, 1.5, x.shape), y=targets))
    given, chosen = labels_of("run"), {}
    page.click("#errors .open")
    for wanted in ["0", "1", "2", "3"], [], ["2"]:
        while given[path := page.texts("#path")[0]] == "; ".join(wanted):
            page.press("ArrowRight")
        chosen[path] = "; ".join(wanted)
        for name in {*wanted} ^ {*filter(None, given[path].split("; "))}:
            (find_class if wanted else click_class)(page, name)
        assert sorted(page.texts(".option[aria-pressed=true] .clamp")) == wanted
        page.press("ArrowRight")
    del given[page.texts("#path")[0]]
    page.press("x")
    close(page)
    assert len(downloaded(page)) == 4
    assert labels_of(apply(commands(page)[0])) == given | chosen


def test_any_of_ten_thousand_shortened_names_reaches_the_file_whole(crowd, show):
    page = show(crowd[0])
    page.click("#errors .open")
    (path,) = page.texts("#path")
    page.press("/", *"77")
    assert len(page.texts(".option")) == 9
    assert page.texts("#options-note") == ["271 more match: add a word."]
    page.press(*"76 class", "Enter")
    close(page)
    assert "…" in page.each("#changed .choice bdi", "e.textContent")[0]
    assert downloaded(page) == {path: CROWD_NAME.format(7776)}


def test_earlier_corrections_that_cannot_fit_turn_correcting_off(show):
    random = np.random.default_rng(0)
    in_force = [(random.bytes(40).hex(), "a") for _ in range(60_000)]
    page = show(write_made_up_report(["a", "b"], np.arange(8) % 2, np.arange(8) // 4, in_force))
    assert "labels cannot be corrected here" in page.texts("#corrections")[0]
    page.click("#errors .open")
    page.press("x")
    assert page.texts("#viewer h2, .choice .clamp") == ["1 of 4"]
    assert page.each("#keep", "e.checkVisibility()") == [False]


@pytest.mark.parametrize("given", ["evaluate model=a", "fuse models=[a,a]"])
def test_evaluate_and_fuse_are_run_again_and_not_updated(given, trained, show):
    shutil.copytree(trained.folder, "a")
    write_photos(Path("new/val"), 4, first=50)
    write_photos(Path("new/test"), 4, first=60)
    stripes(ANGLES["across"], 70).save("new/test/down/wrong.png")
    result = run(*given.split(), "data=folder", "data.root=new", "output_dir=e", "cache_dir=cache")
    assert result.status == 0, result.err
    page = show("e")
    page.click("#errors img[alt$='wrong.png']")
    click_class(page, "across")
    close(page)
    page.download()
    (command,) = commands(page)
    assert command.startswith(f"python -m fvsvm.{given.split()[0]} ")
    wanted = labels_of("e") | {"new/test/down/wrong.png": "across"}
    assert labels_of(apply(command)) == wanted
    assert f"model={'a' if 'evaluate' in given else 'e'} " in page.texts("#coverage pre")[0]
    assert "data.folds" not in text_of("e")


def test_a_report_from_python_downloads_paths_from_the_common_folder(trained, show):
    paths = sorted(trained.photos.glob("*/1.png"))
    fvsvm.load(trained.folder).report(paths, ["down", "down", "slanted"], "report.html")
    page = show(".")
    page.click("#errors .picture")
    page.press("2")
    close(page)
    assert (commands(page), downloaded(page)) == ([], {"across/1.png": "across"})


def test_the_rows_in_force_name_no_folder_above_the_root(photos, show):
    files = sorted(photos.glob("*/*"))
    rows = (f"{path},{path.parent.name}\n" for path in files)
    Path("list.csv").write_text("path,label\n" + "".join(rows))
    Path("first.csv").write_text(f"path,label\n{files[0]},\n{files[1]},down\n")
    given = "data=list", "data.train=list.csv", "data.corrections=first.csv", "data.folds=3"
    result = run("train", *given, *TINY, *NO_SEARCH, "cache_dir=cache", "output_dir=run")
    assert result.status == 0, result.err
    page = show("run")
    page.click("#errors img[alt='across/1.png']")
    click_class(page, "slanted")
    close(page)
    assert downloaded(page) == {"across/0.png": "", "across/1.png": "slanted"}
    wanted = {str(path): path.parent.name for path in files[1:]} | {str(files[1]): "slanted"}
    assert [labels_of(apply(each)) for each in commands(page)] == [wanted] * 2


def test_a_double_click_or_a_held_key_decides_one_sample_and_can_be_undone(tree_run, show):
    page = show(tree_run)
    page.click("#errors button")
    click = "new MouseEvent('click', { bubbles: true, detail: %d })"
    for count in (1, 2):
        page.run(f"document.querySelector('#leave-out').dispatchEvent({click % count})")
    for is_repeated in ("false", "true", "true"):
        key = f"new KeyboardEvent('keydown', {{ key: 'x', repeat: {is_repeated} }})"
        page.run(f"document.dispatchEvent({key})")
    assert page.each("#tally", "e.textContent") == ["0 relabelled, 2 left out, 0 kept."]
    page.press("u")
    assert page.each("#tally", "e.textContent") == ["0 relabelled, 1 left out, 0 kept."]
    assert page.texts("#viewer h2")[0].startswith("2 of")
