"""What a fit gives."""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fvsvm.store._dataset import Dataset
from fvsvm.store._known_gram import KnownGram
from fvsvm.store._reader import cuts_of
from fvsvm.svm._calibration import Calibration
from fvsvm.svm._weights import Weights
from fvsvm.training._calibrating import Evidence
from fvsvm.training._online import Progress
from fvsvm.training._spaces import Space

_BLOCK, _SHORT_BLOCK = 256, 8  # of scores, and of their pieces on a GPU that has been full

Linear = tuple[Tensor, Tensor]  # W (C, D) and the bias (C,), for the vectors as they are


class Tuned(NamedTuple):
    """The weights from before the refit, which have not seen ``val``."""

    space: Space
    weights: Weights
    val: Dataset

    def plain(self) -> Linear:
        return self.space.plain(self.weights)

    def scores(self) -> Iterator[Tensor]:
        """In the same blocks (B, C) for every channel."""
        space, rows = self.space, self.space.rows_of(self.val.vectors)
        size = _BLOCK if space.block.share == 1 else _SHORT_BLOCK
        scores = map(self.weights, space.inputs(rows, cuts_of(len(rows), size)))
        while pieces := list(islice(scores, _BLOCK // size)):
            yield torch.cat(pieces)


class Fitted(NamedTuple):
    weight: Tensor  # (C, D)
    bias: Tensor  # (C,)
    shift: float | Tensor  # the part of the bias that was added after SGD
    calibration: Calibration
    selected: dict[str, Any]  # the values of the config keys that were open, and `epochs`
    curves: dict[str, Any]
    evidence: Evidence
    tuned: Tuned | None  # if there are validation samples
    gram: Callable[[], KnownGram] | None  # makes one that an update could use
    progress: Progress | None = None  # unless it is an update

    def shifted(self, shift: Tensor, calibration: Calibration) -> "Fitted":
        """With ``shift`` (C,) added to the bias, and to every score."""
        scores, own = self.evidence.scores, shift.to(self.bias)
        return self._replace(
            bias=self.bias + own,
            shift=own + self.shift,
            calibration=calibration,
            evidence=self.evidence._replace(scores=scores + shift.to(scores)),
        )

    def val_scores(self) -> Iterator[Tensor]:
        return (scores + self.shift for scores in (self.tuned.scores() if self.tuned else ()))
