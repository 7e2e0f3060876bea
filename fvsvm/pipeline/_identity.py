"""Know a sample again by its contents, wherever it is kept and whatever it is called."""

import hashlib
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch

from fvsvm._compute import parallel_map
from fvsvm._progress import progress
from fvsvm.data._images import LazyImage, UnreadableImageError
from fvsvm.data._manifest import Manifest, Sample
from fvsvm.model._trained_on import TrainedOn
from fvsvm.pipeline._datasets import vectors_of
from fvsvm.pipeline._workspace import Workspace
from fvsvm.store._reader import cuts_of
from fvsvm.store._vector_set import VectorSet

VECTORS = "vectors"
_TASK, _TASK_VALUES = 64, 1 << 20  # files, or values of vectors, for one thread
_QUIET = 200  # so many tasks need no progress bar


def record_of(manifest: Manifest, rows: np.ndarray, workspace: Workspace) -> TrainedOn:
    """Of these samples. The ranks share them out, and the cache spares a second reading."""

    def make(_: object = None) -> dict[str, Any]:
        parts = workspace.shared_out(len(rows), lambda own: checksums(manifest, rows[own]))
        sums = np.concatenate([each for _, each in parts])
        return {"kind": _joined({kind for kind, _ in parts}), "sums": torch.from_numpy(sums)}

    if workspace.cache is None:
        found = make()
    else:
        files = manifest.matrices and [manifest.matrices.fingerprint(), rows.tolist()]
        names = ["checksums", files or workspace.fingerprint(manifest.take(rows))]
        found = workspace.fetch("results", names, make)
    return TrainedOn.of(found["kind"], found["sums"].numpy(), group_checksums(manifest, rows))


def checksums(manifest: Manifest, rows: np.ndarray) -> tuple[str, np.ndarray]:
    """What was summed, and 64 bits (N,) for each sample. One that cannot be read gets 0."""
    if manifest.matrices:
        return VECTORS, vector_checksums(vectors_of(manifest).take(rows))
    cuts = cuts_of(len(rows), _TASK)
    tasks = parallel_map(lambda cut: [*map(_of_sample, manifest.take(rows[cut]))], cuts)
    counted = progress("Checksums", "blocks", tasks, len(cuts)) if len(cuts) > _QUIET else tasks
    found = [pair for task in counted for pair in task]
    return _joined({kind for kind, _ in found}), np.array([each for _, each in found], np.int64)


def vector_checksums(vectors: VectorSet) -> np.ndarray:
    """In single precision, so that they do not depend on the type of a file."""
    rows = np.arange(len(vectors))

    def some(cut: slice) -> list[int]:
        block = vectors.read(rows[cut]).numpy().astype(np.float32, copy=False)
        return [_number(hashlib.sha256(row)) for row in block]

    cuts = cuts_of(len(rows), max(_TASK_VALUES // vectors.dimension, 1))
    tasks = parallel_map(some, cuts) if len(cuts) > 1 else map(some, cuts)
    return np.array([each for task in tasks for each in task], np.int64)


def group_checksums(manifest: Manifest, rows: np.ndarray) -> np.ndarray:
    """Of the names (N,) of these samples' groups, or none if the source gave no groups."""
    if manifest.groups is None or not manifest.group_names:
        return np.empty(0, np.int64)
    sums = [_number(hashlib.sha256(ascii(name).encode())) for name in manifest.group_names]
    return np.array(sums, np.int64)[manifest.groups[rows]]


def _of_sample(sample: Sample) -> tuple[str, int]:
    with suppress(OSError, UnreadableImageError):
        image = sample.image
        contents = image.contents() if isinstance(image, LazyImage) else image
        if isinstance(contents, np.ndarray):
            return "arrays", _number(hashlib.sha256(contents.tobytes()))
        if isinstance(contents, bytes | bytearray | memoryview):
            return "files", _number(hashlib.sha256(contents))
        if isinstance(contents, Path) and contents.is_file():  # a pipe would never end
            with contents.open("rb") as file:
                return "files", _number(hashlib.file_digest(file, "sha256"))
    return "", 0


def _joined(kinds: set[str]) -> str:
    return "+".join(sorted({each for kind in kinds for each in kind.split("+") if each}))


def _number(summed: Any) -> int:
    return int.from_bytes(summed.digest()[:8], signed=True)
