"""Replace only files that fvsvm wrote and nobody has edited, as their checksums show.

A run's config lists those of its files. A table, a heat map or an export stands alone, and has its
checksum as the fraction of a second in its modification time. That needs no second file, no change
of format and no extended attributes, which Python has only on Linux.
"""

import hashlib
import itertools
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from fvsvm._errors import FvsvmError
from fvsvm._files import replacing
from fvsvm._progress import log

_SECOND, _TICK = 10**9, 100  # in nanoseconds. Windows keeps no finer times


def file_checksum(path: Path) -> str | None:
    """Return a hash of a file's contents, or None for a link, a folder or nothing."""
    if path.is_symlink() or not path.is_file():
        return None
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def back_up(path: Path) -> None:
    """Rename a file that may hold somebody's work to ``<name>.bak``, or the next free name."""
    names = (Path(f"{path}{f'.{n}' * (n > 1)}.bak") for n in itertools.count(1))
    backup = path.rename(next(name for name in names if not os.path.lexists(name)))
    log.warning(f"{path} may have been edited, and is kept as {backup.name}")


def require_replaceable(path: Path, key: str, *, overwrite: bool) -> None:
    """Refuse a ``path``, given by the setting ``key``, at which ``writing_output`` would fail."""
    if path.exists() and not path.is_file():
        raise FvsvmError(f"{path} is not a file: choose another {key}.")
    if not overwrite and _is_foreign(path):
        raise FvsvmError(
            f"{path} exists, and may hold somebody's work: choose another {key}, or add "
            "overwrite=true to rename it to a .bak file."
        )


@contextmanager
def writing_output(
    path: Path, key: str, *, overwrite: bool, durable: bool = True
) -> Iterator[Path]:
    """Yield a temporary path that replaces an unedited earlier output, as ``replacing`` does.

    Any other file there is refused, or with ``overwrite`` backed up.
    """
    with replacing(path, durable=durable) as temporary:
        yield temporary
        now = time.time_ns()
        with suppress(OSError):  # then the file will count as edited
            os.utime(temporary, ns=(now, now - (now - _fraction(temporary)) % _SECOND))
        require_replaceable(path, key, overwrite=overwrite)
        if overwrite and _is_foreign(path):
            back_up(path)


def _is_foreign(path: Path) -> bool:
    """Return True unless the path is free, an empty file, or as ``writing_output`` left it."""
    if not path.is_file() or path.is_symlink():
        return os.path.lexists(path)
    stat = path.stat()
    return stat.st_size > 0 and stat.st_mtime_ns % _SECOND != _fraction(path)


def _fraction(path: Path) -> int:
    return int(file_checksum(path) or "0", 16) * _TICK % _SECOND
