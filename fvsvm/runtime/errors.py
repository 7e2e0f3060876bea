"""The one error that users see, the checks that raise it, and text that is safe to print."""

import errno
import math
import re
from collections.abc import Collection
from typing import Any, TextIO

NO_READABLE_SAMPLES = "None of the training samples can be read: check their files."
_CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]|\r(?!\n)")


class FvsvmError(ValueError):
    """Bad input or an impossible setting. The message names the cause and the cure."""

    def __str__(self) -> str:
        return printable(super().__str__())


class SharedError(FvsvmError):
    """An error that every rank of a job raises, so that only the first need print it."""

    is_echo = False


def interrupted(command: str) -> str:
    """Return the message with which a command ends on a signal."""
    starts_again = command in ("predict", "export", "cache")
    how = "start again" if starts_again else "go on from where it stood"
    return f"Interrupted. Run the same command to {how}."


def first_line(error: BaseException) -> str:
    """Return the first line of a library's error, to stand in brackets within fvsvm's own."""
    return str(error).strip().partition("\n")[0].rstrip(".:") or type(error).__name__


def is_host_oom(error: BaseException) -> bool:
    """Return whether an error means that the host's memory has run out."""
    says_so = re.search("can't allocate memory|bad_alloc", str(error))
    return isinstance(error, MemoryError) or bool(says_so)


def error_message(error: Exception) -> str:
    """Return an error's text. That of an ``OSError`` gets its file and a cure."""
    if isinstance(error, OSError):
        place = f" ({error.filename})" if error.filename else ""
        cure = "check the path and its permissions"
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            cure = "free some space (see python -m fvsvm.cache), and run the same command to go on"
        return f"{error.strerror or error}{place}: {cure}."
    return str(error)


def require(condition: bool, key: str, value: object, wanted: str) -> None:
    """Refuse the setting ``key=value`` unless ``condition`` holds."""
    if not condition:
        raise FvsvmError(f"{key}={value} is not possible: use {wanted}.")


def require_between(key: str, value: int, low: int, high: int) -> None:
    """Refuse a setting unless it is a whole number from ``low`` to ``high``, inclusive."""
    require(
        type(value) is int and low <= value <= high,
        key,
        value,
        f"a whole number from {low} to {high}",
    )


def require_one_of(key: str, value: object, choices: Collection[str]) -> None:
    """Refuse a setting unless it is one of the ``choices``."""
    require(is_one_of(value, choices), key, value, f"one of {', '.join(choices)}")


def is_one_of(value: object, choices: Collection[str]) -> bool:
    """Return whether a value of any type, even an array, is one of these strings."""
    return isinstance(value, str) and value in choices


def is_positive(value: object) -> bool:
    """Return whether ``value`` is a finite number above zero."""
    return isinstance(value, int | float) and not isinstance(value, bool) and 0 < value < math.inf


def printable(text: str) -> str:
    r"""Write out control characters, as ``\x1b``, so that a file's name cannot drive a terminal.

    Tabs and ends of lines stay.
    """
    return _CONTROL.sub(lambda found: f"\\x{ord(found[0]):02x}", text)


class PrintableStream:
    """A stream that makes all that is written to it ``printable``."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        self._stream.write(printable(text))
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)
