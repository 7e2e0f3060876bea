"""Measure a saved model on labelled samples, and know those that it was trained on."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from fvsvm.data.images.fingerprints import match_fingerprints
from fvsvm.data.labels import first_few
from fvsvm.data.manifest import Manifest
from fvsvm.data.splits import draw_splits, reproduce_splits
from fvsvm.evaluation.metrics import MetricAccumulator
from fvsvm.model.model import Model, trained_on
from fvsvm.pipeline.datasets import ClassIndex, require_hierarchy_fits
from fvsvm.pipeline.duplicates import Leaks
from fvsvm.pipeline.identity import checksums, group_checksums
from fvsvm.pipeline.result import Result, find_skipped, ids_of
from fvsvm.pipeline.scoring import accumulator_factory, score_dataset
from fvsvm.pipeline.warnings import RunWarning
from fvsvm.pipeline.workspace import Workspace
from fvsvm.runtime.errors import FvsvmError, SharedError
from fvsvm.runtime.logging import log

Hashes = tuple[str, np.ndarray]  # what was hashed, and a hash (N,) of each sample


def hashes_of(manifest: Manifest, workspace: Workspace) -> Hashes:
    """Hash all samples, through the cache if there is one. All ranks call it together."""
    return checksums(manifest, np.arange(len(manifest.samples)), workspace)


class EvaluationSet(NamedTuple):
    """The samples to score a saved model on, and which of them it has seen."""

    manifest: Manifest  # with the samples to score as its test
    seen: np.ndarray | None  # ids that trained or tuned the model, if it can tell
    left_out: int = 0  # samples that are not scored, since they were seen
    near: np.ndarray | None = None  # ids of near-copies of the model's photos

    @classmethod
    def of(
        cls, model: Model, manifest: Manifest, hashes: Hashes, own: Manifest | None = None
    ) -> "EvaluationSet":
        """Look the manifest's test samples up in the model's record of its training.

        ``own`` has the splits of the model's training, if that was on exactly these samples.
        """
        rows, record = np.arange(len(manifest.samples)), trained_on(model)
        seen = None if own is None else rows[own.splits != "test"]
        if record:
            kind, sums = hashes
            seen = rows[np.isin(sums, record.samples)] if kind in (record.kind, "") else seen
        # Among its own samples, the manifest's copies tell more than fingerprints do.
        if own or manifest.fingerprints is None or not (record and len(record.fingerprints)):
            return cls(manifest, seen)
        seen = rows[:0] if seen is None else seen
        new = np.setdiff1d(manifest.rows("test"), seen)
        places, is_near = match_fingerprints(manifest.fingerprints[new], record.fingerprints)
        return cls(manifest, np.r_[seen, new[places >= 0]], near=new[is_near])

    def leaks(self, model: Model, meter: MetricAccumulator) -> Leaks:
        """Return what the model knew of the scored samples beforehand."""
        seen, record = np.empty(0, int) if self.seen is None else self.seen, trained_on(model)
        found = Leaks(self.manifest, "test", meter, seen)
        if self.near is not None:
            found.is_copy |= np.isin(meter.data.ids, self.near)
        if record and self.manifest.groups is not None:
            found.is_akin |= np.isin(group_checksums(self.manifest, meter.data.ids), record.groups)
        return found

    def warnings(self, model: Model) -> Iterator[RunWarning]:
        """Yield a warning if the model cannot tell what it has seen, or if samples are left out."""
        if self.seen is None:
            cause = "has no record of its samples"
            if trained_on(model):
                cause = "was trained on samples in another form"
            yield RunWarning(
                "unknown_training",
                f"The model {cause}, so it cannot tell whether it was trained on these. Any that "
                "it was trained on flatter the figures.",
            )
        if self.left_out:
            yield RunWarning(
                "left_out",
                f"Samples that the model was trained on, or their copies, are left out: "
                f"{self.left_out:,}. The figures are for the other "
                f"{len(self.manifest.rows('test')):,}.",
            )


def evaluate_model(model: Model, test: EvaluationSet, workspace: Workspace) -> Result:
    """Score the test samples, and note any that the model knew."""
    manifest = test.manifest
    numbering = ClassIndex(manifest, model.classes)
    numbering.warn_of_unknown("test")
    with workspace.stopwatch.stage("scoring"):
        data = numbering.dataset("test")
        (meter,) = score_dataset(
            model, "test", data, manifest, workspace, accumulator_factory(model)
        )
    if not meter.count and test.left_out:
        raise SharedError(
            "The model was trained on all the samples that can be read: add split=all."
        )
    if not meter.count:
        raise SharedError("None of the samples can be read: check their files.")
    meters = {"test": meter}
    skipped = find_skipped(manifest, ids_of(meters), workspace.tolerance)
    leaks, warnings = [test.leaks(model, meter)], [*test.warnings(model)]
    return Result(model, meters, skipped=skipped, warnings=warnings, leaks=leaks)


def choose_test(
    model: Model, manifest: Manifest, hashes: Hashes, split: str, draw: dict[str, Any]
) -> EvaluationSet:
    """Return the samples that the setting ``split`` stands for."""
    own = reproduce_splits(manifest, model.origin)
    rows = _test_rows(manifest, own, split, draw)
    found = manifest.classes_in(rows)
    if set(map(str, found)).isdisjoint(map(str, model.classes)):
        raise FvsvmError(
            f"The model knows none of these classes (it has {model.classes[0]}, the data has "
            f"{first_few(found[:1]) or 'none'}): check data and data.root, or label new samples "
            "with fvsvm.predict."
        )
    require_hierarchy_fits(manifest)
    test = EvaluationSet.of(model, manifest.with_splits(test=rows), hashes, own)
    if split != "auto" or own is not None or test.seen is None:
        return test
    if not len(new := np.setdiff1d(rows, test.seen)):
        return test
    return test._replace(manifest=manifest.with_splits(test=new), left_out=len(rows) - len(new))


def _test_rows(
    manifest: Manifest, own: Manifest | None, split: str, draw: dict[str, Any]
) -> np.ndarray:
    everything = np.arange(len(manifest.samples))
    if split == "all":
        return everything
    if len(given := manifest.rows("test")):
        return given
    if split == "test":
        drawn = draw_splits(manifest, None, **draw | {"val_fraction": 0})
    elif own is not None:
        log.info("The model was trained on this data: scoring the test part that it held out")
        drawn = own
    else:
        return everything
    if not len(rows := drawn.rows("test")):
        raise FvsvmError("No samples were held out for testing: add split=all to score them all.")
    return rows
