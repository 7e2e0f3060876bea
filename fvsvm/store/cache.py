"""The cache: a folder of results, each named by a hash of all that it was made from.

An entry is the folder ``<kind>/<name>``. A job records each entry that it uses by a receipt, which
is the empty file ``jobs/<job>/<kind>-<name>``.
"""

import os
import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from fvsvm.runtime.errors import is_positive, require
from fvsvm.runtime.files import CHECKSUM_BYTES, TEMPORARY_PREFIX, digest, remove_leftovers
from fvsvm.runtime.logging import format_bytes, log

# Raise this with any change to an entry's layout, or to the numbers that its inputs give.
_VERSION = 10
KINDS = ("checksums", "sketches", "vocabularies", "quantizers", "vectors", "results", "checkpoints")
_NAME = "[0-9a-f]" * len(digest(""))  # an entry's name, as a glob and as a regular expression
_RECEIPT = re.compile(rf"({'|'.join(KINDS)})-{_NAME}")
_CACHE_FILE = re.compile(rf"\d{{10}}-\d{{10}}\.bin|{_NAME}\.index|version-\d+\.table")
_ZIP_END, _ZIP_END_BYTES = b"PK\5\6", 22  # the last record of a file that torch saves
# `cache_limit=auto` is a quarter of the disk space that other files leave, up to 100 GB.
_AUTO_DIVISOR, _AUTO_BYTES = 4, 100e9


class Cache:
    """One ``job``'s view of the cache. ``limit`` is its size in gigabytes, or ``auto``.

    A job is live while it holds the entry for its checkpoints, and a live job's entries are never
    dropped.
    """

    def __init__(self, folder: Path, job: str | None = None, limit: object = "auto") -> None:
        valid = limit in ("auto", 0, float("inf")) or is_positive(limit)
        require(valid, "cache_limit", limit, "auto, inf, or a number of gigabytes")
        self.folder, self._limit, self.is_anonymous = folder, limit, job is None
        self.job = job or uuid.uuid4().hex
        self._receipts = folder / "jobs" / self.job
        self._used: set[Path] = set()

    @staticmethod
    def name_of(inputs: object) -> str:
        """Return the name of the entry that is made from these ``inputs``."""
        return digest([_VERSION, inputs])

    @contextmanager
    def holding(self, kind: str, name: str) -> Iterator[None]:
        """Create and lock an entry's folder. Another job that wants it waits meanwhile."""
        entry = self.folder / kind / name
        entry.parent.mkdir(parents=True, exist_ok=True)
        lock = _lock_of(entry)
        try:
            held = lock.acquire(timeout=1)
        except Timeout:
            log.info(f"Waiting for another run, which is at work on the same {kind}")
            held = lock.acquire()
        with held:
            entry.mkdir(exist_ok=True)
            remove_leftovers(entry)
            self.note(entry)
            yield

    def note(self, entry: Path) -> None:
        """Record that this job uses an entry now."""
        self._used.add(entry)
        self._receipts.mkdir(parents=True, exist_ok=True)
        (self._receipts / _receipt_of(entry)).touch()
        with suppress(OSError):  # it may be another user's, or just have been dropped
            os.utime(entry)

    def discard(self, entry: Path) -> None:
        """Remove an entry that this job holds."""
        _remove(entry)
        (self._receipts / _receipt_of(entry)).unlink(missing_ok=True)

    def job_bytes(self) -> int:
        """Return the size of those of the job's entries that already exist."""
        return sum(map(size_of, self._noted(self._receipts)))

    def entries(self, kind: str) -> list[Path]:
        """Return the folders that a job has noted, or that hold the cache's files.

        Other programs name their folders by 32 hex digits too.
        """
        noted = {each.name for each in self.folder.glob(f"jobs/*/{kind}-*")}
        folders = (each for each in (self.folder / kind).glob(_NAME) if not each.is_symlink())
        return sorted(f for f in folders if _receipt_of(f) in noted or any(_cache_files(f)))

    def limit(self, size: int) -> float:
        """Return the limit in bytes, given the cache's present ``size``."""
        if isinstance(self._limit, int | float):
            return 1e9 * self._limit
        return min((shutil.disk_usage(self.folder).free + size) / _AUTO_DIVISOR, _AUTO_BYTES)

    def clear(self) -> int:
        """Remove every entry that no live job uses, and nothing else. Return how many stay."""
        for entry in self._every_entry():
            self._drop(entry)
        self._tidy_receipts()
        return len(self._every_entry())

    def trim(self, *, is_finished: bool = True) -> None:
        """Drop the entries that were least recently used, down to the limit.

        This job's own go last, and only for a limit that was given, once the job ``is_finished``.
        """
        sizes = {entry: size_of(entry) for entry in self._every_entry()}
        excess = (total := sum(sizes.values())) and total - self.limit(total)
        order = sorted(sizes.keys() - self._used, key=_last_use)
        if is_finished and self._limit != "auto":
            order += sorted(sizes.keys() & self._used, key=sizes.__getitem__, reverse=True)
        dropped: list[Path] = []
        for entry in order:
            if excess > 0 and self._drop(entry):
                excess -= sizes[entry]
                dropped.append(entry)
        if dropped:
            own = ", with some of this run's" * bool(self._used.intersection(dropped))
            freed = format_bytes(sum(sizes[entry] for entry in dropped))
            log.info(
                f"Entries dropped for cache_limit={self._limit}: {len(dropped):,} ({freed}){own}"
            )
            self._tidy_receipts()
        if self.is_anonymous:
            self._forget(self._receipts)

    def _every_entry(self) -> list[Path]:
        return [entry for kind in KINDS for entry in self.entries(kind)]

    def _drop(self, entry: Path) -> bool:
        """Remove an entry and return True, unless a live job uses it or it is another user's."""
        with suppress(Timeout, OSError), _lock_of(entry).acquire(timeout=0):
            receipts = list(self.folder.glob(f"jobs/*/{_receipt_of(entry)}"))
            if not any(self._is_live(each.parent, entry) for each in receipts):
                _remove(entry)
                for receipt in receipts if entry.exists() else ():  # it holds foreign files
                    receipt.unlink()
                return True
        return False

    def _is_live(self, receipts: Path, held: Path) -> bool:
        """Return True if the job of these ``receipts`` is live. The caller has locked ``held``."""
        for entry in self._noted(receipts, "checkpoints"):
            try:
                if entry != held and entry.exists():
                    _lock_of(entry).acquire(timeout=0).lock.release()
            except Timeout:
                return True
        return False

    def _tidy_receipts(self) -> None:
        """Remove the receipts of the jobs that have no entry left."""
        for receipts in self.folder.glob(f"jobs/{_NAME}"):
            noted = self._noted(receipts)
            if noted and not any(entry.exists() for entry in noted):
                self._forget(receipts)

    def _forget(self, receipts: Path) -> None:
        with suppress(OSError):  # it is gone, or holds other files too
            for entry in self._noted(receipts):
                (receipts / _receipt_of(entry)).unlink()
            receipts.rmdir()

    def _noted(self, receipts: Path, kind: str = "") -> list[Path]:
        """Return the entries that a job's ``receipts`` name."""
        names = (each.name for each in receipts.glob(f"{kind}*"))
        return [self.folder.joinpath(*n.split("-")) for n in names if _RECEIPT.fullmatch(n)]


def size_of(entry: Path) -> int:
    """Return the bytes of the cache's own files in a folder."""
    total = 0
    with suppress(FileNotFoundError):  # another job may be at work in it
        for file in _cache_files(entry):
            total += file.stat().st_size
    return total


def remove_cache_files(folder: Path) -> None:
    """Remove the cache's own files below a folder, and the folders that are then empty."""
    for file in _cache_files(folder):
        file.unlink(missing_ok=True)
    for parent, _, _ in os.walk(folder, topdown=False):
        with suppress(OSError):
            Path(parent).rmdir()


def _lock_of(entry: Path) -> FileLock:
    return FileLock(entry.with_suffix(".lock"))


def _receipt_of(entry: Path) -> str:
    return f"{entry.parent.name}-{entry.name}"


def _last_use(entry: Path) -> float:
    try:
        return entry.stat().st_mtime
    except FileNotFoundError:  # another job has dropped it
        return 0


def _cache_files(folder: Path) -> Iterator[Path]:
    """Yield the files below a folder that the cache wrote, under this release or an earlier one."""
    for parent, _, names in os.walk(folder):
        for path in (Path(parent, name) for name in names):
            with suppress(OSError):  # another job may be at work in it
                if not path.is_symlink() and _is_cache_file(path):
                    yield path


def _is_cache_file(path: Path) -> bool:
    """Return True if the cache wrote this file.

    A checkpoint has a common name, and is known by the checksum that follows torch's bytes.
    """
    if path.parent.name.startswith(TEMPORARY_PREFIX) or _CACHE_FILE.fullmatch(path.name):
        return True
    if path.suffix != ".pt" or not path.is_file():
        return False
    with path.open("rb") as file:
        file.seek(-_ZIP_END_BYTES - CHECKSUM_BYTES, os.SEEK_END)
        return file.read(len(_ZIP_END)) == _ZIP_END


def _remove(entry: Path) -> None:
    remove_cache_files(entry)
    with suppress(OSError):  # Windows keeps a file that is open
        entry.with_suffix(".lock").unlink()
