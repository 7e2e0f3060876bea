"""The report's layout on a phone and a desktop, and how its views open and close."""

import re
import shutil
import time
from pathlib import Path

import pytest

import fvsvm
from tests.conftest import ANGLES, NO_SEARCH, run, train, write_photos
from tests.evaluation.reports import held_out, metrics_of, on_vectors
from tests.problems import blobs, several_labels


def boxes(page, selector):
    return page.each(selector, "e.getBoundingClientRect().toJSON()")


def test_a_phone_shows_a_class_beside_its_accuracy_in_low_rows(photo_run, show):
    page = show(photo_run, width=390)
    (frame,) = boxes(page, "#classes .scroll")
    assert max(each["right"] for each in boxes(page, "#classes td:nth-child(3)")) <= frame["right"]
    assert max(each["height"] for each in boxes(page, "tbody tr")) < 70
    page.click("#errors .picture")
    for each in boxes(page, "#viewer button"):
        assert each["left"] >= 0
        assert each["right"] <= 390


def test_long_names_leave_every_column_in_its_frame_on_a_desktop(photo_run, show):
    page = show(photo_run, width=1280)
    assert page.each(".scroll, .wide", "e.scrollWidth - e.clientWidth") == [0] * 5
    lines = page.each(".names bdi", "[e.innerText, e.getClientRects().length]")
    assert {count for name, count in lines if name in ANGLES} == {1}


def test_the_matrix_names_its_columns(show):
    x, y = blobs(300, 3, 8, signal=0.3)
    names = ["2 legs", "3 legs", "4 legs"]
    page = show(on_vectors(x=x, y=[names[each] for each in y]))
    assert page.texts("#matrix th") == page.texts("#matrix tbody td:first-child") == names


def test_the_enlarged_view_has_the_label_and_the_guess_and_steps_through_its_list(photo_run, show):
    page, rows = show(photo_run), {row["path"]: row for row in held_out(photo_run)}
    paths = page.each("#errors img", "e.alt")
    page.click("#errors .picture")
    assert page.each("#previous", "e.disabled") == [True]
    for place, path in enumerate(paths):
        assert page.texts("#viewer h2, #path") == [f"{place + 1} of {len(paths)}", path]
        wanted = [rows[path]["label"], f"taken for {rows[path]['predicted']}"]
        assert page.texts("#viewed .clamp") == wanted
        page.press("ArrowRight")
    assert page.each("#next", "e.disabled") == [True]
    page.click("#previous")
    page.press("ArrowLeft")
    page.click("#next")
    assert page.texts("#path") == [paths[-2]]


def test_selecting_the_path_keeps_the_view_open_and_the_backdrop_closes_it(photo_run, show):
    page = show(photo_run)
    page.click("#errors .picture")
    (box,) = boxes(page, "#path")
    height = int(box["top"]) + 8
    page.drag((int(box["left"]) + 70, height), (2, height))  # to beyond the dialog's edge
    page.drag((int(box["left"]) + 1, height), (int(box["left"]) + 150, height))
    page.await_views("viewer")
    page.drag((int(box["right"]) - 1, int(box["bottom"]) - 8), (int(box["left"]), height))
    assert page.run("getSelection().toString().trim()") == page.texts("#path")[0]
    page.await_views("viewer")
    page.drag((2, height), (2, height))
    page.await_views()


def test_back_closes_one_view_at_a_time_and_forward_opens_it_again(photo_run, show):
    page = show(photo_run)
    page.click("#confusions button")
    page.click("#gallery .picture")
    page.press("ArrowRight")
    shown = page.texts("#gallery h2, #path")
    for views in ["gallery"], []:
        page.back()
        page.await_views(*views)
    for views in ["gallery"], ["gallery", "viewer"]:
        page.run("history.forward()")
        page.await_views(*views)
    assert page.texts("#gallery h2, #path") == page.reload().texts("#gallery h2, #path") == shown
    page.click("#viewer .close")
    page.await_views("gallery")
    page.press("Escape")
    page.await_views()
    page.back()  # closing has left no step behind
    assert page.run("location.href") == "about:blank"


def test_the_page_does_not_scroll_behind_a_gallery(photo_run, show):
    page = show(photo_run)
    page.click("#confusions button")
    before = page.run("scrollY")
    for place in (3, 400), (500, 400):
        page.wheel(place, -600)
    page.press("Home")
    time.sleep(0.5)
    assert page.run("scrollY") == before
    page.click("#gallery .close")
    page.await_views()
    page.wheel((3, 400), -600)
    page.until(f"scrollY < {before}")


def test_the_search_agrees_with_its_table_after_leaving_and_coming_back(photo_run, show):
    page = show(photo_run, script="onunload = () => {}")  # so that the page is loaded again
    names = page.texts("#classes td:first-child")
    page.type("#classes input", "down")
    Path("other.html").write_text("<!doctype html><meta charset=utf-8>")
    page.visit("other.html")
    page.back()
    time.sleep(0.3)  # a browser restores a field's text late
    (query,) = page.each("#classes input", "e.value")
    assert page.texts("#classes td:first-child") == [name for name in names if query in name]


def test_a_class_stands_beside_the_photos_that_the_model_is_surest_of(photo_run, show):
    page, model = show(photo_run), fvsvm.load(photo_run)
    right = [row for row in held_out(photo_run) if row["label"] == row["predicted"]]
    chances = model.predict_proba([photo_run.parent / row["path"] for row in right]).max(1)
    right = [right[place] for place in (-chances).argsort()]
    page.click("#errors .picture")
    examples = "[e.querySelector('bdi').innerText, [...e.querySelectorAll('img')].map(i => i.alt)]"
    assert dict(page.each("#options li", examples)) == {
        name: [row["path"] for row in right if row["label"] == name][:3] for name in model.classes
    }
    (path,), example = page.texts("#path"), page.each("#options img", "e.alt")[0]
    page.click("#options .picture")
    assert page.texts("#path") == [example]
    page.click("#viewer .close")
    page.until(f"viewer.open && path.textContent == {path!r}")


@pytest.mark.parametrize("with_plain_leak", [True, False])
def test_a_pair_of_copies_is_shown_once_and_can_be_corrected(with_plain_leak, show):
    write_photos(Path("set/train"))
    write_photos(Path("set/test"), 4, first=10)
    shutil.copy("set/train/down/0.png", "set/test/across/wrong.png")
    if with_plain_leak:
        shutil.copy("set/train/down/1.png", "set/test/down/same.png")
    train("set", "run", "cache", *NO_SEARCH)
    found = {k: {*map(frozenset, v)} for k, v in metrics_of("run")["near_copies"].items()}
    assert found["conflicts"] & found["leaks"]
    page = show("run")
    pairs = page.each(".pairs > div", "[...e.querySelectorAll('img')].map(each => each.alt)")
    assert len(pairs) == 1 + with_plain_leak
    assert {*map(frozenset, pairs)} == found["conflicts"] | found["leaks"]
    page.click("#conflicts img[alt$='/0.png']")
    page.press("x")
    assert page.texts("#changed small[title]") == ["0.png"]


def test_a_card_counts_the_wrong_labels_that_only_the_enlarged_view_has_room_for(show):
    x, targets = several_labels(classes=30)
    page = show(on_vectors(x=x, y=targets))
    cards = page.each("#errors figcaption", "[e.querySelectorAll('.dispute').length, e.innerText]")
    assert max(count for count, _ in cards) == 4
    place, more = next(
        (n, m) for n, (_, t) in enumerate(cards, 1) if (m := re.search(r"and (\d+) more", t))
    )
    page.click(f"#errors figure:nth-child({place}) .open")
    assert len(page.texts("#viewed .dispute")) == 4 + int(more[1])


def test_the_report_says_what_a_threshold_of_novelty_would_catch(tree_run, photo_run, show):
    page, caught = show(tree_run, width=390), metrics_of(tree_run)["novelty"]["caught"]
    assert page.texts("#novelty td:nth-child(3)") == [f"{share:.0%}" for _, share in caught]
    assert len(caught) == 4
    assert "Unknown samples" in page.texts("#contents a")
    assert page.texts("#novelty pre")[0].endswith("input=INPUT max_novelty=0.95")
    assert not page.texts("#novelty .alert")
    assert "catch far fewer" in show(photo_run).texts("#novelty .alert")[-1]


def test_the_report_of_an_older_model_asks_for_an_update(show):
    old = Path(__file__).parents[1] / "format_2"
    data = "data=folder", f"data.root={old}/photos"
    assert run("evaluate", f"model={old}/run", *data, "output_dir=e").status == 0
    assert "Update its run" in show(Path("e").absolute()).texts("#novelty")[0]
