"""An image's values as they are stored, with what its file says of them."""

import math
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image

from fvsvm._errors import FvsvmError
from fvsvm._limits import MAX_BANDS

STRAIGHT, PREMULTIPLIED = "straight", "premultiplied"
_LARGE = 1 << 25  # pixels, past which an image is shrunk before it becomes an array of floats
FEW_BANDS = 16  # an axis up to this long may be one of bands
_NEAR_WHITE, _NEARLY_ALL = 0.9, 0.9
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


class Raster(NamedTuple):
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


def slice_index(number: int | None, slices: int) -> int:
    """Return the index of slice ``number``. A plain image stands for any slice."""
    if slices > 1 and (number or 1) > slices:
        raise FvsvmError(f"it has only {slices} slices, and features.slice is {number}")
    return min(number or 1, slices) - 1


def from_pillow(image: Image.Image, max_pixels: int, exact: bool) -> Raster:
    """Unless it must be ``exact``, transparency in 8 bits is laid over its ground at once."""
    image = _upright(image)
    if image.mode == "F" or image.mode.startswith("I"):  # `convert` would clip these to white
        return _deep_grey(np.asarray(image)[..., None], image.info.get("transparency"))
    if image.has_transparency_data:
        front = image.convert("LA").convert("RGBA") if image.mode == "La" else image.convert("RGBA")
        if exact:
            return Raster(np.asarray(front), 3, STRAIGHT)
        image = over_ground(front)
    if image.mode not in ("L", "RGB"):
        image = image.convert("RGB")
    if (area := image.width * image.height) > max(_LARGE, 16 * max_pixels):
        image = image.reduce(math.isqrt(area // (4 * max_pixels)))
    return Raster(np.atleast_3d(np.asarray(image)), len(image.mode), shrunk_from=area)


def from_array(array: np.ndarray, *, has_bands_last: bool = False) -> Raster:
    """From what a caller passes. Nothing ambiguous is guessed at."""
    values = array[..., None] if array.ndim == 2 else array
    is_image = values.ndim == 3 and values.size and values.dtype.kind in "biuf"
    is_image = is_image and (has_bands_last or not has_bands_first(values.shape))
    if not is_image or values.shape[2] > MAX_BANDS:
        raise FvsvmError(
            f"An array of shape {array.shape} and type {array.dtype} is no image: use numbers "
            "(height, width), or (height, width, channels) with the channels last."
        )
    return Raster(values, values.shape[2] if values.shape[2] in (1, 3) else 0, is_array=True)


def has_bands_first(shape: tuple[int, ...]) -> bool:
    first, second, last = shape
    return last > 4 and (4 * first <= min(second, last) or first < second == last)


def band_axis(shape: tuple[int, ...]) -> int | None:
    """0 or 2 for a file's array of three axes, or None if its shape does not tell."""
    first, second, last = shape
    if last <= 4 or first == second:
        return 2
    if second == last:
        return 0
    axis = 0 if first < last else 2
    return axis if shape[axis] <= max(FEW_BANDS, min(second, shape[2 - axis]) / 2) else None


def _deep_grey(values: np.ndarray, clear: int | None) -> Raster:
    """From (H, W, 1), in which one value may stand for transparent."""
    if clear is None:
        return Raster(values, 1)
    return Raster(np.dstack([values, values != clear]), 1, STRAIGHT)


def over_ground(front: Image.Image) -> Image.Image:
    """RGBA in 8 bits, by the rule of ``ground_of``."""
    values = np.asarray(front)
    if (ground := ground_of(values[..., :3], values[..., 3:], 255)) is None:
        return front.convert("RGB")
    image = Image.new("RGB", front.size, "white" if ground else "black")
    image.paste(front, mask=front)
    return image


def ground_of(colors: np.ndarray, opacity: np.ndarray, white: float) -> int | None:
    """1 for white, or 0 for black if what is drawn would vanish on white.

    None if all is clear or all is opaque, so that the colours stand as they are.
    """
    if not opacity.any() or opacity.min() >= white:
        return None
    is_light = colors.min(2, keepdims=True) >= _NEAR_WHITE * white
    return int(opacity[is_light].sum(dtype=float) < _NEARLY_ALL * opacity.sum(dtype=float))


def turned(values: np.ndarray, orientation: int | None) -> np.ndarray:
    """Upright, from (H, W, channels) that are stored in an EXIF orientation."""
    values = values.swapaxes(0, 1) if orientation in (5, 6, 7, 8) else values
    values = values[::-1] if orientation in (3, 4, 7, 8) else values
    return values[:, ::-1] if orientation in (2, 3, 6, 7) else values


def _upright(image: Image.Image) -> Image.Image:
    """Pillow's ``exif_transpose`` also writes the other tags again, and fails on odd ones."""
    # Loading turns a TIFF, and drops its tag. Given the file's name, Pillow would map the file into
    # memory with the sides of the turned image, and scramble it.
    name = vars(image).get("filename")
    try:
        vars(image).update({"filename": ""} if name else {})
        image.load()
    finally:
        vars(image).update({"filename": name} if name else {})
    with suppress(Exception):  # a damaged tag leaves the pixels as good as they were
        return image.transpose(_TURNS[image.getexif()[ExifTags.Base.Orientation]])
    return image
