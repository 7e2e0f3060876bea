"""Many arrays of codes as one matrix of vectors, which is decoded a block at a time."""

import copy
import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fvsvm.runtime.compute import linear, pinned_empty, to_device
from fvsvm.runtime.logging import progress_bar
from fvsvm.runtime.machine import MAPPED_BYTES, unmap
from fvsvm.runtime.threads import parallel_for
from fvsvm.store.codecs.base import Codec, Uncompressed
from fvsvm.store.kernels.cpu import copy_bfloat16_rows, copy_codes, copy_float16_rows, copy_rows

_GRAM_VALUES = 1 << 24  # decoded at a time for the Gram matrix
_GRAM_ROWS = 512
_PIECE_BYTES = 32 << 20  # copied at a time
_FAULT_BYTES = 64 << 10  # that Linux maps around a page that is read
# By the type of plain vectors: the kernel that copies them, and the type in which it sees them.
# Types go by their names, since the library that has bfloat16 takes a second to import.
_COPIERS = {
    "float32": (copy_rows, np.float32),
    "float16": (copy_float16_rows, np.uint16),
    "bfloat16": (copy_bfloat16_rows, np.uint16),
}


class Codes(NamedTuple):
    """The codes, under one codec, of the rows ``places`` of a block.

    They start at the column ``first`` of the codes.
    """

    places: np.ndarray
    codes: Tensor
    codec: Codec
    first: int


class VectorSet:
    """A matrix (N, D) whose rows lie in several arrays of codes, each with its codec.

    The arrays are the ``parts``, laid end to end.
    """

    def __init__(self, parts: Sequence[tuple[np.ndarray, Codec]], dimension: int) -> None:
        self.parts, self.dimension = list(parts), dimension
        self._starts = np.cumsum([0, *(len(codes) for codes, _ in parts)])
        self._index = np.arange(self._starts[-1])
        firsts: dict[Codec, int] = {}  # the first part that has each codec
        self._codec_parts = np.array(
            [firsts.setdefault(c, n) for n, (_, c) in enumerate(parts)], int
        )
        self.nbytes = sum(codes.nbytes for codes, _ in parts)
        self._mapped = 0  # about the bytes that reading has mapped into memory
        self.group = math.lcm(*(codec.group for codec in firsts))  # columns that stay together

    @classmethod
    def of(cls, *arrays: np.ndarray) -> "VectorSet":
        """Return the set of some matrices of any numeric type, which are not copied."""
        dimension = arrays[0].shape[1]
        codecs = {kind: Uncompressed(dimension, kind) for kind in {each.dtype for each in arrays}}
        return cls([(array, codecs[array.dtype]) for array in arrays], dimension)

    def __len__(self) -> int:
        return len(self._index)

    def concat(self, *others: "VectorSet") -> "VectorSet":
        """Join sets. An array that several of them read is listed once."""
        sets = self, *others
        parts = list({id(part): part for each in sets for part in each.parts}.values())
        joined = VectorSet(parts, self.dimension)
        return joined._with(np.concatenate([joined._stored_rows_of(each) for each in sets]))

    def distinct(self) -> "VectorSet":
        """Return the set with each stored row once, where it first stands."""
        return self.take(np.sort(np.unique(self._index, return_index=True)[1]))

    def find(self, subset: "VectorSet") -> np.ndarray:
        """Return the rows of this set that hold the vectors of ``subset``."""
        rows = np.empty(self._starts[-1], int)
        rows[self._index] = np.arange(len(self))
        return rows[self._stored_rows_of(subset)]

    def _stored_rows_of(self, other: "VectorSet") -> np.ndarray:
        """Return where the rows of ``other`` lie in this set's arrays, which include its own."""
        starts = {id(part): start for part, start in zip(self.parts, self._starts, strict=False)}
        shifts = np.array([starts[id(part)] for part in other.parts], int) - other._starts[:-1]
        return other._index + shifts[other._parts_of(slice(None))]

    def take(self, rows: np.ndarray | slice) -> "VectorSet":
        """Return a view of these ``rows``."""
        return self._with(self._index[rows])

    def _with(self, index: np.ndarray) -> "VectorSet":
        view = copy.copy(self)
        view._index = index
        return view

    def stored(self, rows: np.ndarray) -> np.ndarray:
        """Return where ``rows`` lie in the arrays, laid end to end."""
        return self._index[rows]

    def row_bytes(self, rows: np.ndarray) -> np.ndarray:
        """Return the stored size of each of these ``rows``."""
        sizes = np.array([codes[:1].nbytes for codes, _ in self.parts], int)
        return np.full(len(rows), sizes[0]) if len(set(sizes)) == 1 else sizes[self._parts_of(rows)]

    def codec_of(self, rows: np.ndarray) -> Codec | None:
        """Return the codec that all these ``rows`` share, if there is one."""
        kinds = np.unique(self._codec_parts[self._parts_of(rows)])
        return self.parts[kinds[0]][1] if len(kinds) == 1 else None

    def _parts_of(self, rows: np.ndarray | slice) -> np.ndarray:
        """Return the number of the part that holds each row."""
        return np.searchsorted(self._starts, self._index[rows], side="right") - 1

    def read(
        self, rows: np.ndarray, columns: slice = slice(None), device: torch.device | str = "cpu"
    ) -> Tensor:
        """Decode ``rows`` into a new tensor. ``columns`` must not cut a codec's group in two."""
        return decode(self.gather(rows, columns, torch.device(device)))

    def read_into(self, out: Tensor, rows: np.ndarray, columns: slice, centre: Tensor) -> None:
        """Set ``out`` to ``read(rows, columns) - centre`` on a CPU, copying plain vectors once."""
        owners = self._parts_of(rows)
        arrays = {part: np.asarray(self.parts[part][0]) for part in np.unique(owners)}
        are_plain = all(map(_is_plain, arrays.values()))
        if not are_plain or out.dtype != torch.float32:
            return decode_into(out, self.gather(rows, columns, out.device), centre)
        within, places = self._index[rows] - self._starts[owners], np.arange(len(rows))
        first, shift, vectors = columns.start or 0, centre.numpy(), out.numpy()

        def copy(some: slice) -> None:
            for part, array in arrays.items():
                own = places[some][owners[some] == part]
                copier, kind = _COPIERS[array.dtype.type.__name__]
                copier(array.view(kind), within[own], first, shift, vectors, own)

        parallel_for(copy, len(rows), out.numel())
        self._note_read(len(rows), out[0].nbytes)

    def _note_read(self, rows: int, row_bytes: int) -> None:
        """Count what was read, and unmap the files now and then to keep the memory flat."""
        self._mapped += rows * (row_bytes + _FAULT_BYTES)
        if min(self._mapped, self.nbytes) > MAPPED_BYTES:
            self._mapped = 0
            for codes, _ in self.parts:
                unmap(codes)

    def gather(self, rows: np.ndarray, columns: slice, device: torch.device) -> list[Codes]:
        """Copy the codes of ``rows`` to a device, in one tensor for each codec."""
        start, stop, _ = columns.indices(self.dimension)
        owners, found = self._parts_of(rows), []
        within, kinds = self._index[rows] - self._starts[owners], self._codec_parts[owners]
        for kind in np.unique(kinds):
            (places,), codec = (kinds == kind).nonzero(), self.parts[kind][1]
            span = slice(start // codec.group, stop // codec.group)
            codes = self._copy(owners[places], within[places], span, codec.code_dtype, device)
            found.append(Codes(places, codes, codec, span.start))
        return found

    def _copy(
        self, owners: np.ndarray, within: np.ndarray, span: slice, kind: type, device: torch.device
    ) -> Tensor:
        """Copy to a device the ``span`` of the rows that lie ``within`` the parts ``owners``."""

        def picked(part: int, rows: np.ndarray) -> np.ndarray:
            codes = np.asarray(self.parts[part][0])[rows, span]
            self._note_read(len(rows), codes[0].nbytes)
            return codes

        def fill(values: np.ndarray, piece: slice, some: slice) -> None:
            parts, rows = owners[piece][some], within[piece][some]
            for part in np.unique(parts):
                (places,), source = (parts == part).nonzero(), np.asarray(self.parts[part][0])
                if source.dtype == values.dtype == np.uint8 and device.type != "cpu":
                    copy_codes(source, rows[places], span.start, values[some], places)
                    self._note_read(len(places), values[0].nbytes)
                else:
                    values[some][places] = picked(part, rows[places])

        if device.type == "cpu" and (owners == owners[0]).all():
            return _as_tensor(np.ascontiguousarray(picked(owners[0], within), kind))
        width, dtype = span.stop - span.start, _as_tensor(np.empty(0, kind)).dtype
        codes = torch.empty(len(owners), width, dtype=dtype, device=device)
        step = max(_PIECE_BYTES // max(codes[0].nbytes, 1), 1)
        for start in range(0, len(codes), step):
            target = codes[piece := slice(start, start + step)]
            host = target if target.is_cpu else pinned_empty(device, target.shape, dtype)
            values: np.ndarray = host.view(torch.uint8).numpy().view(kind)
            # One thread cannot feed a GPU. A CPU's other threads are busy with the steps.
            work = 0 if target.is_cpu else values.size
            parallel_for(partial(fill, values, piece), len(values), work)
            target.copy_(host, non_blocking=True)
        return codes

    def gram(
        self,
        dtype: torch.dtype,
        device: torch.device,
        centre: Tensor | None = None,
        columns: slice = slice(None),
        share: float = 1,
    ) -> Tensor:
        """Return X Xᵀ (N, N), where X is some ``columns`` of the vectors less the ``centre``.

        It is summed over slabs of this ``share`` of the usual width. Only the lower half is
        multiplied out.
        """
        count, rows = len(self), np.arange(len(self))
        kernel = torch.zeros(count, count, dtype=dtype, device=device)
        width = max(int(share * _GRAM_VALUES) // count // 64, 1) * 64
        first, last, _ = columns.indices(self.dimension)
        for start in progress_bar("Gram matrix", "slabs", range(first, last, width)):
            span = slice(start, min(start + width, last))
            slab = self.read(rows, span, device).to(dtype)
            if centre is not None:
                slab -= centre[span]
            for top in range(0, count, _GRAM_ROWS):
                bottom = top + _GRAM_ROWS
                kernel[top:bottom, :bottom] += linear(slab[top:bottom], slab[:bottom])
        for top in range(_GRAM_ROWS, count, _GRAM_ROWS):
            kernel[:top, top : top + _GRAM_ROWS] = kernel[top : top + _GRAM_ROWS, :top].T
        return kernel


def decode(groups: Sequence[Codes]) -> Tensor:
    """Return the block (B, D) that these groups of codes make up."""
    blocks = [codec.to(codes.device).decode(codes, first) for _, codes, codec, first in groups]
    if len(blocks) == 1:
        return blocks[0]
    widest = max(blocks, key=Tensor.element_size)
    vectors = widest.new_empty(sum(map(len, blocks)), widest.shape[1])
    for group, block in zip(groups, blocks, strict=True):
        places = to_device(torch.from_numpy(group.places), block.device)
        vectors.index_copy_(0, places, block.to(vectors.dtype))
    return vectors


def decode_into(out: Tensor, groups: Sequence[Codes], centre: Tensor) -> None:
    """Set ``out`` to ``decode(groups) - centre``."""
    for places, codes, codec, first in groups:
        codec.to(codes.device).decode_into(out, places, codes, first, centre)


def _is_plain(array: np.ndarray) -> bool:
    """Return True if a kernel can copy the array's rows as they lie."""
    kind = array.dtype
    return kind.type.__name__ in _COPIERS and kind.isnative and array.flags.c_contiguous


def _as_tensor(array: np.ndarray) -> Tensor:
    if array.dtype.type.__name__ == "bfloat16":  # torch knows nothing of NumPy's
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)
