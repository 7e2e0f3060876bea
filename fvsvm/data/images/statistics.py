"""Estimate the size, bands and range of values of a set's images, from a random few of them."""

import io
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from statistics import median_low
from typing import Any, NamedTuple, TypeVar
from weakref import WeakKeyDictionary

import numpy as np
from PIL import ImageChops, ImageOps

from fvsvm.data.images.boxes import Crop
from fvsvm.data.images.decoding import open_if_unusual
from fvsvm.data.images.loading import (
    ImageLike,
    LazyImage,
    UnreadableImageError,
    as_unreadable,
    raster_for,
    read_pixels,
    read_raster,
)
from fvsvm.data.images.normalization import ImageNormalization
from fvsvm.data.images.pixels import (
    PICK_A_SLICE,
    STRAIGHT,
    WHITES,
    Raster,
    is_unit_range,
    opaque_value,
    to_pillow,
    to_pixels,
    with_nans,
)
from fvsvm.data.manifest import Sample, images_of
from fvsvm.runtime.errors import FvsvmError
from fvsvm.runtime.limits import MAX_PIXELS
from fvsvm.runtime.threads import parallel_map

_FEW, _MANY = 25, 200  # images; many only where there is a range to learn
_MANY_VALUES = 1 << 29  # in all of those
_PREVIEW_PIXELS = 128**2  # pixels, at which a JPEG is decoded
_VALUES = 2048  # of each band of an image
_TAIL, _ODD_IMAGES = 0.001, 0.05  # shares at each end: of an image, and of the set
_FLAT = 1 / 255  # one grey level, in floats
_OPENED = 2000  # files whose headers are read, for the kinds among them
_ROUNDING, _STRAY_PIXELS = 2, 0.001  # grey levels, and the share that may differ by more

T = TypeVar("T")

# Several stages of a run ask about the same samples. Answers go when their sample does.
_MEASURED: WeakKeyDictionary[Sample, dict[Hashable, Any]] = WeakKeyDictionary()


class ImageStatistics(NamedTuple):
    """What a random few of a set's images are like."""

    pixels: int  # of the median image, or 0 if none can be read
    is_blank: bool  # whether most come out in one flat colour
    is_sliced: bool  # whether any is a stack, of which the first slice is taken unasked


class _Preview(NamedTuple):
    """What one reading of an image at a small size tells."""

    area: int
    is_flat: bool
    is_sliced: bool
    has_color: bool


class _RasterSummary(NamedTuple):
    """An image's form, and some of its values."""

    bands: int
    channels: int  # with any alpha
    colors: int
    size: int
    is_deep: bool  # whether its white is unknown
    slices: int
    kind: str  # of its type, with "b" for bytes
    values: np.ndarray  # (T, channels), with NaN for the missing; the first two are the extremes
    nodata: float | None = None  # of a file in 8 bits, which counts only if the model has it


def fit_normalization(
    images: Sequence[Sample],
    bands: Sequence[int],
    nodata: float | None,
    *,
    any_bands: bool,
    number: int | None = None,
) -> ImageNormalization:
    """Learn the bands and the range of some images, or of slice ``number`` of stacks.

    With no ``bands`` given, all are taken if the descriptor takes ``any_bands``.
    """

    def describe(image: ImageLike) -> _RasterSummary:
        raster = read_raster(image, _PREVIEW_PIXELS, exact=True, slice_number=number)
        return _summarize(raster, nodata)

    # With no key, since the summaries of deep images are too large to keep.
    if not (found := _measure_some(describe, images, _FEW)):
        return ImageNormalization(slice=number)
    stacks = [each.slices for each in found if each.slices > 1]
    if not number and 2 * len(stacks) > len(found):
        raise FvsvmError(
            f"Most training images are stacks, one of {stacks[0]} slices or frames: {PICK_A_SLICE}."
        )
    (count, channels, colors), _ = Counter(each[:3] for each in found).most_common(1)[0]
    is_rgba = (count, colors) == (4, 0) and any(each.colors for each in found)  # among RGB arrays
    if not bands and count != colors and not is_rgba and (any_bands or colors != 3):
        bands = range(1, count + 1)
    if max(bands, default=0) > channels:
        raise FvsvmError(
            f"features.bands names band {max(bands)}, and the images have {channels}: count from 1."
        )
    if nodata is None:
        nodata, _ = Counter(each.nodata for each in found).most_common(1)[0]
    normalization = ImageNormalization(
        tuple(bands), count if bands else 0, nodata=nodata, slice=number
    )
    kinds = Counter(each.kind for each in found if each.is_deep)
    if kinds.total() < min(2, len(found)):  # a stray one sets no range
        return normalization
    if (affordable := min(_MANY_VALUES // found[0].size, _MANY)) > _FEW:
        found = _measure_some(describe, images, affordable)
    ((kind, _),) = kinds.most_common(1)
    alike = [each for each in found if each.kind == kind and each.channels >= max(bands, default=0)]
    ranges = [_fit_range([each.values[:, [band - 1]] for each in alike]) for band in bands]
    ranges = ranges or [_fit_range([each.values[:, : each.colors or 3] for each in alike])]
    return replace(normalization, ranges=tuple(ranges), integers=kind == "i")


def image_statistics(
    images: Sequence[Sample], normalization: ImageNormalization, count: int = _FEW
) -> ImageStatistics:
    """Return the median size of ``count`` images, and whether they are blank or sliced.

    Blank means exactly flat here, since it can stop a training. ``pixels.is_blank`` only skips a
    stray image, and so allows for noise.
    """
    found = _previews(images, normalization, count) or [_Preview(0, False, False, False)]
    areas, flat, sliced, _ = zip(*found, strict=True)
    is_blank = 2 * sum(flat) > len(found)
    if is_blank and count < min(len(images), _MANY):  # it may have been the luck of the draw
        return image_statistics(images, normalization, _MANY)
    return ImageStatistics(median_low(areas), is_blank, any(sliced))


def has_color(images: Sequence[Sample], normalization: ImageNormalization) -> bool:
    """Return True if the bands differ anywhere in a few of the images, or else in many."""
    return any(p.has_color for n in (_FEW, _MANY) for p in _previews(images, normalization, n))


def image_areas(images: Sequence[Sample], normalization: ImageNormalization) -> list[int]:
    """Return the numbers of pixels of a few images, or just 0 if none can be read."""
    return [each.area for each in _previews(images, normalization, _FEW)] or [0]


def beyond_rgb(images: Sequence[Sample]) -> str:
    """Name what any of these images has that Pillow's ``convert("RGB")`` loses, or return ""."""
    jpegs, others = list[Sample](), list[Sample]()
    for each in images:
        (jpegs if each.name.lower().endswith((".jpg", ".jpeg")) else others).append(each)
    found = _measure_some(_beyond_rgb, others, _OPENED, key="beyond_rgb")
    found += _measure_some(_beyond_rgb, jpegs, _MANY, key="beyond_rgb")
    return max(found, default="")


def _previews(
    images: Sequence[Sample], normalization: ImageNormalization, count: int
) -> list[_Preview]:
    def measure(image: ImageLike) -> _Preview:
        raster = raster_for(image, _PREVIEW_PIXELS, normalization)
        planes = to_pixels(raster, normalization).transpose(2, 0, 1).copy()
        level = 1 if planes.dtype == np.uint8 else _FLAT
        return _Preview(
            raster.area,
            is_flat=bool(np.ptp(planes, axis=(1, 2)).max() < level),
            is_sliced=raster.slices > 1 and not normalization.slice,
            has_color=bool(np.ptp(planes, axis=0).max() > _ROUNDING * level),
        )

    key = replace(normalization, tile=None, beyond_rgb="", skips_blanks=False)  # unused here
    return _measure_some(measure, images, count, key)


def _measure_some(
    measure: Callable[[ImageLike], T], images: Sequence[Sample], count: int, key: Hashable = None
) -> list[T]:
    """Measure ``count`` random images, the same in every run, and skip the unreadable ones.

    With a ``key`` that names the measurement, no sample is read a second time for it.
    """

    def one(sample: Sample) -> T | None:
        known = {} if key is None else _MEASURED.setdefault(sample, {})
        if key not in known:
            with suppress(UnreadableImageError), as_unreadable(sample.name):
                (image,) = images_of([sample])
                known[key] = measure(image)
        return known.get(key)

    numbers = np.random.default_rng(0).permutation(len(images))[:count].tolist()
    found = parallel_map(one, [images[number] for number in numbers])
    return [each for each in found if each is not None]


def _beyond_rgb(image: ImageLike) -> str:
    (image,) = images_of([image.whole]) if isinstance(image, Crop) else [image]
    contents = image.contents() if isinstance(image, LazyImage) else image
    if isinstance(contents, np.ndarray):
        if contents.shape[2:] != (4,):
            return ""
        has_alpha, plain = True, to_pillow(read_pixels(contents[..., :3], MAX_PIXELS))
    else:
        file = contents if isinstance(contents, Path) else io.BytesIO(contents)  # type: ignore[arg-type]
        if (opened := open_if_unusual(file)) is None:
            return ""
        with opened:
            has_alpha = opened.has_transparency_data
            # By way of RGBA, or Pillow would warn of a palette's transparency.
            plain = ImageOps.exif_transpose(opened).convert("RGBA").convert("RGB")
    pixels = read_pixels(image, MAX_PIXELS, ImageNormalization(slice=1, strict=True))
    if (own := to_pillow(pixels)).size == plain.size:
        differences = np.asarray(ImageChops.difference(own, plain))
        if (differences > _ROUNDING).mean() <= _STRAY_PIXELS:
            return ""
    other = "a rare form of TIFF" if pixels.dtype == np.uint8 else "more than 8 bits"
    return "transparency" if has_alpha else other


def _summarize(raster: Raster, nodata: float | None) -> _RasterSummary:
    """Return a raster's form, with a random few of its values if they are deeper than 8 bits."""
    values = raster.values
    may_be_rgba = raster.is_array and raster.bands == 4
    if may_be_rgba and values[..., 3].min() == opaque_value(values[..., 3]):
        raster = raster._replace(colors=3, alpha=STRAIGHT)  # RGBA that is opaque all over
    form = raster.bands, values.shape[2], raster.colors, values.size
    if values.dtype in (np.uint8, bool):
        own_nodata = raster.nodata if raster.nodata in range(256) else None
        return _RasterSummary(*form, False, raster.slices, "b", np.empty(0), own_nodata)
    flat = with_nans(raster, nodata).reshape(-1, values.shape[2])
    picks = flat[np.random.default_rng(0).integers(len(flat), size=_VALUES)]
    some = np.vstack([np.fmin.reduce(flat), np.fmax.reduce(flat), picks])
    is_deep = not (raster.is_array and is_unit_range(values))
    return _RasterSummary(
        *form, is_deep, raster.slices, "f" if values.dtype.kind == "f" else "i", some
    )


def _fit_range(images: list[np.ndarray]) -> tuple[float, float]:
    """Return the values of black and white, unmoved by a hot pixel, a fill value or an odd image.

    They are the extremes, without those that lie further from the usual span than it is wide.
    """
    values = np.concatenate([[], *(each[~np.isnan(each)] for each in images)])
    inner = [each[2:][(each[2:] > each[0]) & (each[2:] < each[1])] for each in images]
    if spans := [np.quantile(each, [_TAIL, 1 - _TAIL]) for each in inner if len(each)]:
        low = np.quantile(np.array(spans)[:, 0], _ODD_IMAGES, method="higher")
        high = np.quantile(np.array(spans)[:, 1], 1 - _ODD_IMAGES, method="lower")
        if high > low:
            values = values[(values >= 2 * low - high) & (values <= 2 * high - low)]
    low, high = (float(values.min()), float(values.max())) if len(values) else (0.0, 1.0)
    for white in WHITES:  # so that an image and its copy in 8 bits come out alike
        if low >= 0 and high <= white <= 4 * (high - low):
            return 0.0, float(white)
    return low, high if high > low else low + max(abs(low), 1)
