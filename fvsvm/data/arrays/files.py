"""Read the arrays of one file: NumPy's, safetensors, ``torch.save``'s or HDF5.

Nothing in a file is executed, and no other file is ever read on its say. Large arrays that a file
holds packed are unpacked to a temporary file, and mapped from there.
"""

import errno
import pickle
import re
import tempfile
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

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

_MOST_MEMBERS = 10_000
_FORM = 'save a dictionary such as {"features": tensor, "labels": labels}'

_NOT_DAMAGE = (errno.EACCES, errno.ENOENT, errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ENOSPC)
# Networks are saved in these too, so such a file may have nothing to do with the data beside it.
NETWORK_SUFFIXES = (".pt", ".pth", ".h5", ".hdf5")


class MissingLibraryError(FvsvmError):
    """The error for a missing package. It is no file's fault, so no file is skipped for it."""


def read_arrays(path: Path) -> dict[str, Stored]:
    """Return a file's arrays by name, mapped where possible. A lone array's name is empty."""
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


def require_unpackable(size: int, path: Path, cure: str = AS_NPY) -> None:
    """Refuse a file that would be read into memory, before any of it is."""
    limit = min(MAX_UNPACKED_BYTES, free_memory(torch.device("cpu")))
    require_within(size, limit, path, "bytes to read into memory", cure)


def unpack_to_disk(
    blocks: Iterable[Any], dtype: np.dtype, shape: tuple[int, ...], path: Path
) -> np.ndarray:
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


def read_hdf5(path: Path) -> dict[str, Stored]:
    """Return an HDF5 file's datasets of numbers or text, by their paths, as in ``train/x``."""
    h5py = _h5py(path)
    path.open("rb").close()  # h5py's own errors do not tell a missing file from a damaged one
    with h5py.File(path, "r", locking=False) as file:
        datasets = _datasets(h5py, file, path)
        offsets = {name: _offset(h5py, each) for name, each in datasets.items()}
        packed = [each for name, each in datasets.items() if offsets[name] is None]
        require_unpackable(sum(each.nbytes for each in packed), path)
        whole = np.memmap(path, np.uint8, "r") if len(packed) < len(datasets) else np.empty(0)
        arrays: dict[str, Stored] = {}
        for name, dataset in datasets.items():
            if (offset := offsets[name]) is None:
                arrays[name] = _unpacked(h5py, dataset, path)
            else:
                own = whole[offset : offset + dataset.nbytes]
                arrays[name] = own.view(dataset.dtype).reshape(dataset.shape)
        return arrays


def read_torch(path: Path) -> dict[str, Stored]:
    """Return the arrays in a file of ``torch.save``, by key. A lone tensor's name is empty."""
    members = list(islice(_members(_load(path), "", path), _MOST_MEMBERS + 1))
    if len(members) > _MOST_MEMBERS:
        raise FvsvmError(f"{path} holds over {_MOST_MEMBERS:,} separate items: {_FORM}.")
    return {name: stored for name, stored in members if stored is not None}


def _h5py(path: Path) -> Any:
    try:
        import h5py
    except ImportError as error:
        raise MissingLibraryError(
            f"{path} is an HDF5 file, which needs the h5py package: install fvsvm's hdf5 extra, "
            "or run `pip install h5py`."
        ) from error
    return h5py


def _datasets(h5py: Any, file: Any, path: Path) -> dict[str, Any]:
    links: dict[str, Any] = {}
    file.visititems_links(links.__setitem__)
    outside = [name for name, link in links.items() if isinstance(link, h5py.ExternalLink)]
    # A soft link is another name for something that is listed anyway.
    held = {name: file[name] for name, link in links.items() if isinstance(link, h5py.HardLink)}
    datasets = {name: each for name, each in held.items() if isinstance(each, h5py.Dataset)}
    outside += [name for name, each in datasets.items() if each.is_virtual or each.external]
    if outside:
        raise FvsvmError(
            f"{path}:{outside[0]} is an external link, or has external or virtual storage, which "
            "is never followed: copy the values into the file itself."
        )
    return {
        name: each
        for name, each in datasets.items()
        if each.shape and (each.dtype.kind in "biuf" or h5py.check_string_dtype(each.dtype))
    }


def _offset(h5py: Any, dataset: Any) -> int | None:
    """Where its numbers start, if they lie in the file as NumPy would have them."""
    if dataset.dtype.kind not in "iuf" or not dataset.id.get_storage_size():
        return None
    is_plain = dataset.id.get_type() == h5py.h5t.py_create(dataset.dtype)
    return dataset.id.get_offset() if is_plain else None


def _unpacked(h5py: Any, dataset: Any, path: Path) -> np.ndarray:
    layout = dataset.id.get_create_plist()
    for number, *_ in map(layout.get_filter, range(layout.get_nfilters())):
        if not h5py.h5z.filter_avail(number):
            raise FvsvmError(
                f"{path}:{dataset.name[1:]} is compressed by filter {number}, which h5py lacks: "
                "save it with gzip, lzf or no compression."
            )
    if h5py.check_string_dtype(dataset.dtype):
        return dataset.asstr("utf-8")[()].astype(str)
    if dataset.nbytes <= SMALL_BYTES:
        return dataset[()]
    chunk = dataset.chunks[0] if dataset.chunks else 1  # so that each is inflated only once
    step = max(BLOCK_BYTES * len(dataset) // dataset.nbytes // chunk, 1) * chunk
    blocks = (dataset[start : start + step] for start in range(0, len(dataset), step))
    return unpack_to_disk(blocks, dataset.dtype, dataset.shape, path)


def _load(path: Path) -> Any:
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
    try:
        return torch.load(path, "cpu", weights_only=True, mmap=is_mappable)
    except pickle.UnpicklingError as error:
        if "Unsupported operand" in str(error) and zipfile.is_zipfile(path):
            raise FvsvmError(
                f"{path} is damaged, or has a pickle protocol that cannot be loaded safely: "
                "save it again, without pickle_protocol."
            ) from error
        if not (named := re.search(r"GLOBAL (\S+)", str(error))):
            raise
        raise FvsvmError(
            f"{path} holds Python objects ({named[1]}), which are never unpickled: save only "
            "tensors, numbers and text, in lists or dictionaries. torch.from_numpy turns an array "
            "into a tensor, and its tolist method turns one of labels into a list."
        ) from error


def _members(value: Any, name: str, path: Path) -> Iterator[tuple[str, Stored | None]]:
    """Every item, with None for one that is no array, such as a setting."""
    is_sequence = isinstance(value, list | tuple)
    stored = _from_sequence(value, path) if is_sequence else None
    if isinstance(value, Tensor) and value.ndim:
        stored = _from_tensor(value, path)
    yield name, stored
    if stored is None and (is_sequence or isinstance(value, Mapping)):
        for key, member in _unbatched(_named(value) if is_sequence else value).items():
            yield from _members(member, f"{name}/{key}".lstrip("/"), path)


def _named(items: Any) -> Mapping[Any, Any]:
    """The members of a tuple that holds different things."""
    if items and all(_is_sample(each) for each in items):
        return {"x": [x for x, _ in items], "y": [y for _, y in items]}
    if len(items) > 2 and all(_is_batch(each) for each in items):
        return {"x": [x for x, _ in items], "y": torch.cat([y for _, y in items])}
    if len(items) == 2 and _holds_rows(items[0]) and _rank(items[1]) == 2:
        return {"x": items[0], "y": items[1]}  # which could otherwise not be told apart
    return dict(enumerate(items))


def _unbatched(members: Mapping[Any, Any]) -> Mapping[Any, Any]:
    """With labels joined, if they come in the same batches as the vectors beside them."""
    batched = [sizes for each in members.values() if (sizes := _lengths(each, 2))]
    return {
        key: torch.cat(list(each)) if _lengths(each, 1) in batched else each
        for key, each in members.items()
    }


def _lengths(value: Any, rank: int) -> list[int] | None:
    """Of the tensors in a list, if all have this rank."""
    is_list = isinstance(value, list | tuple) and all(_rank(each) == rank for each in value)
    return [len(each) for each in value] if is_list else None


def _from_sequence(items: Any, path: Path) -> Stored | None:
    """Labels, the rows of a matrix, or matrices of one width, which are bags or batches."""
    if not items:
        return None
    if all(isinstance(each, str) for each in items):
        return np.array(items)
    if all(_is_number(each) for each in items):
        return np.array([each.item() if isinstance(each, Tensor) else each for each in items])
    if not all(isinstance(each, Tensor) and each.dtype == items[0].dtype for each in items):
        return None
    if all(each.ndim == 1 and each.shape == items[0].shape for each in items):
        require_unpackable(len(items) * items[0].nbytes, path)
        return np.stack([_from_tensor(each, path) for each in items])
    if all(each.ndim == 2 for each in items):
        if len(widths := {each.shape[1] for each in items}) == 1:
            return [_from_tensor(each, path) for each in items]
        if len(items) > 2:
            raise FvsvmError(
                f"The matrices of a list in {path} differ in width ({min(widths):,} and "
                f"{max(widths):,}): make all in the same way, or {_FORM}."
            )
    return None


def _from_tensor(tensor: Tensor, path: Path) -> np.ndarray:
    if tensor.layout != torch.strided or tensor.is_quantized or tensor.is_nested:
        raise FvsvmError(f"{path} holds a sparse, nested or quantized tensor: save dense ones.")
    if tensor.nbytes > tensor.untyped_storage().nbytes():  # expanded: the file does not bound it
        require_unpackable(tensor.nbytes, path)
    return as_stored(tensor)


def _rank(value: Any) -> int | None:
    return value.ndim if isinstance(value, Tensor) else None


def _holds_rows(value: Any) -> bool:
    """Whether it is a matrix, or a list of vectors or of bags."""
    if isinstance(value, list | tuple):
        return bool(value and _rank(value[0]))
    return (_rank(value) or 0) >= 2


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) or _rank(value) == 0


def _is_batch(value: Any) -> bool:
    """Whether it is a matrix with a label for each row, as a data loader gives them."""
    is_pair = isinstance(value, list | tuple) and [_rank(each) for each in value[:3]] == [2, 1]
    return is_pair and len(value[0]) == len(value[1])


def _is_sample(value: Any) -> bool:
    """Whether it is a tensor with its label, as a torch dataset gives them."""
    if not (isinstance(value, list | tuple) and len(value) == 2 and _rank(value[0])):
        return False
    return isinstance(value[1], str) or _is_number(value[1])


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
    """Read an array of an npz file. A large one in half precision stays out of memory."""
    if member.file_size > SMALL_BYTES and member.filename.endswith(".npy"):
        with archive.zip.open(member) as file:
            if np.lib.format.read_magic(file) == (1, 0):
                shape, by_column, dtype = np.lib.format.read_array_header_1_0(file)
                if dtype == np.float16 and not by_column:
                    blocks = iter(partial(file.read, BLOCK_BYTES), b"")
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
