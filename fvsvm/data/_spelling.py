"""Names that look alike, and are probably one that was typed in two ways."""

import unicodedata
from collections.abc import Iterable

from fvsvm._progress import log


def lookalikes(names: Iterable[str]) -> str | None:
    """Two names that differ only in case, spacing, a last period or how an accent is coded."""
    seen: dict[str, str] = {}
    for name in sorted(set(names)):
        plain = " ".join(unicodedata.normalize("NFKC", name).casefold().split()).rstrip(".")
        if len(plain) > 1 and seen.setdefault(plain, name) != name:  # A and a may be two letters
            return f"{seen[plain]!a} and {name!a}"
    return None


def warn_of_lookalikes(names: Iterable[str], what: str = "classes") -> None:
    if pair := lookalikes(names):
        log.warning("%s are two %s. If they are one, spell them alike", pair, what)
