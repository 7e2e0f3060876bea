"""Compiled matrix products, for the shapes on which a library's are slow: sparse or small."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from fvsvm.runtime.compute import HAS_AVX512, helper, kernel

_TILE = 1024  # columns of a block that stay in cache while all its steps are added
_ROWS = 6  # of a tile of sums. Each takes two vector registers, of which AVX2 has sixteen
_DEPTH = 128  # terms of those sums at a time, so that their factors stay in the nearest cache


def lanes_of(dtype: np.dtype) -> tuple[int, ...]:
    """Return a tuple as long as a tile is wide, since the compiler knows a tuple's length."""
    return (0,) * ((128 if HAS_AVX512 else 64) // dtype.itemsize)


@intrinsic
def _add_tile(_: Any, out: Any, a: Any, b: Any, row: Any, lanes: Any) -> Any:
    """Compute ``out[row:row + 6] += a[row:row + 6] @ b``, for ``len(lanes)`` columns.

    Rows past the end repeat the last one. The rows of ``out`` and ``b`` must be contiguous.
    """

    def emit(context: Any, builder: Any, signature: Any, given: Any) -> None:
        total, left, right = (
            context.make_array(signature.args[n])(context, builder, given[n]) for n in range(3)
        )
        scalar, index = context.get_data_type(a.dtype), ir.IntType(64)
        vector, first = ir.VectorType(scalar, len(lanes)), ir.IntType(32)(0)
        count, depth = cgutils.unpack_tuple(builder, left.shape)

        def place(array: Any, kind: Any, *indices: Any) -> Any:
            address = builder.bitcast(array.data, ir.IntType(8).as_pointer())
            for at, stride in zip(
                indices, cgutils.unpack_tuple(builder, array.strides), strict=False
            ):
                address = builder.gep(address, [builder.mul(at, stride)])
            return builder.bitcast(address, kind.as_pointer())

        last = builder.sub(count, index(1))
        rows = [builder.add(given[3], index(n)) for n in range(_ROWS)]
        rows = [builder.select(builder.icmp_signed("<", r, last), r, last) for r in rows]
        sums = [cgutils.alloca_once(builder, vector) for _ in rows]
        for each, r in zip(sums, rows, strict=True):
            builder.store(builder.load(place(total, vector, r), align=4), each)
        with cgutils.for_range(builder, depth) as loop:
            values = builder.load(place(right, vector, loop.index), align=4)
            for each, r in zip(sums, rows, strict=True):
                factor = builder.load(place(left, scalar, r, loop.index))
                single = builder.insert_element(vector(None), factor, first)
                broadcast = builder.shuffle_vector(
                    single, single, ir.VectorType(first.type, len(lanes))(None)
                )
                term = builder.fmul(broadcast, values, flags=["contract"])
                builder.store(builder.fadd(builder.load(each), term, flags=["contract"]), each)
        for each, r in zip(sums, rows, strict=True):
            builder.store(builder.load(each), place(total, vector, r), align=4)

    is_supported = out.dtype == a.dtype == b.dtype and out.ndim == a.ndim == b.ndim == 2
    return (types.void(out, a, b, row, lanes), emit) if is_supported else None


@kernel()
def score_block(
    weights: np.ndarray, x: np.ndarray, lanes: tuple[int, ...], table: np.ndarray, gram: np.ndarray
) -> None:
    """Fill ``table`` with W Xᵀ and ``gram`` with X Xᵀ. Their columns come in whole tiles."""
    width = len(lanes)
    transposed = np.empty((_DEPTH, width), x.dtype)
    table.fill(0)
    gram.fill(0)
    for first in range(0, len(x), width):
        own, columns = x[first : first + width], slice(first, first + width)
        if len(own) < width:
            transposed.fill(0)
        for start in range(0, x.shape[1], _DEPTH):
            span = slice(start, start + _DEPTH)
            for i in range(len(own)):
                values = own[i, span]
                for d in range(len(values)):
                    transposed[d, i] = values[d]
            for row in range(0, len(weights), _ROWS):
                _add_tile(table[:, columns], weights[:, span], transposed, row, lanes)
            for row in range(0, len(x), _ROWS):
                _add_tile(gram[:, columns], x[:, span], transposed, row, lanes)


@kernel()
def add_block(
    weights: np.ndarray, steps: np.ndarray, x: np.ndarray, lanes: tuple[int, ...]
) -> None:
    """Compute ``weights += steps[:, : len(x)] @ x``."""
    width, steps_taken = len(lanes), steps[:, : len(x)]
    panel, whole = np.empty((len(x), width), x.dtype), x.shape[1] // width * width
    for start in range(0, whole, width):
        for i in range(len(x)):
            values = x[i, start : start + width]
            for d in range(width):
                panel[i, d] = values[d]
        for row in range(0, len(weights), _ROWS):
            _add_tile(weights[:, start : start + width], steps_taken, panel, row, lanes)
    if whole < x.shape[1]:  # the last columns, in a tile of their own
        rest = np.zeros((len(weights), width), x.dtype)
        panel.fill(0)
        for i in range(len(x)):
            _add_scaled(panel[i, : x.shape[1] - whole], 1, x[i, whole:])
        for row in range(0, len(weights), _ROWS):
            _add_tile(rest, steps_taken, panel, row, lanes)
        for row in range(len(weights)):
            _add_scaled(weights[row, whole:], 1, rest[row])


@helper
def _add_scaled(total: np.ndarray, weight: float, values: np.ndarray) -> None:
    for d in range(len(total)):
        total[d] += weight * values[d]


@kernel()
def add_sparse_product(
    table: np.ndarray, steps: np.ndarray, source: np.ndarray, source_rows: np.ndarray
) -> None:
    """Compute ``table += steps @ source[source_rows]``, skipping the steps that are zero."""
    rows, samples = np.empty(steps.size, np.int64), np.empty(steps.size, np.int64)
    count = 0
    for row in range(len(steps)):
        for i in range(steps.shape[1]):
            if steps[row, i] != 0:
                rows[count], samples[count] = row, i
                count += 1
    # Tiles pay off when a source row is used again; otherwise whole rows stream better.
    tile = _TILE if count > 2 * steps.shape[1] else table.shape[1]
    for start in range(0, table.shape[1], tile):
        for k in range(count):
            row, i = rows[k], samples[k]
            values = source[source_rows[i], start : start + tile]
            _add_scaled(table[row, start : start + tile], steps[row, i], values)


@helper
def _add_dots(x: np.ndarray, i: int, j: int, span: slice, out: np.ndarray) -> None:
    """Add the dot products of rows i..i+2 with rows j..j+2. All nine sums stay in registers."""
    a0, a1, a2 = x[i, span], x[i + 1, span], x[i + 2, span]
    b0, b1, b2 = x[j, span], x[j + 1, span], x[j + 2, span]
    s00 = s01 = s02 = s10 = s11 = s12 = s20 = s21 = s22 = x.dtype.type(0)
    for d in range(len(a0)):
        s00, s01, s02 = s00 + a0[d] * b0[d], s01 + a0[d] * b1[d], s02 + a0[d] * b2[d]
        s10, s11, s12 = s10 + a1[d] * b0[d], s11 + a1[d] * b1[d], s12 + a1[d] * b2[d]
        s20, s21, s22 = s20 + a2[d] * b0[d], s21 + a2[d] * b1[d], s22 + a2[d] * b2[d]
    for n, total in enumerate((s00, s01, s02, s10, s11, s12, s20, s21, s22)):
        out[i + n // 3, j + n % 3] += total


@kernel(_nrt=False)
def add_gram(x: np.ndarray, out: np.ndarray) -> None:
    """Compute ``out += x @ x.T`` at half the work, for a symmetric ``out`` of 3k rows."""
    for start in range(0, x.shape[1], _TILE):
        for i in range(0, len(x), 3):
            for j in range(i, len(x), 3):
                _add_dots(x, i, j, slice(start, start + _TILE), out)
    for i in range(len(x)):
        for j in range(i):
            out[i, j] = out[j, i]
