"""Short descriptions of an image, which change little when it is saved again, resized or reshot.

A sketch has two views of the image's grey thumbnail. Its *layout* is the coarse cosine transform,
which bears a change of exposure, a slight zoom and a slight turn. Its *spectrum* is the amplitude
of the Fourier transform, which bears a shift, a flip and a quarter turn.
"""

import hashlib
from collections.abc import Sequence

import numpy as np
from PIL import Image

from fvsvm._errors import FvsvmError
from fvsvm._reading import PLAIN
from fvsvm.data._images import ImageLike, read_raster
from fvsvm.data._pixels import BLANK_LEVELS, to_pixels, with_gaps

# Models store fingerprints of the layout, so its definition is part of their format.
_SIDE, _COSINES, _WAVES = 64, 16, 20
_SMOOTHING = 2  # frequencies, over which a spectrum's envelope is averaged
_FLAT = 1e-5  # of a thumbnail's brightness: a contrast that only rounding makes

LAYOUT, SPECTRUM = slice(0, _COSINES**2), slice(_COSINES**2, _COSINES**2 + 207)
# After the views come a mark for a blank thumbnail, and the thumbnail's checksum.
IS_BLANK, CHECKSUM, SKETCH_BYTES = SPECTRUM.stop, slice(SPECTRUM.stop + 1, None), SPECTRUM.stop + 9

_PIXELS, _FREQUENCIES = np.arange(_SIDE) + 0.5, np.arange(_WAVES + 2 * _SMOOTHING)
_WINDOW = np.outer(*[np.sin(np.pi * _PIXELS / _SIDE) ** 2] * 2).astype(np.float32)
_DCT = np.cos(np.pi / _SIDE * np.outer(range(_COSINES), _PIXELS)).astype(np.float32)
_RAMP = np.hypot(*np.indices((_COSINES, _COSINES)))  # photos lose amplitude as 1 / frequency
_BLUR = np.exp(-0.5 * (np.subtract.outer(_FREQUENCIES, _FREQUENCIES) / _SMOOTHING) ** 2)
_BLUR /= _BLUR.sum(1, keepdims=True)


def sketch_images(images: Sequence[ImageLike]) -> np.ndarray:
    """Return a row of int8 for each image. Flat ones have no views, and unreadable ones are 0."""
    thumbnails = np.zeros((len(images), _SIDE, _SIDE), np.float32)
    ends = np.zeros((len(images), SKETCH_BYTES - IS_BLANK), np.int8)
    for number, image in enumerate(images):
        try:
            thumbnails[number], levels = _thumbnail(image)
        except FvsvmError:  # which the encoding reports
            continue
        ends[number, 0] = np.ptp(thumbnails[number]) <= levels
        ends[number, 1:] = np.frombuffer(hashlib.sha256(thumbnails[number]).digest(), np.int8, 8)
    x = thumbnails / abs(thumbnails).max((1, 2), keepdims=True).clip(min=1e-30)
    x -= (x * _WINDOW).sum((1, 2), keepdims=True) / _WINDOW.sum()
    x *= _WINDOW * (np.ptp(x, (1, 2), keepdims=True) > _FLAT)
    return np.hstack([_quantized(_layout(x)), _quantized(_spectrum(x)), ends])


def _thumbnail(image: ImageLike) -> tuple[np.ndarray, float]:
    """Also return the most that its values span if the image is blank."""
    raster = read_raster(image, _SIDE**2, exact=False)
    if raster.is_coarse or raster.slices > 1:  # whose first slice may be a title, or empty
        raster = read_raster(image, _SIDE**2, raster.is_coarse, number=raster.slices // 2 + 1)
    if raster.alpha and raster.colors:
        values = to_pixels(raster, PLAIN)
    else:
        values = raster.values if raster.values.dtype == np.uint8 else with_gaps(raster, None)
    if values.dtype == np.uint8 and values.shape[2] == 3:
        grey = Image.fromarray(values).convert("F")
    else:
        grey = Image.fromarray(np.nan_to_num(values).mean(2, np.float32))
    small = np.asarray(grey.resize((_SIDE, _SIDE), Image.Resampling.BILINEAR))
    return small, BLANK_LEVELS if values.dtype == np.uint8 else _FLAT * abs(small[0, 0])


def _layout(x: np.ndarray) -> np.ndarray:
    """Square roots keep one strong edge from outweighing the rest."""
    cosines = (_DCT @ x @ _DCT.T * _RAMP).reshape(len(x), -1)
    return np.sign(cosines) * np.sqrt(abs(cosines))


def _spectrum(x: np.ndarray) -> np.ndarray:
    """How the amplitudes depart from their envelope, summed over the flips and quarter turns."""
    roots = np.sqrt(abs(np.fft.rfft2(x)[..., _FREQUENCIES]))
    roots = roots[:, _FREQUENCIES] + roots[:, -_FREQUENCIES]
    envelope = _BLUR @ roots @ _BLUR.T
    ripples = (roots - envelope) / envelope.clip(min=1e-30)
    rows, columns = (each[3:] for each in np.triu_indices(_WAVES))  # the first are the window's
    return ripples[:, rows, columns] + ripples[:, columns, rows]


def _quantized(view: np.ndarray) -> np.ndarray:
    return np.rint(127 * view / abs(view).max(1, keepdims=True).clip(min=1e-30)).astype(np.int8)
