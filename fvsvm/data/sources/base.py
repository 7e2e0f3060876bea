"""MERGED: What every data source has in common.

Which source reads a file or a folder, for a user who has named another one.

``data.include`` and ``data.exclude``.
"""

import fnmatch
import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from typing import ClassVar
from unicodedata import normalize

import numpy as np

from fvsvm.data.arrays.files import READERS
from fvsvm.data.config import LIST_FORMATS, NO_GROUPS, DataSettings
from fvsvm.data.groups import groups_from_paths, log_groups, with_groups
from fvsvm.data.hierarchy import Tree
from fvsvm.data.images.boxes import FRAGMENT
from fvsvm.data.images.decoding import PHOTO_SUFFIXES
from fvsvm.data.images.masks import without_masks
from fvsvm.data.labels import first_few, warn_of_lookalikes
from fvsvm.data.manifest import Manifest
from fvsvm.data.paths import Member, Parts, Place, entered, locate, unwrapped, walk
from fvsvm.runtime.errors import FvsvmError
from fvsvm.runtime.logging import log


class Selection:
    """A pattern may match a sample's whole path, its name, or any run of its folders."""

    def __init__(self, include: Sequence[str], exclude: Sequence[str]) -> None:
        self._include, self._exclude = ({p: _compiled(p) for p in e} for e in (include, exclude))
        self._used: set[str] = set()
        self._dropped: set[str] = set()

    def __bool__(self) -> bool:
        return bool(self._include or self._exclude)

    def keeps(self, name: str) -> bool:
        """``name`` is its path below the root. That of a box has its place after ``#xywh``."""
        if not self:
            return True
        path = normalize("NFC", name).partition(FRAGMENT)[0]
        included, excluded = (
            [pattern for pattern, form in patterns.items() if form.search(path)]
            for patterns in (self._include, self._exclude)
        )
        self._used.update(included, excluded)
        if is_dropped := bool(excluded or (self._include and not included)):
            self._dropped.add(path)
        return not is_dropped

    def require_some(self, kept: int) -> None:
        if not kept and self._dropped:
            raise FvsvmError(
                f"data.include and data.exclude leave none of {len(self._dropped):,} samples, "
                f"such as {min(self._dropped)}: check the patterns."
            )

    def tell(self, kept: int) -> None:
        """After all samples have been asked about."""
        if unused := [each for each in (*self._include, *self._exclude) if each not in self._used]:
            log.warning(f"No sample matches {first_few(unused)} of data.include or data.exclude")
        log.info(f"The patterns keep {kept:,} samples, and leave out {len(self._dropped):,} files")


def _compiled(pattern: str) -> re.Pattern[str]:
    """``*`` also matches across folders. A pattern that starts with / starts at the root."""
    plain = normalize("NFC", pattern).replace("\\", "/")
    start = "^" if plain.startswith(("/", "./")) else "(?:^|[/:])"
    pieces = plain.removeprefix("./").strip("/").split("**/")
    if pieces[0].startswith("*"):
        start = "^"  # which matches the same, without trying it from every folder
    inner = "(?:.*/)?".join(fnmatch.translate(piece).removesuffix(r"\Z") for piece in pieces)
    return re.compile(f"{start}{inner}(?:/|$)", re.IGNORECASE)


_LOOKED_AT = 500  # files
_BY_SUFFIX = {".parquet": "parquet", ".json": "coco", ".yaml": "yolo"}
_BY_SUFFIX |= dict.fromkeys((".csv", ".tsv", ".txt", ".jsonl"), "list")
# Any one of these marks a layout. The earlier ones are the more particular.
_MARKS = {
    "voc": ("ImageSets/Main", "VOC*/ImageSets/Main", "VOCdevkit", "[Aa]nnotations/*.xml"),
    "cub": ("image_class_labels.txt",),
    "imagenet": ("val/val_annotations.txt", "LOC_val_solution.csv", "ILSVRC*"),
    "coco": (
        "*/instances_*.json",
        "instances_*.json",
        "*.coco.json",
        "*/*.coco.json",
        "result.json",
    ),
    "yolo": ("data.yaml", "obj.names", "*/labels/*.txt", "labels/*/*.txt", "labels/*.txt"),
    "list": ("metadata.[cjp]*", "*/metadata.[cjp]*", "_[ca]*s.csv", "*/_[ca]*s.csv"),
    "parquet": ("*.parquet", "*/*.parquet"),
}


def other_source(name: str, location: str | None) -> str:
    """A sentence that names the source for this place, or nothing if that may be this one."""
    with suppress(FvsvmError, OSError):
        found = _sources(place := locate(location)) if location else []
        if found and _family(name) not in map(_family, found):
            key = "train" if found[0] == "list" and place.is_file() else "root"
            return f"Another source reads this layout: use data={found[0]} data.{key}={location}."
    return ""


def marked_layouts(folder: Place) -> list[str]:
    """The sources whose own files it has."""
    top = unwrapped(folder, lambda each: bool(_marked(each)))
    found = _marked(top)
    with suppress(FvsvmError):
        shard = top if isinstance(top, Member) else None
        if first := next((p for p in _first_files(top) if p[-1].endswith(".tar")), None):
            shard = entered(top / "/".join(first))
        is_tar = shard is not None and shard.archive.path.suffix != ".zip"
        members = _first_files(shard) if shard and is_tar else []
        if sum(len(p) == 1 and p[0].endswith((".cls", ".json")) for p in members) > 1:
            found.append("webdataset")
    return found


def _sources(place: Place) -> list[str]:
    if not place.is_dir():
        suffix = place.suffix.lower()
        known = ["vectors", "bags"] if suffix in READERS else [_BY_SUFFIX.get(suffix, "")]
        return list(filter(None, known)) if place.exists() else []
    files, found = _first_files(place), marked_layouts(place)
    names = ["/".join(parts).lower() for parts in files]
    photos = tuple(PHOTO_SUFFIXES)
    folders = {name.rpartition("/")[0] for name in names if name.endswith(photos)} - {"", "images"}
    if not found and (folders or any(name.endswith(".tar") for name in names)):
        found.append("folder")
    if arrays := [name for name in names if name.endswith(tuple(READERS))]:
        is_by_class = len(arrays) > 9 and all("/" in name for name in arrays)
        found += ["bags", "vectors"] if is_by_class else ["vectors", "bags"]
    return found


def _marked(folder: Place) -> list[str]:
    def has(pattern: str) -> bool:
        return any(True for _ in folder.glob(pattern))

    return [source for source, patterns in _MARKS.items() if any(map(has, patterns))]


def _first_files(folder: Place) -> list[Parts]:
    return list(islice(walk(folder, lambda *_: True), _LOOKED_AT))


def _family(source: str) -> str:
    return "list" if source in LIST_FORMATS else source


@dataclass
class Source(DataSettings, ABC):
    """A source's fields are its ``data.*`` settings."""

    finds_photos: ClassVar[bool] = False  # whether it takes any that lie below its root
    name: str

    def __post_init__(self) -> None:
        super().__post_init__()
        # A source asks it early, if a file that is left out could otherwise stop the reading.
        self.selection = Selection(self.include, self.exclude)

    def tree(self) -> Tree | None:
        """The hierarchy of the classes, for ``read_costs``. Valid after ``read``."""
        return self.hierarchy or None

    def manifest(self) -> Manifest:
        """The samples, with the hierarchy."""
        listed = self.samples()
        return replace(listed, hierarchy=self.tree())

    def samples(self) -> Manifest:
        """What ``read`` lists and the patterns keep, with the groups. Say what was found."""
        try:
            listed = self.read()
        except FvsvmError as error:
            if advice := other_source(self.name, self.location()):
                raise FvsvmError(f"{error} {advice}") from error
            raise
        if self.selection:
            lost = [each for each in listed.lost if self.selection.keeps(each[0])]
            listed = self._selected(replace(listed, lost=lost))
        if self.finds_photos:
            listed = without_masks(listed)
        if self.groups and self.groups != NO_GROUPS:
            listed = with_groups(listed, groups_from_paths(listed, self.groups))
        for note in filter(None, [*listed.left_out, listed.masks]):
            log.warning(note)
        warn_of_lookalikes(map(str, listed.classes))
        self.tell(listed)
        if listed.groups is not None:
            log_groups(listed)
        return listed

    def tell(self, listed: Manifest) -> None:
        """Say what was taken for the labels, if that was a choice."""

    def location(self) -> str | None:
        """The file or folder that it was pointed to, unless it has no need of the usual layout."""
        return getattr(self, "root", None)

    def published_splits(self, splits: list[str]) -> list[str]:
        """Where a benchmark withholds its test labels, results are given on its validation set."""
        if "test" in splits or "val" not in splits or not self.test_fraction:
            return splits
        log.info("There are no test labels, so the set's validation part serves as the test")
        return ["test" if split == "val" else split for split in splits]

    @abstractmethod
    def read(self) -> Manifest:
        """List the samples, with the splits that the source itself gives."""

    def _selected(self, listed: Manifest) -> Manifest:
        rows = np.flatnonzero([self.selection.keeps(sample.name) for sample in listed.samples])
        self.selection.require_some(len(rows))
        self.selection.tell(len(rows))
        return listed if len(rows) == len(listed.samples) else listed.only(rows)
