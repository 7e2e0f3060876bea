"""Check the modules' arguments and tensors, with errors that name the argument and its shape."""

from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from fvsvm.nn.dispatch import has_values, working_dtype
from fvsvm.runtime.errors import FvsvmError, first_line, require


def whole_number(name: str, value: Any, least: int = 1) -> int:
    """Return an argument as an ``int``, or refuse it."""
    valid = isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= least
    require(valid, name, repr(value), f"a whole number from {least}")
    require(int(value) < 2**63, name, value, "a number below 2**63")
    return int(value)


def flag(name: str, value: Any) -> bool:
    """Return an argument as a ``bool``, or refuse it."""
    require(isinstance(value, bool | np.bool_), name, repr(value), "True or False")
    return bool(value)


def is_number(value: object) -> bool:
    """Return True for a real number of Python's or NumPy's."""
    return isinstance(value, Real) and not isinstance(value, bool)


def as_tensor(name: str, value: Any) -> Tensor:
    """Return a copy of a tensor, an array, a data frame or a list, without any gradient."""
    if isinstance(value, Tensor):
        return value.detach().clone(memory_format=torch.contiguous_format)
    try:
        return torch.tensor(value if isinstance(value, Sequence) else np.array(value, order="C"))
    except (TypeError, ValueError, RuntimeError) as error:
        raise FvsvmError(f"{name} must be an array of numbers ({first_line(error)}).") from error


def require_shape(name: str, value: Any, *shapes: Sequence[int | str]) -> None:
    """Refuse all but a tensor of one of the ``shapes``.

    A letter stands for any size, and a leading ``"..."`` for any number of sizes.
    """
    if isinstance(value, Tensor) and any(_fits(value.shape, shape) for shape in shapes):
        return
    wanted = " or ".join(str(tuple(shape)).replace("'", "") for shape in shapes)
    found = tuple(value.shape) if isinstance(value, Tensor) else f"a {type(value).__name__}"
    raise FvsvmError(f"{name} must be a tensor of shape {wanted}, not {found}.")


def require_floats(name: str, value: Any, *shapes: Sequence[int | str]) -> None:
    """Refuse all but a floating-point tensor of one of the ``shapes``."""
    require_shape(name, value, *shapes)
    if not value.is_floating_point():
        raise FvsvmError(f"{name} must hold floating-point numbers, not {value.dtype}.")


def require_finite(name: str, value: Tensor) -> None:
    """Refuse NaN and infinity, where the values can be read."""
    if not (has_values(value) and value.numel()):
        return
    if not torch.stack(value.detach().aminmax()).isfinite().all():
        raise FvsvmError(f"There is NaN or infinity in {name}: remove it.")


def require_same_device(name: str, value: Tensor, other_name: str, other: Tensor) -> None:
    """Refuse two tensors on different devices."""
    if value.device != other.device:
        raise FvsvmError(
            f"The device of {name} is {value.device}, and that of {other_name} is "
            f"{other.device}: move one with .to()."
        )


class Fitted(nn.Module):
    """A module whose tensors are NaN until it is fitted or loaded."""

    _is_fitted = False  # once True, a GPU need not be asked again

    def _require_fitted(self, tensor: Tensor) -> None:
        if has_values(tensor) and not self._is_fitted:
            if tensor[(0,) * tensor.ndim].isnan():
                raise FvsvmError(
                    f"This {type(self).__name__} is not fitted: call fit, or load a state dict."
                )
            self._is_fitted = True


def training_rows(module: nn.Module, x: Any, dimension: int, least: int) -> Tensor:
    """Check what a ``fit`` is given, and return it as rows (T, ``dimension``).

    The module and the rows meet on whichever device is not the CPU, and in the wider precision.
    """
    x = x if isinstance(x, Tensor) else as_tensor("x", x)
    require_floats("x", x, ("...", "T", dimension))
    rows = x.detach().flatten(0, -2)
    if len(rows) < least:
        raise FvsvmError(
            f"x has the shape {tuple(x.shape)}, and this {type(module).__name__} needs at least "
            f"{least} rows to fit: give more."
        )
    require_finite("x", rows)
    own = next(module.buffers())
    device, dtype = own.device if rows.is_cpu else rows.device, working_dtype(own, rows)
    module.to(device, dtype)
    return rows.to(device, dtype)


def _fits(found: Sequence[int], shape: Sequence[int | str]) -> bool:
    if shape[0] == "...":
        shape, found = shape[1:], found[1 - len(shape) :]
    return len(found) == len(shape) and all(
        isinstance(wanted, str) or size == wanted for size, wanted in zip(found, shape, strict=True)
    )
