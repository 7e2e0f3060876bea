"""Go on from an earlier model's weights, after some samples have changed.

SGD visits the new samples as often as a whole fit would, and replays some old ones so that they
are not forgotten. docs/method.md gives the outline.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from fvsvm.data.labels import Label
from fvsvm.store.dataset import Dataset, stratified_sample
from fvsvm.store.gram import SavedGram
from fvsvm.svm.weights import Weights
from fvsvm.training.plan import TrainingPlan
from fvsvm.training.solver import InitialWeights
from fvsvm.training.spaces import Linear, Space

_REPLAY = 4  # visits to old samples for each to a new one
_MOST = 2 / 3  # of a whole fit's passes, which is also what a new class gets


class Replay(NamedTuple):
    """What SGD does in place of a whole fit: so many ``epochs`` over ``data``."""

    data: Dataset
    epochs: int
    initial: InitialWeights


class WarmStart(NamedTuple):
    """An earlier model, and the samples that are new to it. Weights that are None start at zero."""

    new_ids: np.ndarray  # of the samples that it has not seen as they are now
    classes: Sequence[Label] = ()  # the rows of its weights
    final: Linear | None = None
    tuned: Linear | None = None  # from before the refit, so they have seen no validation sample
    gram: SavedGram | None = None  # of its vectors, if the cache still has that

    def replayed_share(self, data: Dataset) -> float:
        """Return the share of a whole fit's passes that the old samples of ``data`` get."""
        is_new = np.isin(data.ids, self.new_ids)
        return min(max(_REPLAY * is_new.mean(), _MOST * _share_in_class(data, is_new)), _MOST)

    def replay(self, earlier: Linear, data: Dataset, plan: TrainingPlan, space: Space) -> Replay:
        """Plan the passes that bring the ``earlier`` weights up to date with ``data``."""
        epochs, is_new = plan.sgd.max_epochs, np.isin(data.ids, self.new_ids)
        passes = epochs * self.replayed_share(data)
        passes = math.ceil(passes) if passes > 1 else passes  # under 1, a part of each class
        is_kept = is_new | stratified_sample(data.labels.strata(), plan.seed, fraction=passes)
        rates = np.where(is_new, epochs / max(passes, 1), 1.0)
        visited = replace(data, weights=rates if data.weights is None else rates * data.weights)

        share = passes / epochs
        # A mean over few steps is noisy, so the earlier weights keep a part in the result.
        is_noisy = plan.sgd.average and plan.sgd.schedule != "decaying"
        retained = 1 - max(share, _share_in_class(data, is_new)) if is_noisy or not share else 0
        initial = InitialWeights(
            [space.place(self._rows_for(earlier, data))],
            epochs,
            steps=epochs * math.ceil(len(data) / plan.batch_size),
            # The new passes take the place of as many old ones, or many updates would overtrain.
            # Without a mean to smooth them, a few passes can refit only half as much.
            shrink=1 - (share if plan.sgd.average else share / 2),
            retained=retained,
        )
        return Replay(visited.take(is_kept), max(math.ceil(passes), 1), initial)

    def _rows_for(self, earlier: Linear, data: Dataset) -> Linear:
        """Give each of today's classes a row. A new one gets the mean of the old ones."""
        places = {str(name): row for row, name in enumerate(self.classes)}
        rows = [places.get(str(name), -1) for name in data.labels.names[: data.labels.classes]]
        weight, bias = (torch.cat([each, each.mean(0, keepdim=True)])[rows] for each in earlier)
        return weight, bias


def catch_up(
    tuned: list[Weights], seen: Dataset, whole: Dataset, epochs: int, plan: TrainingPlan
) -> tuple[Dataset, InitialWeights]:
    """Return one pass that refits weights which have had so many ``epochs`` over the ``seen`` part.

    It visits the other samples as often, among as many old ones.
    """
    is_new = ~np.isin(whole.ids, seen.ids)
    new, old = whole.take(is_new), whole.take(~is_new)
    data = old.sample(epochs * len(new)).concat(*[new] * epochs)
    steps = epochs * math.ceil(len(seen) / plan.batch_size)
    return data, InitialWeights(tuned, epochs, steps)


def _share_in_class(data: Dataset, is_new: np.ndarray) -> float:
    """Return the share of new samples in the class where that is largest."""
    strata = data.labels.strata()
    return (np.bincount(strata, is_new) / np.bincount(strata).clip(1)).max()
