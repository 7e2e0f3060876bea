"""How long a run will take, and whether that is within its ``time_budget``."""

import logging
import math
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache

import torch

from fvsvm.runtime.errors import FvsvmError, is_positive, require
from fvsvm.runtime.logging import ProgressBar, format_seconds, log

_SETTLED = 2.0  # seconds of measurement that weigh as much as a stage's guess
_PAUSE = 5, 30  # the least seconds between notes: if the estimate has moved, and if it has not
_MOVED = 1.3
_DOUBT = 1.5  # by which a mere guess must exceed the budget, to be refused
_SLACK = 0.05  # of the budget: the least that SGD gets, and the most by which the rest may overrun
_EARLY = 0.25  # of the vectors. Later, a refusal would waste more than it saves


class NoTimeError(FvsvmError):
    """The budget would be over before SGD."""


@dataclass
class Stage:
    """Work in ``units``, whose pace is a ``guess`` at first and is then measured."""

    forecast: "Forecast"
    units: float = 0  # that are left
    guess: float | None = None  # seconds a unit
    setup: float = 0  # seconds before the first unit
    deadline: float = math.inf
    done: float = 0
    spent: float = 0
    _mark: float = field(default_factory=time.perf_counter)

    def begin(self) -> None:
        self.setup, self._mark = 0, time.perf_counter()

    def advance(self, units: float) -> None:
        now = time.perf_counter()
        self.units, self.done = max(self.units - units, 0), self.done + units
        self.spent, self._mark = self.spent + now - self._mark, now
        if self.guess or self.spent > _SETTLED:
            self.forecast.tell()

    @contextmanager
    def covering(self, units: float) -> Iterator[None]:
        """So many units are over after the block, even if the cache had them."""
        after = max(self.units - units, 0)
        yield
        self.units = after

    def skip(self, units: float = math.inf) -> None:
        self.units, self.setup = max(self.units - units, 0), 0

    def pace(self) -> float:
        """Seconds a unit."""
        guess = self.guess or 0.0
        trust = self.spent / (self.spent + _SETTLED) if guess else 1
        return guess + trust * (self.spent / self.done - guess) if self.done else guess

    def seconds(self) -> float:
        """That are left."""
        return self.setup + self.units * self.pace()

    @contextmanager
    def allowing(self, seconds: float) -> Iterator[None]:
        """Another deadline, for a while."""
        before, self.deadline = self.deadline, time.perf_counter() + seconds
        yield
        self.deadline = before

    def time_to_deadline(self) -> float:
        return self.deadline - time.perf_counter()


class Forecast:
    """The stages of a run that began at ``start``, by ``time.perf_counter``.

    ``cuts`` says what the ``budget`` has cut short.
    """

    def __init__(self, budget: float | None = None, start: float | None = None) -> None:
        self.budget, self._start = budget, start or time.perf_counter()
        self.vocabulary, self.quantizer, self.vectors, self.scoring = (
            Stage(self) for _ in range(4)
        )
        self.fits: list[Stage] = []  # one for each channel and fold, once the run is foreseen
        self.sharing = 1.0  # channels that one encoding serves, as the poolings of tiles share one
        self.cuts: list[str] = []
        self.stopped_in: int | None = None  # the pass in which a callback ended training
        self._begun = 0  # of the fits
        self._told = -math.inf, 0.0  # when, and what total

    @property
    def is_needed(self) -> bool:
        return self.budget is not None or log.isEnabledFor(logging.INFO)

    def elapsed(self) -> float:
        return time.perf_counter() - self._start

    def least(self) -> float:
        """The seconds of the whole run, were there no more SGD."""
        stages = self.vocabulary, self.quantizer, self.vectors, self.scoring
        return self.elapsed() + sum(stage.seconds() for stage in stages)

    def tell(self) -> None:
        """Note the estimate, unless the last note is recent and still about right."""
        now, (then, told) = self.elapsed(), self._told
        if not self.fits or now - then < _PAUSE[0]:
            return
        least = self.least()
        total = min(
            least + sum(s.seconds() for s in self.fits), max(self.budget or math.inf, least)
        )
        has_moved = not told / _MOVED < total < told * _MOVED
        if has_moved or now - then > max(_PAUSE[1], total / 10):
            self._told = now, total
            with ProgressBar.external_write_mode(sys.stderr):
                whole, left = format_seconds(total), format_seconds(total - now)
                log.info(f"Takes about {whole} in all, of which {left} left")

    def require_time(self) -> None:
        """While there are vectors to make, refuse a budget that would be over before SGD."""
        vectors = self.vectors
        is_measured = vectors.spent > _SETTLED
        is_early = vectors.done <= _EARLY * (vectors.done + vectors.units) and not self._begun
        if is_early and (is_measured or vectors.guess):
            self._require_within(1 if is_measured else _DOUBT)

    def require_time_to_train(self) -> None:
        self._require_within(1 + _SLACK)

    def _require_within(self, budgets: float) -> None:
        if self.budget is not None and (least := self.least()) > self.budget * budgets:
            whole = least + sum(stage.seconds() for stage in self.fits)
            raise NoTimeError(
                f"time_budget={self.budget:g} is too short: the vectors and their scores take "
                f"about {least:.0f} s, and the whole run about {whole:.0f} s. Raise it, or use "
                "cheaper features or more threads."
            )

    def next_fit(self) -> Stage:
        """Begin a fit, which gets an equal part of the time that the rest leaves."""
        if not self.fits:
            return Stage(self)
        stage, number = self.fits[self._begun], self._begun
        self._begun += 1
        if self.budget is not None:
            spare = (self.budget - self.least()) / (len(self.fits) - number)
            stage.deadline = time.perf_counter() + max(spare, _SLACK * self.budget / len(self.fits))
        self.tell()
        return stage

    def cut(self, what: str) -> None:
        self.cuts.append(what)
        log.warning(f"To keep to time_budget={self.budget:g}, {what}")


def require_budget(budget: object) -> None:
    require(budget is None or is_positive(budget), "time_budget", budget, "seconds, above 0")


def product_rate(device: torch.device) -> float:
    """The multiplications a second of a matrix product, the unit in which work is guessed."""
    return _product_rate(device, torch.get_num_threads())


@cache
def _product_rate(device: torch.device, threads: int) -> float:
    side = 512 if device.type == "cpu" else 4096
    matrix, times = torch.ones(side, side, device=device), []
    for _ in range(5):
        start = time.perf_counter()
        (matrix @ matrix)[0, 0].item()
        times.append(time.perf_counter() - start)
    return side**3 / min(times)
