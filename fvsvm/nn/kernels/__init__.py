"""Numba kernels that compute the features on a CPU, and the switch that turns them on.

Each kernel names the torch code that defines its result, so a reader can skip this package. The
kernels are several times as fast, but importing Numba and compiling take seconds. A process
therefore labels its first few photos with the torch code.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_pixels_left = 2_000_000  # before the kernels take over: about 20 photos under `fv`
_IS_QUICK = ContextVar("is_quick", default=False)


@contextmanager
def quick_start(count: int, pixels_of_each: Callable[[], int]) -> Iterator[None]:
    """Use torch for a prediction on ``count`` samples, if few pixels have been seen so far.

    All the samples of one prediction take the same path.
    """
    global _pixels_left
    if _pixels_left >= 0:
        _pixels_left -= count * pixels_of_each()
    token = _IS_QUICK.set(_pixels_left >= 0)
    try:
        yield
    finally:
        _IS_QUICK.reset(token)


def uses_numba() -> bool:
    """Return True if a Numba kernel should do the work at hand, and False if torch should.

    Once a kernel has run, the kernels do all later work too.
    """
    global _pixels_left
    if _IS_QUICK.get():
        return False
    _pixels_left = -1
    return True
