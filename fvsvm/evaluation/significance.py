"""How far a measured accuracy, or a difference between two, can be trusted."""

from typing import Any

import numpy as np

_Z = 1.959964  # 95% of a normal distribution lies within so many deviations


def wilson(value: Any, count: Any) -> tuple[Any, Any]:
    """Wilson's 95% interval for a share of ``count`` samples. It holds at 0 and 1 too."""
    centre = (value + _Z**2 / (2 * count)) / (1 + _Z**2 / count)
    reach = _Z * np.sqrt(value * (1 - value) / count + _Z**2 / (4 * count**2)) / (1 + _Z**2 / count)
    return np.maximum(centre - reach, 0), np.minimum(centre + reach, 1)


def effective_count(weights: np.ndarray, groups: np.ndarray) -> float:
    """So many samples would give a plain mean the variance of this weighted one (Kish).

    A group counts as one sample, with the weight of all of its own.
    """
    sums = np.bincount(np.unique(groups, return_inverse=True)[1], weights)
    return float(sums.sum() ** 2 / np.square(sums).sum())


def mean_interval(values: np.ndarray, groups: np.ndarray) -> tuple[float, float]:
    """The normal 95% interval for the mean of ``values``, whose groups are independent."""
    sums = np.bincount(np.unique(groups, return_inverse=True)[1], values - values.mean())
    reach = _Z * np.sqrt(np.square(sums).sum() * len(sums) / max(len(sums) - 1, 1)) / len(values)
    return float(values.mean() - reach), float(values.mean() + reach)


def paired_tests(first: np.ndarray, second: np.ndarray) -> dict[str, float]:
    """The two-sided p-values of the sign test, which drops ties, and of the paired t-test."""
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
