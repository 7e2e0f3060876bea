"""The config of ``fvsvm.train update=<run>``: that run's own, under what the user has typed."""

from dataclasses import fields
from typing import TYPE_CHECKING, Any, cast

from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import DictConfig, OmegaConf

from fvsvm.cli.arguments import flatten, is_chosen, literal
from fvsvm.data.config import DataSettings
from fvsvm.runtime.errors import FvsvmError
from fvsvm.runtime.files import user_path
from fvsvm.runtime.formats import CONFIG, is_lone_model, training_metrics

if TYPE_CHECKING:  # it imports torch
    from fvsvm.pipeline.earlier_model import EarlierModel

_KEPT = "features", "compression", "loss", "sgd", "seed"
_KEPT_UNLESS_TYPED = "cache_dir", "cache_limit", "max_unreadable"

Values = dict[str, Any]


def with_earlier_source(arguments: list[str]) -> list[str]:
    """Add the earlier run's ``data=`` to an update's arguments, so that Hydra knows its keys."""
    keys = [each.partition("=")[0] for each in arguments]
    if "update" not in keys or is_chosen("data", arguments):
        return arguments
    at = keys.index("update")
    name = OverridesParser.create().parse_override(arguments[at]).value()
    if not name:
        return arguments
    name = OmegaConf.create({"name": name}).name
    if is_lone_model(user_path(name)):
        raise FvsvmError(
            f"{name} is a model without its run, and does not know where its samples are: add "
            "them, as in data=folder data.root=photos."
        )
    return [*arguments[:at], f"data={_saved_config(name)['data']['name']}", *arguments[at:]]


def with_earlier_settings(config: DictConfig, earlier: "EarlierModel") -> DictConfig:
    """Return an update's config with the earlier run's settings. Refuse typed ones that differ."""
    name, now = earlier.name, cast(Values, OmegaConf.to_container(config))
    is_lone = is_lone_model(user_path(name))
    old = _config_of_model(earlier, now) if is_lone else _saved_config(name)
    typed = _typed_keys(now, old)
    _require_kept(name, old, config, typed)
    kept = [*_KEPT, *(key for key in _KEPT_UNLESS_TYPED if key not in typed)]
    now |= {key: literal(old[key]) for key in kept if key in old}
    shared = {each.name for each in fields(DataSettings)}
    is_same_source = now["data"]["name"] == old["data"]["name"]
    for key, value in old["data"].items():
        if (is_same_source or key in shared) and f"data.{key}" not in typed:
            now["data"][key] = literal(value)
    return OmegaConf.create(now)


def _saved_config(name: str) -> Values:
    """Return the config of the finished training run in a folder. Refuse any other folder."""
    training_metrics(folder := user_path(name))
    values = OmegaConf.to_container(OmegaConf.load(folder / CONFIG), resolve=True)
    if not isinstance(values, dict) or not values.keys() >= {"data", "loss", "sgd"}:
        raise FvsvmError(f"{folder / CONFIG} is not as the run wrote it: copy it again.")
    return cast(Values, values)


def _config_of_model(earlier: "EarlierModel", now: Values) -> Values:
    """Return what stands for the config of a model without a run. It has no splits to fill up."""
    given = dict(earlier.given)
    if isinstance(given["sgd"]["class_weight"], list):
        raise FvsvmError(
            f"{earlier.name} has a weight for each class, which the command cannot give: continue "
            "it in Python, with warm_start."
        )
    features = {"from_model": earlier.name, "mirror": given.pop("mirror")}
    data = {"name": now["data"]["name"], "val_fraction": 0.0, "test_fraction": 0.0}
    return given | {"data": data} | ({"features": features} if now.get("features") else {})


def _typed_keys(now: Values, old: Values) -> set[str]:
    """Return the keys that the user has set: on the command line, by a preset, or in a config.

    Of a preset or a config, only those count that the ``old`` one has: its release may have fewer.
    """
    hydra = HydraConfig.get()
    keys = {each.partition("=")[0].lstrip("+~") for each in hydra.overrides.task}
    shared = flatten(now).keys() & flatten(old).keys()
    if hydra.job.config_name != "train":
        return keys | shared
    keys |= {f"{group}.name" for group in keys & {"loss", "compression"}}
    of_preset = {key for key in shared if key.startswith("features.") and "features" in keys}
    return keys | of_preset


def _require_kept(name: str, old: Values, config: DictConfig, typed: set[str]) -> None:
    then = flatten(old)
    for key in sorted(typed - {"features", "loss", "compression"}):
        is_kept = key.partition(".")[0] in _KEPT or key == "data.folds"
        if is_kept and (value := OmegaConf.select(config, key)) != then.get(key):
            was = "not set" if then.get(key) is None else then[key]
            raise FvsvmError(
                f"An update keeps the settings of {name}, where {key} is {was}: leave out "
                f"{key}={value} or the choice that sets it, or train a new model without update."
            )
