"""Decide how a module computes: by torch or by a CPU kernel, and in which precision."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, Generic, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual

from fvsvm.runtime.compute import uses_cpu_kernels
from fvsvm.runtime.devices import exact_products, full_precision

T = TypeVar("T")


def has_values(tensor: Tensor) -> bool:
    """Return True if Python may read a tensor: not while it is compiled, traced or vmapped."""
    if torch.compiler.is_compiling() or torch.jit.is_tracing():
        return False
    return not (tensor.is_meta or torch._C._are_functorch_transforms_active())


def is_plain_cpu(*tensors: Tensor) -> bool:
    """Return True if NumPy or a kernel may do the work: on a CPU, with no gradient to keep.

    The tensors share a device.
    """
    if not (has_values(tensors[0]) and uses_cpu_kernels(tensors[0])):
        return False
    if torch.is_grad_enabled() and any(each.requires_grad for each in tensors):
        return False
    return all(unpack_dual(each).tangent is None for each in tensors)


def working_dtype(*tensors: Tensor) -> torch.dtype:
    """Return float64 if a tensor has it, and else float32. Half precision is never enough."""
    return torch.float64 if torch.float64 in [each.dtype for each in tensors] else torch.float32


def widened(x: Tensor, *others: Tensor) -> Tensor:
    """Return ``x`` in the ``working_dtype`` of all."""
    dtype = working_dtype(x, *others)
    return x if x.dtype == dtype else x.to(dtype)


def as_array(tensor: Tensor) -> np.ndarray:
    """Return a CPU tensor's values as a contiguous array, which shares them if it can."""
    return np.ascontiguousarray((tensor.detach() if tensor.requires_grad else tensor).numpy())


def widest_dtype(device: torch.device) -> torch.dtype:
    """Return float64, on all devices that have it."""
    return torch.float32 if device.type == "mps" else torch.float64


def exact(device: torch.device) -> AbstractContextManager[Any]:
    """Suspend autocast and TF32, which move a Fisher vector by several percent.

    Compiled code cannot change torch's settings, so there only autocast is suspended.
    """
    if torch.compiler.is_compiling():
        return torch.autocast(device.type, enabled=False)
    return _exact(device)


@contextmanager
def _exact(device: torch.device) -> Iterator[None]:
    is_other = device.type not in ("cpu", "cuda") and torch.amp.is_autocast_available(device.type)
    autocast = torch.autocast(device.type, enabled=False) if is_other else nullcontext()
    with full_precision(), exact_products(device), autocast:
        yield


def matmul(a: Tensor, b: Tensor) -> Tensor:
    """Return ``a @ b``, with a gradient that autocast does not round in compiled code.

    The compiler traces a backward pass under its caller's autocast, whatever ``exact`` suspended.
    It cannot take a custom backward pass through ``vmap`` or ``torch.func``.
    """
    if torch.compiler.is_compiling() and not torch._C._are_functorch_transforms_active():
        return _Matmul.apply(a, b)
    return a @ b


class _Matmul(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, a: Tensor, b: Tensor) -> Tensor:
        ctx.save_for_backward(a, b)
        return a @ b

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        with exact(gradient.device):
            return torch.func.vjp(torch.matmul, *ctx.saved_tensors)[1](gradient)


class Memo(Generic[T]):
    """What was last derived from some CPU tensors, kept for as long as their values stay the same.

    It compares the values, since a write through ``.data`` or NumPy changes no tensor's version.
    A copy or a pickle starts empty.
    """

    def __init__(self) -> None:
        self._last: tuple[object, T] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Memo, ()

    def get(self, dtype: torch.dtype, tensors: Sequence[Tensor], derive: Callable[[], T]) -> T:
        """Return ``derive()``, which must depend only on the ``tensors`` and the ``dtype``."""
        held = (each.float() if each.dtype == torch.bfloat16 else each for each in tensors)
        key = dtype, [as_array(each).tobytes() for each in held]  # NumPy has no bfloat16
        if (last := self._last) is None or last[0] != key:
            last = self._last = key, derive()
        return last[1]
