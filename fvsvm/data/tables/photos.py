"""Find the photos that a table's cells name.

A path is first resolved as it stands. Only if that fails is it sought below the root, and then it
must fit one photo alone.
"""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from unicodedata import normalize
from urllib.parse import unquote

from fvsvm.data.images.decoding import PHOTO_SUFFIXES
from fvsvm.data.labels import first_few
from fvsvm.data.manifest import Sample
from fvsvm.data.paths import AnyPath, find_files, is_file
from fvsvm.data.tables.table import LIKELY, PATH_WORDS, SAMPLED, SURE, Table, is_title, words
from fvsvm.runtime.errors import FvsvmError
from fvsvm.runtime.logging import log

_PHOTO = re.compile(rf"({'|'.join(map(re.escape, PHOTO_SUFFIXES))})(\?.*)?$", re.IGNORECASE)
_MASKS = {"mask", "masks", "segmentation"}
_UPLOADED = re.compile(r"^[0-9a-f]{8}-")  # Label Studio's prefix to a name


@dataclass
class PhotoFinder:
    """Turns a cell into a file. Paths start at the first of the ``roots`` that holds any."""

    roots: list[AnyPath]
    suffix: str = ""
    grades_ids: bool = False  # which takes a listing of all photos below the root

    def name(self, cell: str) -> str:
        name = cell.replace("\\", "/").removeprefix("./")
        return name if name.endswith(self.suffix) else name + self.suffix

    def grade(self, cell: str) -> int:
        """Return how sure it is that this cell names a photo: 0, ``LIKELY`` or ``SURE``."""
        name = self.name(cell)
        if any(_existing(root, name) for root in self.roots):
            return SURE
        if self.grades_ids and normalize("NFC", name).rpartition("/")[2] in self._ids:
            return LIKELY if "/" in name else SURE
        return LIKELY if names_photo(cell) else 0

    def columns(self, table: Table) -> tuple[int, list[int]]:
        """Return the best grade among a table's first cells, and the columns that have most."""
        head = table.only(slice(SAMPLED))
        columns = [c for c in head.columns[:SAMPLED] if not _MASKS & {*words(table.title(c))}]
        grades = {column: [*map(self.grade, {*head.values(column)} - {""})] for column in columns}
        best = max((max(each, default=0) for each in grades.values()), default=0)
        most = max((each.count(best) for each in grades.values()), default=0)
        found = [column for column, each in grades.items() if 2 * each.count(best) > most]
        # Any column of numbers fits photos that are named by numbers, so it overrules no title.
        titled = [c for c in columns if is_title(table.title(c), PATH_WORDS - {"id"})]
        return best, found if not self.grades_ids or set(titled) & set(found) else titled or found

    def with_whole_paths(self, table: Table) -> Table:
        """Join a row's first cells again, where the spaces of a path were taken for separators."""
        if table.separator != " ":
            return table
        cells = table.frame.to_numpy(copy=True)
        for row in (row for row in cells if not names_photo(row[0])):
            end = next((n for n, cell in enumerate(row, 1) if names_photo(cell)), 0)
            if end and self.grade(path := " ".join(row[:end])) == SURE:
                row[:] = [path, *row[end:], *[""] * (end - 1)]
        return table.with_cells(cells)

    def samples(self, cells: Collection[str]) -> tuple[dict[str, Sample], set[str]]:
        """Return the sample for each of these distinct cells, and the cells that name no file."""
        names = [*map(self.name, cells)]
        some = names[:: len(names) // SAMPLED + 1]
        holding = (root for root in self.roots if any(_existing(root, name) for name in some))
        root = next(holding, self.roots[0])
        places = [_existing(root, name) for name in names]
        if None in places and root is self.roots[0] and (sought := self._sought(names, places)):
            places, names = sought, [new or old for new, old in zip(sought, names, strict=True)]
        is_plain = all(place in (name, None) for name, place in zip(names, places, strict=True))
        if isinstance(root, Path) and is_plain and not any(map(is_rooted, names)):
            samples = Sample.below(root, names)
        else:
            samples = [Sample(n, root / (p or n)) for n, p in zip(names, places, strict=True)]
        missing = {cell for cell, place in zip(cells, places, strict=True) if not place}
        return dict(zip(cells, samples, strict=True)), missing

    def _sought(self, names: list[str], places: list[str | None]) -> list[str | None] | None:
        """Return each name's path below the root, unless that would move a photo that was found."""
        if any(place and "/" in place for place in places):
            return None
        wanted = [*map(self._local, names)]
        rooted = (key for name, key in zip(names, wanted, strict=True) if is_rooted(name))
        resolved = {key: [own] for key in rooted if (own := _existing(self.roots[0], key))}
        matches: dict[str, list[str]] = defaultdict(list, resolved)
        keys, top = set(wanted) - resolved.keys(), self.roots[0].absolute().as_posix()
        for photo in self._photos if keys else ():
            for ending in _endings(normalize("NFC", f"{top}/{photo}")):
                for key in keys.intersection((ending, ending.rpartition(".")[0])):
                    matches[key].append(photo)
        if any(own and matches[key] != [own] for key, own in zip(wanted, places, strict=True)):
            return None
        if twice := next((key for key in wanted if matches[key][1:]), None):
            raise FvsvmError(
                f"{twice} may be any of several photos ({first_few(matches[twice])}): set "
                "data.root to the folder of the right ones, or data.suffix to their extension."
            )
        found = [next(iter(matches[key]), None) for key in wanted]
        if example := next(((n, f) for n, f in zip(names, found, strict=True) if f), None):
            log.info(f"The photos are found below {self.roots[0]}, as {example[0]} at {example[1]}")
        return found

    def _local(self, name: str) -> str:
        """Return the longest ending of a path from elsewhere that leads from the root to a file."""
        if not is_rooted(name):
            return normalize("NFC", name)
        is_url = "://" in name or name.startswith("/data/")
        path = unquote(name.replace("?d=", "").partition("?")[0]) if is_url else name
        folder, _, own = (path := path.replace("\\", "/")).rpartition("/")
        plain = _UPLOADED.sub("", own)
        endings = [*_endings(path), *_endings(f"{folder}/{plain}")]
        found = next((each for each in endings if _existing(self.roots[0], each)), None)
        if not found and "/data/upload/" in folder:  # which says nothing of the photo's folder
            found = own if own in self._ids else plain
        return normalize("NFC", found or name)

    @cached_property
    def _photos(self) -> list[str]:
        with suppress(OSError):  # a part of them could not show that a photo is the only one
            return [*map("/".join, find_files(self.roots[0], *PHOTO_SUFFIXES))]
        return []

    @cached_property
    def _ids(self) -> set[str]:
        names = {normalize("NFC", photo).rpartition("/")[2] for photo in self._photos}
        return names | {name.rpartition(".")[0] for name in names}


def names_photo(cell: str) -> bool:
    return bool(_PHOTO.search(cell))


def is_rooted(path: str) -> bool:
    """Return True for a URL or an absolute path, which may be one of another machine."""
    return path[:1] == "/" or bool(re.match("[A-Za-z]:/|[a-z0-9]+://", path))


def _existing(root: AnyPath, name: str) -> str | None:
    """Return the name as the file has it, in either way in which macOS codes accents, or None."""
    forms = () if name.isascii() else (normalize("NFC", name), normalize("NFD", name))
    for form in (name, *forms):
        # A million `Path` objects would take longer to make than the files take to find.
        if is_file(os.path.join(root, form) if isinstance(root, Path) else root / form):  # noqa: PTH118
            return form
    return None


def _endings(path: str) -> Iterator[str]:
    """Yield what is left of a path without its first folder, then without the next, and so on."""
    while path := path.partition("/")[2]:
        if path[0] != "/":
            yield path
