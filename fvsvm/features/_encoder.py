"""Descriptor, PCA and coder as one module that can be saved."""

import hashlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from fvsvm._files import digest
from fvsvm._precision import exact_products
from fvsvm.features._bov import BovCoder
from fvsvm.features._cnn import NetworkFeatures
from fvsvm.features._coder import Coder, GmmCoder, MeanCoder
from fvsvm.features._color import DenseColor
from fvsvm.features._descriptor import Batch, Descriptor, GivenDescriptors
from fvsvm.features._fisher import FisherCoder
from fvsvm.features._pca import Pca
from fvsvm.features._sift import DenseSift

# A saved model names its parts by these keys, never by an import path.
DESCRIPTORS: dict[str, type[Descriptor]] = {
    kind.name: kind for kind in (DenseSift, DenseColor, NetworkFeatures, GivenDescriptors)
}
CODERS: dict[str, type[Coder]] = {kind.name: kind for kind in (FisherCoder, BovCoder, MeanCoder)}


def with_prefix(tensors: Mapping[str, Tensor], prefix: str) -> dict[str, Tensor]:
    """The tensors whose names start with ``prefix``, without it."""
    return {name[len(prefix) :]: t for name, t in tensors.items() if name.startswith(prefix)}


def fingerprint_of(part: Any) -> str:
    """Name the function that a descriptor or an encoder computes, for the cache."""
    values = hashlib.sha256()
    for tensor in part.state_dict().values():
        values.update(tensor.numpy(force=True).tobytes())
    return digest([type(part).__name__, part.spec(), values.hexdigest()])


def with_position(descriptors: Tensor, positions: Tensor) -> Tensor:
    """Append y and x, about the image's centre."""
    return torch.cat([descriptors, positions.to(descriptors.dtype) - 0.5], dim=-1)


class Encoder(nn.Module):
    """From a sample to its vector: local descriptors, then PCA, then a coder that pools them."""

    def __init__(
        self, descriptor: Descriptor, pca: Pca | None, coder: Coder, position: bool = False
    ) -> None:
        super().__init__()
        self.descriptor, self.pca, self.coder, self.position = descriptor, pca, coder, position
        self.dimension = coder.dimension

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle or a copy is on the CPU, and holds nothing that was laid out for this one."""
        tensors = {name: tensor.cpu() for name, tensor in self.state_dict().items()}
        return self.restore, (self.spec(), tensors)

    @property
    def device(self) -> torch.device:
        return self.descriptor.device

    def forward(self, samples: Sequence[np.ndarray]) -> Tensor:
        """From N arrays of pixels, or bags, of any sizes to vectors (N, dimension)."""
        return self.code(self.descriptor.describe_samples(samples))

    def code(self, batch: Batch) -> Tensor:
        """From descriptors to vectors: the PCA, and then the coder."""
        with exact_products(self.device):
            return self.coder(self._projected(batch))

    def attribute(self, pixels: np.ndarray, weight: Tensor) -> tuple[Tensor, Tensor]:
        """Each patch's part (T,) of ``weight`` · vector, and its top, left, bottom and right."""
        x, centres = self.descriptor(pixels)
        with exact_products(self.device):
            parts = self.coder.attribute(self._projected(Batch.of([x], [centres])), weight)
        reach = self.descriptor.patch_sizes(pixels, centres) / 2
        return parts, torch.cat([centres - reach, centres + reach], dim=1).clamp(0, 1)

    def _projected(self, batch: Batch) -> Batch:
        x = batch.descriptors if self.pca is None else self.pca(batch.descriptors)
        if self.position:
            x = with_position(x, batch.positions)
        return batch._replace(descriptors=x)

    def batch_bytes(self, shape: Sequence[int]) -> int:
        """That of the descriptor, with the posteriors and the vector."""
        gaussians = len(self.coder.gmm.weights) if isinstance(self.coder, GmmCoder) else 0
        values = 6 * gaussians * self.descriptor.most_descriptors(shape) + 8 * self.dimension
        return self.descriptor.batch_bytes(shape) + 4 * values

    def spec(self) -> dict[str, Any]:
        """With ``state_dict``, all that ``restore`` needs."""
        return {
            "descriptor": {"name": self.descriptor.name, "settings": self.descriptor.spec()},
            "position": self.position,
            "coder": {"name": self.coder.name, "settings": self.coder.spec()},
        }

    @classmethod
    def restore(cls, spec: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> "Encoder":
        def part(role: str, kinds: Mapping[str, Any]) -> Any:
            name, settings = spec[role]["name"], spec[role]["settings"]
            return kinds[name].restore(with_prefix(tensors, f"{role}."), **settings)

        pca = Pca(**with_prefix(tensors, "pca.")) if "pca.mean" in tensors else None
        position = spec.get("position", False)
        encoder = cls(part("descriptor", DESCRIPTORS), pca, part("coder", CODERS), position)
        if not encoder._is_consistent():
            raise ValueError("the parts of its encoder do not fit each other")
        return encoder

    def _is_consistent(self) -> bool:
        """The compiled kernels check no bounds, so a file's shapes must be checked for them."""
        given, pca, coder = self.descriptor.dimension, self.pca, self.coder
        kept = given if pca is None or pca.axes is None else pca.axes.shape[-1]
        local = kept + 2 * self.position
        shapes = {"pca.mean": (given,), "pca.axes": (given, kept), "pca.scales": (kept,)}
        if isinstance(coder, GmmCoder):
            count = len(coder.gmm.weights)
            shapes["coder.gmm.weights"] = (count,)
            shapes |= dict.fromkeys(("coder.gmm.means", "coder.gmm.variances"), (count, local))
            if not ((coder.gmm.weights > 0).all() and (coder.gmm.variances > 0).all()):
                return False
        elif coder.width != local:
            return False
        own = {name: tensor for name, tensor in self.state_dict().items() if name in shapes}
        return all(
            (tensor.shape, tensor.dtype) == (shapes[name], torch.float32)
            and tensor.numel()
            and tensor.isfinite().all()
            for name, tensor in own.items()
        )
