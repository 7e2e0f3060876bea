"""Ways to hold the weights W and their bias: as a matrix, split over ranks, or in Gram space.

W has M·C rows: row m·C + c is class c of candidate m. X (B, D) is a block's vectors, and each
variant says what its ``inputs`` are.
"""

from abc import ABC, abstractmethod
from typing import ClassVar, NamedTuple, Self

import torch
from torch import Tensor, nn

from fvsvm.runtime import distributed
from fvsvm.runtime.compute import HAS_AVX512, linear, uses_cpu_kernels
from fvsvm.runtime.devices import fast_products
from fvsvm.svm.kernels.products import add_gram, add_sparse_product

_TINY_PRODUCT = 1 << 22  # multiplications, which take less time than setting up oneDNN
SPARSE_DENSITY = 0.15  # below this share of non-zero steps, one thread's loop beats its BLAS


class KernelArrays(NamedTuple):
    """The fields of ``kernels.hinge.Work`` that depend on how W is held."""

    table: Tensor
    source: Tensor
    positions: Tensor
    steps: Tensor


class Weights(nn.Module, ABC):
    """What an engine needs of W: a block's scores, its Gram matrix, and a way to add its steps."""

    # The names of the tensors that have a row for each row of W, and are linear in it.
    row_buffers: ClassVar[tuple[str, ...]]
    bias: Tensor  # (M·C,)

    def __init__(self, rows: int, like: Tensor) -> None:
        super().__init__()
        self.register_buffer("bias", like.new_zeros(rows))

    def forward(self, inputs: Tensor) -> Tensor:
        """Return the scores (B, M·C), with the bias."""
        return self.scores(inputs).add_(self.bias[:, None]).T

    def take(self, rows: Tensor | slice) -> Self:
        """Return a copy of some rows."""
        taken = self.zeros(len(self.bias[rows]))
        for name in self.row_buffers:
            values = getattr(self, name)
            if isinstance(rows, slice):
                getattr(taken, name).copy_(values[rows])
            else:
                torch.index_select(values, 0, rows, out=getattr(taken, name))
        return taken

    def move_toward(self, other: Self, share: float) -> None:
        """Move this ``share`` of the way to ``other``, in place."""
        for name in self.row_buffers:
            getattr(self, name).lerp_(getattr(other, name), share)

    def products(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """Return both ``scores`` and ``gram``."""
        return self.scores(inputs), self.gram(inputs)

    @abstractmethod
    def zeros(self, rows: int) -> Self:
        """Return new weights of this kind, all zero."""

    @abstractmethod
    def scores(self, inputs: Tensor) -> Tensor:
        """Return W Xᵀ (M·C, B), without the bias, as a new contiguous tensor."""

    @abstractmethod
    def gram(self, inputs: Tensor) -> Tensor:
        """Return X Xᵀ (B, B)."""

    @abstractmethod
    def add(self, steps: Tensor, inputs: Tensor) -> None:
        """Add U X to W, for ``steps`` U (M·C, B)."""

    @abstractmethod
    def scale(self, factors: Tensor) -> None:
        """Multiply each row of W by its factor (M·C,)."""

    @abstractmethod
    def squared_norms(self) -> Tensor:
        """Return ‖w‖² (M·C,)."""

    @abstractmethod
    def kernel_arrays(self, inputs: Tensor) -> KernelArrays:
        """Return the tensors on which a kernel takes a block's steps in place."""


class DenseWeights(Weights):
    """W as a ``matrix`` (M·C, D). Inputs are vectors (B, D)."""

    row_buffers = "bias", "matrix"
    matrix: Tensor

    def __init__(
        self, rows: int, dimension: int, dtype: torch.dtype, device: torch.device | None = None
    ) -> None:
        matrix = torch.zeros(rows, dimension, dtype=dtype, device=device)
        super().__init__(rows, matrix)
        self.register_buffer("matrix", matrix)

    def forward(self, inputs: Tensor) -> Tensor:
        is_tiny = inputs.numel() * len(self.bias) < _TINY_PRODUCT
        with fast_products(inputs.device):
            return (nn.functional.linear if is_tiny else linear)(inputs, self.matrix, self.bias)

    def zeros(self, rows: int) -> Self:
        return type(self)(rows, self.matrix.shape[1], self.matrix.dtype, self.matrix.device)

    def scores(self, inputs: Tensor) -> Tensor:
        with fast_products(inputs.device):
            return linear(self.matrix, inputs)

    def gram(self, inputs: Tensor) -> Tensor:
        is_one_thread = uses_cpu_kernels(inputs) and torch.get_num_threads() == 1
        if is_one_thread and not HAS_AVX512 and len(inputs) % 3 == 0:  # otherwise the library wins
            gram = inputs.new_zeros(len(inputs), len(inputs))
            add_gram(inputs.contiguous().numpy(), gram.numpy())
            return gram
        with fast_products(inputs.device):
            return linear(inputs, inputs)

    def add(self, steps: Tensor, inputs: Tensor) -> None:
        _add_product(self.matrix, steps, inputs)

    def scale(self, factors: Tensor) -> None:
        self.matrix *= factors[:, None]

    def squared_norms(self) -> Tensor:
        return torch.linalg.vector_norm(self.matrix, dim=1).square()

    def kernel_arrays(self, inputs: Tensor) -> KernelArrays:
        scratch = self.bias.new_empty(1, len(self.bias))
        return KernelArrays(self.matrix, inputs, torch.arange(len(inputs)), scratch)


class ShardedWeights(DenseWeights):
    """This rank's columns of W, and the whole bias. Inputs are those columns of the vectors.

    Every rank gets the same sums, and so takes the same steps with no further messages.
    """

    forward = Weights.forward

    def scores(self, inputs: Tensor) -> Tensor:
        return distributed.all_reduce(super().scores(inputs))

    def gram(self, inputs: Tensor) -> Tensor:
        return distributed.all_reduce(super().gram(inputs))

    def products(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        both = distributed.all_reduce(torch.cat([super().scores(inputs), super().gram(inputs)]))
        return both[: len(self.bias)], both[len(self.bias) :]

    def squared_norms(self) -> Tensor:
        return distributed.all_reduce(super().squared_norms())


class GramWeights(Weights):
    """W as ``coefficients`` (M·C, N) of N known vectors. Inputs are their indices (B,).

    ``kernel`` (N, N) is their Gram matrix. ``table`` (M·C, N) keeps the scores of all N up to date,
    so no step depends on D.
    """

    row_buffers = "bias", "coefficients", "table"
    kernel: Tensor
    coefficients: Tensor
    table: Tensor

    def __init__(self, rows: int, kernel: Tensor) -> None:
        super().__init__(rows, kernel)
        self.register_buffer("kernel", kernel, persistent=False)
        self.register_buffer("coefficients", kernel.new_zeros(rows, len(kernel)))
        self.register_buffer("table", kernel.new_zeros(rows, len(kernel)))

    def zeros(self, rows: int) -> Self:
        return type(self)(rows, self.kernel)

    def scores(self, inputs: Tensor) -> Tensor:
        return self.table.gather(1, inputs.expand(len(self.table), -1))

    def gram(self, inputs: Tensor) -> Tensor:
        return self.kernel.take(inputs[:, None] * len(self.kernel) + inputs)

    def add(self, steps: Tensor, inputs: Tensor) -> None:
        _add_product(self.table, steps, self.kernel, inputs)  # first, since it allocates
        self.coefficients.scatter_add_(1, inputs.expand_as(steps), steps)

    def scale(self, factors: Tensor) -> None:
        self.coefficients *= factors[:, None]
        self.table *= factors[:, None]

    def squared_norms(self) -> Tensor:
        return torch.linalg.vecdot(self.coefficients, self.table)

    def kernel_arrays(self, inputs: Tensor) -> KernelArrays:
        return KernelArrays(self.table, self.kernel, inputs, self.coefficients)


def _add_product(table: Tensor, steps: Tensor, source: Tensor, rows: Tensor | None = None) -> None:
    """Compute ``table += steps @ source[rows]``. Once training is under way, most steps are 0."""
    limit = SPARSE_DENSITY * steps.numel() / torch.get_num_threads()
    if uses_cpu_kernels(table) and table.numel() and steps.count_nonzero() <= limit:
        rows = torch.arange(len(source)) if rows is None else rows
        add_sparse_product(table.numpy(), steps.contiguous().numpy(), source.numpy(), rows.numpy())
    else:
        with fast_products(table.device):
            table.addmm_(steps, source if rows is None else source[rows])
