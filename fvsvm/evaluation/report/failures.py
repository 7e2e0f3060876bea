"""What the report shows of one split's mistakes."""

import math
from collections import defaultdict
from collections.abc import Sequence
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
_RIVALS = 3  # classes that one class is most often taken for
_MATRIX = 20  # classes in a confusion matrix
_PRECISION_CURVES = 20

_STEPS = 100  # of a curve
_THRESHOLDS = np.arange(1001) / 1000


class Failures:
    """The report's section on one split's mistakes.

    ``view`` is for the template and ``data`` for its script. ``logits`` has the slope and offset
    from scores to logits. The ``gallery`` also has the samples whose ids are in ``copies``.
    """

    def __init__(
        self,
        meter: MetricAccumulator,
        photos: gallery.Photos,
        logits: tuple[float, float],
        copies: Sequence[int],
    ) -> None:
        self._meter, labels = meter, meter.labels
        mistakes = find_mistakes(meter)
        self._by_class = found = analysis.by_class(meter, mistakes)
        self._pairs = analysis.confusions(mistakes, found.sizes)
        pairs = list(zip(*(column[:_PAIRS].tolist() for column in self._pairs), strict=True))
        order = gallery.round_robin(mistakes, [pair[:2] for pair in pairs])
        disputes = analysis.disputes(meter, mistakes, *logits)
        self.gallery = gallery.Gallery(meter, mistakes, disputes, order, photos, copies)
        rows, classes = self._rows(), self.gallery.classes
        used = {c for row in rows for c in (row[0], *row[-1])} | {c for p in pairs for c in p[:2]}
        used |= self.gallery.named_classes()
        names = gallery.shorten_names({c: classes[c] for c in sorted(used)})
        self.data: View = {"multilabel": labels.multilabel, "names": names, "classes": rows}
        self.data |= self.gallery.data() | {"thresholds": self._thresholds(*logits)}
        tenths = np.minimum(found.values[found.sizes > 0] * 10 + 1e-9, 9).astype(int)
        self.view: View = {
            "class_names": names,
            "class_count": len(self._classes()),
            "listed_classes": len(rows),
            "distribution": np.bincount(tenths, minlength=10).tolist(),
            "pairs": [(t, g, count, count / found.sizes[t]) for t, g, count in pairs],
            "error_count": len(mistakes.rows),
            "missed_count": int(found.missed.sum()),
            "extra_count": int(found.extra.sum()),
            "matrix": self._matrix(),
            "density": self._density(),
            "precisions": self._precisions() if meter.table.shape[0] else None,
            "coverage": self._coverage() if meter.has("confidence") else None,
        }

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

    def _thresholds(self, slope: float, offset: float) -> list[list[float | None]]:
        """Return a row of ``analysis.Coverage`` for each threshold, if there are probabilities."""
        if self._meter.labels.multilabel:
            found = analysis.coverage_of_labels(self._meter, (logit(_THRESHOLDS) - offset) / slope)
        elif self._meter.has("confidence"):
            found = analysis.coverage_of_samples(self._meter, _THRESHOLDS)
        else:
            return []
        return [list(map(_json_number, row)) for row in np.c_[*found].round(3).tolist()]

    def _coverage(self) -> tuple[Chart, str]:
        """Return a chart and its line: how accuracy rises when unsure predictions are withheld."""
        curve = (100 * analysis.accuracy_by_coverage(self._meter, _STEPS)).tolist()
        chart = Chart((0, 100), (max(min(*curve, 95), 0), 100))
        return chart, chart.line(curve)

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
