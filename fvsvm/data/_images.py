"""Turn a file, its bytes, a PIL image or an array into pixels."""

import io
import math
import os
import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any, BinaryIO, TypeAlias

import numpy as np
import torch
from PIL import Image, UnidentifiedImageError
from PIL.ExifTags import Base

from fvsvm._errors import FvsvmError
from fvsvm._limits import MAX_PIXELS
from fvsvm.data._pixels import from_array, from_pillow, over_white, scaled, turned
from fvsvm.data._values import as_array

# Pillow's other plugins stay shut: its EPS reader, for one, runs the file through Ghostscript.
_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "TIFF", "BMP", "GIF", "PPM", "JPEG2000")
_READABLE = (
    ".jpg .jpeg .jpe .jfif .mpo .png .webp .avif .tif .tiff .bmp .gif .ppm .pgm .pbm .pnm .jp2"
)
_RAW = ".3fr .arw .cr2 .cr3 .crw .dng .iiq .nef .nrw .orf .pef .raf .raw .rw2 .srw .x3f"
_OTHERS = ".heic .heif .hif .jxl .dcm .exr .psd .svg .tga"
# Unsupported photos are listed too, so that they are reported and not passed over.
PHOTO_SUFFIXES = frozenset(f"{_READABLE} {_RAW} {_OTHERS}".split())
_HEIC_BRANDS = tuple(b"ftyp" + brand for brand in (b"hei", b"hev", b"mif1", b"msf1"))
_TIFF_MARKS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
# Most raw files are TIFF files, of which Pillow would read the thumbnail.
_IS_RAW = "camera raw is not supported; convert it to JPEG"
_TOO_LARGE = f"it is over the limit of {MAX_PIXELS:,} pixels; shrink it"

# Pillow has one guard for the whole process, which refuses twice this and so a phone's 200
# megapixels. Its warning would only repeat the limit.
if Image.MAX_IMAGE_PIXELS is not None:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS // 2)
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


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
    def pixels(self, max_pixels: int) -> np.ndarray: ...

    @abstractmethod
    def fingerprint(self) -> str:
        """Name its contents, for the cache."""

    @abstractmethod
    def contents(self) -> "Path | Encoded | np.ndarray":
        """Its file or that file's bytes, or else its pixels."""


Encoded: TypeAlias = bytes | bytearray | memoryview
ImageLike: TypeAlias = (
    str | os.PathLike[str] | Encoded | Image.Image | np.ndarray | torch.Tensor | LazyImage
)


def read_pixels(image: ImageLike, max_pixels: int) -> np.ndarray:
    """Return upright pixels (H, W, 1) or (H, W, 3): uint8, or float32 in [0, 1].

    An image far larger than ``max_pixels`` may come at a reduced size.
    """
    if isinstance(image, str | os.PathLike):
        with _decoding(image):
            return _from_file(image if isinstance(image, Path) else Path(image), max_pixels)
    if isinstance(image, Encoded):
        with _decoding("encoded bytes"):
            return _from_bytes(image, max_pixels)
    if isinstance(image, Image.Image):
        with _decoding(getattr(image, "filename", "") or "a PIL image"):
            return from_pillow(image, max_pixels)
    if isinstance(image, torch.Tensor | np.ndarray):
        return from_array(as_array(image))
    if isinstance(image, LazyImage):
        return image.pixels(max_pixels)
    raise FvsvmError(
        f"A {type(image).__name__} is no image: pass paths, PIL images, arrays, encoded bytes or "
        "binary files."
    )


def count_pixels(image: Path | np.ndarray | LazyImage) -> int:
    """At full size. Of most files only the header is read."""
    contents = image.contents() if isinstance(image, LazyImage) else image
    if isinstance(contents, Path | Encoded):
        file = contents if isinstance(contents, Path) else io.BytesIO(contents)
        if not isinstance(file, Path) or file.is_file():
            with suppress(Exception), Image.open(file, formats=_FORMATS) as opened:
                return opened.width * opened.height
    return math.prod(read_pixels(contents, MAX_PIXELS).shape[:2])


def holds_photo(path: Path) -> bool:
    """By its first bytes, for a file whose name does not tell."""
    try:
        with Image.open(path, formats=_FORMATS):
            return True
    except UnidentifiedImageError:
        return _head(path)[4:].startswith(_HEIC_BRANDS)
    except Exception as error:
        return isinstance(error, Image.DecompressionBombError)


@contextmanager
def _decoding(name: object) -> Iterator[None]:
    try:
        yield
    except (MemoryError, UnreadableImageError):
        raise
    except Image.DecompressionBombError as error:
        raise UnreadableImageError(name, _TOO_LARGE) from error
    except Exception as error:  # the decoders raise many types on damaged files
        reason = getattr(error, "strerror", None) or str(error).rstrip(".") or type(error).__name__
        raise UnreadableImageError(name, reason) from error


def _from_file(path: Path, max_pixels: int) -> np.ndarray:
    if not path.is_file() and path.exists():  # a pipe would never end
        raise UnreadableImageError(path, "not a file")
    suffix = path.suffix.lower()
    if suffix in _RAW.split() and not _head(path).startswith(b"\xff\xd8"):
        raise UnreadableImageError(path, _IS_RAW)
    return _decode(path, path, suffix, max_pixels)


def _from_bytes(encoded: Encoded, max_pixels: int) -> np.ndarray:
    """With no suffix to go by, camera raw shows by the thumbnail that it begins with."""
    file = io.BytesIO(encoded)
    if _head(file).startswith(_TIFF_MARKS):
        with suppress(UnidentifiedImageError), Image.open(file, formats=["TIFF"]) as tiff:
            if tiff.getexif().get(Base.NewSubfileType, 0) & 1:
                raise UnreadableImageError("encoded bytes", _IS_RAW)
    return _decode(file, "encoded bytes", "", max_pixels)


def _decode(file: Path | BinaryIO, name: object, suffix: str, max_pixels: int) -> np.ndarray:
    try:
        image = Image.open(file, formats=_FORMATS)
    except UnidentifiedImageError as error:
        if (head := _head(file)).startswith(_TIFF_MARKS):
            return _from_deep_tiff(file, name)
        raise UnreadableImageError(name, _why_unknown(head, suffix)) from error
    with image:
        if (area := image.width * image.height) > MAX_PIXELS:
            raise UnreadableImageError(name, _TOO_LARGE)
        # Twice the final side is kept, so that the result matches that of a full decode.
        if (shrink := 2 * math.sqrt(max_pixels / area)) < 1:
            image.draft(None, (math.ceil(image.width * shrink), math.ceil(image.height * shrink)))
        if image.format == "PNG":
            _match_transparent_value(image)
        if image.format == "TIFF" and _is_deep(image):
            return _from_deep_tiff(file, name)
        return from_pillow(image, max_pixels)


def _is_deep(tiff: Any) -> bool:
    """Grey or RGB in anything but unsigned bytes, which Pillow cuts short or misreads."""
    tags = tiff.tag_v2
    bits, kinds = (np.max(tags.get(tag, 1)) for tag in (Base.BitsPerSample, Base.SampleFormat))
    return tags.get(Base.PhotometricInterpretation) in (0, 1, 2) and (bits > 8 or kinds != 1)


def _match_transparent_value(png: Any) -> None:
    """Pillow brings the pixels of a PNG to 8 bits, but not the value that stands for clear."""
    stored, value = png.tile[0].args, png.info.get("transparency")
    if value is not None and stored in ("L;2", "L;4"):
        png.info["transparency"] = value * 255 // (2 ** int(stored[2]) - 1)
    elif value is not None and stored == "RGB;16B":
        png.info["transparency"] = tuple(part >> 8 for part in value)


def _from_deep_tiff(source: Any, name: object) -> np.ndarray:
    import tifffile

    with tifffile.TiffFile(source, offset=0) as file:
        page = file.pages.first
        if page.size > MAX_PIXELS * min(page.samplesperpixel, 4):
            raise UnreadableImageError(name, _TOO_LARGE)
        colors, extra = 3 if page.photometric == 2 else 1, page.extrasamples[:1]
        if page.photometric not in (0, 1, 2) or page.samplesperpixel > colors + 1:
            raise UnreadableImageError(name, "it is neither grey nor RGB; convert it to one")
        planes = page.asarray(squeeze=False)[:, 0]  # (channels or 1, H, W, 1 or channels)
        orientation = page.tags.valueof("Orientation")
    values = np.concatenate(list(planes), axis=2)
    pixels = scaled(values[..., :colors])
    if page.photometric == tifffile.PHOTOMETRIC.MINISWHITE:
        pixels = 1 - pixels
    if extra == (tifffile.EXTRASAMPLE.UNASSALPHA,):
        pixels = over_white(pixels, scaled(values[..., colors:]))
    elif extra == (tifffile.EXTRASAMPLE.ASSOCALPHA,):  # the colours are multiplied by it already
        pixels = np.minimum(pixels + 1 - scaled(values[..., colors:]), 1)
    return turned(pixels, orientation)


def _head(source: Path | BinaryIO) -> bytes:
    with source.open("rb") if isinstance(source, Path) else nullcontext(source) as file:
        file.seek(0)
        return file.read(16)


def _why_unknown(head: bytes, suffix: str) -> str:
    if not head:
        return "empty file"
    if head[4:].startswith(_HEIC_BRANDS) or suffix in _OTHERS.split():
        kind = "HEIC" if head[4:].startswith(_HEIC_BRANDS) else suffix[1:].upper()
        return f"{kind} is not supported; convert it to JPEG"
    return "not an image in a supported format"
