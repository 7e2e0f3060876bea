"""Where a classifier fails: by class, by pair of classes, by confidence and by the hierarchy."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.special import expit

from fvsvm.evaluation.average_precision import precision_curves
from fvsvm.evaluation.label_issues import Mistakes
from fvsvm.evaluation.metrics import MetricAccumulator
from fvsvm.evaluation.significance import effective_count, mean_interval, wilson


class ClassMetrics(NamedTuple):
    """The metrics (C,) of each class. A share of no samples is NaN."""

    sizes: np.ndarray  # the positives
    values: np.ndarray  # accuracy or, if multilabel, average precision
    lows: np.ndarray  # the ends of the values' 95% intervals
    highs: np.ndarray
    precisions: np.ndarray
    missed: np.ndarray  # false negatives
    extra: np.ndarray  # false positives


class Confusions(NamedTuple):
    """Pairs of a true and a predicted class, with their counts, the most frequent first."""

    truths: np.ndarray
    guesses: np.ndarray
    counts: np.ndarray


class Coverage(NamedTuple):
    """The samples, or with several labels the labels, that reach each of T thresholds.

    Every field is (T,). A share of no answers is NaN.
    """

    answers: np.ndarray
    coverage: np.ndarray  # their share of the samples, or the share of the true labels among them
    accuracy: np.ndarray
    lows: np.ndarray  # the ends of the accuracy's 95% interval, with one label
    highs: np.ndarray


def intervals(
    meter: MetricAccumulator, metrics: dict[str, float]
) -> dict[str, tuple[float, float]]:
    """Return each metric's 95% interval. Groups and uneven classes count as fewer samples."""
    labels, groups = meter.labels, meter.data.groups
    rows, classes = labels.positives()
    if not len(rows):
        return {}
    plain = effective_count(labels.is_labelled(), groups)
    counts = dict.fromkeys(("top1", "top5", "flat_cost"), plain)
    # Two labels of a sample are two trials, but one class's labels within a group are not.
    units = groups[rows] * len(labels.names) + classes if labels.multilabel else groups
    even = effective_count(1 / labels.sizes()[classes], units)
    counts |= dict.fromkeys(("top1_per_class", "top5_per_class", "map", "map_11_point"), even)
    counts |= {"macro_f1": even, "micro_f1": effective_count(np.ones(len(rows)), units)}
    found = {name: wilson(metrics[name], counts[name]) for name in counts if name in metrics}
    if "hierarchical_cost" in metrics:
        low, high = mean_interval(meter.sample_costs()[:, 0], groups)
        # With no error in the sample there is no spread, but an error would cost at least 1.
        found["hierarchical_cost"] = max(low, 0), max(high, wilson(0, plain)[1])
    return found


def by_class(meter: MetricAccumulator, mistakes: Mistakes) -> ClassMetrics:
    labels, count = meter.labels, len(meter.labels.names)
    rows, classes = labels.positives()
    sizes = np.bincount(classes, minlength=count)
    missed, extra = mistakes.missed.sum(0), mistakes.extra.sum(0)
    units, members = np.unique(meter.data.groups[rows] * count + classes, return_counts=True)
    with np.errstate(invalid="ignore"):
        values = (sizes - missed) / sizes
        if labels.multilabel:
            areas = (each.area[0] for each in precision_curves(meter.table, labels))
            values[sizes > 0] = np.concatenate([[], *areas])
        lows, highs = wilson(values, sizes**2 / np.bincount(units % count, members**2, count))
        precisions = (sizes - missed) / (sizes - missed + extra)
    return ClassMetrics(sizes, values, lows, highs, precisions, missed, extra)


def confusions(mistakes: Mistakes, sizes: np.ndarray) -> Confusions:
    """Count the samples that miss one class and have another extra. Smaller classes win ties."""
    pairs = (mistakes.missed.T @ mistakes.extra).tocoo()
    order = np.lexsort((pairs.col, pairs.row, sizes[pairs.row], -pairs.data))
    return Confusions(pairs.row[order], pairs.col[order], pairs.data[order])


def disputes(
    meter: MetricAccumulator, mistakes: Mistakes, slope: float, offset: float
) -> csr_array:
    """Return the probabilities (E, C) of the wrong guesses, or of the missed and extra labels."""
    wrong, scores = mistakes.extra, mistakes.worst
    if meter.labels.multilabel:
        wrong = mistakes.missed + mistakes.extra
        rows, scores = np.repeat(mistakes.rows, np.diff(wrong.indptr)), np.zeros(wrong.nnz)
        for some, table in meter.table.by_class():
            inside = (some.start <= wrong.indices) & (wrong.indices < some.stop)
            scores[inside] = table[rows[inside], 0, wrong.indices[inside] - some.start]
    chances = expit(slope * scores + offset) if mistakes.confidence is None else mistakes.confidence
    return csr_array((chances.astype(float), wrong.indices, wrong.indptr), wrong.shape)


def sure_examples(meter: MetricAccumulator, count: int) -> dict[int, list[int]]:
    """Return, by class, the ids of the ``count`` samples that the model most surely gets right."""
    rows, classes = meter.labels.positives()
    if meter.labels.multilabel:
        sureness = np.zeros(len(rows))
        for some, table in meter.table.by_class():
            inside = (some.start <= classes) & (classes < some.stop)
            sureness[inside] = table[rows[inside], 0, classes[inside] - some.start]
        is_right = sureness > 0
    else:
        sureness = meter.column("confidence" if meter.has("confidence") else "score")[:, 0]
        is_right = meter.column("rank")[:, 0] == 0
    order = np.argsort(-sureness, kind="stable")
    order = order[is_right[order]]
    order = order[_repeats(classes[order]) < count]
    ids, found = meter.data.ids[rows[order]], dict[int, list[int]]()
    for number, sample in zip(classes[order].tolist(), ids.tolist(), strict=True):
        found.setdefault(number, []).append(sample)
    return found


def coverage_of_samples(meter: MetricAccumulator, thresholds: np.ndarray) -> Coverage:
    """Return, for each threshold, the accuracy of the samples that are at least that confident."""
    order = np.argsort(-(confidence := meter.column("confidence")[:, 0]), kind="stable")
    answers = np.searchsorted(-confidence[order], -thresholds, "right")
    right = np.r_[0, (meter.column("rank")[order, 0] == 0).cumsum()][answers]
    # For Kish's count: one more sample of a group that has n adds 2n + 1 to the squared sizes.
    squares = np.r_[0, (2 * _repeats(meter.data.groups[order]) + 1).cumsum()][answers]
    with np.errstate(invalid="ignore"):
        interval = wilson(accuracy := right / answers, answers**2 / squares)
    return Coverage(answers, answers / meter.count, accuracy, *interval)


def accuracy_by_coverage(meter: MetricAccumulator, steps: int) -> np.ndarray:
    """Return the accuracy (steps,) of the most confident samples, at even steps up to all."""
    order = np.argsort(-meter.column("confidence")[:, 0], kind="stable")
    counts = np.ceil(np.arange(1, steps + 1) * meter.count / steps).astype(int)
    return (meter.column("rank")[order, 0] == 0).cumsum()[counts - 1] / counts


def coverage_of_labels(meter: MetricAccumulator, least_scores: np.ndarray) -> Coverage:
    """Return recall and precision for several labels, at each of the rising ``least_scores``."""
    counts = np.zeros((2, len(least_scores) + 1), int)  # by how many thresholds a score reaches
    for some, scores in meter.table.by_class():
        truth = meter.labels.matrix(some)
        reached = np.searchsorted(least_scores, scores[:, 0], "right")
        counts += [np.bincount(reached[truth >= n], minlength=counts.shape[1]) for n in (0, 1)]
    given, right = counts[:, :0:-1].cumsum(1)[:, ::-1]
    total, unknown = max(meter.labels.sizes().sum(), 1), np.full(len(given), np.nan)
    with np.errstate(invalid="ignore"):
        return Coverage(given, right / total, right / given, unknown, unknown)


def mean_costs(costs: np.ndarray) -> np.ndarray:
    """Return each class's mean cost (C,) to the others. Their mean is Deng et al.'s density."""
    return costs.sum(1) / max(len(costs) - 1, 1)


def shares_by_height(costs: np.ndarray, found: Confusions) -> tuple[np.ndarray, np.ndarray]:
    """Return the shares of the errors, and of all class pairs, at tree heights 1, 2 and so on."""
    heights = int(costs.max()) + 1
    wrong = np.bincount(costs[found.truths, found.guesses], found.counts, heights)[1:]
    pairs = np.sum([np.bincount(row, minlength=heights)[1:] for row in costs], axis=0)
    return wrong / max(wrong.sum(), 1), pairs / max(pairs.sum(), 1)


def _repeats(values: np.ndarray) -> np.ndarray:
    """Return, for each of the values (N,), how many equal ones come before it."""
    order, found = np.argsort(values, kind="stable"), np.empty(len(values), int)
    found[order] = np.arange(len(values)) - np.searchsorted(values[order], values[order])
    return found
