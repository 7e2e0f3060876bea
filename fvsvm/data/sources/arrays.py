"""``ArraySource``: what vectors, bags and images in arrays share, such as their labels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from fvsvm.data.arrays.entries import Entry, Split, entry_by_name, foreign_note, read_entries
from fvsvm.data.arrays.files import READERS
from fvsvm.data.arrays.values import as_array, is_missing
from fvsvm.data.groups import with_groups
from fvsvm.data.labels import (
    Label,
    as_label_matrix,
    binary_targets,
    first_few,
    meaning_of_minus_one,
    repeated,
)
from fvsvm.data.manifest import SPLIT_NAMES, Manifest, Sample
from fvsvm.data.sources.base import Source
from fvsvm.data.tables.labels import LabelParser, LabelSettings
from fvsvm.data.tables.names import read_class_names, read_group_names, read_row_labels
from fvsvm.runtime.errors import FvsvmError, require
from fvsvm.runtime.files import user_path


@dataclass
class ArraySource(LabelSettings, Source):
    """A source whose samples lie in arrays, with their labels, groups and splits beside them."""

    root: str = ""
    labels: str | None = None
    classes: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        require(bool(self.root), "data.root", "''", "the path of your arrays")
        self._parser = LabelParser(self)

    def labelled(
        self, samples: list[Sample], splits: list[Split], entries: list[Entry]
    ) -> Manifest:
        """Return the manifest of the ``samples``, which are those of the ``splits`` end to end."""
        self._refuse_strays(splits, entries)
        labels = [self._labels_of(split) for split in splits]
        names = [name for split in splits for name in _splits_of(split)]
        if all(isinstance(part, list) for part in labels):
            targets = [each for part in labels for each in part]
            manifest = Manifest.of_targets(samples, targets, names, multilabel=True)
        else:
            manifest = self._of_arrays(samples, labels, names, entries)
        classes = self._named(manifest.classes)
        manifest = replace(manifest, classes=classes, names_imply_labels=False)
        if self.groups:
            return manifest
        return with_groups(manifest, [name for each in splits for name in _groups_of(each)])

    def _refuse_strays(self, splits: list[Split], entries: list[Entry]) -> None:
        """Refuse labels, splits or groups that would be passed over, or matched to other rows."""
        filled = {split.samples.split for split in splits}
        for entry in entries:
            is_stray = (
                entry.role == "labels" and entry.split and filled.isdisjoint([entry.split, ""])
            )
            if is_stray or (entry.role == "splits" and len(splits) > 1 and "" not in filled):
                raise FvsvmError(f"{entry} belongs to no array of samples: rename or remove it.")
        groups = [entry for entry in entries if entry.role == "groups" and not self.groups]
        if groups and len(splits) > 1 and {entry.split for entry in groups} != filled:
            wanted = ", ".join(f"groups_{split.name}".rstrip("_") for split in splits)
            raise FvsvmError(
                f"The groups in {first_few(groups)} do not fit the splits: give {wanted}, or add "
                "data.groups=none."
            )

    def _labels_of(self, split: Split) -> Any:
        """Return names (N,), a label matrix (N, C), or a list of each sample's targets."""
        if self.labels and split.name:
            raise FvsvmError(
                f"{self.root} holds several splits, and data.labels names one file: leave it out, "
                f"and keep the labels beside the {split.noun}, as y_train, y_test and so on."
            )
        given = self.labels and _given_labels(user_path(self.labels), split)
        if not (entry := given or split.find("labels")):
            cure = f"y_{split.name}" if split.name else "labels, or add data.labels=<file>"
            raise FvsvmError(
                f"{split.samples} has no labels beside it: call their array or file {cure}."
                f"{foreign_note(user_path(self.root))}"
            )
        if entry.is_table:
            return _read_tables(entry, split, self._parser)
        array = _column(entry, split, "label", is_wide=True)
        if array.ndim == 2:
            return as_label_matrix(array, str(entry))
        if array.dtype.kind == "f":
            if (wrong := ~np.isfinite(array) | (array != array.round())).any():
                raise FvsvmError(
                    f"Row {wrong.argmax()} of {entry} is {array[wrong.argmax()]}: "
                    "labels are whole numbers or text."
                )
            return array.astype(np.int64)
        if array.dtype.kind not in "biuU":
            raise FvsvmError(f"{entry} holds {array.dtype}s: labels are whole numbers or text.")
        if self._parser.several is True and any(map(self._parser.may_part, map(str, set(array)))):
            raise FvsvmError(f"{entry} holds lines of labels: save them as a text file.")
        return array

    def _of_arrays(
        self, samples: list[Sample], labels: list[Any], splits: list[str], entries: list[Entry]
    ) -> Manifest:
        """Join the splits' names (N,) or label matrices (N, C) into a manifest."""
        if any(isinstance(part, list) or part.shape[1:] != labels[0].shape[1:] for part in labels):
            raise FvsvmError(f"The splits in {self.root} have labels of different forms: use one.")
        minus_one = "ignore" if "ignore" in map(meaning_of_minus_one, labels) else None
        joined: Any = np.concatenate([binary_targets(part, minus_one) for part in labels])
        if joined.ndim == 1:
            return Manifest.of_single_labels(samples, joined, splits)
        named = [e for e in entries if e.role == "classes" and not self.classes]
        # Each shard and each split may repeat the names.
        lists = {tuple(each.ravel().tolist()) for entry in named for each in _decoded(entry)}
        names = list(lists.pop() if lists else range(joined.shape[1]))
        if lists or len(names) != joined.shape[1]:
            raise FvsvmError(
                f"{first_few(named)} must give one name to each of {joined.shape[1]:,} columns."
            )
        is_one_hot = joined.min() >= 0 and (joined.sum(1) == 1).all()
        several = self._parser.several is True or not is_one_hot
        return Manifest(samples, names, csr_array(joined), np.array(splits, "U5"), several)

    def _named(self, classes: list[Label]) -> list[Label]:
        """Return the classes by their names in ``data.classes``, and refuse two with one name."""
        if self.classes:
            if not all(str(each).isdecimal() for each in classes):
                raise FvsvmError("data.classes names labels that are numbers from 0: leave it out.")
            numbers = [str(int(each)) for each in classes]
            names = read_class_names(user_path(self.classes), numbers)
            classes = [names[number] for number in numbers]
        if twice := repeated(classes):
            raise FvsvmError(f"Two classes of {self.root} are called {twice[0]}: rename one.")
        return classes


def sample_names(split: Split) -> list[str]:
    """Return a name for each row: from an array called ``paths``, or else its number."""
    entry = split.find("paths")
    return _column(entry, split, "path").astype(str).tolist() if entry else split.row_names()


def _given_labels(path: Path, split: Split) -> Entry:
    """Return the labels at ``data.labels``: its only entry, or the one that is called labels."""
    if path.is_file() and path.suffix.lower() not in READERS:
        return entry_by_name(path, path.parent)
    found = [entry for entry in read_entries(path, split.noun) if str(entry) != str(split.samples)]
    if entry := found[0] if len(found) == 1 else split._replace(beside=found).find("labels"):
        return entry
    raise FvsvmError(f"{path} holds {len(found):,} arrays: call one of them labels.")


def _splits_of(split: Split) -> list[str]:
    """Return each row's split, which an array called ``splits`` may give."""
    if not (entry := split.find("splits")):
        return [split.name] * split.samples.rows
    names = [SPLIT_NAMES.get(str(n).lower(), "") for n in _column(entry, split, "split").tolist()]
    if not all(names):
        raise FvsvmError(f"{entry} must say train, val or test for each row.")
    return names


def _groups_of(split: Split) -> Sequence[str | None]:
    """Return each row's group as text, in which 7.0 is 7, or None if it has none."""
    if not (entry := split.find("groups")):
        return [None] * split.samples.rows
    values = _column(entry, split, "group, or add data.groups=none").tolist()
    texts = (str(v).removesuffix(".0") if type(v) is float else str(v) for v in values)
    return [None if is_missing(v) else text or None for v, text in zip(values, texts, strict=True)]


def _column(entry: Entry, split: Split, what: str, *, is_wide: bool = False) -> np.ndarray:
    """Join an entry's shards into a value (N,) for each sample, or a row (N, C) if ``is_wide``."""
    arrays = []
    for own, samples in entry.paired_with(split.samples):
        found = [each[:, 0] if each.shape[1:] == (1,) else each for each in _decoded(own)]
        shape = sum(map(len, found)), *max(found, key=len).shape[1:]
        if shape[0] != samples.rows or len(shape) > 1 + is_wide or 0 in shape[1:]:
            raise FvsvmError(
                f"{own} has shape {shape}, and there are {samples.rows:,} {split.noun} in "
                f"{samples}: give each one {what}."
            )
        arrays += [each for each in found if len(each)]
    if len({(each.shape[1:], each.dtype.kind == "U") for each in arrays}) > 1:
        raise FvsvmError(f"The shards {entry} differ in form: save all in the same way.")
    return np.concatenate(arrays)


def _decoded(entry: Entry) -> list[np.ndarray]:
    """Return an entry's arrays in memory, with bytes as text. A table gives its lines."""
    if entry.is_table:
        return [np.array(read_group_names(shard.file), str) for shard in entry.shards]
    arrays = (as_array(array) for shard in entry.shards for array in shard.arrays)
    try:
        return [np.char.decode(a, "utf-8") if a.dtype.kind == "S" else a for a in arrays]
    except UnicodeDecodeError as error:
        raise FvsvmError(f"{entry} is not UTF-8 text: save it as UTF-8.") from error


def _read_tables(entry: Entry, split: Split, parser: LabelParser) -> Any:
    """Return names (N,), or each sample's targets, from one table or a table for each shard."""
    found = []
    for table, samples in entry.paired_with(split.samples):
        what = f"{split.noun} in {samples}"
        found += read_row_labels(table.shards[0].file, samples.rows, what, parser)
    if parser.several is True or any([*each.values()] != [1] for each in found):
        return found
    return np.array([name for each in found for name in each])
