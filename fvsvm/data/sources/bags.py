"""``data=bags``: a set of local descriptors (T, D) for each sample, of any length T.

This reads files that hold one bag each. ``packed_bags`` reads those that hold many.
"""

import dataclasses
import os
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import torch

from fvsvm.data.arrays.entries import (
    ASIDE_WORDS,
    BAG_WORDS,
    INDEX_WORDS,
    LABEL_WORDS,
    is_part_folder,
    read_entries,
    words_of,
)
from fvsvm.data.arrays.files import NETWORK_SUFFIXES, MissingLibraryError, read_arrays
from fvsvm.data.arrays.values import Stored, as_array, require_finite, require_single_precision
from fvsvm.data.images.loading import UnreadableImageError
from fvsvm.data.manifest import SPLIT_NAMES, Manifest, Sample
from fvsvm.data.paths import find_files, walk
from fvsvm.data.sources.base import register
from fvsvm.data.sources.folder import FileListing, label_by_folder
from fvsvm.data.sources.packed_bags import label_packed, unpack
from fvsvm.data.sources.vectors import ArraySource
from fvsvm.runtime.errors import FvsvmError
from fvsvm.runtime.files import user_path
from fvsvm.runtime.limits import MAX_DESCRIPTORS

BAG_SUFFIXES = (".npy", *NETWORK_SUFFIXES)
_BESIDE = {*LABEL_WORDS, *ASIDE_WORDS, "split", "splits", "classes"}

BagLike: TypeAlias = str | os.PathLike[str] | np.ndarray | torch.Tensor

_SAMPLED = 200  # files whose headers tell the dimension
_FORMAT_FOLDERS = ("h5_files", "pt_files")  # in which pathology's tools save every slide twice


@register("bags")
@dataclass
class Bags(ArraySource):
    """Bags of descriptors: a file for each in class folders, or many packed into arrays."""

    def read(self) -> Manifest:
        root = user_path(self.root)
        found = find_bag_files(root)
        is_flat = all(len(parts) == 1 + (parts[0].lower() in SPLIT_NAMES) for parts in found)
        if is_flat or is_packed(root, found):
            return label_packed(self)
        if self.labels or self.classes or self.several_labels is True:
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
        return dataclasses.replace(manifest, bag_dimension=_dimension(manifest.samples, root))


def read_bag(item: BagLike, dimension: int) -> np.ndarray:
    """Return a copy of the descriptors (T, ``dimension``), in float32."""
    if not isinstance(item, str | os.PathLike):
        array = _as_numbers(item)
        if fault := _fault(array, dimension):
            raise FvsvmError(f"Cannot use a bag: {fault}.")
    elif fault := _fault(array := open_bag(Path(item)), dimension):
        raise UnreadableImageError(item, fault)
    if len(array) and array.dtype.itemsize > 4:
        require_single_precision(
            array, str(item) if isinstance(item, str | os.PathLike) else "a bag"
        )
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
    if not path.exists():
        raise FvsvmError(f"{path} does not exist: set input to a file or folder of bags.")
    found = find_bag_files(path)
    files = [] if is_packed(path, found) else [path.joinpath(*parts) for parts in found]
    if path.is_file() and path.suffix.lower() in BAG_SUFFIXES and not holds_many_bags(path):
        files = [path]
    if files and not any(is_index_name(file.stem) for file in files):
        return [str(file) for file in files], list(files)
    parts = unpack(read_entries(str(path), "input"), str(path))
    names = [f"{path}:{name}" for part in parts for name in part.names]
    return names, [bag for part in parts for bag in part.bags]


def find_bag_files(root: Path) -> list[tuple[str, ...]]:
    """List the files that may be bags. One that is saved in two formats is listed once."""
    found = find_files(root, *BAG_SUFFIXES) if root.is_dir() else []
    kept: dict[tuple[str, ...], str] = {}
    for *folders, name in sorted(found, key=lambda parts: BAG_SUFFIXES.index(_suffix(parts[-1]))):
        kept.setdefault((*folders, name.rpartition(".")[0]), _suffix(name))
    return [p for p in found if kept[*p[:-1], p[-1].rpartition(".")[0]] == _suffix(p[-1])]


def open_bag(path: Path) -> np.ndarray:
    """Open a file's bag, mapped where possible so that a header cannot claim more than there is."""
    try:
        if path.suffix.lower() not in NETWORK_SUFFIXES:
            return _open_npy(path)
        arrays = read_arrays(path)
    except (MissingLibraryError, UnreadableImageError):
        raise
    except OSError as error:
        raise UnreadableImageError(path, error.strerror or str(error)) from error
    except FvsvmError as error:
        reason = str(error).replace(f"{path}:", "").replace(str(path), "it").rstrip(".")
        raise UnreadableImageError(path, reason) from error
    found = _descriptors_among(arrays)
    if len(found) != 1 or isinstance(found[0], list) or any(map(is_index_name, arrays)):
        problem = "several matrices or bags" if found else "no descriptors"
        raise UnreadableImageError(path, f"it holds {problem}; save one matrix, called features")
    return as_array(found[0])


def is_index_name(name: str) -> bool:
    return words_of(name) - SPLIT_NAMES.keys() in [{word} for word in INDEX_WORDS]


def holds_many_bags(path: Path) -> bool:
    """Return True if a file has a stack of bags, a list, or bags end to end with lengths."""
    arrays = _peek(path)
    are_many = (isinstance(each, list) or each.ndim == 3 for each in _descriptors_among(arrays))
    return any(are_many) or any(map(is_index_name, arrays))


def is_packed(root: Path, found: list[tuple[str, ...]]) -> bool:
    """Return True if these files below ``root`` are arrays of many bags, or shards of those.

    A class may be called ``x`` or ``labels`` too, so the files' contents must say so.
    """
    near = [parts for parts in found if all(map(is_part_folder, set(parts[:-1])))]
    if any(_suffix(parts[-1]) == ".npy" for parts in set(found) - set(near)):
        return False
    words = {parts: words_of("/".join(parts).rpartition(".")[0]) for parts in near}
    for parts in [parts for parts in near if words[parts] & INDEX_WORDS][:1]:
        for each in _peek(root.joinpath(*parts)).values():
            if isinstance(each, np.ndarray) and each.ndim == 1 and each.dtype.kind in "iu":
                return True
    files = [root.joinpath(*parts) for parts in near if not words[parts] & _BESIDE]
    return bool(files) and holds_many_bags(files[0]) and holds_many_bags(files[-1])


def _suffix(name: str) -> str:
    return name[name.rfind(".") :].lower()


def _open_npy(path: Path) -> np.ndarray:
    try:
        return np.lib.format.open_memmap(path, mode="r")
    except OSError:
        raise
    except Exception as error:  # NumPy's parser raises many types on a damaged header
        if "Python objects" in str(error):
            reason = "it holds Python objects, which are never unpickled; save numbers"
        else:
            reason = "damaged, or not a .npy file"
        raise UnreadableImageError(path, reason) from error


def _descriptors_among(arrays: dict[str, Stored]) -> list[Stored]:
    names = [name for name in arrays if not words_of(name) & _BESIDE]
    matrices = [name for name in names if isinstance(each := arrays[name], list) or each.ndim > 1]
    named = [name for name in matrices if words_of(name) & BAG_WORDS]
    return [arrays[name] for name in named or matrices or names[:1]]


def _peek(path: Path) -> dict[str, Stored]:
    with suppress(FvsvmError, OSError):  # reported when the file is read
        return read_arrays(path)
    return {}


def _dimension(samples: Sequence[Sample], root: Path) -> int:
    """Return the dimension of most bags, so that a stray file is unreadable wherever it sorts."""
    widths: Counter[int] = Counter()
    example = ""
    for number in np.random.default_rng(0).permutation(len(samples)):
        try:
            array = open_bag(Path(samples[number].path))
        except UnreadableImageError as error:
            example = f" {error}"
            continue
        widths.update(array.shape[1:] if array.ndim == 2 and array.size else ())
        if widths.total() == _SAMPLED:
            break
    if not widths:
        raise FvsvmError(
            f"No file in {root} holds descriptors: save each bag as a matrix of "
            f"numbers (T, D) with a row for each descriptor.{example}"
        )
    (dimension, count), *others = widths.most_common(2)
    if 2 * count <= widths.total():
        raise FvsvmError(
            f"The bags in {root} differ in their number of columns ({dimension:,}, "
            f"{others[0][0]:,}): save each with a row for each descriptor, transposed if need be."
        )
    return dimension


def _as_numbers(item: Any) -> np.ndarray:
    try:
        return as_array(() if item is None else item)  # OpenCV's answer for no keypoints
    except ValueError as error:
        raise FvsvmError("Cannot use a bag: its rows differ in length; pass a matrix.") from error


def _fault(array: np.ndarray, dimension: int) -> str | None:
    if array.shape in ((0,), (0, 0)):  # what NumPy makes of no descriptors
        return None
    if array.ndim != 2 or array.dtype.kind not in "biuf":
        return (
            f"an array of {array.dtype} with shape {array.shape}, where a matrix of numbers "
            f"(T, {dimension}) is expected"
        )
    if array.shape[1] != dimension:
        cure = "transpose it" if len(array) == dimension else "make all bags in the same way"
        return f"{array.shape[1]:,} dimensions where {dimension:,} are expected; {cure}"
    if len(array) > MAX_DESCRIPTORS:
        return f"{len(array):,} descriptors, over the limit of {MAX_DESCRIPTORS:,}; use a part"
    try:
        require_finite(array, "it")
    except FvsvmError as error:
        return str(error).removeprefix("In it, ").rstrip(".")
    return None
