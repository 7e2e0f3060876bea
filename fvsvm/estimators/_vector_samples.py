"""A Python caller's vectors, labels and weights, as the datasets of a fit."""

import dataclasses
from typing import Any

import numpy as np
import torch
from scipy.sparse import issparse
from sklearn.utils.validation import check_array, validate_data

from fvsvm._errors import FvsvmError
from fvsvm._labels import Labels, some
from fvsvm._progress import log
from fvsvm.data._matrices import require_matrix
from fvsvm.data._values import as_numbers, as_stored, is_bfloat16
from fvsvm.estimators._sample_weights import relative
from fvsvm.store._dataset import Dataset, Splits
from fvsvm.training._outliers import TOO_FAR, find_outliers

_WIDE = 1e4  # lists and whole numbers beyond this may have digits that float32 would lose


def read_matrix(estimator: Any, X: Any, name: str = "X", *, reset: bool = False) -> np.ndarray:
    """Floats (N, D), with scikit-learn's checks of the columns. Floats are not copied."""
    X = as_stored(X) if isinstance(X, torch.Tensor) else X
    if name != "X" and np.ndim(X) == 2 and np.shape(X)[1] != estimator.n_features_in_:
        raise FvsvmError(
            f"{name} has {np.shape(X)[1]} features, and X has {estimator.n_features_in_}: "
            "make both in the same way."
        )
    kinds = [np.float32, np.float64, np.float16]
    if isinstance(X, np.ndarray) and is_bfloat16(X):
        kinds.append(X.dtype.type)
    try:
        x = validate_data(estimator, X, reset=reset, dtype=kinds, ensure_all_finite=False)
    except TypeError:
        if not issparse(X) and (numbers := as_numbers(np.asarray(X))).dtype == float:
            require_matrix(numbers, name)  # names the row of pandas' NA
        raise
    require_matrix(x, name)
    if getattr(X, "dtype", None) != x.dtype == np.float32 and max(x.max(), -x.min()) > _WIDE:
        return check_array(X, dtype=np.float64)
    return x


def weighed(x: np.ndarray, labels: Labels, weights: np.ndarray, first_id: int = 0) -> Dataset:
    """Without the rows of no weight."""
    data = dataclasses.replace(Dataset.of(x, labels, first_id), weights=weights)
    return data if weights.all() else data.take(weights > 0)


def without_outliers(data: Dataset, name: str, first_id: int = 0) -> Dataset:
    """Leave out the rows of the matrix ``name`` that are far off, and name them."""
    if (is_outlier := find_outliers(data)).any():
        log.warning(
            f"In {name}, row {some((data.ids[is_outlier] - first_id).tolist())} is {TOO_FAR}"
        )
    return data.take(~is_outlier) if is_outlier.any() else data


def splits_of(train: Dataset, val: Dataset | None, *, refit: bool) -> Splits:
    """Both have weights, on one scale. Equal weights become none."""
    if val is None:
        return Splits(evened(train))
    whole = evened(train.concat(val))
    train_part, val_part = evened(train), evened(val)
    if whole.weights is not None and train_part.weights is not None:  # folds may mix the two
        train_part = dataclasses.replace(train, weights=whole.weights[: len(train)])
        val_part = dataclasses.replace(val, weights=whole.weights[len(train) :])
    return Splits(train_part, val_part, whole if refit else None)


def evened(data: Dataset) -> Dataset:
    assert data.weights is not None
    return dataclasses.replace(data, weights=relative(data.weights))
