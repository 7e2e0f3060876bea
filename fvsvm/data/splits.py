"""Draw the splits that a source does not give."""

import dataclasses
import hashlib
import json
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from fvsvm.data.config import UNASSIGNED
from fvsvm.data.groups import are_mostly_single, keep_every_class, partition_groups
from fvsvm.data.manifest import Manifest
from fvsvm.runtime.errors import FvsvmError
from fvsvm.runtime.files import digest

MAX_DRAWN = {"test": np.inf, "val": 50_000}  # samples

Fractions = Mapping[str, float]  # of the splits to draw, in that order


def draw_splits(
    manifest: Manifest,
    held: np.ndarray | None = None,
    *,
    val_fraction: float,
    test_fraction: float,
    seed: int,
) -> Manifest:
    """Fill in the missing splits, stratified by class.

    The test part is drawn first, and the validation part from what is left. Samples are ranked by
    a hash of the seed and their name, so a draw is the same on any machine and in any release,
    and a new photo moves few others. Groups are ranked likewise, and stay whole.

    In an update, samples keep the splits that they ``held`` (N,) before. The ``UNASSIGNED`` ones
    get the source's, or their near-copies', or fill each class's parts up to their fractions.
    """
    draw = {"val_fraction": val_fraction, "test_fraction": test_fraction, "seed": seed}
    held = np.full_like(manifest.splits, UNASSIGNED) if held is None else held
    splits = np.where(held == UNASSIGNED, manifest.splits, held).astype("U5")
    splits[splits == UNASSIGNED] = "train"
    wanted = {"test": test_fraction, "val": val_fraction}
    if missing := {split: share for split, share in wanted.items() if split not in manifest.splits}:
        (free,) = ((held == UNASSIGNED) & (splits == "train")).nonzero()
        if (groups := manifest.split_groups) is not None:
            (old,) = ((held != UNASSIGNED) & np.isin(splits, ["train", *missing])).nonzero()
            of_group = np.full(len(groups), UNASSIGNED, "U5")
            of_group[groups[old]] = splits[old]
            is_copy = of_group[groups[free]] != UNASSIGNED
            splits[free[is_copy]], free = of_group[groups[free[is_copy]]], free[~is_copy]
        # A few near-copies follow the first of their group, which leaves the others' draw as it is.
        if groups is None or (manifest.groups is None and are_mostly_single(groups)):
            _draw_samples(splits, manifest, free, missing, seed)
            _gather_copies(splits, manifest, free)
        else:
            _draw_groups(splits, manifest, free, missing, seed)
    return dataclasses.replace(manifest, splits=splits, draw=draw)


def draw_folds(manifest: Manifest, count: int, seed: int) -> Manifest:
    """Put each sample in one of ``count`` stratified folds, but for a given test part."""
    splits = np.where(manifest.splits == "test", "test", "train").astype("U5")
    pool = np.flatnonzero(splits == "train")
    groups, random_keys = _groups_of(manifest, pool, seed)
    what = "samples" if manifest.split_groups is None else "groups"
    if len(random_keys) < count:
        raise FvsvmError(
            f"data.folds={count} needs {count} {what} to train on, and there are "
            f"{len(random_keys)}: use fewer folds."
        )
    folds, strata = np.full(len(splits), -1), manifest.labels(pool).strata()
    folds[pool] = partition_groups(groups, strata, [1 / count] * count, random_keys)[groups]
    if not manifest.multilabel:
        for fold in range(count):
            if len(np.unique(strata[folds[pool] != fold])) < 2 <= len(np.unique(strata)):
                raise FvsvmError(
                    f"With data.folds={count}, a fold has only one class to train on: give each "
                    f"class two or more {what}."
                )
        if len(np.unique(strata * count + folds[pool])) == len(np.unique(strata)):
            raise FvsvmError(
                f"With data.folds={count}, every class lies in one fold, so no sample can be "
                f"scored: give each class two or more {what}."
            )
    draw = {"val_fraction": 0.0, "test_fraction": 0.0, "seed": seed}
    return dataclasses.replace(manifest, splits=splits, draw=draw, folds=folds)


def split_provenance(manifest: Manifest) -> dict[str, Any]:
    """Return what ``reproduce_splits`` needs to draw the manifest's splits again."""
    joined = manifest.joined_groups
    copies = {} if joined is None else {"copies": digest(joined.tolist())}
    return {"listing": manifest.listing(), "draw": manifest.draw} | copies


def reproduce_splits(manifest: Manifest, origin: Mapping[str, Any]) -> Manifest | None:
    """Return the manifest with a model's training splits, or None if that had other samples."""
    drawn_by = manifest
    if "copies" not in origin:
        drawn_by = dataclasses.replace(manifest, joined_groups=None)
    ungrouped = dataclasses.replace(drawn_by, groups=None, group_names=())
    for listed in [drawn_by] if manifest.groups is None else [drawn_by, ungrouped]:
        own = split_provenance(listed)
        if all(own.get(key) == origin.get(key) for key in ("listing", "copies")):
            drawn = draw_splits(listed, **origin["draw"])
            return dataclasses.replace(manifest, splits=drawn.splits, draw=drawn.draw)
    return None


def _gather_copies(splits: np.ndarray, manifest: Manifest, free: np.ndarray) -> None:
    """Move each of the ``free`` samples to the split of the first of its group."""
    if manifest.joined_groups is None:
        return
    groups, strata = manifest.joined_groups, manifest.labels().strata()
    _, firsts, places = np.unique(groups[free], return_index=True, return_inverse=True)
    splits[free] = splits[free[firsts[places]]]
    pool = np.union1d(free, np.flatnonzero(splits == "train"))
    is_held = keep_every_class(splits[pool] != "train", groups[pool], strata[pool])
    splits[pool[~is_held]] = "train"


def _draw_samples(
    splits: np.ndarray, manifest: Manifest, free: np.ndarray, missing: Fractions, seed: int
) -> None:
    """Move ``free`` samples from train to the ``missing`` splits, until those have their fractions.

    A split that has lost samples takes no more than its share of the free ones.
    """
    labels, classes = manifest.labels().strata(), len(manifest.classes) + 1
    random_keys = _random_keys(seed, (sample.name for sample in manifest.take(free)))
    ranked = free[np.lexsort((random_keys, labels[free]))]
    for split, fraction in missing.items():
        whole = np.bincount(labels[_are_shared(splits, split, missing)], minlength=classes)
        own = np.bincount(labels[splits == split], minlength=classes)
        pool = ranked[splits[ranked] == "train"]
        counts = np.bincount(labels[pool], minlength=classes)
        lacking = _quotas(whole, fraction, MAX_DRAWN[split]) - own
        quotas = np.minimum(lacking, np.ceil(counts * fraction))
        ends = np.repeat(counts.cumsum() - counts + quotas, counts)  # the pool is sorted by class
        splits[pool[np.arange(len(pool)) < ends]] = split


def _draw_groups(
    splits: np.ndarray, manifest: Manifest, free: np.ndarray, missing: Fractions, seed: int
) -> None:
    """Move whole groups of ``free`` samples from train to the ``missing`` splits.

    A split may take one group more than its share, or groups that come one at a time would all
    train.
    """
    assert manifest.split_groups is not None
    for split, fraction in missing.items():
        train = np.flatnonzero(splits == "train")
        if not (is_free := np.isin(train, free)).any():
            continue
        groups, random_keys = _groups_of(manifest, train[is_free], seed)
        whole = _are_shared(splits, split, missing).sum()
        lacking = min(fraction * whole, MAX_DRAWN[split]) - (splits == split).sum()
        share = min(lacking / len(groups), fraction + 1 / len(random_keys), 0.99)
        if whole == len(groups):  # a first draw, whose ties no rounding of the share may move
            share = min(fraction, MAX_DRAWN[split] / whole)
        if share > 0:
            strata, is_held = manifest.labels(train).strata(), np.zeros_like(is_free)
            parts = partition_groups(groups, strata[is_free], [1 - share, share], random_keys)
            is_held[is_free] = parts[groups]
            splits[train[keep_every_class(is_held, manifest.split_groups[train], strata)]] = split


def _are_shared(splits: np.ndarray, split: str, missing: Fractions) -> np.ndarray:
    """Return which samples (N,) make up the total of which ``split`` is to be a fraction."""
    return np.isin(splits, ["train", *missing] if split == "test" else ["train", "val"])


def _groups_of(manifest: Manifest, rows: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Return these samples' groups (N,), numbered from 0, and each group's random key (G,)."""
    numbers = rows if manifest.split_groups is None else manifest.split_groups[rows]
    _, firsts, groups = np.unique(numbers, return_index=True, return_inverse=True)
    if manifest.groups is None:
        names = [sample.name for sample in manifest.take(rows[firsts])]
    else:
        names = [manifest.group_names[number] for number in manifest.groups[rows[firsts]].tolist()]
    return groups, _random_keys(seed, names)


def _random_keys(seed: int, names: Iterable[str]) -> np.ndarray:
    """Return a 64-bit hash of the seed and each name, by which samples and groups are shuffled."""
    hashes = (hashlib.sha256(f"[{seed}, {json.dumps(name)}]".encode()) for name in names)
    return np.array([int.from_bytes(each.digest()[:8]) for each in hashes], np.uint64)


def _quotas(counts: np.ndarray, fraction: float, cap: float) -> np.ndarray:
    """Return how many samples each class holds out. It always keeps one to train on."""
    quotas = np.minimum(np.floor(counts * fraction + 0.5), np.maximum(counts - 1, 0)).astype(int)
    if quotas.sum() > cap:
        return np.diff(quotas.cumsum() * cap // quotas.sum(), prepend=0)
    return quotas
