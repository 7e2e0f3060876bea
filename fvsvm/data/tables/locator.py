"""Find the files that a table's cells name, even if the table was written on another machine."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple
from unicodedata import normalize
from urllib.parse import unquote

from fvsvm.data.images.decoding import PHOTO_SUFFIXES
from fvsvm.data.paths import AnyPath, is_file
from fvsvm.data.tables.table import LIKELY, SAMPLED, SURE
from fvsvm.runtime.logging import log

_MENTION = re.compile(rf"({'|'.join(map(re.escape, PHOTO_SUFFIXES))})\b", re.IGNORECASE)
_ROOTED = re.compile(r"/|[A-Za-z]:/|[a-z0-9]+://")  # on another machine, or a server
_UPLOADED = re.compile(r"(?<![^/])[0-9a-f]{8}-(?=[^/]*$)")  # Label Studio's prefix to a name
_DEEPEST = 12  # folders that may be dropped


class Locator(NamedTuple):
    """A rule that turns the text of a cell into the path of a file."""

    root: AnyPath
    suffix: str = ""
    dropped: int | None = None  # leading folders of each path, if they start elsewhere
    is_uploaded: bool = False

    def name(self, cell: str) -> str:
        name = cell.replace("\\", "/").removeprefix("./")
        if self.dropped is not None and _ROOTED.match(name):
            is_url = "://" in name or name.startswith("/data/")
            name = unquote(name.replace("?d=", "").partition("?")[0]) if is_url else name
            name = name.split("/", self.dropped)[-1]
        name = _UPLOADED.sub("", name) if self.is_uploaded else name
        return name if name.endswith(self.suffix) else name + self.suffix

    def path(self, cell: str) -> AnyPath:
        """Return the file that a cell names, trying both ways in which macOS codes accents."""
        name = self.name(cell)
        forms = () if name.isascii() else (name, normalize("NFC", name), normalize("NFD", name))
        return self.root / next((form for form in forms if is_file(self.root / form)), name)

    def grade(self, cell: str) -> int:
        """Return how sure it is that this cell names a photo: 0, ``LIKELY`` or ``SURE``."""
        if is_file(self.path(cell)):
            return SURE
        is_numbered = self.suffix and re.fullmatch(r"\S*\d\S*", cell)
        return LIKELY if is_numbered or names_photo(cell) else 0

    def fitted(self, cells: Sequence[str], roots: Sequence[AnyPath] = ()) -> "Locator":
        """Return a locator that finds these paths: this, or one by other ``roots`` or path ends."""
        some = cells[:: len(cells) // SAMPLED + 1]
        if not some or any(self.grade(cell) == SURE for cell in some):
            return self
        for other in self._others(roots, bool(_ROOTED.match(self.name(some[0])))):
            is_found = 2 * sum(other.grade(cell) == SURE for cell in some) > len(some)
            if is_found and len(set(map(other.name, cells))) == len(set(cells)):
                log.info(f"The listed paths are found as {some[0]} is: at {other.path(some[0])}")
                return other
        return self

    def _others(self, roots: Sequence[AnyPath], is_rooted: bool) -> Iterator["Locator"]:
        """Yield the locators to try, with those that keep most of each path first."""
        yield from (self._replace(root=root) for root in roots)
        for is_uploaded in (False, True) if is_rooted else ():
            for dropped in range(1, _DEEPEST):
                yield self._replace(dropped=dropped, is_uploaded=is_uploaded)


def names_photo(cell: str) -> bool:
    return bool(_MENTION.search(cell))
