"""Photos named in text lists, with their labels."""

from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from fvsvm._errors import FvsvmError, require
from fvsvm._files import user_path
from fvsvm._labels import some
from fvsvm._progress import log
from fvsvm.data._class_table import read_class_names
from fvsvm.data._folder import existing_folder
from fvsvm.data._grouping import with_groups
from fvsvm.data._hierarchy import Links, Tree, group_links
from fvsvm.data._label_columns import LabelForm, read_labels
from fvsvm.data._manifest import SPLIT_NAMES, Manifest, Marks, Sample
from fvsvm.data._photo_table import Locator, PhotoTable, is_file, read_photo_table
from fvsvm.data._settings import SPLITS
from fvsvm.data._source import Source
from fvsvm.data._text import warn_of_lookalikes, words

_LABEL_SEPARATORS = {"auto": "[,;|]", "comma": ",", "semicolon": ";", "bar": r"\|", "space": r"\s"}
_SPLIT_WORDS = {"split", "set", "subset", "partition", "phase"}


class _Entry(NamedTuple):
    sample: Sample
    marks: Marks
    split: str
    parent: str
    group: str | None
    file: Path
    line: int

    @property
    def place(self) -> str:
        return f"line {self.line} of {self.file}"


@dataclass
class PhotoList(Source):
    train: str | None = None
    val: str | None = None
    test: str | None = None
    root: str | None = None
    suffix: str | None = None
    path_column: Any = "auto"
    label_column: Any = "auto"
    parent_column: Any = None
    group_column: Any = None
    several_labels: Any = "auto"
    label_separator: str = "auto"
    classes: str | None = None
    skip_missing: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (self.train or self.val or self.test):
            raise FvsvmError(
                "data=list needs a list: add data.train=<file>, or data.test=<file> to evaluate."
            )
        valid = self.several_labels in ("auto", True, False)
        require(valid, "data.several_labels", self.several_labels, "auto, true or false")
        valid, wanted = self.label_separator in _LABEL_SEPARATORS, ", ".join(_LABEL_SEPARATORS)
        require(valid, "data.label_separator", self.label_separator, f"one of {wanted}")
        labels = self.label_column if isinstance(self.label_column, list) else [self.label_column]
        columns = {"path": [self.path_column], "label": labels}
        optional = {"parent": self.parent_column, "group": self.group_column}
        columns |= {key: [choice] for key, choice in optional.items() if choice is not None}
        for key, choices in columns.items():
            valid = bool(choices) and all(type(choice) in (int, str) for choice in choices)
            key = f"{key}_column"
            require(valid, f"data.{key}", getattr(self, key), "a title, or a position from 1")
        if self.hierarchy and self.parent_column is not None:
            raise FvsvmError("data.hierarchy and data.parent_column both give one: leave one out.")
        if self.groups and self.group_column is not None:
            raise FvsvmError("data.groups and data.group_column both give groups: leave one out.")
        self._links: Links = []

    def tree(self) -> Tree | None:
        return self._links or super().tree()

    def read(self) -> Manifest:
        entries = [entry for key in SPLITS if getattr(self, key) for entry in self._entries(key)]
        entries, left_out = self._present(entries)
        entries = self._merged(entries)
        if self.classes:
            entries = _renamed(entries, user_path(self.classes))
        warn_of_lookalikes(name for entry in entries for name in entry.marks)
        odd = next((entry for entry in entries if list(entry.marks.values()) != [1]), None)
        if odd and self.several_labels is False:
            raise FvsvmError(
                f"The photo on {odd.place} has not exactly one label: "
                "give it one, or set data.several_labels=true."
            )
        if self.parent_column is not None:
            self._links = group_links((name, e.parent) for e in entries for name in e.marks)
        manifest = Manifest.of_marks(
            _distinct_samples(entries),
            [entry.marks for entry in entries],
            [entry.split for entry in entries],
            multilabel=self.several_labels is True or odd is not None,
        )
        return with_groups(replace(manifest, left_out=left_out), [e.group for e in entries])

    def _entries(self, key: str) -> list[_Entry]:
        file = user_path(getattr(self, key))
        if not file.is_file():
            problem = "is not a file" if file.exists() else "does not exist"
            raise FvsvmError(f"{file} {problem}: set data.{key} to a list of paths and labels.")
        wanted = "the folder in which the list's paths start"
        root = existing_folder(self.root, wanted) if self.root else file.parent
        locator = Locator(root, f".{self.suffix.lstrip('.')}" if self.suffix else "")
        table = read_photo_table(file, locator, self.path_column)
        parents = groups = None
        if self.parent_column is not None:
            parents = table.column(self.parent_column, "data.parent_column")
        if self.group_column is not None:
            groups = table.column(self.group_column, "data.group_column")
        splits = _split_column(table)
        separator = _LABEL_SEPARATORS[self.label_separator]
        several = self.several_labels
        if several == "auto" and self.label_separator != "auto":
            several = True
        form = LabelForm(self.label_column, several, separator)
        labels = read_labels(table, form, {c for c in (parents, groups, splits) if c is not None})
        # One list of all splits may stand for any of them, and as `train` for those with no list.
        is_mixed = splits is not None and len(set(table.values(splits))) > 1
        entries = []
        for row, marks in zip(table.rows, labels, strict=True):
            if not (cell := row.cell(table.paths)):
                raise table.error(row, "has no path: give it one, or remove the line")
            parent = "" if parents is None else row.cell(parents)
            if parents is not None and not parent:
                raise table.error(row, "has nothing in data.parent_column: give it a group")
            group = None if groups is None else row.cell(groups)
            if group == "":
                raise table.error(row, "has nothing in data.group_column: give it a group")
            split = SPLIT_NAMES[row.cell(splits or 0).lower()] if is_mixed else key
            if split == key or (key == "train" and not getattr(self, split)):
                sample = Sample(locator.name(cell), locator.path(cell))
                entries.append(_Entry(sample, marks, split, parent, group, file, row.line))
        if not entries:
            raise FvsvmError(f"No row of {file} is in the split {key}: leave out data.{key}.")
        return entries

    def _present(self, entries: list[_Entry]) -> tuple[list[_Entry], list[str]]:
        """Those whose files exist, and a sentence on any others."""
        found = [is_file(entry.sample.path) for entry in entries]
        missing = [entry for entry, exists in zip(entries, found, strict=True) if not exists]
        if not missing:
            return entries, []
        problem = (
            f"{len(missing):,} of {len(entries):,} listed files are missing "
            f"({some([f'{entry.sample.name[:200]} on {entry.place}' for entry in missing])})"
        )
        if self.skip_missing and any(found):
            log.warning(note := f"{problem}, and are left out")
            return [entry for entry, exists in zip(entries, found, strict=True) if exists], [note]
        cure = "mend the list, or add data.skip_missing=true"
        if not any(found):
            cure = "set data.root to the folder in which the paths start"
        first = Path(missing[0].sample.path).absolute()
        raise FvsvmError(f"{problem}. The first was sought at {str(first)[:400]}: {cure}.")

    def _merged(self, entries: list[_Entry]) -> list[_Entry]:
        """One entry for each file of a split. Several lines may give it several labels."""
        merged: dict[tuple[str, str], _Entry] = {}
        repeats = []
        for entry in entries:
            first = merged.setdefault((entry.split, entry.sample.path), entry)
            if first is entry:
                continue
            if first.group != entry.group:
                raise FvsvmError(
                    f"{entry.sample.name} has one group on line {first.line} and another on "
                    f"{entry.place}: give it one."
                )
            if first.marks == entry.marks:
                repeats.append(entry.place)
            elif self.several_labels is True:
                first.marks.update(
                    {k: v for k, v in entry.marks.items() if first.marks.get(k) != 1}
                )
            else:
                raise FvsvmError(
                    f"{entry.sample.name} has one label on line {first.line} and another on "
                    f"{entry.place}: remove one, or set data.several_labels=true."
                )
        if repeats:
            log.warning("Repeated lines are left out: %d, as %s", len(repeats), repeats[0])
        return list(merged.values())


def _split_column(table: PhotoTable) -> int | None:
    for column, title in enumerate(table.header):
        if words(title) & _SPLIT_WORDS:
            odd = [row for row in table.rows if row.cell(column).lower() not in SPLIT_NAMES]
            if not odd:
                return column
            if len(odd) < len(table.rows):
                split = odd[0].cell(column)
                raise table.error(odd[0], f"has the split {split!r}: use train, val or test")
            if "split" in words(title):
                log.warning(f"{title} in {table.file} is passed over: it has no train, val or test")
    return None


def _renamed(entries: list[_Entry], file: Path) -> list[_Entry]:
    names = read_class_names(file, {label for entry in entries for label in entry.marks})
    return [e._replace(marks={names[k]: mark for k, mark in e.marks.items()}) for e in entries]


def _distinct_samples(entries: list[_Entry]) -> list[Sample]:
    """Lists in different folders may use the same name, and two lists may share a file."""
    paths = Counter(entry.sample.path for entry in entries)
    if shared := [path for path, count in paths.items() if count > 1]:
        log.warning(
            "Files that stand in two splits flatter the metrics: %d, as %s", len(shared), shared[0]
        )
    names = Counter(entry.sample.name for entry in entries)
    return [
        Sample(f"{split}:{sample.name}", sample.image) if names[sample.name] > 1 else sample
        for sample, _, split, *_ in entries
    ]
