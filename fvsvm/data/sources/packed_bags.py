"""Cut many bags out of one array or its shards: end to end, stacked, or in a list."""

from bisect import bisect_left, bisect_right
from itertools import accumulate, chain, islice, pairwise

import numpy as np

from fvsvm.data.arrays.entries import Entry, Split
from fvsvm.data.arrays.shards import Shard
from fvsvm.data.arrays.values import is_numeric, require_finite
from fvsvm.data.sources.image_arrays import holds_images
from fvsvm.runtime.errors import FvsvmError
from fvsvm.runtime.limits import MAX_DIMENSION, require_within

_FORM = (
    "give one folder per class with a file for each bag, an array (N, T, D), or all descriptors "
    "end to end (sum of T, D) beside an array called lengths or offsets, all with one D"
)


def unpack(splits: list[Split]) -> list[Split]:
    """Return the splits with a bag (T, D) for each row, as the ``arrays`` of their shards."""
    dimension = splits[0].samples.shards[0].arrays[0].shape[-1]
    require_within(dimension, MAX_DIMENSION, splits[0].samples, "dimensions", _FORM)
    return [_unpacked(split, dimension) for split in splits]


def bags_of(split: Split) -> list[np.ndarray]:
    """Return the bags of a split that is unpacked."""
    return [bag for shard in split.samples.shards for bag in shard.arrays]


def _unpacked(split: Split, dimension: int) -> Split:
    entry, index = split.samples, split.find("lengths")
    if holds_images(split):
        raise FvsvmError(
            f"{entry} seems to hold images, with shape {entry.shards[0].arrays[0].shape}: if "
            "they are bags (N, T, D), call the array descriptors."
        )
    rank = entry.shards[0].arrays[0].ndim
    for shard in entry.shards:
        is_divided = rank == 3 or (rank == 2 and bool(index) != shard.is_list)
        for array in shard.arrays:
            fits = array.ndim == rank and array.shape[-1] == dimension > 0
            if not (is_divided and fits and is_numeric(array)):
                raise FvsvmError(f"{shard} holds {array.dtype} of shape {array.shape}: {_FORM}.")
    if index or rank == 3:
        (index or entry).require_few_rows()
    if index:
        is_offsets = index.words.isdisjoint({"lengths", "counts"})
        cut = chain(*(_cut(other, own, is_offsets) for own, other in index.paired_with(entry)))
        divided = [(s, [*islice(cut, s.rows - is_offsets)]) for s in index.shards]
    else:
        divided = [
            (s, [*(np.asarray(s.arrays[0]) if rank == 3 else s.arrays)]) for s in entry.shards
        ]
    shards = [shard._replace(arrays=bags, rows=len(bags)) for shard, bags in divided]
    split = split._replace(samples=entry._replace(shards=shards))
    if not split.samples.rows:
        raise FvsvmError(f"{entry} holds no bags: {_FORM}.")
    for number, bag in enumerate(bags_of(split)):
        require_finite(bag, f"bag {number} of {entry}")
    return split


def _lengths(shard: Shard, is_offsets: bool) -> np.ndarray:
    values = shard.arrays[0]
    if values.ndim == 1 and len(values) and values.dtype.kind in "iu":
        values = values.astype(np.int64)
        lengths = np.diff(values) if is_offsets else values
        if (lengths >= 0).all() and not (is_offsets and values[0]):
            return lengths
    raise FvsvmError(
        f"{shard} does not divide the descriptors into bags: give N lengths from 0 up, or "
        "N + 1 offsets that rise from 0, as integers."
    )


def _cut(entry: Entry, index: Entry, is_offsets: bool) -> list[np.ndarray]:
    """Return the bags by an ``index`` of lengths or offsets. The rest of a stack is padding."""
    lengths = np.concatenate([_lengths(shard, is_offsets) for shard in index.shards])
    arrays = [np.asarray(shard.arrays[0]) for shard in entry.shards]
    starts = [0, *accumulate(map(len, arrays))]
    if arrays[0].ndim == 3:
        room = np.repeat([array.shape[1] for array in arrays], np.diff(starts))
        if len(lengths) != len(room) or (lengths > room).any():
            raise FvsvmError(
                f"{index} does not fit bags of shape {arrays[0].shape}: give {len(room):,} lengths "
                f"of at most {arrays[0].shape[1]:,}."
            )
        return [bag[:length] for bag, length in zip(chain(*arrays), lengths, strict=True)]
    if (total := sum(lengths.tolist())) != starts[-1]:
        raise FvsvmError(
            f"{index} accounts for {total:,} of {starts[-1]:,} descriptors: lengths add up to "
            "their number, and offsets end with it."
        )
    return [_rows(arrays, starts, *span) for span in pairwise([0, *lengths.cumsum().tolist()])]


def _rows(arrays: list[np.ndarray], starts: list[int], first: int, end: int) -> np.ndarray:
    """Return these rows of the joined arrays: a view, unless they lie in several shards."""
    shards = range(bisect_right(starts, first) - 1, bisect_left(starts, end))
    pieces = [arrays[n][max(first - starts[n], 0) : end - starts[n]] for n in shards]
    return pieces[0] if len(pieces) == 1 else np.concatenate(pieces or [arrays[0][:0]])
