"""Short descriptions of an image, which change little when it is saved again, resized or reshot.

A sketch describes the image's grey thumbnail in three ways:

- The *layout* is its coarse cosine transform, which bears noise, and without its signs a flip.
- The *spectrum* is the amplitude of its Fourier transform, which bears a wide shift.
- The *edges* are its gradients' directions in 4×4 cells, which bear a slight shift, zoom or turn.
"""

import hashlib
from collections.abc import Iterator, Sequence

import numpy as np
from PIL import Image

from fvsvm._errors import FvsvmError
from fvsvm._reading import PLAIN
from fvsvm.data._images import ImageLike, read_raster
from fvsvm.data._pixels import BLANK_LEVELS, to_pixels, with_gaps

# Models store fingerprints of the layout, so it is part of their format. The cache keeps whole
# sketches, so any other change needs another name for its table.
_SIDE, _COSINES, _WAVES = 64, 16, 20
_CELLS, _HARMONICS = 4, 4  # along a side, and of the directions in a cell
_FLAT = 1e-5  # of a thumbnail's brightness: a contrast that only rounding makes

# The columns of a sketch. It ends in a mark for a blank thumbnail, and the thumbnail's checksum.
LAYOUT, _SPECTRUM, _EDGES = slice(0, 256), slice(256, 463), slice(463, 591)
IS_BLANK, CHECKSUM, SKETCH_BYTES = 591, slice(592, 600), 600

_PIXELS, _FREQUENCIES = np.arange(_SIDE) + 0.5, np.arange(_WAVES + 4)
_WINDOW = np.outer(*[np.sin(np.pi * _PIXELS / _SIDE) ** 2] * 2).astype(np.float32)
_DCT = np.cos(np.pi / _SIDE * np.outer(range(_COSINES), _PIXELS)).astype(np.float32)
_ANGLES = 2 * np.pi / _SIDE * np.outer(_FREQUENCIES, _PIXELS)
_DFT = np.r_[np.cos(_ANGLES), np.sin(_ANGLES)].astype(np.float32)
_RAMP = np.hypot(*np.indices((_COSINES, _COSINES), "f4"))  # photos lose amplitude as 1 / frequency


def _gaussians(centres: np.ndarray, count: int, deviation: float) -> np.ndarray:
    """Rows that each average ``count`` values about one of the ``centres``."""
    weights = np.exp(-0.5 * (np.subtract.outer(centres, np.arange(count)) / deviation) ** 2)
    return (weights / weights.sum(1, keepdims=True)).astype(np.float32)


_HALF = _SIDE // 2
_ENVELOPE = _gaussians(_FREQUENCIES, len(_FREQUENCIES), 2)
_SURROUND = _gaussians(np.arange(_HALF), _HALF, 2)
_POOL = _gaussians(np.arange(1, _CELLS + 1) * _HALF / (_CELLS + 1) - 0.5, _HALF, 16 / (_CELLS + 1))


def views_of(sketches: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the vectors (N, d) by whose angles images are compared. A flat one has zeros."""
    yield from (sketches[:, part] for part in (LAYOUT, _SPECTRUM, _EDGES))
    sizes = abs(sketches[:, LAYOUT]).view(np.uint8).reshape(-1, _COSINES, _COSINES)
    folded = _fold(sizes, _COSINES, 1)
    yield folded - folded.mean(1, dtype=np.float32, keepdims=True).astype(np.float16)


def sketch_images(images: Sequence[ImageLike]) -> np.ndarray:
    """Return a row of int8 for each image. An unreadable one has zeros."""
    thumbnails = np.zeros((len(images), _SIDE, _SIDE), np.float32)
    ends = np.zeros((len(images), SKETCH_BYTES - IS_BLANK), np.int8)
    for number, image in enumerate(images):
        try:
            thumbnails[number], levels = _thumbnail(image)
        except FvsvmError:  # which the encoding reports
            continue
        ends[number, 0] = np.ptp(thumbnails[number]) <= levels
        ends[number, 1:] = np.frombuffer(hashlib.sha256(thumbnails[number]).digest(), np.int8, 8)
    low, high = (bound(thumbnails, (1, 2), keepdims=True) for bound in (np.min, np.max))
    x = (thumbnails - low) / np.where(high - low > _FLAT * abs(high), high - low, np.inf)
    x -= np.tensordot(x, _WINDOW / _WINDOW.sum())[:, None, None]
    parts = _layout(faded := x * _WINDOW), _spectrum(faded), _edges(x)
    return np.hstack([*map(_quantized, parts), ends])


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
    (cc, cs), (sc, ss) = (np.split(half, 2, 2) for half in np.split(_DFT @ x @ _DFT.T, 2, 1))
    powers = (cc - ss) ** 2 + (cs + sc) ** 2, (cc + ss) ** 2 + (cs - sc) ** 2  # of two quadrants
    roots = np.add(*np.sqrt(np.sqrt(powers)))
    envelope = _ENVELOPE @ roots @ _ENVELOPE.T
    return _fold((roots - envelope) / envelope.clip(min=1e-30), _WAVES, 3)


def _fold(squares: np.ndarray, side: int, skipped: int) -> np.ndarray:
    """Add each corner of this ``side`` to its transpose. The first terms are only the window's."""
    rows, columns = (each[skipped:] for each in np.triu_indices(side))
    return squares[:, rows, columns] + squares[:, columns, rows]


def _edges(x: np.ndarray) -> np.ndarray:
    """Fourier terms of each cell's histogram of directions, less their mean over the cells."""
    down, right = np.gradient(x[:, ::2, ::2] + x[:, 1::2, 1::2], axis=(1, 2))
    strength = np.sqrt(down**2 + right**2) + 1e-12
    direction, terms = (right + 1j * down) / strength, []
    term = strength / (_SURROUND @ strength @ _SURROUND.T + _FLAT)
    for _ in range(_HARMONICS):
        term = term * direction
        terms += [_POOL @ np.ascontiguousarray(part) @ _POOL.T for part in (term.real, term.imag)]
    cells = np.stack(terms, 1)
    return (cells - cells.mean((2, 3), keepdims=True)).reshape(len(x), -1)


def _quantized(view: np.ndarray) -> np.ndarray:
    return np.rint(127 * view / abs(view).max(1, keepdims=True).clip(min=1e-30)).astype(np.int8)
