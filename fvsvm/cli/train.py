"""``python -m fvsvm.train``: read the config, list the samples, train or update, write the run."""

from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from hydra.errors import InstantiationException
from hydra.utils import instantiate
from omegaconf import DictConfig, OmegaConf

from fvsvm.cli.app import START
from fvsvm.cli.arguments import literal
from fvsvm.cli.config import TrainCommand
from fvsvm.cli.job import Job
from fvsvm.cli.precompile import compiling_ahead
from fvsvm.cli.schema import build
from fvsvm.cli.summary import NETWORK_TIP, format_summary
from fvsvm.cli.update import with_earlier_settings
from fvsvm.data.inputs import ImageInput
from fvsvm.data.manifest import Manifest, Sample, check_labels, fingerprint
from fvsvm.data.splits import draw_folds, draw_splits
from fvsvm.features.presets import Candidates
from fvsvm.model.inference import encoders_of
from fvsvm.model.model import Model
from fvsvm.pipeline.config import Settings
from fvsvm.pipeline.earlier_model import EarlierModel, cache_for_update
from fvsvm.pipeline.earlier_run import UpdateFile, open_earlier
from fvsvm.pipeline.identity import SampleTable
from fvsvm.pipeline.reporting import CURVES, PREDICTIONS, REPORT, SUSPECTS
from fvsvm.pipeline.select_features import check_settings, train_with
from fvsvm.pipeline.update import TrainingRun, update_model
from fvsvm.pipeline.warnings import STOPPED
from fvsvm.pipeline.workspace import Workspace
from fvsvm.runtime import distributed
from fvsvm.runtime.clock import Deadline
from fvsvm.runtime.compute import computing
from fvsvm.runtime.errors import FvsvmError, require
from fvsvm.runtime.files import digest, user_path
from fvsvm.runtime.formats import CONFIG, MODEL_FILE, UPDATE_FILE
from fvsvm.training.config import Observers


@computing()
def run(config: DictConfig) -> dict[str, Any]:
    """Train or update, unless this very run is already finished. Print and return its metrics."""
    earlier = None
    if (name := config.get("update")) is not None:
        wanted = "the folder of a training run, or a model's file"
        require(bool(name) and isinstance(name, str), "update", name or "''", wanted)
        config = with_earlier_settings(config, earlier := open_earlier(name))
    command = build(TrainCommand, config)
    source, deadline = command.source(), Deadline.after(command.time_budget, START.get(None))
    _require_other_folder(command)
    settings = _settings(command, earlier)

    with command.ranks() as device:
        job = Job("train", config, command, device)
        with job.stopwatch.stage("data"), distributed.failing_together():
            listed = source.manifest()
            # These splits ignore near-copies, which take the samples' contents to find.
            draft = _with_splits(listed, command)
            data = draft.fingerprint()
            if model_file := _updated_model(command):
                other_files = fingerprint([Sample("", model_file)])
            else:
                other_files = command.feature_files_fingerprint()
            inputs = data, draft.hierarchy_fingerprint(), other_files
        files = [REPORT, MODEL_FILE, PREDICTIONS, CURVES, *([SUSPECTS] if source.folds else [])]
        title = f"{source.name}-{settings.loss.name}"
        folder = job.open_folder(title, draft, inputs, [*files, UPDATE_FILE], optional=[SUSPECTS])
        tips: list[str] = []

        def train() -> dict[str, Any]:
            config.output_dir = literal(str(folder.path))  # callbacks and loggers may refer to it
            resolved = build(TrainCommand, config)
            observers = _observers(resolved, folder.path)
            if earlier:
                cache_job = earlier.job or folder.run_id
            else:  # all the runs that have the same vectors share it
                stored = command.features_fingerprint(), asdict(settings.compression)
                cache_job = digest([data, draft.draw, stored])
            with job.workspace(
                cache_job,
                callbacks=resolved.callbacks,
                checkpoint_share=command.checkpoint_share,
                deadline=deadline,
            ) as workspace:
                if earlier:
                    trained = update_model(
                        earlier,
                        command.with_copies(listed, workspace),
                        settings,
                        workspace,
                        draw=command.split_arguments(),
                        folds=source.folds,
                        observers=observers,
                        detailed=True,
                    )
                else:
                    check_settings(command.wanted_features, draft, settings, workspace)
                    trained = _train(command, listed, settings, workspace, observers)
                result, manifest, _ = trained
                with job.stopwatch.stage("sgd"):
                    cache_for_update(result, workspace)
                    update_file = UpdateFile.of(*trained, run=folder.run_id, job=cache_job)
                is_chosen = earlier or isinstance(command.wanted_features, Candidates)
                if not is_chosen and _could_use_network(result.model):
                    tips.append(NETWORK_TIP)
                return job.write_result(result, manifest, update_file)

        with compiling_ahead():
            metrics = folder.run_once(train, partial(_is_whole, config, folder.path))
        print(format_summary(metrics, folder.path, folder.present_files()), *tips, sep="\n")
    return metrics


def _could_use_network(model: Model) -> bool:
    """Return whether a model has no network, and sees images that one takes: grey or RGB."""
    kind, names = model.channels[0].input, [e.descriptor.name for e in encoders_of(model.channels)]
    is_suited = isinstance(kind, ImageInput) and len(kind.reading.bands) in (0, 1, 3)
    return is_suited and "cnn" not in names


def _updated_model(command: TrainCommand) -> Path | None:
    """Return the file of the model that ``update`` names, if any."""
    if command.update is None:
        return None
    return path / MODEL_FILE if (path := user_path(command.update)).is_dir() else path


def _require_other_folder(command: TrainCommand) -> None:
    """Refuse an update that would replace the model that it starts from."""
    if (earlier := _updated_model(command)) and command.output_dir:
        new = user_path(command.output_dir) / MODEL_FILE
        if new.exists() and new.samefile(earlier):
            raise FvsvmError(
                f"An update leaves {command.update} as it is: choose another output_dir."
            )


def _settings(command: TrainCommand, earlier: EarlierModel | None) -> Settings:
    """Return the run's settings. An update keeps the preset that ``features=auto`` chose."""
    settings = command.settings()
    if earlier and isinstance(candidates := command.wanted_features, Candidates):
        return settings._replace(features=candidates.settings(str(earlier.preset)))
    return settings


def _with_splits(listed: Manifest, command: TrainCommand) -> Manifest:
    """Draw the folds or the missing splits, and refuse labels that cannot be meant."""
    if folds := command.source().folds:
        manifest = draw_folds(listed, folds, command.seed)
    else:
        manifest = draw_splits(listed, **command.split_arguments())
    check_labels(manifest)
    return manifest


def _train(
    command: TrainCommand,
    listed: Manifest,
    settings: Settings,
    workspace: Workspace,
    observers: Observers | None,
) -> TrainingRun:
    """Train a new model, on splits that keep near-copies together."""
    manifest = command.with_copies(listed, workspace)
    with workspace.stopwatch.stage("data"):
        manifest = _with_splits(manifest, command)
    result = train_with(
        command.wanted_features, manifest, settings, workspace, observers=observers, detailed=True
    )
    with workspace.stopwatch.stage("data"):
        return TrainingRun(result, manifest, SampleTable.of(manifest, workspace))


def _observers(command: TrainCommand, folder: Path) -> Observers | None:
    """Build the user's own Lightning callbacks and loggers, if there are any."""
    with distributed.failing_together():
        callbacks = _lightning_objects(command.callbacks, "callbacks")
        loggers = _lightning_objects(command.logger, "logger")
    return Observers(callbacks, loggers, folder) if callbacks or loggers else None


def _lightning_objects(entries: Any, group: str) -> list[Any]:
    """Build the ``callbacks`` or ``logger`` entries, each from its ``_target_``."""
    if not entries:
        return []
    from fvsvm.training.lightning import OBSERVERS, require_shareable  # takes seconds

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


def _is_whole(config: DictConfig, folder: Path, metrics: dict[str, Any]) -> bool:
    """Return False for a run that a callback stopped, unless today's callbacks are the same."""
    if not any(each["kind"] == STOPPED for each in metrics.get("warnings", ())):
        return True
    saved = OmegaConf.select(OmegaConf.load(folder / CONFIG), "callbacks")
    today = OmegaConf.merge(config, {"output_dir": literal(str(folder))})
    return bool(saved == OmegaConf.to_container(today.callbacks, resolve=True))
