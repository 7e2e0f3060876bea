"""COCO's file of objects, as a table with a row for each box."""

from typing import Any

from fvsvm._errors import FvsvmError
from fvsvm.data._places import Place
from fvsvm.data._table import Table, table_of


def read_coco(file: Place, contents: dict[str, Any]) -> Table:
    """A crowd's box holds many objects, and is left out."""
    records = []
    try:
        images = {each["id"]: each for each in contents["images"]}
        names = {each["id"]: each["name"] for each in contents["categories"]}
        for each in contents["annotations"]:
            image = images[each["image_id"]]
            record = {"file_name": image["file_name"], "category": names[each["category_id"]]}
            if "bbox" in each:  # camera traps' files label whole images
                left, top, width, height = map(float, each["bbox"])
                record |= {"xmin": left, "ymin": top, "xmax": left + width, "ymax": top + height}
                record |= {"image_width": image.get("width"), "image_height": image.get("height")}
            records += [record] if each.get("iscrowd") in (None, 0, "0") else []
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise FvsvmError(
            f"{file} is not a whole COCO file of objects ({cause}): export it again."
        ) from error
    if len(images) < len(contents["images"]) or len(names) < len(contents["categories"]):
        raise FvsvmError(f"{file} gives two images or two categories one id: export it again.")
    table = table_of(file, records)
    if crowds := len(contents["annotations"]) - len(records):
        table.notes.append(f"Boxes around a crowd in {file} are left out: {crowds:,}")
    part = file.stem.rpartition("_")[2]  # as train2017, in instances_train2017.json
    tops = file.parent, file.parent.parent
    table.roots = [top / name for top in tops for name in (part, f"images/{part}", "images", "")]
    return table
