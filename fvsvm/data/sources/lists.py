"""``data=list``: photos that tables name or hold, with their labels."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fvsvm.data.config import LIST_FORMATS, SPLITS
from fvsvm.data.groups import with_groups
from fvsvm.data.hierarchy import group_links
from fvsvm.data.images.boxes import cropped
from fvsvm.data.labels import first_few
from fvsvm.data.manifest import Links, Manifest, Sample, Tree, distinct_photos
from fvsvm.data.paths import AnyPath, Member, archive_notes, existing_folder, locate, subfolders
from fvsvm.data.sources.base import Source, register
from fvsvm.data.tables.entries import ColumnSettings
from fvsvm.data.tables.headers import with_header
from fvsvm.data.tables.labels import LabelParser
from fvsvm.data.tables.names import read_class_names
from fvsvm.data.tables.photos import PhotoFinder, is_rooted, names_photo
from fvsvm.data.tables.published import METADATA, find_tables, splits_by_path
from fvsvm.data.tables.readers import read_cells
from fvsvm.data.tables.table import LABEL_WORDS, WITHHELD, Table, is_title
from fvsvm.runtime.errors import FvsvmError
from fvsvm.runtime.logging import log

if TYPE_CHECKING:
    from pandas import DataFrame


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
        self._parser = LabelParser(self)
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
        from pandas import concat

        self._notes: list[str] = []
        self._lost: list[tuple[str, str]] = []
        is_given = self.train or self.val or self.test
        if not (frames := [*(self._from_lists() if is_given else self._from_set())]):
            raise FvsvmError(f"{self.root} has no labels: fvsvm.predict labels its photos.")
        entries = concat(frames, ignore_index=True)
        if self.path_filter:
            entries = entries[[self.path_filter.keeps(photo.name) for photo in entries.photo]]
            self.path_filter.require_some(len(entries))
        if self.classes:
            names = read_class_names(locate(self.classes), set().union(*entries.targets))
            renamed = [{names[k]: v for k, v in each.items()} for each in entries.targets]
            entries = entries.assign(targets=renamed)
        entries = self._merged(self._present(entries))
        targets, splits = entries.targets.tolist(), entries.split.tolist()
        if not self.classes:
            self._parser.require_parted(targets, self.location())
        odd = next((n for n, each in enumerate(targets) if [*each.values()] != [1]), None)
        if odd is not None and self._parser.several is False:
            raise FvsvmError(
                f"The photo on {_place(entries.iloc[odd])} has not exactly one label: "
                "give it one, or set data.several_labels=true."
            )
        if self.parent_column is not None:
            rows = zip(targets, entries.parent, strict=True)
            self._links = group_links((name, parent) for own, parent in rows for name in own)
        photos, boxes = distinct_photos(entries.photo.tolist(), splits), entries.box.tolist()
        manifest = Manifest.of_targets(
            [cropped(p, box) if box else p for p, box in zip(photos, boxes, strict=True)],
            targets,
            splits if is_given else self.published_splits(splits),
            multilabel=self._parser.several is True or odd is not None,
        )
        manifest = replace(manifest, left_out=[*dict.fromkeys(self._notes)], lost=self._lost)
        groups = zip(entries.group, photos, boxes, strict=True)
        return with_groups(manifest, [own or (box and photo.name) for own, photo, box in groups])

    def _from_lists(self) -> Iterator["DataFrame"]:
        """Yield the entries of ``data.train``, ``data.val`` and ``data.test``.

        One list of all splits may stand for any of them, and as ``train`` for those with none.
        """
        for key in filter(lambda key: getattr(self, key), SPLITS):
            if not (place := locate(getattr(self, key))).exists():
                raise FvsvmError(f"{place} does not exist: set data.{key} to a list of samples.")
            found = find_tables(place)
            own = found.get("") or found.get("train" if [*found] == ["train"] else key, [])
            wanted = [key, *(s for s in SPLITS if key == "train" and not getattr(self, s))]
            frames = []
            for files in own:
                entries = self._entries(*self._read(files, self.root))
                if "" in found:
                    entries = self._split_by_path(entries, files[0], place)
                entries = _in_split(entries, key)
                frames.append(entries[entries.split.isin(wanted)])
            if not any(map(len, frames)):
                raise FvsvmError(f"No row of {place} is in the split {key}: leave out data.{key}.")
            yield from frames

    def _from_set(self) -> Iterator["DataFrame"]:
        if not (root := locate(str(self.root))).exists():
            raise FvsvmError(f"{root} does not exist: set data.root to the set's folder.")
        found = find_tables(root)
        for split in filter(found.__contains__, ("", *SPLITS)):
            for files in found[split]:
                table, finder = self._read(files, None)
                if split == "test" and _is_unlabelled(table, self.label_column):
                    self._notes.append(f"The rows of {table.file} have no labels, and are left out")
                    continue
                entries = self._entries(table, finder)
                if _is_metadata(files[0], root):
                    entries = entries.assign(photo=[_named_from(root, p) for p in entries.photo])
                entries = entries if split else self._split_by_path(entries, files[0], root)
                yield _in_split(entries, split or "train")

    def _split_by_path(self, entries: "DataFrame", file: AnyPath, given: AnyPath) -> "DataFrame":
        """Give the entries of a metadata file the splits of their paths, unless a column has any.

        Of files that are ``given`` by name only Hugging Face's counts, since the photos of COCO and
        Roboflow keep the names of earlier splits. If it has a single split, its key says which.
        """
        is_named = given.is_file() and file.stem == "metadata"
        is_open = self.split_column is not None and entries.split.isna().all()
        if not (is_open and (is_named or _is_metadata(file, given))):
            return entries
        splits = splits_by_path([photo.name for photo in entries.photo], file)
        return entries if is_named and len({*(splits or ())}) < 2 else entries.assign(split=splits)

    def _read(self, files: list[AnyPath], start: str | None) -> tuple[Table, PhotoFinder]:
        """Read a table. If no cell is like a photo, read it again as a table of ids."""
        root = existing_folder(start, "where the paths start") if start else files[0].parent
        # An archive often holds one folder, with the set in that.
        inside = subfolders(root) if start and isinstance(root, Member) else []
        roots = [root, *inside] if len(inside) == 1 else [root]
        suffix = f".{self.suffix.lstrip('.')}" if self.suffix else ""
        for finder in (PhotoFinder(roots, suffix), PhotoFinder(roots, suffix, grades_ids=True)):
            table = read_cells(files, finder.grade)
            finder.roots = roots + table.roots
            table = with_header(finder.with_whole_paths(table), finder.grade)
            if table.images or finder.columns(table)[0]:
                break
        self._notes += [] if table.images else archive_notes(files[0]) + archive_notes(root)
        return table, finder

    def _entries(self, table: Table, finder: PhotoFinder) -> "DataFrame":
        entries = self.entries_of(table, finder, self._parser)
        self._notes += table.notes
        return entries

    def _present(self, entries: "DataFrame") -> "DataFrame":
        """Return the entries whose files exist, and refuse the others unless ``skip_missing``."""
        is_missing = entries.is_missing.astype(bool)
        if (missing := entries[is_missing]).empty:
            return entries
        first = [f"{e.photo.name[:200]} on {_place(e)}" for e in missing[:5].itertuples()]
        are = "is" if len(missing) == 1 else "are"
        problem = (
            f"{len(missing):,} of {len(entries):,} listed files {are} missing "
            f"({first_few(first + [''] * (len(missing) - 5))})"
        )
        if self.skip_missing and not is_missing.all():
            self._notes.append(f"{problem}, and {are} left out")
            for entry in missing[missing.split == "train"].itertuples():
                self._lost += [(entry.photo.name, k) for k, v in entry.targets.items() if v == 1]
            return entries[~is_missing]
        cure = "mend the list, or add data.skip_missing=true"
        cure = "set data.root to the folder of the photos" if is_missing.all() else cure
        sought = str(Path(missing.path.iloc[0]).absolute())
        raise FvsvmError(f"{problem}. The first was sought at {sought[:400]}: {cure}.")

    def _merged(self, entries: "DataFrame") -> "DataFrame":
        """Merge the entries of each file or box of a split, which may give it several labels."""
        firsts: dict[object, Any] = {}
        listings: dict[str, Any] = {}
        targets: dict[int, dict[str, int]] = {}
        dropped, repeats = [], []
        for entry in entries[entries.path.duplicated(keep=False)].itertuples():
            _require_one_photo(listings.setdefault(entry.path, entry), entry)
            # Published sets have a few boxes that two annotators gave different classes.
            label = entry.box and self._parser.several is not True and tuple(entry.targets)
            first = firsts.setdefault((entry.split, entry.path, entry.box, label), entry)
            if first is entry:
                continue
            dropped.append(entry.Index)
            places = f"on line {first.line} and another on {_place(entry)}"
            if first.group != entry.group:
                raise FvsvmError(f"{entry.photo.name} has one group {places}: give it one.")
            if first.targets == entry.targets:
                repeats += [_place(entry)] if entry.targets else []
            elif self._parser.several is True:
                own = targets.setdefault(first.Index, dict(first.targets))
                own.update({k: v for k, v in entry.targets.items() if own.get(k) != 1})
            else:
                cure = "remove one, or set data.several_labels=true"
                raise FvsvmError(f"{entry.photo.name} has one label {places}: {cure}.")
        if repeats:
            log.warning("Repeated lines are left out: %d, as %s", len(repeats), repeats[0])
        entries = entries.drop(dropped)
        return entries.assign(targets=[*map(targets.get, entries.index, entries.targets)])


def _place(entry: Any) -> str:
    return str(entry.place(entry.line))


def _is_metadata(file: AnyPath, given: AnyPath) -> bool:
    """Return True for a set's own list of its photos, which was found in the ``given`` folder."""
    return given.is_dir() and bool(METADATA.fullmatch(file.name))


def _in_split(entries: "DataFrame", split: str) -> "DataFrame":
    """Give the entries this split, unless their rows name their own."""
    return entries.assign(split=split) if entries.split.isna().all() else entries


def _require_one_photo(first: Any, second: Any) -> None:
    """Refuse two paths from elsewhere that are found as one file, since they are two photos."""
    one, other = (each.listed.replace("\\", "/").partition("?")[0] for each in (first, second))
    if one != other and is_rooted(one) and is_rooted(other):
        raise FvsvmError(
            f"{one} on {_place(first)} and {other} on {_place(second)} are both found as "
            f"{first.path}: set data.root to the folder above those that tell them apart."
        )


def _named_from(root: AnyPath, photo: Sample) -> Sample:
    """Name a photo by its path below ``root``."""
    if not isinstance(image := photo.image, Path | Member):
        return photo
    return Sample(Path(os.path.relpath(image.absolute(), root.absolute())).as_posix(), image)


def _is_unlabelled(table: Table, label_column: Any) -> bool:
    """Return True if its labels, or with no such title all but its images, are empty or -1."""
    titled = [column for column in table.columns if is_title(table.title(column), LABEL_WORDS)]
    choices = label_column if isinstance(label_column, list) else [label_column]
    chosen = [c for c in table.columns if table.title(c) in choices or c + 1 in choices]
    withheld = [column for column in table.columns if table.distinct(column) == [WITHHELD]]
    columns = chosen or titled or withheld or table.columns
    others = (table.values(column) for column in columns if column not in table.images)
    return not any({*own} - {"", "-1", WITHHELD} and not names_photo(own[0]) for own in others)
