"""Find files below a folder, where an archive counts as one: ``export.zip/train/cat/1.jpg``."""

import io
import os
import posixpath
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from types import SimpleNamespace
from typing import Any, TypeAlias, TypeVar

import numpy as np

from fvsvm.data.archives import Archive, is_archive, open_archive
from fvsvm.data.images.decoding import PHOTO_SUFFIXES, holds_photo
from fvsvm.data.images.loading import LazyImage, as_unreadable
from fvsvm.data.labels import first_few
from fvsvm.runtime.errors import FvsvmError
from fvsvm.runtime.files import user_path
from fvsvm.runtime.logging import log

_SYSTEM_NAMES = {
    *("__MACOSX", "Icon\r", "@eaDir", "lost+found", "__pycache__"),
    *("$RECYCLE.BIN", "System Volume Information", "Thumbs.db", "desktop.ini"),
}
# Files that often stand beside photos, and need not be opened.
_SIDECAR_SUFFIXES = {".aae", ".cls", ".csv", ".db", ".json", ".jsonl", ".mat", ".md"}
_SIDECAR_SUFFIXES |= {".parquet", ".tsv", ".txt", ".xml", ".xmp", ".yaml"}
_PEEKED = 64 << 20  # bytes; a larger member with no photo's name is not opened

PathParts = tuple[str, ...]  # of a path below some folder


class Member(LazyImage):
    """A file or folder inside an archive, with as much of ``Path``'s interface as sources use."""

    __slots__ = ("archive", "inner")

    def __init__(self, archive: Archive, inner: str = "") -> None:
        self.archive, self.inner = archive, inner

    def __str__(self) -> str:
        return f"{self.archive.path}/{self.inner}" if self.inner else str(self.archive.path)

    def __truediv__(self, name: str | os.PathLike[str]) -> "Member":
        inner = posixpath.normpath(posixpath.join(self.inner, name))
        return Member(self.archive, "" if inner == "." else inner)

    @property
    def name(self) -> str:
        return self.inner.rpartition("/")[2] or self.archive.path.name

    @property
    def stem(self) -> str:
        return PurePosixPath(self.name).stem

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.name).suffix

    @property
    def parent(self) -> "Member":
        return Member(self.archive, self.inner.rpartition("/")[0])

    def absolute(self) -> Path:
        return self.archive.path.absolute() / self.inner

    def is_file(self) -> bool:
        return self.inner in self.archive.files

    def is_dir(self) -> bool:
        return self.inner in self.archive.folders

    def exists(self) -> bool:
        return self.is_file() or self.is_dir()

    def stat(self) -> Any:
        return SimpleNamespace(st_size=self.archive.files[self.inner][1])

    def iterdir(self) -> list["Member"]:
        return [self / name for name in self.archive.folders.get(self.inner, ())]

    def glob(self, pattern: str) -> Iterator["Member"]:
        first, _, rest = pattern.partition("/")
        for name in sorted(self.archive.folders.get(self.inner, ())):
            if fnmatchcase(name, first):
                yield from (self / name).glob(rest) if rest else [self / name]

    def read_bytes(self) -> bytes:
        with as_unreadable(self):
            if not self.is_file():
                raise FvsvmError("it is not in its archive")
            return self.archive.read(self.inner)

    def read_text(self, encoding: str) -> str:
        return io.TextIOWrapper(io.BytesIO(self.read_bytes()), encoding).read()

    def title(self) -> str:
        return self.inner

    def contents(self) -> bytes:
        return self.read_bytes()

    def fingerprint(self) -> str:
        return self.archive.stamp + self.inner

    def is_unchanged(self) -> bool:
        return self.archive.is_unchanged()


AnyPath: TypeAlias = Path | Member
_Folder = TypeVar("_Folder", Path, Member, AnyPath)
_IsWanted = Callable[[AnyPath | os.DirEntry[str], str], bool]  # from a file and its suffix


def locate(location: str | os.PathLike[str]) -> AnyPath:
    """Return a user's path as a ``Member`` if it leads to or into an archive, or as a ``Path``."""
    path = user_path(location)
    for file in (path, *path.parents):
        if is_archive(file.name) and is_file(file):
            return archive_root(file) / path.relative_to(file).as_posix()
    return path


def archive_root(file: AnyPath) -> Member:
    """Open an archive, and return its top folder."""
    return Member(open_archive(file) if isinstance(file, Path) else file.archive.inner(file.inner))


def sorted_glob(folder: AnyPath, pattern: str) -> list[AnyPath]:
    """Return what matches a glob ``pattern`` below ``folder``, sorted."""
    found: list[AnyPath] = [*folder.glob(pattern)]
    return sorted(found, key=str)


def is_file(place: AnyPath | str) -> bool:
    if isinstance(place, Member):
        return place.is_file()
    return os.path.isfile(place)  # noqa: PTH113  # `Path.is_file` raises on too long a name


def require_present(folder: AnyPath, names: Sequence[str], cure: str) -> None:
    """Refuse a list of files if any is missing from ``folder``."""
    if missing := [name for name in names if not is_file(folder / name)]:
        are = "is" if len(missing) == 1 else "are"
        raise FvsvmError(
            f"{len(missing):,} of {len(names):,} listed files {are} missing from {folder} "
            f"({first_few(missing)}): {cure}."
        )


def archive_notes(place: AnyPath) -> list[str]:
    """Return the notes on members that were left out of the archive that ``place`` lies in."""
    if not isinstance(place, Member):
        return []
    note = (
        f"Members of {place.archive.path} that a later one of the same name replaces are left out"
    )
    replaced = [*place.archive.replaced.values()]
    return place.archive.notes + [f"{note}: {first_few(replaced)}"] * bool(replaced)


def existing_folder(location: str, wanted: str) -> AnyPath:
    """Locate ``data.root``, and refuse all but a folder. ``wanted`` says what it should be."""
    root = locate(location)
    if not root.is_dir():
        problem = "is not a folder" if root.exists() else "does not exist"
        raise FvsvmError(f"{root} {problem}: set data.root to {wanted}.")
    return root


def find_photos(folder: AnyPath, *, with_archives: bool, rest: list[PathParts]) -> list[PathParts]:
    """Return the photos as ``find_files`` does, and add the other files to ``rest``.

    A file whose extension does not tell is judged by its contents. Where there are no photos,
    NumPy's files count if they have three axes.
    """
    found: list[PathParts] = []
    others: list[AnyPath] = []
    for parts, entry in _files(folder):
        if (suffix := _suffix(parts[-1])) in PHOTO_SUFFIXES or suffix in _SIDECAR_SUFFIXES:
            (rest if suffix in _SIDECAR_SUFFIXES else found).append(parts)
            continue
        file = entry if isinstance(entry, Member) else Path(entry)
        if file.is_file() and (with_archives if is_archive(file.name) else _holds_photo(file)):
            found.append(parts)
        elif file.exists():
            others.append(file)
            rest.append(parts)
        else:  # perhaps a class's folder, on a disk that is not mounted
            log.warning(f"{file} is a link that leads nowhere")
            rest.append((*parts, ""))
    if not found and any(map(_holds_bands, others[:20])):
        return find_files(folder, ".npy")
    if others:
        log.info(f"Files that are no photos are passed over: {len(others):,}, as {others[0]}")
    return found


def find_files(folder: AnyPath, *suffixes: str) -> list[PathParts]:
    """Return the parts of the path of each file below ``folder`` that has such a suffix, sorted.

    Links are followed but for those that loop. Hidden and system entries are passed over.
    """
    return list(walk(folder, lambda _, own: own in suffixes))


def subfolders(folder: _Folder) -> list[_Folder]:
    return [each for each in children(folder) if each.is_dir()]


def children(folder: _Folder) -> list[_Folder]:
    """Return a folder's files and subfolders by name, without hidden and system entries."""
    shown: list[_Folder] = [each for each in folder.iterdir() if is_shown(each.name)]
    return sorted(shown, key=lambda each: each.name)


def skip_wrapper_folders(folder: AnyPath, is_top: Callable[[AnyPath], bool]) -> AnyPath:
    """Go down through an archive's lone folders, which often wrap a set, until ``is_top`` holds."""
    while isinstance(folder, Member) and not is_top(folder):
        if len(inside := subfolders(folder)) != 1:
            break
        folder = inside[0]
    return folder


def walk(folder: AnyPath, is_wanted: _IsWanted) -> Iterator[PathParts]:
    """Yield the parts of the path of each wanted file below ``folder``, in sorted order."""
    return (parts for parts, entry in _files(folder) if is_wanted(entry, _suffix(parts[-1])))


def _files(folder: AnyPath) -> Iterator[tuple[PathParts, Member | os.DirEntry[str]]]:
    if isinstance(folder, Path):
        yield from _walk(folder, (), ())
        return
    start = folder.inner and f"{folder.inner}/"
    names = (name[len(start) :] for name in folder.archive.files if name.startswith(start))
    for parts in sorted(tuple(name.split("/")) for name in names):
        if all(map(is_shown, parts)):
            yield parts, Member(folder.archive, start + "/".join(parts))


def _walk(
    folder: Path, parts: PathParts, above: tuple[Path, ...]
) -> Iterator[tuple[PathParts, os.DirEntry[str]]]:
    real = folder.resolve()
    if any(seen.is_relative_to(real) for seen in above):
        return
    with os.scandir(folder) as scan:
        entries = [each for each in scan if is_shown(each.name)]
    for entry in sorted(entries, key=lambda each: each.name):
        name, is_link = entry.name, entry.is_symlink()
        if (folder / name).is_dir() if is_link else entry.is_dir():
            yield from _walk(folder / name, (*parts, name), (*above, real))
        elif is_link or entry.is_file():
            yield (*parts, name), entry


def is_shown(name: str) -> bool:
    """Return False for a hidden file or folder, and for one of the system's."""
    return name[0] != "." and name not in _SYSTEM_NAMES


def _suffix(name: str) -> str:
    return name[name.rfind(".") :].lower()


def _holds_photo(file: AnyPath) -> bool:
    if isinstance(file, Path):
        return holds_photo(file)
    with suppress(FvsvmError):
        return file.stat().st_size <= _PEEKED and holds_photo(io.BytesIO(file.read_bytes()))
    return False


def _holds_bands(file: AnyPath) -> bool:
    if file.suffix.lower() != ".npy":
        return False
    with suppress(ValueError, OSError, EOFError):
        if isinstance(file, Path):
            return np.load(file, "r", allow_pickle=False).ndim == 3
        return np.load(io.BytesIO(file.read_bytes()), allow_pickle=False).ndim == 3
    return False
