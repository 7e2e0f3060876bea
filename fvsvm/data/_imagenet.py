"""ImageNet's layout: a folder for each training class, and flat folders with a file of labels."""

import dataclasses
import re
from dataclasses import dataclass

from fvsvm._errors import FvsvmError, require
from fvsvm._progress import log
from fvsvm.data._archives import archive_stem, is_archive
from fvsvm.data._imagenet_labels import label_photos
from fvsvm.data._manifest import SPLIT_NAMES, Manifest
from fvsvm.data._photo_files import list_photos
from fvsvm.data._places import Place, entered, existing_folder, locate, matching, notes_of
from fvsvm.data._settings import SPLITS
from fvsvm.data._source import Source
from fvsvm.data._walk import children, unwrapped

_INSIDE = ("", "Data/CLS-LOC", "ILSVRC/Data/CLS-LOC")  # the last two are Kaggle's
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


@dataclass
class ImageNet(Source):
    root: str = ""
    labels: str | None = None
    test_labels: str | None = None
    mapping: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        require(bool(self.root), "data.root", "''", "the folder that holds train and val")

    def location(self) -> str | None:
        return None if self.labels else self.root

    def read(self) -> Manifest:
        given_root = existing_folder(self.root, "the folder that holds train and val")
        root = unwrapped(given_root, lambda folder: (folder / "train").is_dir())
        folders = _split_folders(root)
        samples, labels, splits = [], [], []
        classes: list[str] = []
        left_out, lost = notes_of(root), []
        for split in SPLITS:
            given = {"val": self.labels, "test": self.test_labels}.get(split)
            if split not in folders and given:
                raise FvsvmError(f"{root} has no {split} folder for {given}: check data.root.")
            if split not in folders:
                continue
            folder = folders[split]
            files = list_photos(entered(folder) if folder.is_file() else folder)
            found, left_out = files.found, left_out + files.left_out
            if split == "train" or not _is_flat(found):
                names = _folder_labels(folder, found)
            elif file := _given(given, split) or _label_file(root, split):
                mapping = _given(self.mapping, "mapping")
                names = label_photos([parts[-1] for parts in found], file, mapping, classes)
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
            manifest, names_tell_labels=False, left_out=[*dict.fromkeys(left_out)], lost=lost
        )


def _split_folders(root: Place) -> dict[str, Place]:
    """Or the archives that stand for them. A folder counts before an archive."""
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


def _folder_labels(folder: Place, found: list[tuple[str, ...]]) -> list[str]:
    if not found:
        raise FvsvmError(f"{folder} holds no photos: fill it, or remove it.")
    if strays := [parts[0] for parts in found if len(parts) == 1]:
        raise FvsvmError(
            f"{len(strays):,} photos in {folder} are in no class folder, as {strays[0]}: "
            "move each into the folder of its class."
        )
    return [parts[0] for parts in found]


def _given(location: str | None, role: str) -> Place | None:
    file = locate(location) if location else None
    if file and not file.is_file():
        key = {"val": "labels", "test": "test_labels"}.get(role, role)
        raise FvsvmError(f"There is no file at {file}: check data.{key}.")
    return file


def _label_file(root: Place, split: str) -> Place | None:
    return next((f for pattern in _LABEL_FILES[split] for f in matching(root, pattern)), None)
