"""From stored values of any depth, bands and transparency to the pixels that descriptors see."""

import numpy as np
from PIL import Image

from fvsvm._errors import FvsvmError
from fvsvm._reading import Reading
from fvsvm.data._raster import PREMULTIPLIED, STRAIGHT, Raster, ground_of, over_ground

WHITES = (1, 255, 4095, 65535)
PICK_A_SLICE = "train with features.slice=1 or another, or save each stack as one image"
BLANK, BLANK_LEVELS = "it is blank", 8  # a reason to skip an image, and the most that it spans
_NO_DATA = 1e38  # maps mark a missing pixel with the largest or the least float
_SLACK = 1e-3  # the overshoot that rounding leaves in a converted or resized image
# What lies a little outside the learned range keeps its detail, as does an image far outside.
_DARKEST, _BRIGHTEST, _FARTHEST = -1, 2, 100
_SAMPLED = 4093  # values of a band, for its median


def to_pixels(raster: Raster, reading: Reading) -> np.ndarray:
    """(H, W, channels) of uint8, or of float32 with black at 0 and white at 1."""
    if raster.slices > 1 and reading.strict and not reading.slice:
        raise FvsvmError(f"It is a stack of {raster.slices} slices or frames: {PICK_A_SLICE}.")
    raster = _picked(raster, reading) if reading.bands else _picture(raster)
    if raster.values.dtype == np.uint8 and reading.nodata is not None and not raster.alpha:
        raster = raster._replace(values=_filled(raster.values, reading.nodata))
    values = raster.values[..., : raster.bands]
    if values.dtype == np.uint8 and not (raster.alpha or raster.is_inverted):
        return values
    if raster.values.dtype == np.uint8 and (raster.bands, raster.alpha) == (3, STRAIGHT):
        return np.asarray(over_ground(Image.fromarray(raster.values)))
    pixels = _scaled(raster._replace(values=values), reading)
    pixels = 1 - pixels if raster.is_inverted else pixels
    if not raster.alpha:
        return pixels
    opacity = _by_own_values(raster.values[..., -1:].astype(np.float32))
    if (ground := ground_of(pixels, opacity, 1)) is None:
        return pixels
    if raster.alpha == PREMULTIPLIED:
        return np.minimum(pixels + ground * (1 - opacity), 1)
    return ground - opacity * (ground - pixels)


def is_blank(pixels: np.ndarray) -> bool:
    """Whether pixels (H, W, channels) are all of one colour, but for a little noise in 8 bits."""
    levels = BLANK_LEVELS if pixels.dtype == np.uint8 else 0
    return all(np.ptp(some, (0, 1)).max() <= levels for some in (pixels[::32, ::32], pixels))


def with_gaps(raster: Raster, nodata: float | None) -> np.ndarray:
    """A copy of its values in float32, with NaN for those that are missing."""
    with np.errstate(over="ignore"):
        values = raster.values.astype(np.float32)
        values[abs(values) > _NO_DATA] = np.nan
        for mark in {raster.nodata, nodata} - {None}:
            values[values == np.float32(mark)] = np.nan
    return values


def runs_to_one(values: np.ndarray) -> bool:
    kind = values.dtype.kind
    return kind == "b" or (kind == "f" and values.min() >= -_SLACK and values.max() <= 1 + _SLACK)


def white_of(opacity: np.ndarray) -> int:
    """The value at which this channel would be opaque."""
    if opacity.dtype == np.uint8:
        return 255
    return next((white for white in WHITES if white == opacity.max()), 1)


def to_pillow(pixels: np.ndarray) -> Image.Image:
    """For showing, in RGB of 8 bits. Of more bands, the first three are shown."""
    pixels = pixels[..., : 1 if pixels.shape[2] < 3 else 3]
    if pixels.dtype != np.uint8:
        pixels = (pixels.clip(0, 1) * 255).round().astype(np.uint8)
    return Image.fromarray(np.broadcast_to(pixels, (*pixels.shape[:2], 3)))


def _picture(raster: Raster) -> Raster:
    """Its grey or RGB, with any alpha."""
    values = raster.values
    if raster.is_array and raster.bands == 4:  # no file says what the fourth is
        if values[..., 3].max() == white_of(values[..., 3]):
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


def _picked(raster: Raster, reading: Reading) -> Raster:
    """An alpha channel that is picked is a band like any other."""
    values, channels = raster.values, [band - 1 for band in reading.bands]
    if raster.bands == 1 and reading.band_count == 3 and max(channels) < 3:  # grey among colour
        channels = [0] * len(channels)
    elif reading.band_count not in (raster.bands, values.shape[2]) or (
        max(channels) >= values.shape[2]
    ):
        raise FvsvmError(
            f"It has {values.shape[2]} bands, and the model takes images of "
            f"{max(reading.band_count, *reading.bands)}: give all images the same bands."
        )
    alpha = raster.alpha if raster.bands not in channels else ""
    return raster._replace(values=values[..., channels + [-1] * bool(alpha)], alpha=alpha)


def _filled(values: np.ndarray, nodata: float) -> np.ndarray:
    """In 8 bits, where one band alone often has that value, a gap has it in all."""
    is_gap = (values == nodata).all(2, keepdims=True)
    if is_gap.all() or not is_gap.any():
        return values
    return np.where(is_gap, values.mean((0, 1), where=~is_gap).round().astype(np.uint8), values)


def _scaled(raster: Raster, reading: Reading) -> np.ndarray:
    values = raster.values
    if values.dtype == np.uint8:
        return values / np.float32(255)
    if not _has_range(values, reading):
        if raster.is_array and runs_to_one(values):
            return values.astype(np.float32, copy=False)
        if raster.is_array and values.dtype.type != np.uint16:
            raise FvsvmError(
                f"An image of {values.dtype} from {values.min()} to {values.max()} has no known "
                "white: use uint8, uint16, or floats from 0 to 1."
            )
        values = np.nan_to_num(with_gaps(raster, reading.nodata), copy=False)
        if reading.strict:
            _require_known_depth(float(values.min()), float(values.max()))
        return _by_own_values(values)
    pixels, (low, high) = with_gaps(raster, reading.nodata), np.array(reading.ranges, "f4").T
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


def _has_range(values: np.ndarray, reading: Reading) -> bool:
    """A range of whole numbers says nothing of floats from 0 to 1, nor theirs of whole numbers."""
    if not reading.ranges or values.dtype == bool:
        return False
    if reading.integers:
        return not runs_to_one(values)
    return values.dtype.kind == "f" or not runs_to_one(np.array(reading.ranges))


def _require_known_depth(low: float, high: float) -> None:
    """Values that fill under a quarter of 12 or 16 bits may be dark, or have 10 or 14 bits."""
    fits = high <= 255 or any(white / 4 < high <= white for white in WHITES)
    if not fits or low < -high / 4:
        raise FvsvmError(
            f"Its values run from {low:g} to {high:g}, and the model has no range that says which "
            "is white: convert it to 8 bits, or train on images like it."
        )


def _by_own_values(values: np.ndarray) -> np.ndarray:
    """Cameras store 8 or 12 bits in 16, so with no range the values must tell the depth."""
    low, high = min(float(values.min()), 0), float(values.max())
    fitting = (white for white in WHITES if high <= white and (white == 1 or white < 17 * high))
    span = next(fitting, high) - low
    return values / np.float32(span / 2) / 2 - np.float32(low / span)  # halved, not to overflow
