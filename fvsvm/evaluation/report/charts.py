"""The report's line charts, and its view of a channel's training curves and search.

The templates draw the SVG themselves, since matplotlib would add seconds to every run.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

_LEFT, _TOP, _RIGHT, _BOTTOM = 52, 10, 16, 40  # margins, in pixels
_POINTS = 300  # the most on one line
View = dict[str, Any]  # the variables of a template


class Axis(NamedTuple):
    """A chart's axis, which maps values from ``low`` to ``high`` to pixels ``start`` to ``end``."""

    low: float
    high: float
    start: int
    end: int
    step: float  # between ticks

    @classmethod
    def over(cls, low: float, high: float, start: int, end: int, least: float = 0) -> "Axis":
        """Return an axis between round numbers, with ticks that are ``least`` or more apart."""
        rough = max((high - low) / 5, least) or abs(high) / 5 or 1
        unit = 10.0 ** math.floor(math.log10(rough))
        step = next(unit * n for n in (1, 2, 5, 10, 20) if unit * n >= rough * 0.999)
        low = math.floor(low / step + 1e-6) * step
        return cls(low, max(math.ceil(high / step - 1e-6) * step, low + step), start, end, step)

    def __call__(self, value: float) -> float:
        share = (value - self.low) / (self.high - self.low)
        return round(self.start + share * (self.end - self.start), 1)

    def ticks(self) -> list[tuple[float, str]]:
        """Return each tick's pixel and text."""
        values = np.arange(self.low, self.high + self.step / 2, self.step).tolist()
        return [(self(value), f"{value:g}") for value in values]


class Chart:
    """The size and axes of a line chart, for values within the ranges ``x`` and ``y``."""

    def __init__(
        self, x: Sequence[float], y: Sequence[float], width: int = 460, height: int = 260
    ) -> None:
        self.width, self.height = width, height
        self.x = Axis.over(min(x), max(x), _LEFT, width - _RIGHT, least=1)
        self.y = Axis.over(min(y), max(y), height - _BOTTOM, _TOP)

    def line(self, values: Sequence[float | None], first: float = 1, step: float = 1) -> str:
        """Return the SVG points of values at even steps of x. None is left out."""
        places = np.unique(np.linspace(0, len(values) - 1, min(len(values), _POINTS)).astype(int))
        points = ((first + step * n, values[n]) for n in places.tolist())
        return " ".join(f"{self.x(x):g},{self.y(y):g}" for x, y in points if y is not None)


def fit_view(curves: dict[str, Any], channel: dict[str, Any]) -> View:
    """Return the template's variables for one channel's training: its curves and its search."""
    search, final = curves["search"], curves["final"]
    view: View = curves | {"channel": channel}
    if final:
        others = [each for n, each in enumerate(search) if n != curves["winner"]]
        own, *rivals = (
            [value and 100 * value for value in entry["metric"]] for entry in (final, *others)
        )
        # The rivals that never came near would flatten the curve that matters.
        shown = [value for value in own if value is not None]
        longest = max(map(len, (own, *rivals)))
        best = max(value or 0 for curve in (own, *rivals) for value in curve)
        chart = Chart((0, longest), (max(min(*shown, best - 10), 0), best))
        view["learning"] = chart, own, rivals
        if objectives := [value for value in final["objective"] if value is not None]:
            view["objective"] = Chart((0, len(own)), (0, max(objectives))), final["objective"], []
    return view | (_search_table(search, curves["winner"]) if search else {})


def _search_table(entries: list[dict[str, Any]], winner: int) -> View:
    """Return the search's table: a row for each loss, η and λ, and a column for each β."""
    rows: dict[tuple[Any, ...], dict[Any, View]] = {}
    values = [each["metric"][each["epochs"] - 1] if each["epochs"] else None for each in entries]
    best = max(value or 0 for value in values)
    for number, (entry, value) in enumerate(zip(entries, values, strict=True)):
        shade = max(1 - 10 * (best - (value or 0)), 0)  # ten points behind is white
        cell = {"value": value, "ended": entry["ended"], "chosen": number == winner, "shade": shade}
        row = entry.get("loss", ""), entry["weight_decay"], entry["schedule"], entry["eta"]
        rows.setdefault(row, {})[entry["beta"]] = cell
    betas = sorted({entry["beta"] for entry in entries}, key=lambda b: (str(type(b)), b))
    return {"betas": betas, "grid": sorted(rows.items(), key=lambda row: row[0])}
