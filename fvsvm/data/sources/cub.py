"""``data=cub``: the layout of CUB-200-2011 and NABirds."""

from dataclasses import dataclass, replace

from fvsvm.data.config import UNASSIGNED
from fvsvm.data.images.boxes import Box, manifest_of_boxes
from fvsvm.data.labels import first_few
from fvsvm.data.manifest import Manifest, Sample
from fvsvm.data.paths import (
    AnyPath,
    archive_notes,
    existing_folder,
    is_file,
    require_present,
    skip_wrapper_folders,
)
from fvsvm.data.sources.base import Source, register
from fvsvm.data.tables.readers import read_lines
from fvsvm.runtime.errors import FvsvmError, require

LABELS = "image_class_labels.txt"
_SPLITS = {"1": "train", "0": "test"}


@register("cub")
@dataclass
class Cub(Source):
    """A folder of images, beside text files in which each line starts with an image's id."""

    root: str = ""
    boxes: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        require(bool(self.root), "data.root", "''", "the folder that holds images.txt")

    def read(self) -> Manifest:
        given = existing_folder(self.root, "the folder that holds images.txt")
        root = skip_wrapper_folders(given, lambda folder: is_file(folder / LABELS))
        if root.name == "images" and not is_file(root / LABELS) and is_file(root.parent / LABELS):
            root = root.parent
        if not (paths := _by_id(root / "images.txt")):
            raise FvsvmError(f"{root / 'images.txt'} is empty: fetch the whole set again.")
        ids = [each for each in paths if self.path_filter.keeps(paths[each])]
        self.path_filter.require_some(len(ids))
        folder, names = root / "images", [paths[each] for each in ids]
        require_present(folder, names, "fetch the whole set again")
        samples = [Sample(name, folder / name) for name in names]
        numbers = _values(root / LABELS, ids)
        labels = _values(root / "classes.txt", numbers)
        if len(set(labels)) < len(set(numbers)):
            raise FvsvmError(f"{root / 'classes.txt'} gives two classes one name: tell them apart.")
        splits = [UNASSIGNED] * len(ids)
        if is_file(file := root / "train_test_split.txt"):
            if odd := set(flags := _values(file, ids)) - _SPLITS.keys():
                raise FvsvmError(f"{file} has the value {min(odd)[:40]!r}: write 1 or 0.")
            splits = [_SPLITS[flag] for flag in flags]
        if self.boxes:
            boxes = _boxes(root / "bounding_boxes.txt", ids)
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


def _values(file: AnyPath, ids: list[str]) -> list[str]:
    found = _by_id(file)
    if missing := sorted(set(ids) - found.keys()):
        raise FvsvmError(f"{file} has no line for some ids ({first_few(missing)}): add them.")
    return [found[each] for each in ids]


def _boxes(file: AnyPath, ids: list[str]) -> list[Box]:
    values = _values(file, ids)
    try:
        return [Box.of(each.split(), "xywh") for each in values]
    except ValueError as error:
        raise FvsvmError(f"{file} has a line that is no id and four numbers: mend it.") from error
