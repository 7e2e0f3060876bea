"""Devices: finding one that works, coping when its memory is full, and its float32 precision."""

import os
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any, TypeVar

import torch

from fvsvm.runtime.errors import FvsvmError, first_line, is_host_oom
from fvsvm.runtime.logging import log
from fvsvm.runtime.machine import available_memory

CPU = torch.device("cpu")
_USE_CPU = "use trainer.accelerator=cpu (in Python, device='cpu')"

T = TypeVar("T")

# Torch sets the precision of float32 products for the whole process.
_BACKENDS: Any = torch.backends
_LOCK = threading.RLock()
_callers_settings = ExitStack()  # closing it brings them back
_open_blocks = 0  # of `full_precision`, on all threads

if hasattr(os, "register_at_fork"):  # a thread that held the lock would not live on in the child
    os.register_at_fork(
        before=_LOCK.acquire, after_in_parent=_LOCK.release, after_in_child=_LOCK.release
    )


def find_device(name: str | torch.device) -> torch.device:
    """Turn ``auto``, ``cpu``, ``cuda`` or ``cuda:1`` into a device that works."""
    device = named_device(name)
    if fault := device_fault(device):
        return fall_back_to_cpu(fault, is_auto=name == "auto")
    return device


def named_device(name: str | torch.device) -> torch.device:
    """Turn a name into a device that is present, without the test that would take its memory."""
    if name == "auto":
        return torch.device("cuda", 0) if torch.cuda.is_available() else CPU
    kind, _, index = str(name).partition(":")
    if kind == "cpu":
        return CPU
    if kind != "cuda" or (index and not index.isdecimal()):
        raise FvsvmError(f"Unknown device {name}: use auto, cpu, cuda or cuda:<number>.")
    if int(index or 0) >= (count := torch.cuda.device_count()):
        raise FvsvmError(
            f"GPU {index or 0} was asked for, but torch finds {count} CUDA GPUs here: "
            f"{_USE_CPU}, or check the driver."
        )
    return torch.device("cuda", int(index or 0))


def device_fault(device: torch.device) -> str | None:
    """Return why a small product fails on a device, or None. Torch lists cards it cannot use."""
    if device.type != "cuda":
        return None
    try:
        ones = torch.ones(2, 2, device=device)
        (ones @ ones).cpu()
    except Exception as error:  # the driver, CUDA's start and the kernels each have their types
        return f"GPU {device.index} cannot be used ({first_line(error)})"
    return None


def fall_back_to_cpu(fault: str, *, is_auto: bool) -> torch.device:
    """Fall back on the CPU with a warning, or refuse if the faulty GPU was asked for."""
    if not is_auto:
        raise FvsvmError(
            f"{fault}: check that it has free memory and that this build of torch supports it, "
            f"or {_USE_CPU}."
        )
    log.warning(f"{fault}, so the CPU does the work")
    return CPU


def free_memory(device: torch.device) -> int:
    """Return a device's free bytes. On a GPU they include those that torch holds unused."""
    if device.type != "cuda":
        return available_memory()
    spare = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + spare


class GpuFullError(FvsvmError, torch.OutOfMemoryError):
    """The GPU is out of memory. It is torch's error too, for programs that catch that one."""


def is_gpu_oom(error: BaseException) -> bool:
    """Return whether an error means a full GPU. CUDA, cuBLAS and cuDNN each have their own."""
    says_so = re.search("CUDA.* out of memory|STATUS_.*ALLOC.*_FAILED", str(error))
    return isinstance(error, torch.OutOfMemoryError) or bool(says_so)


def is_out_of_memory(error: BaseException) -> bool:
    """Return whether an error means a full GPU or host, for which no file or rank is to blame."""
    return is_gpu_oom(error) or is_host_oom(error)


@contextmanager
def explaining_full_gpu() -> Iterator[None]:
    """Turn the error of a full GPU into one that names the cures."""
    try:
        yield
    except RuntimeError as error:
        if isinstance(error, GpuFullError) or not is_gpu_oom(error):
            raise
        raise GpuFullError(
            "The GPU is out of memory: free some of it, use fewer dimensions "
            f"(features.gaussians) or more GPUs, or {_USE_CPU}."
        ) from error


def retry_on_oom(work: Callable[[], T], shrink: Callable[[], bool]) -> T:
    """Try again whenever the GPU is full, for as long as ``shrink`` can make the work smaller."""
    while True:
        try:
            return work()
        except RuntimeError as error:
            if not (is_gpu_oom(error) and shrink()):
                raise


class BlockSize:
    """The most ``rows`` that go to a GPU at a time. Whenever it is full, they are halved."""

    def __init__(self, rows: int, least: int = 1) -> None:
        self.rows, self._usual, self._least = rows, rows, least

    @property
    def share(self) -> float:
        """The fraction of the usual rows that a block has now."""
        return self.rows / self._usual

    def halve(self) -> bool:
        """Halve the rows, or return False if they are already the fewest allowed."""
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
            yield retry_on_oom(attempt, self.halve)
            start += self.rows


@contextmanager
def full_precision() -> Iterator[None]:
    """Suspend a caller's autocast, TF32 and bfloat16, which round the inputs of every product."""
    with ExitStack() as stack:
        for kind in filter(torch.is_autocast_enabled, ("cpu", "cuda")):
            stack.callback(torch.set_autocast_enabled, kind, True)
            torch.set_autocast_enabled(kind, False)
        _enter_full_precision()
        stack.callback(_leave_full_precision)
        yield


def fast_products(device: torch.device) -> AbstractContextManager[None]:
    """Allow TF32 on a GPU, which keeps 10 bits of each input. SGD's own noise is far larger."""
    return _holding("tf32", _BACKENDS.cuda.matmul) if device.type == "cuda" else nullcontext()


def exact_products(device: torch.device) -> AbstractContextManager[None]:
    """Hold a GPU to full float32, in convolutions too, even while another thread runs SGD."""
    backends = _BACKENDS.cuda.matmul, _BACKENDS.cudnn, _BACKENDS.cudnn.conv
    return _holding("ieee", *backends) if device.type == "cuda" else nullcontext()


def _enter_full_precision() -> None:
    global _open_blocks
    with _LOCK:
        _open_blocks += 1
        if _open_blocks > 1:
            return
        for backend in (_BACKENDS.cuda.matmul, _BACKENDS.mkldnn.matmul, _BACKENDS.mkldnn.conv):
            _callers_settings.callback(_restore, backend, backend.fp32_precision)
            if backend.fp32_precision not in ("none", "ieee"):
                backend.fp32_precision = "ieee"
        # Torch's older interface must agree, or its getters raise. Lightning calls one.
        if (older := torch.get_float32_matmul_precision()) != "highest":
            _callers_settings.callback(torch.set_float32_matmul_precision, older)
            torch.set_float32_matmul_precision("highest")


def _leave_full_precision() -> None:
    global _open_blocks
    with _LOCK:
        _open_blocks -= 1
        if not _open_blocks:
            _callers_settings.close()


@contextmanager
def _holding(precision: str, *backends: Any) -> Iterator[None]:
    """Set these backends' precision, and keep other threads from changing it meanwhile."""
    with _LOCK, ExitStack() as stack:
        for backend in backends:
            if backend.fp32_precision != precision:
                stack.callback(_restore, backend, backend.fp32_precision)
                backend.fp32_precision = precision
        yield


def _restore(backend: Any, precision: str) -> None:
    """Set a backend's precision back, by inheritance if possible: reading does not show which."""
    for value in ("none", precision):
        if backend.fp32_precision != precision:
            backend.fp32_precision = value
