"""What all coders share: the regions of the spatial pyramid, and the normalisation."""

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

TINY = 1e-12  # the least length to divide by, as in torch's `normalize`


class Coder(nn.Module):
    """A module that pools each sample's descriptors into R regions of ``width`` values each.

    A subclass defines ``pool``. Each pooled value z then becomes sign(z) |z|^``power``. With
    ``l2``, each region gets unit length, and then the whole vector does. An empty region is zeros.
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
        """Return the constructor's arguments that the ``settings`` give."""
        return {key: getattr(settings, key) for key in cls.keys}

    def spec(self) -> dict[str, Any]:
        """Return the plain settings that ``restore`` needs beside the ``state_dict``."""
        return {key: getattr(self, key) for key in self.keys} | {"regions": self.regions.grids}

    @classmethod
    def restore(cls, tensors: Mapping[str, Tensor], **spec: Any) -> Self:
        return cls(**spec)

    def forward(self, batch: Batch) -> Tensor:
        """Return the normalised vectors (N, R · width)."""
        return self._normalise(self._pooled(batch))

    def code_by_kind(self, batch: Batch, kinds: Tensor) -> tuple[Tensor, Tensor]:
        """Code all descriptors (N, width), and those of each of three ``kinds`` (N, 3, width).

        The regions must be the whole and three stripes, for which the kinds (N, T) then stand. A
        kind's values grow with its share of the descriptors, and get only the power.
        """
        kinds = kinds.where(batch.mask, -1)
        totals = self.regions.counts(kinds, batch.descriptors.dtype)
        pooled = self.pool(batch.descriptors, kinds, totals)
        shares = totals[:, 1:, None] / totals[:, :1, None].clamp(min=1)
        return self._normalise(pooled[:, :1]), self._power_normalise(pooled[:, 1:] * shares)

    def attribute(self, batch: Batch, weight: Tensor) -> Tensor:
        """Return each descriptor's term (T,) of ``weight`` · vector, for a batch of one sample.

        A pooled value z is a mean over descriptors, and normalising multiplies it by some gain.
        With the gains held as this sample has them, the product is a sum over descriptors.
        """
        pooled = self._pooled(batch)
        gains = self._normalise(pooled.clone()).view_as(pooled).double() / pooled
        slopes = weight.view(-1, self.width) * gains[0].where(pooled[0] != 0, 0)
        inside = self.regions.membership[:, self.regions.zones(batch.positions[0])].double()
        shares = inside / inside.sum(1, keepdim=True).clamp(min=1)
        return (self.dot_products(batch.descriptors[0], slopes).T * shares).sum(0)

    def _pooled(self, batch: Batch) -> Tensor:
        x, zones = batch.descriptors, self.regions.zones(batch.positions).where(batch.mask, -1)
        return self.pool(x, zones, self.regions.counts(zones, x.dtype))

    def _power_normalise(self, values: Tensor) -> Tensor:
        if self.power == 0.5 and uses_cpu_kernels(values):  # NumPy's root is several times as fast
            roots = values.abs()
            np.sqrt(roots.numpy(), out=roots.numpy())
            return roots.copysign_(values)
        return values if self.power == 1 else values.abs().pow_(self.power).copysign_(values)

    def _normalise(self, values: Tensor) -> Tensor:
        """Turn pooled values (N, R, width), which it may overwrite, into vectors (N, R · width)."""
        values = self.intra_normalise(self._power_normalise(values))
        if self.l2:
            lengths = values.norm(dim=2)
            filled = (lengths > 0).sum(1, keepdim=True).to(values.dtype)
            values *= (lengths * filled.sqrt()).clamp(min=TINY).reciprocal()[..., None]
        return values.flatten(1)

    def intra_normalise(self, values: Tensor) -> Tensor:
        """Normalise within each Gaussian, between the power and L2 steps, if the coder does so."""
        return values

    def pool(self, x: Tensor, zones: Tensor, totals: Tensor) -> Tensor:
        """Return each region's mean code (N, R, width) of the descriptors ``x`` (N, T, D).

        ``zones`` (N, T) has -1 for padding, and ``totals`` (N, R) counts each region's descriptors.
        """
        raise NotImplementedError

    def dot_products(self, x: Tensor, slopes: Tensor) -> Tensor:
        """Return the dot products (T, R) of each descriptor's own code with ``slopes`` (R, width).

        The code is what ``pool`` would give for one of ``x`` (T, D) alone. Heat maps use this, in
        float64.
        """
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
    """The coder that averages the descriptors, and so needs no vocabulary."""

    name = "mean"
    keys = (*Coder.keys, "width")

    @classmethod
    def options(cls, settings: ChannelSettings) -> dict[str, Any]:
        return Coder.options(settings)

    def pool(self, x: Tensor, zones: Tensor, totals: Tensor) -> Tensor:
        sums = self.regions.one_hot(zones).to(x.dtype) @ x
        return self.regions.sum_zones(sums) / totals.clamp(min=1)[..., None]

    def dot_products(self, x: Tensor, slopes: Tensor) -> Tensor:
        return x.double() @ slopes.T


class Regions(nn.Module):
    """The spatial pyramid: grids over an image, each of whose rectangles is a region.

    ``1x1`` is the whole image, and ``3x1`` three horizontal stripes. The lines of all the grids cut
    the image into zones. Statistics add, so a descriptor is counted once, in its zone, and
    ``membership`` (R, zones) sums zones into regions.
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
        self.zone_count = len(tops) * len(lefts)
        for name, cuts in (("y_cuts", tops), ("x_cuts", lefts)):
            self.register_buffer(name, torch.tensor([float(c) for c in cuts[1:]]), persistent=False)

    def sum_zones(self, values: Tensor) -> Tensor:
        """Turn sums by zone (N, zones, ...) into sums by region (N, R, ...)."""
        flat = values.reshape(len(values), self.zone_count, -1)
        return (self.membership @ flat).view(len(values), -1, *values.shape[2:])

    def counts(self, zones: Tensor, dtype: torch.dtype) -> Tensor:
        """Return the number (N, R) of descriptors in each region, from their zones (N, T)."""
        return self.sum_zones(self.one_hot(zones).sum(2).to(dtype))

    def one_hot(self, zones: Tensor) -> Tensor:
        """Turn each descriptor's zone (N, T) into a mask (N, zones, T)."""
        return zones[:, None] == torch.arange(self.zone_count, device=zones.device)[:, None]

    def zones(self, positions: Tensor) -> Tensor:
        """Return the zone (...) of each position (..., 2), given as y and x from 0 to 1."""
        row = torch.bucketize(positions[..., 0].contiguous(), self.y_cuts, right=True)
        column = torch.bucketize(positions[..., 1].contiguous(), self.x_cuts, right=True)
        return row * (len(self.x_cuts) + 1) + column
