"""Flatten the nested exports of COCO and Label Studio into tables."""

import json
from dataclasses import replace
from typing import Any

from fvsvm.data.images.boxes import Box
from fvsvm.data.labels import repeated
from fvsvm.data.paths import AnyPath
from fvsvm.data.tables.table import Table
from fvsvm.runtime.errors import FvsvmError

_MALFORMED = (KeyError, TypeError, ValueError, AttributeError)
_CORNERS = ["xmin", "ymin", "xmax", "ymax"]


def read_coco(file: AnyPath, contents: dict[str, Any]) -> Table:
    """Return COCO's objects as a table with a row for each box. Boxes of crowds are left out."""
    records = []
    try:
        images = {each["id"]: each for each in contents["images"]}
        names = {each["id"]: each["name"] for each in contents["categories"]}
        for each in contents["annotations"]:
            image = images[each["image_id"]]
            record = {"file_name": image["file_name"], "category": names[each["category_id"]]}
            if "bbox" in each:  # camera traps' files label whole images
                record |= dict(zip(_CORNERS, Box.of(each["bbox"], "xywh"), strict=False))
                record |= {"image_width": image.get("width"), "image_height": image.get("height")}
            records += [record] if each.get("iscrowd") in (None, 0, "0") else []
        used = {each["category_id"] for each in contents["annotations"]}
        twice = repeated(names[number] for number in used)
    except _MALFORMED as error:
        raise _malformed(file, "COCO file of objects", error) from error
    if len(images) < len(contents["images"]) or len(names) < len(contents["categories"]):
        raise FvsvmError(f"{file} gives two images or two categories one id: export it again.")
    if twice:
        raise FvsvmError(f"{file} has two categories called {twice[0]}: rename one, or merge them.")
    table = Table.of(file, records, is_titled=True)
    table.has_class_names = True
    if crowds := len(contents["annotations"]) - len(records):
        table.notes.append(f"Boxes around a crowd in {file} are left out: {crowds:,}")
    part = file.stem.rpartition("_")[2]  # as train2017, in instances_train2017.json
    tops = file.parent, file.parent.parent
    table.roots = [top / name for top in tops for name in (part, f"images/{part}", "images", "")]
    return table


def read_label_studio(file: AnyPath, tasks: list[dict[str, Any]]) -> Table:
    """Return Label Studio's full export in the form of its CSV: a row for each annotation."""
    records, skipped = [], 0
    try:
        for task in tasks:
            done = [a for a in task["annotations"] if a["result"] and not a.get("was_cancelled")]
            skipped += not done
            for annotation in done:
                record = {f"data.{key}": value for key, value in task["data"].items()}
                for result in (each for each in annotation["result"] if "value" in each):
                    value = result["value"]
                    record.setdefault(result["from_name"], []).extend(value.get("choices", [value]))
                records.append(record)
    except _MALFORMED as error:
        raise _malformed(file, "export of Label Studio", error) from error
    table = Table.of(file, records, is_titled=True)
    if skipped:
        table.notes.append(f"Tasks of {file} with no annotation are left out: {skipped:,}")
    return table


def with_rectangles_apart(table: Table) -> Table:
    """Give each box a row, where Label Studio lists an image's boxes in one cell, in percent."""
    marked = (c for c in table.columns if '"rectanglelabels"' in "".join(table.values(c)))
    if not table.header or (column := next(marked, None)) is None:
        return table
    rows, lines = [], []
    for row in table.rows():
        cells = [*map(row.cell, range(len(table.header)))]
        try:
            rectangles = json.loads(row.cell(column) or "[]")
            for each in rectangles:
                cells[column] = json.dumps(each["rectanglelabels"])
                box = Box.of((each[key] / 100 for key in ("x", "y", "width", "height")), "xywh")
                rows.append([*cells, *box[:4]])
                lines.append(row.line)
        except _MALFORMED as error:
            raise table.error(row.line, "has a box that cannot be read: export it again") from error
        if any(each.get("rotation") for each in rectangles):
            raise table.error(row.line, "has a box that is turned: draw it upright")
    frame = Table.of(table.file, rows, is_titled=False).frame.set_axis(lines)
    return replace(table, frame=frame, header=table.header + _CORNERS)


def _malformed(file: AnyPath, kind: str, error: Exception) -> FvsvmError:
    cause = f"it lacks {error}" if isinstance(error, KeyError) else error
    return FvsvmError(f"{file} is not a whole {kind} ({cause}): export it again.")
