"""Files that differ only in a number, as the shards of one array."""

import re
import sys
from collections import defaultdict
from collections.abc import Sequence
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil

from fvsvm._errors import FvsvmError
from fvsvm.data._values import Stored

# A number after one of these words tells versions of the same samples apart, and stays in a name.
_VERSIONS = "fold|seed|run|epoch|layer|v|version|view|aug"
_NUMBER = re.compile(f"((?<![a-z])(?:{_VERSIONS})[-_ ]?[0-9]+)|[0-9]+")
_SPARE_FILES = 256  # that a run may open besides


class Shard(NamedTuple):
    """One array of a file, or a text file."""

    file: Path
    place: str  # the file's path below the root, without its suffix
    name: str  # within the file
    stored: Stored | None  # None for text

    @property
    def title(self) -> str:
        return f"{self.file}:{self.name}" if self.name else str(self.file)

    @property
    def arrays(self) -> list[np.ndarray]:
        if self.stored is None:
            return []
        return self.stored if isinstance(self.stored, list) else [self.stored]

    @property
    def rows(self) -> int:
        return sum(len(array) if array.ndim else 1 for array in self.arrays)

    @property
    def numbers(self) -> list[int]:
        return [int(digits) for digits in re.findall("[0-9]+", self.place)]


def group_shards(shards: Sequence[Shard]) -> list[list[Shard]]:
    """Those of each array, in the order of their numbers. Most arrays have just one."""
    groups = defaultdict(list)
    for shard in shards:
        pattern = _NUMBER.sub(lambda found: found[1] or "0", shard.place.lower())
        groups[pattern, shard.file.suffix.lower(), shard.name].append(shard)
    found = []
    for group in groups.values():
        group.sort(key=lambda shard: shard.numbers)
        found += [[shard] for shard in group] if _are_vectors_and_labels(group) else [group]
    return found


def _are_vectors_and_labels(group: list[Shard]) -> bool:
    """As ``arr_0.npy`` and ``arr_1.npy`` are."""
    arrays = [array for shard in group for array in shard.arrays]
    if len(group) != 2 or len(arrays) != 2:
        return False
    return arrays[0].ndim != arrays[1].ndim and group[0].rows == group[1].rows


def serial_numbers(shards: Sequence[Shard]) -> list[int]:
    """Each one's own number: that which varies among the names."""
    columns = zip(*(shard.numbers for shard in shards), strict=True)
    varying = [list(column) for column in columns if len(set(column)) > 1]
    if len(varying) > 1 or len(set(varying[0] if varying else [0])) < len(shards):
        raise FvsvmError(
            f"The numbers of the shards from {shards[0].title} to {shards[-1].file.name} do not "
            "give one order: name them by a single count, as in emb_0, emb_1 and so on."
        )
    return varying[0] if varying else [0]


def require_complete(shards: Sequence[Shard]) -> None:
    """They are counted from 0 or 1, or named by their first rows."""
    numbers, first = serial_numbers(shards), shards[0]
    counted = list(range(min(numbers[0], 1), min(numbers[0], 1) + len(numbers)))
    first_rows = [0, *accumulate(shard.rows for shard in shards[:-1])]
    if numbers not in (counted, first_rows):
        gap = int(np.not_equal(numbers, counted).argmax())
        raise FvsvmError(
            f"Shard number {counted[gap]} is missing before {shards[gap].title}: restore it, or "
            "number the shards without a gap. If they are not parts of one array, keep just one."
        )
    total = re.search("[0-9][-_]?of[-_]?([0-9]+)", first.place.lower())
    if total and int(total[1]) > len(shards):
        raise FvsvmError(
            f"{first.title} is one of {int(total[1]):,} shards, and there are {len(shards):,}: "
            "restore the missing ones."
        )


def require_paired(own: Sequence[Shard], others: Sequence[Shard], counts: Sequence[int]) -> None:
    """``own`` have a row for each of the samples in ``others``, which hold ``counts`` of them."""
    if len(own) == 1 or len(others) == 1:
        return
    numbered = [dict(zip(serial_numbers(each), each, strict=True)) for each in (own, others)]
    if lone := numbered[0].keys() ^ numbered[1].keys():
        shard, rest = (numbered[0] | numbered[1])[min(lone)], own
        if min(lone) in numbered[0]:
            rest = others
        raise FvsvmError(
            f"{shard.title} has no partner among the shards from {rest[0].title} to "
            f"{rest[-1].file.name}: give each shard one with the same number."
        )
    for shard, other, count in zip(own, others, counts, strict=True):
        if shard.arrays and shard.rows != count:
            raise FvsvmError(
                f"{shard.title} has {shard.rows:,} rows for the {count:,} samples of "
                f"{other.title}: shards with the same number must hold the same samples."
            )


def allow_mapping(files: int, folder: Path) -> None:
    """Each map keeps its file open, so raise this process's own limit, as far as it may."""
    if sys.platform == "win32" or files < 2:
        return
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    needed = files + psutil.Process().num_fds() + min(_SPARE_FILES, soft // 4)
    if soft == resource.RLIM_INFINITY or needed <= soft:
        return
    try:
        resource.setrlimit(resource.RLIMIT_NOFILE, (needed, hard))
    except (OSError, ValueError) as error:
        raise FvsvmError(
            f"{folder} has {files:,} files to keep open, and the system's limit on open files is "
            f"too low: raise it to {needed:,} (ulimit -n), or save fewer and larger shards."
        ) from error
