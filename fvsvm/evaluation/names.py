"""The names of the metrics and splits, and which of them to show. Free of torch, for ``--help``."""

from collections.abc import Iterable, Mapping
from typing import Any

ACCURACIES = ("top1", "top5", "top1_per_class", "top5_per_class")
PRECISIONS = ("map", "map_11_point")
BY_SAMPLE = ("top1", "top5")  # in the others, a rare class counts as much as a common one
F1_SCORES = ("macro_f1", "micro_f1")
# The splits that get metrics, the most reliable first: folds score more samples than a test split.
SPLIT_TITLES = {"cv": "out-of-fold", "test": "test", "val": "validation"}
WITHOUT_COPIES = "_without_copies"  # a suffix, for a split less its copies of training samples
_VISIBLE_CHANGE = 0.0005  # the least change that shows in a metric printed to a tenth of a point
_TOP5_METRICS = ("top5", "top5_per_class", "flat_cost", "hierarchical_cost")


def headline_split(present: Iterable[str]) -> str | None:
    """Return the most reliable of the splits that are ``present``, or None."""
    names = set(present)
    return next((split for split in SPLIT_TITLES if split in names), None)


def is_inflated_by_copies(whole: Mapping[str, Any], rest: Mapping[str, Any] | None) -> bool:
    """Return whether copies raise a split's metrics, or leave no ``rest`` without copies."""
    key = "map" if "macro_f1" in whole else "top1"
    return rest is None or whole[key] - rest[key] >= _VISIBLE_CHANGE


def splits_to_show(metrics: Mapping[str, Any], splits: Iterable[str]) -> list[str]:
    """Return the splits to show. A split without copies leads, if the copies raise its metrics."""
    leading, others = list[str](), list[str]()
    for split in filter(metrics.get, splits):
        others.append(split)
        if (name := split + WITHOUT_COPIES) in metrics:
            (leading if is_inflated_by_copies(metrics[split], metrics[name]) else others).append(
                name
            )
    return leading + others


def shown_metrics(present: Iterable[str], classes: float, *, multilabel: bool) -> list[str]:
    """Return the metrics to show, in order. Top-5 is left out for five classes or fewer."""
    order = [*ACCURACIES, *PRECISIONS, "flat_cost", "hierarchical_cost"]
    if multilabel:  # two labels of one sample cannot both lead, so no class could reach 100%
        order = [*PRECISIONS, *F1_SCORES, *BY_SAMPLE]
    names = set(present) - set(_TOP5_METRICS if classes <= 5 else ())
    return [name for name in order if name in names]
