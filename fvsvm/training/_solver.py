"""SGD on one dataset: the order in which an epoch meets the samples, and their steps."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fvsvm._compute import send
from fvsvm._errors import FvsvmError
from fvsvm.store._dataset import Dataset, sample_rows
from fvsvm.svm._linear_svm import LinearSvm
from fvsvm.svm._losses import LOSSES, Loss
from fvsvm.svm._sampler import plan_pass
from fvsvm.svm._settings import Candidate, LossSettings
from fvsvm.svm._task import Task
from fvsvm.svm._weights import Weights
from fvsvm.training._folds import is_large
from fvsvm.training._moments import Moments
from fvsvm.training._settings import SgdSettings
from fvsvm.training._spaces import Space

_SNAPSHOT_SAMPLES = 16_384  # between the snapshots of an average; an epoch also ends with one
_OBJECTIVE_SAMPLES = 4096, 512  # at most, and in a brief search
_DEAR = 5e10  # multiplications of one candidate's patience, from which a search is brief
SCORE_COST = 300  # multiplications that take as long as drawing and ranking one score
_BRIEF_PATIENCE = 130_000  # steps that a brief search waits for a gain, within 3 to 10 passes
DIVERGED = "Training diverged: lower sgd.eta."


@dataclass
class Method:
    """What all the solvers of a fit have in common, whatever their candidates and samples."""

    loss: LossSettings
    sgd: SgdSettings
    moments: Moments  # of the training vectors
    seed: int
    batch_size: int
    with_objective: bool = False  # whether validation also measures equation 1
    is_brief: bool = False  # whether the search has few candidates, and little patience

    def for_search(self, samples: int, classes: int) -> "Method":
        """A large set gets a brief search, unless the full one is cheap anyway."""
        each = classes * (len(self.moments.mean) + SCORE_COST)
        work = self.sgd.patience_for(samples) * samples * each
        return replace(self, is_brief=bool(is_large(samples, classes) and work >= _DEAR))

    def patience(self, samples: int) -> int:
        if self.is_brief and self.sgd.patience == "auto":
            return min(max(_BRIEF_PATIENCE // samples, 3), 10)
        return self.sgd.patience_for(samples)

    @property
    def loss_class(self) -> type[Loss]:
        return LOSSES[self.loss.name]

    @property
    def squared_norm(self) -> float:
        return self.moments.squared_norm(centred=self.sgd.centers())

    @property
    def centre(self) -> Tensor | None:
        return self.moments.mean if self.sgd.centers() else None

    @property
    def averages(self) -> bool:
        return self.sgd.averages(self.moments.samples, len(self.moments.mean))

    def metric(self, data: Dataset) -> str:
        weighted = data.weights is not None
        return self.sgd.metric_for(multilabel=data.labels.multilabel, weighted=weighted)

    def visit_rates(self, data: Dataset) -> np.ndarray | None:
        """The mean number of visits (N,) that an epoch pays each sample, unless they are all 1."""
        rates, by_class = data.weights, self.sgd.class_weight
        if by_class == "balanced":  # equation 14
            by_class = 1 / np.bincount(data.labels.values, data.weights).clip(1e-300)
        if by_class is not None:
            of_samples = np.asarray(by_class)[data.labels.values]
            rates = of_samples if rates is None else rates * of_samples
        return None if rates is None else rates / rates.mean()

    def task(self, data: Dataset) -> Task:
        labels, costs = data.labels, None
        if labels.costs is not None and getattr(self.loss, "cost", "flat") != "flat":
            costs = torch.from_numpy(labels.costs)[: labels.classes, : labels.classes].contiguous()
        task = Task.of(labels, self.visit_rates(data))
        return task._replace(costs=costs, replacement=self.sgd.replacement)


class Origin(NamedTuple):
    """Where an earlier trial's winner stood, for another to go on from."""

    weights: list[Weights]  # of each fold
    epochs: int
    steps: int


class Block(NamedTuple):
    """A piece of an epoch, which is read at once."""

    visits: slice
    ends_with_snapshot: bool


class Solver:
    """Advances M candidates over ``data``, side by side as the rows of one ``svm``.

    The loss takes its counts of positives and negatives from ``task``, or else from the data.
    """

    def __init__(
        self,
        method: Method,
        space: Space,
        data: Dataset,
        candidates: Sequence[Candidate],
        task: Task | None = None,
    ) -> None:
        self._method, self._space, self._data = method, space, data
        loss = method.loss_class
        bias_feature = loss.bias_feature * method.squared_norm**0.5
        self.svm = LinearSvm(
            loss,
            task or method.task(data),
            candidates,
            space.zero_weights(len(candidates) * data.labels.classes),
            batch_size=method.batch_size,
            bias_feature=bias_feature if method.sgd.fit_intercept else 0.0,
            average=method.averages,
        )
        rates = method.visit_rates(data)
        self._visit_rates = None if rates is None else torch.from_numpy(rates)
        self.blocks = self._cut()  # fixed, though the SVM's block size follows its candidates

    def begin_epoch(self, epoch: int) -> None:
        """Draw its order. ``step`` must then get the ``blocks`` in turn, from the first."""
        sgd, seed, data = self._method.sgd, self._method.seed, self._data
        order, keys = plan_pass(
            seed,
            epoch,
            len(data),
            shuffle=sgd.shuffle,
            replacement=sgd.replacement and not self._method.loss_class.repeats,
            rates=self._visit_rates,
        )
        if sgd.shuffle:
            shuffled = data.vectors.take(order.numpy())
            moves = self._space.disk_order(shuffled, data.labels.classes, [seed, epoch])
            if moves is not None:
                order, keys = order[moves], keys[moves]
        self._order, self._keys = order.numpy(), keys
        cuts = [block.visits for block in self.blocks]
        self._inputs = self._space.inputs(data.vectors.take(self._order), cuts)

    def step(self, block: Block) -> None:
        device = self._space.device
        labels = torch.from_numpy(self._data.labels.values[self._order[block.visits]])
        keys = self._keys[block.visits]
        self.svm.step(next(self._inputs), send(labels, device), send(keys, device))
        if block.visits.stop == len(self._order):
            del self._inputs  # which holds the last window
        if block.ends_with_snapshot:
            self.svm.snapshot()

    def objective(self) -> Tensor:
        """Equation 1 (M,). A large training set is represented by a fixed sample."""
        rows = sample_rows(len(self._data), _OBJECTIVE_SAMPLES[self._method.is_brief])
        data, losses = self._data.take(rows), []
        for cut, scores in self._space.scores(self.svm.result, data):
            labels = torch.from_numpy(data.labels.values[cut]).to(scores.device)
            losses.append(self.svm.loss.value(scores, labels))
        values = torch.cat(losses).double().cpu()
        weights = torch.ones(len(values)) if self._visit_rates is None else self._visit_rates[rows]
        return weights.double() @ values / weights.sum() + self.svm.penalty().cpu()

    def _cut(self) -> list[Block]:
        unit, count, blocks = self.svm.block_size(), len(self._data), []
        size = unit * max(self._space.rows_at_a_time() // unit, 1)
        between = self.svm.batch_size * max(_SNAPSHOT_SAMPLES // self.svm.batch_size, 1)
        for first in range(0, count, between):
            snapshot = min(first + between, count)
            for start in range(first, snapshot, size):
                stop = min(start + size, snapshot)
                blocks.append(Block(slice(start, stop), stop == snapshot))
        return blocks


def require_suited(loss: LossSettings, sgd: SgdSettings, *, multilabel: bool) -> None:
    if multilabel and not LOSSES[loss.name].multilabel:
        raise FvsvmError(
            f"loss={loss.name} needs one label per sample, and these have several labels or "
            "ignore marks: use loss=ovr."
        )
    if multilabel and sgd.class_weight is not None:
        raise FvsvmError(
            "sgd.class_weight needs one label per sample, and these have several labels: "
            "leave it out, since loss.beta balances each class."
        )


def require_finite(weight: Tensor, bias: Tensor) -> None:
    if not (weight.sum() + bias.sum()).isfinite():
        raise FvsvmError(DIVERGED)
