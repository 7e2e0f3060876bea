"""The torch module that joins a loss, a schedule and weights, and takes SGD steps."""

import copy
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from fvsvm.runtime import distributed
from fvsvm.runtime.compute import uses_cpu_kernels
from fvsvm.svm.config import BLOCK_SCORES, DEVICE_BLOCK, Candidate, LossSettings
from fvsvm.svm.engines import (
    INITIAL_ROUNDS,
    Engine,
    iterate,
    loop,
    minibatch,
    small_minibatches,
    sweep,
)
from fvsvm.svm.losses import ClassCounts, Loss
from fvsvm.svm.schedule import Schedule
from fvsvm.svm.weights import Inputs, Weights

_AVERAGE_POWER = 3  # in the mean of the weights, step t counts about as t to this power
_LOOP_VALUES = 1 << 22  # the most entries of the decay P (B, M·C) in a block of `loop`
# The measured costs by which `LinearSvm.engine` chooses. They change the speed, and not the steps.
_LOOP_COST = 20  # a score from `loop` takes as long as this many from a matrix product
_CLASS_LOOP_COST = 4  # the same, for a loss that goes class by class
_LOOP_PRODUCTS = 50_000  # `loop` wins anyway when a sample needs this few multiplications
_SMALL_BATCH = 1 << 19  # multiplications for each candidate, under which torch's calls cost more
_SCORE_COST = 64  # multiplications that take as long as the rest of the work on a score


class LinearSvm(nn.Module):
    """M linear classifiers of C classes, one for each candidate, trained together by ``step``.

    The bias is the weight of a constant ``bias_feature``, so 0 means no bias. With ``average``, the
    ``result`` is a mean over the snapshots of the weights. A minibatch scores only so many
    ``sampled_classes``, if that is given and its loss treats all rivals alike. A sample whose ‖x‖²
    is k times ``longest`` counts 1 / k there, or its step would throw the weights far off.
    """

    def __init__(
        self,
        loss: type[Loss],
        counts: ClassCounts,
        candidates: Sequence[Candidate],
        weights: Weights,
        *,
        loss_settings: LossSettings | None = None,
        batch_size: int = 1,
        bias_feature: float = 0.0,
        average: bool = False,
        sampled_classes: int | None = None,
        longest: float | None = None,
        snapshot_steps: int = 1,
    ) -> None:
        super().__init__()
        self.weights, self.batch_size, self.bias_gain = weights, batch_size, bias_feature**2
        self.averaged = weights.take(slice(None)) if average else None
        self._make_loss = partial(loss, settings=loss_settings)
        self._sampled_classes, self.longest = sampled_classes, longest
        self.snapshot_steps = snapshot_steps  # see `engines.SgdState`
        self.mean_steps = 0  # the steps taken at the last snapshot
        self.rounds = INITIAL_ROUNDS  # see `engines.SgdState`
        self._set_candidates(counts, candidates, taken=0)
        work = batch_size * self.loss.classes * (weights.matrix.shape[1] + _SCORE_COST)
        # Whether `small_minibatches` takes the steps. It stays so while candidates are dropped.
        self.has_small_batches = (
            batch_size > 1
            and work <= _SMALL_BATCH
            and longest is not None
            and loss.compiled_minibatches is not None
            and not (sampled_classes or any(each.weight_decay for each in candidates))
            and uses_cpu_kernels(weights.bias)
            and distributed.world_size() == 1
        )

    def _set_candidates(
        self, counts: ClassCounts, candidates: Sequence[Candidate], taken: int
    ) -> None:
        """Build the loss and the schedule for ``candidates``, after ``taken`` steps."""
        self.counts, self.candidates, device = counts, list(candidates), self.weights.bias.device
        self.loss = self._make_loss(counts, candidates)
        self.schedule = Schedule(candidates, self.loss.decay_share, self.loss.classes).to(device)
        self.schedule.taken = taken
        self.loss.to(device)
        self.sampled_loss: Loss | None = None
        if self._sampled_classes and not (self.loss.draws_per_sample or len(self.loss.costs)):
            self.sampled_loss = copy.copy(self.loss)
            self.sampled_loss.classes = self._sampled_classes
        self.scores_needed: float = len(candidates) * self.loss.scores_per_sample

    @property
    def result(self) -> Weights:
        """The weights to predict with: the mean, if there is one."""
        return self.weights if self.averaged is None else self.averaged

    def rows(self, indices: Sequence[int]) -> Tensor:
        """Return the rows of W that belong to these candidates."""
        every = torch.arange(len(self.weights.bias), device=self.weights.bias.device)
        return every.view(-1, self.loss.classes)[list(indices)].flatten()

    def keep(self, indices: Sequence[int]) -> None:
        """Keep these candidates, and drop the others."""
        rows = self.rows(indices)
        self.weights = self.weights.take(rows)
        self.averaged = None if self.averaged is None else self.averaged.take(rows)
        self._set_candidates(
            self.counts, [self.candidates[n] for n in indices], self.schedule.taken
        )

    def warm_start(self, weights: Weights, steps: int, mean: Weights, mean_steps: int) -> None:
        """Continue from ``weights`` after ``steps``, and their ``mean`` after ``mean_steps``."""
        self.weights.load_state_dict(weights.state_dict())
        self.schedule.taken = steps
        if self.averaged is not None:
            self.averaged.load_state_dict(mean.state_dict())
            self.mean_steps = mean_steps

    def progress(self) -> dict[str, Any]:
        """Return a checkpoint, down to what picks the engine and so the rounding."""
        return {
            "candidates": [tuple(candidate) for candidate in self.candidates],
            "weights": self.state_dict(),
            "counts": (
                self.schedule.taken,
                self.mean_steps,
                float(self.scores_needed),
                self.rounds,
            ),
        }

    def restore(self, progress: dict[str, Any]) -> None:
        """Load the ``progress`` of an SVM that was built with the same arguments."""
        if len(progress["candidates"]) < len(self.candidates):
            self.keep([self.candidates.index(candidate) for candidate in progress["candidates"]])
        self.load_state_dict(progress["weights"])
        self.schedule.taken, self.mean_steps, self.scores_needed, self.rounds = progress["counts"]

    def penalty(self) -> Tensor:
        """Return the regulariser λ/2 ‖W‖² (M,) of equation 1."""
        norms = self.result.squared_norms().view(-1, self.loss.classes).sum(1)
        return self.schedule.weight_decay[:, 0] / 2 * norms

    def step(
        self,
        inputs: Inputs,
        labels: Tensor,
        keys: Tensor,
        *,
        engine: Engine | None = None,
        block_size: int | None = None,
    ) -> None:
        """Take an SGD step on each sample in order, or on each minibatch.

        ``keys`` (B,) come from ``sampler.epoch_order``. The engine and the block size change only
        the speed.
        """
        start = 0
        while start < len(labels):
            chosen, size = engine or self.engine(), block_size or self.block_size()
            if chosen is loop and not block_size:  # it has no Gram matrix to keep small
                size = max(_LOOP_VALUES // len(self.weights.bias), size)
            if chosen is small_minibatches:
                size = len(labels)
            if self.batch_size == 1:
                size = self.schedule.longest_block(size)
            taken, cut = self.schedule.taken, slice(start, start + size)
            try:  # a `QuantizedBatch` is one minibatch
                own = inputs[cut] if isinstance(inputs, Tensor) else inputs
                chosen(self, own, labels[cut], keys[cut])
            except RuntimeError:  # after a full GPU, the caller goes on from this count
                self.schedule.taken = taken
                raise
            start += size

    def snapshot(self) -> None:
        """Add the present weights to the mean, standing for the steps since the last snapshot."""
        if self.averaged is not None:
            self.averaged.move_toward(self.weights, self.advance_mean(self.schedule.taken))

    def advance_mean(self, steps: int) -> float:
        """Count a snapshot after so many ``steps``, and return its share of the mean."""
        before, self.mean_steps = self.mean_steps, steps
        return 1 - (before / steps) ** (_AVERAGE_POWER + 1)

    def engine(self) -> Engine:
        """Return the fastest engine for this device, and for the scores that samples now need."""
        if self.batch_size > 1:
            return small_minibatches if self.has_small_batches else minibatch
        if not uses_cpu_kernels(self.weights.bias) or self.loss.compiled is None:
            return iterate
        if distributed.world_size() > 1:  # a score needs every rank
            return sweep
        (rows, dimension), threads = self.weights.matrix.shape, torch.get_num_threads()
        if self.scores_needed * dimension <= _LOOP_PRODUCTS:
            return loop
        by_loop = _LOOP_COST * self.scores_needed / min(threads, len(self.candidates))
        if self.loss.by_class:
            by_loop = _CLASS_LOOP_COST * self.scores_needed / threads
        return loop if by_loop <= (rows + self.block_size()) / threads else sweep

    def block_size(self) -> int:
        """Return B. A longer block makes faster products, but its Gram matrix costs B·D a row."""
        if self.batch_size > 1:
            return self.batch_size
        if not uses_cpu_kernels(self.weights.bias):
            return min(max(BLOCK_SCORES // len(self.weights.bias), 16), DEVICE_BLOCK)
        most = 2 if self.loss.smooth else 5  # a smooth sweep costs B for each score
        return min(max(len(self.weights.bias) // 48, 1), most) * 48
