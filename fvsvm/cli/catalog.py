"""The configs that Hydra composes: the files of ``conf/``, and those that follow from the code.

``--help`` runs this, so it imports neither torch nor NumPy.
"""

from collections.abc import Iterator
from dataclasses import asdict
from functools import cache
from typing import Any

import yaml
from hydra.core.config_store import ConfigStore

from fvsvm.data.config import LIST_FORMATS, DataSettings
from fvsvm.data.sources.torchvision_sets import SETS
from fvsvm.features.config import AUTO, DEFAULT_PRESET, FeatureSettings
from fvsvm.runtime.files import CONF
from fvsvm.training.config import SgdSettings

Config = dict[str, Any]

# The default features of the sources that give no images. Ready-made vectors need none.
_OTHER_FEATURES = {"bags": "fv_bags", "vectors": None}
_SMALL_IMAGES = "digits", "image_arrays"


def register() -> None:
    """Tell Hydra of the configs that follow from the code."""
    for path, config in _generated().items():
        group, _, name = path.rpartition("/")
        ConfigStore.instance().store(name, config, group or None)


def register_losses(wanted: str) -> None:
    """If the ``wanted`` loss has no file in ``conf/loss``, tell Hydra of all those without one."""
    if wanted not in (written := choices("loss")):
        from fvsvm.svm.losses import loss_schemas  # which imports torch

        for name, schema in loss_schemas().items():
            if name not in written:
                ConfigStore.instance().store(name, asdict(schema(name)), "loss")


def choices(group: str, *, written_only: bool = False) -> list[str]:
    """Return the names in a config group, such as ``loss``.

    ``written_only`` leaves out those whose keys all come from another choice's file.
    """
    left_out = (
        {f"data/{name.lower()}" for name in (*SETS, *LIST_FORMATS)} if written_only else set()
    )
    paths = _configs().keys() - left_out
    places = (path.rpartition("/") for path in paths)
    return sorted(name for folder, _, name in places if folder == group)


def groups_of(command: str) -> list[str]:
    """Return the groups in which a command takes a choice, such as ``data`` and ``loss``."""
    entries = _configs()[command]["defaults"]
    names = [name for entry in entries if isinstance(entry, dict) for name in entry]
    return [name for name in names if choices(name)]


def keys_of(path: str, prefix: str = "") -> Iterator[str]:
    """Yield the keys of a config and of those that it includes, without its groups' keys."""
    config, folder = _configs()[path], path.rpartition("/")[0]
    for entry in config.get("defaults", ()):
        if isinstance(entry, str) and entry != "_self_":
            name = entry.removesuffix("@_here_")
            included = name if name.startswith("/") else f"{folder}/{name}"
            yield from keys_of(included.lstrip("/"), prefix)
    yield from _leaves(config, prefix)


def _leaves(node: object, prefix: str) -> Iterator[str]:
    if not isinstance(node, dict) or not node:
        yield prefix
        return
    for key in sorted(node.keys() - {"defaults", "hydra", "name"}):
        yield from _leaves(node[key], f"{prefix}.{key}".lstrip("."))


@cache
def _configs() -> dict[str, Config]:
    """Return every config by its path, such as ``data/folder``."""
    files = {file.relative_to(CONF).with_suffix(""): file for file in CONF.rglob("*.yaml")}
    written = {path.as_posix(): yaml.safe_load(file.read_bytes()) for path, file in files.items()}
    return written | _generated()


def _generated() -> dict[str, Config]:
    """Return the configs that follow from the dataclasses and the lists of sources."""
    features = asdict(FeatureSettings())
    configs: dict[str, Config] = {
        "sgd": {"sgd": asdict(SgdSettings())},
        "schema/data": asdict(DataSettings()),
        "schema/features": features,
        f"features/{AUTO}": dict.fromkeys(["presets", *features], AUTO) | {"channels": {}},
    }
    # A study keeps the paper's recipe, which is `fv_small` for a source of small images.
    is_small = {file.stem: file.stem in _SMALL_IMAGES for file in CONF.glob("data/*.yaml")}
    for name in LIST_FORMATS:
        configs[f"data/{name}"] = {"defaults": ["list", "_self_"], "name": name}
        is_small[name] = False
    for title, dataset in SETS.items():
        name = title.lower()
        configs[f"data/{name}"] = {
            "defaults": ["torchvision", "_self_"],
            "name": name,
            "dataset": title,
        }
        is_small[name] = dataset.is_small
    for name, small in is_small.items():
        for group, usual in (("default", DEFAULT_PRESET), ("study", "fv_small" if small else "fv")):
            preset = _OTHER_FEATURES.get(name, usual)
            included = [f"/features/{preset}@_here_"] if preset else []
            configs[f"features/{group}_for/{name}"] = {"defaults": included}
    return configs
