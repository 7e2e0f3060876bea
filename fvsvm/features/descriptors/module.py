"""The features of a user's own torch module or function, as descriptors."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from fvsvm.features.config import ChannelSettings, name_of_network
from fvsvm.features.descriptors.network import NetworkDescriptor, require_geometry
from fvsvm.features.descriptors.snapshot import Snapshot, modules_in
from fvsvm.runtime.devices import CPU, exact_products, is_out_of_memory
from fvsvm.runtime.errors import FvsvmError, first_line, require
from fvsvm.runtime.logging import log
from fvsvm.runtime.threads import lending_threads

_SHAPES = "an embedding (N, D), tokens (N, T, d) or a map (N, d, h, w)"
# The precision and the layout of the copy, in order of speed. A network that calls `view` may need
# the second, and one that casts its images to half precision needs the third.
_FORMS = (
    (lambda x: x.float() if x.is_floating_point() else x, torch.channels_last),
    (lambda x: x.float() if x.is_floating_point() else x, torch.contiguous_format),
    (lambda x: x, torch.contiguous_format),
)
_SAME = 1e-4  # the relative distance of two networks' results, up to which they are one
_ROUNDING = 0.02  # that of one network's results, which may be computed in 16 or 8 bits
_RANDOM_TRIES = 20  # of a network that draws random numbers: a flip shows only in every other


class _CallError(FvsvmError):
    """The user's network raised an error."""


class ModuleFeatures(NetworkDescriptor):
    """A user's network as a descriptor: its embedding, each of its tokens, or each cell of its map.

    Only a map's descriptors have places. The others all stand at the image's centre.
    A file holds none of the network, but its ``probe``: some of its results for fixed images, by
    which ``attach`` knows it again.
    """

    name = "module"
    probe: Tensor

    def __init__(
        self,
        *,
        architecture: str,
        fixed_size: Sequence[int] | None,
        max_pixels: int,
        scales: int,
        bicubic: bool,
        output: str | None = None,
        checksum: str | None = None,
    ) -> None:
        super().__init__(architecture, fixed_size, max_pixels, scales, bicubic)
        self._output = output  # "embedding", "tokens" or "map"
        self._checksum = checksum  # of its code and weights, which tells it apart in the cache
        self.snapshot: Snapshot | None = None
        self._is_channels_last = False  # whether its map is (N, h, w, d), as some of timm's are
        self._density = 0.0  # descriptors for each pixel
        self.register_buffer("probe", torch.empty(0))

    @classmethod
    def of(cls, settings: ChannelSettings) -> Self:
        network, size = settings.network.function, settings.input_size
        models = _timm_models(network)
        side = (size, size) if size else _fixed_size(models)
        features = cls(
            architecture=name_of_network(network),
            fixed_size=side,
            max_pixels=math.prod(side) if side else settings.max_pixels,
            scales=settings.scales,
            bicubic=all(each.pretrained_cfg.get("interpolation") != "bilinear" for each in models),
        )
        features.attach(network)
        if features._output != "map":
            _require_no_places(settings, features._output)
        if features._output == "embedding" and settings.coder != "mean":
            log.warning(
                f"The network gives one embedding for an image, so the {settings.coder} coder has "
                "little to pool: return its last map, as a timm model's forward_features does"
            )
        return features

    @property
    def pooled(self) -> bool:
        """Whether it tells no places of an image apart, and so gives no heat map."""
        return self._output != "map" and not self.reading.tile

    def spec(self) -> dict[str, Any]:
        own = {"bicubic": self.bicubic, "output": self._output, "checksum": self._checksum}
        return super().spec() | own

    @classmethod
    def restore(cls, tensors: Mapping[str, Tensor], **spec: Any) -> Self:
        """Rebuild all but the network, which ``attach`` then takes."""
        require_geometry(spec)
        features = cls(**spec)
        features.probe = tensors["probe"].float()
        _, features.dimension = features.probe.shape
        return features

    def attach(self, network: Any) -> None:
        """Take a copy of the network, and try it. Refuse another than the one that was saved."""
        errors = []
        for form in _FORMS:
            try:
                checksum = self._take_copy(network, form)
                output, probe = self._probe()
                break
            except _CallError as error:
                errors.append(error)
        else:
            raise errors[1]
        tolerance = _ROUNDING if checksum == self._checksum else _SAME
        if self._output and not (output == self._output and _near(probe, self.probe, tolerance)):
            raise FvsvmError(
                f"This {name_of_network(network)} is not the network that the model was trained on "
                f"({self._architecture}), since it gives other features: pass that one, with the "
                "same weights and preprocessing."
            )
        self._output, self._checksum, self.probe = output, checksum, probe
        self.dimension = probe.shape[1]
        self.to(self.device)

    def most_descriptors(self, shape: Sequence[int]) -> int:
        return math.ceil(2 * self.max_pixels * self._density)

    def feature_maps(self, images: Tensor) -> Tensor:
        """Return the network's results as maps (N, rows, columns, D). Tokens make one row."""
        return self._as_maps(self._call(images))

    def normalize(self, images: Tensor) -> Tensor:
        return super().normalize(images.clamp(0, 1))  # bicubic resizing overshoots

    def _as_maps(self, found: Tensor) -> Tensor:
        if found.ndim == 4:
            return found if self._is_channels_last else found.permute(0, 2, 3, 1)
        return found[:, None] if found.ndim == 3 else found[:, None, None]

    def _checked_maps(self, images: Tensor) -> Tensor:
        maps = super()._checked_maps(images)
        _require_features(maps, self.dimension, images)
        return maps

    def _positions(self, rows: int, columns: int) -> Tensor:
        if self._output == "map":
            return super()._positions(rows, columns)
        return torch.full((rows * columns, 2), 0.5)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Take the network along to a device. It is no submodule, or it would be saved."""
        self.snapshot = self.snapshot and self.snapshot.converted(fn)
        return super()._apply(fn, recurse)

    def _take_copy(self, network: Any, form: tuple[Any, torch.memory_format]) -> str:
        """Hold a copy of the network, with a bare timm model's colours. Return its checksum."""
        try:
            self.snapshot = Snapshot(network, *form)
            checksum = self.snapshot.checksum()
        except Exception as error:  # any object's own way of copying may raise
            if is_out_of_memory(error):
                raise
            raise FvsvmError(
                f"The network {name_of_network(network)} cannot be copied ({first_line(error)}): "
                "pass one whose weights are loaded, and that copy.deepcopy takes."
            ) from error
        root = self.snapshot.network
        models = _timm_models(root)
        if len(models) == 1 and models[0] is getattr(root, "__self__", root):
            self._set_colors(models[0].pretrained_cfg["mean"], models[0].pretrained_cfg["std"])
            self._is_channels_last = getattr(models[0], "output_fmt", None) == "NHWC"
        return checksum

    def _call(self, images: Tensor) -> Tensor:
        """Return what the network gives for normalised images (N, H, W, 3), in float32."""
        assert self.snapshot is not None
        planes = images.permute(0, 3, 1, 2)
        try:
            with exact_products(images.device):
                found = self.snapshot(planes)
        except Exception as error:  # it is the user's code
            if is_out_of_memory(error) or isinstance(error, FvsvmError):
                raise
            raise _CallError(
                f"The network {self._architecture} fails on float32 images of shape "
                f"{tuple(planes.shape)} on {images.device} ({first_line(error)}): if it takes "
                'only one size, give that, as in features={"network": network, "input_size": 224}.'
            ) from error
        if isinstance(found, np.ndarray) and found.dtype.kind in "biuf":
            found = torch.from_numpy(found.astype(np.float32))
        if not isinstance(found, Tensor) or found.is_complex():
            raise FvsvmError(
                f"The network gives a {type(found).__name__}, not one tensor of real numbers: "
                f"wrap it in a function that returns {_SHAPES}."
            )
        if found.ndim not in (2, 3, 4) or found.shape[0] != images.shape[0] or 0 in found.shape:
            raise FvsvmError(
                f"The network gives shape {tuple(found.shape)} for images of shape "
                f"{tuple(planes.shape)}: return {_SHAPES}."
            )
        return found.detach().to(images.device, torch.float32)

    @lending_threads()  # so that the probe's last bits, which name it in the cache, stay the same
    def _probe(self) -> tuple[str, Tensor]:
        """Try the network where its weights are. Return its kind of output, and its probe."""
        assert self.snapshot is not None
        tensors = self.snapshot.tensors()
        device = max(tensors, key=Tensor.numel).device if tensors else CPU
        size = self._level_sizes(np.empty((1, 1)))[0]
        sizes = [size] if self._fixed_size else [size, (self.least_side, 5 * self.stride)]

        def images(size: Sequence[int], count: int = 1) -> Tensor:
            return self.normalize(_pattern(size)[:count]).to(device)

        state, pair = torch.get_rng_state(), images(size, 2)
        with _WeightWatch(tensors, _pattern(size).permute(0, 3, 1, 2)) as watch:
            found = self._call(pair)
        together = self._as_maps(found).clone()
        _require_features(together, together.shape[3], pair)
        is_random = not torch.equal(state, torch.get_rng_state())
        for _ in range(_RANDOM_TRIES if is_random else 1):
            maps = [self.feature_maps(images(size)).clone()]
            if not _near(maps[0], together[:1], _ROUNDING):
                raise FvsvmError(
                    "The network gives one image different features from call to call: take out "
                    "what is random even in evaluation mode, or depends on the rest of the batch."
                )
        for each in map(images, sizes[1:]):
            maps.append(self.feature_maps(each))
            _require_features(maps[-1], together.shape[3], each)
        if watch.saw_plain_images and any(map(_is_normalized, _timm_models(self.snapshot))):
            log.warning(
                "The timm model within the network gets images in 0..1, where it expects the mean "
                "and std of its pretrained_cfg: normalise them first, or pass the bare model"
            )
        rows = [each.flatten(0, 2).cpu() for each in maps]
        self._density = len(rows[0]) / math.prod(size)
        output = {2: "embedding", 3: "tokens", 4: "map"}[found.ndim]
        probe = [torch.stack([x.mean(0), x[len(x) // 3], x[-1]]) for x in rows]
        return output if max(map(len, rows)) > 1 else "embedding", torch.cat(probe)


class _WeightWatch(TorchFunctionMode):
    """A context that refuses any parameter but the ``own``, before it is used.

    It also notes whether a convolution gets the ``plain`` images, as they were before normalising.
    """

    def __init__(self, own: Sequence[Tensor], plain: Tensor) -> None:
        super().__init__()
        self._own, self._plain, self.saw_plain_images = set(map(id, own)), plain, False

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        weights = [each for each in (*args, *(kwargs or {}).values()) if type(each) is nn.Parameter]
        if not self._own.issuperset(map(id, weights)):
            raise FvsvmError(
                "The network uses weights that cannot be copied with it, such as a global in a "
                "class's method: make their module an attribute, or name it in a function."
            )
        if weights and func is torch.conv2d and args and args[0].shape == self._plain.shape:
            self.saw_plain_images |= torch.equal(args[0].cpu().float(), self._plain)
        return func(*args, **(kwargs or {}))


def _pattern(size: Sequence[int]) -> Tensor:
    """Return two images (2, H, W, 3) of waves, coarse to fine. Saved probes depend on them."""
    y, x = (np.linspace(0, 1, side)[:, None] for side in size)
    k = np.arange(1, 7).reshape(2, 1, 1, 3)
    waves = np.sin(9 * k * (x - 0.2) ** 2 + 50 * y[:, None] ** 3) * np.cos(7 * x * y[:, None] + k)
    return torch.from_numpy(0.5 + 0.5 * waves).float()


def _near(found: Tensor, wanted: Tensor, tolerance: float) -> bool:
    """Return True if two tensors have one shape, and differ by at most a share of the length."""
    if found.shape != wanted.shape:
        return False
    return bool((found.double() - wanted).norm() <= tolerance * wanted.double().norm())


def _require_features(maps: Tensor, dimension: int, images: Tensor) -> None:
    """Refuse the maps of some images (N, H, W, 3) unless they are finite and of this width."""
    shape = tuple(images.permute(0, 3, 1, 2).shape)
    if maps.shape[3] != dimension:
        raise FvsvmError(
            f"The network gives {maps.shape[3]} features for images of shape {shape}, and "
            f"{dimension} for another: return {_SHAPES} with one D or d, or set "
            "features.input_size."
        )
    if not maps.isfinite().all():
        raise FvsvmError(
            f"The network gives NaN or infinity for images of shape {shape}: check its weights, "
            "and what it does to a flat image."
        )


def _require_no_places(settings: ChannelSettings, output: str | None) -> None:
    """Refuse the settings that need to know where in the image a descriptor lies."""
    why = f"or a network that returns a map (N, d, h, w): no place is known for its {output}"
    require(not settings.position, "features.position", "true", f"false, {why}")
    if settings.tile:
        valid = "spots" not in settings.poolings()
        require(valid, "features.pooling", settings.pooling, f"max or mean, {why}")
    else:
        require(settings.regions == ["1x1"], "features.regions", settings.regions, f"1x1, {why}")


def _timm_models(network: Any) -> list[Any]:
    """Return the modules in a network that have timm's ``pretrained_cfg``."""
    configs = [(each, vars(each).get("pretrained_cfg")) for each in modules_in(network)]
    return [each for each, own in configs if isinstance(own, dict) and {"mean", "std"} <= {*own}]


def _is_normalized(model: Any) -> bool:
    """Return True if a timm model expects anything but images in 0..1."""
    return any(model.pretrained_cfg["mean"]) or set(model.pretrained_cfg["std"]) != {1}


def _fixed_size(models: Sequence[Any]) -> Sequence[int] | None:
    """Return the size of image of the first of these timm models that takes only one."""
    for model in models:
        if model.pretrained_cfg.get("fixed_input_size"):
            built_for = getattr(getattr(model, "patch_embed", None), "img_size", None)
            return built_for or model.pretrained_cfg["input_size"][1:]
    return None
