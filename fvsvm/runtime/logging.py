"""Progress bars, notes and stage timings."""

import logging
import os
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from tqdm import tqdm

from fvsvm.runtime.errors import printable

# These belong to one call, so that the logger, which is the whole program's, need not change.
_LEVEL: ContextVar[int | None] = ContextVar("level", default=None)
_HANDLER: ContextVar[logging.Handler | None] = ContextVar("handler", default=None)


class _Log(logging.LoggerAdapter):
    """The ``fvsvm`` logger, under the level and with the handler of ``logging_to_stderr`` and ``quiet``."""

    def getEffectiveLevel(self) -> int:
        return _LEVEL.get() or self.logger.getEffectiveLevel()

    def isEnabledFor(self, level: int) -> bool:
        is_off = self.logger.disabled or level <= self.logger.manager.disable
        return not is_off and level >= self.getEffectiveLevel()

    def log(self, level: int, msg: object, *args: object, **_: Any) -> None:
        if not self.isEnabledFor(level):
            return
        text = printable(str(msg) % args if args else str(msg))
        file, line, function, _stack = self.logger.findCaller(stacklevel=2)
        record = self.logger.makeRecord(self.name, level, file, line, text, (), None, function)
        if handler := _HANDLER.get():
            handler.handle(record)
        if not handler or self.logger.hasHandlers():  # with none, logging prints a warning itself
            self.logger.handle(record)


log = _Log(logging.getLogger("fvsvm"))


class ProgressBar(tqdm):
    """A plain tqdm leaves a thread behind, and its lock fixes multiprocessing's start method."""

    monitor_interval = 0


def _renew_lock() -> None:
    ProgressBar.set_lock(threading.RLock())


_renew_lock()
if hasattr(os, "register_at_fork"):  # a thread that held the lock would not live on in the child
    os.register_at_fork(after_in_child=_renew_lock)


def progress_bar(
    title: str, unit: str, items: Iterable[Any] | None = None, total: int | None = None
) -> ProgressBar:
    """A bar with a rate and the time left, shown whenever notes are."""
    return ProgressBar(
        items,
        desc=printable(title),
        total=total,
        unit=f" {unit}",
        disable=not log.isEnabledFor(logging.INFO),
        mininterval=0.2 if sys.stderr.isatty() else 10,  # a log file keeps every refresh
        miniters=1,  # no thread wakes a bar whose pace has dropped
        smoothing=0.1,
    )


@contextmanager
def logging_to_stderr(shown: bool = True) -> Iterator[None]:
    """Show notes and bars on standard error, or hide them whatever the program's own log level."""
    level = logging.INFO if shown else logging.WARNING
    with _setting(_HANDLER, logging.StreamHandler()), _setting(_LEVEL, level):
        yield


@contextmanager
def quiet(least: int = logging.WARNING) -> Iterator[None]:
    """Hide notes and bars for a while."""
    with _setting(_LEVEL, max(log.getEffectiveLevel(), least)):
        yield


@contextmanager
def _setting(variable: ContextVar[Any], value: object) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def format_bytes(count: float) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e8 else f"{count / 1e6:.0f} MB"
