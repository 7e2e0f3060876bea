"""Stream a set's vectors to a device in decoded blocks, in an order that suits a disk."""

import math
from collections.abc import Iterator, Sequence
from itertools import groupby

import numpy as np
import torch
from torch import Tensor

from fvsvm.runtime.compute import to_device, uses_cpu_kernels
from fvsvm.runtime.devices import free_memory
from fvsvm.runtime.machine import total_memory
from fvsvm.runtime.threads import prefetch
from fvsvm.store.vectors import Codes, VectorSet, decode, decode_into

LARGE_BYTES = 4e9  # beyond this, rows are visited in an order that a disk can serve
_CACHED_SHARE = 0.5  # of the memory, up to which the file cache is taken to hold them even so
WINDOW_BYTES = 512 << 20  # of codes; two are in memory, one in use and one being read
_CACHED_WINDOW_BYTES = 32 << 20  # the same, for a store that the file cache holds
_RUN_BYTES = 64 << 10, 1 << 20  # the least and the most that is read in one place
_RUNS_PER_CLASS = 4  # in a window, unless the runs would be too short
_RESIDENT_SHARE = 0.5  # of a GPU's free memory, for codes that stay there


class Reader:
    """A source of decoded blocks of some ``columns`` of a set, on a device. It reads ahead.

    With ``keep``, a GPU holds all codes if they fit beside ``spare`` bytes. Otherwise it gets
    windows, of this ``share`` of their usual size.
    """

    def __init__(
        self,
        vectors: VectorSet,
        device: torch.device,
        columns: slice = slice(None),
        *,
        keep: bool = False,
        spare: int = 0,
        share: float = 1,
    ) -> None:
        self._vectors, self._device, self._columns = vectors, device, columns
        self._share = share
        self._resident, rows = None, np.arange(len(vectors))
        if keep and len(rows) and not uses_cpu_kernels(device):
            own = len(range(vectors.dimension)[columns]) / vectors.dimension
            room = _RESIDENT_SHARE * (free_memory(device) - spare)
            if own * vectors.row_bytes(rows).sum() <= room:
                self._resident = Window(vectors, rows, columns, device)

    @property
    def keeps_codes(self) -> bool:
        return self._resident is not None

    def blocks(self, rows: np.ndarray, cuts: Sequence[slice]) -> Iterator[Tensor]:
        """Yield the vectors (B, D) of ``rows[cut]`` for each of the consecutive ``cuts``."""
        return map(decode, self.codes(rows, cuts))

    def centred(self, rows: np.ndarray, cuts: Sequence[slice], centre: Tensor) -> Iterator[Tensor]:
        """Yield ``blocks`` less the ``centre``, in its precision. Each overwrites the last."""
        sizes, codes = [len(rows[cut]) for cut in cuts], self.codes(rows, cuts)
        room = centre.new_empty(max(sizes, default=0), len(centre))
        is_direct = self._is_direct(rows)
        for cut, size in zip(cuts, sizes, strict=True):
            if is_direct:
                self._vectors.read_into(room[:size], rows[cut], self._columns, centre)
            else:
                decode_into(room[:size], next(codes), centre)
            yield room[:size]

    def _is_direct(self, rows: np.ndarray) -> bool:
        """Return True if blocks are read straight from the store, with no window.

        Short codes never are: finding each in its shard would take longer than decoding it.
        """
        return self._vectors.group == 1 and self._is_in_file_cache(rows)

    def _is_in_file_cache(self, rows: np.ndarray) -> bool:
        """Return True if the device is a CPU, and the rows fit the system's file cache."""
        fits = self._vectors.nbytes < total_memory() * _CACHED_SHARE
        return uses_cpu_kernels(self._device) and (fits or not _is_large(self._vectors, rows))

    def codes(self, rows: np.ndarray, cuts: Sequence[slice]) -> Iterator[list[Codes]]:
        """Yield the codes of ``rows[cut]`` for each of the ``cuts``, without decoding them."""
        vectors, device = self._vectors, self._device
        if self._resident is not None:
            yield from (self._resident.gather(rows[cut]) for cut in cuts)
        elif self._is_direct(rows):
            yield from (vectors.gather(rows[cut], self._columns, device) for cut in cuts)
        elif cuts:
            most = _CACHED_WINDOW_BYTES if self._is_in_file_cache(rows) else WINDOW_BYTES
            size = math.ceil(self._share * _window_rows(vectors, rows, most))
            groups = [list(group) for _, group in groupby(cuts, lambda cut: cut.start // size)]
            spans = (rows[group[0].start : group[-1].stop] for group in groups)
            windows = prefetch(Window(vectors, span, self._columns, device) for span in spans)
            for group in groups:
                window = next(windows)
                yield from (window.gather(rows[cut]) for cut in group)
                del window


class Window:
    """The codes of some rows, in a device's memory. They are read in the order of the store."""

    def __init__(
        self, vectors: VectorSet, rows: np.ndarray, columns: slice, device: torch.device
    ) -> None:
        self._vectors, self._device = vectors, device
        self._stored, firsts = np.unique(vectors.stored(rows), return_index=True)
        self._groups = vectors.gather(rows[firsts], columns, device)
        self._group_of, self._place = np.empty((2, len(firsts)), int)
        for number, group in enumerate(self._groups):
            self._group_of[group.places] = number
            self._place[group.places] = np.arange(len(group.places))

    def gather(self, rows: np.ndarray) -> list[Codes]:
        """Return the codes of ``rows``, which must be among the window's."""
        held, picked = np.searchsorted(self._stored, self._vectors.stored(rows)), []
        for number in np.unique(self._group_of[held]):
            (places,) = (self._group_of[held] == number).nonzero()
            _, codes, codec, first = self._groups[number]
            own = self._place[held[places]]
            if uses_cpu_kernels(codes):  # torch's threads would wake, and spin beside the kernels'
                codes = torch.from_numpy(codes.numpy()[own])
            else:
                codes = codes.index_select(0, to_device(torch.from_numpy(own), self._device))
            picked.append(Codes(places, codes, codec, first))
        return picked


def block_slices(count: int, size: int) -> list[slice]:
    """Return the slices that cut ``count`` rows into blocks of ``size``."""
    return [slice(start, start + size) for start in range(0, count, size)]


def disk_order(
    vectors: VectorSet, rows: np.ndarray, classes: int, seed: Sequence[int]
) -> np.ndarray | None:
    """Return a permutation of shuffled ``rows`` that a disk can serve, or None for a small store.

    The store is cut into runs of neighbouring rows, and a window reads whole runs. Neighbouring
    runs are dealt to different windows, so each window samples the whole store evenly, even if it
    is sorted by class. Within a window the rows stay shuffled.
    """
    if not _is_large(vectors, rows):
        return None
    size, row_bytes = _window_rows(vectors, rows, WINDOW_BYTES), vectors.row_bytes(rows).mean()
    run_bytes = np.clip(WINDOW_BYTES / (_RUNS_PER_CLASS * classes), *_RUN_BYTES)
    length, windows = max(int(run_bytes // row_bytes), 1), -(-len(rows) // size)
    _, runs = np.unique(vectors.stored(rows) // length, return_inverse=True)
    turns = np.random.default_rng(seed).random(runs.max() // windows + 1)
    when = (runs % windows / windows + turns[runs // windows]) % 1
    window = np.empty(len(rows), int)
    window[when.argsort(kind="stable")] = np.arange(len(rows)) // size
    return window.argsort(kind="stable")


def _is_large(vectors: VectorSet, rows: np.ndarray) -> bool:
    return vectors.nbytes > LARGE_BYTES and vectors.row_bytes(rows).sum() > LARGE_BYTES


def _window_rows(vectors: VectorSet, rows: np.ndarray, most_bytes: int) -> int:
    """Return the rows in a window. All are equal, since a short one would hold few classes."""
    windows = -(-vectors.row_bytes(rows).sum().item() // most_bytes)
    return -(-len(rows) // windows)
