"""When memory runs out: tell that from other faults, name a full GPU, and try smaller blocks."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import torch

from fvsvm._devices import USE_CPU
from fvsvm._errors import FvsvmError, is_host_full
from fvsvm._progress import log

T = TypeVar("T")


class GpuFullError(FvsvmError, torch.OutOfMemoryError):
    """It is also torch's error, for the programs that catch that one."""


def is_gpu_full(error: BaseException) -> bool:
    """CUDA, cuBLAS and cuDNN allocate beside torch, and fail with errors of their own."""
    says_so = re.search("CUDA.* out of memory|STATUS_.*ALLOC.*_FAILED", str(error))
    return isinstance(error, torch.OutOfMemoryError) or bool(says_so)


def is_out_of_memory(error: BaseException) -> bool:
    """Code that blames a file or a rank for whatever goes wrong must let these errors pass."""
    return is_gpu_full(error) or is_host_full(error)


@contextmanager
def naming_full_gpu() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if isinstance(error, GpuFullError) or not is_gpu_full(error):
            raise
        raise GpuFullError(
            "The GPU is out of memory: free some of it, use fewer dimensions "
            f"(features.gaussians) or more GPUs, or {USE_CPU}."
        ) from error


def until_it_fits(work: Callable[[], T], shrink: Callable[[], bool]) -> T:
    """Try again whenever the GPU is full, for as long as ``shrink`` can make the work smaller."""
    while True:
        try:
            return work()
        except RuntimeError as error:
            if not (is_gpu_full(error) and shrink()):
                raise


class BlockSize:
    """The most ``rows`` that go to a GPU at a time. Whenever it is full, they are halved."""

    def __init__(self, rows: int, least: int = 1) -> None:
        self.rows, self._usual, self._least = rows, rows, least

    @property
    def share(self) -> float:
        """Of the usual rows."""
        return self.rows / self._usual

    def halve(self) -> bool:
        if self.rows <= self._least:
            return False
        if self.rows == self._usual:
            log.warning("The GPU's memory is short, so smaller blocks are tried")
        self.rows = max(self.rows // 2, self._least)
        return True

    def map(self, work: Callable[[slice], T], count: int) -> Iterator[T]:
        """Cut ``range(count)`` into blocks that fit, and do the ``work`` on each."""
        start = 0

        def attempt() -> T:
            return work(slice(start, start + self.rows))

        while start < count:
            yield until_it_fits(attempt, self.halve)
            start += self.rows
