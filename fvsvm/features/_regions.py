"""The spatial pyramid."""

from collections.abc import Sequence
from fractions import Fraction

import torch
from torch import Tensor, nn

from fvsvm.features._settings import grid_shape, parse_grids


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
