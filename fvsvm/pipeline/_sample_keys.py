"""The keys of samples, kept by their files' stamps so that a file is read for its key only once."""

import hashlib
from collections.abc import Sequence

import numpy as np

from fvsvm import _ranks
from fvsvm.data._manifest import Sample
from fvsvm.pipeline._contents import Keyed, read_keys, stamps_of
from fvsvm.store._cache import Cache
from fvsvm.store._keys import find, read_table, write_table

_TABLE = "version-1.table"  # every entry is read, whatever release made it
_STAMP, _KEY, _KIND, _COLUMNS = slice(0, 2), slice(2, 4), 4, 5
_PIECE = 1 << 18  # files that are read between two savings


class SampleKeys:
    """Each entry of the ``cache`` has a table of files that were new to a job. Ranks share them."""

    def __init__(self, cache: Cache | None) -> None:
        self._cache, self._known = cache, np.empty((0, _COLUMNS), np.int64)

    def of(self, samples: Sequence[Sample]) -> Keyed:
        stamps = stamps_of(samples)
        places = find(stamps, self._known[:, _STAMP])
        (new,) = _ranks.agree((places < 0).nonzero())
        if len(new):
            table = _ranks.leader_does(lambda: self._recalled(stamps[new]))
            table[:, _STAMP] = stamps[new]  # which differ between machines
            (unread,) = (table[:, _KIND] == 0).nonzero()
            for start in range(0, len(unread), _PIECE):
                rows = unread[start : start + _PIECE]
                some = [samples[number] for number in new[rows].tolist()]
                table[rows] = self._read(some, stamps[new[rows]])
            places[new] = len(self._known) + np.arange(len(new))
            self._known = np.concatenate([self._known, table])
        table = self._known[places]
        return Keyed(table[:, _KEY], table[:, _KIND])

    def _recalled(self, stamps: np.ndarray) -> np.ndarray:
        """With zeros for those that the cache lacks."""
        table = np.zeros((len(stamps), _COLUMNS), np.int64)
        for entry in self._cache.entries("checksums") if self._cache else ():
            (wanted,) = (table[:, _KIND] == 0).nonzero()
            if not len(wanted):
                break
            known = read_table(entry / _TABLE, _COLUMNS)
            places = find(stamps[wanted], known[:, _STAMP])
            if self._cache and (places >= 0).any():
                self._cache.note(entry)
                table[wanted[places >= 0]] = known[places[places >= 0]]
        return table

    def _read(self, samples: Sequence[Sample], stamps: np.ndarray) -> np.ndarray:
        with _ranks.together():
            keyed, is_settled = read_keys(samples[_ranks.share(len(samples))])
        found = np.concatenate(_ranks.gather(np.c_[keyed.keys, keyed.kinds, is_settled]))
        table = np.c_[stamps, found[:, :-1]]
        _ranks.leader_does(lambda: self._save(table[found[:, -1] > 0]))
        return table

    def _save(self, table: np.ndarray) -> None:
        if self._cache and len(table):
            name = self._cache.name_of(hashlib.sha256(table.tobytes()).hexdigest())
            with self._cache.holding("checksums", name):
                write_table(self._cache.folder / "checksums" / name / _TABLE, table)
