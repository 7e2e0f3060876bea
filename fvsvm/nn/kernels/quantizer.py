"""The search for a product quantizer's codes as a CPU kernel. ``nearest`` is the definition."""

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


@kernel()
def find_codes(
    vectors: np.ndarray,
    centroids: np.ndarray,
    axes: tuple[int, ...],
    first: int,
    stop: int,
    codes: np.ndarray,
) -> None:
    """Fill ``codes[:, first:stop]`` with the nearest ``centroids`` (M, 256, G) to (B, M, G).

    ``axes`` has G items: a tuple's length is known to the compiler, which unrolls the sums.
    """
    group = len(axes)
    table = np.empty((group + 1, 256), np.float32)  # −2c, and ‖c‖² in the last row
    for part in range(first, stop):
        values = centroids[part].reshape(-1)
        for j in range(256):
            square = np.float32(0)
            for axis in range(group):
                value = values[j * group + axis]
                table[axis, j], square = np.float32(-2) * value, square + value * value
            table[group, j] = square
        for row in range(len(vectors)):
            x, own = vectors[row, part], np.float32(0)
            for axis in range(group):
                own += x[axis] * x[axis]
            codes[row, part] = _least_key(x, own, table, axes) & 255
