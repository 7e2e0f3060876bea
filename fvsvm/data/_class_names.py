"""The names of numbered labels: from a table of both, or from lines that count from 0."""

import re
from collections.abc import Callable, Collection

from fvsvm._errors import FvsvmError
from fvsvm._labels import some
from fvsvm._progress import log
from fvsvm.data._places import Place
from fvsvm.data._table import (
    LABEL_WORDS,
    NUMBER_WORDS,
    SEPARATORS,
    SURE,
    Table,
    is_title,
    read_lines,
    read_table,
    split_rows,
    words,
)

_NAME_TITLES = {"name", "names", "class", "classes", "category", "label", "labels"}


def read_class_names(
    path: Place, labels: Collection[str], *, has_header: bool | None = None
) -> dict[str, str]:
    """``has_header`` is false for a format that never has one."""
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
            f"{path} has no name for some labels ({some(missing)}): give a line for each label, "
            "counted from 0, or a table with the columns id and name."
        )
    seen: dict[str, str] = {}
    for label in labels:
        if seen.setdefault(names[label], label) != label:
            raise FvsvmError(f"{path} lists {names[label]} twice: give each class its own name.")
    return names


def _by_id(table: Table, labels: set[str], label_of: Callable[[str], str]) -> dict[str, str]:
    """Empty unless a column has ids. In ``1 red fox`` only the first word can be one."""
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
    path: Place, lines: list[str], labels: set[str], has_header: bool | None
) -> dict[str, str]:
    """With no header of several columns, a name may hold commas."""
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
        log.warning(f"No sample has {some(unused)} of {path}. Its lines count from 0")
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
