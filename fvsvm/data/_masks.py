"""Masks that lie beside their photos, and would be trained on as photos."""

import re
from collections import Counter
from collections.abc import Sequence

from fvsvm.data._boxes import FRAGMENT

_ENDING = re.compile(r"[_.-](mask|gt|seg|segmentation|label|labels)$", re.IGNORECASE)
_FOLDER = re.compile(r"(?:^|/)(masks|gt|ground_?truth|segmentations?|labels)/", re.IGNORECASE)
_SHARE = 0.05  # of the samples


def mask_warning(names: Sequence[str]) -> str | None:
    """If many files are named after another one: but for their type, an ending or a folder."""
    stems = Counter(name.rpartition(".")[0] for name in names if FRAGMENT not in name)
    files = Counter(stem.rpartition("/")[2] for stem in stems)
    found: dict[str, list[str]] = {}  # by the pattern that would leave them out
    for name in names:
        stem, _, suffix = name.rpartition(".")
        own, pattern = stem.rpartition("/")[2], None
        if stem and stems[stem] > 1 and suffix.lower() not in ("jpg", "jpeg"):
            pattern = f"*.{suffix}"
        elif (ending := _ENDING.search(own)) and own[: ending.start()] in files:
            pattern = f"*{ending[0]}.*"
        elif files[own] > 1 and (folder := _FOLDER.search(stem)):
            pattern = folder[1]
        if pattern:
            found.setdefault(pattern, []).append(name)
    pattern, twins = max(found.items(), key=lambda pair: len(pair[1]), default=("", []))
    if len(twins) < max(_SHARE * len(names), 2):
        return None
    return (
        f"{len(twins):,} of the {len(names):,} files are named after another one, as {twins[0]} "
        "is. If they are masks or copies, they give the labels away: leave them out with "
        f"'data.exclude=[{pattern}]'."
    )
