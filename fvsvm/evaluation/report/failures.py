"""What the report shows of one split's mistakes."""

import math
from collections import defaultdict
from typing import Any

import numpy as np
from scipy.special import logit

from fvsvm.evaluation.average_precision import precision_curves
from fvsvm.evaluation.label_issues import find_mistakes
from fvsvm.evaluation.metrics import MetricAccumulator
from fvsvm.evaluation.report import analysis, gallery
from fvsvm.evaluation.report.charts import Chart, View

# The most that a page lists.
_CLASSES = 12_000
_PAIRS = 25  # of confused classes
_SUSPECTS = 24  # doubtful labels
_RIVALS = 3  # classes that one class is most often taken for
_MATRIX = 20  # classes in a confusion matrix
_PRECISION_CURVES = 20

_STEPS = 100  # of a curve
_THRESHOLDS = 0.1, 0.3, 0.5, 0.7, 0.8, 0.9, 0.95, 0.99


class Failures:
    """The report's section on one split's mistakes.

    ``view`` is for the template and ``data`` for its script. ``thumbnail_ids`` are the samples to
    show, the most useful first. ``logits`` has the slope and offset from scores to logits.
    """

    def __init__(
        self, meter: MetricAccumulator, photos: gallery.Photos, logits: tuple[float, float]
    ) -> None:
        self._meter, labels = meter, meter.labels
        mistakes = find_mistakes(meter)
        self._by_class = found = analysis.by_class(meter, mistakes)
        self._pairs = analysis.confusions(mistakes, found.sizes)
        pairs = list(zip(*(column[:_PAIRS].tolist() for column in self._pairs), strict=True))
        ids, confidence = meter.data.ids[mistakes.rows], mistakes.chances(*logits)
        order = gallery.round_robin(mistakes, [pair[:2] for pair in pairs])
        order = np.r_[np.arange(min(len(order), _SUSPECTS)), order[order >= _SUSPECTS]]
        start, entries = gallery.list_mistakes(mistakes, order, ids, confidence, photos)
        rows, self.thumbnail_ids = self._rows(), ids[order[: len(entries)]].tolist()
        used = {c for row in rows for c in (row[0], *row[-1])} | {c for p in pairs for c in p[:2]}
        used |= {c for entry in entries for c in (*entry[2], *entry[3])}
        names = gallery.shorten_names({c: labels.names[c] for c in sorted(used)})
        self.data: View = {"multilabel": labels.multilabel, "names": names, "classes": rows}
        self.data |= {"start": start, "mistakes": entries}
        tenths = np.minimum(found.values[found.sizes > 0] * 10 + 1e-9, 9).astype(int)
        self.view: View = {
            "class_names": names,
            "class_count": len(self._classes()),
            "listed_classes": len(rows),
            "distribution": np.bincount(tenths, minlength=10).tolist(),
            "pairs": [(t, g, count, count / found.sizes[t]) for t, g, count in pairs],
            "error_count": len(ids),
            "missed_count": int(found.missed.sum()),
            "extra_count": int(found.extra.sum()),
            "suspects": [(e[0], start + e[1], *e[2:]) for e in entries[:_SUSPECTS]],
            "matrix": self._matrix(),
            "density": self._density(),
            "precisions": self._precisions() if meter.table.shape[0] else None,
        } | self._coverage(*logits)

    def _classes(self) -> np.ndarray:
        """Return the model's classes, and any other that has samples."""
        sizes = self._by_class.sizes
        return np.flatnonzero((sizes > 0) | (np.arange(len(sizes)) < self._meter.labels.classes))

    def _rows(self) -> list[list[Any]]:
        """Return the table of classes, the worst first. ``classes.js`` names its columns."""
        found, classes, costs = self._by_class, self._classes(), self._meter.labels.costs
        classes = classes[np.lexsort((-found.sizes[classes], found.values[classes]))][:_CLASSES]
        distances = (
            np.full(len(found.sizes), np.nan) if costs is None else analysis.mean_costs(costs)
        )
        most: dict[int, int] = {}
        rivals = defaultdict(list)
        for truth, guess, count in zip(*(column.tolist() for column in self._pairs), strict=True):
            if most.setdefault(truth, count) == count:
                rivals[truth].append(guess)
        figures = np.c_[*found, distances][classes].round(4).tolist()
        return [
            [c, *map(_json_number, own), most.get(c, 0), len(rivals[c]), rivals[c][:_RIVALS]]
            for c, own in zip(classes.tolist(), figures, strict=True)
        ]

    def _matrix(self) -> View | None:
        """Return the confusion matrix, or None for many classes or several labels."""
        classes, found = self._classes().tolist(), self._by_class
        if self._meter.labels.multilabel or len(classes) > _MATRIX:
            return None
        counts = {(t, g): count for t, g, count in zip(*self._pairs, strict=True)}
        counts |= {(c, c): found.sizes[c] - found.missed[c] for c in classes}
        rows = []
        for truth in classes:
            own, size = [counts.get((truth, g), 0) for g in classes], max(found.sizes[truth], 1)
            rows.append((truth, [(g, n, n / size) for g, n in zip(classes, own, strict=True)]))
        return {"classes": classes, "rows": rows}

    def _coverage(self, slope: float, offset: float) -> View:
        """Return how accuracy rises when unsure predictions are withheld."""
        meter = self._meter
        if meter.labels.multilabel:
            least = {each: (logit(each) - offset) / slope for each in _THRESHOLDS}
            return {"answered": analysis.coverage_of_labels(meter, least)}
        if not meter.has("confidence"):
            return {}
        # The best of C classes has at least 1 / C.
        thresholds = [0, *(each for each in _THRESHOLDS if each > 1 / meter.labels.classes)]
        curve = (100 * analysis.accuracy_by_coverage(meter, _STEPS)).tolist()
        chart = Chart((0, 100), (max(min(*curve, 95), 0), 100))
        return {
            "answered": analysis.coverage_of_samples(meter, thresholds),
            "coverage": (chart, chart.line(curve)),
        }

    def _density(self) -> View | None:
        """Return how far apart in the hierarchy the errors lie, or None without one."""
        if (costs := self._meter.labels.costs) is None:
            return None
        of_errors, of_pairs = analysis.shares_by_height(costs, self._pairs)
        heights = np.arange(1, len(of_pairs) + 1)
        return {
            "value": analysis.mean_costs(costs).mean(),
            "of_errors": of_errors @ heights,
            "heights": list(zip(heights, of_errors, of_pairs, strict=True)),
        }

    def _precisions(self) -> list[View]:
        """Return precision-recall curves, for classes at even steps from best to worst."""
        meter, chart = self._meter, Chart((0, 100), (0, 100), 228, 190)
        parts = precision_curves(meter.table, meter.labels, _STEPS)
        found = [
            (a.item(), c) for area, curves in parts for a, c in zip(*area, *curves, strict=True)
        ]
        (classes,) = meter.labels.sizes().nonzero()
        order = np.argsort([-area for area, _ in found], kind="stable")
        picks = np.linspace(0, len(order) - 1, min(len(order), _PRECISION_CURVES)).round()
        return [
            {
                "name": meter.labels.names[classes[n]],
                "area": found[n][0],
                "chart": chart,
                "line": chart.line((100 * found[n][1]).tolist(), 0, 100 / _STEPS),
            }
            for n in order[picks.astype(int)]
        ]


def _json_number(value: float) -> float | None:
    """Return the shortest form of a number for JSON, which has null for NaN."""
    if math.isnan(value):
        return None
    return int(value) if value.is_integer() else value
