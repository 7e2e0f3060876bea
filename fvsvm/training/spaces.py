"""Where SGD runs: on the vectors themselves, or on their Gram matrix. The steps are the same.

A space turns rows of a dataset into the inputs of ``svm.weights``, and those weights back into a
plain W. With several ranks, it holds this rank's share of the columns.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from functools import cached_property
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from fvsvm.runtime import distributed
from fvsvm.runtime.compute import to_device, uses_cpu_kernels
from fvsvm.runtime.devices import BlockSize, free_memory, gpu_total_memory
from fvsvm.runtime.machine import total_memory
from fvsvm.store.dataset import Dataset
from fvsvm.store.gram import SavedGram
from fvsvm.store.reader import Reader, block_slices, disk_order
from fvsvm.store.vectors import VectorSet
from fvsvm.svm.config import DEVICE_BLOCK
from fvsvm.svm.weights import DenseWeights, GramWeights, ShardedWeights, Weights
from fvsvm.training.preconditioner import Preconditioner, WithinClassScatter

_HELD_BYTES = 8 << 20  # of centred vectors, which are kept so that no pass decodes them
_HELD_SHARE = 32  # of the memory, for each copy of preconditioned vectors
_READ_VALUES = 1 << 22  # decoded at a time, unless one block of SGD needs more
_LEAST_ROWS = 8  # of a block on a GPU that is full
_GRAM_SHARE, _SEARCH_SHARE = 4, 8  # each takes at most this part of the machine's memory
_GPU_SEARCH_SHARE = 2
_CROWDED = 1.2  # a GPU counts as no larger than so many times its free memory

Linear = tuple[Tensor, Tensor]  # W (C, D) and the bias (C,), for the vectors as they are


def gram_fits(count: int, dimension: int, itemsize: int, device: torch.device) -> bool:
    """Return whether the Gram matrix of ``count`` vectors is small enough to be of use."""
    memory = total_memory()  # the matrix passes through it into a checkpoint
    if device.type == "cuda":
        memory = min(memory, _gpu_memory(device))
    return count**2 * itemsize <= memory // _GRAM_SHARE and count < 2 * dimension


def search_bytes(device: torch.device) -> int:
    """Return the memory that the weights of one round of a search may take on a device."""
    if device.type == "cuda":
        return _gpu_memory(device) // _GPU_SEARCH_SHARE
    return total_memory() // _SEARCH_SHARE


def held_bytes(stored: float) -> float:
    """Return the most that a preconditioned copy may take. Compressed vectors are not widened."""
    return max(min(stored, total_memory() // _HELD_SHARE), _HELD_BYTES)


def _gpu_memory(device: torch.device) -> int:
    """Return all of a GPU's memory, so that runs repeat, unless other programs hold much of it."""
    return min(gpu_total_memory(device), int(_CROWDED * free_memory(device)))


class Space(ABC):
    """The form in which SGD sees the vectors, less their ``centre`` (D,) if there is one.

    ``vectors`` are all those of a fit, and its datasets are subsets of them.
    """

    preconditioner: Preconditioner | None = None

    def __init__(
        self,
        vectors: VectorSet,
        dtype: torch.dtype,
        device: torch.device,
        centre: Tensor | None = None,
    ) -> None:
        self.vectors, self.dtype, self.device = vectors, dtype, device
        self.centre = None if centre is None else centre.to(device, dtype)
        self.columns = distributed.shard(vectors.dimension, vectors.group)
        self.block = BlockSize(self.rows_at_a_time(), _LEAST_ROWS)
        self._rows: WeakKeyDictionary[VectorSet, np.ndarray] = WeakKeyDictionary()

    def for_training(self, train: Dataset) -> "Space":
        """Return the space for SGD on ``train``, whose ``fold`` brings weights back here."""
        return self

    def fold(self, weights: Weights) -> Weights:
        """Fold the preconditioner, if there is one, into the weights in place."""
        return weights

    def unfold(self, weights: Weights) -> Weights:
        """Undo ``fold``."""
        return weights

    def plain(self, weights: Weights) -> Linear:
        """Return the W (C, D) and the bias (C,) that give the same scores on the plain vectors."""
        vectors, bias = self.vectors, weights.bias
        matrix = distributed.gather_columns(self._matrix(weights), vectors.dimension, vectors.group)
        return matrix, bias if self.centre is None else bias - matrix @ self.centre

    def rows_of(self, vectors: VectorSet) -> np.ndarray:
        """Return the places of these vectors among all those of the fit."""
        if vectors not in self._rows:
            self._rows[vectors] = self.vectors.find(vectors)
        return self._rows[vectors]

    def scores(self, weights: Weights, data: Dataset) -> Iterator[tuple[slice, Tensor]]:
        """Yield rows of the data with their scores (B, M, C), in blocks that fit a CPU's cache."""
        most = 1 << (19 if uses_cpu_kernels(self.device) else 25)
        cuts = block_slices(len(data), min(self.block.rows, max(most // len(weights.bias), 128)))
        for cut, inputs in zip(cuts, self.inputs(self.rows_of(data.vectors), cuts), strict=True):
            yield cut, weights(inputs).contiguous().unflatten(1, (-1, data.labels.classes))

    def shrink(self) -> bool:
        """Put less on the GPU from now on. Return False if that is not possible."""
        return self.block.halve()

    def search_bytes(self) -> int:
        """Return the memory that the weights of one round of a search may take, on all ranks."""
        least = min(distributed.all_gather(search_bytes(self.device)))
        is_pooled = self.device.type == "cuda" and not isinstance(self, GramSpace)
        return least * distributed.world_size() if is_pooled else least

    def disk_order(self, rows: np.ndarray, classes: int, seed: Sequence[int]) -> np.ndarray | None:
        """Return a reordering of an epoch's rows that reads a large store in long runs, or None."""
        return disk_order(self.vectors, rows, classes, seed)

    def release(self) -> None:  # noqa: B027
        """Stop keeping codes on the device."""

    @abstractmethod
    def zero_weights(self, rows: int) -> Weights:
        """Return so many rows of W, and their bias, all zero."""

    @abstractmethod
    def row_bytes(self) -> int:
        """Return the memory that a row of W takes, on all ranks together."""

    @abstractmethod
    def inputs(self, rows: np.ndarray, cuts: Sequence[slice]) -> Iterator[Tensor]:
        """Yield what the weights take as input, for each cut of these ``rows``."""

    @abstractmethod
    def rows_at_a_time(self) -> int:
        """Return the usual number of rows in one read."""

    @abstractmethod
    def _matrix(self, weights: Weights) -> Tensor:
        """Return this rank's columns of W."""


class DenseSpace(Space):
    """W is a matrix, and a step reads the vectors, decoded a block at a time."""

    _spare = 0  # bytes, for the copies of W that a fit makes later
    _keeps = True  # whether a GPU may hold all the codes
    _reader: Reader | None = None

    def release(self) -> None:
        self._keeps, self._reader = False, None

    def shrink(self) -> bool:
        """Take the codes off the GPU first: streaming them costs less than short blocks do."""
        had_codes = self._keeps and (self._reader is None or self._reader.keeps_codes)
        self._keeps, self._reader = False, None
        return had_codes or super().shrink()

    def zero_weights(self, rows: int) -> DenseWeights:
        self._spare = 2 * rows * self.row_bytes() // distributed.world_size()
        if self._reader and self._reader.keeps_codes and free_memory(self.device) < 2 * self._spare:
            self._reader = None  # the next one sees whether the codes still fit
        kind = DenseWeights if distributed.world_size() == 1 else ShardedWeights
        return kind(rows, self.columns.stop - self.columns.start, self.dtype, self.device)

    def place(self, linear: Linear) -> DenseWeights:
        """Return the weights that score as this W and bias do: the inverse of ``plain``."""
        (weight, bias), placed = linear, self.zero_weights(len(linear[1]))
        placed.matrix.copy_(weight[:, self.columns])
        placed.bias.copy_(bias if self.centre is None else bias + weight @ self.centre.to(weight))
        return placed

    def row_bytes(self) -> int:
        return self.vectors.dimension * self.dtype.itemsize

    def inputs(self, rows: np.ndarray, cuts: Sequence[slice]) -> Iterator[Tensor]:
        if (held := self._held) is None:
            return self._read(rows, cuts)
        return (torch.from_numpy(held.take(rows[cut], 0)) for cut in cuts)

    @cached_property
    def _held(self) -> np.ndarray | None:
        """All the vectors as SGD sees them, if they are few enough to keep."""
        count = len(self.vectors)
        if not uses_cpu_kernels(self.device) or count * self.row_bytes() > self._room():
            return None
        held = torch.empty(count, self.columns.stop - self.columns.start, dtype=self.dtype)
        cuts = block_slices(count, min(self.rows_at_a_time(), 1024))
        for cut, block in zip(cuts, self._read(np.arange(count), cuts), strict=True):
            held[cut] = block
        return held.numpy()

    def gram(self) -> Tensor:
        """Return the Gram matrix (N, N) of this rank's columns."""
        given = self.dtype, self.device, self.centre, self.columns
        # A slab has every row, so it must narrow faster than a block shortens.
        return self.vectors.gram(*given, share=self.block.share**2)

    def _room(self) -> float:
        """Return the bytes that ``_held`` may take."""
        return _HELD_BYTES

    def _read(self, rows: np.ndarray, cuts: Sequence[slice]) -> Iterator[Tensor]:
        centre = self.centre
        if centre is None:
            centre = torch.zeros(self.vectors.dimension, dtype=self.dtype, device=self.device)
        self._reader = self._reader or Reader(
            self.vectors,
            self.device,
            self.columns,
            keep=self._keeps,
            spare=self._spare,
            share=self.block.share,
        )
        return self._reader.centred(rows, cuts, centre[self.columns])

    def rows_at_a_time(self) -> int:
        least = 64 if uses_cpu_kernels(self.device) else DEVICE_BLOCK
        return min(max(_READ_VALUES // self.vectors.dimension, least), 4096)

    def _matrix(self, weights: Weights) -> Tensor:
        assert isinstance(weights, DenseWeights)
        return weights.matrix


class PreconditionedSpace(DenseSpace):
    """The vectors of a ``plain`` space, under a preconditioner."""

    def __init__(self, plain: DenseSpace, preconditioner: Preconditioner) -> None:
        super().__init__(plain.vectors, plain.dtype, plain.device, plain.centre)
        self._plain, self.preconditioner, self.block = plain, preconditioner, plain.block
        like = torch.empty(0, dtype=self.dtype, device=self.device)
        self._own = preconditioner.part(self.columns, like)

    def zero_weights(self, rows: int) -> DenseWeights:
        return self._plain.zero_weights(rows)

    def fold(self, weights: Weights) -> Weights:
        self._own.fold_(self._matrix(weights))
        return weights

    def unfold(self, weights: Weights) -> Weights:
        self._own.unfold_(self._matrix(weights))
        return weights

    def shrink(self) -> bool:
        return self._plain.shrink()

    def _room(self) -> float:
        return distributed.broadcast(held_bytes(self.vectors.nbytes))

    def _read(self, rows: np.ndarray, cuts: Sequence[slice]) -> Iterator[Tensor]:
        return map(self._own.apply_, self._plain._read(rows, cuts))


class PreconditioningSpace(DenseSpace):
    """A dense space that gives each training set a ``PreconditionedSpace`` of its own.

    So no preconditioner has seen the samples that validate it.
    """

    def __init__(self, plain: DenseSpace, kind: str, variances: Tensor) -> None:
        super().__init__(plain.vectors, plain.dtype, plain.device, plain.centre)
        self._kind, self._variances = kind, variances
        self._spaces: dict[Dataset, PreconditionedSpace] = {}

    def for_training(self, train: Dataset) -> PreconditionedSpace:
        if train not in self._spaces:
            # Those of other folds are still in use. Those of a smaller set are not.
            self._spaces = {k: v for k, v in self._spaces.items() if len(k) > 0.9 * len(train)}
            kind, variances = self._kind, self._variances
            found = distributed.run_on_rank_zero(
                lambda: WithinClassScatter.of(train).preconditioner(kind, variances)
            )
            self._spaces[train] = PreconditionedSpace(self, found)
        return self._spaces[train]

    def release(self) -> None:
        super().release()
        self._spaces = {}


class GramSpace(Space):
    """W is a sum of the vectors, and a step needs only their Gram matrix ``kernel`` (N, N)."""

    def __init__(self, dense: DenseSpace, kernel: Tensor, saved: SavedGram | None = None) -> None:
        super().__init__(dense.vectors, dense.dtype, dense.device, dense.centre)
        self._dense, self._kernel, self._saved = dense, kernel, saved

    def to_save(self) -> SavedGram:
        """Return the matrix with its vectors' checksums, for an update."""
        return self._saved or SavedGram.of(self.vectors, self.centre, self._kernel)

    def shrink(self) -> bool:
        return self._dense.shrink() | super().shrink()

    def release(self) -> None:
        self._dense.release()

    def zero_weights(self, rows: int) -> Weights:
        return GramWeights(rows, self._kernel)

    def row_bytes(self) -> int:
        return 2 * len(self.vectors) * self.dtype.itemsize

    def inputs(self, rows: np.ndarray, cuts: Sequence[slice]) -> Iterator[Tensor]:
        return (to_device(torch.from_numpy(rows[cut]), self.device) for cut in cuts)

    def rows_at_a_time(self) -> int:
        return 4096

    def _matrix(self, weights: Weights) -> Tensor:
        assert isinstance(weights, GramWeights)
        dense, coefficients = self._dense, weights.coefficients
        used = coefficients.any(0).nonzero()[:, 0]
        matrix = coefficients.new_zeros(len(coefficients), self.columns.stop - self.columns.start)
        cuts = block_slices(len(used), dense.block.rows)
        for cut, block in zip(cuts, dense._read(used.numpy(force=True), cuts), strict=True):
            matrix.addmm_(coefficients[:, used[cut]], block)
        return matrix
