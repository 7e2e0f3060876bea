"""A trial's progress: its bar, its part in the run's forecast, and its deadline."""

import math

from fvsvm._forecast import Stage
from fvsvm._progress import progress
from fvsvm.training._spaces import measured_once

_BAR = "{l_bar}{bar}| {n:.1f}/{total} [{elapsed}<{remaining}, {rate_fmt}{postfix}]"


def is_time_up(stage: Stage) -> bool:
    return stage.deadline < math.inf and measured_once(lambda: stage.time_to_deadline() <= 0)


class Pacer:
    """The stage's unit is a candidate's visit to a sample. The trials to come make ``later``."""

    def __init__(self, title: str, stage: Stage, later: float = 0) -> None:
        self._title, self._stage, self._later = title, stage, later

    def begin(self, candidates: int, visits: int, epoch: int, loss: str | None = None) -> None:
        """A round whose passes make so many ``visits``, after this ``epoch``."""
        title = self._title + (f" {loss}" if loss else "")
        title += f" ({candidates} candidates)" if candidates > 1 else ""
        self._bar, self._visits = progress(title, "passes", total=epoch + 1), visits
        self._bar.n = self._bar.last_print_n = self._bar.initial = epoch
        self._bar.bar_format, self._has_begun = _BAR, False

    def expect(self, sure: int, likely: float, candidates: int) -> None:
        """The bar counts toward the ``sure`` passes. The candidates have ``likely`` left."""
        self._bar.total = sure
        if self._stage.deadline < math.inf:
            each = self._stage.pace() * self._visits * candidates
            in_time = self._bar.n + self._stage.time_to_deadline() / each if each else 0
            self._bar.total = min(sure, max(int(in_time), round(self._bar.n) + 1))
        self._stage.units = likely * self._visits + self._later

    def advance(self, visits: int, candidates: int) -> bool:
        """Return whether the time is up."""
        self._bar.update(min(visits / self._visits, self._bar.total - self._bar.n))
        if self._has_begun:
            self._stage.advance(visits * candidates)
        else:  # the first block has waited for kernels to load
            self._stage.begin()
            self._has_begun = True
        return is_time_up(self._stage)

    def show(self, value: float, objective: float | None, running: int) -> None:
        notes = [f"val {value:.1%}"]
        if objective is not None:
            notes.append(f"objective {objective:.4g}")
        if running > 1:
            notes.append(f"{running} left")
        self._bar.set_postfix_str(", ".join(notes), refresh=False)

    def end(self) -> None:
        self._stage.units = self._later
        self._bar.total = math.ceil(round(self._bar.n, 3)) or None
        self._bar.close()
