"""``data=bags``: a set of local descriptors (T, D) for each sample, of any length T.

This reads files that hold one bag each. ``packed_bags`` cuts up those that hold many.
"""

import os
from collections import Counter
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import torch

from fvsvm.data.arrays.entries import (
    NETWORK_SUFFIXES,
    Entry,
    entry_by_name,
    is_part_folder,
    read_entries,
    samples_among,
    split_entries,
)
from fvsvm.data.arrays.files import MissingLibraryError
from fvsvm.data.arrays.shards import read_shards
from fvsvm.data.arrays.values import as_array, require_matrix, require_single_precision
from fvsvm.data.images.loading import UnreadableImageError, as_unreadable
from fvsvm.data.labels import first_few
from fvsvm.data.manifest import SPLIT_NAMES, Manifest, Sample
from fvsvm.data.paths import PathParts, find_files, walk
from fvsvm.data.sources.arrays import ArraySource
from fvsvm.data.sources.base import register
from fvsvm.data.sources.folder import FileListing, label_by_folder
from fvsvm.data.sources.packed_bags import bags_of, unpack
from fvsvm.runtime.errors import FvsvmError
from fvsvm.runtime.files import user_path
from fvsvm.runtime.limits import MAX_DESCRIPTORS, require_within

BAG_SUFFIXES = (".npy", *NETWORK_SUFFIXES)  # the earlier is read, of a bag that is saved twice

BagLike: TypeAlias = str | os.PathLike[str] | np.ndarray | torch.Tensor

_SAMPLED = 200  # files whose headers tell the dimension
_FORMAT_FOLDERS = ("h5_files", "pt_files")  # in which pathology's tools save every slide twice


@register("bags")
@dataclass
class Bags(ArraySource):
    """Bags of descriptors: a file for each in class folders, or many packed into arrays."""

    def read(self) -> Manifest:
        found = _bag_files(root := user_path(self.root))
        is_flat = all(len(parts) == 1 + (parts[0].lower() in SPLIT_NAMES) for parts in found)
        if is_flat or _is_packed(root, found):
            entries = read_entries(root, "bags")
            splits = unpack(split_entries(entries, root, "bags"))
            samples = [each for s in splits for each in map(Sample, s.row_names(), bags_of(s))]
            manifest = self.labelled(samples, splits, entries)
            return replace(manifest, bag_dimension=bags_of(splits[0])[0].shape[1])
        if self.labels or self.classes or self._parser.several is True:
            raise FvsvmError(
                f"The class folders of {root} give the labels: leave out data.labels, "
                "data.classes and data.several_labels."
            )
        if not self.groups and (groups := next(filter(Path.is_file, root.glob("groups.*")), None)):
            raise FvsvmError(
                f"{groups} cannot be matched to bags in class folders: take the groups from their "
                "paths with data.groups, or add data.groups=none."
            )
        others = list(walk(root, lambda _, suffix: suffix not in BAG_SUFFIXES))
        manifest = label_by_folder(FileListing(root, found, others=others), "bags", ".npy")
        if formats := [name for name in manifest.classes if name in _FORMAT_FOLDERS]:
            raise FvsvmError(
                f"{formats[0]} in {root} is a folder for a format, and no class: sort the files of "
                "one format into a folder for each class."
            )
        return replace(manifest, bag_dimension=_dimension(manifest.samples, root))


def read_bag(item: BagLike, dimension: int) -> np.ndarray:
    """Return a copy of the descriptors (T, ``dimension``), in float32."""
    file = Path(item) if isinstance(item, str | os.PathLike) else None
    array = open_bag(file) if file else _as_numbers(item)
    if array.shape not in ((0,), (0, 0)):  # what NumPy makes of no descriptors
        with as_unreadable(item) if file else nullcontext():
            require_matrix(array, "the bag", dimension, "descriptor")
            require_within(len(array), MAX_DESCRIPTORS, "the bag", "descriptors", "use a part")
    if len(array) and array.dtype.itemsize > 4:
        require_single_precision(array, str(file or "a bag"))
    return np.array(array, np.float32, order="C").reshape(len(array), dimension)


def as_bag_list(x: Any) -> list[BagLike]:
    """Accept one bag, an iterable of bags, or a stack (N, T, D)."""
    is_array = isinstance(x, np.ndarray | torch.Tensor)
    if isinstance(x, str | os.PathLike) or (is_array and x.ndim == 2):
        return [x]
    try:
        return list(x)
    except TypeError as error:
        raise FvsvmError(
            f"A {type(x).__name__} holds no bags: pass a list of arrays (T, D) or of their files."
        ) from error


def find_bags(path: Path) -> tuple[list[str], list[Path | np.ndarray]]:
    """Return the names and the bags of a file or folder, which needs no labels."""
    found = _bag_files(path)
    files = [] if _is_packed(path, found) else [path.joinpath(*parts) for parts in found]
    if path.is_file() and path.suffix.lower() in BAG_SUFFIXES and not _holds_many(path, ""):
        files = [path]
    if files and not any(file.stem in ("lengths", "offsets") for file in files):
        return [str(file) for file in files], list(files)
    splits = unpack(split_entries(read_entries(path, "bags"), path, "bags"))
    names = [f"{path}:{name}" for split in splits for name in split.row_names()]
    return names, [bag for split in splits for bag in bags_of(split)]


def open_bag(path: Path) -> np.ndarray:
    """Open a file's bag, mapped where possible so that a header cannot claim more than there is."""
    try:
        entries = [Entry.of([shard]) for shard in read_shards(path, "")]
    except MissingLibraryError:
        raise
    except OSError as error:
        raise UnreadableImageError(path, error.strerror or str(error)) from error
    except FvsvmError as error:
        reason = str(error).replace(f"{path}:", "").replace(str(path), "it").rstrip(".")
        raise UnreadableImageError(path, reason) from error
    found = samples_among(entries, "bags") or [entry for entry in entries if not entry.role][:1]
    if len(found) != 1 or _are_many(entries):
        problem = "several matrices, bags or images" if found else "no descriptors"
        raise UnreadableImageError(path, f"it holds {problem}; save one matrix, called features")
    return as_array(found[0].shards[0].arrays[0])


def _bag_files(root: Path) -> list[PathParts]:
    """List the files that may be bags. One that is saved in two formats is listed once."""
    found = find_files(root, *BAG_SUFFIXES) if root.is_dir() else []
    kept: dict[PathParts, PathParts] = {}
    for parts in sorted(found, key=lambda each: BAG_SUFFIXES.index(Path(each[-1]).suffix.lower())):
        first = kept.setdefault((*parts[:-1], Path(parts[-1]).stem), parts)
        if first != parts:
            _require_same(root.joinpath(*first), root.joinpath(*parts))
    return sorted(kept.values())


def _require_same(first: Path, second: Path) -> None:
    """Refuse two files of one name that differ in shape or in their first descriptor."""
    with suppress(UnreadableImageError):  # reported when the bag is read
        a, b = open_bag(first), open_bag(second)
        if a.ndim == 2 and not (a.shape == b.shape and np.allclose(a[:1], b[:1], 0.01, 1e-4, True)):
            raise FvsvmError(f"{first} and {second.name} hold different bags: rename one.")


def _is_packed(root: Path, found: list[PathParts]) -> bool:
    """Return True if these files below ``root`` are arrays of many bags, or shards of those.

    A class may be called ``x`` or ``labels`` too, so the files' contents must say so.
    """
    examples: dict[str, Path] = {}  # by role
    for parts in found:
        if all(is_part_folder(folder, "bags") for folder in parts[:-1]):
            examples.setdefault(entry_by_name(file := root.joinpath(*parts), root).role, file)
        elif parts[-1].lower().endswith(".npy"):
            return False
    return any(_holds_many(examples[role], role) for role in examples.keys() & {"", "lengths"})


def _holds_many(file: Path, place: str) -> bool:
    """Return True if a file, read as if called ``place``, holds many bags or their lengths."""
    with suppress(FvsvmError, OSError):  # reported when the file is read
        return _are_many([Entry.of([shard]) for shard in read_shards(file, place)])
    return False


def _are_many(entries: list[Entry]) -> bool:
    """Return True for a stack or a list of bags, or lengths that are not one to a descriptor."""
    shards = [entry.shards[0] for entry in samples_among(entries, "bags")]
    counts = {e.rows for e in entries if e.role == "lengths" and e.shards[0].arrays[0].ndim == 1}
    is_cut = bool(counts - {0, *(shard.rows for shard in shards)})
    return is_cut or any(shard.is_list or shard.arrays[0].ndim > 2 for shard in shards)


def _dimension(samples: Sequence[Sample], root: Path) -> int:
    """Return the dimension of most bags, so that a stray file is unreadable wherever it sorts."""
    widths: Counter[int] = Counter()
    for number in np.random.default_rng(0).permutation(len(samples)):
        with suppress(UnreadableImageError):
            array = open_bag(Path(samples[number].path))
            widths.update(array.shape[1:] if array.ndim == 2 and array.size else ())
        if widths.total() == _SAMPLED:
            break
    if not widths:
        open_bag(Path(samples[0].path))  # whose error names the cause, if it is unreadable
    if 2 * max(widths.values(), default=0) <= widths.total():
        raise FvsvmError(
            f"The bags in {root} share no number of columns ({first_few([*widths]) or 'none'}): "
            "save each as a matrix with a row for each descriptor, transposed if need be."
        )
    return widths.most_common(1)[0][0]


def _as_numbers(item: Any) -> np.ndarray:
    try:
        return as_array(() if item is None else item)  # OpenCV's answer for no keypoints
    except ValueError as error:
        raise FvsvmError("Cannot use a bag: its rows differ in length; pass a matrix.") from error
