"""The images that a Python caller passes, as a list whose items are read when they are needed."""

import hashlib
import io
import os
import threading
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.utils.data import IterableDataset

from fvsvm._errors import FvsvmError
from fvsvm._limits import MAX_PIXELS
from fvsvm.data._images import Encoded, ImageLike, LazyImage, UnreadableImageError, read_raster
from fvsvm.data._raster import FEW_BANDS, Raster, has_bands_first

_NARROWEST = 8  # pixels, of the grey images in a stack; a shorter last axis holds channels


def as_image_list(images: Any, bands: int = 0) -> list[ImageLike]:
    """Accept one image, an iterable or indexable set of them, or a stack (N, H, W[, channels]).

    An array of three axes is one image if it has the ``bands`` that a model is known to take.
    """
    if (getattr(images, "ndim", 0) == 3 and images.shape[2] == bands) or _is_one(images):
        images = [images]
    if _is_indexable(images):  # a dataset may hold a file open, so one thread at a time asks it
        lock = threading.Lock()
        return [_Item(images, index, lock) for index in range(len(images))]
    items = [_without_file(item, index) for index, item in enumerate(images)]
    locks: dict[int, threading.Lock] = defaultdict(threading.Lock)  # Pillow loads on first use
    return [
        item
        if isinstance(item, str | os.PathLike | LazyImage)
        else _Item(items, index, locks[id(item)])
        for index, item in enumerate(items)
    ]


class _Item(LazyImage):
    __slots__ = ("_images", "_index", "_lock")

    def __init__(self, images: Any, index: int, lock: threading.Lock) -> None:
        self._images, self._index, self._lock = images, index, lock

    def __str__(self) -> str:
        return f"images[{self._index}]"

    def raster(self, max_pixels: int, exact: bool, number: int | None = None) -> Raster:
        with self._lock:
            image = self._fetch()
            if isinstance(image, Image.Image):
                return self._read(image, max_pixels, exact, number)
        return self._read(image, max_pixels, exact, number)

    def fingerprint(self) -> str:
        with self._lock:
            image = self._fetch()
        if isinstance(image, Encoded):
            return hashlib.sha256(image).hexdigest()
        values, *form = self.raster(MAX_PIXELS, exact=True)
        summed = hashlib.sha256(values.tobytes()).hexdigest()
        return f"{type(image).__name__} {values.shape} {values.dtype} {form} {summed}"

    def contents(self) -> Path | Encoded | np.ndarray:
        with self._lock:
            image = self._fetch()
            if isinstance(image, str | os.PathLike):
                return Path(image)
            if isinstance(image, Encoded):
                return image
            return self._read(image, MAX_PIXELS, exact=True).values

    def _fetch(self) -> Any:
        try:
            item = self._images[self._index]
        except MemoryError:
            raise
        except Exception as error:  # a dataset that decodes its own files raises what it likes
            reason = f"{type(error).__name__}: {str(error).rstrip('.')}"
            raise UnreadableImageError(self, reason) from error
        if isinstance(item, tuple) and len(item) == 2 and not _is_image(item[1]):
            item = item[0]  # torchvision's sets give the label too
        if isinstance(item, Mapping):
            keys = ", ".join(map(str, item))
            reason = f"it is a row with the keys {keys}; pass the column that holds the images"
            raise UnreadableImageError(self, reason)
        if isinstance(item, torch.Tensor) and _has_channels_first(item.shape):
            return item.permute(1, 2, 0)
        return _without_file(item, self._index)

    def _read(
        self, image: ImageLike, max_pixels: int, exact: bool, number: int | None = None
    ) -> Raster:
        try:
            return read_raster(image, max_pixels, exact, number=number)
        except UnreadableImageError as error:
            raise UnreadableImageError(self, f"{error.path}: {error.reason}") from error
        except FvsvmError as error:
            raise UnreadableImageError(self, str(error).rstrip(".")) from error


def _without_file(item: Any, index: int) -> Any:
    """A file becomes all its bytes, and is left where it stood so that it can be passed again."""
    if not _is_file(item):
        return item
    name = f"images[{index}]"
    if isinstance(item, io.TextIOBase):
        raise UnreadableImageError(name, "it is open as text; open it with mode 'rb'")
    try:
        if not (hasattr(item, "seekable") and item.seekable()):
            return item.read()
        position = item.tell()
        item.seek(0)
        encoded = item.read()
        item.seek(position)
    except (OSError, ValueError) as error:  # the second, if it is closed
        raise UnreadableImageError(name, str(error).rstrip(".")) from error
    return encoded


def _is_file(item: object) -> bool:
    return hasattr(item, "read") and not hasattr(item, "__getitem__")


def _is_image(item: object) -> bool:
    if isinstance(item, np.ndarray | torch.Tensor):
        return item.ndim > 1
    return isinstance(item, os.PathLike | Encoded | Image.Image) or _is_file(item)


def _is_one(images: Any) -> bool:
    if isinstance(images, np.ndarray | torch.Tensor):
        return images.ndim in (0, 2) or (images.ndim == 3 and _has_channels(tuple(images.shape)))
    if isinstance(images, str) or _is_image(images):
        return True
    return not np.iterable(images)


def _has_channels(shape: tuple[int, ...]) -> bool:
    """Tell (height, width, channels) from a stack of grey images, and refuse what may be either."""
    first, second, last = shape
    if last in (1, 3, 4):
        return True
    if last < _NARROWEST or (last <= FEW_BANDS and min(first, second) >= 4 * last):
        raise FvsvmError(
            f"An array of shape {shape} may be one image with {last} channels, or {first} narrow "
            "grey ones: pass a list of images."
        )
    if first in (3, 4):
        raise FvsvmError(
            f"An array of shape {shape} may be one colour image or {first} grey ones: "
            "put the channels last, or pass a list of images."
        )
    return False


def _has_channels_first(shape: Sequence[int]) -> bool:
    """As torchvision's tensors have."""
    if len(shape) != 3:
        return False
    return has_bands_first(tuple(shape)) or (shape[0] in (1, 3, 4) and min(shape[1:]) >= _NARROWEST)


def _is_indexable(images: Any) -> bool:
    """Whether to leave the items where they are. pandas would index by label, not by position."""
    if isinstance(images, list | tuple | Mapping | IterableDataset) or hasattr(images, "iloc"):
        return False
    if isinstance(images, np.ndarray) and images.ndim == 1:  # of paths or of objects
        return False
    return hasattr(images, "__len__") and hasattr(images, "__getitem__")
