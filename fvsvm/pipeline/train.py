"""From samples and settings to a result. The commands, the estimators and the studies call this."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fvsvm.data.manifest import Manifest
from fvsvm.data.splits import origin_of
from fvsvm.evaluation.metrics import MetricAccumulator
from fvsvm.evaluation.names import PRECISIONS
from fvsvm.model.model import with_record
from fvsvm.pipeline.channels import ChannelData, encode_splits, storage_of
from fvsvm.pipeline.config import Settings
from fvsvm.pipeline.cross_validate import out_of_fold, recheck_labels
from fvsvm.pipeline.datasets import ClassIndex
from fvsvm.pipeline.duplicates import Leaks
from fvsvm.pipeline.fitting import Trained, train_channels
from fvsvm.pipeline.identity import record_of
from fvsvm.pipeline.plan import Plan, plan_training
from fvsvm.pipeline.resources import Job
from fvsvm.pipeline.result import Result, find_skipped
from fvsvm.pipeline.scoring import accumulator_factory, foresee_samples, score_samples, score_stored
from fvsvm.pipeline.timing import foresee, require_time_to_train
from fvsvm.pipeline.warnings import cut_short
from fvsvm.pipeline.workspace import Workspace
from fvsvm.runtime.clock import Forecast
from fvsvm.store.dataset import Splits
from fvsvm.training.config import Observers


def train_model(
    samples: Manifest | Splits,
    settings: Settings,
    workspace: Workspace,
    *,
    observers: Observers | None = None,
    detailed: bool = False,
    forecast: Forecast | None = None,
) -> Result:
    """Train on a manifest's samples, or on datasets whose vectors and classes stay as they are.

    With ``observers`` the chosen settings train in Lightning's loop, where they see the first
    channel. ``detailed`` also measures what only a run's files show: the objective after each
    epoch, the guesses for the training samples, and the loss from compression. ``forecast`` has
    the run's start and its budget.
    """
    workspace.forecast = forecast = forecast or Forecast()
    if isinstance(samples, Splits):
        channels = [ChannelData(None, samples)]
        if forecast.is_needed:
            job = Job.of_splits(settings, samples).on(workspace.device)
            foresee(forecast, job, workspace.device)
    else:
        plan = plan_training(samples, settings, workspace)
        if forecast.is_needed:
            foresee(forecast, plan.job, workspace.device)
        channels = encode_splits(samples, settings, plan, workspace)
        with workspace.stopwatch.stage("data"):
            record = record_of(samples, channels[0].seen().ids, workspace)
        if forecast.budget is not None:
            with workspace.stopwatch.stage("vectors"):
                encoders = [encoder for encoder, _ in channels if encoder]
                foresee_samples(encoders, "test", samples, workspace)
            require_time_to_train(workspace)

    with workspace.stopwatch.stage("sgd"):
        each = [settings] * len(channels)
        trained = train_channels(
            channels, each, workspace, observers=observers, with_objective=detailed
        )
    if isinstance(samples, Splits):
        with workspace.stopwatch.stage("scoring"):
            return _result_of_splits(trained, samples, settings)

    trained = trained._replace(model=with_record(trained.model, _origin(samples, settings), record))
    result = result_of(trained, channels, samples, each, workspace)
    if detailed:
        add_details(result, samples, plan, workspace)
    return conclude(result, samples, workspace)


def add_details(
    result: Result,
    manifest: Manifest,
    plan: Plan,
    workspace: Workspace,
    guessed: np.ndarray | None = None,
) -> None:
    """Add the storage figures, and predictions for the training samples or the ``guessed`` ids."""
    with workspace.stopwatch.stage("scoring"):
        if manifest.folds is None:
            result.cards = {"train": _guesses(result, guessed)} | result.cards
        compression = plan.compression.name
        storage = storage_of(result.channels, manifest, compression, workspace)
        result.details = {"compression": compression, "storage": storage}


def conclude(result: Result, manifest: Manifest, workspace: Workspace) -> Result:
    """Note what leaks, what was cut short, and what could not be read."""
    told = [(s, card) for s, card in result.held_out().items() if s in (result.headline(), "test")]
    result.leaks = [Leaks(manifest, split, card) for split, card in told]
    if (forecast := workspace.forecast).budget is not None:
        result.details["cut_short"] = forecast.cuts
    result.warnings += cut_short(forecast)
    result.skipped = find_skipped(manifest, result.readable(), workspace.tolerance)
    return result


def _result_of_splits(trained: Trained, splits: Splits, settings: Settings) -> Result:
    with_map = settings.sgd.metric in PRECISIONS
    (val,) = trained.val_cards(splits, lambda data: [MetricAccumulator(data, with_map=with_map)])
    cards = {"val": val}
    if splits.test:
        new = accumulator_factory(trained.model, with_map=with_map)
        (cards["test"],) = score_stored(trained.model, "test", [splits.test], new)
    return Result(trained.model, cards, trained.fits)


def result_of(
    trained: Trained,
    channels: Sequence[ChannelData],
    manifest: Manifest,
    settings: Sequence[Settings],
    workspace: Workspace,
) -> Result:
    """Score what was held out. Each channel has its ``settings``."""
    model, with_map = trained.model, settings[0].sgd.metric in PRECISIONS
    new = accumulator_factory(model, with_map=with_map, by_channel=True)
    cards: dict[str, list[MetricAccumulator]] = {}  # the model's, and then each channel's
    if manifest.folds is not None:
        with workspace.stopwatch.stage("folds"):
            cards["val"] = trained.tuning_cards(new)
            cards["cv"] = out_of_fold(channels, manifest.folds, settings, model, new, workspace)
            recheck_labels(cards["cv"][0], channels, workspace)
    with workspace.stopwatch.stage("scoring"):
        if manifest.folds is None:
            cards["val"] = trained.val_cards(channels[0].splits, new)
        data = ClassIndex(manifest, model.classes).dataset("test")
        cards["test"] = score_samples(model, "test", data, manifest, workspace, new)
    own = [dict(zip(cards, each, strict=True)) for each in zip(*cards.values(), strict=True)]
    return Result(model, own[0], trained.fits, own[1:], channels, trained)


def _origin(manifest: Manifest, settings: Settings) -> dict[str, Any]:
    """What lets ``evaluate`` and ``fuse`` draw the same splits again."""
    if manifest.draw is None:
        return {}
    refit_on = [manifest.listing_of("val")] if settings.sgd.refit else []
    return origin_of(manifest) | {"refit_on": refit_on}


def _guesses(result: Result, ids: np.ndarray | None) -> MetricAccumulator:
    """Each training sample's best class, from its stored vectors."""
    stored = [channel.splits.train.originals() for channel in result.channels]
    if ids is not None:
        stored = [data.take(np.isin(data.ids, ids)) for data in stored]
    (card,) = score_stored(
        result.model, "train", stored, lambda d: [MetricAccumulator(d, guesses_only=True)]
    )
    return card
