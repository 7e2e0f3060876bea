"""The boxes in a list: which columns hold them, and in what form."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from fvsvm._errors import FvsvmError
from fvsvm.data._boxes import FORMATS, RELATIVE_LIMIT, Box
from fvsvm.data._label_cells import mark_of, values_in
from fvsvm.data._table import Row, Table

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


def box_columns(table: Table, choice: Any, form: str) -> tuple[list[int], str]:
    """By ``data.boxes`` and ``data.box_format``. No columns if the table has no boxes."""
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
        if all(mark_of(cell) is not None for column in columns for cell in table.values(column)):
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
    """Those of the width and the height of the image that the boxes were drawn on, if any."""
    titles = {
        _plain(table.title(column)): column for column in table.columns if column not in boxes
    }
    return next(([titles[w], titles[h]] for w, h in _SIZES if {w, h} <= titles.keys()), [])


def read_boxes(table: Table, columns: list[int], form: str) -> list[Box]:
    """They count in pixels, unless all lie between 0 and 1."""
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
    """Label Studio lists an image's boxes in one cell, in percent. Give each a row."""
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


def _plain(title: str) -> str:
    """As ``xmin`` for ``bbox_x_min``, and ``w`` for ``Width``."""
    plain = re.sub(r"[\W_]", "", title.lower()).replace("centre", "center")
    plain = plain.replace("width", "w").replace("height", "h")
    return re.sub("^(bb|bounding|b)?box", "", plain) if plain else "?"
