"""The colour descriptor of Clinchant, Csurka, Perronnin and Renders."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, pad

from fvsvm._compute import kernel
from fvsvm._reading import Reading
from fvsvm.features._patches import DensePatches
from fvsvm.features._pyramid import to_rgb

_CELLS = 4  # Numba's cache would miss a change to a constant of another file


class DenseColor(DensePatches):
    """Describes each cell by the mean of each band, such as R, G and B, and then the deviations.

    A cell that overhangs the border repeats the pixels there. Sums are in float64, since a
    deviation is the root of a small difference between them.
    """

    name = "color"
    takes_any_bands = True
    dimension = _CELLS**2 * 2 * 3

    def read_as(self, reading: Reading) -> None:
        super().read_as(reading)
        self.dimension = _CELLS**2 * 2 * (len(reading.bands) or 3)

    def planes(self, pixels: np.ndarray) -> Tensor:
        return to_rgb(pixels, len(self.reading.bands) or 3)

    def describe(self, levels: Tensor, inside: Tensor) -> Tensor:
        cell = self.settings.cell_size
        planes = pad(levels.permute(0, 3, 1, 2).double(), [cell // 2] * 4, "replicate")
        means, squares = (avg_pool2d(each, cell, 1) for each in (planes, planes * planes))
        deviations = (squares - means * means).clamp(min=0).sqrt()
        return self.gather(torch.cat([means, deviations], dim=1).float())

    def describe_compiled(self, level: np.ndarray, out: np.ndarray) -> None:
        _describe_level(level, self.settings.cell_size, self.settings.stride, out)


@kernel()
def _describe_level(level: np.ndarray, cell: int, stride: int, out: np.ndarray) -> None:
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
