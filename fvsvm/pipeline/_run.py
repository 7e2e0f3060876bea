"""From samples and settings to a result. The commands, the estimators and the studies call this."""

from collections.abc import Sequence
from typing import Any

import torch

from fvsvm._forecast import Forecast
from fvsvm.data._manifest import Manifest
from fvsvm.evaluation._metric_names import PRECISIONS
from fvsvm.evaluation._metrics import Scorecard
from fvsvm.model._blending import blend
from fvsvm.model._channels import Channel
from fvsvm.model._model import Model
from fvsvm.pipeline._budget import Job
from fvsvm.pipeline._datasets import Numbering
from fvsvm.pipeline._plan import plan_training
from fvsvm.pipeline._result import Result, find_skipped, ids_of
from fvsvm.pipeline._scoring import foresee_samples, held_out_cards, score_samples, score_stored
from fvsvm.pipeline._settings import Settings
from fvsvm.pipeline._storage import storage_of
from fvsvm.pipeline._stores import Encoded, encode_splits
from fvsvm.pipeline._timing import foresee, require_time_to_train
from fvsvm.pipeline._workspace import Workspace
from fvsvm.store._dataset import Splits
from fvsvm.svm._fusion import learn_fusion
from fvsvm.training._fit import Fitted, fit
from fvsvm.training._observers import Observers, unwatched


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
        channels, origin = [Encoded(None, samples)], {}
        if forecast.is_needed:
            job = Job.of_splits(settings, samples).on(workspace.device)
            foresee(forecast, job, workspace.device)
    else:
        plan = plan_training(samples, settings, workspace)
        if forecast.is_needed:
            foresee(forecast, plan.job, workspace.device)
        channels = encode_splits(samples, settings, plan, workspace)
        origin = _origin(samples, settings)
        if forecast.budget is not None:
            with workspace.stopwatch.stage("vectors"):
                encoders = [encoder for encoder, _ in channels if encoder]
                foresee_samples(encoders, "test", samples, workspace)
            require_time_to_train(workspace)

    fits = []
    with workspace.stopwatch.stage("sgd"):
        for number, channel in enumerate(channels):
            name = f"{number}-{channel.fingerprint()}" if workspace.is_resumable else ""
            fitted = fit(
                channel.splits,
                settings.loss,
                settings.sgd,
                seed=settings.seed,
                device=workspace.device,
                observers=unwatched(observers) if number else observers,
                with_objective=detailed,
                checkpoints=workspace.checkpoints.within(name),
                stage=forecast.allow(number),
            )
            fits.append(fitted)

    with workspace.stopwatch.stage("scoring"):
        with_map = settings.sgd.metric in PRECISIONS
        model, val = _join(channels, fits, origin, with_map)
        new = held_out_cards(model, with_map=with_map, by_channel=True)
        if isinstance(samples, Splits):
            cards = {"val": val[0]}
            if samples.test:
                (cards["test"],) = score_stored(model, "test", [samples.test], new)
            return Result(model, cards, fits)
        data = Numbering(samples, model.classes).dataset("test")
        test = score_samples(model, "test", data, samples, workspace, new)
        result = Result(model, {"val": val[0], "test": test[0]}, fits)
        result.alone = [{"val": v, "test": t} for v, t in zip(val[1:], test[1:], strict=True)]
        if detailed:
            result.cards = {"train": _guesses(model, channels)} | result.cards
            compression = plan.compression.name
            storage = storage_of(channels, samples, compression, workspace)
            result.details = {"compression": compression, "storage": storage}
    if forecast.budget is not None:
        result.details["cut_short"] = forecast.cuts
    result.skipped = find_skipped(samples, ids_of(result.cards), workspace.tolerance)
    return result


def _origin(manifest: Manifest, settings: Settings) -> dict[str, Any]:
    """What lets ``evaluate`` and ``fuse`` find the samples that the model has not seen."""
    if manifest.draw is None:
        return {}
    refit_on = [manifest.listing_of("val")] if settings.sgd.refit else []
    return {"listing": manifest.listing(), "draw": manifest.draw, "refit_on": refit_on}


def _join(
    channels: Sequence[Encoded], fits: Sequence[Fitted], origin: dict[str, Any], with_map: bool
) -> tuple[Model, list[Scorecard]]:
    """The model, and the validation cards of it and then of each of several channels alone.

    Both the channels' weights and those cards come from the scores before the refit.
    """
    train, val = channels[0].splits.train, channels[0].splits.val
    classes = train.labels.names[: train.labels.classes]
    members = [
        Model(classes, [Channel(encoder, each.weight, each.bias)], each.calibration, origin)
        for (encoder, _), each in zip(channels, fits, strict=True)
    ]
    whole = Scorecard(val or train.take(slice(0)), with_map=with_map)
    if len(members) == 1:
        for scores in fits[0].val_scores():
            whole.add(scores[:, None])
        return members[0], [whole]

    evidence = fits[0].evidence
    fusion = learn_fusion(
        [each.evidence.scores for each in fits],
        [each.calibration.slope for each in fits],
        torch.ones(len(fits), len(classes), dtype=torch.bool),
        evidence.data.labels,
        held_out=evidence.held_out,
        weights=evidence.data.weights,
    )
    alone = [Scorecard(val or train.take(slice(0)), with_map=with_map) for _ in fits]
    for parts in zip(*(each.val_scores() for each in fits), strict=True):
        whole.add(fusion.apply(parts)[:, None])
        for card, scores in zip(alone, parts, strict=True):
            card.add(scores[:, None])
    return blend(members, fusion, origin), [whole, *alone]


def _guesses(model: Model, channels: Sequence[Encoded]) -> Scorecard:
    """Each training sample's best class, from its stored vectors."""
    stored = [channel.splits.train.originals() for channel in channels]
    return score_stored(model, "train", stored, lambda data: [Scorecard(data, guesses_only=True)])[
        0
    ]
