"""The ``update`` of a run's metrics in words, for the summary and the report."""

from collections.abc import Mapping
from typing import Any

from fvsvm._labels import some
from fvsvm.evaluation._metric_names import SPLIT_TITLES

_KINDS = "new", "changed", "relabelled", "removed"


def what_changed(name: str, counts: Mapping[str, Any]) -> str:
    found = [f"{counts[kind]:,} {kind}" for kind in _KINDS if counts[kind]]
    return f"Samples since {name}: {', '.join(found) or 'no change'}"


def update_notes(update: Mapping[str, Any] | None) -> list[str]:
    if update is None:
        return []
    changes = f"{what_changed(update['of'], update)}."
    for kind in ("new", "removed"):
        if names := update[f"{kind}_classes"]:
            changes += f" {kind.capitalize()} classes: {some(names)}."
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
