"""Decode a TIFF file to a ``Raster``, with the meaning that libtiff gives to its tags.

tifffile finds the pages and reads their samples at any depth. Pillow's own reader is not used,
since it misreads deep, planar and palette files in silence.
"""

import math
from collections import Counter
from contextlib import suppress
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
from imagecodecs import tiff_decode
from PIL import Image
from PIL.TiffImagePlugin import MAX_SAMPLESPERPIXEL
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, TiffFile

from fvsvm.data.images.pixels import (
    PREMULTIPLIED,
    STRAIGHT,
    Raster,
    band_axis,
    from_pillow,
    is_oversized,
    orient_array,
    slice_index,
)
from fvsvm.runtime.errors import FvsvmError
from fvsvm.runtime.limits import MAX_BANDS, MAX_PIXELS, TOO_MANY_PIXELS

_ALPHAS = {EXTRASAMPLE.ASSOCALPHA: PREMULTIPLIED, EXTRASAMPLE.UNASSALPHA: STRAIGHT}
_MODE_ENDINGS = {"": "", STRAIGHT: "A", PREMULTIPLIED: "a"}  # of Pillow's modes, as in RGBa
_GREY = PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.MINISBLACK
_PLAIN = *_GREY, PHOTOMETRIC.RGB, PHOTOMETRIC.PALETTE
_MODES = {PHOTOMETRIC.SEPARATED: "CMYK", PHOTOMETRIC.CIELAB: "LAB"}  # that Pillow converts
_BY_LIBTIFF = range(2, 6)  # fax and LZW, which tifffile decodes more slowly or not at all


def read_tiff(
    source: Path | BytesIO, is_named: bool, max_pixels: int, exact: bool, slice_number: int | None
) -> Raster:
    """Read a slice of a TIFF file. Only if ``exact`` are further pages taken for bands.

    Unless the file ``is_named`` by an extension, one that has only thumbnails is taken for raw.
    """
    with TiffFile(source, offset=0) as file:
        pages, slices = _slices_of(file)
        if (page := pages[0]).is_reduced and (page.subifds or not is_named):
            raise FvsvmError("camera raw is not supported; convert it to JPEG")
        may_be_bands = slices > 1 and page.samplesperpixel == 1
        raster = _paged_bands(file, page, exact, slice_number) if may_be_bands else None
        if raster is None:
            page = _page_of(pages, slices, slice_number)
            raster = _read_page(source, page, exact)._replace(slices=slices)
        values, nodata = orient_array(raster.values, page.tags.valueof("Orientation")), None
        if page.photometric in (*_GREY, PHOTOMETRIC.RGB):
            with suppress(ValueError):
                nodata = float(page.tags.valueof("GDAL_NODATA", ""))
    raster = raster._replace(values=np.ascontiguousarray(values), nodata=nodata)
    is_picture = values.dtype == np.uint8 and raster.bands == raster.colors and nodata is None
    if is_picture and (raster.alpha or raster.is_inverted or is_oversized(raster.area, max_pixels)):
        return from_pillow(_as_pillow(raster), max_pixels, exact)._replace(slices=raster.slices)
    return raster


def find_page(source: Path, slice_number: int | None) -> tuple[int, int]:
    """Return the index of the page that holds a slice, and the count of slices."""
    with TiffFile(source, offset=0) as file:
        pages, slices = _slices_of(file)
        return _page_of(pages, slices, slice_number).index, slices


def may_differ_in_pillow(source: Path | BytesIO) -> bool:
    """Return False if the tags show that Pillow gives the same pixels, or that it gives none."""
    with TiffFile(source, offset=0) as file:
        page = _slices_of(file)[0][0]
    is_plain = page.dtype in (bool, np.uint8) and page.photometric != PHOTOMETRIC.PALETTE
    is_same = is_plain and not (page.index or page.extrasamples)
    return not is_same and page.samplesperpixel <= MAX_SAMPLESPERPIXEL


def _slices_of(file: Any) -> tuple[list[Any], int]:
    """Return the pages that are no thumbnails, masks or levels of a pyramid, and the slices' count.

    There are more slices than pages if the file is cut short, or has them all in one page.
    """
    if not file.pages:
        raise FvsvmError("it has no pages, and may be cut short")
    pages, stated = [file.pages.first], [1]
    with suppress(Exception):  # damage past the first page leaves that one readable
        stated += [int((file.imagej_metadata or {}).get("images", 1))]
        stated += [math.prod(s["shape"]) // pages[0].size for s in (file.shaped_metadata or ())[:1]]
        pages += [file.pages[index].aspage() for index in range(1, len(file.pages))]
    pages = [page for page in pages if not (page.is_reduced or page.is_mask)] or pages[:1]
    areas = [page.imagewidth * page.imagelength for page in pages]
    counts, half = Counter(areas), max(areas) / 2  # a small page of its own size is a thumbnail
    pages = [p for p, area in zip(pages, areas, strict=True) if area > half or counts[area] > 1]
    return pages, max(len(pages), pages[0].imagedepth, *stated)


def _page_of(pages: list[Any], slices: int, slice_number: int | None) -> Any:
    if (index := slice_index(slice_number, slices)) >= len(pages):
        raise FvsvmError(f"its slice {slice_number} has no page; save each slice as a page")
    return pages[index]


def _paged_bands(file: Any, page: Any, exact: bool, slice_number: int | None) -> Raster | None:
    """Return a slice whose bands lie in several pages, or None if the pages are slices.

    They are bands as ImageJ and OME name them, or as an array is saved, unless a slice is picked.
    """
    series = next((s for s in file.series if s.keyframe.index == page.index), file.series[0])
    kept = [(n, a) for n, a in zip(series.shape, series.axes, strict=True) if n > 1 or a in "YX"]
    shape, axes = tuple(n for n, _ in kept), "".join(axis for _, axis in kept)
    is_array = axes == "QYX" and not slice_number
    is_by_rows = is_array and band_axis(shape) == 2  # a page is a row of pixels
    is_by_bands = "C" in axes[:-2] or (is_array and shape[0] <= MAX_BANDS)
    if not (is_by_rows or (is_by_bands and exact)):
        return None
    if series.size > 4 * MAX_PIXELS:
        raise FvsvmError(TOO_MANY_PIXELS)
    values, is_inverted = series.asarray().reshape(shape), page.photometric == _GREY[0]
    if is_by_rows:
        return Raster(values, 0, is_inverted=is_inverted)
    values = np.moveaxis(values, axes.index("C" if "C" in axes else "Q"), -1)
    stack = values.reshape(-1, *values.shape[-3:])
    values = stack[slice_index(slice_number, len(stack))]
    return Raster(values, 1, is_inverted=is_inverted, slices=len(stack))


def _read_page(source: Path | BytesIO, page: Any, exact: bool) -> Raster:
    """Return a page as grey, RGB or plain bands, as it is stored and not yet upright."""
    if page.size > MAX_PIXELS * min(page.samplesperpixel, 4):
        raise FvsvmError(TOO_MANY_PIXELS)
    if page.samplesperpixel > MAX_BANDS:
        raise FvsvmError(f"it is over the limit of {MAX_BANDS} bands")
    values, kind = _samples(source, page)
    if kind == PHOTOMETRIC.PALETTE:
        table = page.colormap.T  # of 16 bits, though some programs write 8
        table = (table >> 8 if table.max() > 255 else table).astype(np.uint8)
        values = _with_extras(table.take(values[..., 0], 0), values[..., 1:])
    elif page.bitspersample in range(8):
        values = (values * np.uint16(255) // (2**page.bitspersample - 1)).astype(np.uint8)
    if kind in _MODES:
        values = _as_rgb(values, _MODES[kind], page)
    colors, alphas = 1 if kind in _GREY else 3, [*map(_ALPHAS.get, page.extrasamples), None]
    alpha = (values.shape[2] > colors and alphas[0]) or ""  # only the first extra sample can be
    if colors == 1 and values.shape[2] > 2:  # plain bands, of which none is the picture
        colors, alpha = 0, ""
    elif not exact:
        values = values[..., : colors + bool(alpha)]
    alpha = alpha if values.shape[2] == colors + 1 else ""
    return Raster(values, colors, alpha, is_inverted=kind == PHOTOMETRIC.MINISWHITE)


def _samples(source: Path | BytesIO, page: Any) -> tuple[np.ndarray, PHOTOMETRIC]:
    """Return a page's values (H, W, samples), and the colour space in which they come."""
    kind = page.photometric
    if "PhotometricInterpretation" not in page.tags:
        kind = PHOTOMETRIC.RGB if page.samplesperpixel == 3 else PHOTOMETRIC.MINISBLACK
    if kind == PHOTOMETRIC.YCBCR and page.compression == COMPRESSION.JPEG and page.shaped[0] == 1:
        kind = PHOTOMETRIC.RGB  # as the JPEG decoder converts it
    is_jpeg_lab = (kind, page.compression) == (PHOTOMETRIC.CIELAB, COMPRESSION.JPEG)
    is_rare = kind not in (*_PLAIN, *_MODES) or page.compression == COMPRESSION.OJPEG or is_jpeg_lab
    is_lenient = is_rare or page.compression == COMPRESSION.JPEG  # those decoders make up the rest
    ends = map(sum, zip(page.dataoffsets, page.databytecounts, strict=True))
    if is_lenient and max(ends) > page.parent.filehandle.size:
        raise FvsvmError("it is cut short")
    if is_rare:
        rgb = tiff_decode(_contents(source), page.index, asrgb=True)[..., :3]
        flips = (page.tags.valueof("Orientation", 1) - 1) % 4 + 1  # which libtiff has made
        return orient_array(rgb, flips), PHOTOMETRIC.RGB
    if page.compression in _BY_LIBTIFF and page.bitspersample in (1, 8) and kind in _PLAIN:
        planes = tiff_decode(_contents(source), page.index).reshape(page.shaped)[:, 0]
    else:
        planes = page.asarray(squeeze=False, maxworkers=1)[:, 0]  # (S or 1, H, W, 1 or S)
    return planes[0] if len(planes) == 1 else np.dstack([*planes]), kind


def _as_rgb(values: np.ndarray, mode: str, page: Any) -> np.ndarray:
    """Convert CMYK or Lab to RGB of 8 bits, and keep any further samples."""
    colors = values.shape[2] - len(page.extrasamples)
    is_plain = colors == len(mode) and page.tags.valueof("InkSet", 1) == 1
    if values.dtype not in (np.uint8, np.uint16) or not is_plain:
        raise FvsvmError(f"it is not plain {mode} of 8 or 16 bits; convert it to RGB")
    values = (values >> 8).astype(np.uint8) if values.dtype == np.uint16 else values
    image = Image.frombytes(mode, values.shape[1::-1], values[..., : len(mode)].tobytes())
    return _with_extras(np.asarray(image.convert("RGB")), values[..., len(mode) :])


def _with_extras(rgb: np.ndarray, extras: np.ndarray) -> np.ndarray:
    return np.dstack([rgb, extras.astype(np.uint8)]) if extras.size else rgb


def _as_pillow(raster: Raster) -> Image.Image:
    """Return a grey or RGB raster of 8 bits as a PIL image."""
    values = raster.values
    if raster.is_inverted:
        values = np.dstack([255 - values[..., :1], values[..., 1:]])
    mode = ("L" if raster.colors == 1 else "RGB") + _MODE_ENDINGS[raster.alpha]
    return Image.frombytes(mode, values.shape[1::-1], np.ascontiguousarray(values).data)


def _contents(source: Path | BytesIO) -> Any:
    return np.memmap(source, mode="r") if isinstance(source, Path) else source.getvalue()
