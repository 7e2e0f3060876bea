"""Turn a file, its bytes, a PIL image or an array into pixels."""

import io
import os
import stat
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeAlias

import numpy as np
import torch
from PIL import Image

from fvsvm._errors import FvsvmError
from fvsvm._limits import MAX_PIXELS, TOO_MANY_PIXELS
from fvsvm._reading import PLAIN, Reading
from fvsvm.data._decoding import decode, find_frame
from fvsvm.data._pixels import BLANK, is_blank, to_pixels
from fvsvm.data._raster import Raster, from_array, from_pillow
from fvsvm.data._values import as_array

_SMALL_BYTES = 1 << 16  # of a file that takes longer to open again than to read whole


class UnreadableImageError(FvsvmError):
    """A file that gives no pixels."""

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
        """Name its contents, for the cache."""

    @abstractmethod
    def contents(self) -> "Path | Encoded | np.ndarray":
        """What it is known by, wherever it is kept: its file, that file's bytes, or its values."""

    def is_as_listed(self) -> bool:
        """Whether the file that holds it is still as it was then."""
        return True

    def title(self) -> str:
        """Its name within the file that holds it."""
        return str(self)

    def raster(self, max_pixels: int, exact: bool, number: int | None = None) -> Raster:
        with decoding(self):
            return read_raster(self.contents(), max_pixels, exact, Path(str(self)).suffix, number)


Encoded: TypeAlias = bytes | bytearray | memoryview
ImageLike: TypeAlias = (
    str | os.PathLike[str] | Encoded | Image.Image | np.ndarray | torch.Tensor | LazyImage
)


def read_pixels(image: ImageLike, max_pixels: int, reading: Reading = PLAIN) -> np.ndarray:
    """Return upright pixels (H, W, channels): uint8, or float32 with black at 0 and white at 1.

    An image far larger than ``max_pixels`` may come at a reduced size.
    """
    raster = raster_for(image, max_pixels, reading)
    with decoding(_name_of(image)):
        pixels = to_pixels(raster, reading)
        if reading.skips_blanks and is_blank(pixels):
            raise FvsvmError(BLANK)
    return pixels


def raster_for(image: ImageLike, max_pixels: int, reading: Reading) -> Raster:
    """Return as many of an image's stored values as this ``reading`` needs."""
    raster = read_raster(image, max_pixels, reading.is_exact, number=reading.slice)
    if raster.is_coarse and reading.strict:
        return read_raster(image, max_pixels, True, number=reading.slice)
    return raster


def read_raster(
    image: ImageLike, max_pixels: int, exact: bool, suffix: str = "", number: int | None = None
) -> Raster:
    """Return the stored values of an image, or of slice ``number`` of a stack.

    ``exact`` keeps all bands and all bits. Bytes may come with their file's ``suffix``.
    """
    if isinstance(image, LazyImage):
        return image.raster(max_pixels, exact, number)
    if isinstance(image, torch.Tensor | np.ndarray):
        return from_array(as_array(image))
    if not isinstance(image, str | os.PathLike | Encoded | Image.Image):
        raise FvsvmError(
            f"A {type(image).__name__} is no image: pass paths, PIL images, arrays, encoded bytes "
            "or binary files."
        )
    with decoding(_name_of(image)):
        if isinstance(image, Image.Image):
            return _from_open_image(image, max_pixels, exact, number)
        if isinstance(image, Encoded):
            return decode(io.BytesIO(image), suffix.lower(), max_pixels, exact, number)
        path = image if isinstance(image, Path) else Path(image)
        if not stat.S_ISREG((status := path.stat()).st_mode):  # a pipe would never end
            raise FvsvmError("not a file")
        is_small = status.st_size < _SMALL_BYTES and path.suffix
        file = io.BytesIO(path.read_bytes()) if is_small else path
        return decode(file, path.suffix.lower(), max_pixels, exact, number)


def _from_open_image(
    image: Image.Image, max_pixels: int, exact: bool, number: int | None
) -> Raster:
    """A caller who has moved on to a later frame has picked that one."""
    if image.tell():
        return from_pillow(image, max_pixels, exact)
    file = Path(os.fsdecode(getattr(image, "filename", "") or ""))
    index, slices = find_frame(image, file if file.is_file() else None, number)
    if index:
        image.seek(index)
        frame = image.copy()
        image.seek(0)
    return from_pillow(frame if index else image, max_pixels, exact)._replace(slices=slices)


@contextmanager
def decoding(name: object) -> Iterator[None]:
    """Whatever fails within makes the image of this name unreadable."""
    try:
        yield
    except MemoryError:
        raise
    except UnreadableImageError as error:
        raise UnreadableImageError(name, error.reason) from error
    except Image.DecompressionBombError as error:
        raise UnreadableImageError(name, _over_pillows_limit()) from error
    except Exception as error:  # the decoders raise many types on damaged files
        reason = getattr(error, "strerror", None) or str(error).strip().rstrip(".")
        raise UnreadableImageError(name, reason or type(error).__name__) from error


def _over_pillows_limit() -> str:
    """Its readers of WebP and GIF check it themselves. It is the program's to raise."""
    if (limit := 2 * (Image.MAX_IMAGE_PIXELS or MAX_PIXELS)) >= MAX_PIXELS:
        return TOO_MANY_PIXELS
    cure = "shrink it, or raise PIL.Image.MAX_IMAGE_PIXELS"
    return f"it is over Pillow's limit of {limit:,} pixels; {cure}"


def _name_of(image: ImageLike) -> object:
    if isinstance(image, Image.Image):
        return getattr(image, "filename", "") or "a PIL image"
    if isinstance(image, torch.Tensor | np.ndarray):
        return "an array"
    return "encoded bytes" if isinstance(image, Encoded) else image
