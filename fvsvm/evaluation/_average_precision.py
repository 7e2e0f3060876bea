"""Average precision, in the two forms of the PASCAL VOC challenge."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fvsvm._labels import Labels
from fvsvm.evaluation._score_table import ScoreTable


class Precisions(NamedTuple):
    """Of M classifiers on some classes."""

    area: Tensor  # (M, c)
    curves: Tensor  # (M, c, steps + 1): the precision at even steps of recall, from 0 to 1


def mean_average_precision(
    table: ScoreTable, labels: Labels, weights: np.ndarray | None = None
) -> tuple[Tensor, Tensor]:
    """The area form (M,) and the 11-point form (M,)."""
    if not (parts := list(precision_curves(table, labels, weights=weights))):
        return (torch.zeros(table.shape[1], dtype=torch.float64),) * 2
    area, curves = (torch.cat(form, 1) for form in zip(*parts, strict=True))
    return area.mean(1), curves.mean(2).mean(1)


def precision_curves(
    table: ScoreTable, labels: Labels, steps: int = 10, weights: np.ndarray | None = None
) -> Iterator[Precisions]:
    """For the classes that have a positive. Ignored samples count neither way.

    ``weights`` (N,) are above 0.
    """
    count = table.shape[0]
    each = torch.ones(count, dtype=torch.float64) if weights is None else torch.tensor(weights)
    for some, values in table.by_class():
        truth = labels.matrix(some)
        if (present := (truth > 0).any(0)).any():
            scores = torch.from_numpy(values[..., present]).permute(1, 2, 0)
            yield _precisions(scores, torch.from_numpy(truth[:, present]).char().T, each, steps)


def _precisions(scores: Tensor, truth: Tensor, weights: Tensor, steps: int) -> Precisions:
    """From (M, C, N), (C, N) and (N,)."""
    scores, order = scores.sort(descending=True)
    truth = truth.expand_as(order).gather(2, order)
    counted = weights[order].mul_(truth >= 0)
    hits = counted * (truth > 0)
    found = hits.cumsum(2)
    precision = (found / counted.cumsum_(2)).nan_to_num_()  # 0 / 0 if the first are ignored
    precision[..., :-1] *= scores[..., :-1] != scores[..., 1:]  # no threshold parts equal scores
    # Both forms take the best precision at this recall or any higher one.
    precision = precision.flip(2).cummax(2).values.flip(2)
    positives = found[..., -1:]
    levels = torch.searchsorted((steps * found).contiguous(), torch.arange(steps + 1) * positives)
    area = (precision * hits).sum(2) / positives[..., 0]
    return Precisions(area, precision.gather(2, levels))
