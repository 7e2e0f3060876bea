"""The ``fvsvm`` logger and the progress bars, which each thread can show or hide for itself."""

import logging
import os
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any

from tqdm import tqdm

from fvsvm.runtime.errors import printable

log = logging.getLogger("fvsvm")

# The logger is the whole program's, so what one call asks for is kept in its context.
_LEVEL = ContextVar("level", default=logging.NOTSET)
_HANDLER: ContextVar[logging.Handler | None] = ContextVar("handler", default=None)


def _filter(record: logging.LogRecord) -> bool:
    """Apply this thread's level and handler to a record, with its control characters written out.

    On the logger itself, the handler would keep other threads' warnings from logging's last resort.
    """
    record.msg, record.args = printable(record.getMessage()), ()
    if record.levelno < _LEVEL.get():
        return False
    if handler := _HANDLER.get():
        handler.handle(record)
        return log.hasHandlers()  # or the last resort would print it again
    return True


log.addFilter(_filter)


@contextmanager
def logging_to_stderr(shown: bool = True) -> Iterator[None]:
    """Show this thread's notes and bars on standard error, or else only its warnings."""
    with ExitStack() as stack:
        stack.callback(_LEVEL.reset, _LEVEL.set(logging.INFO if shown else logging.WARNING))
        stack.callback(_HANDLER.reset, _HANDLER.set(logging.StreamHandler()))
        if shown and (level := log.level) != logging.INFO:  # or another thread will put it back
            log.setLevel(logging.INFO)
            stack.callback(log.setLevel, level)
        yield


@contextmanager
def quiet(least: int = logging.WARNING) -> Iterator[None]:
    """Hide this thread's bars, and its messages below the level ``least``."""
    token = _LEVEL.set(max(_LEVEL.get(), least))
    try:
        yield
    finally:
        _LEVEL.reset(token)


class ProgressBar(tqdm):
    """A tqdm that leaves no thread behind, and whose lock leaves multiprocessing alone.

    tqdm's own lock would fix the program's start method.
    """

    monitor_interval = 0


def _renew_lock() -> None:
    ProgressBar.set_lock(threading.RLock())


_renew_lock()
if hasattr(os, "register_at_fork"):  # a thread that held the lock would not live on in the child
    os.register_at_fork(after_in_child=_renew_lock)


def progress_bar(
    title: str, unit: str, items: Iterable[Any] | None = None, total: int | None = None
) -> ProgressBar:
    """Return a bar with a rate and the time left, which ``logging_to_stderr`` shows."""
    return ProgressBar(
        items,
        desc=printable(title),
        total=total,
        unit=f" {unit}",
        disable=_LEVEL.get() != logging.INFO,
        mininterval=0.2 if sys.stderr.isatty() else 10,  # a log file keeps every refresh
        miniters=1,  # no thread wakes a bar whose pace has dropped
        smoothing=0.1,
    )


def format_bytes(count: float) -> str:
    """Return a size in megabytes, or from 100 MB in gigabytes."""
    return f"{count / 1e9:,.1f} GB" if count >= 1e8 else f"{count / 1e6:.0f} MB"
