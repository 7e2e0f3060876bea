"""Parse the labels in a table's cells: names, lists of names, and marks of yes, no and unsure."""

import functools
import json
import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from unicodedata import normalize

import numpy as np

from fvsvm.data.labels import repeated
from fvsvm.data.manifest import Targets
from fvsvm.data.tables.table import Table
from fvsvm.runtime.errors import FvsvmError, require

SEVERAL = "set data.several_labels=true if a sample may have several labels"
YES, NO, MINUS_ONE, UNSURE = 1, 0, -1, 2
_MARKS = {
    **dict.fromkeys(("true", "yes", "y", "x", "✓", "✔", "present", "positive"), YES),
    **dict.fromkeys(("false", "no", "n", "", "absent", "negative"), NO),
    **dict.fromkeys(("?", "unsure", "uncertain", "maybe"), UNSURE),
}
_SEPARATORS = {"auto": "[,;|\t]", "comma": ",", "semicolon": ";", "bar": r"\|", "space": r"\s"}
_NUMPY = re.compile(r"np\.\w+\(([^()]*)\)")  # as NumPy 2 prints a value: np.int64(1)
_LIST_END = r"""\[['"]|['"]\]|^\[[^\]]*$"""  # what is left of one that was cut short or added to
_QUOTED = r"""'([^']*)'|"([^"]*)\""""


@dataclass(kw_only=True)
class LabelSettings:
    """The ``data.*`` settings that say whether a sample has several labels, and what parts them."""

    several_labels: Any = "auto"
    label_separator: str = "auto"


class LabelParser:
    """Turns cells into targets, for the tables of one data set, with that of training first.

    Rows with the same cells share one dictionary of targets.
    """

    def __init__(self, settings: LabelSettings) -> None:
        several, separator = settings.several_labels, str(settings.label_separator)
        is_valid = several in ("auto", True, False)
        require(is_valid, "data.several_labels", several, "auto, true or false")
        is_valid = separator in _SEPARATORS or bool(re.fullmatch(r"[\W_]+", separator))
        wanted = f"a sign such as |, or one of {', '.join(_SEPARATORS)}"
        require(is_valid, "data.label_separator", separator, wanted)
        self.several = True if several == "auto" and separator != "auto" else several
        # Whether a setting, a format, a list in brackets or a title says where a name ends.
        self._knows_ends = separator != "auto" or several is False
        self._pattern = _SEPARATORS.get(separator, re.escape(separator)) + "|\n"
        self._has_no = False  # once a table has said no in another way, -1 means ignore
        self._spellings: dict[str, str] = {}

    def targets(self, table: Table, columns: list[int]) -> list[Targets]:
        """Return each row's targets, from the columns that hold its labels."""
        self._knows_ends |= table.has_class_names
        filled = [column for column in columns if any(table.values(column))]
        if len(columns) > 1 and all(holds_marks(table, column) for column in filled):
            return self._from_columns(table, columns)
        if len(columns) == 1 and (vectors := self._from_vectors(table.values(columns[0]))):
            return vectors
        if len(columns) == 1 and self.several is not True:
            return self._from_names(table, columns[0])
        parts = [{cell: self._parts(table, c, cell) for cell in table.distinct(c)} for c in columns]

        @functools.cache
        def joined(cells: tuple[str, ...]) -> Targets:
            return self._named(name for own, c in zip(parts, cells, strict=True) for name in own[c])

        return [*map(joined, zip(*map(table.values, columns), strict=True))]

    def where_present(self, table: Table, column: int, targets: list[Targets]) -> list[Targets]:
        """Apply a column that marks whether each row's label is present."""
        marks = self._marks(table, [column])[:, 0].tolist()
        if self.several is not True and set(marks) != {YES}:
            raise table.error(
                table.lines[next(n for n, mark in enumerate(marks) if mark != YES)],
                f"says under {table.name(column)} that its label does not hold: set "
                "data.several_labels=true, or rename the column if it means something else",
            )
        pairs = zip(targets, marks, strict=True)
        return [own if m == YES else dict.fromkeys(own if m else (), m) for own, m in pairs]

    def may_part(self, text: str) -> bool:
        """Return True if a text has the separator of labels, or a sign that often is one."""
        return bool(re.search(f"[,;| ]|{self._pattern}", text))

    def require_parted(self, targets: Sequence[Targets], file: object) -> None:
        """Refuse labels that seem to be several, with spaces between them."""
        if self._knows_ends:
            return
        names = Counter(name for each in targets for name in each)
        spaced = sum(count for name, count in names.items() if " " in name)
        parted = sum(len(each) > 1 for each in targets)
        is_expected = self.several is True and 10 * parted < spaced
        if parted < spaced and (example := _spaced_tags(names, is_expected=is_expected)):
            other = "label_separator=comma" if self.several is True else "several_labels=false"
            raise FvsvmError(
                f"{file} has labels such as {example[:60]!r}: set data.label_separator=space if "
                f"those are several, or data.{other} if that is one name."
            )

    def _from_names(self, table: Table, column: int) -> list[Targets]:
        """Read each cell as one name, unless some are lists in brackets."""
        parts = {cell: self._parts(table, column, cell) for cell in table.distinct(column)}
        lists = {cell for cell in parts if listed_labels(cell) is not None}
        counts = Counter(name.strip() for names in parts.values() for name in set(names))
        found: dict[str, Targets] = {}
        for cell, names in parts.items():
            is_shared = len(names) > 1 and any(counts[n.strip()] > 1 for n in names if n.strip())
            if lists and (not cell or cell in lists):
                found[cell] = self._named(names)
                continue
            if lists and re.search(_LIST_END, cell):
                problem = f"a broken list, {cell[:60]!r}: write it as [a, b]"
            elif not cell or "\n" in cell:
                problem = f"{'a label that spans lines' if cell else 'no label'}: give it one"
            elif is_shared and self.several == "auto" and not lists:
                problem = f"the label {cell[:60]!r}: {SEVERAL}, or false if that is one name"
            else:
                found[cell] = {self._spelled(cell): 1}
                continue
            raise table.error_at(column, cell, f"has {problem}")
        return [found[cell] for cell in table.values(column)]

    def _from_columns(self, table: Table, columns: list[int]) -> list[Targets]:
        """Read a column of marks for each class."""
        classes = [table.title(column) or str(n) for n, column in enumerate(columns)]
        if twice := repeated(classes):
            raise FvsvmError(f"{table.file} has two columns called {twice[0]}: rename one.")
        self._knows_ends = True
        return _by_row(self._marks(table, columns), classes)

    def _from_vectors(self, cells: list[str]) -> list[Targets] | None:
        """Return targets for classes counted from 0, if all cells are such as ``[0, 1, 0]``."""
        vectors: dict[str, list[int | None]] = {}
        for cell in dict.fromkeys(cells):
            own = vectors[cell] = [*map(mark_of, values_in(_NUMPY.sub(r"\1", cell)))]
            is_words = cell.replace(" ", "").isalpha()
            if is_words or None in own or not 1 < len(own) == len(vectors[cells[0]]):
                return None
        marks = self._resolved(np.array([*vectors.values()], np.int8, ndmin=2))
        found = dict(zip(vectors, _by_row(marks, [*map(str, range(marks.shape[1]))]), strict=False))
        return [found[cell] for cell in cells]

    def _marks(self, table: Table, columns: list[int]) -> np.ndarray:
        """Return the targets (N, C) that these columns state."""
        marks = np.empty((len(table), len(columns)), np.int8)
        for place, column in enumerate(columns):
            known = {cell: mark_of(cell) for cell in table.distinct(column)}
            for cell in (cell for cell, mark in known.items() if mark is None):
                has = f"has {cell[:40]!r} under {table.name(column)}"
                raise table.error_at(column, cell, f"{has}: write 1 for yes, 0 for no, or ?")
            marks[:, place] = table.frame[column].map(known)
        return self._resolved(marks)

    def _resolved(self, marks: np.ndarray) -> np.ndarray:
        self._has_no |= bool((marks == NO).any())
        is_ignored = (marks == UNSURE) | ((marks == MINUS_ONE) & self._has_no)
        return (marks == YES).astype(np.int8) - is_ignored

    def _parts(self, table: Table, column: int, cell: str) -> list[str]:
        try:
            found = listed_labels(cell, is_sure=self.several is True)
        except ValueError as error:
            problem = f"has the nested value {cell[:60]!r}: write its labels as a, b or [a, b]"
            raise table.error_at(column, cell, problem) from error
        self._knows_ends |= found is not None
        return re.split(self._pattern, cell) if found is None else found

    def _named(self, labels: Iterable[str]) -> Targets:
        """Return the target 1 for each label, or -1 for one that is written as ``?name``."""
        pairs = ((each.removeprefix("?").strip(), each[:1]) for each in map(str.strip, labels))
        return {self._spelled(name): -1 if sign == "?" else 1 for name, sign in pairs if name}

    def _spelled(self, name: str) -> str:
        """Return a name as it first stood, since macOS codes an accent in two parts."""
        return self._spellings.setdefault(normalize("NFC", name), name)


@functools.lru_cache(maxsize=256)
def mark_of(cell: str) -> int | None:
    """Return what a cell says, ``YES``, ``NO``, ``MINUS_ONE`` or ``UNSURE``, or None if no mark."""
    try:
        return int(value) if (value := float(cell.replace("−", "-"))) in (-1, 0, 1) else None
    except ValueError:
        return _MARKS.get(cell.lower())


def holds_marks(table: Table, column: int) -> bool:
    """Return True if nearly all cells are marks, so that a typo is reported and is no class."""
    counts = Counter(filter(None, table.values(column)))
    marks = (count for cell, count in counts.items() if mark_of(cell) is not None)
    return len(counts) <= len(_MARKS) and 0 < 3 * counts.total() <= 4 * sum(marks)


def values_in(cell: str) -> list[str]:
    """Split a vector's text into its values, with or without brackets and commas."""
    return re.findall(r"[^\s,;\[\]()]+", cell)


def listed_labels(cell: str, *, is_sure: bool = False) -> list[str] | None:
    """Return the labels of a list as JSON, Python or NumPy writes it, or None if it is no list.

    Raise ``ValueError`` if it is nested.
    """
    if cell[:1] + cell[-1:] not in ("[]", "{}", "()"):
        return None
    cell = _NUMPY.sub(r"\1", cell)
    with suppress(json.JSONDecodeError, RecursionError):
        found = json.loads(cell)
        if isinstance(found, dict) and len(found) == 1:  # Label Studio's {"choices": [...]}
            (found,) = found.values()
        if not isinstance(found, list) or any(type(each) not in (str, int) for each in found):
            raise ValueError(cell)
        return list(map(str, found))
    inner = cell[1:-1]
    if not re.sub(rf"{_QUOTED}|[\s,]", "", inner):
        return [single or double for single, double in re.findall(_QUOTED, inner)]
    if re.search(r"""[\[\]{}]|['"]\s*[:,]|\(['"]""", inner):
        raise ValueError(cell)
    if re.fullmatch(r"[\d\s]+", inner) and cell[0] == "[":
        return inner.split()
    return inner.split(",") if is_sure or (cell[0] == "[" and "," in inner) else None


def _by_row(marks: np.ndarray, classes: list[str]) -> list[Targets]:
    @functools.cache
    def targets(row: bytes) -> Targets:
        own = np.frombuffer(row, np.int8)
        return {classes[column]: int(own[column]) for column in np.flatnonzero(own).tolist()}

    return [targets(row.tobytes()) for row in marks]


def _spaced_tags(names: Collection[str], *, is_expected: bool) -> str | None:
    """Return a name that seems to be tags with spaces between them, if the names look like that.

    Names share words too, as ``red fox`` and ``red oak`` do. Only tags often stand alone as well,
    or make more combinations than there are words, and of any length.
    """
    sets = {name: frozenset(name.split()) for name in sorted(names)}
    counts = Counter(word for own in sets.values() for word in own)
    spaced = [name for name, own in sets.items() if len(own) > 1]
    shared = [name for name in spaced if any(counts[word] > 1 for word in sets[name])]
    known = set(sets.values())
    alone = [n for n in shared if all(w in sets or w.isdecimal() for w in sets[n])]
    nested = [n for n in shared if any(sets[n] - {word} in known for word in sets[n])]
    if is_expected or 2 * len(alone) >= len(spaced) or (nested and len(counts) < len(known)):
        return next(iter(alone + nested + shared), None)
    return None
