"""A text file with a line for each sample, or for each class."""

from collections.abc import Iterable
from pathlib import Path

from fvsvm._errors import FvsvmError
from fvsvm.data._text import SEPARATORS, cells, read_lines, warn_of_lookalikes

_HEADERS = {"label", "class", "classes", "category", "target", "name", "tag", "y"}
_IGNORE = "?"


def read_names(path: Path, count: int, what: str, *, whole_lines: bool) -> list[str]:
    """One name from each of ``count`` lines. Unless ``whole_lines``, a separator is refused."""
    names = []
    header, lines = _lines(path, count, what)
    if len(_split(header)) > 1 and whole_lines:
        raise FvsvmError(
            f"{path} has several columns ({header.strip()[:60]}): keep only that of the names."
        )
    for number, line in lines:
        found = _split(line)
        if len(found) > 1 and not whole_lines:
            raise FvsvmError(
                f"Line {number} of {path} has several cells ({line.strip()[:60]}): keep only the "
                "column of labels, or set data.several_labels=true if each cell is a label, or "
                "false if the line is one name."
            )
        if not found:
            raise FvsvmError(f"Line {number} of {path} is empty: give each of the {what} a name.")
        names.append(found[0] if len(found) == 1 else line.strip().strip(SEPARATORS))
    warn_of_lookalikes(names)
    return names


def read_group_names(path: Path) -> list[str]:
    """One from each line that is not empty, below any header that is called group."""
    names = [name for line in read_lines(path) if (name := line.strip().strip(SEPARATORS + ' "'))]
    return names[1:] if names[:1] and names[0].lower() in ("group", "groups") else names


def read_label_sets(path: Path, count: int, what: str) -> list[dict[str, int]]:
    """Each line's labels with their marks: 1, or -1 for those written as ``?name``."""
    sets = [marks_of(_split(line)) for _, line in _lines(path, count, what)[1]]
    warn_of_lookalikes(name for each in sets for name in each)
    return sets


def marks_of(labels: Iterable[str]) -> dict[str, int]:
    marks = {each.removeprefix(_IGNORE).strip(): -1 if each[0] == _IGNORE else 1 for each in labels}
    return {name: mark for name, mark in marks.items() if name}


def _split(line: str) -> list[str]:
    """At the first separator outside quotes."""
    outside = "".join(line.strip().split('"')[::2])
    return cells(line, next((each for each in outside if each in SEPARATORS), "\t"))


def _lines(path: Path, count: int, what: str) -> tuple[str, list[tuple[int, str]]]:
    """Any header, and the numbered lines of data. ``count`` tells whether empty ones are data."""
    every = list(enumerate(read_lines(path), 1))
    filled = [(number, line) for number, line in every if line.strip().strip(SEPARATORS + ' "')]
    readings = [("", filled), ("", every)]
    # A header may have a title above it, and differs from a label in that it never comes again.
    for number, line in filled[:5]:
        word = (
            _split(line)[0].lower().replace("_", " ").removesuffix(" name").removesuffix(" names")
        )
        if {word, word.removesuffix("s")} & _HEADERS and sum(line == it for _, it in filled) == 1:
            below = [(line, [each for each in lines if each[0] > number]) for _, lines in readings]
            # The other words may also be the name of a class.
            readings = below + ([] if word.startswith(("label", "class")) else readings)
            break
    else:
        is_unique = bool(filled) and sum(line == filled[0][1] for _, line in filled) == 1
        if (
            is_unique
            and len(filled) == count == len(every) - 1
            and filled[-1] == every[-1] != filled[0] == every[0]
        ):
            raise FvsvmError(
                f"{path} has an empty line, which is a missing label if {filled[0][1][:40]} is a "
                "header: fill it in or remove it. A header must be called label."
            )
    for header, lines in readings:
        if len(lines) == count:
            return header, lines
    raise FvsvmError(
        f"{path} has {len(readings[0][1]):,} labels for {count:,} {what}: give each one line. "
        "A header must be called label."
    )
