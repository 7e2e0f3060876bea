"""``data=yolo``: a text file of boxes for each image, and a list of the classes' names."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

from fvsvm.data.config import UNASSIGNED
from fvsvm.data.images.boxes import RELATIVE_LIMIT, Box, manifest_of_boxes
from fvsvm.data.labels import repeated
from fvsvm.data.manifest import Manifest, split_in
from fvsvm.data.paths import AnyPath, is_file, locate, sorted_glob
from fvsvm.data.sources.base import register
from fvsvm.data.sources.layouts import LabelFiles, lost_labels
from fvsvm.data.sources.yolo_config import YoloConfig
from fvsvm.data.tables.names import read_class_names
from fvsvm.data.tables.readers import read_lines
from fvsvm.runtime.errors import FvsvmError
from fvsvm.runtime.logging import log

_NAME_FILES = ("classes.txt", "labels/classes.txt", "*.names", "*.labels", "*/*.labels")
_IMAGES = re.compile("^(.*/|)images/")
_FORM = (
    "write a class's number, then its box's centre, width and height from 0 to 1. Key points need "
    "kpt_shape in the YAML file"
)


@register("yolo")
@dataclass
class Yolo(LabelFiles):
    """A detection set in YOLO's layout, of which each box is a sample."""

    classes: str | None = None

    def read(self) -> Manifest:
        config = YoloConfig(given if is_file(given := locate(self.root)) else self.folder(_is_top))
        files, has_keypoints = config.files, "kpt_shape" in config.keys
        splits, unlisted = _splits(config)
        names = sorted(self.kept(splits), key=lambda name: name.split("/"))
        self.label_files = {name: _label_file(config, name) for name in names}
        rows = [
            (image, box, number, splits[image.name])
            for image in files.samples(names)
            for number, box in _read_boxes(self.label_files[image.name], has_keypoints)
        ]
        lost = [*lost_labels(files, ".txt", lambda file: dict(_read_boxes(file, has_keypoints)))]
        titles = self._names(config, {row[2] for row in rows} | {number for _, number in lost})
        manifest = manifest_of_boxes([(i, b, titles[k], s) for i, b, k, s in rows], files.root)
        bare = len(names) - len({row[0].name for row in rows})
        counts = {"with no boxes": bare, "that no split lists": unlisted}
        notes = [f"Images {kind} are left out: {n:,}" for kind, n in counts.items() if n]
        lost = [(name, titles[number]) for name, number in lost]
        return replace(manifest, left_out=[*files.left_out, *notes], lost=lost)

    def _names(self, config: YoloConfig, numbers: set[str]) -> dict[str, str]:
        """Return the name of each class number, which is that number if no file names it."""
        given, root = config.keys.get("names"), config.files.root
        if self.classes or not isinstance(given, list | dict):
            files = [each for pattern in _NAME_FILES for each in sorted_glob(root, pattern)]
            if file := locate(self.classes) if self.classes else next(iter(files), None):
                return read_class_names(file, numbers, is_darknet=True)
            if given:
                raise FvsvmError(f"The names in {config.file} are no list: write them as [a, b].")
            return {number: number for number in numbers}
        names = given if isinstance(given, dict) else {str(k): v for k, v in enumerate(given)}
        if unknown := [k for k in numbers if not (names.get(k) and isinstance(names[k], str))]:
            raise FvsvmError(f"The names in {config.file} lack the class {min(unknown)}: add it.")
        if (count := str(config.keys.get("nc", len(names)))).partition(".")[0] != str(len(names)):
            raise FvsvmError(f"{config.file} has {len(names)} names, and nc is {count}: mend one.")
        if repeated(names[number] for number in numbers):
            raise FvsvmError(f"{config.file} gives two classes one name: tell them apart.")
        return names


def _is_top(folder: AnyPath) -> bool:
    return any(sorted_glob(folder, pattern) for pattern in ("*.y*ml", "images", *_NAME_FILES[:3]))


def _splits(config: YoloConfig) -> tuple[dict[str, str], int]:
    """Return each image's split, and the number of images that are in none.

    Where nothing lists the training images, the folders' names give the splits.
    """
    splits = config.splits()
    rest = [name for name in map("/".join, config.files.found) if name not in splits]
    if config.missing and any(is_file(_label_file(config, name)) for name in rest):
        raise config.missing_error()  # since those may be the images that it means
    if config.missing:
        log.warning(f"Paths that lead to no image: {len(config.missing):,}, as {config.missing[0]}")
    if "train" in splits.values():
        return splits, len(rest)
    return splits | {name: split_in(name.rpartition("/")[0]) or UNASSIGNED for name in rest}, 0


def _label_file(config: YoloConfig, image: str) -> AnyPath:
    """Return an image's file of boxes: with labels/ for the last images/, or else beside it."""
    root, beside = config.files.root, re.sub(r"(\.[^./]*)?$", ".txt", image, count=1)
    if is_file(apart := root / _IMAGES.sub(r"\1labels/", beside)):
        return apart
    if config.file and isinstance(root, Path):  # images/ may be above the root, or behind a link
        apart = Path(_IMAGES.sub(r"\1labels/", (root / beside).resolve().as_posix()))
    return apart if is_file(apart) else root / beside


def _read_boxes(file: AnyPath, has_keypoints: bool) -> list[tuple[str, Box]]:
    """Return the class number and the box on each line. A polygon gives the box around it."""
    found = []
    for number, line in enumerate(read_lines(file) if is_file(file) else (), 1):
        if not (cells := line.split()):
            continue
        try:
            label, *values = map(float, cells)
            box = Box.of(values[:4], "cxcywh", relative=True)
            if len(values) > 5 and not has_keypoints:
                x, y = zip(*zip(values[::2], values[1::2], strict=True), strict=True)
                box = Box.of([min(x), min(y), max(x), max(y)], relative=True)
            highest = max(values[:4] if has_keypoints else values)
            if label % 1 or label < 0 or highest > RELATIVE_LIMIT:
                raise ValueError("out of range")
        except ValueError as error:
            raise FvsvmError(f"Line {number} of {file} is {line[:60]!r}: {_FORM}.") from error
        found.append((str(int(label)), box))
    return [*dict.fromkeys(found)]  # Ultralytics too drops a repeated line
