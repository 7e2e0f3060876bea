"""Descriptors that are the same for a patch and for its mirror image.

A patch that leans to the left is described as its mirror image, which only reorders its values.
Unlike training on mirrored images, that costs no second vector.
"""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fvsvm.data.images.normalization import ImageNormalization
from fvsvm.features.descriptors.color import DenseColor
from fvsvm.features.descriptors.patches import DensePatches
from fvsvm.features.descriptors.sift import DenseSift
from fvsvm.nn.kernels import uses_numba
from fvsvm.nn.patches import CELLS
from fvsvm.nn.sift import ANGLES
from fvsvm.runtime.compute import uses_cpu_kernels

_COLUMNS = (torch.arange(CELLS) - (CELLS - 1) / 2)[:, None]  # of the cells, about the centre
_TIE_BREAK = 0.1  # the weight of a second cue, without which rounding would orient a thin line


class SymmetricPatches(DensePatches):
    """A mixin that mirrors each descriptor x with x · ``lean`` < 0."""

    mirrored_order: Tensor  # (D,)
    lean: Tensor  # (D,): its product with a descriptor changes sign when that is mirrored

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        self._register_buffers()

    def set_normalization(self, reading: ImageNormalization) -> None:
        super().set_normalization(reading)
        self._register_buffers()

    def cell_order(self) -> Tensor:
        """Return the order (F,) of a cell's F values once it is mirrored."""
        raise NotImplementedError

    def row_lean(self) -> Tensor:
        """Return ``lean`` for one row of cells: (4, F)."""
        raise NotImplementedError

    def oriented(self, descriptors: Tensor, positions: Tensor) -> tuple[Tensor, Tensor]:
        """Mirror the patches, and fold x about the middle: from 0 at either side to 1 there."""
        y, x = positions.unbind(-1)
        return self._mirrored(descriptors), torch.stack([y, 1 - (2 * x - 1).abs()], dim=-1)

    def _mirrored(self, x: Tensor) -> Tensor:
        if not (uses_cpu_kernels(x) and uses_numba()):
            return x.where((x @ self.lean >= 0)[..., None], x.index_select(-1, self.mirrored_order))
        from fvsvm.features.kernels.symmetric import orient

        rows = x.flatten(0, -2).contiguous().numpy()
        out = np.empty_like(rows)
        orient(rows, self.lean.numpy(), self.mirrored_order.numpy(), out)
        return torch.from_numpy(out).view(x.shape)

    def _register_buffers(self) -> None:
        places = torch.arange(self.dimension).view(CELLS, CELLS, -1)
        order = places.flip(1)[..., self.cell_order()].flatten()
        lean = self.row_lean().flatten().repeat(CELLS)
        self.register_buffer("mirrored_order", order.to(self.device), persistent=False)
        self.register_buffer("lean", lean.to(self.device), persistent=False)


class SymmetricSift(SymmetricPatches, DenseSift):
    """Symmetric SIFT, in which a patch leans the way that its gradients point."""

    name, plain_name = "symmetric_sift", "sift"

    def cell_order(self) -> Tensor:
        return (ANGLES // 2 - torch.arange(ANGLES)) % ANGLES

    def row_lean(self) -> Tensor:
        return (torch.arange(ANGLES) * math.tau / ANGLES).cos() + _TIE_BREAK * _COLUMNS


class SymmetricColor(SymmetricPatches, DenseColor):
    """The symmetric colour descriptor, in which a patch leans to its brighter side."""

    name, plain_name = "symmetric_color", "color"

    def cell_order(self) -> Tensor:
        return torch.arange(self.dimension // CELLS**2)

    def row_lean(self) -> Tensor:
        bands = self.dimension // CELLS**2 // 2
        return _COLUMNS * torch.tensor([1, _TIE_BREAK]).repeat_interleave(bands)
