"""A network's features as descriptors: what all networks share, and those that timm builds."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import interpolate

from fvsvm.features.config import ChannelSettings
from fvsvm.features.descriptors.architectures import Architecture, tagged_name
from fvsvm.features.descriptors.backbones import (
    ANY_SHAPE,
    create_network,
    drop_blocks_after,
    patch_side,
    require_tokens,
    token_maps,
)
from fvsvm.features.descriptors.base import Batch, Descriptor, Staged
from fvsvm.features.descriptors.pyramid import to_rgb, working_size
from fvsvm.runtime.compute import TASK_ROWS, LocalRngMode, pinned_empty, to_device, uses_cpu_kernels
from fvsvm.runtime.devices import exact_products, is_out_of_memory
from fvsvm.runtime.errors import FvsvmError, first_line, require, require_between

_STRIDE = 32  # networks halve an image five times, and some cannot halve an odd side
_LEAST_SIDE = 96
_CPU_IMAGES, _CPU_PIXELS = 8, 1 << 18  # of a batch. A larger one would leave the CPU's cache
_PIXEL_BYTES = 1024  # of a network's activations, as for a ResNet-50
_SHAPE_ERRORS = AssertionError, RuntimeError, ValueError  # each family has its own


class NetworkDescriptor(Descriptor):
    """What all networks share: the sizes of an image, its batches, and the places of a map.

    Every image is scaled to ``max_pixels``. A network with a ``fixed_size`` sees it stretched to
    that, at one scale. Images are resized bilinearly, unless ``bicubic``. A subclass defines
    ``feature_maps``.
    """

    # A network may round by the size of its batch, so the tasks are the same in every run.
    cpu_batch_size = TASK_ROWS
    mean: Tensor
    std: Tensor

    def __init__(
        self,
        architecture: str,
        fixed_size: Sequence[int] | None,
        max_pixels: int,
        scales: int,
        bicubic: bool,
        stride: int = _STRIDE,
    ) -> None:
        super().__init__()
        self._architecture, self._fixed_size = architecture, fixed_size and list(fixed_size)
        self.max_pixels, self._scales, self.bicubic = max_pixels, scales, bicubic
        self.stride = stride  # of which sides are multiples
        self.least_side = math.ceil(_LEAST_SIDE / stride) * stride
        self._set_colors([0.0], [1.0])

    def spec(self) -> dict[str, Any]:
        return {
            "architecture": self._architecture,
            "fixed_size": self._fixed_size,
            "max_pixels": self.max_pixels,
            "scales": self._scales,
        }

    def normalize(self, images: Tensor) -> Tensor:
        """Return images (N, H, W, 3), with white at 1, as the network takes them."""
        return (images - self.mean) / self.std

    def feature_maps(self, images: Tensor) -> Tensor:
        """Return the network's maps (N, rows, columns, D) of normalised images (N, H, W, 3)."""
        raise NotImplementedError

    def forward(self, pixels: np.ndarray) -> tuple[Tensor, Tensor]:
        batch = self.describe_batch([self.stage(pixels)])
        return batch.descriptors[0], batch.positions[0]

    def stage(self, sample: np.ndarray) -> Staged:
        """Return the image at each scale, as float RGB."""
        planes = to_rgb(sample).contiguous()[None].permute(0, 3, 1, 2)
        mode = "bicubic" if self.bicubic else "bilinear"
        sizes = self._level_sizes(sample)
        levels = (interpolate(planes, size, mode=mode, antialias=True) for size in sizes)
        return [level[0].permute(1, 2, 0).contiguous().numpy() for level in levels]

    def describe_batch(self, staged: Sequence[Staged]) -> Batch:
        """Run the levels of each size through the network together. Padding would change them."""
        by_size = defaultdict(list)
        for level in chain.from_iterable(staged):
            by_size[level.shape].append(level)
        found = {size: self._describe(levels) for size, levels in by_size.items()}
        descriptors, positions = [], []
        for levels in staged:
            own, places = zip(*(next(found[level.shape]) for level in levels), strict=True)
            descriptors.append(torch.cat(own))
            positions.append(torch.cat(places))
        return Batch.of(descriptors, positions)

    def patch_sizes(self, pixels: np.ndarray, centres: Tensor) -> Tensor:
        """Return the size of each place's cell of the map, though the network sees beyond it."""
        is_first = torch.cat([centres.new_ones(1), (centres.diff(dim=0) < 0).all(1)]).bool()
        return 2 * centres[is_first][is_first.cumsum(0) - 1]

    def most_descriptors(self, shape: Sequence[int]) -> int:
        return 2 * self.max_pixels // min(self.stride, 14) ** 2  # few networks have a finer grid

    def batch_bytes(self, shape: Sequence[int]) -> int:
        return _PIXEL_BYTES * shape[0] * shape[1]

    def _level_sizes(self, pixels: np.ndarray) -> list[tuple[int, ...]]:
        """Return the height and width of each scale, in multiples of the network's stride."""
        if self._fixed_size:
            return [tuple(self._fixed_size)]
        stride, least = self.stride, self.least_side
        limits = {"min_pixels": self.max_pixels, "max_pixels": max(self.max_pixels, least**2)}
        top = np.array(working_size(len(pixels), pixels.shape[1], **limits, patch=least))
        sizes = [np.rint(top / 2 ** (n / 2) / stride) * stride for n in range(self._scales)]
        return [(int(h), int(w)) for h, w in sizes if min(h, w) >= least]

    def _describe(self, levels: list[np.ndarray]) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield the descriptors and positions of each of some levels of one size."""
        count, shape = len(levels), levels[0].shape
        if uses_cpu_kernels(self.device):
            count = min(max(_CPU_PIXELS // (shape[0] * shape[1]), 1), _CPU_IMAGES)
        for start in range(0, len(levels), count):
            some = levels[start : start + count]
            images = pinned_empty(self.device, (len(some), *shape), torch.float32)
            np.stack(some, out=images.numpy())
            maps = self._checked_maps(images.to(self.device, non_blocking=True))
            positions = to_device(self._positions(*maps.shape[1:3]), self.device)
            yield from ((each, positions) for each in maps.flatten(1, 2))

    def _checked_maps(self, images: Tensor) -> Tensor:
        """Return the maps of images with white at 1. Here go the checks that no export traces."""
        return self.feature_maps(self.normalize(images))

    def _positions(self, rows: int, columns: int) -> Tensor:
        """Return the centres (rows · columns, 2) of a map's cells."""
        return torch.cartesian_prod(*((torch.arange(n) + 0.5) / n for n in (rows, columns)))

    def _set_colors(self, mean: Sequence[float], std: Sequence[float]) -> None:
        for name, values in (("mean", mean), ("std", std)):
            self.register_buffer(name, torch.tensor(values), persistent=False)


class NetworkFeatures(NetworkDescriptor):
    """A timm network as a descriptor: each place of its last map, or its ``pooled`` embedding.

    With ``tokens``, a vision transformer gives those of its block ``layer``.
    """

    name = "cnn"

    def __init__(
        self,
        network: Any,
        *,
        architecture: str,
        mean: Sequence[float],
        std: Sequence[float],
        fixed_size: Sequence[int] | None,
        max_pixels: int,
        scales: int,
        pooled: bool,
        resized: bool = False,
        bicubic: bool = False,
        tokens: list[str] | None = None,
        layer: int | None = None,
        model_args: dict[str, Any] | None = None,
    ) -> None:
        stride = patch_side(network) if tokens else _STRIDE
        super().__init__(architecture, fixed_size, max_pixels, scales, bicubic, stride)
        self._tokens, self._layer, self._model_args = tokens, layer, model_args
        self._is_resized = resized  # whether its position embeddings are for an unusual size
        self.network = network.eval().requires_grad_(False)
        for weight in self.network.parameters():
            if weight.ndim == 4:  # as the images are laid out, or each call would copy it
                weight.data = weight.contiguous(memory_format=torch.channels_last)
        self._colors, self.pooled = {"mean": list(mean), "std": list(std)}, pooled
        self._set_colors(mean, std)
        probe = self(np.zeros((2, 3, 3), np.uint8))[0]
        if not probe.isfinite().all():
            raise FvsvmError(f"{architecture} gives NaN or infinity: check features.weights.")
        self.dimension = probe.shape[1]

    @classmethod
    def of(cls, settings: ChannelSettings) -> Self:
        architecture = Architecture.named(str(settings.network))
        size, tokens, pooled = settings.input_size, settings.tokens, settings.is_embedding()
        side: Sequence[int] | None = (size, size) if size else None
        if tokens or settings.layer:
            tokens = tokens or ["class" if pooled else "patches"]
            is_local = "patches" in tokens and "max" not in tokens
            wanted = (
                "patches, since max and a lone class token allow no tiles, regions or other coder"
            )
            require(is_local or pooled, "features.tokens", tokens, wanted)
            require_tokens(architecture, tokens, settings.layer, size)
            network = create_network(architecture, settings.weights, **ANY_SHAPE)
            drop_blocks_after(network, settings.layer)
            pooled, is_resized = tokens == ["class"], False
        else:
            network = create_network(architecture, settings.weights)
            is_resized = side is not None and _set_input_size(network, side)
            own = network.pretrained_cfg
            if not side and (own.get("fixed_input_size") or not _takes_any_shape(network)):
                side = own["input_size"][1:]
        config = network.pretrained_cfg
        return cls(
            network,
            architecture=tagged_name(config),
            model_args=architecture.model_args,
            mean=config["mean"],
            std=config["std"],
            fixed_size=side,
            max_pixels=math.prod(side) if side else settings.max_pixels,
            scales=settings.scales,
            pooled=pooled,
            resized=is_resized,
            # Its centre crop is not taken: that cost more on one set than it gained on another.
            bicubic=config["interpolation"] == "bicubic",
            tokens=tokens,
            layer=settings.layer,
        )

    def spec(self) -> dict[str, Any]:
        optional = {
            "resized": self._is_resized or None,
            "bicubic": self.bicubic or None,
            "tokens": self._tokens,
            "layer": self._layer,
            "model_args": self._model_args,
        }
        given = {key: value for key, value in optional.items() if value is not None}
        return super().spec() | self._colors | {"pooled": self.pooled} | given

    @classmethod
    def restore(cls, tensors: Mapping[str, Tensor], **spec: Any) -> Self:
        architecture = Architecture.saved(name := spec["architecture"], spec.get("model_args"))
        require_geometry(spec)
        weights = {key.removeprefix("network."): value for key, value in tensors.items()}
        if tokens := spec.get("tokens"):
            require_tokens(architecture, tokens, spec.get("layer"))

        def create() -> Any:
            network = architecture.build(**(ANY_SHAPE if tokens else {}))
            if tokens:
                drop_blocks_after(network, spec.get("layer"))
            if spec.get("resized"):
                _set_input_size(network, spec["fixed_size"])
            return network

        with torch.device("meta"):  # a small file must not make a huge network
            wanted = create().state_dict()
        if {k: v.shape for k, v in wanted.items()} != {k: v.shape for k, v in weights.items()}:
            raise FvsvmError(
                f"The saved weights do not fit timm's {name}: install the version of timm that "
                "the model was trained with."
            )
        with LocalRngMode():
            network = create()
        network.load_state_dict(weights)
        return cls(network, **spec)

    def feature_maps(self, images: Tensor) -> Tensor:
        try:
            with exact_products(images.device):
                planes = images.permute(0, 3, 1, 2)
                if self._tokens:
                    return token_maps(self.network, planes, self._tokens)
                features = self.network.forward_features(planes)
                if self.pooled:
                    pooled = self.network.forward_head(features, pre_logits=True)
                    return pooled.reshape(len(images), 1, 1, -1)
        except _SHAPE_ERRORS as error:
            if is_out_of_memory(error):
                raise
            raise FvsvmError(
                f"{self._architecture} cannot take an image of {images.shape[2]}×{images.shape[1]} "
                f"({first_line(error)}): change features.max_pixels, or choose another "
                "features.network."
            ) from error
        if not isinstance(features, Tensor) or (features.ndim == 3 and features.shape[1] < 4):
            raise FvsvmError(
                f"{self._architecture} ends in no grid of local features: use features=cnn, or "
                "choose another features.network."
            )
        if features.ndim == 3:  # row by row, after any class tokens
            side = math.isqrt(features.shape[1] - getattr(self.network, "num_prefix_tokens", 0))
            return features[:, -side * side :].unflatten(1, (side, side))
        is_last = getattr(self.network, "output_fmt", None) == "NHWC"
        return features if is_last else features.permute(0, 2, 3, 1)


def require_geometry(spec: Mapping[str, Any]) -> None:
    """Refuse a saved network's sizes unless they are within the limits of the settings."""
    require_between("features.max_pixels", spec["max_pixels"], 1, 1 << 24)
    require_between("features.scales", spec["scales"], 1, 32)
    for side in spec["fixed_size"] or ():
        require_between("the network's input size", side, 1, 1 << 12)


def odd_size(stride: int) -> tuple[int, int]:
    """Return a size in odd multiples of ``stride``, to show that a network needs no coarser."""
    return 9 * stride, 11 * stride


@torch.no_grad()
def _set_input_size(network: Any, size: Sequence[int]) -> bool:
    """Fit a transformer's position embeddings to the size. Return whether it has any."""
    if has_positions := hasattr(network, "set_input_size"):
        with LocalRngMode():
            network.set_input_size(img_size=tuple(size))
    return has_positions


@torch.no_grad()
def _takes_any_shape(network: Any) -> bool:
    """Return True if the network gives a map for any sides that are multiples of ``_STRIDE``.

    Attention in blocks needs coarser multiples, and tokens do not tell their grid's shape.
    """
    try:
        found = network.eval().forward_features(torch.zeros(1, 3, *odd_size(_STRIDE)))
    except _SHAPE_ERRORS as error:
        if is_out_of_memory(error):
            raise
        return False
    return getattr(found, "ndim", 0) == 4
