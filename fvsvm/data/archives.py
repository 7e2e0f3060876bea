"""Read the members of zip and tar files in place, without unpacking them."""

import gzip
import io
import sys
import tarfile
import zipfile
import zlib
from abc import ABC, abstractmethod
from collections import defaultdict
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, BinaryIO

from fvsvm.runtime.errors import FvsvmError, first_line
from fvsvm.runtime.limits import (
    MAX_GZIP_BYTES,
    MAX_GZIP_RATIO,
    MAX_MEMBER_BYTES,
    MAX_MEMBERS,
    require_within,
)

_TAR, _GZIP, _ZIP = (".tar",), (".tar.gz", ".tgz"), (".zip",)
_UNSEEKABLE = (".tar.bz2", ".tar.xz", ".tar.zst", ".tbz2", ".txz", ".7z", ".rar")
_SUFFIXES = _TAR + _GZIP + _ZIP + _UNSEEKABLE
_LEAST_SPACING, _POINTS = 1 << 18, 8192  # of the index into a gzip file, at 32 KiB a point
_DAMAGE = (tarfile.TarError, zipfile.BadZipFile, NotImplementedError, zlib.error, EOFError, OSError)
_DECOMPRESS = "decompress it to a plain .tar file"


class Archive(ABC):
    """The listing of a zip or tar file, from which any member can be read.

    ``files`` maps each member's name to what locates it, and its size. ``notes`` describe those
    left out. As on unpacking, a name stands for its last member. Earlier ones are ``replaced``, and
    stay in ``files`` under hidden names.
    """

    def __init__(self, path: Path, stamp: str) -> None:
        self.path, self.stamp = path, stamp
        self.files: dict[str, tuple[Any, int]] = {}
        self.notes: list[str] = []
        self.replaced: dict[str, str] = {}  # their own names, by the hidden ones
        self._order: list[str] = []
        self._skipped: list[str] = []
        try:
            self._list()
        except _DAMAGE as error:
            if isinstance(error, PermissionError | FileNotFoundError):
                raise
            raise FvsvmError(
                f"{path} is damaged, or is no archive ({first_line(error)}): fetch it again."
            ) from error
        if self._skipped:
            self.notes.append(
                f"Members of {path} that are links, or whose names lead outside it, are left out: "
                f"{len(self._skipped):,}, as {self._skipped[0]!a}"
            )

    @cached_property
    def folders(self) -> dict[str, set[str]]:
        """Return the names inside each folder. The top folder is called ''."""
        found: dict[str, set[str]] = defaultdict(set, {"": set()})
        for name in self.files:
            while name:
                name, _, own = name.rpartition("/")
                found[name].add(own)
        return dict(found)

    def members(self) -> list[tuple[str, str]]:
        """Return each member's own name and its name in ``files``, in the archive's order."""
        versions = defaultdict(list)
        for hidden, name in reversed(self.replaced.items()):
            versions[name].append(hidden)
        return [
            (name, versions[name].pop() if versions.get(name) else name) for name in self._order
        ]

    def read(self, name: str) -> bytes:
        place, size = self.files[name]
        if size > MAX_MEMBER_BYTES:
            raise FvsvmError(f"it is over the limit of {MAX_MEMBER_BYTES:,} bytes for a member")
        if len(found := self._read(place, size)) < size:
            raise FvsvmError("its archive is cut short")
        return found

    def is_unchanged(self) -> bool:
        """Return True if its file, or the archive that holds it, is unchanged since listing."""
        file = next(filter(Path.is_file, (self.path, *self.path.parents)), None)
        return file is not None and self.stamp.startswith(_stamp_of(file))

    def inner(self, name: str) -> "Archive":
        """Open a member that is an archive itself. Only a plain tar inside a tar can be opened."""
        raise FvsvmError(f"{self.path / name} cannot be read in place: take it out of its archive.")

    def _add(self, name: str, entry: tuple[Any, int] | None) -> None:
        """Record a member, over any of the same name. An ``entry`` of None is no plain file."""
        if entry is None or (safe := safe_name(name)) is None:
            self._skipped.append(name)
            return
        if self.files.get(safe) is entry:  # tar links a file that it was given twice to itself
            return
        self._order.append(safe)
        if safe in self.files:
            hidden = f".replaced/{len(self.replaced)}/{safe}"
            self.files[hidden], self.replaced[hidden] = self.files[safe], safe
        self.files[safe] = entry
        require_within(len(self.files), MAX_MEMBERS, self.path, "members or more", "split it")

    @abstractmethod
    def _list(self) -> None: ...

    @abstractmethod
    def _read(self, place: Any, size: int) -> bytes: ...


def is_archive(name: str) -> bool:
    return name.lower().endswith(_SUFFIXES)


def archive_stem(name: str) -> str:
    """Return an archive's name without its suffix, which may be double, as ``.tar.gz`` is."""
    return next(name[: -len(suffix)] for suffix in _SUFFIXES if name.lower().endswith(suffix))


def safe_name(name: str) -> str | None:
    """Return a member's name as a relative path, or None if it leads out of the archive."""
    parts = [part for part in name.replace("\\", "/").split("/") if part not in ("", ".")]
    return "/".join(parts) if parts and ".." not in parts and parts[0][1:] != ":" else None


def open_archive(path: Path) -> "Archive":
    """Return the archive at ``path``. A recent listing is reused unless the file has changed."""
    return _open(path, _stamp_of(path))


def _stamp_of(path: Path) -> str:
    stat = path.stat()
    return ascii([path.absolute(), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns])


@lru_cache(maxsize=4)  # a source may name several places in one archive
def _open(path: Path, stamp: str) -> Archive:
    name = path.name.lower()
    if name.endswith(_UNSEEKABLE):
        raise FvsvmError(f"{path} cannot be read in place: use a .zip, .tar or .tar.gz file.")
    if name.endswith(_ZIP):
        return _Zip(path, stamp)
    return _Tar(path, stamp, _Gzip(path) if name.endswith(_GZIP) else _Plain(path))


class _Zip(Archive):
    def _list(self) -> None:
        try:
            members = _zip_file(self.path, self.stamp).infolist()
        except UnicodeDecodeError as error:
            raise FvsvmError(
                f"The names in {self.path} are not UTF-8: make it again with UTF-8 names."
            ) from error
        for member in members:
            if not member.filename.endswith(("/", "\\")):
                is_link = member.external_attr >> 28 == 0xA
                self._add(member.filename, None if is_link else (member, member.file_size))

    def _read(self, place: zipfile.ZipInfo, size: int) -> bytes:
        with _zip_file(self.path, self.stamp).open(place) as file:
            return file.read(size)


@lru_cache(maxsize=64)  # each keeps its file open
def _zip_file(path: Path, stamp: str) -> zipfile.ZipFile:
    return zipfile.ZipFile(path, metadata_encoding="utf-8")  # macOS does not mark it as that


class _Tar(Archive):
    """A tar archive that lies between the bytes ``start`` and ``end`` of ``source``."""

    def __init__(
        self, path: Path, stamp: str, source: "_Plain", start: int = 0, end: int | None = None
    ) -> None:
        self._source, self._start, self._end = source, start, end
        super().__init__(path, stamp)

    def inner(self, name: str) -> Archive:
        if not name.lower().endswith(_TAR):
            return super().inner(name)
        start, size = self.files[name]
        return _Tar(self.path / name, self.stamp + name, self._source, start, start + size)

    def _list(self) -> None:
        with self._source.open() as file:
            file.seek(expected := self._start)
            tar = tarfile.TarFile(fileobj=file)
            tar.ignore_zeros = True  # or it would end, without a word, at a damaged header
            while (member := tar.next()) and member.offset < (self._end or member.offset + 1):
                if member.offset > expected:
                    self._require_padding(expected, member.offset)
                expected, unit = tar.offset, "bytes or more once decompressed"
                require_within(expected, self._source.limit, self._source.path, unit, _DECOMPRESS)
                if member.islnk():
                    self._add(member.name, self.files.get(safe_name(member.linkname) or ""))
                elif not member.isdir():
                    is_plain = member.isfile() and not member.issparse()
                    self._add(member.name, (member.offset_data, member.size) if is_plain else None)
                vars(tar)["members"].clear()  # which would keep half a kilobyte for each
            self._require_padding(expected, self._end or file.tell(), is_last=True)

    def _require_padding(self, start: int, end: int, *, is_last: bool = False) -> None:
        """Raise unless these bytes, which are no member's, are the zeros that end an archive.

        They fill its last record, of 20 blocks or a power of two. More zeros are a hole, as an
        unfinished download leaves. Another archive may follow, and after the last one anything.
        """
        block, length = tarfile.BLOCKSIZE, end - self._start
        is_short = block <= end - start <= 2 * block + max(tarfile.RECORDSIZE, length & -length)
        size = min(end - start, 2 * block) if is_last else end - start
        found = self._source.read(start, size) if is_short else b""
        is_comment = not is_last and found[156:157] == tarfile.XGLTYPE  # as `git archive` writes
        if not (found and (is_comment or not found.strip(b"\0"))):
            last = next(reversed(self.files), "its start")
            raise tarfile.ReadError(f"it is cut short or breaks off after {last}")

    def _read(self, place: int, size: int) -> bytes:
        return self._source.read(place, size)


class _Plain:
    """Random access to a file's bytes. It never stays open, since a set may have thousands."""

    limit = sys.maxsize  # bytes, past which the file is a decompression bomb

    def __init__(self, path: Path) -> None:
        self.path = path

    def open(self) -> BinaryIO:
        return self.path.open("rb")

    def read(self, offset: int, size: int) -> bytes:
        with io.FileIO(self.path) as file:
            file.seek(offset)
            return file.read(size)


class _Gzip(_Plain):
    """Random access to a gzip file's decompressed bytes, through an index of seek points."""

    def __init__(self, path: Path) -> None:
        from indexed_gzip import IndexedGzipFile

        super().__init__(path)
        require_within(size := path.stat().st_size, MAX_GZIP_BYTES, path, "bytes", _DECOMPRESS)
        self.limit = MAX_GZIP_RATIO * size + MAX_MEMBER_BYTES
        self._spacing = step = max(_LEAST_SPACING, size // _POINTS)
        file = IndexedGzipFile(str(path), spacing=step, buffer_size=step)
        self._block = lru_cache(maxsize=16)(lambda number: file.pread(step, number * step))

    def open(self) -> BinaryIO:
        return gzip.open(self.path)  # type: ignore[return-value]

    def read(self, offset: int, size: int) -> bytes:
        first, start = divmod(offset, self._spacing)
        numbers = range(first, (offset + size - 1) // self._spacing + 1)
        return b"".join(map(self._block, numbers))[start : start + size]
