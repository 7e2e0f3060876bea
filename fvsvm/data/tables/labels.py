"""Parse labels: in a table's cells, in a text file with a line a sample, or as names of numbers."""

import functools
import json
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from fvsvm.data.labels import first_few
from fvsvm.data.manifest import Targets
from fvsvm.data.paths import AnyPath
from fvsvm.data.tables.table import (
    LABEL_WORDS,
    NUMBER_WORDS,
    SEPARATORS,
    SURE,
    Row,
    Table,
    is_title,
    read_lines,
    read_table,
    split_rows,
    words,
)
from fvsvm.runtime.errors import FvsvmError
from fvsvm.runtime.logging import log

SEVERAL = "set data.several_labels=true if a photo may have several labels"
_TARGET_WORDS = {"true": 1, "false": 0, "": 0, "?": -1}
_IGNORE = "?"
_NUMPY = re.compile(r"np\.\w+\(([^()]*)\)")  # as NumPy 2 prints a value: np.int64(1)
_LIST_END = r"""\[['"]|['"]\]|^\[[^\]]*$"""  # what is left of one that was cut short or added to
_QUOTED = r"""'([^']*)'|"([^"]*)\""""

_NAME_TITLES = {"name", "names", "class", "classes", "category", "label", "labels"}


def read_labels(table: Table, columns: list[int], several: Any, separator: str) -> list[Targets]:
    """Return each row's targets. ``separator`` is the pattern that splits a cell's labels."""
    if len(columns) > 1 and all(map(table.title, columns)) and hold_targets(table, columns):
        return _from_matrix(table, columns)
    if len(columns) == 1 and (vectors := targets_by_position(table.values(columns[0]))):
        return vectors

    @functools.cache
    def parts(cell: str) -> list[str]:
        found = listed_labels(cell, is_sure=several is True)
        return re.split(f"{separator}|\n", cell) if found is None else found

    def targets(row: Row) -> Targets:
        try:
            return targets_of(part for column in columns for part in parts(row.cell(column)))
        except ValueError as error:
            raise table.error(row, f"has {error}: write its labels as a, b or [a, b]") from error

    labels = table.values(columns[0])
    if several is True or len(columns) > 1:
        return list(map(targets, table.rows))
    firsts = dict(zip(labels[::-1], table.rows[::-1], strict=True))
    split = {label: targets(row) for label, row in firsts.items()}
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


def targets_by_position(cells: Sequence[str]) -> list[Targets] | None:
    """Return targets for classes counted from 0, if all cells are vectors such as ``[0, 1, 0]``."""
    vectors = {}
    for cell in dict.fromkeys(cells):
        vectors[cell] = [*map(target_of, values_in(_NUMPY.sub(r"\1", cell)))]
        if None in vectors[cell] or not 1 < len(vectors[cell]) == len(vectors[cells[0]]):
            return None
    kept = (1, -1) if any(0 in each for each in vectors.values()) else (1,)
    return [{str(n): m for n, m in enumerate(vectors[cell]) if m and m in kept} for cell in cells]


def values_in(cell: str) -> list[str]:
    """Split a vector's text into its values, with or without brackets and commas."""
    return re.findall(r"[^\s,;\[\]()]+", cell)


def listed_labels(cell: str, *, is_sure: bool = False) -> list[str] | None:
    """Return the labels of a list as JSON, Python or NumPy writes it, or None if it is no list."""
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


def targets_of(labels: Iterable[str]) -> Targets:
    """Return the target 1 for each label, or -1 for one that is written as ``?name``."""
    named = (label.strip() for label in labels)
    targets = {
        each.removeprefix(_IGNORE).strip(): -1 if each[:1] == _IGNORE else 1 for each in named
    }
    return {name: target for name, target in targets.items() if name}


@functools.lru_cache(maxsize=256)
def target_of(text: str) -> int | None:
    """Return the target that a cell states, 1, 0 or -1, or None if it states none."""
    try:
        return int(value) if (value := float(text)) in (-1, 0, 1) else None
    except ValueError:
        return _TARGET_WORDS.get(text.lower())


def hold_targets(table: Table, columns: list[int]) -> bool:
    """Return True if nearly all cells are targets, so that a typo is reported and is no class."""
    filled = [target_of(cell) for column in columns for cell in table.values(column) if cell]
    return 4 * filled.count(None) < len(filled)


def read_names(path: Path, count: int, what: str, *, whole_lines: bool) -> list[str]:
    """Read a name from each of ``count`` lines. Unless ``whole_lines``, refuse a separator."""
    names = []
    header, lines = _lines(path, count, what)
    if len(_split(header, path)) > 1 and whole_lines:
        raise FvsvmError(
            f"{path} has several columns ({header[:60]}): keep only that of the names."
        )
    for number, line in lines:
        found = _split(line, path)
        if len(found) > 1 and not whole_lines:
            raise FvsvmError(
                f"Line {number} of {path} has several cells ({line[:60]}): keep only the column "
                "of labels, or set data.several_labels=true if each cell is a label, or false if "
                "the line is one name."
            )
        if not found:
            raise FvsvmError(f"Line {number} of {path} is empty: give each of the {what} a name.")
        names.append(found[0] if len(found) == 1 else line.strip(SEPARATORS))
    return names


def read_group_names(path: Path) -> list[str]:
    """Read a group from each line that is not empty, below any header that is called group."""
    names = [name for line in read_lines(path) if (name := line.strip().strip(SEPARATORS + ' "'))]
    return names[1:] if names[:1] and names[0].lower() in ("group", "groups") else names


def read_label_sets(path: Path, count: int, what: str) -> list[Targets]:
    """Read the targets of ``count`` samples, from a line of several labels each."""
    lines = [line for _, line in _lines(path, count, what)[1]]
    sets = targets_by_position([line.strip('"') for line in lines])
    return sets or [targets_of(_split(line, path)) for line in lines]


def read_class_names(
    path: AnyPath, labels: Collection[str], *, has_header: bool | None = None
) -> dict[str, str]:
    """Return the name of each numbered label, from a table of both or lines that count from 0.

    ``has_header`` is false for a format that never has one.
    """
    if not path.is_file():
        raise FvsvmError(f"There is no file at {path}: check data.classes.")
    lines, labels = read_lines(path), set(labels)
    by_number = {_number(label): label for label in sorted(labels)}

    def label_of(cell: str) -> str:
        return cell if cell in labels else by_number.get(_number(cell), cell)

    table = read_table(path, lambda row: SURE * any(label_of(c) in labels for c in row), lines)
    names = _by_id(table, labels, label_of) or _by_place(path, lines, labels, has_header)
    if missing := sorted(label for label in labels if not names.get(label)):
        raise FvsvmError(
            f"{path} has no name for some labels ({first_few(missing)}): give a line for each "
            "label, counted from 0, or a table with the columns id and name."
        )
    seen: dict[str, str] = {}
    for label in labels:
        if seen.setdefault(names[label], label) != label:
            raise FvsvmError(f"{path} lists {names[label]} twice: give each class its own name.")
    return names


def _from_matrix(table: Table, columns: list[int]) -> list[Targets]:
    """Return each row's targets from a column for each class. With only 1 and -1, -1 is no."""
    classes = [table.title(column) for column in columns]
    if twice := [name for name, count in Counter(classes).items() if count > 1]:
        raise FvsvmError(f"{table.file} has two columns called {twice[0]}: rename or remove one.")
    used = {cell for column in columns for cell in table.values(column)}
    ignores = any(target_of(cell) == 0 or cell == _IGNORE for cell in used)
    found: list[Targets] = [{} for _ in table.rows]
    for row, targets in zip(table.rows, found, strict=True):
        for name, column in zip(classes, columns, strict=True):
            if (target := target_of(row.cell(column))) is None:
                raise table.error(
                    row,
                    f"has {row.cell(column)[:40]!r} under {name}: write 1 for yes, 0 for no or -1 "
                    "for ignore, or choose the columns with data.label_column",
                )
            if target == 1 or (target and ignores):
                targets[name] = target
    return found


def _split(line: str, path: Path) -> list[str]:
    """Split a line at the first separator outside quotes, or as a list in brackets."""
    separator = next((c for c in "".join(line.split('"')[::2]) if c in SEPARATORS), "\t")
    cells = [cell for row in split_rows([line], separator, path) for cell in row.cells if cell]
    try:
        listed = listed_labels(cells[0] if line[:1] == '"' and len(cells) == 1 else line)
    except ValueError as error:
        raise FvsvmError(f"{path} has {error}: write its labels as a, b or [a, b].") from error
    return cells if listed is None else listed


def _lines(path: Path, count: int, what: str) -> tuple[str, list[tuple[int, str]]]:
    """Any header, and the numbered lines of data. ``count`` tells whether empty ones are data."""
    every = list(enumerate(map(str.strip, read_lines(path)), 1))
    filled = [(number, line) for number, line in every if line.strip(SEPARATORS + ' "')]
    texts, readings = [line for _, line in filled], [("", filled), ("", every)]
    # A header may have a title above it, and differs from a label in that it never comes again.
    for number, line in filled[:5]:
        word = "".join(_split(line, path)[:1]).lower()
        is_known = is_title(word, LABEL_WORDS | {"name", "names"}) and not word[-1].isdigit()
        if is_known and texts.count(line) == 1:
            below = [(line, [each for each in lines if each[0] > number]) for _, lines in readings]
            # The other words may also be the name of a class.
            readings = below + ([] if word.startswith(("label", "class")) else readings)
            break
    else:
        has_gap = len(filled) == count == len(every) - 1 > 0 and {every[0], every[-1]} <= {*filled}
        if has_gap and texts.count(texts[0]) == 1:
            raise FvsvmError(
                f"{path} has an empty line, which is a missing label if {texts[0][:40]} is a "
                "header: fill it in or remove it. A header must be called label."
            )
    for header, lines in readings:
        if len(lines) == count:
            return header, lines
    raise FvsvmError(
        f"{path} has {len(readings[0][1]):,} labels for {count:,} {what}: give each one line. "
        "A header must be called label."
    )


def _by_id(table: Table, labels: set[str], label_of: Callable[[str], str]) -> dict[str, str]:
    """Return names by a column of ids, or {} if there is none. In ``1 red fox`` the id is first."""
    is_words = table.separator == " " and len(table.header) != len(table.columns)

    def merit(column: int) -> tuple[bool, ...]:
        title, values = table.title(column), set(map(label_of, table.values(column)))
        is_id = is_title(title, NUMBER_WORDS | {"label"}, LABEL_WORDS)
        return labels <= values and len(values) == len(table.rows), is_id, bool(title)

    ids = max(table.columns[:1] if is_words else table.columns, key=merit, default=0)
    covers, is_id, is_titled = merit(ids)
    is_measure = is_titled and not covers and not is_id  # a weight of 1.0 is not the label 1
    known = labels.intersection(map(str if is_measure else label_of, table.values(ids)))
    if len(table.columns) < 2 or not known or ("0" in labels - known and not table.header):
        return {}
    column = None if is_words else _names_column(table, [c for c in table.columns if c != ids])
    names: dict[str, str] = {}
    for row in table.rows:
        name = " ".join(row.cells[1:]).lstrip("-:= ") if column is None else row.cell(column)
        if names.setdefault(label := label_of(row.cell(ids)), name) != name and label:
            raise table.error(row, f"gives {label} a second name: remove one")
    return names


def _by_place(
    path: AnyPath, lines: list[str], labels: set[str], has_header: bool | None
) -> dict[str, str]:
    """Return names by their lines' numbers. With no header of columns, a name may hold commas."""
    rows = read_table(path, lambda _: 0, lines).rows  # all, since a name may look like an id
    top = next((r for r in rows[:5] if any(map(_is_name_title, r.cells))), None)
    top = None if has_header is False else top
    if top and len(top.cells) > 1:
        table = Table(path, top.cells, [r for r in rows if r > top and r.cells != top.cells])
        names = table.values(_names_column(table, list(table.columns)))
    else:
        below = (line.strip().strip(SEPARATORS) for line in lines[top.line if top else 0 :])
        whole = split_rows((line for line in below if line[:2] != "# "), "\0", path)
        names = [row.cells[0] for row in whole if not top or row.cells != top.cells]
    if not top and has_header is None and labels == set(map(str, range(len(names) - 1))):
        raise FvsvmError(
            f"{path} has one line more than there are labels, so {names[0]} may be a header or the "
            "name of 0: start the file with a header called name."
        )
    if unused := [names[n] for n in {0, len(names) - 1} if names and str(n) not in labels]:
        log.warning(f"No sample has {first_few(unused)} of {path}. Its lines count from 0")
    return {str(number): name for number, name in enumerate(names)}


def _names_column(table: Table, columns: list[int]) -> int:
    titled = [column for column in columns if _is_name_title(table.title(column))]
    found = [column for column in titled if "name" in words(table.title(column))] or titled
    found = found or [column for column in columns if table.title(column)] or columns
    if len(found) != 1:
        raise table.doubt("the names", found, "give it the title name in a header")
    return found[0]


def _is_name_title(cell: str) -> bool:
    is_id = NUMBER_WORDS.intersection(words(cell)) or any(map(str.isdigit, cell))
    return is_title(cell, _NAME_TITLES, LABEL_WORDS) and not is_id


def _number(cell: str) -> str:
    """1 for ``001``, ``1.0``, ``1.``, ``1:`` and ``1)``. Other text stays as it is."""
    found = re.fullmatch(r"0*(\d+)([.,]0+|[.:)])?", cell)
    return found[1] if found else cell
