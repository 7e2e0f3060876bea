"""From samples and settings to a result. The commands, the estimators and the studies call this."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fvsvm.data.hierarchy import read_tree
from fvsvm.data.manifest import Manifest
from fvsvm.data.splits import split_provenance
from fvsvm.evaluation.metrics import MetricAccumulator
from fvsvm.evaluation.names import PRECISIONS
from fvsvm.model.model import with_parts
from fvsvm.pipeline.channels import ChannelData, encode_splits, storage_of
from fvsvm.pipeline.config import Settings
from fvsvm.pipeline.cross_validate import out_of_fold, recheck_labels
from fvsvm.pipeline.datasets import ClassIndex, dataset_of
from fvsvm.pipeline.duplicates import Leaks
from fvsvm.pipeline.earlier_model import make_training_state
from fvsvm.pipeline.fitting import Inherited, Trained, train_channels
from fvsvm.pipeline.identity import checksums, label_checksums, record_of
from fvsvm.pipeline.novelty import exact_profiles, stored_profiles, with_novelty
from fvsvm.pipeline.plan import plan_training
from fvsvm.pipeline.result import Result, find_skipped
from fvsvm.pipeline.scoring import (
    accumulator_factory,
    kept_vectors,
    score_dataset,
    score_stored,
    seconds_to_encode,
    seconds_to_score,
)
from fvsvm.pipeline.warnings import cut_short, uncalibrated
from fvsvm.pipeline.workspace import Workspace
from fvsvm.runtime import distributed
from fvsvm.store.dataset import Splits
from fvsvm.training.config import Observers

_WRITING_SECONDS = 2.0  # of a run's files, unless the budget is too short for a run that large
_ROW_SECONDS = 3e-5  # of a sample's row in them


def train_model(
    manifest: Manifest,
    settings: Settings,
    workspace: Workspace,
    *,
    observers: Observers | None = None,
    detailed: bool = False,
    inherited: Sequence[Inherited] = (),
) -> Result:
    """Encode a manifest's samples, train a model on them, and score what was held out.

    Args:
        observers: With them, the chosen settings train in Lightning's loop.
        detailed: Whether to measure what only a run's files show: the objective after each epoch,
            the predictions for the training samples, and the loss from compression. With one
            channel, the ``overrides`` in those files then repeat the run exactly.
        inherited: For an update, each channel's settings, quantizer and first weights.
    """
    stopwatch = workspace.stopwatch
    plan = plan_training(manifest, settings, workspace)
    channels = encode_splits(manifest, settings, plan, workspace, [c.codec for c in inherited])
    with stopwatch.stage("data"):
        seen = channels[0].seen().ids
        kind, sums = checksums(manifest, seen, workspace)
    with stopwatch.stage("novelty"):
        if plan.compression.name == "pq":
            encoders = [each for each, _ in channels if each]
            profiles = exact_profiles(encoders, channels[0].seen(), manifest, workspace)
        else:
            profiles = stored_profiles(channels)
    if workspace.deadline.is_set:
        reserve = _seconds_after_training(channels, manifest, workspace, writes=detailed)
        workspace = replace(workspace, deadline=workspace.deadline.reserving(reserve))

    with stopwatch.stage("sgd"):
        trained = train_channels(
            channels,
            settings,
            replace(workspace, deadline=workspace.deadline.share(1 / (1 + manifest.fold_count))),
            observers=observers,
            with_objective=detailed and not inherited,
            repeatable=detailed and not inherited and len(channels) == 1,
            inherited=inherited,
        )
    trained = with_novelty(trained, profiles, channels, workspace)
    is_trained = np.isin(seen, channels[0].splits.final.ids)
    labels = label_checksums(manifest.label_matrix, manifest.classes, manifest.weights)[seen]
    used = settings._replace(
        compression=plan.compression, hierarchy=manifest.hierarchy_fingerprint()
    )
    state = make_training_state(trained, used, sums[is_trained], labels[is_trained], workspace)
    record, origin = record_of(manifest, seen, kind, sums), _origin(manifest, settings)
    links = manifest.hierarchy and read_tree(manifest.hierarchy, trained.model.classes)
    known = {"origin": origin, "trained_on": record, "training": state, "hierarchy": links}
    trained = trained._replace(model=with_parts(trained.model, **known))

    result = _score(trained, channels, manifest, settings, workspace, inherited)
    if detailed:
        with stopwatch.stage("scoring"):
            if manifest.folds is None:
                result.meters = {"train": _predict_training(result, inherited)} | result.meters
            compression = plan.compression.name
            storage = storage_of(channels, manifest, compression, workspace)
            result.details = {"compression": compression, "storage": storage}
    shown = [
        (s, meter) for s, meter in result.held_out().items() if s in (result.headline(), "test")
    ]
    result.leaks = [Leaks(manifest, split, meter) for split, meter in shown]
    result.skipped = find_skipped(manifest, result.readable(), workspace.tolerance)
    return _with_warnings(result, settings, workspace)


def train_on_vectors(
    splits: Splits,
    settings: Settings,
    workspace: Workspace,
    *,
    with_objective: bool = False,
    inherited: Sequence[Inherited] = (),
) -> Result:
    """Like ``train_model``, for datasets whose vectors and classes stay as they are."""
    channels = [ChannelData(None, splits)]
    with workspace.stopwatch.stage("novelty"):
        profiles = stored_profiles(channels)
    if workspace.deadline.is_set:
        scored = 2 * len(splits.val or splits.train) + len(splits.test or ())
        reserve = scored * seconds_to_score([splits.train], workspace.device)
        workspace = replace(workspace, deadline=workspace.deadline.reserving(reserve))
    with workspace.stopwatch.stage("sgd"):
        trained = train_channels(
            channels, settings, workspace, with_objective=with_objective, inherited=inherited
        )
    trained = with_novelty(trained, profiles, channels, workspace)
    with_map = settings.sgd.metric in PRECISIONS
    with workspace.stopwatch.stage("scoring"):
        (val,) = trained.val_meters(splits, lambda d: [MetricAccumulator(d, with_map=with_map)])
        meters = {"val": val}
        if splits.test:
            new = accumulator_factory(trained.model, with_map=with_map)
            (meters["test"],) = score_stored(trained.model, "test", [splits.test], new)
    result = Result(trained.model, meters, trained.fits, trained=trained)
    return _with_warnings(result, settings, workspace)


def _seconds_after_training(
    channels: Sequence[ChannelData], manifest: Manifest, workspace: Workspace, *, writes: bool
) -> float:
    """Measure the time that scoring will take, and refuse a deadline that leaves too little.

    The test vectors are made now, if they can be kept, which leaves no doubt about their time.
    """
    encoders, test = [each for each, _ in channels if each], dataset_of(manifest, "test")
    samples, ranks, seconds = len(manifest.used_rows()), distributed.world_size(), 0.0
    with workspace.stopwatch.stage("vectors"):
        if test and not kept_vectors(encoders, "test", test, manifest, workspace):
            seconds = len(test) / ranks * seconds_to_encode(encoders, manifest.take(test.ids))
    with workspace.stopwatch.stage("scoring"):
        each = seconds_to_score([channel.splits.train for channel in channels], workspace.device)
    seconds += each * (samples + len(manifest.rows("val")))  # calibration scores those again
    with distributed.failing_together():
        if workspace.cache:  # without one, a refusal would lose the vectors
            workspace.deadline.require(seconds)
    writing = min(_WRITING_SECONDS, workspace.deadline.seconds_left() / 5) + _ROW_SECONDS * samples
    return seconds + writes * max(writing, 0)


def _score(
    trained: Trained,
    channels: Sequence[ChannelData],
    manifest: Manifest,
    settings: Settings,
    workspace: Workspace,
    inherited: Sequence[Inherited],
) -> Result:
    """Score the validation samples or the folds, and the test samples."""
    model, with_map = trained.model, settings.sgd.metric in PRECISIONS
    new = accumulator_factory(model, with_map=with_map, by_channel=True)
    meters: dict[str, list[MetricAccumulator]] = {}  # the model's, and then each channel's
    if (folds := manifest.folds) is not None:
        with workspace.stopwatch.stage("folds"):
            meters["val"] = trained.tuning_meters(new)
            meters["cv"] = out_of_fold(channels, folds, settings, model, new, workspace, inherited)
            recheck_labels(meters["cv"][0], channels)
    with workspace.stopwatch.stage("scoring"):
        if folds is None:
            meters["val"] = trained.val_meters(channels[0].splits, new)
        data = ClassIndex(manifest, model.classes).dataset("test")
        meters["test"] = score_dataset(model, "test", data, manifest, workspace, new)
    own = [dict(zip(meters, each, strict=True)) for each in zip(*meters.values(), strict=True)]
    return Result(model, own[0], trained.fits, own[1:], channels, trained)


def _predict_training(result: Result, inherited: Sequence[Inherited]) -> MetricAccumulator:
    """Predict the training samples from their stored vectors: in an update, only the new ones."""
    stored = [channel.splits.train.originals() for channel in result.channels]
    if inherited:
        stored = [data.take(np.isin(data.ids, inherited[0].warm_start.new_ids)) for data in stored]
    (meter,) = score_stored(
        result.model, "train", stored, lambda d: [MetricAccumulator(d, predictions_only=True)]
    )
    return meter


def _with_warnings(result: Result, settings: Settings, workspace: Workspace) -> Result:
    if workspace.deadline.budget is not None:
        result.details["cut_short"] = workspace.deadline.cuts
    result.warnings += cut_short(workspace.deadline, result.fits[0].stopped_in)
    assert result.trained is not None
    result.warnings += uncalibrated(result.trained, settings.sgd)
    return result


def _origin(manifest: Manifest, settings: Settings) -> dict[str, Any]:
    """Return what lets ``evaluate`` and ``fuse`` draw the same splits again."""
    if manifest.draw is None:
        return {}
    refit_on = [manifest.split_listing_hash("val")] if settings.sgd.refit else []
    return split_provenance(manifest) | {"refit_on": refit_on}
