"""``features=auto``: try presets on the same validation samples, the cheap ones first."""

import logging
import math
from dataclasses import replace
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from fvsvm.data.manifest import Manifest
from fvsvm.evaluation.metrics import MetricAccumulator
from fvsvm.evaluation.names import PRECISIONS
from fvsvm.features.config import FeatureSettings
from fvsvm.features.presets import Candidates
from fvsvm.model.inference import encoders_of
from fvsvm.pipeline.config import Settings
from fvsvm.pipeline.plan import plan_training
from fvsvm.pipeline.result import Result
from fvsvm.pipeline.scoring import accumulator_factory, seconds_to_encode
from fvsvm.pipeline.train import train_model
from fvsvm.pipeline.workspace import Workspace
from fvsvm.runtime import distributed
from fvsvm.runtime.clock import Deadline, OverBudgetError
from fvsvm.runtime.errors import FvsvmError
from fvsvm.runtime.logging import log, quiet
from fvsvm.store.dataset import stratified_sample

_SAMPLES, _PER_CLASS = 4000, 10  # a set with over twice as many is thinned to them
_CLOSING_SECONDS = 5  # of the run that follows, beside its vectors and SGD
_NO_TIME = "there was no time"


def check_settings(
    features: FeatureSettings | Candidates | None,
    manifest: Manifest,
    settings: Settings,
    workspace: Workspace,
) -> None:
    """Refuse what ``train_with`` would, before the search for near-copies reads every sample."""
    if not isinstance(features, Candidates):
        with quiet(logging.ERROR):
            plan_training(manifest, settings._replace(features=features), workspace)


def train_with(
    features: FeatureSettings | Candidates | None,
    manifest: Manifest,
    settings: Settings,
    workspace: Workspace,
    **options: Any,
) -> Result:
    """Run ``train_model`` with these ``features``, or with the best of these candidates."""
    details = {}
    if isinstance(features, Candidates):
        comparison = _Comparison(manifest, settings, features, workspace)
        features, details = comparison.features, {"features": comparison.record()}
    result = train_model(manifest, settings._replace(features=features), workspace, **options)
    result.details |= details
    return result


class _PresetResult(NamedTuple):
    meter: MetricAccumulator  # of the samples that tuned it
    metric: str
    milliseconds: float  # to encode a sample
    encoding: float  # seconds that the whole run would still need for its vectors,
    sgd: float  # and for SGD
    is_cut: bool


class _Comparison:
    """The comparison of presets, which building one carries out.

    ``chosen`` is the best of those that leave the time to train on all the samples.
    """

    def __init__(
        self,
        manifest: Manifest,
        settings: Settings,
        candidates: Candidates,
        workspace: Workspace,
    ) -> None:
        self._whole, self._thinned = manifest, _thinned(manifest, settings.seed)
        self._settings = settings._replace(sgd=replace(settings.sgd, refit=False))
        self._workspace = workspace
        count = len(self._thinned.used_rows())
        self._presets = candidates.suited(count, is_bags=bool(manifest.bag_dimension))
        self._trials: dict[str, _PresetResult] = {}
        self._notes: dict[str, str] = {}  # why a preset was not tried, or not in full
        self._lacking: dict[str | None, str] = {}  # why a network cannot be had
        for name, features in self._presets.items():
            if note := self._attempt(name, features):
                self._notes[name] = note
                log.info(f"features={name}: {note}")
        self.chosen = self._best(left := self._time_left()) or next(iter(self._presets))
        for name, trial in self._trials.items():
            if name != self.chosen and not self._fits(trial, left):
                self._notes[name] = f"{_NO_TIME} to encode all samples"
        if late := [name for name, note in self._notes.items() if note.startswith(_NO_TIME)]:
            workspace.deadline.cut(
                f"some features were passed over or cut short: {', '.join(late)}"
            )
        log.info(f"Training with features={self.chosen}")

    @property
    def features(self) -> FeatureSettings:
        return self._presets[self.chosen]

    def record(self) -> dict[str, Any]:
        """Return the comparison as ``metrics.json`` has it."""
        trials, values = self._trials, self._values()
        rows = [
            {
                "preset": name,
                "value": values.get(name),
                "milliseconds": round(trials[name].milliseconds, 2) if name in trials else None,
                "note": self._notes.get(name),
            }
            for name in self._presets
        ]
        metric = next((trial.metric for trial in trials.values()), None)
        return {
            "chosen": self.chosen,
            "metric": metric,
            "samples": len(self._common()),
            "compared": rows,
        }

    def _attempt(self, name: str, features: FeatureSettings) -> str | None:
        """Try a preset if it is worth the time. Return a note, unless it was tried in full."""
        left = self._time_left()
        seconds = left / 2
        if best := self._best(left):
            if self._values()[best] == 1:
                return f"not tried, since {best} makes no mistake"
            own = self._trials[best]
            seconds = left - own.encoding - min(own.sgd, left / 2) - _CLOSING_SECONDS
        if left < math.inf and not seconds >= 1:
            return _NO_TIME
        if features.network in self._lacking:
            return self._lacking[features.network]
        log.info(f"Trying features={name}")
        try:
            trial = self._try(name, features, None if left == math.inf else int(seconds))
        except FvsvmError as error:
            if isinstance(error, OverBudgetError) or isinstance(error.__cause__, OverBudgetError):
                return _NO_TIME
            if not (features.network or self._trials):  # the fault is then the data's
                raise
            if features.network and str(features.network) in str(error):
                self._lacking[features.network] = str(error)
            return str(error)
        if not trial.meter.count:
            raise FvsvmError(
                "features=auto has no validation samples to compare presets on: name a preset, or "
                "keep data.val_fraction above 0 and sgd.early_stopping true."
            )
        self._trials[name] = trial
        log.info(
            f"features={name}: {self._values()[name]:.1%}, at {trial.milliseconds:.1f} ms each"
        )
        return f"{_NO_TIME} to train it to the end" if trial.is_cut else None

    def _try(self, name: str, features: FeatureSettings, budget: int | None) -> _PresetResult:
        """Train a preset on the thinned samples, and measure what a whole run would take."""
        workspace, whole, thinned = self._workspace, self._whole, self._thinned
        before, deadline = workspace.stopwatch.seconds(), Deadline.after(budget)
        own = replace(workspace, deadline=deadline, checkpoints=workspace.checkpoints.within(name))
        result = train_model(thinned, self._settings._replace(features=features), own)
        spent = {k: v - before.get(k, 0) for k, v in workspace.stopwatch.seconds().items()}
        count, done = len(whole.used_rows()), len(thinned.used_rows())
        trained = count - len(whole.rows("test"))

        def costs() -> tuple[float, float, float]:
            timed = thinned.take(thinned.rows("train"))
            seconds = seconds_to_encode(encoders_of(result.model.channels), timed)
            encoding = seconds * (count - done)
            if done < trained:  # other samples give another vocabulary
                encoding = seconds * count + spent["vocabulary"]
            return 1000 * seconds, encoding, spent["sgd"] * trained / done * (1 + whole.fold_count)

        assert result.trained is not None
        metric = result.fits[0].curves["metric"]
        (meter,) = result.trained.tuning_meters(
            accumulator_factory(result.model, with_map=metric in PRECISIONS)
        )
        return _PresetResult(
            meter, metric, *distributed.run_on_rank_zero(costs), bool(deadline.cuts)
        )

    def _time_left(self) -> float:
        return distributed.broadcast(self._workspace.deadline.seconds_left())

    def _best(self, seconds: float) -> str | None:
        """Return the most accurate preset that fits the time. A tie goes to the cheaper."""
        values = {n: v for n, v in self._values().items() if self._fits(self._trials[n], seconds)}
        return max(values, key=values.__getitem__, default=None)

    def _fits(self, trial: _PresetResult, seconds: float) -> bool:
        """Return whether its vectors take under ``seconds``, or hardly more than the least."""
        quickest = min(each.encoding for each in self._trials.values())
        return trial.encoding <= max(seconds - _CLOSING_SECONDS, quickest + 1)

    def _common(self) -> np.ndarray:
        """Return the ids that validated every preset. A quick search has fewer folds."""
        ids = [trial.meter.data.ids for trial in self._trials.values()]
        return reduce(np.intersect1d, ids) if ids else np.empty(0, int)

    def _values(self) -> dict[str, float]:
        """Return each preset's metric on the samples that validated them all."""
        common, weights, values = self._common(), self._settings.sgd.class_weights(), {}
        for name, (meter, metric, *_) in self._trials.items():
            values[name] = (
                meter.part(np.isin(meter.data.ids, common)).metrics(weights)[metric].item()
            )
        return distributed.broadcast(values)


def _thinned(manifest: Manifest, seed: int) -> Manifest:
    """Return the manifest without its test and folds. A large one keeps part of each class."""
    rows = {split: manifest.rows(split) for split in ("train", "val")}
    share = max(_SAMPLES, _PER_CLASS * len(manifest.classes)) / max(len(rows["train"]), 1)
    for split, own in rows.items():
        if share < 1 / 2 and len(own):
            rows[split] = own[
                stratified_sample(manifest.labels(own).strata(), seed, fraction=share)
            ]
    return replace(manifest.with_splits(**rows), folds=None)
