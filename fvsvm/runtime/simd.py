"""SIMD vectors for Numba, which LLVM keeps in the registers of whatever CPU it has.

Numba vectorises only simple loops, and stores each one's result. With these, a kernel says which
values stay in registers. ``+``, ``-`` and ``*`` work on them, and a scalar on the right stands for
itself in every lane. Arrays must be contiguous, and an index counts values from the start.
"""

import operator
import pkgutil
import zlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from fvsvm.runtime import compute

# The files that kernels of other files call.
_SHARED = "runtime/simd.py", "nn/kernels/panels.py", "nn/kernels/shortlist.py"
_SOURCE = b"".join(pkgutil.get_data("fvsvm", name) or b"" for name in _SHARED)
_CHECKSUM = zlib.crc32(_SOURCE, compute.HAS_AVX512)
_INDEX = ir.IntType(32)
LINE = 64  # bytes. NumPy aligns to 16, and a load that straddles two cache lines costs double


def kernel(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """Compile a function that uses these vectors. NaN keeps its meaning, and sums their order.

    Numba's cache would miss a change to a shared file or to ``HAS_AVX512``, so their checksum is in
    the cached name.
    """
    function.__qualname__ += f"_{_CHECKSUM:08x}"
    return compute.kernel(fastmath={"contract"}, **options)(function)


def helper(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a part of a kernel, to be inlined in it. Python cannot call it."""
    return kernel(function, _nrt=False, forceinline=True, no_cpython_wrapper=True)


def aligned(values: np.ndarray) -> np.ndarray:
    """Return a contiguous copy that starts on a cache line."""
    room = np.empty(values.nbytes + LINE, np.uint8)
    copy = room[-room.ctypes.data % LINE :][: values.nbytes].view(values.dtype)
    copy[:] = values.ravel()
    return copy.reshape(values.shape)


@kernel
def zeros(rows: int, columns: int, dtype: Any) -> np.ndarray:
    """Return a matrix of zeros that starts on a cache line. A kernel can call this."""
    room = np.zeros(rows * columns + LINE, dtype)
    start = -np.int64(room.ctypes.data) % LINE // room.itemsize
    return room[start : start + rows * columns].reshape(rows, columns)


class Vector(types.Type):
    """Numba's type for ``count`` lanes of one ``dtype``."""

    def __init__(self, dtype: Any, count: int) -> None:
        self.dtype, self.count = dtype, count
        super().__init__(f"Vector({dtype}, {count})")


@register_model(Vector)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Vector) -> None:
        lane = manager.lookup(kind.dtype).get_value_type()
        super().__init__(manager, kind, ir.VectorType(lane, kind.count))


def repeated(builder: Any, value: Any, count: int) -> Any:
    """Emit the instructions that put a scalar in ``count`` lanes."""
    single = builder.insert_element(ir.VectorType(value.type, count)(None), value, _INDEX(0))
    return builder.shuffle_vector(single, single, ir.VectorType(_INDEX, count)(None))


def _lanes(builder: Any, vector: Any, picks: range) -> Any:
    return builder.shuffle_vector(vector, vector, ir.VectorType(_INDEX, len(picks))(list(picks)))


def _operands(context: Any, builder: Any, signature: Any, given: Any) -> list[Any]:
    """Return the operands as vectors of the first one's type."""
    first = signature.args[0]
    return [
        value
        if kind == first
        else repeated(builder, context.cast(builder, value, kind, first.dtype), first.count)
        for kind, value in zip(signature.args, given, strict=True)
    ]


def _address(context: Any, builder: Any, signature: Any, given: Any, kind: Any) -> Any:
    start = context.make_array(signature.args[0])(context, builder, given[0]).data
    pointer = context.get_value_type(kind).as_pointer()
    return builder.bitcast(builder.gep(start, [given[1]]), pointer)


@intrinsic(prefer_literal=True)
def load(_: Any, array: Any, at: Any, count: Any) -> Any:
    """Load ``count`` values from index ``at``. The ``count`` is a constant, or a tuple so long."""
    if array.layout != "C" or not isinstance(count, types.IntegerLiteral | types.UniTuple):
        return None
    vector = Vector(array.dtype, getattr(count, "literal_value", 0) or len(count))

    def emit(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        return builder.load(_address(context, builder, signature, given, vector), align=1)

    return vector(array, types.intp, count), emit


@intrinsic
def store(_: Any, array: Any, at: Any, vector: Any) -> Any:
    """Store a vector's values from index ``at``."""

    def emit(context: Any, builder: Any, signature: Any, given: Any) -> None:
        builder.store(given[2], _address(context, builder, signature, given, vector), align=1)

    is_valid = array.layout == "C" and array.dtype == vector.dtype
    return (types.void(array, types.intp, vector), emit) if is_valid else None


@intrinsic
def prefetch(_: Any, array: Any, at: Any) -> Any:
    """Prefetch the cache line of index ``at``, which may lie outside the array."""

    def emit(context: Any, builder: Any, signature: Any, given: Any) -> None:
        address = _address(context, builder, signature, given, types.int8)
        shape = ir.FunctionType(ir.VoidType(), [address.type, _INDEX, _INDEX, _INDEX])
        function = cgutils.get_or_insert_function(builder.module, shape, "llvm.prefetch.p0")
        builder.call(function, [address, _INDEX(0), _INDEX(2), _INDEX(1)])  # to read data, in L2

    return types.void(array, types.intp), emit


@intrinsic
def transpose_block(_: Any, source: Any, at: Any, out: Any, to: Any) -> Any:
    """Transpose the 8×8 values from index ``at`` of ``source`` to index ``to`` of ``out``."""

    def emit(context: Any, builder: Any, signature: Any, given: Any) -> None:
        def rows(first: int) -> Iterator[Any]:
            matrix = context.make_array(signature.args[first])(context, builder, given[first])
            place, pitch = given[first + 1], builder.extract_value(matrix.shape, 1)
            for _ in range(8):
                yield builder.bitcast(builder.gep(matrix.data, [place]), pointer)
                place = builder.add(place, pitch)

        pointer = context.get_value_type(Vector(source.dtype, 8)).as_pointer()
        block = [builder.load(row, align=1) for row in rows(0)]
        for step in (1, 2, 4):  # swap the corners off the diagonal of each 2×2, 4×4 and 8×8
            low = [8 + i - step if i & step else i for i in range(8)]
            picks = [ir.VectorType(_INDEX, 8)([i + more for i in low]) for more in (0, step)]
            block = [
                builder.shuffle_vector(block[i & ~step], block[i | step], picks[bool(i & step)])
                for i in range(8)
            ]
        for values, row in zip(block, rows(2), strict=True):
            builder.store(values, row, align=1)

    is_valid = source.layout == out.layout == "C" and source.dtype == out.dtype
    return (types.void(source, types.intp, out, types.intp), emit) if is_valid else None


@intrinsic(prefer_literal=True)
def full(_: Any, value: Any, count: Any) -> Any:
    """Return ``value`` in each of ``count`` lanes."""

    def emit(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        return repeated(builder, given[0], count.literal_value)

    is_valid = isinstance(count, types.IntegerLiteral)
    return (Vector(value, count.literal_value)(value, count), emit) if is_valid else None


def _define(operations: tuple[Any, ...], instruction: str) -> None:
    """Implement some Python operators on vectors by one LLVM instruction."""

    def typer(left: Any, right: Any) -> Any:
        fits = isinstance(left, Vector) and (right == left or isinstance(right, types.Number))
        return left if fits else None

    def emit(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        prefix = "f" if isinstance(signature.return_type.dtype, types.Float) else ""
        return getattr(builder, prefix + instruction)(
            *_operands(context, builder, signature, given)
        )

    for operation in operations:
        type_callable(operation)(lambda _: typer)
        lower_builtin(operation, Vector, types.Any)(emit)


_define((operator.add, operator.iadd), "add")
_define((operator.sub, operator.isub), "sub")
_define((operator.mul, operator.imul), "mul")
_define((operator.lshift,), "shl")
_define((operator.rshift,), "ashr")


def _larger(builder: Any, left: Any, right: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", left, right), left, right)


def _smaller(builder: Any, left: Any, right: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", left, right), left, right)


@intrinsic
def larger(_: Any, left: Any, right: Any) -> Any:
    """Return the larger value in each lane, or ``right`` where either is NaN."""
    return left(left, right), lambda *site: _larger(site[1], *_operands(*site))


@intrinsic
def smaller(_: Any, left: Any, right: Any) -> Any:
    """Return the smaller value in each lane, or ``right`` where either is NaN."""
    return left(left, right), lambda *site: _smaller(site[1], *_operands(*site))


def _call(name: str) -> Callable[..., Any]:
    """Return an emitter of a call to one of LLVM's functions of floats."""

    def emit(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        kind, shape = signature.return_type, ir.FunctionType(given[0].type, [a.type for a in given])
        whole_name = f"llvm.{name}.v{kind.count}f{kind.dtype.bitwidth}"
        function = cgutils.get_or_insert_function(builder.module, shape, whole_name)
        return builder.call(function, given)

    return emit


@intrinsic
def sqrt(_: Any, vector: Any) -> Any:
    return vector(vector), _call("sqrt")


@intrinsic
def absolute(_: Any, vector: Any) -> Any:
    return vector(vector), _call("fabs")


@intrinsic
def add_rounded(_: Any, sums: Any, vector: Any, factor: Any) -> Any:
    """Return ``sums + vector * factor`` with the product rounded. ``+`` and ``*`` may fuse."""

    def emit(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        start, *factors = _operands(context, builder, signature, given)
        strict = ("nsz",)  # Numba gives its own flags to an instruction that has none
        return builder.fadd(start, builder.fmul(*factors, flags=strict), flags=strict)

    return sums(sums, vector, factor), emit


@intrinsic
def copysign(_: Any, vector: Any, signs: Any) -> Any:
    return vector(vector, vector), _call("copysign")


def _fold(builder: Any, vector: Any, combine: Callable[..., Any], count: int) -> Any:
    """Combine the halves of a power of two of lanes, until ``count`` are left."""
    while (half := vector.type.count // 2) >= count:
        halves = (_lanes(builder, vector, range(at, at + half)) for at in (0, half))
        vector = combine(builder, *halves)
    return vector


def _reduction(combine: Callable[..., Any]) -> Callable[..., Any]:
    def emit(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        return builder.extract_element(_fold(builder, given[0], combine, 1), _INDEX(0))

    return emit


@intrinsic
def total(_: Any, vector: Any) -> Any:
    """Return the sum of the lanes."""
    return vector.dtype(vector), _reduction(ir.IRBuilder.fadd)


@intrinsic
def four_totals(_: Any, a: Any, b: Any, c: Any, d: Any) -> Any:
    """Return the totals of four vectors of 8 lanes or more as one, in half the instructions."""

    def emit(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        def add_neighbours(left: Any, right: Any) -> Any:
            picks = ([lane + n for lane in (0, 2, 8, 10, 4, 6, 12, 14)] for n in (0, 1))
            masks = map(ir.VectorType(_INDEX, 8), picks)
            return builder.fadd(*(builder.shuffle_vector(left, right, mask) for mask in masks))

        eights = [_fold(builder, each, ir.IRBuilder.fadd, 8) for each in given]
        both = add_neighbours(*eights[:2]), add_neighbours(*eights[2:])
        return _fold(builder, add_neighbours(*both), ir.IRBuilder.fadd, 4)

    return Vector(a.dtype, 4)(a, a, a, a), emit


@intrinsic
def highest(_: Any, vector: Any) -> Any:
    """Return the maximum of the lanes."""
    return vector.dtype(vector), _reduction(_larger)


@intrinsic
def below(_: Any, left: Any, right: Any) -> Any:
    """Return a mask of the lanes where ``left < right``, which is false for NaN."""

    def emit(*site: Any) -> Any:
        return site[1].fcmp_ordered("<", *_operands(*site))

    return Vector(types.boolean, left.count)(left, right), emit


@intrinsic
def masked(_: Any, vector: Any, mask: Any) -> Any:
    """Return the vector with zeros outside the mask."""

    def emit(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        return builder.select(given[1], given[0], given[0].type(None))

    return vector(vector, mask), emit


@intrinsic
def bits(_: Any, mask: Any) -> Any:
    """Return the mask as an integer, with the first lane in the lowest bit."""

    def emit(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        return builder.zext(builder.bitcast(given[0], ir.IntType(mask.count)), ir.IntType(64))

    return types.int64(mask), emit


@intrinsic
def bit_count(_: Any, number: Any) -> Any:
    return number(number), lambda context, builder, signature, given: builder.ctpop(given[0])


@intrinsic
def convert(_: Any, vector: Any, dtype: Any) -> Any:
    """Cast as in C: a float must fit an integer and is cut, and an integer keeps its lower bits."""
    wanted = Vector(dtype.dtype, vector.count)

    def emit(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        is_whole = isinstance(vector.dtype, types.Integer)
        is_wider = wanted.dtype.bitwidth > vector.dtype.bitwidth
        if isinstance(wanted.dtype, types.Integer):
            change = (builder.sext if is_wider else builder.trunc) if is_whole else builder.fptosi
        elif is_whole:
            change = builder.sitofp
        else:
            change = builder.fpext if is_wider else builder.fptrunc
        return change(given[0], context.get_value_type(wanted))

    return wanted(vector, dtype), emit


@intrinsic
def reinterpret(_: Any, vector: Any, dtype: Any) -> Any:
    """Return the same bits as values of another type."""
    wanted = Vector(dtype.dtype, vector.count * vector.dtype.bitwidth // dtype.dtype.bitwidth)

    def emit(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        return builder.bitcast(given[0], context.get_value_type(wanted))

    return wanted(vector, dtype), emit


@intrinsic
def pair_products(_: Any, array: Any, at: Any, vector: Any) -> Any:
    """Return the dot products of the int16 pair ``array[at]`` with each of the vector's pairs.

    Each int32 holds two int16. LLVM knows this as x86's ``pmaddwd``, which has twice the products
    of a float instruction.
    """

    def emit(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        count = 2 * vector.count
        halves, wholes = (ir.VectorType(ir.IntType(width), count) for width in (16, 32))
        pair = builder.load(_address(context, builder, signature, given, types.int32))
        sides = repeated(builder, pair, vector.count), given[2]
        products = builder.mul(*(builder.sext(builder.bitcast(s, halves), wholes) for s in sides))
        return builder.add(*(_lanes(builder, products, range(first, count, 2)) for first in (0, 1)))

    is_valid = array.layout == "C" and array.dtype == vector.dtype == types.int32
    return (vector(array, types.intp, vector), emit) if is_valid else None
