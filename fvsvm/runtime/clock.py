"""A run's clock: the deadline that ``time_budget`` sets, and the seconds that each stage took."""

import math
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Self, TypeVar

from fvsvm.runtime import distributed
from fvsvm.runtime.errors import FvsvmError, is_positive, require
from fvsvm.runtime.logging import log

_MEASURED = 2.0  # seconds of work, after which its pace is trusted
_EARLY = 0.25  # of the work. A later refusal would waste more than it saves
_SLACK = 0.05  # of the budget: the least that SGD gets, and the most by which the rest may overrun

T = TypeVar("T")


class OverBudgetError(FvsvmError):
    """Work that cannot be cut short would end after the deadline."""


def require_budget(budget: object) -> None:
    """Refuse a ``time_budget`` that is neither None nor a positive number."""
    require(budget is None or is_positive(budget), "time_budget", budget, "seconds, above 0")


@dataclass(frozen=True)
class Deadline:
    """The time, by ``time.perf_counter``, at which some work must end. The default is never.

    A stage gets an earlier deadline from ``share`` or ``reserving``. All that derive from one
    budget add to the same ``cuts``, which say what was cut short.
    """

    budget: float | None = None  # of the whole run
    end: float = math.inf
    cuts: list[str] = field(default_factory=list)

    @classmethod
    def after(cls, budget: float | None, start: float | None = None) -> Self:
        """Return the deadline ``budget`` seconds after ``start``, which defaults to now."""
        return cls(budget, (start or time.perf_counter()) + (budget or math.inf))

    @property
    def is_set(self) -> bool:
        return self.end < math.inf

    def seconds_left(self) -> float:
        return self.end - time.perf_counter()

    def has_passed(self) -> bool:
        """Return whether the time is up. All ranks must ask together, and get the same answer."""
        return self.is_set and distributed.broadcast(self.seconds_left() <= 0)

    def share(self, fraction: float) -> Self:
        """Return the deadline of a stage that may take this fraction of the time left."""
        return replace(self, end=time.perf_counter() + fraction * self.seconds_left())

    def reserving(self, seconds: float) -> Self:
        """Return a deadline that leaves ``seconds`` for later work, but is never over already."""
        least = time.perf_counter() + _SLACK * (self.budget or 0)
        return replace(self, end=max(self.end - seconds, least))

    def cut(self, what: str) -> None:
        """Record and log that something was cut short."""
        self.cuts.append(what)
        log.warning(f"To keep to time_budget={self.budget:g}, {what}")

    def require(self, seconds: float) -> None:
        """Refuse to go on if vectors and scores that need ``seconds`` more would end too late."""
        overrun = seconds - self.seconds_left()
        if self.budget is not None and overrun > _SLACK * self.budget:
            raise OverBudgetError(
                f"time_budget={self.budget:g} is too short: the vectors and their scores take "
                f"about {self.budget + overrun:.0f} s, and training comes on top. Raise it, or use "
                "cheaper features or more threads."
            )

    def paced(self, items: Iterable[T], total: float) -> Iterator[T]:
        """Yield the items. Refuse early if, at their pace, ``total`` would end too late."""
        for done, item in enumerate(items):
            if not done:  # the first has waited for kernels to load
                start = time.perf_counter()
            elif done < _EARLY * total and (spent := time.perf_counter() - start) > _MEASURED:
                self.require(spent / done * (total - done))
            yield item


NO_DEADLINE = Deadline()


class Stopwatch:
    """Adds up the seconds that each stage of a run takes."""

    def __init__(self) -> None:
        self._start = time.perf_counter()
        self._stages: dict[str, float] = {}

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        """Count the time of the block toward the stage ``name``."""
        start = time.perf_counter()
        yield
        self._stages[name] = self._stages.get(name, 0.0) + time.perf_counter() - start

    def elapsed(self, stage: str) -> float:
        return self._stages[stage]

    def seconds(self) -> dict[str, float]:
        """Return the seconds of each stage, and the ``total``."""
        stages = self._stages | {"total": time.perf_counter() - self._start}
        return {name: round(value, 3) for name, value in stages.items()}
