"""The base of the dense descriptors, which takes images of any sizes to a ``PatchGrid``."""

import dataclasses
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor

from fvsvm.features.config import ChannelSettings, PatchSettings
from fvsvm.features.descriptors.base import Batch, Descriptor, Staged
from fvsvm.features.descriptors.pyramid import resize_batch, working_size
from fvsvm.nn.kernels import uses_numba
from fvsvm.nn.patches import PatchGrid, resize_compiled, resize_stack
from fvsvm.runtime.compute import pinned_empty, to_device, uses_cpu_kernels
from fvsvm.runtime.devices import exact_products


class DensePatches(Descriptor):
    """A descriptor of the patches on a ``grid``, of an image that is brought to its working size.

    A subclass defines ``planes`` and ``describe``, and may add a kernel as ``describe_compiled``. A
    CPU walks the pyramid in ``describe_samples``, and a GPU in ``describe_batch``.
    """

    Settings: ClassVar[type[PatchSettings]] = PatchSettings

    def __init__(self, **settings: Any) -> None:
        super().__init__()
        self.settings: Any = self.Settings(**settings)
        self.max_pixels = self.settings.max_pixels
        self.grid = PatchGrid(self.settings.cell_size, self.settings.stride, self.settings.scales)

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
        planes = self.planes(stacked).unflatten(0, (len(samples), -1)).contiguous()
        size = self._working_size(samples[0])
        if uses_numba():
            tops = resize_compiled(planes.numpy(), size)
            found = self.grid.describe_compiled(tops, self.describe_compiled, self.dimension)
        else:
            found = self.grid.describe(resize_stack(planes, size), self._describe_each)
        positions = _positions(self.grid, size)[None].repeat(len(samples), axis=0)
        mask = np.ones(positions.shape[:2], bool)
        return Batch(found, torch.from_numpy(positions), torch.from_numpy(mask))

    def stage(self, sample: np.ndarray) -> Staged:
        """Return the top of the image's pyramid."""
        (top,) = resize_stack(self.planes(sample)[None], self._working_size(sample))
        return [top.contiguous().numpy()]

    def describe_batch(self, staged: Sequence[Staged]) -> Batch:
        """Describe images of any sizes, padded to one. Patches in the padding are masked."""
        device, shape = self.device, np.max([top.shape for (top,) in staged], axis=0)
        tops = pinned_empty(device, (len(staged), *shape.tolist()), torch.float32)
        sizes = np.ones((self.settings.scales, len(staged), 2), int)  # 1 × 1 holds no patch
        for number, (padded, (top,)) in enumerate(zip(tops.numpy(), staged, strict=True)):
            (height, width), own = top.shape[:2], self.grid.level_sizes(top.shape)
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
        sizes = self.grid.level_sizes(self._working_size(pixels))
        counts = [self.grid.count(height) * self.grid.count(width) for height, width in sizes]
        shares = self.grid.patch / np.repeat(sizes, counts, axis=0)
        return torch.from_numpy(shares).to(centres)

    def most_descriptors(self, shape: Sequence[int]) -> int:
        pixels = max(shape[0] * shape[1], self.settings.min_pixels)  # a CPU stages nothing
        return 2 * pixels // min(self.settings.stride, 4) ** 2

    def planes(self, pixels: np.ndarray) -> Tensor:
        """Return the float image to describe, as (H, W) or (H, W, channels)."""
        raise NotImplementedError

    def describe(self, levels: Tensor, inside: Tensor | None) -> Tensor:
        """Return the descriptors (N, T, D) of one level of N images. This is the definition.

        Where ``inside`` (N, H, W) is false, an image is padded with its edge.
        """
        raise NotImplementedError

    def describe_compiled(self, level: np.ndarray, out: np.ndarray) -> None:
        """Fill ``out`` (rows, columns, D) with ``describe`` of one level of one image, on a CPU."""
        out[:] = self.describe(torch.from_numpy(level)[None], None).view(out.shape).numpy()

    def _describe_each(self, levels: Tensor) -> Tensor:
        """Describe one image at a time, since a product rounds by the size of its batch."""
        return torch.cat([self.describe(level[None], None) for level in levels.contiguous()])

    def _working_size(self, pixels: np.ndarray) -> tuple[int, int]:
        s = self.settings
        limits = {key: getattr(s, key) for key in ("min_pixels", "max_pixels", "max_height")}
        return working_size(len(pixels), pixels.shape[1], **limits, patch=self.grid.patch)

    def _describe_padded(self, images: Tensor, sizes: Tensor) -> Batch:
        """Describe one level of padded ``images``, whose true ``sizes`` are (N, 2)."""
        sides, sizes = images.shape[1:3], sizes[:, None]

        def grid(ends: Iterable[int], step: int) -> Tensor:
            axes = (torch.arange(0, end, step, device=images.device) for end in ends)
            return torch.stack(torch.meshgrid(*axes, indexing="ij"), dim=2)

        inside = (grid(sides, 1) < sizes[:, None]).all(3)
        starts = grid(map(self.grid.end, sides), self.settings.stride).flatten(0, 1)
        positions = ((starts.double() + self.grid.span / 2) / sizes).float()
        return Batch(
            self.describe(images, inside), positions, (starts < self.grid.end(sizes)).all(2)
        )


_positions = lru_cache(maxsize=16)(PatchGrid.positions)  # most datasets have few sizes
