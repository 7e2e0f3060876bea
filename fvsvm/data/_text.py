"""Small tables of text, as editors and spreadsheets save them."""

import csv
import re
import unicodedata
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from fvsvm._errors import FvsvmError
from fvsvm._limits import MAX_TEXT_BYTES, require_within
from fvsvm._progress import log

SEPARATORS = "\t;,"


class Row(NamedTuple):
    line: int
    cells: list[str]

    def cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""


def read_lines(path: Path) -> list[str]:
    require_within(path.stat().st_size, MAX_TEXT_BYTES, path, "bytes", "check that it is the list")
    try:
        text = path.read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise FvsvmError(f"Line {line} of {path} is not UTF-8 text: save it as UTF-8.") from error
    if "\0" in text:
        raise FvsvmError(f"{path} is not UTF-8 text: save it as UTF-8.")
    return text.removesuffix("\n").split("\n")


def cells(line: str, separator: str) -> list[str]:
    """A line's cells, without quotes, surrounding spaces or empty ones."""
    try:
        found = next(csv.reader([line.strip()], delimiter=separator, skipinitialspace=True), [])
    except csv.Error as error:
        raise FvsvmError(f"Cannot read the line that starts {line[:40]!r}: {error}.") from error
    return [cell.strip() for cell in found if cell.strip()]


def split_rows(lines: Iterable[str], separator: str, path: Path) -> list[Row]:
    """The rows that hold something. Cells keep their columns, and a quoted one may span lines."""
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


def words(title: str) -> set[str]:
    """Those of a column's title, such as ``Class Name``, ``class_name`` or ``className``."""
    return set(re.findall(r"[^\W\d_]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", title).lower()))


def lookalikes(names: Iterable[str]) -> str | None:
    """Two names that differ only in case, spacing, a last period or how an accent is coded."""
    seen: dict[str, str] = {}
    for name in sorted(set(names)):
        plain = " ".join(unicodedata.normalize("NFKC", name).casefold().split()).rstrip(".")
        if len(plain) > 1 and seen.setdefault(plain, name) != name:  # A and a may be two letters
            return f"{seen[plain]!a} and {name!a}"
    return None


def warn_of_lookalikes(names: Iterable[str], what: str = "classes") -> None:
    if pair := lookalikes(names):
        log.warning("%s are two %s. If they are one, spell them alike", pair, what)
