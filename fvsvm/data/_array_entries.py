"""The arrays and text files at a path, whose names tell their roles and their splits."""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fvsvm._errors import FvsvmError
from fvsvm._files import user_path
from fvsvm._formats import read_metrics, run_id_of
from fvsvm.data._manifest import SPLIT_NAMES
from fvsvm.data._matrices import ARRAY_SUFFIXES, read_arrays
from fvsvm.data._settings import SPLITS, UNASSIGNED

_TEXT_SUFFIXES = (".txt", ".csv", ".tsv")
VECTOR_WORDS = {"x", "vectors", "embeddings", "embedding", "emb", "features", "feats", "data"}
LABEL_WORDS = {"y", "labels", "label", "targets", "target"}


class Entry(NamedTuple):
    """An array or a text file. The words of its name tell its split and its role."""

    title: str
    words: set[str]
    file: Path
    array: np.ndarray | None

    @property
    def split(self) -> str:
        return next((SPLIT_NAMES[w] for w in sorted(self.words) if w in SPLIT_NAMES), UNASSIGNED)

    @property
    def is_matrix(self) -> bool:
        return self.array is not None and self.array.ndim >= 2 and not self.words & LABEL_WORDS


def read_entries(location: str, key: str) -> list[Entry]:
    """What a file holds, or the files of a folder and of its split folders."""
    root = user_path(location)
    if not root.exists():
        raise FvsvmError(f"{root} does not exist: set {key} to a file or folder that does.")
    files = [root]
    if root.is_dir():
        if run_id_of(root) and not read_metrics(root):
            raise FvsvmError(f"{root} is an unfinished extraction: run its command again.")
        folders = [root, *(p for p in root.iterdir() if p.name.lower() in SPLIT_NAMES)]
        files = sorted(file for folder in folders for file in folder.glob("[!.]*.*"))
        files = [file for file in files if file.suffix.lower() in ARRAY_SUFFIXES + _TEXT_SUFFIXES]
    entries = []
    for file in files:
        place = str(file.relative_to(root).with_suffix("")) if file != root else ""
        if file.suffix.lower() not in ARRAY_SUFFIXES:
            entries.append(Entry(str(file), words_of(place), file, None))
            continue
        for name, array in read_arrays(file).items():
            is_alone = file.suffix.lower() == ".npy"
            title, words = (str(file), place) if is_alone else (f"{file}:{name}", f"{place} {name}")
            entries.append(Entry(title, words_of(words), file, array))
    return entries


def words_of(name: str) -> set[str]:
    """Those of ``X_train``, ``trainX``, ``Xtrain`` or ``train/x``."""
    parted = re.sub(
        f"({'|'.join(sorted(SPLIT_NAMES, key=len, reverse=True))})", r" \1 ", name.lower()
    )
    return set(re.findall("[a-z]+", parted))


def by_split(entries: list[Entry]) -> dict[str, list[Entry]]:
    """The splits that have a matrix. A lone matrix is all the data, whatever it is called."""
    groups = {s: [e for e in entries if e.split == s] for s in (UNASSIGNED, *SPLITS)}
    groups = {split: found for split, found in groups.items() if any(e.is_matrix for e in found)}
    return groups if len(groups) > 1 else {UNASSIGNED: entries}


def paths_among(entries: list[Entry], count: int) -> list[str] | None:
    """What each row was made from, if an array called ``paths`` says."""
    for _, words, _, array in entries:
        if array is not None and "paths" in words and array.shape == (count,):
            return array.astype(str).tolist()
    return None


def splits_among(entries: list[Entry], count: int) -> list[str] | None:
    """Each row's split, if an array called ``splits`` gives them."""
    for title, words, _, array in entries:
        if array is not None and words in ({"split"}, {"splits"}):
            names = [SPLIT_NAMES.get(str(name).lower(), "") for name in array.ravel()]
            if len(names) != count or not all(names):
                raise FvsvmError(f"{title} must say train, val or test for each of {count:,} rows.")
            return names
    return None
