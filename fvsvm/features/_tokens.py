"""A vision transformer's tokens, for an image of any shape and from any of its blocks."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from fvsvm._errors import FvsvmError, first_line, require, require_between
from fvsvm.features._networks import import_timm
from fvsvm.features._settings import TOKENS

ANY_SHAPE = {"dynamic_img_size": True}  # timm then resamples the position embeddings to each image


def require_tokens(
    name: str, tokens: Sequence[str], layer: int | None, size: int | None = None
) -> None:
    """Refuse a network that cannot give these, before anything is downloaded."""
    require(set(tokens) <= set(TOKENS), "features.tokens", tokens, f"some of {', '.join(TOKENS)}")
    try:
        with torch.device("meta"):
            network = import_timm().create_model(name, num_classes=0, **ANY_SHAPE)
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
    """The network's last normalisation stays."""
    network.blocks = network.blocks[:layer]


def patch_side(network: Any) -> int:
    return int(network.patch_embed.feat_ratio())


def token_maps(network: Any, planes: Tensor, tokens: Sequence[str]) -> Tensor:
    """From (N, 3, H, W) to (N, rows, columns, D), with the ``tokens`` side by side at each place.

    The class token is the same at all places, and alone it has one. Register tokens are left out.
    """
    found = network.forward_features(planes)
    whole = found[:, None, :1]
    if tokens == ["class"]:
        return whole
    rows, columns = (side // patch_side(network) for side in planes.shape[2:])
    patches = found[:, network.num_prefix_tokens :].unflatten(1, (rows, columns))
    parts = {"class": whole.expand_as(patches), "patches": patches}
    return torch.cat([_peaks(patches) if name == "max" else parts[name] for name in tokens], dim=3)


def _peaks(patches: Tensor) -> Tensor:
    """A map whose mean is each value's maximum. It is zero but where the maximum lies.

    So the mean coder pools it, and a heat map credits the patch that gave the value.
    """
    is_peak = (patches == patches.amax((1, 2), keepdim=True)).to(patches.dtype)
    return patches * is_peak / is_peak.mean((1, 2), keepdim=True)
