"""Shards: files of rows, which are written as the rows come and read through memory maps.

A shard holds a span of numbered items, and is named by it. It has the raw rows, then as JSON the
reasons why some items have none, then that text's length, and its checksum.
"""

import heapq
import json
import re
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, suppress
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from fvsvm.runtime import distributed
from fvsvm.runtime.compute import TASK_ROWS
from fvsvm.runtime.files import CHECKSUM_BYTES, is_intact, writing_with_crc
from fvsvm.runtime.logging import log
from fvsvm.runtime.threads import parallel_map

SHARD_BYTES = 256 << 20
# A killed run loses a shard, so it should be short. But each open one takes a file descriptor.
SHARD_ROWS, _MOST_SHARDS = 1024, 128
_LENGTH_BYTES = 8
Rows = Iterable[np.ndarray | str]  # each item's row, or why it has none


class Layout(NamedTuple):
    """The shape of a folder of shards: one row of ``width`` values for each of ``items``."""

    items: int
    width: int
    dtype: DTypeLike
    rows: int | None = None  # in a shard, at most


class Shards(NamedTuple):
    """An opened folder of shards."""

    arrays: list[np.ndarray]  # each (rows, width)
    skipped: dict[int, str]  # why the items with these numbers have no row


class Stored(NamedTuple):
    """Where some items' rows lie in one shard."""

    path: Path
    places: np.ndarray  # their indices among the items that were asked for
    rows: np.ndarray  # their rows in the file
    size: int  # the number of rows in the file


def fill_shards(folder: Path, layout: Layout, make: Callable[[np.ndarray], Rows]) -> Shards:
    """Open a folder's shards, after writing those that are missing or damaged.

    Each rank gives ``make`` its share of the missing numbers, for a row or a reason each.
    """
    return fill_together({folder: layout}, lambda missing: [make(missing[0])])[0]


def fill_together(
    layouts: Mapping[Path, Layout],
    make: Callable[[list[np.ndarray]], Iterable[Rows]],
    is_still_skipped: Callable[[int], bool] = lambda _: True,
) -> list[Shards]:
    """Do ``fill_shards`` for several folders of the same items, in one pass over them.

    ``make`` gets each folder's missing numbers, and returns each one's rows. Every folder takes its
    row for an item before any goes on to a later item.
    """
    kept = distributed.run_on_rank_zero(
        lambda: [_valid_spans(f, is_still_skipped) for f in layouts]
    )
    missing = [*map(_own_missing, kept, layouts.values())]
    written = [[*_cut(*each)] for each in zip(missing, layouts.values(), strict=True)]
    with distributed.failing_together(), ExitStack() as opened:
        streams = [*map(iter, make(missing))] if any(written) else []
        writers = map(_write, layouts, layouts.values(), written, streams)
        deque(heapq.merge(*(opened.enter_context(closing(each)) for each in writers)), 0)
        for items in streams:
            next(items, None)  # lets a progress bar end
    by_rank = [kept, *distributed.all_gather(written)]
    spans = [sorted(chain(*each), key=min) for each in zip(*by_rank, strict=True)]
    with distributed.failing_together():
        return [*map(_open, layouts, layouts.values(), spans)]


def mapped(path: Path, rows: int, layout: Layout) -> np.ndarray:
    """Return a shard's rows as a read-only memory map."""
    return np.memmap(path, layout.dtype, "r", shape=(rows, layout.width))


def rows_in(folder: Path, numbers: np.ndarray) -> list[Stored]:
    """Return where the rows of these items lie, in a folder that this job need not hold."""

    def look(span: range) -> Stored | None:
        path = _path(folder, span)
        (places,) = ((numbers >= span.start) & (numbers < span.stop)).nonzero()
        with suppress(OSError):  # another job may clear the cache
            if len(places) and is_intact(path):
                skipped = sorted(_skip_reasons(path))
                places = places[~np.isin(numbers[places], skipped)]
                rows = numbers[places] - span.start - np.searchsorted(skipped, numbers[places])
                return Stored(path, places, rows, len(span) - len(skipped))
        return None

    spans = _spans(folder) if (numbers >= 0).any() else []
    return [each for each in parallel_map(look, spans) if each and len(each.places)]


def _spans(folder: Path) -> list[range]:
    names = (re.fullmatch(r"(\d{10})-(\d{10})", path.stem) for path in sorted(folder.glob("*.bin")))
    return [range(int(name[1]), int(name[2])) for name in names if name]


def _path(folder: Path, span: range) -> Path:
    return folder / f"{span.start:010}-{span.stop:010}.bin"


def _valid_spans(folder: Path, is_still_skipped: Callable[[int], bool]) -> list[range]:
    """Return the spans of the shards that can stay, in order, and remove the other shards."""
    found = _spans(folder)
    intact = parallel_map(is_intact, [_path(folder, span) for span in found])
    kept: list[range] = []
    for span, is_whole in zip(found, intact, strict=True):
        path = _path(folder, span)
        if not is_whole:
            log.warning(f"{path} is damaged, and is made again")
        # A rank that outlived its job may have written a span that another covers.
        is_new = not kept or span.start >= kept[-1].stop
        if is_whole and is_new and all(map(is_still_skipped, _skip_reasons(path))):
            kept.append(span)
        else:
            with suppress(FileNotFoundError):
                path.unlink()
    return kept


def _cut(numbers: np.ndarray, layout: Layout) -> Iterator[range]:
    """Yield the spans of the shards that are to hold the items with these ``numbers``."""
    fitting = max(SHARD_BYTES // (layout.width * np.dtype(layout.dtype).itemsize), 1)
    size = min(fitting, layout.rows or max(SHARD_ROWS, -(-layout.items // _MOST_SHARDS)))
    if size > TASK_ROWS:
        size -= size % TASK_ROWS
    for run in np.split(numbers, np.flatnonzero(np.diff(numbers) > 1) + 1):
        for start in run[::size].tolist():
            yield range(start, min(start + size, int(run[-1]) + 1))


def _own_missing(spans: Iterable[range], layout: Layout) -> np.ndarray:
    """Return this rank's share of the numbers that these spans lack."""
    missing = np.ones(layout.items, bool)
    for span in spans:
        missing[span.start : span.stop] = False
    return np.flatnonzero(missing)[distributed.shard(int(missing.sum()))]


def _write(
    folder: Path, layout: Layout, spans: Iterable[range], items: Iterator[np.ndarray | str]
) -> Generator[int, None, None]:
    """Write a shard for each span. Yield each number before its item is taken."""
    for span in spans:
        reasons = {}
        with writing_with_crc(_path(folder, span)) as file:
            for number in span:
                yield number
                if isinstance(item := next(items), str):
                    reasons[number] = item
                else:
                    file.write(np.asarray(item, layout.dtype).reshape(layout.width).tobytes())
            text = json.dumps(reasons).encode()
            file.write(text + len(text).to_bytes(_LENGTH_BYTES))


def _open(folder: Path, layout: Layout, spans: Iterable[range]) -> Shards:
    found = Shards([], {})
    for span in spans:
        found.skipped.update(reasons := _skip_reasons(path := _path(folder, span)))
        if rows := len(span) - len(reasons):
            found.arrays.append(mapped(path, rows, layout))
    return found


def _skip_reasons(path: Path) -> dict[int, str]:
    """Return why each of a shard's skipped items has no row, by the item's number."""
    with path.open("rb") as file:
        end = file.seek(-_LENGTH_BYTES - CHECKSUM_BYTES, 2)
        length = int.from_bytes(file.read(_LENGTH_BYTES))
        file.seek(end - length)
        return {int(number): why for number, why in json.loads(file.read(length)).items()}
