"""``data=list``: photos named in tables with their labels: text, JSON, parquet or WebDataset."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from fvsvm.data.config import LIST_FORMATS, SPLITS
from fvsvm.data.groups import with_groups
from fvsvm.data.hierarchy import Links, Tree, group_links
from fvsvm.data.images.boxes import cropped
from fvsvm.data.labels import first_few
from fvsvm.data.manifest import SPLIT_NAMES, Manifest, Sample
from fvsvm.data.paths import (
    AnyPath,
    Member,
    archive_notes,
    existing_folder,
    is_file,
    locate,
    subfolders,
)
from fvsvm.data.sources.base import Source, register
from fvsvm.data.tables.files import METADATA, find_tables, read_samples
from fvsvm.data.tables.labels import read_class_names
from fvsvm.data.tables.locator import Locator, names_photo
from fvsvm.data.tables.rows import ColumnSettings, ListEntry
from fvsvm.data.tables.table import LABEL_WORDS, Table, is_title
from fvsvm.runtime.errors import FvsvmError
from fvsvm.runtime.logging import log


@register("list", *LIST_FORMATS)
@dataclass
class PhotoList(ColumnSettings, Source):
    """Photos or boxes that tables list: one for each split, or those of a published set."""

    train: str | None = None
    val: str | None = None
    test: str | None = None
    root: str | None = None
    suffix: str | None = None
    classes: str | None = None
    skip_missing: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (self.train or self.val or self.test or self.root):
            raise FvsvmError(
                f"data={self.name} needs a list: add data.train=<file>, or data.test=<file> to "
                "evaluate, or data.root=<folder> for a set that brings its own."
            )
        self.require_valid()
        if self.hierarchy and self.parent_column is not None:
            raise FvsvmError("data.hierarchy and data.parent_column both give one: leave one out.")
        if self.groups and self.group_column is not None:
            raise FvsvmError("data.groups and data.group_column both give groups: leave one out.")
        self._links: Links = []

    def tree(self) -> Tree | None:
        return self._links or super().tree()

    def log_labels(self, listed: Manifest) -> None:
        kind = "with several labels among" if listed.multilabel else "of"
        log.info(f"{len(listed.samples):,} samples {kind} the classes {first_few(listed.classes)}")

    def location(self) -> str | None:
        return self.train or self.test or self.val or self.root

    def read(self) -> Manifest:
        self._notes: list[str] = []
        self._lost: list[tuple[str, str]] = []
        is_given = self.train or self.val or self.test
        listed = self._from_lists() if is_given else self._from_set()
        entries = [entry for entry in listed if self.path_filter.keeps(entry.image.name)]
        self.path_filter.require_some(len(entries))
        if self.classes:
            names = read_class_names(locate(self.classes), {k for e in entries for k in e.targets})
            entries = [
                e._replace(targets={names[k]: v for k, v in e.targets.items()}) for e in entries
            ]
        entries = self._merged(self._present(entries))
        odd = next((entry for entry in entries if list(entry.targets.values()) != [1]), None)
        if odd and self.several_labels is False:
            raise FvsvmError(
                f"The photo on {odd.place} has not exactly one label: "
                "give it one, or set data.several_labels=true."
            )
        if self.parent_column is not None:
            self._links = group_links((name, e.parent) for e in entries for name in e.targets)
        images, splits = _distinct_images(entries), [str(entry.split) for entry in entries]
        pairs = list(zip(entries, images, strict=True))
        manifest = Manifest.of_targets(
            [cropped(image, entry.box) if entry.box else image for entry, image in pairs],
            [entry.targets for entry in entries],
            splits if is_given else self.published_splits(splits),
            multilabel=self.several_labels is True or odd is not None,
        )
        groups = [entry.group or (image.name if entry.box else None) for entry, image in pairs]
        manifest = replace(manifest, left_out=[*dict.fromkeys(self._notes)], lost=self._lost)
        return with_groups(manifest, groups)

    def _from_lists(self) -> Iterator[ListEntry]:
        """Yield the entries of ``data.train``, ``data.val`` and ``data.test``.

        One list of all splits may stand for any of them, and as ``train`` for those with none.
        """
        for key in filter(lambda key: getattr(self, key), SPLITS):
            if not (place := locate(getattr(self, key))).exists():
                raise FvsvmError(f"{place} does not exist: set data.{key} to a list of samples.")
            found = self._tables(place, f"data.{key}")
            tables = found.get(key) or found.get("train" if len(found) == 1 else key, [])
            wanted = {key, *(s for s in SPLITS if key == "train" and not getattr(self, s))}
            root = existing_folder(self.root, "where the paths start") if self.root else None
            entries = [e for files in tables for e in self._entries(files, key, root)]
            if not (entries := [entry for entry in entries if entry.split in wanted]):
                raise FvsvmError(f"No row of {place} is in the split {key}: leave out data.{key}.")
            yield from entries

    def _from_set(self) -> Iterator[ListEntry]:
        if not (root := locate(str(self.root))).exists():
            raise FvsvmError(f"{root} does not exist: set data.root to the set's folder.")
        found = self._tables(root, "data.train")
        for split in filter(found.__contains__, SPLITS):
            for files in found[split]:
                entries = self._entries(files, split, None, may_be_withheld=split == "test")
                if METADATA.fullmatch(files[0].name) and root.is_dir():
                    entries = _named_from(root, entries)
                yield from entries

    def _tables(self, place: AnyPath, key: str) -> dict[str, list[list[AnyPath]]]:
        self._notes += archive_notes(place)
        if not (found := find_tables(place)):
            raise FvsvmError(
                f"{place} holds no metadata file, parquet file or shard: set {key} to a list of "
                "paths and labels."
            )
        return found

    def _entries(
        self,
        files: list[AnyPath],
        split: str,
        root: AnyPath | None,
        *,
        may_be_withheld: bool = False,
    ) -> list[ListEntry]:
        suffix = f".{self.suffix.lstrip('.')}" if self.suffix else ""
        locator = Locator(root or files[0].parent, suffix)
        table = read_samples(files, locator)
        if may_be_withheld and _is_unlabelled(table):
            self._notes.append(f"The samples of {table.file} have no labels, and are left out")
            return []
        if not table.rows:
            cause = f"has no labelled rows. {table.notes[-1]}" if table.notes else "is empty"
            raise FvsvmError(f"{table.file} {cause}: give a path and a label on each line.")
        if isinstance(root, Member):  # an archive often holds one folder, with the set in that
            inside = subfolders(root)
            table.roots += inside if len(inside) == 1 else []
        entries = self.entries_of(table, locator)
        self._notes += table.notes + archive_notes(locator.root)
        return [entry._replace(split=entry.split or split) for entry in entries]

    def _present(self, entries: list[ListEntry]) -> list[ListEntry]:
        """Return the entries whose files exist, and refuse the others unless ``skip_missing``."""
        images = (entry.image.image for entry in entries)
        found = [not isinstance(image, Path | Member) or is_file(image) for image in images]
        missing = [entry for entry, exists in zip(entries, found, strict=True) if not exists]
        if not missing:
            return entries
        problem = (
            f"{len(missing):,} of {len(entries):,} listed files are missing "
            f"({first_few([f'{entry.image.name[:200]} on {entry.place}' for entry in missing])})"
        )
        if self.skip_missing and any(found):
            self._notes.append(f"{problem}, and are left out")
            for entry in (each for each in missing if each.split == "train"):
                self._lost += [(entry.image.name, k) for k, v in entry.targets.items() if v == 1]
            return [entry for entry, exists in zip(entries, found, strict=True) if exists]
        cure = "mend the list, or add data.skip_missing=true"
        if not any(found) and self.root:
            cure = "check that the list's paths, or their ends, lead from data.root to the photos"
        elif not any(found):
            cure = "set data.root to the folder in which the paths start"
        first = Path(missing[0].image.path).absolute()
        raise FvsvmError(f"{problem}. The first was sought at {str(first)[:400]}: {cure}.")

    def _merged(self, entries: list[ListEntry]) -> list[ListEntry]:
        """Merge the entries of each file or box of a split, which may give it several labels."""
        merged: dict[tuple[object, ...], ListEntry] = {}
        repeats = []
        for entry in entries:
            # Published sets have a few boxes that two annotators gave different classes.
            label = entry.box and self.several_labels is not True and tuple(entry.targets)
            first = merged.setdefault((entry.split, entry.image.path, entry.box, label), entry)
            if first is entry:
                continue
            if first.group != entry.group:
                raise FvsvmError(
                    f"{entry.image.name} has one group on line {first.line} and another on "
                    f"{entry.place}: give it one."
                )
            if first.targets == entry.targets:
                repeats.append(entry.place)
            elif self.several_labels is True:
                first.targets.update(
                    {k: v for k, v in entry.targets.items() if first.targets.get(k) != 1}
                )
            else:
                raise FvsvmError(
                    f"{entry.image.name} has one label on line {first.line} and another on "
                    f"{entry.place}: remove one, or set data.several_labels=true."
                )
        if repeats:
            log.warning("Repeated lines are left out: %d, as %s", len(repeats), repeats[0])
        return list(merged.values())


def _named_from(root: AnyPath, entries: list[ListEntry]) -> list[ListEntry]:
    """Name entries by their paths below ``root``, whose folders may also give the splits."""

    def named(image: Sample) -> Sample:
        if not isinstance(image.image, Path | Member):
            return image
        below = os.path.relpath(image.image.absolute(), root.absolute())
        return Sample(Path(below).as_posix(), image.image)

    entries = [entry._replace(image=named(entry.image)) for entry in entries]
    tops = [SPLIT_NAMES.get(entry.image.name.partition("/")[0].lower()) for entry in entries]
    if len({entry.split for entry in entries}) > 1 or None in tops or len(set(tops)) < 2:
        return entries
    return [entry._replace(split=top) for entry, top in zip(entries, tops, strict=True)]


def _is_unlabelled(table: Table) -> bool:
    """Whether its labels, or with no such title all but its images, are empty or -1."""
    titled = [column for column in table.columns if is_title(table.title(column), LABEL_WORDS)]
    others = (table.values(c) for c in titled or table.columns if c not in table.images)
    is_labelled = any(set(values) - {"", "-1"} and not names_photo(values[0]) for values in others)
    return not table.rows or not is_labelled


def _distinct_images(entries: list[ListEntry]) -> list[Sample]:
    """Return each entry's sample under a unique name, and warn of files in two splits.

    Lists in different folders may use the same name.
    """
    splits = defaultdict(set)
    for entry in entries:
        splits[entry.image.path].add(entry.split)
    if shared := [path for path, own in splits.items() if len(own) > 1]:
        log.warning(
            "Files that stand in two splits flatter the metrics: %d, as %s", len(shared), shared[0]
        )
    names = Counter(name for name, _ in {(entry.image.name, entry.split) for entry in entries})
    return [
        Sample(f"{split}:{image.name}", image.image) if names[image.name] > 1 else image
        for image, _, _, split, *_ in entries
    ]
