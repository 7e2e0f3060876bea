"""The summary that a command prints when its run ends."""

import math
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fvsvm.evaluation.names import shown_metrics, splits_to_show
from fvsvm.evaluation.report.page import update_notes

_COLUMNS = {
    "top1": ("top-1", ".1%"),
    "top5": ("top-5", ".1%"),
    "top1_per_class": ("top-1/class", ".1%"),
    "top5_per_class": ("top-5/class", ".1%"),
    "map": ("mAP", ".1%"),
    "map_11_point": ("mAP 11-pt", ".1%"),
    "macro_f1": ("macro-F1", ".1%"),
    "micro_f1": ("micro-F1", ".1%"),
    "flat_cost": ("flat cost", ".3f"),
    "hierarchical_cost": ("hier. cost", ".3f"),
}
_LISTED = 5  # of the skipped samples
NETWORK_TIP = "Tip       A network is often more accurate: features=dinov2, with the cnn extra"


def format_summary(metrics: dict[str, Any], folder: Path, files: Sequence[str]) -> str:
    """Return a run's table of accuracies, with its warnings, its times and its files."""
    splits = {name: metrics[name] for name in splits_to_show(metrics, ("val", "cv", "test"))}
    common = [key for key in _COLUMNS if all(key in each for each in filter(None, splits.values()))]
    classes, multilabel = metrics.get("classes", math.inf), metrics.get("several_labels", False)
    columns = {key: _COLUMNS[key] for key in shown_metrics(common, classes, multilabel=multilabel)}
    width, counts = max([6, *map(len, splits)]), metrics["samples"] | metrics.get("new_samples", {})
    titles = "".join(f"{title:>13}" for title, _ in columns.values())
    lines = ["", f"{'':{width}}{'samples':>9}{titles}"]
    for name, values in splits.items():
        cells = "".join(f"{values[k]:>13{form}}" for k, (_, form) in columns.items() if values)
        lines.append(f"{name.replace('_', ' '):{width}}{counts[name]:>9,}{cells}")
    lines = [*lines, ""] if splits else ["", "No samples were held out to measure accuracy."]
    if "dimension" in metrics:
        sizes = ", ".join(f"{count:,} {split}" for split, count in counts.items())
        lines = ["", f"Vectors   {sizes}; {metrics['dimension']:,} dimensions"]
    for each in metrics.get("warnings", ()):
        lines += _wrapped("Warning", each["message"])
    if notes := update_notes(metrics.get("update")):
        lines += _wrapped("Update", " ".join(notes))
    if folds := metrics.get("folds"):
        shared = " and the ".join(folds["shared"])
        text = f". They share only the {shared}" if shared else ""
        lines += _wrapped("Folds", f"{folds['count']}, each tuned on its own training part{text}")
    if features := metrics.get("features"):
        lines += _preset_lines(features)
    if members := metrics.get("channels") or metrics.get("models"):
        lines.append("Shares    " + ", ".join(f"{m['share']:.0%} {m['name']}" for m in members))
    if (storage := metrics.get("storage")) and metrics["compression"] != "none":
        error = "" if storage["distortion"] is None else f", distortion {storage['distortion']:.3g}"
        size = f"{storage['bytes'] / 1e6:,.1f} MB, 1/{storage['ratio']:.0f} of the size"
        lines.append(f"Stored    {metrics['compression']}: {size}{error}")
    stages = (f"{name} {value:.0f}" for name, value in metrics["seconds"].items() if value >= 0.5)
    lines.append(f"Seconds   {', '.join(stages) or 'under 1'}")
    if skipped := metrics["skipped"]:
        lines.append(f"Skipped   {len(skipped):,} unusable, all listed in metrics.json")
        lines += [f"          {each['path']}: {each['reason']}" for each in skipped[:_LISTED]]
    lines.append(f"Files     {folder}: {', '.join(files)}")
    return "\n".join(lines)


def _wrapped(title: str, text: str) -> list[str]:
    lines = textwrap.wrap(text, 90, break_long_words=False, break_on_hyphens=False)
    return [f"{'' if number else title:10}{line}" for number, line in enumerate(lines)]


def _preset_lines(features: dict[str, Any]) -> list[str]:
    """Return the table of the presets that ``features=auto`` compared."""
    metric = f"val {_COLUMNS[features['metric']][0]}" if features["metric"] else ""
    lines = [f"Features  {'':12}{metric:>15}{'ms a sample':>13}"]
    for each in features["compared"]:
        figures = ""
        if each["value"] is not None:
            figures = f"{each['value']:>15.1%}{each['milliseconds']:>13.1f}"
        notes = ["chosen"] * (each["preset"] == features["chosen"]) + [each["note"]]
        lines.append(
            f"{'':10}{each['preset']:12}{figures}  {'; '.join(filter(None, notes))}".rstrip()
        )
    return lines
