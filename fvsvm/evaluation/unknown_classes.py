"""Estimate how many samples of unknown classes a threshold of novelty would withhold.

There are two estimates, and the lower one counts. Hiding each held-out sample's own class from the
model is hopeful with few classes, whose weights have learned to score that class low. Training
small classifiers without some classes is hopeful with many, since it takes only a few dozen. Kernel
ridge regression stands in for the SVM there, since it needs no search.
"""

import numpy as np

from fvsvm.store.dataset import places_in_class

_THRESHOLDS = 0.8, 0.9, 0.95, 0.99
_SAMPLES, _PER_CLASS = 640, 20  # with many classes, it is better to take some than a few of each
_FOLDS = 5
_RIDGE = 0.2  # of the mean squared length
_FEWEST = 20  # held-out samples that make an estimate


def trial_rows(labels: np.ndarray) -> np.ndarray:
    """Choose the samples for ``shares_caught``, from each one's class number (N,)."""
    count = labels.max() + 1
    rows = np.flatnonzero(places_in_class(labels, 0) < max(_SAMPLES // count, _PER_CLASS))
    turns = np.random.default_rng(0).permutation(count)[labels[rows]]
    return np.sort(rows[turns.argsort(kind="stable")[:_SAMPLES]])


def shares_caught(kernel: np.ndarray, labels: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return thresholds with their shares (T, 2), or none for too few classes or samples.

    ``kernel`` (N, N) has the inner products of samples with these ``labels`` and ``groups`` (N,).
    """
    classes, labels = np.unique(labels, return_inverse=True)
    _, firsts, groups = np.unique(groups, return_index=True, return_inverse=True)
    parts = (places_in_class(labels[firsts], 0) + labels[firsts] // _FOLDS)[groups] % _FOLDS
    known, unknown = [np.empty(0)], [np.empty(0)]
    for fold in range(min(_FOLDS, len(classes))):
        is_unknown, is_held = labels % _FOLDS == fold, parts == fold
        rows = np.flatnonzero(~is_unknown & ~is_held)
        targets = labels[rows, None] == np.unique(labels[rows])
        if targets.shape[1] > 1:
            best = _ridge_scores(kernel, rows, targets).max(1)
            known.append(best[~is_unknown & is_held & np.isin(labels, labels[rows])])
            unknown.append(best[is_unknown])
    return shares_below(np.concatenate(known), np.concatenate(unknown))


def shares_below(familiar: np.ndarray, strange: np.ndarray) -> np.ndarray:
    """Return thresholds with the shares (T, 2) of ``strange`` scores that each would withhold."""
    if len(familiar) < _FEWEST:
        return np.empty((0, 2))
    novelty = (familiar > strange[:, None]).mean(1)
    return np.array([(each, (novelty > each).mean()) for each in _THRESHOLDS])


def _ridge_scores(kernel: np.ndarray, rows: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Return the scores (N, C) of all samples, after learning the targets (R, C) of some rows."""
    products = kernel[:, rows] - kernel[:, rows].mean(1, keepdims=True)
    products -= products[rows].mean(0)
    ridge = _RIDGE * products[rows].diagonal().mean() or 1
    prior = targets.mean(0)
    duals = np.linalg.solve(products[rows] + ridge * np.eye(len(rows)), targets - prior)
    return products @ duals + prior
