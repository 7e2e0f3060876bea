"""From a file in any of the formats, which its contents tell, to its stored values."""

import math
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from PIL import Image
from PIL.ExifTags import Base

from fvsvm._errors import FvsvmError
from fvsvm._limits import MAX_PIXELS, TOO_MANY_PIXELS
from fvsvm.data._pillow import open_image
from fvsvm.data._raster import (
    STRAIGHT,
    Raster,
    band_axis,
    from_array,
    from_pillow,
    slice_index,
    turned,
)
from fvsvm.data._tiff import TIFF_MARKS, find_page, is_plain, read_tiff

# Pillow's other plugins stay shut: its EPS reader, for one, runs the file through Ghostscript.
_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "TIFF", "BMP", "GIF", "PPM", "JPEG2000")
_READABLE = (
    ".jpg .jpeg .jpe .jfif .mpo .png .webp .avif .tif .tiff .bmp .gif .ppm .pgm .pbm .pnm .jp2 "
    ".heic .heif .hif"
)
_RAW = ".3fr .arw .cr2 .cr3 .crw .dng .iiq .nef .nrw .orf .pef .raf .raw .rw2 .srw .x3f"
_OTHERS = ".jxl .dcm .exr .psd .svg .tga"
# Unsupported photos are listed too, so that they are reported and not passed over.
PHOTO_SUFFIXES = frozenset(f"{_READABLE} {_RAW} {_OTHERS}".split())
_HEIC_BRANDS = tuple(b"ftyp" + brand for brand in (b"hei", b"hev", b"mif1", b"msf1"))
_JPEG_MARK, _NUMPY_MARK = b"\xff\xd8", b"\x93NUMPY"


def decode(
    file: Path | BinaryIO, suffix: str, max_pixels: int, exact: bool, number: int | None = None
) -> Raster:
    """Read an image, or slice ``number`` of a stack.

    Far more than ``max_pixels`` may come reduced. ``exact`` keeps all bands and all bits.
    """
    if _is_camera_raw(file, suffix):
        raise FvsvmError("camera raw is not supported; convert it to JPEG")
    head = _head(file)
    if (image := open_image(file, head, _FORMATS)) is None:
        if head.startswith(TIFF_MARKS):
            return read_tiff(file, exact, number)
        if head.startswith(_NUMPY_MARK):
            return _from_npy(file)
        image = _open_other(file, head, suffix)
    with image:
        if (area := image.width * image.height) > MAX_PIXELS:
            raise FvsvmError(TOO_MANY_PIXELS)
        # Twice the final side is kept, so that the result matches that of a full decode.
        if image.format in ("JPEG", "MPO") and (shrink := 2 * math.sqrt(max_pixels / area)) < 1:
            image.draft(None, (math.ceil(image.width * shrink), math.ceil(image.height * shrink)))
        if image.format == "TIFF" and not is_plain(image):
            return read_tiff(file, exact, number)
        index, slices = find_frame(image, file, number)
        is_coarse = _is_deep_colour(image)
        if is_coarse and exact and not index:
            read = _from_deep_png if image.format == "PNG" else _from_deep_ppm
            return read(file, image)._replace(slices=slices)
        if image.format == "PNG":
            _match_transparent_value(image)
        if index:
            image.seek(index)
            if (area := image.width * image.height) > MAX_PIXELS:
                raise FvsvmError(TOO_MANY_PIXELS)
        raster = from_pillow(image, max_pixels, exact)
        return raster._replace(shrunk_from=area, slices=slices, is_coarse=is_coarse)


def find_frame(image: Any, file: Path | BinaryIO | None, number: int | None) -> tuple[int, int]:
    """Return the frame of Pillow's ``image`` that is slice ``number``, and the count of slices."""
    if image.format == "TIFF" and file:
        may_go_on = image.is_animated or Base.ImageDescription in image.tag_v2
        return find_page(file, number) if may_go_on else (0, 1)
    slices = 1
    if image.format not in ("MPO", "HEIF"):  # whose other images are previews and the like
        with suppress(ValueError, OSError):  # a caller's image may have closed its file
            slices = image.n_frames if getattr(image, "is_animated", False) else 1
    return slice_index(number, slices), slices


def open_everyday(file: Path | BinaryIO) -> Any:
    """Open a file with Pillow alone, or return None."""
    return open_image(file, _head(file), _FORMATS)


def has_bytes(image: Any) -> bool:
    """Return True if Pillow's open ``image`` is grey or colour of up to 8 bits, by its header."""
    is_deep = image.mode[0] in "IF" or _is_deep_colour(image)
    return not is_deep and (image.format != "TIFF" or is_plain(image))


def _is_deep_colour(image: Any) -> bool:
    """Return True if it has 16 bits, of which Pillow keeps only the upper 8."""
    if image.format == "PPM":
        # Any other greatest value says what is white, and Pillow scales by it.
        return image.tile[0].codec_name == "ppm" and image.tile[0].args == ("RGB", 65535)
    return image.format == "PNG" and str(image.tile[0].args).endswith(("RGB;16B", "A;16B"))


def holds_photo(path: Path | BinaryIO) -> bool:
    """By its first bytes, for a file whose name does not tell."""
    try:
        if (image := open_everyday(path)) is None:
            return _head(path)[4:].startswith(_HEIC_BRANDS)
        with image:
            return True
    except Exception as error:
        return isinstance(error, Image.DecompressionBombError)


def _is_camera_raw(file: Path | BinaryIO, suffix: str) -> bool:
    """Most are TIFF files, of which Pillow would read the thumbnail that they begin with."""
    if suffix or isinstance(file, Path):
        return suffix in _RAW.split() and not _head(file).startswith(_JPEG_MARK)
    if (tiff := open_image(file, _head(file), ["TIFF"])) is not None:
        with tiff:
            return bool(tiff.getexif().get(Base.NewSubfileType, 0) & 1)
    return False


def _open_other(file: Path | BinaryIO, head: bytes, suffix: str) -> Any:
    if not head:
        raise FvsvmError("empty file")
    if not head[4:].startswith(_HEIC_BRANDS):
        unsupported = f"{suffix[1:].upper()} is not supported; convert it to JPEG"
        unknown = "not an image in a supported format"
        raise FvsvmError(unsupported if suffix in _OTHERS.split() else unknown)
    try:
        from pillow_heif import HeifImageFile  # not registered, which would change all of Pillow
    except ImportError as error:
        raise FvsvmError("HEIC needs fvsvm's heic extra; run `pip install pillow-heif`") from error
    return HeifImageFile(file)


def _from_npy(file: Path | BinaryIO) -> Raster:
    array = np.load(file, "r" if isinstance(file, Path) else None, allow_pickle=False)
    if array.size > 4 * MAX_PIXELS:
        raise FvsvmError(TOO_MANY_PIXELS)
    if array.ndim != 3:
        return from_array(np.array(array))
    if (axis := band_axis(array.shape)) is None:
        raise FvsvmError(
            f"its shape {array.shape} does not tell where its bands are; use a multi-band TIFF"
        )
    return from_array(np.array(np.moveaxis(array, axis, 2)), has_bands_last=True)


def _from_deep_png(file: Path | BinaryIO, png: Any) -> Raster:
    from imagecodecs import png_decode

    values = turned(png_decode(_head(file, -1)), png.getexif().get(Base.Orientation))
    channels = values.shape[2]
    return Raster(values, 1 if channels == 2 else 3, "" if channels == 3 else STRAIGHT)


def _from_deep_ppm(file: Path | BinaryIO, ppm: Any) -> Raster:
    values = np.frombuffer(_head(file, -1), ">u2", 3 * ppm.width * ppm.height, ppm.tile[0].offset)
    return Raster(values.astype(np.uint16).reshape(ppm.height, ppm.width, 3), 3)


def _match_transparent_value(png: Any) -> None:
    """Pillow brings the pixels of a PNG to 8 bits, but not the value that stands for clear."""
    stored, value = png.tile[0].args, png.info.get("transparency")
    if value is not None and stored in ("L;2", "L;4"):
        png.info["transparency"] = value * 255 // (2 ** int(stored[2]) - 1)
    elif value is not None and stored == "RGB;16B":
        png.info["transparency"] = tuple(part >> 8 for part in value)


def _head(source: Path | BinaryIO, size: int = 16) -> bytes:
    """Bytes in memory are left at their start."""
    with source.open("rb") if isinstance(source, Path) else nullcontext(source) as file:
        file.seek(0)
        head = file.read(size)
        file.seek(0)
        return head
