"""MERGED: Tables that a spreadsheet opens as text.

The cache's files. Each ends in a CRC-32 of its contents, its name and its folder's name.

Paths, writing files whole and never over somebody's work, and naming things by content.

Where the YAML files are.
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

from fvsvm.runtime.errors import FvsvmError
from fvsvm.runtime.logging import log

_PACKAGE = Path(__file__).parents[1]  # a wheel has conf/ inside it, and a checkout beside it
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"


ASIDE = ".fvsvm-aside-"
_LOCK = ".fvsvm-writer"  # in a folder aside, and locked for as long as its writer lives
_UNLOCKED_SECONDS = 60  # for which an empty folder aside may still be about to get its lock
_SECOND, _TICK = 10**9, 100  # in nanoseconds. Windows keeps no finer times
_in_work: set[str] = set()


def user_path(path: str | os.PathLike[str]) -> Path:
    """With ``~`` expanded. ``Path.expanduser`` raises on a folder that is called ``~old``."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def digest(value: object) -> str:
    """A stable name for any value that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]


def nearest_folder(folder: Path) -> Path:
    """The folder itself, or the first one above it that exists."""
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
    _in_work.add(aside)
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
        _in_work.discard(aside)


def abandon_writing() -> None:
    """Remove the files that this process has begun, before it ends without unwinding."""
    for aside in list(_in_work):
        shutil.rmtree(aside, ignore_errors=True)


def remove_abandoned(folder: Path, name: str | None = None) -> None:
    """Remove what killed processes had begun in a folder, where others may be writing now.

    A cluster's locks may not reach other machines, so of their files only the one ``name`` goes.
    """
    from filelock import FileLock

    for aside in list(folder.glob(f"{ASIDE}*")):
        with suppress(OSError):  # its writer lives or has just finished, or it is another user's
            begun = {each.name for each in aside.iterdir()} - {_LOCK}
            is_young = not begun and time.time() - aside.stat().st_mtime < _UNLOCKED_SECONDS
            if name in begun or (aside.name.startswith(_own_prefix()) and not is_young):
                with FileLock(aside / _LOCK, timeout=0):
                    pass
                shutil.rmtree(aside, ignore_errors=True)


def _own_prefix() -> str:
    return f"{ASIDE}{digest(platform.node())[:8]}-"


def remove_leftovers(folder: Path) -> None:
    """Remove what a killed process had begun in a folder. The caller holds that folder's lock."""
    for aside in list(folder.glob(f"{ASIDE}*")):
        shutil.rmtree(aside, ignore_errors=True)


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

    Any other file there is refused, or with ``overwrite`` backed up. An output has its checksum as
    the fraction of a second in its modification time. That needs no second file, no change of
    format and no extended attributes, which Python has only on Linux.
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


CHECKSUM_BYTES = 4
_PIECE = 1 << 20


class _SummingWriter(io.BufferedWriter):
    """It sums as it writes. Reading a shard back would keep the encoding threads waiting."""

    checksum = 0

    def write(self, data: Any) -> int:
        self.checksum = zlib.crc32(data, self.checksum)
        return super().write(data)


@contextmanager
def with_checksum(path: Path) -> Iterator[BinaryIO]:
    """Yield a file to write from start to end, which then appears at ``path``, whole."""
    with replacing(path, durable=False) as aside, _SummingWriter(io.FileIO(aside, "w")) as file:
        file.checksum = _of_name(path)
        yield file
        file.write(file.checksum.to_bytes(CHECKSUM_BYTES))


def is_intact(path: Path) -> bool:
    """Whether the file is there, and as it was written."""
    try:
        with path.open("rb") as file:
            size, checksum = file.seek(0, os.SEEK_END) - CHECKSUM_BYTES, _of_name(path)
            file.seek(0)
            for start in range(0, size, _PIECE):
                checksum = zlib.crc32(file.read(min(_PIECE, size - start)), checksum)
            return checksum.to_bytes(CHECKSUM_BYTES) == file.read()
    except OSError:
        return False


def _of_name(path: Path) -> int:
    return zlib.crc32(os.fsencode(f"{path.parent.name}/{path.name}"))


_FORMULA = re.compile(r"(?![+-]\d+(\.\d+)?\Z)(\s*[=+\-@]|[\t\r])")


def open_csv(path: Path) -> TextIO:
    return path.open("w", encoding="utf-8", errors="backslashreplace", newline="")


def write_csv(file: TextIO, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write a table. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    writer = csv.writer(file)
    writer.writerow(header)
    for row in rows:
        writer.writerow(f"'{c}" if isinstance(c, str) and _FORMULA.match(c) else c for c in row)


def as_written(cell: str) -> str:
    """The text that ``write_csv`` was given."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell[1:]) else cell
