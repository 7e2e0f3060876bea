"""Build a timm network with weights from the hub or a file, and read a transformer's tokens."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from torch import Tensor

from fvsvm.data.labels import first_few
from fvsvm.features.config import TOKENS
from fvsvm.features.descriptors.architectures import Architecture, import_timm, tagged_name
from fvsvm.runtime.compute import LocalRngMode
from fvsvm.runtime.errors import FvsvmError, first_line, require, require_between
from fvsvm.runtime.files import user_path
from fvsvm.runtime.logging import log

ANY_SHAPE = {"dynamic_img_size": True}  # timm then resamples the position embeddings to each image


def create_network(architecture: Architecture, weights: str | None, **options: Any) -> Any:
    """Return a network without its classifier. Only without ``weights`` is it downloaded."""
    name = str(architecture)
    try:
        with LocalRngMode():
            network = architecture.build(pretrained=not weights, **options)
    except Exception as error:  # the hub's client raises many types
        raise FvsvmError(
            f"Cannot load {name} ({first_line(error)}): check the name and the connection, "
            "or add features.weights=<file>."
        ) from error
    if weights:
        _load_weights(network, name, weights)
    return network


def require_tokens(
    architecture: Architecture, tokens: Sequence[str], layer: int | None, size: int | None = None
) -> None:
    """Refuse a network that cannot give these ``tokens``, before its weights are downloaded."""
    name = str(architecture)
    require(set(tokens) <= set(TOKENS), "features.tokens", tokens, f"some of {', '.join(TOKENS)}")
    try:
        with torch.device("meta"):
            network = architecture.build(**ANY_SHAPE)
    except TypeError:  # it has no such argument
        network = None
    except RuntimeError as error:  # as for a tag that it does not know
        raise FvsvmError(f"Cannot load {name} ({first_line(error)}): check the name.") from error
    # Swin takes the option too, but has stages of windows in place of one run of blocks.
    if not (getattr(network, "dynamic_img_size", False) and hasattr(network, "blocks")):
        raise FvsvmError(
            "features.layer and features.tokens are for a plain vision transformer that takes any "
            f"shape, and {name} is none: set both to null, or choose another features.network, "
            "such as vit_small_patch14_dinov2.lvd142m."
        )
    if layer is not None:
        require_between("features.layer", layer, 1, len(network.blocks))
    if size is not None:
        wanted = f"a multiple of {patch_side(network)}, the side of the network's patches"
        require(size % patch_side(network) == 0, "features.input_size", size, wanted)
    if "class" in tokens and network.cls_token is None:
        raise FvsvmError(f"{name} has no class token: set features.tokens=patches.")


def drop_blocks_after(network: Any, layer: int | None) -> None:
    """Keep a transformer's first ``layer`` blocks, and its last normalisation."""
    network.blocks = network.blocks[:layer]


def patch_side(network: Any) -> int:
    """Return the side, in pixels, of a transformer's patches."""
    return int(network.patch_embed.feat_ratio())


def token_maps(network: Any, planes: Tensor, tokens: Sequence[str]) -> Tensor:
    """Return the maps (N, rows, columns, D) of images (N, 3, H, W), with ``tokens`` side by side.

    The class token is the same at all places, and alone it has one. Register tokens are left out.
    """
    found = network.forward_features(planes)
    whole = found[:, None, :1]
    if tokens == ["class"]:
        return whole
    rows, columns = (side // patch_side(network) for side in planes.shape[2:])
    patches = found[:, network.num_prefix_tokens :].unflatten(1, (rows, columns))
    parts = {"class": whole.expand_as(patches), "patches": patches}
    return torch.cat(
        [_max_map(patches) if name == "max" else parts[name] for name in tokens], dim=3
    )


def _load_weights(network: Any, name: str, file: str) -> None:
    """Load a file's weights, or refuse them. timm's own loading passes over what does not fit."""
    own = network.state_dict()
    given = _without_prefix(_read_state_dict(user_path(file)), own, file)
    wrong = [k for k, v in own.items() if v.ndim and getattr(given.get(k), "shape", 0) != v.shape]
    if wrong:
        raise FvsvmError(
            f"{file} does not fit {name} (it lacks {first_few(wrong)}, or has other shapes): "
            "set features.network to the network whose state dict it holds."
        )
    heads = network.pretrained_cfg.get("classifier") or ()
    if unused := [key for key in given if key not in own and not key.startswith(heads)]:
        _refuse_extra_layers(network, [k for k in unused if given[k].is_floating_point()], file)
        log.warning(f"{name} has no use for some of {file}: {first_few(unused)}")
    network.load_state_dict(given, strict=False)


def _read_state_dict(file: Path) -> dict[str, Tensor]:
    """Return the weights in a safetensors file or a torch checkpoint. Nothing in it is run."""
    if not file.is_file():
        raise FvsvmError(
            f"There is no file at {file}: set features.weights to a network's weights."
        )
    try:
        return import_timm().models.load_state_dict(str(file), use_ema=False, weights_only=True)
    except (SafetensorError, RuntimeError, EOFError, AttributeError) as error:
        raise FvsvmError(
            f"{file} is damaged, or holds more than weights: save the network's state_dict()."
        ) from error


def _without_prefix(
    given: dict[str, Tensor], own: dict[str, Tensor], file: str
) -> dict[str, Tensor]:
    """Strip from the keys the attribute that held the network, as in a Lightning checkpoint."""
    first, needed = next(iter(own)), [key for key, value in own.items() if value.ndim]
    starts = [key.removesuffix(first) for key in given if key.endswith(f".{first}")]
    prefixes = [start for start in starts if all(start + key in given for key in needed)]
    if first in given or not prefixes:
        return given
    if len(prefixes) > 1:
        raise FvsvmError(
            f"{file} holds several networks, under {first_few(prefixes)}: "
            "save the state_dict() of one."
        )
    (prefix,) = prefixes
    return {key.removeprefix(prefix): each for key, each in given.items() if key.startswith(prefix)}


def _refuse_extra_layers(network: Any, unused: list[str], file: str) -> None:
    """Refuse spare weights within the network's own stages, as a deeper one of its family has."""
    stages = {key.partition(".")[0] for key in network.state_dict()} - {"head"}
    buffers = dict(network.named_buffers())  # which a checkpoint may have saved too
    if inner := [k for k in unused if k.partition(".")[0] in stages and k not in buffers]:
        name = tagged_name(network.pretrained_cfg)
        raise FvsvmError(
            f"{file} has layers that {name} lacks ({first_few(inner)}): set "
            "features.network to the network whose state dict it holds."
        )


def _max_map(patches: Tensor) -> Tensor:
    """Return a map whose mean is each value's maximum. It is zero but where the maximum lies.

    So the mean coder pools it, and a heat map credits the patch that gave the value.
    """
    is_peak = (patches == patches.amax((1, 2), keepdim=True)).to(patches.dtype)
    return patches * is_peak / is_peak.mean((1, 2), keepdim=True)
