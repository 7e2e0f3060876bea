"""Where SGD runs: on the vectors themselves, or on their Gram matrix. The steps are the same.

With several ranks, a space also holds this rank's share of the columns.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from fvsvm import _ranks
from fvsvm._checkpoints import NO_CHECKPOINTS, Checkpoints
from fvsvm._compute import send, uses_cpu_kernels
from fvsvm.store._dataset import Dataset
from fvsvm.store._reader import Reader, cuts_of, disk_order
from fvsvm.store._vector_set import VectorSet
from fvsvm.svm._settings import DEVICE_BLOCK
from fvsvm.svm._weights import DenseWeights, GramWeights, ShardedWeights, Weights

_READ_VALUES = 1 << 22  # decoded at a time, unless one block of SGD needs more

T = TypeVar("T")


def measured_once(measure: Callable[[], T]) -> T:
    """Ranks on unlike machines may round differently, and yet must take the same decisions."""
    return _ranks.leader_does(measure)


class Space(ABC):
    """SGD sees the vectors less their ``centre`` (D,), if there is one.

    ``vectors`` are all those of a fit, and its datasets are subsets of them.
    """

    def __init__(
        self,
        vectors: VectorSet,
        dtype: torch.dtype,
        device: torch.device,
        centre: Tensor | None = None,
        checkpoints: Checkpoints = NO_CHECKPOINTS,
    ) -> None:
        self.vectors, self.dtype, self.device = vectors, dtype, device
        self._checkpoints = checkpoints
        self.centre = None if centre is None else centre.to(device, dtype)
        self.columns = _ranks.share(vectors.dimension, vectors.group)

    def plain(self, weights: Weights) -> tuple[Tensor, Tensor]:
        """W (C, D) and the bias (C,) that give the same scores on the vectors as they are."""
        vectors, bias = self.vectors, weights.bias
        matrix = _ranks.join_columns(self._matrix(weights), vectors.dimension, vectors.group)
        return matrix, bias if self.centre is None else bias - matrix @ self.centre

    def inputs(self, vectors: VectorSet, cuts: Sequence[slice]) -> Iterator[Tensor]:
        """What stands for each cut of ``vectors`` in this space."""
        return self._inputs(self.vectors.find(vectors), cuts)

    def scores(self, weights: Weights, data: Dataset) -> Iterator[tuple[slice, Tensor]]:
        """Rows of the data and their scores (B, M, C), in blocks that stay in a CPU's cache."""
        most = 1 << (19 if uses_cpu_kernels(self.device) else 25)
        cuts = cuts_of(len(data), min(self.rows_at_a_time(), max(most // len(weights.bias), 128)))
        for cut, inputs in zip(cuts, self.inputs(data.vectors, cuts), strict=True):
            yield cut, weights(inputs).contiguous().unflatten(1, (-1, data.labels.classes))

    def disk_order(
        self, shuffled: VectorSet, classes: int, seed: Sequence[int]
    ) -> np.ndarray | None:
        return disk_order(self.vectors, self.vectors.find(shuffled), classes, seed)

    def release(self) -> None:  # noqa: B027
        """Stop keeping codes on the device."""

    @abstractmethod
    def zero_weights(self, rows: int) -> Weights: ...

    @abstractmethod
    def row_bytes(self) -> int:
        """The memory that a row of W takes, on all ranks together."""

    @abstractmethod
    def _inputs(self, rows: np.ndarray, cuts: Sequence[slice]) -> Iterator[Tensor]: ...

    @abstractmethod
    def rows_at_a_time(self) -> int: ...

    @abstractmethod
    def _matrix(self, weights: Weights) -> Tensor:
        """This rank's columns of W."""


class DenseSpace(Space):
    _spare = 0  # bytes, for the copies of W that a fit makes later

    @cached_property
    def _reader(self) -> Reader:
        return Reader(self.vectors, self.device, self.columns, keep=True, spare=self._spare)

    def release(self) -> None:
        self._reader = Reader(self.vectors, self.device, self.columns)

    def zero_weights(self, rows: int) -> DenseWeights:
        self._spare = 2 * rows * self.row_bytes() // _ranks.count()
        kind = DenseWeights if _ranks.count() == 1 else ShardedWeights
        return kind(rows, self.columns.stop - self.columns.start, self.dtype, self.device)

    def row_bytes(self) -> int:
        return self.vectors.dimension * self.dtype.itemsize

    def _inputs(self, rows: np.ndarray, cuts: Sequence[slice]) -> Iterator[Tensor]:
        centre = self.centre
        if centre is None:
            centre = torch.zeros(self.vectors.dimension, dtype=self.dtype, device=self.device)
        return self._reader.centred(rows, cuts, centre[self.columns])

    def rows_at_a_time(self) -> int:
        least = 64 if uses_cpu_kernels(self.device) else DEVICE_BLOCK
        return min(max(_READ_VALUES // self.vectors.dimension, least), 4096)

    def _matrix(self, weights: Weights) -> Tensor:
        assert isinstance(weights, DenseWeights)
        return weights.matrix


class GramSpace(Space):
    @cached_property
    def _kernel(self) -> Tensor:
        with _ranks.together():
            own = self._checkpoints.remember(
                f"gram-{_ranks.rank()}",
                lambda: self.vectors.gram(self.dtype, self.device, self.centre, self.columns),
            )
        return _ranks.add_up(own.to(self.device))

    def zero_weights(self, rows: int) -> Weights:
        return GramWeights(rows, self._kernel)

    def row_bytes(self) -> int:
        return 2 * len(self.vectors) * self.dtype.itemsize

    def _inputs(self, rows: np.ndarray, cuts: Sequence[slice]) -> Iterator[Tensor]:
        return (send(torch.from_numpy(rows[cut]), self.device) for cut in cuts)

    def rows_at_a_time(self) -> int:
        return 4096

    def _matrix(self, weights: Weights) -> Tensor:
        assert isinstance(weights, GramWeights)
        dense = DenseSpace(self.vectors, self.dtype, self.device, self.centre)
        coefficients = weights.coefficients
        matrix = coefficients.new_zeros(len(coefficients), self.columns.stop - self.columns.start)
        used = coefficients.any(0).nonzero()[:, 0]
        cuts = cuts_of(len(used), dense.rows_at_a_time())
        for cut, block in zip(cuts, dense._inputs(used.numpy(force=True), cuts), strict=True):
            matrix.addmm_(coefficients[:, used[cut]], block)
        return matrix
