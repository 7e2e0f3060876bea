"""Read a path, encoded bytes, a PIL image or an array as pixels, and count unreadable ones."""

import hashlib
import io
import os
import stat
import threading
from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import torch
from PIL import Image
from torch.utils.data import IterableDataset

from fvsvm.data.arrays.values import as_array
from fvsvm.data.images.decoding import decode, find_frame
from fvsvm.data.images.normalization import PLAIN, ImageNormalization
from fvsvm.data.images.pixels import (
    BLANK,
    FEW_BANDS,
    Raster,
    from_array,
    from_pillow,
    has_bands_first,
    is_blank,
    to_pixels,
)
from fvsvm.runtime.errors import FvsvmError
from fvsvm.runtime.limits import MAX_PIXELS
from fvsvm.runtime.logging import log

_SMALL_BYTES = 1 << 16  # of a file that takes longer to open again than to read whole

Encoded: TypeAlias = bytes | bytearray | memoryview

_FEW = 10  # so many unreadable samples never stop a run

_NARROWEST = 8  # pixels, of the grey images in a stack; a shorter last axis holds channels


class UnreadableImageError(FvsvmError):
    """The error for an image or a bag that cannot be read, which a run may skip."""

    def __init__(self, path: object, reason: str) -> None:
        super().__init__(f"Cannot read {path}: {reason}.")
        self.path, self.reason = path, reason

    def __reduce__(self) -> tuple[type, tuple[object, str]]:
        return type(self), (str(self.path), self.reason)


class LazyImage(ABC):
    """An image that is fetched when it is needed. ``str`` gives what messages call it."""

    __slots__ = ()

    @abstractmethod
    def fingerprint(self) -> str:
        """Return a key for the cache, which changes when the contents do."""

    @abstractmethod
    def contents(self) -> Path | Encoded | np.ndarray:
        """Return what identifies it wherever it is kept: its file, its bytes, or its values."""

    def is_unchanged(self) -> bool:
        """Return True if the file that holds it has not changed since it was listed."""
        return True

    def title(self) -> str:
        """Return its name within the file that holds it."""
        return str(self)

    def raster(self, max_pixels: int, exact: bool, slice_number: int | None = None) -> Raster:
        """Return its stored values, as ``read_raster`` does."""
        with as_unreadable(self):
            return read_raster(
                self.contents(), max_pixels, exact, slice_number, Path(str(self)).suffix
            )


ImageLike: TypeAlias = (
    str | os.PathLike[str] | Encoded | Image.Image | np.ndarray | torch.Tensor | LazyImage
)


def read_pixels(
    image: ImageLike, max_pixels: int, normalization: ImageNormalization = PLAIN
) -> np.ndarray:
    """Return upright pixels (H, W, channels): uint8, or float32 with black at 0 and white at 1.

    An image far larger than ``max_pixels`` may come at a reduced size.
    """
    raster = raster_for(image, max_pixels, normalization)
    with as_unreadable(_name_of(image)):
        pixels = to_pixels(raster, normalization)
        if normalization.skips_blanks and is_blank(pixels):
            raise FvsvmError(BLANK)
    return pixels


def raster_for(image: ImageLike, max_pixels: int, normalization: ImageNormalization) -> Raster:
    """Return as many of an image's stored values as this ``normalization`` needs."""
    raster = read_raster(image, max_pixels, normalization.is_exact, normalization.slice)
    if raster.is_coarse and normalization.strict:
        return read_raster(image, max_pixels, True, normalization.slice)
    return raster


def read_raster(
    image: ImageLike,
    max_pixels: int,
    exact: bool,
    slice_number: int | None = None,
    suffix: str = "",
) -> Raster:
    """Return the stored values of an image, or of one slice of a stack, counted from 1.

    ``exact`` keeps all bands and all bits. Bytes may come with their file's ``suffix``.
    """
    if isinstance(image, LazyImage):
        return image.raster(max_pixels, exact, slice_number)
    if isinstance(image, torch.Tensor | np.ndarray):
        return from_array(as_array(image))
    if not isinstance(image, str | os.PathLike | Encoded | Image.Image):
        raise FvsvmError(
            f"A {type(image).__name__} is no image: pass paths, PIL images, arrays, encoded bytes "
            "or binary files."
        )
    with as_unreadable(_name_of(image)):
        if isinstance(image, Image.Image):
            return _from_open_image(image, max_pixels, exact, slice_number)
        if isinstance(image, Encoded):
            return decode(io.BytesIO(image), suffix.lower(), max_pixels, exact, slice_number)
        path = image if isinstance(image, Path) else Path(image)
        if not stat.S_ISREG((status := path.stat()).st_mode):  # a pipe would never end
            raise FvsvmError("not a file")
        is_small = status.st_size < _SMALL_BYTES and path.suffix
        file = io.BytesIO(path.read_bytes()) if is_small else path
        return decode(file, path.suffix.lower(), max_pixels, exact, slice_number)


def as_image_list(images: Any, bands: int = 0) -> list[ImageLike]:
    """List one image, a set of them, or a stack (N, H, W[, channels]), without reading any.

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


@contextmanager
def as_unreadable(name: object) -> Iterator[None]:
    """Turn any failure inside the block into an ``UnreadableImageError`` for this ``name``."""
    try:
        yield
    except MemoryError:
        raise
    except UnreadableImageError as error:
        raise UnreadableImageError(name, error.reason) from error
    except Image.DecompressionBombError as error:  # from its readers of WebP and GIF
        reason = "it is over Pillow's limit; shrink it, or in Python raise Image.MAX_IMAGE_PIXELS"
        raise UnreadableImageError(name, reason) from error
    except Exception as error:  # the decoders raise many types on damaged files
        reason = getattr(error, "strerror", None) or str(error).strip().rstrip(".")
        raise UnreadableImageError(name, reason or type(error).__name__) from error


class UnreadableLimit:
    """A count of unreadable samples, which stops a run when they exceed a ``share`` of all.

    Each sample counts once, whichever stages fail to read it.
    """

    def __init__(self, samples: int = 0, share: float = 1.0) -> None:
        self._samples, self._share = samples, share
        self.reasons: dict[str, str] = {}  # by path
        self._faults: dict[str, str] = {}

    def note(self, path: str, reason: str) -> None:
        """Record an unreadable sample, and raise as soon as they are surely too many."""
        self.reasons[path] = reason
        if reason != BLANK:  # which is no sign of a damaged set
            self._faults[path] = reason
        count = len(self._faults)
        if self._share < 1 and count > max(_FEW, round(self._share * self._samples, 6)):
            reasons = dict(self._faults)  # other threads go on adding
            ((usual, _),) = Counter(reasons.values()).most_common(1)
            example = min(path for path, why in reasons.items() if why == usual)
            raise FvsvmError(
                f"At least {count:,} of {self._samples:,} files cannot be read, which is over "
                f"{self._share * 100:g}% ({example}: {usual}): mend them, or add max_unreadable=1 "
                "to skip and list them all."
            )


class RaiseOnUnreadable(UnreadableLimit):
    """A tolerance that raises at the first unreadable sample, and only warns of a blank one.

    It is for Python, whose caller has no list of skipped files to look at.
    """

    def note(self, path: str, reason: str) -> None:
        if reason != BLANK:
            raise UnreadableImageError(path, reason)
        if path not in self.reasons:
            log.warning(f"{path} is left out, since {reason}")
        super().note(path, reason)


def _from_open_image(
    image: Image.Image, max_pixels: int, exact: bool, slice_number: int | None
) -> Raster:
    """Read a caller's PIL image. One that has been moved to a later frame gives that frame."""
    if image.tell():
        return from_pillow(image, max_pixels, exact)
    index, slices = find_frame(image, slice_number)
    if index:
        image.seek(index)
        frame = image.copy()
        image.seek(0)
    return from_pillow(frame if index else image, max_pixels, exact)._replace(slices=slices)


def _name_of(image: ImageLike) -> object:
    if isinstance(image, Image.Image):
        return getattr(image, "filename", "") or "a PIL image"
    if isinstance(image, torch.Tensor | np.ndarray):
        return "an array"
    return "encoded bytes" if isinstance(image, Encoded) else image


class _Item(LazyImage):
    """An item of a caller's list, array or dataset, which is fetched when it is read."""

    __slots__ = ("_images", "_index", "_lock")

    def __init__(self, images: Any, index: int, lock: threading.Lock) -> None:
        self._images, self._index, self._lock = images, index, lock

    def __str__(self) -> str:
        return f"images[{self._index}]"

    def raster(self, max_pixels: int, exact: bool, slice_number: int | None = None) -> Raster:
        with self._lock:
            image = self._fetch()
            if isinstance(image, Image.Image):
                return self._read(image, max_pixels, exact, slice_number)
        return self._read(image, max_pixels, exact, slice_number)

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
        self, image: ImageLike, max_pixels: int, exact: bool, slice_number: int | None = None
    ) -> Raster:
        try:
            return read_raster(image, max_pixels, exact, slice_number)
        except UnreadableImageError as error:
            raise UnreadableImageError(self, f"{error.path}: {error.reason}") from error
        except FvsvmError as error:
            raise UnreadableImageError(self, str(error).rstrip(".")) from error


def _without_file(item: Any, index: int) -> Any:
    """Return an open file's bytes, and leave it where it stood for reuse. Other items pass."""
    if not _is_file(item):
        return item
    with as_unreadable(f"images[{index}]"):
        if isinstance(item, io.TextIOBase):
            raise FvsvmError("it is open as text; open it with mode 'rb'")
        if not (hasattr(item, "seekable") and item.seekable()):
            return item.read()
        position = item.tell()
        item.seek(0)
        encoded = item.read()
        item.seek(position)
    return encoded


def _is_file(item: object) -> bool:
    return hasattr(item, "read") and not hasattr(item, "__getitem__")


def _is_image(item: object) -> bool:
    if isinstance(item, np.ndarray | torch.Tensor):
        return item.ndim > 1
    return isinstance(item, os.PathLike | Encoded | Image.Image) or _is_file(item)


def _is_one(images: Any) -> bool:
    """Return True for a single image, and False for a collection of them."""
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
    """Return True for a shape (channels, H, W), as torchvision's tensors have."""
    if len(shape) != 3:
        return False
    return has_bands_first(tuple(shape)) or (shape[0] in (1, 3, 4) and min(shape[1:]) >= _NARROWEST)


def _is_indexable(images: Any) -> bool:
    """Return True if items can be fetched later by position. pandas would index by label."""
    if isinstance(images, list | tuple | Mapping | IterableDataset) or hasattr(images, "iloc"):
        return False
    if isinstance(images, np.ndarray) and images.ndim == 1:  # of paths or of objects
        return False
    return hasattr(images, "__len__") and hasattr(images, "__getitem__")
