"""Find the few Gaussians that can matter to a descriptor, for less than it costs to score them all.

A log-density is p·w + b, for the powers p = (x, x²) and a Gaussian's slopes w. Scaled to a length
of L and rounded, p and w fit 16-bit integers, and their product fits 32 bits. Rounding moves each
of n values by at most 1/2, so by Cauchy-Schwarz it moves the product by about √n L at most. A
Gaussian is left out only if it is too unlikely even with that error in its favour.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from fvsvm.runtime import simd

RUN = 16  # values that are worked on at once. Rows of powers and of log-densities hold whole runs
ROWS = 6  # of a tile of sums, which then takes 3/4 of the registers
_PAIRS = RUN // 2
_LENGTH = 32_700  # L
_SAFETY = 2  # times that error, which covers the rounding of floats too
_f = np.float32
_ROUNDER = _f(1.5 * 2**23)  # adding this leaves the nearest integer in a float's lowest bits
# For each byte, the places of its bits that are not set, and then the rest.
_UNSET = np.argsort(np.arange(256)[:, None] >> np.arange(8) & 1, kind="stable").astype(np.int32)
# A float's bits are nearly linear in its logarithm. This offset makes the mean error zero.
_EXP_SLOPE, _EXP_OFFSET = 2**23 / math.log(2), 2**23 * (127 + math.log2(2 * math.log(2) ** 2))


class Rounded(NamedTuple):
    """The slopes of K Gaussians as 16-bit integers, two in each int32."""

    scales: np.ndarray  # (n,): p is multiplied by these and w divided, to even out their values
    integers: np.ndarray  # (K / RUN, n / 2, RUN)
    units: np.ndarray  # (K,): what 1 stands for

    @classmethod
    def of(cls, slopes: np.ndarray, sizes: np.ndarray) -> "Rounded":
        """Round ``slopes`` (K, n), given the usual ``sizes`` (n,) of p. K and n are whole runs.

        If the type of the slopes cannot hold a scale or a unit, all units are 0.
        """
        with np.errstate(all="ignore"):
            scales = (1 / sizes).astype(slopes.dtype)
            scaled = slopes.astype(np.float64) / scales
            units = (np.linalg.norm(scaled, axis=1) / _LENGTH).astype(slopes.dtype)
            integers = np.rint(np.nan_to_num(scaled / units[:, None])).astype(np.int16, order="C")
        if not (np.isfinite(scales).all() and np.isfinite(units).all()):
            units[:] = 0
        panels = integers.view(np.int32).reshape(len(slopes) // RUN, RUN, -1).swapaxes(1, 2)
        return cls(scales, simd.aligned(panels), simd.aligned(units))


@simd.helper
def product_error(width: int) -> float:
    """Return the most by which rounding moves a dot product of ``width`` integers."""
    return _SAFETY * np.sqrt(width) * _LENGTH


@simd.helper
def round_powers(
    powers: np.ndarray, scales: np.ndarray, integers: np.ndarray, units: np.ndarray
) -> None:
    """Fill ``integers`` (T / ROWS, n / RUN, ROWS, RUN / 2) and ``units`` (T,) from (T, n)."""
    width = len(scales)
    for t in range(len(powers)):
        squares = simd.full(powers.dtype.type(1e-20), RUN)  # so that no square is lost to underflow
        for d in range(0, width, RUN):
            values = simd.load(powers, t * width + d, RUN) * simd.load(scales, d, RUN)
            squares += values * values
        units[t] = np.sqrt(simd.total(squares)) * _f(1 / _LENGTH)
    for t in range(len(powers)):
        factor, start = _f(1) / units[t], t // ROWS * ROWS * width // 2 + t % ROWS * _PAIRS
        for d in range(0, width, RUN):
            values = simd.load(powers, t * width + d, RUN) * simd.load(scales, d, RUN) * factor
            whole = simd.reinterpret(simd.convert(values, np.float32) + _ROUNDER, np.int32)
            pairs = simd.reinterpret(simd.convert(whole, np.int16), np.int32)
            simd.store(integers, start + d * (ROWS // 2), pairs)


@simd.helper
def _put(sums: Any, units: Any, offsets: Any, unit: float, joint: np.ndarray, at: int) -> None:
    simd.store(joint, at, simd.convert(sums, joint.dtype) * units * unit + offsets)


@simd.helper
def estimate(
    integers: np.ndarray,
    units: np.ndarray,
    rounded: Rounded,
    offsets: np.ndarray,
    joint: np.ndarray,
) -> None:
    """Fill ``joint`` (T, K) with approximate log-densities, from what ``round_powers`` gave."""
    pitch = joint.shape[1]
    for k in range(0, pitch, RUN):
        panel = rounded.integers[k // RUN]
        for tile in range(len(integers)):
            a = b = c = d = e = f = simd.full(np.int32(0), RUN)
            for run in range(integers.shape[1]):
                rows = integers[tile, run]
                for i in range(_PAIRS):
                    slopes = simd.load(panel, (run * _PAIRS + i) * RUN, RUN)
                    a += simd.pair_products(rows, i, slopes)
                    b += simd.pair_products(rows, i + _PAIRS, slopes)
                    c += simd.pair_products(rows, i + 2 * _PAIRS, slopes)
                    d += simd.pair_products(rows, i + 3 * _PAIRS, slopes)
                    e += simd.pair_products(rows, i + 4 * _PAIRS, slopes)
                    f += simd.pair_products(rows, i + 5 * _PAIRS, slopes)
            own, added = simd.load(rounded.units, k, RUN), simd.load(offsets, k, RUN)
            t = tile * ROWS
            _put(a, own, added, units[t], joint, t * pitch + k)
            _put(b, own, added, units[t + 1], joint, (t + 1) * pitch + k)
            _put(c, own, added, units[t + 2], joint, (t + 2) * pitch + k)
            _put(d, own, added, units[t + 3], joint, (t + 3) * pitch + k)
            _put(e, own, added, units[t + 4], joint, (t + 4) * pitch + k)
            _put(f, own, added, units[t + 5], joint, (t + 5) * pitch + k)


@simd.helper
def find_floors(
    joint: np.ndarray, margins: np.ndarray, units: np.ndarray, floors: np.ndarray
) -> None:
    """Fill ``floors`` (T,) with a lower bound on each descriptor's best log-density.

    The error of ``joint[t, k]`` is within ``margins[t] * units[k]``.
    """
    for t in range(len(floors)):
        lows = simd.full(joint.dtype.type(-np.inf), RUN)
        for k in range(0, joint.shape[1], RUN):
            low = simd.load(joint[t], k, RUN) - simd.load(units, k, RUN) * margins[t]
            lows = simd.larger(low, lows)
        floors[t] = simd.highest(lows)


@simd.helper
def mark_unlikely(
    joint: np.ndarray,
    margin: float,
    units: np.ndarray,
    floor: float,
    reach: float,
    marks: np.ndarray,
) -> float:
    """Set a bit for each Gaussian that is surely over ``reach`` below one descriptor's floor.

    Return the sum of exp(``joint`` − ``floor``) over those. That small sum only joins a normaliser,
    so Schraudolph's exponential will do, which is within 4%.
    """
    rest = simd.full(_f(0), 8)
    for byte in range(len(marks)):
        gaps = simd.load(joint, 8 * byte, 8) - floor
        is_far = simd.below(simd.load(units, 8 * byte, 8) * margin + gaps, -reach)
        pattern = simd.larger(simd.convert(gaps, np.float32) * _EXP_SLOPE + _EXP_OFFSET, 2**23)
        rest += simd.masked(simd.reinterpret(simd.convert(pattern, np.int32), np.float32), is_far)
        marks[byte] = simd.bits(is_far)
    return simd.total(rest)


@simd.helper
def list_unmarked(marks: np.ndarray, listed: np.ndarray, count: int) -> int:
    """Append the unmarked Gaussians to ``listed`` and return its new count. It may write 8 more.

    A table does it, since a branch for each bit would be mispredicted.
    """
    first = simd.full(np.int32(0), 8)
    for byte in marks:
        simd.store(listed, count, simd.load(_UNSET, 8 * np.int64(byte), 8) + first)
        count, first = count + simd.bit_count(255 - np.int64(byte)), first + 8
    return count
