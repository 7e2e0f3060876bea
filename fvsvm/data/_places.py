"""A file or a folder, which may lie inside an archive: ``export.zip/train/_classes.csv``."""

import io
import os
import posixpath
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from types import SimpleNamespace
from typing import Any, TypeAlias

from fvsvm._errors import FvsvmError
from fvsvm._files import user_path
from fvsvm._labels import some
from fvsvm.data._archives import Archive, is_archive, open_archive
from fvsvm.data._images import LazyImage, decoding


class Member(LazyImage):
    """A place in an archive. It has as much of ``Path`` as the sources use."""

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
        return SimpleNamespace(st_size=self.archive.size(self.inner))

    def glob(self, pattern: str) -> Iterator["Member"]:
        first, _, rest = pattern.partition("/")
        for name in sorted(self.archive.folders.get(self.inner, ())):
            if fnmatchcase(name, first):
                yield from (self / name).glob(rest) if rest else [self / name]

    def read_bytes(self) -> bytes:
        with decoding(self):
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

    def is_as_listed(self) -> bool:
        return self.archive.is_as_listed()


Place: TypeAlias = Path | Member


def locate(location: str | os.PathLike[str]) -> Place:
    """An archive counts as a folder."""
    path = user_path(location)
    for file in (path, *path.parents):
        if is_archive(file.name) and is_file(file):
            return entered(file) / path.relative_to(file).as_posix()
    return path


def entered(file: Place) -> Member:
    """The top of this archive."""
    return Member(open_archive(file) if isinstance(file, Path) else file.archive.inner(file.inner))


def matching(folder: Place, pattern: str) -> list[Place]:
    found: list[Place] = [*folder.glob(pattern)]
    return sorted(found, key=str)


def is_file(place: Place) -> bool:
    if isinstance(place, Member):
        return place.is_file()
    return os.path.isfile(place)  # noqa: PTH113  # `Path.is_file` raises on too long a name


def require_present(folder: Place, names: Sequence[str], cure: str) -> None:
    if missing := [name for name in names if not is_file(folder / name)]:
        raise FvsvmError(
            f"{len(missing):,} of {len(names):,} listed files are missing from {folder} "
            f"({some(missing)}): {cure}."
        )


def notes_of(place: Place) -> list[str]:
    """On what its archive leaves out."""
    return place.archive.notes if isinstance(place, Member) else []


def existing_folder(location: str, wanted: str) -> Place:
    root = locate(location)
    if not root.is_dir():
        problem = "is not a folder" if root.exists() else "does not exist"
        raise FvsvmError(f"{root} {problem}: set data.root to {wanted}.")
    return root
