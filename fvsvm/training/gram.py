"""Gram space: N long vectors, in N coordinates that keep all their inner products.

The coordinates are the rows of L, where L Lᵀ = X Xᵀ. SGD takes the same steps on them as on the
vectors, at N / D of the cost, and W is then a weighted sum of the vectors.
"""

import time

import numpy as np
import torch
from torch import Tensor

from fvsvm.runtime import distributed
from fvsvm.runtime.checkpoints import Checkpoints
from fvsvm.runtime.errors import FvsvmError
from fvsvm.store.dataset import Dataset, Splits
from fvsvm.store.gram import SavedGram, is_worth_keeping
from fvsvm.store.reader import block_slices
from fvsvm.store.vectors import VectorSet
from fvsvm.svm.weights import Weights
from fvsvm.training.solver import retrying
from fvsvm.training.spaces import Linear, Space

_ROUNDINGS = 1e3, 1e4, 1e5, 1e6  # last bits that are added to the diagonal, until L exists
_SLOWDOWN = 1.5  # of the Gram matrix's products, beside those that fit a cache


class GramBasis:
    """The coordinates of a space's vectors, and the way back. All ranks build it together.

    ``saved`` is the matrix of an earlier run, of which only the new rows are then computed.
    """

    def __init__(self, space: Space, checkpoints: Checkpoints, saved: SavedGram | None) -> None:
        self._space, self._saved = space, None
        space.release()  # its vectors are read too seldom to keep on a GPU
        self.is_worth_keeping = is_worth_keeping(space.vectors, space.device)
        if saved and self.is_worth_keeping:
            given = space.vectors, space.centre
            self._saved = distributed.run_on_rank_zero(lambda: saved.extended(*given))
            self._kernel = self._saved.kernel
        else:
            with distributed.failing_together():
                name = f"gram-{distributed.rank()}"
                own = checkpoints.remember(name, lambda: retrying(space, space.gram))
            self._kernel = distributed.all_reduce(own.cpu())
        self._factor = _cholesky(self._kernel)
        self._coordinates = VectorSet.of(self._factor.numpy())

    def embed(self, splits: Splits) -> Splits:
        """Return the splits of a fit with the coordinates in place of their vectors."""

        def embedded(data: Dataset) -> Dataset:
            return data.with_vectors(self._coordinates.take(self._space.rows_of(data.vectors)))

        train, val, refit, _ = splits
        return Splits(embedded(train), val and embedded(val), refit and embedded(refit))

    def expand(self, linear: Linear) -> Linear:
        """Return the W and bias for the vectors as they are, from those for their coordinates."""
        (weight, bias), space = linear, self._space
        sums = torch.linalg.solve_triangular(self._factor, weight.cpu(), upper=False, left=False)

        def summed() -> Weights:
            weights, rows = space.zero_weights(len(bias)), np.arange(len(space.vectors))
            cuts, shares = block_slices(len(rows), space.block.rows), sums.to(bias)
            for cut, block in zip(cuts, space.vectors_of(rows, cuts), strict=True):
                weights.matrix.addmm_(shares[:, cut], block)
            weights.bias.copy_(bias)
            return weights

        return retrying(space, lambda: space.plain(summed()))

    def to_save(self) -> SavedGram:
        """Return the matrix with its vectors' checksums, for an update."""
        return self._saved or SavedGram.of(self._space.vectors, self._space.centre, self._kernel)


def gram_seconds(count: int, dimension: int, device: torch.device) -> float:
    """Estimate the time of the Gram matrix from that of a small product."""
    side = 512 if device.type == "cpu" else 4096
    matrix, times = torch.ones(side, side, device=device), []
    for _ in range(5):
        start = time.perf_counter()
        (matrix @ matrix)[0, 0].item()
        times.append(time.perf_counter() - start)
    return _SLOWDOWN * count**2 * dimension / 2 * min(times) / side**3


def _cholesky(kernel: Tensor) -> Tensor:
    """Return L (N, N). Centred or repeated vectors have a singular matrix, hence the addition."""
    lengths = kernel.diagonal()
    last_bit = torch.finfo(kernel.dtype).eps * lengths.clamp(min=lengths.mean().item() or 1)
    for count in _ROUNDINGS:
        raised = kernel.clone()
        raised.diagonal().add_(last_bit, alpha=count)
        factor, failure = torch.linalg.cholesky_ex(raised, upper=True)
        if not failure:
            return factor.T.contiguous()
    raise FvsvmError("The vectors' inner products overflow: scale them nearer to a length of 1.")
