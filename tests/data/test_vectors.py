"""Ready-made vectors, and the labels beside them."""

from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from fvsvm import FvsvmError
from fvsvm.data.sources.bags import Bags
from fvsvm.data.sources.vectors import Vectors

X = np.arange(12, dtype=np.float16).reshape(4, 3)
Y = np.array([2, 0, 2, 1])
NAMES = ["007", "NA", "1.0", "sea, café"]
LIST = '007\nNA\n1.0\n"sea, café"\n'


def read(root="x.npy", **settings):
    return Vectors("vectors", root=root, **settings).read()


def listed(text, **settings):
    np.save("x.npy", X)
    Path("labels.txt").write_bytes(text.encode())
    return read(labels="labels.txt", **settings)


def names(manifest):
    return [manifest.classes[label] for label in manifest.labels().values]


def test_each_format_gives_the_same_data():
    np.save("x.npy", X)
    np.save("y.npy", Y)
    np.savez_compressed("both.npz", embeddings=X, labels=Y[:, None] * 1.0, paths=np.array(NAMES))
    np.savez("unnamed.npz", X, Y)
    save_file({"X": torch.tensor(X).bfloat16(), "y": torch.eye(3)[Y]}, "both.safetensors")
    found = [read(labels="y.npy"), *map(read, ["both.npz", "unnamed.npz", "both.safetensors"])]
    for manifest in found:
        assert names(manifest) == Y.tolist()
        np.testing.assert_array_equal(manifest.matrices.arrays[0], X)
    assert isinstance(found[0].matrices.arrays[0], np.memmap)


def test_names_give_the_splits():
    Path("set/Test").mkdir(parents=True)
    np.savez("set/train.npz", x=X, y=Y)
    np.save("set/X_valid.npy", X[:2])
    np.save("set/y_valid.npy", Y[:2])
    np.save("set/Test/vectors.npy", X[:1])
    Path("set/Test/labels.txt").write_text("1\n")
    manifest = read("set")
    assert manifest.splits.tolist() == ["train"] * 4 + ["val"] * 2 + ["test"]
    assert names(manifest) == list("2021201")


@pytest.mark.parametrize(
    "text",
    [
        LIST,
        LIST.strip(),
        "\ufeff" + LIST.replace("\n", "\r\n"),
        LIST.replace("\n", "\r"),
        LIST.replace("\n", " \n\n"),
        LIST.replace("\n", ";\n") + ";\n",
        "label\n" + LIST,
        "Our labels\n\nClass name\n" + LIST,
    ],
)
def test_a_list_as_users_save_it(text):
    assert names(listed(text)) == NAMES


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a\nb\nc\n", "3 labels for 4 vectors"),
        ("label\na\nb\nc\n", "3 labels for 4 vectors"),
        ("a\n\nb\nc\n", "Line 2 .* has no label"),
        ("a\nb,c\nb\nc\n", "Line 2 .* data.several_labels=true"),
    ],
)
def test_an_ambiguous_list_is_refused(text, message):
    with pytest.raises(FvsvmError, match=message):
        listed(text)


def test_several_labels_from_a_list_or_a_matrix():
    marks = [[1, 1], [0, 0], [-1, 1], [1, 0]]
    np.savez("marks.npz", x=X, y=marks)
    for manifest in (listed("a, b\n\n?a;b\na\n", several_labels=True), read("marks.npz")):
        assert manifest.multilabel
        assert manifest.labels().values.tolist() == marks


def test_a_list_of_classes_names_numbered_labels():
    Path("classes.txt").write_text("cat\ntench, Tinca tinca\neel\n")
    found = names(listed("2\n0\n2\n1\n", classes="classes.txt"))
    assert found == ["eel", "cat", "eel", "tench, Tinca tinca"]


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": np.where(X == 7, np.nan, X), "y": Y}, "row 2 holds NaN"),
        ({"x": np.where(X == 11, np.inf, X), "y": Y}, "row 3 holds infinity"),
        ({"x": X, "y": Y[:3]}, r"shape \(3,\), and there are 4 vectors"),
        ({"x": X, "y": Y / 2}, "Row 3 .* whole numbers"),
        ({"x": X, "y": Y.astype(object)}, "never unpickled"),
        ({"x": X[..., None], "y": Y}, "one row for each sample"),
        ({"x": X[:0], "y": Y[:0]}, "no rows"),
        ({"x": X}, "bad.npz:x has no labels"),
        ({"x": X, "ids": Y}, "bad.npz:x has no labels"),
        ({"x": X, "y": Y, "labels": Y}, "bad.npz:y, bad.npz:labels all hold labels"),
        ({"x": X, "y": Y, "paths": NAMES[:3]}, "give each one path"),
        ({"x": X, "y": np.eye(4), "classes": ["a", "b"]}, "one name to each of 4 columns"),
        ({"x": X, "y": np.eye(4), "classes": list("abca")}, "Two classes .* are called a"),
        ({"x_train": X, "y_test": Y}, "y_test belongs to no array"),
        ({"x_train_test": X, "x_val": X}, "says two splits"),
        (
            {"x_train": X, "y_train": Y, "x_test": X, "y_test": Y, "splits": ["val"] * 8},
            "splits belongs to no array",
        ),
        ({"a": X, "b": X, "y": Y}, "several matrices"),
        ({"x_train": X, "y_train": Y, "x_test": X[:, :2], "y_test": Y}, "2 dimensions where 3"),
        ({"x_train": X, "y_train": Y, "x": X, "y": Y}, "name its split, or remove it"),
    ],
)
def test_bad_arrays_are_named(arrays, message):
    np.savez("bad.npz", **arrays)
    with pytest.raises(FvsvmError, match=message):
        read("bad.npz")


@pytest.mark.parametrize("size", [0, 40, -5])
@pytest.mark.parametrize("name", ["x.npy", "x.npz", "x.safetensors"])
def test_a_file_that_is_cut_short_is_named(name, size):
    np.save("x.npy", X)
    np.savez("x.npz", x=X)
    save_file({"x": torch.tensor(X)}, "x.safetensors")
    Path(name).write_bytes(Path(name).read_bytes()[:size])
    with pytest.raises(FvsvmError, match=f"{name} is damaged"):
        read(name)


@pytest.mark.parametrize("source", [Vectors, Bags])
def test_arrays_beside_the_labels_give_the_splits_and_the_classes(source):
    x, splits = X if source is Vectors else X[:, None], ["train", "valid", "Test", "train"]
    arrays = {"x": x, "y": [[1, 1], [0, 0], [-1, 1], [1, 0]], "classes": ["b", "a"]}
    np.savez("set.npz", **arrays, splits=splits)
    found = source("any", root="set.npz").read()
    assert (found.classes, found.splits.tolist()) == (["b", "a"], ["train", "val", "test", "train"])
    np.savez("set.npz", **arrays, splits=splits[1:])
    with pytest.raises(FvsvmError, match=r"splits has shape \(3,\), and there are 4"):
        source("any", root="set.npz").read()
    np.savez("set.npz", **arrays, splits=[*splits[1:], "dev"])
    with pytest.raises(FvsvmError, match="train, val or test for each row"):
        source("any", root="set.npz").read()


@pytest.mark.parametrize(
    ("train", "val"),
    [
        ("pretrained_{}_train", "pretrained_{}_val"),
        ("latest_{}_train", "latest_{}_val"),
        ("{}train", "{}val"),
        ("train{}", "valid{}"),
        ("{}_values_train", "{}_values_dev"),
    ],
)
def test_only_whole_words_name_a_split(train, val):
    names = [form.format(role) for form in (train, val) for role in "xy"]
    np.savez("set.npz", **dict(zip(names, (X, Y, X[:2], Y[:2]), strict=True)))
    assert read("set.npz").splits.tolist() == ["train"] * 4 + ["val"] * 2


def test_labels_in_brackets_are_several():
    manifest = listed('[\'a\', \'b\']\n[]\n"[""b""]"\na\n', several_labels=True)
    assert manifest.labels().values.tolist() == [[1, 1], [0, 0], [0, 1], [1, 0]]


SPLIT = {"x_train": np.eye(2), "y_train": [0, 1], "x_test": np.eye(2), "y_test": [0, 1]}


@pytest.mark.parametrize(
    "arrays",
    [
        {"x": np.eye(2), "y": [0, 1], "groups": [1]},
        {"x": np.eye(2), "y": [0, 1], "groups": [[1, 2], [3, 4]]},
        SPLIT | {"groups": [1, 2, 3, 4]},
        SPLIT | {"groups_train": [1, 2]},
        SPLIT | {"groups_train": [1, 2], "groups_test": [1, 2, 3]},
    ],
)
def test_groups_that_do_not_fit_are_refused(arrays):
    np.savez("set.npz", **arrays)
    with pytest.raises(FvsvmError, match=r"or add data\.groups=none"):
        Vectors(name="vectors", root="set.npz").manifest()
    assert Vectors(name="vectors", root="set.npz", groups="none").manifest().groups is None


def test_a_text_file_with_too_few_groups_is_refused():
    np.savez("set.npz", x=np.eye(3), y=[0, 1, 1])
    Path("groups.txt").write_text("a\n\nb\n")
    with pytest.raises(FvsvmError, match="give each one group"):
        Vectors(name="vectors", root=".").manifest()


def test_splits_count_in_a_file_of_a_folder_too():
    Path("set").mkdir()
    np.savez("set/data.npz", x=X, y=Y, splits=["train", "test"] * 2)
    assert read("set").splits.tolist() == ["train", "test"] * 2


def test_a_text_file_gives_the_splits_or_is_refused():
    np.savez("data.npz", x=X, y=Y)
    Path("splits.txt").write_text("train\nTest\nvalid\ntrain\n")
    assert read(".").splits.tolist() == ["train", "test", "val", "train"]
    for text in ("split\ntrain\ntest\ntrain\n", "3,train\n2,test\n1,val\n0,train\n", "", "test\n"):
        Path("splits.txt").write_text(text)
        with pytest.raises(FvsvmError, match=r"splits\.txt"):
            read(".")


def test_a_list_of_classes_names_several_labels():
    Path("classes.txt").write_text("name\ncat\ndog\neel\n")
    manifest = listed("0, 2\n1\n2\n0\n", several_labels=True, classes="classes.txt")
    assert manifest.labels().names_of(0) == ["cat", "eel"]


def test_lines_of_tags_in_an_array_are_no_classes():
    np.savez("set.npz", x=X, y=["a b", "a", "b", "a b"])
    with pytest.raises(FvsvmError, match="lines of labels"):
        read("set.npz", several_labels=True)


@pytest.mark.parametrize(("suffix", "kind"), [(".mat", "a MATLAB file"), (".pkl", "a pickle")])
def test_a_container_that_is_not_read_is_named(suffix, kind):
    Path("set").mkdir()
    Path(f"set/labels{suffix}").touch()
    for root in (f"set/labels{suffix}", "set"):
        with pytest.raises(FvsvmError, match=f"labels{suffix} is {kind}"):
            read(root)
    np.save("set/x.npy", X)
    with pytest.raises(FvsvmError, match=f"no labels .* labels{suffix} is {kind}"):
        read("set")


@pytest.mark.parametrize("separator", ["|", "+"])
def test_an_array_of_joined_labels_is_no_class_for_each_combination(separator):
    np.savez("set.npz", x=np.eye(2), y=["a", f"a{separator}b"])
    with pytest.raises(FvsvmError, match="save them as a text file"):
        read("set.npz", label_separator=separator)
