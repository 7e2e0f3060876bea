"""The metrics and the splits by name. The settings read them, without torch."""

from collections.abc import Iterable

ACCURACIES = ("top1", "top5", "top1_per_class", "top5_per_class")
PRECISIONS = ("map", "map_11_point")
# Those that have figures, the most telling first. Folds score many more samples than a test part.
SPLIT_TITLES = {"cv": "out-of-fold", "test": "test", "val": "validation"}
_OF_FIVE_GUESSES = ("top5", "top5_per_class", "flat_cost", "hierarchical_cost")


def headline_split(present: Iterable[str]) -> str | None:
    names = set(present)
    return next((split for split in SPLIT_TITLES if split in names), None)


def shown_metrics(present: Iterable[str], classes: float, *, multilabel: bool) -> list[str]:
    """Those that say something, in their order. Five guesses among five classes cannot miss."""
    order = [*ACCURACIES, *PRECISIONS, "flat_cost", "hierarchical_cost"]
    if multilabel:  # two labels of one sample cannot both lead, so no class could reach 100%
        order = [*PRECISIONS, "top1", "top5"]
    names = set(present) - set(_OF_FIVE_GUESSES if classes <= 5 else ())
    return [name for name in order if name in names]
