"""The checks on a matrix of vectors or descriptors."""

import numpy as np

from fvsvm._errors import FvsvmError
from fvsvm._limits import MAX_DIMENSION, MAX_SAMPLES, require_within
from fvsvm._machine import unmap
from fvsvm.data._values import is_numeric, widened

_BLOCK_VALUES = 1 << 20
_SAMPLED_ROWS, _LOST = 64, 1e-3  # the second is a share of the variance
_LARGEST = 1e18  # beyond this, a square leaves float32's range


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
