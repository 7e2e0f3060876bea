"""MERGED: ``update=``: from an earlier run and today's samples to a result.

How the data differs from an earlier run's, and what that did to the accuracy.
"""

import dataclasses
from typing import Any

import numpy as np

from fvsvm.data.config import SPLITS, UNASSIGNED
from fvsvm.data.manifest import Manifest
from fvsvm.data.splits import draw_folds, extend_splits
from fvsvm.evaluation.metrics import MetricAccumulator
from fvsvm.evaluation.report.page import what_changed
from fvsvm.model.io import TrainedOn
from fvsvm.model.model import trained_on, with_record
from fvsvm.pipeline.channels import ChannelData, encode_splits
from fvsvm.pipeline.config import Settings
from fvsvm.pipeline.datasets import ClassIndex, require_same_kind
from fvsvm.pipeline.earlier_run import EarlierRun, table_from_predictions
from fvsvm.pipeline.fitting import fixed_settings, train_channels
from fvsvm.pipeline.identity import TEST, SampleTable, name_checksums, record_of, split_numbers
from fvsvm.pipeline.plan import plan_training
from fvsvm.pipeline.reporting import PREDICTIONS
from fvsvm.pipeline.result import Result
from fvsvm.pipeline.scoring import accumulator_factory, score_samples
from fvsvm.pipeline.train import add_details, conclude, result_of
from fvsvm.pipeline.warnings import RunWarning
from fvsvm.pipeline.workspace import Workspace
from fvsvm.runtime.clock import Forecast, Stage
from fvsvm.runtime.errors import FvsvmError
from fvsvm.runtime.logging import log
from fvsvm.training.config import Observers
from fvsvm.training.warm_start import Start


class Changes:
    """From the samples of the run called ``name`` to those of ``now``."""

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
        if not (is_kept & ~(self._is_changed & are_vectors) & (self._then.splits != TEST)).any():
            raise FvsvmError(
                f"None of the samples that trained {name} is in this data: check data.root, or "
                "train a new model."
            )

    def split(self, listed: Manifest, draw: dict[str, Any], folds: int | None) -> Manifest:
        """Each old sample keeps its split, whatever the source says now."""
        held = self._before.splits_for(self._now, self._match, by_name=not listed.matrices)
        if not folds:
            return extend_splits(listed, held, **draw)
        given = extend_splits(listed, held, **draw | {"val_fraction": 0, "test_fraction": 0})
        return draw_folds(given, folds, draw["seed"])

    def table(self, manifest: Manifest) -> SampleTable:
        """Of the ``manifest``'s samples, and then of those that are gone."""
        now = self._now._replace(splits=split_numbers(manifest.splits))
        return now.concat(self._before.gone_from(now))

    def new_ids(self) -> np.ndarray:
        """Of the samples that the earlier weights have not seen as they are now."""
        return np.flatnonzero(~self._is_same)

    def has_removal(self, record: TrainedOn | None) -> bool:
        """Whether any contents are gone that trained or tuned the earlier model."""
        before = self._before
        seen = before.contents[(before.present == 1) & (before.splits != TEST)]
        if record is not None:
            seen = record.samples
        return not np.isin(seen, self._now.contents).all()

    def counts(self) -> dict[str, int]:
        kept = int(self._match.is_kept.sum())
        return {
            "new": len(self._now.names) - kept,
            "changed": int(self._is_changed.sum()),
            "relabelled": int(self._is_relabelled.sum()),
            "removed": int(self._before.present.sum()) - kept,
        }

    def common(self, card: MetricAccumulator) -> np.ndarray:
        """Which (N,) of a card's samples the earlier run held out too, with the same contents."""
        return (self._match.is_kept & ~self._is_changed & (self._then.predicted != 0))[
            card.data.ids
        ]

    def movement(self, card: MetricAccumulator) -> dict[str, Any]:
        """Top-1 before and after on such samples, by today's labels."""
        labels, guesses = card.labels, self._then.predicted[card.data.ids]
        rows, classes = labels.positives()
        was_right = (
            np.bincount(rows, guesses[rows] == name_checksums(labels.names)[classes], len(labels))
            > 0
        )
        is_right = card.column("rank")[:, 0] == 0
        return {
            "metric": "top1",
            "before": was_right.mean().item(),
            "after": is_right.mean().item(),
            "gained": int((is_right & ~was_right).sum()),
            "lost": int((was_right & ~is_right).sum()),
        }

    def warnings(self, listed: Manifest, manifest: Manifest) -> list[RunWarning]:
        """Of samples that the source now has in another split than the one that they keep."""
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


class Update:
    """Building one finds the changes, and gives the ``manifest`` its splits.

    ``listed`` has only those that its source gives. ``name`` is what the user calls the run.
    """

    def __init__(
        self,
        name: str,
        earlier: EarlierRun,
        listed: Manifest,
        draw: dict[str, Any],
        folds: int | None,
        workspace: Workspace,
    ) -> None:
        self._name, self._earlier, self._listed, self._workspace = name, earlier, listed, workspace
        self._old = earlier.model.to(workspace.device)
        require_same_kind(self._old, listed, name)
        with workspace.stopwatch.stage("data"):
            now, before = SampleTable.of(listed, workspace), earlier.samples()
            if before is None:
                if trained_on(self._old) is None:
                    log.info(f"{name} has no checksums, so its training samples go by their paths")
                file = earlier.folder / PREDICTIONS
                before = table_from_predictions(file, self._old, listed, now, workspace)
            self._changes = Changes(name, before, now, are_vectors=bool(listed.matrices))
            self.manifest = self._changes.split(listed, draw, folds)
            self.samples = self._changes.table(self.manifest)

    def train(self, settings: Settings, observers: Observers, forecast: Forecast) -> Result:
        """``settings`` are those that the earlier run was given."""
        earlier, manifest, workspace = self._earlier, self.manifest, self._workspace
        workspace.forecast, settings = forecast, self._kept(settings)
        log.info(what_changed(self._name, self._changes.counts()))
        fixed = [fixed_settings(settings, selected) for selected in earlier.selected()]
        plan = plan_training(manifest, fixed[0], workspace)
        # Weights and centroids are sums of their samples, from which none can be taken out again.
        forgets = self._changes.has_removal(trained_on(self._old))
        if forgets:
            log.info("Samples that trained it are gone or changed, so training starts from zero")
        codecs = [None if forgets else each for each in earlier.codecs(plan.compression)]
        channels = encode_splits(manifest, settings, plan, workspace, codecs)
        if forecast.budget is not None:  # which SGD keeps to. What the cache lacks is not foreseen
            fits = len(channels) * (1 + manifest.fold_count)
            forecast.fits = [Stage(forecast) for _ in range(fits)]
        with workspace.stopwatch.stage("sgd"):
            starts = [self._start(n, each, settings, forgets) for n, each in enumerate(channels)]
            trained = train_channels(channels, fixed, workspace, observers=observers, starts=starts)
        record = record_of(manifest, channels[0].seen().ids, workspace)
        trained = trained._replace(model=with_record(trained.model, {"updated": True}, record))
        result = result_of(trained, channels, manifest, fixed, workspace)
        add_details(result, manifest, plan, workspace, self._changes.new_ids())
        result.warnings += self._changes.warnings(self._listed, manifest)
        result.details["update"] = self._record(result)
        return conclude(result, manifest, workspace)

    def _kept(self, settings: Settings) -> Settings:
        """With the earlier run's encoders, and the compression that it came to."""
        features, name = settings.features, self._earlier.metrics["compression"]
        return settings._replace(
            features=features
            and dataclasses.replace(features, from_model=str(self._earlier.folder)),
            compression=dataclasses.replace(settings.compression, name=name),
        )

    def _start(self, number: int, channel: ChannelData, settings: Settings, forgets: bool) -> Start:
        labels, sgd = channel.splits.train.labels, settings.sgd
        classes = labels.names[: labels.classes]
        return Start(
            *(
                (None, None)
                if forgets
                else self._earlier.weights(number, classes, refits=sgd.refit)
            ),
            new=self._changes.new_ids(),
            selected=self._earlier.selected()[number],
            gram=self._earlier.gram(number, self._workspace),
            stops_early=sgd.early_stopping,
        )

    def _record(self, result: Result) -> dict[str, Any]:
        """For the metrics."""
        then, now = ({*map(str, model.classes)} for model in (self._old, result.model))
        classes = {"new_classes": sorted(now - then), "removed_classes": sorted(then - now)}
        source = {"of": self._name, "preset": self._earlier.preset}
        return source | self._changes.counts() | classes | {"common": self._common(result)}

    def _common(self, result: Result) -> dict[str, Any] | None:
        """How the figure has moved, on the most telling samples that both runs held out."""
        for split, whole in result.held_out().items():
            if not (card := whole.part(self._changes.common(whole))).count:
                continue
            found = {"split": split, "samples": card.count}
            if not (card.labels.multilabel and split == "test"):
                return found | self._changes.movement(card)
            part = self.manifest.with_splits(test=card.data.ids)
            data, new = (
                ClassIndex(part, self._old.classes).dataset("test"),
                accumulator_factory(self._old),
            )
            with self._workspace.stopwatch.stage("scoring"):
                (old,) = score_samples(self._old, "old test", data, part, self._workspace, new)
            before, after = (each.metrics()["map"].item() for each in (old, card))
            return found | {"metric": "map", "before": before, "after": after}
        return None
