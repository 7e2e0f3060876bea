"""Average precision, in the two forms of the PASCAL VOC challenge: area, and 11 points."""

import tempfile
import weakref
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fvsvm.data.labels import Labels

MEMORY_BYTES = 256 << 20  # a larger `ScoreTable` moves to a temporary file
_VALUES = 1 << 22  # the scores that are read at a time


class ScoreTable:
    """All the scores (N, M, C) of a split, in memory or, if large, in a temporary file.

    They are written by sample and read by class, so each block is stored class after class.
    """

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(MEMORY_BYTES)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._blocks: list[tuple[int, int]] = []  # where each starts, and its samples
        self.shape = 0, 0, 0  # (N, M, C)

    def add(self, scores: np.ndarray) -> None:
        """Append the scores (B, M, C) of the next samples."""
        self._blocks.append((self._file.seek(0, 2), len(scores)))
        self._file.write(scores.T.tobytes())
        self._dtype = scores.dtype
        self.shape = self.shape[0] + len(scores), scores.shape[1], scores.shape[2]

    def block(self, number: int, classes: slice = slice(None)) -> np.ndarray:
        """Return the scores (B, M, c) of c classes, for one of the blocks that were added."""
        (start, count), (_, models, total) = self._blocks[number], self.shape
        wanted, each = range(total)[classes], count * models * self._dtype.itemsize
        self._file.seek(start + wanted.start * each)
        values = np.frombuffer(self._file.read(len(wanted) * each), self._dtype)
        return values.reshape(len(wanted), models, count).T

    def by_class(self) -> Iterator[tuple[slice, np.ndarray]]:
        """Yield a slice of c classes at a time, with their scores (N, M, c) for all samples."""
        count, models, classes = self.shape
        step = max(_VALUES // (count * models), 1)
        for start in range(0, classes, step):
            some = slice(start, start + step)
            yield some, np.concatenate([self.block(n, some) for n in range(len(self._blocks))])


class PrecisionCurves(NamedTuple):
    """The precision-recall curves of M classifiers on c classes."""

    area: Tensor  # (M, c): the average precision, as the area under the curve
    curves: Tensor  # (M, c, steps + 1): the precision at even steps of recall, from 0 to 1


def mean_average_precision(
    table: ScoreTable, labels: Labels, weights: np.ndarray | None = None
) -> tuple[Tensor, Tensor]:
    """Return the mean average precision in its area form (M,) and its 11-point form (M,)."""
    if not (parts := list(precision_curves(table, labels, weights=weights))):
        return (torch.zeros(table.shape[1], dtype=torch.float64),) * 2
    area, curves = (torch.cat(form, 1) for form in zip(*parts, strict=True))
    return area.mean(1), curves.mean(2).mean(1)


def precision_curves(
    table: ScoreTable, labels: Labels, steps: int = 10, weights: np.ndarray | None = None
) -> Iterator[PrecisionCurves]:
    """Yield the curves of the classes that have a positive, a few classes at a time.

    Ignored samples count neither way. The sample ``weights`` (N,) must be above 0.
    """
    count = table.shape[0]
    each = torch.ones(count, dtype=torch.float64) if weights is None else torch.tensor(weights)
    for some, values in table.by_class():
        truth = labels.matrix(some)
        if (present := (truth > 0).any(0)).any():
            scores = torch.from_numpy(values[..., present]).permute(1, 2, 0)
            yield _curves(scores, torch.from_numpy(truth[:, present]).char().T, each, steps)


def _curves(scores: Tensor, truth: Tensor, weights: Tensor, steps: int) -> PrecisionCurves:
    """Return the curves for scores (M, c, N), targets (c, N) and sample weights (N,)."""
    scores, order = scores.sort(descending=True)
    truth = truth.expand_as(order).gather(2, order)
    counted = weights[order].mul_(truth >= 0)
    hits = counted * (truth > 0)
    found = hits.cumsum(2)
    precision = (found / counted.cumsum_(2)).nan_to_num_()  # 0 / 0 if the first are ignored
    precision[..., :-1] *= scores[..., :-1] != scores[..., 1:]  # no threshold splits a tie
    # Both forms take the best precision at this recall or any higher one.
    precision = precision.flip(2).cummax(2).values.flip(2)
    positives = found[..., -1:]
    levels = torch.searchsorted((steps * found).contiguous(), torch.arange(steps + 1) * positives)
    area = (precision * hits).sum(2) / positives[..., 0]
    return PrecisionCurves(area, precision.gather(2, levels))
