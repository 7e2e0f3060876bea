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
_LEVEL: ContextVar[int | None] = ContextVar("level", default=None)
_IS_VERBOSE: ContextVar[bool] = ContextVar("is_verbose", default=False)


class _StderrHandler(logging.Handler):
    """Prints records on standard error. It is on the logger while any thread is verbose."""

    def __init__(self) -> None:
        super().__init__()
        self._users, self._saved_level = 0, logging.NOTSET

    @contextmanager
    def attached(self) -> Iterator[None]:
        """Let notes through the logger. The last thread to leave puts it back as it was."""
        assert self.lock is not None  # which logging renews in a forked child
        with self.lock:
            if not self._users:
                self._saved_level = log.level
            self._users += 1
            log.addHandler(self)
            log.setLevel(logging.INFO)
        try:
            yield
        finally:
            with self.lock:
                if self._users == 1:
                    log.setLevel(self._saved_level)
                    log.removeHandler(self)
                self._users -= 1

    def programs_level(self) -> int:
        """Return the level that the logger would have if no thread were verbose."""
        return (self._saved_level if self._users else log.level) or logging.root.level

    def emit(self, record: logging.LogRecord) -> None:
        handlers = log.handlers + (logging.root.handlers if log.propagate else [])
        others = [each for each in handlers if each is not self]
        if _IS_VERBOSE.get():  # unless one of the program's own handlers prints it there
            streams = (getattr(h, "stream", None) for h in others if record.levelno >= h.level)
            is_wanted = sys.stderr not in streams
        else:  # logging's last resort, which this handler's presence turns off
            is_wanted = not others and record.levelno >= logging.WARNING
        if is_wanted:
            logging.StreamHandler(sys.stderr).emit(record)


_STDERR = _StderrHandler()


def _current_level() -> int:
    return _LEVEL.get() or _STDERR.programs_level()


def _filter(record: logging.LogRecord) -> bool:
    """Drop a record below this thread's level, and write out the control characters in others."""
    record.msg, record.args = printable(record.getMessage()), ()
    return record.levelno >= _current_level()


log.addFilter(_filter)


@contextmanager
def logging_to_stderr(shown: bool = True) -> Iterator[None]:
    """Show this thread's notes and bars on standard error, or hide them at any log level.

    Warnings are logged either way.
    """
    with ExitStack() as stack:
        stack.callback(_LEVEL.reset, _LEVEL.set(logging.INFO if shown else logging.WARNING))
        if shown:
            stack.callback(_IS_VERBOSE.reset, _IS_VERBOSE.set(True))
            stack.enter_context(_STDERR.attached())
        yield


@contextmanager
def quiet(least: int = logging.WARNING) -> Iterator[None]:
    """Hide this thread's bars, and its messages below the level ``least``."""
    token = _LEVEL.set(max(_current_level(), least))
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
    """Return a bar with a rate and the time left, which is shown whenever notes are."""
    is_shown = log.isEnabledFor(logging.INFO) and _current_level() <= logging.INFO
    return ProgressBar(
        items,
        desc=printable(title),
        total=total,
        unit=f" {unit}",
        disable=not is_shown,
        mininterval=0.2 if sys.stderr.isatty() else 10,  # a log file keeps every refresh
        miniters=1,  # no thread wakes a bar whose pace has dropped
        smoothing=0.1,
    )


def format_bytes(count: float) -> str:
    """Return a size in megabytes, or from 100 MB in gigabytes."""
    return f"{count / 1e9:,.1f} GB" if count >= 1e8 else f"{count / 1e6:.0f} MB"
