"""A process labels its first few photos with the torch code that defines the features.

The kernels are several times as fast, but to import Numba and compile them takes seconds.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_pixels_left = 2_000_000  # as in 20 photos under `fv`
_IS_QUICK = ContextVar("is_quick", default=False)


@contextmanager
def quick_start(count: int, pixels_of_each: Callable[[], int]) -> Iterator[None]:
    """Around a prediction for so many samples, which all take the same path."""
    global _pixels_left
    if _pixels_left >= 0:
        _pixels_left -= count * pixels_of_each()
    token = _IS_QUICK.set(_pixels_left >= 0)
    try:
        yield
    finally:
        _IS_QUICK.reset(token)


def compiles() -> bool:
    """Whether a kernel is to do the work at hand. After one has, they do all later work too."""
    global _pixels_left
    if _IS_QUICK.get():
        return False
    _pixels_left = -1
    return True
