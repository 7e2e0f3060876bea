"""Smaller sets, drawn from the datasets of a study."""

from collections.abc import Callable, Sequence

import numpy as np

from fvsvm._labels import Labels
from fvsvm.evaluation._metrics import Scorecard
from fvsvm.store._dataset import Dataset, Splits


def parts_of(splits: Splits) -> list[Dataset]:
    """Training, validation and test, all of which a study has."""
    assert splits.val is not None
    assert splits.test is not None
    return [splits.train, splits.val, splits.test]


def map_parts(splits: Splits, change: Callable[[Dataset], Dataset]) -> Splits:
    train, val, test = map(change, parts_of(splits))
    return Splits(train, val or None, test=test)


def with_samples(splits: Splits, per_class: int, seed: int | Sequence[int]) -> Splits:
    """At most so many training samples of each class."""
    labels = splits.train.labels.values
    order = np.lexsort((np.random.default_rng(seed).random(len(labels)), labels))
    places = np.arange(len(labels)) - np.searchsorted(labels[order], labels[order])
    return splits._replace(train=splits.train.take(np.sort(order[places < per_class])))


def with_classes(splits: Splits, count: int, seed: int | Sequence[int]) -> Splits:
    """At most so many classes, and first those that have samples in every split."""
    order = np.random.default_rng(seed).permutation(splits.train.labels.classes)
    gaps = sum(~np.isin(order, data.labels.values) for data in parts_of(splits))
    chosen = np.sort(order[np.argsort(gaps, kind="stable")][:count])

    def restrict(data: Dataset) -> Dataset:
        kept = data.take(np.isin(data.labels.values, chosen))
        return kept.with_labels(
            Labels.of(np.searchsorted(chosen, kept.labels.values), chosen.tolist())
        )

    return map_parts(splits, restrict)


def accuracies(card: Scorecard) -> dict[str, float]:
    """Means over the classes, in percent, as the paper gives them."""
    metrics = card.metrics()
    return {k: 100 * metrics[f"{k}_per_class"].item() for k in ("top1", "top5")}
