"""The tensors and labels in a file of ``torch.save``. Nothing in it is executed."""

import pickle
import re
import zipfile
from collections.abc import Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fvsvm._errors import FvsvmError
from fvsvm.data._unpacking import require_unpackable
from fvsvm.data._values import Stored, as_stored

_MOST_MEMBERS = 10_000
_FORM = 'save a dictionary such as {"features": tensor, "labels": labels}'


def read_torch(path: Path) -> dict[str, Stored]:
    """By their keys, as in ``train/x``. A lone tensor's name is empty."""
    members = list(islice(_members(_load(path), "", path), _MOST_MEMBERS + 1))
    if len(members) > _MOST_MEMBERS:
        raise FvsvmError(f"{path} holds over {_MOST_MEMBERS:,} separate items: {_FORM}.")
    return {name: stored for name, stored in members if stored is not None}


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
