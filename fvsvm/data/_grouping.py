"""Each sample's group: from its path, or from an array beside it."""

import re
from collections.abc import Sequence
from dataclasses import replace
from unicodedata import normalize

import numpy as np

from fvsvm._errors import FvsvmError
from fvsvm._progress import log
from fvsvm.data._manifest import SPLIT_NAMES, Manifest
from fvsvm.data._settings import BY_FOLDER
from fvsvm.data._spelling import warn_of_lookalikes

_ALONE = "(alone) "  # begins the name of the group that a sample forms by itself


def with_groups(manifest: Manifest, names: Sequence[str | None]) -> Manifest:
    """From the name of each sample's group. A sample with None is a group of its own."""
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
    """By ``data.groups``, from the samples' paths below their root."""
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


def tell_groups(manifest: Manifest) -> None:
    """Say what was taken for the groups, so that a wrong rule shows."""
    assert manifest.groups is not None
    names = [name for name in manifest.group_names if not name.startswith(_ALONE)]
    lone = len(manifest.group_names) - len(names)
    own = (manifest.group_names[group] for group in manifest.groups)
    row, name = next(((n, g) for n, g in enumerate(own) if not g.startswith(_ALONE)), (0, "none"))
    example = f"{name} for {manifest.samples[row].name}"
    others = f"; {lone:,} samples are in none, and count as a group each" if lone else ""
    log.info(f"{len(names):,} groups, such as {example}{others}")
    warn_of_lookalikes(names, "groups")


def _matched(pattern: str, path: str) -> str:
    found = re.search(normalize("NFC", pattern), normalize("NFC", path))
    if not found or not found[1]:
        raise FvsvmError(
            f"data.groups={pattern} finds no group in {path}: change the pattern, whose first "
            "brackets must match a part of every path."
        )
    return found[1]


def _subfolder(path: str, label: object, split: str) -> str | None:
    """The one below the class. Where the path does not name the class, the file's own folder."""
    folders = normalize("NFC", path).split("/")[:-1]
    if folders and SPLIT_NAMES.get(folders[0].lower()) == split:
        folders = folders[1:]
    own = str(label).split("/")  # a nested class is several folders
    for start in range(len(folders) if label is not None else 0):
        if folders[start : (end := start + len(own))] == own:
            return folders[end] if folders[end:] else None
    return "/".join(folders) or None
