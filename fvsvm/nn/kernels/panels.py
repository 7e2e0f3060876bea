"""Thin matrix products as CPU kernels, for ``PCA.forward`` and a GMM's log-densities."""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from fvsvm.nn.kernels.shortlist import ROWS, RUN
from fvsvm.runtime import simd
from fvsvm.runtime.compute import HAS_AVX512

_SMALL_MATRIX = 1 << 17  # bytes that stay in cache while all panels take one tile of rows
_MANY_ROWS = 8 * ROWS  # that share each panel of a larger matrix
_FUSED = ("contract",)


class Panels(NamedTuple):
    """The map x ↦ x M + b, with its columns in panels that fill the CPU's vector registers."""

    matrix: np.ndarray  # (panels, D, width)
    bias: np.ndarray  # (panels, width)
    lines: tuple[int, ...]  # an item for each 64 bytes of a row: the compiler knows their number

    @classmethod
    def of(cls, matrix: np.ndarray, bias: np.ndarray, padding: float) -> "Panels":
        """Lay out M and b in whole panels and runs. The spare columns give ``padding``."""
        lines = (0,) * (4 if HAS_AVX512 else 1)
        width = len(lines) * simd.LINE // bias.itemsize
        spare = -len(bias) % max(width, RUN)
        panels = np.pad(matrix, [(0, 0), (0, spare)]).reshape(len(matrix), -1, width)
        bias = np.pad(bias, (0, spare), constant_values=padding)
        return cls(simd.aligned(panels.swapaxes(0, 1)), bias.reshape(-1, width), lines)


@intrinsic
def _multiply_tile(_: Any, x: Any, panel: Any, bias: Any, out: Any, column: Any, lines: Any) -> Any:
    """Compute ``out[:6, column:][:, :width] = x[:6] @ panel + bias``, summed in registers.

    BLAS repacks both sides in each call, which costs a third of a product as thin as these.
    """

    def emit(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        left, right, start, result = (
            context.make_array(kind)(context, builder, value)
            for kind, value in zip(signature.args[:4], given, strict=False)
        )
        width = 8 * len(lines) * simd.LINE // x.dtype.bitwidth
        lanes = ir.VectorType(context.get_value_type(x.dtype), width)
        depth, stride = (builder.extract_value(each.shape, 1) for each in (left, result))

        def at(array: Any, row: Any, length: Any, offset: Any) -> Any:
            return builder.gep(array.data, [builder.add(builder.mul(row, length), offset)])

        def whole(pointer: Any) -> Any:
            return builder.bitcast(pointer, lanes.as_pointer())

        first, number = builder.load(whole(start.data), align=1), depth.type
        sums = [cgutils.alloca_once_value(builder, first) for _ in range(ROWS)]
        with cgutils.for_range(builder, depth) as loop:
            factors = builder.load(whole(at(right, loop.index, number(width), number(0))), align=1)
            for row, total in enumerate(sums):
                value = builder.load(at(left, number(row), depth, loop.index))
                product = builder.fmul(simd.repeated(builder, value, width), factors, flags=_FUSED)
                builder.store(builder.fadd(builder.load(total), product, flags=_FUSED), total)
        for row, total in enumerate(sums):
            place = whole(at(result, number(row), stride, given[4]))
            builder.store(builder.load(total), place, align=1)

    is_valid = all(each.layout == "C" and each.dtype == x.dtype for each in (x, panel, bias, out))
    return (types.void(x, panel, bias, out, types.intp, lines), emit) if is_valid else None


@simd.helper
def multiply(x: np.ndarray, panels: Panels, out: np.ndarray) -> None:
    """Fill the first rows of ``out`` with x M + b. The rows of ``x`` are a multiple of ``ROWS``."""
    for p in range(len(panels.bias)):
        for row in range(0, len(x), ROWS):
            column = p * panels.bias.shape[1]
            _multiply_tile(
                x[row:], panels.matrix[p], panels.bias[p], out[row:], column, panels.lines
            )


@simd.helper
def _copy_rows(source: np.ndarray, width: int, out: np.ndarray) -> None:
    """Fill the first ``width`` columns of ``out`` from the top left of ``source``."""
    for t in range(len(out)):
        row, values = out[t], source[t]
        for e in range(0, width - 7, 8):
            simd.store(row, e, simd.load(values, e, 8))
        for e in range(width // 8 * 8, width):
            row[e] = values[e]


@simd.helper
def _scale_to_unit(x: np.ndarray) -> None:
    """Give each row of whole runs unit length, as torch's ``normalize`` does."""
    for t in range(len(x)):
        row, squares = x[t], simd.full(x.dtype.type(0), RUN)
        for d in range(0, len(row), RUN):
            squares += simd.load(row, d, RUN) * simd.load(row, d, RUN)
        factor = x.dtype.type(1 / max(np.sqrt(simd.total(squares)), 1e-12))
        for d in range(0, len(row), RUN):
            simd.store(row, d, simd.load(row, d, RUN) * factor)


@simd.kernel
def project(
    x: np.ndarray, panels: Panels, is_unit: bool, positions: np.ndarray, out: np.ndarray
) -> None:
    """Fill ``out`` with x M + b, at unit length if ``is_unit``, and then ``positions`` − 1/2.

    ``x`` (T, D) has any number of rows, and ``positions`` is (T, 2) or (T, 0).
    """
    kept = out.shape[1] - positions.shape[1]
    step = ROWS if panels.matrix.size * x.itemsize <= _SMALL_MATRIX else _MANY_ROWS
    last = simd.zeros(step, x.shape[1], x.dtype)
    mapped = simd.zeros(step, panels.bias.size, x.dtype)
    line = simd.LINE // x.itemsize
    part = ROWS * x.shape[1] // (len(panels.bias) * line) + 1
    for start in range(0, len(x), step):
        rows, count = x[start:], min(len(x) - start, step)
        if count < step:
            _copy_rows(rows, x.shape[1], last[:count])
            rows = last
        fetched = (start + step + 2 * ROWS) * x.shape[1]
        for p in range(len(panels.bias)):
            matrix, bias, column = panels.matrix[p], panels.bias[p], p * panels.bias.shape[1]
            for row in range(0, count, ROWS):
                for _ in range(part):  # a few lines at a time, which arrive during the product
                    simd.prefetch(x, fetched)
                    fetched += line
                _multiply_tile(rows[row:], matrix, bias, mapped[row:], column, panels.lines)
        for at in range(0, ROWS * out.shape[1], line):
            simd.prefetch(out, (start + step + ROWS) * out.shape[1] + at)
        if is_unit:
            _scale_to_unit(mapped)
        _copy_rows(mapped, kept, out[start : start + count])
        for t in range(start, start + count):
            for axis in range(positions.shape[1]):
                out[t, kept + axis] = positions[t, axis] - 0.5
