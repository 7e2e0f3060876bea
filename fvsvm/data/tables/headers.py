"""Find a table's header, and where its data starts."""

import re
from collections.abc import Set
from dataclasses import replace

import numpy as np

from fvsvm.data.tables.labels import mark_of
from fvsvm.data.tables.table import (
    LABEL_WORDS,
    PATH_WORDS,
    SAMPLED,
    SURE,
    TITLE_WORDS,
    Grade,
    Row,
    Table,
    has_digit,
    is_title,
)

_TOP = 5  # rows among which the header of a table without keys stands


def with_header(table: Table, grade: Grade | None, titles: Set[str] = TITLE_WORDS) -> Table:
    """Return the data and its header, without title lines, ``#`` comments and repeated headers.

    The data starts at the first row that has a key, by its ``grade``, and the header is above that.
    With no key to go by, a header must have one of the ``titles``.
    """
    if table.header is not None:
        return table
    head = [*table.only(slice(SAMPLED)).rows()]

    def is_comment(cells: list[str]) -> bool:
        if cells[0][:2] == "# " or (cells[0] == "#" and table.separator == " "):
            return True
        return grade is not None and cells[0][:1] == "#" and max(map(grade, cells)) < SURE

    def key_of(row: Row) -> int | None:
        if not grade or is_comment(row.cells) or (not row.cells[0] and _counts_columns(row)):
            return None
        keys = (c for c, cell in enumerate(row.cells) if grade(cell) and not is_known_title(cell))
        return next(keys, None)

    keys = ((n, key) for n, row in enumerate(head) if (key := key_of(row)) is not None)
    if grade and (first := next(keys, None)):
        start, key = first
        below = [row for row in head[start:] if not is_comment(row.cells)]
        top, line = _header_above(table, head[:start], below, key, grade)
        header = _aligned(table, top, below, key)
    else:
        top = next((row for row in head[:_TOP] if _is_header(table, row, titles)), Row(0, []))
        header, line = top.cells, top.line + 1
    table = table.only(table.frame.index >= line)
    is_data = np.ones(len(table), bool)
    suspects = [
        n for n, cell in enumerate(table.values(0)) if cell[:1] == "#" or cell == top.cell(0)
    ]
    for n, row in zip(suspects, table.only(np.array(suspects, int)).rows(), strict=True):
        is_data[n] = row.cells != top.cells and not is_comment(row.cells)
    filled = [column + 1 for column in table.columns if table.frame[column][is_data].any()]
    frame = table.frame[is_data].reindex(columns=range(max([len(header), *filled])), fill_value="")
    return replace(table, frame=frame, header=header)


def is_known_title(cell: str, titles: Set[str] = TITLE_WORDS) -> bool:
    """Return True if a cell is one of these titles. ``class_0`` is not: it may be a class."""
    return is_title(cell, titles, LABEL_WORDS) and not has_digit(cell)


def _is_header(table: Table, row: Row, titles: Set[str]) -> bool:
    """Return True if a row has one of the titles, which does not come again as a label would."""
    known = [c for c, cell in enumerate(row.cells) if is_known_title(cell, titles)]
    is_remark = row.cells[0][:2] == "# " and len(row.cells) == 1
    return not is_remark and any(table.values(c).count(row.cells[c]) == 1 for c in known)


def _header_above(
    table: Table, above: list[Row], below: list[Row], key: int, grade: Grade
) -> tuple[Row, int]:
    """Return the header, and the line where the data starts. A faulty row is no title line."""
    width = max(len(row.cells) for row in below)
    seen = {each for row in below for each in enumerate(row.cells) if each[1]}

    def is_titled(cells: list[str]) -> bool:
        is_sentence = table.separator == " " and len(cells) - (cells[0] == "#") > width
        is_remark = is_sentence or (cells[0][:1] == "#" and any(map(has_digit, cells)))
        return len(cells) > 1 and any(map(is_known_title, cells)) and not is_remark

    titled = [row for row in above if is_titled(row.cells)]
    header = max(titled, key=lambda row: (row.cells[0][:1] != "#", row.line), default=Row(0, []))
    for row in (row for row in above if row.line > header.line and row.cells[0][:1] != "#"):
        is_like_data = re.search(r"[\d/]", row.cell(key)) or seen.intersection(enumerate(row.cells))
        is_wide = len(row.cells) == width > 1 and not _counts_columns(row)
        has_key = SURE in map(grade, re.split(r"[\s,;|]", " ".join(row.cells)))
        if has_key or (is_like_data and (titled or is_wide)):
            return header, row.line
        if titled:
            table.notes.append(f"What stands on {table.place(row.line)} is left out as no data")
        elif len(row.cells) >= max(width - 1, 2):
            header = row
    is_sentence = not titled and table.separator == " " and len(header.cells) > width
    return Row(0, []) if is_sentence else header, below[0].line


def _aligned(table: Table, top: Row, below: list[Row], key: int) -> list[str]:
    """Return the titles above their own columns, if the header is one shorter than the rows.

    R and CelebA leave out the first title, and people the last.
    """
    header = top.cells[1:] if table.separator == " " and top.cell(0) == "#" else top.cells
    if not header or max(len(row.cells) for row in below) != len(header) + 1:
        return header
    own, before = Row(0, header).cell(key), Row(0, ["", *header]).cell(key)
    are_marks = all(mark_of(cell) is not None for row in below for cell in row.cells[1:])
    is_even = all(len(row.cells) > len(header) for row in below)
    is_shifted = (is_even and is_known_title(before, PATH_WORDS)) or (key == 0 and are_marks)
    if is_shifted and not is_known_title(own, PATH_WORDS):
        return ["", *header]
    if is_known_title(own) or not is_even:
        return header
    if header[2:] or any(map(is_known_title, header)):
        problem = f"has {len(header)} titles for {len(header) + 1} columns: give each column one"
        raise table.error(top.line, problem)
    return []


def _counts_columns(row: Row) -> bool:
    """Return True for titles that a program made up, as ``0,1,2`` or ``Column1,Column2``."""
    stem = row.cells[-1].rstrip("0123456789")
    numbers = [cell.removeprefix(stem) for cell in row.cells[not has_digit(row.cells[0]) :]]
    counts = ([*map(str, range(first, first + len(numbers)))] for first in (0, 1))
    return numbers in counts and (len(numbers) > 1 or row.cells == ["", "0"])
