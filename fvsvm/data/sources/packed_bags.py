"""Many bags in one array or its shards: end to end with their lengths, stacked, or as a list.

Arrays and labels are named and found as those of ready-made vectors are.
"""

from bisect import bisect_left, bisect_right
from itertools import accumulate, chain, islice, pairwise
from typing import NamedTuple

import numpy as np

from fvsvm.data.arrays.entries import (
    BAG_WORDS,
    INDEX_WORDS,
    LENGTH_WORDS,
    ArrayEntry,
    ArraySamples,
    Shard,
    by_split,
    matrices_among,
    read_entries,
    require_complete,
    require_paired,
    splits_among,
)
from fvsvm.data.arrays.values import is_numeric, require_finite
from fvsvm.data.groups import with_groups
from fvsvm.data.labels import first_few
from fvsvm.data.manifest import Manifest, Sample
from fvsvm.data.sources.vectors import ArraySource
from fvsvm.runtime.errors import FvsvmError
from fvsvm.runtime.limits import MAX_DIMENSION, MAX_SAMPLES, require_within

_FORM = (
    "give one folder per class with a file for each bag, an array (N, T, D), or all descriptors "
    "end to end (sum of T, D) beside an array called lengths or offsets"
)


class Part(NamedTuple):
    """The bags of one split."""

    split: str
    title: str
    samples: ArraySamples
    bags: list[np.ndarray]
    dimension: int
    others: list[ArrayEntry]  # where its labels may be

    @property
    def names(self) -> list[str]:
        return [f"{self.split}/{row}".lstrip("/") for row in range(len(self.bags))]


def unpack(entries: list[ArrayEntry], location: str) -> list[Part]:
    """Cut the arrays of each split into their bags."""
    groups = by_split(entries)
    first, *rest = parts = [_part(split, found, location) for split, found in groups.items()]
    for part in rest:
        if part.dimension != first.dimension:
            raise FvsvmError(
                f"{part.title} has {part.dimension:,} dimensions and {first.title} has "
                f"{first.dimension:,}: make all bags in the same way."
            )
    return parts


def label_packed(source: ArraySource) -> Manifest:
    """Return the manifest of a source whose bags are packed into arrays."""
    source.require_groups_by_split(entries := read_entries(source.root, "data.root"))
    parts = unpack(entries, source.root)
    labels, samples, splits, groups = [], [], [], []
    for part in parts:
        labels.append(source.labels_of(part.split, part.others, part.samples))
        groups += source.groups_of(part.split, part.others, part.samples)
        samples += list(map(Sample, part.names, part.bags))
        splits += splits_among(part.others, part.samples) or [part.split] * len(part.bags)
    classes, targets, several = source.targets_of(labels, parts[0].others)
    manifest = Manifest(
        samples,
        classes,
        targets,
        np.array(splits, "U5"),
        several,
        names_imply_labels=False,
        bag_dimension=parts[0].dimension,
    )
    return with_groups(manifest, groups)


def _part(split: str, entries: list[ArrayEntry], location: str) -> Part:
    indexes = [e for e in entries if not e.is_text and e.words & INDEX_WORDS]
    others = [entry for entry in entries if all(entry is not index for index in indexes)]
    if len(found := matrices_among(others, BAG_WORDS)) != 1:
        problem = f"several arrays ({first_few([e.title for e in found])})" if found else "no bags"
        raise FvsvmError(f"{location} holds {problem}: {_FORM}.")
    entry, title = found[0], found[0].title
    dimension = _dimension(entry, is_indexed=bool(indexes))
    count = sum(map(_bags_in, (indexes or found)[0].shards))
    require_within(count, MAX_SAMPLES, title, "bags", "use a part of them")
    if not indexes:
        by_shard = [list(np.asarray(s.stored)) if _is_stack(s) else s.arrays for s in entry.shards]
    else:
        by_shard = _indexed(entry, indexes[0])
    if not (bags := [bag for each in by_shard for bag in each]):
        raise FvsvmError(f"{title} holds no bags: {_FORM}.")
    for number, bag in enumerate(bags):
        require_finite(bag, f"bag {number} of {title}")
    counts = [len(each) for each in by_shard]
    samples = ArraySamples(entry if len(counts) == len(entry.shards) else indexes[0], counts)
    return Part(split, title, samples, bags, dimension, [e for e in others if e is not entry])


def _is_stack(shard: Shard) -> bool:
    return shard.arrays[0].ndim == 3


def _bags_in(shard: Shard) -> int:
    return len(shard.stored) if isinstance(shard.stored, list) else shard.rows


def _dimension(entry: ArrayEntry, *, is_indexed: bool) -> int:
    """Return the dimension of all of an entry's shards, and refuse any that cannot hold bags."""
    first = entry.shards[0]
    for shard in entry.shards:
        array = shard.arrays[0]
        is_divided = is_indexed != isinstance(shard.stored, list)
        is_shaped = (array.ndim == 3 or (array.ndim == 2 and is_divided)) and array.shape[-1]
        if not is_shaped or not is_numeric(array) or array.ndim != first.arrays[0].ndim:
            raise FvsvmError(
                f"{shard.title} is an array of {array.dtype} with shape {array.shape}: {_FORM}."
            )
        if array.shape[-1] != (dimension := first.arrays[0].shape[-1]):
            raise FvsvmError(
                f"{shard.title} has {array.shape[-1]:,} dimensions and {first.title} has "
                f"{dimension:,}: make all bags in the same way."
            )
    require_complete(entry.shards)
    require_within(dimension, MAX_DIMENSION, entry.title, "dimensions", _FORM)
    return dimension


def _indexed(entry: ArrayEntry, index: ArrayEntry) -> list[list[np.ndarray]]:
    """The bags of each shard of the ``index``."""
    arrays = [np.asarray(shard.stored) for shard in entry.shards]
    lengths = [_lengths(shard, index) for shard in index.shards]
    if len(arrays) > 1 and len(lengths) > 1:
        require_paired(index.shards, entry.shards, [shard.rows for shard in index.shards])
        each = zip(arrays, lengths, index.shards, strict=True)
        return [_cut([array], own, shard.title) for array, own, shard in each]
    require_complete(index.shards)
    bags = iter(_cut(arrays, np.concatenate(lengths), index.title))
    return [list(islice(bags, len(own))) for own in lengths]


def _lengths(shard: Shard, index: ArrayEntry) -> np.ndarray:
    values = shard.arrays[0]
    is_offsets = not index.words & LENGTH_WORDS
    if values.ndim == 1 and len(values) and values.dtype.kind in "iu":
        values = values.astype(np.int64)
        lengths = np.diff(values) if is_offsets else values
        if (lengths >= 0).all() and not (is_offsets and values[0]):
            return lengths
    raise FvsvmError(
        f"{shard.title} does not divide the descriptors into bags: give N lengths from 0 up, or "
        "N + 1 offsets that rise from 0, as integers."
    )


def _cut(arrays: list[np.ndarray], lengths: np.ndarray, title: str) -> list[np.ndarray]:
    """The bags of some shards. In a stack, what lies past a bag's length is padding."""
    starts = [0, *accumulate(map(len, arrays))]
    if arrays[0].ndim == 3:
        room = np.repeat([array.shape[1] for array in arrays], np.diff(starts))
        if len(lengths) != len(room) or (lengths > room).any():
            raise FvsvmError(
                f"{title} does not fit bags of shape {arrays[0].shape}: give {len(room):,} lengths "
                f"of at most {arrays[0].shape[1]:,}."
            )
        return [bag[:length] for bag, length in zip(chain(*arrays), lengths, strict=True)]
    if (total := sum(lengths.tolist())) != starts[-1]:
        raise FvsvmError(
            f"{title} accounts for {total:,} of {starts[-1]:,} descriptors: lengths add up to "
            "their number, and offsets end with it."
        )
    bounds = [0, *lengths.cumsum().tolist()]
    return [_rows(arrays, starts, *span) for span in pairwise(bounds)]


def _rows(arrays: list[np.ndarray], starts: list[int], first: int, end: int) -> np.ndarray:
    """Return these rows of the joined arrays: a view, unless they lie in several shards."""
    shards = range(bisect_right(starts, first) - 1, bisect_left(starts, end))
    pieces = [arrays[n][max(first - starts[n], 0) : end - starts[n]] for n in shards]
    return pieces[0] if len(pieces) == 1 else np.concatenate(pieces or [arrays[0][:0]])
