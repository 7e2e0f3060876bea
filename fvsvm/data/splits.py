"""Draw the splits that a source does not give."""

import dataclasses
import hashlib
import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from fvsvm.data.config import UNASSIGNED
from fvsvm.data.groups import are_mostly_single, keep_every_class, partition_groups
from fvsvm.data.manifest import Manifest
from fvsvm.runtime.errors import FvsvmError
from fvsvm.runtime.files import digest

MAX_VALIDATION = 50_000

Fractions = Mapping[str, float]  # of the splits to draw, in that order


def draw_splits(
    manifest: Manifest, *, val_fraction: float, test_fraction: float, seed: int
) -> Manifest:
    """Fill in the missing splits, stratified by class.

    The test part is drawn first, and the validation part from what is left. Samples are ranked by
    a hash of the seed and their name, so a draw is the same on any machine and in any release,
    and a new photo moves few others. Groups are ranked likewise, and stay whole.
    """
    draw = {"val_fraction": val_fraction, "test_fraction": test_fraction, "seed": seed}
    splits = manifest.splits.copy()
    splits[splits == UNASSIGNED] = "train"
    wanted = {"test": test_fraction, "val": val_fraction}
    if missing := {split: share for split, share in wanted.items() if split not in splits}:
        (free,) = (splits == "train").nonzero()
        if _draws_by_group(manifest):
            _draw_groups(splits, manifest, missing, seed)
        else:
            _draw_samples(splits, manifest, missing, seed)
            _gather_copies(splits, manifest, free)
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
    draw = {"val_fraction": 0.0, "test_fraction": 0.0, "seed": seed}
    return dataclasses.replace(manifest, splits=splits, draw=draw, folds=folds)


def extend_splits(
    manifest: Manifest, held: np.ndarray, *, val_fraction: float, test_fraction: float, seed: int
) -> Manifest:
    """Keep the splits that samples ``held`` (N,) before, and assign the ``UNASSIGNED`` ones.

    The other samples get the source's, or their near-copies', or fill each class's parts up to
    their fractions.
    """
    draw = {"val_fraction": val_fraction, "test_fraction": test_fraction, "seed": seed}
    splits = np.where(held == UNASSIGNED, manifest.splits, held).astype("U5")
    splits[splits == UNASSIGNED] = "train"
    wanted = {"test": test_fraction, "val": val_fraction}
    missing = {split: share for split, share in wanted.items() if split not in manifest.splits}
    (free,) = ((held == UNASSIGNED) & (splits == "train")).nonzero()
    if (groups := manifest.split_groups) is not None:
        (old,) = ((held != UNASSIGNED) & np.isin(splits, ["train", *missing])).nonzero()
        of_group = np.full(len(groups), UNASSIGNED, "U5")
        of_group[groups[old]] = splits[old]
        is_copy = of_group[groups[free]] != UNASSIGNED
        splits[free[is_copy]], free = of_group[groups[free[is_copy]]], free[~is_copy]
    if _draws_by_group(manifest):
        _top_up_groups(splits, manifest, free, missing, seed)
    else:
        _top_up_samples(splits, manifest, free, missing, seed)
        _gather_copies(splits, manifest, free)
    return dataclasses.replace(manifest, splits=splits, draw=draw)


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
    for listed in [drawn_by] if manifest.groups is None else [drawn_by, drawn_by.ungrouped()]:
        own = split_provenance(listed)
        if all(own.get(key) == origin.get(key) for key in ("listing", "copies")):
            drawn = draw_splits(listed, **origin["draw"])
            return dataclasses.replace(manifest, splits=drawn.splits, draw=drawn.draw)
    return None


def _draws_by_group(manifest: Manifest) -> bool:
    """Return True if whole groups must be drawn, and not single samples.

    A few near-copies instead follow the first of their group, which leaves the others' draw as it
    is.
    """
    joined = manifest.joined_groups
    return manifest.groups is not None or (joined is not None and not are_mostly_single(joined))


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


def _draw_samples(splits: np.ndarray, manifest: Manifest, missing: Fractions, seed: int) -> None:
    """Move the first of each class, by their random keys, from train to the ``missing`` splits."""
    labels = manifest.labels().strata()
    random_keys = np.array(
        [_random_key(seed, sample.name) for sample in manifest.samples], np.uint64
    )
    ranked = np.lexsort((random_keys, labels))
    for split, fraction in missing.items():
        cap = MAX_VALIDATION if split == "val" else None
        pool = ranked[splits[ranked] == "train"]
        counts = np.bincount(labels[pool], minlength=len(manifest.classes))
        splits[pool[_are_within(_quotas(counts, fraction, cap), counts)]] = split


def _top_up_samples(
    splits: np.ndarray, manifest: Manifest, free: np.ndarray, missing: Fractions, seed: int
) -> None:
    """Move ``free`` samples from train to the ``missing`` splits, until those have their fractions.

    A split that has lost samples takes no more than its share of the free ones.
    """
    labels, classes = manifest.labels().strata(), len(manifest.classes) + 1
    random_keys = np.array(
        [_random_key(seed, sample.name) for sample in manifest.take(free)], np.uint64
    )
    ranked = free[np.lexsort((random_keys, labels[free]))]
    for split, fraction in missing.items():
        is_shared = np.isin(splits, _shared_with(split, missing))
        whole, own = (
            np.bincount(labels[e], minlength=classes) for e in (is_shared, splits == split)
        )
        lacking = _quotas(whole, fraction, MAX_VALIDATION if split == "val" else None) - own
        pool = ranked[splits[ranked] == "train"]
        counts = np.bincount(labels[pool], minlength=classes)
        splits[pool[_are_within(np.minimum(lacking, np.ceil(counts * fraction)), counts)]] = split


def _are_within(quotas: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return which samples (N,) fall within their class's quota, in a pool sorted by class."""
    return np.arange(counts.sum()) < np.repeat(counts.cumsum() - counts + quotas, counts)


def _draw_groups(splits: np.ndarray, manifest: Manifest, missing: Fractions, seed: int) -> None:
    """Move whole groups from train to the ``missing`` splits."""
    for split, fraction in missing.items():
        pool = np.flatnonzero(splits == "train")
        if not (fraction and len(pool)):
            continue
        share = min(fraction, MAX_VALIDATION / len(pool)) if split == "val" else fraction
        (groups, random_keys), strata = (
            _groups_of(manifest, pool, seed),
            manifest.labels(pool).strata(),
        )
        is_held = partition_groups(groups, strata, [1 - share, share], random_keys)[groups] == 1
        splits[pool[keep_every_class(is_held, groups, strata)]] = split


def _top_up_groups(
    splits: np.ndarray, manifest: Manifest, free: np.ndarray, missing: Fractions, seed: int
) -> None:
    """Move whole groups of ``free`` samples from train to the ``missing`` splits.

    A split may take one group more than its share, or groups that come one at a time would all
    train.
    """
    for split, fraction in missing.items():
        train = np.flatnonzero(splits == "train")
        if not (is_free := np.isin(train, free)).any():
            continue
        groups, random_keys = _groups_of(manifest, train[is_free], seed)
        whole = fraction * np.isin(splits, _shared_with(split, missing)).sum()
        lacking = (min(whole, MAX_VALIDATION) if split == "val" else whole) - (
            splits == split
        ).sum()
        share = min(lacking / len(groups), fraction + 1 / len(random_keys), 0.99)
        if share > 0:
            strata, is_held = manifest.labels(train).strata(), np.zeros_like(is_free)
            is_held[is_free] = partition_groups(
                groups, strata[is_free], [1 - share, share], random_keys
            )[groups]
            every, _ = _groups_of(manifest, train, seed)
            splits[train[keep_every_class(is_held, every, strata)]] = split


def _shared_with(split: str, missing: Fractions) -> list[str]:
    """Return the splits of whose total this one is to be a fraction."""
    return ["train", *missing] if split == "test" else ["train", "val"]


def _groups_of(manifest: Manifest, rows: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Return these samples' groups (N,), numbered from 0, and each group's random key (G,)."""
    numbers = rows if manifest.split_groups is None else manifest.split_groups[rows]
    _, firsts, groups = np.unique(numbers, return_index=True, return_inverse=True)
    if manifest.groups is None:
        names = [sample.name for sample in manifest.take(rows[firsts])]
    else:
        names = [manifest.group_names[number] for number in manifest.groups[rows[firsts]].tolist()]
    return groups, np.array([_random_key(seed, name) for name in names], np.uint64)


def _random_key(seed: int, name: str) -> int:
    """Return a 64-bit hash of the seed and a name, by which samples and groups are shuffled."""
    return int.from_bytes(hashlib.sha256(f"[{seed}, {json.dumps(name)}]".encode()).digest()[:8])


def _quotas(counts: np.ndarray, fraction: float, cap: int | None) -> np.ndarray:
    """Return how many samples each class holds out. It always keeps one to train on."""
    quotas = np.minimum(np.floor(counts * fraction + 0.5), np.maximum(counts - 1, 0)).astype(int)
    if cap is not None and quotas.sum() > cap:
        return np.diff(quotas.cumsum() * cap // quotas.sum(), prepend=0)
    return quotas
