"""MERGED: ``python -m fvsvm.train``.

The two ways of ``fvsvm.train``: from nothing, and from an earlier run.

The user's own Lightning callbacks and loggers, from their config entries.
"""

from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from hydra.errors import InstantiationException
from hydra.utils import instantiate
from omegaconf import DictConfig, OmegaConf

from fvsvm.cli.app import START
from fvsvm.cli.arguments import literal, with_inherited
from fvsvm.cli.config import TrainCommand, build
from fvsvm.cli.job import Job
from fvsvm.cli.recipes import keep_earlier_recipe
from fvsvm.cli.summary import format_summary
from fvsvm.data.manifest import Manifest, check_labels
from fvsvm.data.splits import draw_folds, draw_splits
from fvsvm.features.presets import Candidates
from fvsvm.model.io import FILE_NAME
from fvsvm.pipeline.config import Settings
from fvsvm.pipeline.earlier_run import EarlierRun, UpdateFile
from fvsvm.pipeline.identity import SampleTable
from fvsvm.pipeline.reporting import CURVES, PREDICTIONS, REPORT, SUSPECTS
from fvsvm.pipeline.select_features import check_settings, train_with
from fvsvm.pipeline.update import TrainingRun, update_model
from fvsvm.pipeline.warnings import STOPPED
from fvsvm.pipeline.workspace import Workspace
from fvsvm.runtime.clock import Deadline
from fvsvm.runtime.compute import computing
from fvsvm.runtime.errors import FvsvmError, require
from fvsvm.runtime.files import digest, user_path
from fvsvm.runtime.formats import CONFIG, STATE, run_id_of
from fvsvm.svm.losses import LOSSES
from fvsvm.training.config import Observers


def lightning_objects(entries: Any, group: str) -> list[Any]:
    """Build the ``callbacks`` or ``logger`` entries, each from its ``_target_``."""
    if not entries:
        return []
    from fvsvm.training.lightning import (
        OBSERVERS,  # it takes seconds to import
        require_shareable,  # it takes seconds to import
    )

    kind = OBSERVERS[group]
    form = f"+{group}.<any name>._target_=<a Lightning {kind.__name__} class>"
    require(isinstance(entries, dict), group, entries, form)
    objects = []
    for name, entry in entries.items():
        key = f"{group}.{name}"
        require(isinstance(entry, dict) and "_target_" in entry, key, entry, form)
        try:
            objects.append(instantiate(entry, _convert_="all"))
        except InstantiationException as error:
            cause = str(error.__cause__ or error).splitlines()[0]
            raise FvsvmError(f"Cannot build {key}; check its settings: {cause}") from error
        require(isinstance(objects[-1], kind), key, entry["_target_"], form)
        require_shareable(objects[-1], key)
    return objects


class Named(NamedTuple):
    manifest: Manifest
    run_id: str
    vectors: str  # the name of the cache's job, which runs with the same vectors share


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

    def train(self, workspace: Workspace, observers: Observers) -> TrainingRun:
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
        )
        with workspace.stopwatch.stage("data"):
            return TrainingRun(result, manifest, SampleTable.of(manifest, workspace))


class Updating:
    def __init__(self, command: TrainCommand) -> None:
        self._command = command
        self._earlier, self.settings = EarlierRun(str(command.update)), command.settings()
        if command.output_dir and self._earlier.is_at(user_path(command.output_dir)):
            raise FvsvmError(
                f"An update leaves {command.update} as it is: choose another output_dir."
            )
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

    def train(self, workspace: Workspace, observers: Observers) -> TrainingRun:
        draw, folds = self._command.draw(), self._command.source().folds
        listed = self._command.with_copies(self._listed, workspace)
        return update_model(
            self._earlier,
            listed,
            self.settings,
            workspace,
            draw=draw,
            folds=folds,
            observers=observers,
        )


def _drawn(listed: Manifest, command: TrainCommand) -> Manifest:
    if folds := command.source().folds:
        manifest = draw_folds(listed, folds, command.seed)
    else:
        manifest = draw_splits(listed, **command.draw())
    check_labels(manifest)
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


@computing()
def run(config: DictConfig) -> dict[str, Any]:
    """Train, unless this very run is already finished. Print and return its metrics."""
    keep_earlier_recipe(config)
    is_update = config.get("update") is not None
    config = with_inherited(config) if is_update else config
    command = build(TrainCommand, config)
    source, deadline = command.source(), Deadline.after(command.time_budget, START.get(None))
    training = Updating(command) if is_update else Fresh(command)

    with command.ranks() as device:
        job = Job("train", config, command, device)
        with job.stopwatch.stage("data"):
            manifest, run_id, vectors = job.on_every_rank(training.read)
        files = [REPORT, FILE_NAME, PREDICTIONS, CURVES, *([SUSPECTS] if source.folds else [])]
        title = f"{source.name}-{training.settings.loss.name}"
        folder = job.place(manifest, title, run_id, [*files, STATE], optional=[SUSPECTS])

        def make() -> dict[str, Any]:
            config.output_dir = literal(str(folder.path))  # callbacks and loggers may refer to it
            resolved = build(TrainCommand, config)
            observers = Observers(
                job.on_every_rank(lambda: lightning_objects(resolved.callbacks, "callbacks")),
                job.on_every_rank(lambda: lightning_objects(resolved.logger, "logger")),
                folder.path,
            )
            with job.workspace(
                vectors,
                callbacks=resolved.callbacks,
                checkpoint_share=command.checkpoint_share,
                deadline=deadline,
            ) as workspace:
                result, split, samples = training.train(workspace, observers)
                with job.stopwatch.stage("sgd"):
                    state = UpdateFile.of(result, samples, run=folder.run_id, job=vectors)
                return job.write_result(result, split, state)

        metrics = folder.obtain(make, partial(_is_whole, config, folder.path))
        print(format_summary(metrics, folder.path, folder.present()))
    return metrics


def _is_whole(config: DictConfig, folder: Path, metrics: dict[str, Any]) -> bool:
    """A run that a callback stopped is finished only for the same callbacks."""
    saved = OmegaConf.select(OmegaConf.load(folder / CONFIG), "callbacks")
    if "warnings" in metrics:
        was_stopped = any(each["kind"] == STOPPED for each in metrics["warnings"])
    else:  # release 1 did not say, so any callback may have
        was_stopped = bool(saved)
    if not was_stopped:
        return True
    named = OmegaConf.merge(config, {"output_dir": literal(str(folder))})
    return bool(saved == OmegaConf.to_container(named.callbacks, resolve=True))
