"""The settings of each command that reads a data source or uses the cache.

A new key needs a default here or in its group's class, so that earlier runs' configs still build.
"""

from dataclasses import asdict, dataclass, field, fields, is_dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, cast

from platformdirs import user_cache_path

from fvsvm.cli.arguments import INPUT_KEYS, flatten
from fvsvm.cli.schema import Command, build, build_named
from fvsvm.data.config import NO_GROUPS
from fvsvm.data.manifest import Manifest, Sample, fingerprint
from fvsvm.data.sources.base import Source
from fvsvm.data.sources.registry import SOURCES
from fvsvm.data.sources.vectors import Vectors
from fvsvm.features.config import FeatureSettings
from fvsvm.features.presets import Candidates, require_preset
from fvsvm.model.io import encoders_file
from fvsvm.pipeline.config import Settings
from fvsvm.pipeline.duplicates import with_copies
from fvsvm.pipeline.workspace import Workspace
from fvsvm.runtime.clock import require_budget
from fvsvm.runtime.errors import FvsvmError, require, require_between, require_one_of
from fvsvm.runtime.files import digest, user_path
from fvsvm.store.compression import CompressionSettings
from fvsvm.svm.losses import loss_schemas
from fvsvm.training.config import SgdSettings

# These say where and how a run works, and leave its result as it is.
_OPERATIONAL_KEYS = (
    *("output_dir", "overwrite", "cache_dir", "cache_limit", "checkpoint_share", "data.download"),
    *("trainer", "threads", "check_resources", "max_unreadable", "callbacks", "logger"),
)


@dataclass
class RunCommand(Command):
    """The settings of every command that reads a data source and writes a folder."""

    data: Any
    seed: int
    output_dir: str | None
    cache_dir: str | None
    max_unreadable: float
    cache_limit: Any = field(default="auto", kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        require_between("seed", self.seed, 0, 2**63 - 1)
        share = self.max_unreadable
        require(0 <= share <= 1, "max_unreadable", share, "a fraction from 0 to 1")

    def source(self) -> Source:
        """Return the data source that ``data.*`` describes."""
        return self._source

    @cached_property
    def _source(self) -> Source:
        return build_named(SOURCES, self.data, "data")

    def split_arguments(self) -> dict[str, Any]:
        """Return the keyword arguments of ``draw_splits``."""
        source = self.source()
        fractions = {key: getattr(source, key) for key in ("val_fraction", "test_fraction")}
        return fractions | {"seed": self.seed}

    def with_copies(self, listed: Manifest, workspace: Workspace) -> Manifest:
        """Find the near-copies, which stay together unless ``data.groups`` is ``none``."""
        return with_copies(listed, workspace, join=self.source().groups != NO_GROUPS)

    def result_settings(self) -> dict[str, Any]:
        """Return the settings that decide the result, checked, with keys such as ``sgd.eta``.

        Paths are left out, since a fingerprint of the files that they name stands for them.
        """
        values = vars(self) | self._groups()
        names = (each.name for each in fields(self) if each.name not in _OPERATIONAL_KEYS)
        flat = flatten({name: _as_dict(values[name]) for name in names})
        left_out = *_OPERATIONAL_KEYS, *INPUT_KEYS
        return {key: value for key, value in flat.items() if key not in left_out}

    def _groups(self) -> dict[str, Any]:
        """Return each group of settings as its own class, which fills in the missing keys."""
        return {"data": build_named(SOURCES, self.data, "data")}

    def require_no_folds(self, command: str) -> None:
        if self.source().folds:
            raise FvsvmError(f"fvsvm.{command} does not cross-validate: leave out data.folds.")


@dataclass
class FuseCommand(RunCommand):
    """The settings of ``fvsvm.fuse``."""

    models: Any

    def __post_init__(self) -> None:
        super().__post_init__()
        valid = isinstance(self.models, list) and len(self.models) > 1
        require(valid, "models", self.models, "two or more runs, as in 'models=[runs/a,runs/b]'")
        self.models = list(map(str, self.models))


@dataclass
class ExtractCommand(RunCommand):
    """The settings of ``fvsvm.extract``, and of every command that makes vectors."""

    features: Any
    check_resources: bool

    @cached_property
    def wanted_features(self) -> FeatureSettings | Candidates | None:
        """The features, or the candidates of ``features=auto``, or None for ready-made vectors."""
        if isinstance(self.source(), Vectors):
            if self.features:
                raise FvsvmError("data=vectors takes the vectors as they are: leave out features.")
            return None
        if isinstance(self.features, dict) and "presets" in self.features:
            return Candidates.of(self.features)
        return build(FeatureSettings, self.features, "features")

    def feature_settings(self) -> FeatureSettings | None:
        """Return the features for a command that cannot compare presets."""
        return None if (wanted := self.wanted_features) is None else require_preset(wanted)

    def feature_files_fingerprint(self) -> str:
        """Return a hash of the vocabulary and weights files that the features name, as they are."""
        files, weights, wanted = [], None, self.wanted_features
        if isinstance(wanted, Candidates):
            weights = wanted.changes.get("weights")
        elif wanted is not None:
            files = [encoders_file(wanted.from_model)] if wanted.from_model else []
            weights = wanted.channel("cnn").weights
        files += [user_path(weights)] if weights else []
        return fingerprint(Sample("", file) for file in files)

    def features_fingerprint(self) -> str:
        """Return a hash of all that decides the features: their settings and their files."""
        return digest([_as_dict(self.wanted_features), self.feature_files_fingerprint()])

    def _groups(self) -> dict[str, Any]:
        return super()._groups() | {"features": self.wanted_features}


@dataclass
class TrainCommand(ExtractCommand):
    """The settings of ``fvsvm.train``."""

    compression: Any
    loss: Any
    sgd: Any
    callbacks: Any
    logger: Any
    checkpoint_share: float
    time_budget: float | None = None
    update: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        share = self.checkpoint_share
        require(0 <= share <= 1, "checkpoint_share", share, "a fraction from 0 to 1")
        require_budget(self.time_budget)

    def settings(self) -> Settings:
        """Return the pipeline's settings. Under ``features=auto`` they have no features yet."""
        features = self.wanted_features
        return Settings(
            features=None if isinstance(features, Candidates) else features,
            compression=build(CompressionSettings, self.compression, "compression"),
            loss=build_named(loss_schemas(), self.loss, "loss"),
            sgd=build(SgdSettings, self.sgd, "sgd"),
            seed=self.seed,
        )

    def _groups(self) -> dict[str, Any]:
        return self.settings()._asdict() | super()._groups()


@dataclass
class EvaluateCommand(RunCommand):
    """The settings of ``fvsvm.evaluate``."""

    model: str
    split: str

    def __post_init__(self) -> None:
        super().__post_init__()
        require(bool(self.model), "model", "''", "the folder of a training run")
        require_one_of("split", self.split, ("auto", "test", "all"))


@dataclass
class CacheCommand:
    """The settings of ``fvsvm.cache``."""

    cache_dir: str | None
    clear: bool
    cache_limit: Any = None


def cache_path(cache_dir: str | None) -> Path:
    """Return the folder that ``cache_dir`` names, or else the user's own cache."""
    return user_path(cache_dir) if cache_dir else user_cache_path("fvsvm")


def _as_dict(settings: Any) -> Any:
    """Return a class of settings as a dictionary, and any other value as it is."""
    if isinstance(settings, Candidates):
        return {"presets": settings.presets, **settings.changes}
    return asdict(cast(Any, settings)) if is_dataclass(settings) else settings
