"""``data=imagenet``: a folder for each training class, and flat folders with a file of labels.

Those files number the classes in two ways. The development kit counts from 1, in an order of its
own. Caffe, and most code since, counts the sorted WordNet ids (wnids) from 0.
"""

import dataclasses
import io
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from fvsvm.data.archives import archive_stem, is_archive
from fvsvm.data.config import SPLITS
from fvsvm.data.labels import first_few
from fvsvm.data.manifest import SPLIT_NAMES, Manifest
from fvsvm.data.paths import AnyPath, archive_notes, archive_root, children, locate, sorted_glob
from fvsvm.data.sources.base import register
from fvsvm.data.sources.folder import list_photos
from fvsvm.data.sources.layouts import PublishedSource
from fvsvm.data.tables.readers import read_table
from fvsvm.data.tables.table import LIKELY, Row
from fvsvm.runtime.errors import FvsvmError
from fvsvm.runtime.logging import log

_WNID = re.compile(r"n\d{8}")
_KIT_MAPPINGS = ("meta.mat", "map_clsloc.txt")

_INSIDE = ("", "Data/CLS-LOC", "ILSVRC/Data/CLS-LOC")  # the last two are Kaggle's
_LABEL_KEYS = {"val": "labels", "test": "test_labels"}
_LABEL_FILES = {
    "val": (
        "LOC_val_solution.csv",
        "val.txt",
        "val/val_annotations.txt",
        "*validation_ground_truth.txt",
        "*devkit*/data/*validation_ground_truth.txt",
    ),
    "test": ("*test_ground_truth.txt", "*devkit*/data/*test_ground_truth.txt"),
}


@register("imagenet")
@dataclass
class ImageNet(PublishedSource):
    """ImageNet or Tiny ImageNet, unpacked or in archives, as published or as Kaggle has it."""

    labels: str | None = None
    test_labels: str | None = None
    mapping: str | None = None

    def location(self) -> str | None:
        return None if self.labels else self.root

    def read(self) -> Manifest:
        root = self.folder(lambda folder: (folder / "train").is_dir())
        folders = _split_folders(root)
        samples, labels, splits = [], [], []
        classes: list[str] = []
        left_out, lost = archive_notes(root), []
        for split in SPLITS:
            key = _LABEL_KEYS.get(split, "")
            if not (folder := folders.get(split)):
                if given := getattr(self, key, None):
                    raise FvsvmError(f"{root} has no {split} folder for {given}: check data.root.")
                continue
            files = list_photos(archive_root(folder) if folder.is_file() else folder)
            found, left_out = files.found, left_out + files.left_out
            if split == "train" or not _is_flat(found):
                names = _folder_labels(folder, found)
            elif file := self._file(key, root, _LABEL_FILES[split]):
                photos = [parts[-1] for parts in found]
                names = label_photos(photos, file, self._file("mapping", root), classes)
            elif split == "val":
                raise FvsvmError(f"The photos in {folder} have no labels: add data.labels=<file>.")
            else:
                log.info("The test photos are left out, since data.test_labels is not set")
                continue
            if split == "train":
                classes = sorted(set(names))
                lost = [("/".join((split, *each)), each[0]) for each in files.others if each[1:]]
            samples += files.samples([*map("/".join, found)], f"{split}/")
            labels += names
            splits += [split] * len(found)
        if not samples:
            raise FvsvmError(f"{root} holds no labelled photos: check data.root.")
        manifest = Manifest.of_single_labels(samples, labels, self.published_splits(splits))
        return dataclasses.replace(
            manifest, names_imply_labels=False, left_out=[*dict.fromkeys(left_out)], lost=lost
        )

    def _file(self, key: str, root: AnyPath, patterns: Sequence[str] = ()) -> AnyPath | None:
        """Return the file that a setting gives, or else the first that matches a pattern."""
        if not (given := getattr(self, key)):
            return next((file for each in patterns for file in sorted_glob(root, each)), None)
        if not (file := locate(given)).is_file():
            raise FvsvmError(f"There is no file at {file}: check data.{key}.")
        return file


def label_photos(
    photos: list[str], file: AnyPath, mapping: AnyPath | None, classes: list[str]
) -> list[str]:
    """Return the wnid of each of the sorted ``photos``, given the sorted training ``classes``."""
    known = set(classes)

    def is_label(cell: str) -> bool:
        return cell.isdecimal() or cell in known or bool(_WNID.fullmatch(cell))

    if not (rows := _rows(file, is_label)):
        raise FvsvmError(f"{file} has no labels: write a photo's name and its wnid on each line.")
    is_bare = len(rows[0].cells) == 1
    if not all(is_label(row.cells[:2][-1]) for row in rows) and is_label(rows[0].cells[0]):
        rows = [Row(line, cells[1::-1]) for line, cells in rows]  # the labels come first
    for row in rows:
        if (len(row.cells) == 1) != is_bare or not is_label(row.cells[:2][-1]):
            form = "one wnid or number" if is_bare else "a photo's name and its wnid or number"
            raise FvsvmError(f"Line {row.line} of {file} cannot be read: write {form}.")
    if is_bare and len(rows) != len(photos):
        raise FvsvmError(
            f"{file} has {len(rows):,} labels for {len(photos):,} photos: unpack all of the "
            "photos, or use a file that names each."
        )
    labels = [row.cells[-1] for row in rows] if is_bare else _by_name(photos, rows, file)
    if all(label in known or not label.isdecimal() for label in labels):
        return labels
    wnids = _numbering(file, mapping, classes, is_from_kit=is_bare and "0" not in labels)
    if unknown := sorted({label for label in labels if label not in wnids}):
        raise FvsvmError(
            f"{file} has numbers that fit none of {len(wnids):,} classes ({first_few(unknown)}): "
            "set data.mapping to the list of wnids that it counts, such as the kit's meta.mat."
        )
    return [wnids[label] for label in labels]


def _split_folders(root: AnyPath) -> dict[str, AnyPath]:
    """Return each split's folder, or else the archive that stands for it."""
    for inside in _INSIDE:
        inner = children(root / inside) if (root / inside).is_dir() else []
        archives = {archive_stem(each.name): each for each in inner if is_archive(each.name)}
        places = archives | {each.name: each for each in inner if each.is_dir()}
        named = {re.sub(r"^ilsvrc\d+_img_", "", name.lower()): places[name] for name in places}
        if found := {SPLIT_NAMES[name]: f for name, f in named.items() if name in SPLIT_NAMES}:
            return found
    raise FvsvmError(
        f"{root} has no train or val folder: put them there, as train/<wnid>/<name>.JPEG and "
        "val/<name>.JPEG, or the archives that hold them."
    )


def _is_flat(found: list[tuple[str, ...]]) -> bool:
    return bool(found) and all(parts[:-1] in ((), ("images",)) for parts in found)


def _folder_labels(folder: AnyPath, found: list[tuple[str, ...]]) -> list[str]:
    if (strays := [parts[0] for parts in found if len(parts) == 1]) or not found:
        raise FvsvmError(
            f"{folder} holds {first_few(strays) or 'no photos'}: put each photo in the folder of "
            "its class there. An empty folder may be removed."
        )
    return [parts[0] for parts in found]


def _rows(file: AnyPath, is_label: Callable[[str], object]) -> list[Row]:
    """Return a file's rows with each cell's first word, since Kaggle's has boxes after the wnid."""
    table = read_table(file, lambda cell: LIKELY * bool(is_label(cell.partition(" ")[0])))
    return [Row(line, [cell.split()[0] for cell in cells if cell]) for line, cells in table.rows()]


def _by_name(photos: list[str], rows: list[Row], file: AnyPath) -> list[str]:
    labels: dict[str, str] = {}
    for row in rows:
        if labels.setdefault(_stem(row.cells[0]), row.cells[1]) != row.cells[1]:
            raise FvsvmError(f"Line {row.line} of {file} gives a photo a second label: remove one.")
    stems = list(map(_stem, photos))
    if lone := sorted(labels.keys() ^ set(stems)):
        raise FvsvmError(
            f"{file} names {len(labels):,} photos and there are {len(stems):,}, but some lack a "
            f"line or a file ({first_few(lone)}): unpack all of the photos, and give each a line."
        )
    return [labels[stem] for stem in stems]


def _stem(name: str) -> str:
    return Path(name.replace("\\", "/")).stem


def _numbering(
    file: AnyPath, mapping: AnyPath | None, classes: list[str], *, is_from_kit: bool
) -> dict[str, str]:
    """Return the wnid of each class number, from a mapping file or else the sorted ``classes``."""
    if is_from_kit and not mapping:
        mapping = next((f for name in _KIT_MAPPINGS if (f := file.parent / name).is_file()), None)
    if mapping:
        wnids = _read_kit(mapping) if mapping.suffix.lower() == ".mat" else _read_mapping(mapping)
    else:
        wnids = {str(number): wnid for number, wnid in enumerate(classes)}
    if is_from_kit and (not wnids or "0" in wnids):
        raise FvsvmError(
            f"{file} counts classes from 1, in the development kit's order: "
            "set data.mapping to the kit's meta.mat or map_clsloc.txt."
        )
    return wnids


def _read_mapping(file: AnyPath) -> dict[str, str]:
    """Read wnids by number, from lines with both in any order, or with wnids counted from 0."""
    pairs = []
    for row in _rows(file, _WNID.fullmatch):
        if wnid := next(filter(_WNID.fullmatch, row.cells[:2]), None):
            pairs.append((next(filter(str.isdecimal, row.cells[:2]), None), wnid))
    if not pairs:
        raise FvsvmError(f"{file} has no wnids: write one, such as n01440764, on each line.")
    is_numbered = all(number for number, _ in pairs)
    wnids = {str(number if is_numbered else n): wnid for n, (number, wnid) in enumerate(pairs)}
    if len(wnids) < len(set(pairs)):
        raise FvsvmError(f"{file} gives two wnids one number: tell them apart.")
    return wnids


def _read_kit(file: AnyPath) -> dict[str, str]:
    from scipy.io import loadmat

    try:
        synsets = loadmat(
            io.BytesIO(file.read_bytes()), squeeze_me=True, variable_names=["synsets"]
        )["synsets"]
        return {str(int(synset[0])): str(synset["WNID"]) for synset in synsets}
    except Exception as error:  # SciPy's reader raises many types on damaged files
        raise FvsvmError(
            f"{file} is damaged, or is not the development kit's meta.mat: unpack the kit again."
        ) from error
