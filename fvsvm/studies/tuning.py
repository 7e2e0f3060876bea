"""Studies of one-vs-rest's settings: β, regularisation and the sampling of negatives."""

from dataclasses import dataclass
from functools import partial
from typing import Any

from fvsvm.studies.figures import Panel
from fvsvm.studies.lab import ACCURACY_TITLE, Findings, Lab, Row, Study, means, representations

_REGIMES: dict[str, Row] = {
    "λ > 0, decaying η": {"weight_decay": "auto", "schedule": "decaying"},
    "λ > 0, fixed η": {"weight_decay": "auto", "schedule": "constant"},
    "λ = 0, fixed η": {"weight_decay": 0, "schedule": "constant"},
}


@dataclass
class BetaStudy(Study):
    """Accuracy against β, for each kind of features (Figure 3). Given vectors make one curve."""

    betas: list[float]
    gaussians: list[int]
    words: int | None

    def run(self, lab: Lab) -> Findings:
        is_fixed = lab.features is None or lab.features.from_model
        kinds: Row = {"given": {}} if is_fixed else representations(self.gaussians, self.words)
        trials = [
            lab.trial({"features": name, "beta": beta}, partial(_fit, lab, changes, beta=beta))
            for name, changes in kinds.items()
            for beta in (*sorted(self.betas), "all")
        ]
        table = means(trials, ["features", "dimension", "beta"], ["top5"])
        panel = Panel(
            table, "beta", "top1", "features", "Negatives per positive, β", ACCURACY_TITLE
        )
        return Findings("Rebalancing one-vs-rest", table, trials, [panel._replace(scale="steps")])


@dataclass
class RegularisationStudy(Study):
    """Weight decay against early stopping alone, with a fixed or decaying η (Figure 4)."""

    other_tables = ("curves.csv",)

    def run(self, lab: Lab) -> Findings:
        trials = [
            lab.trial({"regime": name}, partial(_fit, lab, {}, **changes))
            for name, changes in _REGIMES.items()
        ]
        curves = [
            {"regime": trial["regime"], "pass": number, "val": 100 * value}
            for trial in trials
            for number, value in enumerate(trial["curve"], 1)
        ]
        table = means(trials, ["regime", "passes"], ["top5"])
        panel = Panel(curves, "pass", "val", "regime", "Passes", "Validation accuracy (%)", "log")
        return Findings("Explicit and implicit regularisation", table, trials, [panel], [curves])


@dataclass
class ReplacementStudy(Study):
    """Drawing the negatives with and without replacement (Table 4)."""

    repeats: int

    def run(self, lab: Lab) -> Findings:
        def fit(replacement: bool, number: int, tuned: Row) -> Row:
            return _fit(lab, {}, seed=number, replacement=replacement, **tuned)

        ways = {"without replacement": False, "with replacement": True}
        trials = [
            trial
            for name, way in ways.items()
            for trial in lab.repeats({"sampling": name}, self.repeats, partial(fit, way))
        ]
        table = means(trials, ["sampling"], ["top5", "passes"])
        panel = Panel(table, "sampling", "top1", None, "", ACCURACY_TITLE, "kinds")
        return Findings("Drawing the negatives of one-vs-rest", table, trials, [panel])


def _fit(lab: Lab, features: Row, **changes: Any) -> Row:
    return lab.fit(lab.data(**features), "ovr", **changes)
