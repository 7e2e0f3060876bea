"""Describe a photo briefly, to know it again once it is re-saved, converted, resized or reshot.

A *sketch* (600 bytes) serves to find near-copies within a data set. It describes the image's grey
thumbnail in three ways:

- The *layout* is its coarse cosine transform, which bears noise, and without its signs a flip.
- The *spectrum* is the amplitude of its Fourier transform, which bears a wide shift.
- The *edges* are its gradients' directions in 4×4 cells, which bear a slight shift, zoom or turn.

A *fingerprint* (four int64) is what a model keeps of a photo: a checksum of the thumbnail, the
signs of 128 random projections of the layout, and a radius: a near-copy differs in fewer of those
bits. The 16 bytes of signs are far too few to rebuild a photo from.
"""

import hashlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image

from fvsvm.data.images.loading import ImageLike, read_raster
from fvsvm.data.images.normalization import PLAIN
from fvsvm.data.images.pixels import BLANK_LEVELS, to_pixels, with_nans
from fvsvm.runtime.errors import FvsvmError

# Models store fingerprints of the layout, so it is part of their format. The cache keeps whole
# sketches, so any other change needs another name for its table.
_SIDE, _COSINES, _WAVES = 64, 16, 20
_CELLS, _HARMONICS = 4, 4  # along a side, and of the directions in a cell
_FLAT = 1e-5  # of a thumbnail's brightness: a contrast that only rounding makes

# The columns of a sketch. It ends in a flag for a blank thumbnail, and the thumbnail's checksum.
LAYOUT, _SPECTRUM, _EDGES = slice(0, 256), slice(256, 463), slice(463, 591)
IS_BLANK, CHECKSUM, SKETCH_BYTES = 591, slice(592, 600), 600

_PIXELS, _FREQUENCIES = np.arange(_SIDE) + 0.5, np.arange(_WAVES + 4)
_WINDOW = np.outer(*[np.sin(np.pi * _PIXELS / _SIDE) ** 2] * 2).astype(np.float32)
_DCT = np.cos(np.pi / _SIDE * np.outer(range(_COSINES), _PIXELS)).astype(np.float32)
_ANGLES = 2 * np.pi / _SIDE * np.outer(_FREQUENCIES, _PIXELS)
_DFT = np.r_[np.cos(_ANGLES), np.sin(_ANGLES)].astype(np.float32)
_RAMP = np.hypot(*np.indices((_COSINES, _COSINES), "f4"))  # photos lose amplitude as 1 / frequency

# The columns of a fingerprint.
COLUMNS = 4
_CHECKSUM, _SIGNS, _RADIUS = 0, (1, 2), 3
_BITS, _NO_MATCH = 128, 255
_RADII = 3, 18  # a smaller one is lost in chance, and a larger one would take in other photos
# The same picture differs in this share of the bits that part the nearest two, or in so many.
_SAME_SHARE, _SAME_BITS, _SAMPLED = 0.3, 5, 64
_SHARE = 0.7  # of the angle within which two layouts are near-copies
_PAIRS = 1 << 18  # that are compared at a time
# From a hash, since NumPy's random numbers may change between its releases.
_RANDOM = np.frombuffer(hashlib.shake_128(b"fvsvm").digest(LAYOUT.stop * _BITS // 8), np.uint8)
_DIRECTIONS = np.unpackbits(_RANDOM).reshape(-1, _BITS) * np.float32(2) - 1


class Matches(NamedTuple):
    """The result of looking up N photos among known fingerprints."""

    places: np.ndarray  # of the same picture among the known, or -1
    is_near: np.ndarray  # whether any known one is at least a near-copy


def sketch_images(images: Sequence[ImageLike]) -> np.ndarray:
    """Return the sketches (N, SKETCH_BYTES) of images, in int8. An unreadable one has zeros."""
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


def sketch_vectors(sketches: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the vectors (N, d) by whose angles images are compared. A flat one has zeros."""
    yield from (sketches[:, part] for part in (LAYOUT, _SPECTRUM, _EDGES))
    sizes = abs(sketches[:, LAYOUT]).view(np.uint8).reshape(-1, _COSINES, _COSINES)
    folded = _fold(sizes, _COSINES, 1)
    yield folded - folded.mean(1, dtype=np.float32, keepdims=True).astype(np.float16)


def fingerprints_of(sketches: np.ndarray, limits: np.ndarray) -> np.ndarray:
    """Return the fingerprints (N, 4) of sketches.

    ``limits`` (N,) are the squared distances within which a layout is a near-copy.

    Where a class's photos are nearly alike, as under a fixed camera, only the checksum can tell.
    """
    blocks = np.array_split(sketches[:, LAYOUT], len(sketches) // 4096 + 1)
    signs = np.vstack([np.packbits(block @ _DIRECTIONS > 0, 1) for block in blocks]).view("<i8")
    radii = np.fmin(_SHARE * _BITS / np.pi * np.arccos(1 - limits / 2), _RADII[1])
    radii = np.where((radii >= _RADII[0]) & signs.any(1), radii + 1, 0).astype(np.int64)
    return np.c_[checksums_of(sketches), signs, radii]


def no_fingerprints(count: int = 0) -> np.ndarray:
    """Return ``count`` fingerprints that match nothing."""
    return np.zeros((count, COLUMNS), np.int64)


def checksums_of(sketches: np.ndarray) -> np.ndarray:
    """Return the checksums (N,) of the thumbnails, with 0 for an image that could not be read."""
    return sketches[:, CHECKSUM].copy().view("<i8")[:, 0]


def are_near_copies(wanted: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Return whether each of the ``wanted`` (N,) is a near-copy of the ``known`` one in its row."""
    return _distances(wanted.T, known.T) < _NO_MATCH


def match_fingerprints(wanted: np.ndarray, known: np.ndarray) -> Matches:
    """Look up each ``wanted`` fingerprint among the ``known`` ones.

    All pairs are compared, since a million of them take less time than one photo's vector.
    """
    places, least = np.zeros(len(wanted), int), np.full(len(wanted), _NO_MATCH)
    columns, step = np.ascontiguousarray(known.T), max(_PAIRS // max(len(known), 1), 1)
    for start in range(0, len(wanted) if known.any() else 0, step):
        distances = _distances(wanted[(cut := slice(start, start + step))].T[..., None], columns)
        places[cut], least[cut] = distances.argmin(1), distances.min(1)
    return Matches(np.where(least <= _same_bits(known) + 1, places, -1), least < _NO_MATCH)


def _thumbnail(image: ImageLike) -> tuple[np.ndarray, float]:
    """Return an image's grey thumbnail, and the most that its values span if the image is blank."""
    raster = read_raster(image, _SIDE**2, exact=False)
    if raster.is_coarse or raster.slices > 1:  # whose first slice may be a title, or empty
        raster = read_raster(image, _SIDE**2, raster.is_coarse, slice_number=raster.slices // 2 + 1)
    if raster.alpha and raster.colors:
        values = to_pixels(raster, PLAIN)
    else:
        values = raster.values if raster.values.dtype == np.uint8 else with_nans(raster, None)
    if values.dtype == np.uint8 and values.shape[2] == 3:
        grey = Image.fromarray(values).convert("F")
    else:
        grey = Image.fromarray(np.nan_to_num(values).mean(2, np.float32))
    small = np.asarray(grey.resize((_SIDE, _SIDE), Image.Resampling.BILINEAR))
    return small, BLANK_LEVELS if values.dtype == np.uint8 else _FLAT * abs(small[0, 0])


def _layout(x: np.ndarray) -> np.ndarray:
    """Return the cosine terms, as square roots so that no strong edge outweighs the rest."""
    cosines = (_DCT @ x @ _DCT.T * _RAMP).reshape(len(x), -1)
    return np.sign(cosines) * np.sqrt(abs(cosines))


def _spectrum(x: np.ndarray) -> np.ndarray:
    """Return how the amplitudes depart from their envelope, summed over flips and quarter turns."""
    (cc, cs), (sc, ss) = (np.split(half, 2, 2) for half in np.split(_DFT @ x @ _DFT.T, 2, 1))
    powers = (cc - ss) ** 2 + (cs + sc) ** 2, (cc + ss) ** 2 + (cs - sc) ** 2  # of two quadrants
    roots = np.add(*np.sqrt(np.sqrt(powers)))
    envelope = _ENVELOPE @ roots @ _ENVELOPE.T
    return _fold((roots - envelope) / envelope.clip(min=1e-30), _WAVES, 3)


def _fold(squares: np.ndarray, side: int, skipped: int) -> np.ndarray:
    """Return the upper triangle of each top left corner of this ``side``, plus its transpose.

    The first ``skipped`` terms are dropped, since they describe only the window.
    """
    rows, columns = (each[skipped:] for each in np.triu_indices(side))
    return squares[:, rows, columns] + squares[:, columns, rows]


def _gaussians(centres: np.ndarray, count: int, deviation: float) -> np.ndarray:
    """Return rows of weights that each average ``count`` values about one of the ``centres``."""
    weights = np.exp(-0.5 * (np.subtract.outer(centres, np.arange(count)) / deviation) ** 2)
    return (weights / weights.sum(1, keepdims=True)).astype(np.float32)


_HALF = _SIDE // 2
_ENVELOPE = _gaussians(_FREQUENCIES, len(_FREQUENCIES), 2)
_SURROUND = _gaussians(np.arange(_HALF), _HALF, 2)
_POOL = _gaussians(np.arange(1, _CELLS + 1) * _HALF / (_CELLS + 1) - 0.5, _HALF, 16 / (_CELLS + 1))


def _edges(x: np.ndarray) -> np.ndarray:
    """Return Fourier terms of each cell's histogram of directions, less their mean over cells."""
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


def _same_bits(known: np.ndarray) -> float:
    """Return the most bits in which two copies of one picture differ, by how alike these are."""
    if len(known) < 2:
        return _SAME_BITS
    sampled = known[:: len(known) // _SAMPLED + 1]
    nearest = [np.partition(_differing_bits(each, known.T), 1)[1] for each in sampled]
    return max(_SAME_SHARE * np.quantile(nearest, 0.25).item(), _SAME_BITS)


def _differing_bits(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.add(*(np.bitwise_count((first[n] ^ second[n]).view(np.uint64)) for n in _SIGNS))


def _distances(wanted: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Compare fingerprints given as columns (4, ...).

    Return 0 for equal thumbnails, 1 more than the differing bits for near-copies, and ``_NO_MATCH``
    for the rest.
    """
    bits = _differing_bits(wanted, known)
    distances = np.where(bits < known[_RADIUS], bits + 1, _NO_MATCH)
    distances[(wanted[_CHECKSUM] == known[_CHECKSUM]) & (wanted[_CHECKSUM] != 0)] = 0
    return distances
