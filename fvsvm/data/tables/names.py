"""Read files without paths: a label or a group for each row of an array, or names of classes."""

import re
from collections.abc import Collection
from dataclasses import replace

from fvsvm.data.labels import first_few
from fvsvm.data.manifest import Targets
from fvsvm.data.paths import AnyPath
from fvsvm.data.tables.labels import SEVERAL, LabelParser, listed_labels
from fvsvm.data.tables.readers import read_lines, read_table
from fvsvm.data.tables.roles import Role, assign_roles, label_role
from fvsvm.data.tables.table import LABEL_WORDS, NUMBER_WORDS, SURE, Table, is_title, words
from fvsvm.runtime.errors import FvsvmError
from fvsvm.runtime.logging import log

_NAME_WORDS = {"name", "names", "class", "classes", "category", "label", "labels"}
_CODE = re.compile(r"[a-z]?\d+")  # as a number or a WordNet id is


def read_row_labels(file: AnyPath, count: int, what: str, parser: LabelParser) -> list[Targets]:
    """Return the targets of ``count`` samples, called ``what``, from a row for each."""
    table = read_table(file, None, LABEL_WORDS | {"name", "names"})
    several = parser.several is True
    if len([*filter(None, table.header or ())]) > 1:
        cure = "call it label, and rename any other column of that name"
        columns = assign_roles(table, [label_role(table, several, cure=cure)])["label"]
    else:
        table, columns = _with_empty_rows(_as_one_column(table, parser.several), count), [0]
    if len(table) != count:
        raise FvsvmError(
            f"{file} has {len(table):,} labels for {count:,} {what}: give each one line. A header "
            "must be called label."
        )
    targets = parser.targets(table, columns)
    parser.require_parted(targets, file)
    return targets


def read_group_names(file: AnyPath) -> list[str]:
    """Read a group from each row, below any header that is called group."""
    return _as_one_column(read_table(file, None, {"group", "groups"})).values(0)


def read_class_names(
    file: AnyPath, labels: Collection[str], *, has_header: bool | None = None
) -> dict[str, str]:
    """Return the name of each numbered label, from a table of both or rows that count from 0.

    ``has_header`` is false for a format that never has one.
    """
    if not file.is_file():
        raise FvsvmError(f"There is no file at {file}: check data.classes.")
    names = _by_id(file, set(labels)) or _by_place(file, set(labels), has_header)
    if missing := sorted(label for label in labels if not names.get(label)):
        raise FvsvmError(
            f"{file} has no name for some labels ({first_few(missing)}): give a line for each "
            "label, counted from 0, or a table with the columns id and name."
        )
    seen: dict[str, str] = {}
    for label in labels:
        if seen.setdefault(names[label], label) != label:
            raise FvsvmError(f"{file} lists {names[label]} twice: give each class its own name.")
    return names


def _as_one_column(table: Table, several: object = False) -> Table:
    """Join each row's cells again, since a name may hold the separator, or a row several labels."""
    if table.title(1) and not table.title(0):  # pandas writes its index without a title
        return table.with_cells({0: table.values(1)})
    typed, texts = read_lines(table.file) if table.separator and table.columns[1:] else None, []
    for line, cells in table.rows():
        filled = [*filter(None, cells)]
        text = (
            (typed[line - 1].strip("\t;, ") if typed else ", ".join(filled))
            if filled[1:]
            else filled[0]
        )
        if filled[1:] and several is not False and text[:1] + text[-1:] not in ("[]", "()"):
            if several == "auto":
                cure = f"keep only the labels, or {SEVERAL}, or false if the line is one name"
                raise table.error(line, f"has several cells ({text[:60]}): {cure}")
            text = "\n".join(filled)
        texts.append(text)
    return table.with_cells({0: texts})


def _with_empty_rows(table: Table, count: int) -> Table:
    """Put back the empty lines, as samples without a label, if it takes them to reach ``count``."""
    if not table or len(table) > count:
        return table
    last = len(read_lines(table.file)) if table.separator else table.lines[-1]
    if len(table) == count:
        has_gap = table.lines[-1] == last == count + 1 and table.lines[0] == 1
        if has_gap and (values := table.values(0)).count(values[0]) == 1:
            raise FvsvmError(
                f"{table.file} has an empty line, which is a missing label if {values[0][:40]} is "
                "a header: fill it in or remove it. A header must be called label."
            )
        return table
    if last != count + bool(table.header):
        return table
    return replace(
        table, frame=table.frame.reindex(range(last - count + 1, last + 1), fill_value="")
    )


def _by_id(file: AnyPath, labels: set[str]) -> dict[str, str]:
    """Return names by a column of ids, or {} if there is none. In ``1 red fox`` the id is first."""
    by_number = {_number(label): label for label in sorted(labels)}

    def label_of(cell: str) -> str:
        return cell if cell in labels else by_number.get(_number(cell), cell)

    table = read_table(file, lambda cell: SURE * (label_of(cell) in labels))
    is_words = table.separator == " " and len(table.header or ()) != len(table.columns)

    def merit(column: int) -> tuple[bool, ...]:
        title, values = table.title(column), set(map(label_of, table.values(column)))
        is_id = is_title(title, NUMBER_WORDS | {"label"}, LABEL_WORDS)
        return labels <= values and len(values) == len(table), is_id, bool(title)

    ids = max(table.columns[:1] if is_words else table.columns, key=merit, default=0)
    covers, is_id, is_titled = merit(ids)
    is_measure = is_titled and not covers and not is_id  # a weight of 1.0 is not the label 1
    known = labels.intersection(map(str if is_measure else label_of, table.values(ids)))
    is_typed = table.header or not table.separator
    if len(table.columns) < 2 or not known or ("0" in labels - known and not is_typed):
        return {}
    if is_words:
        texts = [" ".join(row.cells[1:]).lstrip("-:= ") for row in table.rows()]
    else:
        texts = _names_in(table, ids + 1)
    names: dict[str, str] = {}
    for line, label, name in zip(table.lines, map(label_of, table.values(ids)), texts, strict=True):
        if names.setdefault(label, name) != name and label:
            raise table.error(line, f"gives {label} a second name: remove one")
    return names


def _by_place(file: AnyPath, labels: set[str], has_header: bool | None) -> dict[str, str]:
    """Return names by their rows' numbers. With no header of columns, a name may hold commas."""
    table = read_table(file, None, set() if has_header is False else _NAME_WORDS)
    names = _names_in(table, None) if table.title(1) else _as_one_column(table).values(0)
    if (
        table.separator
        and not table.header
        and has_header is None
        and labels == set(map(str, range(len(names) - 1)))
    ):
        raise FvsvmError(
            f"{file} has one line more than there are labels, so {names[0]} may be a header or the "
            "name of 0: start the file with a header called name."
        )
    if unused := [names[n] for n in {0, len(names) - 1} if names and str(n) not in labels]:
        log.warning(f"No sample has {first_few(unused)} of {file}. Its lines count from 0")
    return {str(number): name for number, name in enumerate(names)}


def _names_in(table: Table, ids: int | None) -> list[str]:
    """Return the names of a table whose ids are at this position. Codes are names only if alone."""

    def find(free: list[int], _: object) -> list[int]:
        free = [column for column in free if any(table.values(column))]
        titles = {column: set(words(table.title(column))) for column in free}
        found = [column for column in free if not titles[column] & NUMBER_WORDS] or free
        named = [c for c in found if "name" in titles[c] and is_title(table.title(c), _NAME_WORDS)]
        return (
            named or [c for c in found if not all(map(_CODE.fullmatch, table.values(c)))] or found
        )

    cure = "give it the title name in a header"
    roles = [Role("id", lambda *_: [], ids), Role("name", find, titles=_NAME_WORDS, cure=cure)]
    return [
        _last_of(name)
        for c in assign_roles(table, roles)["name"] or [-1]
        for name in table.values(c)
    ]


def _last_of(cell: str) -> str:
    """Return the name in a list such as ``["n01440764", "tench"]``. Other text stays as it is."""
    found = re.fullmatch(r'\["[a-z]?\d+", "[^"]*"\]', cell) and listed_labels(cell)
    return found[-1] if found else cell


def _number(cell: str) -> str:
    """Return 1 for ``001``, ``1.0``, ``1.``, ``1:`` and ``1)``. Other text stays as it is."""
    found = re.fullmatch(r"0*(\d+)([.,]0+|[.:)])?", cell)
    return found[1] if found else cell
