"""What a model keeps of a photo, to know it again once it is re-saved, converted or resized.

A fingerprint is four int64: a checksum of the thumbnail, the signs of 128 random projections of the
sketch's layout, and a radius: a near-copy differs in fewer of those bits. The 16 bytes of signs are
far too few to rebuild a photo from.
"""

import hashlib
from typing import NamedTuple

import numpy as np

from fvsvm.data._sketches import CHECKSUM, LAYOUT

COLUMNS = 4
_CHECKSUM, _SIGNS, _RADIUS = 0, (1, 2), 3
_BITS, _NO_MATCH = 128, 255
_RADII = 3, 18  # a smaller one is lost in chance, and a larger one would take in other photos
# The same picture differs in this share of the bits that part the nearest two, or in so many.
_SAME_SHARE, _SAME_BITS, _POLLED = 0.3, 5, 64
_SHARE = 0.7  # of the angle within which two layouts are near-copies
_PAIRS = 1 << 18  # that are compared at a time
# From a hash, since NumPy's random numbers may change between its releases.
_RANDOM = np.frombuffer(hashlib.shake_128(b"fvsvm").digest(LAYOUT.stop * _BITS // 8), np.uint8)
_DIRECTIONS = np.unpackbits(_RANDOM).reshape(-1, _BITS) * np.float32(2) - 1


class Matches(NamedTuple):
    """Each has an entry (N,) for each photo that was looked for."""

    places: np.ndarray  # of the same picture among the known, or -1
    is_near: np.ndarray  # whether any known one is at least a near-copy


def no_fingerprints(count: int = 0) -> np.ndarray:
    """Return so many that match nothing."""
    return np.zeros((count, COLUMNS), np.int64)


def fingerprints_of(sketches: np.ndarray, limits: np.ndarray) -> np.ndarray:
    """Return (N, 4), from sketches and the squared distances (N,) of their layouts' near-copies.

    Where a class's photos are nearly alike, as under a fixed camera, only the checksum can tell.
    """
    blocks = np.array_split(sketches[:, LAYOUT], len(sketches) // 4096 + 1)
    signs = np.vstack([np.packbits(block @ _DIRECTIONS > 0, 1) for block in blocks]).view("<i8")
    radii = np.fmin(_SHARE * _BITS / np.pi * np.arccos(1 - limits / 2), _RADII[1])
    radii = np.where((radii >= _RADII[0]) & signs.any(1), radii + 1, 0).astype(np.int64)
    return np.c_[checksums_of(sketches), signs, radii]


def checksums_of(sketches: np.ndarray) -> np.ndarray:
    """Return those (N,) of the thumbnails, with 0 for an image that could not be read."""
    return sketches[:, CHECKSUM].copy().view("<i8")[:, 0]


def are_near(wanted: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Return whether each of the ``wanted`` (N,) is a near-copy of the ``known`` one in its row."""
    return _distances(wanted.T, known.T) < _NO_MATCH


def match_fingerprints(wanted: np.ndarray, known: np.ndarray) -> Matches:
    """Compare all pairs, since a million of them take less time than one photo's vector."""
    places, least = np.zeros(len(wanted), int), np.full(len(wanted), _NO_MATCH)
    columns, step = np.ascontiguousarray(known.T), max(_PAIRS // max(len(known), 1), 1)
    for start in range(0, len(wanted) if known.any() else 0, step):
        distances = _distances(wanted[(cut := slice(start, start + step))].T[..., None], columns)
        places[cut], least[cut] = distances.argmin(1), distances.min(1)
    return Matches(np.where(least <= _same_bits(known) + 1, places, -1), least < _NO_MATCH)


def _same_bits(known: np.ndarray) -> float:
    """The most in which one picture may differ from itself, by how alike these photos are."""
    if len(known) < 2:
        return _SAME_BITS
    polled = known[:: len(known) // _POLLED + 1]
    nearest = [np.partition(_differing_bits(each, known.T), 1)[1] for each in polled]
    return max(_SAME_SHARE * np.quantile(nearest, 0.25).item(), _SAME_BITS)


def _differing_bits(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.add(*(np.bitwise_count((first[n] ^ second[n]).view(np.uint64)) for n in _SIGNS))


def _distances(wanted: np.ndarray, known: np.ndarray) -> np.ndarray:
    """From columns (4, ...): 0 for equal thumbnails, or else 1 more than the bits that differ."""
    bits = _differing_bits(wanted, known)
    distances = np.where(bits < known[_RADIUS], bits + 1, _NO_MATCH)
    distances[(wanted[_CHECKSUM] == known[_CHECKSUM]) & (wanted[_CHECKSUM] != 0)] = 0
    return distances
