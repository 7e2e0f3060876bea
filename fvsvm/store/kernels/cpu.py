"""Product quantization and the copying of rows, as CPU kernels.

``codecs/pq.py`` has the definitions. A vector has M sub-vectors of G dimensions each.
"""

from functools import partial, reduce
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from fvsvm.runtime.compute import kernel

_DISTANCE_BITS = 0x7FFFFF00  # of a float32: all but its sign and the last 8 of its fraction
_LANES = 16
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
def _least_key(_: Any, x: Any, own: Any, columns: Any, axes: Any) -> Any:
    """Return the least of 256 distances ``own + columns[-1] + x @ columns[:-1]``, with its index.

    The index goes into the low bits, since positive floats sort as integers do. Left to itself,
    LLVM unrolls this loop until ``x`` no longer stays in registers.
    """

    def emit(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        whole, index = ir.IntType(32), ir.IntType(64)
        floats, keys = ir.VectorType(ir.FloatType(), _LANES), ir.VectorType(whole, _LANES)
        values, table = (
            context.make_array(signature.args[n])(context, builder, given[n]).data for n in (0, 2)
        )

        def repeated(value: Any) -> Any:
            single = builder.insert_element(
                ir.VectorType(value.type, _LANES)(None), value, whole(0)
            )
            return builder.shuffle_vector(single, single, keys(None))

        def column(axis: int, start: Any) -> Any:
            place = builder.gep(table, [builder.add(start, index(256 * axis))])
            return builder.load(builder.bitcast(place, floats.as_pointer()), align=4)

        factors = [
            repeated(builder.load(builder.gep(values, [index(n)]))) for n in range(len(axes))
        ]
        add = partial(builder.fadd, flags=["contract"])
        best = cgutils.alloca_once_value(builder, keys([0x7FFFFFFF] * _LANES))
        with cgutils.for_range_slice(builder, index(0), index(256), index(_LANES)) as (start, _):
            terms = [builder.fadd(repeated(given[1]), column(len(axes), start))]
            for axis, factor in enumerate(factors):
                terms.append(builder.fmul(factor, column(axis, start), flags=["contract"]))
            # Two short chains of sums keep the core busier than one long one.
            total = add(reduce(add, terms[::2]), reduce(add, terms[1::2]))
            numbers = builder.add(repeated(builder.trunc(start, whole)), keys(list(range(_LANES))))
            key = builder.and_(builder.bitcast(total, keys), keys([_DISTANCE_BITS] * _LANES))
            key, least = builder.or_(key, numbers), builder.load(best)
            builder.store(builder.select(builder.icmp_signed("<", key, least), key, least), best)
        shape, name = ir.FunctionType(whole, [keys]), f"llvm.vector.reduce.smin.v{_LANES}i32"
        least_of = cgutils.get_or_insert_function(builder.module, shape, name)
        return builder.call(least_of, [builder.load(best)])

    is_valid = all(a.layout == "C" and a.dtype == types.float32 for a in (x, columns))
    return (types.int32(x, types.float32, columns, axes), emit) if is_valid else None


@intrinsic
def _float_of(_: Any, bits: Any) -> Any:
    """Return the float32 that has these 32 bits."""

    def emit(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        return builder.bitcast(given[0], ir.FloatType())

    return types.float32(types.uint32), emit


@kernel(_nrt=False)
def nearest(
    vectors: np.ndarray, table: np.ndarray, axes: tuple[int, ...], codes: np.ndarray
) -> None:
    """Fill ``codes`` (B, M) with the nearest centroids to ``vectors`` (B, M, G).

    ``table`` (M, G + 1, 256) is that of ``ProductQuantizer``.

    ``axes`` has G items: a tuple's length is known to the compiler, which unrolls the sums.
    """
    for part in range(len(table)):
        for row in range(len(vectors)):
            x, own = vectors[row, part], np.float32(0)
            for axis in range(len(axes)):
                own += x[axis] * x[axis]
            codes[row, part] = _least_key(x, own, table[part], axes) & 255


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
