"""The torch module that joins a loss, a schedule and weights, and takes SGD steps."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from fvsvm.runtime.compute import uses_cpu_kernels
from fvsvm.svm.config import DEVICE_BLOCK, DEVICE_SCORES, Candidate
from fvsvm.svm.engines import FIRST_GUESS, Engine, iterate, loop, minibatch, sweep, tiles
from fvsvm.svm.losses import ClassCounts, Loss
from fvsvm.svm.schedule import Schedule
from fvsvm.svm.weights import DenseWeights, ShardedWeights, Weights

_LOOP_COST = 20  # a score from the one-sample loop takes as long as this many from a product,
_CLASS_LOOP_COST = 4  # or this many if it goes class by class,
_LOOP_PRODUCTS = 50_000  # but it wins anyway when a sample needs this few multiplications
_TILED_DIMENSION, _TILED_VALUES = 4096, 1 << 19  # of a W that is small enough for `tiles`
# For such a W, in multiplications of a product:
_CACHED_LOOP_COST = 6  # of one in the loop
_SCORE_COSTS = 500, 300  # of judging a score, in the loop and in `tiles`
_TILED_CALLS = 50_000  # of a sample's share in the Gram matrix and the calls of `tiles`
_LOOP_VALUES = 1 << 22  # of P, in one block of that loop
AVERAGE_POWER = 3  # a snapshot counts about as the steps before it to this power


class LinearSvm(nn.Module):
    """M candidate classifiers of C classes each, trained together.

    With ``average``, the result is a mean over the snapshots of the weights.
    """

    def __init__(
        self,
        loss: type[Loss],
        task: ClassCounts,
        candidates: Sequence[Candidate],
        weights: Weights,
        *,
        batch_size: int = 1,
        bias_feature: float = 0.0,
        average: bool = False,
    ) -> None:
        super().__init__()
        self.weights, self.batch_size, self.bias_gain = weights, batch_size, bias_feature**2
        self.averaged = weights.take(slice(None)) if average else None
        self._kind = loss
        self.mean_steps = 0  # that were taken at the last snapshot
        self.rounds = FIRST_GUESS  # that a block is likely to take to settle
        self._assign(task, candidates, taken=0)

    def _assign(self, task: ClassCounts, candidates: Sequence[Candidate], taken: int) -> None:
        self.task, self.candidates, device = task, list(candidates), self.weights.bias.device
        self.loss = self._kind(task, candidates)
        self.schedule = Schedule(candidates, self.loss.decay_share, self.loss.classes).to(device)
        self.schedule.taken = taken
        self.loss.to(device)
        # The scores that a sample of the last block asked for.
        self.touched: float = len(candidates) * self.loss.scores_per_sample

    @property
    def result(self) -> Weights:
        return self.weights if self.averaged is None else self.averaged

    def rows(self, numbers: Sequence[int]) -> Tensor:
        """The rows of W that belong to some candidates."""
        every = torch.arange(len(self.weights.bias), device=self.weights.bias.device)
        return every.view(-1, self.loss.classes)[list(numbers)].flatten()

    def keep(self, numbers: Sequence[int]) -> None:
        """Drop all other candidates."""
        rows = self.rows(numbers)
        self.weights = self.weights.take(rows)
        self.averaged = None if self.averaged is None else self.averaged.take(rows)
        self._assign(self.task, [self.candidates[n] for n in numbers], self.schedule.taken)

    def warm_start(self, weights: Weights, steps: int, mean: Weights, mean_steps: int) -> None:
        """Go on from copies of ``weights`` after ``steps``, and of their ``mean`` after its own."""
        self.weights.load_state_dict(weights.state_dict())
        self.schedule.taken = steps
        if self.averaged is not None:
            self.averaged.load_state_dict(mean.state_dict())
            self.mean_steps = mean_steps

    def progress(self) -> dict[str, Any]:
        """All that later steps depend on, down to what picks the engine and so the rounding."""
        return {
            "candidates": [tuple(candidate) for candidate in self.candidates],
            "weights": self.state_dict(),
            "counts": (self.schedule.taken, self.mean_steps, float(self.touched), self.rounds),
        }

    def restore(self, progress: dict[str, Any]) -> None:
        """Go on from the ``progress`` of one that began as this one does."""
        if len(progress["candidates"]) < len(self.candidates):
            self.keep([self.candidates.index(candidate) for candidate in progress["candidates"]])
        self.load_state_dict(progress["weights"])
        self.schedule.taken, self.mean_steps, self.touched, self.rounds = progress["counts"]

    def forward(self, inputs: Tensor) -> Tensor:
        """Scores (B, M, C)."""
        return self.result(inputs).unflatten(1, (-1, self.loss.classes))

    def penalty(self) -> Tensor:
        """λ/2 Ω(W) of equation 1 (M,)."""
        norms = self.result.squared_norms().view(-1, self.loss.classes).sum(1)
        return self.schedule.weight_decay[:, 0] / 2 * norms

    def step(
        self,
        inputs: Tensor,
        labels: Tensor,
        keys: Tensor,
        *,
        engine: Engine | None = None,
        block_size: int | None = None,
    ) -> None:
        """Train on samples in their order. The engine and block size change only the speed."""
        start = 0
        while start < len(labels):
            chosen, size = engine or self.engine(), block_size or self.block_size()
            if chosen in (loop, tiles) and not block_size:  # they have no Gram matrix to keep small
                size = max(_LOOP_VALUES // len(self.weights.bias), size)
            if self.batch_size == 1:
                size = self.schedule.longest_block(size)
            taken = self.schedule.taken
            try:
                chosen(self, *(each[start : start + size] for each in (inputs, labels, keys)))
            except RuntimeError:  # after a full GPU, the caller goes on from this count
                self.schedule.taken = taken
                raise
            start += size

    def snapshot(self) -> None:
        """Let the present weights stand, in the mean, for the steps since the last snapshot."""
        if self.averaged is not None:
            before, self.mean_steps = self.mean_steps, self.schedule.taken
            share = 1 - (before / self.mean_steps) ** (AVERAGE_POWER + 1)
            self.averaged.move_toward(self.weights, share)

    def engine(self) -> Engine:
        """The fastest engine for this device, and for the classes that samples now touch."""
        if self.batch_size > 1:
            return minibatch
        if not uses_cpu_kernels(self.weights.bias) or self.loss.compiled is None:
            return iterate
        if isinstance(self.weights, ShardedWeights):  # a score needs every rank
            return sweep
        if not isinstance(self.weights, DenseWeights):
            return sweep if self.loss.smooth else loop
        rows, dimension = self.weights.matrix.shape
        threads = torch.get_num_threads()
        if dimension <= _TILED_DIMENSION and rows * dimension * min(threads, 2) <= _TILED_VALUES:
            by_loop = self.touched * (_CACHED_LOOP_COST * dimension + _SCORE_COSTS[0])
            calls = _TILED_CALLS * (len(self.candidates) if self.loss.smooth else 1)
            return loop if by_loop <= rows * (dimension + _SCORE_COSTS[1]) + calls else tiles
        if self.loss.smooth:
            return sweep
        by_loop = _LOOP_COST * self.touched / min(threads, len(self.candidates))
        if self.loss.by_class:
            by_loop = _CLASS_LOOP_COST * self.touched / threads
        by_sweep = (rows + self.block_size()) / threads
        return loop if by_loop <= by_sweep or self.touched * dimension <= _LOOP_PRODUCTS else sweep

    def block_size(self) -> int:
        """A longer block makes better matrix products, but its Gram matrix costs B·D a sample."""
        if self.batch_size > 1:
            return self.batch_size
        if not uses_cpu_kernels(self.weights.bias):
            return min(max(DEVICE_SCORES // len(self.weights.bias), 16), DEVICE_BLOCK)
        most = 2 if self.loss.smooth else 5  # its sweep costs B for each score
        return min(max(len(self.weights.bias) // 48, 1), most) * 48
