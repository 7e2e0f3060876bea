"""The PASCAL VOC layout, for its classification task."""

from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

from fvsvm._errors import FvsvmError, require
from fvsvm._labels import some
from fvsvm._progress import log
from fvsvm.data._folder import existing_folder
from fvsvm.data._manifest import Manifest, Marks, Sample
from fvsvm.data._settings import SPLITS
from fvsvm.data._source import Source
from fvsvm.data._text import read_lines

_SETS = Path("ImageSets", "Main")
_MARKS = {"1": 1, "-1": 0, "0": -1}  # VOC writes 0 where every object of the class is difficult


@dataclass
class Voc(Source):
    root: str = ""
    year: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        require(bool(self.root), "data.root", "''", "the path of VOCdevkit")

    def read(self) -> Manifest:
        root = self._folder()
        sets = {split: _read_set(root, split) for split in SPLITS}
        if not sets["train"]:
            both = _read_set(root, "trainval")
            sets["train"] = {name: marks for name, marks in both.items() if name not in sets["val"]}
        rows = [(f"JPEGImages/{n}.jpg", marks, s) for s in SPLITS for n, marks in sets[s].items()]
        if not rows:
            raise FvsvmError(
                f"{root / _SETS} lists no labelled photos: unpack the set's archives there, with "
                "lists such as cat_train.txt, or with train.txt and the Annotations folder."
            )
        if missing := [name for name, _, _ in rows if not (root / name).is_file()]:
            raise FvsvmError(
                f"{len(missing):,} of {len(rows):,} listed files are missing from {root} "
                f"({some(missing)}): unpack all of the set's archives there."
            )
        samples = [Sample(name, root / name) for name, _, _ in rows]
        splits = self.published_splits([split for _, _, split in rows])
        return Manifest.of_marks(samples, [row[1] for row in rows], splits, multilabel=True)

    def _folder(self) -> Path:
        root = existing_folder(self.root, "the path of VOCdevkit")
        below = [root, *sorted(root.glob("VOC*")), *sorted(root.glob("VOCdevkit/VOC*"))]
        found = [folder for folder in below if (folder / _SETS).is_dir()]
        if not found:
            raise FvsvmError(
                f"{root} holds no {_SETS}: set data.root to VOCdevkit, or to a year in it."
            )
        chosen = [each for each in found if str(self.year or "") in each.absolute().name]
        if len(chosen) != 1:
            names = some([folder.absolute().name for folder in found])
            raise FvsvmError(f"{root} holds {names}: choose one with data.year, or data.root.")
        return chosen[0]


def _read_set(root: Path, name: str) -> dict[str, Marks]:
    """Each image's marks, from the lists by class or else from its annotation."""
    images: dict[str, Marks] = {}
    for file in sorted((root / _SETS).glob(f"[!.]*_{name}.txt")):
        label = file.stem.removesuffix(f"_{name}")
        for number, line in enumerate(read_lines(file), 1):
            if not (cells := line.split()):
                continue
            if len(cells) != 2 or cells[1] not in _MARKS:
                raise FvsvmError(
                    f"Line {number} of {file} is {line.strip()[:60]!r}: "
                    "write an image's name, and then 1, -1 or 0 for difficult."
                )
            images.setdefault(cells[0], {})[label] = _MARKS[cells[1]]
    if not _has_labels(images) and (file := root / _SETS / f"{name}.txt").is_file():
        images = _annotated(root, [line.strip() for line in read_lines(file) if line.strip()], name)
    if images and not _has_labels(images):
        log.info("The %s photos have no labels, and are left out", name)
        return {}
    return images


def _has_labels(images: dict[str, Marks]) -> bool:
    return any(1 in marks.values() for marks in images.values())


def _annotated(root: Path, names: list[str], set_name: str) -> dict[str, Marks]:
    files = {name: root / "Annotations" / f"{name}.xml" for name in names}
    missing = [file.name for file in files.values() if not file.is_file()]
    if set_name == "test" and 2 * len(missing) > len(files):  # withheld since 2008, all but a few
        return {name: {} for name in names}
    if missing:
        raise FvsvmError(
            f"{len(missing):,} of {len(files):,} annotations are missing from {root} "
            f"({some(missing)}): unpack all of the set's archives there."
        )
    return {name: _read_annotation(file) for name, file in files.items()}


def _read_annotation(file: Path) -> Marks:
    try:
        objects = ElementTree.parse(file).findall("object")
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise FvsvmError(f"{file} is not valid XML ({error}): mend it.") from error
    marks: Marks = {}
    for each in objects:
        if not (label := each.findtext("name", "").strip()):
            raise FvsvmError(f"An object in {file} has no name: give it its class.")
        is_difficult = each.findtext("difficult", "").strip().lower() in ("1", "true")
        marks[label] = max(marks.get(label, -1), -1 if is_difficult else 1)
    return marks
