"""``score`` and ``report``: hold a classifier to a user's labels, as ``fvsvm.evaluate`` does."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch

from fvsvm.data.labels import Labels, binary_targets, first_few, names_as_array
from fvsvm.data.manifest import Manifest
from fvsvm.estimators.arguments import estimator_call
from fvsvm.estimators.samples import manifest_of, weighted_dataset, with_relative_weights
from fvsvm.estimators.targets import (
    class_names,
    encode_targets,
    read_targets,
    read_weights,
    unique_labels,
)
from fvsvm.evaluation.metrics import MetricAccumulator
from fvsvm.model.inference import ScoreBlocks
from fvsvm.model.model import Model
from fvsvm.pipeline.duplicates import with_copies
from fvsvm.pipeline.evaluate import EvaluationSet, evaluate_model, hashes_of
from fvsvm.pipeline.reporting import report_page, write_page
from fvsvm.pipeline.warnings import RunWarning
from fvsvm.pipeline.workspace import open_workspace
from fvsvm.runtime.compute import computing
from fvsvm.runtime.errors import FvsvmError, require
from fvsvm.runtime.files import replacing, require_writable, user_path
from fvsvm.runtime.logging import log
from fvsvm.store.cache import Cache


@dataclasses.dataclass
class Evaluator:
    """Compares a classifier's answers with labels. Messages call the samples by ``argument``."""

    classes: np.ndarray  # as the user gave them, in the order of the columns
    multilabel: bool
    argument: str = "x"
    minus_one: str | None = None  # what -1 meant in the label matrix of training
    # What a report shows of the training, which only the estimator that did it knows.
    hierarchy: str | None = None
    curves: Sequence[dict[str, Any]] = ()
    choices: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    warnings: Sequence[tuple[str, str]] = ()

    @classmethod
    def of(cls, model: Model) -> Self:
        return cls(
            names_as_array(model.classes),
            model.calibration.multilabel,
            minus_one=model.origin.get("minus_one"),
        )

    @computing()
    def score(self, scores: ScoreBlocks, y: Any, sample_weight: Any) -> float:
        """Return the weighted accuracy or, for several labels, the mean average precision."""
        if not scores.samples:
            raise FvsvmError(f"{self.argument} is empty: pass some samples to score.")
        targets = self._targets(y, scores.samples)
        weights = read_weights(sample_weight, scores.samples)
        if not self.multilabel:
            is_right = self._columns(targets) == scores.best()
            return float(np.average(is_right, weights=weights / weights.max()))
        labels = Labels.of(targets, self.classes.tolist())
        accumulator = MetricAccumulator(
            with_relative_weights(weighted_dataset(targets, labels, weights))
        )
        start = 0
        with scores.context():
            for block in scores.blocks:
                if (has_weight := weights[start : start + len(block)] > 0).any():
                    accumulator.add(torch.from_numpy(block[has_weight])[:, None])
                start += len(block)
        return accumulator.metrics()["map"].item()

    def report(
        self,
        model: Model,
        samples: Any,
        y: Any,
        path: str | os.PathLike[str],
        cache: Cache | None = None,
        *,
        verbose: bool = False,
    ) -> None:
        """Write the report of ``samples``, which are as the model's input collects them."""
        file, device = report_file(path), model.channels[0].bias.device
        with estimator_call(self, verbose=verbose), open_workspace(device, cache) as workspace:
            manifest = with_copies(self._manifest(model, samples, y), workspace)
            test = EvaluationSet.of(model, manifest, hashes_of(manifest, workspace))
            result = evaluate_model(model, test, workspace)
            result.warnings += [RunWarning(*each) for each in self.warnings]
            metrics = result.metrics(manifest, workspace.stopwatch.seconds()) | dict(self.choices)
            for warning in metrics["warnings"]:
                log.warning(warning["message"])
            with replacing(file) as temporary:
                page = report_page(result, manifest, metrics, self.curves, title=file.stem)
                write_page(temporary, page)

    def _targets(self, y: Any, count: int) -> np.ndarray:
        """Check the labels of samples to be scored, which must have the form that training had."""
        targets = read_targets(y, count, samples=self.argument, columns=self.classes)
        targets = binary_targets(targets, self.minus_one)
        if self.multilabel:
            return encode_targets(targets, self.classes, np.empty((0, len(self.classes))), "y")
        if targets.ndim != 1:
            raise FvsvmError(
                f"y has shape {targets.shape}: as in training, give each sample one label."
            )
        return targets

    def _columns(self, labels: np.ndarray) -> np.ndarray:
        """Return each label's column (N,), or -1. A run's classes are text, so 7 is "7" too."""
        classes, given = self.classes.tolist(), labels.tolist()
        known = {str(name): column for column, name in enumerate(classes)}
        known |= {name: column for column, name in enumerate(classes)}
        columns = {label: known.get(label, known.get(str(label), -1)) for label in set(given)}
        kinds = [{isinstance(each, str) for each in names} for names in (classes, columns)]
        if kinds[0] != kinds[1] and max(columns.values()) < 0:
            raise self._unknown(labels)
        return np.array([columns[label] for label in given])

    def _manifest(self, model: Model, samples: Any, y: Any) -> Manifest:
        """Return labelled samples as a test split, whose classes are named as the model's are."""
        if not len(samples):
            raise FvsvmError(f"{self.argument} is empty: pass some samples to score.")
        values, names = self._targets(y, len(samples)), model.classes
        if not self.multilabel:
            if ((columns := self._columns(values)) < 0).all():
                raise self._unknown(values)
            others = unique_labels(values[columns < 0])
            columns[columns < 0] = len(names) + encode_targets(
                values[columns < 0], others, values, "y"
            )
            present, values = np.unique(columns, return_inverse=True)
            names = names_as_array([*names, *class_names(others)])[present].tolist()
        manifest = manifest_of(model.channels[0].input, samples, values, names, "test")
        return dataclasses.replace(manifest, hierarchy=self.hierarchy)

    def _unknown(self, labels: np.ndarray) -> FvsvmError:
        given, own = (
            first_few(class_names(each)) for each in (unique_labels(labels), self.classes)
        )
        return FvsvmError(f"The model knows none of the classes of y ({given}): use some of {own}.")


def report_file(path: str | os.PathLike[str]) -> Path:
    """Return the file of a report, and refuse one that cannot be written or is no page."""
    file = user_path(path)
    is_free = not file.exists() or (file.is_file() and file.suffix.lower() in (".html", ".htm"))
    require(is_free, "path", file, "the name of a new file or of a page, such as report.html")
    require_writable(file.parent, "path")
    return file
