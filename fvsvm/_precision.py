"""The precision of float32 products, which torch sets for the whole process."""

import os
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any

import torch

_BACKENDS: Any = torch.backends
_LOCK = threading.RLock()
_callers_settings = ExitStack()  # closing it brings them back
_pins = 0  # blocks of `full_precision` that are open, on all threads

if hasattr(os, "register_at_fork"):  # a thread that held the lock would not live on in the child
    os.register_at_fork(
        before=_LOCK.acquire, after_in_parent=_LOCK.release, after_in_child=_LOCK.release
    )


@contextmanager
def full_precision() -> Iterator[None]:
    """Suspend a caller's autocast, TF32 and bfloat16, which round the inputs of every product."""
    with ExitStack() as stack:
        for kind in filter(torch.is_autocast_enabled, ("cpu", "cuda")):
            stack.callback(torch.set_autocast_enabled, kind, True)
            torch.set_autocast_enabled(kind, False)
        _pin()
        stack.callback(_unpin)
        yield


def fast_products(device: torch.device) -> AbstractContextManager[None]:
    """TF32 on a GPU, which keeps 10 bits of each input. SGD's own noise is far larger."""
    return _holding("tf32", _BACKENDS.cuda.matmul) if device.type == "cuda" else nullcontext()


def exact_products(device: torch.device) -> AbstractContextManager[None]:
    """Full float32 on a GPU, in convolutions too, even while another thread takes SGD steps."""
    backends = _BACKENDS.cuda.matmul, _BACKENDS.cudnn, _BACKENDS.cudnn.conv
    return _holding("ieee", *backends) if device.type == "cuda" else nullcontext()


def _pin() -> None:
    global _pins
    with _LOCK:
        _pins += 1
        if _pins > 1:
            return
        for backend in (_BACKENDS.cuda.matmul, _BACKENDS.mkldnn.matmul, _BACKENDS.mkldnn.conv):
            _callers_settings.callback(_restore, backend, backend.fp32_precision)
            if backend.fp32_precision not in ("none", "ieee"):
                backend.fp32_precision = "ieee"
        # Torch's older interface must agree, or its getters raise. Lightning calls one.
        if (older := torch.get_float32_matmul_precision()) != "highest":
            _callers_settings.callback(torch.set_float32_matmul_precision, older)
            torch.set_float32_matmul_precision("highest")


def _unpin() -> None:
    global _pins
    with _LOCK:
        _pins -= 1
        if not _pins:
            _callers_settings.close()


@contextmanager
def _holding(precision: str, *backends: Any) -> Iterator[None]:
    with _LOCK, ExitStack() as stack:
        for backend in backends:
            if backend.fp32_precision != precision:
                stack.callback(_restore, backend, backend.fp32_precision)
                backend.fp32_precision = precision
        yield


def _restore(backend: Any, precision: str) -> None:
    """Reading does not show whether a value was inherited, so inheriting is tried first."""
    for value in ("none", precision):
        if backend.fp32_precision != precision:
            backend.fp32_precision = value
