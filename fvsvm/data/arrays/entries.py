"""List the arrays and text files at a path, and tell their roles and splits by their names.

Files that differ only in a number are the shards of one array.
"""

import re
import sys
from collections import defaultdict
from collections.abc import Sequence
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil

from fvsvm.data.arrays.files import NETWORK_SUFFIXES, READERS, read_arrays
from fvsvm.data.arrays.values import Stored, as_array
from fvsvm.data.config import SPLITS, UNASSIGNED
from fvsvm.data.manifest import SPLIT_NAMES
from fvsvm.data.paths import subfolders
from fvsvm.data.tables.table import words as title_words
from fvsvm.runtime.errors import FvsvmError
from fvsvm.runtime.files import user_path
from fvsvm.runtime.formats import read_metrics, run_id_of

# A number after one of these words tells versions of the same samples apart, and stays in a name.
_VERSIONS = "fold|seed|run|epoch|layer|v|version|view|aug"
_NUMBER = re.compile(f"((?<![a-z])(?:{_VERSIONS})[-_ ]?[0-9]+)|[0-9]+")
_SPARE_FILES = 256  # that a run may open besides

_TEXT_SUFFIXES = (".txt", ".csv", ".tsv")
VECTOR_WORDS = {"x", "vectors", "embeddings", "embedding", "emb", "features", "feats", "data"}
BAG_WORDS = {*VECTOR_WORDS, "descriptors", "bags"}
LABEL_WORDS = {"y", "labels", "label", "targets", "target"}
LENGTH_WORDS = {"lengths", "counts"}
INDEX_WORDS = {*LENGTH_WORDS, "offsets", "indptr"}
ASIDE_WORDS = {"coords", "coordinates", "paths"}  # said of samples, but neither vectors nor labels
_FOLDER_WORDS = {*BAG_WORDS, *LABEL_WORDS, *INDEX_WORDS}
_FOLDER_WORDS |= {"embs", "embeds", "shards", "paths", "groups"}
_PARTS = "|".join({*_FOLDER_WORDS, *SPLIT_NAMES, "set", "feat", "vecs", "imgs", "images", "lbls"})
_GLUED = re.compile(f"({_PARTS})?({'|'.join(SPLIT_NAMES)})({_PARTS})?")


class Shard(NamedTuple):
    """One array of a file, or a text file."""

    file: Path
    place: str  # the file's path below the root, without its suffix
    name: str  # within the file
    stored: Stored | None  # None for text

    @property
    def title(self) -> str:
        return f"{self.file}:{self.name}" if self.name else str(self.file)

    @property
    def arrays(self) -> list[np.ndarray]:
        if self.stored is None:
            return []
        return self.stored if isinstance(self.stored, list) else [self.stored]

    @property
    def rows(self) -> int:
        return sum(len(array) if array.ndim else 1 for array in self.arrays)

    @property
    def numbers(self) -> list[int]:
        return [int(digits) for digits in re.findall("[0-9]+", self.place)]


class ArrayEntry(NamedTuple):
    """An array or a text file, perhaps in shards. Its name's words tell its split and its role."""

    words: set[str]
    shards: list[Shard]

    @property
    def title(self) -> str:
        first, last = self.shards[0], self.shards[-1]
        return first.title if first is last else f"{first.title} to {last.file.name}"

    @property
    def split(self) -> str:
        return _split_of(self.words)

    @property
    def is_text(self) -> bool:
        return self.shards[0].stored is None

    @property
    def is_matrix(self) -> bool:
        is_wide = any(array.ndim >= 2 for array in self.shards[0].arrays)
        return is_wide and not self.words & LABEL_WORDS

    def joined(self) -> np.ndarray:
        """Return all shards as one array in memory, for what is small. Bytes become text."""
        require_complete(self.shards)
        first, *rest = arrays = [_decoded(s, array) for s in self.shards for array in s.arrays]
        forms = {(each.shape[1:], each.dtype.kind == "U") for each in arrays if each.size}
        if len(forms) > 1 or (rest and not all(each.ndim for each in arrays)):
            raise FvsvmError(f"The shards {self.title} differ in form: save all in the same way.")
        return np.concatenate([each for each in arrays if each.size] or arrays) if rest else first


class ArraySamples(NamedTuple):
    """The entry that divides the samples among shards, and how many each shard has."""

    entry: ArrayEntry
    counts: Sequence[int]

    @property
    def total(self) -> int:
        return sum(self.counts)

    def column(self, entry: ArrayEntry) -> np.ndarray:
        """Return the values of another entry, which should have a row for each sample."""
        require_paired(entry.shards, self.entry.shards, self.counts)
        return entry.joined()


def read_entries(location: str, key: str) -> list[ArrayEntry]:
    """Return the entries of a file, or of a folder and the subfolders that name a part of it."""
    root = user_path(location)
    if not root.exists():
        raise FvsvmError(f"{root} does not exist: set {key} to a file or folder that does.")
    if not root.is_dir():
        return _entries_of([root], root)
    if run_id_of(root) and not read_metrics(root):
        raise FvsvmError(f"{root} is an unfinished extraction: run its command again.")
    near = [folder for folder in subfolders(root) if is_part_folder(folder.name)]
    deep = [each for folder in near for each in subfolders(folder) if is_part_folder(each.name)]
    files = sorted(file for folder in (root, *near, *deep) for file in folder.glob("[!.]*.*"))
    files = [file for file in files if file.suffix.lower() in (*READERS, *_TEXT_SUFFIXES)]
    # The others may be unrelated, and count only where they give what these lack.
    tops = {root, *(folder for folder in near if folder.name.lower() in SPLIT_NAMES)}
    plain = {f for f in files if f.parent in tops and f.suffix.lower() not in NETWORK_SUFFIXES}
    entries = _entries_of(sorted(plain), root)
    others = [f for f in files if f not in plain and _is_lacking(_place(f, root), entries)]
    return entries + _entries_of(others, root)


def group_shards(shards: Sequence[Shard]) -> list[list[Shard]]:
    """Return the shards of each array, in the order of their numbers. Most arrays have just one."""
    groups = defaultdict(list)
    for shard in shards:
        pattern = _NUMBER.sub(lambda found: found[1] or "0", shard.place.lower())
        groups[pattern, shard.file.suffix.lower(), shard.name].append(shard)
    found = []
    for group in groups.values():
        group.sort(key=lambda shard: shard.numbers)
        found += [[shard] for shard in group] if _are_vectors_and_labels(group) else [group]
    return found


def serial_numbers(shards: Sequence[Shard]) -> list[int]:
    """Return each shard's number: the one that varies among their names."""
    columns = zip(*(shard.numbers for shard in shards), strict=True)
    varying = [list(column) for column in columns if len(set(column)) > 1]
    if len(varying) > 1 or len(set(varying[0] if varying else [0])) < len(shards):
        raise FvsvmError(
            f"The numbers of the shards from {shards[0].title} to {shards[-1].file.name} do not "
            "give one order: name them by a single count, as in emb_0, emb_1 and so on."
        )
    return varying[0] if varying else [0]


def require_complete(shards: Sequence[Shard]) -> None:
    """Refuse a gap in shards that are counted from 0 or 1, or named by their first rows."""
    numbers, first = serial_numbers(shards), shards[0]
    counted = list(range(min(numbers[0], 1), min(numbers[0], 1) + len(numbers)))
    first_rows = [0, *accumulate(shard.rows for shard in shards[:-1])]
    if numbers not in (counted, first_rows):
        gap = int(np.not_equal(numbers, counted).argmax())
        raise FvsvmError(
            f"Shard number {counted[gap]} is missing before {shards[gap].title}: restore it, or "
            "number the shards without a gap. If they are not parts of one array, keep just one."
        )
    total = re.search("[0-9][-_]?of[-_]?([0-9]+)", first.place.lower())
    if total and int(total[1]) > len(shards):
        raise FvsvmError(
            f"{first.title} is one of {int(total[1]):,} shards, and there are {len(shards):,}: "
            "restore the missing ones."
        )


def require_paired(own: Sequence[Shard], others: Sequence[Shard], counts: Sequence[int]) -> None:
    """Refuse ``own`` shards unless they match ``others``, which hold ``counts`` samples each."""
    if len(own) == 1 or len(others) == 1:
        return
    numbered = [dict(zip(serial_numbers(each), each, strict=True)) for each in (own, others)]
    if lone := numbered[0].keys() ^ numbered[1].keys():
        shard, rest = (numbered[0] | numbered[1])[min(lone)], own
        if min(lone) in numbered[0]:
            rest = others
        raise FvsvmError(
            f"{shard.title} has no partner among the shards from {rest[0].title} to "
            f"{rest[-1].file.name}: give each shard one with the same number."
        )
    for shard, other, count in zip(own, others, counts, strict=True):
        if shard.arrays and shard.rows != count:
            raise FvsvmError(
                f"{shard.title} has {shard.rows:,} rows for the {count:,} samples of "
                f"{other.title}: shards with the same number must hold the same samples."
            )


def allow_mapping(files: int, folder: Path) -> None:
    """Raise this process's limit on open files, as far as it may, since each map keeps one."""
    if sys.platform == "win32" or files < 2:
        return
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    needed = files + psutil.Process().num_fds() + min(_SPARE_FILES, soft // 4)
    if soft == resource.RLIM_INFINITY or needed <= soft:
        return
    try:
        resource.setrlimit(resource.RLIMIT_NOFILE, (needed, hard))
    except (OSError, ValueError) as error:
        raise FvsvmError(
            f"{folder} has {files:,} files to keep open, and the system's limit on open files is "
            f"too low: raise it to {needed:,} (ulimit -n), or save fewer and larger shards."
        ) from error


def is_part_folder(name: str) -> bool:
    """Return True if a folder is named for a split or a role, as ``train`` or ``img_emb`` is."""
    return name.lower() in SPLIT_NAMES or bool(words_of(name) & _FOLDER_WORDS)


def words_of(name: str) -> set[str]:
    """Split a name such as ``X_train``, ``trainX`` or ``Xtrain`` into words. ``latest`` is one."""
    found: set[str] = set()
    for word in title_words(name):
        glued = _GLUED.fullmatch(word)
        found.update(filter(None, glued.groups()) if glued else ["val" if word == "eval" else word])
    return found


def by_split(entries: list[ArrayEntry]) -> dict[str, list[ArrayEntry]]:
    """Return the entries of each split that has a matrix. A lone matrix is all the data."""
    groups = {s: [e for e in entries if e.split == s] for s in (UNASSIGNED, *SPLITS)}
    groups = {split: found for split, found in groups.items() if any(e.is_matrix for e in found)}
    return groups if len(groups) > 1 else {UNASSIGNED: entries}


def holds_groups(entry: ArrayEntry) -> bool:
    """Return True if an entry is called just groups, since ``age_groups`` may be anything."""
    own = words_of(entry.shards[0].name) or entry.words
    return own - {*SPLIT_NAMES, "part", "shard"} == {"groups"}


def matrices_among(entries: list[ArrayEntry], words: set[str]) -> list[ArrayEntry]:
    """Return the entries that may hold the samples: those called by these ``words``, if any is."""
    matrices = [entry for entry in entries if entry.is_matrix]
    matrices = [entry for entry in matrices if not entry.words & ASIDE_WORDS] or matrices
    return [entry for entry in matrices if entry.words & words] or matrices


def paths_among(entries: list[ArrayEntry], samples: ArraySamples) -> list[str] | None:
    """Return what each row was made from, if an array called ``paths`` says."""
    for entry in entries:
        if "paths" in entry.words and not entry.is_text:
            array = samples.column(entry)
            if array.shape == (samples.total,):
                return array.astype(str).tolist()
    return None


def splits_among(entries: list[ArrayEntry], samples: ArraySamples) -> list[str] | None:
    """Return each row's split, if an array called ``splits`` gives them."""
    for entry in entries:
        if not entry.is_text and is_called(entry, {"split", "splits"}):
            given = samples.column(entry).ravel()
            names = [SPLIT_NAMES.get(str(name).lower(), "") for name in given]
            if len(names) != samples.total or not all(names):
                raise FvsvmError(
                    f"{entry.title} must say train, val or test for each of {samples.total:,} rows."
                )
            return names
    return None


def is_called(entry: ArrayEntry, words: set[str]) -> bool:
    """Return True if an entry's name is just one of these words. Its shards' files do not count."""
    name = entry.shards[0].name
    own = words_of(name) if name and len(entry.shards) > 1 else entry.words
    return len(own) == 1 and own <= words


def _are_vectors_and_labels(group: list[Shard]) -> bool:
    """Return True for two arrays, such as ``arr_0.npy`` and ``arr_1.npy``, that are no shards."""
    arrays = [array for shard in group for array in shard.arrays]
    if len(group) != 2 or len(arrays) != 2:
        return False
    return arrays[0].ndim != arrays[1].ndim and group[0].rows == group[1].rows


def _decoded(shard: Shard, array: np.ndarray) -> np.ndarray:
    try:
        return np.char.decode(array, "utf-8") if array.dtype.kind == "S" else as_array(array)
    except UnicodeDecodeError as error:
        raise FvsvmError(f"{shard.title} is not UTF-8 text: save it as UTF-8.") from error


def _is_lacking(place: str, entries: list[ArrayEntry]) -> bool:
    words, filled = words_of(place), {entry.split for entry in entries if entry.is_matrix}
    split = _split_of(words)
    if not filled:
        return True
    for role in (LABEL_WORDS, INDEX_WORDS, {"groups"}):
        if words & role:
            return not any(entry.words & role and entry.split == split for entry in entries)
    return split != UNASSIGNED and filled.isdisjoint([split, UNASSIGNED])


def _place(file: Path, root: Path) -> str:
    return str(file.relative_to(root).with_suffix("")) if file != root else ""


def _entries_of(files: list[Path], root: Path) -> list[ArrayEntry]:
    allow_mapping(sum(file.suffix.lower() in READERS for file in files), root)
    shards = []
    for file in files:
        held = read_arrays(file) if file.suffix.lower() in READERS else {"": None}
        shards += [Shard(file, _place(file, root), name, stored) for name, stored in held.items()]
    return [ArrayEntry(words_of(f"{g[0].place} {g[0].name}"), g) for g in group_shards(shards)]


def _split_of(words: set[str]) -> str:
    return next((SPLIT_NAMES[word] for word in sorted(words) if word in SPLIT_NAMES), UNASSIGNED)
