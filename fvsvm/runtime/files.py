"""Writing files whole and never over somebody's work, with the paths and hashes that it takes.

``replacing`` is the one atomic write. ``writing_output`` adds the care for a user's edits, and
``writing_with_crc`` the CRC by which the cache finds damage. ``write_csv`` writes every table.
"""

import csv
import hashlib
import io
import itertools
import json
import os
import platform
import re
import shutil
import tempfile
import time
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO, TextIO

from fvsvm.runtime.errors import FvsvmError, require
from fvsvm.runtime.logging import log

_PACKAGE = Path(__file__).parents[1]  # a wheel has conf/ inside it, and a checkout beside it
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"

TEMPORARY_PREFIX = ".fvsvm-aside-"  # of a hidden folder that holds an unfinished file
CHECKSUM_BYTES = 4  # of the CRC-32 that ends a file of the cache
_READ_BYTES = 1 << 20
# A formula to a spreadsheet, also behind apostrophes, which would pass for the one that is added.
_FORMULA = re.compile(r"'*(?![+-]\d+(\.\d+)?\Z)(\s*[=+\-@]|[\t\r])")
_LOCK = ".fvsvm-writer"  # in a folder aside, and locked for as long as its writer lives
_UNLOCKED_SECONDS = 60  # for which an empty folder aside may still be about to get its lock
_SECOND, _TICK = 10**9, 100  # in nanoseconds. Windows keeps no finer times
_open_asides: set[str] = set()


def user_path(path: str | os.PathLike[str]) -> Path:
    """Return a path with ``~`` expanded. ``Path.expanduser`` raises on a folder called ``~old``."""
    require(isinstance(path, str | os.PathLike), "path", type(path).__name__, "a file name")
    return Path(os.path.expanduser(path))  # noqa: PTH111


def digest(value: object) -> str:
    """Return a stable hash, in 32 hex digits, of any value that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]


def nearest_folder(folder: Path) -> Path:
    """Return the folder if it exists, or else the first one above it that does."""
    return next(path for path in (folder, *folder.parents) if path.exists())


def require_writable(folder: Path, key: str) -> None:
    """Refuse, before any long work and without making it, a folder that cannot be written."""
    nearest = nearest_folder(folder)
    try:
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise FvsvmError(
            f"Cannot write in {nearest} ({error.strerror}): choose another {key}."
        ) from error


@contextmanager
def replacing(path: Path, *, durable: bool = True) -> Iterator[Path]:
    """Yield a temporary path that takes the place of ``path`` if the block succeeds.

    A ``durable`` file reaches the disk first, so that a power cut cannot leave half of it. Its
    folder is also rid of what killed writers left, which is too slow for many small files.
    """
    from filelock import FileLock

    path.parent.mkdir(parents=True, exist_ok=True)
    if durable:
        remove_abandoned(path.parent, path.name)
    aside = tempfile.mkdtemp(prefix=_own_prefix(), dir=path.parent)  # a library may add files
    temporary = Path(aside, path.name)
    _open_asides.add(aside)
    held = ExitStack()
    try:
        with suppress(OSError):  # where nothing can be locked, nothing is taken for abandoned
            held.enter_context(FileLock(Path(aside, _LOCK)))
        yield temporary
        if durable:
            with temporary.open("ab") as file:
                os.fsync(file)
        temporary.replace(path)
    except OSError as error:
        if error.errno and error.filename in (None, str(temporary)):
            error.filename = str(path)
        raise
    finally:
        held.close()
        shutil.rmtree(aside, ignore_errors=True)
        _open_asides.discard(aside)


def abandon_writing() -> None:
    """Remove the files that this process has begun, before it ends without unwinding."""
    for aside in list(_open_asides):
        shutil.rmtree(aside, ignore_errors=True)


def remove_abandoned(folder: Path, name: str | None = None) -> None:
    """Remove what killed processes had begun in a folder, where others may be writing now.

    A cluster's locks may not reach other machines, so of their files only the one ``name`` goes.
    """
    from filelock import FileLock

    for aside in list(folder.glob(f"{TEMPORARY_PREFIX}*")):
        with suppress(OSError):  # its writer lives or has just finished, or it is another user's
            begun = {each.name for each in aside.iterdir()} - {_LOCK}
            is_young = not begun and time.time() - aside.stat().st_mtime < _UNLOCKED_SECONDS
            if name in begun or (aside.name.startswith(_own_prefix()) and not is_young):
                with FileLock(aside / _LOCK, timeout=0):
                    pass
                shutil.rmtree(aside, ignore_errors=True)


def _own_prefix() -> str:
    """Return the start of the names of this machine's folders aside."""
    return f"{TEMPORARY_PREFIX}{digest(platform.node())[:8]}-"


def remove_leftovers(folder: Path) -> None:
    """Remove what a killed process had begun in a folder. The caller holds that folder's lock."""
    for aside in list(folder.glob(f"{TEMPORARY_PREFIX}*")):
        shutil.rmtree(aside, ignore_errors=True)


def checksum(contents: bytes | io.BufferedReader) -> str:
    """Return a short hash of some bytes, or of all that an open file holds."""
    file = io.BytesIO(contents) if isinstance(contents, bytes) else contents
    return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def file_checksum(path: Path) -> str | None:
    """Return the ``checksum`` of a file, or None for a link, a folder or nothing."""
    if path.is_symlink() or not path.is_file():
        return None
    with path.open("rb") as file:
        return checksum(file)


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

    Any other file there is refused, or with ``overwrite`` backed up. An output has its checksum as
    the fraction of a second in its modification time. That needs no second file, no change of
    format and no extended attributes, which Python has only on Linux.
    """
    with replacing(path, durable=durable) as temporary:
        yield temporary
        now = time.time_ns()
        with suppress(OSError):  # then the file will count as edited
            os.utime(temporary, ns=(now, now - (now - _checksum_as_time(temporary)) % _SECOND))
        require_replaceable(path, key, overwrite=overwrite)
        if overwrite and _is_foreign(path):
            back_up(path)


def _is_foreign(path: Path) -> bool:
    """Return True unless the path is free, an empty file, or as ``writing_output`` left it."""
    if not path.is_file() or path.is_symlink():
        return os.path.lexists(path)
    stat = path.stat()
    return stat.st_size > 0 and stat.st_mtime_ns % _SECOND != _checksum_as_time(path)


def _checksum_as_time(path: Path) -> int:
    """Return a file's checksum as the nanoseconds of a modification time."""
    return int(file_checksum(path) or "0", 16) * _TICK % _SECOND


class _SummingWriter(io.BufferedWriter):
    """A file that keeps a CRC as it is written. Reading it back would stall the encoders."""

    crc = 0

    def write(self, data: Any) -> int:
        self.crc = zlib.crc32(data, self.crc)
        return super().write(data)


@contextmanager
def writing_with_crc(path: Path) -> Iterator[BinaryIO]:
    """Yield a file to write from start to end, which then appears at ``path``, whole.

    It ends in a CRC-32 of its contents, its name and its folder's name, which ``is_intact`` checks.
    """
    with replacing(path, durable=False) as aside, _SummingWriter(io.FileIO(aside, "w")) as file:
        file.crc = _crc_of_name(path)
        yield file
        file.write(file.crc.to_bytes(CHECKSUM_BYTES))


def is_intact(path: Path) -> bool:
    """Return whether a file is there, and as ``writing_with_crc`` wrote it."""
    try:
        with path.open("rb") as file:
            size, crc = file.seek(0, os.SEEK_END) - CHECKSUM_BYTES, _crc_of_name(path)
            file.seek(0)
            for start in range(0, size, _READ_BYTES):
                crc = zlib.crc32(file.read(min(_READ_BYTES, size - start)), crc)
            return crc.to_bytes(CHECKSUM_BYTES) == file.read()
    except OSError:
        return False


def _crc_of_name(path: Path) -> int:
    return zlib.crc32(os.fsencode(f"{path.parent.name}/{path.name}"))


def open_csv(path: Path) -> TextIO:
    """Open a file for ``write_csv``. A name that is not valid text is written with escapes."""
    return path.open("w", encoding="utf-8", errors="backslashreplace", newline="")


def write_csv(file: TextIO, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write a table. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    writer = csv.writer(file)
    writer.writerow(header)
    for row in rows:
        writer.writerow(f"'{c}" if isinstance(c, str) and _FORMULA.match(c) else c for c in row)


def unescape_cell(cell: str) -> str:
    """Return the text that ``write_csv`` was given for a cell, without its added apostrophe."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell[1:]) else cell
