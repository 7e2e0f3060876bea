"""Cut a large image into tiles, and pool their vectors into one.

A tile's vector has three parts of one width: for all its patches, for its dark spots and for its
bright ones. Descriptors hardly see contrast, so without the last two a faint mark passes for a
deep one.
"""

import math
from collections.abc import Sequence

import numpy as np
from scipy.ndimage import uniform_filter
from scipy.sparse import csr_array

from fvsvm._compute import kernel
from fvsvm.features._pyramid import to_grey

DARK, PLAIN, BRIGHT = range(3)
_OVERLAP = 0.1  # of a tile, so that what a border cuts in one lies whole in the next
_ORDINARY = 5  # the rank of an ordinary tile, since a spot can lie in four
_CELL, _CELLS = 4, 6  # contrast is measured over 24 pixels, at every fourth
_SPOT, _NOISE = 2, 0.5 / 255  # times a tile's median contrast; and the least contrast that counts
_WIDTHS = {"spots": 4, "max": 2, "mean": 1}
_TINY = 1e-12


def tile_boxes(shape: Sequence[int], tile: int) -> np.ndarray:
    """The top, left, bottom and right (T, 4) of each tile, row by row. A short side has one."""

    def starts(side: int) -> np.ndarray:
        count = 1 + max(math.ceil((side - tile) / (tile * (1 - _OVERLAP))), 0)
        return np.linspace(0, max(side - tile, 0), count).round().astype(int)

    corners = np.stack(np.meshgrid(*map(starts, shape[:2]), indexing="ij"), axis=2).reshape(-1, 2)
    return np.hstack([corners, np.minimum(corners + tile, shape[:2])])


def spot_map(pixels: np.ndarray) -> np.ndarray:
    """``DARK``, ``PLAIN`` or ``BRIGHT`` for each cell of a tile (H / 4, W / 4).

    A spot's pixels deviate far more than is usual in the tile. Their skew tells its sign.
    """
    grey = to_grey(pixels).numpy()
    cell = min(_CELL, *grey.shape)
    mean, square, cube = uniform_filter(
        _cell_moments(grey, grey.mean(), cell), (1, _CELLS, _CELLS), mode="nearest"
    )
    contrast = np.sqrt((square - mean * mean).clip(min=0))
    is_dark = cube - 3 * mean * square + 2 * mean**3 < 0
    is_spot = contrast > _SPOT * np.median(contrast) + _NOISE
    return np.where(is_spot, np.where(is_dark, DARK, BRIGHT), PLAIN)


def pooled_dimension(width: int, pooling: str) -> int:
    return _WIDTHS[pooling] * width


class Pool:
    """Takes the vectors of ``count`` tiles one by one, in memory that does not grow with them.

    ``mean`` is the mean of their first parts. ``max`` has two values for each of that part's, x and
    -x: how far the strongest tile stands above an ordinary one. ``spots`` has the same for the
    other two parts. Each has unit length.
    """

    def __init__(self, count: int, width: int) -> None:
        self._count, self._added, self._sum = count, 0, np.zeros(width)
        self._rows = {"max": slice(2 * width), "spots": slice(2 * width, None)}
        # The highest so far, falling along each row, and the tiles of the first column.
        self._tops = np.zeros((6 * width, min(_ORDINARY, (count + 3) // 2)), np.float32)
        self._winners = np.zeros(6 * width, np.int64)

    def add(self, vector: np.ndarray) -> None:
        self._sum += vector[: len(self._sum)]
        _insert(vector, self._added, self._tops, self._winners)
        self._added += 1

    def vector(self, pooling: str) -> np.ndarray:
        values = self._sum
        if pooling != "mean":
            tops = self._tops[self._rows[pooling]]
            values = tops[:, 0].astype(float) - tops[:, -1]
        return (values / _length(values)).astype(np.float32)

    def parts(self, pooling: str, weight: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """Each tile's part (T, C) of ``weight`` · vector.

        The mean needs the ``scores`` (T, C) of the tiles' first parts under that weight.
        """
        if pooling == "mean":
            return scores / _length(self._sum)
        winners = self._winners[self._rows[pooling]]
        entries = self.vector(pooling), (winners, np.arange(len(winners)))
        return csr_array(entries, shape=(self._count, len(winners))) @ weight.T


def _length(values: np.ndarray) -> float:
    return max(math.sqrt(np.square(values).sum()), _TINY)


@kernel()
def _cell_moments(grey: np.ndarray, centre: float, cell: int) -> np.ndarray:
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
def _insert(vector: np.ndarray, number: int, tops: np.ndarray, winners: np.ndarray) -> None:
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
