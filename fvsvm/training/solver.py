"""SGD on one dataset: the order in which an epoch meets the samples, and their steps."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fvsvm.runtime.compute import to_device
from fvsvm.runtime.errors import FvsvmError
from fvsvm.store.dataset import Dataset, sample_rows
from fvsvm.svm.config import Candidate
from fvsvm.svm.linear_svm import LinearSvm
from fvsvm.svm.losses import ClassCounts
from fvsvm.svm.sampler import plan_pass
from fvsvm.svm.weights import Weights
from fvsvm.training.plan import SCORE_COST, SHORT, TrainingPlan
from fvsvm.training.spaces import Space

_SNAPSHOT_SAMPLES = 16_384  # between the snapshots of an average; an epoch also ends with one
_SNAPSHOTS = 8  # in a preconditioned pass, if each part still has
_SNAPSHOT_WORK = 4_000_000  # so many multiplications
_OBJECTIVE_SAMPLES = 512, 4096  # at least, which is all that a brief search takes, and at most
DIVERGED = "Training diverged: lower sgd.eta."


class InitialWeights(NamedTuple):
    """Where an earlier trial's winner stood, for another to go on from."""

    weights: list[Weights]  # of each fold
    epochs: int
    steps: int
    shortening: float = 0.8  # the factor on W, under a fixed η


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
        method: TrainingPlan,
        space: Space,
        data: Dataset,
        candidates: Sequence[Candidate],
        task: ClassCounts | None = None,
    ) -> None:
        method = method.for_loss(candidates[0].loss)
        self._method, self.space, self._data = method, space, data
        loss = method.loss_class
        bias_feature = loss.bias_feature * method.squared_norm**0.5
        self.svm = LinearSvm(
            loss,
            method.task(data) if task is None else method.priced(task),
            candidates,
            space.zero_weights(len(candidates) * data.labels.classes),
            batch_size=method.batch_size,
            bias_feature=bias_feature if method.sgd.fit_intercept else 0.0,
            average=method.averages,
        )
        rates = method.visit_rates(data)
        self._visit_rates = None if rates is None else torch.from_numpy(rates)
        self.blocks = self._cut()  # fixed, though the SVM's block size follows its candidates
        self._pieces: Iterator[tuple[slice, Tensor]] | None = None

    def start_from(self, weights: Weights, origin: InitialWeights) -> None:
        """Begin at another solver's ``result``."""
        self.svm.start_from(weights, origin.steps, origin.shortening)
        for own in dict.fromkeys([self.svm.weights, self.svm.result]):  # in one order on all ranks
            self.space.unfold(own)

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
        visited, rows = order.numpy(), self.space.rows_of(data.vectors)
        if sgd.shuffle:
            moves = self.space.disk_order(rows[visited], data.labels.classes, [seed, epoch])
            if moves is not None:
                visited, keys = visited[moves], keys[moves]
        self._order, self._keys, self._rows = visited, keys, rows[visited]
        self._steps_before, self._pieces = self.svm.schedule.taken, None

    def step(self, block: Block) -> None:
        self.space.fitting(lambda: self._step_until(block.visits.stop))
        if block.visits.stop == len(self._order):
            self._pieces = None  # they hold the last window
        if block.ends_with_snapshot:
            self.svm.snapshot()

    def _step_until(self, stop: int) -> None:
        """If the GPU is full, this can be called again, and takes no step twice."""
        device, svm = self.space.device, self.svm
        while (done := (svm.schedule.taken - self._steps_before) * svm.batch_size) < stop:
            pieces, self._pieces = self._pieces or self._read_from(done), None
            cut, inputs = next(pieces)
            labels = torch.from_numpy(self._data.labels.values[self._order[cut]])
            svm.step(inputs, to_device(labels, device), to_device(self._keys[cut], device))
            self._pieces = pieces

    def _read_from(self, first: int) -> Iterator[tuple[slice, Tensor]]:
        """The rest of the epoch's blocks. For a GPU that has been full, they come in pieces."""
        size, batch = len(self._data), self.svm.batch_size
        if self.space.block.share < 1:
            size = batch * max(self.space.block.rows // batch, 1)
        cuts = [
            slice(start, min(start + size, visits.stop))
            for visits, _ in self.blocks
            for start in range(max(visits.start, first), visits.stop, size)
        ]
        return zip(cuts, self.space.inputs(self._rows, cuts), strict=True)

    def result(self, number: int = 0) -> Weights:
        """A copy of one candidate's weights, for the vectors without their preconditioner."""
        classes = self._data.labels.classes
        rows = slice(number * classes, (number + 1) * classes)
        return self.space.fold(self.svm.result.take(rows))

    def objective(self) -> Tensor:
        """Equation 1 (M,). A large training set is represented by a fixed sample."""
        (rows, data), losses = self._objective_sample, []
        for cut, scores in self.space.scores(self.svm.result, data):
            labels = torch.from_numpy(data.labels.values[cut]).to(scores.device)
            losses.append(self.svm.loss.value(scores, labels))
        values = torch.cat(losses).double().cpu()
        weights = torch.ones(len(values)) if self._visit_rates is None else self._visit_rates[rows]
        return weights.double() @ values / weights.sum() + self.svm.penalty().cpu()

    @cached_property
    def _objective_sample(self) -> tuple[np.ndarray, Dataset]:
        """On short vectors, a sample's loss costs more than its steps."""
        (least, most), count = _OBJECTIVE_SAMPLES, len(self._data)
        if self._data.vectors.dimension <= SHORT:
            most = min(max(count // 8, least), most)
        rows = sample_rows(count, least if self._method.is_brief else most)
        return rows, self._data.take(rows)

    def _snapshot_samples(self) -> int:
        """With few passes, a mean needs several snapshots in each."""
        if self._method.is_update and self._method.averages:
            return min(math.ceil(len(self._data) / _SNAPSHOTS), _SNAPSHOT_SAMPLES)
        if not (self._method.is_preconditioned and self._method.averages):
            return _SNAPSHOT_SAMPLES
        data, eta = self._data, max(candidate.eta for candidate in self.svm.candidates)
        if eta * self._method.squared_norm * len(data) / self.svm.batch_size < 1:
            return len(data)  # such steps sum to the class means, but only over a whole pass
        work = len(data) * data.labels.classes * (data.vectors.dimension + SCORE_COST)
        parts = min(max(work // _SNAPSHOT_WORK, 1), _SNAPSHOTS)
        return min(math.ceil(len(data) / parts), _SNAPSHOT_SAMPLES)

    def _cut(self) -> list[Block]:
        unit, count, blocks = self.svm.block_size(), len(self._data), []
        size = unit * max(self.space.rows_at_a_time() // unit, 1)
        between = self.svm.batch_size * max(self._snapshot_samples() // self.svm.batch_size, 1)
        for first in range(0, count, between):
            snapshot = min(first + between, count)
            for start in range(first, snapshot, size):
                stop = min(start + size, snapshot)
                blocks.append(Block(slice(start, stop), stop == snapshot))
        return blocks


def require_finite(weight: Tensor, bias: Tensor) -> None:
    if not (weight.sum() + bias.sum()).isfinite():
        raise FvsvmError(DIVERGED)
