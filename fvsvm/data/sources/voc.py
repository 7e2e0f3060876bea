"""``data=voc``: the PASCAL VOC layout, for its classification task."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import PurePosixPath
from xml.etree.ElementTree import Element, ParseError, fromstring

from fvsvm.data.config import SPLITS, UNASSIGNED
from fvsvm.data.images.boxes import Box, manifest_of_boxes
from fvsvm.data.labels import first_few
from fvsvm.data.manifest import Manifest, Sample, Targets, distinct_photos, split_in
from fvsvm.data.paths import AnyPath, archive_notes, is_file, require_present, sorted_glob
from fvsvm.data.sources.base import register
from fvsvm.data.sources.folder import list_photos
from fvsvm.data.sources.layouts import LabelFiles, lost_labels
from fvsvm.data.tables.readers import read_lines
from fvsvm.runtime.errors import FvsvmError
from fvsvm.runtime.logging import log

_SETS = "ImageSets/Main"
_UNPACK = "unpack all of the set's archives there"
_SIDES = "xmin", "ymin", "xmax", "ymax"
_TARGETS = {"1": 1, "-1": 0, "0": -1}  # VOC writes 0 where every object of the class is difficult


@register("voc")
@dataclass
class Voc(LabelFiles):
    """Photos with VOC's lists or XML files. With ``boxes``, each object is a sample."""

    year: int | None = None
    boxes: bool = False

    def read(self) -> Manifest:
        given = self.folder()
        below = [given, *sorted_glob(given, "VOC*"), *sorted_glob(given, "VOCdevkit/VOC*")]
        if not (years := [folder for folder in below if (folder / _SETS).is_dir()]):
            return self._unlisted(given)
        chosen = [each for each in years if str(self.year or "") in each.absolute().name]
        if len(chosen) != 1:
            names = first_few([folder.absolute().name for folder in years])
            raise FvsvmError(f"{given} holds {names}: choose one with data.year, or data.root.")
        return replace(self._listed(chosen[0]), left_out=archive_notes(given))

    def _listed(self, root: AnyPath) -> Manifest:
        """Return the photos that the lists in ``ImageSets/Main`` name."""
        sets = {split: _read_set(root, split) for split in SPLITS}
        if not sets["train"]:
            both = _read_set(root, "trainval")
            sets["train"] = {stem: own for stem, own in both.items() if stem not in sets["val"]}
        if not (rows := [(*each, split) for split in SPLITS for each in sets[split].items()]):
            raise FvsvmError(
                f"{root / _SETS} lists no labelled photos: unpack the set's archives there, with "
                "lists such as cat_train.txt, or with train.txt and the Annotations folder."
            )
        stems, targets, splits = map(list, zip(*rows, strict=True))
        names = [f"JPEGImages/{stem}.jpg" for stem in stems]
        require_present(root, names, _UNPACK)
        self.label_files = {f"JPEGImages/{n}.jpg": root / f"Annotations/{n}.xml" for n in stems}
        return self._manifest([Sample(name, root / name) for name in names], targets, splits)

    def _unlisted(self, root: AnyPath) -> Manifest:
        """Return the photos that have an XML file beside them or nearby, as tools export them."""
        files = list_photos(root)
        names = self.kept(map("/".join, files.found))
        self.label_files = {name: file for name in names if (file := _annotation_of(root, name))}
        if not self.label_files:
            raise FvsvmError(
                f"{root} holds no {_SETS}, and no photo with an XML file: set data.root to "
                "VOCdevkit, or to a year in it."
            )
        if bare := len(names) - len(self.label_files):
            files.left_out.append(f"Photos with no XML file are left out: {bare:,}")
        targets = [*map(_read_targets, self.label_files.values())]
        splits = [split_in(name.rpartition("/")[0]) or UNASSIGNED for name in self.label_files]
        manifest = self._manifest(files.samples([*self.label_files]), targets, splits)
        lost = [*lost_labels(files, ".xml", _plain)]
        return replace(manifest, left_out=files.left_out, lost=lost)

    def _manifest(
        self, photos: list[Sample], targets: list[Targets], splits: list[str]
    ) -> Manifest:
        splits = self.published_splits(splits)
        files = [self.label_files[photo.name] for photo in photos]
        photos = distinct_photos(photos, splits)
        if not self.boxes:
            return Manifest.of_targets(photos, targets, splits, multilabel=True)
        objects = [
            (photo, box, label, split)
            for photo, file, split in zip(photos, files, splits, strict=True)
            for label, box in _read_boxes(file)
        ]
        return manifest_of_boxes(objects, self.root)


def _annotation_of(root: AnyPath, photo: str) -> AnyPath | None:
    own = PurePosixPath(photo).with_suffix(".xml")
    apart = (own.parent.parent / each / own.name for each in ("annotations", "Annotations"))
    return next(filter(is_file, (root / each for each in (own, *apart))), None)


def _read_set(root: AnyPath, name: str) -> dict[str, Targets]:
    """Return each image's targets, from the lists by class or else from its annotation."""
    images: dict[str, Targets] = {}
    for file in sorted_glob(root / _SETS, f"[!.]*_{name}.txt"):
        label = file.stem.removesuffix(f"_{name}")
        if not any(map(str.strip, lines := read_lines(file))):
            log.warning(f"{file} is empty, so no {name} photo has the class {label}")
        for number, line in enumerate(lines, 1):
            if not (cells := line.split()):
                continue
            target, own = _TARGETS.get(" ".join(cells[1:])), images.setdefault(cells[0], {})
            if target is None or own.setdefault(label, target) != target:
                raise FvsvmError(
                    f"Line {number} of {file} is {line.strip()[:60]!r}: "
                    "write each image's name once, and then 1, -1 or 0 for difficult."
                )
    if not _has_labels(images) and (file := root / _SETS / f"{name}.txt").is_file():
        images = _annotated(root, [line.strip() for line in read_lines(file) if line.strip()], name)
    if images and not _has_labels(images):
        log.info("The %s photos have no labels, and are left out", name)
        return {}
    return images


def _has_labels(images: dict[str, Targets]) -> bool:
    return any(1 in targets.values() for targets in images.values())


def _annotated(root: AnyPath, names: list[str], set_name: str) -> dict[str, Targets]:
    folder, files = root / "Annotations", [f"{name}.xml" for name in names]
    if set_name == "test" and 2 * sum(is_file(folder / file) for file in files) < len(files):
        return {name: {} for name in names}  # withheld since 2008, all but a few
    require_present(folder, files, _UNPACK)
    return {name: _read_targets(folder / f"{name}.xml") for name in names}


def _plain(file: AnyPath) -> list[str]:
    """Return the classes of which a photo has an object that is not difficult."""
    return [label for label, target in _read_targets(file).items() if target == 1]


def _read_targets(file: AnyPath) -> Targets:
    """Return 1 for each class of a photo's objects, or -1 if all of those are difficult."""
    return dict(sorted((label, target) for label, target, _ in _objects(_parsed(file), file)))


def _read_boxes(file: AnyPath) -> Iterator[tuple[str, Box]]:
    """Yield the class and box of each object that is not difficult.

    VOC counts pixels from 1, and includes the last.
    """
    annotation, size = _parsed(file), None
    with suppress(ValueError):
        width, height = (float(annotation.findtext(f"size/{n}", "")) for n in ("width", "height"))
        size = (width, height) if width and height else None
    for label, target, element in _objects(annotation, file):
        try:
            box = Box.of(element.findtext(f"bndbox/{side}") for side in _SIDES)
        except ValueError as error:
            raise FvsvmError(f"A {label} in {file} has no whole box: give it one.") from error
        if target == 1:
            yield label, box._replace(left=box.left - 1, top=box.top - 1, size=size)


def _parsed(file: AnyPath) -> Element:
    text = file.read_bytes()
    try:
        return fromstring(text)
    except (ParseError, LookupError, ValueError) as error:
        raise FvsvmError(f"{file} is not valid XML ({error}): mend it.") from error


def _objects(annotation: Element, file: AnyPath) -> Iterator[tuple[str, int, Element]]:
    """Yield each object's class, its target, which is -1 if it is difficult, and its element."""
    for each in annotation.findall("object"):
        if not (label := each.findtext("name", "").strip()):
            raise FvsvmError(f"An object in {file} has no name: give it its class.")
        is_difficult = each.findtext("difficult", "").strip().lower() in ("1", "true")
        yield label, -1 if is_difficult else 1, each
