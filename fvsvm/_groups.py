"""Groups of samples that belong together, such as a patient's, and how they are shared out."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array

_REFINED = 20_000  # more groups than this are balanced by the first pass
_PASSES = 5
_SINGLE = 0.95  # groups for each sample


def are_mostly_single(groups: np.ndarray) -> bool:
    """Whether so few samples share a group that a draw need not weigh the groups' sizes."""
    return len(np.unique(groups)) >= _SINGLE * len(groups)


def share_groups(
    groups: np.ndarray, strata: np.ndarray, shares: Sequence[float], lots: np.ndarray
) -> np.ndarray:
    """The part (G,) of each group, such that each part has about its share of every class.

    ``groups`` (N,) are numbered from 0, and ``strata`` (N,) are the samples' classes. Groups that
    hold most of a class go first, and those of like weight in the order of their ``lots`` (G,).
    Each goes where it adds least to the squared error of the classes' shares.
    """
    fractions = csr_array((1 / np.bincount(strata)[strata], (groups, strata)))
    heaviest = np.maximum.reduceat(fractions.data, fractions.indptr[:-1])
    order = np.lexsort((lots, -np.round(np.log2(heaviest)))).tolist()
    starts, classes = fractions.indptr.tolist(), fractions.indices.tolist()
    values = fractions.data.tolist()
    sizes, parts = np.bincount(groups).tolist(), [-1] * len(order)
    held = [[0.0] * fractions.shape[1] for _ in shares]  # of each class, by part
    loads = [0] * len(shares)

    def entries(group: int) -> list[tuple[int, float]]:
        return [(classes[n], values[n]) for n in range(starts[group], starts[group + 1])]

    def put(group: int, sign: int) -> None:
        loads[parts[group]] += sign * sizes[group]
        for each, value in entries(group):
            held[parts[group]][each] += sign * value

    def best_part(group: int) -> int:
        """A tie goes to the emptiest part, or small classes would all land in the first."""
        own, costs = entries(group), []
        for has, load, share in zip(held, loads, shares, strict=True):
            cost = sum(value * (has[each] + value / 2) for each, value in own)
            costs.append((round(cost / share / own[0][1], 9), load / share))
        return costs.index(min(costs))

    for _ in range(_PASSES if len(order) <= _REFINED else 1):
        before = list(parts)
        for group in order:
            if parts[group] >= 0:
                put(group, -1)
            parts[group] = best_part(group)
            put(group, 1)
        if parts == before:
            break
    return np.array(parts)


def keep_every_class(is_held: np.ndarray, groups: np.ndarray, strata: np.ndarray) -> np.ndarray:
    """The samples (N,) that stay held out, once each class has its first group for training."""
    classes, firsts = np.unique(strata, return_index=True)
    would_vanish = ~np.isin(classes, strata[~is_held])
    return is_held & ~np.isin(groups, groups[firsts[would_vanish]])
