"""Cut a large image into tiles, and pool their vectors into one.

A tile's vector has three parts of one width: for all its patches, for its dark spots and for its
bright ones. Descriptors hardly see contrast, so without the last two a faint mark passes for a
deep one.
"""

import math
from collections.abc import Sequence

import numpy as np

from fvsvm.features.descriptors.pyramid import to_grey
from fvsvm.nn.kernels import uses_numba

DARK, PLAIN, BRIGHT = range(3)
_OVERLAP = 0.1  # of a tile, so that what a border cuts in one lies whole in the next
_ORDINARY = 5  # the rank of an ordinary tile, since a spot can lie in four
_CELL, _CELLS = 4, 6  # contrast is measured over 24 pixels, at every fourth
_SPOT = 2  # a spot has this many times the tile's median contrast
_NOISE = 0.5 / 255  # the least contrast that counts
_WIDTHS = {"spots": 4, "max": 2, "mean": 1}  # of each pooling, in parts of a tile's vector
_TINY = 1e-12


def tile_boxes(shape: Sequence[int], tile: int) -> np.ndarray:
    """Return each tile's top, left, bottom and right (tiles, 4), row by row.

    A side that is shorter than ``tile`` has one.
    """

    def starts(side: int) -> np.ndarray:
        count = 1 + max(math.ceil((side - tile) / (tile * (1 - _OVERLAP))), 0)
        return np.linspace(0, max(side - tile, 0), count).round().astype(int)

    corners = np.stack(np.meshgrid(*map(starts, shape[:2]), indexing="ij"), axis=2).reshape(-1, 2)
    return np.hstack([corners, np.minimum(corners + tile, shape[:2])])


def spot_map(pixels: np.ndarray) -> np.ndarray:
    """Return ``DARK``, ``PLAIN`` or ``BRIGHT`` for each cell (H / 4, W / 4) of a tile.

    A spot's pixels deviate far more than is usual in the tile. Their skew tells its sign.
    """
    from scipy.ndimage import uniform_filter

    grey = to_grey(pixels).numpy()
    moments = _cell_moments(grey, grey.mean(), min(_CELL, *grey.shape))
    mean, square, cube = uniform_filter(moments, (1, _CELLS, _CELLS), mode="nearest")
    contrast = np.sqrt((square - mean * mean).clip(min=0))
    is_dark = cube - 3 * mean * square + 2 * mean**3 < 0
    is_spot = contrast > _SPOT * np.median(contrast) + _NOISE
    return np.where(is_spot, np.where(is_dark, DARK, BRIGHT), PLAIN)


def pooled_dimension(width: int, pooling: str) -> int:
    """Return the dimension of a pooling's vector, given the ``width`` of one part."""
    return _WIDTHS[pooling] * width


class Pool:
    """The running poolings of ``count`` tiles' vectors, in memory that does not grow with them.

    ``mean`` is the mean of their first parts. ``max`` has two values for each of that part's, x and
    -x: how far the strongest tile stands above an ordinary one. ``spots`` has the same for the
    other two parts. Each has unit length.
    """

    def __init__(self, count: int, width: int) -> None:
        self._count, self._added, self._sum = count, 0, np.zeros(width)
        self._rows = {"max": slice(2 * width), "spots": slice(2 * width, None)}
        # For each value and its negative: the highest so far, falling, and the tile of the first.
        self._tops = np.zeros((6 * width, min(_ORDINARY, (count + 3) // 2)), np.float32)
        self._winners = np.zeros(6 * width, np.int64)

    def add(self, vector: np.ndarray) -> None:
        """Add the next tile's vector (3 width,)."""
        self._sum += vector[: len(self._sum)]
        if uses_numba():
            from fvsvm.features.kernels.tiling import insert_top

            insert_top(vector, self._added, self._tops, self._winners)
        else:
            values = np.stack([vector, -vector], axis=1).ravel()
            self._winners[values > self._tops[:, 0]] = self._added
            for top in self._tops.T:  # each keeps the higher value, and hands on the lower
                top[:], values = np.maximum(top, values), np.minimum(top, values)
        self._added += 1

    def vector(self, pooling: str) -> np.ndarray:
        """Return the image's vector under one ``pooling``."""
        values = self._sum
        if pooling != "mean":
            tops = self._tops[self._rows[pooling]]
            values = tops[:, 0].astype(float) - tops[:, -1]
        return (values / _length(values)).astype(np.float32)

    def parts(self, pooling: str, weight: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """Return each tile's term (tiles, C) of ``weight`` · vector.

        The mean needs the ``scores`` (tiles, C) of the tiles' first parts under that weight.
        """
        from scipy.sparse import csr_array

        if pooling == "mean":
            return scores / _length(self._sum)
        winners = self._winners[self._rows[pooling]]
        entries = self.vector(pooling), (winners, np.arange(len(winners)))
        return csr_array(entries, shape=(self._count, len(winners))) @ weight.T


def _cell_moments(grey: np.ndarray, centre: float, cell: int) -> np.ndarray:
    """Return the means (3, rows, columns) of the first three powers in each whole cell."""
    if uses_numba():
        from fvsvm.features.kernels.tiling import cell_moments

        return cell_moments(grey, centre, cell)
    rows, columns = (side // cell for side in grey.shape)
    values = (grey[: rows * cell, : columns * cell] - centre).astype(float)
    powers = np.stack([values, values * values, values * values * values])
    return powers.reshape(3, rows, cell, columns, cell).mean((2, 4))


def _length(values: np.ndarray) -> float:
    return max(math.sqrt(np.square(values).sum()), _TINY)
