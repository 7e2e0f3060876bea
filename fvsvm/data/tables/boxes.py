"""Find the columns of a table that hold bounding boxes, and read them."""

import re
from contextlib import suppress

from fvsvm.data.images.boxes import FORMATS, RELATIVE_LIMIT, Box
from fvsvm.data.tables.labels import mark_of, values_in
from fvsvm.data.tables.table import Table
from fvsvm.runtime.errors import FvsvmError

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


def box_columns(table: Table, free: list[int]) -> list[int]:
    """Return the columns whose titles and values are those of a box, if there are any."""
    titles = {_plain(table.title(column)): column for column in reversed(free)}
    fitting = (own for each in _TITLES if set(own := each.split(" ")) <= titles.keys())
    columns = [titles[title] for title in next(fitting, ())]
    cells = {cell for column in columns for cell in table.values(column)}
    are_classes = all(mark_of(cell) is not None for cell in cells)
    is_container = len(columns) == 1 and all(len(values_in(cell)) < 4 for cell in cells)
    return [] if are_classes or is_container else columns


def size_columns(table: Table, free: list[int]) -> list[int]:
    """Return any columns with the width and height of the image that the boxes were drawn on."""
    titles = {_plain(table.title(column)): column for column in free}
    return next(([titles[w], titles[h]] for w, h in _SIZES if {w, h} <= titles.keys()), [])


def with_boxes_only(table: Table, columns: list[int]) -> Table:
    """Drop the rows with no box, on which an export lists the images with no objects."""
    boxed = table.only((table.frame[columns] != "").any(axis=1).to_numpy())
    if not boxed:
        raise FvsvmError(f"{table.file} has no box on any row: add data.boxes=false.")
    if bare := len(table) - len(boxed):
        table.notes.append(f"Rows of {table.file} with no box are left out: {bare:,}")
    return boxed


def read_boxes(table: Table, columns: list[int], sizes: list[int], form: str) -> list[Box]:
    """Return each row's box. Boxes count in pixels, unless all lie between 0 and 1."""
    if form == "auto":
        form = _TITLES.get(" ".join(_plain(table.title(column)) for column in columns)) or ""
    if not form:
        raise FvsvmError(
            f"{table.file} has boxes in {', '.join(map(table.name, columns))}, whose form the "
            f"titles do not tell: set data.box_format to {', '.join(FORMATS)}, or data.boxes=false "
            "to take whole images."
        )
    boxes = []
    for row in table.rows():
        cells = [*map(row.cell, columns)]
        if table.separator == ";" and cells[1:]:  # as spreadsheets with a decimal comma save it
            cells = [cell.replace(",", ".") for cell in cells]
        try:
            box = Box.of(values_in(cells[0]) if len(cells) == 1 else cells, form)
        except ValueError as error:
            problem = f"has the box {', '.join(cells)[:60]!r}: give it four numbers"
            raise table.error(row.line, problem) from error
        with suppress(ValueError):
            width, height = (float(row.cell(column)) for column in sizes)
            is_own = abs(box.right - box.left - width) + abs(box.bottom - box.top - height) <= 2
            box = box._replace(size=None if is_own or min(width, height) <= 1 else (width, height))
        boxes.append(box)
    if max(max(box[:4]) for box in boxes) <= RELATIVE_LIMIT:
        return [box._replace(is_relative=True) for box in boxes]
    return boxes


def _plain(title: str) -> str:
    """Normalize a title: ``bbox_x_min`` becomes ``xmin``, and ``Width`` becomes ``w``."""
    plain = re.sub(r"[\W_]", "", title.lower()).replace("centre", "center")
    plain = plain.replace("width", "w").replace("height", "h")
    return re.sub("^(bb|bounding|b)?box", "", plain) if plain else "?"
