"""The keys and sketches of samples, kept in the cache so that a file is read for each only once."""

import hashlib
from collections.abc import Callable, Sequence

import numpy as np

from fvsvm import _ranks
from fvsvm.data._manifest import Sample
from fvsvm.pipeline._contents import Keyed, read_keys, stamps_of
from fvsvm.store._cache import Cache
from fvsvm.store._keys import find, read_table, write_table

_TABLE = "version-1.table"  # every release's entries are read, so other columns need another name
_NAME, _VALUES = slice(0, 2), slice(2, None)
_PIECE = 1 << 18  # files that are read between two savings

# From the numbers of some samples to their values, and to whether each may be kept.
Read = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]


class CachedTable:
    """So many ``columns`` of int64 for each sample, the last of which is 0 if it is unreadable.

    Each entry of this ``kind`` has the samples that were new to a job. Ranks share the reading.
    """

    def __init__(self, cache: Cache | None, kind: str, columns: int) -> None:
        self._cache, self._kind = cache, kind
        self._known = np.empty((0, _NAME.stop + columns), np.int64)

    def lookup(self, names: np.ndarray, read: Read) -> np.ndarray:
        """Return the values of the samples with these ``names`` (N, 2), and read the unknown."""
        places = find(names, self._known[:, _NAME])
        (new,) = _ranks.agree((places < 0).nonzero())
        if len(new):
            table = _ranks.leader_does(lambda: self._recalled(names[new]))
            table[:, _NAME] = names[new]  # which may differ between machines
            (unread,) = (table[:, -1] == 0).nonzero()
            for start in range(0, len(unread), _PIECE):
                rows = unread[start : start + _PIECE]
                table[rows] = self._read(names, new[rows], read)
            places[new] = len(self._known) + np.arange(len(new))
            self._known = np.concatenate([self._known, table])
        return self._known[places, _VALUES]

    def _recalled(self, names: np.ndarray) -> np.ndarray:
        """With zeros for those that the cache lacks."""
        table = np.zeros((len(names), self._known.shape[1]), np.int64)
        for entry in self._cache.entries(self._kind) if self._cache else ():
            (wanted,) = (table[:, -1] == 0).nonzero()
            if not len(wanted):
                break
            known = read_table(entry / _TABLE, table.shape[1])
            places = find(names[wanted], known[:, _NAME])
            if self._cache and (places >= 0).any():
                self._cache.note(entry)
                table[wanted[places >= 0]] = known[places[places >= 0]]
        return table

    def _read(self, names: np.ndarray, numbers: np.ndarray, read: Read) -> np.ndarray:
        with _ranks.together():
            values, may_keep = read(numbers[_ranks.share(len(numbers))])
        found = np.concatenate(_ranks.gather(np.c_[values, may_keep]))
        table = np.c_[names[numbers], found[:, :-1]]
        _ranks.leader_does(lambda: self._save(table[found[:, -2:].all(1)]))
        return table

    def _save(self, table: np.ndarray) -> None:
        if self._cache and len(table):
            name = self._cache.name_of(hashlib.sha256(table.tobytes()).hexdigest())
            with self._cache.holding(self._kind, name):
                write_table(self._cache.folder / self._kind / name / _TABLE, table)


class SampleKeys(CachedTable):
    """The checksums of the samples' contents, by their files' stamps."""

    def __init__(self, cache: Cache | None) -> None:
        super().__init__(cache, "checksums", 3)

    def of(self, samples: Sequence[Sample]) -> Keyed:
        def read(numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            keyed, is_settled = read_keys([samples[number] for number in numbers.tolist()])
            return np.c_[*keyed], is_settled

        table = self.lookup(stamps_of(samples), read)
        return Keyed(table[:, :2], table[:, 2])
