"""Where a classifier fails: by class, by pair of classes, by sample and by the hierarchy."""

from typing import NamedTuple

import numpy as np

from fvsvm.evaluation._average_precision import precision_curves
from fvsvm.evaluation._metrics import Scorecard
from fvsvm.evaluation._significance import effective_count, mean_interval, wilson


class ByClass(NamedTuple):
    """The classes that have samples, with their accuracy or, if multilabel, average precision."""

    classes: np.ndarray
    sizes: np.ndarray
    values: np.ndarray


class Confusions(NamedTuple):
    """The most frequent first."""

    truths: np.ndarray
    guesses: np.ndarray
    counts: np.ndarray


def intervals(card: Scorecard, metrics: dict[str, float]) -> dict[str, tuple[float, float]]:
    """95% intervals. A mean over classes counts as a share of fewer samples, if they are uneven."""
    labels, sizes = card.labels, card.labels.sizes()
    if not sizes.any():
        return {}
    plain = labels.is_labelled().sum()
    counts = dict.fromkeys(("top1", "top5", "flat_cost"), plain)
    even = effective_count(sizes[sizes > 0])
    counts |= dict.fromkeys(("top1_per_class", "top5_per_class", "map", "map_11_point"), even)
    found = {name: wilson(metrics[name], counts[name]) for name in counts if name in metrics}
    if "hierarchical_cost" in metrics:
        low, high = mean_interval(card.sample_costs()[:, 0])
        # With no error in the sample there is no spread, but an error would cost at least 1.
        found["hierarchical_cost"] = max(low, 0), max(high, wilson(0, plain)[1])
    return found


def by_class(card: Scorecard) -> ByClass:
    sizes = card.labels.sizes()
    (classes,) = sizes.nonzero()
    if card.labels.multilabel:
        areas = (each.area[0] for each in precision_curves(card.table, card.labels))
        values = np.concatenate([[], *areas])
    else:
        right = np.bincount(card.labels.values, card.column("rank")[:, 0] == 0)
        values = right[classes] / sizes[classes]
    return ByClass(classes, sizes[classes], values)


def errors(card: Scorecard) -> np.ndarray:
    """The samples whose best guess is wrong, the most confident first."""
    guesses, labels = card.column("predicted")[:, 0], card.labels
    # For a sample with no label, no guess is the right answer.
    is_guess = labels.is_labelled() | (card.column("score")[:, 0] > 0)
    (wrong,) = (is_guess & labels.is_wrong(guesses)).nonzero()
    sureness = card.column("confidence" if card.has("confidence") else "score")[wrong, 0]
    return wrong[np.argsort(-sureness, kind="stable")]


def confusions(card: Scorecard) -> Confusions:
    """A wrong guess counts against each label that its sample has."""
    rows = errors(card)
    places, truths = card.labels.take(rows).positives()
    pairs = np.c_[truths, card.column("predicted")[rows[places], 0]]
    pairs, counts = np.unique(pairs, axis=0, return_counts=True)
    order = np.lexsort((card.labels.sizes()[pairs[:, 0]], -counts))
    return Confusions(pairs[order, 0], pairs[order, 1], counts[order])


def distances(costs: np.ndarray) -> np.ndarray:
    """Each class's mean distance to the others. Their mean is Deng et al.'s density."""
    return costs.sum(1) / max(len(costs) - 1, 1)


def shares_by_height(costs: np.ndarray, found: Confusions) -> tuple[np.ndarray, np.ndarray]:
    """The shares of the errors, and of all pairs of classes, that meet at heights 1, 2, ..."""
    heights = int(costs.max()) + 1
    wrong = np.bincount(costs[found.truths, found.guesses], found.counts, heights)[1:]
    pairs = np.sum([np.bincount(row, minlength=heights)[1:] for row in costs], axis=0)
    return wrong / max(wrong.sum(), 1), pairs / max(pairs.sum(), 1)
