"""Files that hold one bag each, and how to tell them from those that hold many."""

from contextlib import suppress
from pathlib import Path

import numpy as np

from fvsvm._errors import FvsvmError
from fvsvm.data._array_entries import (
    ASIDE_WORDS,
    BAG_WORDS,
    INDEX_WORDS,
    LABEL_WORDS,
    is_part_folder,
    words_of,
)
from fvsvm.data._array_files import NETWORK_SUFFIXES, read_arrays
from fvsvm.data._hdf5_file import MissingLibraryError
from fvsvm.data._images import UnreadableImageError
from fvsvm.data._manifest import SPLIT_NAMES
from fvsvm.data._values import Stored, as_array
from fvsvm.data._walk import find_files

BAG_SUFFIXES = (".npy", *NETWORK_SUFFIXES)
_BESIDE = {*LABEL_WORDS, *ASIDE_WORDS, "split", "splits", "classes"}


def find_bag_files(root: Path) -> list[tuple[str, ...]]:
    """As ``find_files``. A bag that is saved in two formats, side by side, is listed once."""
    found = find_files(root, *BAG_SUFFIXES) if root.is_dir() else []
    kept: dict[tuple[str, ...], str] = {}
    for *folders, name in sorted(found, key=lambda parts: BAG_SUFFIXES.index(_suffix(parts[-1]))):
        kept.setdefault((*folders, name.rpartition(".")[0]), _suffix(name))
    return [p for p in found if kept[*p[:-1], p[-1].rpartition(".")[0]] == _suffix(p[-1])]


def _suffix(name: str) -> str:
    return name[name.rfind(".") :].lower()


def open_bag(path: Path) -> np.ndarray:
    """Memory-mapped where possible, so that a header cannot claim more than the file holds."""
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


def is_index_name(name: str) -> bool:
    return words_of(name) - SPLIT_NAMES.keys() in [{word} for word in INDEX_WORDS]


def holds_many_bags(path: Path) -> bool:
    """As a stack, as a list, or end to end beside their lengths."""
    arrays = _peek(path)
    are_many = (isinstance(each, list) or each.ndim == 3 for each in _descriptors_among(arrays))
    return any(are_many) or any(map(is_index_name, arrays))


def is_packed(root: Path, found: list[tuple[str, ...]]) -> bool:
    """Whether these files below ``root`` are the arrays of many bags, or the shards of those.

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


def _peek(path: Path) -> dict[str, Stored]:
    with suppress(FvsvmError, OSError):  # reported when the file is read
        return read_arrays(path)
    return {}
