"""Translation between the command line, as the shell delivers it, and Hydra's grammar."""

import argparse
import os
import re
from collections.abc import Mapping
from typing import Any

from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString

from fvsvm.features.config import TILE_PRESET

# The settings that name what a run reads.
INPUT_KEYS = (
    *(f"data.{key}" for key in ("root", "labels", "classes", "hierarchy", "mapping")),
    *(f"data.{key}" for key in ("train", "val", "test", "test_labels", "corrections")),
    *("features.from_model", "features.weights", "features.channels.cnn.weights"),
    *("model", "models", "update"),
)
# Hydra must take these as text, or as lists of text, whatever they look like.
_LIST_KEYS = ("models", "classes", "data.include", "data.exclude")
_TEXT_KEYS = (
    *(key for key in INPUT_KEYS if key not in _LIST_KEYS),
    *("data.groups", "data.label_separator"),
    *("output_dir", "cache_dir", "input", "output", "heat_maps", "heat_map_class"),
)
# In a path, only Hydra's own resolvers and other settings are interpolated.
_REFERENCES = (
    r"hydra[:.]|now:|(data|features|compression|loss|sgd|study)\.|(seed|output_dir|model)\}"
)


def literal(value: Any, kept: str = "(?!)") -> Any:
    """Return a copy of plain values with each ``${`` escaped, so that OmegaConf leaves it alone.

    One that the pattern ``kept`` follows stays an interpolation.
    """
    if isinstance(value, dict):
        return {key: literal(each) for key, each in value.items()}
    if isinstance(value, list):
        return [literal(each) for each in value]
    if isinstance(value, str):
        return re.sub(rf"(\\*)\$\{{(?!{kept})", r"\1\1\\${", value)
    return value


def flatten(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Return nested settings as one mapping, with keys such as ``sgd.eta``."""
    flat: dict[str, Any] = {}
    for key, value in values.items():
        if isinstance(value, Mapping):
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def is_chosen(group: str, arguments: list[str]) -> bool:
    """Return whether the arguments choose from a group, or name a config of the user's that may."""
    keys = (each.partition("=")[0] for each in arguments)
    return any(re.fullmatch(rf"{group}|-c[npd]|--config-.*", key) for key in keys)


def with_default_preset(arguments: list[str]) -> list[str]:
    """Add the preset for tiles if ``features.tile`` is set and no preset is chosen.

    Hydra's own defaults cannot depend on a key.
    """
    keys = {each.partition("=")[0] for each in arguments if each != "features.tile=null"}
    if is_chosen("features", arguments) or "features.tile" not in keys:
        return arguments
    at = next(n for n, each in enumerate(arguments) if each.startswith("features.tile"))
    return [*arguments[:at], f"features={TILE_PRESET}", *arguments[at:]]


def for_hydra(argument: str) -> str:
    """Return an argument as Hydra must get it, with paths quoted.

    A channel's own keys are in no config, so Hydra is told to add them.
    """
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
    """Undo ``for_hydra``."""
    value = OverridesParser.create().parse_override(argument).value()
    text = f"[{','.join(map(str, value))}]" if isinstance(value, list) else value
    key = argument.partition("=")[0].replace("++features.channels.", "features.channels.")
    plain = f"{key}={text}".replace("\\${", "${")
    return plain if for_hydra(plain) == argument else argument
