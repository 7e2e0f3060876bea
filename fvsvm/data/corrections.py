"""``data.corrections``: a table of paths and labels, which replace those that a source gives."""

import json
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import takewhile
from unicodedata import normalize

import numpy as np
from scipy.sparse import csr_array

from fvsvm.data.images.boxes import FRAGMENT
from fvsvm.data.labels import Label, first_few
from fvsvm.data.manifest import Manifest, Sample, Targets
from fvsvm.data.paths import locate
from fvsvm.data.tables.labels import listed_labels
from fvsvm.data.tables.readers import read_table
from fvsvm.data.tables.table import (
    LABEL_WORDS,
    PATH_WORDS,
    REMARK_WORDS,
    SURE,
    Table,
    is_title,
    words,
)
from fvsvm.runtime.errors import FvsvmError
from fvsvm.runtime.files import unescape_cell
from fvsvm.runtime.logging import log


def with_corrections(manifest: Manifest, file: str, excluded: Collection[str] = ()) -> Manifest:
    """Return a source's listing with the labels in a file, and without the samples that have none.

    ``excluded`` are the names of the files that a filter has dropped. Their rows change nothing.
    """
    finder, parser = _SampleFinder(manifest.samples, excluded), _CellParser(manifest)
    table, paths, cells = _read(file, finder)
    finder.search(paths)
    chosen: dict[int, Targets | None] = {}  # by the sample's row. None leaves it out
    lines: dict[int, int] = {}
    unused: dict[str, str] = {}
    for line, path, cell in zip(table.lines, paths, cells, strict=True):
        try:
            if (row := finder.find(path)) is None:
                unused[path] = cell
                continue
            targets = parser.targets(cell) if cell else None
        except FvsvmError as error:
            raise table.error(line, str(error)) from None
        lines.setdefault(row, line)
        if chosen.setdefault(row, targets) != targets:
            raise table.error(line, f"contradicts line {lines[row]} about {path}: remove one")

    gone = [row for row, targets in chosen.items() if targets is None]
    if not len(kept := np.delete(np.arange(len(manifest.samples)), gone)):
        raise FvsvmError(f"{file} leaves out every sample: fill in its labels.")
    given = {row: targets for row, targets in chosen.items() if targets is not None}
    corrected, changed = _relabelled(manifest, given, parser.new)
    if changed or gone:
        corrected = corrected.only(kept)
        log.info(f"Samples that {file} corrects: {changed:,} relabelled, {len(gone):,} left out")
    else:
        log.warning(f"{file} changes no label, and leaves out no sample")
    if parser.new:
        log.warning(f"{file} makes new classes: {first_few(parser.new)}")
    if unused:
        log.info(f"The patterns leave out the samples of {len(unused):,} of its rows")
    emptied = {*map(str, manifest.classes)} - {*map(str, corrected.classes)}
    rows = [(manifest.samples[row].name, parser.cell(chosen[row])) for row in sorted(chosen)]
    return replace(
        corrected,
        corrections=rows + sorted(unused.items()),
        lost=[each for each in manifest.lost if each[1] not in emptied],
    )


def _read(file: str, finder: "_SampleFinder") -> tuple[Table, list[str], list[str]]:
    """Return the table, its paths and its labels. Refuse a column that may be the meant one."""
    if not (place := locate(file)).is_file():
        raise FvsvmError(f"data.corrections={file} is no file: give its path, or null for none.")
    table = read_table(place, finder.grade)
    found = [
        [column for column in table.columns if is_title(table.title(column), role)]
        for role in (PATH_WORDS, LABEL_WORDS)
    ]
    if not all(found):
        raise FvsvmError(f"{file} lacks a title for its paths or labels: start it with path,label.")
    used = [columns[0] for columns in found]
    for column in sorted({*table.columns} - {*used}):
        title, cell = table.title(column), next(filter(None, table.values(column)), "")
        is_index = not title and column < min(used) and cell.isdecimal()
        if not cell or is_index or REMARK_WORDS.intersection(words(title)):
            continue
        if not title:
            cure = "put a path or a label in quotes if it holds the separator"
            raise table.error_at(column, cell, f"has a cell with no title, {cell[:60]!r}: {cure}")
        raise FvsvmError(
            f"{file} has the column {table.name(column)}, so it may be a run's results and no "
            "corrections: put the right labels under label, and remove all columns but path, "
            "label and notes."
        )
    table.require_no_errors(used)
    paths, cells = ([*map(unescape_cell, table.values(column))] for column in used)
    return table, paths, cells


class _SampleFinder:
    """Finds the sample that a path means: by its name, by its path, or by the end of either."""

    def __init__(self, samples: Sequence[Sample], excluded: Collection[str]) -> None:
        self._count, self._excluded = len(samples), {*map(_plain_path, excluded)}
        # Excluded files come after the samples, so that their rows go to no other sample.
        self._names = [*(sample.name for sample in samples), *excluded]
        self._paths = [*(sample.path for sample in samples), *excluded]
        self._last_parts = [[*map(_last_part, each)] for each in (self._names, self._paths)]
        self._keys = set[str]().union(*self._last_parts)
        self._matches: dict[str, list[tuple[int, str]]] = defaultdict(list)

    def grade(self, cell: str) -> int:
        return SURE * (_last_part(cell) in self._keys)

    def search(self, paths: Sequence[str]) -> None:
        """Note each name or path that ends with one of these, in one pass over the samples."""
        wanted = {*map(_plain_path, paths)}
        ends = {end for path in wanted for end in _tails(path)}
        for texts, last_parts in zip((self._names, self._paths), self._last_parts, strict=True):
            for row in (row for row, part in enumerate(last_parts) if part in ends):
                for end in takewhile(ends.__contains__, _tails(_plain_path(texts[row]))):
                    if end in wanted:
                        self._matches[end].append((row, texts[row]))

    def find(self, path: str) -> int | None:
        """Return the row of the sample that a searched path means, or None if it is excluded."""
        matches = self._matches.get(plain := _plain_path(path), [])
        rows = sorted(
            {row for row, text in matches if text == path}
            or {row for row, text in matches if _plain_path(text) == plain}
            or {row for row, _ in matches}
        )
        if not rows and self._excluded.isdisjoint(_tails(plain.partition(FRAGMENT)[0])):
            stem = _last_part(plain).partition(".")[0]
            similar = (name for name in self._names if stem in name)
            raise FvsvmError(
                f"has the path {path!r}, which matches no sample: remove the row, or name a "
                f"sample as in {next(similar, self._names[0])}"
            )
        if not rows or rows[0] >= self._count:
            return None
        if rows[1:]:
            names = [self._names[row] for row in rows]
            cure = "give more of its path" if len({*names}) > 1 else "name them apart in the data"
            raise FvsvmError(f"has {path}, which matches several ({first_few(names)}): {cure}")
        return rows[0]


class _CellParser:
    """Turns a cell into targets, and collects the ``new`` classes that the cells name."""

    def __init__(self, manifest: Manifest) -> None:
        self._multilabel, self._classes = manifest.multilabel, manifest.classes
        names = [*map(str, manifest.classes)]
        # A cell has no space at its ends, and macOS codes an accent in two parts.
        self._known = {normalize("NFC", n.strip()): n for n in names} | {n: n for n in names}
        self._spellings = {_spelling(name): name for name in names}
        self._parsed: dict[str, Targets] = {}
        self.new: list[Label] = []

    def targets(self, cell: str) -> Targets:
        """Return 1 for each class in a cell, and -1 for one that is written as ``?name``."""
        if cell not in self._parsed:
            found = dict(map(self._target, self._split(cell)))
            if not self._multilabel and [*found.values()] != [1]:
                raise FvsvmError(
                    f"has {cell[:60]!r}, and the data has one label a sample: name one class, or "
                    "leave the cell empty to leave the sample out"
                )
            self._parsed[cell] = found
        return self._parsed[cell]

    def cell(self, targets: Targets | None) -> str:
        """Return the text that stands for these targets, or for a sample that is left out."""
        if targets is None:
            return ""
        names = ["?" * (target < 0) + name for name, target in sorted(targets.items())]
        is_list = self._multilabel and (not names or ";" in "".join(names))
        return json.dumps(names, ensure_ascii=False) if is_list else "; ".join(names)

    def _class(self, text: str) -> str | None:
        return self._known.get(text) or self._known.get(normalize("NFC", text.strip()))

    def _split(self, cell: str) -> list[str]:
        """Split a list in brackets, or else at the semicolons that are in no class's name."""
        if self._class(cell) and not (self._multilabel and ";" in cell):
            return [cell]
        with suppress(ValueError):
            if (listed := listed_labels(cell, is_sure=True)) is not None:
                return listed
        parts, names = cell.strip("; ").split(";"), []
        while parts:
            ends = range(len(parts), 1, -1)
            end = next((n for n in ends if self._class(";".join(parts[:n]))), 1)
            if end > 1 and all(map(self._class, parts[:end])):
                raise FvsvmError(
                    f"has {cell[:60]!r}, which may be one class or several: write a list, as in "
                    '["a", "b"] or ["a; b"]'
                )
            names.append(";".join(parts[:end]))
            parts = parts[end:]
        return names

    def _target(self, text: str) -> tuple[str, int]:
        if name := self._class(text):
            return name, 1
        text = text.strip()
        bare = text.removeprefix("?").strip()
        return self._class(bare) or self._add(bare), 1 if bare == text else -1

    def _add(self, name: str) -> str:
        """Make a new class, unless its name seems to be a slip."""
        has, kind = f"has the label {name[:60]!r}", type(self._classes[0])
        if not name or "\n" in name or name[0] in "[{":
            raise FvsvmError(f"{has}, which is no name: give a class, and close quotes or brackets")
        if (near := self._spellings.setdefault(_spelling(name), name)) != name:
            raise FvsvmError(f"{has}, which is nearly the class {near!r}: spell it so")
        if all(map(self._class, re.split("[,|]", name))):
            raise FvsvmError(f"{has}: name one class, or put ; between a sample's several labels")
        with suppress(ValueError):
            if str(label := kind(name)) == name:
                self.new.append(label)
                return self._known.setdefault(normalize("NFC", name), name)
        raise FvsvmError(f"{has}, and the classes are {first_few(self._classes)}: give a number")


def _relabelled(
    manifest: Manifest, given: dict[int, Targets], new: list[Label]
) -> tuple[Manifest, int]:
    """Return the manifest with the ``given`` rows' targets, and how many of those differ.

    A class that a sample ignores stays ignored unless it is named, since no result shows the mark.
    """
    classes = [*manifest.classes, *new]
    if manifest.classes == sorted(manifest.classes):  # as if the source had the new ones too
        classes.sort()
    numbers = {str(name): number for number, name in enumerate(classes)}
    shape = len(manifest.samples), len(classes)
    entries = [(row, numbers[c], value) for row, own in given.items() for c, value in own.items()]
    rows, columns, values = np.array(entries, np.int64).reshape(-1, 3).T
    named = csr_array((values.astype(np.int8), (rows, columns)), shape)

    source = manifest.label_matrix.tocoo()
    places = source.row, np.array([numbers[str(name)] for name in manifest.classes])[source.col]
    stays = ~np.isin(source.row, [*given]) | (source.data < 0)
    before, rest = (csr_array((each, places), shape) for each in (source.data, source.data * stays))
    after = named + rest - rest.multiply(named != 0)
    if not (changed := len(np.unique((after != before).nonzero()[0]))):
        return manifest, 0
    return replace(manifest, classes=classes, label_matrix=after, names_imply_labels=False), changed


def _plain_path(path: str) -> str:
    """Return a path as any system or table would have it, even one that is not valid text."""
    if not path.isascii():
        path = normalize("NFC", path).encode(errors="backslashreplace").decode()
    return path.strip().replace("\\", "/").removeprefix("./")


def _last_part(path: str) -> str:
    return _plain_path(path).rpartition("/")[2]


def _tails(path: str) -> Iterator[str]:
    """Yield the ends of a path that start at a folder's boundary, the shortest first."""
    start = len(path)
    while start >= 0:
        start = path.rfind("/", 0, start)
        yield path[start + 1 :]


def _spelling(name: str) -> str:
    """Return what is left of a name without its case, its spacing and the form of a number."""
    with suppress(ValueError):
        return str(float(name))
    return re.sub(r"\s|(?<=\D)[_-](?=\D)", "", normalize("NFKC", name).casefold()).rstrip(".")
