"""``data=vectors``: ready-made vectors, such as embeddings, with their labels beside them."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from fvsvm.data.arrays.entries import (
    ASIDE_WORDS,
    LABEL_WORDS,
    VECTOR_WORDS,
    ArrayEntry,
    ArraySamples,
    by_split,
    holds_groups,
    is_called,
    matrices_among,
    paths_among,
    read_entries,
    require_complete,
    require_paired,
    splits_among,
)
from fvsvm.data.arrays.files import READERS
from fvsvm.data.arrays.values import is_missing, require_matrix, require_single_precision
from fvsvm.data.groups import with_groups
from fvsvm.data.labels import (
    Label,
    as_label_matrix,
    binary_targets,
    first_few,
    meaning_of_minus_one,
)
from fvsvm.data.manifest import Manifest, Sample, VectorArrays
from fvsvm.data.sources.base import Source, register
from fvsvm.data.tables.labels import read_class_names, read_group_names, read_label_sets, read_names
from fvsvm.runtime.errors import FvsvmError, require
from fvsvm.runtime.files import user_path
from fvsvm.runtime.limits import MAX_SAMPLES, require_within
from fvsvm.runtime.logging import log


@dataclass
class ArraySource(Source):
    """The base of the sources of vectors and of bags: it reads labels that lie beside arrays."""

    root: str = ""
    labels: str | None = None
    classes: str | None = None
    several_labels: Any = "auto"

    def __post_init__(self) -> None:
        super().__post_init__()
        require(bool(self.root), "data.root", "''", f"the path of your {self.name}")
        valid = self.several_labels in ("auto", True, False)
        require(valid, "data.several_labels", self.several_labels, "auto, true or false")

    def labels_of(
        self, split: str, beside: list[ArrayEntry], samples: ArraySamples
    ) -> np.ndarray | list[Any]:
        """Return the labels of one split's ``samples``, from the entries ``beside`` them."""
        if self.labels and split:
            raise FvsvmError(
                f"{self.root} holds several splits, and data.labels names one file: leave it out, "
                f"and keep the labels beside the {self.name}, as y_train, y_test and so on."
            )
        entry = self._labels_entry(split, beside, samples)
        return (
            self._read_text(entry, samples) if entry.is_text else self._read_array(entry, samples)
        )

    def require_groups_by_split(self, entries: list[ArrayEntry]) -> None:
        """Refuse arrays called groups, unless each split has its own."""
        splits = by_split(entries)
        found = [] if self.groups or len(splits) < 2 else [*filter(holds_groups, entries)]
        if found and sorted(entry.split for entry in found) != sorted(splits):
            wanted = ", ".join(f"groups_{split}".rstrip("_") for split in splits)
            raise FvsvmError(
                f"The groups in {first_few([entry.title for entry in found])} do not fit the "
                f"splits: give {wanted}, or add data.groups=none."
            )

    def groups_of(
        self, split: str, beside: list[ArrayEntry], samples: ArraySamples
    ) -> list[str | None]:
        """Return the groups of one split's ``samples``, from the entry ``beside`` them so named."""
        if self.groups or not any(map(holds_groups, beside)):
            return [None] * samples.total
        labels = self._labels_entry(split, beside, samples).shards[0]
        own = (
            e for e in beside if (e.shards[0].file, e.shards[0].name) != (labels.file, labels.name)
        )
        if not (named := [*filter(holds_groups, own)]):  # it holds the labels
            return [None] * samples.total
        entry = max(named, key=lambda each: each.split == samples.entry.split)
        if entry.is_text:
            values = [name for each in entry.shards for name in read_group_names(each.file)]
            found = np.array(values, object)
        else:
            found = samples.column(entry)
        if found.shape not in ((samples.total,), (samples.total, 1)):
            raise FvsvmError(
                f"{entry.title} has shape {found.shape}, and there are {samples.total:,} "
                f"{self.name} in {samples.entry.title}: give each one group, or add "
                "data.groups=none."
            )
        return [*map(_group_name, found.ravel().tolist())]

    def _labels_entry(
        self, split: str, beside: list[ArrayEntry], samples: ArraySamples
    ) -> ArrayEntry:
        others = read_entries(self.labels, "data.labels") if self.labels else beside
        return self._labels_among([e for e in others if e.title != samples.entry.title], split)

    def _labels_among(self, entries: list[ArrayEntry], split: str) -> ArrayEntry:
        named = [entry for entry in entries if entry.words & LABEL_WORDS]
        unnamed = [e for e in entries if self.labels or not (e.is_text or e.words & ASIDE_WORDS)]
        found = named or [entry for entry in unnamed if not holds_groups(entry)] or unnamed
        if len(found) != 1:
            problem = f"several ({first_few([e.title for e in found])})" if found else "no"
            cure = f"y_{split}" if split else "labels, or add data.labels=<file>"
            raise FvsvmError(
                f"{self.labels or self.root} holds {problem} lists of {split} labels: "
                f"name one {cure}.".replace("of  labels", "of labels")
            )
        return found[0]

    def _read_text(self, entry: ArrayEntry, samples: ArraySamples) -> np.ndarray | list[Any]:
        """Names (N,), or the targets of each sample by name."""
        counts, titles = [samples.total], [samples.entry.title]
        if len(entry.shards) > 1:
            if len(samples.counts) == 1:
                raise FvsvmError(
                    f"{entry.title} are several lists of labels, and {titles[0]} is one file: "
                    "keep one list."
                )
            require_paired(entry.shards, samples.entry.shards, samples.counts)
            counts, titles = list(samples.counts), [each.title for each in samples.entry.shards]
        found: list[Any] = []
        for shard, count, title in zip(entry.shards, counts, titles, strict=True):
            what, whole_lines = f"{self.name} in {title}", self.several_labels is False
            if self.several_labels is True:
                found += read_label_sets(shard.file, count, what)
            else:
                found += read_names(shard.file, count, what, whole_lines=whole_lines)
        return found if self.several_labels is True else np.array(found)

    def _read_array(self, entry: ArrayEntry, samples: ArraySamples) -> np.ndarray:
        """Names (N,), or targets (N, C)."""
        array, count = samples.column(entry), samples.total
        what = f"{self.name} in {samples.entry.title}"
        if array.ndim not in (1, 2) or len(array) != count:
            raise FvsvmError(
                f"{entry.title} has shape {array.shape}, and there are {count:,} {what}: "
                "give each one label."
            )
        if array.ndim == 2 and array.shape[1] != 1:
            return as_label_matrix(array, entry.title)
        array = np.asarray(array).ravel()
        if array.dtype.kind == "f":
            if (wrong := ~np.isfinite(array) | (array != array.round())).any():
                raise FvsvmError(
                    f"Row {wrong.argmax()} of {entry.title} is {array[wrong.argmax()]}: "
                    "labels are whole numbers or text."
                )
            return array.astype(np.int64)
        return array if array.dtype.kind in "biu" else np.array(array.tolist()).astype(str)

    def targets_of(
        self, labels: list[Any], entries: list[ArrayEntry]
    ) -> tuple[list[Label], csr_array, bool]:
        """Join the splits' labels. Return the classes, the targets and whether multilabel."""
        if all(isinstance(part, list) for part in labels):
            sets = [each for part in labels for each in part]
            names: list[Label] = sorted({name for each in sets for name in each})
            numbers = {name: number for number, name in enumerate(names)}
            targets = np.zeros((len(sets), len(names)), np.int8)
            for row, each in enumerate(sets):
                targets[row, [numbers[name] for name in each]] = list(each.values())
            return names, csr_array(targets), True
        if any(isinstance(part, list) or part.shape[1:] != labels[0].shape[1:] for part in labels):
            raise FvsvmError(f"The splits in {self.root} have labels of different forms: use one.")
        minus_one = "ignore" if "ignore" in map(meaning_of_minus_one, labels) else None
        joined = np.concatenate([binary_targets(part, minus_one) for part in labels])
        if joined.ndim == 2:
            is_one_hot = joined.min() >= 0 and (joined.sum(1) == 1).all()
            several = self.several_labels is True or not is_one_hot
            names = self._named(np.arange(joined.shape[1]))
            for entry in entries if not self.classes else ():
                if is_called(entry, {"classes"}) and not entry.is_text:
                    beside = entry.joined()  # which each shard may repeat
                    if beside.shape == (len(entry.shards) * joined.shape[1],):
                        names = beside[: joined.shape[1]].tolist()
            return names, csr_array(joined), several
        classes, columns = np.unique(joined, return_inverse=True)
        ones = np.ones(len(joined), np.int8), (np.arange(len(joined)), columns)
        return self._named(classes), csr_array(ones), False

    def _named(self, classes: np.ndarray) -> list[Label]:
        if not self.classes:
            return classes.tolist()
        if not all(str(each).isdecimal() for each in classes):
            raise FvsvmError("data.classes names labels that are numbers from 0: leave it out.")
        numbers = [str(number) for number in classes.astype(int)]
        names = read_class_names(user_path(self.classes), numbers)
        return [names[number] for number in numbers]


@register("vectors")
@dataclass
class Vectors(ArraySource):
    """A matrix with a row for each sample, or one for each split, perhaps in shards."""

    def read(self) -> Manifest:
        entries = read_entries(self.root, "data.root")
        self.require_groups_by_split(entries)
        arrays: list[np.ndarray] = []
        files: list[Path] = []
        labels, samples, splits, groups = [], [], [], []
        for split, found in by_split(entries).items():
            entry = _find_vectors(found, self.root)
            matrices = _checked(entry, arrays[0].shape[1] if arrays else None)
            require_single_precision(matrices.arrays[0], entry.title)
            arrays += matrices.arrays
            files += matrices.files
            rows = ArraySamples(entry, [shard.rows for shard in entry.shards])
            beside = [each for each in found if each is not entry]
            labels.append(self.labels_of(split, beside, rows))
            groups += self.groups_of(split, beside, rows)
            numbered = (f"{split}/{n}".lstrip("/") for n in range(rows.total))
            samples += [Sample(name, None) for name in paths_among(found, rows) or numbered]
            splits += splits_among(found, rows) or [split] * rows.total
        classes, targets, several = self.targets_of(labels, entries)
        matrices = VectorArrays(arrays, files)
        manifest = Manifest(samples, classes, targets, np.array(splits, "U5"), several, matrices)
        return with_groups(manifest, groups)


def read_vectors(path: str, dimension: int) -> VectorArrays:
    """Return the one matrix of a file or folder, which needs no labels."""
    return _checked(_find_vectors(read_entries(path, "input"), path), dimension)


def _group_name(value: object) -> str | None:
    """Return a group's name as text, in which 7.0 is 7, or None if it is missing."""
    if is_missing(value) or value == "":
        return None
    return str(value).removesuffix(".0") if type(value) is float else str(value)


def _find_vectors(entries: list[ArrayEntry], root: str) -> ArrayEntry:
    found = matrices_among(entries, VECTOR_WORDS) or [e for e in entries if not e.is_text][:1]
    if len(found) != 1:
        problem = (
            f"several matrices ({first_few([e.title for e in found])})" if found else "no vectors"
        )
        raise FvsvmError(
            f"{root} holds {problem}: give a file ({', '.join(READERS)}) with one matrix or a "
            "folder with its numbered shards, or name the one to use `vectors`."
        )
    return found[0]


def _checked(entry: ArrayEntry, dimension: int | None) -> VectorArrays:
    require_complete(entry.shards)
    rows, arrays = sum(shard.rows for shard in entry.shards), []
    require_within(rows, MAX_SAMPLES, entry.title, "rows", "use a part of them")
    for shard in entry.shards:
        for number, array in enumerate(shard.arrays):
            title = f"item {number} of {shard.title}" if len(shard.arrays) > 1 else shard.title
            require_matrix(array, title, dimension)
            dimension = array.shape[1]
            arrays += [array] if len(array) else []
    if not rows:
        raise FvsvmError(f"{entry.title} has no rows: give a matrix with one for each sample.")
    if len(entry.shards) > 1:
        log.info(f"{entry.title} are {len(entry.shards):,} shards of one matrix")
    return VectorArrays(arrays, [shard.file for shard in entry.shards])
