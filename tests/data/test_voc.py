"""The PASCAL VOC layout."""

import shutil
from pathlib import Path

import pytest

from fvsvm import FvsvmError
from fvsvm.data.sources.voc import Voc

# Each image's objects, and whether they are difficult. "train" is a class as well as a split.
OBJECTS = {
    "train": {"01": [("cat", 0), ("train", 0)], "02": [("cat", 1), ("train", 1), ("train", 0)]},
    "val": {"03": [("cat", 0)]},
    "test": {"04": [("train", 1)], "05": [("train", 0)]},
}
MARKS = [[1, 1], [-1, 1], [1, 0], [0, -1], [0, 1]]
YEAR = Path("VOCdevkit/VOC2007")
SETS = YEAR / "ImageSets/Main"


@pytest.fixture(autouse=True)
def _tree(_isolated):
    for folder in (SETS, YEAR / "JPEGImages", YEAR / "Annotations"):
        folder.mkdir(parents=True)
    for split, images in (OBJECTS | {"trainval": OBJECTS["train"] | OBJECTS["val"]}).items():
        (SETS / f"{split}.txt").write_text("".join(f"{name}\n" for name in images))
        for label in ("cat", "train"):
            with (SETS / f"{label}_{split}.txt").open("w") as file:
                for name, objects in images.items():
                    flag = 1 if (label, 0) in objects else 0 if (label, 1) in objects else -1
                    print(f"{name} {flag:2}", file=file)
        for name, objects in images.items():
            (YEAR / f"JPEGImages/{name}.jpg").touch()
            form = "<object><part><name>head</name></part><name>{}</name><difficult>{}</difficult>"
            text = "".join(form.format(*each) + "</object>" for each in objects)
            (YEAR / f"Annotations/{name}.xml").write_text(f"<annotation>{text}</annotation>")


def read(root="VOCdevkit", **settings):
    return Voc("voc", root=str(root), **settings).read()


def remove(pattern):
    for file in YEAR.glob(pattern):
        file.unlink()


@pytest.mark.parametrize("root", [".", "VOCdevkit", YEAR])
@pytest.mark.parametrize("absent", ["Annotations/*", "ImageSets/Main/*_*"])
def test_difficult_is_ignored_unless_the_image_has_a_plain_object_too(root, absent):
    remove(absent)
    manifest = read(root)
    assert (manifest.classes, manifest.labels().values.tolist()) == (["cat", "train"], MARKS)
    assert manifest.splits.tolist() == ["train", "train", "val", "test", "test"]
    assert manifest.samples[0].image == YEAR / "JPEGImages/01.jpg"


def test_trainval_alone_is_the_training_set():
    remove("ImageSets/Main/*train.txt")
    remove("ImageSets/Main/*_val.txt")
    remove("ImageSets/Main/val.txt")
    assert read().splits.tolist() == ["train"] * 3 + ["test"] * 2


def test_validation_is_the_test_where_test_labels_are_withheld():
    remove("Annotations/0[45].xml")
    for label in ("cat", "train"):
        (SETS / f"{label}_test.txt").write_text("04  0\n05  0\n")
    assert read().splits.tolist() == ["train", "train", "test"]
    assert read(test_fraction=0).splits.tolist() == ["train", "train", "val"]


def test_one_of_two_years_must_be_chosen():
    shutil.copytree(YEAR, "VOCdevkit/VOC2010")
    with pytest.raises(FvsvmError, match=r"VOC2007, VOC2010: choose one with data\.year"):
        read()
    assert "VOC2010" in read(year=2010).samples[0].path


def test_another_mark_is_another_run():
    before = read().fingerprint()
    (SETS / "cat_val.txt").write_text("03 1\n")
    assert read().fingerprint() == before
    (SETS / "train_val.txt").write_text("03 0\n")
    assert read().fingerprint() != before


def test_faults_are_named():
    def refused(message, root="VOCdevkit"):
        with pytest.raises(FvsvmError, match=message):
            read(root)

    refused("holds no ImageSets", YEAR / "JPEGImages")
    remove("JPEGImages/0[23].jpg")
    refused(r"2 of 5 .*02\.jpg, JPEGImages/03\.jpg")
    (SETS / "cat_val.txt").write_text("\n03 yes\n")
    refused(r"Line 2 of .*cat_val\.txt")
    remove("ImageSets/Main/*_*")
    (YEAR / "Annotations/01.xml").write_text("<annotation>")
    refused(r"01\.xml is not valid XML")
    remove("Annotations/01.xml")
    refused(r"1 of 2 .* missing from .*Annotations \(01\.xml\)")
    remove("ImageSets/Main/*")
    refused("lists no labelled photos")


def test_two_marks_for_one_photo_are_refused():
    (SETS / "cat_val.txt").write_text("03 1\n03 1\n03 -1\n")
    with pytest.raises(FvsvmError, match=r"Line 3 of .*cat_val\.txt"):
        read()


def test_an_empty_list_of_a_class_is_named(caplog):
    (SETS / "train_val.txt").write_text("")
    assert read().labels().values.tolist() == MARKS
    assert "train_val.txt is empty" in caplog.text


def test_a_photo_in_two_splits_is_two_samples_as_in_a_list(caplog):
    remove("ImageSets/Main/*_*")
    (SETS / "test.txt").write_text("01\n05\n")
    manifest = Voc("voc", root="VOCdevkit").manifest()
    names = [sample.name.replace("JPEGImages/", "") for sample in manifest.samples]
    assert names == ["train:01.jpg", "02.jpg", "03.jpg", "test:01.jpg", "05.jpg"]
    assert "stand in two splits flatter the metrics: 1, as " in caplog.text
