"""Where groups come from, and how they are shared out among splits and folds."""

from pathlib import Path

import numpy as np
import pytest
from sklearn.model_selection import StratifiedGroupKFold

from fvsvm.data.groups import partition_groups, with_groups
from fvsvm.data.manifest import Manifest, Sample
from fvsvm.data.sources.bags import Bags
from fvsvm.data.sources.folder import Folder
from fvsvm.data.sources.lists import PhotoList
from fvsvm.data.sources.vectors import Vectors
from fvsvm.data.splits import draw_folds, draw_splits
from fvsvm.runtime.errors import FvsvmError

EYE = np.eye(2)


def touch(*paths):
    for path in map(Path, paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()


def groups_of(source):
    manifest = source.manifest()
    return [manifest.group_names[group] for group in manifest.groups]


def listed(labels, groups):
    samples = [Sample(str(number), None) for number in range(len(labels))]
    manifest = Manifest.of_single_labels(samples, list(map(str, labels)), [""] * len(labels))
    return with_groups(manifest, list(map(str, groups)))


def uneven(seed, mixed):
    """Groups of 1 to 30 samples, in classes of very different sizes."""
    random = np.random.default_rng(seed)
    groups = np.repeat(np.arange(150), random.integers(1, 30, 150))
    labels = random.choice(4, 150, p=[0.55, 0.25, 0.1, 0.1])[groups]
    return np.where(random.random(len(groups)) < mixed, labels[::-1], labels), groups


def test_the_folder_below_the_class_is_the_group_whatever_it_is_called():
    touch("p/train/1/1/a.jpg", "p/train/1/7/deep/b.jpg", "p/train/train/7/c.jpg", "p/test/1/d.jpg")
    found = groups_of(Folder(name="folder", root="p", groups="folder"))
    assert found == ["(alone) test/1/d.jpg", "1", "7", "7"]


def test_a_pattern_is_matched_against_the_path_below_the_root():
    touch("id9/a/id1_x.jpg", "id9/a/id1_y.jpg", "id9/b/id22_x.jpg")
    assert groups_of(Folder(name="folder", root="id9", groups=r"id(\d+)(_)")) == ["1", "1", "22"]


@pytest.mark.parametrize(
    ("rule", "cause"),
    [
        ("folder", "needs a subfolder"),
        ("specimen", "data.group_column"),
        ("(a", "no regular expression"),
        ("(x)", "finds no group in b/y.jpg"),
        ("(z)?jpg", "finds no group in a/x.jpg"),
    ],
)
def test_a_rule_that_gives_some_photo_no_group_is_refused(rule, cause):
    touch("p/a/x.jpg", "p/b/y.jpg")
    with pytest.raises(FvsvmError, match=cause):
        Folder(name="folder", root="p", groups=rule).manifest()


def test_a_list_gives_groups_by_a_column_that_is_then_no_label():
    touch("v1/a.jpg", "v1/b.jpg", "v2/c.jpg")
    Path("l.csv").write_text("file,patient,finding\nv1/a.jpg,07,x\nv1/b.jpg,7,y\nv2/c.jpg,07,y\n")
    source = PhotoList(name="list", train="l.csv", group_column="Patient")
    assert (groups_of(source), source.manifest().classes) == (["07", "7", "07"], ["x", "y"])
    by_folder = PhotoList(name="list", train="l.csv", label_column=3, groups="folder")
    assert groups_of(by_folder) == ["v1", "v1", "v2"]


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ("a.jpg,x,\n", "Line 2 .* no group"),
        ("a.jpg,x,1\na.jpg,x,2\n", "another"),
    ],
)
def test_a_listed_photo_needs_exactly_one_group(rows, cause):
    touch("a.jpg", "b.jpg")
    Path("l.csv").write_text(f"path,label,group\n{rows}b.jpg,y,3\n")
    with pytest.raises(FvsvmError, match=cause):
        PhotoList(name="list", train="l.csv", group_column="group").manifest()


def test_arrays_called_groups_are_taken_for_vectors_and_bags():
    x, y = np.eye(4), [0, 1, 0, 1]
    np.savez("one.npz", x=x, y=y, groups=[[5], [5], [6], [np.nan]])
    assert groups_of(Vectors(name="vectors", root="one.npz")) == ["5", "5", "6", "(alone) 3"]
    parts = {"x_train": x, "y_train": y, "x_test": x[:1], "y_test": y[:1]}
    np.savez("two.npz", **parts, groups_train=[5, 5, 6, 7], groups_test=[5.0])
    assert groups_of(Vectors(name="vectors", root="two.npz")) == ["5", "5", "6", "7", "5"]
    np.savez("bags.npz", descriptors=np.ones((4, 3, 2)), labels=y, groups=list("aabc"))
    assert groups_of(Bags(name="bags", root="bags.npz")) == list("aabc")
    Path("set").mkdir()
    np.savez("set/data.npz", x=x, y=y)
    Path("set/groups.txt").write_text("\ufeffGroup\r\na\r\na\r\nb\r\nc\r\n\r\n", "utf-8")
    assert groups_of(Vectors(name="vectors", root="set")) == list("aabc")


@pytest.mark.parametrize(
    ("arrays", "keys", "warns"),
    [
        ({"x": EYE, "y": [0, 1], "age_groups": [1, 1]}, {}, False),
        ({"x": EYE, "y": [0, 1], "groups": [1, 1]}, {"groups": "none"}, False),
    ],
)
def test_a_file_that_release_1_read_without_groups_still_has_none(arrays, keys, warns, caplog):
    np.savez("set.npz", **arrays)
    manifest = Vectors(name="vectors", root="set.npz", **keys).manifest()
    assert (manifest.groups, manifest.classes, "passed over" in caplog.text) == (
        None,
        [0, 1],
        warns,
    )


@pytest.mark.parametrize("mixed", [0, 0.3])
def test_drawn_splits_keep_groups_whole_and_each_class_near_its_share(mixed):
    labels, groups = uneven(0, mixed)
    draws = [
        draw_splits(listed(labels, groups), val_fraction=0.25, test_fraction=0.2, seed=seed).splits
        for seed in (0, 0, 1)
    ]
    assert (draws[0] == draws[1]).all()
    assert (draws[0] != draws[2]).mean() > 0.2
    assert len(set(zip(groups, draws[0], strict=True))) == len(set(groups))
    for split in ("val", "test"):
        shares = np.bincount(labels[draws[0] == split]) / np.bincount(labels)
        np.testing.assert_allclose(shares, 0.2, atol=0.03)


@pytest.mark.parametrize("mixed", [0, 0.3])
def test_folds_are_as_balanced_as_scikit_learns(mixed):
    labels, groups = uneven(1, mixed)
    theirs = np.empty(len(labels), int)
    for fold, (_, rows) in enumerate(StratifiedGroupKFold().split(labels, labels, groups)):
        theirs[rows] = fold

    def spread(folds):
        counts = np.array([np.bincount(labels[folds == fold], minlength=4) for fold in range(5)])
        return (counts / counts.sum(0)).std(0).mean()

    ours = draw_folds(listed(labels, groups), 5, 0).folds
    assert len(set(zip(groups, ours, strict=True))) == len(set(groups))
    assert spread(ours) <= spread(theirs) + 0.005


def test_small_classes_do_not_all_land_in_one_fold():
    each = np.arange(50)
    assert np.bincount(partition_groups(each, each, [1] * 5, each)).tolist() == [10] * 5


def test_a_class_with_one_group_stays_in_training():
    labels, groups = uneven(2, 0)
    labels[groups == 3] = 9
    splits = draw_splits(listed(labels, groups), val_fraction=0.9, test_fraction=0.9, seed=0).splits
    assert set(labels[splits == "train"]) == set(labels)


@pytest.mark.parametrize(
    ("groups", "cause"), [("aabbcc", "there are 3"), ("aaabcd", "only one class to train on")]
)
def test_too_few_groups_for_the_folds_are_refused(groups, cause):
    with pytest.raises(FvsvmError, match=cause):
        draw_folds(listed([0, 0, 0, 1, 1, 1], groups), 4, 0)
