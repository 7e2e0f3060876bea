"""Find a table's header, and where its data starts."""

import re
from collections.abc import Set
from dataclasses import replace
from itertools import pairwise

import numpy as np

from fvsvm.data.tables.labels import mark_of
from fvsvm.data.tables.table import (
    LABEL_WORDS,
    PATH_WORDS,
    SAMPLED,
    SHEET_ERRORS,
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
        if not grade or cells[0][:1] != "#" or cells[0] in SHEET_ERRORS:
            return cells[0][:2] == "# "
        return (cells[0] == "#" and table.separator == " ") or max(map(grade, cells)) < SURE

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
        top = _header_by_title(table, head[:_TOP], titles)
        header, line = top.cells, top.line + 1
    table = table.only(table.frame.index >= line)
    is_data = np.ones(len(table), bool)
    firsts = enumerate(table.values(0))
    suspects = [n for n, cell in firsts if cell[:1] == "#" or cell == top.cell(0)]
    for n, row in zip(suspects, table.only(np.array(suspects, int)).rows(), strict=True):
        is_data[n] = row.cells != top.cells and not is_comment(row.cells)
    filled = [column + 1 for column in table.columns if table.frame[column][is_data].any()]
    frame = table.frame[is_data].reindex(columns=range(max([len(header), *filled])), fill_value="")
    return replace(table, frame=frame, header=header)


def is_known_title(cell: str, titles: Set[str] = TITLE_WORDS) -> bool:
    """Return True if a cell is one of these titles. ``class_0`` is not: it may be a class."""
    return is_title(cell, titles, LABEL_WORDS) and not has_digit(cell)


def _header_by_title(table: Table, rows: list[Row], titles: Set[str]) -> Row:
    """Return the row that has one of the titles, which does not come again as a label would."""
    for above, row in pairwise([Row(-1, ["#"]), *rows]):
        known = [c for c, cell in enumerate(row.cells) if is_known_title(cell, titles)]
        is_lone = len(row.cells) == 1
        is_label = all(table.values(column).count(row.cells[column]) > 1 for column in known)
        if is_label or (is_lone and row.cells[0][0] == "#"):
            continue
        if is_lone and above.line == row.line - 1 and above.cells[0][:1] != "#":
            cure = "start the file with a header called label, and remove any title"
            raise table.error(row.line, f"may be a header or a name, {row.cells[0]}: {cure}")
        return row
    return Row(0, [])


def _header_above(
    table: Table, above: list[Row], below: list[Row], key: int, grade: Grade
) -> tuple[Row, int]:
    """Return the header, and the line where the data starts. A faulty row is no title line."""

    def forms(row: Row) -> set[tuple[int, str]]:
        """Return what rows of data share: their cells, and their keys' folders or patterns."""
        pattern = re.sub(r"\d+", "0", row.cell(key)).partition("/")[0]
        return {each for each in (*enumerate(row.cells), (key, pattern)) if each[1]}

    def fits(cells: list[str]) -> bool:
        is_sentence = table.separator == " " and len(cells) - (cells[0] == "#") > width
        is_legend = cells[0][:1] == "#" and ":" in "".join(cells)
        return len(cells) > 1 and not (is_sentence or is_legend)

    width, seen = max(len(row.cells) for row in below), {(key, "0")}.union(*map(forms, below))
    titled = [row for row in above if fits(row.cells) and any(map(is_known_title, row.cells))]
    header = max(titled, key=lambda row: (row.cells[0][:1] != "#", row.line), default=Row(0, []))
    for row in (row for row in above if row.line > header.line):
        is_wide = len(row.cells) == width > 1
        if row.cells[0] in SHEET_ERRORS:
            return header, row.line
        if row.cells[0][:1] == "#":
            is_header = is_wide and table.separator != " " and fits(row.cells) and not header.cells
            header = row if is_header else header
            continue
        has_key = SURE in map(grade, re.split(r"[\s,;|]", " ".join(row.cells)))
        if titled or has_key or (is_wide and seen & forms(row) and not _counts_columns(row)):
            return header, row.line
        if is_wide and len(header.cells) == width and header.line == row.line - 1:
            raise table.error(row.line, "is a second header, or a faulty row: remove or mend it")
        if len(row.cells) >= max(width - 1, 2):
            header = row if fits(row.cells) else Row(0, [])
    return header, below[0].line


def _aligned(table: Table, top: Row, below: list[Row], key: int) -> list[str]:
    """Return the titles above their own columns, if the header is one shorter than the rows.

    R and CelebA leave out the first title, and people the last.
    """
    header = top.cells[1:] if table.separator == " " and top.cell(0) == "#" else top.cells
    own, before = Row(0, header).cell(key), Row(0, ["", *header]).cell(key)
    widths = {len(row.cells) - len(header) for row in below}
    if not header or max(widths) != 1 or is_known_title(own, PATH_WORDS):
        return header
    are_marks = all(mark_of(cell) is not None for row in below for cell in row.cells[1:])
    if widths == {1} and (are_marks or is_known_title(before, PATH_WORDS - {"id"})):
        return ["", *header]
    if not are_marks and (is_known_title(own) or widths != {1}):
        return header
    if table.separator == " " and not any(map(is_known_title, header)) and len(header) < 3:
        return []  # it is a title of two words
    problem = f"has {len(header)} titles for {len(header) + 1} columns: give each column one"
    raise table.error(top.line, problem)


def _counts_columns(row: Row) -> bool:
    """Return True for titles that a program made up, as ``0,1,2`` or ``Column1,Column2``."""
    stem = row.cells[-1].rstrip("0123456789")
    numbers = [cell.removeprefix(stem) for cell in row.cells[not has_digit(row.cells[0]) :]]
    counts = ([*map(str, range(first, first + len(numbers)))] for first in (0, 1))
    return numbers in counts and (len(numbers) > 1 or row.cells == ["", "0"])
