"""Accuracy, mean average precision, costs and calibration error, from blocks of scores."""

import copy
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from fvsvm.data.labels import Labels
from fvsvm.evaluation.average_precision import ScoreTable, mean_average_precision
from fvsvm.evaluation.names import PRECISIONS
from fvsvm.runtime.compute import kernel, to_device, uses_cpu_kernels
from fvsvm.store.dataset import Dataset

_TOP_K = 5
_UNRANKED = 1 << 62  # the rank of a class that the classifier lacks

_BINS = 15  # of confidence, for the calibration error


class MetricAccumulator:
    """Collects the scores of a dataset under M classifiers, and computes their metrics.

    The code calls one a meter. It keeps only what the metrics need, a few columns with a row
    for each sample:

    - ``row``: the sample's row in the dataset.
    - ``predicted`` and ``score``: the best class and its score. A tie goes to the lower class.
    - ``rank``: how many wrong classes lead. A class that the classifiers lack is never right.
    - ``confidence`` and ``own``: the ``probabilities`` of the best class and of the label.
    - ``guesses`` and ``leaders``: the best five classes, for costs and for several labels.

    Mean average precision needs every score, in ``table``. It is computed ``with_map`` or for
    several labels. ``predictions_only`` leaves out both that and the costs.
    """

    def __init__(
        self,
        data: Dataset,
        *,
        with_map: bool = False,
        with_costs: bool = True,
        predictions_only: bool = False,
        probabilities: Callable[[Tensor], Tensor] | None = None,
    ) -> None:
        self._data, self.count, labels = data, 0, data.labels
        self._with_map = (with_map or labels.multilabel) and not predictions_only
        self._costs = labels.costs if with_costs and not predictions_only else None
        self._probabilities = None if labels.multilabel else probabilities
        self.table = ScoreTable()  # empty without mean average precision
        # Allocated once, since small pieces that outlive large blocks would fragment the heap.
        self._columns: dict[str, np.ndarray] = {}
        self._block_rows: list[slice] = []  # the rows of each block

    @property
    def data(self) -> Dataset:
        """The samples that have scores."""
        if self.count == len(self._data):
            return self._data
        return self._data.take(self.column("row").ravel().astype(int))

    @property
    def labels(self) -> Labels:
        return self.data.labels

    def add(self, scores: Tensor, rows: np.ndarray | None = None) -> None:
        """Add the scores (B, M, C) of the next samples, or of some later ``rows``."""
        rows = np.arange(self.count, self.count + len(scores)) if rows is None else rows
        kept = {}
        if self._with_map:
            kept["table"] = scores
        if self._probabilities is not None:
            probabilities = self._probabilities(scores)
            kept["confidence"] = probabilities.amax(2)
            kept["own"] = _value_at_label(probabilities, self._data.labels.values[rows])
        if self._with_map and self._data.labels.multilabel:
            kept["leaders"] = _top_classes(scores, self._data.labels.values[rows])
        if self._costs is not None:
            kept["guesses"] = scores.argsort(dim=2, descending=True, stable=True)[..., :5].clone()
        found = {"row": rows} | _predictions(scores, self._data.labels.values[rows])
        self.extend(found | {name: values.numpy(force=True) for name, values in kept.items()})

    def extend(self, kept: dict[str, np.ndarray]) -> None:
        """Add one of the ``blocks`` of an accumulator that has the same options."""
        self._block_rows.append(cut := slice(self.count, self.count + len(kept["rank"])))
        self.count = cut.stop
        for name, values in kept.items():
            if name == "table":
                self.table.add(values)
                continue
            if name not in self._columns:
                self._columns[name] = np.empty((len(self._data), *values.shape[1:]), values.dtype)
            self._columns[name][cut] = values

    def append(self, part: "MetricAccumulator") -> None:
        """Append an accumulator of the next samples, all of which have scores."""
        start = self.count
        for block in part.blocks():
            self.extend(block | {"row": block["row"] + start})

    def part(self, is_kept: np.ndarray) -> "MetricAccumulator":
        """Return an accumulator of the scored samples that the mask (N,) selects."""
        meter = copy.copy(self)
        meter._data, meter.count, meter.table = self.data.take(is_kept), 0, ScoreTable()
        meter._columns, meter._block_rows = {}, []
        for cut, block in zip(self._block_rows, self.blocks(), strict=True):
            if count := int(is_kept[cut].sum()):
                kept = {name: values[is_kept[cut]] for name, values in block.items()}
                meter.extend(kept | {"row": meter.count + np.arange(count)})
        return meter

    def blocks(self) -> Iterator[dict[str, np.ndarray]]:
        """Yield what was kept of each block, by column, in the form that ``extend`` takes."""
        for number, cut in enumerate(self._block_rows):
            kept = {name: column[cut] for name, column in self._columns.items()}
            yield kept | ({"table": self.table.block(number)} if self._with_map else {})

    def has(self, name: str) -> bool:
        return name in self._columns

    def sample_costs(self) -> np.ndarray:
        """Return the least hierarchical cost (N, M) among each sample's best five classes."""
        assert self._costs is not None
        return self._costs[self.labels.values[:, None, None], self.column("guesses")].min(2)

    def column(self, name: str) -> np.ndarray:
        """Return one of the columns that the class describes. Most are (N, M)."""
        return self._columns[name][: self.count] if self.count else np.empty((0, 1))

    def summary(self) -> dict[str, float] | None:
        """Return the metrics of a single classifier, or None if no sample has scores."""
        if not self.count:
            return None
        found = {name: values.item() for name, values in self.metrics().items()}
        return found | (self._f1_scores() if self._with_map and self.labels.multilabel else {})

    def _f1_scores(self) -> dict[str, float]:
        """Return F1 for a threshold of 0. The macro mean is over the classes that are present."""
        hits, given, labels = [], [], self.labels
        for some, scores in self.table.by_class():
            truth, is_given = labels.matrix(some), scores[:, 0] > 0
            hits.append((is_given & (truth > 0)).sum(0))
            given.append((is_given & (truth >= 0)).sum(0))
        twice, sizes = 2 * np.concatenate(hits), labels.sizes()
        both, present = np.concatenate(given) + sizes, sizes > 0
        macro = (twice[present] / both[present]).sum() / max(present.sum(), 1)
        return {"macro_f1": float(macro), "micro_f1": float(twice.sum() / max(both.sum(), 1))}

    def metrics(self, class_weights: Sequence[float] | None = None) -> dict[str, np.ndarray]:
        """Return each metric (M,) by name. Per-class means are over the classes that are present.

        A sample counts as much as its weight, and in accuracies times its ``class_weights`` entry.
        In ``top1`` and ``top5``, a sample with several labels is right if any of them is, and one
        with none is left out. In the per-class means, a label is right only if its own class is
        among the guesses.
        """
        ranks, data = self.column("rank"), self.data
        labels, (rows, classes) = data.labels, data.labels.positives()
        sample_weights = np.ones(len(data)) if data.weights is None else data.weights
        per_class = sample_weights[rows] / np.bincount(classes, sample_weights[rows])[classes]
        label_ranks = ranks[rows]
        if self.has("leaders"):
            is_own = self.column("leaders")[rows] == classes[:, None, None]
            label_ranks = np.where(is_own.any(2), is_own.argmax(2), _TOP_K)
        sample_weights = sample_weights * labels.is_labelled()
        if class_weights is not None:
            sample_weights = sample_weights * np.take(class_weights, labels.values, mode="clip")
        # Rounded, since equal means can differ in their last bit.
        found = {
            f"top{k}{suffix}": (weights @ (own_ranks < k) / (weights.sum() or 1)).round(12)
            for suffix, weights, own_ranks in (
                ("", sample_weights, ranks),
                ("_per_class", per_class, label_ranks),
            )
            for k in (1, 5)
        }
        if self._with_map:
            forms = mean_average_precision(self.table, labels, data.weights)
            found |= {name: f.numpy().round(12) for name, f in zip(PRECISIONS, forms, strict=True)}
        if self._costs is not None:
            found["flat_cost"] = (ranks >= 5).mean(0)
            found["hierarchical_cost"] = self.sample_costs().mean(0)
        if self._probabilities is not None:
            pairs = zip(self.column("confidence").T, ranks.T == 0, strict=True)
            found["calibration_error"] = np.array([calibration_error(*pair) for pair in pairs])
        return found


def calibration_error(confidence: np.ndarray, right: np.ndarray) -> float:
    """Return the mean gap between confidence and accuracy, over 15 equal bins of confidence."""
    bins = np.minimum(confidence * _BINS, _BINS - 1).astype(int)
    return float(np.abs(np.bincount(bins, confidence - right)).sum() / len(right))


def _predictions(scores: Tensor, labels: np.ndarray) -> dict[str, np.ndarray]:
    """Return the columns ``predicted``, ``score`` and ``rank`` (B, M) for scores (B, M, C)."""
    if uses_cpu_kernels(scores) and labels.ndim == 1:
        values = scores.contiguous().numpy(force=True)
        predicted, ranks = values.argmax(2), np.empty(values.shape[:2], np.int64)
        best = np.empty(ranks.shape, values.dtype)
        _count_ahead(values, labels, predicted, best, ranks)
        return {"rank": ranks, "predicted": predicted, "score": best}
    truth = to_device(torch.from_numpy(labels), scores.device)
    found = zip(
        ("rank", "score", "predicted"), (_ranks(scores, truth), *scores.max(2)), strict=True
    )
    return {name: values.numpy(force=True) for name, values in found}


def _value_at_label(values: Tensor, labels: np.ndarray) -> Tensor:
    """Return the entry (B, M) of values (B, M, C) at each label, or 0 for a label beyond C."""
    truth = to_device(torch.from_numpy(labels), values.device)[:, None, None]
    own = values.take_along_dim(truth.clamp(max=values.shape[2] - 1), dim=2)
    return own.masked_fill(truth >= values.shape[2], 0)[..., 0]


def _top_classes(scores: Tensor, labels: np.ndarray) -> Tensor:
    """Return the best classes (B, M, 5 or C), skipping those that ``labels`` (B, C) ignore."""
    ignored = to_device(torch.from_numpy(labels < 0), scores.device)
    scores, found = scores.masked_fill(ignored[:, None], -torch.inf), []
    for _ in range(min(_TOP_K, scores.shape[2])):
        found.append(scores.argmax(2, keepdim=True))
        scores.scatter_(2, found[-1], -torch.inf)
    return torch.cat(found, 2)


def _ranks(scores: Tensor, labels: Tensor) -> Tensor:
    """Return how many wrong classes (B, M) score above the best right one."""
    classes = scores.shape[2]
    if labels.ndim == 2:
        own, truth = scores.masked_fill(labels[:, None] <= 0, -torch.inf).max(2, keepdim=True)
        scores = scores.masked_fill(labels[:, None] != 0, -torch.inf)
    else:
        truth = labels[:, None, None]
        own = scores.take_along_dim(truth.clamp(max=classes - 1), dim=2)
    lower = torch.arange(classes, device=scores.device) < truth
    ranks = torch.where(lower, scores >= own, scores > own).sum(2, dtype=torch.int32).long()
    return ranks.masked_fill_(truth[..., 0] >= classes, _UNRANKED)


@kernel(_nrt=False, fastmath=False)
def _count_ahead(
    scores: np.ndarray,
    labels: np.ndarray,
    predicted: np.ndarray,
    best: np.ndarray,
    ranks: np.ndarray,
) -> None:
    """Fill ``ranks`` as ``_ranks`` does for one label, and ``best`` with the top scores."""
    for i in range(len(scores)):
        for m in range(scores.shape[1]):
            row, label, ahead = scores[i, m], labels[i], 0
            best[i, m] = row[predicted[i, m]]
            if label >= len(row):
                ahead = _UNRANKED
            elif label != predicted[i, m]:
                own, lower, higher = row[label], row[:label], row[label:]
                for c in range(len(lower)):
                    ahead += lower[c] >= own
                for c in range(len(higher)):
                    ahead += higher[c] > own
            ranks[i, m] = ahead
