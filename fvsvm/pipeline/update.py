"""``update=``: compare today's samples with an earlier run's, and then train as usual.

The difference gives ``train_model`` its splits, and the run its settings and first weights.
"""

import copy
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from fvsvm.data.config import SPLITS, UNASSIGNED
from fvsvm.data.manifest import Manifest, label_matrix
from fvsvm.data.splits import draw_folds, draw_splits
from fvsvm.evaluation.metrics import MetricAccumulator
from fvsvm.evaluation.report.page import describe_changes
from fvsvm.model.inference import encoders_of
from fvsvm.model.io import TrainedOn
from fvsvm.model.model import Model, hierarchy_of, trained_on, with_parts
from fvsvm.pipeline.config import Settings
from fvsvm.pipeline.datasets import ClassIndex, require_same_kind
from fvsvm.pipeline.earlier_model import EarlierModel, make_training_state
from fvsvm.pipeline.fitting import Inherited
from fvsvm.pipeline.identity import (
    TEST,
    VECTORS,
    SampleTable,
    label_checksums,
    name_checksums,
    split_numbers,
    with_repeats_numbered,
)
from fvsvm.pipeline.result import Result
from fvsvm.pipeline.scoring import accumulator_factory, score_dataset
from fvsvm.pipeline.train import train_model, train_on_vectors
from fvsvm.pipeline.warnings import RunWarning
from fvsvm.pipeline.workspace import Workspace
from fvsvm.runtime.errors import FvsvmError
from fvsvm.runtime.logging import log
from fvsvm.store.dataset import Splits
from fvsvm.store.index import vector_checksums
from fvsvm.training.config import Observers

_FROM_ZERO = "Samples that trained it are gone or changed, so training starts from zero"

Checksums = tuple[np.ndarray, np.ndarray]  # (N,): of some samples' contents, and of their labels


def require_shared_samples(name: str, is_trained: np.ndarray) -> None:
    """Refuse to go on from a model unless some of today's samples (N,) have trained it."""
    if not is_trained.any():
        raise FvsvmError(
            f"None of the samples that trained {name} is in this data: give the whole set as it "
            "is now, in the same form as then, or train a new model."
        )


def has_removal(record: TrainedOn | None, before: Checksums, now: Checksums) -> bool:
    """Return whether a sample is gone that trained or tuned a model, which keeps this ``record``.

    A copy that stays stands in for it only if it has the same labels.
    """
    (contents, labels), seen = before, before[0] if record is None else record.samples
    are_fewer = contents[~np.isin(with_repeats_numbered(contents), with_repeats_numbered(now[0]))]
    has_no_twin = ~np.isin(contents + labels, now[0] + now[1]) & np.isin(contents, seen)
    return not np.isin(seen, now[0]).all() or bool(np.isin(contents[has_no_twin], are_fewer).any())


class Changes:
    """The difference between the samples of the run called ``name`` and those of ``now``."""

    def __init__(
        self, name: str, before: SampleTable, now: SampleTable, *, are_vectors: bool
    ) -> None:
        self._name, self._before, self._now = name, before, now
        self._match = rows, is_kept = before.match(now)
        self._then = before.take(rows)  # which means nothing for a new sample
        self._is_changed = is_kept & (self._then.contents != now.contents)
        self._is_relabelled = is_kept & (self._then.labels != now.labels)
        self._is_same = is_kept & ~self._is_changed & ~self._is_relabelled
        # Vectors that have all changed may be another network's, which the weights do not suit.
        is_trained = is_kept & ~(self._is_changed & are_vectors) & (self._then.splits != TEST)
        require_shared_samples(name, is_trained)

    def split(self, listed: Manifest, draw: dict[str, Any], folds: int | None) -> Manifest:
        """Return the manifest with its splits. An old sample always keeps its own."""
        held = self._before.splits_for(self._now, self._match, by_name=not listed.matrices)
        if not folds:
            return draw_splits(listed, held, **draw)
        given = draw_splits(listed, held, **draw | {"val_fraction": 0, "test_fraction": 0})
        return draw_folds(given, folds, draw["seed"])

    def table(self, manifest: Manifest) -> SampleTable:
        """Return the table of the manifest's samples, followed by those that are gone."""
        now = self._now._replace(splits=split_numbers(manifest.splits))
        return now.concat(self._before.gone_from(now))

    def new_ids(self) -> np.ndarray:
        """Return the ids of the samples that the earlier weights have not seen as they are now."""
        return np.flatnonzero(~self._is_same)

    def has_removal(self, record: TrainedOn | None) -> bool:
        """Return whether a sample is gone that trained or tuned the earlier model."""
        before = self._before.take((self._before.present == 1) & (self._before.splits != TEST))
        return has_removal(
            record, (before.contents, before.labels), (self._now.contents, self._now.labels)
        )

    def has_relabelling(self) -> bool:
        """Return whether a sample that trained or tuned the earlier model has other labels now."""
        return bool((self._is_relabelled & (self._then.splits != TEST)).any())

    def counts(self) -> dict[str, int]:
        """Return how many samples are new, changed, relabelled and removed."""
        kept = int(self._match.is_kept.sum())
        return {
            "new": len(self._now.names) - kept,
            "changed": int(self._is_changed.sum()),
            "relabelled": int(self._is_relabelled.sum()),
            "removed": int(self._before.present.sum()) - kept,
        }

    def common(self, meter: MetricAccumulator) -> np.ndarray:
        """Return which (N,) of a meter's samples the earlier run held out too, unchanged."""
        return (self._match.is_kept & ~self._is_changed & (self._then.predicted != 0))[
            meter.data.ids
        ]

    def movement(self, meter: MetricAccumulator) -> dict[str, Any]:
        """Return top-1 before and after on such samples, by today's labels."""
        labels, guesses = meter.labels, self._then.predicted[meter.data.ids]
        rows, classes = labels.positives()
        was_right = (
            np.bincount(rows, guesses[rows] == name_checksums(labels.names)[classes], len(labels))
            > 0
        )
        is_right = meter.column("rank")[:, 0] == 0
        return {
            "metric": "top1",
            "before": was_right.mean().item(),
            "after": is_right.mean().item(),
            "gained": int((is_right & ~was_right).sum()),
            "lost": int((was_right & ~is_right).sum()),
        }

    def warnings(self, listed: Manifest, manifest: Manifest) -> list[RunWarning]:
        """Warn of samples that the source now has in another split than the one that they keep."""
        given = [
            s for s in SPLITS[1:] if s in listed.splits and (s == "test" or not manifest.fold_count)
        ]
        is_odd = (listed.splits != manifest.splits) & (listed.splits != UNASSIGNED)
        is_odd &= np.isin(listed.splits, given) | np.isin(manifest.splits, given)
        if not is_odd.any():
            return []
        first = manifest.samples[np.flatnonzero(is_odd)[0]].path
        return [
            RunWarning(
                "kept_splits",
                f"Samples stay in the split that they, a copy or their group had in {self._name}, "
                f"though the data now says otherwise: {is_odd.sum():,}, as {first}.",
            )
        ]

    def require_same_names(self, listed: Manifest, corrected: Sequence[int]) -> None:
        """Refuse earlier corrections whose paths may now be other samples', as row numbers are."""
        before, now, rows = self._before, self._now, dict(listed.corrections)
        has_moved = self._match.is_kept & (self._then.names != now.names)
        if not np.isin(now.names[has_moved], before.names[before.present == 1]).any():
            return
        names = name_checksums(rows)
        is_in_place = np.isin(names, now.names[self._match.is_kept & ~has_moved])
        if doubtful := [*compress(rows, np.isin(names, corrected) & ~is_in_place)]:
            raise FvsvmError(
                f"Samples have taken each other's names or row numbers since {self._name}, so "
                f"data.corrections may now mean another by {doubtful[0]}: put them back in order, "
                "with new ones at the end, or mend its paths and train without update."
            )

    def undone(self, listed: Manifest, corrected: Sequence[int]) -> list[RunWarning]:
        """Warn of samples that lose their corrections. ``corrected`` are checksums of names."""
        lost = np.setdiff1d(np.array(corrected, np.int64), name_checksums(dict(listed.corrections)))
        names = [sample.name for sample in listed.take(self.new_ids())] if len(lost) else []
        if not (undone := [*compress(names, np.isin(name_checksums(names), lost))]):
            return []
        return [
            RunWarning(
                "undone_corrections",
                f"Samples that {self._name} corrected or left out have their source's labels "
                f"again: {len(undone):,}, as {undone[0]}. Add its rows to data.corrections to "
                "keep them.",
            )
        ]


class TrainingRun(NamedTuple):
    """All that ``fvsvm.train`` writes, after a fresh run or an update."""

    result: Result
    manifest: Manifest  # with the splits that were used
    samples: SampleTable  # for the next update


def update_model(
    earlier: EarlierModel,
    listed: Manifest,
    settings: Settings,
    workspace: Workspace,
    *,
    draw: dict[str, Any],
    folds: int | None,
    observers: Observers | None = None,
    detailed: bool = False,
) -> TrainingRun:
    """Bring an earlier run or model up to date with the ``listed`` samples.

    Args:
        listed: Today's samples, with only the splits that their source gives.
        settings: Today's. Those of a run must be the ones that it was given.
        draw: How splits are drawn for the new samples.
        observers, detailed: As for ``train_model``.
    """
    name, old = earlier.name, earlier.model
    require_same_kind(old, listed, name)
    with workspace.stopwatch.stage("data"):
        now = SampleTable.of(listed, workspace)
        before = earlier.samples(listed, now, workspace)
        changes = Changes(name, before, now, are_vectors=bool(listed.matrices))
        changes.require_same_names(listed, earlier.corrected)
        manifest = changes.split(listed, draw, folds)
    log.info(describe_changes(name, changes.counts()))

    settings = settings._replace(
        hierarchy=manifest.hierarchy_fingerprint(),
        encoders=encoders_of(copy.deepcopy(old).channels),  # which learn how to read new samples
        compression=replace(settings.compression, name=earlier.compression(settings)),
    )
    inherited = earlier.channels(settings, changes.new_ids(), workspace)
    # Weights and centroids are sums of their samples, from which none can be taken out again.
    if changes.has_removal(trained_on(old)):
        log.info(_FROM_ZERO)
        inherited = [each.from_zero() for each in inherited]
    elif changes.has_relabelling():  # a replay would leave much of the wrong labels in the weights
        log.info(_FROM_ZERO)
        inherited = [each.from_zero()._replace(codec=each.codec) for each in inherited]
    result = train_model(
        manifest, settings, workspace, observers=observers, detailed=detailed, inherited=inherited
    )
    form = {key: old.origin[key] for key in ("minus_one", "feature_names") if key in old.origin}
    origin = {"updated": True} | form  # no draw gives its splits
    links = hierarchy_of(result.model) or earlier.hierarchy
    result.model = with_parts(result.model, origin=origin, hierarchy=links)

    then, today = ({*map(str, model.classes)} for model in (old, result.model))
    result.warnings += changes.warnings(listed, manifest)
    result.warnings += changes.undone(listed, earlier.corrected)
    result.details["update"] = {
        "of": name,
        "preset": earlier.preset,
        **changes.counts(),
        "new_classes": sorted(today - then),
        "removed_classes": sorted(then - today),
        "common": _compare(old, result, changes, manifest, workspace),
    }
    return TrainingRun(result, manifest, changes.table(manifest))


def fit_vectors(
    splits: Splits,
    settings: Settings,
    workspace: Workspace,
    earlier: EarlierModel | None,
    *,
    with_objective: bool,
) -> Result:
    """Run ``train_on_vectors``, from an ``earlier`` model if there is one, and record its samples.

    This is ``update_model`` for datasets, whose splits are the caller's to choose.
    """
    both = splits.train.concat(splits.val) if splits.val else splits.train
    trained, every = splits.final, vector_checksums(both.vectors)
    contents, (values, names) = every[: len(trained)], (trained.labels.values, both.labels.names)
    labels = label_checksums(label_matrix(values, len(names)), names, trained.weights)
    inherited: list[Inherited] = []
    if earlier:
        if earlier.model.calibration.multilabel != both.labels.multilabel:
            raise FvsvmError("y must keep its form: a label for each row, or a matrix.")
        before, record = earlier.trained_samples(), trained_on(earlier.model)
        require_shared_samples(earlier.name, np.isin(every, before[0]))
        is_new = ~np.isin(contents + labels, before[0] + before[1])
        inherited = earlier.channels(settings, trained.ids[is_new], workspace)
        is_tuning_kept = record is None or np.isin(record.samples, every).all()
        is_as_it_was = np.isin(before[0] + before[1], contents + labels)
        is_any_relabelled = np.isin(before[0][~is_as_it_was], contents).any()
        if has_removal(None, before, (contents, labels)) or is_any_relabelled or not is_tuning_kept:
            log.info(_FROM_ZERO)
            inherited = [each.from_zero() for each in inherited]
        elif np.isin(every[len(splits.train) :], before[0]).any():  # they cannot judge the weights
            inherited = [
                c._replace(warm_start=c.warm_start._replace(tuned=None)) for c in inherited
            ]
    result = train_on_vectors(
        splits, settings, workspace, with_objective=with_objective, inherited=inherited
    )
    assert result.trained is not None
    state = make_training_state(result.trained, settings, contents, labels, workspace)
    record = TrainedOn.of(VECTORS, every)
    return replace(result, model=with_parts(result.model, trained_on=record, training=state))


def _compare(
    old: Model, result: Result, changes: Changes, manifest: Manifest, workspace: Workspace
) -> dict[str, Any] | None:
    """Return the figure before and after, on the first split that both runs held samples of."""
    for split, whole in result.held_out().items():
        if not (meter := whole.part(changes.common(whole))).count:
            continue
        found = {"split": split, "samples": meter.count}
        if not (meter.labels.multilabel and split == "test"):
            return found | changes.movement(meter)
        part = manifest.with_splits(test=meter.data.ids)
        data, new = ClassIndex(part, old.classes).dataset("test"), accumulator_factory(old)
        with workspace.stopwatch.stage("scoring"):
            (old_meter,) = score_dataset(
                old.to(workspace.device), "old test", data, part, workspace, new
            )
        before, after = (each.metrics()["map"].item() for each in (old_meter, meter))
        return found | {"metric": "map", "before": before, "after": after}
    return None
