"""The arrays of one file, in any of the formats."""

import errno
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import safe_open

from fvsvm._errors import FvsvmError
from fvsvm._limits import MAX_DIMENSION, require_within
from fvsvm.data import _unpacking
from fvsvm.data._hdf5_file import read_hdf5
from fvsvm.data._torch_file import read_torch
from fvsvm.data._unpacking import require_unpackable, unpack_to_disk
from fvsvm.data._values import Stored, as_stored

_NOT_DAMAGE = (errno.EACCES, errno.ENOENT, errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ENOSPC)


def read_arrays(path: Path) -> dict[str, Stored]:
    """By name, which is empty for a file that is one array. They are mapped where possible."""
    try:
        arrays = READERS[path.suffix.lower()](path)
    except (FvsvmError, MemoryError, PermissionError):
        raise
    except Exception as error:  # the parsers raise many types on damaged files
        if isinstance(error, OSError) and error.errno in _NOT_DAMAGE:
            raise
        is_numpy = READERS[path.suffix.lower()] is _read_numpy
        if is_numpy and "object" in str(error).lower() and "contains pickled" not in str(error):
            raise FvsvmError(
                f"{path} holds Python objects, which are never unpickled: save vectors as "
                "numbers, and labels with np.array(labels, dtype=str)."
            ) from error
        raise FvsvmError(
            f"{path} is damaged, or is not a {path.suffix} file: save it again."
        ) from error
    for stored in arrays.values():
        for array in stored if isinstance(stored, list) else [stored]:
            if array.ndim and not array.nbytes:  # no file's size bounds the rows of such a one
                require_within(max(array.shape), MAX_DIMENSION, path, "empty rows", "save it again")
    return arrays


def _read_safetensors(path: Path) -> dict[str, Stored]:
    require_unpackable(path.stat().st_size, path)
    with safe_open(path, "pt") as file:
        return {name: as_stored(file.get_tensor(name)) for name in file.keys()}  # noqa: SIM118


def _read_numpy(path: Path) -> dict[str, Stored]:
    loaded = np.load(path, mmap_mode="r", allow_pickle=False)
    if isinstance(loaded, np.ndarray):
        return {"": loaded}
    with loaded:
        require_unpackable(sum(each.file_size for each in loaded.zip.infolist()), path)
        try:
            return {
                each.filename.removesuffix(".npy"): _member(loaded, each, path)
                for each in loaded.zip.infolist()
            }
        except MemoryError as error:  # they fit, so a header claims more than there is
            raise ValueError("a false size") from error


def _member(archive: Any, member: Any, path: Path) -> np.ndarray:
    """Half precision is chosen for its size, so a large array of it stays out of memory."""
    if member.file_size > _unpacking.SMALL_BYTES and member.filename.endswith(".npy"):
        with archive.zip.open(member) as file:
            if np.lib.format.read_magic(file) == (1, 0):
                shape, by_column, dtype = np.lib.format.read_array_header_1_0(file)
                if dtype == np.float16 and not by_column:
                    blocks = iter(partial(file.read, _unpacking.BLOCK_BYTES), b"")
                    return unpack_to_disk(blocks, dtype, shape, path)
    return np.asarray(archive[member.filename])


READERS: dict[str, Callable[[Path], dict[str, Stored]]] = {
    ".npy": _read_numpy,
    ".npz": _read_numpy,
    ".safetensors": _read_safetensors,
    ".pt": read_torch,
    ".pth": read_torch,
    ".h5": read_hdf5,
    ".hdf5": read_hdf5,
}
# Networks are saved in these too, so such a file may have nothing to do with the data beside it.
NETWORK_SUFFIXES = (".pt", ".pth", ".h5", ".hdf5")
