"""Decode an image file to a ``Raster``. Its contents tell the format, and not its name.

Pillow reads most files, ``tiff`` reads TIFF files, and imagecodecs colour PNG files of 16 bits.
"""

import math
import os
import struct
from contextlib import nullcontext, suppress
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image

from fvsvm.data.images.pixels import (
    STRAIGHT,
    Raster,
    band_axis,
    from_array,
    from_pillow,
    orient_array,
    slice_index,
)
from fvsvm.runtime.errors import FvsvmError
from fvsvm.runtime.limits import MAX_PIXELS, TOO_MANY_PIXELS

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
_JPEG_MAGIC, _NUMPY_MAGIC = b"\xff\xd8", b"\x93NUMPY"
_TIFF_MAGIC = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")


def decode(
    file: Path | BytesIO, suffix: str, max_pixels: int, exact: bool, slice_number: int | None
) -> Raster:
    """Read an image, or one slice of a stack, counted from 1.

    Far more than ``max_pixels`` may come reduced. ``exact`` keeps all bands and all bits.
    """
    head = _head(file)
    if suffix in _RAW.split() and not head.startswith(_JPEG_MAGIC):
        raise FvsvmError("camera raw is not supported; convert it to JPEG")
    if head.startswith(_TIFF_MAGIC):
        from fvsvm.data.images.tiff import read_tiff

        is_named = bool(suffix) or isinstance(file, Path)
        return read_tiff(file, is_named, max_pixels, exact, slice_number)
    if head.startswith(_NUMPY_MAGIC):
        return _from_npy(file)
    with _open_with_pillow(file, head) or _open_heic(file, head, suffix) as image:
        if (area := image.width * image.height) > MAX_PIXELS:
            raise FvsvmError(TOO_MANY_PIXELS)
        # Twice the final side is kept, so that the result matches that of a full decode.
        if image.format in ("JPEG", "MPO") and (shrink := 2 * math.sqrt(max_pixels / area)) < 1:
            image.draft(None, (math.ceil(image.width * shrink), math.ceil(image.height * shrink)))
        index, slices = find_frame(image, slice_number)
        is_coarse = _is_deep_colour(image)
        if is_coarse and exact and not index:
            read = _from_deep_png if image.format == "PNG" else _from_deep_ppm
            return read(_head(file, None), image)._replace(slices=slices)
        if image.format == "PNG":
            _match_transparent_value(image)
        if index:
            image.seek(index)
            if (area := image.width * image.height) > MAX_PIXELS:
                raise FvsvmError(TOO_MANY_PIXELS)
        raster = from_pillow(image, max_pixels, exact)
        return raster._replace(shrunk_from=area, slices=slices, is_coarse=is_coarse)


def find_frame(image: Any, slice_number: int | None) -> tuple[int, int]:
    """Return the frame of Pillow's ``image`` that holds a slice, and the count of slices."""
    if image.format == "TIFF" and (file := Path(os.fsdecode(image.filename))).is_file():
        from fvsvm.data.images.tiff import find_page

        return find_page(file, slice_number)
    slices = 1
    if image.format not in ("MPO", "HEIF"):  # whose other images are previews and the like
        with suppress(ValueError, OSError):  # a caller's image may have closed its file
            slices = image.n_frames if getattr(image, "is_animated", False) else 1
    return slice_index(slice_number, slices), slices


def holds_photo(file: Path | BytesIO) -> bool:
    """Return True if a file's first bytes are those of an image, whatever its name."""
    try:
        if (head := _head(file)).startswith(_TIFF_MAGIC) or head[4:].startswith(_HEIC_BRANDS):
            return True
        with _open_with_pillow(file, head) or nullcontext() as image:
            return image is not None
    except Exception as error:
        return isinstance(error, Image.DecompressionBombError)


def open_if_unusual(file: Path | BytesIO) -> Any:
    """Open a file whose pixels Pillow's ``convert("RGB")`` may get wrong, or return None."""
    if (head := _head(file)).startswith(_TIFF_MAGIC):
        from fvsvm.data.images.tiff import may_differ_in_pillow

        return _open_with_pillow(file, head) if may_differ_in_pillow(file) else None
    image = _open_with_pillow(file, head)
    if not image or image.has_transparency_data or image.mode[0] in "IF" or _is_deep_colour(image):
        return image
    image.close()
    return None


def _open_with_pillow(file: Path | BytesIO, head: bytes) -> Any:
    """Open a file that starts with ``head`` in one of the ``_FORMATS``, or return None.

    ``Image.open`` refuses a phone's 200 megapixels unless ``Image.MAX_IMAGE_PIXELS`` is raised,
    which would also lower the guard of the program that fvsvm runs in. So this has no limit, and
    ``decode`` applies fvsvm's own.
    """
    Image.preinit()
    for name in _FORMATS:
        if name not in Image.OPEN:
            Image.init()
        reader: Any
        reader, accepts = Image.OPEN[name]
        verdict = accepts(head) if accepts else True
        if verdict and not isinstance(verdict, str):  # a text says that its codec is missing
            if not isinstance(file, Path):
                file.seek(0)
            with suppress(SyntaxError, IndexError, TypeError, struct.error):
                return reader(file)
    return None


def _is_deep_colour(image: Any) -> bool:
    """Return True for a PNG or PPM file of 16 bits, of which Pillow keeps only the upper 8."""
    if image.format == "PPM":
        # Any other greatest value says what is white, and Pillow scales by it.
        return image.tile[0].codec_name == "ppm" and image.tile[0].args == ("RGB", 65535)
    return image.format == "PNG" and str(image.tile[0].args).endswith(("RGB;16B", "A;16B"))


def _open_heic(file: Path | BytesIO, head: bytes, suffix: str) -> Any:
    """Open a HEIC file, and refuse anything else that Pillow could not open."""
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


def _from_npy(file: Path | BytesIO) -> Raster:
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


def _from_deep_png(contents: bytes, png: Any) -> Raster:
    from imagecodecs import png_decode

    values = orient_array(png_decode(contents), png.getexif().get(ExifTags.Base.Orientation))
    channels = values.shape[2]
    return Raster(values, 1 if channels == 2 else 3, "" if channels == 3 else STRAIGHT)


def _from_deep_ppm(contents: bytes, ppm: Any) -> Raster:
    values = np.frombuffer(contents, ">u2", 3 * ppm.width * ppm.height, ppm.tile[0].offset)
    return Raster(values.astype(np.uint16).reshape(ppm.height, ppm.width, 3), 3)


def _match_transparent_value(png: Any) -> None:
    """Scale a PNG's transparent value to 8 bits, as Pillow does only with its pixels."""
    stored, value = png.tile[0].args, png.info.get("transparency")
    if value is not None and stored in ("L;2", "L;4"):
        png.info["transparency"] = value * 255 // (2 ** int(stored[2]) - 1)
    elif value is not None and stored == "RGB;16B":
        png.info["transparency"] = tuple(part >> 8 for part in value)


def _head(source: Path | BytesIO, size: int | None = 16) -> bytes:
    """Return a file's first bytes, or all with a ``size`` of None."""
    if isinstance(source, BytesIO):
        return source.getvalue()[:size]
    with source.open("rb") as file:
        return file.read(size)
