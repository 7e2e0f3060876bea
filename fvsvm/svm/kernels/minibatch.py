"""A minibatch's scores and steps, as CPU kernels. ``svm/batches.py`` has their definitions.

Scores are products of 16-bit integers, of which an instruction takes twice as many as of floats.
Each row of X and of W is scaled to the length ``FULL``, so no sum overflows 32 bits. Sums of
integers are exact, so the result is the same however threads share the work.

W has R rows. An int32 array of *pairs* holds two neighbouring int16 values in each entry.
"""

from typing import Any, NamedTuple

import numpy as np

from fvsvm.runtime import simd
from fvsvm.runtime.compute import HAS_AVX512

FULL = 32_000  # a little under 2¹⁵, which leaves room for rounding
PANEL = 32  # rows of W that are scored together. As int16, their scores fill a cache line
ROWS = 6  # samples whose sums stay in registers together
SPAN = 64  # columns whose sums of steps do
PARTS = 16  # sub-vectors whose tables stay in the second cache together
_WIDTH = 32 if HAS_AVX512 else 16  # of a panel's rows, which two registers hold
_DEPTH, _PANELS = 512, 4  # so many pairs of so many panels stay in the second cache
_AHEAD = 8  # rows, by which a prefetch leads
_CENTROIDS = 256
_f, _u = np.float32, np.uint64  # an unsigned index needs no test for a count from the end


class Steps(NamedTuple):
    """The steps that are not zero. Those of row r of W are at ``starts[r] : starts[r + 1]``."""

    starts: np.ndarray  # (R + 1,)
    samples: np.ndarray
    sizes: np.ndarray


@simd.helper
def _quantize(row: np.ndarray, out: np.ndarray) -> np.float32:
    """Round a row, scaled to the length ``FULL``, into ``out``. Return what 1 then stands for."""
    whole, a, b = len(row) // 32 * 32, simd.full(_f(0), 16), simd.full(_f(0), 16)
    for d in range(0, whole, 32):
        first, second = simd.load(row, d, 16), simd.load(row, d + 16, 16)
        a, b = a + first * first, b + second * second
    square = simd.total(a + b)
    for d in range(whole, len(row)):
        square += row[d] * row[d]
    unit = _f(np.sqrt(square) / FULL)
    factor = _f(1 / unit) if 0 < unit < np.inf else _f(0)
    for d in range(len(row)):
        out[d] = np.int16(np.int32(np.rint(row[d] * factor)))
    return unit


@simd.kernel
def quantize_rows(x: np.ndarray, out: np.ndarray, units: np.ndarray) -> None:
    """Round the rows of ``x`` into the top left of ``out``, so that x ≈ ``units`` · ``out``."""
    for i in range(len(x)):
        units[i] = _quantize(x[i], out[i])


@simd.kernel
def pack_panels(matrix: np.ndarray, panels: np.ndarray, units: np.ndarray) -> None:
    """Round the rows of W, and lay their pairs side by side in ``panels`` (R / 32, pairs, 32)."""
    count = panels.shape[1]
    rows = simd.zeros(8, 2 * count + 32, np.int16)
    pairs = rows.view(np.int32)
    for first in range(0, PANEL * len(panels), 8):
        for n in range(8):
            if first + n < len(matrix):
                units[first + n] = _quantize(matrix[first + n], rows[n])
            else:
                rows[n] = 0
        panel, lane = panels[first // PANEL], first % PANEL
        for p in range(0, count, 8):
            simd.transpose_block(pairs, p, panel, p * PANEL + lane)


@simd.helper
def _add_tile(
    x: np.ndarray, i: int, panels: np.ndarray, r: int, span: range, out: np.ndarray
) -> None:
    """Add the products of six samples from i with ``_WIDTH`` rows from r, over a span of pairs."""
    pitch, stride = x.shape[1], out.shape[1]
    at, to, own = i * pitch, i * stride + r, r // PANEL * panels.shape[1] * PANEL + r % PANEL
    s0, s1 = simd.load(out, to, _WIDTH), simd.load(out, to + stride, _WIDTH)
    s2, s3 = simd.load(out, to + 2 * stride, _WIDTH), simd.load(out, to + 3 * stride, _WIDTH)
    s4, s5 = simd.load(out, to + 4 * stride, _WIDTH), simd.load(out, to + 5 * stride, _WIDTH)
    for row in range(ROWS):  # what the next six will need
        simd.prefetch(out, to + (ROWS + row) * stride)
        simd.prefetch(out, to + (ROWS + row) * stride + _WIDTH - 1)
    for p in span:
        weights = simd.load(panels, own + p * PANEL, _WIDTH)
        s0 += simd.pair_products(x, at + p, weights)
        s1 += simd.pair_products(x, at + p + pitch, weights)
        s2 += simd.pair_products(x, at + p + 2 * pitch, weights)
        s3 += simd.pair_products(x, at + p + 3 * pitch, weights)
        s4 += simd.pair_products(x, at + p + 4 * pitch, weights)
        s5 += simd.pair_products(x, at + p + 5 * pitch, weights)
    simd.store(out, to, s0)
    simd.store(out, to + stride, s1)
    simd.store(out, to + 2 * stride, s2)
    simd.store(out, to + 3 * stride, s3)
    simd.store(out, to + 4 * stride, s4)
    simd.store(out, to + 5 * stride, s5)


@simd.kernel
def score_rows(x: np.ndarray, panels: np.ndarray, count: int, out: np.ndarray) -> None:
    """Add X Wᵀ to ``out``, for ``count`` rows of W. The rows of the pairs ``x`` come in sixes."""
    depth = panels.shape[1]
    group = _PANELS * PANEL * max(_DEPTH // depth, 1)
    for start in range(0, depth, _DEPTH):
        span = range(start, min(start + _DEPTH, depth))
        for first in range(0, count, group):
            for i in range(0, len(x), ROWS):
                for r in range(first, min(first + group, count), _WIDTH):
                    _add_tile(x, i, panels, r, span, out)


@simd.kernel
def scale_scores(
    sums: np.ndarray, left: np.ndarray, right: np.ndarray, bias: np.ndarray, out: np.ndarray
) -> None:
    """Fill ``out`` (B, R) with the ``sums`` times their samples' and rows' units, plus the bias."""
    for i in range(len(out)):
        own, scores, unit = sums[i], out[i], left[i]
        for r in range(len(scores)):
            scores[r] = _f(own[r]) * unit * right[r] + bias[r]


@simd.helper
def _copy_codes(codes: np.ndarray, first: int, out: np.ndarray) -> int:
    """Copy up to ``PARTS`` columns of codes from ``first`` on, and return how many there are."""
    count = min(PARTS, codes.shape[1] - first)
    for i in range(len(codes)):
        if count == PARTS:
            simd.prefetch(codes, (i + 16) * codes.shape[1] + first)
            simd.store(out, i * PARTS, simd.load(codes, i * codes.shape[1] + first, PARTS))
        else:
            for part in range(count):
                out[i, part] = codes[i, first + part]
    return count


@simd.helper
def _spare_bits(panel: np.ndarray, reach: float) -> int:
    """Return the shift after which their product with a vector of length ``reach`` fits int16."""
    squares = simd.full(_f(0), PANEL)
    for p in range(len(panel)):
        pairs = simd.load(panel, p * PANEL, PANEL)
        low, high = simd.convert((pairs << 16) >> 16, _f), simd.convert(pairs >> 16, _f)
        squares += low * low + high * high
    bound, bits = np.sqrt(simd.highest(squares)) * reach, 0
    while bound > FULL << bits:
        bits += 1
    return bits


@simd.kernel
def score_codes(
    codes: np.ndarray,
    centroids: np.ndarray,
    reaches: np.ndarray,
    pairs: tuple[int, ...],
    panels: np.ndarray,
    blocks: np.ndarray,
    out: np.ndarray,
) -> None:
    """Add to ``out`` the part of X Wᵀ that is due to some ``blocks`` of ``PARTS`` sub-vectors.

    For each panel it builds tables of centroid · weights, and adds one row of each for a sample.
    ``centroids`` (M, 256, G / 2) are pairs, and ``reaches`` bound each block's length. The tuple
    ``pairs`` has G / 2 items, since the compiler knows a tuple's length.
    """
    own = simd.zeros(len(codes), PARTS, np.uint8)
    tables, depth = simd.zeros(PARTS * _CENTROIDS, PANEL, np.int16), len(pairs)
    for block in blocks:
        first = block * PARTS
        count = _copy_codes(codes, first, own)
        tables[count * _CENTROIDS :] = 0
        for number in range(len(panels)):
            panel = panels[number, first * depth : (first + count) * depth]
            bits = _spare_bits(panel, reaches[block])
            half = simd.full(np.int32((1 << bits) >> 1), PANEL)
            for part in range(count):
                at = (first + part) * _CENTROIDS * depth
                for k in range(_CENTROIDS):
                    sums = half
                    for p in range(len(pairs)):
                        weights = simd.load(panel, (part * depth + p) * PANEL, PANEL)
                        sums += simd.pair_products(centroids, at + k * depth + p, weights)
                    row = simd.convert(sums >> bits, np.int16)
                    simd.store(tables, (part * _CENTROIDS + k) * PANEL, row)
            for i in range(len(own)):
                total = simd.full(np.int16(0), PANEL)
                for part in range(PARTS):
                    total += simd.load(tables, (part * _CENTROIDS + own[i, part]) * PANEL, PANEL)
                to = (number * len(own) + i) * PANEL
                simd.store(
                    out, to, simd.load(out, to, PANEL) + (simd.convert(total, np.int32) << bits)
                )


@simd.kernel
def square_codes(codes: np.ndarray, squares: np.ndarray, out: np.ndarray) -> None:
    """Add each vector's ‖x‖² to ``out``, from the centroids' ``squares`` (M, 256)."""
    for first in range(0, len(squares), SPAN):
        table = squares[first : first + SPAN]
        for i in range(len(codes)):
            own, total = codes[i, first : first + SPAN], _f(0)
            for part in range(len(own)):
                total += table[part, own[part]]
            out[i] += total


@simd.kernel
def round_steps(coefficients: np.ndarray, lots: np.ndarray, grain: float, eta: np.ndarray) -> tuple:
    """Return the fields of ``Steps``: ``eta`` (R,) times what ``batches.rounded`` gives."""
    count, width = coefficients.shape
    rows, samples = np.empty(count * width, np.int32), np.empty(count * width, np.int32)
    sizes, starts, found = np.empty(count * width, _f), np.zeros(width + 2, np.int64), 0
    for i in range(count):
        own, carry = coefficients[i], _f(lots[i] * grain)
        for first in range(0, width, 16):
            if first + 16 <= width:
                after = carry + simd.total(simd.absolute(simd.load(own, first, 16)))
                if after < grain:
                    carry = after
                    continue
            for r in range(first, min(first + 16, width)):
                carry += abs(own[r])
                if carry >= grain:
                    size = _f(np.floor(carry / grain) * grain)
                    rows[found], samples[found] = r, i
                    sizes[found] = np.copysign(size, own[r]) * eta[r]
                    starts[r + 2] += 1
                    carry, found = carry - size, found + 1
    starts = starts.cumsum()
    sorted_samples, sorted_sizes = np.empty(found, np.int32), np.empty(found, _f)
    for n in range(found):
        place = starts[rows[n] + 1]
        sorted_samples[place], sorted_sizes[place] = samples[n], sizes[n]
        starts[rows[n] + 1] += 1
    return starts[:-1], sorted_samples, sorted_sizes


@simd.kernel
def step_rows(x: np.ndarray, steps: Steps, spans: np.ndarray, matrix: np.ndarray) -> None:
    """Add the steps on the int16 rows ``x`` to W, in some ``spans`` of its columns.

    A span of X is copied first, or its rows would lie on more pages than the CPU keeps track of.
    """
    starts, samples, sizes = steps
    pitch, dimension = x.shape[1], matrix.shape[1]
    own, last = simd.zeros(len(x), SPAN, np.int16), simd.zeros(1, SPAN, _f)
    for span in spans:
        d = span * SPAN
        for i in range(len(x)):
            simd.prefetch(x, (i + 2 * _AHEAD) * pitch + d)
            simd.prefetch(x, (i + 2 * _AHEAD) * pitch + d + SPAN // 2)
            simd.store(own, i * SPAN, simd.load(x, i * pitch + d, SPAN))
        for r in range(len(matrix)):
            to, sums = r * dimension + d, simd.full(_f(0), SPAN)
            for line in range(0, SPAN, 16):
                simd.prefetch(matrix, to + _AHEAD * dimension + line)
            for n in range(starts[r], starts[r + 1]):
                values = simd.load(own, samples[_u(n)] * SPAN, SPAN)
                sums += simd.convert(values, _f) * sizes[_u(n)]
            if d + SPAN <= dimension:
                simd.store(matrix, to, simd.load(matrix, to, SPAN) + sums)
            else:
                simd.store(last, 0, sums)
                for column in range(d, dimension):
                    matrix[r, column] += last[0, column - d]


@simd.helper
def _centroid(centroids: np.ndarray, part: int, code: int, group: tuple[int, ...]) -> Any:
    at = (part * _CENTROIDS + (code & 255)) * len(group)
    return simd.convert(simd.load(centroids, at, group), _f)


@simd.kernel
def step_codes(
    codes: np.ndarray,
    centroids: np.ndarray,
    group: tuple[int, ...],
    steps: Steps,
    blocks: np.ndarray,
    matrix: np.ndarray,
) -> None:
    """Add the steps to W, in the columns of some ``blocks``: each adds its sample's centroids.

    ``centroids`` (M, 256, G) are int16, and the tuple ``group`` has G items. It takes four
    sub-vectors at a time, whose centroids fit the first cache.
    """
    (starts, samples, sizes), size, dimension = steps, len(group), matrix.shape[1]
    block_codes, own = simd.zeros(len(codes), PARTS, np.uint8), np.empty(len(codes), np.uint32)
    for block in blocks:
        for four in range(_copy_codes(codes, block * PARTS, block_codes) // 4):
            own[:], part = block_codes.view(np.uint32)[:, four], block * PARTS + 4 * four
            for r in range(len(matrix)):
                to = r * dimension + part * size
                for line in range(0, 4 * size, 16):
                    simd.prefetch(matrix, to + _AHEAD * dimension + line)
                s0, s1 = simd.load(matrix, to, group), simd.load(matrix, to + size, group)
                s2 = simd.load(matrix, to + 2 * size, group)
                s3 = simd.load(matrix, to + 3 * size, group)
                for n in range(starts[r], starts[r + 1]):
                    four_codes, step = np.int64(own[_u(samples[_u(n)])]), sizes[_u(n)]
                    s0 += _centroid(centroids, part, four_codes, group) * step
                    s1 += _centroid(centroids, part + 1, four_codes >> 8, group) * step
                    s2 += _centroid(centroids, part + 2, four_codes >> 16, group) * step
                    s3 += _centroid(centroids, part + 3, four_codes >> 24, group) * step
                simd.store(matrix, to, s0)
                simd.store(matrix, to + size, s1)
                simd.store(matrix, to + 2 * size, s2)
                simd.store(matrix, to + 3 * size, s3)
