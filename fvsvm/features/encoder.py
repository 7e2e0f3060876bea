"""The encoder, which takes an image to its vector: descriptor, PCA and coder as one module."""

import hashlib
from collections.abc import Mapping, Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from fvsvm.data.images.normalization import ImageNormalization
from fvsvm.features.config import POOLINGS, TILE_REGIONS, ChannelSettings, OwnNetwork
from fvsvm.features.descriptors.base import Batch, Descriptor, GivenDescriptors
from fvsvm.features.descriptors.color import DenseColor
from fvsvm.features.descriptors.module import ModuleFeatures
from fvsvm.features.descriptors.network import NetworkFeatures
from fvsvm.features.descriptors.sift import DenseSift
from fvsvm.features.descriptors.symmetric import SymmetricColor, SymmetricSift
from fvsvm.features.tiling import BRIGHT, DARK, pooled_dimension, spot_map
from fvsvm.nn.coder import Coder, GmmCoder
from fvsvm.nn.gmm import GaussianMixture, mixture_tensors
from fvsvm.nn.pca import PCA, restore_pca
from fvsvm.nn.pooling import VLAD, BovCoder, FisherVector, MeanCoder
from fvsvm.runtime.compute import to_device
from fvsvm.runtime.devices import exact_products
from fvsvm.runtime.errors import FvsvmError, require
from fvsvm.runtime.files import digest

# A new descriptor or coder goes here. A saved model names its parts by these keys.
DESCRIPTORS: dict[str, type[Descriptor]] = {
    kind.name: kind
    for kind in (
        DenseSift,
        DenseColor,
        SymmetricSift,
        SymmetricColor,
        NetworkFeatures,
        ModuleFeatures,
        GivenDescriptors,
    )
}
CODERS: dict[str, type[Coder]] = {
    kind.name: kind for kind in (FisherVector, VLAD, BovCoder, MeanCoder)
}


class Encoder(nn.Module):
    """A module that turns samples into vectors: local descriptors, then PCA, then a coder.

    With ``position``, a descriptor's y and x are appended after the PCA. With ``poolings``, those
    steps make the vector of a tile, and an image's vector joins each pooling of its tiles.
    """

    def __init__(
        self,
        descriptor: Descriptor,
        pca: PCA | None,
        coder: Coder,
        position: bool = False,
        poolings: Sequence[str] = (),
    ) -> None:
        super().__init__()
        self.descriptor, self.pca, self.coder, self.position = descriptor, pca, coder, position
        coder.requires_grad_(False)  # or it would leave the CPU's kernels for torch's graph
        self.poolings = tuple(poolings)
        self.dimension = max((c.stop for c in self.columns().values()), default=coder.dimension)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle or copy as ``spec`` and CPU tensors, without what was laid out for this CPU."""
        tensors = {name: tensor.cpu() for name, tensor in self.tensors().items()}
        return self.restore, (self.spec(), tensors), network_of([self])

    def __setstate__(self, network: Any) -> None:
        attach_network([self], network)

    @property
    def device(self) -> torch.device:
        return self.descriptor.device

    @property
    def name(self) -> str:
        return " ".join((self.descriptor.name, *self.poolings))

    def with_poolings(self, *poolings: str) -> "Encoder":
        """Return an encoder that shares these parts, and has other ``poolings``."""
        return Encoder(self.descriptor, self.pca, self.coder, self.position, poolings)

    def columns(self) -> dict[str, slice]:
        """Return the columns of the vector that each pooling fills."""
        ends = [0, *accumulate(pooled_dimension(self.coder.width, p) for p in self.poolings)]
        return {p: slice(*each) for p, each in zip(self.poolings, pairwise(ends), strict=True)}

    def forward(self, samples: Sequence[np.ndarray]) -> Tensor:
        """Return the vectors (N, dimension) of N images, or bags of descriptors, of any sizes."""
        return self.code(self.descriptor.describe_samples(samples))

    def code(self, batch: Batch) -> Tensor:
        """Return the vectors (N, dimension) of a batch of descriptors: the PCA, then the coder."""
        with exact_products(self.device):
            x, positions, mask = self._projected(batch)
            return self.coder.code(x, mask, positions)

    def code_tiles(self, tiles: Sequence[np.ndarray]) -> Tensor:
        """Return (N, 3 width) for N tiles of one size: all patches, the dark and the bright."""
        batch = self.descriptor.describe_samples(tiles)
        maps = to_device(torch.from_numpy(np.stack([*map(spot_map, tiles)])), self.device)
        rows, columns = (
            (batch.positions[..., axis] * side).long().clamp(0, side - 1)
            for axis, side in enumerate(maps.shape[1:])
        )
        kinds = maps.flatten(1).gather(1, rows * maps.shape[2] + columns)
        with exact_products(self.device):
            x, _, mask = self._projected(batch)
            whole, by_kind = self.coder.code_by_kind(x, kinds.where(mask, -1))
        return torch.cat([whole, by_kind[:, DARK], by_kind[:, BRIGHT]], dim=1)

    def attribute(self, pixels: np.ndarray, weight: Tensor) -> tuple[Tensor, Tensor]:
        """Return each patch's term (T,) of ``weight`` · vector, and its box (T, 4).

        A box is the top, left, bottom and right, from 0 to 1.
        """
        x, centres = self.descriptor(pixels)
        with exact_products(self.device):
            x, positions, _ = self._projected(Batch.of([x], [centres]))
            parts = self.coder.attribute(x[0], positions[0], weight)
        reach = self.descriptor.patch_sizes(pixels, centres) / 2
        return parts, torch.cat([centres - reach, centres + reach], dim=1).clamp(0, 1)

    def _projected(self, batch: Batch) -> Batch:
        """Return the batch as the coder takes it: after the PCA, and with any position appended."""
        x, positions = self.descriptor.oriented(batch.descriptors, batch.positions)
        if self.pca is not None:
            x = self.pca.project(x, positions if self.position else None)
        return Batch(x, positions, batch.mask)

    def batch_bytes(self, shape: Sequence[int]) -> int:
        """Estimate the memory that a batch takes for each staged sample of this ``shape``."""
        gaussians = self.coder.gmm.components if isinstance(self.coder, GmmCoder) else 0
        values = 6 * gaussians * self.descriptor.most_descriptors(shape) + 8 * self.dimension
        return self.descriptor.batch_bytes(shape) + 4 * values

    def tensors(self, prefix: str = "") -> dict[str, Tensor]:
        """Return what a file holds: the state dict, with a mixture by its plain values."""
        found = self.descriptor.state_dict(prefix=f"{prefix}descriptor.")
        if self.pca is not None:
            found |= self.pca.state_dict(prefix=f"{prefix}pca.")
        if isinstance(self.coder, GmmCoder):
            found |= mixture_tensors(self.coder.gmm, f"{prefix}coder.gmm.")
        return found

    def spec(self) -> dict[str, Any]:
        """Return the plain settings that ``restore`` needs beside the ``tensors``."""
        optional = {"reading": self.descriptor.reading.spec(), "poolings": list(self.poolings)}
        return {key: value for key, value in optional.items() if value} | {
            "descriptor": {"name": self.descriptor.name, "settings": self.descriptor.spec()},
            "position": self.position,
            "coder": {"name": self.coder.name, "settings": self.coder.spec()},
        }

    @classmethod
    def restore(cls, spec: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> "Encoder":
        """Rebuild an encoder from its ``spec`` and its ``tensors``."""

        def kind_of(role: str, kinds: Mapping[str, Any]) -> Any:
            if (name := spec[role]["name"]) not in kinds:
                raise FvsvmError(f"This fvsvm has no {role} called {name!r}: upgrade fvsvm.")
            return kinds[name]

        descriptor = kind_of("descriptor", DESCRIPTORS).restore(
            strip_prefix(tensors, "descriptor."), **spec["descriptor"]["settings"]
        )
        descriptor.set_normalization(ImageNormalization.restore(spec.get("reading", {})))
        kind, projection = kind_of("coder", CODERS), strip_prefix(tensors, "pca.")
        mixture = strip_prefix(tensors, "coder.gmm.")
        learned = [*projection.values(), *mixture.values()]
        if not all(each.dtype == torch.float32 and each.isfinite().all() for each in learned):
            raise ValueError("its vocabulary is not finite float32")
        try:
            pca = restore_pca(**projection) if projection else None
            gmm = [GaussianMixture.from_parameters(**mixture)] if issubclass(kind, GmmCoder) else []
            coder = kind(*gmm, **spec["coder"]["settings"])
        except FvsvmError as error:  # no argument of the user's is at fault, but the file
            raise ValueError(str(error)) from error
        encoder = cls(descriptor, pca, coder, spec.get("position", False), spec.get("poolings", ()))
        if not encoder._is_consistent():
            raise ValueError("the parts of its encoder do not fit each other")
        return encoder

    def _is_consistent(self) -> bool:
        """Return True if the parts' settings and dimensions fit each other."""
        given, pca, coder = self.descriptor.dimension, self.pca, self.coder
        is_tiled = self.descriptor.reading.tile is not None
        if is_tiled != bool(self.poolings) or not set(self.poolings) <= set(POOLINGS):
            return False
        if (is_tiled and coder.regions.grids != TILE_REGIONS) or (self.position and pca is None):
            return False
        if pca is not None and pca.dimension != given:
            return False
        local = (given if pca is None else pca.components or given) + 2 * self.position
        return local == (coder.gmm.dimension if isinstance(coder, GmmCoder) else coder.width)


def build_coder(settings: ChannelSettings, given: GaussianMixture | int) -> Coder:
    """Return the coder that ``settings`` name, given its mixture or, for the mean, its width."""
    kind: Any = CODERS[settings.coder]
    return kind(given, **{key: getattr(settings, key) for key in kind.keys if key != "width"})


def descriptor_class(name: str, settings: ChannelSettings) -> type[Descriptor]:
    """Return the class of the channel ``name``. A user's network takes the place of timm's."""
    is_own = name == NetworkFeatures.name and isinstance(settings.network, OwnNetwork)
    return ModuleFeatures if is_own else DESCRIPTORS[name]


def network_of(encoders: Sequence[Encoder]) -> Any:
    """Return the encoders' frozen copy of the user's network, or None if they have none.

    It serves wherever the network does, as ``features``. It is pickled as the network itself.
    """
    own = (each.descriptor for each in encoders if isinstance(each.descriptor, ModuleFeatures))
    return next((each.snapshot for each in own), None)


def attach_network(encoders: Sequence[Encoder], network: Any) -> None:
    """Give restored encoders the user's network. Refuse one that is missing, spare or another."""
    own = [each.descriptor for each in encoders if isinstance(each.descriptor, ModuleFeatures)]
    if network is None:
        if own:
            raise FvsvmError(
                f"This model was trained on your own network ({own[0].spec()['architecture']}), "
                "and a saved model holds no code: load it in Python with that network, as in "
                "fvsvm.load(path, features=network)."
            )
        return
    require(callable(network), "features", network, "the module or function that trained the model")
    given = OwnNetwork(network)
    require(bool(own), "features", given, "None, since this model needs no network of yours")
    for descriptor in own:
        descriptor.attach(network)


def joined(encoders: Sequence[Encoder]) -> list[Encoder]:
    """Merge neighbouring encoders that differ only in their poolings, so tiles are coded once.

    A merged encoder's vector has theirs side by side.
    """
    found: list[Encoder] = []
    for encoder in encoders:
        before = found[-1].poolings if found and encoder.poolings else ()
        is_new = before and set(before).isdisjoint(encoder.poolings)
        if is_new and fingerprint_of(found[-1].with_poolings()) == fingerprint_of(
            encoder.with_poolings()
        ):
            encoder = found.pop().with_poolings(*before, *encoder.poolings)
        found.append(encoder)
    return found


def fingerprint_of(part: Any) -> str:
    """Return a hash of the settings and tensors of a descriptor or an encoder, for the cache."""
    values = hashlib.sha256()
    for tensor in (part.tensors() if isinstance(part, Encoder) else part.state_dict()).values():
        values.update(tensor.numpy(force=True).tobytes())
    return digest([type(part).__name__, part.spec(), values.hexdigest()])


def strip_prefix(tensors: Mapping[str, Tensor], prefix: str) -> dict[str, Tensor]:
    """Return the tensors whose names start with ``prefix``, under the rest of their names."""
    return {name[len(prefix) :]: t for name, t in tensors.items() if name.startswith(prefix)}
