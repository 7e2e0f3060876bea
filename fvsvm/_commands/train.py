"""``python -m fvsvm.train``."""

from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf

from fvsvm._commands.cli import START
from fvsvm._commands.config import TrainCommand
from fvsvm._commands.job import Job
from fvsvm._commands.literals import literal
from fvsvm._commands.observers import lightning_objects
from fvsvm._commands.schema import build
from fvsvm._commands.summary import format_summary
from fvsvm._compute import computing
from fvsvm._files import digest, user_path
from fvsvm._forecast import Forecast
from fvsvm._formats import CONFIG, run_id_of
from fvsvm.data._manifest import Manifest
from fvsvm.data._soundness import require_meant
from fvsvm.data._splits import draw_folds, draw_splits
from fvsvm.model._file import FILE_NAME
from fvsvm.pipeline._comparing import train_with
from fvsvm.pipeline._reporting import CURVES, PREDICTIONS, REPORT, SUSPECTS
from fvsvm.pipeline._settings import Settings
from fvsvm.pipeline._warnings import STOPPED
from fvsvm.svm._losses import LOSSES
from fvsvm.training._observers import Observers


@computing()
def run(config: DictConfig) -> dict[str, Any]:
    """Train, unless this very run is already finished. Print and return its metrics."""
    command = build(TrainCommand, config)
    source, settings = command.source(), command.settings()
    features = command.wanted_features
    forecast = Forecast(command.time_budget, START.get(None))

    def read() -> tuple[Manifest, str, str]:
        """The samples, the name of the run, and the name of its vectors."""
        if source.folds:
            manifest = draw_folds(source.manifest(), source.folds, command.seed)
        else:
            manifest = draw_splits(source.manifest(), **command.draw())
        require_meant(manifest)
        data = [manifest.fingerprint(), manifest.draw]
        stored = [command.features_name(), asdict(settings.compression)]
        every = [*stored, asdict(settings.loss), settings.sgd.identity()]
        every += [] if command.time_budget is None else [command.time_budget]
        run_id = digest([*data, every, manifest.hierarchy_fingerprint()])
        if _declines_decay(settings) and not _was_made_without_decay(command.output_dir, run_id):
            run_id = digest([run_id, "no decay"])
        return manifest, run_id, digest([*data, stored])

    with command.ranks() as device:
        job = Job("train", config, command, device)
        with job.stopwatch.stage("data"):
            manifest, run_id, vectors = job.on_every_rank(read)
        files = [REPORT, FILE_NAME, PREDICTIONS, CURVES, *([SUSPECTS] if source.folds else [])]
        title = f"{source.name}-{settings.loss.name}"
        folder = job.place(manifest, title, run_id, files, optional=[SUSPECTS])

        def make() -> dict[str, Any]:
            config.output_dir = literal(str(folder.path))  # callbacks and loggers may refer to it
            resolved = build(TrainCommand, config)
            observers = Observers(
                job.on_every_rank(lambda: lightning_objects(resolved.callbacks, "callbacks")),
                job.on_every_rank(lambda: lightning_objects(resolved.logger, "logger")),
                folder.path,
            )
            with job.workspace(
                vectors, callbacks=resolved.callbacks, checkpoint_share=command.checkpoint_share
            ) as workspace:
                result = train_with(
                    features,
                    manifest,
                    settings,
                    workspace,
                    observers=observers,
                    detailed=True,
                    forecast=forecast,
                )
                return job.write_result(result, manifest)

        metrics = folder.obtain(make, partial(_is_whole, config, folder.path))
        print(format_summary(metrics, folder.path, folder.files))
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
