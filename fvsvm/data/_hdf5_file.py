"""The datasets of an HDF5 file. No other file is ever read on its say."""

from pathlib import Path
from typing import Any

import numpy as np

from fvsvm._errors import FvsvmError
from fvsvm.data import _unpacking
from fvsvm.data._unpacking import require_unpackable, unpack_to_disk
from fvsvm.data._values import Stored


class MissingLibraryError(FvsvmError):
    """It is no fault of a file, so no file is skipped for it."""


def read_hdf5(path: Path) -> dict[str, Stored]:
    """Those of numbers or text, by their paths, as in ``train/x``."""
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
    if dataset.nbytes <= _unpacking.SMALL_BYTES:
        return dataset[()]
    chunk = dataset.chunks[0] if dataset.chunks else 1  # so that each is inflated only once
    step = max(_unpacking.BLOCK_BYTES * len(dataset) // dataset.nbytes // chunk, 1) * chunk
    blocks = (dataset[start : start + step] for start in range(0, len(dataset), step))
    return unpack_to_disk(blocks, dataset.dtype, dataset.shape, path)
