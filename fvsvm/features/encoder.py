"""Descriptor, PCA and coder as one module that can be saved."""

import hashlib
from collections.abc import Mapping, Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from fvsvm.data.images.normalization import ImageNormalization
from fvsvm.features.coders.base import Coder, GmmCoder, MeanCoder
from fvsvm.features.coders.bov import BovCoder
from fvsvm.features.coders.fisher import FisherCoder
from fvsvm.features.coders.vlad import VladCoder
from fvsvm.features.config import BY_KIND, POOLINGS
from fvsvm.features.descriptors.base import Batch, Descriptor, GivenDescriptors
from fvsvm.features.descriptors.color import DenseColor
from fvsvm.features.descriptors.network import NetworkFeatures
from fvsvm.features.descriptors.sift import DenseSift
from fvsvm.features.descriptors.symmetric import SymmetricColor, SymmetricSift
from fvsvm.features.pca import Pca
from fvsvm.features.tiling import BRIGHT, DARK, pooled_dimension, spot_map
from fvsvm.runtime.compute import to_device
from fvsvm.runtime.devices import exact_products
from fvsvm.runtime.errors import FvsvmError
from fvsvm.runtime.files import digest

_DENSE = DenseSift, DenseColor, SymmetricSift, SymmetricColor
# A saved model names its parts by these keys, never by an import path.
DESCRIPTORS: dict[str, type[Descriptor]] = {
    kind.name: kind for kind in (*_DENSE, NetworkFeatures, GivenDescriptors)
}
CODERS: dict[str, type[Coder]] = {
    kind.name: kind for kind in (FisherCoder, VladCoder, BovCoder, MeanCoder)
}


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
    """From a sample to its vector: local descriptors, then PCA, then a coder that pools them.

    With ``poolings``, those make the vector of a tile, and an image's has each pooling in turn.
    """

    poolings: tuple[str, ...] = ()  # which one that release 1 pickled lacks

    def __init__(
        self,
        descriptor: Descriptor,
        pca: Pca | None,
        coder: Coder,
        position: bool = False,
        poolings: Sequence[str] = (),
    ) -> None:
        super().__init__()
        self.descriptor, self.pca, self.coder, self.position = descriptor, pca, coder, position
        self.poolings = tuple(poolings)
        self.dimension = max((c.stop for c in self.columns().values()), default=coder.dimension)

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle or a copy is on the CPU, and holds nothing that was laid out for this one."""
        tensors = {name: tensor.cpu() for name, tensor in self.state_dict().items()}
        return self.restore, (self.spec(), tensors)

    @property
    def device(self) -> torch.device:
        return self.descriptor.device

    @property
    def name(self) -> str:
        return " ".join((self.descriptor.name, *self.poolings))

    def pooled_by(self, *poolings: str) -> "Encoder":
        """With the same parts."""
        return Encoder(self.descriptor, self.pca, self.coder, self.position, poolings)

    def columns(self) -> dict[str, slice]:
        """Those of each pooling."""
        ends = [0, *accumulate(pooled_dimension(self.coder.width, p) for p in self.poolings)]
        return {p: slice(*each) for p, each in zip(self.poolings, pairwise(ends), strict=True)}

    def forward(self, samples: Sequence[np.ndarray]) -> Tensor:
        """From N arrays of pixels, or bags, of any sizes to vectors (N, dimension)."""
        return self.code(self.descriptor.describe_samples(samples))

    def code(self, batch: Batch) -> Tensor:
        """From descriptors to vectors: the PCA, and then the coder."""
        with exact_products(self.device):
            return self.coder(self._projected(batch))

    def code_tiles(self, tiles: Sequence[np.ndarray]) -> Tensor:
        """From N tiles of one size to (N, 3 width): for all patches, the dark and the bright."""
        batch = self.descriptor.describe_samples(tiles)
        maps = to_device(torch.from_numpy(np.stack([*map(spot_map, tiles)])), self.device)
        rows, columns = (
            (batch.positions[..., axis] * side).long().clamp(0, side - 1)
            for axis, side in enumerate(maps.shape[1:])
        )
        kinds = maps.flatten(1).gather(1, rows * maps.shape[2] + columns)
        with exact_products(self.device):
            whole, by_kind = self.coder.by_kind(self._projected(batch), kinds)
        return torch.cat([whole, by_kind[:, DARK], by_kind[:, BRIGHT]], dim=1)

    def attribute(self, pixels: np.ndarray, weight: Tensor) -> tuple[Tensor, Tensor]:
        """Each patch's part (T,) of ``weight`` · vector, and its top, left, bottom and right."""
        x, centres = self.descriptor(pixels)
        with exact_products(self.device):
            parts = self.coder.attribute(self._projected(Batch.of([x], [centres])), weight)
        reach = self.descriptor.patch_sizes(pixels, centres) / 2
        return parts, torch.cat([centres - reach, centres + reach], dim=1).clamp(0, 1)

    def _projected(self, batch: Batch) -> Batch:
        x = batch.descriptors if self.pca is None else self.pca(batch.descriptors)
        positions = self.descriptor.coded_positions(batch.positions)
        return Batch(with_position(x, positions) if self.position else x, positions, batch.real)

    def batch_bytes(self, shape: Sequence[int]) -> int:
        """That of the descriptor, with the posteriors and the vector."""
        gaussians = len(self.coder.gmm.weights) if isinstance(self.coder, GmmCoder) else 0
        values = 6 * gaussians * self.descriptor.most_descriptors(shape) + 8 * self.dimension
        return self.descriptor.batch_bytes(shape) + 4 * values

    def spec(self) -> dict[str, Any]:
        """With ``state_dict``, all that ``restore`` needs."""
        newer = {"reading": self.descriptor.reading.spec(), "poolings": list(self.poolings)}
        return {key: value for key, value in newer.items() if value} | {
            "descriptor": {"name": self.descriptor.name, "settings": self.descriptor.spec()},
            "position": self.position,
            "coder": {"name": self.coder.name, "settings": self.coder.spec()},
        }

    @classmethod
    def restore(cls, spec: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> "Encoder":
        def part(role: str, kinds: Mapping[str, Any]) -> Any:
            name, settings = spec[role]["name"], spec[role]["settings"]
            if name not in kinds:
                raise FvsvmError(f"This fvsvm has no {role} called {name!r}: upgrade fvsvm.")
            return kinds[name].restore(with_prefix(tensors, f"{role}."), **settings)

        pca = Pca(**with_prefix(tensors, "pca.")) if "pca.mean" in tensors else None
        descriptor, poolings = part("descriptor", DESCRIPTORS), spec.get("poolings", ())
        descriptor.read_as(ImageNormalization.restore(spec.get("reading", {})))
        encoder = cls(descriptor, pca, part("coder", CODERS), spec.get("position", False), poolings)
        if not encoder._is_consistent():
            raise ValueError("the parts of its encoder do not fit each other")
        return encoder

    def _is_consistent(self) -> bool:
        """The compiled kernels check no bounds, so a file's shapes must be checked for them."""
        given, pca, coder = self.descriptor.dimension, self.pca, self.coder
        is_tiled = self.descriptor.reading.tile is not None
        if is_tiled != bool(self.poolings) or not set(self.poolings) <= set(POOLINGS):
            return False
        if is_tiled and coder.regions.grids != BY_KIND:
            return False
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


def joined(encoders: Sequence[Encoder]) -> list[Encoder]:
    """Neighbours that pool the same tiles become one, whose vector has theirs side by side."""
    found: list[Encoder] = []
    for encoder in encoders:
        before = found[-1].poolings if found and encoder.poolings else ()
        is_new = before and set(before).isdisjoint(encoder.poolings)
        if is_new and fingerprint_of(found[-1].pooled_by()) == fingerprint_of(encoder.pooled_by()):
            encoder = found.pop().pooled_by(*before, *encoder.poolings)
        found.append(encoder)
    return found
