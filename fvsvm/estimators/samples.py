"""Turn a user's vectors into the trainer's datasets, and any samples into a manifest."""

import dataclasses
import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy.sparse import issparse
from sklearn.utils.validation import check_array, validate_data

from fvsvm.data.arrays.values import as_array, as_numbers, as_stored, is_bfloat16, require_matrix
from fvsvm.data.images.loading import ImageLike, LazyImage, as_image_list
from fvsvm.data.inputs import BagInput, Input, VectorInput
from fvsvm.data.labels import Label, Labels, first_few
from fvsvm.data.manifest import Manifest, Sample, VectorArrays, label_matrix
from fvsvm.estimators.targets import read_groups, relative_weights
from fvsvm.evaluation.duplicates import find_vector_copies, join_groups
from fvsvm.runtime.errors import FvsvmError
from fvsvm.runtime.logging import log
from fvsvm.store.dataset import Dataset, Splits
from fvsvm.training.folds import is_tiny
from fvsvm.training.moments import TOO_FAR, find_outliers

_WIDE = 1e4  # lists and whole numbers beyond this may have digits that float32 would lose
_LEAST_COPIES = 1 / 20  # of the rows; with fewer, and equal weights, none are merged
# Features with few values make rows equal by chance. Each is then a sample of its own, and folds
# that held out all its equals would mislead. It shows in so many copies of the mean row,
_CHANCE_COPIES = 10
_CHANCE_CONFLICTS = 1 / 10  # or in this share of rows whose vector has another label too
_FIRST_COLUMNS, _GROWTH = 8, 4  # the width of the first slab that is compared, and its growth
_BLOCK_VALUES = 1 << 16  # that are hashed at a time


def read_matrix(estimator: Any, X: Any, name: str = "X", *, reset: bool = False) -> np.ndarray:
    """Return ``X`` as floats (N, D), after scikit-learn's checks. Floats are not copied."""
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


def weighted_dataset(
    x: np.ndarray, labels: Labels, weights: np.ndarray, first_id: int = 0
) -> Dataset:
    """Return the rows as a dataset with these weights, without those of weight 0."""
    data = dataclasses.replace(Dataset.of(x, labels, first_id), weights=weights)
    return data if weights.all() else data.take(weights > 0)


def without_outliers(data: Dataset, name: str, first_id: int = 0) -> Dataset:
    """Leave out the rows of the matrix ``name`` that are far off, and name them."""
    if (is_outlier := find_outliers(data)).any():
        log.warning(
            f"In {name}, row {first_few((data.ids[is_outlier] - first_id).tolist())} is {TOO_FAR}"
        )
    return data.take(~is_outlier) if is_outlier.any() else data


def splits_of(train: Dataset, val: Dataset | None, *, refit: bool) -> Splits:
    """Return the splits of a fit, from datasets whose weights are on one scale."""
    if val is None:
        return Splits(with_relative_weights(train))
    whole = with_relative_weights(train.concat(val))
    train_part, val_part = with_relative_weights(train), with_relative_weights(val)
    if whole.weights is not None and train_part.weights is not None:  # folds may mix the two
        train_part = dataclasses.replace(train, weights=whole.weights[: len(train)])
        val_part = dataclasses.replace(val, weights=whole.weights[len(train) :])
    return Splits(train_part, val_part, whole if refit else None)


def with_relative_weights(data: Dataset) -> Dataset:
    """Scale a dataset's weights to at most 1, or drop them if they are equal."""
    assert data.weights is not None
    return dataclasses.replace(data, weights=relative_weights(data.weights))


# Copies among the vectors


def with_copies_grouped(train: Dataset, val: Dataset | None) -> Dataset:
    """Join the groups of near-copies, so that none validates another.

    Nothing changes if ``val`` is so large that no fold is drawn.
    """
    if val is not None and not is_tiny(val):
        return train
    copies = find_vector_copies(train.vectors, train.labels.strata())
    joined = join_groups(np.unique(train.groups, return_inverse=True)[1], copies)
    if joined is None:
        return train
    # They keep their numbers, which differ from those of `val`.
    firsts = np.unique(joined, return_index=True)[1]
    return dataclasses.replace(train, groups=train.groups[firsts[joined]])


def merge_copies(data: Dataset, x: np.ndarray, *, grouped: bool) -> Dataset:
    """Merge equal rows into one with their summed weight, in an order that only content decides.

    A weight of 3 then gives the same model as three copies. ``data`` has weights, and its ids are
    rows of ``x``. If it is ``grouped``, copies in two groups stay apart.
    """
    assert data.weights is not None
    fewest = _LEAST_COPIES * len(data) if relative_weights(data.weights) is None else 0
    if (vectors := _rank_rows(x, data.ids, fewest)) is None:
        return data
    labels = data.labels.values.reshape(len(data), -1)
    samples = _break_ties(vectors, _row_hashes(labels, np.arange(len(data)), slice(None)))
    ranks = _break_ties(samples, data.groups) if grouped else samples
    _, firsts = np.unique(ranks, return_index=True)
    conflicts = (samples.max() - vectors.max()) / (samples.max() + 1)
    by_chance = len(data) > _CHANCE_COPIES * len(firsts) or conflicts > _CHANCE_CONFLICTS
    if by_chance or len(data) - len(firsts) < fewest:
        return data
    return dataclasses.replace(data.take(firsts), weights=np.bincount(ranks, data.weights))


def _rank_rows(x: np.ndarray, rows: np.ndarray, fewest: float) -> np.ndarray | None:
    """Return numbers (N,) that equal rows share, or None if under ``fewest`` rows are copies.

    Ever wider slabs of columns are read, of only those rows that are still tied.
    """
    ranks, start, width = np.zeros(len(rows), int), 0, _FIRST_COLUMNS
    while start < x.shape[1] and (is_tied := np.bincount(ranks)[ranks] > 1).any():
        keys = np.zeros(len(rows), np.uint64)
        keys[is_tied] = _row_hashes(x, rows[is_tied], slice(start, start + width))
        if np.count_nonzero(np.diff(np.sort(keys[is_tied])) == 0) < fewest:
            return None
        ranks, start, width = _break_ties(ranks, keys), start + width, width * _GROWTH
    return ranks


def _break_ties(ranks: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Return new ranks from 0, in which ``keys`` break the ties."""
    _, places = np.unique(keys, return_inverse=True)
    return np.unique(ranks * len(ranks) + places, return_inverse=True)[1]


def _row_hashes(x: np.ndarray, rows: np.ndarray, columns: slice) -> np.ndarray:
    """Return a 64-bit hash (N,) of each row's values in these columns, whatever their type."""
    width = x[:0, columns].shape[1]
    factors = np.random.default_rng(0).integers(1 << 64, size=width, dtype=np.uint64) | 1
    hashes, step = np.empty(len(rows), np.uint64), max(_BLOCK_VALUES // width, 1)
    for start in range(0, len(rows), step):
        values = x[rows[start : start + step], columns].astype(np.float64) + 0.0  # -0 becomes 0
        bits = values.view(np.uint64)
        bits = (bits ^ (bits >> 32)) * factors
        hashes[start : start + step] = (bits ^ (bits >> 29)).sum(1)
    return hashes


# Images


def read_image_list(given: Any) -> list[ImageLike]:
    """Return a user's images as a list, in which a row of an array or a table is one image."""
    if isinstance(given, set | frozenset):
        raise FvsvmError("A set of images has no order to match labels by: pass a list.")
    shape = tuple(getattr(given, "shape", ()))
    if len(shape) == 2 and hasattr(given, "__array__"):  # also a pandas table
        table = as_array(given)
        if table.dtype.kind in "biuf":
            raise FvsvmError(
                f"An array of shape {shape} may be one grey image, or {shape[0]} flattened ones: "
                "reshape it to (N, height, width), or pass a list of images."
            )
        if shape[1] != 1:
            raise FvsvmError(f"The table has {shape[1]} columns: pass the one with the images.")
        given = table[:, 0]
    return as_image_list(given)


def samples_of(images: Any) -> list[Sample]:
    """Return a user's images as samples, each named by its path or else by its place."""
    items: list[Any] = read_image_list(images)
    if not items:
        raise FvsvmError("There are no images: pass paths, PIL images or arrays.")
    return [
        Sample(str(each), each if isinstance(each, LazyImage) else Path(each)) for each in items
    ]


# Any samples


def manifest_of(
    kind: Input, given: Any, values: np.ndarray, names: Sequence[Label], split: str
) -> Manifest:
    """Return a manifest of one ``split``, of samples as that ``kind`` of input collects them.

    ``values`` are class numbers (N,) or a matrix (N, C).
    """
    text, count = Counter(map(str, names)).most_common(1)[0]
    if count > 1:
        raise FvsvmError(f"y has two classes that are both written {text}: use one type for it.")
    matrices, dimension = None, None
    if isinstance(kind, VectorInput):
        samples = [Sample(str(row), None) for row in range(len(given))]
        matrices = VectorArrays([given], [])
    elif isinstance(kind, BagInput):
        samples, dimension = [_bag_sample(kind, *each) for each in enumerate(given)], kind.dimension
    else:
        samples = samples_of(given)
    return Manifest(
        samples,
        list(names),
        label_matrix(values, len(names)),
        np.full(len(samples), split, "U5"),
        multilabel=values.ndim == 2,
        matrices=matrices,
        bag_dimension=dimension,
        keeps_classes=True,
    )


def with_given_groups(manifest: Manifest, groups: Any, samples: str) -> Manifest:
    """Return the manifest with a user's ``groups``, if there are any."""
    if groups is None:
        return manifest
    numbers, names = read_groups(groups, len(manifest.samples), samples)
    return dataclasses.replace(manifest, groups=numbers, group_names=names)


def _bag_sample(kind: BagInput, place: int, bag: Any) -> Sample:
    if isinstance(bag, str | os.PathLike):
        return Sample(str(bag), Path(bag))
    return Sample(f"x[{place}]", kind.read(bag))
