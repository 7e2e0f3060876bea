"""Confidence intervals for a measured accuracy, and tests of the difference between two."""

from typing import Any

import numpy as np

_Z = 1.959964  # 95% of a normal distribution lies within so many deviations


def wilson(value: Any, count: Any) -> tuple[Any, Any]:
    """Return Wilson's 95% interval for a share of ``count`` samples. It holds at 0 and 1 too."""
    centre = (value + _Z**2 / (2 * count)) / (1 + _Z**2 / count)
    half_width = (
        _Z * np.sqrt(value * (1 - value) / count + _Z**2 / (4 * count**2)) / (1 + _Z**2 / count)
    )
    return np.maximum(centre - half_width, 0), np.minimum(centre + half_width, 1)


def effective_count(weights: np.ndarray, groups: np.ndarray) -> float:
    """Return Kish's effective sample size for a weighted mean.

    A group counts as one sample, with the summed weight of its members.
    """
    sums = np.bincount(np.unique(groups, return_inverse=True)[1], weights)
    return float(sums.sum() ** 2 / np.square(sums).sum())


def mean_interval(values: np.ndarray, groups: np.ndarray) -> tuple[float, float]:
    """Return the normal 95% interval for the mean of ``values``, whose groups are independent."""
    sums = np.bincount(np.unique(groups, return_inverse=True)[1], values - values.mean())
    half_width = (
        _Z * np.sqrt(np.square(sums).sum() * len(sums) / max(len(sums) - 1, 1)) / len(values)
    )
    return float(values.mean() - half_width), float(values.mean() + half_width)


def paired_tests(first: np.ndarray, second: np.ndarray) -> dict[str, float]:
    """Return the two-sided p-values of the sign test, which drops ties, and the paired t-test."""
    from scipy.stats import binomtest, ttest_1samp

    gaps = (first - second).round(9)
    wins, losses = int((gaps > 0).sum()), int((gaps < 0).sum())
    return {
        "difference": float(gaps.mean()),
        "wins": wins,
        "losses": losses,
        "sign_test": float(binomtest(wins, wins + losses).pvalue) if gaps.any() else 1.0,
        "t_test": float(ttest_1samp(gaps, 0).pvalue if np.ptp(gaps) else not gaps.any()),
    }
