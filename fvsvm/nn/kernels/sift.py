"""Dense SIFT as a CPU kernel. ``DenseSIFT.describe`` is the definition.

The eight angles of a pixel or of a cell are the lanes of one vector.
"""

import math

import numpy as np

from fvsvm.runtime import simd
from fvsvm.runtime.compute import helper

# Copied from `nn/sift.py`: Numba's cache would miss a change to another file's constant.
ANGLES = 8
CELLS = 4
CLIP = 0.2
EPSILON = 1e-10  # Kornia's guard under its square roots

_BLOCK = 8 * ANGLES  # values that are pooled at once
_f = np.float32
_BINS = np.arange(ANGLES, dtype=_f)
# atan(z) / z in powers of z², fitted on [0, 1] and scaled so that an eighth of a turn is 1.
_ATAN = tuple(
    _f(coefficient)
    for coefficient in np.polynomial.Chebyshev.interpolate(
        lambda square: np.arctan(np.sqrt(square)) / np.sqrt(square) * 4 / math.pi, 7, (0, 1)
    )
    .convert(kind=np.polynomial.Polynomial)
    .coef[::-1]
)


@helper
def _polar(gx: np.ndarray, gy: np.ndarray, magnitude: np.ndarray, angle: np.ndarray) -> None:
    """Fill in the gradients' magnitudes, and their angles from 0 to 8, without ``atan2``."""
    for x in range(len(gx)):
        across, down = abs(gx[x]), abs(gy[x])
        square = across * across + down * down
        magnitude[x] = np.sqrt(square + _f(EPSILON)) if square > 0 else _f(0)
        z = min(across, down) / max(across, down, _f(1e-30))
        series = _f(0)
        for coefficient in _ATAN:
            series = series * (z * z) + coefficient
        turn = series * z
        turn = _f(2) - turn if down > across else turn
        turn = _f(4) - turn if gx[x] < 0 else turn
        angle[x] = _f(8) - turn if gy[x] < 0 else turn


@simd.helper
def _gradients(grey: np.ndarray, y: int, gx: np.ndarray, gy: np.ndarray) -> None:
    """Fill ``gx`` and ``gy`` with the central differences of row ``y``, repeating the border."""
    height, width = grey.shape
    row, above, under = grey[y], grey[max(y - 1, 0)], grey[min(y + 1, height - 1)]
    for x in range(width - 2):
        gx[x + 1] = (row[x + 2] - row[x]) * _f(0.5)
    gx[0] = (row[1] - row[0]) * _f(0.5)
    gx[width - 1] = (row[width - 1] - row[width - 2]) * _f(0.5)
    for x in range(width):
        gy[x] = (under[x] - above[x]) * _f(0.5)


@simd.helper
def _vote(magnitude: np.ndarray, angle: np.ndarray, places: np.ndarray, votes: np.ndarray) -> None:
    """Share each pixel's gradient between its two nearest angles, which lie on a circle."""
    bins = simd.load(_BINS, 0, ANGLES)
    for x in range(len(places)):
        from_opposite = simd.absolute(simd.absolute(bins - angle[x]) - ANGLES // 2)
        shares = simd.larger(from_opposite - (ANGLES // 2 - 1), 0)
        simd.store(votes, places[x], shares * magnitude[x])


@simd.helper
def _pool(values: np.ndarray, starts: np.ndarray, window: np.ndarray, out: np.ndarray) -> None:
    """Fill ``out`` with the sum, weighted by the window, of ``values`` from each of ``starts``."""
    for at in range(0, len(out), _BLOCK):
        pooled = simd.full(_f(0), _BLOCK)
        for tap in range(len(window)):
            pooled += simd.load(values, starts[tap] + at, _BLOCK) * window[tap]
        simd.store(out, at, pooled)


@simd.helper
def _describe_row(
    cells: np.ndarray,
    starts: np.ndarray,
    jump: int,
    threshold: float,
    scratch: np.ndarray,
    out: np.ndarray,
) -> None:
    """Apply the contrast threshold, clipping and RootSIFT to patches ``jump`` apart in ``cells``.

    Each step has its own loop, so that one patch need not wait for the sums of another.
    """
    limits, scales, zeros = scratch[0], scratch[1], simd.full(_f(0), ANGLES)
    for patch in range(len(out)):
        for at in range(0, CELLS * CELLS * ANGLES, 16):
            simd.prefetch(out, patch * CELLS * CELLS * ANGLES + at)
        sums = squares = zeros
        for cell in range(CELLS * CELLS):
            values = simd.load(cells, starts[cell] + patch * jump, ANGLES)
            sums, squares = sums + values, squares + values * values
        limit = _f(CLIP) * np.sqrt(simd.total(squares))
        limits[patch] = limit if simd.total(sums) > threshold * CELLS**2 else _f(0)
    for patch in range(len(out)):
        sums = zeros
        for cell in range(CELLS * CELLS):
            values = simd.load(cells, starts[cell] + patch * jump, ANGLES)
            sums += simd.smaller(values, limits[patch])
        scales[patch] = _f(1) / max(simd.total(sums), _f(1e-30))
    for patch in range(len(out)):
        limit, scale = limits[patch], scales[patch]
        for cell in range(CELLS * CELLS):
            values = simd.smaller(simd.load(cells, starts[cell] + patch * jump, ANGLES), limit)
            at = (patch * CELLS * CELLS + cell) * ANGLES
            simd.store(out, at, simd.sqrt(values * scale + EPSILON))


@simd.kernel
def describe_level(
    grey: np.ndarray, window: np.ndarray, cell: int, stride: int, threshold: float, out: np.ndarray
) -> None:
    """Fill ``out`` (rows, columns, 128) from ``grey`` (H, W).

    The image is walked once from the top. Each row of votes is pooled across, and those rows are
    pooled downwards, both only where a cell is centred. Rings hold the last rows, in cache.
    """
    height, width = grey.shape
    taps, span, step = len(window), (CELLS - 1) * cell, math.gcd(cell, stride)
    before, ring = taps // 2, span // step + 1
    # Votes that lie `step` apart are neighbours in a row of their own, so that taps read runs.
    pitch = (((width + taps) // step + 1) * ANGLES // _BLOCK + 1) * _BLOCK
    votes = simd.zeros(step + 1, pitch, window.dtype)  # the last tap reads into a spare row
    across, cells = simd.zeros(taps, pitch, window.dtype), simd.zeros(ring, pitch, window.dtype)
    scratch = np.zeros((4, (width // 32 + 1) * 32), _f)  # so that `_polar` has no remainder
    gx, gy, magnitude, angle = scratch[0], scratch[1], scratch[2], scratch[3]
    places, starts = np.empty(width + taps, np.int64), np.empty(taps + CELLS * CELLS, np.int64)
    for x in range(len(places)):
        places[x] = x % step * pitch + x // step * ANGLES
    voted = np.int64(0)  # or `_gradients` would be compiled for the constant too
    for y in range(0, (len(out) - 1) * stride + span + 1, step):
        first, stop = max(y - before, 0), min(y - before + taps, height)
        while voted < stop:
            _gradients(grey, voted, gx, gy)
            _polar(gx, gy, magnitude, angle)
            _vote(magnitude, angle, places[before : before + width], votes)
            _pool(votes, places, window, across[voted % taps])
            voted += 1
        for source in range(first, stop):
            starts[source - first] = source % taps * pitch
        inside = window[first - y + before : stop - y + before]
        _pool(across, starts, inside, cells[y // step % ring])

        top = y - span
        if top < 0 or top % stride:
            continue
        for row in range(CELLS):
            start = (top + row * cell) // step % ring * pitch
            for column in range(CELLS):
                starts[row * CELLS + column] = start + column * (cell // step) * ANGLES
        jump = stride // step * ANGLES
        _describe_row(cells, starts, jump, threshold, scratch[2:], out[top // stride])
