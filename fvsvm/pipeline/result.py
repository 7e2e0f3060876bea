"""What training, evaluation and fusion give, and its form in ``metrics.json``."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fvsvm.data.images.loading import UnreadableLimit
from fvsvm.data.manifest import Manifest
from fvsvm.evaluation.metrics import MetricAccumulator
from fvsvm.evaluation.names import SPLIT_TITLES, headline_split
from fvsvm.model.inference import encoders_of
from fvsvm.model.model import Model, novelty_of
from fvsvm.pipeline.channels import ChannelData
from fvsvm.pipeline.duplicates import Leaks, conflicts_in
from fvsvm.pipeline.fitting import Trained
from fvsvm.pipeline.warnings import RunWarning, data_warnings
from fvsvm.runtime.formats import FORMAT_VERSION
from fvsvm.training.fit import FitResult

_LEARNED = "cnn", "module", "bags"  # descriptors that are or may be a network's
_PAIRS = 200  # of near-copies, in the metrics


@dataclass
class Result:
    """A model with its scores, and all else that a run's files tell.

    ``meters`` are the model's by split, and ``alone`` those of each of several channels.
    """

    model: Model
    meters: dict[str, MetricAccumulator]
    fits: Sequence[FitResult] = ()  # one for each channel, if the model was trained here
    alone: Sequence[Mapping[str, MetricAccumulator]] = ()
    channels: Sequence[ChannelData] = ()  # their vectors, which last as long as the workspace
    trained: Trained | None = None  # from a manifest
    skipped: dict[int, str] = field(default_factory=dict)  # why these ids have no scores
    details: dict[str, Any] = field(default_factory=dict)  # further entries of the metrics
    warnings: list[RunWarning] = field(default_factory=list)  # beside those that the data gives
    leaks: list[Leaks] = field(default_factory=list)  # of the headline split, and of the test

    def held_out(self) -> dict[str, MetricAccumulator]:
        """Return the meters of the held-out splits that have any sample."""
        return {
            s: self.meters[s] for s in SPLIT_TITLES if s in self.meters and self.meters[s].count
        }

    def headline(self) -> str | None:
        """Return the split whose figure leads the summary."""
        return headline_split(self.held_out())

    def without_copies(self) -> dict[str, MetricAccumulator]:
        """Return the meters of the samples that are truly new, for each split that leaks."""
        return {name: meter for each in self.leaks for name, meter in each.clean_meter().items()}

    def near_copies(self, manifest: Manifest) -> dict[str, np.ndarray]:
        """Return the pairs (P, 2) that cross a split, and those whose labels differ."""
        leaks = [manifest.copies[:0], *(each.pairs() for each in self.leaks)]
        return {"leaks": np.concatenate(leaks), "conflicts": conflicts_in(manifest)}

    def listed(self) -> dict[str, MetricAccumulator]:
        """Return the meters that together have each sample once, by the manifest's splits."""
        if "cv" in self.meters:
            return {"train": self.meters["cv"], "test": self.meters["test"]}
        return self.meters

    def readable(self) -> dict[str, np.ndarray]:
        """Return the ids of each split's readable samples, whether they were scored or not."""
        ids = ids_of(self.listed())
        if self.meters.keys() & {"train", "cv"}:
            ids["train"] = self.channels[0].splits.train.originals().ids
        return ids

    def metrics(self, manifest: Manifest, seconds: dict[str, float]) -> dict[str, Any]:
        """Return the contents of ``metrics.json``."""
        warnings = [warning for each in self.leaks for warning in each.warnings()]
        warnings += [
            *self.warnings,
            *data_warnings(self.model, self.meters, manifest, self.skipped),
        ]
        ids = self.readable() | {s: c.data.ids for s, c in self.meters.items() if s != "train"}
        metrics = _summaries(self.meters) | {"warnings": [each._asdict() for each in warnings]}
        if clean := self.without_copies():
            metrics |= {name: meter.summary() for name, meter in clean.items()}
            metrics["new_samples"] = {name: meter.count for name, meter in clean.items()}
        metrics |= self.choices() | self.details
        if novelty := novelty_of(self.model):
            caught = novelty.caught.double().round(decimals=4).tolist()
            kinds = {encoder.descriptor.name for encoder in encoders_of(self.model.channels)}
            metrics["novelty"] = {
                "uses_scores": novelty.uses_scores,
                "caught": caught,
                "needs_network": bool(kinds) and kinds.isdisjoint(_LEARNED),
            }
        if manifest.folds is not None:
            metrics["folds"] = {"count": manifest.fold_count, "shared": self._shared()}
        if (groups := manifest.split_groups) is not None:
            metrics["groups"] = {s: len(np.unique(groups[ids[s]])) for s in self.meters}
        pairs = self.near_copies(manifest).items()
        metrics["near_copies"] = {name: _paths(manifest, each[:_PAIRS]) for name, each in pairs}
        return metrics | {
            "seconds": seconds,
            "format_version": FORMAT_VERSION,
            "classes": len(self.model.classes),
            "several_labels": self.model.calibration.multilabel,
            "samples": {split: len(each) for split, each in ids.items()},
            "skipped": list_skipped(manifest, self.skipped),
        }

    def choices(self) -> dict[str, Any]:
        """Return the settings that training chose, and each of several channels' own figures."""
        metrics: dict[str, Any] = {}
        if self.fits:
            metrics |= _choices(self.fits[0])
        if self.alone:
            metrics["overrides"] = None  # each channel has its own
            channels = self.model.channels
            metrics["channels"] = [
                {"name": encoder.name, "share": channel.share}
                | _summaries(meters)
                | _choices(fitted)
                for encoder, channel, meters, fitted in zip(
                    encoders_of(channels), channels, self.alone, self.fits, strict=True
                )
            ]
        if "features" in self.details and metrics.get("overrides"):
            chosen = self.details["features"]["chosen"]
            metrics["overrides"] = f"features={chosen} {metrics['overrides']}"
        return metrics

    def _shared(self) -> list[str]:
        """Return what was learned or chosen once, from the samples of all folds."""
        encoders = encoders_of(self.model.channels)
        is_shared = {
            "vocabulary": any(each.pca is not None for each in encoders),
            "quantizer": self.details.get("compression", "none") != "none",
            "choice of features": "features" in self.details,
            "settings": "update" in self.details,
        }
        return [name for name in is_shared if is_shared[name]]


def _paths(manifest: Manifest, pairs: np.ndarray) -> list[list[str]]:
    return [[sample.path for sample in manifest.take(pair)] for pair in pairs]


def find_skipped(
    manifest: Manifest, kept: Mapping[str, np.ndarray], tolerance: UnreadableLimit
) -> dict[int, str]:
    """Return why each row of these splits that is not among their ``kept`` ids was skipped."""
    missing = [np.setdiff1d(manifest.rows(split), ids).tolist() for split, ids in kept.items()]
    return {row: tolerance.reasons[manifest.samples[row].path] for each in missing for row in each}


def list_skipped(manifest: Manifest, skipped: Mapping[int, str]) -> list[dict[str, str]]:
    return [{"path": manifest.samples[row].path, "reason": why} for row, why in skipped.items()]


def ids_of(meters: Mapping[str, MetricAccumulator]) -> dict[str, np.ndarray]:
    return {split: meter.data.ids for split, meter in meters.items()}


def _summaries(meters: Mapping[str, MetricAccumulator]) -> dict[str, Any]:
    return {split: meters[split].summary() for split in ("val", "cv", "test") if split in meters}


def _choices(fitted: FitResult) -> dict[str, Any]:
    """Return the settings that were chosen, and the arguments that repeat them with no search."""
    keys = {"loss": "loss", "beta": "loss.beta", "epochs": "sgd.max_epochs"}
    overrides = " ".join(
        f"{keys.get(name, f'sgd.{name}')}={str(value).lower().removesuffix('.0')}"
        for name, value in (fitted.selected | {"early_stopping": False}).items()
        if value is not None
    )
    return {"selected": fitted.selected, "overrides": overrides}
