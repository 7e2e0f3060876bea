"""Grey and the colour descriptor as CPU kernels, as ``to_grey`` and ``DenseColor`` define them."""

import math

import numpy as np

from fvsvm.runtime.compute import kernel

_CELLS = 4  # a copy, since Numba's cache would miss a change to a constant of another file


@kernel(fastmath=False)  # so that it rounds as NumPy does
def weigh_rgb(values: np.ndarray, weights: np.ndarray, out: np.ndarray) -> None:
    """Fill ``out`` (P,) with the weighted sum of each pixel's three ``values`` (3 P,)."""
    red, green, blue = weights[0], weights[1], weights[2]
    for i in range(len(out)):
        r, g, b = values[3 * i], values[3 * i + 1], values[3 * i + 2]
        out[i] = np.float32(r) * red + np.float32(g) * green + np.float32(b) * blue


@kernel()
def describe_level(level: np.ndarray, cell: int, stride: int, out: np.ndarray) -> None:
    """Fill ``out`` (rows, columns, D) from ``level`` (H, W, bands). Each cell is summed once."""
    height, width, colors = level.shape
    values = 2 * colors
    step, span, before = math.gcd(cell, stride), (_CELLS - 1) * cell, cell // 2
    rows = ((out.shape[0] - 1) * stride + span) // step + 1
    columns = ((out.shape[1] - 1) * stride + span) // step + 1
    cells = np.empty((rows, columns, values), np.float32)
    lines = level.reshape(height, width * colors)
    sums, squares = np.empty(width * colors), np.empty(width * colors)
    share = 1 / (cell * cell)
    for row in range(rows):
        sums[:] = squares[:] = 0
        for y in range(row * step - before, row * step - before + cell):
            line = lines[min(max(y, 0), height - 1)]
            for i in range(len(line)):
                value = np.float64(line[i])
                sums[i] += value
                squares[i] += value * value
        for column in range(columns):
            for color in range(colors):
                total = square = 0.0
                for x in range(column * step - before, column * step - before + cell):
                    at = np.uint64(min(max(x, 0), width - 1) * colors + color)
                    total += sums[at]
                    square += squares[at]
                mean = total * share
                cells[row, column, color] = mean
                variance = np.float32(max(square * share - mean * mean, 0))
                cells[row, column, colors + color] = np.sqrt(variance)
    jump, reach = stride // step, cell // step
    for row in range(out.shape[0]):
        for column in range(out.shape[1]):
            for i in range(_CELLS):
                for j in range(_CELLS):
                    up, at = np.uint64(row * jump + i * reach), np.uint64(column * jump + j * reach)
                    start = (i * _CELLS + j) * values
                    for k in range(values):
                        out[row, column, np.uint64(start + k)] = cells[up, at, k]
