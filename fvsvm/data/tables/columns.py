"""Find which columns of a table hold the paths, the split, the labels and the boxes.

A column is taken unasked only if a single reading fits both the titles and the values.
"""

import json
import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from typing import Any

from fvsvm.data.images.boxes import FORMATS, RELATIVE_LIMIT, Box
from fvsvm.data.labels import are_ids
from fvsvm.data.manifest import SPLIT_NAMES
from fvsvm.data.tables.labels import SEVERAL, hold_targets, target_of, values_in
from fvsvm.data.tables.locator import Locator
from fvsvm.data.tables.table import (
    LABEL_WORDS,
    NUMBER_WORDS,
    PATH_WORDS,
    SAMPLED,
    SURE,
    Row,
    Table,
    is_title,
    words,
)
from fvsvm.runtime.errors import FvsvmError
from fvsvm.runtime.logging import log

_SPLIT_WORDS = {"split", "set", "subset", "partition", "phase"}
_NO_CLASSES = {
    "valid",
    "val",
    "validation",
    "test",
    "training",
    "fold",
    "kfold",
    "split",
    "holdout",
}
_LABEL_STUDIO = {"annotation_id", "annotator"}
_BOOKKEEPING = {*_LABEL_STUDIO, "agreement", "created_at", "id", "lead_time", "updated_at"}
_NUMBER = re.compile(r"-?\d+(\.\d*)?")
_CHOOSE = "choose with data.label_column, as a title, a position or several in [brackets]"

# With no form, the titles do not tell whether x and y are the corner or the centre.
_TITLES = {
    "xmin ymin xmax ymax": "xyxy",
    "x1 y1 x2 y2": "xyxy",
    "x0 y0 x1 y1": "xyxy",
    "left top right bottom": "xyxy",
    "xmin ymin w h": "xywh",
    "left top w h": "xywh",
    "xcenter ycenter w h": "cxcywh",
    "cx cy w h": "cxcywh",
    "x y w h": None,
    "": None,  # one column, called bbox or box
}
_SIZES = ("imagew", "imageh"), ("imgw", "imgh"), ("w", "h")


def path_column(table: Table, locator: Locator) -> int:
    """Return the column that holds the images or their paths, and refuse to guess among several."""
    found = list(table.images) or _naming_photos(table, locator)
    path_words = PATH_WORDS - {"id"} if locator.suffix else PATH_WORDS  # it may count the rows
    titled = [column for column in found if table.title(column)]
    found = [c for c in titled if is_title(table.title(c), path_words)] or titled or found
    if len({tuple(map(locator.name, table.values(column))) for column in found}) > 1:
        raise table.doubt("the paths", found, "choose one with data.path_column")
    return found[0]


def split_column(table: Table, free: Iterable[int]) -> int | None:
    """Return the column that holds train, val and test, or None.

    It may have any title if it has more than one of them.
    """
    found = []
    for column in free:
        title = set(words(table.title(column)))
        splits = {SPLIT_NAMES.get(cell.lower()) for cell in set(table.values(column))}
        if (title & _SPLIT_WORDS and splits != {None}) or (len(splits) > 1 and None not in splits):
            found.append(column)
        elif "split" in title:
            log.warning(
                f"{table.name(column)} in {table.file} is passed over: it has no train, val or test"
            )
    if found and not all(_are_one(table, found[0], column) for column in found):
        raise table.doubt("the split", found, "choose one with data.split_column, or null for none")
    return found[0] if found else None


def splits_of(table: Table, column: int) -> list[str]:
    """Return each row's split, from its name or from the flag in a column such as ``is_valid``."""
    flagged = [SPLIT_NAMES[word] for word in words(table.title(column)) if word in SPLIT_NAMES]
    by_flag: dict[int | None, str] = (
        {1: flagged[0], 0: "test" if flagged[0] == "train" else "train"} if flagged else {}
    )
    splits = []
    for row, cell in zip(table.rows, table.values(column), strict=True):
        if not (split := SPLIT_NAMES.get(cell.lower()) or by_flag.get(target_of(cell))):
            raise table.error(row, f"has the split {cell[:40]!r}: use train, val or test")
        splits.append(split)
    return splits


def require_even(table: Table) -> None:
    """Refuse a row with an unusual number of cells.

    A cell too many may be the rest of a label, and with no header so may one in all other rows.
    """
    usual = len(table.header) or Counter(len(row.cells) for row in table.rows).most_common(1)[0][0]
    for row in table.rows:
        if len(row.cells) > usual or (1 < len(row.cells) < usual and not table.header):
            raise table.error(
                row,
                f"has {len(row.cells)} cells where {usual} are usual: put quotes around a name "
                f"that holds the separator, choose data.label_column, or {SEVERAL}",
            )


def label_columns(table: Table, free: Collection[int], *, several: bool) -> list[int]:
    """Return the ``free`` columns that hold the labels, ``several`` to a photo or one."""
    filled = [column for column in free if any(table.values(column))]
    if not filled:
        raise FvsvmError(
            f"{table.file} has no labels: write one beside each path, after a comma, a tab or a "
            "space. Photos with no labels are for fvsvm.predict."
        )
    titled = [column for column in free if table.title(column)]
    if set(table.header) >= _LABEL_STUDIO:
        titled = [column for column in titled if table.title(column) not in _BOOKKEEPING]
    is_plane = ["x"] in (words(table.title(column)) for column in titled)
    label_words = LABEL_WORDS - {"y"} if is_plane else LABEL_WORDS
    named = [column for column in titled if is_title(table.title(column), label_words)]
    if _are_classes(table, titled, named, several):
        return titled
    plain = [column for column in named if set(words(table.title(column))) <= LABEL_WORDS]
    if not named and len(titled) > 1:
        titled = _not_ruled_out(table, titled, several)
    if several and (named or len(titled) == 1):
        if len({" ".join(words(table.title(column))) for column in plain}) > 1:
            raise table.doubt("the labels", plain, _CHOOSE)  # unlike label1 and label2
        return (plain or named[:1] or titled) + [c for c in filled if c >= len(table.header)]
    if named and all(_are_one(table, named[0], column) for column in named):
        found = plain or [column for column in named if "name" in words(table.title(column))]
        found = (found or named)[:1]
    else:
        found = named or titled or filled
    if len(found) != 1 or not (several or _may_be_labels(table.values(found[0]))):
        raise table.doubt("the labels", filled, _CHOOSE)
    return found


def label_columns_by_place(table: Table, free: list[int], paths: int, several: bool) -> list[int]:
    """Return the columns of labels in a table with no header.

    They follow the path, since a column before it is more often an index.
    """
    filled = [column for column in free if any(table.values(column))]
    if len(filled) < 2:
        return label_columns(table, free, several=several)
    first, *rest = columns = [column for column in filled if column > paths] or filled[::-1]
    if len(columns) > 2 and hold_targets(table, columns):
        raise FvsvmError(
            f"{table.file} seems to have a column of marks for each class: add a header that "
            "names the classes, or set data.label_column."
        )
    if several:
        return columns
    if table.separator == " " and rest and all(v[:1].isalpha() for v in table.values(rest[0])):
        raise table.error(
            table.rows[0],
            "has several words after its path: put quotes around each name, choose one word with "
            f"data.label_column, or {SEVERAL}",
        )
    values, others = table.values(first), [c for c in filled if not _follows(table, c, first)]
    rivals = [column for column in others if _may_be_labels(table.values(column))]
    numbers = [column for column in filled if all(map(_NUMBER.fullmatch, table.values(column)))]
    # Numbers may be a size or a box, unless they count from 0 or 1 and no names compete.
    is_odd = first in numbers and (
        (rivals and not {0, 1} & set(map(float, values)))
        or not set(rivals) <= set(numbers)
        or (len(columns) > 4 and [column in numbers for column in columns[1:5]] == [1, 1, 1, 0])
    )
    if is_odd or not _may_be_labels(values):
        box = ", and name the four columns of any box in data.boxes" if len(numbers) > 3 else ""
        raise table.doubt("the labels", filled, _CHOOSE + box)
    return [first]


def box_columns(table: Table, choice: Any, form: str) -> tuple[list[int], str]:
    """Return the columns of the boxes, if any, and their format, by ``data.boxes`` and ``form``."""
    titles = [*map(_plain, table.header)]
    if isinstance(choice, list):
        columns = [table.column(each, "data.boxes") for each in choice]
        known = _TITLES.get(" ".join(_plain(table.title(column)) for column in columns))
    else:
        fitting = (each for each in _TITLES if set(each.split(" ")) <= set(titles))
        if (found := next(fitting, None)) is None:
            if choice is True:
                raise table.doubt("the boxes", table.columns, "name four in data.boxes=[…]")
            return [], ""
        columns, known = [titles.index(title) for title in found.split(" ")], _TITLES[found]
        if all(target_of(cell) is not None for column in columns for cell in table.values(column)):
            return [], ""  # they are classes
        cells = (cell for column in columns for cell in table.values(column))
        if len(columns) == 1 and all(len(values_in(cell)) < 4 for cell in cells):
            return [], ""  # it is the box that a specimen is kept in
    if form == "auto" and known is None and choice is not False:
        raise FvsvmError(
            f"{table.file} has boxes in {', '.join(map(table.name, columns))}, whose form the "
            f"titles do not tell: set data.box_format to {', '.join(FORMATS)}, or data.boxes=false "
            "to take whole images."
        )
    return columns, (known or "") if form == "auto" else form


def size_columns(table: Table, boxes: Sequence[int]) -> list[int]:
    """Return any columns with the width and height of the image that the boxes were drawn on."""
    titles = {
        _plain(table.title(column)): column for column in table.columns if column not in boxes
    }
    return next(([titles[w], titles[h]] for w, h in _SIZES if {w, h} <= titles.keys()), [])


def read_boxes(table: Table, columns: list[int], form: str) -> list[Box]:
    """Return each row's box. Boxes count in pixels, unless all lie between 0 and 1."""
    boxes, sizes = [], size_columns(table, columns)
    for row in table.rows:
        cells = [row.cell(column) for column in columns]
        numbers = values_in(cells[0]) if len(cells) == 1 else cells
        try:
            box = Box.of(numbers, form)
        except ValueError as error:
            problem = f"has the box {', '.join(cells)[:60]!r}: give it four numbers"
            raise table.error(row, problem) from error
        with suppress(ValueError):
            width, height = (float(row.cell(column)) for column in sizes)
            is_own = abs(box.right - box.left - width) + abs(box.bottom - box.top - height) <= 2
            box = box._replace(size=None if is_own or min(width, height) <= 1 else (width, height))
        boxes.append(box)
    if max(max(box[:4]) for box in boxes) <= RELATIVE_LIMIT:
        return [box._replace(is_relative=True) for box in boxes]
    return boxes


def with_rectangles_apart(table: Table) -> Table:
    """Give each box a row, where Label Studio lists an image's boxes in one cell, in percent."""
    marked = (c for c in table.columns if any('"rectanglelabels"' in v for v in table.values(c)))
    if (column := next(marked, None)) is None or not table.header:
        return table
    rows = []
    for row in table.rows:
        cells = [row.cell(each) for each in range(len(table.header))]
        try:
            for each in json.loads(row.cell(column) or "[]"):
                if each.get("rotation"):
                    raise table.error(row, "has a box that is turned: draw it upright")
                cells[column] = json.dumps(each["rectanglelabels"])
                box = Box.of((each[key] / 100 for key in ("x", "y", "width", "height")), "xywh")
                rows.append(Row(row.line, [*cells, *map(str, box[:4])]))
        except (KeyError, TypeError, AttributeError, json.JSONDecodeError) as error:
            raise table.error(row, "has a box that cannot be read: export it again") from error
    return Table(table.file, [*table.header, "xmin", "ymin", "xmax", "ymax"], rows)


def _naming_photos(table: Table, locator: Locator) -> list[int]:
    def grade(cell: str) -> int:
        return max(locator._replace(root=root).grade(cell) for root in (locator.root, *table.roots))

    grades = {
        c: [grade(cell) for cell in {row.cell(c) for row in table.rows[:SAMPLED]} if cell]
        for c in table.columns[:SAMPLED]
    }
    best = max((max(each, default=0) for each in grades.values()), default=0)
    if not best or (best < SURE and locator.suffix):
        more = "" if locator.suffix else " For names with no extension add data.suffix=.jpg."
        raise FvsvmError(
            f"{table.file} names no photo in {locator.root.absolute()}: write a path and a label "
            f"on each line, and check data.root.{more}"
        )
    most = max(each.count(best) for each in grades.values())
    return [column for column, each in grades.items() if 2 * each.count(best) > most]


def _not_ruled_out(table: Table, titled: list[int], several: bool) -> list[int]:
    """Return the columns that may hold labels, where no whole title says so.

    A part of a title counts if the values agree.
    """

    def may_be(column: int) -> bool:
        values = table.values(column)
        if several:
            return any(re.search(r"[,;|\[]", value) for value in values)
        return any(values) and _may_be_labels(values)

    fitting = list(filter(may_be, titled))
    if len(fitting) == 1 and LABEL_WORDS & set(words(table.title(fitting[0]))):
        return fitting
    ids = [c for c in titled if is_title(table.title(c), NUMBER_WORDS | {"unnamed"}, {"level"})]
    ids = [column for column in ids if len(set(table.values(column))) == len(table.rows)]
    return [column for column in titled if any(table.values(column)) and column not in ids]


def _are_classes(table: Table, titled: list[int], named: list[int], several: bool) -> bool:
    """Whether they are a column of 0 and 1 for each class, and not one label beside some flags."""
    marked = [column for column in titled if hold_targets(table, [column])]
    flags = [column for column in marked if _is_flag(words(table.title(column)))]
    # A class may be called y, target or tag, and hardly label or class.
    is_label = any({"label", "labels", "class"} & {*words(table.title(c))} for c in named)
    if len(titled) < 2 or not hold_targets(table, titled):
        if not is_label and set(named) & set(marked) and len(marked) - len(flags) > 1:
            raise table.doubt("the labels", titled, _CHOOSE)
        return False
    if table.file.name == "_classes.csv":  # Roboflow's has no other columns
        return True
    ones = {[target_of(row.cell(column)) for column in titled].count(1) for row in table.rows}
    if ones == {1} and (len(titled) > 2 or not named or table.title(named[0]).lower() == "y"):
        return True
    if len(named) == 1 and (is_label or (flags and len(titled) - len(flags) == 1)):
        return False
    has_split = any(_NO_CLASSES.intersection(words(table.title(column))) for column in titled)
    if not several and (has_split or 0 < len(flags) < len(titled) or len(named) == 1):
        raise table.doubt("the labels", titled, f"{_CHOOSE}, or {SEVERAL}")
    return True


def _is_flag(title: list[str]) -> bool:
    return title[:1] in (["is"], ["has"]) or not _NO_CLASSES.isdisjoint(title)


def _may_be_labels(values: list[str]) -> bool:
    """Return True if these values look like neither ids nor measurements."""
    distinct = set(values)
    fractions = [v for v in distinct if _NUMBER.fullmatch(v) and float(v) % 1]
    return not are_ids(len(distinct), len(values)) and len(fractions) < max(len(values) / 4, 12)


def _follows(table: Table, column: int, other: int) -> bool:
    """Whether a row's value in the ``other`` column tells that in this one."""
    values = table.values(other)
    return len(set(zip(values, table.values(column), strict=True))) == len(set(values))


def _are_one(table: Table, first: int, second: int) -> bool:
    return _follows(table, first, second) and _follows(table, second, first)


def _plain(title: str) -> str:
    """Normalize a title: ``bbox_x_min`` becomes ``xmin``, and ``Width`` becomes ``w``."""
    plain = re.sub(r"[\W_]", "", title.lower()).replace("centre", "center")
    plain = plain.replace("width", "w").replace("height", "h")
    return re.sub("^(bb|bounding|b)?box", "", plain) if plain else "?"
