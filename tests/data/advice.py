"""The form of a test of advice: a command that draws a message, and the cure that it names."""

from collections.abc import Callable
from typing import Any, NamedTuple


class Advice(NamedTuple):
    """Settings are written as they are typed, as in ``data=list data.train=a.csv``.

    ``files`` are contents by name, or a function that writes them. ``given`` is refused, or warned
    of, and the message must name each key of ``cure``. With those set, the samples have the
    ``labels``, in any order, where several are joined by ``+``. A cure that changes files, and no
    setting, is ``mended``: further files in the same form.
    """

    files: dict[str, Any] | Callable[[], None]
    given: str
    cure: str
    labels: list[str]
    mended: dict[str, Any] | Callable[[], None] | None = None
