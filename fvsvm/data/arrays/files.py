"""Read one file of NumPy, safetensors, torch or HDF5 as a mapping of names to arrays.

Nothing in a file is executed, and no other file is ever read on its say. Large arrays that a file
holds packed are unpacked to a temporary file, and mapped from there.
"""

import errno
import re
import tempfile
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import torch
from safetensors import safe_open
from torch import Tensor

from fvsvm.data.arrays.values import Stored, as_stored
from fvsvm.runtime.devices import free_memory
from fvsvm.runtime.errors import FvsvmError
from fvsvm.runtime.limits import MAX_DIMENSION, MAX_UNPACKED_BYTES, require_within

BLOCK_BYTES = 4 << 20  # unpacked at a time
SMALL_BYTES = 16 << 20  # of an array that is simply read into memory
AS_NPY = "save its arrays as .npy files, which are read from the disk"
FOREIGN = {
    ".mat": "a MATLAB file",
    ".nc": "a NetCDF file",
    ".parquet": "a parquet table",
    **dict.fromkeys((".pkl", ".pickle", ".joblib"), "a pickle"),
    **dict.fromkeys((".arrow", ".feather"), "an Arrow table"),
    **dict.fromkeys((".rds", ".rdata"), "an R file"),
}

_MOST_ITEMS = 10_000
_FORM = 'save a dictionary such as {"features": tensor, "labels": labels}'
_NOT_DAMAGE = (errno.EACCES, errno.ENOENT, errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ENOSPC)
# What else than damage may keep a library from reading its own format.
_OPTIONS = {
    **dict.fromkeys((".pt", ".pth"), ", without pickle_protocol"),
    **dict.fromkeys((".h5", ".hdf5"), ", with gzip, lzf or no compression"),
}

_Named: TypeAlias = Iterator[tuple[str, Stored]]


class MissingLibraryError(FvsvmError):
    """The error for a missing package. It is no file's fault, so no file is skipped for it."""


def read_arrays(path: Path) -> dict[str, Stored]:
    """Return a file's arrays by name, mapped where possible. A lone array's name is empty."""
    if (suffix := path.suffix.lower()) not in READERS:
        kind = FOREIGN.get(suffix, "no file of arrays")
        raise FvsvmError(f"{path} is {kind}: save its arrays as one of {', '.join(READERS)}.")
    try:
        found = list(READERS[suffix](path))
    except (FvsvmError, MemoryError, PermissionError):
        raise
    except Exception as error:  # the parsers raise many types on damaged files
        if isinstance(error, OSError) and error.errno in _NOT_DAMAGE:
            raise
        if found_objects := re.search(r"GLOBAL (\S+)|objects in dtype|Object arrays", str(error)):
            raise FvsvmError(
                f"{path} holds Python objects ({found_objects[1] or 'dtype=object'}), which are "
                "never unpickled: save only numbers and text, as with np.array(labels, dtype=str), "
                "or with torch.from_numpy for a torch file."
            ) from error
        raise FvsvmError(
            f"{path} is damaged, or is no plain {suffix} file: save it again"
            f"{_OPTIONS.get(suffix, '')}."
        ) from error
    arrays: dict[str, Stored] = {}
    for name, stored in found:
        if arrays.setdefault(name, stored) is not stored:
            raise FvsvmError(f"{path} holds two arrays called {name}: rename or remove one.")
        for array in stored if isinstance(stored, list) else [stored]:
            if array.ndim and not array.nbytes:  # no file's size bounds the rows of such a one
                require_within(max(array.shape), MAX_DIMENSION, path, "empty rows", "save it again")
    return arrays


def require_unpackable(size: int, path: Path, cure: str = AS_NPY) -> None:
    """Refuse a file that would be read into memory, before any of it is."""
    limit = min(MAX_UNPACKED_BYTES, free_memory(torch.device("cpu")))
    require_within(size, limit, path, "bytes to read into memory", cure)


def _unpack_to_disk(blocks: Iterable[Any], dtype: Any, shape: Any, path: Path) -> np.ndarray:
    """Map the bytes of an array of ``path`` from a temporary file, which goes with the map."""
    with tempfile.TemporaryFile(buffering=0) as file:
        for block in blocks:
            try:
                np.frombuffer(block, np.uint8).tofile(file)
            except OSError as error:
                raise FvsvmError(
                    f"There is no room to unpack {path} in {tempfile.gettempdir()}: set TMPDIR to "
                    f"a larger disk, or {AS_NPY}."
                ) from error
        return np.memmap(file, dtype, "r", shape=shape)


def _read_numpy(path: Path) -> _Named:
    """Yield NumPy's arrays. The two of ``np.savez(file, x, y)`` are called x and y."""
    loaded = np.load(path, mmap_mode="r", allow_pickle=False)
    if isinstance(loaded, np.ndarray):
        yield "", loaded
        return
    with loaded:
        members = loaded.zip.infolist()
        require_unpackable(sum(each.file_size for each in members), path)
        names = ["x", "y"] if loaded.files == ["arr_0", "arr_1"] else loaded.files
        try:
            yield from zip(names, (_npz_array(loaded, each, path) for each in members), strict=True)
        except MemoryError as error:  # they fit, so a header claims more than there is
            raise ValueError("a false size") from error


def _npz_array(archive: Any, member: zipfile.ZipInfo, path: Path) -> np.ndarray:
    """Read an array of an npz file. A large one of bytes or half precision stays out of memory."""
    if member.file_size > SMALL_BYTES and member.filename.endswith(".npy"):
        with archive.zip.open(member) as file:
            if np.lib.format.read_magic(file) == (1, 0):
                shape, by_column, dtype = np.lib.format.read_array_header_1_0(file)
                if dtype in (np.uint8, np.float16) and not by_column:
                    blocks = iter(partial(file.read, BLOCK_BYTES), b"")
                    return _unpack_to_disk(blocks, dtype, shape, path)
    return np.asarray(archive[member.filename])


def _read_safetensors(path: Path) -> _Named:
    require_unpackable(path.stat().st_size, path)
    with safe_open(path, "pt") as file:
        for name in file.keys():  # noqa: SIM118
            yield name, as_stored(file.get_tensor(name))


def _read_hdf5(path: Path) -> _Named:
    """Yield the datasets of numbers or text by their paths, as in ``train/x``."""
    try:
        import h5py
    except ImportError as error:
        raise MissingLibraryError(
            f"{path} is an HDF5 file, which needs the h5py package: install fvsvm's hdf5 extra, "
            "or run `pip install h5py`."
        ) from error
    whole = np.memmap(path, np.uint8, "r")
    with h5py.File(path, "r", locking=False) as file:
        unpacked = 0
        for name, dataset in _datasets(h5py, file, path):
            is_plain = dataset.dtype.kind in "iuf" and dataset.id.get_storage_size()
            is_plain = is_plain and dataset.id.get_type() == h5py.h5t.py_create(dataset.dtype)
            if is_plain and (start := dataset.id.get_offset()):  # it lies as NumPy would have it
                own = whole[start : start + dataset.nbytes]
                yield name, own.view(dataset.dtype).reshape(dataset.shape)
            elif dataset.dtype.kind in "biuf" or h5py.check_string_dtype(dataset.dtype):
                require_unpackable(unpacked := unpacked + dataset.nbytes, path)
                yield name, _unpack_dataset(h5py, dataset, path)


def _datasets(h5py: Any, file: Any, path: Path) -> Iterator[tuple[str, Any]]:
    """Yield each dataset that is no scalar, once. Refuse any that lies in another file."""
    links: dict[str, Any] = {}
    file.visititems_links(links.__setitem__)
    for name, link in links.items():
        is_outside = isinstance(link, h5py.ExternalLink)
        if isinstance(link, h5py.HardLink) and isinstance(dataset := file[name], h5py.Dataset):
            is_outside = dataset.is_virtual or dataset.external
            if dataset.shape and not is_outside:
                yield name, dataset
        if is_outside:
            raise FvsvmError(
                f"{path}:{name} is an external link, or has external or virtual storage, which "
                "is never followed: copy the values into the file itself."
            )


def _unpack_dataset(h5py: Any, dataset: Any, path: Path) -> np.ndarray:
    if h5py.check_string_dtype(dataset.dtype):
        return dataset.asstr("utf-8")[()].astype(str)
    if dataset.nbytes <= SMALL_BYTES:
        return dataset[()]
    chunk = dataset.chunks[0] if dataset.chunks else 1  # so that each is inflated only once
    step = max(BLOCK_BYTES * len(dataset) // dataset.nbytes // chunk, 1) * chunk
    blocks = (dataset[start : start + step] for start in range(0, len(dataset), step))
    return _unpack_to_disk(blocks, dataset.dtype, dataset.shape, path)


def _read_torch(path: Path) -> _Named:
    """Yield the tensors and lists of ``torch.save`` by their keys, as in ``train/x``."""
    is_mappable, size = False, path.stat().st_size
    if zipfile.is_zipfile(path):  # since torch 1.6
        with zipfile.ZipFile(path) as archive:
            records = archive.infolist()
        if any(each.filename.endswith("/constants.pkl") for each in records):
            raise FvsvmError(f"{path} is a TorchScript program, which is never loaded: {_FORM}.")
        is_mappable = all(each.compress_type == zipfile.ZIP_STORED for each in records)
        size = sum(each.file_size for each in records)
    if not is_mappable:
        require_unpackable(size, path)
    saved = torch.load(path, "cpu", weights_only=True, mmap=is_mappable)
    items = list(islice(_flattened(saved, ""), _MOST_ITEMS + 1))
    if len(items) > _MOST_ITEMS:
        raise FvsvmError(f"{path} holds over {_MOST_ITEMS:,} separate items: {_FORM}.")
    for name, value in items:
        if _rank(value):
            yield name, _from_tensor(value, path)
        elif isinstance(value, list | tuple) and value:
            yield name, _from_list(value, path)


def _flattened(value: Any, name: str) -> Iterator[tuple[str, Any]]:
    """Yield every nested value with its path of keys. Labels that come in batches are joined."""
    if isinstance(value, list | tuple) and value:
        value = _as_x_and_y(value) or value
    yield name, value
    if isinstance(value, Mapping):
        batches = [sizes for each in value.values() if (sizes := _sizes(each, 2))]
        for key, each in value.items():
            joined = torch.cat(list(each)) if _sizes(each, 1) in batches else each
            yield from _flattened(joined, f"{name}/{key}".lstrip("/"))


def _as_x_and_y(items: Any) -> dict[str, Any] | None:
    """Name the two sides of a list of pairs, or of one pair. Return None for any other list."""
    if all(isinstance(each, list | tuple) and len(each) == 2 and _rank(each[0]) for each in items):
        x, y = zip(*items, strict=True)
        if not any(map(_rank, y)) or (len(items) > 2 and _sizes(x, 2) == _sizes(y, 1) != []):
            return {"x": x, "y": y}  # two pairs of a batch and its labels may be two splits
    if len(items) != 2 or (_sizes(items, 2) and items[0].shape[1] == items[1].shape[1]):
        return None  # two matrices of one width are two batches, or two bags
    has_rows = _rank(items[0]) >= 2 or _sizes(items[0], 1) or _sizes(items[0], 2)
    return {"x": items[0], "y": items[1]} if has_rows else None


def _from_list(items: Any, path: Path) -> Stored:
    """Convert a list of matrices, of rows or of labels. Any other gives an array of objects."""
    if _sizes(items, 2):
        return [_from_tensor(each, path) for each in items]
    if len(set(_sizes(items, 1))) == 1:
        require_unpackable(len(items) * items[0].nbytes, path)
        return np.stack([_from_tensor(each, path) for each in items])
    values = [v.item() if isinstance(v, Tensor) and not v.ndim else v for v in items]
    is_plain = {*map(type, values)} <= {bool, int, float} or {*map(type, values)} == {str}
    return np.array(values) if is_plain else np.fromiter(values, object)


def _from_tensor(tensor: Tensor, path: Path) -> np.ndarray:
    if tensor.layout != torch.strided or tensor.is_quantized or tensor.is_nested:
        raise FvsvmError(f"{path} holds a sparse, nested or quantized tensor: save dense ones.")
    if tensor.nbytes > tensor.untyped_storage().nbytes():  # expanded: the file does not bound it
        require_unpackable(tensor.nbytes, path)
    return as_stored(tensor)


def _rank(value: Any) -> int:
    return value.ndim if isinstance(value, Tensor) else 0


def _sizes(value: Any, rank: int) -> list[int]:
    """Return the lengths of the tensors in a list, or [] unless all have this rank."""
    is_list = isinstance(value, list | tuple) and all(_rank(each) == rank for each in value)
    return [len(each) for each in value] if is_list else []


READERS: dict[str, Callable[[Path], _Named]] = {
    **dict.fromkeys((".npy", ".npz"), _read_numpy),
    ".safetensors": _read_safetensors,
    **dict.fromkeys((".pt", ".pth"), _read_torch),
    **dict.fromkeys((".h5", ".hdf5"), _read_hdf5),
}
