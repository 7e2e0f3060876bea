"""The two ways of ``fvsvm.train``: from nothing, and from an earlier run."""

from dataclasses import asdict, replace
from typing import NamedTuple

from omegaconf import OmegaConf

from fvsvm._commands.config import TrainCommand
from fvsvm._errors import FvsvmError
from fvsvm._files import digest, user_path
from fvsvm._forecast import Forecast
from fvsvm._formats import CONFIG, run_id_of
from fvsvm.data._manifest import Manifest
from fvsvm.data._soundness import require_meant
from fvsvm.data._splits import draw_folds, draw_splits
from fvsvm.features._presets import Candidates
from fvsvm.pipeline._comparing import check_settings, train_with
from fvsvm.pipeline._earlier import EarlierRun
from fvsvm.pipeline._result import Result
from fvsvm.pipeline._sample_table import SampleTable
from fvsvm.pipeline._settings import Settings
from fvsvm.pipeline._updating import Update
from fvsvm.pipeline._workspace import Workspace
from fvsvm.svm._losses import LOSSES
from fvsvm.training._observers import Observers


class Named(NamedTuple):
    manifest: Manifest
    run_id: str
    vectors: str  # the name of the cache's job, which runs with the same vectors share


class Outcome(NamedTuple):
    result: Result
    manifest: Manifest  # with the splits that were used
    samples: SampleTable


class Fresh:
    def __init__(self, command: TrainCommand) -> None:
        self._command, self.settings = command, command.settings()

    def read(self) -> Named:
        """Its splits ignore near-copies, until ``train`` has read the samples' contents."""
        command, settings = self._command, self.settings
        self._listed = command.source().manifest()
        self._named = manifest = _drawn(self._listed, command)
        data = [manifest.fingerprint(), manifest.draw]
        stored = [command.features_name(), asdict(settings.compression)]
        every = [*stored, asdict(settings.loss), settings.sgd.identity()]
        every += [] if command.time_budget is None else [command.time_budget]
        run_id = command.run_id(*data, every, manifest.hierarchy_fingerprint())
        if _declines_decay(settings) and not _was_made_without_decay(command.output_dir, run_id):
            run_id = digest([run_id, "no decay"])
        return Named(manifest, run_id, digest([*data, stored]))

    def train(self, workspace: Workspace, observers: Observers, forecast: Forecast) -> Outcome:
        check_settings(self._command.wanted_features, self._named, self.settings, workspace)
        manifest = self._command.with_copies(self._listed, workspace)
        with workspace.stopwatch.stage("data"):
            manifest = _drawn(manifest, self._command)
        result = train_with(
            self._command.wanted_features,
            manifest,
            self.settings,
            workspace,
            observers=observers,
            detailed=True,
            forecast=forecast,
        )
        with workspace.stopwatch.stage("data"):
            return Outcome(result, manifest, SampleTable.of(manifest, workspace))


class Updating:
    def __init__(self, command: TrainCommand) -> None:
        self._command, self._name = command, str(command.update)
        self._earlier, self.settings = EarlierRun(user_path(self._name)), command.settings()
        if command.output_dir and self._earlier.is_at(user_path(command.output_dir)):
            raise FvsvmError(f"An update leaves {self._name} as it is: choose another output_dir.")
        if isinstance(wanted := command.wanted_features, Candidates):
            self.settings = self.settings._replace(
                features=wanted.settings(str(self._earlier.preset))
            )

    def read(self) -> Named:
        """Its splits are a fresh run's, until ``train`` has read the samples' contents."""
        command, earlier = self._command, self._earlier
        self._listed = command.source().manifest()
        manifest = _drawn(self._listed, command)
        data = [manifest.fingerprint(), manifest.draw, manifest.hierarchy_fingerprint()]
        run_id = command.run_id(*data, earlier.fingerprint(), command.time_budget)
        return Named(manifest, run_id, earlier.job or run_id)

    def train(self, workspace: Workspace, observers: Observers, forecast: Forecast) -> Outcome:
        draw, folds = self._command.draw(), self._command.source().folds
        listed = self._command.with_copies(self._listed, workspace)
        update = Update(self._name, self._earlier, listed, draw, folds, workspace)
        result = update.train(self.settings, observers, forecast)
        return Outcome(result, update.manifest, update.samples)


def _drawn(listed: Manifest, command: TrainCommand) -> Manifest:
    if folds := command.source().folds:
        manifest = draw_folds(listed, folds, command.seed)
    else:
        manifest = draw_splits(listed, **command.draw())
    require_meant(manifest)
    return manifest


def _declines_decay(settings: Settings) -> bool:
    """An unset λ is named as 0 is, so a 0 that makes a difference needs another name."""
    stalls = settings.loss.name in LOSSES and LOSSES[settings.loss.name].stalls
    unset = replace(settings.sgd, weight_decay=None) if settings.sgd.weight_decay == 0 else None
    return stalls and unset is not None and unset.may_decay()


def _was_made_without_decay(output_dir: str | None, run_id: str) -> bool:
    """As by release 1, where 0 was the default."""
    if not output_dir or run_id_of(folder := user_path(output_dir)) != run_id:
        return False
    return OmegaConf.select(OmegaConf.load(folder / CONFIG), "sgd.weight_decay") == 0
