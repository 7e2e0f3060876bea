"""YOLO's paths lead where they lead in Ultralytics, or are refused."""

from pathlib import Path

import pytest

from fvsvm import FvsvmError
from tests.data.sets import listed, packed, photo, read, write

BOX = "0 .5 .5 1 1"
OWN = {"train": [0], "val": [1]}


def part(folder, number):
    """One photo, with its boxes under labels/."""
    labels = "labels".join(folder.rsplit("images", 1))
    return {f"{folder}/0.png": photo(number), f"{labels}/0.txt": BOX}


@pytest.fixture(autouse=True)
def _two_versions(_isolated):
    """The photos are 0 and 1 in v1, and 2 and 3 in v2, under the same names."""
    for number, folder in enumerate(f"v{v}/images/{s}" for v in "12" for s in ("train", "val")):
        write(part(folder, number))


def describe(keys, file="v1/data.yaml"):
    write({file: f"names: [cat]\n{keys}".replace("$", Path.cwd().as_posix())})
    return file


def splits(root, **settings):
    found = {}
    for number, _, split in listed(read("yolo", root=root, **settings)):
        found.setdefault(split, []).append(number)
    return found


def names(root):
    return [sample.name.partition("#")[0] for sample in read("yolo", root=root).samples]


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ("", OWN),
        ("train: images/train\nval: ./images/val/\ntest: null", OWN),
        ("train: images\\train\nvalidation: images/val\ntest:", OWN),
        ("train: ../images/train\nval: ../images/val\ntest: ../images/test", OWN),
        ("train: images/val\nval: images/train", {"train": [1], "val": [0]}),
        ("train: images\nval: images", {"train": [0, 1]}),
        ("train: .", {"train": [0, 1]}),
        ("path: .\ntrain: images/train\nval: images/val", OWN),
        ("path: v1\ntrain: images/train\nval: images/val", OWN),
        ("path: images\ntrain: train\nval: val", OWN),
        ("path: /elsewhere\ntrain: images/train\nval: images/val", OWN),
        ("train: $/v2/images/train\nval: $/v2/images/val", {"train": [2], "val": [3]}),
        ("train: [images/train, ../v2/images/train]", {"train": [0, 2]}),
        ("train: images/train\ntest: ../v2/images/val", {"train": [0], "test": [3]}),
        ("path: $\ntrain: v2/images/train\nval: v1/images/val", {"train": [2], "val": [1]}),
    ],
)
def test_the_yaml_file_gives_the_folders(keys, expected):
    assert splits(describe(keys)) == splits("v1") == expected


@pytest.mark.parametrize("path", ["../v2", "v2", "$/v2"])
def test_path_leads_to_the_set_and_names_start_there(path):
    file = describe(f"path: {path}\ntrain: images/train\nval: images/val")
    assert splits(file) == {"train": [2], "val": [3]}
    assert names(file) == ["images/train/0.png", "images/val/0.png"]
    with pytest.raises(FvsvmError, match=r"may be \.\./v2/images/train or images/train"):
        splits("v1")


def test_names_start_at_the_root_though_it_is_a_link():
    describe("train: $/v1/images/train\nval: ../v2/images/val")
    Path("link").symlink_to("v1")
    assert names("link") == ["../v2/images/val/0.png", "images/train/0.png"]


def test_labels_lie_beside_the_images_that_a_link_leads_to():
    Path(describe("train: train", "set/data.yaml")).with_name("train").symlink_to(
        "../v2/images/val"
    )
    assert splits("set") == {"train": [3]}


@pytest.mark.parametrize(
    ("file", "line", "number"),
    [
        ("val.txt", "./images/val/0.png", 1),
        ("lists/held.txt", "./../images/val/0.png", 1),
        ("lists/held.txt", "images\\val\\0.png", 1),
        ("val.txt", "data/images/val/0.png", 1),
        ("val.txt", "v1/images/val/0.png", 1),
        ("val.txt", "v2/images/val/0.png", 3),
        ("val.txt", "$/v2/images/val/0.png", 3),
    ],
)
def test_a_list_gives_its_images(file, line, number):
    write({f"v1/{file}": f"\n{line} \n".replace("$", Path.cwd().as_posix())})
    assert splits(describe(f"train: images/train\nval: {file}")) == {"train": [0], "val": [number]}


def test_lists_need_no_yaml_file_and_may_lie_in_an_archive():
    files = part("images/a", 0) | part("images/b", 1) | part("images/train_old", 2)
    files |= {"train.txt": "data/images/a/0.png", "val.txt": "images/b/0.png", "args.yaml": "a: 3"}
    write(files | {"set.zip": packed(files, ".zip")})
    manifest = read("yolo", root="set.zip")
    assert listed(manifest) == [(0, "0", "train"), (1, "0", "val")]
    assert manifest.left_out == ["Images that no split lists are left out: 1"]


def test_the_boxes_of_a_photo_called_train_are_no_list():
    write({"set/train.png": photo(0), "set/train.txt": BOX})
    assert splits("set") == {"": [0]}


@pytest.mark.parametrize(
    "keys",
    [
        "train: /elsewhere/images/train",
        "path: /elsewhere\ntrain: /elsewhere/images/train",
        "train: [images/train, images/val, ../v3/images/train]",
        "train: images/train\nval: /elsewhere/images/val",
        "train: images/train\nval: ends.txt",
        "train: images/train\nval: foreign.txt",
    ],
)
def test_a_path_is_not_matched_by_its_ending(keys):
    write({"v1/ends.txt": "val/0.png", "v1/foreign.txt": "/elsewhere/images/val/0.png"})
    with pytest.raises(FvsvmError, match="There is no image at"):
        splits(describe(keys))
    write({"v1/ends.txt": "./images/val/0.png"})
    assert splits(describe("train: images/train\nval: ends.txt")) == OWN


def test_a_missing_path_only_warns_where_no_image_is_left_over(caplog):
    write({"v1/val.txt": "./images/val/0.png\n./images/val/9.png"})
    assert splits(describe("train: images/train\nval: val.txt\ntest: images/test")) == OWN
    assert "no image: 2, as ./images/val/9.png" in caplog.text


def test_a_line_that_fits_two_photos_is_refused():
    write(part("images/val", 4) | {"v1/val.txt": "images/val/0.png"})
    with pytest.raises(FvsvmError, match=r"may be \.\./images/val/0\.png or images/val/0\.png"):
        splits(describe("train: images/train"))


def test_data_yaml_goes_before_other_yaml_files():
    describe("train: images/val", "v1/a.yaml")
    describe("train: images/train")
    assert splits("v1") == {"train": [0]}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no names and no train"),
        ("names:\n\t0: cat", "not valid YAML .* on line 2"),
        ("names: [cat, cat]", "two classes one name"),
        ("names: {0: cat, 1: dog, 1: eel}", "gives 1 twice"),
        ("names: [cat, dog]\ntrain: images/train\ntrain: images/val", "gives train twice"),
        ("nc: 3\nnames: [cat dog, eel]", "2 names, and nc is 3"),
        ("names: [cat, [dog]]", "lack the class 1"),
    ],
)
def test_names_that_could_be_misread_are_refused(text, message):
    write({"v1/labels/val/0.txt": "1 .5 .5 1 1", "v1/data.yaml": text})
    with pytest.raises(FvsvmError, match=message):
        splits("v1")


def test_key_points_are_not_taken_for_a_polygon():
    write({"v1/labels/val/0.txt": f"{BOX} .1 .1 2 .2 .2 2"})
    with pytest.raises(FvsvmError, match="kpt_shape"):
        splits("v1")
    assert splits(describe("kpt_shape: [2, 3]")) == OWN


def test_yolos_names_are_checked_as_a_lists_are(caplog):
    files = {"images/0.png": photo(0), "labels/0.txt": "0 .5 .5 1 1\n1 .5 .5 .5 .5"}
    write(files | {"data.yaml": "names: [cat, Cat]"}, "set")
    assert read("yolo", root="set").classes == ["Cat", "cat"]
    assert "'Cat' and 'cat' are two classes" in caplog.text
    write({"set/data.yaml": "names:\n  0: cat\n  1:\n"})
    with pytest.raises(FvsvmError, match="lack the class 1"):
        read("yolo", root="set")


def test_a_repeated_line_is_one_box():
    write({"images/0.png": photo(0), "labels/0.txt": "0 .5 .5 1 1\n" * 2}, "twice")
    assert len(read("yolo", root="twice").samples) == 1


def test_names_that_are_no_list_are_not_passed_over():
    files = {"images/0.png": photo(0), "labels/0.txt": "0 .5 .5 1 1"}
    write(files | {"data.yaml": "names: trees.txt"}, "named")
    with pytest.raises(FvsvmError, match="are no list"):
        read("yolo", root="named")


@pytest.mark.parametrize("title", ["classes", "Class names", "Pets:", "#pets", "[pets]"])
def test_a_title_above_the_names_is_refused(title):
    write({"v1/classes.txt": f"{title}\ncat\n"})
    with pytest.raises(FvsvmError, match="may be a title or the name of 0"):
        read("yolo", root="v1")


@pytest.mark.parametrize("text", ["label", "cat\ndog", "class a\nclass b"])
def test_a_first_name_that_can_be_no_title_names_0(text):
    write({"v1/classes.txt": text})
    assert read("yolo", root="v1").classes == text.split("\n")[:1]
