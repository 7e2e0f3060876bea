"""Assign samples to groups, such as patients, and share whole groups out among splits or folds."""

import re
from collections.abc import Sequence
from dataclasses import replace
from unicodedata import normalize

import numpy as np
from scipy.sparse import csr_array

from fvsvm.data.config import BY_FOLDER
from fvsvm.data.labels import counted, warn_of_lookalikes
from fvsvm.data.manifest import SPLIT_NAMES, Manifest
from fvsvm.runtime.errors import FvsvmError
from fvsvm.runtime.logging import log

_ALONE = "(alone) "  # begins the name of the group that a sample forms by itself

_REFINED = 20_000  # more groups than this are balanced by the first pass
_PASSES = 5
_SINGLE = 0.95  # groups per sample, from which most samples count as single


def with_groups(manifest: Manifest, names: Sequence[str | None]) -> Manifest:
    """Return the manifest with groups, from a name for each sample. None is a group of its own."""
    if all(name is None for name in names):
        return manifest
    given = [
        _ALONE + sample.name if name is None else normalize("NFC", name)
        for name, sample in zip(names, manifest.samples, strict=True)
    ]
    distinct = sorted(set(given))
    numbers = {name: number for number, name in enumerate(distinct)}
    groups = np.array([numbers[name] for name in given])
    return replace(manifest, groups=groups, group_names=distinct)


def groups_from_paths(manifest: Manifest, rule: str) -> list[str | None]:
    """Return each sample's group, read from its path by ``rule``, the value of ``data.groups``."""
    if rule != BY_FOLDER:
        return [_matched(rule, sample.name) for sample in manifest.samples]
    strata = manifest.labels().strata()
    labels = [None if manifest.multilabel else manifest.classes[each] for each in strata.tolist()]
    rows = zip(manifest.samples, labels, manifest.splits.tolist(), strict=True)
    found = [_subfolder(sample.name, label, split) for sample, label, split in rows]
    if not any(found):
        raise FvsvmError(
            f"data.groups=folder needs a subfolder below the class, as in cat/patient7/1.jpg, and "
            f"{manifest.samples[0].name} has none: give a pattern, as in "
            r"'data.groups=(patient\d+)'."
        )
    return found


def log_groups(manifest: Manifest) -> None:
    """Log the number of groups and an example, so that a wrong rule shows."""
    assert manifest.groups is not None
    names = [name for name in manifest.group_names if not name.startswith(_ALONE)]
    lone = len(manifest.group_names) - len(names)
    own = (manifest.group_names[group] for group in manifest.groups)
    row, name = next(((n, g) for n, g in enumerate(own) if not g.startswith(_ALONE)), (0, "none"))
    example = f"{name} for {manifest.samples[row].name}"
    others = f"; samples that are in none count as a group each: {lone:,}" if lone else ""
    log.info(f"{counted(len(names), 'group', 'groups')}, such as {example}{others}")
    warn_of_lookalikes(names, "groups")


def are_mostly_single(groups: np.ndarray) -> bool:
    """Return True if so few samples share a group that a draw need not weigh the groups' sizes."""
    return len(np.unique(groups)) >= _SINGLE * len(groups)


def partition_groups(
    groups: np.ndarray, strata: np.ndarray, shares: Sequence[float], random_keys: np.ndarray
) -> np.ndarray:
    """Return the part (G,) of each group, such that each part has about its share of every class.

    ``groups`` (N,) are numbered from 0, and ``strata`` (N,) are the samples' classes. Groups that
    hold most of a class go first, and those of like weight in the order of their ``random_keys``
    (G,). Each goes where it adds least to the squared error of the classes' shares.
    """
    fractions = csr_array((1 / np.bincount(strata)[strata], (groups, strata)))
    heaviest = np.maximum.reduceat(fractions.data, fractions.indptr[:-1])
    order = np.lexsort((random_keys, -np.round(np.log2(heaviest)))).tolist()
    starts, classes = fractions.indptr.tolist(), fractions.indices.tolist()
    values = fractions.data.tolist()
    sizes, parts = np.bincount(groups).tolist(), [-1] * len(order)
    held = [[0.0] * fractions.shape[1] for _ in shares]  # of each class, by part
    loads = [0] * len(shares)

    def entries(group: int) -> list[tuple[int, float]]:
        return [(classes[n], values[n]) for n in range(starts[group], starts[group + 1])]

    def put(group: int, sign: int) -> None:
        loads[parts[group]] += sign * sizes[group]
        for each, value in entries(group):
            held[parts[group]][each] += sign * value

    def best_part(group: int) -> int:
        """Break a tie for the emptiest part, or small classes would all land in the first."""
        own, costs = entries(group), []
        for has, load, share in zip(held, loads, shares, strict=True):
            cost = sum(value * (has[each] + value / 2) for each, value in own)
            costs.append((round(cost / share / own[0][1], 9), load / share))
        return costs.index(min(costs))

    for _ in range(_PASSES if len(order) <= _REFINED else 1):
        before = list(parts)
        for group in order:
            if parts[group] >= 0:
                put(group, -1)
            parts[group] = best_part(group)
            put(group, 1)
        if parts == before:
            break
    return np.array(parts)


def keep_every_class(is_held: np.ndarray, groups: np.ndarray, strata: np.ndarray) -> np.ndarray:
    """Return ``is_held`` (N,) without the first group of each class that is wholly held out."""
    classes, firsts = np.unique(strata, return_index=True)
    would_vanish = ~np.isin(classes, strata[~is_held])
    return is_held & ~np.isin(groups, groups[firsts[would_vanish]])


def _matched(pattern: str, path: str) -> str:
    found = re.search(normalize("NFC", pattern), normalize("NFC", path))
    if not found or not found[1]:
        raise FvsvmError(
            f"data.groups={pattern} finds no group in {path}: change the pattern, whose first "
            "brackets must match a part of every path."
        )
    return found[1]


def _subfolder(path: str, label: object, split: str) -> str | None:
    """Return the folder below the class's, or the file's own if the path names no class."""
    folders = normalize("NFC", path).split("/")[:-1]
    if folders and SPLIT_NAMES.get(folders[0].lower()) == split:
        folders = folders[1:]
    own = str(label).split("/")  # a nested class is several folders
    for start in range(len(folders) if label is not None else 0):
        if folders[start : (end := start + len(own))] == own:
            return folders[end] if folders[end:] else None
    return "/".join(folders) or None
