"""The ``Manifest``, which every data source returns: samples, their labels and their splits."""

import hashlib
import os
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from fvsvm.data.config import UNASSIGNED
from fvsvm.data.images.loading import LazyImage
from fvsvm.data.labels import Label, Labels, are_ids, first_few, repeated
from fvsvm.runtime.errors import FvsvmError
from fvsvm.runtime.files import digest, user_path
from fvsvm.runtime.limits import require_few_classes
from fvsvm.runtime.logging import log

SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
SPLIT_NAMES |= {f"{name}_set": split for name, split in SPLIT_NAMES.items()}
# With the further words of Hugging Face's `datasets`, where no class could be meant by them.
# `resolve_eval` turns "eval" into a split.
SPLIT_KEYWORDS = SPLIT_NAMES | {"dev": "val", "eval": "eval", "evaluation": "eval"}

Links = list[tuple[str, str]]  # of a hierarchy: (child, parent)
Tree = str | Links  # a hierarchy's file, or what a source has read itself
Targets = dict[str, int]  # one sample's, by class name: 1 for a label, 0 for none, -1 for ignore


class Sample:
    """One image, bag or vector of a data set: its name, and where to read it.

    ``name`` is unique within its source, and the same wherever the source is kept.
    """

    __slots__ = ("__weakref__", "_source", "_stamp", "inode", "name")

    def __init__(self, name: str, image: Path | np.ndarray | LazyImage | None) -> None:
        self.name, self._stamp = name, b""
        self.inode = 0  # of its file, once it has a stamp
        self._source: Path | np.ndarray | LazyImage | _Prefix | None = image

    @classmethod
    def below(cls, root: Path, names: Iterable[str], title: str = "") -> list["Sample"]:
        """Return samples for the files at ``root / name``, each named ``title + name``.

        Millions of ``Path`` objects would take long to make, and gigabytes to hold.
        """
        samples = [cls(title + name, None) for name in names]
        prefix = _Prefix(str(root / "_")[:-1], len(title))
        for sample in samples:
            sample._source = prefix
        return samples

    @property
    def image(self) -> Path | np.ndarray | LazyImage | None:
        """Return the image or the bag of descriptors, unread. None for a ready-made vector."""
        return Path(self.path) if isinstance(self._source, _Prefix) else self._source

    @property
    def path(self) -> str:
        """Return what tables and messages call the sample: its file's path, or else its name."""
        if isinstance(self._source, _Prefix):
            return self._source.folder + self.name[self._source.title_length :]
        return str(self._source) if isinstance(self._source, Path | LazyImage) else self.name

    def stamp(self) -> bytes:
        """Return a hash of the file's path and stat, or of the contents if there is no file.

        It is computed once, since a network's disk answers slowly. A file's change time is part of
        it, since tools can restore its size and modification time.
        """
        if not self._stamp:
            self._stamp = hashlib.sha256(ascii(self._state()).encode()).digest()
        return self._stamp

    def _state(self) -> object:
        if self._source is None:
            return self.name
        if isinstance(self._source, LazyImage):
            return self._source.fingerprint()
        if isinstance(self._source, np.ndarray):
            return self._source.shape, hashlib.sha256(self._source.tobytes()).hexdigest()
        path = self.path
        try:
            stat = os.stat(path)  # noqa: PTH116
        except OSError as error:
            return os.path.abspath(path), error.errno  # noqa: PTH100
        self.inode = stat.st_ino % (1 << 64)
        return os.path.abspath(path), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns  # noqa: PTH100


@dataclass(frozen=True, eq=False)
class VectorArrays:
    """Ready-made vectors, in arrays that are never joined.

    End to end they have a row for each sample, unless ``picked`` selects the rows.
    """

    arrays: list[np.ndarray]
    files: list[Path]
    picked: np.ndarray | None = None  # each sample's row

    def __len__(self) -> int:
        return sum(map(len, self.arrays))

    def fingerprint(self) -> str:
        files = fingerprint(Sample("", file) for file in self.files)
        return files if self.picked is None else digest([files, self.picked.tolist()])

    def take(self, rows: np.ndarray) -> "VectorArrays":
        return replace(self, picked=rows if self.picked is None else self.picked[rows])


@dataclass(frozen=True)
class Manifest:
    """A listing of N samples over C classes, with their labels, splits and groups.

    ``label_matrix`` (N, C) is 1 where a sample has a label and -1 where a class is to ignore it.
    ``splits`` (N,) holds names from ``SPLITS``, or ``UNASSIGNED``.
    """

    samples: list[Sample]
    classes: list[Label]
    label_matrix: csr_array
    splits: np.ndarray
    multilabel: bool = False
    matrices: VectorArrays | None = None
    names_imply_labels: bool = True  # false where a label can change while its sample's name stays
    bag_dimension: int | None = None  # D, if the samples are bags of local descriptors (T, D)
    hierarchy: Tree | None = None
    draw: dict[str, Any] | None = None  # the arguments with which missing splits were drawn
    groups: np.ndarray | None = None  # (N,): numbers, for samples that no split may separate
    group_names: Sequence[str] = ()  # by those numbers, if a source gave them
    # Pairs (P, 2) that connect each set of near-copies, the closest first.
    copies: np.ndarray = field(default_factory=lambda: np.empty((0, 2), int))
    close_copies: int = 0  # how many of those pairs are beyond doubt
    joined_groups: np.ndarray | None = None  # (N,): if near-copies join any samples or groups
    fingerprints: np.ndarray | None = None  # (N, 4): see `images.fingerprints`
    skips_blanks: bool = False  # whether blank images are no more than strays in every class
    folds: np.ndarray | None = None  # (N,): the fold that holds out each sample, or -1
    weights: np.ndarray | None = None  # (N,): each sample's weight in the loss
    keeps_classes: bool = False  # whether the model keeps classes that have no training sample
    left_out: Sequence[str] = ()  # a sentence for each kind of file that the source passed over
    masks: str | None = None  # a sentence on the masks that were left out, if any were
    # The name and class of each training file that is missing, or that is of no known type.
    lost: Sequence[tuple[str, str]] = ()
    # The rows of `data.corrections`: a sample's name and its label's cell, empty if it is left out.
    corrections: Sequence[tuple[str, str]] = ()

    def __post_init__(self) -> None:
        require_few_classes(len(self.classes), "The data")

    @classmethod
    def of_single_labels(
        cls, samples: Sequence[Sample], labels: Sequence[str], splits: Sequence[str]
    ) -> "Manifest":
        """Build a manifest from the name of each sample's class."""
        classes, columns = np.unique(labels, return_inverse=True)
        matrix = label_matrix(columns, len(classes))
        return cls(list(samples), classes.tolist(), matrix, np.array(splits, "U5"))

    @classmethod
    def of_targets(
        cls,
        samples: Sequence[Sample],
        targets: Sequence[Targets],
        splits: Sequence[str],
        *,
        multilabel: bool,
    ) -> "Manifest":
        """Build a manifest from each sample's targets, for labels that are listed apart from it."""
        names: list[Label] = [*sorted({name for each in targets for name in each})]
        numbers = {name: number for number, name in enumerate(names)}
        matrix = csr_array(
            (
                np.array([target for each in targets for target in each.values()], np.int8),
                np.array([numbers[name] for each in targets for name in each], np.int64),
                np.cumsum([0, *map(len, targets)]),
            ),
            shape=(len(samples), len(names)),
        )
        matrix.eliminate_zeros()
        matrix.sort_indices()
        parts = np.array(splits, "U5")
        return cls(list(samples), names, matrix, parts, multilabel, names_imply_labels=False)

    @property
    def split_groups(self) -> np.ndarray | None:
        """Return the groups (N,) that no drawn split or fold divides, near-copies included."""
        return self.groups if self.joined_groups is None else self.joined_groups

    @property
    def fold_count(self) -> int:
        return 0 if self.folds is None else int(self.folds.max()) + 1

    def labels(self, rows: np.ndarray | slice = slice(None)) -> Labels:
        matrix = self.label_matrix[rows]
        values = matrix.toarray() if self.multilabel else matrix.indices.astype(np.int64)
        return Labels.of(values, self.classes)

    def classes_in(self, rows: np.ndarray) -> list[Label]:
        """Return the names of the classes that these samples have."""
        return [self.classes[c] for c in np.unique((self.label_matrix[rows] > 0).nonzero()[1])]

    def rows(self, split: str) -> np.ndarray:
        return np.flatnonzero(self.splits == split)

    def used_rows(self) -> np.ndarray:
        """Return the indexes of the samples that are in any split."""
        return np.flatnonzero(self.splits != UNASSIGNED)

    def with_splits(self, **rows: np.ndarray) -> "Manifest":
        """Return a copy with these splits, as in ``train=rows``, and other samples in none."""
        splits = np.full(len(self.samples), UNASSIGNED, "U5")
        for split, each in rows.items():
            splits[each] = split
        return replace(self, splits=splits)

    def only(self, rows: np.ndarray) -> "Manifest":
        """Return these rows of a source's listing, without the classes or groups they lack."""
        matrix, groups, names = self.label_matrix[rows], None, []
        columns = np.unique(matrix.indices)
        if self.groups is not None:
            present, groups = np.unique(self.groups[rows], return_inverse=True)
            names = [self.group_names[each] for each in present.tolist()]
        return replace(
            self,
            samples=self.take(rows),
            classes=[self.classes[column] for column in columns.tolist()],
            label_matrix=matrix[:, columns],
            splits=self.splits[rows],
            matrices=self.matrices and self.matrices.take(rows),
            groups=groups,
            group_names=names,
        )

    def take(self, rows: np.ndarray) -> list[Sample]:
        return [self.samples[row] for row in rows.tolist()]

    def listing(self) -> str:
        """Return a hash of the list of samples that survives copying or moving the data."""
        names = [sample.name for sample in self.samples]
        # Rows have only numbers for names, so it takes their labels to tell two sets apart.
        is_enough = self.names_imply_labels and not self.matrices
        listing = digest(names if is_enough else [names, self._labelling()])
        if self.groups is None:
            return listing
        # Groups change the draw, and so release 1, which has none, never takes it for its own.
        return digest([listing, self.groups.tolist(), list(self.group_names)])

    def split_listing_hash(self, split: str) -> str:
        """Return a hash of one split's list of samples, which also survives moving the data."""
        rows = self.rows(split)
        labels = self.label_matrix[rows].indices.tolist() if self.matrices else None
        return digest([[sample.name for sample in self.take(rows)], labels])

    def fingerprint(self) -> str:
        """Return a hash of the samples as they are now, with their labels, splits and folds."""
        files = self.matrices and self.matrices.fingerprint()
        labels = self.listing(), self.multilabel, self.splits.tolist()
        folds = [] if self.folds is None else [self.folds.tolist()]
        return digest([fingerprint(self.samples), files, *labels, *folds, *self.corrections])

    def hierarchy_fingerprint(self) -> str | None:
        """Return a hash of the hierarchy's contents, or None if there is no hierarchy."""
        return tree_fingerprint(self.hierarchy)

    def _labelling(self) -> list[object]:
        parts = self.label_matrix.indptr, self.label_matrix.indices, self.label_matrix.data
        return [list(map(str, self.classes)), *(part.tolist() for part in parts)]


def label_matrix(values: np.ndarray, classes: int) -> csr_array:
    """Return class numbers (N,), or a dense label matrix, as a sparse one (N, C)."""
    if values.ndim == 2:
        return csr_array(values)
    ones = np.ones(len(values), np.int8), (np.arange(len(values)), values)
    return csr_array(ones, shape=(len(values), classes))


def check_labels(manifest: Manifest) -> None:
    """Refuse to train on labels that seem to be ids, or that a held-out split does not share.

    Either would give a figure that says nothing. Call it once the splits are drawn.
    """
    count, classes = len(manifest.samples), manifest.classes
    is_gallery = (
        bool(manifest.draw and not manifest.draw["test_fraction"]) and not manifest.fold_count
    )
    if are_ids(len(classes), count) and not (manifest.multilabel or is_gallery):
        raise FvsvmError(
            f"The {count:,} samples have {len(classes):,} classes ({first_few(classes)}), so "
            "the labels seem to be ids: check where they come from, such as data.label_column or "
            "data.root. If they are meant, add data.test_fraction=0."
        )
    trained = manifest.classes_in(manifest.rows("train"))
    for split in ("val", "test") if trained else ():
        own = manifest.classes_in(manifest.rows(split))
        if own and set(own).isdisjoint(trained):
            raise FvsvmError(
                f"No class of the {split} samples ({first_few(own)}) is among those of the "
                f"training samples ({first_few(trained)}): label both alike, or leave the {split} "
                "samples out."
            )


def tree_fingerprint(tree: Tree | os.PathLike[str] | None) -> str | None:
    """Return a hash of a hierarchy's contents, or None for none."""
    if not isinstance(tree, str | os.PathLike):
        return digest(tree) if tree else None
    file = user_path(tree)
    return hashlib.sha256(file.read_bytes()).hexdigest() if file.is_file() else os.fspath(tree)


def distinct_photos(photos: Sequence[Sample], splits: Sequence[str]) -> list[Sample]:
    """Return the listed photos under unique names, and warn of files in two splits.

    A photo may be listed once for each of its boxes. Lists in different folders may share a name.
    """
    files = {(p.path, split): p.name for p, split in zip(photos, splits, strict=True)}
    if shared := repeated(path for path, _ in files):
        message = "Files that stand in two splits flatter the metrics: %d, as %s"
        log.warning(message, len(shared), shared[0])
    counts, rows = Counter(files.values()), zip(photos, splits, strict=True)
    return [Sample(f"{s}:{p.name}", p.image) if counts[p.name] > 1 else p for p, s in rows]


def images_of(samples: Iterable[Sample]) -> list[Path | np.ndarray | LazyImage]:
    """Return the samples' images or bags, unread. Ready-made vectors have none."""
    return [image for sample in samples if (image := sample.image) is not None]


def fingerprint(samples: Iterable[Sample]) -> str:
    """Return a hash of the samples' stamps, in order, as a key for the cache."""
    return hashlib.sha256(b"".join(sample.stamp() for sample in samples)).hexdigest()


def split_in(path: str, names: Mapping[str, str] = SPLIT_NAMES) -> str | None:
    """Return the one split that a path names, as ``val2017`` does, or None."""
    found = {names.get(word) for word in re.findall("[a-z]+", path.lower())} - {None}
    return found.pop() if len(found) == 1 else None


def resolve_eval(splits: Sequence[str]) -> list[str]:
    """Make ``eval`` the test, as `datasets` does, or validation if the set lacks only that."""
    meant = "val" if "test" in splits and "val" not in splits else "test"
    return [meant if split == "eval" else split for split in splits]


class _Prefix(NamedTuple):
    """The folder that many samples share, and the length of the title that starts their names."""

    folder: str
    title_length: int
