"""Hash each sample's contents, so that it is known wherever it is kept and whatever it is called.

The cache keeps the hashes under each file's stat, so that a file is read only once.
"""

import hashlib
import os
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fvsvm.data.images.boxes import Crop
from fvsvm.data.images.loading import LazyImage, UnreadableImageError
from fvsvm.data.manifest import Sample
from fvsvm.runtime import distributed
from fvsvm.runtime.logging import progress_bar
from fvsvm.runtime.threads import parallel_map
from fvsvm.store.cache import Cache
from fvsvm.store.index import KEY_BYTES, find, keys_of_digests, read_int_table, write_int_table
from fvsvm.store.reader import block_slices

KINDS = "", "files", "arrays"  # of what was summed. The first is for an unreadable sample
# The checksums of an unreadable file and of an empty one, which is no copy of another.
NO_CONTENTS = 0, int.from_bytes(hashlib.sha256().digest()[:8], signed=True)
_TASK = 256  # files for one thread
_QUIET = 50  # so many tasks need no progress bar
_SMALL = 1 << 24  # bytes, of a file that is read at once
# Some file systems keep times to two seconds, so a newer file could change and keep its stamp.
_SETTLED_SECONDS = 2
# Every release's entries are read, so other columns or other values need another name.
_TABLE = "version-2.table"
_NAME, _VALUES = slice(0, 2), slice(2, None)
_PIECE = 1 << 18  # files that are read between two savings
# From the numbers of some samples to their values, and to whether each may be kept.
Read = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]


class ContentKeys(NamedTuple):
    """A 128-bit content hash, or key, for each of N samples.

    A key's first half is the checksum that models record, or 0 for an unreadable sample.
    """

    keys: np.ndarray  # (N, 2)
    kinds: np.ndarray  # (N,): places in KINDS

    @property
    def checksums(self) -> np.ndarray:
        return self.keys[:, 0]

    @property
    def kind(self) -> str:
        """What was hashed, as in ``files``. Several kinds are joined by ``+``."""
        return "+".join(sorted(KINDS[each] for each in np.unique(self.kinds) if each))


class _Summed(NamedTuple):
    key: bytes
    kind: str
    is_settled: bool = True


def read_keys(samples: Sequence[Sample]) -> tuple[ContentKeys, np.ndarray]:
    """Return the samples' keys, and whether each file (N,) is old enough to trust its stat."""
    return _read(samples, _keyed)


def read_checksums(samples: Sequence[Sample]) -> ContentKeys:
    """Return a 64-bit content hash for each sample, as the first half of its key."""
    return _read(samples, _summed)[0]


def stat_hashes(samples: Sequence[Sample]) -> np.ndarray:
    """Return a hash (N, 2) of each file's stat. Its inode tells two folders that swapped names."""
    stamps = keys_of_digests(sample.stamp() for sample in samples)
    stamps[:, 1] ^= np.array([sample.inode for sample in samples], np.uint64).view(np.int64)
    return stamps


def has_changed(sample: Sample, key: np.ndarray) -> bool:
    """Return whether a sample's file now has other contents than those of its ``key``."""
    image = sample.image
    whole = image.whole if isinstance(image, Crop) else sample
    now = Sample("", source := whole.image)
    if isinstance(source, LazyImage):
        is_untouched = source.is_unchanged()
    else:
        is_untouched = not isinstance(source, Path) or (
            now.stamp() == whole.stamp() and now.inode == whole.inode
        )
    if is_untouched:
        return False
    again = Sample("", Crop(now, image.box)) if isinstance(image, Crop) else now
    return bool((keys_of_digests([_keyed(again).key]) != key).any())


def _read(
    samples: Sequence[Sample], read: Callable[[Sample], _Summed]
) -> tuple[ContentKeys, np.ndarray]:
    cuts = block_slices(len(samples), _TASK)
    tasks = parallel_map(lambda cut: [*map(read, samples[cut])], cuts)
    counted = progress_bar("Checksums", "blocks", tasks, len(cuts)) if len(cuts) > _QUIET else tasks
    found = [each for task in counted for each in task]
    kinds = np.array([KINDS.index(each.kind) for each in found], np.int64)
    keyed = ContentKeys(keys_of_digests(each.key for each in found), kinds)
    return keyed, np.array([each.is_settled for each in found], bool)


def _keyed(sample: Sample) -> _Summed:
    found = _summed(sample)
    if found.kind != "files":  # an array's stamp has its shape too
        return found._replace(key=found.key[:8] + sample.stamp())
    if isinstance(image := sample.image, Crop):  # whose checksum has its box only to six digits
        exact = hashlib.sha256(found.key + ascii(tuple(image.box)).encode())
        return found._replace(key=found.key[:8] + exact.digest())
    return found


def _summed(sample: Sample) -> _Summed:
    with suppress(OSError, UnreadableImageError):
        image = sample.image
        contents = image.contents() if isinstance(image, LazyImage) else image
        if isinstance(contents, np.ndarray):
            return _Summed(hashlib.sha256(contents.tobytes()).digest(), "arrays")
        if isinstance(contents, bytes | bytearray | memoryview):
            return _Summed(hashlib.sha256(contents).digest(), "files")
        if isinstance(contents, Path) and contents.is_file():  # a pipe would never end
            return _of_file(contents)
    return _Summed(bytes(KEY_BYTES), "", is_settled=False)


def _of_file(path: Path) -> _Summed:
    with path.open("rb", buffering=0) as file:
        stat = os.fstat(file.fileno())
        is_settled = abs(time.time() - stat.st_ctime) > _SETTLED_SECONDS
        is_small = stat.st_size < _SMALL
        summed = hashlib.sha256(file.read()) if is_small else hashlib.file_digest(file, "sha256")
    return _Summed(summed.digest(), "files", is_settled)


class CachedTable:
    """A table in the cache, with so many ``columns`` of int64 for each sample.

    The last column is 0 for an unreadable sample.

    Each entry of this ``kind`` has the samples that were new to a job. Ranks share the reading.
    """

    def __init__(self, cache: Cache | None, kind: str, columns: int) -> None:
        self._cache, self._kind = cache, kind
        self._known = np.empty((0, _NAME.stop + columns), np.int64)

    def lookup(self, names: np.ndarray, read: Read) -> np.ndarray:
        """Return the values of the samples with these ``names`` (N, 2), and read the unknown."""
        places = find(names, self._known[:, _NAME])
        (new,) = distributed.broadcast((places < 0).nonzero())
        if len(new):
            table = distributed.run_on_rank_zero(lambda: self._recalled(names[new]))
            table[:, _NAME] = names[new]  # which may differ between machines
            (unread,) = (table[:, -1] == 0).nonzero()
            for start in range(0, len(unread), _PIECE):
                rows = unread[start : start + _PIECE]
                table[rows] = self._read(names, new[rows], read)
            places[new] = len(self._known) + np.arange(len(new))
            self._known = np.concatenate([self._known, table])
        return self._known[places, _VALUES]

    def _recalled(self, names: np.ndarray) -> np.ndarray:
        """Return the rows of these names from the cache, with zeros for those that it lacks."""
        table = np.zeros((len(names), self._known.shape[1]), np.int64)
        for entry in self._cache.entries(self._kind) if self._cache else ():
            (wanted,) = (table[:, -1] == 0).nonzero()
            if not len(wanted):
                break
            known = read_int_table(entry / _TABLE, table.shape[1])
            places = find(names[wanted], known[:, _NAME])
            if self._cache and (places >= 0).any():
                self._cache.note(entry)
                table[wanted[places >= 0]] = known[places[places >= 0]]
        return table

    def _read(self, names: np.ndarray, numbers: np.ndarray, read: Read) -> np.ndarray:
        with distributed.failing_together():
            values, may_keep = read(numbers[distributed.shard(len(numbers))])
        found = np.concatenate(distributed.all_gather(np.c_[values, may_keep]))
        table = np.c_[names[numbers], found[:, :-1]]
        distributed.run_on_rank_zero(lambda: self._save(table[found[:, -2:].all(1)]))
        return table

    def _save(self, table: np.ndarray) -> None:
        if self._cache and len(table):
            name = self._cache.name_of(hashlib.sha256(table.tobytes()).hexdigest())
            with self._cache.holding(self._kind, name):
                write_int_table(self._cache.folder / self._kind / name / _TABLE, table)


class SampleKeys(CachedTable):
    """The samples' content hashes, cached under their files' stats."""

    def __init__(self, cache: Cache | None) -> None:
        super().__init__(cache, "checksums", 3)

    def of(self, samples: Sequence[Sample]) -> ContentKeys:
        def read(numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            keyed, is_settled = read_keys([samples[number] for number in numbers.tolist()])
            return np.c_[*keyed], is_settled

        table = self.lookup(stat_hashes(samples), read)
        return ContentKeys(table[:, :2], table[:, 2])
