"""A Python caller's images and labels, as the pipeline's samples."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from fvsvm._errors import FvsvmError
from fvsvm._labels import Label
from fvsvm.data._image_sets import as_image_list
from fvsvm.data._images import ImageLike, LazyImage
from fvsvm.data._manifest import Manifest, Sample
from fvsvm.data._values import as_array


def images_in(given: Any) -> list[ImageLike]:
    """As ``as_image_list``, where one row is one sample, as everywhere in scikit-learn."""
    if isinstance(given, set | frozenset):
        raise FvsvmError("A set of images has no order to match labels by: pass a list.")
    shape = tuple(getattr(given, "shape", ()))
    if len(shape) == 2 and hasattr(given, "__array__"):  # also a pandas table
        table = as_array(given)
        if table.dtype.kind in "biuf":
            raise FvsvmError(
                f"An array of shape {shape} may be one grey image, or {shape[0]} flattened ones: "
                "reshape it to (N, height, width), or pass a list of images."
            )
        if shape[1] != 1:
            raise FvsvmError(f"The table has {shape[1]} columns: pass the one with the images.")
        given = table[:, 0]
    return as_image_list(given)


def samples_of(images: Any) -> list[Sample]:
    """A path is called by itself, and any other image by its place."""
    items: list[Any] = images_in(images)
    if not items:
        raise FvsvmError("There are no images: pass paths, PIL images or arrays.")
    return [
        Sample(str(each), each if isinstance(each, LazyImage) else Path(each)) for each in items
    ]


def manifest_of(
    samples: list[Sample], values: np.ndarray, names: Sequence[Label], split: str
) -> Manifest:
    """All in one ``split``. ``values`` are class numbers (N,), or a label matrix (N, C)."""
    text, count = Counter(map(str, names)).most_common(1)[0]
    if count > 1:
        raise FvsvmError(f"y has two classes that are both written {text}: use one type for it.")
    multilabel, splits = values.ndim == 2, np.full(len(samples), split, "U5")
    if multilabel:
        matrix = csr_array(values)
    else:
        ones = np.ones(len(values), np.int8), (np.arange(len(values)), values)
        matrix = csr_array(ones, shape=(len(values), len(names)))
    return Manifest(samples, list(names), matrix, splits, multilabel, keeps_classes=True)
