"""Photos in class folders, and the splits that are drawn for them."""

from collections import Counter

import numpy as np
import pytest

from fvsvm import FvsvmError
from fvsvm.data import splits
from fvsvm.data.manifest import Manifest, Sample
from fvsvm.data.sources.folder import Folder
from fvsvm.data.splits import draw_splits
from tests.conftest import stripes


def listing(root, *names, nested=False):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    manifest = Folder("folder", root=str(root), nested=nested).samples()
    rows = zip(manifest.samples, manifest.labels().values, manifest.splits, strict=True)
    return {sample.name: (manifest.classes[label], split) for sample, label, split in rows}


def test_only_photos_in_class_folders_are_listed(tmp_path):
    junk = [
        ".ipynb_checkpoints/a.jpg",
        "__MACOSX/cat/a.jpg",
        "cat/._a.jpg",
        "cat/Thumbs.db",
        "a.jpg",
    ]
    assert listing(tmp_path, "cat/a.JPG", "cat/old/b.gif", "007/c.jfif", *junk) == {
        "007/c.jfif": ("007", ""),
        "cat/a.JPG": ("cat", ""),
        "cat/old/b.gif": ("cat", ""),
    }


def test_split_folders_are_found_in_their_usual_spellings(tmp_path):
    found = listing(tmp_path, "Train/cat/a.png", "valid/cat/b.png", "test_set/dog/c.png")
    assert sorted(found.values()) == [("cat", "train"), ("cat", "val"), ("dog", "test")]


@pytest.mark.parametrize("top", ["", "train/"])
def test_subfolders_become_classes_on_request(top, tmp_path, caplog):
    caplog.set_level("INFO", "fvsvm")
    listing(tmp_path, f"{top}milk/a.png")
    assert "data.nested=true" not in caplog.text
    listing(tmp_path, f"{top}fruit/apple/a.png", f"{top}fruit/pear/a.png")
    assert "data.nested=true" in caplog.text
    found = listing(tmp_path, nested=True).values()
    assert [label for label, _ in found] == ["fruit/apple", "fruit/pear", "milk"]
    assert "no classes" not in caplog.text
    flat, nested = (Folder("folder", root=str(tmp_path), nested=n).read() for n in (False, True))
    assert flat.fingerprint() != nested.fingerprint()  # or one would pass for the other's run


def test_a_class_behind_a_broken_link_is_warned_of(tmp_path, caplog):
    (tmp_path / "bird").symlink_to("unmounted/bird")
    assert len(listing(tmp_path, "cat/a.png")) == 1
    assert "bird is a link that leads nowhere" in caplog.text


def test_train_can_be_a_class(tmp_path):
    assert set(listing(tmp_path, "train/a.png", "bus/b.png").values()) == {
        ("train", ""),
        ("bus", ""),
    }


def test_a_train_folder_that_may_be_either_is_refused(tmp_path):
    with pytest.raises(FvsvmError, match="may be a split, or a class"):
        listing(tmp_path, "train/steam/a.png", "bus/b.png")


def test_links_are_followed_but_loops_are_not(tmp_path):
    listing(tmp_path, "elsewhere/b.png", "photos/cat/a.png")
    (tmp_path / "photos/dog").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "photos/cat/up").symlink_to(tmp_path)
    (tmp_path / "photos/cat/self").symlink_to("self")
    assert list(listing(tmp_path / "photos")) == ["cat/a.png", "dog/b.png"]


def test_a_photo_with_no_usual_extension_is_found_by_its_contents(tmp_path, caplog):
    listing(tmp_path, "cat/phone.HEIC", "cat/camera.cr2", "cat/film.mov", "cat/notes.txt")
    for name in ("cat/IMG_1", "cat/a.jpg_large"):
        stripes(0, 0).save(tmp_path / name, "JPEG")
    with caplog.at_level("INFO", "fvsvm"):
        found = listing(tmp_path)
    assert list(found) == ["cat/IMG_1", "cat/a.jpg_large", "cat/camera.cr2", "cat/phone.HEIC"]
    assert f"passed over: 1, as {tmp_path}/cat/film.mov" in caplog.text


@pytest.mark.parametrize("place", ["test", "Test/unknown", "test/images"])
def test_an_unlabelled_test_folder_is_left_out(place, tmp_path, caplog):
    found = listing(tmp_path, "train/cat/a.png", "train/dog/b.png", f"{place}/c.png")
    assert sorted(found.values()) == [("cat", "train"), ("dog", "train")]
    assert "fvsvm.predict labels them" in caplog.text


@pytest.mark.parametrize("split", ["", "train/"])
def test_an_empty_class_is_named(split, tmp_path, caplog):
    found = listing(tmp_path, f"{split}cat/a.png", f"{split}bird/Thumbs.db", "$RECYCLE.BIN/b.png")
    assert [label for label, _ in found.values()] == ["cat"]
    assert caplog.messages == ["Folders that hold no photos are no classes: bird"]


def test_an_accent_is_one_class_however_it_is_coded(tmp_path):
    found = listing(tmp_path, "train/cafe\u0301/a.png", "test/caf\u00e9/b.png")
    assert {label for label, _ in found.values()} == {"caf\u00e9"}


def split(sizes, given=None, seed=0, val=0.2, test=0.2):
    labels = [name for name, size in sizes.items() for _ in range(size)]
    samples = [Sample(str(number), np.zeros(1)) for number in range(len(labels))]
    manifest = Manifest.of_single_labels(samples, labels, given or [""] * len(labels))
    drawn = draw_splits(manifest, val_fraction=val, test_fraction=test, seed=seed).splits.tolist()
    return drawn, Counter(zip(labels, drawn, strict=True))


def test_splits_are_stratified_and_every_class_keeps_a_training_sample():
    _, counts = split({"a": 100, "b": 25, "c": 1})
    assert [counts["a", s] for s in ("train", "val", "test")] == [64, 16, 20]
    assert [counts["b", s] for s in ("train", "val", "test")] == [16, 4, 5]
    assert split({"a": 2, "c": 1}, val=0.9, test=0.9)[1].keys() >= {("a", "train"), ("c", "train")}


def test_splits_follow_the_seed():
    assert split({"a": 50})[0] == split({"a": 50})[0] != split({"a": 50}, seed=1)[0]


def test_a_given_split_is_kept_and_only_the_missing_one_is_drawn():
    drawn, counts = split({"a": 13}, ["test"] * 3 + ["train"] * 10)
    assert drawn[:3] == ["test"] * 3
    assert counts == {("a", "test"): 3, ("a", "val"): 2, ("a", "train"): 8}


def test_fractions_of_zero_leave_everything_for_training():
    assert set(split({"a": 9}, val=0, test=0)[0]) == {"train"}


def test_validation_is_capped(monkeypatch):
    monkeypatch.setitem(splits.MAX_DRAWN, "val", 30)
    _, counts = split({"a": 200, "b": 100}, test=0)
    assert (counts["a", "val"], counts["b", "val"]) == (20, 10)
