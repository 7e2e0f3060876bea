"""The table that ends a run."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

_COLUMNS = {
    "top1": ("top-1", ".1%"),
    "top5": ("top-5", ".1%"),
    "top1_per_class": ("top-1/class", ".1%"),
    "top5_per_class": ("top-5/class", ".1%"),
    "map": ("mAP", ".1%"),
    "map_11_point": ("mAP 11-pt", ".1%"),
    "flat_cost": ("flat cost", ".3f"),
    "hierarchical_cost": ("hier. cost", ".3f"),
}
_LISTED = 5


def format_summary(metrics: dict[str, Any], folder: Path, files: Sequence[str]) -> str:
    splits = {split: metrics[split] for split in ("val", "test") if metrics.get(split)}
    columns = {key: c for key, c in _COLUMNS.items() if all(key in v for v in splits.values())}
    lines = ["", f"{'':6}{'samples':>9}" + "".join(f"{title:>13}" for title, _ in columns.values())]
    for split, values in splits.items():
        cells = "".join(f"{values[key]:>13{form}}" for key, (_, form) in columns.items())
        lines.append(f"{split:6}{metrics['samples'][split]:>9,}{cells}")
    lines = [*lines, ""] if splits else ["", "No samples were held out to measure accuracy."]
    if "dimension" in metrics:
        counts = ", ".join(f"{count:,} {split}" for split, count in metrics["samples"].items())
        lines = ["", f"Vectors   {counts}; {metrics['dimension']:,} dimensions"]
    for each in metrics.get("channels") or metrics.get("models") or ():
        lines.append(f"Share     {each['share']:.0%} {each['name']}{_alone(each)}")
        lines += [f"          {each['overrides']}"] if "overrides" in each else []
    if (storage := metrics.get("storage")) and metrics["compression"] != "none":
        error = "" if storage["distortion"] is None else f", distortion {storage['distortion']:.3g}"
        size = f"{storage['bytes'] / 1e6:,.1f} MB, 1/{storage['ratio']:.0f} of the size"
        lines.append(f"Stored    {metrics['compression']}: {size}{error}")
    if overrides := metrics.get("overrides"):
        lines.append(f"Selected  {overrides}")
    lines += [f"Cut short {cut}" for cut in metrics.get("cut_short", ())]
    stages = (f"{name} {value:.0f}" for name, value in metrics["seconds"].items() if value >= 0.5)
    lines.append(f"Seconds   {', '.join(stages) or 'under 1'}")
    if skipped := metrics["skipped"]:
        lines.append(f"Skipped   {len(skipped):,} unreadable, all listed in metrics.json")
        lines += [f"          {each['path']}: {each['reason']}" for each in skipped[:_LISTED]]
    lines.append(f"Files     {folder}: {', '.join(files)}")
    return "\n".join(lines)


def _alone(channel: dict[str, Any]) -> str:
    if not (values := channel.get("val")):
        return ""
    key = "map" if "map" in values else "top1_per_class"
    return f", which alone has {values[key]:.1%} val {_COLUMNS[key][0]}"
