"""From a caller's tensors, tables and lists to NumPy's arrays."""

from contextlib import suppress
from typing import Any, TypeAlias

import numpy as np
import torch

Stored: TypeAlias = np.ndarray | list[np.ndarray]  # a file's array, or its list of matrices


def as_stored(x: Any) -> np.ndarray:
    """In its own precision, bfloat16 included. An array, or a CPU's tensor, is not copied."""
    if not isinstance(x, torch.Tensor):
        return np.asarray(x)
    if x.dtype == torch.bfloat16:
        from ml_dtypes import bfloat16  # which is slow to import

        return x.detach().view(torch.int16).numpy(force=True).view(bfloat16)
    is_8_bit = x.is_floating_point() and x.element_size() == 1  # which NumPy lacks
    return (x.float() if is_8_bit else x).numpy(force=True)


def as_array(x: Any) -> np.ndarray:
    """In one of NumPy's own types. For what is small, such as labels or one image."""
    array = as_stored(x)
    return array.astype(np.float32) if is_bfloat16(array) else array


def is_bfloat16(array: np.ndarray) -> bool:
    return array.dtype.type.__name__ == "bfloat16"


def is_numeric(array: np.ndarray) -> bool:
    return array.dtype.kind in "biuf" or is_bfloat16(array)


def widened(block: np.ndarray) -> np.ndarray:
    """In float32 at least."""
    return np.asarray(block, np.result_type(block.dtype, np.float32))


def as_numbers(array: np.ndarray) -> np.ndarray:
    """Objects as floats, with NaN for the missing. pandas' nullable columns come as objects.

    Any other array is returned as it is, and so is one that holds more than numbers.
    """
    if array.dtype != object or any(isinstance(each, str | bytes) for each in array.flat):
        return array
    with suppress(TypeError, ValueError):
        values = (np.nan if _is_null(each) else each for each in array.flat)
        return np.fromiter(values, float, array.size).reshape(array.shape)
    return array


def is_missing(value: Any) -> bool:
    """Whether a label or a group is None, NaN, NaT, pandas' NA or infinite."""
    return _is_null(value) or value in (np.inf, -np.inf)


def _is_null(value: Any) -> bool:
    try:
        return bool(value is None or value != value)
    except TypeError:  # pandas' NA is neither true nor false
        return True
