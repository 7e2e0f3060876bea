"""An estimator's ``y``, from labels of any type to class numbers or a label matrix."""

from contextlib import suppress
from typing import Any

import numpy as np
import torch
from scipy.sparse import issparse
from sklearn.utils.validation import column_or_1d

from fvsvm._errors import FvsvmError
from fvsvm._labels import Label, as_label_matrix
from fvsvm._limits import require_few_classes
from fvsvm.data._values import as_array, as_numbers, is_missing


def read_targets(y: Any, rows: int, suffix: str = "", samples: str = "X") -> np.ndarray:
    """Check labels (N,), or a label matrix (N, C), that go with so many ``rows`` of ``samples``."""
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
        targets = as_numbers(targets)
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


def _rows_with_missing(targets: np.ndarray) -> np.ndarray:
    if targets.dtype.kind in "fmM":
        return (~np.isfinite(targets)).nonzero()[0]
    if targets.dtype.kind in "OT":
        return np.frompyfunc(is_missing, 1, 1)(targets.astype(object)).nonzero()[0]
    return np.empty(0, int)


def distinct(targets: np.ndarray) -> np.ndarray:
    """Sorted, or in the order of their first rows if they cannot be compared."""
    if targets.ndim == 2:
        return np.arange(targets.shape[1])
    if targets.dtype != object:
        return np.unique(targets)
    found = list(dict.fromkeys(targets))
    with suppress(TypeError):
        found = sorted(found)
    return np.fromiter(found, object)


def classes_of(targets: np.ndarray) -> np.ndarray:
    if len(classes := distinct(targets)) < 2:
        raise FvsvmError(f"y has only one class ({classes[0]}): a classifier needs at least two.")
    require_few_classes(len(classes), "y")
    return classes


def names_of(classes: np.ndarray) -> list[Label]:
    """As a model's file can hold them."""
    return [
        name if type(name) in (str, int, float, bool) else str(name) for name in classes.tolist()
    ]


def encode_targets(
    targets: np.ndarray, classes: np.ndarray, like: np.ndarray, name: str
) -> np.ndarray:
    """Class numbers or a label matrix, in the form of the array ``like``."""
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
    """An array in which each label, or group, keeps its type."""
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
