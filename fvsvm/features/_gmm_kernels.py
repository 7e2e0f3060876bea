"""PCA and GMM statistics for the CPU, held to ``Pca.forward`` and ``Gmm.dense_statistics``."""

import math
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import intrinsic

from fvsvm._compute import HAS_AVX512, helper, kernel

# A Gaussian whose density is this far under the threshold is left out of the normaliser too.
_NEGLIGIBLE = 1e-2
_ROWS = 6  # of a tile of sums, which then takes 3/4 of the registers
_CHUNK = 8 * _ROWS  # descriptors whose log-densities stay in the nearest caches
_LANES = _LINE = 64
_FUSED = ("contract",)
_UNROLL = 4
_HALVINGS = 7  # exp(z) is the 128th power of a series in z / 128
_SERIES = tuple(1 / math.factorial(n) for n in range(8, -1, -1))
_u = np.uint64


class Panels(NamedTuple):
    """The map x ↦ x M + b, with its columns in panels that fill the CPU's vector registers."""

    matrix: np.ndarray  # (panels, D, width)
    bias: np.ndarray  # (panels, width)
    lines: tuple[int, ...]  # an item for each 64 bytes of a row: the compiler knows their number

    @classmethod
    def of(cls, matrix: np.ndarray, bias: np.ndarray) -> "Panels":
        """Columns are added up to a multiple of 64, with values too low to matter."""
        lines = (0,) * (4 if HAS_AVX512 else 1)
        spare, width = -len(bias) % _LANES, len(lines) * _LINE // bias.itemsize
        panels = np.pad(matrix, [(0, 0), (0, spare)]).reshape(len(matrix), -1, width)
        bias = np.pad(bias, (0, spare), constant_values=np.finfo(bias.dtype).min / 2)
        # NumPy aligns to 16 bytes, and a load that straddles two cache lines costs double.
        room = np.empty(panels.nbytes + _LINE, np.uint8)
        aligned = room[-room.ctypes.data % _LINE :][: panels.nbytes].view(bias.dtype)
        aligned[:] = panels.swapaxes(0, 1).ravel()
        return cls(aligned.reshape(-1, len(matrix), width), bias.reshape(-1, width), lines)


def _repeated(builder: Any, value: Any, count: int) -> Any:
    lanes, index = ir.VectorType(value.type, count), ir.IntType(32)
    single = builder.insert_element(lanes(None), value, index(0))
    return builder.shuffle_vector(single, single, ir.VectorType(index, count)(None))


@intrinsic
def _multiply_tile(_: Any, x: Any, panel: Any, bias: Any, out: Any, column: Any, lines: Any) -> Any:
    """``out[:6, column:][:, :width] = x[:6] @ panel + bias``, summed in registers.

    BLAS repacks both sides in each call, which costs a third of a product as thin as these.
    """

    def emit(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        left, right, start, result = (
            context.make_array(kind)(context, builder, value)
            for kind, value in zip(signature.args[:4], given, strict=False)
        )
        width = 8 * len(lines) * _LINE // x.dtype.bitwidth
        lanes = ir.VectorType(context.get_value_type(x.dtype), width)
        depth, stride = (builder.extract_value(each.shape, 1) for each in (left, result))

        def at(array: Any, row: Any, length: Any, offset: Any) -> Any:
            return builder.gep(array.data, [builder.add(builder.mul(row, length), offset)])

        def whole(pointer: Any) -> Any:
            return builder.bitcast(pointer, lanes.as_pointer())

        first, number = builder.load(whole(start.data), align=1), depth.type
        sums = [cgutils.alloca_once_value(builder, first) for _ in range(_ROWS)]
        with cgutils.for_range(builder, depth) as loop:
            factors = builder.load(whole(at(right, loop.index, number(width), number(0))), align=1)
            for row, total in enumerate(sums):
                value = builder.load(at(left, number(row), depth, loop.index))
                product = builder.fmul(_repeated(builder, value, width), factors, flags=_FUSED)
                builder.store(builder.fadd(builder.load(total), product, flags=_FUSED), total)
        for row, total in enumerate(sums):
            place = whole(at(result, number(row), stride, given[4]))
            builder.store(builder.load(total), place, align=1)

    is_sound = all(each.layout == "C" and each.dtype == x.dtype for each in (x, panel, bias, out))
    return (types.void(x, panel, bias, out, types.intp, lines), emit) if is_sound else None


@intrinsic
def _larger(_: Any, left: Any, right: Any) -> Any:
    """LLVM's ``maxnum``. A loop over it is vectorised, and one over Python's ``max`` is not."""

    def emit(context: Any, builder: Any, signature: Any, pair: Any) -> Any:
        real = pair[0].type
        shape = ir.FunctionType(real, [real, real])
        function = builder.module.declare_intrinsic("llvm.maxnum", [real], shape)
        return builder.call(function, pair, fastmath=("fast",))

    return left(left, left), emit


@intrinsic
def _at_least(_: Any, values: Any, cut: Any) -> Any:
    """Compare the first 64 ``values`` with ``cut`` at once, for a bit each."""

    def emit(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        cuts = _repeated(builder, given[1], _LANES)
        start = context.make_array(values)(context, builder, given[0]).data
        loaded = builder.load(builder.bitcast(start, cuts.type.as_pointer()), align=1)
        return builder.bitcast(builder.fcmp_ordered(">=", loaded, cuts), ir.IntType(_LANES))

    return types.uint64(values, values.dtype), emit


@helper
def _multiply(x: np.ndarray, count: int, panels: Panels, columns: int, out: np.ndarray) -> None:
    """Map ``count`` rows of ``x`` to ``columns``. It and ``out`` have room for whole tiles."""
    for p in range(-(-columns // panels.bias.shape[1])):
        for row in range(0, count, _ROWS):
            column = p * panels.bias.shape[1]
            _multiply_tile(
                x[row:], panels.matrix[p], panels.bias[p], out[row:], column, panels.lines
            )


@kernel()
def project(x: np.ndarray, panels: Panels, out: np.ndarray) -> None:
    """Fill ``out`` (T, E) with the map of ``x`` (T, D)."""
    last = np.zeros((_CHUNK, x.shape[1]), x.dtype)
    mapped = np.empty((_CHUNK, panels.bias.size), x.dtype)
    for start in range(0, len(x), _CHUNK):
        chunk, count = x[start:], min(len(x) - start, _CHUNK)
        if count < _CHUNK:
            last[:count] = chunk
            chunk = last
        _multiply(chunk, count, panels, out.shape[1], mapped)
        for t in range(count):
            row, values = out[start + t], mapped[t]
            for e in range(len(row)):
                row[e] = values[e]


@helper
def _expand(x: np.ndarray, powers: np.ndarray) -> None:
    dimension = x.shape[1]
    for t in range(len(x)):
        row, first, second = x[t], powers[t, :dimension], powers[t, dimension:]
        for d in range(dimension):
            first[d] = row[d]
            second[d] = row[d] * row[d]


@helper
def _list_likely(
    joint: np.ndarray, tiles: np.ndarray, reach: float, best: np.ndarray, pairs: np.ndarray
) -> int:
    """List the (descriptor, Gaussian) pairs whose log-density is within ``reach`` of the best."""
    count = _u(0)
    for t in range(len(tiles)):
        if tiles[t] < 0:
            continue
        row, highest = joint[t], joint[t, 0]
        for k in range(len(row)):
            highest = _larger(highest, row[k])
        best[t], cut = highest, joint.dtype.type(highest - reach)
        for start in range(0, len(row), _LANES):
            mask = _at_least(row[start:], cut)
            while True:  # in fixed steps, since a branch for each bit would be mispredicted
                for _ in range(_UNROLL):
                    pairs[0, count], pairs[1, count] = t, _u(start) + trailing_zeros(mask)
                    count += _u(mask != 0)
                    mask &= mask - _u(1)
                if not mask:
                    break
    return int(count)


@helper
def _exponentiate(values: np.ndarray) -> None:
    """From -90 to 0. Unlike a call to ``exp``, this is vectorised."""
    for j in range(len(values)):
        z, power = values[j] / 2**_HALVINGS, 0.0
        for coefficient in _SERIES:
            power = power * z + coefficient
        for _ in range(_HALVINGS):
            power *= power
        values[j] = power


@helper
def _add_posteriors(
    pairs: np.ndarray,
    posteriors: np.ndarray,
    powers: np.ndarray,
    tiles: np.ndarray,
    counts: np.ndarray,
    moments: np.ndarray,
) -> None:
    for j in range(len(posteriors)):
        t, k, posterior = pairs[0, j], pairs[1, j], moments.dtype.type(posteriors[j])
        counts[tiles[t], k] += posterior
        moment, power = moments[tiles[t], k], powers[t]
        for d in range(len(power)):
            moment[d] += posterior * power[d]


@kernel()
def accumulate(
    x: np.ndarray,
    tiles: np.ndarray,
    panels: Panels,
    threshold: float,
    counts: np.ndarray,
    moments: np.ndarray,
) -> float:
    """Add descriptors (T, D) to ``counts`` and ``moments``, and return their log-likelihood.

    ``panels`` maps (x, x²) to log(w N(x)). Only the few Gaussians near the best one are
    exponentiated and accumulated, in flat loops over a chunk's pairs.
    """
    powers = np.zeros((_CHUNK, moments.shape[2]), x.dtype)
    joint = np.full((_CHUNK, panels.bias.size), np.finfo(x.dtype).min / 2, x.dtype)
    pairs = np.empty((2, joint.size + _UNROLL), np.uint32)
    values, best, totals = np.empty(joint.size), np.empty(_CHUNK), np.empty(_CHUNK)
    reach, log_likelihood = -np.log(max(threshold * _NEGLIGIBLE, 1e-37)), 0.0
    for start in range(0, len(x), _CHUNK):
        places = tiles[start : start + _CHUNK]
        _expand(x[start : start + _CHUNK], powers)
        _multiply(powers, len(places), panels, counts.shape[1], joint)
        count, kept = _list_likely(joint, places, reach, best, pairs), _u(0)
        for j in range(count):
            values[j] = joint[pairs[0, j], pairs[1, j]] - best[pairs[0, j]]
        _exponentiate(values[:count])
        totals[:] = 0
        for j in range(count):
            totals[pairs[0, j]] += values[j]
        for j in range(count):
            t, k, posterior = pairs[0, j], pairs[1, j], values[j] / totals[pairs[0, j]]
            pairs[0, kept], pairs[1, kept], values[kept] = t, k, posterior
            kept += _u(posterior >= threshold) & _u(k < counts.shape[1])  # even after an overflow
        _add_posteriors(pairs, values[:kept], powers, places, counts, moments)
        for t in range(len(places)):
            if places[t] >= 0:
                log_likelihood += best[t] + np.log(totals[t])
    return log_likelihood
