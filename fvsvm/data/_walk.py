"""Find the files below a folder."""

import io
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import numpy as np

from fvsvm._errors import FvsvmError
from fvsvm._progress import log
from fvsvm.data._archives import is_archive
from fvsvm.data._decoding import PHOTO_SUFFIXES, holds_photo
from fvsvm.data._places import Member, Place

_SYSTEM = {
    *("__MACOSX", "Icon\r", "@eaDir", "lost+found", "__pycache__"),
    *("$RECYCLE.BIN", "System Volume Information", "Thumbs.db", "desktop.ini"),
}
# Files that often stand beside photos, and need not be opened.
_NOTES = {".aae", ".cls", ".csv", ".db", ".json", ".jsonl", ".mat", ".md", ".parquet", ".tsv"}
_NOTES |= {".txt", ".xml", ".xmp", ".yaml"}
_PEEKED = 64 << 20  # bytes; a larger member with no photo's name is not opened

Parts = tuple[str, ...]  # of a path below some folder
_Folder = TypeVar("_Folder", Path, Member, Place)
_IsWanted = Callable[[Place | os.DirEntry[str], str], bool]  # from a file and its suffix


def find_photos(
    folder: Place, *, with_archives: bool = False, rest: list[Parts] | None = None
) -> list[Parts]:
    """Return the photos as ``find_files`` does, and add the other files to ``rest``.

    A file whose extension does not tell is judged by its contents. Where there are no photos,
    NumPy's files count if they have three axes.
    """
    found, rest = list[Parts](), [] if rest is None else rest
    others: list[Place] = []
    for parts, entry in _files(folder):
        if (suffix := _suffix(parts[-1])) in PHOTO_SUFFIXES or suffix in _NOTES:
            (rest if suffix in _NOTES else found).append(parts)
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


def find_files(folder: Place, *suffixes: str) -> list[Parts]:
    """The parts of each file's path below ``folder``, sorted.

    Links are followed but for those that loop. Hidden and system entries are passed over.
    """
    return list(walk(folder, lambda _, own: own in suffixes))


def subfolders(folder: _Folder) -> list[_Folder]:
    if isinstance(folder, Member):
        return [each for each in children(folder) if each.is_dir()]
    return [path for entry in _entries(folder) if (path := Path(entry)).is_dir()]


def children(folder: _Folder) -> list[_Folder]:
    shown: list[_Folder] = [each for each in folder.glob("*") if _is_shown(each.name)]
    return sorted(shown, key=lambda each: each.name)


def unwrapped(folder: Place, is_top: Callable[[Place], bool]) -> Place:
    """An archive often holds one folder, with the set in that. Go down while it is no top yet."""
    while isinstance(folder, Member) and not is_top(folder):
        if len(inside := subfolders(folder)) != 1:
            break
        folder = inside[0]
    return folder


def walk(folder: Place, is_wanted: _IsWanted) -> Iterator[Parts]:
    return (parts for parts, entry in _files(folder) if is_wanted(entry, _suffix(parts[-1])))


def _files(folder: Place) -> Iterator[tuple[Parts, Member | os.DirEntry[str]]]:
    if isinstance(folder, Path):
        yield from _walk(folder, (), ())
        return
    start = folder.inner and f"{folder.inner}/"
    names = (name[len(start) :] for name in folder.archive.files if name.startswith(start))
    for parts in sorted(tuple(name.split("/")) for name in names):
        if all(map(_is_shown, parts)):
            yield parts, Member(folder.archive, start + "/".join(parts))


def _walk(
    folder: Path, parts: Parts, above: tuple[Path, ...]
) -> Iterator[tuple[Parts, os.DirEntry[str]]]:
    real = folder.resolve()
    if any(seen.is_relative_to(real) for seen in above):
        return
    for entry in _entries(folder):
        name, is_link = entry.name, entry.is_symlink()
        if (folder / name).is_dir() if is_link else entry.is_dir():
            yield from _walk(folder / name, (*parts, name), (*above, real))
        elif is_link or entry.is_file():
            yield (*parts, name), entry


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    with os.scandir(folder) as scan:
        return sorted((each for each in scan if _is_shown(each.name)), key=lambda each: each.name)


def _is_shown(name: str) -> bool:
    return name[0] != "." and name not in _SYSTEM


def _suffix(name: str) -> str:
    return name[name.rfind(".") :].lower()


def _holds_photo(file: Place) -> bool:
    if isinstance(file, Path):
        return holds_photo(file)
    with suppress(FvsvmError):
        return file.stat().st_size <= _PEEKED and holds_photo(io.BytesIO(file.read_bytes()))
    return False


def _holds_bands(file: Place) -> bool:
    if file.suffix.lower() != ".npy":
        return False
    with suppress(ValueError, OSError, EOFError):
        if isinstance(file, Path):
            return np.load(file, "r", allow_pickle=False).ndim == 3
        return np.load(io.BytesIO(file.read_bytes()), allow_pickle=False).ndim == 3
    return False
