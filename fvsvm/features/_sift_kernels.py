"""Dense SIFT for the CPU. ``DenseSift.describe`` is the definition that it is tested against.

Every inner loop runs over a contiguous slice from index zero, which is what Numba vectorises.
"""

import math

import numpy as np

from fvsvm._compute import helper, kernel

# As in `_sift.py`: Numba's cache would miss a change to a constant of another file.
ANGLES = 8
CELLS = 4
CLIP = 0.2
EPSILON = 1e-10  # Kornia's guard under its square roots

_f = np.float32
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
    """Gradient magnitudes, and angles from 0 to 8, without a call to ``atan2``."""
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


@helper
def _add_scaled(total: np.ndarray, weight: float, values: np.ndarray) -> None:
    for i in range(len(total)):
        total[i] += weight * values[i]


@helper
def _half_difference(out: np.ndarray, ahead: np.ndarray, behind: np.ndarray) -> None:
    for i in range(len(out)):
        out[i] = (ahead[i] - behind[i]) * _f(0.5)


@helper
def _vote(grey: np.ndarray, y: int, scratch: np.ndarray, votes: np.ndarray) -> None:
    """Share the gradients of pixel row ``y`` between their two nearest angles, in (W·8,)."""
    height, width = grey.shape
    row, gx, gy, magnitude, angle = grey[y], scratch[0], scratch[1], scratch[2], scratch[3]
    _half_difference(gx[1:-1], row[2:], row)
    gx[0] = (row[1] - row[0]) * _f(0.5)
    gx[-1] = (row[-1] - row[-2]) * _f(0.5)
    _half_difference(gy, grey[min(y + 1, height - 1)], grey[max(y - 1, 0)])
    _polar(gx, gy, magnitude, angle)
    for i in range(len(votes)):
        votes[i] = 0
    for x in range(width):
        lower = np.int32(angle[x])
        share = (angle[x] - _f(lower)) * magnitude[x]
        votes[np.uint64(x * ANGLES + (lower & 7))] = magnitude[x] - share
        votes[np.uint64(x * ANGLES + ((lower + 1) & 7))] = share


@helper
def _normalise(values: np.ndarray, threshold: float) -> None:
    """Apply the contrast threshold, clipping and RootSIFT to one descriptor, in place."""
    total, square = _f(0), _f(0)
    for i in range(len(values)):
        total += values[i]
        square += values[i] * values[i]
    limit = _f(CLIP) * np.sqrt(square) if total > threshold * CELLS**2 else _f(0)
    total = _f(0)
    for i in range(len(values)):
        values[i] = min(values[i], limit)
        total += values[i]
    scale = _f(1) / max(total, _f(1e-30))
    for i in range(len(values)):
        values[i] = np.sqrt(values[i] * scale + _f(EPSILON))


@kernel()
def describe_level(
    grey: np.ndarray, window: np.ndarray, cell: int, stride: int, threshold: float, out: np.ndarray
) -> None:
    """Fill ``out`` (rows, columns, 128) from ``grey`` (H, W).

    The image is walked once from the top. Rings hold the last rows of votes and of pooled cells,
    so the work stays in cache, and only rows on which a cell is centred are pooled.
    """
    height, width = grey.shape
    taps, span = len(window), (CELLS - 1) * cell
    before = taps // 2
    scratch = np.empty((4, width), np.float32)
    votes = np.empty((taps, width * ANGLES), np.float32)
    padded = np.empty((width + taps) * ANGLES, np.float32)
    cells = np.empty((span + 1, (width + 1) * ANGLES), np.float32)
    voted = 0
    for y in range(0, (len(out) - 1) * stride + span + 1, math.gcd(cell, stride)):
        first, stop = max(y - before, 0), min(y - before + taps, height)
        while voted < stop:
            _vote(grey, voted, scratch, votes[voted % taps])
            voted += 1
        pooled = cells[y % (span + 1)]
        for i in range(len(padded)):
            padded[i] = 0
        for i in range(len(pooled)):
            pooled[i] = 0
        inside = padded[before * ANGLES : (before + width) * ANGLES]
        for source in range(first, stop):
            _add_scaled(inside, window[source - y + before], votes[source % taps])
        for tap in range(taps):
            _add_scaled(pooled, window[tap], padded[tap * ANGLES :])

        top = y - span
        if top < 0 or top % stride:
            continue
        patches = out[top // stride]
        for cell_row in range(CELLS):
            pooled = cells[(top + cell_row * cell) % (span + 1)]
            for column in range(len(patches)):
                for cell_column in range(CELLS):
                    to = np.uint64((cell_row * CELLS + cell_column) * ANGLES)
                    at = np.uint64((column * stride + cell_column * cell) * ANGLES)
                    for angle in range(ANGLES):
                        patches[column, to + np.uint64(angle)] = pooled[at + np.uint64(angle)]
        for column in range(len(patches)):
            _normalise(patches[column], threshold)
