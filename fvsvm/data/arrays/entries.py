"""List the arrays and tables at a path, and tell the role and the split of each by its name."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from fvsvm.data.arrays.files import FOREIGN, READERS
from fvsvm.data.arrays.shards import (
    Shard,
    allow_mapping,
    by_number,
    group_shards,
    read_shards,
    require_complete,
)
from fvsvm.data.config import SPLITS, UNASSIGNED
from fvsvm.data.labels import first_few
from fvsvm.data.manifest import SPLIT_KEYWORDS, SPLIT_NAMES, resolve_eval
from fvsvm.data.paths import subfolders
from fvsvm.data.tables.table import words as title_words
from fvsvm.runtime.errors import FvsvmError
from fvsvm.runtime.formats import read_metrics, run_id_of
from fvsvm.runtime.limits import MAX_SAMPLES, require_within

TABLE_SUFFIXES = (".txt", ".csv", ".tsv", ".xlsx")
# Networks are saved in these too, so such a file may have nothing to do with the data beside it.
NETWORK_SUFFIXES = (".pt", ".pth", ".h5", ".hdf5")

FEATURE_WORDS = {"vectors", "embeddings", "embedding", "embs", "embeds", "emb", "features", "feats"}
BAG_WORDS = {*FEATURE_WORDS, "descriptors", "bags"}
IMAGE_WORDS = {"images", "image", "imgs", "img", "pixels"}
SAMPLE_WORDS = {"vectors": FEATURE_WORDS, "bags": BAG_WORDS, "images": IMAGE_WORDS}
_ANY_SAMPLES = {"x", "data"}
# A name has the first of these roles for which it has a word.
_ROLES = {
    "paths": {"paths"},
    "coords": {"coords", "coordinates"},
    "lengths": {"lengths", "counts", "offsets", "indptr"},
    "labels": {"y", "labels", "label", "targets", "target"},
}
# These must be the whole name, since `age_groups` may be anything.
_WHOLE_NAMES = {"groups": "groups", "splits": "splits", "split": "splits", "classes": "classes"}
_PARTS = "|".join({"set", *SPLIT_NAMES, *_ANY_SAMPLES, *BAG_WORDS, *IMAGE_WORDS, *_ROLES["labels"]})
_GLUED = re.compile(f"({_PARTS})?({'|'.join(SPLIT_NAMES)})({_PARTS})?")


class Entry(NamedTuple):
    """An array or a table, perhaps in shards. Its ``role`` is empty if it may hold the samples."""

    shards: list[Shard]
    words: set[str]
    role: str
    split: str

    def __str__(self) -> str:
        first, last = self.shards[0], self.shards[-1]
        return str(first) if first is last else f"{first} to {last.file.name}"

    @classmethod
    def of(cls, shards: list[Shard]) -> "Entry":
        """Read the role and the split from the name of the first shard."""
        place, name = words_of(shards[0].place), words_of(shards[0].name)
        words, own = place | name, (name or place) - {*SPLIT_KEYWORDS, "part", "shard"}
        role = next((role for role, known in _ROLES.items() if words & known), "")
        whole = _WHOLE_NAMES.get(own.pop(), "") if len(own) == 1 else ""
        split = "+".join(sorted({SPLIT_KEYWORDS[word] for word in words & SPLIT_KEYWORDS.keys()}))
        return cls(shards, words, whole or role, split)

    @property
    def rows(self) -> int:
        return sum(shard.rows for shard in self.shards)

    def require_few_rows(self) -> None:
        """Refuse more rows than a set may have samples, before an object is made for each."""
        require_within(self.rows, MAX_SAMPLES, self, "rows", "use a part of them")

    def paired_with(self, other: "Entry") -> list[tuple["Entry", "Entry"]]:
        """Return the parts of both that hold the same samples: shards of one number, or the whole.

        Tables are never joined, since each is read with the number of its rows in hand.
        """
        if len(self.shards) == 1 or (len(other.shards) == 1 and not self.is_table):
            require_complete(self.shards)
            return [(self, other)]
        own, others = by_number(self.shards), by_number(other.shards)
        if lone := own.keys() ^ others.keys():
            shard = (own | others)[min(lone)]
            raise FvsvmError(f"{shard} has no partner: number the shards {self} as {other}.")
        return [(Entry.of([own[number]]), Entry.of([others[number]])) for number in own]

    @property
    def is_table(self) -> bool:
        return not self.shards[0].arrays

    @property
    def is_samples(self) -> bool:
        return not (self.role or self.is_table) and self.shards[0].arrays[0].ndim >= 2


class Split(NamedTuple):
    """The samples of one split, and the entries that may say something about them."""

    name: str
    samples: Entry
    beside: list[Entry]
    noun: str  # vectors, bags or images

    def row_names(self) -> list[str]:
        return [f"{self.name}/{row}".lstrip("/") for row in range(self.samples.rows)]

    def find(self, role: str) -> Entry | None:
        """Return the entry that has this role, if any does, and refuse several."""
        found = [entry for entry in self.beside if entry.role == role]
        if len(found) > 1:
            raise FvsvmError(f"{first_few(found)} all hold {role}: rename or remove all but one.")
        return found[0] if found else None


def read_entries(root: Path, noun: str) -> list[Entry]:
    """Return the entries of a file, or of a folder and its subfolders for ``noun``, such as bags.

    Subfolders and networks' formats count only where they give what the other files lack.
    """
    if not root.exists():
        raise FvsvmError(f"{root} does not exist: give a file or a folder that does.")
    if not root.is_dir():
        return _with_eval_resolved([Entry.of([shard]) for shard in read_shards(root, "")])
    if run_id_of(root) and not read_metrics(root):
        raise FvsvmError(f"{root} is an unfinished extraction: run its command again.")
    near = [each for each in subfolders(root) if is_part_folder(each.name, noun)]
    deep = [each for top in near for each in subfolders(top) if is_part_folder(each.name, noun)]
    files = sorted(file for folder in (root, *near, *deep) for file in folder.glob("[!.]*.*"))
    files = [file for file in files if file.suffix.lower() in (*READERS, *TABLE_SUFFIXES)]
    tops = {root, *(folder for folder in near if folder.name.lower() in SPLIT_NAMES)}
    plain = {f for f in files if f.parent in tops and f.suffix.lower() not in NETWORK_SUFFIXES}
    entries = _read_files(sorted(plain), root)
    others = [f for f in files if f not in plain and _is_lacking(entry_by_name(f, root), entries)]
    return _with_eval_resolved(entries + _read_files(others, root))


def split_entries(entries: list[Entry], root: Path, noun: str) -> list[Split]:
    """Return each split that has samples. Where only one has, it is all the data, unassigned."""
    names = {entry.split for entry in entries if entry.is_samples}
    if not names:
        raise FvsvmError(
            f"{root} holds no {noun}: give an array with one row for each sample, in one of "
            f"{', '.join(READERS)}.{foreign_note(root)}"
        )
    if len(names) > 1 and (mixed := [e for e in entries if e.is_samples and "+" in e.split]):
        raise FvsvmError(f"The name of {mixed[0]} says two splits: name it for one.")
    if {UNASSIGNED, "train"} <= names:  # such an array may hold all splits, and so leak the test
        stray = next(entry for entry in entries if entry.is_samples and not entry.split)
        raise FvsvmError(f"{stray} lies beside the splits' arrays: name its split, or remove it.")
    groups = {n: [e for e in entries if e.split == n] for n in (UNASSIGNED, *SPLITS) if n in names}
    splits = []
    for name, beside in groups.items() if len(names) > 1 else [(UNASSIGNED, entries)]:
        if len(found := samples_among(beside, noun)) > 1:
            raise FvsvmError(
                f"{root} holds several matrices ({first_few(found)}): call one {noun}, and "
                "rename or remove the others."
            )
        require_complete(found[0].shards)
        splits.append(Split(name, found[0], beside, noun))
    return splits


def samples_among(entries: Sequence[Entry], noun: str) -> list[Entry]:
    """Return the entries that may hold the samples: those that are named so, if any is."""
    found = [entry for entry in entries if entry.is_samples]
    return [entry for entry in found if entry.words & (SAMPLE_WORDS[noun] | _ANY_SAMPLES)] or found


def entry_by_name(file: Path, root: Path) -> Entry:
    """Return a file as an entry, unread, as a table is."""
    return Entry.of([Shard(file, file.relative_to(root).with_suffix("").as_posix(), "")])


def is_part_folder(name: str, noun: str) -> bool:
    """Return True if a folder is named for a split or a role, as ``train`` or ``img_emb`` is."""
    known = {"shards", "groups", "paths"}.union(_ROLES["labels"], _ROLES["lengths"], _ANY_SAMPLES)
    return name.lower() in SPLIT_NAMES or bool(words_of(name) & (known | SAMPLE_WORDS[noun]))


def words_of(name: str) -> set[str]:
    """Split a name such as ``X_train``, ``trainX`` or ``Xtrain`` into words. ``latest`` is one."""
    found: set[str] = set()
    for word in title_words(name):
        found.update(filter(None, glued.groups()) if (glued := _GLUED.fullmatch(word)) else [word])
    return found


def foreign_note(folder: Path) -> str:
    """Return a sentence on a file in the folder whose arrays cannot be read, or ""."""
    for file in sorted(folder.glob("*.*")):
        if kind := FOREIGN.get(file.suffix.lower()):
            return f" {file.name} is {kind}, from which arrays are not read."
    return ""


def _with_eval_resolved(entries: list[Entry]) -> list[Entry]:
    splits = resolve_eval([entry.split for entry in entries])
    return [entry._replace(split=split) for entry, split in zip(entries, splits, strict=True)]


def _read_files(files: list[Path], root: Path) -> list[Entry]:
    """Return the arrays of these files, and the tables that say something about each sample."""
    allow_mapping(files, root)
    shards = []
    for file in files:
        (unread,) = entry_by_name(file, root).shards
        shards += read_shards(file, unread.place) if file.suffix.lower() in READERS else [unread]
    entries = map(Entry.of, group_shards(shards))
    return [e for e in entries if not e.is_table or e.role in ("labels", "groups", "splits")]


def _is_lacking(file: Entry, entries: list[Entry]) -> bool:
    """Return True if, by its name, a file may give something that the entries do not."""
    filled = {entry.split for entry in entries if entry.is_samples}
    if filled and file.role in ("labels", "lengths", "groups", "splits"):
        return not any((e.role, e.split) == (file.role, file.split) for e in entries)
    return not filled or (bool(file.split) and filled.isdisjoint([file.split, UNASSIGNED]))
