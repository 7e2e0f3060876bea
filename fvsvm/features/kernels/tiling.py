"""The two loops of tiling as CPU kernels. ``features/tiling.py`` has the definitions."""

import numpy as np

from fvsvm.runtime.compute import kernel


@kernel()
def cell_moments(grey: np.ndarray, centre: float, cell: int) -> np.ndarray:
    """Return the means (3, rows, columns) of the first three powers in each whole cell."""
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
def insert_top(vector: np.ndarray, number: int, tops: np.ndarray, winners: np.ndarray) -> None:
    """Merge the ``vector`` of tile ``number`` into the ``tops`` and ``winners`` of a ``Pool``.

    Value i goes to row 2i, or its negative to row 2i + 1.
    """
    for at in range(len(vector)):
        row, value, place = 2 * at + (vector[at] < 0), abs(vector[at]), tops.shape[1] - 1
        if value > tops[row, place]:
            while place and value > tops[row, place - 1]:
                tops[row, place] = tops[row, place - 1]
                place -= 1
            tops[row, place] = value
            if not place:
                winners[row] = number
