"""Which sample each row of an entry came from, so that another set of samples can copy it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import BinaryIO

import numpy as np

from fvsvm._checksums import CHECKSUM_BYTES, is_intact, with_checksum
from fvsvm.store._shards import Layout, rows_in

_STAMP = np.dtype("S16")

Rows = Iterator[np.ndarray | str]  # each item's row, or why it has none


class RowIndex:
    """The ``stamps`` of a folder's items. Folders beside it with the same ``recipe`` lend rows."""

    def __init__(self, folder: Path, recipe: str, stamps: Sequence[bytes]) -> None:
        self._path, self._stamps = folder / f"{recipe}.index", np.array(stamps, _STAMP)

    def save(self) -> None:
        if len(self._stamps) and not is_intact(self._path):
            with with_checksum(self._path) as file:
                file.write(self._stamps.tobytes())

    def reusing(
        self, numbers: np.ndarray, layout: Layout, make: Callable[[np.ndarray], Rows]
    ) -> Rows:
        """The rows of these items. ``make`` gets the numbers of those that no other folder has."""
        size = layout.width * np.dtype(layout.dtype).itemsize
        with ExitStack() as opened:  # an open file outlasts the clearing of the cache
            files: list[BinaryIO] = []
            owners, offsets = np.full((2, len(numbers)), -1)
            for index in sorted(self._path.parents[1].glob(f"*/{self._path.name}")):
                (wanted,) = (owners < 0).nonzero()
                places, theirs = _matches(self._stamps[numbers[wanted]], index)
                for stored in rows_in(index.parent, theirs, size):
                    with suppress(OSError):
                        files.append(opened.enter_context(stored.path.open("rb")))
                        found = wanted[places[stored.places]]
                        owners[found], offsets[found] = len(files) - 1, stored.offsets
            new = make(numbers[owners < 0]) if (owners < 0).any() else iter(())
            for owner, offset in zip(owners.tolist(), offsets.tolist(), strict=True):
                if owner < 0:
                    yield next(new)
                else:
                    files[owner].seek(offset)
                    yield np.frombuffer(files[owner].read(size), layout.dtype)
            next(new, None)  # lets a progress bar end


def _matches(stamps: np.ndarray, index: Path) -> tuple[np.ndarray, np.ndarray]:
    """The places of the ``stamps`` that an index has, and their numbers in it."""
    with suppress(OSError):
        if len(stamps) and is_intact(index):
            known = np.frombuffer(index.read_bytes()[:-CHECKSUM_BYTES], _STAMP)
            order = known.argsort()
            nearest = order[np.searchsorted(known, stamps, sorter=order).clip(max=len(known) - 1)]
            (places,) = (known[nearest] == stamps).nonzero()
            return places, nearest[places]
    return np.empty(0, int), np.empty(0, int)
