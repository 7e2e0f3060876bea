"""All the scores of a split, for the metrics that rank samples. A large table waits on disk."""

import tempfile
import weakref
from collections.abc import Iterator

import numpy as np

MEMORY_BYTES = 256 << 20
_VALUES = 1 << 22  # that leave at a time


class ScoreTable:
    """Blocks come by sample and leave by class, so each is stored class after class."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(MEMORY_BYTES)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._blocks: list[tuple[int, int]] = []  # where each starts, and its samples
        self.shape = 0, 0, 0  # (N, M, C)

    def add(self, scores: np.ndarray) -> None:
        """Take the scores (B, M, C) of the next samples."""
        self._blocks.append((self._file.seek(0, 2), len(scores)))
        self._file.write(scores.T.tobytes())
        self._dtype = scores.dtype
        self.shape = self.shape[0] + len(scores), scores.shape[1], scores.shape[2]

    def block(self, number: int, classes: slice = slice(None)) -> np.ndarray:
        """Some classes (B, M, c) of one block, as it was added."""
        (start, count), (_, models, total) = self._blocks[number], self.shape
        wanted, each = range(total)[classes], count * models * self._dtype.itemsize
        self._file.seek(start + wanted.start * each)
        values = np.frombuffer(self._file.read(len(wanted) * each), self._dtype)
        return values.reshape(len(wanted), models, count).T

    def by_class(self) -> Iterator[tuple[slice, np.ndarray]]:
        """A few classes at a time, with their scores (N, M, c) for all samples."""
        count, models, classes = self.shape
        step = max(_VALUES // (count * models), 1)
        for start in range(0, classes, step):
            some = slice(start, start + step)
            yield some, np.concatenate([self.block(n, some) for n in range(len(self._blocks))])
