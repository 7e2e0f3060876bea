"""Keep a row's copies from validating it.

Near-copies share a group. Equal rows become one with their summed weight, in an order that only
content decides, so a weight of 3 gives the same model as three copies.
"""

import dataclasses

import numpy as np

from fvsvm.estimators._sample_weights import relative
from fvsvm.evaluation._near_copies import find_vector_copies, join_groups
from fvsvm.store._dataset import Dataset
from fvsvm.training._folds import is_tiny

_LEAST_COPIES = 1 / 20  # of the rows; with fewer, and equal weights, nothing changes
# Features with few values make rows equal by chance. Each is then a sample of its own, and folds
# that held out all its equals would mislead. It shows in so many copies of the mean row,
_CHANCE_COPIES = 10
_CHANCE_CONFLICTS = 1 / 10  # or in this share of rows whose vector has another label too
_FIRST_COLUMNS, _GROWTH = 8, 4
_BLOCK_VALUES = 1 << 16


def with_copies_grouped(train: Dataset, val: Dataset | None) -> Dataset:
    """Join the groups of near-copies, unless ``val`` is so large that no fold is drawn."""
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
    """``data`` has weights, and its ids are rows of ``x``. Copies in two groups stay apart."""
    assert data.weights is not None
    fewest = _LEAST_COPIES * len(data) if relative(data.weights) is None else 0
    if (vectors := _rank_rows(x, data.ids, fewest)) is None:
        return data
    labels = data.labels.values.reshape(len(data), -1)
    samples = _refined(vectors, _hashes(labels, np.arange(len(data)), slice(None)))
    ranks = _refined(samples, data.groups) if grouped else samples
    _, firsts = np.unique(ranks, return_index=True)
    conflicts = (samples.max() - vectors.max()) / (samples.max() + 1)
    by_chance = len(data) > _CHANCE_COPIES * len(firsts) or conflicts > _CHANCE_CONFLICTS
    if by_chance or len(data) - len(firsts) < fewest:
        return data
    return dataclasses.replace(data.take(firsts), weights=np.bincount(ranks, data.weights))


def _rank_rows(x: np.ndarray, rows: np.ndarray, fewest: float) -> np.ndarray | None:
    """Numbers (N,) that equal rows share, or None as soon as under ``fewest`` can be copies.

    Ever wider slabs of columns are read, of only those rows that are still tied.
    """
    ranks, start, width = np.zeros(len(rows), int), 0, _FIRST_COLUMNS
    while start < x.shape[1] and (is_tied := np.bincount(ranks)[ranks] > 1).any():
        keys = np.zeros(len(rows), np.uint64)
        keys[is_tied] = _hashes(x, rows[is_tied], slice(start, start + width))
        if np.count_nonzero(np.diff(np.sort(keys[is_tied])) == 0) < fewest:
            return None
        ranks, start, width = _refined(ranks, keys), start + width, width * _GROWTH
    return ranks


def _refined(ranks: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """New ranks from 0, in which ``keys`` break the ties."""
    _, places = np.unique(keys, return_inverse=True)
    return np.unique(ranks * len(ranks) + places, return_inverse=True)[1]


def _hashes(x: np.ndarray, rows: np.ndarray, columns: slice) -> np.ndarray:
    """64 bits (N,) from each row's values, whatever their type."""
    width = x[:0, columns].shape[1]
    factors = np.random.default_rng(0).integers(1 << 64, size=width, dtype=np.uint64) | 1
    hashes, step = np.empty(len(rows), np.uint64), max(_BLOCK_VALUES // width, 1)
    for start in range(0, len(rows), step):
        values = x[rows[start : start + step], columns].astype(np.float64) + 0.0  # -0 becomes 0
        bits = values.view(np.uint64)
        bits = (bits ^ (bits >> 32)) * factors
        hashes[start : start + step] = (bits ^ (bits >> 29)).sum(1)
    return hashes
