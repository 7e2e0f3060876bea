"""Turn stored values of any depth, bands and transparency into the pixels that descriptors see."""

import math
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageOps

from fvsvm.data.images.normalization import ImageNormalization
from fvsvm.runtime.errors import FvsvmError
from fvsvm.runtime.limits import MAX_BANDS

STRAIGHT, PREMULTIPLIED = "straight", "premultiplied"
_LARGE = 1 << 25  # pixels, past which an image is shrunk before it becomes an array of floats
FEW_BANDS = 16  # an axis up to this long may be one of bands
_NEAR_WHITE, _NEARLY_ALL = 0.9, 0.9

WHITES = (1, 255, 4095, 65535)  # the value of white in floats, and in 8, 12 and 16 bits
PICK_A_SLICE = "train with features.slice=1 or another, or save each stack as one image"
BLANK = "it is blank"  # the reason for which such an image is skipped
BLANK_LEVELS = 8  # the most grey levels that a blank image spans
_NO_DATA = 1e38  # maps mark a missing pixel with the largest or the least float
_SLACK = 1e-3  # the overshoot that rounding leaves in a converted or resized image
# What lies a little outside the learned range keeps its detail, as does an image far outside.
_DARKEST, _BRIGHTEST, _FARTHEST = -1, 2, 100
_SAMPLED = 4093  # values of a band, for its median


class Raster(NamedTuple):
    """An image's values as they are stored, with what its file says of them."""

    values: np.ndarray  # (H, W, channels), upright
    colors: int  # the first 1 or 3 channels are a grey or RGB picture, or with 0 none are
    alpha: str = ""  # its kind, if the last channel is said to be opacity
    nodata: float | None = None
    is_inverted: bool = False  # whether 0 is white
    is_array: bool = False  # a caller's, whose floats must run from 0 to 1 unless a range is known
    shrunk_from: int = 0  # pixels, if it comes at a reduced size
    slices: int = 1  # of its file, which goes on in depth or time if they are several
    is_coarse: bool = False  # whether these are only the upper 8 bits of 16

    @property
    def bands(self) -> int:
        return self.values.shape[2] - bool(self.alpha)

    @property
    def area(self) -> int:
        return self.shrunk_from or math.prod(self.values.shape[:2])


def to_pixels(raster: Raster, normalization: ImageNormalization) -> np.ndarray:
    """Return pixels (H, W, channels): uint8, or float32 with black at 0 and white at 1."""
    if raster.slices > 1 and normalization.strict and not normalization.slice:
        raise FvsvmError(f"It is a stack of {raster.slices} slices or frames: {PICK_A_SLICE}.")
    raster = _pick_bands(raster, normalization) if normalization.bands else _grey_or_rgb(raster)
    if raster.values.dtype == np.uint8 and normalization.nodata is not None and not raster.alpha:
        raster = raster._replace(values=_fill_missing(raster.values, normalization.nodata))
    values = raster.values[..., : raster.bands]
    if values.dtype == np.uint8 and not (raster.alpha or raster.is_inverted):
        return values
    if raster.values.dtype == np.uint8 and (raster.bands, raster.alpha) == (3, STRAIGHT):
        return np.asarray(flatten_alpha(Image.fromarray(raster.values)))
    pixels = _scale(raster._replace(values=values), normalization)
    pixels = 1 - pixels if raster.is_inverted else pixels
    if not raster.alpha:
        return pixels
    opacity = _scale_by_own_depth(raster.values[..., -1:].astype(np.float32))
    if (background := pick_background(pixels, opacity, 1)) is None:
        return pixels
    if raster.alpha == PREMULTIPLIED:
        return np.minimum(pixels + background * (1 - opacity), 1)
    return background - opacity * (background - pixels)


def to_pillow(pixels: np.ndarray) -> Image.Image:
    """Return pixels as an 8-bit RGB image to show. Of more bands, the first three are shown."""
    pixels = pixels[..., : 1 if pixels.shape[2] < 3 else 3]
    if pixels.dtype != np.uint8:
        pixels = (pixels.clip(0, 1) * 255).round().astype(np.uint8)
    return Image.fromarray(np.broadcast_to(pixels, (*pixels.shape[:2], 3)))


def from_pillow(image: Image.Image, max_pixels: int, exact: bool) -> Raster:
    """Return a PIL image's upright raster. Unless ``exact``, 8-bit alpha is flattened at once."""
    image = _upright(image)
    if image.mode == "F" or image.mode.startswith("I"):  # `convert` would clip these to white
        values = np.asarray(image)[..., None]
        if (clear := image.info.get("transparency")) is None:
            return Raster(values, 1)
        return Raster(np.dstack([values, values != clear]), 1, STRAIGHT)
    if image.has_transparency_data:
        front = image.convert("LA").convert("RGBA") if image.mode == "La" else image.convert("RGBA")
        if exact:
            return Raster(np.asarray(front), 3, STRAIGHT)
        image = flatten_alpha(front)
    if image.mode not in ("L", "RGB"):
        image = image.convert("RGB")
    if (area := image.width * image.height) > max(_LARGE, 16 * max_pixels):
        image = image.reduce(math.isqrt(area // (4 * max_pixels)))
    return Raster(np.atleast_3d(np.asarray(image)), len(image.mode), shrunk_from=area)


def from_array(array: np.ndarray, *, has_bands_last: bool = False) -> Raster:
    """Return the raster of an array (H, W) or (H, W, channels), and refuse an ambiguous shape."""
    values = array[..., None] if array.ndim == 2 else array
    is_image = values.ndim == 3 and values.size and values.dtype.kind in "biuf"
    is_image = is_image and (has_bands_last or not has_bands_first(values.shape))
    if not is_image or values.shape[2] > MAX_BANDS:
        raise FvsvmError(
            f"An array of shape {array.shape} and type {array.dtype} is no image: use numbers "
            "(height, width), or (height, width, channels) with the channels last."
        )
    return Raster(values, values.shape[2] if values.shape[2] in (1, 3) else 0, is_array=True)


def is_blank(pixels: np.ndarray) -> bool:
    """Return True if pixels (H, W, channels) are of one colour, but for some noise in 8 bits."""
    levels = BLANK_LEVELS if pixels.dtype == np.uint8 else 0
    return all(np.ptp(some, (0, 1)).max() <= levels for some in (pixels[::32, ::32], pixels))


def slice_index(slice_number: int | None, slices: int) -> int:
    """Return the index of a slice that is counted from 1. A plain image stands for any slice."""
    if slices > 1 and (slice_number or 1) > slices:
        raise FvsvmError(f"it has only {slices} slices, and features.slice is {slice_number}")
    return min(slice_number or 1, slices) - 1


def has_bands_first(shape: tuple[int, ...]) -> bool:
    """Return True if a shape of three axes looks like (bands, H, W)."""
    first, second, last = shape
    return last > 4 and (4 * first <= min(second, last) or first < second == last)


def band_axis(shape: tuple[int, ...]) -> int | None:
    """Return the axis of the bands in a file's array, 0 or 2, or None if its shape is unclear."""
    first, second, last = shape
    if last <= 4 or first == second:
        return 2
    if second == last:
        return 0
    axis = 0 if first < last else 2
    return axis if shape[axis] <= max(FEW_BANDS, min(second, shape[2 - axis]) / 2) else None


def flatten_alpha(front: Image.Image) -> Image.Image:
    """Lay an 8-bit RGBA image over white or black, by ``pick_background``, and return RGB."""
    values = np.asarray(front)
    if (background := pick_background(values[..., :3], values[..., 3:], 255)) is None:
        return front.convert("RGB")
    image = Image.new("RGB", front.size, "white" if background else "black")
    image.paste(front, mask=front)
    return image


def pick_background(colors: np.ndarray, opacity: np.ndarray, white: float) -> int | None:
    """Pick a transparent image's background: 1 for white, or 0 if it would vanish on white.

    None if all is clear or all is opaque, so that the colours stand as they are.
    """
    if not opacity.any() or opacity.min() >= white:
        return None
    is_light = colors.min(2, keepdims=True) >= _NEAR_WHITE * white
    return int(opacity[is_light].sum(dtype=float) < _NEARLY_ALL * opacity.sum(dtype=float))


def orient_array(values: np.ndarray, orientation: int | None) -> np.ndarray:
    """Return values (H, W, channels) upright, from the EXIF ``orientation`` they are stored in."""
    values = values.swapaxes(0, 1) if orientation in (5, 6, 7, 8) else values
    values = values[::-1] if orientation in (3, 4, 7, 8) else values
    return values[:, ::-1] if orientation in (2, 3, 6, 7) else values


def with_nans(raster: Raster, nodata: float | None) -> np.ndarray:
    """Return a copy of a raster's values in float32, with NaN for those that are missing."""
    with np.errstate(over="ignore"):
        values = raster.values.astype(np.float32)
        values[abs(values) > _NO_DATA] = np.nan
        for missing in {raster.nodata, nodata} - {None}:
            values[values == np.float32(missing)] = np.nan
    return values


def is_unit_range(values: np.ndarray) -> bool:
    """Return True for booleans, and for floats that lie between 0 and 1 but for rounding."""
    kind = values.dtype.kind
    return kind == "b" or (kind == "f" and values.min() >= -_SLACK and values.max() <= 1 + _SLACK)


def opaque_value(opacity: np.ndarray) -> int:
    """Return the value at which this alpha channel would be opaque."""
    if opacity.dtype == np.uint8:
        return 255
    return next((white for white in WHITES if white == opacity.max()), 1)


def _upright(image: Image.Image) -> Image.Image:
    """Load an image, and return it turned as its EXIF says. The original is not turned."""
    # Loading turns a TIFF, and drops its tag. Given the file's name, Pillow would map the file into
    # memory with the sides of the turned image, and scramble it.
    name = vars(image).get("filename")
    try:
        vars(image).update({"filename": ""} if name else {})
        image.load()
    finally:
        vars(image).update({"filename": name} if name else {})
    # Pillow turns the pixels and then rewrites the other tags, which fails on odd ones. In place,
    # the turn survives that. Tags that cannot be read at all leave the pixels as they are.
    with suppress(Exception):
        if (orientation := image.getexif().get(ExifTags.Base.Orientation, 1)) != 1:
            image = image.copy()
            image.getexif()[ExifTags.Base.Orientation] = orientation  # a copy has only saved tags
            ImageOps.exif_transpose(image, in_place=True)
    return image


def _grey_or_rgb(raster: Raster) -> Raster:
    """Keep a raster's grey or RGB channels, with any alpha, and refuse one that has neither."""
    values = raster.values
    if raster.is_array and raster.bands == 4:  # no file says what the fourth is
        if values[..., 3].max() == opaque_value(values[..., 3]):
            return raster._replace(colors=3, alpha=STRAIGHT)
        raise FvsvmError(
            "Its fourth channel is nowhere opaque, so it is no alpha, and the model takes grey or "
            "RGB: use three channels, or a PIL image if it is RGBA."
        )
    if not raster.colors:
        raise FvsvmError(
            f"It has {raster.bands} bands, and the model takes grey or RGB: use one or three, or "
            "train on images like it."
        )
    if raster.bands == raster.colors:
        return raster
    return raster._replace(values=values[..., [*range(raster.colors), *[-1] * bool(raster.alpha)]])


def _pick_bands(raster: Raster, normalization: ImageNormalization) -> Raster:
    """Keep the bands that the model takes. An alpha channel that is picked is a plain band."""
    values, channels = raster.values, [band - 1 for band in normalization.bands]
    if (
        raster.bands == 1 and normalization.band_count == 3 and max(channels) < 3
    ):  # grey among colour
        channels = [0] * len(channels)
    elif normalization.band_count not in (raster.bands, values.shape[2]) or (
        max(channels) >= values.shape[2]
    ):
        raise FvsvmError(
            f"It has {values.shape[2]} bands, and the model takes images of "
            f"{max(normalization.band_count, *normalization.bands)}: give all images the same "
            "bands."
        )
    alpha = raster.alpha if raster.bands not in channels else ""
    return raster._replace(values=values[..., channels + [-1] * bool(alpha)], alpha=alpha)


def _fill_missing(values: np.ndarray, nodata: float) -> np.ndarray:
    """Fill missing 8-bit pixels with the mean colour.

    A pixel is missing only if all its bands are ``nodata``, since one alone often has that value.
    """
    is_gap = (values == nodata).all(2, keepdims=True)
    if is_gap.all() or not is_gap.any():
        return values
    return np.where(is_gap, values.mean((0, 1), where=~is_gap).round().astype(np.uint8), values)


def _scale(raster: Raster, normalization: ImageNormalization) -> np.ndarray:
    """Return the values in float32 with black at 0 and white at 1, by any learned range."""
    values = raster.values
    if values.dtype == np.uint8:
        return values / np.float32(255)
    if not _has_range(values, normalization):
        if raster.is_array and is_unit_range(values):
            return values.astype(np.float32, copy=False)
        if raster.is_array and values.dtype.type != np.uint16:
            raise FvsvmError(
                f"An image of {values.dtype} from {values.min()} to {values.max()} has no known "
                "white: use uint8, uint16, or floats from 0 to 1."
            )
        values = np.nan_to_num(with_nans(raster, normalization.nodata), copy=False)
        if normalization.strict:
            _require_known_depth(float(values.min()), float(values.max()))
        return _scale_by_own_depth(values)
    pixels, (low, high) = (
        with_nans(raster, normalization.nodata),
        np.array(normalization.ranges, "f4").T,
    )
    pixels -= low
    pixels /= high - low
    for band in pixels.transpose(2, 0, 1):
        if (is_gap := np.isnan(band)).all():
            band[:] = 0
            continue
        has_gaps, step = is_gap.any(), band.size // _SAMPLED + 1
        sampled = band[~is_gap][::step] if has_gaps else band.flat[::step]
        usual = np.median(sampled).clip(-_FARTHEST, _FARTHEST)
        band.clip(min(_DARKEST, 2 * usual), max(_BRIGHTEST, 2 * usual), out=band)
        if has_gaps:  # the mean draws the faintest edge around a gap
            band[is_gap] = band.mean(where=~is_gap, dtype=float)
    return pixels


def _has_range(values: np.ndarray, normalization: ImageNormalization) -> bool:
    """Return True if the learned range applies to these values.

    A range of whole numbers says nothing of floats from 0 to 1, nor theirs of whole numbers.
    """
    if not normalization.ranges or values.dtype == bool:
        return False
    if normalization.integers:
        return not is_unit_range(values)
    return values.dtype.kind == "f" or not is_unit_range(np.array(normalization.ranges))


def _require_known_depth(low: float, high: float) -> None:
    """Refuse values that fill under a quarter of 12 or 16 bits: dark, or of 10 or 14 bits."""
    fits = high <= 255 or any(white / 4 < high <= white for white in WHITES)
    if not fits or low < -high / 4:
        raise FvsvmError(
            f"Its values run from {low:g} to {high:g}, and the model has no range that says which "
            "is white: convert it to 8 bits, or train on images like it."
        )


def _scale_by_own_depth(values: np.ndarray) -> np.ndarray:
    """Scale to 0..1 by the depth that the values suggest: cameras store 8 or 12 bits in 16."""
    low, high = min(float(values.min()), 0), float(values.max())
    fitting = (white for white in WHITES if high <= white and (white == 1 or white < 17 * high))
    span = next(fitting, high) - low
    return values / np.float32(span / 2) / 2 - np.float32(low / span)  # halved, not to overflow
