"""The photos below a folder, which may lie in archives: one for all, or one a class or a shard."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from fvsvm._progress import log, progress
from fvsvm.data._archives import archive_stem, is_archive
from fvsvm.data._manifest import SPLIT_NAMES, Sample, split_in
from fvsvm.data._places import Place, entered, notes_of
from fvsvm.data._walk import Parts, find_photos

_QUIET = 20  # so many archives need no progress bar
_DEPTH = 2  # as in a tar file of tar files


@dataclass
class Files:
    """``found`` has the parts of each one's name, sorted. Most are paths below the ``root``."""

    root: Place
    found: list[Parts]
    members: dict[str, Place] = field(default_factory=dict)  # by name, those in further archives
    left_out: list[str] = field(default_factory=list)
    others: list[Parts] = field(default_factory=list)  # the files that are no samples

    def place(self, name: str) -> Place:
        return self.members.get(name) or self.root / name

    def samples(self, names: list[str], title: str = "") -> list[Sample]:
        if isinstance(self.root, Path) and not self.members:
            return Sample.below(self.root, names, title)
        return [Sample(title + name, self.place(name)) for name in names]


def list_photos(root: Place, depth: int = _DEPTH) -> Files:
    """Archives are opened where they stand in for photos, and passed over beside them."""
    others: list[Parts] = []
    every = find_photos(root, with_archives=depth > 0, rest=others)
    files = Files(root, [parts for parts in every if not is_archive(parts[-1])], others=others)
    files.left_out += notes_of(root)
    if len(files.found) == len(every):
        return files
    filled = {_scope(parts) for parts in files.found if len(parts) > 1}
    beside = defaultdict(list)
    for parts in every:
        if is_archive(parts[-1]):
            beside[_scope(parts) in filled, parts[:-1]].append(parts[-1])
    for (is_spare, folder), names in beside.items():
        if is_spare:
            log.info(f"Archives beside the photos are passed over, as {names[0]}")
            files.others += [(*folder, name) for name in names]
            continue
        are_shards = len({re.sub(r"\d+", "", name) for name in names if not split_in(name)}) < 2
        for name in progress("Archives", "files", names) if len(names) > _QUIET else names:
            inner = list_photos(entered(root / "/".join((*folder, name))), depth - 1)
            _add(files, inner, folder, archive_stem(name), are_shards)
    files.found = sorted(set(files.found))
    return files


def _scope(parts: Parts) -> str:
    """Its split's folder, or else all of the root."""
    return SPLIT_NAMES.get(parts[0].lower(), "") if len(parts) > 1 else ""


def _add(files: Files, inner: Files, folder: Parts, stem: str, is_shard: bool) -> None:
    """An archive is a folder of its own name, unless it is a shard that holds class folders."""
    every = inner.found or inner.others
    tops = {parts[0] if len(parts) > 1 else "" for parts in every}
    skipped = int(tops == {stem})
    is_flat = all(len(parts) == 1 + skipped for parts in every)
    has_splits = all(top.lower() in SPLIT_NAMES for top in tops)
    above: Parts
    if has_splits:
        above, skipped = (), 0
    elif (split := split_in(stem)) and not folder:
        above = (stem if stem.lower() in SPLIT_NAMES else split,)
    else:
        above = (stem,) if is_flat or not is_shard else ()
    for parts in inner.found:
        name = "/".join(own := (*folder, *above, *parts[skipped:]))
        place = inner.place("/".join(parts))
        if files.members.setdefault(name, place) is not place:
            own = (*own[:-1], f"{stem}-{own[-1]}")  # shards may each count from 0
            files.members["/".join(own)] = place
        files.found.append(own)
    files.others += [(*folder, *above, *parts[skipped:]) for parts in inner.others]
    files.left_out += inner.left_out
