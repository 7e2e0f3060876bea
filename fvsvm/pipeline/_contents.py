"""Name a sample by its contents, wherever it is kept and whatever it is called."""

import hashlib
import os
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fvsvm._compute import parallel_map
from fvsvm._progress import progress
from fvsvm.data._boxes import Crop
from fvsvm.data._images import LazyImage, UnreadableImageError
from fvsvm.data._manifest import Sample
from fvsvm.store._keys import KEY_BYTES, as_keys
from fvsvm.store._reader import cuts_of

KINDS = "", "files", "arrays"  # of what was summed. The first is for an unreadable sample
# The checksums of an unreadable file and of an empty one, which is no copy of another.
NO_CONTENTS = 0, int.from_bytes(hashlib.sha256().digest()[:8], signed=True)
_TASK = 256  # files for one thread
_QUIET = 50  # so many tasks need no progress bar
_SMALL = 1 << 24  # bytes, of a file that is read at once
# Some file systems keep times to two seconds, so a newer file could change and keep its stamp.
_SETTLED_SECONDS = 2


class Keyed(NamedTuple):
    """A key's first half is the checksum that models record, or 0 for an unreadable sample."""

    keys: np.ndarray  # (N, 2)
    kinds: np.ndarray  # (N,): places in KINDS

    @property
    def checksums(self) -> np.ndarray:
        return self.keys[:, 0]

    @property
    def kind(self) -> str:
        """Several are joined by ``+``."""
        return "+".join(sorted(KINDS[each] for each in np.unique(self.kinds) if each))


class _Summed(NamedTuple):
    key: bytes
    kind: str
    is_settled: bool = True


def read_keys(samples: Sequence[Sample]) -> tuple[Keyed, np.ndarray]:
    """Also whether each one's stamp (N,) will stand for these contents from now on."""
    return _read(samples, _keyed)


def read_checksums(samples: Sequence[Sample]) -> Keyed:
    """Sooner, where only the first half of each key matters."""
    return _read(samples, _summed)[0]


def stamps_of(samples: Sequence[Sample]) -> np.ndarray:
    """With each file's inode, since two folders that swap names leave all else as it was."""
    stamps = as_keys(sample.stamp() for sample in samples)
    stamps[:, 1] ^= np.array([sample.inode for sample in samples], np.uint64).view(np.int64)
    return stamps


def has_changed(sample: Sample, key: np.ndarray) -> bool:
    """Whether its file now has other contents than those of its ``key``."""
    image = sample.image
    whole = image.whole if isinstance(image, Crop) else sample
    now = Sample("", source := whole.image)
    if isinstance(source, LazyImage):
        is_untouched = source.is_as_listed()
    else:
        is_untouched = not isinstance(source, Path) or (
            now.stamp() == whole.stamp() and now.inode == whole.inode
        )
    if is_untouched:
        return False
    again = Sample("", Crop(now, image.box)) if isinstance(image, Crop) else now
    return bool((as_keys([_keyed(again).key]) != key).any())


def _read(samples: Sequence[Sample], read: Callable[[Sample], _Summed]) -> tuple[Keyed, np.ndarray]:
    cuts = cuts_of(len(samples), _TASK)
    tasks = parallel_map(lambda cut: [*map(read, samples[cut])], cuts)
    counted = progress("Checksums", "blocks", tasks, len(cuts)) if len(cuts) > _QUIET else tasks
    found = [each for task in counted for each in task]
    kinds = np.array([KINDS.index(each.kind) for each in found], np.int64)
    keyed = Keyed(as_keys(each.key for each in found), kinds)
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
