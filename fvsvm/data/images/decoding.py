"""Decode an image file to a ``Raster``. Its contents tell the format, and not its name.

Pillow reads most files. tifffile reads the TIFF files that Pillow cuts short or misreads: deep
ones, and those with many bands. imagecodecs reads colour PNG files of 16 bits.
"""

import math
import struct
from collections import Counter
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from PIL import Image
from PIL.ExifTags import Base
from PIL.TiffImagePlugin import MAX_SAMPLESPERPIXEL, TiffImageFile

from fvsvm.data.images.pixels import (
    PREMULTIPLIED,
    STRAIGHT,
    Raster,
    band_axis,
    from_array,
    from_pillow,
    orient_array,
    slice_index,
)
from fvsvm.runtime.errors import FvsvmError
from fvsvm.runtime.limits import MAX_BANDS, MAX_PIXELS, TOO_MANY_PIXELS

_SEPARATE_PLANES = 2  # a kind of PlanarConfiguration

_TIFF_MAGIC = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_WHITE_IS_ZERO, _GREY, _RGB = 0, 1, 2  # kinds of PhotometricInterpretation
_ALPHAS: dict[object, str] = {(1,): PREMULTIPLIED, (2,): STRAIGHT}  # by ExtraSamples
_GDAL_NODATA = 42113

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


def decode(
    file: Path | BinaryIO,
    suffix: str,
    max_pixels: int,
    exact: bool,
    slice_number: int | None = None,
) -> Raster:
    """Read an image, or one slice of a stack, counted from 1.

    Far more than ``max_pixels`` may come reduced. ``exact`` keeps all bands and all bits.
    """
    if _is_camera_raw(file, suffix):
        raise FvsvmError("camera raw is not supported; convert it to JPEG")
    head = _head(file)
    if (image := _open_image(file, head, _FORMATS)) is None:
        if head.startswith(_TIFF_MAGIC):
            return _read_tiff(file, exact, slice_number)
        if head.startswith(_NUMPY_MAGIC):
            return _from_npy(file)
        image = _open_heic(file, head, suffix)
    with image:
        if (area := image.width * image.height) > MAX_PIXELS:
            raise FvsvmError(TOO_MANY_PIXELS)
        # Twice the final side is kept, so that the result matches that of a full decode.
        if image.format in ("JPEG", "MPO") and (shrink := 2 * math.sqrt(max_pixels / area)) < 1:
            image.draft(None, (math.ceil(image.width * shrink), math.ceil(image.height * shrink)))
        if image.format == "TIFF" and not _pillow_reads_all(image):
            return _read_tiff(file, exact, slice_number)
        index, slices = find_frame(image, file, slice_number)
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


def find_frame(
    image: Any, file: Path | BinaryIO | None, slice_number: int | None
) -> tuple[int, int]:
    """Return the frame of Pillow's ``image`` that holds a slice, and the count of slices."""
    if image.format == "TIFF" and file:
        may_go_on = image.is_animated or Base.ImageDescription in image.tag_v2
        return _find_page(file, slice_number) if may_go_on else (0, 1)
    slices = 1
    if image.format not in ("MPO", "HEIF"):  # whose other images are previews and the like
        with suppress(ValueError, OSError):  # a caller's image may have closed its file
            slices = image.n_frames if getattr(image, "is_animated", False) else 1
    return slice_index(slice_number, slices), slices


def open_with_pillow(file: Path | BinaryIO) -> Any:
    """Open a file with Pillow alone, or return None."""
    return _open_image(file, _head(file), _FORMATS)


def is_8_bit(image: Any) -> bool:
    """Return True if Pillow's open ``image`` is grey or colour of up to 8 bits, by its header."""
    is_deep = image.mode[0] in "IF" or _is_deep_colour(image)
    return not is_deep and (image.format != "TIFF" or _pillow_reads_all(image))


def holds_photo(path: Path | BinaryIO) -> bool:
    """Return True if a file's first bytes are those of an image, whatever its name."""
    try:
        if (image := open_with_pillow(path)) is None:
            return _head(path)[4:].startswith(_HEIC_BRANDS)
        with image:
            return True
    except Exception as error:
        return isinstance(error, Image.DecompressionBombError)


def _open_image(file: Path | BinaryIO, head: bytes, formats: Sequence[str]) -> Any:
    """Open a file that starts with ``head`` in one of Pillow's ``formats``, or return None.

    ``Image.open`` refuses a phone's 200 megapixels unless ``Image.MAX_IMAGE_PIXELS`` is raised,
    which would also lower the guard of the program that fvsvm runs in. So this has no limit, and
    ``decode`` applies fvsvm's own.
    """
    Image.preinit()
    for name in formats:
        if name not in Image.OPEN:
            Image.init()
        reader: Any
        reader, accepts = Image.OPEN[name]
        verdict = accepts(head) if accepts else True
        if verdict and not isinstance(verdict, str):  # a text says that its codec is missing
            if not isinstance(file, Path):
                file.seek(0)
            with suppress(SyntaxError, IndexError, TypeError, struct.error):
                return (_Tiff if name == "TIFF" else reader)(file)
    return None


class _Tiff(TiffImageFile):
    """Pillow's TIFF reader, without its own limit of pixels and its logged errors."""

    def load_prepare(self) -> None:
        """Allocate the pixels, since Pillow checks its limit again if it has to do so itself."""
        if self._im is None:
            size = self.tag_v2[Base.ImageWidth], self.tag_v2[Base.ImageLength]
            self.im = Image.new(self.mode, size, None).im
        super().load_prepare()

    def _setup(self) -> None:
        """Refuse many bands, which tifffile then reads, before Pillow logs an error about them."""
        tags = self.tag_v2
        bands, extras = tags.get(Base.SamplesPerPixel, 1), tags.get(Base.ExtraSamples, ())
        if tags.get(Base.PlanarConfiguration) == _SEPARATE_PLANES and not any(extras):
            bands -= len(extras)  # it passes over those
        if bands > MAX_SAMPLESPERPIXEL:
            raise SyntaxError("too many bands")
        super()._setup()


def _is_deep_colour(image: Any) -> bool:
    """Return True if it has 16 bits, of which Pillow keeps only the upper 8."""
    if image.format == "PPM":
        # Any other greatest value says what is white, and Pillow scales by it.
        return image.tile[0].codec_name == "ppm" and image.tile[0].args == ("RGB", 65535)
    return image.format == "PNG" and str(image.tile[0].args).endswith(("RGB;16B", "A;16B"))


def _is_camera_raw(file: Path | BinaryIO, suffix: str) -> bool:
    """Return True for a camera's raw file: mostly a TIFF, of which Pillow reads the thumbnail."""
    if suffix or isinstance(file, Path):
        return suffix in _RAW.split() and not _head(file).startswith(_JPEG_MAGIC)
    if (tiff := _open_image(file, _head(file), ["TIFF"])) is not None:
        with tiff:
            return bool(tiff.getexif().get(Base.NewSubfileType, 0) & 1)
    return False


def _open_heic(file: Path | BinaryIO, head: bytes, suffix: str) -> Any:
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

    values = orient_array(png_decode(_head(file, -1)), png.getexif().get(Base.Orientation))
    channels = values.shape[2]
    return Raster(values, 1 if channels == 2 else 3, "" if channels == 3 else STRAIGHT)


def _from_deep_ppm(file: Path | BinaryIO, ppm: Any) -> Raster:
    values = np.frombuffer(_head(file, -1), ">u2", 3 * ppm.width * ppm.height, ppm.tile[0].offset)
    return Raster(values.astype(np.uint16).reshape(ppm.height, ppm.width, 3), 3)


def _match_transparent_value(png: Any) -> None:
    """Scale a PNG's transparent value to 8 bits, as Pillow does only with its pixels."""
    stored, value = png.tile[0].args, png.info.get("transparency")
    if value is not None and stored in ("L;2", "L;4"):
        png.info["transparency"] = value * 255 // (2 ** int(stored[2]) - 1)
    elif value is not None and stored == "RGB;16B":
        png.info["transparency"] = tuple(part >> 8 for part in value)


def _head(source: Path | BinaryIO, size: int = 16) -> bytes:
    """Return a file's first bytes, or all with a ``size`` of -1. An open file is left rewound."""
    with source.open("rb") if isinstance(source, Path) else nullcontext(source) as file:
        file.seek(0)
        head = file.read(size)
        file.seek(0)
        return head


def _pillow_reads_all(tiff: Any) -> bool:
    """Return True if Pillow would read all the bits, bands and no-data tags of this open TIFF."""
    tags = tiff.tag_v2
    if (kind := tags.get(Base.PhotometricInterpretation)) not in (_WHITE_IS_ZERO, _GREY, _RGB):
        return True
    bits, forms = (np.max(tags.get(tag, 1)) for tag in (Base.BitsPerSample, Base.SampleFormat))
    stated = (3 if kind == _RGB else 1) + (tags.get(Base.ExtraSamples) in _ALPHAS)
    is_special = _GDAL_NODATA in tags or (tiff.is_animated and Base.ImageDescription in tags)
    is_whole = bits <= 8 and forms == 1 and tags.get(Base.SamplesPerPixel, 1) == stated
    return is_whole and not is_special


def _read_tiff(source: Any, exact: bool, slice_number: int | None = None) -> Raster:
    """Read a slice of a TIFF with tifffile. Only if ``exact`` are further pages taken for bands."""
    import tifffile

    with tifffile.TiffFile(source, offset=0) as file:
        page, stack = file.pages.first, None
        if page.samplesperpixel == 1:
            stack = _read_stack(file.series[0], exact, slice_number)
        if stack is None:
            index, slices = _page_of(file, slice_number)
            page = file.pages[index].aspage()
        if page.photometric not in (_WHITE_IS_ZERO, _GREY, _RGB):
            raise FvsvmError("it is neither grey, RGB nor plain bands; convert it to one")
        if page.size > MAX_PIXELS * min(page.samplesperpixel, 4):
            raise FvsvmError(TOO_MANY_PIXELS)
        if page.samplesperpixel > MAX_BANDS:
            raise FvsvmError(f"it is over the limit of {MAX_BANDS} bands")
        colors, alpha = 3 if page.photometric == _RGB else 1, _ALPHAS.get(page.extrasamples, "")
        if page.samplesperpixel > colors + 1:  # so none of them is the picture
            colors, alpha = colors if colors == 3 else 0, ""
        if stack is None:
            planes = page.asarray(squeeze=False)[:, 0]  # (channels or 1, H, W, 1 or channels)
            values = np.concatenate(list(planes), axis=2)
        else:
            values, slices = stack
            colors = colors if values.shape[:2] == page.shape else 0
        nodata = None
        with suppress(ValueError):
            nodata = float(page.tags.valueof(_GDAL_NODATA, ""))
        values = orient_array(values, page.tags.valueof("Orientation"))
        is_inverted = page.photometric == _WHITE_IS_ZERO
        return Raster(values, colors, alpha, nodata, is_inverted, slices=slices)


def _find_page(source: Any, slice_number: int | None) -> tuple[int, int]:
    """Return the index of the page that holds a slice, and the count of slices."""
    import tifffile

    with suppress(tifffile.TiffFileError), tifffile.TiffFile(source, offset=0) as file:
        return _page_of(file, slice_number)
    return 0, 1


def _page_of(file: Any, slice_number: int | None) -> tuple[int, int]:
    """Return the index of the page that holds a slice, and the count of slices.

    Thumbnails, masks and the levels of a pyramid are no slices.
    """
    first, indexes, stated = file.pages.first, [0], [1]
    with suppress(Exception):  # damage past the first page leaves that one readable
        # A stack may have more slices than pages: if it is cut short, or has them all in one.
        stated += [first.imagedepth, int((file.imagej_metadata or {}).get("images", 1))]
        stated += [
            math.prod(each["shape"]) // first.size for each in (file.shaped_metadata or ())[:1]
        ]
        pages = [file.pages[index].aspage() for index in range(1, len(file.pages))]
        sizes = Counter(page.imagewidth * page.imagelength for page in pages)
        for index, page in enumerate(pages, 1):
            size = page.imagewidth * page.imagelength
            is_small = 2 * size <= first.imagewidth * first.imagelength and sizes[size] == 1
            indexes += [] if is_small or page.is_reduced or page.is_mask else [index]
    slices = max(len(indexes), *stated)
    if (place := slice_index(slice_number, slices)) >= len(indexes):
        raise FvsvmError(
            f"its slice {slice_number} has no page; save each slice as a page of its own"
        )
    return indexes[place], slices


def _squeezed_axes(series: Any) -> tuple[tuple[int, ...], str]:
    """Return a series' shape and axes, in tifffile's letters, without the axes of length 1."""
    kept = [
        (n, axis)
        for n, axis in zip(series.shape, series.axes, strict=True)
        if n > 1 or axis in "YX"
    ]
    return tuple(n for n, _ in kept), "".join(axis for _, axis in kept)


def _is_array_of_bands(shape: tuple[int, ...], axes: str) -> bool:
    return axes == "QYX" and (band_axis(shape) == 2 or shape[0] <= MAX_BANDS)


def _read_stack(
    series: Any, exact: bool, slice_number: int | None
) -> tuple[np.ndarray, int] | None:
    """Return one slice's bands and the count of slices, if the bands lie in several pages.

    They do as ImageJ and OME name them, or as an array is saved, unless a slice is asked for.
    """
    shape, axes = _squeezed_axes(series)
    is_array = _is_array_of_bands(shape, axes) and not slice_number
    is_by_rows = is_array and band_axis(shape) == 2  # a page is a row of pixels
    is_by_bands = "C" in axes[:-2] or is_array
    if not (is_by_rows or (is_by_bands and exact)):
        return None
    if series.size > 4 * MAX_PIXELS:
        raise FvsvmError(TOO_MANY_PIXELS)
    values = series.asarray().reshape(shape)
    if is_by_rows:
        return values, 1
    values = np.moveaxis(values, axes.index("C" if "C" in axes else "Q"), -1)
    slices = values.reshape(-1, *values.shape[-3:])
    return slices[slice_index(slice_number, len(slices))], len(slices)
