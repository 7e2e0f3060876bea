"""Which samples are held out to choose the settings."""

import logging
import math
from typing import NamedTuple

import numpy as np

from fvsvm.data.groups import are_mostly_single, keep_every_class, partition_groups
from fvsvm.runtime.logging import log
from fvsvm.store.dataset import Dataset, Splits, places_in_class, stratified_sample
from fvsvm.training.plan import TrainingPlan, is_large

TINY_VALIDATION = 50  # fewer samples cannot tell candidates apart
SEARCH_SAMPLES = 50_000  # a training set of twice this is thinned to it for the search,
_SEARCH_PER_CLASS = 50  # or to this many a class, whichever is more
_LARGE_VALIDATION = 5000  # samples that judge the search of a large set
_FOLDS = 5
# Cross-validation runs no more folds than give so many samples. A quick search has less to decide.
_WANTED_VALIDATION, _QUICK_VALIDATION = 2000, 1000
_MAX_VALIDATION = 50_000


class Folds(NamedTuple):
    """The pairs of a training and a validation set on which a fit takes its decisions."""

    tuning: list[Splits]  # choose the epochs and the calibration; none if nothing is held out
    search: list[Splits]  # the same, or none if there is no search
    cross_validated: bool  # whether they stand in for a validation set that is missing or tiny
    is_thinned: bool = False  # whether the search has only a sample of them


def plan_folds(splits: Splits, plan: TrainingPlan) -> Folds:
    """Choose the held-out samples: the validation set, or folds if that is missing or tiny."""
    train, val, seed = splits.train, splits.val, plan.seed
    searches, stops_early = plan.searches, plan.sgd.early_stopping
    needs_enough = searches or (plan.is_update and stops_early)  # an update calibrates as a search
    cross_validated = val is None or (needs_enough and is_tiny(val))
    folds = [] if cross_validated else [Splits(train, val)]
    if cross_validated and (searches or stops_early):
        pool = train
        if val is not None:
            pool = train.originals().concat(val.known(), (splits.refit or train).mirrored())
        wanted = fold_count(len(pool.originals()), is_quick=plan.is_quick)
        folds = cross_validation(pool, seed)[:wanted]
        lack = f"{'No' if val is None else 'Too few'} validation samples"
        if folds:
            log.info(f"{lack}: cross-validating on {len(folds)} fold{'s' * (len(folds) > 1)}")
        else:
            level = logging.WARNING if pool.is_grouped() else logging.INFO
            spared = "no group" if pool.is_grouped() else "none"
            log.log(level, f"{lack}: {spared} can be spared, so the default settings are used")
    if searches and is_large(len(train), train.labels.classes):
        folds = [Splits(f.train, f.val and _thin(f.val, _LARGE_VALIDATION, seed)) for f in folds]
    count = len(train.originals())
    most = max(SEARCH_SAMPLES, _SEARCH_PER_CLASS * train.labels.classes)
    if not (searches and folds and 2 * most < count):
        return Folds(folds, folds if searches else [], cross_validated)
    log.info(f"Searching on {most:,} of the {count:,} training samples")
    thinned = [Splits(_thin(f.train, most, seed), f.val and f.val.sample(most // 5)) for f in folds]
    return Folds(folds, thinned, cross_validated, is_thinned=True)


def is_tiny(val: Dataset) -> bool:
    """Return whether a validation set has too few groups to tell candidates apart.

    A group's samples are right or wrong together. With many of them, one fold would be all.
    """
    return len(val) < _WANTED_VALIDATION and len(np.unique(val.groups)) < TINY_VALIDATION


def fold_count(samples: int, *, is_quick: bool = False) -> int:
    """Return how many folds it takes to hold out enough of so many samples."""
    wanted = _QUICK_VALIDATION if is_quick else _WANTED_VALIDATION
    return min(_FOLDS, math.ceil(wanted * _parts(samples) / samples))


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
    """Return about ``count`` samples, with every class in proportion and none lost."""
    return data.take(stratified_sample(data.labels.strata(), seed, fraction=count / len(data)))
