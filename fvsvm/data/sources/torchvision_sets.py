"""How to open each of torchvision's classification sets. ``--help`` reads this, without torch."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

from fvsvm.data.config import UNASSIGNED

Items = Iterable[tuple[Any, int]]  # a path or a PIL image, and the number of its class


def _indexed(dataset: Any) -> Items:
    return (dataset[number] for number in range(len(dataset)))


def _transposed(dataset: Any) -> Items:
    """Yield EMNIST's images upright: it is stored by columns, and torchvision leaves it so."""
    return (
        (image.numpy().T, int(y)) for image, y in zip(dataset.data, dataset.targets, strict=True)
    )


class _Set(NamedTuple):
    """How to open one data set."""

    splits: dict[str, dict[str, Any]]  # the arguments that open each
    options: tuple[str, ...] = ()  # those that are the user's to choose
    items: Callable[[Any], Items] = _indexed  # another, if indexing would decode a file
    is_small: bool = False  # whether its images are


def _caltech(folder: str, name: str) -> _Set:
    def items(it: Any) -> Items:
        for y, n in zip(it.y, it.index, strict=True):
            yield Path(it.root, folder, it.categories[y], name.format(y=y + 1, n=n)), y

    return _Set(_WHOLE, items=items)


def _splits(argument: str = "split", **values: Any) -> dict[str, dict[str, Any]]:
    return {split: {argument: value} for split, value in values.items()}


_WHOLE: dict[str, dict[str, Any]] = {UNASSIGNED: {}}
_FLAG = _splits("train", train=True, test=False)
_TWO = _splits(train="train", test="test")
_THREE = _splits(train="train", val="val", test="test")

# Only these are opened: some others unpickle files that have no checksum.
SETS = {
    "Caltech101": _caltech("101_ObjectCategories", "image_{n:04}.jpg"),
    "Caltech256": _caltech("256_ObjectCategories", "{y:03}_{n:04}.jpg"),
    "CIFAR10": _Set(_FLAG, is_small=True),
    "CIFAR100": _Set(_FLAG, is_small=True),
    "Country211": _Set(_splits(train="train", val="valid", test="test")),
    "DTD": _Set(_THREE, ("partition",)),
    "EMNIST": _Set(
        {s: {**flag, "split": "balanced"} for s, flag in _FLAG.items()},
        ("split",),
        items=_transposed,
        is_small=True,
    ),
    "EuroSAT": _Set(_WHOLE, is_small=True),
    "FashionMNIST": _Set(_FLAG, is_small=True),
    "FER2013": _Set(_TWO, is_small=True),
    "FGVCAircraft": _Set(_THREE, ("annotation_level",)),
    "Flowers102": _Set(_THREE),
    "Food101": _Set(_TWO),
    "GTSRB": _Set(_TWO, items=lambda it: it._samples, is_small=True),
    "Imagenette": _Set(_splits(train="train", val="val"), ("size",)),
    "KMNIST": _Set(_FLAG, is_small=True),
    "MNIST": _Set(_FLAG, is_small=True),
    "OxfordIIITPet": _Set(
        _splits(train="trainval", test="test"),
        items=lambda it: zip(it._images, it._labels, strict=True),
    ),
    "Places365": _Set(_splits(train="train-standard", val="val"), ("small",)),
    "QMNIST": _Set(_FLAG, is_small=True),
    "RenderedSST2": _Set(_THREE),
    "SEMEION": _Set(_WHOLE, is_small=True),
    "StanfordCars": _Set(_TWO),
    "STL10": _Set(_TWO),
    "SUN397": _Set(_WHOLE),
    "SVHN": _Set(_TWO, is_small=True),
    "USPS": _Set(_FLAG, is_small=True),
}
