"""``data.include`` and ``data.exclude``."""

import fnmatch
import re
from collections.abc import Sequence
from unicodedata import normalize

from fvsvm._errors import FvsvmError
from fvsvm._labels import some
from fvsvm._progress import log
from fvsvm.data._boxes import FRAGMENT


class Selection:
    """A pattern may match a sample's whole path, its name, or any run of its folders."""

    def __init__(self, include: Sequence[str], exclude: Sequence[str]) -> None:
        self._include, self._exclude = ({p: _compiled(p) for p in e} for e in (include, exclude))
        self._used: set[str] = set()
        self._dropped: set[str] = set()

    def __bool__(self) -> bool:
        return bool(self._include or self._exclude)

    def keeps(self, name: str) -> bool:
        """``name`` is its path below the root. That of a box has its place after ``#xywh``."""
        if not self:
            return True
        path = normalize("NFC", name).partition(FRAGMENT)[0]
        included, excluded = (
            [pattern for pattern, form in patterns.items() if form.search(path)]
            for patterns in (self._include, self._exclude)
        )
        self._used.update(included, excluded)
        if is_dropped := bool(excluded or (self._include and not included)):
            self._dropped.add(path)
        return not is_dropped

    def require_some(self, kept: int) -> None:
        if not kept and self._dropped:
            raise FvsvmError(
                f"data.include and data.exclude leave none of {len(self._dropped):,} samples, "
                f"such as {min(self._dropped)}: check the patterns."
            )

    def tell(self, kept: int) -> None:
        """After all samples have been asked about."""
        if unused := [each for each in (*self._include, *self._exclude) if each not in self._used]:
            log.warning(f"No sample matches {some(unused)} of data.include or data.exclude")
        log.info(f"The patterns keep {kept:,} samples, and leave out {len(self._dropped):,} files")


def _compiled(pattern: str) -> re.Pattern[str]:
    """``*`` also matches across folders. A pattern that starts with / starts at the root."""
    plain = normalize("NFC", pattern).replace("\\", "/")
    start = "^" if plain.startswith(("/", "./")) else "(?:^|[/:])"
    pieces = plain.removeprefix("./").strip("/").split("**/")
    if pieces[0].startswith("*"):
        start = "^"  # which matches the same, without trying it from every folder
    inner = "(?:.*/)?".join(fnmatch.translate(piece).removesuffix(r"\Z") for piece in pieces)
    return re.compile(f"{start}{inner}(?:/|$)", re.IGNORECASE)
