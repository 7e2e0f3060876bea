"""An estimator's ``sample_weight`` and ``groups``."""

from typing import Any

import numpy as np

from fvsvm._errors import FvsvmError
from fvsvm.data._values import as_numbers, is_missing
from fvsvm.estimators._targets import as_values


def read_groups(groups: Any, count: int, samples: str = "rows") -> np.ndarray:
    """A number (N,) for each group, from values of any type."""
    numbers: dict[Any, int] = {}
    given = _one_each(groups, count, "groups", samples).tolist()
    for row, group in enumerate(given):
        if is_missing(group):
            raise FvsvmError(
                f"Row {row} of groups is NaN or None: give that sample a group of its own."
            )
        numbers.setdefault(group, len(numbers))
    return np.array([numbers[group] for group in given])


def read_weights(
    sample_weight: Any, count: int, samples: str = "rows", name: str = "sample_weight"
) -> np.ndarray:
    """A copy (N,) in float64. None stands for ones."""
    if sample_weight is None:
        return np.ones(count)
    weights = as_numbers(_one_each(sample_weight, count, name, samples))
    if weights.dtype.kind not in "biuf":
        raise FvsvmError(f"{name} holds {weights.dtype}: use finite numbers from 0.")
    if (wrong := ~np.isfinite(weights) | (weights < 0)).any():
        row = wrong.argmax()
        raise FvsvmError(f"Row {row} of {name} is {weights[row]}: use finite numbers from 0.")
    if not weights.any():
        raise FvsvmError(f"{name} is zero throughout: give some {samples} a weight above 0.")
    return weights.astype(float)


def relative(weights: np.ndarray) -> np.ndarray | None:
    """With 1 for the largest, or None if those above 0 are equal."""
    return None if weights[weights > 0].min() == weights.max() else weights / weights.max()


def weighed_targets(targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Each row of no weight gets the label of one that counts, so that it brings no class.

    The other rows keep their numbers, by which messages call them.
    """
    if weights.all():
        return targets
    return targets[np.where(weights > 0, np.arange(len(targets)), weights.argmax())]


def _one_each(given: Any, count: int, name: str, samples: str) -> np.ndarray:
    values = as_values(given, name)
    if values.shape != (count,):
        raise FvsvmError(
            f"There are {count:,} {samples}, and {name} has shape {values.shape}: "
            "give each one value."
        )
    return values
