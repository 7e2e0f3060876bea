"""MERGED: Between a command line as the shell delivers it, and Hydra's grammar.

The config of an update: that of the earlier run, beside what the user has typed.

Text that OmegaConf must take as it is, though it holds ``${``.
"""

import argparse
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import fields
from typing import Any, cast

from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from omegaconf import DictConfig, OmegaConf

from fvsvm.data.config import DataSettings
from fvsvm.features.config import FOR_TILES
from fvsvm.runtime.errors import FvsvmError, require
from fvsvm.runtime.files import user_path
from fvsvm.runtime.formats import CONFIG, training_metrics


def literal(value: Any, kept: str = "(?!)") -> Any:
    """A copy of some plain values. What the pattern ``kept`` finds after ``${`` is interpolated."""
    if isinstance(value, dict):
        return {key: literal(each) for key, each in value.items()}
    if isinstance(value, list):
        return [literal(each) for each in value]
    if isinstance(value, str):
        return re.sub(rf"(\\*)\$\{{(?!{kept})", r"\1\1\\${", value)
    return value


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


_TEXT_KEYS = (
    *(f"data.{key}" for key in ("root", "labels", "classes", "hierarchy", "mapping")),
    *(f"data.{key}" for key in ("train", "val", "test", "test_labels", "groups")),
    *("features.from_model", "features.weights", "features.channels.cnn.weights"),
    *("output_dir", "cache_dir", "model", "input", "output", "heat_maps", "heat_map_class"),
    "update",
)
# In a path, only Hydra's own resolvers and other settings are interpolated.
_REFERENCES = (
    r"hydra[:.]|now:|(data|features|compression|loss|sgd|study)\.|(seed|output_dir|model)\}"
)
_OWN_CONFIG = r"-c[npd]|--config-.*"
_LIST_KEYS = ("models", "data.include", "data.exclude")


def with_default_preset(arguments: list[str]) -> list[str]:
    """Hydra's defaults cannot depend on a key. A config of the user's own may name a preset."""
    keys = {each.partition("=")[0] for each in arguments if each != "features.tile=null"}
    is_chosen = any(re.fullmatch(rf"features|{_OWN_CONFIG}", key) for key in keys)
    if is_chosen or "features.tile" not in keys:
        return arguments
    at = next(n for n, each in enumerate(arguments) if each.startswith("features.tile"))
    return [*arguments[:at], f"features={FOR_TILES}", *arguments[at:]]


def with_earlier_source(arguments: list[str]) -> list[str]:
    """An update has its run's ``data``, which Hydra must know in order to take that one's keys."""
    keys = [each.partition("=")[0] for each in arguments]
    if "update" not in keys or any(re.fullmatch(rf"data|{_OWN_CONFIG}", key) for key in keys):
        return arguments
    at = keys.index("update")
    name = OverridesParser.create().parse_override(arguments[at]).value()
    if not name:
        return arguments
    name = OmegaConf.create({"name": name}).name
    return [*arguments[:at], f"data={earlier_config(name)['data']['name']}", *arguments[at:]]


def for_hydra(argument: str) -> str:
    """A channel's own keys are in no config, so Hydra is told to add them."""
    quoted = _quote_path(argument)
    return f"++{quoted}" if argument.startswith("features.channels.") else quoted


def _quote_path(argument: str) -> str:
    """Keep Hydra's grammar off a path, where it trips on a comma and reads 2024_01 as a number."""
    key, equals, value = argument.partition("=")
    if key in _LIST_KEYS and value not in ("null", "[]") and not {*value} & {*"'\""}:
        inner = value[1:-1] if value.startswith("[") and value.endswith("]") else value
        paths = (QuotedString(literal(path.strip()), Quote.single) for path in inner.split(","))
        return f"{key}=[{','.join(path.with_quotes() for path in paths)}]"
    quoted = len(value) > 1 and value[0] == value[-1] and value[0] in "'\""
    is_title = key.endswith("_column") and not value.isdecimal() and not value.startswith("[")
    if not (equals and (key.lstrip("+") in _TEXT_KEYS or is_title)) or quoted or value == "null":
        return argument
    text = literal(value) if os.path.lexists(value) else literal(value, _REFERENCES)
    return f"{key}={QuotedString(text, Quote.single).with_quotes()}"


def command_line(name: str) -> list[str]:
    """Return the words of this job's command. In a sweep, it has the job's own values."""
    parser = argparse.ArgumentParser(add_help=False)
    for flag in ("dir", "name", "path"):
        parser.add_argument(f"--config-{flag}", f"-c{flag[0]}", dest=flag)
    flags = [f"--config-{k}={v}" for k, v in vars(parser.parse_known_args()[0]).items() if v]
    overrides = map(_as_typed, HydraConfig.get().overrides.task)
    return ["python", "-m", f"fvsvm.{name}", *flags, *overrides]


def _as_typed(argument: str) -> str:
    value = OverridesParser.create().parse_override(argument).value()
    text = f"[{','.join(map(str, value))}]" if isinstance(value, list) else value
    key = argument.partition("=")[0].replace("++features.channels.", "features.channels.")
    plain = f"{key}={text}".replace("\\${", "${")
    return plain if for_hydra(plain) == argument else argument
