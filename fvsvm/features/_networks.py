"""Build a timm network, with weights from the hub or from a file."""

import pickle
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from fvsvm._errors import FvsvmError, first_line, require
from fvsvm._files import user_path
from fvsvm._labels import some
from fvsvm._progress import log
from fvsvm.features._randomness import OwnGenerator


def import_timm() -> Any:
    try:
        import timm
    except ImportError as error:
        raise FvsvmError(
            "Network features need the timm package: install fvsvm's cnn extra, or run "
            "`pip install timm`."
        ) from error
    return timm


def require_name(name: str) -> None:
    wanted = "a name from timm.list_models(), and for a local file also features.weights=<file>"
    require(":" not in name and import_timm().is_model(name), "features.network", name, wanted)


def whole_name(network: Any) -> str:
    """Return its name with the tag of its weights, which may decide its layers too."""
    config = network.pretrained_cfg
    return ".".join(filter(None, [config["architecture"], config.get("tag")]))


def create_network(name: str, weights: str | None, **options: Any) -> Any:
    """A network without its classifier. Only a name without ``weights`` is downloaded."""
    timm = import_timm()
    try:
        with OwnGenerator():
            network = timm.create_model(name, pretrained=not weights, num_classes=0, **options)
    except Exception as error:  # the hub's client raises many types
        raise FvsvmError(
            f"Cannot load {name} ({first_line(error)}): check the name and the connection, "
            "or add features.weights=<file>."
        ) from error
    if weights:  # timm's own loading passes over whatever does not fit
        own = network.state_dict()
        given = _without_prefix(_read(user_path(weights)), own, weights)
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
            _require_outside(network, [k for k in unused if given[k].is_floating_point()], weights)
            log.warning(f"{name} has no use for some of {weights}: {some(unused)}")
        network.load_state_dict(given, strict=False)
    return network


def _require_outside(network: Any, unused: list[str], file: str) -> None:
    """Refuse spare weights within the network's own stages, as a deeper one of its family has."""
    stages = {key.partition(".")[0] for key in network.state_dict()} - {"head"}
    buffers = dict(network.named_buffers())  # which a checkpoint may have saved too
    if inner := [k for k in unused if k.partition(".")[0] in stages and k not in buffers]:
        raise FvsvmError(
            f"{file} has layers that {whole_name(network)} lacks ({some(inner)}): set "
            "features.network to the network whose state dict it holds."
        )


def _without_prefix(
    given: dict[str, Tensor], own: dict[str, Tensor], file: str
) -> dict[str, Tensor]:
    """A Lightning checkpoint's keys start with the attribute that held the network."""
    first, needed = next(iter(own)), [key for key, value in own.items() if value.ndim]
    starts = [key.removesuffix(first) for key in given if key.endswith(f".{first}")]
    prefixes = [start for start in starts if all(start + key in given for key in needed)]
    if first in given or not prefixes:
        return given
    if len(prefixes) > 1:
        raise FvsvmError(
            f"{file} holds several networks, under {some(prefixes)}: save the state_dict() of one."
        )
    (prefix,) = prefixes
    return {key.removeprefix(prefix): each for key, each in given.items() if key.startswith(prefix)}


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
