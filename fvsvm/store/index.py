"""Find the cached vectors of samples that an earlier set had too, to save encoding them.

A sample is known by a key of 128 bits. Keys are arrays (N, 2) of int64, and checksums (N,).
"""

import hashlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from fvsvm.runtime.files import CHECKSUM_BYTES, is_intact, writing_with_crc
from fvsvm.runtime.threads import parallel_map
from fvsvm.store.cache import Cache
from fvsvm.store.reader import block_slices
from fvsvm.store.shards import Layout, Stored, rows_in
from fvsvm.store.vectors import VectorSet

KEY_BYTES = 16
_TASK_VALUES = 1 << 20  # of vectors, for one thread
# Entries whose rows are read in place. More would hold too many files open, so the others' rows
# are copied, which also brings them together.
_MOST_SOURCES = 4


class RowIndex:
    """The ``keys`` of a set's items, by which their rows are found in other entries of the cache.

    Only entries whose vectors were made by the same ``recipe`` are searched.
    """

    def __init__(self, cache: Cache, recipe: object, keys: np.ndarray, layout: Layout) -> None:
        self._cache, self._keys, self._layout = cache, keys, layout
        self._folder, self._name = cache.folder / "vectors", f"{cache.name_of(recipe)}.index"

    def save(self, entry: Path) -> None:
        """Write the keys into an ``entry`` that has all their rows, for later sets to find."""
        if len(self._keys) and not is_intact(entry / self._name):
            write_int_table(entry / self._name, self._keys)

    def reusable_rows(self, own: str) -> list[Stored]:
        """Return the rows that can be read in place in other entries, each for one item.

        An entry counts only if at least half of its rows are wanted. None does if the items already
        have a whole entry under the name ``own``.
        """
        if (self._folder / own / self._name).exists():
            return []
        offers = []
        for index in self._indexes():
            known = read_int_table(index, 2)
            (rows,) = ((places := find(known, self._keys)) >= 0).nonzero()
            if 2 * len(rows) >= len(known) > 0:
                offers.append((index.parent, places[rows], rows))
        found, is_missing = [], np.ones(len(self._keys), bool)
        for entry, places, rows in sorted(offers, key=lambda each: -len(each[1]))[:_MOST_SOURCES]:
            places, firsts = np.unique(places, return_index=True)
            places, rows = places[is_missing[places]], rows[firsts][is_missing[places]]
            if not len(places):
                continue
            with self._cache.holding("vectors", entry.name):  # which keeps it while the job lives
                for stored in rows_in(entry, rows):
                    found.append(stored._replace(places=places[stored.places]))
                    is_missing[found[-1].places] = False
        return found

    def copies(
        self, numbers: np.ndarray, opened: ExitStack
    ) -> tuple[np.ndarray, Iterator[np.ndarray]]:
        """Return a mask of the items whose rows any entry has, and an iterator over those rows.

        The files stay ``opened``, and so outlast the clearing of the cache.
        """
        size = self._layout.width * np.dtype(self._layout.dtype).itemsize
        files: list[BinaryIO] = []
        owners, rows = np.full((2, len(numbers)), -1)
        for index in self._indexes():
            (wanted,) = (owners < 0).nonzero()
            theirs = find(self._keys[numbers[wanted]], read_int_table(index, 2))
            for stored in rows_in(index.parent, theirs):
                with suppress(OSError):
                    files.append(opened.enter_context(stored.path.open("rb")))
                    found = wanted[stored.places]
                    owners[found], rows[found] = len(files) - 1, stored.rows

        def read(owner: int, row: int) -> np.ndarray:
            files[owner].seek(row * size)
            return np.frombuffer(files[owner].read(size), self._layout.dtype)

        is_known = owners >= 0
        return is_known, map(read, owners[is_known].tolist(), rows[is_known].tolist())

    def _indexes(self) -> list[Path]:
        return sorted(self._folder.glob(f"*/{self._name}"))


def keys_of_digests(digests: Iterable[bytes]) -> np.ndarray:
    """Return the keys (N, 2) that are the first bytes of these ``digests``."""
    joined = b"".join(each[:KEY_BYTES] for each in digests)
    return np.frombuffer(joined, ">i8").astype(np.int64).reshape(-1, 2)


def checksum_of(buffer: Any) -> int:
    """Return a signed 64-bit hash of some bytes."""
    return int.from_bytes(hashlib.sha256(buffer).digest()[:8], signed=True)


def vector_checksums(vectors: VectorSet) -> np.ndarray:
    """Return a checksum (N,) of each vector as float32, whatever the type of its file."""
    rows = np.arange(len(vectors))

    def some(cut: slice) -> list[int]:
        block = vectors.read(rows[cut]).numpy().astype(np.float32, copy=False)
        return [checksum_of(row) for row in block]

    cuts = block_slices(len(rows), max(_TASK_VALUES // vectors.dimension, 1))
    tasks = parallel_map(some, cuts) if len(cuts) > 1 else map(some, cuts)
    return np.array([each for task in tasks for each in task], np.int64)


def find(wanted: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Return the first index (N,) in ``known`` of each ``wanted`` key or number, or -1."""
    if not len(known):
        return np.full(len(wanted), -1)
    wanted, known = (each[:, None] if each.ndim == 1 else each for each in (wanted, known))
    distinct, firsts = np.unique(known.sum(1), return_index=True)
    places = firsts[np.searchsorted(distinct, wanted.sum(1)).clip(max=len(firsts) - 1)]
    return np.where((known[places] == wanted).all(1), places, -1)


def write_int_table(path: Path, table: np.ndarray) -> None:
    """Write a table of int64, followed by its checksum."""
    with writing_with_crc(path) as file:
        file.write(table.astype("<i8").tobytes())


def read_int_table(path: Path, columns: int) -> np.ndarray:
    """Return what ``write_int_table`` wrote, or no rows if the file is damaged or gone."""
    with suppress(OSError):
        if is_intact(path):
            return np.frombuffer(path.read_bytes()[:-CHECKSUM_BYTES], "<i8").reshape(-1, columns)
    return np.empty((0, columns), np.int64)
