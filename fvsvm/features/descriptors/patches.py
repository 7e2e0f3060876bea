"""The pyramid and the grid of patches, which dense SIFT and the colour descriptor share."""

import dataclasses
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor

from fvsvm.features.config import ChannelSettings, PatchSettings
from fvsvm.features.descriptors.base import Batch, Descriptor, Staged
from fvsvm.features.descriptors.pyramid import (
    level_sizes,
    resize,
    resize_batch,
    resize_compiled,
    resize_stack,
    working_size,
)
from fvsvm.features.kernels import uses_numba
from fvsvm.runtime.compute import pinned_empty, to_device, uses_cpu_kernels
from fvsvm.runtime.devices import exact_products

CELLS = 4  # along each side of a patch


class DensePatches(Descriptor):
    """A descriptor of patches of 4×4 cells, on a regular grid over every level of a pyramid.

    A subclass defines ``planes`` and ``describe``, and may add a kernel as ``describe_compiled``. A
    CPU walks the pyramid in ``describe_samples``, and a GPU in ``describe_batch``.

    The grid is that of Kornia's ``DenseSIFTDescriptor`` without padding: the first cell is centred
    on the image's corner, so the outer cells overhang the border.
    """

    Settings: ClassVar[type[PatchSettings]] = PatchSettings

    def __init__(self, **settings: Any) -> None:
        super().__init__()
        self.settings: Any = self.Settings(**settings)
        self.max_pixels = self.settings.max_pixels

    @classmethod
    def of(cls, settings: ChannelSettings) -> Self:
        return cls(**settings.keys_of(cls.Settings))

    def spec(self) -> dict[str, Any]:
        return dataclasses.asdict(self.settings)

    def forward(self, pixels: np.ndarray) -> tuple[Tensor, Tensor]:
        """Return the descriptors (T, D) of one image (H, W, channels), and their positions."""
        batch = self.describe_samples([pixels])
        return batch.descriptors[0], batch.positions[0]

    def describe_samples(self, samples: Sequence[np.ndarray]) -> Batch:
        """Describe N images. On a CPU, those of one size share their grid and their resizing."""
        kinds = {(pixels.shape, pixels.dtype) for pixels in samples}
        if not uses_cpu_kernels(self.device) or len(kinds) > 1:
            return super().describe_samples(samples)
        stacked = np.concatenate(samples) if len(samples) > 1 else samples[0]
        planes = self.planes(stacked).unflatten(0, (len(samples), -1)).contiguous().numpy()
        if uses_numba():
            resized, describe = resize_compiled, self.describe_compiled
        else:
            resized, describe = _resize_uncompiled, self._describe_uncompiled
        tops = resized(planes, self._working_size(samples[0]))
        sizes = tuple(self._level_sizes(tops.shape[1:]))
        starts = tuple((self._starts(height), self._starts(width)) for height, width in sizes)
        positions = _centres(sizes, starts, self._span)[None].repeat(len(samples), axis=0)
        descriptors, first = np.empty((*positions.shape[:2], self.dimension), np.float32), 0
        for size, (y, x) in zip(sizes, starts, strict=True):  # each level fills its own rows
            rows = slice(first, first + len(y) * len(x))
            for level, own in zip(resized(tops, size), descriptors, strict=True):
                describe(level, own[rows].reshape(len(y), len(x), -1))
            first = rows.stop
        mask = np.ones(positions.shape[:2], bool)
        return Batch(*map(torch.from_numpy, (descriptors, positions, mask)))

    def stage(self, sample: np.ndarray) -> Staged:
        """Return the top of the image's pyramid."""
        return [resize(self.planes(sample), self._working_size(sample)).contiguous().numpy()]

    def describe_batch(self, staged: Sequence[Staged]) -> Batch:
        """Describe images of any sizes, padded to one. Patches in the padding are masked."""
        device, shape = self.device, np.max([top.shape for (top,) in staged], axis=0)
        tops = pinned_empty(device, (len(staged), *shape.tolist()), torch.float32)
        sizes = np.ones((self.settings.scales, len(staged), 2), int)  # 1 × 1 holds no patch
        for number, (padded, (top,)) in enumerate(zip(tops.numpy(), staged, strict=True)):
            (height, width), own = top.shape[:2], self._level_sizes(top.shape)
            padded[:height, :width], padded[:height, width:], padded[height:] = top, 0, 0
            sizes[: len(own), number] = own
        tops, sent = tops.to(device, non_blocking=True), to_device(torch.from_numpy(sizes), device)
        with exact_products(device):  # coarser rounding would pass for texture in a flat image
            levels = [
                self._describe_padded(resize_batch(tops, sent[0], own, largest), own)
                for own, largest in zip(sent, sizes.max(1).tolist(), strict=True)
                if min(largest) > 1
            ]
        return Batch(*(torch.cat(parts, 1) for parts in zip(*levels, strict=True)))

    def patch_sizes(self, pixels: np.ndarray, centres: Tensor) -> Tensor:
        sizes = self._level_sizes(self._working_size(pixels))
        counts = [len(self._starts(height)) * len(self._starts(width)) for height, width in sizes]
        shares = CELLS * self.settings.cell_size / np.repeat(sizes, counts, axis=0)
        return torch.from_numpy(shares).to(centres)

    def most_descriptors(self, shape: Sequence[int]) -> int:
        pixels = max(shape[0] * shape[1], self.settings.min_pixels)  # a CPU stages nothing
        return 2 * pixels // min(self.settings.stride, 4) ** 2

    def planes(self, pixels: np.ndarray) -> Tensor:
        """Return the float image to describe, as (H, W) or (H, W, channels)."""
        raise NotImplementedError

    def describe(self, levels: Tensor, inside: Tensor) -> Tensor:
        """Return the descriptors (N, T, D) of one level of N images. This is the definition.

        Where ``inside`` (N, H, W) is false, an image is padded with its edge.
        """
        raise NotImplementedError

    def describe_compiled(self, level: np.ndarray, out: np.ndarray) -> None:
        """Fill ``out`` (rows, columns, D) with ``describe`` of one level of one image, on a CPU."""
        self._describe_uncompiled(level, out)

    def _describe_uncompiled(self, level: np.ndarray, out: np.ndarray) -> None:
        inside = torch.ones(1, *level.shape[:2], dtype=torch.bool)
        out[:] = self.describe(torch.from_numpy(level)[None], inside).view(out.shape).numpy()

    def gather(self, cells: Tensor) -> Tensor:
        """Gather patches (N, T, 16 F) from the F values of the cell at each pixel (N, F, H, W).

        A patch is laid out by cell row, then cell column, then value.
        """
        cell, window = self.settings.cell_size, (self._span + 1, self.settings.stride)
        patches = cells.unfold(2, *window).unfold(3, *window)[..., ::cell, ::cell]
        return patches.permute(0, 2, 3, 4, 5, 1).reshape(len(cells), -1, self.dimension)

    @property
    def _span(self) -> int:
        """The pixels from the centre of a patch's first cell to that of its last."""
        return (CELLS - 1) * self.settings.cell_size

    def _working_size(self, pixels: np.ndarray) -> tuple[int, int]:
        s, patch = self.settings, CELLS * self.settings.cell_size
        limits = {key: getattr(s, key) for key in ("min_pixels", "max_pixels", "max_height")}
        return working_size(len(pixels), pixels.shape[1], **limits, patch=patch)

    def _level_sizes(self, shape: Sequence[int]) -> list[tuple[int, int]]:
        s = self.settings
        return level_sizes(shape, scales=s.scales, patch=CELLS * s.cell_size)

    def _end(self, side: Any) -> Any:
        """Return the pixel before which patches must start, along a ``side`` of this length."""
        return side + 1 - self.settings.cell_size % 2 - self._span

    def _starts(self, side: int) -> range:
        return range(0, self._end(side), self.settings.stride)

    def _describe_padded(self, images: Tensor, sizes: Tensor) -> Batch:
        """Describe one level of padded ``images``, whose true ``sizes`` are (N, 2)."""
        sides, sizes = images.shape[1:3], sizes[:, None]

        def grid(ends: Iterable[int], step: int) -> Tensor:
            axes = (torch.arange(0, end, step, device=images.device) for end in ends)
            return torch.stack(torch.meshgrid(*axes, indexing="ij"), dim=2)

        inside = (grid(sides, 1) < sizes[:, None]).all(3)
        starts = grid(map(self._end, sides), self.settings.stride).flatten(0, 1)
        positions = ((starts.double() + self._span / 2) / sizes).float()
        return Batch(self.describe(images, inside), positions, (starts < self._end(sizes)).all(2))


@lru_cache(maxsize=4)
def _centres(
    sizes: Sequence[Sequence[int]], starts: Sequence[Sequence[range]], span: int
) -> np.ndarray:
    """Return the y and x (T, 2) of the patches on these levels. Most datasets have few sizes."""
    levels = []
    for (height, width), (y, x) in zip(sizes, starts, strict=True):
        level = np.empty((len(y), len(x), 2), np.float32)
        level[..., 0] = (np.array(y)[:, None] + span / 2) / height
        level[..., 1] = (np.array(x) + span / 2) / width
        levels.append(level.reshape(-1, 2))
    return np.concatenate(levels)


def _resize_uncompiled(images: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    return resize_stack(torch.from_numpy(images), size).contiguous().numpy()
