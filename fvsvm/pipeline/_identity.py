"""The checksums by which a model knows its samples and their groups again."""

import hashlib
from typing import Any

import numpy as np
import torch

from fvsvm._compute import parallel_map
from fvsvm.data._manifest import Manifest
from fvsvm.model._trained_on import TrainedOn
from fvsvm.pipeline._contents import read_checksums
from fvsvm.pipeline._datasets import vectors_of
from fvsvm.pipeline._workspace import Workspace
from fvsvm.store._reader import cuts_of
from fvsvm.store._vector_set import VectorSet

VECTORS = "vectors"
_TASK_VALUES = 1 << 20  # of vectors, for one thread


def record_of(manifest: Manifest, rows: np.ndarray, workspace: Workspace) -> TrainedOn:
    return TrainedOn.of(*checksums(manifest, rows, workspace), group_checksums(manifest, rows))


def checksums(
    manifest: Manifest, rows: np.ndarray, workspace: Workspace | None = None
) -> tuple[str, np.ndarray]:
    """What was summed, and 64 bits (N,) for each sample. One that cannot be read gets 0.

    A ``workspace`` with a cache spares a second reading.
    """
    if workspace and not workspace.cache:
        workspace = None
    if not manifest.matrices:
        keyed = (workspace.keys if workspace else read_checksums)(manifest.take(rows))
        return keyed.kind, keyed.checksums
    if workspace is None:
        return VECTORS, vector_checksums(vectors_of(manifest).take(rows))

    def of_all(_: object) -> torch.Tensor:
        return torch.from_numpy(vector_checksums(vectors_of(manifest)))

    names = ["checksums", manifest.matrices.fingerprint()]
    return VECTORS, workspace.fetch_alone("results", names, of_all).numpy()[rows]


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


def _number(summed: Any) -> int:
    return int.from_bytes(summed.digest()[:8], signed=True)
