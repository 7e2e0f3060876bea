"""MERGED: The schemas of the commands that read a data source or use the cache.

What every command's schema has, and the step from Hydra's config to checked settings.
"""

import dataclasses
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar, cast, get_args, get_origin

import torch
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import ValidationError
from platformdirs import user_cache_path

from fvsvm.cli.arguments import literal
from fvsvm.cli.devices import TrainerSettings
from fvsvm.data.config import NO_GROUPS
from fvsvm.data.manifest import Manifest, Sample, fingerprint
from fvsvm.data.sources.base import Source
from fvsvm.data.sources.registry import SOURCES
from fvsvm.data.sources.vectors import Vectors
from fvsvm.features.config import IMAGE_KEYS, FeatureSettings
from fvsvm.features.presets import Candidates, require_preset
from fvsvm.model.io import encoders_file
from fvsvm.pipeline.config import Settings
from fvsvm.pipeline.duplicates import with_copies
from fvsvm.pipeline.workspace import Workspace
from fvsvm.runtime.clock import require_budget
from fvsvm.runtime.compute import limit_threads
from fvsvm.runtime.errors import FvsvmError, require, require_between, require_one_of
from fvsvm.runtime.files import digest, user_path
from fvsvm.store.compression import CompressionSettings
from fvsvm.svm.losses import loss_schemas
from fvsvm.training.config import SgdSettings

T = TypeVar("T")


@dataclass
class Command:
    trainer: Any
    threads: int | None
    overwrite: bool

    def __post_init__(self) -> None:
        if self.threads is not None:
            require_between("threads", self.threads, 1, 4096)

    def devices(self) -> TrainerSettings:
        return build(TrainerSettings, self.trainer, "trainer")

    def start(self) -> torch.device:
        """Bound the threads, and return the one device to work on."""
        limit_threads(self.threads)
        return self.devices().device()

    @contextmanager
    def ranks(self) -> Iterator[torch.device]:
        """As ``start``, for a command that several processes can share."""
        with self.devices().ranks() as device:
            limit_threads(self.threads)
            yield device


def build(schema: type[T], values: Any, group: str = "") -> T:
    """Make the dataclass ``schema`` from config values, refusing unknown keys and wrong types.

    Hydra alone would accept ``+typo=1`` and drop it.
    """
    prefix = f"{group}." if group else ""
    if isinstance(values, DictConfig):
        values = OmegaConf.to_container(values, resolve=True, throw_on_missing=True)
    require(isinstance(values, dict), group, values, f"its keys, as in {prefix}<key>=<value>")
    known = {each.name: each.type for each in dataclasses.fields(cast(Any, schema))}
    if unknown := [key for key in values if key not in known]:
        raise FvsvmError(f"There is no setting {prefix}{unknown[0]}: --help lists the settings.")
    try:
        merged = OmegaConf.merge(OmegaConf.structured(schema), literal(values))
        return cast(T, OmegaConf.to_object(merged))
    except ValidationError as error:
        kinds = {bool: "true or false", float: "a number", str: "text"}
        name = next((k for k in values if not _fits(schema, k, values[k])), str(error.key))
        wanted = kinds.get(cast(type, kind := known.get(name)), "a whole number")
        if get_origin(kind) is list:
            wanted = f"a list in [brackets], each entry {kinds.get(get_args(kind)[0], wanted)}"
        raise FvsvmError(
            f"{prefix}{name}={values.get(name)} is not possible: use {wanted}."
        ) from error


def _fits(schema: type, key: str, value: object) -> bool:
    """OmegaConf does not name the key of a list that it refuses."""
    try:
        OmegaConf.merge(OmegaConf.structured(schema), {key: literal(value)})
    except ValidationError:
        return False
    return True


def build_named(schemas: Mapping[str, type[T]], values: Any, group: str) -> T:
    """As ``build``, where the group's ``name`` picks the schema."""
    name = values.get("name") if isinstance(values, dict) else values
    require_one_of(group, name or "null", schemas)
    return build(schemas[str(name)], values, group)


@dataclass
class RunCommand(Command):
    data: Any
    seed: int
    output_dir: str | None
    cache_dir: str | None
    max_unreadable: float
    cache_limit: Any = field(default="auto", kw_only=True)  # which a config of release 1 lacks

    def __post_init__(self) -> None:
        super().__post_init__()
        require_between("seed", self.seed, 0, 2**63 - 1)
        share = self.max_unreadable
        require(0 <= share <= 1, "max_unreadable", share, "a fraction from 0 to 1")

    def source(self) -> Source:
        return self._source

    @cached_property
    def _source(self) -> Source:
        return build_named(SOURCES, self.data, "data")

    def draw(self) -> dict[str, Any]:
        """How the missing splits are drawn."""
        source = self.source()
        fractions = {key: getattr(source, key) for key in ("val_fraction", "test_fraction")}
        return fractions | {"seed": self.seed}

    def with_copies(self, listed: Manifest, workspace: Workspace) -> Manifest:
        """Find the near-copies, which stay together unless ``data.groups`` is ``none``."""
        return with_copies(listed, workspace, join=self.source().groups != NO_GROUPS)

    def run_id(self, *inputs: object) -> str:
        """Name a run by its ``inputs``, and by whether near-copies stay together."""
        return digest([*inputs, *[NO_GROUPS] * (self.source().groups == NO_GROUPS)])

    def require_no_folds(self, command: str) -> None:
        if self.source().folds:
            raise FvsvmError(f"fvsvm.{command} does not cross-validate: leave out data.folds.")


@dataclass
class FuseCommand(RunCommand):
    models: Any

    def __post_init__(self) -> None:
        super().__post_init__()
        valid = isinstance(self.models, list) and len(self.models) > 1
        require(valid, "models", self.models, "two or more runs, as in 'models=[runs/a,runs/b]'")
        self.models = list(map(str, self.models))


@dataclass
class ExtractCommand(RunCommand):
    features: Any
    check_resources: bool

    @cached_property
    def wanted_features(self) -> FeatureSettings | Candidates | None:
        if isinstance(self.source(), Vectors):
            if self.features:
                raise FvsvmError("data=vectors takes the vectors as they are: leave out features.")
            return None
        if isinstance(self.features, dict) and "presets" in self.features:
            return Candidates.of(self.features)
        return build(FeatureSettings, self.features, "features")

    def feature_settings(self) -> FeatureSettings | None:
        return None if (wanted := self.wanted_features) is None else require_preset(wanted)

    def features_name(self) -> object:
        """Name the features, with the files that they come from as those are now."""
        if (settings := self.wanted_features) is None:
            return None
        if isinstance(settings, Candidates):
            given = settings.changes.get("weights")
            return settings, fingerprint([Sample("", user_path(given))] if given else [])
        files = [encoders_file(settings.from_model)] if settings.from_model else []
        weights = settings.channel("cnn").weights
        files += [user_path(weights)] if weights else []
        keys = dataclasses.asdict(settings)
        defaults = {each.name: each.default for each in dataclasses.fields(FeatureSettings)}
        for key in ("channels", "input_size", "layer", "tokens", "pooling", *IMAGE_KEYS):
            if keys[key] in (defaults[key], {}):  # so that a run of release 1 keeps its name
                del keys[key]
        return keys, fingerprint(Sample("", file) for file in files)


@dataclass
class TrainCommand(ExtractCommand):
    compression: Any
    loss: Any
    sgd: Any
    callbacks: Any
    logger: Any
    checkpoint_share: float
    time_budget: float | None = None  # which the config of a release 1 run lacks
    update: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        share = self.checkpoint_share
        require(0 <= share <= 1, "checkpoint_share", share, "a fraction from 0 to 1")
        require_budget(self.time_budget)

    def settings(self) -> Settings:
        """With no features yet, if those are to be compared."""
        features = self.wanted_features
        return Settings(
            features=None if isinstance(features, Candidates) else features,
            compression=build(CompressionSettings, self.compression, "compression"),
            loss=build_named(loss_schemas(), self.loss, "loss"),
            sgd=build(SgdSettings, self.sgd, "sgd"),
            seed=self.seed,
        )


@dataclass
class StudyCommand(ExtractCommand):
    study: Any
    sgd: Any


@dataclass
class EvaluateCommand(RunCommand):
    model: str
    split: str

    def __post_init__(self) -> None:
        super().__post_init__()
        require(bool(self.model), "model", "''", "the folder of a training run")
        require_one_of("split", self.split, ("auto", "test", "all"))


@dataclass
class CacheCommand:
    cache_dir: str | None
    clear: bool
    cache_limit: Any = None


def cache_path(cache_dir: str | None) -> Path:
    return user_path(cache_dir) if cache_dir else user_cache_path("fvsvm")
