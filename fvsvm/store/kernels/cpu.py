"""The decoding of product codes and the copying of rows, as CPU kernels.

``codecs/pq.py`` has the definitions. A vector has M sub-vectors of G dimensions each.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from fvsvm.runtime.compute import kernel

_TABLES = 32  # of centroids, which stay in cache while every row is decoded with them
_u = np.uint64  # an unsigned index needs no test for a count from the end


@intrinsic
def _subtract_run(
    _: Any, values: Any, source: Any, centre: Any, out: Any, column: Any, axes: Any
) -> Any:
    """Compute ``out[column:] = values[source:] - centre[column:]`` for ``len(axes)`` values.

    Left to itself, LLVM takes them one by one, since the arrays might overlap.
    """

    def emit(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        lanes = ir.VectorType(ir.FloatType(), len(axes)).as_pointer()

        def run(array: int, start: int) -> Any:
            data = context.make_array(signature.args[array])(context, builder, given[array]).data
            return builder.bitcast(builder.gep(data, [given[start]]), lanes)

        pair = builder.load(run(0, 1), align=4), builder.load(run(2, 4), align=4)
        builder.store(builder.fsub(*pair), run(3, 4), align=4)

    is_valid = all(a.layout == "C" and a.dtype == types.float32 for a in (values, centre, out))
    return (types.void(values, source, centre, out, column, axes), emit) if is_valid else None


@intrinsic
def _float_of(_: Any, bits: Any) -> Any:
    """Return the float32 that has these 32 bits."""

    def emit(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        return builder.bitcast(given[0], ir.FloatType())

    return types.float32(types.uint32), emit


@kernel(_nrt=False)
def decode_rows(
    codes: np.ndarray,
    centroids: np.ndarray,
    axes: tuple[int, ...],
    centre: np.ndarray,
    parts: np.ndarray,
    out: np.ndarray,
    places: np.ndarray,
) -> None:
    """Compute ``out[places] = decoded - centre``, in the columns of some consecutive ``parts``.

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
def copy_codes(
    source: np.ndarray, rows: np.ndarray, first: int, out: np.ndarray, places: np.ndarray
) -> None:
    """Copy ``source[rows, first:]`` to ``out[places]``, which NumPy would do in two copies."""
    for n in range(len(rows)):
        values, codes = source[rows[n], first:], out[places[n]]
        for d in range(len(codes)):
            codes[d] = values[d]


@kernel(_nrt=False)
def copy_rows(
    source: np.ndarray,
    rows: np.ndarray,
    first: int,
    centre: np.ndarray,
    out: np.ndarray,
    places: np.ndarray,
) -> None:
    """Compute ``out[places] = source[rows, first:] - centre``, for the columns that ``out`` has."""
    for n in range(len(rows)):
        values, vector = source[rows[n], first:], out[places[n]]
        for d in range(len(vector)):
            vector[d] = values[d] - centre[d]


@kernel(_nrt=False)
def copy_bfloat16_rows(
    source: np.ndarray,
    rows: np.ndarray,
    first: int,
    centre: np.ndarray,
    out: np.ndarray,
    places: np.ndarray,
) -> None:
    """Do ``copy_rows`` from the bits of bfloat16, which are the upper half of a float32."""
    for n in range(len(rows)):
        values, vector = source[rows[n], first:], out[places[n]]
        for d in range(len(vector)):
            vector[d] = _float_of(np.uint32(values[d]) << 16) - centre[d]


@kernel(_nrt=False, fastmath=False)
def copy_float16_rows(
    source: np.ndarray,
    rows: np.ndarray,
    first: int,
    centre: np.ndarray,
    out: np.ndarray,
    places: np.ndarray,
) -> None:
    """Do ``copy_rows`` from the bits of finite float16, a type that Numba lacks."""
    for n in range(len(rows)):
        values, vector = source[rows[n], first:], out[places[n]]
        for d in range(len(vector)):
            bits = np.uint32(values[d] & 0x7FFF)
            normal = _float_of((bits << 13) + ((127 - 15) << 23))  # with float32's exponent bias
            subnormal = np.float32(np.int32(bits)) * np.float32(2**-24)
            size = subnormal if bits < 0x400 else normal
            vector[d] = (-size if values[d] & 0x8000 else size) - centre[d]
