"""The memory and the cores that this process may use: the machine's, a container's or a job's."""

import mmap
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil

MAPPED_BYTES = 128 << 20  # of files that a reader keeps mapped, at most
_CGROUPS, _MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
# By a cgroup's controllers: its folder, its limit's file, and its entry for what cannot be evicted.
_VERSIONS = {
    "": ("", "memory.max", "anon"),
    "memory": ("memory", "memory.limit_in_bytes", "total_rss"),
}


def cores() -> int:
    """Return how many cores this process may use.

    joblib knows a container's quota and the affinity mask. SLURM may enforce neither.
    """
    import joblib  # late, since its import sets a variable of the environment

    return min(joblib.cpu_count(), int(os.environ.get("SLURM_CPUS_PER_TASK") or 1 << 30))


def total_memory() -> int:
    """Return the most bytes that this process may use, which is the same in every run."""
    return min([psutil.virtual_memory().total, *(limit for limit, _ in _memory_limits())])


def available_memory() -> int:
    """Return the bytes that this process may still take."""
    left = (max(limit - used, 0) for limit, used in _memory_limits())
    return min([psutil.virtual_memory().available, *left])


def used_memory() -> int:
    """Return this process's resident bytes."""
    return psutil.Process().memory_info().rss


def _memory_limits() -> Iterator[tuple[int, int]]:
    """Yield each limit and its use: of SLURM, of this process's cgroup and of those above it."""
    per_cpu, cpus = (int(os.getenv(f"SLURM_{key}") or 0) for key in ("MEM_PER_CPU", "CPUS_ON_NODE"))
    if megabytes := int(os.getenv("SLURM_MEM_PER_NODE") or per_cpu * cpus):
        yield megabytes << 20, used_memory()
    for line in _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else ():
        _, controllers, name = line.split(":", 2)
        if controllers not in _VERSIONS:
            continue
        (root, file, entry), own = _VERSIONS[controllers], Path(name.lstrip("/"))
        for folder in (_CGROUPS / root / each for each in (own, *own.parents)):
            with suppress(OSError, ValueError):  # a folder without a limit, or one of "max"
                yield int((folder / file).read_text()), _used(folder, entry)


def _used(cgroup: Path, entry: str) -> int:
    """Return a cgroup's bytes in use, or this process's where a sandbox gives no statistics."""
    if not (file := cgroup / "memory.stat").exists():
        return used_memory()
    return int(dict(map(str.split, file.read_text().splitlines())).get(entry, 0))


def unmap(array: np.ndarray) -> None:
    """Let go of the pages of a read-only memory map. The system's file cache keeps them.

    Otherwise every page that was ever read would count as this process's memory.
    """
    while isinstance(array.base, np.ndarray):
        array = array.base
    is_file = isinstance(array, np.memmap) and array.mode == "r"
    if is_file and isinstance(array.base, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED"):
        array.base.madvise(mmap.MADV_DONTNEED)
