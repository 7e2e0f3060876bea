"""Ready-made vectors: from files or tensors to checked matrices."""

from pathlib import Path

import numpy as np
import torch
from safetensors import safe_open

from fvsvm._compute import free_memory
from fvsvm._errors import FvsvmError
from fvsvm._limits import MAX_DIMENSION, MAX_SAMPLES, MAX_UNPACKED_BYTES, require_within
from fvsvm._machine import unmap
from fvsvm.data._values import as_array, is_numeric, widened

ARRAY_SUFFIXES = (".npy", ".npz", ".safetensors")
_BLOCK_VALUES = 1 << 20
_LARGEST = 1e18  # beyond this, a square leaves float32's range


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    """A file's arrays by name. The one of a ``.npy`` file is memory-mapped, and named by it."""
    try:
        arrays = _read(path)
    except (FvsvmError, MemoryError, PermissionError):
        raise
    except Exception as error:  # the parsers raise many types on damaged files
        if "object" in str(error).lower() and "contains pickled" not in str(error):
            raise FvsvmError(
                f"{path} holds Python objects, which are never unpickled: save vectors as "
                "numbers, and labels with np.array(labels, dtype=str)."
            ) from error
        raise FvsvmError(
            f"{path} is damaged, or is not a .npy, .npz or .safetensors file: save it again."
        ) from error
    for array in arrays.values():
        if array.ndim and not array.nbytes:  # no file's size bounds the rows of such a one
            require_within(max(array.shape), MAX_DIMENSION, path, "empty rows", "save it again")
    return arrays


def require_unpackable(size: int, path: Path, cure: str) -> None:
    """Refuse a file that would be read into memory, before any of it is."""
    limit = min(MAX_UNPACKED_BYTES, free_memory(torch.device("cpu")))
    require_within(size, limit, path, "bytes to read into memory", cure)


def _read(path: Path) -> dict[str, np.ndarray]:
    cure = "save its arrays as .npy files, which are read from the disk"
    if path.suffix.lower() == ".safetensors":
        require_unpackable(path.stat().st_size, path, cure)
        with safe_open(path, "pt") as file:
            return {name: as_array(file.get_tensor(name)) for name in file.keys()}  # noqa: SIM118
    loaded = np.load(path, mmap_mode="r", allow_pickle=False)
    if isinstance(loaded, np.ndarray):
        return {path.stem: loaded}
    with loaded:
        require_unpackable(sum(each.file_size for each in loaded.zip.infolist()), path, cure)
        try:
            return {name: np.asarray(loaded[name]) for name in loaded}
        except MemoryError as error:  # they fit, so a header claims more than there is
            raise ValueError("a false size") from error


def require_matrix(x: np.ndarray, name: str, dimension: int | None = None) -> None:
    """Refuse all but finite numbers (N, ``dimension``)."""
    if x.ndim != 2 or not is_numeric(x) or not x.shape[1]:
        raise FvsvmError(
            f"{name} is an array of {x.dtype} with shape {x.shape}: "
            "vectors are a matrix of numbers, with one row for each sample."
        )
    require_within(x.shape[1], MAX_DIMENSION, name, "dimensions", "check that a row is a sample")
    require_within(len(x), MAX_SAMPLES, name, "rows", "use a part of them")
    if dimension not in (None, x.shape[1]):
        raise FvsvmError(
            f"{name} has {x.shape[1]:,} dimensions where {dimension:,} are expected: "
            "make all vectors in the same way."
        )
    require_finite(x, name)


def require_finite(x: np.ndarray, name: str) -> None:
    size = max(_BLOCK_VALUES // x.shape[1], 1)
    for start in range(0, 0 if x.dtype.kind in "biu" else len(x), size):
        unmap(x)
        block = widened(x[start : start + size])
        if not (block.min() >= -_LARGEST and block.max() <= _LARGEST):
            row, column = np.argwhere(~(np.abs(block) <= _LARGEST))[0]
            value = block[row, column]
            kind = "NaN" if np.isnan(value) else "infinity" if np.isinf(value) else f"{value:g}"
            raise FvsvmError(
                f"In {name}, row {start + row} holds {kind} (rows count from 0): remove or mend "
                f"it, since values must be finite and within ±{_LARGEST:g}."
            )
