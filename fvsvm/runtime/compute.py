"""How numerical work runs: compiled kernels, matrix products and copies to a device."""

import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch.overrides import TorchFunctionMode

from fvsvm.runtime.devices import explaining_full_gpu, full_precision
from fvsvm.runtime.threads import parallel_map

HAS_AVX2 = torch.backends.cpu.get_cpu_capability() == "AVX2"  # and nothing wider
HAS_AVX512 = torch.backends.cpu.get_cpu_capability() == "AVX512"
_HAS_WIDE_ONEDNN = HAS_AVX512 and torch.backends.mkldnn.is_available()
_COMPILED = ("cpu",)  # tests empty this, to take a GPU's path on a CPU
# oneDNN compiles a kernel for each new shape, which this many rows or multiplications repay.
_ONEDNN_ROWS, _ONEDNN_WORK = 512, 1 << 26
# Samples that a network's thread takes together. Shards hold whole tasks, so that a resumed run
# makes the batches of an unbroken one.
TASK_ROWS = 16
_RANDOM_FUNCTIONS = ("rand", "randn", "normal_", "uniform_", "kaiming_uniform_", "trunc_normal_")

T = TypeVar("T")
R = TypeVar("R")


def kernel(**options: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Compile a function with Numba.

    Kernels are serial and free the GIL, since ``parallel=True`` resets torch's thread count.
    Numba's cache notices changes to a kernel's own file only, so a kernel must not call one from
    another file, except as ``runtime.simd`` arranges. Nor does it notice a constant that
    follows ``HAS_AVX512``, which must therefore reach a kernel in the type of an argument.
    """
    import numba

    options = {"nogil": True, "fastmath": True, "error_model": "numpy"} | options
    options["no_cfunc_wrapper"] = True  # no C code calls a kernel

    def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
        # Numba lists a kernel before it writes it. Another process, or a kill, between the two
        # would find the code of an earlier install under the same name.
        install = Path(function.__code__.co_filename).stat().st_mtime, numba.__version__
        function.__qualname__ += f"_{zlib.crc32(repr(install).encode()):08x}"
        try:
            return numba.njit(cache=True, **options)(function)
        except RuntimeError:  # no folder for the cache can be written
            return numba.njit(**options)(function)

    return compiled


def helper(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a part of a kernel, which allocates nothing. Python cannot call it.

    It is inlined, or else a fresh kernel would call another copy of it than a cached one does, and
    the two round differently.
    """
    return kernel(_nrt=False, forceinline=True, no_cpython_wrapper=True)(function)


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


def pinned_empty(device: torch.device, shape: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
    """Allocate host memory, pinned if it is bound for a GPU, so that its copy need not wait."""
    return torch.empty(shape, dtype=dtype, pin_memory=device.type == "cuda")


def to_device(values: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Copy from the host without waiting for the device."""
    return (values.pin_memory() if device.type == "cuda" else values).to(device, non_blocking=True)


def map_on_device(
    device: torch.device, function: Callable[[T], R], items: Iterable[T]
) -> Iterator[R]:
    """Map in order: on every thread where compiled kernels do the work, and in turn on a GPU."""
    return parallel_map(function, items) if uses_cpu_kernels(device) else map(function, items)


class LocalRngMode(TorchFunctionMode):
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
