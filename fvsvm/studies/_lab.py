"""Gives a study its vectors, trains for it, and keeps each trial's result in the cache."""

import dataclasses
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from fvsvm._errors import FvsvmError
from fvsvm._files import digest
from fvsvm._progress import log, quiet
from fvsvm.data._manifest import Manifest
from fvsvm.features._settings import FeatureSettings
from fvsvm.pipeline._datasets import Numbering
from fvsvm.pipeline._extraction import Extractor, quantize, quantizer_of
from fvsvm.pipeline._plan import plan_training
from fvsvm.pipeline._result import Result
from fvsvm.pipeline._run import train_model
from fvsvm.pipeline._settings import Settings
from fvsvm.pipeline._stores import encode_splits
from fvsvm.pipeline._workspace import Workspace
from fvsvm.store._compression import CompressionSettings
from fvsvm.store._dataset import Splits
from fvsvm.studies._data import accuracies
from fvsvm.svm._losses import LOSSES
from fvsvm.training._settings import SgdSettings

Row = dict[str, Any]
TUNED = ("eta", "beta", "weight_decay", "schedule")


@dataclasses.dataclass
class Lab:
    """As in the paper, settings are chosen on validation data, and nothing is refitted."""

    manifest: Manifest
    features: FeatureSettings | None
    sgd: SgdSettings
    seed: int
    workspace: Workspace
    name: object  # of the study, and of all the above that decides a result
    _last: tuple[Row, Splits] | None = None

    def __post_init__(self) -> None:
        """The studies test the paper's method, so nothing is added to it unasked."""
        kind = "none" if self.sgd.precondition == "auto" else self.sgd.precondition
        decay = self.sgd.weight_decay or 0
        self.sgd = dataclasses.replace(self.sgd, precondition=kind, weight_decay=decay)

    def trial(self, key: Row, run: Callable[[], Row], *, timed: bool = False) -> Row:
        """``key``, followed by what ``run`` measures or has measured before.

        A ``timed`` one is kept only until the study has finished, since a machine's load changes.
        """
        if timed:
            found = self.workspace.remember(key, run)
        else:
            found = self.workspace.fetch("results", [self.name, key], lambda _: run())
        place = ", ".join(f"{name} {value}" for name, value in key.items())
        log.info(f"{place}: {found['top1']:.1f}%")
        return key | found

    def repeats(self, key: Row, count: int, run: Callable[[int, Row], Row]) -> list[Row]:
        """``run`` gets each repeat's number, and the settings that the first one's search chose."""
        rows = [self.trial(key | {"repeat": 0}, lambda: run(0, {}))]
        tuned = {name: rows[0][name] for name in TUNED}
        for number in range(1, count):
            rows.append(self.trial(key | {"repeat": number}, lambda: run(len(rows), tuned)))
        return rows

    def fit(self, splits: Splits, loss: str, seed: int = 0, **changes: Any) -> Row:
        """Train with the study's settings but for ``changes``, and score on the test part."""
        beta = changes.pop("beta", None) or "auto"
        chosen = LOSSES[loss].Settings(loss, **({"beta": beta} if loss == "ovr" else {}))
        settings = Settings(chosen, dataclasses.replace(self.sgd, **changes), self.seed + seed)
        with quiet(), Workspace(self.workspace.device) as workspace:
            result = train_model(splits, settings, workspace)
        (fitted,) = result.fits
        return {
            **accuracies(result.cards["test"]),
            "seconds": workspace.stopwatch.elapsed("sgd"),
            "samples": len(splits.train),
            "dimension": splits.train.vectors.dimension,
            **{name: fitted.selected[name] for name in TUNED},
            "passes": fitted.selected["epochs"],
            "curve": (fitted.curves["final"] or {}).get("metric") or [],
        }

    def run_pipeline(self, **changes: Any) -> Result:
        """A whole training run with other features, which may have several channels."""
        return train_model(self.manifest, self._settings(changes, "auto"), self.workspace)

    def data(self, compression: str = "auto", **changes: Any) -> Splits:
        """The vectors of the first channel, with these ``changes`` to the features."""
        key = changes | {"compression": compression}
        if self._last is None or self._last[0] != key:
            self._last = key, self._encoded(self._settings(changes, compression))
        return self._last[1]

    def quantized(self, kind: CompressionSettings) -> Splits:
        """With codes for the training vectors. The others stay exact."""
        splits = self.data("none")
        train, name = splits.train, digest([self.name, len(splits.train)])
        rows = np.arange(len(train))
        codec = quantizer_of(self.workspace, kind, train.vectors, name, rows, self.seed)
        codes = quantize(self.workspace, codec, train.vectors, name)
        return splits._replace(train=train.with_vectors(codes))

    def sizes(self, wanted: Iterable[int]) -> list[int]:
        """These numbers of training samples a class, but none above what the largest has."""
        most = self.manifest.labels(self.manifest.rows("train")).sizes().max().item()
        return sorted({min(size, most) for size in wanted})

    def _settings(self, changes: Row, compression: str) -> Settings:
        if changes and (self.features is None or self.features.from_model):
            raise FvsvmError(
                "This study varies the features: give photos or bags, without features.from_model."
            )
        return Settings(
            LOSSES["ovr"].Settings("ovr"),
            dataclasses.replace(self.sgd, refit=False),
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
        test = Numbering(manifest, labels.names[: labels.classes]).dataset("test")
        if encoder:
            test = Extractor(encoder, manifest, workspace).extract("Vectors (test)", test)
        if not test or not splits.val:
            raise FvsvmError("A study needs readable validation and test samples: add some.")
        return splits._replace(test=test)
