"""``report.html``: one page that needs no other file. ``report/`` holds its template."""

import os
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np

from fvsvm.evaluation import _analysis
from fvsvm.evaluation._average_precision import precision_curves
from fvsvm.evaluation._charts import Chart
from fvsvm.evaluation._metrics import Scorecard
from fvsvm.evaluation._significance import wilson

# The most that a page lists, which keeps it under 10 MB.
_CLASSES, _PAIRS, _ERRORS, _PRECISION_CURVES, _SKIPPED = 12_000, 25, 24, 20, 50
_NAME_LENGTH = 60
_RECALL_STEPS = 100

View = dict[str, Any]
# From a sample's id to its path, and to its thumbnail as a data URL if it has one.
Picture = Callable[[int], tuple[str, str | None]]


def render_report(
    title: str,
    command: str | None,
    metrics: dict[str, Any],
    curves: Sequence[dict[str, Any]],
    cards: Mapping[str, Scorecard],
    picture: Picture,
) -> str:
    """``curves`` are by channel and ``cards`` by split. The last card is taken apart."""
    channels = metrics.get("channels") or [metrics]
    last = list(cards)[-1] if cards else None
    return _template().render(
        title=title,
        command=command,
        metrics=metrics,
        intervals={split: _analysis.intervals(c, metrics[split]) for split, c in cards.items()},
        fits=[_fit(own, channel) for own, channel in zip(curves, channels, strict=False)],
        skipped=metrics["skipped"][:_SKIPPED],
        split=last,
        **(_failures(cards[last], picture) if last else {}),
    )


@cache
def _template() -> Any:
    from jinja2 import Environment, PackageLoader

    loader = PackageLoader("fvsvm.evaluation", "report")
    engine = Environment(loader=loader, autoescape=True)
    engine.filters |= {"spec": format, "short": _short, "file_name": os.path.basename}
    return engine.get_template("page.html")


def _short(name: object) -> str:
    """Both ends of a long name, since either may be what tells it from the others."""
    text, half = str(name), _NAME_LENGTH // 2
    return text if len(text) <= _NAME_LENGTH else f"{text[: half - 1]}…{text[-half:]}"


def _failures(card: Scorecard, picture: Picture) -> View:
    names, costs = card.labels.names, card.labels.costs
    found, pairs = _analysis.by_class(card), _analysis.confusions(card)
    sizes, wrong = card.labels.sizes(), _analysis.errors(card)
    rivals = dict(zip(pairs.truths[::-1].tolist(), pairs.guesses[::-1].tolist(), strict=True))
    distances = None if costs is None else _analysis.distances(costs)
    lows, highs = wilson(found.values, found.sizes)
    order = np.lexsort((-found.sizes, found.values))
    tenths = np.minimum(found.values * 10 + 1e-9, 9).astype(int)
    view: View = {
        "multilabel": card.labels.multilabel,
        "class_count": len(order),
        "distribution": np.bincount(tenths, minlength=10).tolist(),
        "classes": [
            {
                "name": names[c],
                "size": found.sizes[n],
                "value": found.values[n],
                "interval": (lows[n], highs[n]),
                "rival": names[rivals[c]] if c in rivals else "",
                "distance": None if distances is None else distances[c],
            }
            for n, c in zip(order[:_CLASSES], found.classes[order].tolist(), strict=False)
        ],
        "pairs": [
            {"truth": names[t], "guess": names[g], "count": count, "share": count / sizes[t]}
            for t, g, count in zip(*(column[:_PAIRS] for column in pairs), strict=True)
        ],
        "error_count": len(wrong),
        "errors": _errors(card, wrong[:_ERRORS], picture),
    }
    if costs is not None and distances is not None:
        of_errors, of_pairs = _analysis.shares_by_height(costs, pairs)
        heights = np.arange(1, len(of_pairs) + 1)
        view["density"] = {
            "value": distances.mean(),
            "of_errors": of_errors @ heights,
            "heights": list(zip(heights, of_errors, of_pairs, strict=True)),
        }
    if card.table.shape[0]:
        view["precisions"] = _precisions(card)
    return view


def _errors(card: Scorecard, rows: np.ndarray, picture: Picture) -> list[View]:
    data, views = card.data, []
    columns = {n: card.column(n)[:, 0] for n in ("predicted", "score", "confidence") if card.has(n)}
    for row in rows.tolist():
        path, thumbnail = picture(data.ids[row])
        view: View = {"path": path, "thumbnail": thumbnail, "truth": data.labels.names_of(row)}
        view["guess"] = data.labels.names[columns["predicted"][row]]
        views.append(view | {name: values[row] for name, values in columns.items()})
    return views


def _precisions(card: Scorecard) -> list[View]:
    """The curves of classes at even steps from the best average precision to the worst."""
    chart = Chart((0, 100), (0, 100), 228, 190)
    parts = precision_curves(card.table, card.labels, _RECALL_STEPS)
    found = [(a.item(), c) for area, curves in parts for a, c in zip(*area, *curves, strict=True)]
    (classes,) = card.labels.sizes().nonzero()
    order = np.argsort([-area for area, _ in found], kind="stable")
    picks = np.linspace(0, len(order) - 1, min(len(order), _PRECISION_CURVES)).round().astype(int)
    return [
        {
            "name": card.labels.names[classes[n]],
            "area": found[n][0],
            "chart": chart,
            "line": chart.line((100 * found[n][1]).tolist(), 0, 100 / _RECALL_STEPS),
        }
        for n in order[picks]
    ]


def _fit(curves: dict[str, Any], channel: dict[str, Any]) -> View:
    search, final = curves["search"], curves["final"]
    view: View = curves | {"channel": channel}
    if final:
        # A search on a thinned set has curves that do not compare with the final one.
        compares = search and search[curves["winner"]]["metric"][:1] == final["metric"][:1]
        others = [each for n, each in enumerate(search) if compares and n != curves["winner"]]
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
    return view | (_search(search, curves["winner"]) if search else {})


def _search(entries: list[dict[str, Any]], winner: int) -> View:
    """A row for each loss, η and λ, and a column for each β."""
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
