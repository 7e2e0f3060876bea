"""The metrics and the splits by name. The settings read them, without torch."""

from collections.abc import Iterable, Mapping
from typing import Any

ACCURACIES = ("top1", "top5", "top1_per_class", "top5_per_class")
PRECISIONS = ("map", "map_11_point")
BY_SAMPLE = ("top1", "top5")  # in the others, a rare class counts as much as a common one
F1_SCORES = ("macro_f1", "micro_f1")
# Those that have figures, the most telling first. Folds score many more samples than a test part.
SPLIT_TITLES = {"cv": "out-of-fold", "test": "test", "val": "validation"}
WITHOUT_COPIES = "_without_copies"  # ends the name of a split's samples that are truly new
_VISIBLE = 0.0005  # a change in a figure, which is printed to a tenth of a point
_OF_FIVE_GUESSES = ("top5", "top5_per_class", "flat_cost", "hierarchical_cost")


def headline_split(present: Iterable[str]) -> str | None:
    names = set(present)
    return next((split for split in SPLIT_TITLES if split in names), None)


def is_flattered(whole: Mapping[str, Any], rest: Mapping[str, Any] | None) -> bool:
    """Whether a split's metrics are higher than those of its ``rest``, or it has no rest."""
    key = "map" if "macro_f1" in whole else "top1"
    return rest is None or whole[key] - rest[key] >= _VISIBLE


def figure_order(metrics: Mapping[str, Any], splits: Iterable[str]) -> list[str]:
    """Return the names of the figures to show. Those without copies lead, if copies flatter."""
    leading, others = list[str](), list[str]()
    for split in filter(metrics.get, splits):
        others.append(split)
        if (name := split + WITHOUT_COPIES) in metrics:
            (leading if is_flattered(metrics[split], metrics[name]) else others).append(name)
    return leading + others


def shown_metrics(present: Iterable[str], classes: float, *, multilabel: bool) -> list[str]:
    """Those that say something, in their order. Five guesses among five classes cannot miss."""
    order = [*ACCURACIES, *PRECISIONS, "flat_cost", "hierarchical_cost"]
    if multilabel:  # two labels of one sample cannot both lead, so no class could reach 100%
        order = [*PRECISIONS, *F1_SCORES, *BY_SAMPLE]
    names = set(present) - set(_OF_FIVE_GUESSES if classes <= 5 else ())
    return [name for name in order if name in names]
