"""The vectors as SGD sees them: centred, perhaps preconditioned, and in blocks.

A space turns rows of a dataset into the inputs of ``svm.weights``, and those weights back into a
plain W. With several ranks, it holds this rank's share of the columns.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import islice
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from fvsvm.runtime import distributed
from fvsvm.runtime.compute import uses_cpu_kernels
from fvsvm.runtime.devices import BlockSize, free_memory
from fvsvm.runtime.machine import total_memory
from fvsvm.store.codecs.pq import ProductCodec
from fvsvm.store.dataset import Dataset, sample_rows
from fvsvm.store.reader import Reader, block_slices
from fvsvm.store.vectors import VectorSet
from fvsvm.svm.batches import CodeBatch, Codebook, IntegerBatch, has_kernels
from fvsvm.svm.config import DEVICE_BLOCK
from fvsvm.svm.weights import Inputs, Weights
from fvsvm.training.preconditioner import Preconditioner, Spectrum, WithinClassScatter

_HELD_BYTES = 8 << 20  # of centred vectors, which are kept so that no pass decodes them
_HELD_SHARE = 32  # of the memory, for each copy of preconditioned vectors
_READ_VALUES = 1 << 22  # decoded at a time, unless one block of SGD needs more
_PIECE_VALUES = 1 << 20  # that stay in a thread's cache between their reading and their rounding
_LEAST_ROWS = 8  # of a block on a GPU that is full
_SCORED_ROWS = 1024  # in a block that the kernels score
_KERNEL_VALUES = 1 << 14  # in W, under which torch's few calls beat the kernels' many
_FEW_ROWS = 256

Linear = tuple[Tensor, Tensor]  # W (C, D) and the bias (C,), for the vectors as they are


def held_bytes(stored: float) -> float:
    """Return the most that a preconditioned copy may take. Compressed vectors are not widened."""
    if stored <= _HELD_BYTES:
        return _HELD_BYTES
    return max(min(stored, total_memory() // _HELD_SHARE), _HELD_BYTES)


class Space:
    """All the ``vectors`` of a fit, less their ``centre`` (D,) if there is one.

    Under a ``kind`` of preconditioner, each training set gets a space of its own from
    ``for_training``, so that no preconditioner has seen the samples that validate it. The
    ``variances`` (D,) of the columns are for that.
    """

    preconditioner: Preconditioner | None = None
    _spare = 0  # bytes, for the copies of W that a fit makes later
    _keeps = True  # whether a GPU may hold all the codes
    _reader: Reader | None = None

    def __init__(
        self,
        vectors: VectorSet,
        dtype: torch.dtype,
        device: torch.device,
        centre: Tensor | None = None,
        kind: str = "none",
        variances: Tensor | None = None,
    ) -> None:
        self.vectors, self.dtype, self.device = vectors, dtype, device
        self.centre = None if centre is None else centre.to(device, dtype)
        self.columns = distributed.shard(vectors.dimension, vectors.group)
        self.block = BlockSize(self.rows_at_a_time(), _LEAST_ROWS)
        self._kind, self._variances = kind, variances
        self._rows: WeakKeyDictionary[VectorSet, np.ndarray] = WeakKeyDictionary()
        self._spectra: dict[Dataset, Spectrum] = {}
        self._spaces: dict[Dataset, Space] = {}

    @property
    def base(self) -> "Space":
        """The space without a preconditioner, into which ``fold`` brings weights."""
        return self

    def spectrum_of(self, train: Dataset) -> Spectrum:
        """Return how a training set spreads about the means of its classes."""
        if train not in self._spectra:
            given = "whiten" if self._kind == "none" else self._kind, self._variances
            self._spectra[train] = distributed.run_on_rank_zero(
                lambda: WithinClassScatter.of(train).spectrum(*given)
            )
        return self._spectra[train]

    def for_training(self, train: Dataset) -> "Space":
        """Return the space for SGD on ``train``."""
        if self._kind != "none" and train not in self._spaces:
            # Those of other folds are still in use. Those of a smaller set are not.
            self._spaces = {k: v for k, v in self._spaces.items() if len(k) > 0.9 * len(train)}
            whitening = self.spectrum_of(train).preconditioner()
            self._spaces[train] = PreconditionedSpace(self, whitening)
        return self._spaces.get(train, self)

    def fold(self, weights: Weights) -> Weights:
        """Fold the preconditioner, if there is one, into the weights in place."""
        return weights

    def unfold(self, weights: Weights) -> Weights:
        """Undo ``fold``."""
        return weights

    def zero_weights(self, rows: int) -> Weights:
        """Return so many rows of W, and their bias, all zero."""
        width = self.columns.stop - self.columns.start
        self._spare = 2 * rows * width * self.dtype.itemsize
        if self._reader and self._reader.keeps_codes and free_memory(self.device) < 2 * self._spare:
            self._reader = None  # the next one sees whether the codes still fit
        return Weights(rows, width, self.dtype, self.device)

    def plain(self, weights: Weights) -> Linear:
        """Return the W (C, D) and the bias (C,) that give the same scores on the plain vectors."""
        vectors, bias = self.vectors, weights.bias
        matrix = distributed.gather_columns(weights.matrix, vectors.dimension, vectors.group)
        return matrix, bias if self.centre is None else bias - matrix @ self.centre

    def place(self, linear: Linear) -> Weights:
        """Return the weights that score as this W and bias do: the inverse of ``plain``."""
        (weight, bias), placed = linear, self.zero_weights(len(linear[1]))
        placed.matrix.copy_(weight[:, self.columns])
        placed.bias.copy_(bias if self.centre is None else bias + weight @ self.centre.to(weight))
        return placed

    def rows_of(self, vectors: VectorSet) -> np.ndarray:
        """Return the places of these vectors among all those of the fit."""
        if vectors not in self._rows:
            self._rows[vectors] = self.vectors.find(vectors)
        return self._rows[vectors]

    def vectors_of(self, rows: np.ndarray, cuts: Sequence[slice]) -> Iterator[Tensor]:
        """Yield the vectors (B, D) for each cut of these ``rows``. Each may overwrite the last."""
        if (held := self._held) is None:
            return self._read(rows, cuts)
        return (torch.from_numpy(held.take(rows[cut], 0)) for cut in cuts)

    def batches_of(self, rows: np.ndarray, cuts: Sequence[slice], classes: int) -> Iterator[Inputs]:
        """Like ``vectors_of``, but in the quickest form for a W of so many ``classes``.

        On a CPU that is the codes themselves, or else 16-bit integers.
        """
        if not self._rounds(classes):
            yield from self.vectors_of(rows, cuts)
        elif book := self._codebook(rows):
            for (codes,) in self._open().codes(rows, cuts):
                yield CodeBatch(codes.codes, book)
        else:
            size = max(_PIECE_VALUES // self.vectors.dimension, 1) * torch.get_num_threads()
            spans = [range(len(rows))[cut] for cut in cuts]
            pieces = [slice(n, min(n + size, span.stop)) for span in spans for n in span[::size]]
            blocks, width = self.vectors_of(rows, pieces), self.columns.stop - self.columns.start
            batch = IntegerBatch(max(map(len, spans), default=0), width)
            for span in spans:
                yield batch.fill(islice(blocks, len(span[::size])))

    def scores(
        self, weights: Weights, data: Dataset, *, rounded: bool = False
    ) -> Iterator[tuple[slice, Tensor]]:
        """Yield rows of the data with their scores (B, M, C). Only codes need be ``rounded``."""
        rows, classes = self.rows_of(data.vectors), data.labels.classes
        rounded = self._rounds(classes) and (rounded or bool(self._codebook(rows)))
        most = 1 << (21 if uses_cpu_kernels(self.device) else 25)
        size = min(
            _SCORED_ROWS if rounded else self.block.rows, max(most // len(weights.bias), 128)
        )
        cuts = block_slices(len(data), size)
        blocks = self.batches_of(rows, cuts, classes) if rounded else self.vectors_of(rows, cuts)
        for cut, inputs in zip(cuts, blocks, strict=True):
            yield cut, weights(inputs).unflatten(1, (-1, classes))

    def products(self, data: Dataset) -> Tensor:
        """Return the inner products (n, n) of a few of the vectors, on the CPU and in float64."""
        rows = self.rows_of(data.vectors)[sample_rows(len(data), _FEW_ROWS)]
        blocks = self._read(rows, block_slices(len(rows), self.block.rows))
        x = torch.cat([block.to("cpu", copy=True) for block in blocks])
        return distributed.all_reduce(x @ x.T).double()

    def gram(self) -> Tensor:
        """Return the Gram matrix (N, N) of this rank's columns."""
        given = self.dtype, self.device, self.centre, self.columns
        # A slab has every row, so it must narrow faster than a block shortens.
        return self.vectors.gram(*given, share=self.block.share**2)

    def rows_at_a_time(self) -> int:
        """Return the usual number of rows in one read."""
        least = 64 if uses_cpu_kernels(self.device) else DEVICE_BLOCK
        return min(max(_READ_VALUES // self.vectors.dimension, least), 4096)

    def shrink(self) -> bool:
        """Put less on the GPU from now on, the codes first. Return False if that is impossible."""
        had_codes = self._keeps and (self._reader is None or self._reader.keeps_codes)
        self._keeps, self._reader = False, None
        return had_codes or self.block.halve()

    def release(self) -> None:
        """Stop keeping codes on the device, and copies of them here."""
        self._keeps, self._reader, self._spectra, self._spaces = False, None, {}, {}
        vars(self).pop("_codebooks", None)

    def _rounds(self, classes: int) -> bool:
        """Return whether the kernels for minibatches serve a W of so many classes."""
        width = self.vectors.dimension // distributed.world_size()
        is_large = width * classes >= _KERNEL_VALUES and width >= self.vectors.group
        return is_large and has_kernels(self.device, self.dtype)

    def _codebook(self, rows: np.ndarray) -> Codebook | None:
        """Return the codebook of these rows, if they share a product quantizer that has one."""
        codec = self.vectors.codec_of(rows)
        if self.preconditioner or not isinstance(codec, ProductCodec):
            return None
        if codec not in self._codebooks:
            parts = slice(self.columns.start // codec.group, self.columns.stop // codec.group)
            self._codebooks[codec] = Codebook.of(codec.centroids[parts], self._own_centre())
        return self._codebooks[codec]

    @cached_property
    def _codebooks(self) -> dict[ProductCodec, Codebook | None]:
        return {}

    @cached_property
    def _held(self) -> np.ndarray | None:
        """All the vectors as SGD sees them, if they are few enough to keep."""
        count = len(self.vectors)
        size = count * self.vectors.dimension * self.dtype.itemsize
        if not uses_cpu_kernels(self.device) or size > self._room():
            return None
        held = torch.empty(count, self.columns.stop - self.columns.start, dtype=self.dtype)
        cuts = block_slices(count, min(self.rows_at_a_time(), 1024))
        for cut, block in zip(cuts, self._read(np.arange(count), cuts), strict=True):
            held[cut] = block
        return held.numpy()

    def _room(self) -> float:
        """Return the bytes that ``_held`` may take."""
        return _HELD_BYTES

    def _own_centre(self) -> Tensor:
        if self.centre is None:
            width = self.columns.stop - self.columns.start
            return torch.zeros(width, dtype=self.dtype, device=self.device)
        return self.centre[self.columns]

    def _open(self) -> Reader:
        self._reader = self._reader or Reader(
            self.vectors,
            self.device,
            self.columns,
            keep=self._keeps,
            spare=self._spare,
            share=self.block.share,
        )
        return self._reader

    def _read(self, rows: np.ndarray, cuts: Sequence[slice]) -> Iterator[Tensor]:
        return self._open().centred(rows, cuts, self._own_centre())


class PreconditionedSpace(Space):
    """The vectors of a ``base`` space, under a preconditioner."""

    def __init__(self, base: Space, preconditioner: Preconditioner) -> None:
        super().__init__(base.vectors, base.dtype, base.device, base.centre)
        self._base, self.preconditioner, self.block = base, preconditioner, base.block
        like = torch.empty(0, dtype=self.dtype, device=self.device)
        self._own = preconditioner.part(self.columns, like)

    @property
    def base(self) -> Space:
        return self._base

    def zero_weights(self, rows: int) -> Weights:
        return self._base.zero_weights(rows)

    def fold(self, weights: Weights) -> Weights:
        self._own.fold_(weights.matrix)
        return weights

    def unfold(self, weights: Weights) -> Weights:
        self._own.unfold_(weights.matrix)
        return weights

    def shrink(self) -> bool:
        return self._base.shrink()

    def _room(self) -> float:
        return distributed.broadcast(held_bytes(self.vectors.nbytes))

    def _read(self, rows: np.ndarray, cuts: Sequence[slice]) -> Iterator[Tensor]:
        return map(self._own.apply_, self._base._read(rows, cuts))
