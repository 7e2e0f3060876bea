"""Render ``report.html``, one page that needs no other file, and describe an update in words."""

import uuid
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from fvsvm.data.labels import first_few
from fvsvm.evaluation.metrics import MetricAccumulator
from fvsvm.evaluation.names import SPLIT_TITLES, headline_split, shown_metrics, splits_to_show
from fvsvm.evaluation.report import analysis, gallery
from fvsvm.evaluation.report.charts import fit_view
from fvsvm.evaluation.report.failures import Failures

_CHANGES = "new", "changed", "relabelled", "removed"
_PAGE_BYTES = 9_900_000  # the most, with thumbnails
_COPIES, _SKIPPED = 12, 50  # the most that a page shows


class ShellLine(NamedTuple):
    """A line for a shell, and whether any of its paths has lost its folders."""

    text: str
    is_shortened: bool


def render_report(
    title: str,
    commands: Mapping[str, ShellLine],
    metrics: dict[str, Any],
    curves: Sequence[dict[str, Any]],
    meters: Mapping[str, MetricAccumulator],
    photos: gallery.Photos,
    *,
    logits: tuple[float, float] = (1, 0),
    copies: Mapping[str, np.ndarray] | None = None,
) -> str:
    """Return the report's HTML, with the mistakes of the most reliable split in ``meters``.

    ``commands`` are by purpose, and a report from Python has none. ``curves`` has an entry for each
    channel. ``logits`` has the slope and the offset that turn scores into logits. ``copies`` has
    the pairs (P, 2) of ``leaks`` and of ``conflicts``, the closest first.
    """
    split, channels = headline_split(meters), metrics.get("channels") or [metrics]
    leaks, conflicts = (
        (copies or {}).get(n, np.empty((0, 2), int)) for n in ("leaks", "conflicts")
    )
    pairs = _pairs_to_show(leaks, conflicts)
    names = [name for name in splits_to_show(metrics, SPLIT_TITLES) if name in meters]
    view = {
        "title": title,
        "commands": commands,
        "metrics": metrics,
        "update": update_notes(metrics.get("update")),
        "multilabel": metrics["several_labels"],
        "split": split,
        "split_titles": SPLIT_TITLES,
        "figures": {name: _figures(meters[name], metrics[name]) for name in names},
        "fits": [fit_view(own, channel) for own, channel in zip(curves, channels, strict=False)],
        "skipped": metrics["skipped"][:_SKIPPED],
        "has_pictures": photos.has_pictures,
        "copies": pairs,
        "copy_counts": {"leaks": len(leaks), "conflicts": len(conflicts)},
    }
    if split is None:
        return _template().render(view)

    copy_ids = [sample for own in pairs.values() for pair in own for sample in pair]
    failures, in_force = Failures(meters[split], photos, logits, copy_ids), photos.corrections()
    view |= failures.view | {"in_force": len(in_force)}
    data = failures.data | {
        "copies": pairs,
        "id": uuid.uuid4().hex,  # under which a browser keeps this report's choices
        "packed": gallery.packed([list(map(str, failures.gallery.classes)), in_force]),
    }

    def page(pictures: dict[int, str]) -> str:
        text = gallery.as_json(data | {"pictures": pictures})
        return _template().render(view, data=data, data_text=text)

    return page(failures.gallery.thumbnails(_PAGE_BYTES - gallery.size_of(page({}))))


def _pairs_to_show(leaks: np.ndarray, conflicts: np.ndarray) -> dict[str, list[list[int]]]:
    """Return the closest conflicts, and leaks from the closest to the farthest. None is in both."""
    conflicts = conflicts[:_COPIES]
    leaks = leaks[~np.isin(np.sort(leaks) @ [1 << 32, 1], np.sort(conflicts) @ [1 << 32, 1])]
    spread = np.unique(np.linspace(0, len(leaks) - 1, min(len(leaks), _COPIES)).astype(int))
    return {"leaks": leaks[spread].tolist(), "conflicts": conflicts.tolist()}


def update_notes(update: Mapping[str, Any] | None) -> list[str]:
    """Return sentences on the ``update`` entry of a run's metrics: what changed, to what effect."""
    if update is None:
        return []
    changes = f"{describe_changes(update['of'], update)}."
    for kind in ("new", "removed"):
        if names := update[f"{kind}_classes"]:
            changes += f" {kind.capitalize()} classes: {first_few(names)}."
    if not (common := update["common"]):
        return [changes, "No sample was held out by both runs, so they cannot be compared."]
    name = "mAP" if common["metric"] == "map" else "Top-1"
    moved = (
        f"{name} went from {common['before']:.1%} to {common['after']:.1%} on the "
        f"{common['samples']:,} {SPLIT_TITLES[common['split']]} samples that both runs held out"
    )
    if "gained" in common:
        moved += f": {common['gained']:,} became right, and {common['lost']:,} wrong"
    return [changes, f"{moved}."]


def describe_changes(name: str, counts: Mapping[str, Any]) -> str:
    """Return a line that counts the samples that have changed since the run ``name``."""
    found = [f"{counts[kind]:,} {kind}" for kind in _CHANGES if counts[kind]]
    return f"Samples since {name}: {', '.join(found) or 'no change'}"


def _figures(meter: MetricAccumulator, values: Any) -> dict[str, tuple[float, float, float]]:
    """Return each metric to show, with the two ends of its interval."""
    found, labels = analysis.intervals(meter, values) if meter.count else {}, meter.labels
    names = shown_metrics(found, labels.classes, multilabel=labels.multilabel)
    return {name: (values[name], *found[name]) for name in names}


@cache
def _template() -> Any:
    from jinja2 import Environment, PackageLoader

    loader = PackageLoader("fvsvm.evaluation.report")
    engine = Environment(loader=loader, autoescape=True)
    engine.filters |= {"spec": format}
    return engine.get_template("page.html")
