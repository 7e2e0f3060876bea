"""Studies that compare the paper's four losses: by samples, overlap, classes and dimension."""

import itertools
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from fvsvm.data.labels import Labels
from fvsvm.evaluation.significance import paired_tests
from fvsvm.runtime.errors import require
from fvsvm.runtime.limits import MAX_SAMPLES
from fvsvm.runtime.logging import log
from fvsvm.store.dataset import Dataset, Splits
from fvsvm.studies.figures import Panel
from fvsvm.studies.lab import (
    ACCURACY_TITLE,
    SAMPLES_TITLE,
    Findings,
    Lab,
    Row,
    Study,
    means,
    representations,
    with_classes,
    with_samples,
)

_PAPERS_LOSSES = "ovr", "mul", "rnk", "war"  # Table 1
_CORNERS = 5  # the classes of `GaussiansStudy`


@dataclass
class SamplesStudy(Study):
    """The losses against the training samples a class (Figure 5, Tables 5 and 6)."""

    per_class: list[int]
    repeats: int
    other_tables = ("significance.csv",)

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.repeats > 1, "study.repeats", self.repeats, "2 or more, for the tests")

    def run(self, lab: Lab) -> Findings:
        def draw(size: int, number: int) -> Splits:
            return with_samples(lab.data(), size, [lab.seed, number])

        sizes, (most,) = lab.sizes(self.per_class), lab.sizes([MAX_SAMPLES])
        if most in sizes:
            log.warning(
                f"With {most} a class every repeat has all the samples, so its tests show only "
                "the effect of SGD's seed"
            )
        trials, tests = _compare(lab, "per_class", sizes, self.repeats, draw), []
        for size, pair in itertools.product(sizes, itertools.combinations(_PAPERS_LOSSES, 2)):
            first, second = (
                np.array([t["top1"] for t in trials if (t["per_class"], t["loss"]) == (size, loss)])
                for loss in pair
            )
            key = {"per_class": size, "first": pair[0], "second": pair[1]}
            tests.append(key | paired_tests(first, second) | {"same_samples": size == most})
        table = means(trials, ["per_class", "loss"], ["top5"])
        panel = Panel(table, "per_class", "top1", "loss", SAMPLES_TITLE, ACCURACY_TITLE, "steps")
        return Findings("The losses against the training data", table, trials, [panel], [tests])


@dataclass
class GaussiansStudy(Study):
    """The losses on five overlapping Gaussians in the plane (Table 7).

    The paper gives no means: these are the corners of a regular pentagon. Once the classes overlap
    so that none is likelier than all the others together, the multiclass loss is least when the top
    scores tie. Plain SGD then falls behind with it, which averaging and validation hide.
    """

    sigmas: list[float]
    radius: float
    per_class: int
    repeats: int
    uses_data = False

    def run(self, lab: Lab) -> Findings:
        angles = 2 * np.pi * np.arange(_CORNERS) / _CORNERS
        labels = Labels.of(np.arange(_CORNERS * self.per_class) % _CORNERS, range(_CORNERS))
        centres = self.radius * np.c_[np.cos(angles), np.sin(angles)][labels.values]

        def draw(sigma: float, number: int) -> Splits:
            noise = np.random.default_rng([lab.seed, number]).normal(size=(3, *centres.shape))
            train, val, test = (Dataset.of(centres + sigma * n, labels) for n in noise)
            return Splits(train, val, test=test)

        trials = _compare(lab, "sigma", sorted(self.sigmas), self.repeats, draw)
        table = means(trials, ["sigma", "loss"])
        best = {s: max(r["top1"] for r in table if r["sigma"] == s) for s in self.sigmas}
        gaps = [row | {"gap": row["top1"] - best[row["sigma"]], "deviation": 0} for row in table]
        panels = [
            Panel(table, "sigma", "top1", "loss", "σ", ACCURACY_TITLE, "steps"),
            Panel(gaps, "sigma", "gap", "loss", "σ", "Points from the best loss", "steps"),
        ]
        return Findings("The losses on five Gaussians", table, trials, panels)


@dataclass
class ClassesStudy(Study):
    """The losses against the number of classes (Figure 7)."""

    classes: list[int]
    repeats: int

    def __post_init__(self) -> None:
        super().__post_init__()
        require(min(self.classes) > 1, "study.classes", self.classes, "numbers from 2")

    def run(self, lab: Lab) -> Findings:
        def draw(count: int, number: int) -> Splits:
            return with_classes(lab.data(), count, [lab.seed, number])

        counts = sorted({min(count, lab.data().train.labels.classes) for count in self.classes})
        trials = _compare(lab, "classes", counts, self.repeats, draw)
        table = means(trials, ["classes", "loss"])
        panel = Panel(table, "classes", "top1", "loss", "Classes", ACCURACY_TITLE, "steps")
        return Findings("The losses against the number of classes", table, trials, [panel])


@dataclass
class DimensionStudy(Study):
    """The losses against the features' dimension (Figure 8, Table 8). ``u-ovr`` is unweighted."""

    gaussians: list[int]
    words: int | None

    def run(self, lab: Lab) -> Findings:
        def fit(changes: Row, loss: str) -> Row:
            beta = "all" if loss == "u-ovr" else "auto"
            return lab.fit(lab.data(**changes), loss.removeprefix("u-"), beta=beta)

        trials = [
            lab.trial({"features": name, "loss": loss}, partial(fit, changes, loss))
            for name, changes in representations(sorted(self.gaussians), self.words).items()
            for loss in (*_PAPERS_LOSSES, "u-ovr")
        ]
        table = means(trials, ["features", "dimension", "loss"], ["top5"])
        named = [row | {"features": f"{row['features']}\n{row['dimension']:,}"} for row in table]
        panels = [
            Panel(named, "features", key, "loss", "Features and their dimension", title, "kinds")
            for key, title in (("top1", ACCURACY_TITLE), ("top5", "Top-5 accuracy (%)"))
        ]
        return Findings("The losses against the features", table, trials, panels)


def _compare(
    lab: Lab, axis: str, values: Iterable[Any], repeats: int, draw: Callable[[Any, int], Splits]
) -> list[Row]:
    """Return a trial for each value, loss and repeat. All losses get the same ``draw`` of data."""

    def fit(value: Any, loss: str, number: int, tuned: Row) -> Row:
        return lab.fit(draw(value, number), loss, number, **tuned)

    return [
        trial
        for value, loss in itertools.product(values, _PAPERS_LOSSES)
        for trial in lab.repeats({axis: value, "loss": loss}, repeats, partial(fit, value, loss))
    ]
