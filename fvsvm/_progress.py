"""Progress bars, notes and stage timings."""

import logging
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from tqdm import tqdm

log = logging.getLogger("fvsvm")


def progress(
    title: str, unit: str, items: Iterable[Any] | None = None, total: int | None = None
) -> tqdm:
    """A bar with a rate and the time left, shown when the ``fvsvm`` logger is at INFO."""
    return tqdm(
        items,
        desc=title,
        total=total,
        unit=f" {unit}",
        disable=not log.isEnabledFor(logging.INFO),
        mininterval=0.2 if sys.stderr.isatty() else 10,  # a log file keeps every refresh
        smoothing=0.1,
    )


@contextmanager
def notes(shown: bool = True) -> Iterator[None]:
    """Show notes and bars on standard error, or hide them whatever the program's own log level."""
    handler, level = logging.StreamHandler(), log.level
    log.addHandler(handler)
    log.setLevel(logging.INFO if shown else logging.WARNING)
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)


@contextmanager
def quiet(least: int = logging.WARNING) -> Iterator[None]:
    """Hide notes and bars for a while."""
    level = log.level
    log.setLevel(max(log.getEffectiveLevel(), least))
    try:
        yield
    finally:
        log.setLevel(level)


def size_text(count: float) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e8 else f"{count / 1e6:.0f} MB"


def duration_text(seconds: float) -> str:
    if seconds < 100:
        return f"{max(seconds, 1):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:,.1f} h"


class Stopwatch:
    """Seconds by stage."""

    def __init__(self) -> None:
        self._start = time.perf_counter()
        self._stages: dict[str, float] = {}

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self._stages[name] = self._stages.get(name, 0.0) + time.perf_counter() - start

    def elapsed(self, stage: str) -> float:
        return self._stages[stage]

    def seconds(self) -> dict[str, float]:
        stages = self._stages | {"total": time.perf_counter() - self._start}
        return {name: round(value, 3) for name, value in stages.items()}
