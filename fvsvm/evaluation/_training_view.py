"""What the report shows of a channel's training: its curves and its search."""

from typing import Any

from fvsvm.evaluation._charts import Chart

View = dict[str, Any]


def fit_view(curves: dict[str, Any], channel: dict[str, Any]) -> View:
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
