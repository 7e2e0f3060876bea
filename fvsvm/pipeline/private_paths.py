"""Shorten paths, so that a report that is passed on names no folder above the data's root."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fvsvm.runtime.files import user_path

_PATH_KEYS = ("path", "name", "of")  # of the metrics, whose whole value may be a path
_SEP = re.escape(os.sep)
# A folder's name in a sentence. It may hold spaces, but ends before a comma or a file's suffix.
_FOLDER = rf"(?:(?!\.\w+[:;)]? )[^{_SEP},\n])*[^{_SEP},\s]"


class PathCleaner:
    """Shortens paths, so that a report names no folder above the data's root.

    The root is ``given`` if it holds any of the ``samples``, and else their common folder.
    """

    def __init__(self, samples: Sequence[str], given: str | None = None) -> None:
        places = [str(user_path(given))] if given else []
        self._roots = _roots(samples, places)
        self._above = {up for each in (*self._roots, *places) for up in _absolute(each).parents}
        self._below = {
            path.removeprefix(root).partition(os.sep)[0]
            for root in self._roots
            for path in samples
            if path.startswith(root)
        }
        known = {part for each in (*self._above, *map(Path, self._roots)) for part in each.parts}
        names = "|".join(map(re.escape, sorted(known - {os.sep}, key=len, reverse=True))) or "(?!)"
        self._mention = re.compile(
            rf"""(?<![^\s(\[{{'"=,:])(?P<top>(?:[A-Za-z]:)?{_SEP}(?:{names}|{_FOLDER})|{names}"""
            rf"|~\w*|\.\.?)(?:{_SEP}+(?:{names}|{_FOLDER}))*{_SEP}+(?:{names}|)[^{_SEP}\s,\]]*"
        )

    def path(self, path: str) -> str:
        """Return a path from the root on, or only its last part if it leads elsewhere.

        A path below the working folder that names nothing above the root stays as it is.
        """
        for root in self._roots:
            if path.startswith(root) and path != root:
                return path if len(Path(root).parts) == 1 else path.removeprefix(root)
        top = os.path.normpath(path).partition(os.sep)[0]
        is_outside = Path(path).anchor or top == os.pardir or top.startswith("~")
        if not path or not (is_outside or (top != os.curdir and _absolute(top) in self._above)):
            return path
        return os.curdir if _absolute(path) in self._above else _absolute(path).name

    def name(self, name: str) -> str:
        """Return a sample's name, or its tail if it leads through a folder above the root."""
        if name.partition(os.sep)[0] in self._below:
            return name
        for root in self._roots:
            # A list names its files from its own folder, which may be any of those above the root.
            for cut in (found.end() for found in re.finditer(_SEP, root)):
                if root.count(os.sep, cut) > 1 and name.startswith(root[cut:]):
                    return name.removeprefix(root[cut:])
        return self.path(name)

    def text(self, text: str) -> str:
        """Shorten each path in a sentence."""

        def shorten(found: re.Match[str]) -> str:
            top = Path(found["top"])  # a class such as /m/0k4j is no path
            is_path = not top.anchor or top in self._above or os.path.isdir(top)  # noqa: PTH112
            return self.path(found[0]) if is_path else found[0]

        return self._mention.sub(shorten, text)

    def argument(self, argument: str) -> str:
        """Shorten the paths in a word of a command line, where even a bare name may be a folder."""
        if found := re.fullmatch(r"([^=]*(?:dir|model|update)=)([^'\"].*)", argument):
            return found[1] + self.path(found[2])
        return self.text(argument)

    def values(self, value: Any, key: str = "") -> Any:
        """Return a copy of a run's metrics in which every path is shortened."""
        if isinstance(value, dict):
            return {name: self.values(each, name) for name, each in value.items()}
        if isinstance(value, list):
            return [self.values(each) for each in value]
        if isinstance(value, str):
            return self.path(value) if key in _PATH_KEYS else self.text(value)
        return value


def _roots(samples: Sequence[str], given: Sequence[str]) -> list[str]:
    """Return the roots, each with its separator: one for absolute paths and one for relative."""
    for root in given:
        if any(path.startswith(root + os.sep) for path in samples):
            return [root + os.sep]
    kinds: tuple[list[str], list[str]] = [], []
    for path in samples:
        if os.sep in path:
            kinds[os.path.isabs(path)].append(path)  # noqa: PTH117  # a Path for each is too slow
    folders = (os.path.commonprefix(each).rpartition(os.sep)[0] for each in kinds)  # noqa: RUF071
    return [folder + os.sep for folder in folders if Path(folder).name]


def _absolute(path: str) -> Path:
    return Path(os.path.abspath(user_path(path)))  # noqa: PTH100  # links stay as they were named
