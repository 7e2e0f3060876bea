"""A finished run, as an update finds it. docs/formats.md describes its files."""

import csv
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from fvsvm.data.images.fingerprints import no_fingerprints
from fvsvm.data.labels import counted
from fvsvm.data.manifest import Manifest, Sample
from fvsvm.evaluation.metrics import MetricAccumulator
from fvsvm.features.encoder import strip_prefix
from fvsvm.model.io import read_tensors, write_tensors
from fvsvm.model.model import load, training_state
from fvsvm.pipeline.config import Settings
from fvsvm.pipeline.datasets import ClassIndex
from fvsvm.pipeline.earlier_model import EarlierModel, norm_of
from fvsvm.pipeline.fitting import Inherited
from fvsvm.pipeline.identity import SampleTable, name_checksums, split_numbers
from fvsvm.pipeline.reporting import PREDICTIONS
from fvsvm.pipeline.result import Result
from fvsvm.pipeline.scoring import score_dataset
from fvsvm.pipeline.warnings import CUT_SHORT, STOPPED
from fvsvm.pipeline.workspace import Workspace
from fvsvm.runtime.errors import FvsvmError
from fvsvm.runtime.files import unescape_cell, user_path
from fvsvm.runtime.formats import (
    FORMAT_VERSION,
    MODEL_FILE,
    UPDATE_FILE,
    is_lone_model,
    run_id_of,
    training_metrics,
)
from fvsvm.training.warm_start import WarmStart

_ROUNDING = 1e-3  # of the largest score: the most by which another release's scores differ


@dataclass
class UpdateFile:
    """``update.safetensors``: what an update needs beside the model. All ranks make it together."""

    header: dict[str, Any]
    tensors: dict[str, Tensor]

    @classmethod
    def of(
        cls, result: Result, manifest: Manifest, samples: SampleTable, *, run: str, job: str
    ) -> "UpdateFile":
        """``run`` is the run's name, and ``job`` that under which the cache notes its entries."""
        samples = samples.with_predictions(result.held_out())
        tensors = {f"samples.{name}": each for name, each in samples.tensors().items()}
        if manifest.corrections:
            tensors["corrected"] = torch.tensor(name_checksums(dict(manifest.corrections)))
        for number, (channel, fitted) in enumerate(zip(result.channels, result.fits, strict=True)):
            _, codec = channel.splits.train.vectors.parts[0]
            own = {f"quantizer.{name}": each for name, each in codec.state_dict().items()}
            # Fusion scales the weights in the model, and calibration shifts the bias.
            own |= {"norm": norm_of(fitted.weight), "bias": fitted.bias - fitted.shift}
            if fitted.tuned and channel.splits.refit is not None:
                own["tuned.weight"], own["tuned.bias"] = fitted.tuned.plain()
            tensors |= {f"channels.{number}.{name}": each for name, each in own.items()}
        return cls({"format_version": FORMAT_VERSION, "run": run, "job": job}, tensors)

    def save(self, path: Path) -> None:
        write_tensors(path, self.header, self.tensors)


def open_earlier(name: str) -> EarlierModel:
    """Open what ``update`` names: a run's folder, or a model with no run around it."""
    if not is_lone_model(path := user_path(name)):
        return EarlierRun(name)
    if not training_state(model := load(path)):
        raise FvsvmError(
            f"{name} is fused or of an earlier release, and keeps nothing of its training: update "
            "its run's folder, or train a new model with features.from_model."
        )
    return EarlierModel(name, model)


class EarlierRun(EarlierModel):
    """The training run in the folder ``name``. Building one refuses any other folder."""

    def __init__(self, name: str) -> None:
        self.folder = user_path(name)
        self.metrics = training_metrics(self.folder)
        super().__init__(name, load(self.folder / MODEL_FILE))
        self.hierarchy = []  # its config names the file
        self._file: UpdateFile | None = None
        if (path := self.folder / UPDATE_FILE).exists():
            found = UpdateFile(*read_tensors(path, "copy it again, or delete it"))
            if found.header["run"] == run_id_of(self.folder):  # or release 1 has replaced its run
                self._file = found
        compared, update = self.metrics.get("features"), self.metrics.get("update", {})
        self.preset = compared["chosen"] if compared else update.get("preset")
        self.job = self._file.header["job"] if self._file else None
        if self._file and "corrected" in self._file.tensors:
            self.corrected = self._file.tensors["corrected"].tolist()

    def compression(self, settings: Settings) -> str:
        return self.metrics["compression"]

    def samples(self, listed: Manifest, now: SampleTable, workspace: Workspace) -> SampleTable:
        """Return its samples. Without an update file they are looked up among today's."""
        if self._file:
            return SampleTable.restore(strip_prefix(self._file.tensors, "samples."))
        rows = _read_predictions(self.folder / PREDICTIONS)
        places = _find_by_path(rows, listed)
        self._require_test_samples(rows, places, listed, workspace)
        return _table_of(rows, places, listed, now)

    def channels(
        self, settings: Settings, new_ids: np.ndarray, workspace: Workspace
    ) -> list[Inherited]:
        """Return what each channel hands on. The weights are as SGD left them.

        Without an update file, fusion's scale and the shift of the bias cannot be undone, so there
        are no weights, and no quantizer either.
        """
        channels, tensors = [], self._file.tensors if self._file else {}
        has_val = "folds" not in self.metrics and self.metrics["samples"]["val"]
        # An update that a deadline or a callback ended made fewer passes than its settings say.
        kinds = {each["kind"] for each in self.metrics.get("warnings", ())}
        is_whole = "update" not in self.metrics or kinds.isdisjoint([CUT_SHORT, STOPPED])
        for number, metrics in enumerate(self.metrics.get("channels") or [self.metrics]):
            own, final, tuned = strip_prefix(tensors, f"channels.{number}."), None, None
            weight = self.model.channels[number].weight.cpu()
            if own and is_whole and (norm := norm_of(weight)):
                final = weight * (own["norm"] / norm).item(), own["bias"]
                tuned = None if settings.sgd.refit and has_val else final
            if final and "tuned.weight" in own:
                tuned = own["tuned.weight"], own["tuned.bias"]
            quantizer = strip_prefix(own, "quantizer.")
            gram, _ = self._cached(number, workspace)
            channels.append(
                Inherited(
                    {"precondition": "none"} | metrics["selected"],  # which release 1 lacks
                    settings.compression.restore(quantizer) if quantizer else None,
                    WarmStart(new_ids, self.model.classes, final, tuned, gram),
                    self._calibration(),
                )
            )
        return [c.from_zero() for c in channels] if self._has_other_costs(settings) else channels

    def _require_test_samples(
        self, rows: Sequence["_Row"], places: np.ndarray, listed: Manifest, workspace: Workspace
    ) -> None:
        """Refuse unless each test sample has its old path and result. A moved one might train."""
        tests = np.flatnonzero([row.split == "test" and np.isfinite(row.score) for row in rows])
        left_out = [Sample(name, None) for name, cell in listed.corrections if not cell]
        tests = tests[_find_by_path(rows, replace(listed, samples=left_out))[tests] < 0]
        part = listed.with_splits(test=places[tests][places[tests] >= 0])
        data, model = ClassIndex(part, self.model.classes).dataset("test"), self.model
        (meter,) = score_dataset(
            model.to(workspace.device),
            "earlier test",
            data,
            part,
            workspace,
            lambda each: [MetricAccumulator(each, predictions_only=True)],
        )
        scores = np.full(len(listed.samples) + 1, np.inf)  # the last is for a sample that is gone
        scores[meter.data.ids] = meter.column("score")[:, 0]
        best = np.zeros(len(scores), np.int64)
        classes = meter.column("predicted")[:, 0].astype(int)
        best[meter.data.ids] = name_checksums(model.classes)[classes]
        saved = np.array([rows[row].score for row in tests.tolist()])
        is_lost = abs(scores[places[tests]] - saved) > _ROUNDING * abs(saved).max(initial=0)
        is_lost |= best[places[tests]] != name_checksums(row.predicted for row in rows)[tests]
        if is_lost.any():
            raise FvsvmError(
                f"{self.name} has no {UPDATE_FILE}, so it knows its test samples only by their "
                f"places, and {counted(is_lost.sum(), 'has', 'have')} moved, changed or gone, as "
                f"{rows[tests[is_lost][0]].path}: put them back for one update, or retrain."
            )


class _Row(NamedTuple):
    """A line of ``predictions.csv``."""

    path: str
    split: str
    label: str
    predicted: str
    score: float  # NaN for an unreadable sample


def _read_predictions(file: Path) -> list[_Row]:
    try:
        with file.open(encoding="utf-8-sig", newline="") as text:
            cells = ({k: unescape_cell(v) for k, v in row.items()} for row in csv.DictReader(text))
            return [
                _Row(c["path"], c["split"], c["label"], c["predicted"], float(c["score"] or "nan"))
                for c in cells
            ]
    except (OSError, KeyError, TypeError, ValueError, csv.Error) as error:
        raise FvsvmError(
            f"An update needs the splits in {file} as the run wrote it, and cannot read them "
            f"({error!r}): copy it again, or retrain."
        ) from error


def _find_by_path(rows: Sequence[_Row], manifest: Manifest) -> np.ndarray:
    """Return each row's sample, or -1, by the longest end of its path that is known today."""

    def slashed(path: str) -> str:  # also as a table has a name that is not valid text
        return path.encode(errors="backslashreplace").decode().replace("\\", "/")

    known = {slashed(sample.name): row for row, sample in enumerate(manifest.samples)}
    known |= {slashed(sample.path): row for row, sample in enumerate(manifest.samples)}

    def place_of(path: str) -> int:
        ends = (path[start.end() :] for start in re.finditer("^|/", path))
        return next((known[end] for end in ends if end in known), -1)

    return np.array([place_of(slashed(row.path)) for row in rows], int)


def _table_of(
    rows: Sequence[_Row], places: np.ndarray, manifest: Manifest, now: SampleTable
) -> SampleTable:
    """Return the table of the rows, which borrow their checksums from today's table ``now``."""
    splits = split_numbers(np.array(["train" if r.split == "cv" else r.split for r in rows]))
    parts = [row.label.split("; ") if manifest.multilabel else [row.label] for row in rows]
    labels = np.array([name_checksums(filter(None, each)).sum() for each in parts], np.int64)
    positives = (manifest.label_matrix > 0).astype(np.int64) @ name_checksums(manifest.classes)
    is_held_out = np.array([row.split != "train" and bool(row.predicted) for row in rows])
    return SampleTable(
        names=np.where(places >= 0, now.names[places], name_checksums(row.path for row in rows)),
        contents=np.where(places >= 0, now.contents[places], 0),
        # The file lacks the labels that are marked as ignored.
        labels=np.where(labels == positives[places], now.labels[places], labels),
        groups=np.zeros_like(splits),
        predicted=name_checksums(row.predicted for row in rows) * is_held_out,
        splits=splits,
        present=np.ones_like(splits),
        fingerprints=no_fingerprints(len(splits)),
    )
