"""``data=cub``: the layout of CUB-200-2011 and NABirds."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from fvsvm.data.config import UNASSIGNED
from fvsvm.data.images.boxes import Box, manifest_of_boxes
from fvsvm.data.labels import first_few
from fvsvm.data.manifest import Manifest, Sample
from fvsvm.data.paths import AnyPath, archive_notes, is_file, require_present
from fvsvm.data.sources.base import register
from fvsvm.data.sources.layouts import PublishedSource
from fvsvm.data.tables.readers import read_lines
from fvsvm.runtime.errors import FvsvmError

LABELS = "image_class_labels.txt"
_SPLITS = {"1": "train", "0": "test"}


@register("cub")
@dataclass
class Cub(PublishedSource):
    """A folder of images, beside text files in which each line starts with an image's id."""

    boxes: bool = False

    def read(self) -> Manifest:
        root = self.folder(lambda folder: is_file(folder / LABELS))
        if root.name == "images" and not is_file(root / LABELS) and is_file(root.parent / LABELS):
            root = root.parent
        if not (paths := _by_id(root / "images.txt")):
            raise FvsvmError(f"{root / 'images.txt'} is empty: fetch the whole set again.")
        kept = set(self.kept(paths.values()))
        ids = [each for each in paths if paths[each] in kept]
        folder, names = root / "images", [paths[each] for each in ids]
        require_present(folder, names, "fetch the whole set again")
        samples = [Sample(name, folder / name) for name in names]
        numbers = _values(root / LABELS, ids)
        labels = _values(root / "classes.txt", numbers)
        if len(set(labels)) < len(set(numbers)):
            raise FvsvmError(f"{root / 'classes.txt'} gives two classes one name: tell them apart.")
        splits = [UNASSIGNED] * len(ids)
        if is_file(file := root / "train_test_split.txt"):
            splits = _values(file, ids, _SPLITS.__getitem__, "1 or 0")
        if self.boxes:
            boxes = _values(root / "bounding_boxes.txt", ids, _box, "four numbers")
            manifest = manifest_of_boxes([*zip(samples, boxes, labels, splits, strict=True)], root)
        else:
            manifest = Manifest.of_single_labels(samples, labels, splits)
        return replace(manifest, names_imply_labels=False, left_out=archive_notes(root))


def _by_id(file: AnyPath) -> dict[str, str]:
    """Return the rest of each line of a file, by the id that starts it."""
    if not is_file(file):
        raise FvsvmError(f"There is no file at {file}: set data.root to the whole set's folder.")
    found: dict[str, str] = {}
    for number, line in enumerate(read_lines(file), 1):
        key, *rest = line.split(None, 1) or [""]
        if key and (not rest or found.setdefault(key, rest[0].strip()) != rest[0].strip()):
            raise FvsvmError(f"Line {number} of {file} is {line[:60]!r}: give each id one value.")
    return found


def _values(
    file: AnyPath, ids: list[str], parse: Callable[[str], Any] = str, form: str = ""
) -> list[Any]:
    """Return each id's value in a file. Where ``parse`` fails, ``form`` says what it takes."""
    found = _by_id(file)
    if missing := sorted(set(ids) - found.keys()):
        raise FvsvmError(f"{file} has no line for some ids ({first_few(missing)}): add them.")
    try:
        return [parse(found[each]) for each in ids]
    except (KeyError, ValueError) as error:
        raise FvsvmError(f"{file} has a faulty line: write an id, and then {form}.") from error


def _box(text: str) -> Box:
    return Box.of(text.split(), "xywh")
