"""The advice of the sources of vectors, bags and images in arrays."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from tests.data.advice import Advice

X, Y = np.eye(2), ["cat", "dog"]
IMAGES = np.arange(2 * 28 * 28, dtype=np.uint8).reshape(2, 28, 28)
SPLIT = {"x_train": X, "y_train": Y, "x_test": X, "y_test": Y}
VECTORS, BAGS = "data=vectors data.root=set.npz", "data=bags data.root=set"


def npz(text: str = "", **arrays) -> Callable[[], None]:
    """A function that writes ``set.npz``, and ``names.txt`` with the ``text``."""

    def write():
        np.savez("set.npz", **arrays)
        Path("names.txt").write_text(text)

    return write


def bag_folders(other: str) -> Callable[[], None]:
    """A function that writes a bag for each class, and one ``other`` file."""

    def write():
        for name in Y:
            Path("set", name).mkdir(parents=True)
            np.save(f"set/{name}/1.npy", X)
        Path(other).write_text("a\nb\n")

    return write


CASES: dict[str, Advice] = {
    "arrays without a root": Advice(
        npz(x=X, y=Y), "data=vectors data.root=", "data.root=set.npz", Y
    ),
    "arrays with several_labels misspelled": Advice(
        npz(x=X, y=Y), f"{VECTORS} data.several_labels=no1", "data.several_labels=false", Y
    ),
    "vectors without labels": Advice(npz("cat\ndog\n", x=X), VECTORS, "data.labels=names.txt", Y),
    "one file of labels for several splits": Advice(
        npz("a\nb\n", **SPLIT), f"{VECTORS} data.labels=names.txt", "data.labels=null", Y * 2
    ),
    "names of classes for labels that are names": Advice(
        npz("a\nb\n", x=X, y=Y), f"{VECTORS} data.classes=names.txt", "data.classes=null", Y
    ),
    "too few groups for the vectors": Advice(
        npz(x=X, y=Y, groups=[1]), VECTORS, "data.groups=none", Y
    ),
    "groups for only one split": Advice(
        npz(**SPLIT, groups_test=[1, 2]), VECTORS, "data.groups=none", Y * 2
    ),
    "labels for bags in class folders": Advice(
        bag_folders("names.txt"),
        f"{BAGS} data.labels=names.txt data.classes=names.txt data.several_labels=true",
        "data.labels=null data.classes=null data.several_labels=auto",
        Y,
    ),
    "a file of groups for bags in class folders": Advice(
        bag_folders("set/groups.txt"), BAGS, "data.groups=none", Y
    ),
    **{
        f"images in an array for data={source}": Advice(
            npz(images=IMAGES, labels=Y), f"data={source} data.root=set.npz", "data=image_arrays", Y
        )
        for source in ("folder", "vectors", "bags")
    },
}
