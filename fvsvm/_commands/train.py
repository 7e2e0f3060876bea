"""``python -m fvsvm.train``."""

from functools import partial
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf

from fvsvm._commands.cli import START
from fvsvm._commands.config import TrainCommand
from fvsvm._commands.inheritance import with_inherited
from fvsvm._commands.job import Job
from fvsvm._commands.literals import literal
from fvsvm._commands.observers import lightning_objects
from fvsvm._commands.recipes import keep_earlier_recipe
from fvsvm._commands.schema import build
from fvsvm._commands.summary import format_summary
from fvsvm._commands.trainings import Fresh, Updating
from fvsvm._compute import computing
from fvsvm._forecast import Forecast
from fvsvm._formats import CONFIG, STATE
from fvsvm.model._file import FILE_NAME
from fvsvm.pipeline._earlier import State, keep_grams
from fvsvm.pipeline._reporting import CURVES, PREDICTIONS, REPORT, SUSPECTS
from fvsvm.pipeline._warnings import STOPPED
from fvsvm.training._observers import Observers


@computing()
def run(config: DictConfig) -> dict[str, Any]:
    """Train, unless this very run is already finished. Print and return its metrics."""
    keep_earlier_recipe(config)
    is_update = config.get("update") is not None
    config = with_inherited(config) if is_update else config
    command = build(TrainCommand, config)
    source, forecast = command.source(), Forecast(command.time_budget, START.get(None))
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
                vectors, callbacks=resolved.callbacks, checkpoint_share=command.checkpoint_share
            ) as workspace:
                result, split, samples = training.train(workspace, observers, forecast)
                with job.stopwatch.stage("sgd"):
                    keep_grams(result, folder.run_id, workspace)
                    state = State.of(result, samples, run=folder.run_id, job=vectors)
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
