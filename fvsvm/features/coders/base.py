"""MERGED: What every coder offers, and the one that takes the mean.

The spatial pyramid.
"""

from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor, nn

from fvsvm.features.config import ChannelSettings, grid_shape, parse_grids
from fvsvm.features.descriptors.base import Batch
from fvsvm.features.gmm import Gmm
from fvsvm.runtime.compute import uses_cpu_kernels
from fvsvm.runtime.errors import is_positive


class Regions(nn.Module):
    """Grids laid over an image: ``1x1`` is all of it, and ``3x1`` three horizontal stripes.

    The lines of all the grids cut the image into tiles. Statistics add, so a descriptor is counted
    once, in its tile, and ``membership`` (R, tiles) sums tiles into regions.
    """

    y_cuts: Tensor
    x_cuts: Tensor
    membership: Tensor

    def __init__(self, grids: Sequence[str]) -> None:
        super().__init__()
        self.grids = parse_grids(grids)
        shapes = [grid_shape(grid) for grid in self.grids]
        tops, lefts = (
            sorted({Fraction(i, parts) for parts in axis for i in range(parts)})
            for axis in zip(*shapes, strict=True)
        )
        members = []
        for rows, columns in shapes:
            region = [int(y * rows) * columns + int(x * columns) for y in tops for x in lefts]
            members.append(torch.arange(rows * columns)[:, None] == torch.tensor(region))
        self.register_buffer("membership", torch.cat(members).float(), persistent=False)
        self.tile_count = len(tops) * len(lefts)
        for name, cuts in (("y_cuts", tops), ("x_cuts", lefts)):
            self.register_buffer(name, torch.tensor([float(c) for c in cuts[1:]]), persistent=False)

    def add_up(self, values: Tensor) -> Tensor:
        """From sums by tile (N, tiles, ...) to sums by region (N, R, ...)."""
        flat = values.reshape(len(values), self.tile_count, -1)
        return (self.membership @ flat).view(len(values), -1, *values.shape[2:])

    def inside(self, tiles: Tensor) -> Tensor:
        """From each descriptor's tile (N, T) to whether it is in each tile (N, tiles, T)."""
        return tiles[:, None] == torch.arange(self.tile_count, device=tiles.device)[:, None]

    def tiles(self, positions: Tensor) -> Tensor:
        """The tile (...) of each position (..., 2), given as y and x from 0 to 1."""
        row = torch.bucketize(positions[..., 0].contiguous(), self.y_cuts, right=True)
        column = torch.bucketize(positions[..., 1].contiguous(), self.x_cuts, right=True)
        return row * (len(self.x_cuts) + 1) + column


_TINY = 1e-12


class Coder(nn.Module):
    """Codes sets of descriptors as vectors, region after region, of ``width`` values each.

    Values become sign(z) |z|^``power``. With ``l2``, each region gets unit length, and then the
    whole does. An empty region is zeros.
    """

    name: ClassVar[str]
    keys: ClassVar[tuple[str, ...]] = ("regions", "power", "l2")  # its `features.*` settings

    def __init__(
        self, width: int, regions: Sequence[str], power: float = 0.5, l2: bool = True
    ) -> None:
        super().__init__()
        if not (is_positive(power) and power <= 1 and type(width) is int and width > 0):
            raise ValueError("the coder's settings are out of range")
        self.regions, self.power, self.l2 = Regions(regions), power, l2
        self.width, self.dimension = width, width * len(self.regions.membership)

    @classmethod
    def options(cls, settings: ChannelSettings) -> dict[str, Any]:
        return {key: getattr(settings, key) for key in cls.keys}

    def spec(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in self.keys} | {"regions": self.regions.grids}

    @classmethod
    def restore(cls, tensors: Mapping[str, Tensor], **spec: Any) -> Self:
        return cls(**spec)

    def forward(self, batch: Batch) -> Tensor:
        return self._normalise(self._pooled(batch))

    def by_kind(self, batch: Batch, kinds: Tensor) -> tuple[Tensor, Tensor]:
        """Code all descriptors (N, width), and those of each of three ``kinds`` (N, 3, width).

        The regions must be the whole and three stripes, for which the kinds (N, T) then stand. A
        kind's values grow with its share of the descriptors, and get only the power.
        """
        kinds = kinds.where(batch.real, -1)
        totals = self.regions.add_up(self.regions.inside(kinds).sum(2).to(batch.descriptors.dtype))
        pooled = self.pool(batch.descriptors, kinds, totals)
        shares = totals[:, 1:, None] / totals[:, :1, None].clamp(min=1)
        return self._normalise(pooled[:, :1]), self._powered(pooled[:, 1:] * shares)

    def attribute(self, batch: Batch, weight: Tensor) -> Tensor:
        """Each descriptor's part (T,) of ``weight`` · vector, for a batch of one sample.

        A pooled value z is a mean over descriptors, and normalising multiplies it by some gain.
        With the gains held as this sample has them, the product is a sum over descriptors.
        """
        pooled = self._pooled(batch)
        gains = self._normalise(pooled.clone()).view_as(pooled).double() / pooled
        slopes = weight.view(-1, self.width) * gains[0].where(pooled[0] != 0, 0)
        inside = self.regions.membership[:, self.regions.tiles(batch.positions[0])].double()
        shares = inside / inside.sum(1, keepdim=True).clamp(min=1)
        return (self.products(batch.descriptors[0], slopes).T * shares).sum(0)

    def _pooled(self, batch: Batch) -> Tensor:
        x, tiles = batch.descriptors, self.regions.tiles(batch.positions).where(batch.real, -1)
        totals = self.regions.add_up(self.regions.inside(tiles).sum(2).to(x.dtype))
        return self.pool(x, tiles, totals)

    def _powered(self, values: Tensor) -> Tensor:
        if self.power == 0.5 and uses_cpu_kernels(values):  # NumPy's root is several times as fast
            roots = values.abs()
            np.sqrt(roots.numpy(), out=roots.numpy())
            return roots.copysign_(values)
        return values if self.power == 1 else values.abs().pow_(self.power).copysign_(values)

    def _normalise(self, values: Tensor) -> Tensor:
        values = self.balance(self._powered(values))
        if self.l2:
            lengths = values.norm(dim=2)
            filled = (lengths > 0).sum(1, keepdim=True).to(values.dtype)
            values *= (lengths * filled.sqrt()).clamp(min=_TINY).reciprocal()[..., None]
        return values.flatten(1)

    def balance(self, values: Tensor) -> Tensor:
        """A coder's own step between the power and the L2 normalisation."""
        return values

    def pool(self, x: Tensor, tiles: Tensor, totals: Tensor) -> Tensor:
        """From ``x`` (N, T, D), their tiles (N, T) and each region's count (N, R) to (N, R, width).

        A tile of -1 marks padding.
        """
        raise NotImplementedError

    def products(self, x: Tensor, slopes: Tensor) -> Tensor:
        """What ``pool`` gives for each of ``x`` (T, D) alone, times float64 (R, width): (T, R)."""
        raise NotImplementedError


class GmmCoder(Coder):
    """A coder whose vocabulary is a GMM."""

    def __init__(self, gmm: Gmm, width: int, regions: Sequence[str], **options: Any) -> None:
        super().__init__(width, regions, **options)
        self.gmm = gmm
        self.regions.to(gmm.means)

    @classmethod
    def restore(cls, tensors: Mapping[str, Tensor], **spec: Any) -> Self:
        return cls(Gmm(*(tensors[f"gmm.{n}"] for n in ("weights", "means", "variances"))), **spec)


class MeanCoder(Coder):
    name = "mean"
    keys = (*Coder.keys, "width")

    @classmethod
    def options(cls, settings: ChannelSettings) -> dict[str, Any]:
        return Coder.options(settings)

    def pool(self, x: Tensor, tiles: Tensor, totals: Tensor) -> Tensor:
        sums = self.regions.inside(tiles).to(x.dtype) @ x
        return self.regions.add_up(sums) / totals.clamp(min=1)[..., None]

    def products(self, x: Tensor, slopes: Tensor) -> Tensor:
        return x.double() @ slopes.T
