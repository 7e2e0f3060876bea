"""What all studies share: the ``Study`` base class, and the ``Lab`` that trains for them."""

import statistics
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple

import numpy as np

from fvsvm.data.labels import Labels
from fvsvm.data.manifest import Manifest
from fvsvm.evaluation.metrics import MetricAccumulator
from fvsvm.features.config import FeatureSettings
from fvsvm.pipeline.channels import encode_splits
from fvsvm.pipeline.config import Settings
from fvsvm.pipeline.datasets import ClassIndex
from fvsvm.pipeline.plan import plan_training
from fvsvm.pipeline.result import Result
from fvsvm.pipeline.train import train_model, train_on_vectors
from fvsvm.pipeline.vectors import Extractor, quantize, quantizer_of
from fvsvm.pipeline.workspace import Workspace, open_workspace
from fvsvm.runtime.errors import FvsvmError, is_positive, require
from fvsvm.runtime.files import digest
from fvsvm.runtime.logging import log, quiet
from fvsvm.store.compression import CompressionSettings
from fvsvm.store.dataset import Dataset, Splits, stratified_sample
from fvsvm.studies.figures import Panel
from fvsvm.svm.config import AutoSettings, OneVsRestSettings
from fvsvm.svm.losses import LOSSES
from fvsvm.training.config import SgdSettings

Row = dict[str, Any]  # of a table, by column
TUNED = ("eta", "beta", "weight_decay", "schedule")  # what the search chooses
# Titles of axes.
ACCURACY_TITLE = "Top-1 accuracy (%)"
SAMPLES_TITLE = "Training samples a class, at most"


@dataclass
class Lab:
    """Gives a study its vectors, trains for it, and keeps each trial's result in the cache.

    As in the paper, settings are chosen on validation data, and nothing is refitted.
    """

    manifest: Manifest
    features: FeatureSettings | None
    sgd: SgdSettings
    seed: int
    workspace: Workspace
    name: object  # the cache key: the study, and all of the above that decides a result
    _last: tuple[Row, Splits] | None = None  # the latest result of `data`

    def __post_init__(self) -> None:
        """Keep to the paper's method: no minibatches or preconditioning unless asked for."""
        kind = "none" if self.sgd.precondition == "auto" else self.sgd.precondition
        size = 1 if self.sgd.batch_size == "auto" else self.sgd.batch_size
        start = "zero" if self.sgd.start == "auto" else self.sgd.start
        self.sgd = replace(self.sgd, precondition=kind, batch_size=size, start=start)

    def trial(self, key: Row, run: Callable[[], Row], *, timed: bool = False) -> Row:
        """Return ``key`` joined with the result of ``run``, which is cached under that key.

        A ``timed`` result is kept only until the study has finished, since a machine's load
        changes.
        """
        if timed:
            found = self.workspace.checkpoints.remember(digest(key), run)
        else:
            found = self.workspace.fetch("results", [self.name, key], lambda _: run())
        place = ", ".join(f"{name} {value}" for name, value in key.items())
        log.info(f"{place}: {found['top1']:.1f}%")
        return key | found

    def repeats(self, key: Row, count: int, run: Callable[[int, Row], Row]) -> list[Row]:
        """Run ``count`` trials. ``run`` gets its number, and the settings that the first chose."""
        rows = [self.trial(key | {"repeat": 0}, lambda: run(0, {}))]
        tuned = {name: rows[0][name] for name in TUNED}
        for number in range(1, count):
            rows.append(self.trial(key | {"repeat": number}, lambda: run(len(rows), tuned)))
        return rows

    def fit(self, splits: Splits, loss: str, seed: int = 0, **changes: Any) -> Row:
        """Train with the study's settings and these ``changes``, and score on the test split."""
        beta = changes.pop("beta", None) or "auto"
        chosen = AutoSettings("auto", beta=beta).of(loss, LOSSES[loss].Settings)
        settings = Settings(chosen, replace(self.sgd, **changes), self.seed + seed)
        with quiet(), open_workspace(self.workspace.device) as workspace:
            result = train_on_vectors(splits, settings, workspace)
        (fitted,) = result.fits
        return {
            **accuracies(result.meters["test"]),
            "seconds": workspace.stopwatch.elapsed("sgd"),
            "samples": len(splits.train),
            "dimension": splits.train.vectors.dimension,
            **{name: fitted.selected[name] for name in TUNED},
            "passes": fitted.selected["epochs"],
            "curve": (fitted.curves["final"] or {}).get("metric") or [],
        }

    def run_pipeline(self, **changes: Any) -> Result:
        """Run a whole training with these ``changes`` to the features, on all their channels."""
        return train_model(self.manifest, self._settings(changes, "auto"), self.workspace)

    def data(self, compression: str = "auto", **changes: Any) -> Splits:
        """Return the vectors of the first channel, with these ``changes`` to the features."""
        key = changes | {"compression": compression}
        if self._last is None or self._last[0] != key:
            self._last = key, self._encoded(self._settings(changes, compression))
        return self._last[1]

    def quantized(self, kind: CompressionSettings) -> Splits:
        """Return the data with its training vectors quantized. The others stay exact."""
        splits = self.data("none")
        train, name = splits.train, digest([self.name, len(splits.train)])
        rows = np.arange(len(train))
        codec = quantizer_of(self.workspace, kind, train.vectors, name, rows, self.seed)
        codes = quantize(self.workspace, codec, train.vectors, name)
        return splits._replace(train=train.with_vectors(codes))

    def sizes(self, wanted: Iterable[int]) -> list[int]:
        """Return these numbers of training samples a class, capped at the largest class's."""
        most = self.manifest.labels(self.manifest.rows("train")).sizes().max().item()
        return sorted({min(size, most) for size in wanted})

    def _settings(self, changes: Row, compression: str) -> Settings:
        if changes and (self.features is None or self.features.from_model):
            raise FvsvmError(
                "This study varies the features: give photos or bags, without features.from_model."
            )
        return Settings(
            OneVsRestSettings("ovr"),
            replace(self.sgd, refit=False),
            self.seed,
            self.features and self.features.changed(**changes),
            CompressionSettings(compression),
        )

    def _encoded(self, settings: Settings) -> Splits:
        manifest, workspace = self.manifest, self.workspace
        if settings.features and len(names := settings.features.descriptors) > 1:
            log.warning(f"This study takes the first channel alone: {names[0]}")
            settings = settings._replace(features=settings.features.changed(descriptors=names[:1]))
        plan = plan_training(manifest, settings, workspace)
        encoder, splits = encode_splits(manifest, settings, plan, workspace)[0]
        labels = splits.train.labels
        test = ClassIndex(manifest, labels.names[: labels.classes]).dataset("test")
        if encoder:
            (test,) = Extractor([encoder], manifest, workspace).extract("Vectors (test)", test)
        if not test or not splits.val:
            raise FvsvmError("A study needs readable validation and test samples: add some.")
        return splits._replace(test=test)


class Findings(NamedTuple):
    """A study's results: its tables, and the panels of its figure."""

    title: str
    table: list[Row]  # the means
    trials: list[Row]  # each single run
    panels: list[Panel]
    others: Sequence[list[Row]] = ()  # as the study's `other_tables` name them


@dataclass
class Study(ABC):
    """An experiment. Its fields are its ``study.*`` settings, whose numbers must be above 0."""

    name: str
    other_tables: ClassVar[tuple[str, ...]] = ()  # the names of its further CSV files
    uses_data: ClassVar[bool] = True  # False if it draws its own

    def __post_init__(self) -> None:
        for key, value in vars(self).items():
            values = value if isinstance(value, list) else [value]
            valid = bool(values) and all(type(v) is str or is_positive(v) for v in values)
            require(valid or value is None, f"study.{key}", value, "values above 0")

    @abstractmethod
    def run(self, lab: Lab) -> Findings:
        """Run each trial through ``lab.trial``, and return the tables and the figure."""


def accuracies(meter: MetricAccumulator) -> dict[str, float]:
    """Return top-1 and top-5 as the paper gives them: means over the classes, in percent."""
    metrics = meter.metrics()
    return {k: 100 * metrics[f"{k}_per_class"].item() for k in ("top1", "top5")}


def means(trials: Sequence[Row], keys: Sequence[str], more: Sequence[str] = ()) -> list[Row]:
    """Return the means of top-1 and of ``more``, with top-1's deviation, by ``keys``."""
    groups = defaultdict(list)
    for trial in trials:
        groups[tuple(trial[key] for key in keys)].append(trial)
    table = []
    for values, group in groups.items():
        top1 = [trial["top1"] for trial in group]
        row = dict(zip(keys, values, strict=True)) | {"top1": statistics.fmean(top1)}
        if len(top1) > 1:
            row |= {"deviation": statistics.stdev(top1), "repeats": len(top1)}
        table.append(row | {name: statistics.fmean(t[name] for t in group) for name in more})
    return table


def representations(gaussians: Sequence[int], words: int | None) -> dict[str, Row]:
    """Return, by name, the changes to the features for a bag of words and each Fisher vector."""
    bag = {f"BOV {words}": {"coder": "bov", "gaussians": words, "intra": False}} if words else {}
    return bag | {f"FV {count}": {"coder": "fisher", "gaussians": count} for count in gaussians}


def with_samples(splits: Splits, per_class: int, seed: int | Sequence[int]) -> Splits:
    """Return the splits with at most ``per_class`` random training samples of each class."""
    is_kept = stratified_sample(splits.train.labels.values, seed, most=per_class)
    return splits._replace(train=splits.train.take(is_kept))


def with_classes(splits: Splits, count: int, seed: int | Sequence[int]) -> Splits:
    """Return the splits with at most ``count`` random classes, preferring those in every split."""
    order = np.random.default_rng(seed).permutation(splits.train.labels.classes)
    gaps = sum(~np.isin(order, data.labels.values) for data in parts_of(splits))
    chosen = np.sort(order[np.argsort(gaps, kind="stable")][:count])

    def restrict(data: Dataset) -> Dataset:
        kept = data.take(np.isin(data.labels.values, chosen))
        return kept.with_labels(
            Labels.of(np.searchsorted(chosen, kept.labels.values), chosen.tolist())
        )

    return map_parts(splits, restrict)


def parts_of(splits: Splits) -> list[Dataset]:
    """Return the training, validation and test sets, all of which a study has."""
    assert splits.val is not None
    assert splits.test is not None
    return [splits.train, splits.val, splits.test]


def map_parts(splits: Splits, change: Callable[[Dataset], Dataset]) -> Splits:
    """Apply ``change`` to each of the three sets."""
    train, val, test = map(change, parts_of(splits))
    return Splits(train, val or None, test=test)
