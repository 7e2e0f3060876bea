"""``Source``, the base of all data sources, with its path filter and its advice on layouts."""

import fnmatch
import logging
import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, ClassVar, TypeVar
from unicodedata import normalize

import numpy as np

from fvsvm.data.config import LIST_FORMATS, NO_GROUPS, DataSettings
from fvsvm.data.corrections import with_corrections
from fvsvm.data.groups import groups_from_paths, log_groups, with_groups
from fvsvm.data.images.boxes import FRAGMENT
from fvsvm.data.images.masks import without_masks
from fvsvm.data.labels import first_few, warn_of_lookalikes
from fvsvm.data.manifest import Manifest, Tree
from fvsvm.data.paths import (
    AnyPath,
    Member,
    PathParts,
    archive_root,
    locate,
    skip_wrapper_folders,
    walk,
)
from fvsvm.data.tables.published import tables_in
from fvsvm.runtime.errors import FvsvmError
from fvsvm.runtime.logging import log, quiet

_LOOKED_AT = 500  # files
_WITHOUT_LAYOUT = "folder", "image_arrays", "vectors", "bags"  # which no file's name gives away
# Any one of these files identifies a layout. The earlier ones are the more particular.
_LAYOUT_FILES = {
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

REGISTERED: dict[str, type["Source"]] = {}  # complete only once `registry` is imported
_SourceType = TypeVar("_SourceType", bound=type["Source"])


@dataclass
class Source(DataSettings, ABC):
    """A reader of one layout of data. Its fields are its ``data.*`` settings.

    A subclass implements ``read``. Callers use ``manifest`` or ``samples``.
    """

    finds_photos: ClassVar[bool] = False  # whether it takes any that lie below its root
    name: str

    def __post_init__(self) -> None:
        super().__post_init__()
        # A source asks it early, if a file that is left out could otherwise stop the reading.
        self.path_filter = PathFilter(self.include, self.exclude)

    def tree(self) -> Tree | None:
        """Return the hierarchy of the classes, for ``read_costs``. Valid after ``read``."""
        return self.hierarchy or None

    def manifest(self) -> Manifest:
        """Return ``samples()`` with the hierarchy of the classes."""
        listed = self.samples()
        return replace(listed, hierarchy=self.tree())

    def samples(self) -> Manifest:
        """List the samples, filter them, drop masks, assign groups, correct labels, and log it."""
        try:
            listed = self.read()
        except FvsvmError as error:
            if advice := suggest_source(self.name, self.location()):
                raise FvsvmError(f"{error} {advice}") from error
            raise
        if self.path_filter:
            lost = [each for each in listed.lost if self.path_filter.keeps(each[0])]
            listed = self._selected(replace(listed, lost=lost))
        if self.finds_photos:
            listed = without_masks(listed)
        if self.groups and self.groups != NO_GROUPS:
            listed = with_groups(listed, groups_from_paths(listed, self.groups))
        if self.corrections:  # after the groups, which may go by the folder of the source's label
            listed = with_corrections(listed, self.corrections, sorted(self.path_filter.dropped))
        for note in filter(None, [*listed.left_out, listed.masks]):
            log.warning(note)
        warn_of_lookalikes(map(str, listed.classes))
        self.log_labels(listed)
        if listed.groups is not None:
            log_groups(listed)
        return listed

    def log_labels(self, listed: Manifest) -> None:
        """Log what was taken for the labels, if the source had to choose."""

    def location(self) -> str | None:
        """Return the file or folder that it reads, or None if that needs no usual layout."""
        return getattr(self, "root", None)

    def published_splits(self, splits: list[str]) -> list[str]:
        """Make the validation split the test, where a benchmark withholds its test labels."""
        if "test" in splits or "val" not in splits or not self.test_fraction:
            return splits
        log.info("There are no test labels, so the set's validation part serves as the test")
        return ["test" if split == "val" else split for split in splits]

    @abstractmethod
    def read(self) -> Manifest:
        """List the samples, with the splits that the source itself gives."""

    def _selected(self, listed: Manifest) -> Manifest:
        rows = np.flatnonzero([self.path_filter.keeps(sample.name) for sample in listed.samples])
        self.path_filter.require_some(len(rows))
        self.path_filter.log_counts(len(rows))
        return listed if len(rows) == len(listed.samples) else listed.only(rows)


def register(*names: str) -> Callable[[_SourceType], _SourceType]:
    """Return a class decorator that makes a source the one for ``data=<name>``."""

    def add(source: _SourceType) -> _SourceType:
        REGISTERED.update(dict.fromkeys(names, source))
        return source

    return add


class PathFilter:
    """The filter of ``data.include`` and ``data.exclude``, which remembers what it matched.

    A pattern may match a sample's whole path, its name, or any run of its folders.
    """

    def __init__(self, include: Sequence[str], exclude: Sequence[str]) -> None:
        self._include, self._exclude = (
            {p: _compile_glob(p) for p in e} for e in (include, exclude)
        )
        self._used: set[str] = set()
        self.dropped: set[str] = set()

    def __bool__(self) -> bool:
        return bool(self._include or self._exclude)

    def keeps(self, name: str) -> bool:
        """Return True if the patterns keep this path below the root. A box goes by its image."""
        if not self:
            return True
        path = normalize("NFC", name).partition(FRAGMENT)[0]
        included, excluded = (
            [pattern for pattern, form in patterns.items() if form.search(path)]
            for patterns in (self._include, self._exclude)
        )
        self._used.update(included, excluded)
        if is_dropped := bool(excluded or (self._include and not included)):
            self.dropped.add(path)
        return not is_dropped

    def require_some(self, kept: int) -> None:
        """Refuse patterns that leave no sample."""
        if not kept and self.dropped:
            raise FvsvmError(
                f"data.include and data.exclude leave none of {len(self.dropped):,} samples, "
                f"such as {min(self.dropped)}: check the patterns."
            )

    def log_counts(self, kept: int) -> None:
        """Log what was kept, and warn of unused patterns, once all samples have been filtered."""
        if unused := [each for each in (*self._include, *self._exclude) if each not in self._used]:
            log.warning(f"No sample matches {first_few(unused)} of data.include or data.exclude")
        log.info(f"The patterns keep {kept:,} samples, and leave out {len(self.dropped):,} files")


def suggest_source(name: str, location: str | None) -> str:
    """Return advice that names another source, or "" if ``name`` may be right.

    It tries the source first, and so knows that the advice works, or else what more it takes.
    """
    try:
        if not location or not (place := locate(location)).exists():
            return ""
        by_suffix = "yolo" if place.suffix.lower() in (".yaml", ".yml") else "list"
        layouts = detect_layouts(place) if place.is_dir() else [by_suffix]
        has_tables = place.is_dir() and tables_in(place, ".txt")
    except (FvsvmError, OSError):
        return ""
    others = [*layouts, *_WITHOUT_LAYOUT]
    if _family(name) in map(_family, layouts):  # a file may still be one of arrays
        others = [] if place.is_dir() else others[1:]
    if has_tables:  # which may give other labels than folders do
        others = [other for other in others if other != "folder"]
    doubt = ""
    for other in (each for each in others if each != name):
        key = "train" if other == "list" and place.is_file() else "root"
        settings: dict[str, Any] = {key: location}
        try:
            with quiet(logging.ERROR):
                found = REGISTERED[other](other, **settings).read()
        except (FvsvmError, OSError) as error:
            if other in layouts and place.is_dir():
                doubt = doubt or f"It seems to be a set for data={other}, which says: {error}"
            continue
        if len(found.classes) > 1 and not doubt and (other in layouts or not found.left_out):
            return (
                f"Another source reads it, as {len(found.samples):,} samples of the classes "
                f"{first_few(found.classes)}: use data={other} data.{key}={location}."
            )
    return doubt


def detect_layouts(folder: AnyPath) -> list[str]:
    """Return the names of the sources whose characteristic files this folder has."""
    top = skip_wrapper_folders(folder, lambda each: bool(_layouts_of(each)))
    found = _layouts_of(top)
    with suppress(FvsvmError):
        shard = top if isinstance(top, Member) else None
        if first := next((p for p in _first_files(top) if p[-1].endswith(".tar")), None):
            shard = archive_root(top / "/".join(first))
        is_tar = shard is not None and shard.archive.path.suffix != ".zip"
        members = _first_files(shard) if shard and is_tar else []
        keys = Counter(parts[0].partition(".")[0] for parts in members if len(parts) == 1)
        labels = (p[0] for p in members if len(p) == 1 and p[0].endswith((".cls", ".json", ".txt")))
        if sum(keys[name.partition(".")[0]] > 1 for name in labels) > 1:
            found.append("webdataset")
    return found


def _compile_glob(pattern: str) -> re.Pattern[str]:
    """Compile a glob, in which ``*`` also matches across folders and a first / is the root."""
    plain = normalize("NFC", pattern).replace("\\", "/")
    start = "^" if plain.startswith(("/", "./")) else "(?:^|[/:])"
    pieces = plain.removeprefix("./").strip("/").split("**/")
    if pieces[0].startswith("*"):
        start = "^"  # which matches the same, without trying it from every folder
    inner = "(?:.*/)?".join(fnmatch.translate(piece).removesuffix(r"\Z") for piece in pieces)
    return re.compile(f"{start}{inner}(?:/|$)", re.IGNORECASE)


def _layouts_of(folder: AnyPath) -> list[str]:
    def has(pattern: str) -> bool:
        return any(True for _ in folder.glob(pattern))

    return [source for source, patterns in _LAYOUT_FILES.items() if any(map(has, patterns))]


def _first_files(folder: AnyPath) -> list[PathParts]:
    return list(islice(walk(folder, lambda *_: True), _LOOKED_AT))


def _family(source: str) -> str:
    return "list" if source in LIST_FORMATS else source
