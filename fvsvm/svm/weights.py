"""The weights W and their bias.

W has M·C rows: row m·C + c is class c of candidate m. With several ranks, each holds its share of
the columns of W and of the vectors, and the whole bias. Every rank gets the same scores, and so
takes the same steps with no further messages.
"""

from typing import Self

import torch
from torch import Tensor, nn

from fvsvm.runtime import distributed
from fvsvm.runtime.compute import linear, uses_cpu_kernels
from fvsvm.runtime.devices import fast_products
from fvsvm.svm.batches import Panels, QuantizedBatch
from fvsvm.svm.kernels.hinge import add_sparse_product

_TINY_PRODUCT = 1 << 22  # multiplications, which take less time than setting up oneDNN
_SPARSE_DENSITY = 0.15  # below this share of non-zero steps, one thread's loop beats its BLAS

Inputs = Tensor | QuantizedBatch  # the vectors X (B, D) of a block


class Weights(nn.Module):
    """A ``matrix`` (M·C, D) and a ``bias`` (M·C,), both zero at first."""

    matrix: Tensor
    bias: Tensor

    def __init__(
        self, rows: int, dimension: int, dtype: torch.dtype, device: torch.device | None = None
    ) -> None:
        super().__init__()
        self.register_buffer("matrix", torch.zeros(rows, dimension, dtype=dtype, device=device))
        self.register_buffer("bias", self.matrix.new_zeros(rows))

    def forward(self, inputs: Inputs) -> Tensor:
        """Return the scores (B, M·C), with the bias."""
        bias = self.bias if distributed.is_rank_zero() else torch.zeros_like(self.bias)
        if isinstance(inputs, QuantizedBatch):
            return distributed.all_reduce(inputs.scores(Panels.of(self.matrix), bias))
        product = nn.functional.linear if inputs.numel() * len(bias) < _TINY_PRODUCT else linear
        with fast_products(inputs.device):
            return distributed.all_reduce(product(inputs, self.matrix, bias))

    def products(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """Return W Xᵀ (M·C, B) without the bias, and the Gram matrix X Xᵀ (B, B)."""
        with fast_products(inputs.device):
            both = torch.cat([linear(self.matrix, inputs), linear(inputs, inputs)])
        distributed.all_reduce(both)
        return both[: len(self.bias)], both[len(self.bias) :]

    def add(self, steps: Tensor, inputs: Tensor) -> None:
        """Add U X to W, for ``steps`` U (M·C, B). Once training is under way, most steps are 0."""
        matrix, limit = self.matrix, _SPARSE_DENSITY * steps.numel() / torch.get_num_threads()
        is_compiled = uses_cpu_kernels(matrix) and inputs.numel() * len(matrix) >= _TINY_PRODUCT
        if is_compiled and steps.count_nonzero() <= limit:
            add_sparse_product(matrix.numpy(), steps.contiguous().numpy(), inputs.numpy())
        else:
            with fast_products(matrix.device):
                matrix.addmm_(steps, inputs)

    def scale(self, factors: Tensor) -> None:
        """Multiply each row of W by its factor (M·C,)."""
        self.matrix *= factors[:, None]

    def squared_norms(self) -> Tensor:
        """Return ‖w‖² (M·C,)."""
        return distributed.all_reduce(torch.linalg.vector_norm(self.matrix, dim=1).square())

    def take(self, rows: Tensor | slice) -> Self:
        """Return a copy of some rows."""
        taken = type(self)(0, 0, self.bias.dtype)
        taken.matrix, taken.bias = (
            each[rows].clone() if isinstance(rows, slice) else each.index_select(0, rows)
            for each in (self.matrix, self.bias)
        )
        return taken

    def put(self, rows: Tensor, taken: Self) -> None:
        """Write back the rows that ``take`` copied."""
        self.matrix.index_copy_(0, rows, taken.matrix)
        self.bias.index_copy_(0, rows, taken.bias)

    def move_toward(self, other: Self, share: float) -> None:
        """Move this ``share`` of the way to ``other``, in place."""
        self.matrix.lerp_(other.matrix, share)
        self.bias.lerp_(other.bias, share)
