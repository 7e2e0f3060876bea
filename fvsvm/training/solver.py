"""SGD on one dataset: the order in which an epoch meets the samples, their steps and validation.

This is the only place in training that tries again when the GPU is full.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from functools import cached_property
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from fvsvm.evaluation.metrics import MetricAccumulator
from fvsvm.evaluation.names import BY_SAMPLE, PRECISIONS
from fvsvm.runtime import distributed
from fvsvm.runtime.compute import to_device
from fvsvm.runtime.devices import retry_on_oom
from fvsvm.runtime.errors import FvsvmError
from fvsvm.runtime.threads import lending_threads
from fvsvm.store.dataset import Dataset, Splits, sample_rows
from fvsvm.store.reader import disk_order
from fvsvm.svm.config import LONGEST, MANY_CLASSES, SAMPLED_CLASSES, Candidate
from fvsvm.svm.linear_svm import LinearSvm
from fvsvm.svm.losses import ClassCounts
from fvsvm.svm.sampler import epoch_order
from fvsvm.svm.weights import Inputs, Weights
from fvsvm.training.closed_form import nearest_means
from fvsvm.training.plan import TrainingPlan
from fvsvm.training.preconditioner import FLOOR, SHARP_FLOOR
from fvsvm.training.spaces import Space

_SNAPSHOT_SAMPLES = 16_384  # between the snapshots of an average; an epoch also ends with one
_SNAPSHOTS = 8  # in a pass, at least, where there are few passes
_OBJECTIVE_SAMPLES = 512
DIVERGED = "Training diverged: lower sgd.eta."


T = TypeVar("T")


class InitialWeights(NamedTuple):
    """Where SGD starts in place of zero: the result of so many ``epochs`` and ``steps``."""

    weights: list[Weights]  # of each fold
    epochs: int
    steps: int
    # Under a fixed η, W is multiplied by this and its mean begins anew. That brings the samples
    # that it has fitted back inside the margin, or only new ones would move it.
    shrink: float = 1
    retained: float = 0  # the part that these weights have in the result
    mean: tuple[Weights, int] | None = None  # a running mean to go on with, and its steps


class Block(NamedTuple):
    """A piece of an epoch, which is read at once."""

    visits: slice
    ends_with_snapshot: bool


class Solver:
    """Advances M candidates over ``data``, side by side as the rows of one ``svm``.

    The loss takes its counts of positives and negatives from ``counts``, or else from the data.
    """

    def __init__(
        self,
        plan: TrainingPlan,
        space: Space,
        data: Dataset,
        candidates: Sequence[Candidate],
        counts: ClassCounts | None = None,
    ) -> None:
        self._plan, self.space, self._data = plan, space, data
        counts, classes = counts or plan.class_counts(data), data.labels.classes
        sampled = max(SAMPLED_CLASSES, 2 * plan.batch_size)
        samples_classes = plan.sgd.start == "means" and classes > max(MANY_CLASSES, sampled)
        between = _SNAPSHOT_SAMPLES
        if plan.sgd.average and (plan.is_update or not plan.is_exact):
            between = min(math.ceil(len(data) / _SNAPSHOTS), between)
        self.svm = LinearSvm(
            plan.loss_class,
            counts,
            candidates,
            space.zero_weights(len(candidates) * classes),
            loss_settings=plan.loss,
            batch_size=plan.batch_size,
            bias_feature=plan.bias_feature,
            average=plan.sgd.average and candidates[0].takes_steps,
            sampled_classes=sampled if samples_classes and not plan.sgd.weight_decay else None,
            longest=None if plan.is_exact else LONGEST * plan.squared_norm,
            snapshot_steps=max(between // plan.batch_size, 1),
        )
        self._rates = plan.visit_rates(data)
        self._visit_rates = None if self._rates is None else torch.from_numpy(self._rates)
        self._takes_vectors = plan.is_exact or self.svm.has_small_batches  # and many at a time
        self.blocks = self._cut()  # fixed, though the SVM's block size follows its candidates
        self._pieces: Iterator[tuple[slice, Inputs]] | None = None

    def start(self) -> None:
        """Put the weights where ``sgd.start`` says. With η = 0 they stay at the closed form."""
        svm, start, takes_steps = self.svm, self._plan.sgd.start, self.svm.candidates[0].takes_steps
        for own in (svm.weights, svm.result):
            bias = own.bias.view(len(svm.candidates), -1)
            if start == "prior" and takes_steps:
                bias.copy_(svm.loss.prior_bias(svm.counts))
        if start == "means" or not takes_steps:
            given = self.space.base, self._data, self._rates, FLOOR if takes_steps else SHARP_FLOOR
            means = self.space.unfold(retrying(self.space, lambda: nearest_means(*given)))
            for own in (svm.weights, svm.result):
                own.matrix.unflatten(0, (len(svm.candidates), -1)).copy_(means.matrix)
                own.bias.view(len(svm.candidates), -1).copy_(means.bias)

    def prior(self) -> Tensor | None:
        """Return the bias (M or 1, C) that ``start`` gave the classes for their sizes, if any."""
        svm = self.svm
        if not svm.candidates[0].takes_steps:
            return (svm.counts.positives + 0.5).log()[None]
        return None if self._plan.sgd.start == "zero" else svm.loss.prior_bias(svm.counts)

    def warm_start(self, initial: InitialWeights, fold: int) -> None:
        """Start from one fold's ``initial`` weights."""
        svm, weights = self.svm, initial.weights[fold]
        restarts = initial.shrink < 1 and not svm.candidates[0].decaying
        steps = 0 if restarts else initial.steps
        svm.warm_start(weights, steps, *(initial.mean or (weights, steps)))
        if restarts:
            svm.weights.scale(torch.full_like(weights.bias, initial.shrink))
        for own in dict.fromkeys([svm.weights, svm.result]):  # in one order on all ranks
            self.space.unfold(own)

    def begin_epoch(self, epoch: int) -> None:
        """Draw the epoch's order. ``step`` must then get the ``blocks`` in turn, from the first."""
        sgd, seed, data = self._plan.sgd, self._plan.seed, self._data
        order, keys = epoch_order(
            seed,
            epoch,
            len(data),
            shuffle=sgd.shuffle,
            replacement=sgd.replacement and not self._plan.loss_class.handles_replacement,
            rates=self._visit_rates,
        )
        visited, rows = order.numpy(), self.space.rows_of(data.vectors)
        if sgd.shuffle:
            moves = disk_order(
                self.space.vectors, rows[visited], data.labels.classes, [seed, epoch]
            )
            if moves is not None:
                visited, keys = visited[moves], keys[moves]
        self._order, self._keys, self._rows = visited, keys, rows[visited]
        self._steps_before, self._pieces = self.svm.schedule.taken, None

    def step(self, block: Block) -> None:
        """Take the SGD steps of a block's samples."""
        retrying(self.space, lambda: self._step_until(block.visits.stop))
        if block.visits.stop == len(self._order):
            self._pieces = None  # they hold the last window
        if block.ends_with_snapshot:
            self.svm.snapshot()

    def _step_until(self, stop: int) -> None:
        """Step up to visit ``stop``. Calling it again after a full GPU repeats no step."""
        device, svm = self.space.device, self.svm
        while (done := (svm.schedule.taken - self._steps_before) * svm.batch_size) < stop:
            pieces, self._pieces = self._pieces or self._read_from(done), None
            cut, inputs = next(pieces)
            labels = torch.from_numpy(self._data.labels.values[self._order[cut]])
            with nullcontext() if isinstance(inputs, Tensor) else lending_threads():
                svm.step(inputs, to_device(labels, device), to_device(self._keys[cut], device))
            self._pieces = pieces

    def _read_from(self, first: int) -> Iterator[tuple[slice, Inputs]]:
        """Yield the inputs from visit ``first`` on, in smaller pieces if the GPU has been full."""
        size, batch = len(self._data), self.svm.batch_size
        if self.space.block.share < 1:
            size = batch * max(self.space.block.rows // batch, 1)
        cuts = [
            slice(start, min(start + size, visits.stop))
            for visits, _ in self.blocks
            for start in range(max(visits.start, first), visits.stop, size)
        ]
        if self._takes_vectors:
            return zip(cuts, self.space.vectors_of(self._rows, cuts), strict=True)
        classes = self._data.labels.classes
        return zip(cuts, self.space.batches_of(self._rows, cuts, classes), strict=True)

    def scores(self, data: Dataset) -> Iterator[tuple[slice, Tensor]]:
        """Yield rows of the data with their scores (B, M, C) under the result so far."""
        return self.space.scores(self.svm.result, data, rounded=not self._plan.is_exact)

    def result(self, number: int = 0) -> Weights:
        """Return a copy of one candidate's weights, with the preconditioner folded in."""
        classes = self._data.labels.classes
        rows = slice(number * classes, (number + 1) * classes)
        return retrying(self.space, lambda: self.space.fold(self.svm.result.take(rows)))

    def objective(self) -> Tensor:
        """Return equation 1 of the paper (M,), on a fixed sample of a large training set."""
        (rows, data), losses = self._objective_sample, []
        for cut, scores in self.scores(data):
            labels = torch.from_numpy(data.labels.values[cut]).to(scores.device)
            losses.append(self.svm.loss.value(scores, labels))
        values = torch.cat(losses).double().cpu()
        weights = torch.ones(len(values)) if self._visit_rates is None else self._visit_rates[rows]
        return weights.double() @ values / weights.sum() + self.svm.penalty().cpu()

    @cached_property
    def _objective_sample(self) -> tuple[np.ndarray, Dataset]:
        rows = sample_rows(len(self._data), _OBJECTIVE_SAMPLES)
        return rows, self._data.take(rows)

    def _cut(self) -> list[Block]:
        """Cut an epoch into blocks, which end at each snapshot that their engine does not take."""
        count, blocks = len(self._data), []
        if not self.svm.candidates[0].takes_steps:
            return [Block(slice(0, 0), ends_with_snapshot=False)]
        unit, between = self.svm.block_size(), self.svm.batch_size * self.svm.snapshot_steps
        size = unit * max(self.space.rows_at_a_time() // unit, 1) if self._takes_vectors else unit
        if self.svm.has_small_batches:
            between *= max(size // between, 1)
        for first in range(0, count, between):
            snapshot = min(first + between, count)
            for start in range(first, snapshot, size):
                stop = min(start + size, snapshot)
                blocks.append(Block(slice(start, stop), stop == snapshot))
        return blocks


def make_solvers(
    plan: TrainingPlan,
    space: Space,
    folds: Sequence[Splits],
    candidates: Sequence[Candidate],
    counts: ClassCounts | None = None,
) -> list[Solver]:
    """Return a solver for the training part of each fold."""

    def solver_of(fold: Splits) -> Solver:  # the closed form has a whitening of its own
        own = space.for_training(fold.train) if candidates[0].takes_steps else space.base
        return Solver(plan, own, fold.train, candidates, counts)

    return retrying(space, lambda: [*map(solver_of, folds)])


def validate(
    plan: TrainingPlan, solvers: Sequence[Solver], held_out: Sequence[Dataset], pooled: Dataset
) -> tuple[dict[str, list[float]], list[float]]:
    """Score what each solver holds out, and return the metrics of all that, ``pooled``.

    Each metric has a value for each candidate. The deciding one comes again by itself, with minus
    infinity where the scores are not finite.

    A model that is tuned for accuracy per class will have its bias shifted, so each candidate is
    judged without its prior. Otherwise steps that overshoot would win, for favouring rare classes.
    """
    metric = plan.metric(pooled)
    is_balanced = plan.sgd.fit_intercept and not (metric in BY_SAMPLE or pooled.labels.multilabel)

    def measure() -> tuple[dict[str, list[float]], list[float]]:
        accumulator = MetricAccumulator(pooled, with_map=metric in PRECISIONS, with_costs=False)
        is_finite = np.array(True)
        for solver, val in zip(solvers, held_out, strict=True):
            prior = solver.prior() if is_balanced else None
            for _, scores in solver.scores(val):
                accumulator.add(scores if prior is None else scores - prior.to(scores))
                is_finite = is_finite & np.isfinite(scores.sum((0, 2)).numpy(force=True))
        found = accumulator.metrics(plan.sgd.class_weights())
        metrics = {f"val/{name}": values.tolist() for name, values in found.items()}
        if plan.with_objective:  # which decides nothing, so one fold will do
            metrics["train/objective"] = solvers[0].objective().tolist()
        return metrics, np.where(is_finite, found[metric], -np.inf).tolist()

    # Ranks on unlike machines may round differently, and yet must take the same decisions.
    return distributed.broadcast(retrying(solvers[0].space, measure))


def retrying(space: Space, work: Callable[[], T]) -> T:
    """Repeat ``work`` with less on the GPU whenever that is full. A rank cannot go back alone."""
    return retry_on_oom(work, lambda: distributed.world_size() == 1 and space.shrink())


def require_finite(weight: Tensor, bias: Tensor) -> None:
    """Refuse weights that have diverged."""
    if not (weight.sum() + bias.sum()).isfinite():
        raise FvsvmError(DIVERGED)
