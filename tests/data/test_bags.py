"""Bags of descriptors: a file for each, or packed into arrays."""

from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.numpy import save_file

from fvsvm import FvsvmError
from fvsvm.data.images.loading import UnreadableImageError
from fvsvm.data.sources.bags import Bags, as_bag_list, find_bags, read_bag

LENGTHS = np.array([2, 0, 3, 1])
ROWS = np.arange(18.0).reshape(6, 3)
BAGS = [ROWS[:2], ROWS[:0], ROWS[2:5], ROWS[5:]]
LABELS = np.array([7, 5, 7, 5])


def save(name, array):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    np.save(name, array)
    return Path(name)


def assert_bags(items, expected=BAGS):
    assert [read_bag(item, 3).tolist() for item in items] == [bag.tolist() for bag in expected]


def assert_packed(manifest):
    assert_bags(sample.image for sample in manifest.samples)
    assert [int(manifest.classes[label]) for label in manifest.labels().values] == LABELS.tolist()
    assert manifest.bag_dimension == 3


def test_class_folders_under_split_folders():
    names = ["test/a/0.npy", "train/a/1.npy", "train/a/deep/2.npy", "train/b/3.npy"]
    files = [save(f"set/{name}", bag) for name, bag in zip(names, BAGS, strict=True)]
    manifest = Bags("bags", root="set").read()
    assert [sample.image for sample in manifest.samples] == files
    assert manifest.splits.tolist() == ["test", "train", "train", "train"]
    assert (manifest.classes, manifest.labels().values.tolist()) == (["a", "b"], [0, 0, 0, 1])
    assert manifest.bag_dimension == 3
    assert find_bags(Path("set")) == (list(map(str, files)), files)
    assert_bags(files)


def test_the_dimension_is_that_of_most_bags():
    for number, width in enumerate([9, 3, 3]):
        save(f"set/a/{number}.npy", np.ones((2, width)))
    Path("set/a/00.npy").write_text("damaged")
    assert Bags("bags", root="set").read().bag_dimension == 3
    save("set/a/4.npy", np.ones((2, 5)))
    with pytest.raises(FvsvmError, match="transposed"):
        Bags("bags", root="set").read()


@pytest.mark.parametrize("index", [{"lengths": LENGTHS}, {"offsets": np.array([0, 2, 2, 5, 6])}])
@pytest.mark.parametrize("root", ["set.npz", "set.safetensors", "set"])
def test_bags_end_to_end(index, root):
    arrays = {"descriptors": ROWS, "labels": LABELS, **index}
    np.savez("set.npz", **arrays)
    save_file(arrays, "set.safetensors")
    for name, array in arrays.items():
        save(f"set/{name}.npy", array)
    assert_packed(Bags("bags", root=root).read())
    names, bags = find_bags(Path(root))
    assert names == [f"{root}:{number}" for number in range(4)]
    assert_bags(bags)


def test_a_stack_with_and_without_padding():
    stack = np.full((4, 3, 3), np.nan)
    for padded, bag in zip(stack, BAGS, strict=True):
        padded[: len(bag)] = bag
    np.savez("set.npz", x=stack, lengths=LENGTHS, y=LABELS)
    assert_packed(Bags("bags", root="set.npz").read())
    whole = ROWS.reshape(2, 3, 3)
    Path("labels.txt").write_text("cat\ndog\n")
    manifest = Bags("bags", root=str(save("stack.npy", whole)), labels="labels.txt").read()
    assert manifest.classes == ["cat", "dog"]
    assert_bags([sample.image for sample in manifest.samples], whole)
    assert_bags(find_bags(Path("stack.npy"))[1], whole)


def test_splits_in_one_file():
    train = {"x_train": ROWS[:5], "lengths_train": LENGTHS[:3], "y_train": LABELS[:3]}
    np.savez("set.npz", **train, x_test=ROWS[None, 5:], y_test=LABELS[3:])
    assert_packed(manifest := Bags("bags", root="set.npz").read())
    assert manifest.splits.tolist() == ["train"] * 3 + ["test"]


def test_another_label_is_another_run():
    found = set()
    for labels in (LABELS, LABELS[::-1]):
        np.savez("set.npz", x=ROWS, lengths=LENGTHS, y=labels)
        found.add(Bags("bags", root="set.npz").read().fingerprint())
    assert len(found) == 2


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"lengths": LENGTHS + 1}, "accounts for 10 of 6"),
        ({"lengths": np.array([7, -1, 0, 0])}, "from 0 up"),
        ({"lengths": None, "offsets": np.array([0, 2, 2, 5])}, "offsets end with it"),
        ({"lengths": None, "offsets": np.array([2, 2, 5, 6])}, "rise from 0"),
        ({"lengths": None}, "called lengths or offsets"),
        ({"x": ROWS.reshape(2, 3, 3)}, "give 2 lengths"),
        ({"x": np.where(ROWS == 9, np.nan, ROWS)}, "bag 2 of .* row 1 holds NaN"),
        ({"x": np.array(BAGS, object)}, "never unpickled"),
        ({"y": LABELS[:3]}, "there are 4 bags"),
        ({"y": None}, "data.labels"),
    ],
)
def test_a_bad_file_of_bags_is_named(change, message):
    arrays = {"x": ROWS, "lengths": LENGTHS, "y": LABELS} | change
    np.savez("set.npz", **{name: array for name, array in arrays.items() if array is not None})
    with pytest.raises(FvsvmError, match=message):
        Bags("bags", root="set.npz").read()


@pytest.mark.parametrize("array", [ROWS, np.asfortranarray(ROWS), ROWS.astype(">i2"), np.array([])])
def test_a_bag_is_read_as_writable_float32(array):
    for item in (array, save("a.npy", array), "a.npy", torch.tensor(array.tolist()).bfloat16()):
        bag = read_bag(item, 3)
        assert (type(bag), bag.dtype, bag.shape) == (np.ndarray, np.float32, (len(array), 3))
        assert (bag.flags.c_contiguous, bag.flags.writeable) == (True, True)
        assert bag.tolist() == array.tolist()


@pytest.mark.parametrize(
    ("array", "reason"),
    [
        (ROWS.T, "6 dimensions where 3 .* transpose"),
        (ROWS[0], r"shape \(3,\)"),
        (ROWS.astype(str), "matrix of numbers"),
        (ROWS * 1e300, "row 0 holds"),
        (np.full((1, 3), np.nan), "row 0 holds NaN"),
        (ROWS.astype(object), "object"),
    ],
)
def test_a_bad_bag_is_an_error_and_its_file_is_unreadable(array, reason):
    with pytest.raises(FvsvmError, match=reason) as caught:
        read_bag(array, 3)
    assert not isinstance(caught.value, UnreadableImageError)
    with pytest.raises(UnreadableImageError, match=reason):
        read_bag(save("a.npy", array), 3)


def test_a_cut_or_missing_file_is_unreadable():
    whole = save("a.npy", ROWS).read_bytes()
    for size in (0, 5, 40, len(whole) - 1):
        Path("a.npy").write_bytes(whole[:size])
        with pytest.raises(UnreadableImageError, match="damaged"):
            read_bag("a.npy", 3)
    assert find_bags(Path("a.npy")) == (["a.npy"], [Path("a.npy")])
    with pytest.raises(UnreadableImageError, match="No such file"):
        read_bag("absent.npy", 3)


def test_one_bag_or_many():
    inputs = "a.npy", ROWS, torch.ones(5, 2, 3), iter(BAGS), np.array(BAGS, object)
    assert [len(as_bag_list(each)) for each in inputs] == [1, 1, 5, 4, 4]
    with pytest.raises(FvsvmError, match="holds no bags"):
        as_bag_list(3)


def test_groups_that_do_not_fit_the_bags_are_refused():
    bags = np.ones((2, 3, 2))
    np.savez("short.npz", descriptors=bags, labels=[0, 1], groups=[1])
    np.savez(
        "half.npz", x_train=bags, y_train=[0, 1], x_test=bags, y_test=[0, 1], groups_test=[1, 2]
    )
    for name in "ab":
        Path("set", name).mkdir(parents=True)
        np.save(f"set/{name}/1.npy", bags[0])
    Path("set/groups.txt").write_text("1\n2\n")
    for root in ("short.npz", "half.npz", "set"):
        with pytest.raises(FvsvmError, match=r"or add data\.groups=none"):
            Bags(name="bags", root=root).manifest()
        assert Bags(name="bags", root=root, groups="none").manifest().groups is None


def test_two_bags_with_one_name_do_not_count_as_one():
    save("set/a/1.npy", ROWS)
    torch.save(torch.tensor(ROWS + 1), "set/a/1.pt")
    with pytest.raises(FvsvmError, match=r"1\.npy and 1\.pt hold different bags"):
        Bags("bags", root="set").read()


def test_a_file_with_lengths_is_many_bags_and_one_with_a_count_a_descriptor_is_one():
    torch.save({"x": torch.tensor(ROWS), "clip_lengths": LENGTHS.tolist()}, "many.pt")
    assert_bags(find_bags(Path("many.pt"))[1])
    torch.save({"features": torch.tensor(ROWS), "cell_counts": [1] * 6}, "one.pt")
    assert_bags(find_bags(Path("one.pt"))[1], [ROWS])
