"""The interface of a local descriptor, and the descriptor that passes on a user's own."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from fvsvm.data.images.normalization import PLAIN, ImageNormalization
from fvsvm.features.config import ChannelSettings
from fvsvm.runtime.compute import to_device, uses_cpu_kernels
from fvsvm.runtime.errors import FvsvmError

Staged = list[np.ndarray]  # a sample as `Descriptor.stage` prepares it, the largest array first


class Batch(NamedTuple):
    """N samples' descriptors, padded to one length with finite values."""

    descriptors: Tensor  # (N, T, D)
    positions: Tensor  # (N, T, 2)
    mask: Tensor  # (N, T): false for padding

    @classmethod
    def of(cls, descriptors: Sequence[Tensor], positions: Sequence[Tensor]) -> "Batch":
        """Return the batch of each sample's descriptors (T, D) and positions (T, 2)."""
        mask = [each.new_ones(len(each), dtype=torch.bool) for each in positions]
        if len(mask) == 1:
            return cls(descriptors[0][None], positions[0][None], mask[0][None])
        return cls(*(pad_sequence(list(part), True) for part in (descriptors, positions, mask)))

    def samples(self) -> list[tuple[Tensor, Tensor]]:
        """Return each sample's descriptors and positions, without the padding."""
        kept = (to_device(mask.nonzero()[:, 0], self.mask.device) for mask in self.mask.cpu())
        return [(self.descriptors[n][rows], self.positions[n][rows]) for n, rows in enumerate(kept)]


class Descriptor(nn.Module):
    """A module that describes the patches of an image.

    ``forward`` returns one sample's descriptors (T, D), and their y and x (T, 2) from 0 to 1.
    ``describe_samples`` does so for several.
    """

    name: ClassVar[str]
    # The descriptor that this one equals until it is `oriented`. Two such channels describe once.
    plain_name: ClassVar[str | None] = None
    # If above 1, so many samples in a row go to `describe_batch` together on a CPU too.
    cpu_batch_size: ClassVar[int] = 1
    takes_any_bands: ClassVar[bool] = False  # or else only grey and RGB
    reading = PLAIN  # how an image's file becomes the pixels that it is given
    dimension: int
    max_pixels: int  # a larger image is shrunk to this area
    anchor: Tensor  # an empty buffer, which follows the module to its device

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("anchor", torch.empty(0), persistent=False)

    @property
    def device(self) -> torch.device:
        return self.anchor.device

    @classmethod
    def of(cls, settings: ChannelSettings) -> Self:
        """Build the descriptor that a channel's ``settings`` ask for."""
        raise NotImplementedError

    def set_normalization(self, reading: ImageNormalization) -> None:
        """Set how its images are read, or refuse bands that it cannot take."""
        if len(reading.bands) not in (0, 1, 3) and not self.takes_any_bands:
            raise FvsvmError(
                f"The {self.name} descriptor takes one band or three, and is given "
                f"{len(reading.bands)}: pick them with features.bands, as in [3,2,1]."
            )
        self.reading = reading

    def spec(self) -> dict[str, Any]:
        """Return the plain settings that ``restore`` needs beside the ``state_dict``."""
        raise NotImplementedError

    @classmethod
    def restore(cls, tensors: Mapping[str, Tensor], **spec: Any) -> Self:
        return cls(**spec)

    def describe_samples(self, samples: Sequence[np.ndarray]) -> Batch:
        """Describe N samples. On a CPU, a sample's result does not depend on the others."""
        if uses_cpu_kernels(self.device):
            return Batch.of(*zip(*map(self, samples), strict=True))
        return self.describe_batch([*map(self.stage, samples)])

    def stage(self, sample: np.ndarray) -> Staged:
        """Prepare a sample on the CPU for ``describe_batch``."""
        return [sample]

    def describe_batch(self, staged: Sequence[Staged]) -> Batch:
        """Describe N staged samples together, on the descriptor's device."""
        return Batch.of(*zip(*(self(sample) for (sample,) in staged), strict=True))

    def oriented(self, descriptors: Tensor, positions: Tensor) -> tuple[Tensor, Tensor]:
        """Return descriptors (..., D) and their positions (..., 2) as the PCA is to take them."""
        return descriptors, positions

    def patch_sizes(self, pixels: np.ndarray, centres: Tensor) -> Tensor:
        """Return the height and width (T, 2) of the patches at these ``centres``, from 0 to 1."""
        raise NotImplementedError

    def most_descriptors(self, shape: Sequence[int]) -> int:
        """Estimate the most descriptors that a staged sample of this ``shape`` has."""
        return shape[0]

    def batch_bytes(self, shape: Sequence[int]) -> int:
        """Estimate the memory that a batch takes for each staged sample, padded to ``shape``."""
        return 48 * self.dimension * self.most_descriptors(shape)


class GivenDescriptors(Descriptor):
    """The descriptor that returns a user's own bag (T, D) as it is.

    The order of the rows stands for y, so ``3x1`` cuts a sequence into thirds.
    """

    name = "bags"

    def __init__(self, dimension: int) -> None:
        super().__init__()
        self.dimension = dimension

    def spec(self) -> dict[str, Any]:
        return {"dimension": self.dimension}

    def forward(self, bag: np.ndarray) -> tuple[Tensor, Tensor]:
        positions = torch.full((len(bag), 2), 0.5)
        positions[:, 0] = (torch.arange(len(bag)) + 0.5) / len(bag)
        return to_device(torch.from_numpy(bag), self.device), to_device(positions, self.device)
