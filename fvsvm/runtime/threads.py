"""Pools of threads, and torch's own thread count in a process that may be another program's."""

import ctypes
import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from functools import cache, partial
from typing import Any, TypeVar, cast

import torch

from fvsvm.runtime.machine import cores

# A symbol is also looked up in the libraries that this one links to: torch's own OpenMP and MKL.
_TORCH = ctypes.CDLL(torch._C.__file__) if sys.platform == "linux" else None
_PAUSE_SOFT = 1  # OpenMP's omp_pause_soft, which keeps every setting
_THREAD_WORK = 1 << 20  # values, which take a few times as long as waking a thread
_LENT: ContextVar[int] = ContextVar("lent", default=0)  # threads that `parallel_for` has from torch

T = TypeVar("T")
R = TypeVar("R")


def limit_threads(threads: int | None) -> None:
    """Bound the pools of torch, BLAS and OpenMP. fvsvm's own pools follow torch's.

    Torch starts with a thread for each of the machine's cores, even in a container that has few.
    """
    if threads is not None or torch.get_num_threads() > cores():
        from threadpoolctl import threadpool_limits

        threads = min(threads or torch.get_num_threads(), cores())
        threadpool_limits(threads)
        torch.set_num_threads(threads)


@contextmanager
def limiting_own_threads() -> Iterator[None]:
    """Keep this thread's torch to the allowed cores for a while, and leave other threads alone."""
    before, allowed = torch.get_num_threads(), cores()
    if before <= allowed:
        yield
        return
    try:
        set_own_threads(allowed)
        yield
    finally:
        set_own_threads(before)


@contextmanager
def lending_threads() -> Iterator[None]:
    """Leave torch one thread for a while, and ``parallel_for`` all.

    After each of torch's operations its other threads spin, on the cores that a kernel needs next.
    """
    before = torch.get_num_threads()
    token = _LENT.set(_LENT.get() or before)
    try:
        set_own_threads(1)
        yield
    finally:
        set_own_threads(before)
        _LENT.reset(token)


class _Pool(ThreadPoolExecutor):
    """A pool whose tasks see their caller's context variables, and use ``torch_threads``."""

    def __init__(self, workers: int, torch_threads: int) -> None:
        super().__init__(workers, "fvsvm", set_own_threads, (torch_threads,))

    def submit(self, function: Callable[..., R], /, *given: Any, **named: Any) -> Future[R]:
        return super().submit(copy_context().run, function, *given, **named)


def prefetch(items: Iterable[T]) -> Iterator[T]:
    """Make the next item on another thread, while the consumer works on this one."""
    iterator, end = iter(items), object()
    pool = _Pool(1, torch.get_num_threads())
    # Popped, or a failed future and this frame would hold each other, and so a full GPU's tensors.
    pending = [pool.submit(next, iterator, end)]
    try:
        while (item := pending.pop().result()) is not end:
            pending.append(pool.submit(next, iterator, end))
            yield cast(T, item)
            del item
    finally:
        pool.shutdown(cancel_futures=True)


@cache
def _workers(count: int, process: int) -> ThreadPoolExecutor:
    """Return a lasting pool. A forked ``process`` lacks its parent's threads, so it has its own."""
    return ThreadPoolExecutor(count, "fvsvm")


def parallel_for(run: Callable[[slice], R], count: int, work: float) -> list[R]:
    """Cut ``range(count)`` into a part for each thread, and ``run`` a kernel on all at once.

    ``work`` is about the number of values that they touch in all. Little of it wakes few threads.
    """
    threads = _LENT.get() or torch.get_num_threads()
    parts = max(int(min(threads, count, work / _THREAD_WORK)), 1)
    own, *rest = (slice(count * n // parts, count * (n + 1) // parts) for n in range(parts))
    others = [_workers(threads - 1, os.getpid()).submit(run, part) for part in rest]
    return [run(own), *(each.result() for each in others)]


def parallel_map(function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """Map in order over ``torch.get_num_threads()`` threads, a few items ahead of the consumer.

    Torch is single-threaded inside a worker, so results do not depend on the number of threads.
    """
    return _map_on(torch.get_num_threads(), function, items)  # the caller's, not the consumer's


def _map_on(threads: int, function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    if threads == 1:
        yield from map(function, items)
        return
    pool = _Pool(threads, 1)
    pending: deque[Future[R]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > 3 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def set_own_threads(count: int) -> None:
    """Set torch's thread count for this thread alone.

    ``torch.set_num_threads`` would also set that of every thread to come.
    """
    before = torch.get_num_threads()  # a thread's first call resets its count, so that comes first
    if _TORCH is None:
        torch.set_num_threads(count)
        restoring = threading.Thread(target=torch.set_num_threads, args=[before])
        restoring.start()
        restoring.join()
        return
    _TORCH.omp_set_num_threads(count)
    if torch.backends.mkl.is_available():
        _TORCH.MKL_Set_Num_Threads_Local(count)


# A forked child has none of its parent's threads, and GNU's OpenMP would wait for them for ever.
# So they end before a fork, and each process starts its own when it next needs them.
if _TORCH is not None:
    os.register_at_fork(before=partial(_TORCH.omp_pause_resource_all, _PAUSE_SOFT))
