"""The features of a timm network, as descriptors."""

import math
import pickle
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from fvsvm._compute import send
from fvsvm._errors import FvsvmError, require, require_between
from fvsvm._files import user_path
from fvsvm._labels import some
from fvsvm._progress import log
from fvsvm.features._descriptor import Descriptor
from fvsvm.features._pyramid import resize, to_rgb, working_size
from fvsvm.features._settings import ChannelSettings

_STRIDE = 32  # networks halve an image five times, and some cannot halve an odd side
_LEAST_SIDE = 96


class NetworkFeatures(Descriptor):
    """The last map of a network, a descriptor for each place; or, if ``pooled``, its embedding.

    Every image is scaled to ``max_pixels``. A network with a ``fixed_size`` sees it stretched to
    that, at one scale.
    """

    name = "cnn"
    mean: Tensor
    std: Tensor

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
    ) -> None:
        super().__init__()
        self.network = network.eval().requires_grad_(False)
        self._architecture, self._fixed_size = architecture, fixed_size and list(fixed_size)
        self._colors, self._scales, self.pooled = (list(mean), list(std)), scales, pooled
        self.max_pixels = max_pixels
        for name, values in (("mean", mean), ("std", std)):
            self.register_buffer(name, torch.tensor(values), persistent=False)
        try:
            probe = self(np.zeros((2, 3, 3), np.uint8))[0]
        except (RuntimeError, AssertionError) as error:
            cause = str(error).partition("\n")[0].rstrip(".")
            raise FvsvmError(
                f"{architecture} cannot take these images ({cause}): change features.max_pixels, "
                "or choose another features.network."
            ) from error
        if not probe.isfinite().all():
            raise FvsvmError(f"{architecture} gives NaN or infinity: check features.weights.")
        self.dimension = probe.shape[1]

    @classmethod
    def of(cls, settings: ChannelSettings) -> Self:
        network = _create(str(settings.network), settings.weights)
        config = network.pretrained_cfg
        side = config["input_size"][1:]
        # Tokens do not tell the shape of their grid, so their network sees a square.
        found = network.eval().forward_features(torch.zeros(1, *config["input_size"]))
        is_fixed = config.get("fixed_input_size") or getattr(found, "ndim", 0) != 4
        return cls(
            network,
            architecture=config["architecture"],
            mean=config["mean"],
            std=config["std"],
            fixed_size=side if is_fixed else None,
            max_pixels=math.prod(side) if is_fixed else settings.max_pixels,
            scales=settings.scales,
            pooled=settings.coder == "mean" and settings.regions == ["1x1"],
        )

    def spec(self) -> dict[str, Any]:
        return {
            "architecture": self._architecture,
            "mean": self._colors[0],
            "std": self._colors[1],
            "fixed_size": self._fixed_size,
            "max_pixels": self.max_pixels,
            "scales": self._scales,
            "pooled": self.pooled,
        }

    @classmethod
    def restore(cls, tensors: Mapping[str, Tensor], **spec: Any) -> Self:
        timm, name = _timm(), spec["architecture"]
        # Only timm's own names: one with a prefix, as `hf-hub:`, would download.
        if name not in timm.list_models():
            raise FvsvmError(f"This version of timm has no network {name}: upgrade timm.")
        require_between("features.max_pixels", spec["max_pixels"], 1, 1 << 24)
        require_between("features.scales", spec["scales"], 1, 32)
        for side in spec["fixed_size"] or ():
            require_between("the network's input size", side, 1, 1 << 12)
        weights = {key.removeprefix("network."): value for key, value in tensors.items()}
        with torch.device("meta"):  # a small file must not make a huge network
            wanted = timm.create_model(name, num_classes=0).state_dict()
        if {k: v.shape for k, v in wanted.items()} != {k: v.shape for k, v in weights.items()}:
            raise FvsvmError(
                f"The saved weights do not fit timm's {name}: install the version of timm that "
                "the model was trained with."
            )
        network = timm.create_model(name, num_classes=0)
        network.load_state_dict(weights)
        return cls(network, **spec)

    def forward(self, pixels: np.ndarray) -> tuple[Tensor, Tensor]:
        image, area = send(to_rgb(pixels).contiguous(), self.device), self.max_pixels
        if self._fixed_size:
            levels = [resize(image, tuple(self._fixed_size))]
        else:
            limits = {"min_pixels": area, "max_pixels": max(area, _LEAST_SIDE**2)}
            top = np.array(working_size(len(image), image.shape[1], **limits, patch=_LEAST_SIDE))
            sizes = [np.rint(top / 2 ** (n / 2) / _STRIDE) * _STRIDE for n in range(self._scales)]
            levels = [resize(image, (int(h), int(w))) for h, w in sizes if min(h, w) >= _LEAST_SIDE]
        maps = [self._map((level - self.mean) / self.std) for level in levels]
        axes = [[(torch.arange(side) + 0.5) / side for side in each.shape[:2]] for each in maps]
        positions = torch.cat([torch.cartesian_prod(*pair) for pair in axes])
        return torch.cat([each.flatten(0, 1) for each in maps]), send(positions, self.device)

    def patch_sizes(self, pixels: np.ndarray, centres: Tensor) -> Tensor:
        """A place's own cell of the map, though the network sees far around it."""
        is_first = torch.cat([centres.new_ones(1), (centres.diff(dim=0) < 0).all(1)]).bool()
        return 2 * centres[is_first][is_first.cumsum(0) - 1]

    def most_descriptors(self, shape: Sequence[int]) -> int:
        return 2 * self.max_pixels // 14**2  # the finest grid among common networks

    def _map(self, image: Tensor) -> Tensor:
        """From (H, W, 3) to (rows, columns, D)."""
        features = self.network.forward_features(image[None].permute(0, 3, 1, 2))
        if self.pooled:
            return self.network.forward_head(features, pre_logits=True).reshape(1, 1, -1)
        if not isinstance(features, Tensor) or (features.ndim == 3 and features.shape[1] < 4):
            raise FvsvmError(
                f"{self._architecture} ends in no grid of local features: use features=cnn, or "
                "choose another features.network."
            )
        if features.ndim == 3:  # row by row, after any class tokens
            side = math.isqrt(features.shape[1] - getattr(self.network, "num_prefix_tokens", 0))
            return features[0, -side * side :].unflatten(0, (side, side))
        is_last = getattr(self.network, "output_fmt", None) == "NHWC"
        return features[0] if is_last else features[0].permute(1, 2, 0)


def _timm() -> Any:
    try:
        import timm
    except ImportError as error:
        raise FvsvmError(
            "Network features need the timm package: install fvsvm's cnn extra, or run "
            "`pip install timm`."
        ) from error
    return timm


def _create(name: str, weights: str | None) -> Any:
    """A network without its classifier. Only a name without ``weights`` is downloaded."""
    timm = _timm()
    wanted = "a name from timm.list_models(), and for a local file also features.weights=<file>"
    require(":" not in name and timm.is_model(name), "features.network", name, wanted)
    try:
        network = timm.create_model(name, pretrained=not weights, num_classes=0)
    except Exception as error:  # the hub's client raises many types
        cause = str(error).strip().partition("\n")[0].rstrip(".:")
        raise FvsvmError(
            f"Cannot load {name} ({cause}): check the name and the connection, or add "
            "features.weights=<file>."
        ) from error
    if weights:  # timm's own loading passes over whatever does not fit
        given, own = _read(user_path(weights)), network.state_dict()
        wrong = [
            k for k, v in own.items() if v.ndim and getattr(given.get(k), "shape", 0) != v.shape
        ]
        if wrong:
            raise FvsvmError(
                f"{weights} does not fit {name} (it lacks {some(wrong)}, or has other shapes): "
                "set features.network to the network whose state dict it holds."
            )
        heads = network.pretrained_cfg.get("classifier") or ()
        if unused := [key for key in given if key not in own and not key.startswith(heads)]:
            log.warning(f"{name} has no use for some of {weights}: {some(unused)}")
        network.load_state_dict(given, strict=False)
    return network


def _read(file: Path) -> dict[str, Tensor]:
    if not file.is_file():
        raise FvsvmError(
            f"There is no file at {file}: set features.weights to a network's weights."
        )
    try:
        is_safetensors = file.suffix == ".safetensors"
        found: Any = (
            load_file(file) if is_safetensors else torch.load(file, "cpu", weights_only=True)
        )
        found = found.get("state_dict", found.get("model", found))
        return {key.removeprefix("module."): value for key, value in found.items()}
    except (
        SafetensorError,
        pickle.UnpicklingError,
        RuntimeError,
        EOFError,
        AttributeError,
    ) as error:
        raise FvsvmError(
            f"{file} is damaged, or holds more than weights: save the network's state_dict()."
        ) from error
