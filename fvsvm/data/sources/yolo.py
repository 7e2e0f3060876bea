"""``data=yolo``: a text file of boxes for each image, and a list of the classes' names."""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import yaml

from fvsvm.data.config import SPLITS, UNASSIGNED
from fvsvm.data.images.boxes import RELATIVE_LIMIT, Box, manifest_of_boxes
from fvsvm.data.manifest import Manifest, split_in
from fvsvm.data.paths import AnyPath, is_file, locate, skip_wrapper_folders, sorted_glob
from fvsvm.data.sources.base import Source, register
from fvsvm.data.sources.folder import FileListing, list_photos
from fvsvm.data.tables.names import read_class_names
from fvsvm.data.tables.readers import read_lines
from fvsvm.runtime.errors import FvsvmError, first_line, require
from fvsvm.runtime.logging import log

_NAME_FILES = ("classes.txt", "labels/classes.txt", "*.names", "*.labels", "*/*.labels")
_FORM = (
    "write a class's number, then its box's centre, width and height from 0 to 1. Key points need "
    "kpt_shape in the YAML file"
)


@register("yolo")
@dataclass
class Yolo(Source):
    """A detection set in YOLO's layout, of which each box is a sample."""

    finds_photos = True
    root: str = ""
    classes: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        require(bool(self.root), "data.root", "''", "the set's folder, or its data.yaml")

    def read(self) -> Manifest:
        if not (given := locate(self.root)).exists():
            raise FvsvmError(f"{given} does not exist: set data.root to the set's folder.")
        root = given.parent if given.is_file() else skip_wrapper_folders(given, _is_top)
        found = map(_read_yaml, [given] if given.is_file() else sorted_glob(root, "*.y*ml"))
        config = next((each for each in found if {"names", "train"} & each.keys()), {})
        if given.is_file() and (elsewhere := root / str(config.get("path", "."))).is_dir():
            root = elsewhere
        files = list_photos(root)
        splits = _splits(root, config, [*map("/".join, files.found)])
        names = [name for name in splits if self.path_filter.keeps(name)]
        self.path_filter.require_some(len(names))
        rows, bare = [], 0
        for image in files.samples(names):
            boxes = list(_read_boxes(_labels_file(root, image.name), "kpt_shape" in config))
            rows += [(image, box, label, splits[image.name]) for label, box in boxes]
            bare += not boxes
        lost = list(_without_images(files, "kpt_shape" in config))
        titles = self._names(root, config, {row[2] for row in rows} | {label for _, label in lost})
        manifest = manifest_of_boxes([(i, b, titles[k], s) for i, b, k, s in rows], root)
        counts = {"with no boxes": bare, "that no split lists": len(files.found) - len(splits)}
        notes = [
            f"Images {kind} are left out: {count:,}" for kind, count in counts.items() if count
        ]
        lost = [(name, titles[label]) for name, label in lost]
        return replace(manifest, left_out=[*files.left_out, *notes], lost=lost)

    def _names(self, root: AnyPath, config: dict[str, Any], labels: set[str]) -> dict[str, str]:
        file = next((each for pattern in _NAME_FILES for each in sorted_glob(root, pattern)), None)
        given = config.get("names")
        if self.classes or (file and not isinstance(given, list | dict)):
            return read_class_names(locate(self.classes or str(file)), labels, has_header=False)
        if not isinstance(given, list | dict):
            return {label: label for label in labels}
        names = {str(k): v for k, v in (given.items() if type(given) is dict else enumerate(given))}
        if unknown := sorted(label for label in labels if not names.get(label)):
            raise FvsvmError(
                f"The names in {root}'s YAML file lack the class {unknown[0]}: add it."
            )
        if len({str(names[label]) for label in labels}) < len(labels):
            raise FvsvmError(f"{root}'s YAML file gives two classes one name: tell them apart.")
        return {label: str(names[label]) for label in labels}


def _is_top(folder: AnyPath) -> bool:
    return any(sorted_glob(folder, pattern) for pattern in ("*.yaml", "images", *_NAME_FILES[:3]))


def _read_yaml(file: AnyPath) -> dict[str, Any]:
    """Read a YAML file with all values as text, since a class may be called no or 007."""
    try:
        config = yaml.load("\n".join(read_lines(file)), yaml.BaseLoader)
    except yaml.YAMLError as error:
        raise FvsvmError(f"{file} is not valid YAML ({first_line(error)}): mend it.") from error
    return config if isinstance(config, dict) else {}


def _splits(root: AnyPath, config: dict[str, Any], names: list[str]) -> dict[str, str]:
    """Return each image's split: by the YAML file, by lists such as train.txt, or by its folder."""
    found: dict[str, str] = {}
    for split in SPLITS:  # the first counts, since some sets give one list for train and val
        given = config.get(split) or f"{split}.txt"
        for entry in map(str, given if isinstance(given, list) else [given]):
            if not (own := _images_of(root, entry, names)) and config.get(split):
                log.warning(
                    f"The YAML file gives {entry} for {split}, and {root} has no images there"
                )
            found = dict.fromkeys(own, split) | found
    if "train" in found.values():
        return {name: found[name] for name in names if name in found}
    by_folder = {name: split_in(name.rpartition("/")[0]) or UNASSIGNED for name in names}
    return by_folder | found


def _images_of(root: AnyPath, entry: str, names: list[str]) -> list[str]:
    """Return those of the ``names`` that lie in the folder ``entry``, or that this file lists."""
    if (place := next((end for end in _ends(entry) if (root / end).exists()), None)) is None:
        return []
    if not is_file(root / place):
        return [name for name in names if name.startswith(f"{place}/")]
    by_end = defaultdict(list)
    for name in names:
        for end in _ends(name):
            by_end[end].append(name)
    lines = map(_ends, read_lines(root / place))
    fitting = (next(filter(None, map(by_end.get, ends)), []) for ends in lines)
    return [each[0] for each in fitting if len(each) == 1]


def _ends(path: str) -> list[str]:
    """Return a path's endings, the longest first, since its start may lie on another machine."""
    parts = [part for part in re.split(r"[/\\]", path.strip()) if part not in ("", ".", "..")]
    return ["/".join(parts[start:]) for start in range(len(parts))]


def _without_images(files: FileListing, has_keypoints: bool) -> Iterator[tuple[str, str]]:
    """Yield the name and each class of the training label files whose images are missing."""
    stems = {parts[-1].rpartition(".")[0] or parts[-1] for parts in files.found}
    for *folders, own in files.others:
        is_alone = own.endswith(".txt") and own.removesuffix(".txt") not in stems
        if is_alone and split_in("/".join(folders)) in (None, "train"):
            name = "/".join((*folders, own))
            with suppress(FvsvmError):  # it may be a list, or notes
                yield from [(name, k) for k, _ in _read_boxes(files.root / name, has_keypoints)]


def _labels_file(root: AnyPath, image: str) -> AnyPath:
    """Return an image's file of boxes: under labels/ in place of images/, or else beside it."""
    beside = f"{image.rpartition('.')[0] or image}.txt"
    apart = root / re.sub(r"^(.*/|)images/", r"\1labels/", beside)
    return apart if is_file(apart) else root / beside


def _read_boxes(file: AnyPath, has_keypoints: bool) -> Iterator[tuple[str, Box]]:
    """Yield the class number and the box on each line. A polygon gives the box around it."""
    for number, line in enumerate(read_lines(file) if is_file(file) else (), 1):
        if not (cells := line.split()):
            continue
        try:
            label, *values = map(float, cells)
            box = Box.of(values[:4], "cxcywh", relative=True)
            if len(values) > 5 and not has_keypoints:
                x, y = zip(*zip(values[::2], values[1::2], strict=True), strict=True)
                box = Box.of([min(x), min(y), max(x), max(y)], relative=True)
            if (
                label % 1
                or label < 0
                or max(values[:4] if has_keypoints else values) > RELATIVE_LIMIT
            ):
                raise ValueError("out of range")
        except ValueError as error:
            raise FvsvmError(f"Line {number} of {file} is {line[:60]!r}: {_FORM}.") from error
        yield str(int(label)), box
