"""The presets of ``conf/features`` for Python, which needs no Hydra to read them."""

import os
from collections.abc import Mapping
from typing import Any

import yaml

from fvsvm._conf import CONF
from fvsvm._errors import require, require_one_of
from fvsvm.features._settings import FeatureSettings, require_known_keys


def settings_of(features: object) -> FeatureSettings:
    """From a preset's name, or from ``features.*`` keys that change the one under ``preset``."""
    given: Any = {"preset": features} if isinstance(features, str) else _plain(features)
    wanted = 'the name of a preset, or a dictionary such as {"preset": "fv_small", "gaussians": 16}'
    require(isinstance(given, dict), "features", features, wanted)
    name = given.pop("preset", "fv")
    require_one_of("features", name, sorted(path.stem for path in CONF.glob("features/*.yaml")))
    require_known_keys(FeatureSettings, given, "features")
    return FeatureSettings(**_preset(name) | given)


def _preset(name: str) -> dict[str, Any]:
    """Its own keys, over those of the preset that it starts from."""
    own = yaml.safe_load((CONF / "features" / f"{name}.yaml").read_bytes())
    base = own.pop("defaults")[0]
    return own if name == "fv" else _preset(base) | own


def _plain(value: Any) -> Any:
    """A copy without paths and NumPy's types, which a grid of parameters is apt to hold."""
    if isinstance(value, Mapping):
        return {key: _plain(each) for key, each in value.items()}
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value.tolist() if hasattr(value, "tolist") else value
