"""Bags: a set of local descriptors (T, D) for each sample, of any length T."""

import dataclasses
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import torch

from fvsvm._errors import FvsvmError
from fvsvm._files import user_path
from fvsvm._limits import MAX_DESCRIPTORS
from fvsvm.data._array_entries import read_entries
from fvsvm.data._array_source import ArraySource
from fvsvm.data._bag_files import (
    BAG_SUFFIXES,
    find_bag_files,
    holds_many_bags,
    is_index_name,
    is_packed,
    open_bag,
)
from fvsvm.data._folder import label_by_folder
from fvsvm.data._images import UnreadableImageError
from fvsvm.data._manifest import SPLIT_NAMES, Manifest, Sample
from fvsvm.data._matrices import require_finite, require_single_precision
from fvsvm.data._packed_bags import label_packed, unpack
from fvsvm.data._photo_files import Files
from fvsvm.data._values import as_array
from fvsvm.data._walk import walk

BagLike: TypeAlias = str | os.PathLike[str] | np.ndarray | torch.Tensor

_POLLED = 200  # files whose headers tell the dimension
_FORMAT_FOLDERS = ("h5_files", "pt_files")  # in which pathology's tools save every slide twice


@dataclass
class Bags(ArraySource):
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
        manifest = label_by_folder(Files(root, found, others=others), "bags", ".npy")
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
    """The names and bags of a file or folder, with no need of labels."""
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


def _dimension(samples: Sequence[Sample], root: Path) -> int:
    """The one that most bags have. A stray file is then unreadable, wherever it sorts."""
    widths: Counter[int] = Counter()
    example = ""
    for number in np.random.default_rng(0).permutation(len(samples)):
        try:
            array = open_bag(Path(samples[number].path))
        except UnreadableImageError as error:
            example = f" {error}"
            continue
        widths.update(array.shape[1:] if array.ndim == 2 and array.size else ())
        if widths.total() == _POLLED:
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
