"""Between a command line as the shell delivers it, and Hydra's grammar."""

import argparse
import os
import re

from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from omegaconf import OmegaConf

from fvsvm._commands.inheritance import earlier_config
from fvsvm._commands.literals import literal
from fvsvm.features._settings import FOR_TILES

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
