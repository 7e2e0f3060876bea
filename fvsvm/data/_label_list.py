"""A text file with a line for each sample."""

from pathlib import Path

from fvsvm._errors import FvsvmError
from fvsvm.data._label_cells import listed_labels, marks_by_place, marks_of
from fvsvm.data._manifest import Marks
from fvsvm.data._table import LABEL_WORDS, SEPARATORS, is_title, read_lines, split_rows


def read_names(path: Path, count: int, what: str, *, whole_lines: bool) -> list[str]:
    """One name from each of ``count`` lines. Unless ``whole_lines``, a separator is refused."""
    names = []
    header, lines = _lines(path, count, what)
    if len(_split(header, path)) > 1 and whole_lines:
        raise FvsvmError(
            f"{path} has several columns ({header[:60]}): keep only that of the names."
        )
    for number, line in lines:
        found = _split(line, path)
        if len(found) > 1 and not whole_lines:
            raise FvsvmError(
                f"Line {number} of {path} has several cells ({line[:60]}): keep only the column "
                "of labels, or set data.several_labels=true if each cell is a label, or false if "
                "the line is one name."
            )
        if not found:
            raise FvsvmError(f"Line {number} of {path} is empty: give each of the {what} a name.")
        names.append(found[0] if len(found) == 1 else line.strip(SEPARATORS))
    return names


def read_group_names(path: Path) -> list[str]:
    """One from each line that is not empty, below any header that is called group."""
    names = [name for line in read_lines(path) if (name := line.strip().strip(SEPARATORS + ' "'))]
    return names[1:] if names[:1] and names[0].lower() in ("group", "groups") else names


def read_label_sets(path: Path, count: int, what: str) -> list[Marks]:
    lines = [line for _, line in _lines(path, count, what)[1]]
    sets = marks_by_place([line.strip('"') for line in lines])
    return sets or [marks_of(_split(line, path)) for line in lines]


def _split(line: str, path: Path) -> list[str]:
    """At the first separator outside quotes, or as a list in brackets."""
    separator = next((c for c in "".join(line.split('"')[::2]) if c in SEPARATORS), "\t")
    cells = [cell for row in split_rows([line], separator, path) for cell in row.cells if cell]
    try:
        listed = listed_labels(cells[0] if line[:1] == '"' and len(cells) == 1 else line)
    except ValueError as error:
        raise FvsvmError(f"{path} has {error}: write its labels as a, b or [a, b].") from error
    return cells if listed is None else listed


def _lines(path: Path, count: int, what: str) -> tuple[str, list[tuple[int, str]]]:
    """Any header, and the numbered lines of data. ``count`` tells whether empty ones are data."""
    every = list(enumerate(map(str.strip, read_lines(path)), 1))
    filled = [(number, line) for number, line in every if line.strip(SEPARATORS + ' "')]
    texts, readings = [line for _, line in filled], [("", filled), ("", every)]
    # A header may have a title above it, and differs from a label in that it never comes again.
    for number, line in filled[:5]:
        word = "".join(_split(line, path)[:1]).lower()
        is_known = is_title(word, LABEL_WORDS | {"name", "names"}) and not word[-1].isdigit()
        if is_known and texts.count(line) == 1:
            below = [(line, [each for each in lines if each[0] > number]) for _, lines in readings]
            # The other words may also be the name of a class.
            readings = below + ([] if word.startswith(("label", "class")) else readings)
            break
    else:
        has_gap = len(filled) == count == len(every) - 1 > 0 and {every[0], every[-1]} <= {*filled}
        if has_gap and texts.count(texts[0]) == 1:
            raise FvsvmError(
                f"{path} has an empty line, which is a missing label if {texts[0][:40]} is a "
                "header: fill it in or remove it. A header must be called label."
            )
    for header, lines in readings:
        if len(lines) == count:
            return header, lines
    raise FvsvmError(
        f"{path} has {len(readings[0][1]):,} labels for {count:,} {what}: give each one line. "
        "A header must be called label."
    )
