"""The loops over a tile's pixels and over its vector. ``_tiling.py`` has the definitions."""

import numpy as np

from fvsvm._compute import kernel


@kernel()
def cell_moments(grey: np.ndarray, centre: float, cell: int) -> np.ndarray:
    """The means of the first three powers (3, rows, columns) in each whole cell."""
    found = np.zeros((3, grey.shape[0] // cell, grey.shape[1] // cell))
    for y in range(found.shape[1] * cell):
        for column in range(found.shape[2]):
            first = second = third = 0.0
            for x in range(column * cell, (column + 1) * cell):
                value = np.float64(grey[y, x] - centre)
                first, second, third = first + value, second + value**2, third + value**3
            found[0, y // cell, column] += first
            found[1, y // cell, column] += second
            found[2, y // cell, column] += third
    return found / cell**2


@kernel()
def insert(vector: np.ndarray, number: int, tops: np.ndarray, winners: np.ndarray) -> None:
    """Put each value of tile ``number`` among the highest of its row, or if below 0 the next."""
    for at in range(len(vector)):
        row, value, place = 2 * at + (vector[at] < 0), abs(vector[at]), tops.shape[1] - 1
        if value > tops[row, place]:
            while place and value > tops[row, place - 1]:
                tops[row, place] = tops[row, place - 1]
                place -= 1
            tops[row, place] = value
            if not place:
                winners[row] = number
