"""A minibatch in the two forms that a CPU scores and steps fastest: int16 rows, and PQ codes.

Either stands for vectors X (B, D). What they compute is defined by these lines of torch:

    scores = X @ W.T + bias
    W += (eta * rounded(coefficients, lots)).T @ X

The scores err by under a hundredth of their spread. On a GPU the lines run as they are, but for
the rounding, which would save nothing there.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from functools import partial
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from fvsvm.runtime.compute import HAS_AVX2, HAS_AVX512, uses_cpu_kernels
from fvsvm.runtime.threads import parallel_for
from fvsvm.svm.kernels import minibatch as kernels
from fvsvm.svm.kernels.minibatch import FULL, PANEL, PARTS, ROWS, SPAN, Steps

GRAIN = 1 / 16  # of which every coefficient of a step is a multiple
_SPARE = 32  # values after each int16 row, or all rows would compete for one set of the cache


def has_kernels(device: torch.device, dtype: torch.dtype) -> bool:
    """Return whether a ``QuantizedBatch`` beats torch's products on a device."""
    return uses_cpu_kernels(device) and dtype == torch.float32 and (HAS_AVX2 or HAS_AVX512)


def rounded(coefficients: Tensor, lots: Tensor) -> Tensor:
    """Round coefficients (B, R) to multiples of ``GRAIN``, so that most become 0.

    A row's sizes lie end to end, after its lot in [0, 1) of a grain. Each gets a grain for every
    multiple that it covers, which is its own size on average.
    """
    marks = (coefficients.abs().cumsum(1) / GRAIN + lots[:, None]).floor()
    return GRAIN * marks.diff(dim=1, prepend=marks.new_zeros(len(marks), 1)) * coefficients.sign()


class Panels(NamedTuple):
    """W (R, D) in 16-bit integers, laid out for the kernels."""

    pairs: np.ndarray  # (R / 32, D / 2, 32), rounded up
    units: np.ndarray  # (R,): what 1 stands for in each row

    @classmethod
    def of(cls, matrix: Tensor) -> "Panels":
        rows, (count, dimension) = matrix.contiguous().numpy(), matrix.shape
        shape = -(-count // PANEL), _padded(dimension, 16) // 2, PANEL
        pairs, units = torch.empty(shape, dtype=torch.int32).numpy(), np.empty(count, np.float32)

        def pack(some: slice) -> None:
            own = slice(some.start * PANEL, some.stop * PANEL)
            kernels.pack_panels(rows[own], pairs[some], units[own])

        parallel_for(pack, len(pairs), rows.size)
        return cls(pairs, units)


class QuantizedBatch(ABC):
    """B vectors, which are scored in integers and stepped on sparsely."""

    units: np.ndarray  # (B,): what 1 stands for in each vector

    def __len__(self) -> int:
        return len(self.units)

    def scores(self, panels: Panels, bias: Tensor) -> Tensor:
        """Return X Wᵀ + bias (B, R)."""
        sums, scores = self._sums(panels), torch.empty(len(self), len(bias))
        shift, out = bias.numpy(), scores.numpy()
        parallel_for(
            lambda s: kernels.scale_scores(sums[s], self.units[s], panels.units, shift, out[s]),
            len(out),
            out.size,
        )
        return scores

    def step(self, matrix: Tensor, coefficients: Tensor, eta: Tensor, lots: Tensor) -> None:
        """Add the steps to W, for ``coefficients`` (B, R), ``eta`` (R,) and ``lots`` (B,)."""
        given = coefficients.contiguous().numpy(), lots.numpy(), np.float32(GRAIN), eta.numpy()
        starts, samples, sizes = kernels.round_steps(*given)
        self._add(Steps(starts, samples, sizes * self.units[samples]), matrix.numpy())

    @abstractmethod
    def squares(self) -> Tensor:
        """Return ‖x‖² (B,)."""

    @abstractmethod
    def _sums(self, panels: Panels) -> np.ndarray:
        """Return the products of the integers, in the top left of a matrix."""

    @abstractmethod
    def _add(self, steps: Steps, matrix: np.ndarray) -> None:
        """Add the steps on the integers to W."""


class IntegerBatch(QuantizedBatch):
    """Room for up to ``count`` vectors, which ``fill`` rounds to 16-bit integers."""

    def __init__(self, count: int, dimension: int) -> None:
        shape = _padded(count, ROWS), _padded(dimension, SPAN) + _SPARE
        self._room = torch.zeros(shape, dtype=torch.int16).numpy(), np.empty(count, np.float32)

    def fill(self, pieces: Iterable[Tensor]) -> Self:
        """Make this the batch of these pieces (b, D) of float32, one after another."""
        (rows, units), count = self._room, 0
        for piece in pieces:
            given = piece.numpy(), rows[count:], units[count:]
            parallel_for(partial(_quantize, *given), len(piece), 2 * piece.numel())
            count += len(piece)
        self._rows, self.units = rows[: _padded(count, ROWS)], units[:count]
        return self

    def squares(self) -> Tensor:
        return (FULL * torch.from_numpy(self.units)).square()

    def _sums(self, panels: Panels) -> np.ndarray:
        pairs, count = self._rows.view(np.int32), len(panels.units)
        sums = torch.zeros(len(pairs), _padded(count, PANEL), dtype=torch.int32).numpy()

        def score(some: slice) -> None:
            own = slice(some.start * ROWS, some.stop * ROWS)
            kernels.score_rows(pairs[own], panels.pairs, count, sums[own])

        parallel_for(score, len(pairs) // ROWS, pairs.size * len(panels.pairs))
        return sums

    def _add(self, steps: Steps, matrix: np.ndarray) -> None:
        spans, work = np.arange(-(-matrix.shape[1] // SPAN)), len(steps.sizes) * matrix.shape[1]
        parallel_for(
            lambda s: kernels.step_rows(self._rows, steps, spans[s], matrix), len(spans), work
        )


class Codebook(NamedTuple):
    """A product quantizer's centroids, for vectors less their centre."""

    centroids: np.ndarray  # (M, 256, G), less the centre, in 16-bit integers
    unit: float  # what 1 stands for there
    reaches: np.ndarray  # the longest that a vector can be there, in each block of sub-vectors
    squares: np.ndarray  # (M, 256): the squared lengths of the centroids, before rounding

    @classmethod
    def of(cls, centroids: Tensor, centre: Tensor) -> "Codebook | None":
        """Return None unless the sub-vectors come in fours, as the kernels take them."""
        if len(centroids) % 4:
            return None
        centred = centroids - centre.view(len(centroids), 1, -1)
        squares = torch.linalg.vector_norm(centred, dim=2).square()
        unit = (squares.amax(1).sum().sqrt().item() or 1) / FULL
        integers = centred.div_(unit).round_().short().numpy()
        blocks = np.add.reduceat(squares.amax(1).numpy(), range(0, len(squares), PARTS))
        reaches = np.sqrt(blocks) / unit + PARTS  # which covers the rounding
        return cls(integers, unit, reaches, squares.numpy())


class CodeBatch(QuantizedBatch):
    """Product-quantized vectors, as their ``codes`` (B, M). They are never decoded."""

    def __init__(self, codes: Tensor, book: Codebook) -> None:
        self._codes, self._book = codes.numpy(), book
        self._blocks = np.arange(len(book.reaches))
        self.units = np.full(len(codes), book.unit, np.float32)

    def squares(self) -> Tensor:
        codes, table, out = self._codes, self._book.squares, np.zeros(len(self), np.float32)
        parallel_for(lambda s: kernels.square_codes(codes[s], table, out[s]), len(out), codes.size)
        return torch.from_numpy(out)

    def _sums(self, panels: Panels) -> np.ndarray:
        book, count = self._book, len(panels.pairs)
        pairs = book.centroids.view(np.int32)
        given = self._codes, pairs, book.reaches, (0,) * pairs.shape[2], panels.pairs

        def score(some: slice) -> np.ndarray:
            sums = torch.zeros(count, len(self), PANEL, dtype=torch.int32).numpy()
            kernels.score_codes(*given, self._blocks[some], sums)
            return sums

        first, *rest = parallel_for(score, len(self._blocks), self._codes.size * count * PANEL)
        return sum(rest, first).swapaxes(0, 1).reshape(len(self), -1)

    def _add(self, steps: Steps, matrix: np.ndarray) -> None:
        book, blocks = self._book, self._blocks
        given = self._codes, book.centroids, (0,) * book.centroids.shape[2], steps
        work = len(steps.sizes) * matrix.shape[1]
        parallel_for(lambda s: kernels.step_codes(*given, blocks[s], matrix), len(blocks), work)


def _quantize(x: np.ndarray, out: np.ndarray, units: np.ndarray, rows: slice) -> None:
    kernels.quantize_rows(x[rows], out[rows], units[rows])


def _padded(count: int, unit: int) -> int:
    return -(-count // unit) * unit
