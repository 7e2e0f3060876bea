"""Antialiased bilinear resizing as a CPU kernel. ``resize_stack`` is the definition.

It rounds where torch does, and in the same order. SIFT's roots magnify the rounding noise of a flat
area, so that other noise would give slightly other descriptors.
"""

import numpy as np

from fvsvm.runtime import simd

_RUN = 32  # rows or columns that are summed at once
_f = np.float32


@simd.kernel
def _triangles(given: int, wanted: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the filter along one axis: each output's first input and count, and its weights."""
    scale = _f(given) / _f(wanted)
    reach = max(scale, _f(1))
    spans = np.zeros((wanted, 2), np.int64)
    weights = np.zeros((wanted, 2 * int(reach) + 3), _f)
    for i in range(wanted):
        centre, total = _f(scale * (i + 0.5)), _f(0)
        first = max(int(centre - reach + 0.5), 0)
        count = min(min(int(centre + reach + 0.5), given) - first, weights.shape[1])
        for j in range(count):
            distance = _f((_f(first + j) - centre + 0.5) * _f(1 / reach))
            weights[i, j] = max(_f(1) - abs(distance), _f(0))
            total += weights[i, j]
        for j in range(count):
            weights[i, j] /= total
        spans[i, 0], spans[i, 1] = first, count
    return spans, weights


@simd.helper
def _blend(
    values: np.ndarray, at: int, pitch: int, weights: np.ndarray, out: np.ndarray, to: int
) -> None:
    """Store the weighted sum of runs that lie ``pitch`` apart."""
    sums, unfused = simd.load(values, at, _RUN) * weights[0], (len(weights) - 1) // 4 * 4
    for tap in range(1, unfused + 1):  # torch's builds for x86 multiply four taps at a time
        sums = simd.add_rounded(sums, simd.load(values, at + tap * pitch, _RUN), weights[tap])
    for tap in range(unfused + 1, len(weights)):
        sums += simd.load(values, at + tap * pitch, _RUN) * weights[tap]
    simd.store(out, to, sums)


@simd.helper
def _transpose(source: np.ndarray, out: np.ndarray) -> None:
    """Copy as much of the transpose of ``source`` as fits into ``out``."""
    rows, columns = min(source.shape[0], out.shape[1]), min(source.shape[1], out.shape[0])
    if min(rows, columns) < 8:
        for i in range(rows):
            for j in range(columns):
                out[j, i] = source[i, j]
        return
    for top in range(0, rows, 8):
        for left in range(0, columns, 8):
            i, j = min(top, rows - 8), min(left, columns - 8)  # the last overlap those before
            simd.transpose_block(source, i * source.shape[1] + j, out, j * out.shape[1] + i)


@simd.kernel
def resize_into(images: np.ndarray, out: np.ndarray) -> None:
    """Fill ``out`` (N, h, w, channels) from ``images`` (N, H, W, channels): across, then down.

    A strip of rows is turned on its side, so that both passes sum runs of values.
    """
    _, height, width, channels = images.shape
    given, wanted = width * channels, out.shape[2] * channels
    x_spans, x_weights = _triangles(width, out.shape[2])
    y_spans, y_weights = _triangles(height, out.shape[1])
    run, one = np.int64(_RUN), np.int64(1)  # `zeros` would be compiled again for each constant
    strip, narrowed = simd.zeros(given, run, out.dtype), simd.zeros(wanted, run, out.dtype)
    pitch = wanted + -wanted % _RUN
    between, line = simd.zeros(height, pitch, out.dtype), simd.zeros(one, pitch, out.dtype)
    for n in range(len(images)):
        rows, result = images[n].reshape(height, given), out[n].reshape(out.shape[1], wanted)
        for top in range(0, height, _RUN):
            _transpose(rows[top : top + _RUN], strip)
            for x in range(out.shape[2]):
                first, taps = x_spans[x, 0] * channels, x_weights[x, : x_spans[x, 1]]
                for c in range(channels):
                    to = (x * channels + c) * _RUN
                    _blend(strip, (first + c) * _RUN, channels * _RUN, taps, narrowed, to)
            _transpose(narrowed, between[top : top + _RUN])
        for y in range(len(result)):
            taps = y_weights[y, : y_spans[y, 1]]
            for at in range(0, pitch, _RUN):
                _blend(between, y_spans[y, 0] * pitch + at, pitch, taps, line, at)
            for at in range(wanted):
                result[y, at] = line[0, at]
