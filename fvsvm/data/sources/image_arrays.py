"""``data=image_arrays``: small images in one array for each split, as MedMNIST and Keras ship."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fvsvm.data.arrays.entries import (
    BAG_WORDS,
    IMAGE_WORDS,
    Split,
    read_entries,
    split_entries,
    words_of,
)
from fvsvm.data.arrays.files import FOREIGN, READERS, read_arrays
from fvsvm.data.arrays.values import is_numeric
from fvsvm.data.images.loading import LazyImage
from fvsvm.data.images.pixels import FEW_BANDS
from fvsvm.data.manifest import Manifest, Sample
from fvsvm.data.sources.arrays import ArraySource, sample_names
from fvsvm.data.sources.base import register
from fvsvm.runtime.errors import FvsvmError
from fvsvm.runtime.files import user_path

_MOST_COLORS = 4  # an axis up to this long holds the colours of one image
_SMALLEST_SIDE = 8  # pixels, of images that only their shape tells from bags


@register("image_arrays")
@dataclass
class ImageArrays(ArraySource):
    """Images (N, H, W), (N, H, W, channels) or (N, channels, H, W), with their labels."""

    def read(self) -> Manifest:
        entries = read_entries(root := user_path(self.root), "images")
        splits = split_entries(entries, root, "images")
        samples: list[Sample] = []
        for split in splits:
            images = _images_of(split)
            samples += map(Sample, sample_names(split), images)
        return self.labelled(samples, splits, entries)


@dataclass(frozen=True, eq=False)
class ArrayImage(LazyImage):
    """One image of an array, named as if the array's file were a folder."""

    name: str
    pixels: np.ndarray

    def __str__(self) -> str:
        return self.name

    def fingerprint(self) -> str:
        return f"{self.pixels.shape} {hashlib.sha256(self.pixels.tobytes()).hexdigest()}"

    def contents(self) -> np.ndarray:
        return self.pixels


def find_images(path: Path) -> list[ArrayImage]:
    """Return the images of all splits in a file of arrays, which needs no labels."""
    return [
        ArrayImage(f"{path}/{name}", pixels)
        for split in split_entries(read_entries(path, "images"), path, "images")
        for name, pixels in zip(split.row_names(), _images_of(split), strict=True)
    ]


def holds_many_images(file: Path, bands: int) -> bool:
    """Return True if a file is to be read as arrays, for a model that takes so many ``bands``.

    A .npy file of three axes is one image, unless its name and its shape both say otherwise.
    """
    if (suffix := file.suffix.lower()) != ".npy":
        return suffix in READERS or suffix in FOREIGN
    shape = np.shape(read_arrays(file).get("", ()))
    if len(shape) == 3 and words_of(file.stem) & {"images", "imgs", "x"}:
        return min(shape[::2]) > _MOST_COLORS and bands not in shape[::2]
    return len(shape) > 3


def holds_images(split: Split) -> bool:
    """Tell images from vectors and bags. An array of three axes may be grey images or bags.

    Its name decides, or lengths beside it. Failing those, images are bytes or are square.
    """
    first = split.samples.shards[0]
    array, words = first.arrays[0], split.samples.words or words_of(first.file.stem)
    has_lengths = any(entry.role == "lengths" for entry in split.beside)
    if array.ndim < 3 or (words & BAG_WORDS):
        return False
    if array.ndim > 3 or words & IMAGE_WORDS:
        return True
    is_like = array.dtype == np.uint8 or array.shape[1] == array.shape[2]
    return is_like and min(array.shape[1:]) >= _SMALLEST_SIDE and not has_lengths


def _images_of(split: Split) -> list[np.ndarray]:
    """Return a view (H, W) or (H, W, channels) of each image."""
    split.samples.require_few_rows()
    images: list[np.ndarray] = []
    for shard in split.samples.shards:
        array = np.asarray(shard.arrays[0])
        if array.ndim == 4 and array.shape[1] < min(array.shape[2:]):
            array = np.moveaxis(array, 1, 3)
        has_bands = array.ndim == 4 and array.shape[3] < min(*array.shape[1:3], FEW_BANDS + 1)
        is_shaped = has_bands or (array.ndim == 3 and array.shape[2] > _MOST_COLORS)
        if not (is_shaped and array.size and is_numeric(array) and holds_images(split)):
            raise FvsvmError(
                f"{shard} holds {array.dtype} of shape {shard.arrays[0].shape}: images are one "
                "array of numbers (N, H, W), (N, H, W, channels) or (N, channels, H, W), which is "
                f"called images. Over {FEW_BANDS} channels, or as many as a side, may be volumes."
            )
        images += list(array)
    return images
