"""The checksums by which a model knows its samples and their groups again."""

from collections.abc import Iterable

import numpy as np
import torch

from fvsvm.data._manifest import Manifest
from fvsvm.model._trained_on import NO_FINGERPRINTS, TrainedOn
from fvsvm.pipeline._contents import read_checksums
from fvsvm.pipeline._datasets import vectors_of
from fvsvm.pipeline._workspace import Workspace
from fvsvm.store._keys import checksum_of, vector_checksums

VECTORS = "vectors"


def record_of(manifest: Manifest, rows: np.ndarray, workspace: Workspace) -> TrainedOn:
    prints = NO_FINGERPRINTS if manifest.fingerprints is None else manifest.fingerprints[rows]
    groups = group_checksums(manifest, rows)
    return TrainedOn.of(*checksums(manifest, rows, workspace), groups, prints)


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


def group_checksums(manifest: Manifest, rows: np.ndarray) -> np.ndarray:
    """Of the names (N,) of these samples' groups, or none if the source gave no groups."""
    if manifest.groups is None or not manifest.group_names:
        return np.empty(0, np.int64)
    return name_checksums(manifest.group_names)[manifest.groups[rows]]


def name_checksums(names: Iterable[object]) -> np.ndarray:
    """Of their text."""
    return np.array([checksum_of(ascii(str(n)).encode()) for n in names], np.int64)
