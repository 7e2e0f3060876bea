"""How numerical work runs: compiled kernels, copies to a device, and pools of threads."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context
from functools import cache
from typing import Any, TypeVar, cast

import torch
from torch.overrides import TorchFunctionMode

from fvsvm.runtime.devices import explaining_full_gpu, full_precision
from fvsvm.runtime.machine import cores
from fvsvm.runtime.threads import set_own_threads

HAS_AVX2 = torch.backends.cpu.get_cpu_capability() == "AVX2"  # and nothing wider
HAS_AVX512 = torch.backends.cpu.get_cpu_capability() == "AVX512"
_HAS_WIDE_ONEDNN = HAS_AVX512 and torch.backends.mkldnn.is_available()
_COMPILED = ("cpu",)  # tests empty this, to take a GPU's path on a CPU
# oneDNN compiles a kernel for each new shape, which this many rows or multiplications repay.
_ONEDNN_ROWS, _ONEDNN_WORK = 512, 1 << 26
# Samples that a network's thread takes together. Shards hold whole tasks, so that a resumed run
# makes the batches of an unbroken one.
TASK_ROWS = 16
_THREAD_WORK = 1 << 20  # values, which take a few times as long as waking a thread
_RANDOM_FUNCTIONS = ("rand", "randn", "normal_", "uniform_", "kaiming_uniform_", "trunc_normal_")

T = TypeVar("T")
R = TypeVar("R")


def kernel(**options: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Compile a function with Numba.

    Kernels are serial and free the GIL, since ``parallel=True`` resets torch's thread count.
    Numba's cache notices changes to a kernel's own file only, so a kernel must not call one from
    another file, except as ``features.kernels.simd`` arranges. Nor does it notice a constant that
    follows ``HAS_AVX512``, which must therefore reach a kernel in the type of an argument.
    """
    import numba

    options = {"nogil": True, "fastmath": True, "error_model": "numpy"} | options

    def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
        try:
            return numba.njit(cache=True, **options)(function)
        except RuntimeError:  # no folder for the cache can be written
            return numba.njit(**options)(function)

    return compiled


def helper(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a part of a kernel, which allocates nothing.

    It is inlined, or else a fresh kernel would call another copy of it than a cached one does, and
    the two round differently.
    """
    return kernel(_nrt=False, forceinline=True)(function)


def uses_cpu_kernels(where: torch.Tensor | torch.device) -> bool:
    """Return whether compiled kernels do the work on a device. Elsewhere batched torch does."""
    return (where.device if isinstance(where, torch.Tensor) else where).type in _COMPILED


def linear(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None = None) -> torch.Tensor:
    """Return ``x @ weight.T + bias``, by oneDNN where that beats MKL.

    It does so on thin products, and it uses AMD's AVX-512.
    """
    repays = len(x) >= _ONEDNN_ROWS or len(x) * weight.numel() >= _ONEDNN_WORK
    if _HAS_WIDE_ONEDNN and x.is_cpu and x.dtype == torch.float32 and repays:
        return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")
    return torch.nn.functional.linear(x, weight, bias)


@contextmanager
def computing() -> Iterator[None]:
    """Work in full float32, and explain a full GPU. Every command and public method enters this."""
    with full_precision(), explaining_full_gpu():
        yield


def empty_for(device: torch.device, shape: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
    """Allocate host memory, pinned if it is bound for a GPU, so that its copy need not wait."""
    return torch.empty(shape, dtype=dtype, pin_memory=device.type == "cuda")


def to_device(values: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Copy from the host without waiting for the device."""
    return (values.pin_memory() if device.type == "cuda" else values).to(device, non_blocking=True)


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
def within_cores() -> Iterator[None]:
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


class _Pool(ThreadPoolExecutor):
    """A pool whose tasks see their caller's context variables, and use ``torch_threads``."""

    def __init__(self, workers: int, torch_threads: int) -> None:
        super().__init__(workers, "fvsvm", set_own_threads, (torch_threads,))

    def submit(self, function: Callable[..., R], /, *given: Any, **named: Any) -> Future[R]:
        return super().submit(copy_context().run, function, *given, **named)


def prefetch(items: Iterable[T], depth: int = 2) -> Iterator[T]:
    """Make the next few items on another thread, while the consumer works on this one."""
    iterator, end = iter(items), object()
    pool = _Pool(1, torch.get_num_threads())
    pending = deque(pool.submit(next, iterator, end) for _ in range(depth))
    try:
        while (item := pending.popleft().result()) is not end:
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
    threads = torch.get_num_threads()
    parts = max(int(min(threads, count, work / _THREAD_WORK)), 1)
    own, *rest = (slice(count * n // parts, count * (n + 1) // parts) for n in range(parts))
    others = [_workers(threads - 1, os.getpid()).submit(run, part) for part in rest]
    return [run(own), *(each.result() for each in others)]


def parallel_map(function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """Map in order over ``torch.get_num_threads()`` threads, a few items ahead of the consumer.

    Torch is single-threaded inside a worker, so results do not depend on the number of threads.
    """
    return _map_on(torch.get_num_threads(), function, items)  # the caller's, not the consumer's


def map_for(device: torch.device, function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """Map in order: on every thread where compiled kernels do the work, and in turn on a GPU."""
    return parallel_map(function, items) if uses_cpu_kernels(device) else map(function, items)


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


class OwnGenerator(TorchFunctionMode):
    """A context in which this thread draws initial weights from a generator of its own.

    ``fork_rng`` would rewind the global one, under the program's other threads too.
    """

    def __init__(self) -> None:
        super().__init__()
        self._generator = torch.Generator()

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if func.__name__ in _RANDOM_FUNCTIONS:
            kwargs = kwargs | {"generator": self._generator}
        return func(*args, **kwargs)
