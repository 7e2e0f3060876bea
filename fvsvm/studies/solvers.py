"""The study of SGD against the batch solvers LibSVM and liblinear."""

import itertools
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from sklearn.exceptions import ConvergenceWarning
from sklearn.svm import SVC, LinearSVC

from fvsvm.evaluation.metrics import MetricAccumulator
from fvsvm.store.dataset import Dataset, Splits
from fvsvm.store.reader import block_slices
from fvsvm.studies.figures import Panel
from fvsvm.studies.lab import (
    ACCURACY_TITLE,
    SAMPLES_TITLE,
    TUNED,
    Findings,
    Lab,
    Row,
    Study,
    accuracies,
    means,
    parts_of,
    with_classes,
    with_samples,
)

Head = tuple[np.ndarray, np.ndarray]  # W (C, D) and the bias (C,)
_BLOCK = 256


@dataclass
class SolversStudy(Study):
    """The accuracy and time of SGD and of batch solvers (Figures 1 and 2, Table 3).

    The search for settings, on the first draw, is not timed.
    """

    per_class: list[int]
    repeats: int
    costs: list[float]
    max_classes: int

    def run(self, lab: Lab) -> Findings:
        trials = []
        for size, loss in itertools.product(lab.sizes(self.per_class), _BATCH_SOLVERS):
            trials += self._compare(lab, size, loss)
        table = means(trials, ["per_class", "solver"], ["seconds"])
        times = [row | {"deviation": 0} for row in table]
        panels = [
            Panel(table, "per_class", "top1", "solver", SAMPLES_TITLE, ACCURACY_TITLE, "steps"),
            Panel(times, "per_class", "seconds", "solver", SAMPLES_TITLE, "Seconds", "steps", True),
        ]
        return Findings("SGD against batch solvers", table, trials, panels)

    def _compare(self, lab: Lab, size: int, loss: str) -> list[Row]:
        """Tune both solvers on the first draw, and return their timed trials on each draw."""

        def draw(number: int) -> Splits:
            splits = with_classes(lab.data(), max(self.max_classes, 2), lab.seed)
            return with_samples(splits, size, [lab.seed, number])

        def by_sgd(number: int) -> Row:
            return lab.fit(draw(number), loss, number, **{name: tuned[name] for name in TUNED})

        def by_batch(number: int, cost: float) -> Row:
            key = {
                "per_class": size,
                "solver": f"{loss} by {_BATCH_SOLVERS[loss][0]}",
                "repeat": number,
            }
            key |= {"classes": self.max_classes, "cost": cost}
            return lab.trial(
                key, lambda: _fit_batch_solver(draw(number), loss, cost, tuned["beta"]), timed=True
            )

        key = {"per_class": size, "solver": f"{loss} by SGD", "classes": self.max_classes}
        tuned = lab.trial(key | {"repeat": "search"}, lambda: lab.fit(draw(0), loss))
        cost = max(sorted(self.costs), key=lambda cost: by_batch(0, cost)["val"])
        return [
            trial
            for n in range(self.repeats)
            for trial in (
                lab.trial(key | {"repeat": n}, partial(by_sgd, n), timed=True),
                by_batch(n, cost),
            )
        ]


def _fit_batch_solver(splits: Splits, loss: str, cost: float, beta: object) -> Row:
    """Time and score the batch solver of ``loss``. ``cost`` is its C for vectors of unit length."""
    train, val, test = parts_of(splits)
    x, start = train.vectors.read(np.arange(len(train))).double().numpy(), time.perf_counter()
    scale = np.sqrt(np.square(x).sum(1).mean()) or 1
    weight, bias = _BATCH_SOLVERS[loss][1](x / scale, train.labels.values, cost, beta)
    seconds, head = time.perf_counter() - start, (weight / scale, bias)
    found = {"seconds": seconds, "val": _accuracies(head, val)["top1"], "cost": cost}
    return _accuracies(head, test) | found


def _libsvm(x: np.ndarray, y: np.ndarray, cost: float, beta: float | str) -> Head:
    """Solve one-vs-rest (equation 13). One Gram matrix for all classes spares most of the work."""
    kernel, classes = x @ x.T, y.max() + 1
    coefficients, bias = np.zeros((classes, len(x))), np.empty(classes)
    for number in range(classes):
        positive = y == number
        rate = 1 if beta == "all" else min(beta * positive.sum() / (~positive).sum(), 1)
        solver = SVC(kernel="precomputed", C=cost, class_weight={0: rate, 1: 1})
        solver.fit(kernel, positive.astype(int))
        coefficients[number, solver.support_] = solver.dual_coef_[0]
        bias[number] = solver.intercept_[0]
    return coefficients @ x, bias


def _liblinear(x: np.ndarray, y: np.ndarray, cost: float, beta: object) -> Head:
    """Solve the multiclass SVM (equation 6), to liblinear's own default tolerance for it."""
    solver = LinearSVC(C=cost, multi_class="crammer_singer", tol=0.1, random_state=0)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        solver.fit(x, y)
    head = solver.coef_, solver.intercept_
    return head if y.max() > 1 else (np.r_[-head[0], head[0]], np.r_[-head[1], head[1]])


_BATCH_SOLVERS: dict[str, tuple[str, Callable[..., Head]]] = {
    "ovr": ("LibSVM", _libsvm),
    "mul": ("liblinear", _liblinear),
}


def _accuracies(head: Head, data: Dataset) -> dict[str, float]:
    meter, rows = MetricAccumulator(data), np.arange(len(data))
    weight, bias = map(torch.tensor, head)
    for cut in block_slices(len(rows), _BLOCK):
        meter.add(torch.addmm(bias, data.vectors.read(rows[cut]).to(weight), weight.T)[:, None])
    return accuracies(meter)
