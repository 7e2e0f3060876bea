"""Keys of 128 bits, which name samples, as arrays (N, 2) of int64, and checksums of 64."""

import hashlib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from fvsvm._checksums import CHECKSUM_BYTES, is_intact, with_checksum
from fvsvm._compute import parallel_map
from fvsvm.store._reader import cuts_of
from fvsvm.store._vector_set import VectorSet

KEY_BYTES = 16
_TASK_VALUES = 1 << 20  # of vectors, for one thread


def as_keys(digests: Iterable[bytes]) -> np.ndarray:
    """From the first bytes of each."""
    joined = b"".join(each[:KEY_BYTES] for each in digests)
    return np.frombuffer(joined, ">i8").astype(np.int64).reshape(-1, 2)


def checksum_of(buffer: Any) -> int:
    return int.from_bytes(hashlib.sha256(buffer).digest()[:8], signed=True)


def vector_checksums(vectors: VectorSet) -> np.ndarray:
    """In single precision, so that they do not depend on the type of a file."""
    rows = np.arange(len(vectors))

    def some(cut: slice) -> list[int]:
        block = vectors.read(rows[cut]).numpy().astype(np.float32, copy=False)
        return [checksum_of(row) for row in block]

    cuts = cuts_of(len(rows), max(_TASK_VALUES // vectors.dimension, 1))
    tasks = parallel_map(some, cuts) if len(cuts) > 1 else map(some, cuts)
    return np.array([each for task in tasks for each in task], np.int64)


def find(wanted: np.ndarray, known: np.ndarray) -> np.ndarray:
    """The first place (N,) of each among the ``known``, or -1. Both are keys, or plain numbers."""
    if not len(known):
        return np.full(len(wanted), -1)
    wanted, known = (each[:, None] if each.ndim == 1 else each for each in (wanted, known))
    distinct, firsts = np.unique(known.sum(1), return_index=True)
    places = firsts[np.searchsorted(distinct, wanted.sum(1)).clip(max=len(firsts) - 1)]
    return np.where((known[places] == wanted).all(1), places, -1)


def write_table(path: Path, table: np.ndarray) -> None:
    with with_checksum(path) as file:
        file.write(table.astype("<i8").tobytes())


def read_table(path: Path, columns: int) -> np.ndarray:
    """It has no rows if the file is damaged or gone."""
    with suppress(OSError):
        if is_intact(path):
            return np.frombuffer(path.read_bytes()[:-CHECKSUM_BYTES], "<i8").reshape(-1, columns)
    return np.empty((0, columns), np.int64)
