"""``data=voc``: the PASCAL VOC layout, for its classification task."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import PurePosixPath
from typing import NamedTuple
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from fvsvm.data.config import SPLITS, UNASSIGNED
from fvsvm.data.images.boxes import Box, manifest_of_boxes
from fvsvm.data.labels import first_few
from fvsvm.data.manifest import Manifest, Sample, Targets, split_in
from fvsvm.data.paths import (
    AnyPath,
    archive_notes,
    existing_folder,
    is_file,
    require_present,
    sorted_glob,
)
from fvsvm.data.sources.base import Source, register
from fvsvm.data.sources.folder import list_photos
from fvsvm.data.tables.readers import read_lines
from fvsvm.runtime.errors import FvsvmError, require
from fvsvm.runtime.logging import log

_SETS = "ImageSets/Main"
_SIDES = "xmin", "ymin", "xmax", "ymax"
_TARGETS = {"1": 1, "-1": 0, "0": -1}  # VOC writes 0 where every object of the class is difficult


class _Photo(NamedTuple):
    sample: Sample
    annotation: AnyPath
    targets: Targets
    split: str


@register("voc")
@dataclass
class Voc(Source):
    """Photos with VOC's lists or XML files. With ``boxes``, each object is a sample."""

    finds_photos = True
    root: str = ""
    year: int | None = None
    boxes: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        require(bool(self.root), "data.root", "''", "the path of VOCdevkit")

    def read(self) -> Manifest:
        given = existing_folder(self.root, "the path of VOCdevkit")
        below = [given, *sorted_glob(given, "VOC*"), *sorted_glob(given, "VOCdevkit/VOC*")]
        years = [folder for folder in below if (folder / _SETS).is_dir()]
        self._lost: list[tuple[str, str]] = []
        if years:
            photos, notes = _listed(self._year(given, years)), archive_notes(given)
        else:
            photos, notes = self._unlisted(given)
        samples, files, targets, splits = map(list, zip(*photos, strict=True))
        splits = self.published_splits(splits)
        if self.boxes:
            objects = [
                (sample, box, label, split)
                for sample, file, split in zip(samples, files, splits, strict=True)
                for label, box in _read_boxes(file)
            ]
            manifest = manifest_of_boxes(objects, given)
        else:
            manifest = Manifest.of_targets(samples, targets, splits, multilabel=True)
        return replace(manifest, left_out=notes, lost=self._lost)

    def _year(self, root: AnyPath, found: list[AnyPath]) -> AnyPath:
        chosen = [each for each in found if str(self.year or "") in each.absolute().name]
        if len(chosen) != 1:
            names = first_few([folder.absolute().name for folder in found])
            raise FvsvmError(f"{root} holds {names}: choose one with data.year, or data.root.")
        return chosen[0]

    def _unlisted(self, root: AnyPath) -> tuple[list[_Photo], list[str]]:
        """Return the photos that have an XML file, and notes on what is left out.

        Labelling tools export no lists, but put that file beside the photo or in a folder nearby.
        """
        files, photos = list_photos(root), []
        names = [name for name in map("/".join, files.found) if self.path_filter.keeps(name)]
        self.path_filter.require_some(len(names))
        for sample in files.samples(names):
            own = PurePosixPath(sample.name).with_suffix(".xml")
            apart = (own.parent.parent / each / own.name for each in ("annotations", "Annotations"))
            if file := next(filter(is_file, (root / each for each in (own, *apart))), None):
                split = split_in(str(own.parent)) or UNASSIGNED
                photos.append(_Photo(sample, file, _read_annotation(file), split))
        if not photos:
            raise FvsvmError(
                f"{root} holds no {_SETS}, and no photo with an XML file: set data.root to "
                "VOCdevkit, or to a year in it."
            )
        if bare := len(names) - len(photos):
            files.left_out.append(f"Photos with no XML file are left out: {bare:,}")
        stems = {PurePosixPath(parts[-1]).stem for parts in files.found}
        for name in map("/".join, files.others):
            is_alone = name.endswith(".xml") and PurePosixPath(name).stem not in stems
            if is_alone and split_in(name.rpartition("/")[0]) in (None, "train"):
                with suppress(FvsvmError):  # it may be no annotation
                    targets = _read_annotation(root / name)
                    self._lost += [(name, label) for label in targets if targets[label] == 1]
        return photos, files.left_out


def _listed(root: AnyPath) -> list[_Photo]:
    """Return the photos that the lists in ``ImageSets/Main`` name."""
    sets = {split: _read_set(root, split) for split in SPLITS}
    if not sets["train"]:
        both = _read_set(root, "trainval")
        sets["train"] = {name: targets for name, targets in both.items() if name not in sets["val"]}
    photos = [
        _Photo(
            Sample(f"JPEGImages/{n}.jpg", root / f"JPEGImages/{n}.jpg"),
            root / f"Annotations/{n}.xml",
            targets,
            split,
        )
        for split in SPLITS
        for n, targets in sets[split].items()
    ]
    if not photos:
        raise FvsvmError(
            f"{root / _SETS} lists no labelled photos: unpack the set's archives there, with "
            "lists such as cat_train.txt, or with train.txt and the Annotations folder."
        )
    names = [each.sample.name for each in photos]
    require_present(root, names, "unpack all of the set's archives there")
    return photos


def _read_set(root: AnyPath, name: str) -> dict[str, Targets]:
    """Return each image's targets, from the lists by class or else from its annotation."""
    images: dict[str, Targets] = {}
    for file in sorted_glob(root / _SETS, f"[!.]*_{name}.txt"):
        label = file.stem.removesuffix(f"_{name}")
        for number, line in enumerate(read_lines(file), 1):
            if not (cells := line.split()):
                continue
            if len(cells) != 2 or cells[1] not in _TARGETS:
                raise FvsvmError(
                    f"Line {number} of {file} is {line.strip()[:60]!r}: "
                    "write an image's name, and then 1, -1 or 0 for difficult."
                )
            images.setdefault(cells[0], {})[label] = _TARGETS[cells[1]]
    if not _has_labels(images) and (file := root / _SETS / f"{name}.txt").is_file():
        images = _annotated(root, [line.strip() for line in read_lines(file) if line.strip()], name)
    if images and not _has_labels(images):
        log.info("The %s photos have no labels, and are left out", name)
        return {}
    return images


def _has_labels(images: dict[str, Targets]) -> bool:
    return any(1 in targets.values() for targets in images.values())


def _annotated(root: AnyPath, names: list[str], set_name: str) -> dict[str, Targets]:
    files = {name: root / "Annotations" / f"{name}.xml" for name in names}
    missing = [file.name for file in files.values() if not file.is_file()]
    if set_name == "test" and 2 * len(missing) > len(files):  # withheld since 2008, all but a few
        return {name: {} for name in names}
    if missing:
        raise FvsvmError(
            f"{len(missing):,} of {len(files):,} annotations are missing from {root} "
            f"({first_few(missing)}): unpack all of the set's archives there."
        )
    return {name: _read_annotation(file) for name, file in files.items()}


def _read_annotation(file: AnyPath) -> Targets:
    targets: Targets = {}
    for label, is_difficult, _ in _objects(_parsed(file), file):
        targets[label] = max(targets.get(label, -1), -1 if is_difficult else 1)
    return targets


def _read_boxes(file: AnyPath) -> Iterator[tuple[str, Box]]:
    """Yield the class and box of each object that is not difficult.

    VOC counts pixels from 1, and includes the last.
    """
    annotation, size = _parsed(file), None
    with suppress(ValueError):
        width, height = (float(annotation.findtext(f"size/{n}", "")) for n in ("width", "height"))
        size = (width, height) if width and height else None
    for label, is_difficult, element in _objects(annotation, file):
        try:
            box = Box.of(element.findtext(f"bndbox/{side}") for side in _SIDES)
        except ValueError as error:
            raise FvsvmError(f"A {label} in {file} has no whole box: give it one.") from error
        if not is_difficult:
            yield label, box._replace(left=box.left - 1, top=box.top - 1, size=size)


def _parsed(file: AnyPath) -> Element:
    text = file.read_bytes()
    try:
        return ElementTree.fromstring(text)
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise FvsvmError(f"{file} is not valid XML ({error}): mend it.") from error


def _objects(annotation: Element, file: AnyPath) -> Iterator[tuple[str, bool, Element]]:
    """Yield each object's class, whether it is difficult, and its element."""
    for each in annotation.findall("object"):
        if not (label := each.findtext("name", "").strip()):
            raise FvsvmError(f"An object in {file} has no name: give it its class.")
        yield label, each.findtext("difficult", "").strip().lower() in ("1", "true"), each
