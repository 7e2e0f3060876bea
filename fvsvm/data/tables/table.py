"""Read a text table as editors and spreadsheets save it, and find its separator and header.

Its caller knows a row of data on sight. That tells the separator, and what stands above the first
such row is a title or the header.
"""

import csv
import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from fvsvm.data.images.loading import LazyImage
from fvsvm.data.labels import first_few
from fvsvm.data.paths import AnyPath
from fvsvm.runtime.errors import FvsvmError
from fvsvm.runtime.limits import MAX_TEXT_BYTES, require_within

SEPARATORS = "\t;,"
SAMPLED = 200  # rows that tell a table's form
LIKELY, SURE = 1, 2  # that a row holds data

PATH_WORDS = {"path", "filepath", "file", "filename", "fname", "image", "img", "photo", "id"}
LABEL_WORDS = {"label", "class", "category", "target", "tag", "y", "fine", "classname", "choice"}
LABEL_WORDS |= {"labels", "classes", "categories", "targets", "tags", "choices", "classid", "cls"}
GROUP_WORDS = {"coarse", "group", "super", "superclass", "supercategory"}
NUMBER_WORDS = {"id", "ids", "index", "idx", "number", "num", "int"}
# These may stand in any title, and say nothing of what its column is about.
_FILLERS = NUMBER_WORDS | {"name", "names", "str", "text", "image", "true", "gt", "ground", "truth"}

Grade = Callable[[list[str]], int]  # of a row's cells: 0, LIKELY or SURE


class Row(NamedTuple):
    line: int
    cells: list[str]

    def cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""


@dataclass
class Table:
    """Rows of text cells from a file of any format, with their header."""

    file: AnyPath
    header: list[str]  # empty if there is none
    rows: list[Row]
    separator: str = ""
    unit: str = "Line"  # what its rows' numbers count
    images: dict[int, dict[int, LazyImage]] = field(default_factory=dict)  # by column and row
    roots: list[AnyPath] = field(default_factory=list)  # where else its paths may start
    notes: list[str] = field(default_factory=list)  # on rows that were left out

    @cached_property
    def columns(self) -> range:
        return range(max([len(self.header), *(len(row.cells) for row in self.rows)]))

    def column(self, choice: int | str, key: str) -> int:
        """Return the index of the column with this title, or at this position from 1."""
        titles, text = [_plain(title) for title in self.header], _plain(str(choice))
        if isinstance(choice, int) and choice - 1 in self.columns:
            return choice - 1
        if titles.count(text) == 1:
            return titles.index(text)
        named = (
            f"a title that stands once among {first_few(self.header)}, or " if self.header else ""
        )
        raise FvsvmError(
            f"{key}={choice} is no column of {self.file}: use {named}a position from 1 to "
            f"{len(self.columns)}."
        )

    def title(self, column: int) -> str:
        return Row(0, self.header).cell(column)

    def name(self, column: int) -> str:
        return self.title(column)[:40] or f"column {column + 1}"

    def values(self, column: int) -> list[str]:
        return [row.cell(column) for row in self.rows]

    def error(self, row: Row, problem: str) -> FvsvmError:
        return FvsvmError(f"{self.unit} {row.line} of {self.file} {problem}.")

    def doubt(self, what: str, columns: Iterable[int], cure: str) -> FvsvmError:
        """Return the error for columns that may each hold ``what``, with their first values."""
        firsts = {c: [v[:30] for v in dict.fromkeys(self.values(c)) if v][:3] for c in columns}
        shown = [f"{self.name(c)} ({', '.join(values)})" for c, values in firsts.items()]
        more = f" and {len(shown) - 12} more" if shown[12:] else ""
        return FvsvmError(
            f"It is not clear which column of {self.file} holds {what}. It has "
            f"{', '.join(shown[:12])}{more}: {cure}."
        )


def read_lines(path: AnyPath) -> list[str]:
    require_within(path.stat().st_size, MAX_TEXT_BYTES, path, "bytes", "check that it is the list")
    try:
        text = path.read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise FvsvmError(f"Line {line} of {path} is not UTF-8 text: save it as UTF-8.") from error
    if "\0" in text:
        raise FvsvmError(f"{path} is not UTF-8 text: save it as UTF-8.")
    return text.removesuffix("\n").split("\n")


def read_table(file: AnyPath, grade: Grade, lines: list[str] | None = None) -> Table:
    """Read a text table, without title lines, ``#`` comments, empty rows and repeated headers."""
    lines = read_lines(file) if lines is None else lines

    def merit(separator: str) -> tuple[int, ...]:
        rows = [row.cells[:SAMPLED] for row in split_rows(lines[:SAMPLED], separator, file)]
        grades = [(grade(cells), len(cells) > 1) for cells in rows]
        parted = sum(is_parted for _, is_parted in grades) * (separator in SEPARATORS)
        return sum(g * is_parted for g, is_parted in grades), sum(g for g, _ in grades), parted

    def is_comment(row: Row) -> bool:
        return row.cells[0][0:1] == "#" and (row.cells[0] == "#" or grade(row.cells) < SURE)

    separator = max(SEPARATORS + "| ", key=merit)  # on a tie the first, since spaces also pad
    rows = split_rows(lines, separator, file)
    for row in rows:  # a note may span lines, but an open quote takes in the rows below it
        inside = (line for cell in row.cells for line in cell.split("\n")[1:])
        if any(grade([cell.strip(' "') for cell in line.split(separator)]) for line in inside):
            raise FvsvmError(f"Line {row.line} of {file} opens a quote: close it on that line.")
    start = next((n for n, row in enumerate(rows) if grade(row.cells) and not is_comment(row)), 0)
    header, start = _header(rows[:start], rows[start : start + SAMPLED])
    body = [row for row in rows[start:] if row.cells != header and not is_comment(row)]
    is_remark = separator == " " and header[:1] == ["#"]
    return Table(file, header[1:] if is_remark else header, body, separator)


def table_of(file: AnyPath, records: Sequence[Mapping[str, Any]]) -> Table:
    """Build a table from the records of a typed format. An image's cell holds its name."""
    header = list(dict.fromkeys(key for record in records for key in record))
    table = Table(file, header, [], unit="Row")
    for number, record in enumerate(records, 1):
        values = [record.get(title) for title in header]
        table.rows.append(Row(number, [*map(_as_text, values)]))
        for column, value in enumerate(values):
            if isinstance(value, LazyImage):
                table.images.setdefault(column, {})[number] = value
    return table


def _as_text(value: Any) -> str:
    if isinstance(value, LazyImage):
        return value.title()
    if isinstance(value, list | dict):
        return json.dumps(value, default=str)
    return "" if value is None or value != value else str(value).strip()


def _header(above: list[Row], below: list[Row]) -> tuple[list[str], int]:
    """The header, and where the data starts. A faulty row of data must not pass for a title."""
    width = max((len(row.cells) for row in below), default=0)
    starts = {(c, cell.partition("/")[0]) for row in below for c, cell in enumerate(row.cells)}
    known = PATH_WORDS | LABEL_WORDS | {"name"}
    header: list[str] = []
    is_titled = False
    for number, (_, cells) in enumerate(above):
        if len(cells) > 1 and any(is_title(c, known) and not re.search(r"\d", c) for c in cells):
            header, is_titled = cells, True
        elif len(cells) == width > 1 or len(cells) == width - 1 > 2:  # the last may have no title
            own = {(c, cell.partition("/")[0]) for c, cell in enumerate(cells) if cell}
            if cells[0][:1] != "#" and not own.isdisjoint(starts):
                return header, number
            header = header if is_titled else cells
    return header, len(above)


def split_rows(lines: Iterable[str], separator: str, path: AnyPath) -> list[Row]:
    """Return the rows that hold something. Cells keep their columns, and quotes may span lines."""
    reader = csv.reader((f"{line}\n" for line in lines), delimiter=separator, skipinitialspace=True)
    rows, line = [], 1
    try:
        for found in reader:
            row = [cell.strip() for cell in found]
            while row and not row[-1]:
                row.pop()
            if row:
                rows.append(Row(line, row))
            line = reader.line_num + 1
    except csv.Error as error:
        raise FvsvmError(
            f"Line {line} of {path} has too long a cell: close the quote that opens there."
        ) from error
    return rows


def words(title: str) -> list[str]:
    """Split a title such as ``Class Name``, ``class_name`` or ``className`` into its words."""
    return re.findall(r"[^\W\d_]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", title).lower())


def is_title(title: str, role: Set[str], also: Set[str] = frozenset()) -> bool:
    """Return True if a whole title names this role, as ``class_id`` does and ``age_class`` not."""
    own = set(words(title))
    return bool(own & role) and own <= role | also | _FILLERS


def _plain(title: str) -> str:
    return " ".join(title.lstrip("#").replace("_", " ").casefold().split())
