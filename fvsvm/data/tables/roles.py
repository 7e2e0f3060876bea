"""Assign a table's columns their roles, and find those of the labels.

A column is taken unasked only if a single reading fits both the titles and the values.
"""

import re
from collections.abc import Callable, Sequence, Set
from statistics import mode
from typing import Any, NamedTuple

from fvsvm.data.labels import are_ids
from fvsvm.data.manifest import SPLIT_NAMES
from fvsvm.data.tables.labels import SEVERAL, YES, holds_marks, mark_of
from fvsvm.data.tables.table import (
    LABEL_WORDS,
    NUMBER_WORDS,
    REMARK_WORDS,
    Table,
    has_digit,
    is_title,
    words,
)
from fvsvm.runtime.errors import FvsvmError

Columns = dict[str, list[int]]  # by role

CHOOSE = "choose with data.label_column, as a title, a position or several in [brackets]"
_SPLIT_FLAGS = {*SPLIT_NAMES, "fold", "kfold", "split", "holdout"} - {"train"}  # which is a vehicle
_LABEL_STUDIO = {"annotation_id", "annotator"}
_BOOKKEEPING = {*_LABEL_STUDIO, "agreement", "created_at", "id", "lead_time", "updated_at"}
_NUMBER = re.compile(r"-?\d+(\.\d*)?")


class Role(NamedTuple):
    """What a column may be for, and how to know it."""

    name: str
    # Return the columns that fit, given the free ones and those that earlier roles have taken.
    find: Callable[[list[int], Columns], list[int]] = lambda *_: []
    choice: Any = "auto"  # or else the user's: titles, positions, or None for no column
    titles: Set[str] = frozenset()  # which decide among several columns that fit
    cure: str | None = None  # if they do not. A role without one takes all the columns that fit
    meaning: Callable[[str], object] = str  # of a cell; columns that mean the same count as one


def assign_roles(table: Table, roles: Sequence[Role]) -> Columns:
    """Give each role its columns, in order and after the user's choices, and refuse to guess."""
    taken: Columns = {role.name: [] for role in roles}
    for role in roles:
        choices = role.choice if isinstance(role.choice, list) else {role.choice} - {"auto", None}
        key = "data.boxes" if role.name == "box" else f"data.{role.name}_column"
        taken[role.name] = [table.column(c, key) for c in choices]
    for role in (role for role in roles if role.choice == "auto"):
        used = set(table.images).union(*taken.values())
        found = role.find([column for column in table.columns if column not in used], taken)
        if role.cure and len(found) > 1:
            titled = [column for column in found if table.title(column)]
            whole = [c for c in titled if is_title(table.title(c), role.titles, LABEL_WORDS)]
            found = whole or titled or found
            if len({tuple(map(role.meaning, table.values(column))) for column in found}) > 1:
                raise table.doubt(f"{role.name}s", found, role.cure)
        taken[role.name] = found[:1] if role.cure else found
    table.require_no_errors(column for columns in taken.values() for column in columns)
    return taken


def label_role(table: Table, several: bool, choice: Any = "auto", cure: str = CHOOSE) -> Role:
    """Return the role of the labels, of which a sample has ``several`` or one."""

    def find(free: list[int], taken: Columns) -> list[int]:
        filled = [column for column in free if any(table.values(column))]
        if not filled:
            raise FvsvmError(
                f"{table.file} has no labels: write one beside each path, after a comma, a tab or "
                "a space. Photos with no labels are for fvsvm.predict."
            )
        if table.header:
            found = _by_title(table, free, filled, several)
        else:
            found = _by_place(table, filled, max(taken.get("path", []), default=-1), several)
        if not found or not (several or found[1:] or _may_be_labels(table.values(found[0]))):
            has_box = not table.header and sum(_are_numbers(table, c) for c in filled) > 3
            box = ", and name the four columns of any box in data.boxes" if has_box else ""
            raise table.doubt("labels", filled, cure + box)
        return found

    return Role("label", find, choice)


def require_even(table: Table) -> None:
    """Refuse a row with an unusual number of cells.

    A cell too many may be the rest of a label, and with no header so may one in all other rows.
    """
    is_filled = (table.frame != "").to_numpy()
    widths = is_filled.shape[1] - is_filled[:, ::-1].argmax(axis=1)
    usual = len(table.header or ()) or mode(widths.tolist())
    is_odd = (widths > usual) | ((widths > 1) & (widths < usual) & (not table.header))
    if is_odd.any():
        raise table.error(
            table.lines[is_odd.argmax()],
            f"has {widths[is_odd.argmax()]} cells where {usual} are usual: put quotes around a "
            f"name that holds the separator, give each column a title, or {SEVERAL}",
        )


def _by_title(table: Table, free: list[int], filled: list[int], several: bool) -> list[int]:
    """Return the columns of labels below a header, or none if that is in doubt."""
    titled = [c for c in filled if table.title(c) and not _is_bookkeeping(table, c)]
    is_plane = any(words(table.title(column))[-1:] == ["x"] for column in free)
    role = LABEL_WORDS - {"y"} if is_plane else LABEL_WORDS
    named = [column for column in free if is_title(table.title(column), role)]
    beyond = [column for column in filled if column >= len(table.header or ())]
    marked = [column for column in titled if holds_marks(table, column)]
    if marked[1:] and (found := _among_marks(table, titled, marked, named, several)) is not None:
        return [] if beyond else found
    plain = [column for column in named if set(words(table.title(column))) <= LABEL_WORDS]
    if several and len({tuple(words(table.title(column))) for column in plain}) > 1:
        return []  # unlike label1 and label2
    if named and not (several and plain):
        is_one = all(table.follows(named[0], c) and table.follows(c, named[0]) for c in named)
        spelled = [column for column in named if "name" in words(table.title(column))]
        found = (plain or spelled or named)[:1] if is_one else []
    else:
        found = plain or _not_ruled_out(table, titled or filled, several)
    return _with_further_cells(table, found, beyond) if several and found else found


def _among_marks(
    table: Table, titled: list[int], marked: list[int], named: list[int], several: bool
) -> list[int] | None:
    """Tell a column for each class from one label beside some flags.

    Return the columns of the classes, none if that is in doubt, or None if they are no classes.
    """
    titles = {column: words(table.title(column)) for column in titled + named}
    splits = [column for column in marked if _SPLIT_FLAGS.intersection(titles[column])]
    flags = [c for c in marked if c in splits or titles[c][:1] in (["is"], ["has"], ["confidence"])]
    numbered = [column for column in named if column in marked and has_digit(table.title(column))]
    named = [column for column in named if column not in numbered or len(numbered) == 1]
    # A class may be called y, target or tag, and hardly label or class.
    is_label = any(c not in marked or {"label", "labels", "class"} & {*titles[c]} for c in named)
    if marked == titled:
        ones = (table.frame[marked].map(mark_of) == YES).sum(axis=1)
        is_one_hot = (ones == 1).all() and (marked[2:] or not named or titles[named[0]] == ["y"])
        if is_one_hot or table.file.name == "_classes.csv":  # Roboflow's has no other columns
            return marked
    if is_label or (len(named) == 1 and set(marked) - set(flags) == set(named)):
        return None
    if marked != titled:
        return [] if named or numbered else None
    is_mixed = 0 < len(flags) < len(marked) or len(named) == 1
    return [] if splits or (is_mixed and not several) else marked


def _not_ruled_out(table: Table, columns: list[int], several: bool) -> list[int]:
    """Return the one column that may hold labels, where no whole title says so.

    A part of a title counts if the values agree.
    """

    def may_be(column: int) -> bool:
        values = table.values(column)
        return any(re.search(r"[,;|\[]", v) for v in values) if several else _may_be_labels(values)

    if len(columns) == 1:
        return columns
    fitting = [*filter(may_be, columns)]
    return fitting if len(fitting) == 1 and LABEL_WORDS & {*words(table.title(fitting[0]))} else []


def _by_place(table: Table, filled: list[int], paths: int, several: bool) -> list[int]:
    """Return the columns of labels in a table with no header, or none if that is in doubt.

    They follow the path, since a column before it is more often an index.
    """
    first, *rest = columns = [column for column in filled if column > paths] or filled[::-1]
    if rest[0 if several else 1 :] and all(holds_marks(table, column) for column in columns):
        raise FvsvmError(
            f"{table.file} seems to have a column of marks for each class: add a header that "
            "names the classes, or set data.label_column."
        )
    if several:
        return _with_further_cells(table, [first], rest)
    is_model = len(rest) == 1 and not table.follows(rest[0], first)  # as in Boeing 737
    ends = rest[:1] + [first] * is_model if table.separator == " " else []
    if any(all(cell[:1].isalpha() for cell in table.distinct(column)) for column in ends):
        raise table.error(
            table.lines[0],
            "has several words after its path: put quotes around each name, choose one word with "
            f"data.label_column, or {SEVERAL}",
        )
    rivals = [c for c in filled if not table.follows(c, first) and _may_be_labels(table.values(c))]
    numbers = [column for column in filled if filled[1:] and _are_numbers(table, column)]
    # Numbers may be a size or a box, unless they count from 0 or 1 and no names compete.
    is_box = len(set(columns[:4]).intersection(numbers)) == 4
    is_odd = first in numbers and (
        (rivals and (is_box or not {0, 1} & set(map(float, table.values(first)))))
        or not set(rivals) <= set(numbers)
        or (is_box and not set(columns[:5]) <= set(numbers))
    )
    return [] if is_odd else [first]


def _with_further_cells(table: Table, found: list[int], further: list[int]) -> list[int]:
    """Add the columns without titles as more labels, or return none if one seems to be no labels.

    That is a column of numbers or marks beside names, or one that every row has beyond its header.
    """
    further = [column for column in further if column not in found]
    for column in further:
        values = table.distinct(column)
        is_coded = _are_numbers(table, column) or all(v and mark_of(v) is not None for v in values)
        is_untitled = table.header and further == [column] and all(values)
        if is_untitled or (is_coded and not _are_numbers(table, found[0])):
            return []
    return found + further


def _is_bookkeeping(table: Table, column: int) -> bool:
    """Return True for a column of the rows' ids or of remarks, or one that Label Studio adds."""
    title = table.title(column)
    if title in _BOOKKEEPING and _LABEL_STUDIO.issubset(table.header or ()):
        return True
    if is_title(title, REMARK_WORDS) and not holds_marks(table, column):
        return True
    is_id = is_title(title, NUMBER_WORDS | {"unnamed"}, {"level"})
    return is_id and len(table.distinct(column)) == len(table) > 2


def _are_numbers(table: Table, column: int) -> bool:
    return all(map(_NUMBER.fullmatch, table.distinct(column)))


def _may_be_labels(values: list[str]) -> bool:
    """Return True if these values look like neither ids nor measurements."""
    distinct = set(values)
    fractions = [v for v in distinct if _NUMBER.fullmatch(v) and float(v) % 1]
    return not are_ids(len(distinct), len(values)) and len(fractions) < max(len(values) / 4, 12)
