"""Which samples are held out to choose the settings."""

import logging
import math
from typing import NamedTuple

import numpy as np

from fvsvm.data.groups import are_mostly_single, keep_every_class, partition_groups
from fvsvm.runtime.logging import log
from fvsvm.store.dataset import Dataset, Splits, places_in_class, stratified_sample

TINY_VALIDATION = 50
_FOLDS = 5
_WANTED_VALIDATION = 1000  # cross-validation runs no more folds than give so many samples,
_MAX_VALIDATION = 50_000  # and a fold holds out no more than so many
_JUDGES = 5000, 20_000  # a tenth as many as train judge each pass, within these numbers


class Folds(NamedTuple):
    """The pairs of a training and a validation set on which a fit takes its decisions."""

    splits: list[Splits]  # none if nothing is held out
    cross_validated: bool  # whether they stand in for a validation set that is missing or tiny


def plan_folds(splits: Splits, seed: int, *, searches: bool, stops_early: bool) -> Folds:
    """Choose the held-out samples: the validation set, or folds if that is missing or tiny.

    A tiny one does for a fit that only ``stops_early``.
    """
    train, val = splits.train, splits.val
    cross_validated = val is None or (searches and is_tiny(val))
    folds = [] if cross_validated else [Splits(train, val)]
    if cross_validated and (searches or stops_early):
        pool = train
        if val is not None:
            pool = train.originals().concat(val.known(), splits.final.mirrored())
        folds = cross_validation(pool, seed)
        lack = f"{'No' if val is None else 'Too few'} validation samples"
        if folds:
            log.info(f"{lack}: cross-validating on {len(folds)} fold{'s' * (len(folds) > 1)}")
        else:
            level = logging.WARNING if pool.is_grouped() else logging.INFO
            spared = "no group" if pool.is_grouped() else "none"
            log.log(level, f"{lack}: {spared} can be spared, so the default settings are used")
    judges = min(max(len(train) // 10, _JUDGES[0]), _JUDGES[1])
    return Folds(
        [Splits(f.train, f.val and _thin(f.val, judges, seed)) for f in folds], cross_validated
    )


def is_tiny(val: Dataset) -> bool:
    """Return whether a validation set has too few groups to tell candidates apart.

    A group's samples are right or wrong together. With many of them, one fold would be all.
    """
    return len(val) < 2 * _WANTED_VALIDATION and len(np.unique(val.groups)) < TINY_VALIDATION


def fold_count(samples: int) -> int:
    """Return how many folds it takes to hold out enough of so many samples."""
    return min(_FOLDS, math.ceil(_WANTED_VALIDATION * _parts(samples) / samples))


def _parts(samples: int) -> int:
    """Return the number of parts, of which each fold holds out one."""
    return max(_FOLDS, math.ceil(samples / _MAX_VALIDATION))


def cross_validation(data: Dataset, seed: int) -> list[Splits]:
    """Return stratified folds that each hold out a fifth of the groups, and train every class."""
    strata, count = data.labels.strata(), len(data.originals())
    _, firsts, inverse = np.unique(data.groups, return_index=True, return_inverse=True)
    groups = np.searchsorted(np.sort(firsts), firsts[inverse])  # numbered as they first appear
    if not are_mostly_single(data.originals().groups):
        lots, parts = np.random.default_rng(seed).random(len(firsts)), _parts(count)
        part_of_group = partition_groups(groups, strata, [1 / parts] * parts, lots)
    else:
        part_of_group = _dealt(strata[np.sort(firsts)], _parts(count), seed)
    parts_held = (part_of_group[groups] == part for part in range(fold_count(count)))
    held = [keep_every_class(is_held, groups, strata) for is_held in parts_held]
    return [Splits(data.take(~h), data.take(h).originals()) for h in held if h.any()]


def _dealt(classes: np.ndarray, parts: int, seed: int) -> np.ndarray:
    """Return each item's part. They are dealt across classes, so small ones reach every part."""
    places = places_in_class(classes, seed)
    part_of = np.empty(len(places), int)
    part_of[np.lexsort((places, classes))] = np.arange(len(places)) % parts
    return part_of


def _thin(data: Dataset, count: int, seed: int) -> Dataset:
    """Return about ``count`` samples, with every class in proportion as far as they suffice."""
    if len(data) <= count:
        return data
    is_kept = stratified_sample(data.labels.strata(), seed, fraction=count / len(data))
    return data.take(is_kept).sample(2 * count)
