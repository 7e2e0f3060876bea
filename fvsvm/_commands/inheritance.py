"""The config of an update: that of the earlier run, beside what the user has typed."""

from collections.abc import Iterator, Mapping
from dataclasses import fields
from typing import Any, cast

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, OmegaConf

from fvsvm._commands.literals import literal
from fvsvm._errors import FvsvmError, require
from fvsvm._files import user_path
from fvsvm._formats import CONFIG, training_metrics
from fvsvm.data._settings import DataSettings

_KEPT = "features", "compression", "loss", "sgd", "seed"
_UNLESS_TYPED = "cache_dir", "cache_limit", "max_unreadable"

Values = dict[str, Any]


def earlier_config(name: str) -> Values:
    """Of the finished training run in this folder."""
    training_metrics(folder := user_path(name))
    values = OmegaConf.to_container(OmegaConf.load(folder / CONFIG), resolve=True)
    if not isinstance(values, dict) or not values.keys() >= {"data", "loss", "sgd"}:
        raise FvsvmError(f"{folder / CONFIG} is not as the run wrote it: copy it again.")
    return cast(Values, values)


def with_inherited(config: DictConfig) -> DictConfig:
    """Refuse a typed setting that differs from one that an update keeps."""
    name = config["update"] if isinstance(config["update"], str) else ""
    require(bool(name), "update", config["update"] or "''", "the folder of a training run")
    old, now = earlier_config(name), cast(Values, OmegaConf.to_container(config))
    typed = _typed_keys(now, old)
    _require_kept(name, old, config, typed)
    kept = [*_KEPT, *(key for key in _UNLESS_TYPED if key not in typed)]
    now |= {key: literal(old[key]) for key in kept if key in old}
    shared = {each.name for each in fields(DataSettings)}
    is_same_source = now["data"]["name"] == old["data"]["name"]
    for key, value in old["data"].items():
        if (is_same_source or key in shared) and f"data.{key}" not in typed:
            now["data"][key] = literal(value)
    return OmegaConf.create(now)


def overridden_keys() -> set[str]:
    """Those on the command line."""
    return {each.partition("=")[0].lstrip("+~") for each in HydraConfig.get().overrides.task}


def _typed_keys(values: Values, old: Values) -> set[str]:
    """A config of the user's own counts as typed, and a choice of features as all of its keys.

    Of those, only such count as the ``old`` config has too, since its release may have had fewer.
    """
    keys, shared = overridden_keys(), dict(_leaves(values)).keys() & dict(_leaves(old)).keys()
    if HydraConfig.get().job.config_name != "train":
        return keys | shared
    keys |= {f"{group}.name" for group in keys & {"loss", "compression"}}
    return keys | {key for key in shared if key.startswith("features.") and "features" in keys}


def _require_kept(name: str, old: Values, config: DictConfig, typed: set[str]) -> None:
    then = dict(_leaves(old))
    for key in sorted(typed - {"features", "loss", "compression"}):
        is_kept = key.partition(".")[0] in _KEPT or key == "data.folds"
        if is_kept and (value := OmegaConf.select(config, key)) != then.get(key):
            was = "not set" if then.get(key) is None else then[key]
            raise FvsvmError(
                f"An update keeps the settings of {name}, where {key} is {was}: leave out "
                f"{key}={value} or the choice that sets it, or train a new model without update."
            )


def _leaves(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, object]]:
    for key, value in values.items():
        if isinstance(value, Mapping):
            yield from _leaves(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value
