"""The ``Table``, a frame of text cells, and the words by which its titles are understood."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fvsvm.data.images.loading import LazyImage
from fvsvm.data.labels import first_few
from fvsvm.data.paths import AnyPath
from fvsvm.runtime.errors import FvsvmError

if TYPE_CHECKING:  # pandas is imported with the first table, since most commands read none
    from pandas import DataFrame

SAMPLED = 200  # rows that tell a table's form

# A table's key is what its rows are about, such as a photo. A grade says whether a cell is one.
Grade = Callable[[str], int]
LIKELY, SURE = 1, 2

PATH_WORDS = {"path", "filepath", "file", "filename", "fname", "image", "img", "photo", "id"}
PATH_WORDS |= {"picture"}
LABEL_WORDS = {"label", "class", "category", "target", "tag", "y", "fine", "classname", "choice"}
LABEL_WORDS |= {"labels", "classes", "categories", "targets", "tags", "choices", "classid", "cls"}
LABEL_WORDS |= {"labelname"}
REMARK_WORDS = {"note", "notes", "remark", "remarks", "comment", "comments"}
TITLE_WORDS = PATH_WORDS | LABEL_WORDS | {"name", "child", "parent"}
NUMBER_WORDS = {"id", "ids", "index", "idx", "number", "num", "int"}
SHEET_ERRORS = {"#N/A", "#REF!", "#VALUE!", "#DIV/0!", "#NAME?", "#NUM!", "#NULL!", "#SPILL!"}
WITHHELD = "-1 (no label)"  # the cell for Hugging Face's -1, since a class may be called -1
# These may stand in any title, and say nothing of what its column is about.
_FILLERS = NUMBER_WORDS | {"name", "names", "str", "text", "image", "true", "gt", "ground", "truth"}


class Row(NamedTuple):
    """A row's number in its file, and its cells up to the last that is filled."""

    line: int
    cells: list[str]

    def cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""


@dataclass
class Table:
    """The rows of a file that hold something, as text, indexed by their numbers in the file."""

    file: AnyPath
    frame: "DataFrame"
    header: list[str] | None = None  # None while it is among the rows, and empty if there is none
    separator: str = ""  # of a text file
    images: dict[int, dict[int, LazyImage]] = field(default_factory=dict)  # by column and row
    roots: list[AnyPath] = field(default_factory=list)  # where else its format lets paths start
    has_class_names: bool = False  # whether its labels come from a list of classes in the file
    notes: list[str] = field(default_factory=list)  # on rows that were left out

    @classmethod
    def of(cls, file: AnyPath, rows: Any, *, is_titled: bool) -> "Table":
        """Build a table from whatever makes a ``DataFrame``. An image's cell gets its name."""
        from pandas import DataFrame

        given = DataFrame(rows, dtype=object)
        with np.errstate(invalid="ignore"):  # a missing value is NaN
            cells = np.frompyfunc(_as_text, 1, 1)(values := given.to_numpy())
        frame = DataFrame(cells, index=range(1, len(given) + 1), dtype=object)
        header = [*map(_as_text, given.columns)] if is_titled else None
        table = cls(file, frame[(cells != "").any(axis=1)], header)
        for column in table.columns if is_titled else ():
            own = enumerate(values[:, column], 1)
            if images := {line: each for line, each in own if isinstance(each, LazyImage)}:
                table.images[column] = images
        return table

    def __len__(self) -> int:
        return len(self.frame)

    @property
    def columns(self) -> range:
        return range(self.frame.shape[1])

    @property
    def lines(self) -> list[int]:
        return self.frame.index.tolist()

    def values(self, column: int) -> list[str]:
        return self.frame[column].tolist() if column in self.columns else [""] * len(self)

    def distinct(self, column: int) -> list[str]:
        return [*dict.fromkeys(self.values(column))]

    def rows(self) -> Iterator[Row]:
        for line, cells in zip(self.frame.index, map(list, self.frame.to_numpy()), strict=True):
            while cells and not cells[-1]:
                cells.pop()
            yield Row(line, cells)

    def only(self, rows: Sequence[bool] | np.ndarray | slice) -> "Table":
        return replace(self, frame=self.frame.iloc[rows])

    def labelled(self, columns: Sequence[int] = ()) -> "Table":
        """Drop the rows whose label is withheld in one of these columns, or by default in any."""
        if not self.has_class_names:
            return self
        is_kept = (self.frame[[*(columns or self.columns)]] != WITHHELD).all(axis=1).to_numpy()
        if count := len(self) - is_kept.sum():
            self.notes.append(f"Rows of {self.file} with the label -1 are left out: {count:,}")
        return self.only(is_kept)

    def require_rows(self) -> None:
        if not self:
            cause = f"has no labelled rows. {self.notes[-1]}" if self.notes else "is empty"
            raise FvsvmError(f"{self.file} {cause}: give a path and a label on each line.")

    def with_cells(self, cells: Any) -> "Table":
        """Return the same rows with other cells (N, any)."""
        return replace(self, frame=type(self.frame)(cells, self.frame.index, dtype=object))

    def title(self, column: int) -> str:
        return Row(0, self.header or []).cell(column)

    def name(self, column: int) -> str:
        return " ".join(self.title(column).split())[:40] or f"column {column + 1}"

    def column(self, choice: int | str, key: str) -> int:
        """Return the index of the column with this title, or at this position from 1."""
        titles, text = [*map(_plain, self.header or [])], _plain(str(choice))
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

    def follows(self, column: int, other: int) -> bool:
        """Return True if a row's value in the ``other`` column tells its value in this one."""
        values = self.values(other)
        return len(set(zip(values, self.values(column), strict=True))) == len(set(values))

    def require_no_errors(self, columns: Iterable[int]) -> None:
        """Refuse a spreadsheet's error in these columns, which would pass for a name."""
        for column in columns:
            for cell in sorted(SHEET_ERRORS.intersection(self.values(column))):
                raise self.error_at(column, cell, f"has the spreadsheet's error {cell}: mend it")

    def place(self, line: int) -> str:
        return f"{'line' if self.separator else 'row'} {line} of {self.file}"

    def error(self, line: int, problem: str) -> FvsvmError:
        place = self.place(line)
        return FvsvmError(f"{place[0].upper()}{place[1:]} {problem}.")

    def error_at(self, column: int, cell: str, problem: str) -> FvsvmError:
        """Return the error for the first row that has this cell."""
        return self.error(self.lines[self.values(column).index(cell)], problem)

    def doubt(self, what: str, columns: Iterable[int], cure: str) -> FvsvmError:
        """Return the error for columns that may each hold ``what``, with their first values."""
        firsts = {c: [v[:30] for v in self.distinct(c) if v][:3] for c in columns}
        shown = [f"{self.name(c)} ({', '.join(values)})" for c, values in firsts.items()]
        more = f" and {len(shown) - 12} more" if shown[12:] else ""
        return FvsvmError(
            f"It is not clear which column of {self.file} holds the {what}. It has "
            f"{', '.join(shown[:12])}{more}: {cure}."
        )


def words(title: str) -> list[str]:
    """Split a title such as ``Class Name``, ``class_name`` or ``className`` into its words."""
    return re.findall(r"[^\W\d_]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", title).lower())


def is_title(title: str, role: Set[str], also: Set[str] = frozenset()) -> bool:
    """Return True if a whole title names this role, as ``class_id`` does and ``age_class`` not."""
    own = set(words(title))
    return bool(own & role) and own <= role | also | _FILLERS


def has_digit(text: str) -> bool:
    return any(map(str.isdecimal, text))


def _as_text(value: Any) -> str:
    if type(value) is str:
        return value.strip()
    if isinstance(value, LazyImage):
        return value.title()
    if isinstance(value, list | dict):
        return json.dumps(value, default=str)
    return "" if value is None or value != value else str(value)


def _plain(title: str) -> str:
    return " ".join(title.lstrip("#").replace("_", " ").casefold().split())
