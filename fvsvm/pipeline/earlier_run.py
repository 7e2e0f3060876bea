"""MERGED: A finished run, as an update finds it. docs/formats.md describes ``update.safetensors``.

The sample table of a run that saved none, from its ``predictions.csv``.

That knows a sample by its path. The model's score tells whether a test sample is still the one at
its path, and finds it if it has moved.
"""

import csv
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from fvsvm.data.images.fingerprints import no_fingerprints
from fvsvm.data.labels import Label
from fvsvm.data.manifest import Manifest, Sample, fingerprint
from fvsvm.evaluation.metrics import MetricAccumulator
from fvsvm.features.encoder import with_prefix
from fvsvm.model.io import FILE_NAME, read_tensors, write_tensors
from fvsvm.model.model import Model, load, trained_on
from fvsvm.pipeline.datasets import ClassIndex
from fvsvm.pipeline.identity import TEST, SampleTable, name_checksums, split_numbers
from fvsvm.pipeline.result import Result
from fvsvm.pipeline.scoring import score_samples
from fvsvm.pipeline.workspace import Workspace
from fvsvm.runtime.errors import FvsvmError
from fvsvm.runtime.files import as_written
from fvsvm.runtime.formats import FORMAT_VERSION, STATE, run_id_of, training_metrics
from fvsvm.store.codecs.base import Codec
from fvsvm.store.compression import CompressionSettings
from fvsvm.store.index import find
from fvsvm.store.known_gram import KnownGram
from fvsvm.training.fit import Linear

_LEAST, _MOST = 1e-5, 1e-3  # rounding of a score, as parts of the largest
_SPREAD = 100  # times the median rounding, which hardly any passes


class _Row(NamedTuple):
    path: str
    split: str
    label: str
    predicted: str
    score: float  # NaN for an unreadable sample


def table_from_predictions(
    file: Path, model: Model, manifest: Manifest, now: SampleTable, workspace: Workspace
) -> SampleTable:
    """``now`` is the table of the ``manifest``, and lends the checksums."""
    rows = _read(file)
    splits = split_numbers(np.array(["train" if r.split == "cv" else r.split for r in rows]))
    places, record = _by_path(rows, manifest), trained_on(model)
    names = _names(rows, places, manifest)
    may_have_trained = (
        np.isin(now.contents, record.samples) if record else np.ones(len(now.names), bool)
    )
    _follow_tests(places, rows, model, manifest, workspace)
    _follow_file_names(places, rows, manifest, may_have_trained)
    is_found = places >= 0
    contents = np.where(
        is_found & ((splits == TEST) | may_have_trained[places]), now.contents[places], 0
    )
    parts = [row.label.split("; ") if manifest.multilabel else [row.label] for row in rows]
    labels = np.array([name_checksums(filter(None, each)).sum() for each in parts], np.int64)
    positives = (manifest.label_matrix > 0).astype(np.int64) @ name_checksums(manifest.classes)
    is_held_out = np.array([row.split != "train" and bool(row.predicted) for row in rows])
    table = SampleTable(
        names=np.where(is_found, now.names[places], names),
        contents=contents,
        labels=np.where(
            labels == positives[places], now.labels[places], labels
        ),  # with ignore marks
        groups=np.zeros_like(splits),
        predicted=name_checksums(row.predicted for row in rows) * is_held_out,
        splits=splits,
        present=np.ones_like(splits),
        fingerprints=no_fingerprints(len(splits)),
    )
    if not record:
        return table
    # Wherever these are now, they must not be tested on.
    moved = np.setdiff1d(record.samples, contents)
    empty = SampleTable(*(0 * column[np.zeros_like(moved)] for column in table))
    return table.concat(empty._replace(contents=moved))


def _read(file: Path) -> list[_Row]:
    try:
        with file.open(encoding="utf-8-sig", newline="") as text:
            cells = ({k: as_written(v) for k, v in row.items()} for row in csv.DictReader(text))
            rows = [
                _Row(c["path"], c["split"], c["label"], c["predicted"], float(c["score"] or "nan"))
                for c in cells
            ]
    except (OSError, KeyError, TypeError, ValueError, csv.Error) as error:
        raise FvsvmError(
            f"An update needs the splits in {file} as the run wrote it, and cannot read them "
            f"({error!r}): copy it again, or retrain."
        ) from error
    return rows


def _by_path(rows: Sequence[_Row], manifest: Manifest) -> np.ndarray:
    """Each one's sample, or -1: by the longest end of its path that is a path or a name now."""
    known = {_slashed(sample.name): row for row, sample in enumerate(manifest.samples)}
    known |= {_slashed(sample.path): row for row, sample in enumerate(manifest.samples)}

    def place_of(path: str) -> int:
        ends = (path[start.end() :] for start in re.finditer("^|/", path))
        return next((known[end] for end in ends if end in known), -1)

    return np.array([place_of(_slashed(row.path)) for row in rows], int)


def _names(rows: Sequence[_Row], places: np.ndarray, manifest: Manifest) -> np.ndarray:
    """Their paths below the old root, which those that were found give away."""
    roots = Counter(
        row.path.removesuffix(manifest.samples[place].name)
        for row, place in zip(rows, places.tolist(), strict=True)
        if place >= 0
    )
    root = max(roots, key=roots.__getitem__, default="")
    return name_checksums(row.path.removeprefix(root) for row in rows)


def _follow_tests(
    places: np.ndarray, rows: Sequence[_Row], model: Model, manifest: Manifest, workspace: Workspace
) -> None:
    """Look for the test samples that are not at their paths. One that is nowhere was edited."""
    tests = np.flatnonzero([row.split == "test" and np.isfinite(row.score) for row in rows])
    guesses = name_checksums(row.predicted for row in rows)
    scores = np.array([row.score for row in rows])

    def scored(title: str, samples: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The best class (N + 1,) and its score, for these samples. The others have none."""
        part = manifest.with_splits(test=samples[samples >= 0])
        data = ClassIndex(part, model.classes).dataset("test")
        (card,) = score_samples(
            model, title, data, part, workspace, lambda d: [MetricAccumulator(d, guesses_only=True)]
        )
        best, values = np.zeros(len(part.samples) + 1, int), np.full(len(part.samples) + 1, np.inf)
        best[card.data.ids] = name_checksums(model.classes)[
            card.column("predicted")[:, 0].astype(int)
        ]
        values[card.data.ids] = card.column("score")[:, 0]
        return best, values

    best, values = scored("old test", own := places[tests])
    gaps = np.where(best[own] == guesses[tests], abs(values[own] - scores[tests]), np.inf)
    # Scores may lie close together, so the tolerance follows the rounding that is seen.
    size = abs(scores[tests]).max(initial=0)
    tolerance = np.clip(_SPREAD * np.median(np.r_[gaps, 0]), _LEAST * size, _MOST * size)
    if (is_there := gaps <= tolerance).all():
        return
    # If one has another's place, any may have moved.
    settled = own[is_there] if (own[~is_there] >= 0).any() else places
    best, values = scored("moved", np.setdiff1d(np.arange(len(manifest.samples)), settled))
    found = {}
    for row in tests[~is_there].tolist():
        gaps = np.where(best == guesses[row], abs(values - scores[row]), np.inf)
        if gaps[place := gaps.argmin()] <= tolerance:
            found[row], values[place] = place, np.inf
    if manifest.matrices and (places[list(found)] >= 0).any():
        raise FvsvmError(
            "The rows have moved, and a run of an earlier release knows most of them only by their "
            "numbers: keep them in place and add new ones at the end, or train a new model."
        )
    places[np.isin(places, list(found.values()))] = -1
    places[list(found)] = list(found.values())


def _follow_file_names(
    places: np.ndarray, rows: Sequence[_Row], manifest: Manifest, may_have_trained: np.ndarray
) -> None:
    """A training photo gets another label by a move to another folder. A unique name can tell."""
    lost = {row: _file_name(rows[row].path) for row in np.flatnonzero(places < 0).tolist()}
    unclaimed = np.setdiff1d(np.flatnonzero(may_have_trained), places).tolist()
    names = [_file_name(manifest.samples[row].path) for row in unclaimed]
    counts, found = Counter([*lost.values(), *names]), dict(zip(names, unclaimed, strict=True))
    for row, name in lost.items():
        if name in found and counts[name] == 2 and rows[row].split != "test":
            places[row] = found[name]


def _slashed(path: str) -> str:
    """Also as a table has a name that is not valid text."""
    return path.encode(errors="backslashreplace").decode().replace("\\", "/")


def _file_name(path: str) -> str:
    return _slashed(path).rpartition("/")[2]


@dataclass
class State:
    """What an update needs beside the model. Making one takes all the ranks."""

    header: dict[str, Any]
    tensors: dict[str, Tensor]

    @classmethod
    def of(cls, result: Result, samples: SampleTable, *, run: str, job: str) -> "State":
        """``run`` is the run's name, and ``job`` that under which the cache notes its entries."""
        samples = samples.with_guesses(result.held_out())
        tensors = {f"samples.{name}": each for name, each in samples.tensors().items()}
        for number, (channel, fitted) in enumerate(zip(result.channels, result.fits, strict=True)):
            _, codec = channel.splits.train.vectors.parts[0]
            own = {f"quantizer.{name}": each for name, each in codec.state_dict().items()}
            # Fusion scales the weights in the model, and calibration shifts the bias.
            own |= {"norm": _norm(fitted.weight), "bias": fitted.bias - fitted.shift}
            if fitted.tuned and channel.splits.refit is not None:
                own["tuned.weight"], own["tuned.bias"] = fitted.tuned.plain()
            tensors |= {f"channels.{number}.{name}": each for name, each in own.items()}
        return cls({"format_version": FORMAT_VERSION, "run": run, "job": job}, tensors)

    def save(self, path: Path) -> None:
        write_tensors(path, self.header, self.tensors)


def keep_grams(result: Result, run: str, workspace: Workspace) -> None:
    """In the cache, for an update of the run of this name."""
    for number, fitted in enumerate(result.fits):
        if fitted.gram:
            _kept_gram(run, number, workspace, fitted.gram)


def _kept_gram(
    run: str | None, channel: int, workspace: Workspace, make: Callable[[], Sequence[Tensor]]
) -> list[Tensor]:
    return workspace.fetch_alone("results", ["gram", run, channel], lambda _: list(make()))


class EarlierRun:
    """Building one refuses a folder that cannot be updated. Those of old releases have no state."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.metrics = folder, training_metrics(folder)
        self.model, self._state = load(folder / FILE_NAME), None
        if (folder / STATE).exists():
            state = State(*read_tensors(folder / STATE, "copy it again, or delete it"))
            if state.header["run"] == run_id_of(folder):  # or an old release has replaced its run
                self._state = state

    def is_at(self, path: Path) -> bool:
        return path.exists() and path.samefile(self.folder)

    def fingerprint(self) -> str:
        return fingerprint([Sample("", self.folder / FILE_NAME)])

    @property
    def preset(self) -> str | None:
        """The one that ``features=auto`` chose."""
        compared, update = self.metrics.get("features"), self.metrics.get("update", {})
        return compared["chosen"] if compared else update.get("preset")

    @property
    def job(self) -> str | None:
        return self._state.header["job"] if self._state else None

    def samples(self) -> SampleTable | None:
        if self._state is None:
            return None
        return SampleTable.restore(with_prefix(self._state.tensors, "samples."))

    def selected(self) -> list[dict[str, Any]]:
        """The settings that training chose, for each channel."""
        channels = self.metrics.get("channels") or [self.metrics]
        return [{"precondition": "none"} | each["selected"] for each in channels]  # as in release 1

    def codecs(self, kind: CompressionSettings) -> list[Codec | None]:
        """Each channel's quantizer, if it has one and that was saved."""
        saved = (with_prefix(self._of(n), "quantizer.") for n in range(len(self.model.channels)))
        return [kind.restore(tensors) if tensors else None for tensors in saved]

    def gram(self, number: int, workspace: Workspace) -> KnownGram | None:
        kept = _kept_gram(run_id_of(self.folder), number, workspace, tuple)
        return KnownGram(*kept) if kept else None

    def weights(
        self, number: int, classes: Sequence[Label], *, refits: bool
    ) -> tuple[Linear | None, Linear | None]:
        """One channel's, as SGD left them after and before the refit, with rows for ``classes``.

        Without a state, fusion's scale and the shift of the bias cannot be undone.
        """
        weight, own = self.model.channels[number].weight.cpu(), self._of(number)
        if not (own and (norm := _norm(weight))):
            return None, None
        rows = find(name_checksums(classes), name_checksums(self.model.classes))
        final = _rows_of((weight * (own["norm"] / norm).item(), own["bias"]), rows)
        if "tuned.weight" in own:
            return final, _rows_of((own["tuned.weight"], own["tuned.bias"]), rows)
        has_seen_val = refits and "folds" not in self.metrics and self.metrics["samples"]["val"]
        return final, None if has_seen_val else final

    def _of(self, channel: int) -> Mapping[str, Tensor]:
        return with_prefix(self._state.tensors, f"channels.{channel}.") if self._state else {}


def _norm(weight: Tensor) -> Tensor:
    """Row by row, and on the CPU, so that equal weights give the same number on any device."""
    return torch.tensor(
        np.linalg.norm(np.linalg.norm(weight.numpy(force=True), axis=1).astype(float))
    )


def _rows_of(linear: Linear, rows: np.ndarray) -> Linear:
    """A new class, at -1, starts as the mean of the old ones: no better than any, and no worse."""
    weight, bias = (torch.cat([each, each.mean(0, keepdim=True)])[rows] for each in linear)
    return weight, bias
