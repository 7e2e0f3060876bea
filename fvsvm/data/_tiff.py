"""The TIFF files that Pillow cuts short or misreads: deep ones, and those with many bands."""

from contextlib import suppress
from typing import Any

import numpy as np
from PIL.ExifTags import Base

from fvsvm._errors import FvsvmError
from fvsvm._limits import MAX_BANDS, MAX_PIXELS, TOO_MANY_PIXELS
from fvsvm.data._raster import PREMULTIPLIED, STRAIGHT, Raster, band_axis, turned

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


def read_tiff(source: Any, exact: bool) -> Raster:
    """Its first image. Only if ``exact`` are further pages taken for bands."""
    import tifffile

    with tifffile.TiffFile(source, offset=0) as file:
        page = file.pages.first
        if page.photometric not in (_WHITE_IS_ZERO, _GREY, _RGB):
            raise FvsvmError("it is neither grey, RGB nor plain bands; convert it to one")
        if page.size > MAX_PIXELS * min(page.samplesperpixel, 4):
            raise FvsvmError(TOO_MANY_PIXELS)
        if page.samplesperpixel > MAX_BANDS:
            raise FvsvmError(f"it is over the limit of {MAX_BANDS} bands")
        colors, alpha = 3 if page.photometric == _RGB else 1, _ALPHAS.get(page.extrasamples, "")
        if page.samplesperpixel > colors + 1:  # so none of them is the picture
            colors, alpha = colors if colors == 3 else 0, ""
        if page.samplesperpixel > 1 or (values := _stack(file.series[0], exact)) is None:
            planes = page.asarray(squeeze=False)[:, 0]  # (channels or 1, H, W, 1 or channels)
            values = np.concatenate(list(planes), axis=2)
        elif values.shape[:2] != page.shape:
            colors = 0
        nodata = None
        with suppress(ValueError):
            nodata = float(page.tags.valueof(_GDAL_NODATA, ""))
        values = turned(values, page.tags.valueof("Orientation"))
        is_inverted = page.photometric == _WHITE_IS_ZERO
        return Raster(values, colors, alpha, nodata, is_inverted, is_slice=_has_slices(file))


def has_slices(source: Any) -> bool:
    """Whether it is a stack in depth or time, or has pages like its first that are no bands."""
    import tifffile

    with suppress(tifffile.TiffFileError), tifffile.TiffFile(source, offset=0) as file:
        return _has_slices(file)
    return False


def _has_slices(file: Any) -> bool:
    with suppress(Exception):  # damage past the first page leaves that one readable
        if file.pages.is_multipage:
            shape, axes = _form(file.series[0])
            return not set(axes) <= set("YXSC") and not _is_array_of_bands(shape, axes)
    return False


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


def _stack(series: Any, exact: bool) -> np.ndarray | None:
    """Bands that lie in several pages: as ImageJ and OME name them, or as an array is saved."""
    shape, axes = _form(series)
    is_by_rows = axes == "QYX" and band_axis(shape) == 2  # a page is a row of pixels
    is_by_bands = "C" in axes[:-2] or _is_array_of_bands(shape, axes)
    if not (is_by_rows or (is_by_bands and exact)):
        return None
    if series.size > 4 * MAX_PIXELS:
        raise FvsvmError(TOO_MANY_PIXELS)
    values = series.asarray().reshape(shape)
    if is_by_rows:
        return values
    bands = "C" if "C" in axes else "Q"
    return np.moveaxis(values[tuple(slice(None) if a in f"{bands}YX" else 0 for a in axes)], 0, 2)
