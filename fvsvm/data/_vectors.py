"""Ready-made vectors, such as embeddings."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fvsvm._errors import FvsvmError
from fvsvm._labels import some
from fvsvm._limits import MAX_SAMPLES, require_within
from fvsvm._progress import log
from fvsvm.data._array_entries import (
    VECTOR_WORDS,
    Entry,
    Samples,
    by_split,
    matrices_among,
    paths_among,
    read_entries,
    splits_among,
)
from fvsvm.data._array_files import READERS
from fvsvm.data._array_shards import require_complete
from fvsvm.data._array_source import ArraySource
from fvsvm.data._grouping import with_groups
from fvsvm.data._manifest import Manifest, Matrices, Sample
from fvsvm.data._matrices import require_matrix, require_single_precision


@dataclass
class Vectors(ArraySource):
    def read(self) -> Manifest:
        entries = read_entries(self.root, "data.root")
        self.require_groups_by_split(entries)
        arrays: list[np.ndarray] = []
        files: list[Path] = []
        labels, samples, splits, groups = [], [], [], []
        for split, found in by_split(entries).items():
            entry = _find_vectors(found, self.root)
            matrices = _checked(entry, arrays[0].shape[1] if arrays else None)
            require_single_precision(matrices.arrays[0], entry.title)
            arrays += matrices.arrays
            files += matrices.files
            rows = Samples(entry, [shard.rows for shard in entry.shards])
            beside = [each for each in found if each is not entry]
            labels.append(self.labels_of(split, beside, rows))
            groups += self.groups_of(split, beside, rows)
            numbered = (f"{split}/{n}".lstrip("/") for n in range(rows.total))
            samples += [Sample(name, None) for name in paths_among(found, rows) or numbered]
            splits += splits_among(found, rows) or [split] * rows.total
        classes, marks, several = self.marks_of(labels, entries)
        matrices = Matrices(arrays, files)
        manifest = Manifest(samples, classes, marks, np.array(splits, "U5"), several, matrices)
        return with_groups(manifest, groups)


def read_vectors(path: str, dimension: int) -> Matrices:
    """The one matrix of a file or folder, with no need of labels."""
    return _checked(_find_vectors(read_entries(path, "input"), path), dimension)


def _find_vectors(entries: list[Entry], root: str) -> Entry:
    found = matrices_among(entries, VECTOR_WORDS) or [e for e in entries if not e.is_text][:1]
    if len(found) != 1:
        problem = f"several matrices ({some([e.title for e in found])})" if found else "no vectors"
        raise FvsvmError(
            f"{root} holds {problem}: give a file ({', '.join(READERS)}) with one matrix or a "
            "folder with its numbered shards, or name the one to use `vectors`."
        )
    return found[0]


def _checked(entry: Entry, dimension: int | None) -> Matrices:
    require_complete(entry.shards)
    rows, arrays = sum(shard.rows for shard in entry.shards), []
    require_within(rows, MAX_SAMPLES, entry.title, "rows", "use a part of them")
    for shard in entry.shards:
        for number, array in enumerate(shard.arrays):
            title = f"item {number} of {shard.title}" if len(shard.arrays) > 1 else shard.title
            require_matrix(array, title, dimension)
            dimension = array.shape[1]
            arrays += [array] if len(array) else []
    if not rows:
        raise FvsvmError(f"{entry.title} has no rows: give a matrix with one for each sample.")
    if len(entry.shards) > 1:
        log.info(f"{entry.title} are {len(entry.shards):,} shards of one matrix")
    return Matrices(arrays, [shard.file for shard in entry.shards])
