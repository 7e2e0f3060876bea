"""Read the presets of ``conf/features`` without Hydra, and list what ``features=auto`` tries."""

import os
from collections.abc import Mapping
from typing import Any, NamedTuple

import yaml

from fvsvm.features.config import (
    AUTO,
    DEFAULT_PRESET,
    NETWORK_KEYS,
    TILE_PRESET,
    FeatureSettings,
    require_known_keys,
)
from fvsvm.runtime.errors import FvsvmError, is_one_of, require, require_one_of
from fvsvm.runtime.files import CONF

# What `features=auto` tries. Each has rough seconds on one core, for its vocabulary and for a
# photo, which decide only the order.
_FOR_IMAGES = {
    "fv_small": (1, 0.005),
    "standard": (3, 0.015),
    "fv_texture": (40, 0.024),
    "fv_best": (12, 0.025),
    "cnn": (0, 0.055),
    "dinov2": (0, 0.09),
    "dinov2_tokens": (0, 0.2),
}
_FOR_BAGS = "fv_bags", "fv", "bov"
# Keys that would make the presets alike, or fit only one of them.
_PRESET_KEYS = "descriptors", "channels", "from_model"


class Candidates(NamedTuple):
    """The presets that ``features=auto`` compares, and the ``changes`` that apply to each."""

    presets: list[str] | None  # None for those that suit the data
    changes: dict[str, Any]

    @classmethod
    def of(cls, keys: Mapping[str, Any]) -> "Candidates":
        """Return the candidates that these ``features.*`` keys ask for, or refuse the keys."""
        changes = {key: value for key, value in keys.items() if value not in (AUTO, {})}
        presets = changes.pop("presets", None)
        require_known_keys(FeatureSettings, changes, "features")
        for key in _PRESET_KEYS:
            if key in changes:
                raise FvsvmError(f"features=auto compares whole presets: leave out features.{key}.")
        if presets is not None:
            wanted = f"a list in [brackets] of some of {', '.join(_names())}"
            given = presets if isinstance(presets, list | tuple) else []
            valid = bool(given) and all(is_one_of(name, _names()) for name in given)
            require(valid, "features.presets", presets, wanted)
        found = cls(presets, changes)
        found.suited(0, is_bags=False)  # refuses a wrong value at once
        return found

    def suited(self, count: int, *, is_bags: bool) -> dict[str, FeatureSettings]:
        """Return the settings to try on ``count`` bags or images by name, the cheapest first."""
        costs = {name: start + count * each for name, (start, each) in _FOR_IMAGES.items()}
        if "network" in self.changes or "weights" in self.changes:  # which `cnn` then stands for
            del costs["dinov2"], costs["dinov2_tokens"]
        usual = _FOR_BAGS if is_bags else sorted(costs, key=costs.__getitem__)
        return {name: self.settings(name) for name in self.presets or usual}

    def settings(self, name: str) -> FeatureSettings:
        """Return the preset ``name`` with the changes that fit it."""
        keys = _preset(name)
        unfit = () if "network" in keys else NETWORK_KEYS
        return FeatureSettings(**keys | {k: v for k, v in self.changes.items() if k not in unfit})


def parse_features(features: object) -> FeatureSettings | Candidates:
    """Return the settings of a preset's name, a network, or a dictionary of ``features.*`` keys."""
    given = _plain(
        as_keys(features) if isinstance(features, str) or callable(features) else features
    )
    wanted = (
        "the name of a preset, a torch module, a function, or a dictionary such as "
        '{"preset": "fv_small", "gaussians": 16}'
    )
    require(isinstance(given, dict), "features", features, wanted)
    name = given.pop("preset", _default_preset(given))
    require_one_of("features", name, [AUTO, *_names()])
    if name == AUTO:
        return Candidates.of(given)
    require_known_keys(FeatureSettings, given, "features")
    return FeatureSettings(**_preset(name) | given)


def as_keys(features: Any) -> Mapping[str, Any]:
    """Return an estimator's ``features`` as a dictionary."""
    if callable(features):
        return {"network": features}
    return features if isinstance(features, Mapping) else {"preset": features}


def parse_preset(features: object) -> FeatureSettings:
    """Return ``parse_features``, but refuse ``auto``, which needs labels to compare presets by."""
    return require_preset(parse_features(features))


def require_preset(features: FeatureSettings | Candidates) -> FeatureSettings:
    """Return the settings, or refuse the candidates of ``auto``."""
    if isinstance(features, Candidates):
        raise FvsvmError("features=auto compares presets by training a classifier: name a preset.")
    return features


def _default_preset(keys: Mapping[str, Any]) -> str:
    """Return the preset that these keys change, if they name none."""
    if callable(keys.get("network")):
        return "cnn" if is_one_of(keys.get("coder", "mean"), ["mean"]) else "fv_cnn"
    return TILE_PRESET if keys.get("tile") else DEFAULT_PRESET


def _names() -> list[str]:
    return sorted(path.stem for path in CONF.glob("features/*.yaml"))


def _preset(name: str) -> dict[str, Any]:
    """Return a preset's keys, over those of the preset that it starts from."""
    own = yaml.safe_load((CONF / "features" / f"{name}.yaml").read_bytes())
    base = own.pop("defaults")[0]
    return own if name == "fv" else _preset(base) | own


def _plain(value: Any) -> Any:
    """Return a copy without paths and NumPy's types, which a grid of parameters may hold."""
    if isinstance(value, Mapping):
        return {key: _plain(each) for key, each in value.items()}
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value.tolist() if hasattr(value, "tolist") else value
