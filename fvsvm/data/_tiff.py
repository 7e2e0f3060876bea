"""The TIFF files that Pillow cuts short or misreads: deep ones, and those with many bands."""

import math
from collections import Counter
from contextlib import suppress
from typing import Any

import numpy as np
from PIL.ExifTags import Base

from fvsvm._errors import FvsvmError
from fvsvm._limits import MAX_BANDS, MAX_PIXELS, TOO_MANY_PIXELS
from fvsvm.data._raster import PREMULTIPLIED, STRAIGHT, Raster, band_axis, slice_index, turned

TIFF_MARKS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_WHITE_IS_ZERO, _GREY, _RGB = 0, 1, 2  # kinds of PhotometricInterpretation
_ALPHAS: dict[object, str] = {(1,): PREMULTIPLIED, (2,): STRAIGHT}  # by ExtraSamples
_GDAL_NODATA = 42113


def is_plain(tiff: Any) -> bool:
    """Whether Pillow reads all of an image that it has opened."""
    tags = tiff.tag_v2
    if (kind := tags.get(Base.PhotometricInterpretation)) not in (_WHITE_IS_ZERO, _GREY, _RGB):
        return True
    bits, forms = (np.max(tags.get(tag, 1)) for tag in (Base.BitsPerSample, Base.SampleFormat))
    stated = (3 if kind == _RGB else 1) + (tags.get(Base.ExtraSamples) in _ALPHAS)
    is_special = _GDAL_NODATA in tags or (tiff.is_animated and Base.ImageDescription in tags)
    is_whole = bits <= 8 and forms == 1 and tags.get(Base.SamplesPerPixel, 1) == stated
    return is_whole and not is_special


def read_tiff(source: Any, exact: bool, number: int | None = None) -> Raster:
    """Read slice ``number``, or the first. Only if ``exact`` are further pages taken for bands."""
    import tifffile

    with tifffile.TiffFile(source, offset=0) as file:
        page, stack = file.pages.first, None
        if page.samplesperpixel == 1:
            stack = _stack(file.series[0], exact, number)
        if stack is None:
            index, slices = _page_of(file, number)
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
        values = turned(values, page.tags.valueof("Orientation"))
        is_inverted = page.photometric == _WHITE_IS_ZERO
        return Raster(values, colors, alpha, nodata, is_inverted, slices=slices)


def find_page(source: Any, number: int | None) -> tuple[int, int]:
    """Return the index of the page that holds slice ``number``, and the count of slices."""
    import tifffile

    with suppress(tifffile.TiffFileError), tifffile.TiffFile(source, offset=0) as file:
        return _page_of(file, number)
    return 0, 1


def _page_of(file: Any, number: int | None) -> tuple[int, int]:
    """Thumbnails, masks and the levels of a pyramid are no slices."""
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
    if (place := slice_index(number, slices)) >= len(indexes):
        raise FvsvmError(f"its slice {number} has no page; save each slice as a page of its own")
    return indexes[place], slices


def _form(series: Any) -> tuple[tuple[int, ...], str]:
    """Its shape and axes, in tifffile's letters, without those of one value."""
    kept = [
        (n, axis)
        for n, axis in zip(series.shape, series.axes, strict=True)
        if n > 1 or axis in "YX"
    ]
    return tuple(n for n, _ in kept), "".join(axis for _, axis in kept)


def _is_array_of_bands(shape: tuple[int, ...], axes: str) -> bool:
    return axes == "QYX" and (band_axis(shape) == 2 or shape[0] <= MAX_BANDS)


def _stack(series: Any, exact: bool, number: int | None) -> tuple[np.ndarray, int] | None:
    """Return one slice's bands and the count of slices, if the bands lie in several pages.

    They do as ImageJ and OME name them, or as an array is saved, unless a slice is asked for.
    """
    shape, axes = _form(series)
    is_array = _is_array_of_bands(shape, axes) and not number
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
    return slices[slice_index(number, len(slices))], len(slices)
