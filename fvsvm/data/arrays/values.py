"""Convert a caller's tensors, tables and lists to NumPy, and check matrices of vectors."""

from contextlib import suppress
from typing import Any, TypeAlias

import numpy as np
import torch

from fvsvm.runtime.errors import FvsvmError
from fvsvm.runtime.limits import MAX_DIMENSION, MAX_SAMPLES, require_within
from fvsvm.runtime.machine import unmap

Stored: TypeAlias = np.ndarray | list[np.ndarray]  # a file's array, or its list of matrices

_BLOCK_VALUES = 1 << 20
_SAMPLED_ROWS, _LOST = 64, 1e-3  # the second is a share of the variance
_LARGEST = 1e18  # beyond this, a square leaves float32's range


def as_stored(x: Any) -> np.ndarray:
    """Convert to an array of the same precision, bfloat16 included, with no copy on the CPU."""
    if not isinstance(x, torch.Tensor):
        return np.asarray(x)
    if x.dtype == torch.bfloat16:
        from ml_dtypes import bfloat16  # which is slow to import

        return x.detach().view(torch.int16).numpy(force=True).view(bfloat16)
    is_8_bit = x.is_floating_point() and x.element_size() == 1  # which NumPy lacks
    return (x.float() if is_8_bit else x).numpy(force=True)


def as_array(x: Any) -> np.ndarray:
    """Convert to an array of one of NumPy's own types. For what is small, such as one image."""
    array = as_stored(x)
    return array.astype(np.float32) if is_bfloat16(array) else array


def is_bfloat16(array: np.ndarray) -> bool:
    return array.dtype.type.__name__ == "bfloat16"


def is_numeric(array: np.ndarray) -> bool:
    return array.dtype.kind in "biuf" or is_bfloat16(array)


def widened(block: np.ndarray) -> np.ndarray:
    """Return an array in float32, or as it is if its type is wider."""
    return np.asarray(block, np.result_type(block.dtype, np.float32))


def as_numbers(array: np.ndarray) -> np.ndarray:
    """Convert objects to floats, with NaN for the missing, as pandas' nullable columns need.

    Any other array is returned as it is, and so is one that holds more than numbers.
    """
    if array.dtype != object or any(isinstance(each, str | bytes) for each in array.flat):
        return array
    with suppress(TypeError, ValueError):
        values = (np.nan if _is_null(each) else each for each in array.flat)
        return np.fromiter(values, float, array.size).reshape(array.shape)
    return array


def is_missing(value: Any) -> bool:
    """Return True if a label or a group is None, NaN, NaT, pandas' NA or infinite."""
    return _is_null(value) or value in (np.inf, -np.inf)


def require_matrix(
    x: np.ndarray, name: str, dimension: int | None = None, row: str = "sample"
) -> None:
    """Refuse all but finite numbers (N, ``dimension``). ``row`` says what each row stands for."""
    if x.ndim != 2 or not is_numeric(x) or not x.shape[1]:
        raise FvsvmError(
            f"{name} is an array of {x.dtype} with shape {x.shape}: "
            f"give a matrix of numbers, with one row for each {row}."
        )
    require_within(x.shape[1], MAX_DIMENSION, name, "dimensions", f"check that a row is a {row}")
    require_within(len(x), MAX_SAMPLES, name, "rows", "use a part of them")
    if dimension not in (None, x.shape[1]):
        raise FvsvmError(
            f"{name} has {x.shape[1]:,} dimensions where {dimension:,} are expected: make all "
            f"{row}s in the same way{', or transpose it' * (len(x) == dimension)}."
        )
    require_finite(x, name)


def require_single_precision(x: np.ndarray, name: str) -> None:
    """Refuse vectors whose differences float32 would lose, in which they are summed and coded."""
    some = x[:: len(x) // _SAMPLED_ROWS + 1].astype(np.float64)
    errors, spread = np.square(some.astype(np.float32) - some).mean(0), (some - some[0]).var(0)
    if (errors := errors * (spread > 0)).sum() > _LOST * spread.sum():
        column = errors.argmax()
        raise FvsvmError(
            f"In {name}, column {column} lies near {some[0, column]:.3g} and varies by only "
            f"{spread[column] ** 0.5:.2g}, which single precision cannot hold: subtract each "
            "column's mean."
        )


def require_finite(x: np.ndarray, name: str) -> None:
    """Refuse NaN, infinity and values whose squares overflow, and name the first such row."""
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


def _is_null(value: Any) -> bool:
    try:
        return bool(value is None or value != value)
    except TypeError:  # pandas' NA is neither true nor false
        return True
