"""Put files whose names differ only in a number in order, as the shards of one array."""

import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil

from fvsvm.data.arrays.files import READERS, read_arrays
from fvsvm.runtime.errors import FvsvmError

# A number after one of these words tells versions of the same samples apart, and stays in a name.
_VERSIONS = "fold|seed|run|epoch|layer|v|version|view|aug"
_NUMBER = re.compile(f"((?<![a-z])(?:{_VERSIONS})[-_ ]?[0-9]+)|[0-9]+")
_SPARE_FILES = 256  # that a run may open besides


class Shard(NamedTuple):
    """One array of a file, one list of matrices, or a table, which has no ``arrays``."""

    file: Path
    place: str  # the file's path below the root, without its suffix
    name: str  # within the file
    arrays: Sequence[np.ndarray] = ()
    rows: int = 0
    is_list: bool = False

    def __str__(self) -> str:
        return f"{self.file}:{self.name}" if self.name else str(self.file)


def read_shards(file: Path, place: str) -> list[Shard]:
    """Return a shard for each array of a file, but for scalars."""
    shards = []
    for name, stored in read_arrays(file).items():
        arrays = stored if isinstance(stored, list) else [stored]
        if arrays[0].ndim:
            shards.append(Shard(file, place, name, arrays, sum(map(len, arrays)), arrays is stored))
    return shards


def group_shards(shards: Iterable[Shard]) -> list[list[Shard]]:
    """Return the shards of each array, in the order of their numbers. Most arrays have just one."""
    groups = defaultdict(list)
    for shard in shards:
        pattern = _NUMBER.sub(lambda found: found[1] or "0", shard.place.lower())
        groups[pattern, shard.file.suffix.lower(), shard.name].append(shard)
    return [sorted(group, key=_numbers_in) for group in groups.values()]


def by_number(shards: Sequence[Shard]) -> dict[int, Shard]:
    """Return shards by the one number that varies among their names."""
    varying = [each for each in zip(*map(_numbers_in, shards), strict=True) if len(set(each)) > 1]
    numbered = dict(zip(varying[0] if varying else [0], shards, strict=False))
    if len(varying) > 1 or len(numbered) < len(shards):
        raise FvsvmError(
            f"The numbers of the shards from {shards[0]} to {shards[-1].file.name} do not give "
            "one order: name them by a single count, as in emb_0, emb_1 and so on."
        )
    return numbered


def require_complete(shards: Sequence[Shard]) -> None:
    """Refuse a gap in shards that are counted from 0 or 1, or named by their first rows."""
    numbers = list(by_number(shards))
    counted = [min(numbers[0], 1) + number for number in range(len(numbers))]
    if numbers not in (counted, [0, *accumulate(shard.rows for shard in shards[:-1])]):
        gap = int(np.not_equal(numbers, counted).argmax())
        raise FvsvmError(
            f"Shard number {counted[gap]} is missing before {shards[gap]}: restore it, or "
            "number the shards without a gap. If they are not parts of one array, keep just one."
        )
    total = re.search("[0-9][-_]?of[-_]?([0-9]+)", shards[0].place.lower())
    if total and int(total[1]) > len(shards):
        raise FvsvmError(f"{shards[0]} is one of {int(total[1]):,} shards: restore the others.")


def allow_mapping(files: Iterable[Path], folder: Path) -> None:
    """Raise this process's limit on open files, as far as it may, since each map keeps one."""
    count = sum(file.suffix.lower() in READERS for file in files)
    if sys.platform == "win32" or count < 2:
        return
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    needed = count + psutil.Process().num_fds() + min(_SPARE_FILES, soft // 4)
    try:
        if soft != resource.RLIM_INFINITY and needed > soft:
            resource.setrlimit(resource.RLIMIT_NOFILE, (needed, hard))
    except (OSError, ValueError) as error:
        raise FvsvmError(
            f"{folder} has {count:,} files to keep open, and the system's limit on open files is "
            f"too low: raise it to {needed:,} (ulimit -n), or save fewer and larger shards."
        ) from error


def _numbers_in(shard: Shard) -> list[int]:
    return [int(digits) for digits in re.findall("[0-9]+", shard.place)]
