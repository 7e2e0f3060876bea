"""Check and convert an estimator's ``y``, ``groups`` and ``sample_weight``.

Labels of any type become class numbers (N,), or a label matrix (N, C) if a sample has several.
"""

from contextlib import suppress
from typing import Any

import numpy as np
import torch
from scipy.sparse import issparse
from sklearn.utils.validation import column_or_1d

from fvsvm.data.arrays.values import as_array, as_numbers, is_missing
from fvsvm.data.labels import Label, as_label_matrix, first_few, names_as_array, repeated
from fvsvm.runtime.errors import FvsvmError
from fvsvm.runtime.limits import require_few_classes


def read_targets(
    y: Any, rows: int, suffix: str = "", samples: str = "X", columns: np.ndarray | None = None
) -> np.ndarray:
    """Check labels (N,), or a label matrix (N, C), that go with so many ``rows`` of ``samples``.

    If a model's ``columns`` have names, and so do those of ``y``, they take the model's order.
    """
    name = f"y{suffix}"
    if y is None:
        raise FvsvmError("A classifier requires y to be passed, but the target y is None.")
    targets = as_values(y, name)
    if targets.ndim not in (1, 2):
        raise FvsvmError(
            f"{name} is a {type(y).__name__} of shape {targets.shape}: pass a list of labels, or a "
            "matrix with a column for each class."
        )
    if targets.ndim == 1 or targets.shape[1] == 1:
        targets = column_or_1d(targets, warn=True)
    if len(targets) != rows:
        raise FvsvmError(
            f"{samples}{suffix} has {rows:,} rows and {name} has {len(targets):,}: "
            "give each row a label."
        )
    if targets.ndim == 2:
        targets = as_numbers(targets)[:, _column_order(y, columns, name)]
    if len(missing := _rows_with_missing(targets)):
        raise FvsvmError(
            f"Row {missing[0]} of {name} is NaN, infinity or None, or holds such a missing label: "
            "label it, or leave it out."
        )
    if targets.ndim == 2:
        return as_label_matrix(targets, name)
    if targets.dtype.kind == "f" and (fractions := targets != targets.round()).any():
        raise FvsvmError(
            f"Unknown label type: row {fractions.argmax()} of {name} is the continuous value "
            f"{targets[fractions.argmax()]}. Use whole numbers or text."
        )
    return targets


def column_names(y: Any) -> np.ndarray | None:
    """Return the names of a data frame's columns of labels, unless they are mere numbers from 0."""
    names = list(getattr(y, "columns", ()))
    if len(names) < 2 or names == list(range(len(names))):
        return None
    if twice := repeated(map(str, names)):
        raise FvsvmError(f"y has two columns called {twice[0]}: give each class its own name.")
    return names_as_array(class_names(np.fromiter(names, object)))


def _column_order(y: Any, wanted: np.ndarray | None, name: str) -> list[int] | slice:
    """Return where ``y`` has each of the ``wanted`` classes, if both have names to go by."""
    given = [*map(str, getattr(y, "columns", ()))]
    if wanted is None or not given:
        return slice(None)
    places, names = {name: place for place, name in enumerate(given)}, [*map(str, wanted.tolist())]
    if sorted(given) == sorted(names):
        return [places[name] for name in names]
    if column_names(y) is None or wanted.tolist() == list(range(len(wanted))):
        return slice(None)
    raise FvsvmError(
        f"The columns of {name} are not the model's classes "
        f"({first_few(sorted(places.keys() ^ {*names}))}): give it {first_few(names)}."
    )


def _rows_with_missing(targets: np.ndarray) -> np.ndarray:
    """Return the numbers of the rows that hold NaN, infinity or None."""
    if targets.dtype.kind in "fmM":
        return (~np.isfinite(targets)).nonzero()[0]
    if targets.dtype.kind in "OT":
        return np.frompyfunc(is_missing, 1, 1)(targets.astype(object)).nonzero()[0]
    return np.empty(0, int)


def unique_labels(targets: np.ndarray) -> np.ndarray:
    """Return the labels that occur: sorted, or as they first come if they cannot be compared."""
    if targets.ndim == 2:
        return np.arange(targets.shape[1])
    if targets.dtype != object:
        return np.unique(targets)
    found = list(dict.fromkeys(targets))
    with suppress(TypeError):
        found = sorted(found)
    return np.fromiter(found, object)


def classes_of(targets: np.ndarray, y: Any = None) -> np.ndarray:
    """Return the classes of a training set, as ``y`` names them. Refuse too few, and too many."""
    names = column_names(y)
    if len(classes := unique_labels(targets) if names is None else names) < 2:
        raise FvsvmError(f"y has only one class ({classes[0]}): a classifier needs at least two.")
    require_few_classes(len(classes), "y")
    return classes


def class_names(classes: np.ndarray) -> list[Label]:
    """Return the classes as a model's file can hold them: numbers, booleans or text."""
    return [
        name if type(name) in (str, int, float, bool) else str(name) for name in classes.tolist()
    ]


def encode_targets(
    targets: np.ndarray, classes: np.ndarray, like: np.ndarray, name: str
) -> np.ndarray:
    """Return class numbers (N,) or a label matrix (N, C), whichever the array ``like`` is."""
    if targets.ndim != like.ndim or targets.shape[1:] not in ((), classes.shape):
        form = "a label for each row" if like.ndim == 1 else f"a matrix of {len(classes)} columns"
        raise FvsvmError(f"{name} has shape {targets.shape}: as in training, it must be {form}.")
    if targets.ndim == 2:
        return targets
    numbers = {label: number for number, label in enumerate(classes.tolist())}
    labels = np.array([numbers.get(label, -1) for label in targets.tolist()], np.int64)
    if (labels < 0).any():
        row = (labels < 0).argmax()
        raise FvsvmError(
            f"Row {row} of {name} has the label {targets.tolist()[row]!r}, which is unseen in "
            "training: add training samples of that class, or leave the row out."
        )
    return labels


def as_values(given: Any, name: str) -> np.ndarray:
    """Convert to a dense array, in which each label or group keeps its type."""
    if issparse(given):
        return given.toarray()
    if isinstance(given, torch.Tensor):
        given = given.to_dense()
    if isinstance(given, list | tuple) and len({isinstance(each, str) for each in given}) > 1:
        return np.fromiter(given, object)  # NumPy would turn the numbers and NaN into text
    try:
        return as_array(given)
    except ValueError as error:
        raise FvsvmError(
            f"The rows of {name} differ in length: give each one value or, for several labels, a "
            "row of 0 and 1 as scikit-learn's MultiLabelBinarizer makes it."
        ) from error


# Groups and weights


def read_groups(groups: Any, count: int, samples: str = "rows") -> tuple[np.ndarray, list[str]]:
    """Return the number (N,) of each sample's group and their names, from values of any type."""
    numbers: dict[Any, int] = {}
    given = _one_each(groups, count, "groups", samples).tolist()
    for row, group in enumerate(given):
        if is_missing(group):
            raise FvsvmError(
                f"Row {row} of groups is NaN or None: give that sample a group of its own."
            )
        numbers.setdefault(group, len(numbers))
    return np.array([numbers[group] for group in given]), [*map(str, numbers)]


def read_weights(
    sample_weight: Any, count: int, samples: str = "rows", name: str = "sample_weight"
) -> np.ndarray:
    """Check the weights, and return a copy (N,) in float64. None stands for ones."""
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


def relative_weights(weights: np.ndarray) -> np.ndarray | None:
    """Scale weights so that the largest is 1. Return None if all those above 0 are equal."""
    return None if weights[weights > 0].min() == weights.max() else weights / weights.max()


def without_weightless_classes(targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Give each row of weight 0 the label of one that counts, so that it brings no class.

    No row is dropped, since messages call them by their numbers.
    """
    if weights.all():
        return targets
    return targets[np.where(weights > 0, np.arange(len(targets)), weights.argmax())]


def _one_each(given: Any, count: int, name: str, samples: str) -> np.ndarray:
    """Convert to an array (N,), and refuse any other shape."""
    values = as_values(given, name)
    if values.shape != (count,):
        raise FvsvmError(
            f"There are {count:,} {samples}, and {name} has shape {values.shape}: "
            "give each one value."
        )
    return values
