"""An update of a run on photos: what it encodes, and where each photo ends up."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import fvsvm
from fvsvm.pipeline import encoders
from tests.conftest import ANGLES, NO_SEARCH, run, stripes, train, write_photos
from tests.pipeline.updating.runs import changes, contents, paths_in, results, rows_of, update

RELEASE_1 = Path(__file__).parents[2] / "format_1" / "run"


@pytest.fixture
def old(trained, photos, monkeypatch):
    """A copy of a run, of its photos and of its cache. No vocabulary may be learned again."""
    monkeypatch.setattr(encoders, "fit_vocabulary", lambda *_: pytest.fail("learned again"))
    shutil.copytree(trained.cache, "cache")
    return shutil.copytree(trained.folder, Path("old"))


def updated(old, new="new", *arguments):
    return update(old, new, "data.root=photos", "cache_dir=cache", *arguments)


def test_new_photos_and_a_new_class_are_all_that_is_encoded(old, photos, trained, encoded):
    before = contents(old)
    write_photos(photos, 2, first=10)
    write_photos(photos, 10, {"other": 2.4})
    found = updated(old)
    assert changes(found) == {"new": 16, "new_classes": ["other"]}
    assert len(encoded) == len(set(encoded)) == 16
    assert found["selected"] == trained.metrics["selected"]
    for split in ("train", "val", "test"):
        assert paths_in(old, split) <= paths_in("new", split)
    assert found["samples"] == {"train": 30, "val": 8, "test": 8}
    assert found["update"]["common"]["samples"] == trained.metrics["samples"]["test"]
    unseen = [stripes(angle, 77) for angle in (*ANGLES.values(), 2.4)]
    assert fvsvm.load("new").predict(unseen).tolist() == [*ANGLES, "other"]
    assert contents(old) == before
    for text in (" ".join(found["said"].split()), Path("new/report.html").read_text()):
        assert "Samples since old: 16 new. New classes: other." in text
        assert "on the 6 test samples that both runs held out" in text
    assert "already finished" in updated(old)["said"]


def test_without_a_change_the_scores_stay(old, encoded):
    found = updated(old)
    assert (changes(found), encoded) == ({}, [])
    scores = [fvsvm.load(each).decision_function(stripes(0, 50)) for each in (old, "new")]
    np.testing.assert_allclose(*scores, atol=1e-4)


def test_an_empty_cache_gives_the_same_model(old, photos):
    write_photos(photos, 3, first=10)
    updated(old)
    update(old, "slow", "data.root=photos", "cache_dir=empty")
    scores = [fvsvm.load(each).decision_function(stripes(0, 50)) for each in ("new", "slow")]
    np.testing.assert_allclose(*scores, atol=1e-4)


def test_a_test_photo_never_trains(old, photos):
    moved, renamed, edited, *_ = tests = sorted(paths_in(old, "test"), reverse=True)
    (photos / moved).rename(photos / "across/moved.png")
    (photos / renamed).rename(photos / "slanted/renamed.png")
    stripes(ANGLES["down"], 60).save(photos / edited)
    found = updated(old)
    assert {"across/moved.png", "slanted/renamed.png", *tests[2:]} == paths_in("new", "test")
    assert found["update"]["relabelled"] == 1


def test_a_copy_of_a_test_photo_and_one_that_comes_back_stay_out_of_training(old, photos):
    gone, copied, *_ = sorted(paths_in(old, "test"))
    (photos / gone).rename("away.png")
    assert changes(updated(old)) == {"removed": 1}
    Path("away.png").rename(photos / "across/back.png")
    for number in range(4):
        shutil.copy(photos / copied, photos / f"across/copy {number}.png")
    assert changes(update("new", "newer")) == {"new": 5}
    assert paths_in("newer", "train", "val") == paths_in(old, "train", "val")


def test_an_edit_beside_its_backup_stays_a_test_photo(old, photos):
    for number, name in enumerate(tests := paths_in(old, "test")):
        shutil.copy(photos / name, photos / name.replace(".png", " backup.png"))
        stripes(0, 60 + number).save(photos / name)
    assert changes(updated(old)) == {"new": 6}
    assert len(paths_in("new", "test")) == 12
    assert tests < paths_in("new", "test")


@pytest.mark.parametrize("fate", ["moved", "edited", "removed", "swapped"])
def test_without_an_update_file_test_photos_must_be_in_their_places(old, photos, fate):
    (old / "update.safetensors").unlink()
    tests = paths_in(old, "test")
    own, other = photos / min(tests), photos / max(paths_in(old, "train"))
    contents = own.read_bytes(), other.read_bytes()
    own.rename(elsewhere := Path(photos / "down/moved.png" if fate == "moved" else "away.png"))
    if fate == "edited":
        stripes(ANGLES["down"], 60).save(own)
    if fate == "swapped":
        other.rename(own)
        other.write_bytes(contents[0])
    refusal = run("train", f"update={old}", "data.root=photos", "cache_dir=cache").err
    assert "1 has moved, changed or gone" in refusal
    assert min(tests) in refusal

    elsewhere.replace(own)
    other.write_bytes(contents[1])
    write_photos(photos, 10, {"other": 2.4})
    assert changes(updated(old)) == {"new": 10, "new_classes": ["other"]}
    assert tests < paths_in("new", "test")


def test_corrected_boxes_of_moved_photos_keep_their_splits(photos):
    def write(root, left):
        rows = (f"{p},{p.parent.name},{left},0,60,60\n" for p in sorted(Path(root).glob("*/*")))
        Path("list.csv").write_text("path,label,xmin,ymin,xmax,ymax\n" + "".join(rows))

    write("photos", 0)
    train("list.csv", "old", "cache", "data=list", *NO_SEARCH)
    write(photos.rename("moved"), 1)
    assert changes(update("old", "new")) == {"changed": 30}
    assert [row["split"] for row in rows_of("new")] == [row["split"] for row in rows_of("old")]


def test_edited_photos_of_renamed_groups_keep_their_split(photos):
    def write(prefix):
        rows = (f"{p},{p.parent.name},{prefix}{p.stem}\n" for p in sorted(photos.glob("*/*")))
        Path("list.csv").write_text("path,label,site\n" + "".join(rows))

    write("a")
    train("list.csv", "old", "cache", "data=list", "data.group_column=site", *NO_SEARCH)
    write("b")
    for number, name in enumerate(paths_in("old", "test")):
        stripes(0, 60 + number).save(photos / name)
    update("old", "new")
    assert paths_in("new", "test") == paths_in("old", "test")


def test_the_datas_own_split_gives_way_to_the_runs():
    write_photos(Path("set/train"), 6)
    write_photos(Path("set/test"), 2, first=6)
    train("set", "old", "cache", *NO_SEARCH)
    Path("set/test/down/6.png").rename("set/train/down/6.png")
    stripes(0, 20).save("set/test/across/20.png")
    found = update("old", "new")
    assert paths_in("new", "test") == paths_in("old", "test") | {"across/20.png"}
    assert "kept_splits" in [each["kind"] for each in found["warnings"]]


def test_a_removed_class_is_gone_and_a_renamed_one_is_learned(old, photos, encoded):
    shutil.rmtree(photos / "down")
    (photos / "across").rename(photos / "level")
    found = updated(old)
    classes = {"new_classes": ["level"], "removed_classes": ["across", "down"]}
    assert changes(found) == {"removed": 10, "relabelled": 10} | classes
    assert (found["test"]["top1"], fvsvm.load("new").classes) == (1, ["level", "slanted"])
    assert not encoded


def test_a_run_of_release_1_is_updated():
    shutil.copytree(RELEASE_1, "old")
    write_photos(Path("photos"), 8, ANGLES | {"other": 2.4})
    found = update("old", "new")
    assert changes(found) == {"new": 14, "new_classes": ["other"]}
    assert paths_in("old", "test") <= paths_in("new", "test")
    assert (found["update"]["common"]["samples"], found["test"]["top1"]) == (3, 1)
    assert [each["name"] for each in found["channels"]] == ["sift", "color"]
    assert changes(update("new", "newer")) == {}
    scores = [fvsvm.load(each).decision_function(stripes(0, 50)) for each in ("new", "newer")]
    np.testing.assert_allclose(*scores, atol=1e-3)


def test_codes_and_mirrored_copies_are_kept(photos, encoded):
    train(photos, "old", "cache", "compression=sq8", "features.mirror=true")
    encoded.clear()
    stripes(0, 40).save(photos / "across/40.png")
    found = update("old", "new")
    assert (found["compression"], found["test"]["top1"]) == ("sq8", 1)
    assert encoded == ["across/40.png"] * 2


def test_the_preset_that_was_chosen_is_kept(photos):
    keys = "features=auto", "features.presets=[fv_small]", "features.mirror=true"
    train(photos, "old", "cache", *keys)
    for old, new, first in (("old", "new", 10), ("new", "newer", 11)):
        write_photos(photos, 1, first=first)
        assert update(old, new)["update"]["preset"] == "fv_small"


def test_evaluation_knows_what_an_update_has_seen(old, photos):
    write_photos(photos, 5, first=10)
    found = updated(old)
    given = "model=new", "data=folder", "data.root=photos", "cache_dir=cache"
    assert (
        results("scored", *given, command="evaluate")["samples"]["test"] == found["samples"]["test"]
    )
