"""Find the files below a folder."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path

from fvsvm._progress import log
from fvsvm.data._images import PHOTO_SUFFIXES, holds_photo

_SYSTEM = {
    *("__MACOSX", "Icon\r", "@eaDir", "lost+found", "__pycache__"),
    *("$RECYCLE.BIN", "System Volume Information", "Thumbs.db", "desktop.ini"),
}
# Files that often stand beside photos, and need not be opened.
_NOTES = {".aae", ".csv", ".db", ".json", ".mat", ".md", ".tsv", ".txt", ".xml", ".xmp", ".yaml"}


def find_photos(folder: Path) -> list[tuple[str, ...]]:
    """As ``find_files``. A file whose extension does not tell is judged by its contents."""
    others = []

    def is_photo(entry: os.DirEntry[str], suffix: str) -> bool:
        if suffix in PHOTO_SUFFIXES or suffix in _NOTES:
            return suffix in PHOTO_SUFFIXES
        if (path := Path(entry)).is_file() and holds_photo(path):
            return True
        if path.exists():
            others.append(entry.path)
        else:  # perhaps a class, on a disk that is not mounted
            log.warning(f"{path} is a link that leads nowhere, and is left out")
        return False

    found = list(_walk(folder, is_photo, ()))
    if others:
        log.info(f"Files that are no photos are passed over: {len(others):,}, as {others[0]}")
    return found


def find_files(folder: Path, *suffixes: str) -> list[tuple[str, ...]]:
    """The parts of each file's path below ``folder``, sorted.

    Links are followed but for those that loop. Hidden and system entries are passed over.
    """
    return list(_walk(folder, lambda _, own: own in suffixes, ()))


def subfolders(folder: Path) -> list[Path]:
    return [Path(entry) for entry in _entries(folder) if Path(entry).is_dir()]


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    with os.scandir(folder) as scan:
        shown = (entry for entry in scan if entry.name[0] != "." and entry.name not in _SYSTEM)
        return sorted(shown, key=lambda entry: entry.name)


def _walk(
    folder: Path, is_wanted: Callable[[os.DirEntry[str], str], bool], above: tuple[Path, ...]
) -> Iterator[tuple[str, ...]]:
    real = folder.resolve()
    if any(seen.is_relative_to(real) for seen in above):
        return
    for entry in _entries(folder):
        name, is_link = entry.name, entry.is_symlink()
        if (folder / name).is_dir() if is_link else entry.is_dir():
            yield from ((name, *rest) for rest in _walk(folder / name, is_wanted, (*above, real)))
        elif (is_link or entry.is_file()) and is_wanted(entry, name[name.rfind(".") :].lower()):
            yield (name,)
