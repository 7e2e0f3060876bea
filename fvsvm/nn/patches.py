"""The pyramid of an image and its grid of patches, which all dense descriptors share."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import DTypeLike
from torch import Tensor
from torch.nn.functional import interpolate

from fvsvm.runtime.threads import parallel_for

CELLS = 4  # along each side of a patch
LUMA = 0.299, 0.587, 0.114  # ITU-R 601, as in Pillow and Kornia


class PatchGrid(NamedTuple):
    """Patches of 4×4 cells, ``stride`` pixels apart, on up to ``scales`` levels that are √2 apart.

    The grid is that of Kornia's ``DenseSIFTDescriptor`` without padding: the first cell is centred
    on the image's corner, so the outer cells overhang the border. Patches are listed by level,
    then row, then column.
    """

    cell_size: int
    stride: int
    scales: int

    @property
    def patch(self) -> int:
        """The side of a patch, in pixels."""
        return CELLS * self.cell_size

    @property
    def span(self) -> int:
        """The pixels from the centre of a patch's first cell to that of its last."""
        return (CELLS - 1) * self.cell_size

    def end(self, side: Any) -> Any:
        """Return the pixel before which patches must start, along a ``side`` of this length."""
        return side + 1 - self.cell_size % 2 - self.span

    def count(self, side: int) -> int:
        """Return the number of patches along a ``side`` of this length."""
        return (self.end(side) + self.stride - 1) // self.stride

    def level_sizes(self, size: Sequence[int]) -> list[tuple[int, int]]:
        """Return ``size``, and then the sizes of the further levels that hold a patch."""
        shrinks = [math.sqrt(2) ** level for level in range(self.scales)]
        sizes = [(round(size[0] / shrink), round(size[1] / shrink)) for shrink in shrinks]
        return [each for each in sizes if min(each) >= self.patch]

    def positions(self, size: Sequence[int], dtype: DTypeLike = np.float32) -> np.ndarray:
        """Return the y and x (T, 2) of the patches' centres, from 0 to 1."""
        levels = []
        for height, width in self.level_sizes(size):
            y, x = (np.arange(0, self.end(n), self.stride) + self.span / 2 for n in (height, width))
            level = np.empty((len(y), len(x), 2), dtype)
            level[..., 0], level[..., 1] = y[:, None] / height, x / width
            levels.append(level.reshape(-1, 2))
        return np.concatenate(levels)

    def gather(self, cells: Tensor) -> Tensor:
        """Gather patches (N, T, 16 F) from the F values of the cell at each pixel (N, F, H, W).

        A patch is laid out by cell row, then cell column, then value.
        """
        cell, window = self.cell_size, (self.span + 1, self.stride)
        patches = cells.unfold(2, *window).unfold(3, *window)[..., ::cell, ::cell]
        return patches.permute(0, 2, 3, 4, 5, 1).flatten(3).flatten(1, 2)

    def describe(self, images: Tensor, of_level: Callable[[Tensor], Tensor]) -> Tensor:
        """Return the descriptors (N, T, d) of images (N, H, W, ...), from those ``of_level``."""
        sizes = self.level_sizes(images.shape[1:3])
        return torch.cat([of_level(resize_stack(images, size)) for size in sizes], dim=1)

    def describe_compiled(
        self, images: np.ndarray, fill: Callable[[np.ndarray, np.ndarray], None], dimension: int
    ) -> Tensor:
        """Do ``describe`` by CPU kernels, for a contiguous array of float32.

        ``fill`` takes one level of one image, and its descriptors (rows, columns, d) to write.
        """
        sizes = self.level_sizes(images.shape[1:3])
        shapes = [(self.count(height), self.count(width)) for height, width in sizes]
        found = np.empty((len(images), sum(map(math.prod, shapes)), dimension), np.float32)

        def run(own: slice) -> None:
            first = 0
            for size, shape in zip(sizes, shapes, strict=True):
                rows = slice(first, first + math.prod(shape))
                for level, out in zip(resize_compiled(images[own], size), found[own], strict=True):
                    fill(level, out[rows].reshape(*shape, dimension))
                first = rows.stop

        parallel_for(run, len(images), found.size)
        return torch.from_numpy(found)


def resize_stack(images: Tensor, size: tuple[int, ...]) -> Tensor:
    """Resize images (N, H, W) or (N, H, W, channels), bilinearly and with antialiasing."""
    if images.shape[1:3] == size:
        return images
    if not images.numel():  # CUDA's kernel fails on an empty batch
        return images.reshape(0, *size, *images.shape[3:])
    planes = images[:, None] if images.ndim == 3 else images.permute(0, 3, 1, 2)
    planes = interpolate(planes, size, mode="bilinear", antialias=True)
    return planes[:, 0] if images.ndim == 3 else planes.permute(0, 2, 3, 1)


def resize_compiled(images: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    """Do ``resize_stack`` by a CPU kernel, for a contiguous array of float32."""
    if images.shape[1:3] == size:
        return images
    from fvsvm.nn.kernels.resize import resize_into

    channels = math.prod(images.shape[3:])
    out = np.empty((len(images), *size, channels), np.float32)
    resize_into(images.reshape(*images.shape[:3], channels), out)
    return out.reshape(len(images), *size, *images.shape[3:])
