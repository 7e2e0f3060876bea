"""The user's own Lightning objects. This file does not import Lightning, which is slow."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple


class Observers(NamedTuple):
    """A fit that is given these runs in Lightning's loop, even if they are empty."""

    callbacks: Sequence[Any] = ()
    loggers: Sequence[Any] = ()
    folder: Path | None = None  # where they may write


def are_watching(observers: Observers | None) -> bool:
    return observers is not None and bool(observers.callbacks or observers.loggers)


def unwatched(observers: Observers | None) -> Observers | None:
    """The same kind of loop, without the user's objects."""
    return None if observers is None else Observers()
