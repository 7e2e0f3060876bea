"""What the cells in a table's columns of labels mean."""

import functools
import json
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

from fvsvm._errors import FvsvmError
from fvsvm.data._manifest import Marks
from fvsvm.data._table import Row, Table

SEVERAL = "set data.several_labels=true if a photo may have several labels"
_MARK_WORDS = {"true": 1, "false": 0, "": 0, "?": -1}
_IGNORE = "?"
_NUMPY = re.compile(r"np\.\w+\(([^()]*)\)")  # as NumPy 2 prints a value: np.int64(1)
_LIST_END = r"""\[['"]|['"]\]|^\[[^\]]*$"""  # what is left of one that was cut short or added to
_QUOTED = r"""'([^']*)'|"([^"]*)\""""


def read_labels(table: Table, columns: list[int], several: Any, separator: str) -> list[Marks]:
    """Each row's marks. ``separator`` is a pattern, for within a cell."""
    if len(columns) > 1 and all(map(table.title, columns)) and hold_marks(table, columns):
        return _from_matrix(table, columns)
    if len(columns) == 1 and (vectors := marks_by_place(table.values(columns[0]))):
        return vectors

    @functools.cache
    def parts(cell: str) -> list[str]:
        found = listed_labels(cell, is_sure=several is True)
        return re.split(f"{separator}|\n", cell) if found is None else found

    def marks(row: Row) -> Marks:
        try:
            return marks_of(part for column in columns for part in parts(row.cell(column)))
        except ValueError as error:
            raise table.error(row, f"has {error}: write its labels as a, b or [a, b]") from error

    labels = table.values(columns[0])
    if several is True or len(columns) > 1:
        return list(map(marks, table.rows))
    firsts = dict(zip(labels[::-1], table.rows[::-1], strict=True))
    split = {label: marks(row) for label, row in firsts.items()}
    if lists := {label for label in firsts if listed_labels(label) is not None}:
        for label, row in firsts.items():
            if label not in lists and re.search(_LIST_END, label):
                raise table.error(row, f"has a broken list, {label[:60]!r}: write it as [a, b]")
        return [dict(split[c]) if not c or c in lists else {c: 1} for c in labels]
    counts = Counter(name for each in split.values() for name in each)
    for label, row in sorted(firsts.items(), key=lambda pair: pair[1]):
        if not label or "\n" in label:
            problem = "a label that spans lines" if label else "no label"
            raise table.error(row, f"has {problem}: give it one, or remove the line")
        is_shared = label not in split[label] and any(counts[name] > 1 for name in split[label])
        if is_shared and several == "auto":
            raise table.error(
                row, f"has the label {label[:60]!r}: {SEVERAL}, or false if that is one name"
            )
        is_spaced = re.fullmatch(r"\d+( \d+)+", label) and not firsts.keys().isdisjoint(
            label.split()
        )
        if is_spaced and several == "auto":
            raise table.error(
                row,
                f"has the label {label[:60]!r}: set data.label_separator=space if those are "
                "several, or data.several_labels=false",
            )
    return [{label: 1} for label in labels]


def marks_by_place(cells: Sequence[str]) -> list[Marks] | None:
    """If all are vectors of marks, as ``[0, 1, 0]`` is. Their classes count from 0."""
    vectors = {}
    for cell in dict.fromkeys(cells):
        vectors[cell] = [*map(mark_of, values_in(_NUMPY.sub(r"\1", cell)))]
        if None in vectors[cell] or not 1 < len(vectors[cell]) == len(vectors[cells[0]]):
            return None
    kept = (1, -1) if any(0 in each for each in vectors.values()) else (1,)
    return [{str(n): m for n, m in enumerate(vectors[cell]) if m and m in kept} for cell in cells]


def values_in(cell: str) -> list[str]:
    """Those of a vector, with or without brackets and commas."""
    return re.findall(r"[^\s,;\[\]()]+", cell)


def listed_labels(cell: str, *, is_sure: bool = False) -> list[str] | None:
    """Those of a list as JSON, Python or NumPy writes it, or None if the cell is no list."""
    if cell[:1] + cell[-1:] not in ("[]", "{}", "()"):
        return None
    cell = _NUMPY.sub(r"\1", cell)
    with suppress(json.JSONDecodeError, RecursionError):
        found = json.loads(cell)
        if isinstance(found, dict) and len(found) == 1:  # Label Studio's {"choices": [...]}
            (found,) = found.values()
        if not isinstance(found, list) or any(type(each) not in (str, int) for each in found):
            raise ValueError(f"the nested value {cell[:60]!r}")
        return list(map(str, found))
    inner = cell[1:-1]
    if not re.sub(rf"{_QUOTED}|[\s,]", "", inner):
        return [single or double for single, double in re.findall(_QUOTED, inner)]
    if re.search(r"""[\[\]{}]|['"]\s*[:,]|\(['"]""", inner):
        raise ValueError(f"the nested value {cell[:60]!r}")
    if re.fullmatch(r"[\d\s]+", inner) and cell[0] == "[":
        return inner.split()
    return inner.split(",") if is_sure or (cell[0] == "[" and "," in inner) else None


def marks_of(labels: Iterable[str]) -> Marks:
    """1 for each, or -1 for one that is written as ``?name``."""
    named = (label.strip() for label in labels)
    marks = {each.removeprefix(_IGNORE).strip(): -1 if each[:1] == _IGNORE else 1 for each in named}
    return {name: mark for name, mark in marks.items() if name}


@functools.lru_cache(maxsize=256)
def mark_of(text: str) -> int | None:
    try:
        return int(value) if (value := float(text)) in (-1, 0, 1) else None
    except ValueError:
        return _MARK_WORDS.get(text.lower())


def hold_marks(table: Table, columns: list[int]) -> bool:
    """Whether nearly all cells do, so that a mistyped mark is reported and is no class."""
    filled = [mark_of(cell) for column in columns for cell in table.values(column) if cell]
    return 4 * filled.count(None) < len(filled)


def _from_matrix(table: Table, columns: list[int]) -> list[Marks]:
    """A column for each class. One of just 1 and -1 has its negatives written as -1."""
    classes = [table.title(column) for column in columns]
    if twice := [name for name, count in Counter(classes).items() if count > 1]:
        raise FvsvmError(f"{table.file} has two columns called {twice[0]}: rename or remove one.")
    used = {cell for column in columns for cell in table.values(column)}
    ignores = any(mark_of(cell) == 0 or cell == _IGNORE for cell in used)
    found: list[Marks] = [{} for _ in table.rows]
    for row, marks in zip(table.rows, found, strict=True):
        for name, column in zip(classes, columns, strict=True):
            if (mark := mark_of(row.cell(column))) is None:
                raise table.error(
                    row,
                    f"has {row.cell(column)[:40]!r} under {name}: write 1 for yes, 0 for no or -1 "
                    "for ignore, or choose the columns with data.label_column",
                )
            if mark == 1 or (mark and ignores):
                marks[name] = mark
    return found
