"""What a loss needs to know of its training set."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fvsvm._labels import Labels


class Task(NamedTuple):
    """The visits that a pass makes, in all and as a positive or negative (C,) of each class."""

    visits: int
    positives: Tensor
    negatives: Tensor
    costs: Tensor | None = None  # Δ (C, C) in uint8; None is 1 for every wrong class
    replacement: bool = False
    multilabel: bool = False

    @classmethod
    def of(cls, labels: Labels, rates: np.ndarray | None = None) -> "Task":
        """A pass visits each sample ``rates`` (N,) times on average, or else once."""
        positives, negatives = (torch.tensor(each).double() for each in labels.counts(rates))
        return cls(len(labels), positives, negatives, multilabel=labels.multilabel)

    def join(self, other: "Task") -> "Task":
        return other._replace(
            visits=self.visits + other.visits,
            positives=self.positives + other.positives,
            negatives=self.negatives + other.negatives,
        )
