"""Coding and decoding, compiled for a CPU."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from fvsvm._compute import kernel

_DISTANCE_BITS = 0x7FFFFF00  # of a float32: all but its sign and the last 8 of its fraction
_TABLES = 32  # of centroids, which stay in cache while every row is decoded with them
_u = np.uint64  # an unsigned index needs no test for a count from the end


@intrinsic
def _subtract_run(
    _: Any, values: Any, source: Any, centre: Any, out: Any, column: Any, axes: Any
) -> Any:
    """``out[column:] = values[source:] - centre[column:]`` for ``len(axes)`` values at once.

    Left to itself, LLVM takes them one by one, since the arrays might overlap.
    """

    def emit(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        lanes = ir.VectorType(ir.FloatType(), len(axes)).as_pointer()

        def run(array: int, start: int) -> Any:
            data = context.make_array(signature.args[array])(context, builder, given[array]).data
            return builder.bitcast(builder.gep(data, [given[start]]), lanes)

        pair = builder.load(run(0, 1), align=4), builder.load(run(2, 4), align=4)
        builder.store(builder.fsub(*pair), run(3, 4), align=4)

    is_sound = all(a.layout == "C" and a.dtype == types.float32 for a in (values, centre, out))
    return (types.void(values, source, centre, out, column, axes), emit) if is_sound else None


@kernel()
def nearest(
    vectors: np.ndarray, table: np.ndarray, axes: tuple[int, ...], codes: np.ndarray
) -> None:
    """Fill ``codes`` (N, M) from ``vectors`` (N, M, G). ``table`` is (M, G + 1, 256).

    ``axes`` has G items: a tuple's length is known to the compiler, which unrolls the sums. A
    centroid's number goes into the low bits of its distance, since positive floats sort as
    integers do, and a minimum of integers is vectorised where an argmin is not.
    """
    group = len(axes)
    for part in range(len(table)):
        columns = table[part]
        for row in range(len(vectors)):
            x = vectors[row, part]
            own = np.float32(0)
            for axis in range(group):
                own += x[axis] * x[axis]
            best = np.int32(0x7FFFFFFF)
            for centroid in range(256):
                distance = own + columns[group, centroid]
                for axis in range(group):
                    distance += x[axis] * columns[axis, centroid]
                bits = np.float32(distance).view(np.int32)
                best = min(best, np.int32(bits & _DISTANCE_BITS | centroid))
            codes[row, part] = best & 255


@kernel(_nrt=False)
def look_up(
    codes: np.ndarray,
    centroids: np.ndarray,
    axes: tuple[int, ...],
    centre: np.ndarray,
    parts: np.ndarray,
    out: np.ndarray,
    places: np.ndarray,
) -> None:
    """``out[places] = decoded - centre``, in the columns of some consecutive ``parts``.

    ``codes`` is (N, M), ``centroids`` (M, 256, G), ``centre`` (M·G,) and ``out`` (B, M·G).
    """
    group = len(axes)
    for start in range(0, len(parts), _TABLES):
        some = parts[start : start + _TABLES]
        for row in range(len(codes)):
            vector, own = out[places[row]], codes[row]
            for part in some:
                source = (_u(part) * _u(256) + _u(own[_u(part)])) * _u(group)
                _subtract_run(centroids, source, centre, vector, _u(part) * _u(group), axes)


@kernel(_nrt=False)
def copy_rows(
    source: np.ndarray,
    rows: np.ndarray,
    first: int,
    centre: np.ndarray,
    out: np.ndarray,
    places: np.ndarray,
) -> None:
    """``out[places] = source[rows, first:] - centre``, for as many columns as ``out`` has."""
    for n in range(len(rows)):
        values, vector = source[rows[n], first:], out[places[n]]
        for d in range(len(vector)):
            vector[d] = values[d] - centre[d]
