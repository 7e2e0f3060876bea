"""Which sample each row of an entry came from, so that another set of samples can use it."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import BinaryIO

import numpy as np

from fvsvm._checksums import is_intact
from fvsvm.store._cache import Cache
from fvsvm.store._keys import find, read_table, write_table
from fvsvm.store._shards import Layout, Stored, rows_in

# More would hold too many files open. The rows of the others are copied, and so come together.
_LENDERS = 4

Rows = Iterator[np.ndarray | str]  # each item's row, or why it has none


class RowIndex:
    """The ``keys`` of some items. Entries of vectors with the same ``recipe`` lend them rows."""

    def __init__(self, cache: Cache, recipe: object, keys: np.ndarray, layout: Layout) -> None:
        self._cache, self._keys, self._layout = cache, keys, layout
        self._folder, self._name = cache.folder / "vectors", f"{cache.name_of(recipe)}.index"

    def save(self, entry: Path) -> None:
        """Once it has all of their rows."""
        if len(self._keys) and not is_intact(entry / self._name):
            write_table(entry / self._name, self._keys)

    def borrowable(self, own: str) -> list[Stored]:
        """Rows to read where they lie, each for one item, in entries that are mostly wanted.

        There are none if the items have a whole entry of their ``own``.
        """
        if (self._folder / own / self._name).exists():
            return []
        offers = []
        for index in self._indexes():
            known = read_table(index, 2)
            (rows,) = ((places := find(known, self._keys)) >= 0).nonzero()
            if 2 * len(rows) >= len(known) > 0:
                offers.append((index.parent, places[rows], rows))
        found, is_missing = [], np.ones(len(self._keys), bool)
        for entry, places, rows in sorted(offers, key=lambda each: -len(each[1]))[:_LENDERS]:
            places, firsts = np.unique(places, return_index=True)
            places, rows = places[is_missing[places]], rows[firsts][is_missing[places]]
            if not len(places):
                continue
            with self._cache.holding("vectors", entry.name):  # which keeps it while the job lives
                for stored in rows_in(entry, rows):
                    found.append(stored._replace(places=places[stored.places]))
                    is_missing[found[-1].places] = False
        return found

    def copying(self, numbers: np.ndarray, make: Callable[[np.ndarray], Rows]) -> Rows:
        """The rows of these items. ``make`` gets the numbers of those that no entry has."""
        size = self._layout.width * np.dtype(self._layout.dtype).itemsize
        with ExitStack() as opened:  # an open file outlasts the clearing of the cache
            files: list[BinaryIO] = []
            owners, rows = np.full((2, len(numbers)), -1)
            for index in self._indexes():
                (wanted,) = (owners < 0).nonzero()
                theirs = find(self._keys[numbers[wanted]], read_table(index, 2))
                for stored in rows_in(index.parent, theirs):
                    with suppress(OSError):
                        files.append(opened.enter_context(stored.path.open("rb")))
                        found = wanted[stored.places]
                        owners[found], rows[found] = len(files) - 1, stored.rows
            new = make(numbers[owners < 0]) if (owners < 0).any() else iter(())
            for owner, row in zip(owners.tolist(), rows.tolist(), strict=True):
                if owner < 0:
                    yield next(new)
                else:
                    files[owner].seek(row * size)
                    yield np.frombuffer(files[owner].read(size), self._layout.dtype)
            next(new, None)  # lets a progress bar end

    def _indexes(self) -> list[Path]:
        return sorted(self._folder.glob(f"*/{self._name}"))
