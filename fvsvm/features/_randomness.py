"""Building a library's module without a draw from torch's global generator."""

from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

_DRAWS = ("rand", "randn", "normal_", "uniform_", "kaiming_uniform_", "trunc_normal_")


class OwnGenerator(TorchFunctionMode):
    """Within it, this thread draws initial weights from a generator of its own.

    ``fork_rng`` would rewind the global one, under the program's other threads too.
    """

    def __init__(self) -> None:
        super().__init__()
        self._generator = torch.Generator()

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if func.__name__ in _DRAWS:
            kwargs = kwargs | {"generator": self._generator}
        return func(*args, **kwargs)
