"""Draw a study's figure from the rows of its table."""

from collections.abc import Sequence
from itertools import cycle
from pathlib import Path
from typing import Any, NamedTuple

_SPREAD = 0.1  # the shift between series at one x, so that no marker hides another


class Panel(NamedTuple):
    """One plot of column ``y`` against ``x``, with a line for each value of column ``series``.

    A column ``deviation`` gives error bars. The ``scale`` of x is ``log``, evenly spaced ``steps``,
    or ``kinds``, which no line joins.
    """

    rows: Sequence[dict[str, Any]]
    x: str
    y: str
    series: str | None
    x_title: str
    y_title: str
    scale: str = "log"
    log_y: bool = False


def draw_figure(path: Path, title: str, panels: Sequence[Panel]) -> None:
    """Save the panels side by side as one image."""
    from matplotlib.figure import Figure  # not pyplot, which would want a screen

    figure = Figure((2 + 5.5 * len(panels), 4.4), dpi=130, layout="constrained")
    figure.suptitle(title)
    for panel, axes in zip(panels, figure.subplots(1, len(panels), squeeze=False)[0], strict=True):
        _draw_panel(axes, panel)
    if panels[-1].series:  # the panels share their series
        figure.legend(*axes.get_legend_handles_labels(), loc="outside right center")
    figure.savefig(path)


def _draw_panel(axes: Any, panel: Panel) -> None:
    ticks = list(dict.fromkeys(row[panel.x] for row in panel.rows))
    names = list(dict.fromkeys(row.get(panel.series or "") for row in panel.rows))
    for number, (name, marker) in enumerate(zip(names, cycle("osD^vP"))):
        rows = [row for row in panel.rows if row.get(panel.series or "") == name]
        x, style = [row[panel.x] for row in rows], "-" if len(rows) > 1 else marker
        if panel.scale != "log":
            shift = (number - (len(names) - 1) / 2) * _SPREAD * (panel.scale == "kinds")
            x = [ticks.index(each) + shift for each in x]
            style = marker + "-" * (panel.scale == "steps")
        y, errors = ([row.get(key, 0) for row in rows] for key in (panel.y, "deviation"))
        axes.errorbar(x, y, errors if any(errors) else None, fmt=style, label=name, capsize=3)
    if panel.scale == "log":
        axes.set_xscale("log")
    else:
        axes.set_xticks(range(len(ticks)), [f"{p:g}" if type(p) is float else p for p in ticks])
        axes.set_xlim(-0.5, len(ticks) - 0.5)
    axes.set(xlabel=panel.x_title, ylabel=panel.y_title, yscale="log" if panel.log_y else "linear")
    axes.grid(alpha=0.3)
