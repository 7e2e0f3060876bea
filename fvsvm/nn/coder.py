"""What all coders share: the regions of the spatial pyramid, and the normalisation."""

from collections.abc import Sequence
from fractions import Fraction
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from fvsvm.nn.checks import (
    flag,
    is_number,
    require_floats,
    require_same_device,
    require_shape,
    whole_number,
)
from fvsvm.nn.config import grid_shape, parse_grids
from fvsvm.nn.dispatch import exact, has_values, is_plain_cpu, matmul, widened
from fvsvm.nn.gmm import GaussianMixture
from fvsvm.runtime.errors import FvsvmError, require

POSTERIOR_THRESHOLD = 1e-4  # the coders drop posteriors under this
TINY = 1e-12  # the least length to divide by, as in torch's `normalize`
_ZERO = 1e-30  # a smaller value counts as 0 under the power, whose slope there could overflow


class Coder(nn.Module):
    """A module that pools each sample's descriptors into R regions of ``width`` values each.

    A subclass defines ``pool``. Each pooled value z then becomes sign(z) |z|^``power``. With
    ``l2``, each region gets unit length, and then the whole vector does. An empty region is zeros.
    Where a value or a length is zero, so is the gradient of these steps.
    """

    name: ClassVar[str]  # in a model's file
    keys: ClassVar[tuple[str, ...]] = ("regions", "power", "l2")  # its settings there

    def __init__(
        self, width: int, regions: Sequence[str], power: float = 0.5, l2: bool = True
    ) -> None:
        super().__init__()
        valid = is_number(power) and 0 < power <= 1
        require(valid, "power", repr(power), "a number above 0, up to 1 for no change")
        self.regions, self.power, self.l2 = Regions(regions), power, flag("l2", l2)
        self.width = whole_number("width", width)
        self.dimension = self.width * len(self.regions.membership)

    def forward(
        self, descriptors: Tensor, mask: Tensor | None = None, positions: Tensor | None = None
    ) -> Tensor:
        """Return each sample's normalised vector, as (N, ``dimension``).

        Parameters
        ----------
        descriptors : Tensor
            (N, T, d).
        mask : Tensor, optional
            (N, T), False for padding, which may hold any values. A sample with no descriptors
            gives zeros.
        positions : Tensor, optional
            Each descriptor's y and x from 0 to 1, as (N, T, 2) or (T, 2). Needed for ``regions``.
        """
        self._check_descriptors(descriptors)
        mask = _checked_mask(mask, descriptors)
        positions = self._checked_positions(positions, descriptors, mask)
        return self.code(widened(descriptors), mask, positions)

    def code(self, x: Tensor, mask: Tensor, positions: Tensor) -> Tensor:
        """Do ``forward`` unchecked, for ``positions`` (N, T, 2). This is the definition."""
        if not (is_plain_cpu(x) and mask.all()):
            x = x.where(mask[..., None], 0)  # NaN would survive a weight of 0
        zones = self.regions.zones(positions).where(mask, -1)
        with exact(x.device):
            return self._normalise(self.pool(x, zones, self.regions.counts(zones, x.dtype)))

    def spec(self) -> dict[str, Any]:
        """Return the plain settings that rebuild it, beside any mixture."""
        return {key: getattr(self, key) for key in self.keys} | {"regions": self.regions.grids}

    def extra_repr(self) -> str:
        return ", ".join(f"{key}={value!r}" for key, value in self.spec().items())

    def code_by_kind(self, x: Tensor, kinds: Tensor) -> tuple[Tensor, Tensor]:
        """Code all descriptors (N, width), and those of each of three ``kinds`` (N, 3, width).

        The regions must be the whole and three stripes, for which the kinds (N, T) then stand,
        with -1 for padding. A kind's values grow with its share of the descriptors, and get only
        the power.
        """
        totals = self.regions.counts(kinds, x.dtype)
        pooled = self.pool(x, kinds, totals)
        shares = totals[:, 1:, None] / totals[:, :1, None].clamp(min=1)
        return self._normalise(pooled[:, :1]), self._power_normalise(pooled[:, 1:] * shares)

    def attribute(self, x: Tensor, positions: Tensor, weight: Tensor) -> Tensor:
        """Return each descriptor's term (T,) of ``weight`` · vector, for one sample ``x`` (T, d).

        A pooled value z is a mean over descriptors, and normalising multiplies it by some gain.
        With the gains held as this sample has them, the product is a sum over descriptors.
        """
        zones = self.regions.zones(positions)
        pooled = self.pool(x[None], zones[None], self.regions.counts(zones[None], x.dtype))
        gains = self._normalise(pooled).view_as(pooled).double() / pooled
        slopes = weight.view(-1, self.width) * gains[0].where(pooled[0] != 0, 0)
        inside = self.regions.membership[:, zones].double()
        shares = inside / inside.sum(1, keepdim=True).clamp(min=1)
        return (self.dot_products(x, slopes).T * shares).sum(0)

    def pool(self, x: Tensor, zones: Tensor, totals: Tensor) -> Tensor:
        """Return each region's mean code (N, R, width) of the descriptors ``x`` (N, T, d).

        ``zones`` (N, T) has -1 for padding, and ``totals`` (N, R) counts each region's descriptors.
        """
        raise NotImplementedError

    def intra_normalise(self, values: Tensor) -> Tensor:
        """Normalise within each Gaussian, between the power and L2 steps, if the coder does so."""
        return values

    def dot_products(self, x: Tensor, slopes: Tensor) -> Tensor:
        """Return the dot products (T, R) of each descriptor's own code with ``slopes`` (R, width).

        The code is what ``pool`` would give for one of ``x`` (T, d) alone. Heat maps use this, in
        float64.
        """
        raise NotImplementedError

    def _normalise(self, values: Tensor) -> Tensor:
        """Turn pooled values (N, R, width) into vectors (N, R · width)."""
        values = self.intra_normalise(self._power_normalise(values))
        if self.l2:
            lengths = values.norm(dim=2)
            filled = (lengths != 0).sum(1, keepdim=True).to(values.dtype)
            factors = (lengths * filled.sqrt()).clamp(min=TINY).reciprocal()
            values = values * factors.where(lengths != 0, 0)[..., None]
        return values.flatten(1)

    def _power_normalise(self, values: Tensor) -> Tensor:
        if self.power == 1:
            return values
        sizes = values.abs()
        if self.power == 0.5 and is_plain_cpu(values):  # NumPy's root is several times as fast
            np.sqrt(sizes.numpy(), out=sizes.numpy())
            return sizes.copysign_(values)
        is_zero = sizes < _ZERO
        powered = sizes.masked_fill(is_zero, 1).pow(self.power) * values.detach().sign()
        return powered.masked_fill(is_zero, 0)

    def _check_descriptors(self, descriptors: Tensor) -> None:
        require_floats("descriptors", descriptors, ("N", "T", self.width))

    def _checked_positions(
        self, positions: Tensor | None, descriptors: Tensor, mask: Tensor
    ) -> Tensor:
        """Return the positions as (N, T, 2)."""
        shape = *descriptors.shape[:2], 2
        if positions is None:
            if self.regions.zone_count > 1:
                raise FvsvmError(
                    f"regions={self.regions.grids} need to know where each descriptor lies: pass "
                    "positions=, as DenseSIFT gives them."
                )
            positions = descriptors.new_zeros(shape[1:])
        require_floats("positions", positions, shape, shape[1:])
        positions = widened(positions).to(descriptors.device)
        if self.regions.zone_count > 1 and has_values(positions) and positions.numel():
            least, most = positions.detach().aminmax()  # quick, but padding may hold anything
            if not 0 <= least.item() <= most.item() <= 1:
                _require_inside(positions.expand(shape)[mask])
        return positions.expand(shape)


class GmmCoder(Coder):
    """A coder whose vocabulary is a GMM. Each Gaussian adds so many ``values`` to a region."""

    def __init__(
        self,
        gmm: GaussianMixture,
        values: int,
        regions: Sequence[str],
        threshold: float = POSTERIOR_THRESHOLD,
        **options: Any,
    ) -> None:
        super().__init__(gmm.components * values, regions, **options)
        valid = is_number(threshold) and 0 <= threshold < 1
        require(valid, "threshold", repr(threshold), "a number from 0 to below 1")
        self.gmm, self.threshold = gmm, float(threshold)
        self._gmm_shape = gmm.components, gmm.dimension
        self.regions.to(gmm.means.device)

    def _check_descriptors(self, descriptors: Tensor) -> None:
        if self.gmm.means.shape != self._gmm_shape:
            raise FvsvmError(
                f"This {type(self).__name__} was built for a mixture of shape {self._gmm_shape}, "
                f"and its gmm now has {tuple(self.gmm.means.shape)}: build a new one."
            )
        require_floats("descriptors", descriptors, ("N", "T", self.gmm.dimension))
        require_same_device("descriptors", descriptors, "the mixture", self.gmm.means)


class Regions(nn.Module):
    """The spatial pyramid: grids over an image, each of whose rectangles is a region.

    ``1x1`` is the whole image, and ``3x1`` three horizontal stripes. The lines of all the grids cut
    the image into zones. Statistics add, so a descriptor is counted once, in its zone, and
    ``membership`` (R, zones) sums zones into regions.
    """

    membership: Tensor

    def __init__(self, grids: Sequence[str]) -> None:
        super().__init__()
        self.grids = parse_grids("regions", grids)
        shapes = [grid_shape(grid) for grid in self.grids]
        tops, lefts = (
            sorted({Fraction(i, parts) for parts in axis for i in range(parts)})
            for axis in zip(*shapes, strict=True)
        )
        members = []
        for rows, columns in shapes:
            region = [int(y * rows) * columns + int(x * columns) for y in tops for x in lefts]
            members.append(torch.arange(rows * columns)[:, None] == torch.tensor(region))
        self.register_buffer("membership", torch.cat(members).float())
        self.zone_count = len(tops) * len(lefts)
        # Not tensors, which a cast of the module would round: a patch may lie exactly on a line.
        self.y_cuts, self.x_cuts = ([float(cut) for cut in cuts[1:]] for cuts in (tops, lefts))

    def sum_zones(self, values: Tensor) -> Tensor:
        """Turn sums by zone (N, zones, ...) into sums by region (N, R, ...)."""
        sums = matmul(self.membership.to(values), values[..., None].flatten(2))
        return sums.view(*sums.shape[:2], *values.shape[2:])

    def counts(self, zones: Tensor, dtype: torch.dtype) -> Tensor:
        """Return the number (N, R) of descriptors in each region, from their zones (N, T)."""
        return self.sum_zones(self.one_hot(zones).sum(2).to(dtype))

    def one_hot(self, zones: Tensor) -> Tensor:
        """Turn each descriptor's zone (N, T) into a mask (N, zones, T)."""
        return zones[:, None] == torch.arange(self.zone_count, device=zones.device)[:, None]

    def zones(self, positions: Tensor) -> Tensor:
        """Return the zone (...) of each position (..., 2), given as y and x from 0 to 1."""
        y, x = positions.unbind(-1)
        zones = torch.zeros_like(y, dtype=torch.int64)
        for cut in self.y_cuts:
            zones = zones + (y >= cut) * (len(self.x_cuts) + 1)
        for cut in self.x_cuts:
            zones = zones + (x >= cut)
        return zones


def _require_inside(positions: Tensor) -> None:
    if len(outside := positions[positions != positions.clamp(0, 1)]):
        raise FvsvmError(
            f"positions must be from 0 to 1, and one is {outside[0].item():g}: divide y by the "
            "image's height, and x by its width."
        )


def _checked_mask(mask: Tensor | None, descriptors: Tensor) -> Tensor:
    """Return the mask as booleans (N, T)."""
    if mask is None:
        return descriptors.new_ones(descriptors.shape[:2], dtype=torch.bool)
    require_shape("mask", mask, descriptors.shape[:2])
    if mask.is_floating_point():
        raise FvsvmError(f"mask must hold booleans, not {mask.dtype}: it cannot weigh descriptors.")
    return mask.to(descriptors.device, torch.bool)
