"""``update=``: from an earlier run and today's samples to a result."""

import dataclasses
from typing import Any

from fvsvm._forecast import Forecast, Stage
from fvsvm._progress import log
from fvsvm.data._manifest import Manifest
from fvsvm.evaluation._update_notes import what_changed
from fvsvm.model._model import trained_on, with_record
from fvsvm.pipeline._changes import Changes
from fvsvm.pipeline._datasets import Numbering, require_same_kind
from fvsvm.pipeline._earlier import EarlierRun
from fvsvm.pipeline._fitting import fixed_settings, train_channels
from fvsvm.pipeline._identity import record_of
from fvsvm.pipeline._old_samples import table_from_predictions
from fvsvm.pipeline._plan import plan_training
from fvsvm.pipeline._reporting import PREDICTIONS
from fvsvm.pipeline._result import Result
from fvsvm.pipeline._run import add_details, conclude, result_of
from fvsvm.pipeline._sample_table import SampleTable
from fvsvm.pipeline._scoring import held_out_cards, score_samples
from fvsvm.pipeline._settings import Settings
from fvsvm.pipeline._stores import Encoded, encode_splits
from fvsvm.pipeline._workspace import Workspace
from fvsvm.training._observers import Observers
from fvsvm.training._updating import Start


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

    def _start(self, number: int, channel: Encoded, settings: Settings, forgets: bool) -> Start:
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
                Numbering(part, self._old.classes).dataset("test"),
                held_out_cards(self._old),
            )
            with self._workspace.stopwatch.stage("scoring"):
                (old,) = score_samples(self._old, "old test", data, part, self._workspace, new)
            before, after = (each.metrics()["map"].item() for each in (old, card))
            return found | {"metric": "map", "before": before, "after": after}
        return None
