"""Read files without paths: a label or a group for each row of an array, or names of classes."""

import re
from collections.abc import Collection
from dataclasses import replace

from fvsvm.data.labels import first_few, repeated
from fvsvm.data.manifest import Targets
from fvsvm.data.paths import AnyPath
from fvsvm.data.tables.headers import with_header
from fvsvm.data.tables.labels import SEVERAL, LabelParser, listed_labels
from fvsvm.data.tables.readers import read_cells, read_lines, read_table
from fvsvm.data.tables.roles import Columns, Role, assign_roles, label_role
from fvsvm.data.tables.table import (
    LABEL_WORDS,
    LIKELY,
    NUMBER_WORDS,
    REMARK_WORDS,
    SURE,
    Table,
    is_title,
    words,
)
from fvsvm.runtime.errors import FvsvmError
from fvsvm.runtime.logging import log

_NAME_WORDS = {"name", "names", "class", "classes", "category", "label", "labels"}
_LIST_WORDS = _NAME_WORDS | {"categories", "classnames", "list", "dataset", "objects", "species"}
_ID_WORDS = NUMBER_WORDS | {"label"}
_KEEP = "keep only that of the labels, with its rows in the order of the samples"
# Brackets around all, as Python and protobuf write them, or lines such as 2:ash.
_STRUCTURED = re.compile(r"(?s)([\[{]|[^\n]*\{\n).*[\]}]|(\d+ ?[:=]\D[^\n]*(\n|$))+")
_CODE = re.compile(r"[a-z]?\d+")  # as a number or a WordNet id is


def read_row_labels(file: AnyPath, count: int, what: str, parser: LabelParser) -> list[Targets]:
    """Return the targets of ``count`` samples, called ``what``, from a row for each."""
    table = _without_index(read_table(file, None, LABEL_WORDS | {"name", "names"}))
    if table.title(1):
        labels = label_role(table, parser.several is True, cure=_KEEP)
        remarks = [c + 1 for c in table.columns if is_title(table.title(c), REMARK_WORDS)]
        columns = assign_roles(table, [Role("remark", choice=remarks), labels])["label"]
        if len(columns + remarks) < len(table.columns):
            raise table.doubt("labels", table.columns, _KEEP)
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
    file: AnyPath, labels: Collection[str], *, is_darknet: bool = False
) -> dict[str, str]:
    """Return the name of each numbered label, from a table of both or rows that count from 0.

    A file that ``is_darknet``, as YOLO's is, has no header, and a number that ends a line is part
    of the name.
    """
    if not file.is_file():
        raise FvsvmError(f"There is no file at {file}: check data.classes.")
    labels = set(labels)
    names = _by_id(file, labels, is_darknet) or _by_place(file, labels, is_darknet)
    if missing := sorted(label for label in labels if not names.get(label)):
        raise FvsvmError(
            f"{file} has no name for some labels ({first_few(missing)}): give a line for each "
            "label, counted from 0, or a table with the columns id and name."
        )
    if twice := repeated(names[label] for label in sorted(labels)):
        raise FvsvmError(f"{file} lists {twice[0]} twice: give each class its own name.")
    return names


def _without_index(table: Table) -> Table:
    """Drop a column that counts the rows. Above it, pandas leaves the title empty."""
    if not table.header and table.values(0)[:2] == ["", "0"]:
        table = replace(table.only(slice(1, None)), header=next(table.rows()).cells)
    counts = [[*map(str, range(first, first + len(table)))] for first in (0, 1)]
    ids = (c for c in table.columns if not c or is_title(table.title(c), NUMBER_WORDS))
    index = next((c for c in ids if table.columns[1:] and table.values(c) in counts), None)
    if index is None:
        return table
    header = [title for column, title in enumerate(table.header or []) if column != index]
    cells = table.frame.drop(columns=index).to_numpy()
    # Without a separator, its rows are not taken for the file's whole lines.
    return replace(table.with_cells(cells), header=header, separator="")


def _as_one_column(table: Table, several: object = False) -> Table:
    """Join each row's cells again, since a name may hold the separator, or a row several labels."""
    table.require_no_errors(table.columns)
    typed = read_lines(table.file) if table.separator and table.columns[1:] else None
    texts = []
    for line, cells in table.rows():
        filled = [*filter(None, cells)]
        text = typed[line - 1].strip("\t;, ") if typed and filled[1:] else ", ".join(filled)
        if filled[1:] and several is not False and text[:1] + text[-1:] not in ("[]", "()"):
            if several == "auto":
                cure = f"keep only the labels, or {SEVERAL}, or false if the line is one name"
                raise table.error(line, f"has several cells ({text[:60]}): {cure}")
            text = text if typed and '"' not in text else "\n".join(filled)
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
    lines = range(last - count + 1, last + 1)
    return replace(table, frame=table.frame.reindex(lines, fill_value=""))


def _by_id(file: AnyPath, labels: set[str], is_darknet: bool) -> dict[str, str]:
    """Return names by a column of ids, or {} if there is none."""
    by_number = {_number(label): label for label in sorted(labels)}

    def label_of(cell: str) -> str:
        return cell if cell in labels else by_number.get(_number(cell), cell)

    def grade(cell: str) -> int:
        return SURE if label_of(cell) in labels else LIKELY * _number(cell).isdecimal()

    def find(free: list[int], _: Columns) -> list[int]:
        """Return the columns of ids. A weight of 1.0 is not the label 1, unless all labels fit."""
        found = {column: set(map(label_of, table.values(column))) for column in free}
        covering = [c for c in free if labels <= found[c] and len(found[c]) == len(table)]
        titled = [c for c in free if is_title(table.title(c), _ID_WORDS, LABEL_WORDS)]
        return covering or (titled or [c for c in free if not table.title(c)])[:1]

    ids_role = Role("id", find, titles=_ID_WORDS, cure="remove the others", meaning=label_of)
    table = read_cells([file], grade)
    if sum(any(map(grade, row.cells)) for row in table.rows()) < min(len(labels), len(table) / 2):
        return {}  # a few of the names hold a number
    table = with_header(table, grade)
    if table.separator == " " and len(table.header or ()) != len(table.columns):
        pairs = (not is_darknet and _ids_last(table, labels)) or _ids_first(table)
    elif table.columns[1:] and (ids := assign_roles(table, [ids_role])["id"]):
        pairs = [*zip(table.values(ids[0]), _names_in(table, ids[0] + 1), strict=True)]
    else:
        return {}
    known = labels.intersection(label_of(number) for number, _ in pairs)
    if not known or ("0" in labels - known and table.separator and not table.header):
        return {}  # they are names that start with a number, as 1 euro does
    names: dict[str, str] = {}
    for line, (number, name) in zip(table.lines, pairs, strict=True):
        if names.setdefault(label_of(number), name) != name and number:
            raise table.error(line, f"gives {number} a second name: remove one")
    return names


def _ids_first(table: Table) -> list[tuple[str, str]]:
    """Return each row's id and name, from lines such as ``1 red fox``."""
    rows = (row.cells for row in table.rows() if table.columns[1:])
    return [(cells[0], " ".join(cells[1:]).lstrip("-:= ")) for cells in rows]


def _ids_last(table: Table, labels: set[str]) -> list[tuple[str, str]]:
    """Return each row's id and name if the lines are such as ``abbey 0``, and not ``Grade 0``."""
    pairs = [(cells[-1], " ".join(cells[:-1])) for _, cells in table.rows()]
    is_first = all(_number(cell).isdecimal() for cell in table.values(0))
    fits = labels <= dict(pairs).keys() and not repeated(name for _, name in pairs)
    return pairs if fits and not is_first else []


def _by_place(file: AnyPath, labels: set[str], is_darknet: bool) -> dict[str, str]:
    """Return names by their rows' numbers. With no header of columns, a name may hold commas."""
    table = read_table(file, None, set() if is_darknet else _NAME_WORDS)
    is_numbered = any(all(map(str.isdecimal, table.values(c))) for c in table.columns)
    if table.columns[1:] and not table.header and (is_numbered or not table.separator):
        return {}  # it has ids, which do not fit
    names = _names_in(table, None) if table.title(1) else _as_one_column(table).values(0)
    if file.suffix.lower() == ".json" and not table.header:  # where an empty name keeps its place
        return {str(line - 1): name for line, name in zip(table.lines, names, strict=True)}
    if _STRUCTURED.fullmatch("\n".join(names)):
        raise FvsvmError(f"{file} is no plain list: write a name on each line, or a .json file.")
    may_have_header = not (is_darknet or table.header)
    if may_have_header and labels == set(map(str, range(len(names) - 1))):
        raise FvsvmError(
            f"{file} has one line more than there are labels, so {names[0]} may be a header or the "
            "name of 0: start the file with a header called name."
        )
    if is_darknet and str(len(names) - 1) not in labels and _starts_with_title(names):
        raise FvsvmError(
            f"No sample has the last name in {file}, so {names[0][:40]} may be a title or the name "
            "of 0: remove the first line if it is a title, and else the last."
        )
    if unused := [names[n] for n in {0, len(names) - 1} if names and str(n) not in labels]:
        log.warning(f"No sample has {first_few(unused)} of {file}. Its lines count from 0")
    return {str(number): name for number, name in enumerate(names)}


def _starts_with_title(names: list[str]) -> bool:
    """Return True if only the first name reads like a title. ``class a`` and ``class b`` do not."""
    titles = (n[:1] in "#[" or n[-1:] == ":" or _LIST_WORDS & {*words(n)} for n in names[:2])
    return [*map(bool, titles)] == [True, False]


def _names_in(table: Table, ids: int | None) -> list[str]:
    """Return the names of a table, whose ids are at this position from 1."""

    def find(free: list[int], _: Columns) -> list[int]:
        free = [column for column in free if any(table.values(column))] or free
        found = [c for c in free if NUMBER_WORDS.isdisjoint(words(table.title(c)))] or free
        named = [c for c in found if is_title(table.title(c), {"name"}, _NAME_WORDS)]
        spelled = [c for c in found if not all(map(_CODE.fullmatch, table.values(c)))]
        return named or spelled or found

    cure = "give it the title name in a header"
    roles = [Role("id", choice=ids), Role("name", find, titles=_NAME_WORDS, cure=cure)]
    return [*map(_last_of, table.values(assign_roles(table, roles)["name"][0]))]


def _last_of(cell: str) -> str:
    """Return the name in a list such as ``["n01440764", "tench"]``. Other text stays as it is."""
    found = re.fullmatch(r'\["[a-z]?\d+", "[^"]*"\]', cell) and listed_labels(cell)
    return found[-1] if found else cell


def _number(cell: str) -> str:
    """Return 1 for ``001``, ``1.0``, ``1.``, ``1:`` and ``1)``. Other text stays as it is."""
    found = re.fullmatch(r"0*(\d+)([.,]0+|[.:)])?", cell)
    return found[1] if found else cell
