"""The sample table of a run that saved none, from its ``predictions.csv``.

That knows a sample by its path. The model's score tells whether a test sample is still the one at
its path, and finds it if it has moved.
"""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fvsvm._csv import as_written
from fvsvm._errors import FvsvmError
from fvsvm.data._fingerprints import no_fingerprints
from fvsvm.data._manifest import Manifest
from fvsvm.evaluation._metrics import Scorecard
from fvsvm.model._model import Model, trained_on
from fvsvm.pipeline._datasets import Numbering
from fvsvm.pipeline._identity import name_checksums
from fvsvm.pipeline._sample_table import TEST, SampleTable, split_numbers
from fvsvm.pipeline._scoring import score_samples
from fvsvm.pipeline._workspace import Workspace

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
        data = Numbering(part, model.classes).dataset("test")
        (card,) = score_samples(
            model, title, data, part, workspace, lambda d: [Scorecard(d, guesses_only=True)]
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
