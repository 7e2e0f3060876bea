"""A folder of results, each named by all that it was made from."""

import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from fvsvm._files import digest, remove_leftovers
from fvsvm._progress import log

# Raise this with any change to an entry's layout, or to the numbers that its inputs give.
_VERSION = 5
KINDS = ("vocabularies", "quantizers", "vectors", "results", "checkpoints")
_NAME = "[0-9a-f]" * len(digest(""))


class Cache:
    """With a ``job``, it notes which entries that job uses."""

    def __init__(self, folder: Path, job: str | None = None) -> None:
        self.folder, self._receipts = folder, job and folder / "jobs" / job

    @staticmethod
    def name_of(inputs: object) -> str:
        return digest([_VERSION, inputs])

    @contextmanager
    def holding(self, kind: str, name: str) -> Iterator[None]:
        """Make an entry's folder, which another job must wait for meanwhile."""
        entry = self.folder / kind / name
        entry.parent.mkdir(parents=True, exist_ok=True)
        lock = FileLock(entry.with_suffix(".lock"))
        try:
            held = lock.acquire(timeout=1)
        except Timeout:
            log.info(f"Waiting for another run, which is at work on the same {kind}")
            held = lock.acquire()
        with held:
            entry.mkdir(exist_ok=True)
            remove_leftovers(entry)
            if self._receipts:
                self._receipts.mkdir(parents=True, exist_ok=True)
                (self._receipts / f"{kind}-{name}").touch()
            yield

    def discard(self, entry: Path) -> None:
        """Remove an entry that this job holds."""
        _remove(entry)
        if self._receipts:
            (self._receipts / f"{entry.parent.name}-{entry.name}").unlink(missing_ok=True)

    def job_bytes(self) -> int:
        """The size of the job's entries that are there already."""
        return sum(map(size_of, self._noted(self._receipts))) if self._receipts else 0

    def entries(self, kind: str) -> list[Path]:
        return sorted((self.folder / kind).glob(_NAME))

    def clear(self) -> int:
        """Remove every entry that no live job uses, and nothing else. Count those that stay.

        A live job is one that holds an entry for its checkpoints.
        """
        self._remove_unlocked(self.entries("checkpoints"))
        live, needed = set(self.entries("checkpoints")), set()
        for receipts in self.entries("jobs"):
            if live.intersection(noted := self._noted(receipts)):
                needed.update(noted)
            else:
                shutil.rmtree(receipts)
        self._remove_unlocked(e for kind in KINDS for e in self.entries(kind) if e not in needed)
        return sum(len(self.entries(kind)) for kind in KINDS)

    def _noted(self, receipts: Path) -> list[Path]:
        return [self.folder.joinpath(*each.name.split("-")) for each in receipts.glob("*")]

    @staticmethod
    def _remove_unlocked(entries: Iterable[Path]) -> None:
        for entry in entries:
            with suppress(Timeout), FileLock(entry.with_suffix(".lock"), timeout=0):
                _remove(entry)


def size_of(entry: Path) -> int:
    total = 0
    with suppress(FileNotFoundError):  # another job may be at work in it
        for file in entry.rglob("*"):
            total += file.stat().st_size if file.is_file() else 0
    return total


def _remove(entry: Path) -> None:
    shutil.rmtree(entry)
    with suppress(OSError):  # Windows keeps a file that is open
        entry.with_suffix(".lock").unlink()
