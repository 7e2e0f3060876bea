"""Look for near-copies: across a split, which flatter a figure, and under different labels."""

import math

import numpy as np

from fvsvm._forecast import Forecast
from fvsvm._groups import share_groups
from fvsvm._labels import Labels
from fvsvm._progress import log
from fvsvm.data._manifest import Manifest
from fvsvm.evaluation._metric_names import SPLIT_TITLES
from fvsvm.evaluation._metrics import Scorecard
from fvsvm.evaluation._mistakes import mistakes_of
from fvsvm.evaluation._near_copies import (
    CHECKED,
    Copies,
    find_copies,
    join_copies,
    sketch,
    sketched,
)
from fvsvm.evaluation._significance import effective_count, wilson
from fvsvm.model._channels import encoders_of
from fvsvm.model._model import Model, trained_on, with_record
from fvsvm.pipeline._cross_validation import out_of_fold
from fvsvm.pipeline._extraction import Extractor
from fvsvm.pipeline._fitting import fixed_settings
from fvsvm.pipeline._result import Result
from fvsvm.pipeline._scoring import held_out_cards, kept_vectors
from fvsvm.pipeline._settings import Settings
from fvsvm.pipeline._stores import Encoded
from fvsvm.pipeline._warnings import LEAKED, Caveat, figure_of, with_and_without
from fvsvm.pipeline._workspace import Workspace
from fvsvm.store._dataset import Dataset, Splits
from fvsvm.training._folds import is_large

_LARGE = 25_000  # training samples
_PART = 10  # of those, one in so many shows an update how far apart classmates lie
_MOVED = 0.01  # the least by which a few copies must raise a figure
_MANY, _MANY_DESPITE_GROUPS = 1 / 10, 1 / 3  # of a split
_FEWEST = 3  # groups that make many
_FOLDS, _REGROUPED = 5, 500  # only as many folds are trained as score so many samples
_KEPT = 10_000  # sketches in an estimator, of 2 KB each

Sketches = tuple[np.ndarray, np.ndarray]  # short vectors, and their labels' values


def check_leaks(
    result: Result,
    manifest: Manifest,
    settings: Settings,
    workspace: Workspace,
    suspected: np.ndarray | None = None,
) -> None:
    """Give a training's result its near-copies, and a warning if they change its meaning.

    An update has ``suspected`` ids, and knows that a large set's others do not leak into the test.
    """
    first, headline = result.channels[0], result.headline()
    if headline is None:
        return
    seen = first.seen()
    most = CHECKED if len(seen) > _LARGE else 3 * CHECKED
    splits = [split for split in result.held_out() if split != "val"]
    if first.splits.val and (not splits or len(seen) <= _LARGE):
        splits.append("val")
    test, is_partial = None, suspected is not None and splits == ["test"] and len(seen) > _LARGE
    if suspected is not None and is_partial:
        seen = seen.take(np.isin(seen.ids, np.r_[suspected, seen.sample(len(seen) // _PART).ids]))
    if "test" in splits:
        test = _exact_vectors(result.model, result.cards["test"].data, manifest, workspace)

    def look() -> tuple[list[tuple[np.ndarray, Copies]], Copies]:
        pool, found = sketched(seen), []
        for split in splits:
            is_own = np.isin(pool.ids, result.cards[split].data.ids)
            queries = (test if split == "test" and test else pool.take(is_own)).sample(most)
            if split == "cv" and manifest.folds is not None:
                sides = manifest.folds[queries.ids], manifest.folds[pool.ids]
                found.append((queries.ids, find_copies(queries, pool, sides)))
            else:
                found.append((queries.ids, find_copies(queries, pool.take(~is_own))))
        held_out = test if test and headline == "test" else pool
        return found, _conflicts(result.cards[headline], held_out, pool, most)

    found, result.conflicts = workspace.alone(look)
    for split, (checked, copies) in zip(splits, found, strict=True):
        if message := _message(result.cards[split], split, checked, copies):
            if is_partial:
                return check_leaks(result, manifest, settings, workspace)
            is_rife = len(copies.ids) >= _MANY * len(checked)
            if is_rife and (figures := _regrouped(result, settings, workspace)):
                message += f" Cross-validation that keeps near-copies together gives {figures}."
            result.warnings.insert(0, _warning(message, manifest))
            result.leaks, model = copies, result.model
            if split != "val":
                result.model = with_record(model, model.origin | {LEAKED: True}, trained_on(model))
            return
    result.leaks = found[0][1]


def sketches_of(result: Result) -> Sketches:
    """Of some training samples, to outlast the workspace."""
    data = result.channels[0].seen().sample(_KEPT)
    return sketch(data.vectors, np.arange(len(data))).numpy(), data.labels.values


def check_test_leaks(
    result: Result, sketches: Sketches, manifest: Manifest, workspace: Workspace
) -> None:
    """Warn if the test samples of an evaluation have near-copies among a training's samples."""
    card, (vectors, values) = result.cards["test"], sketches
    pool = Dataset.of(vectors, Labels.of(values, result.model.classes))
    queries = _exact_vectors(result.model, card.data, manifest, workspace).sample(CHECKED)
    if message := _message(card, "test", queries.ids, find_copies(queries, pool)):
        cure = "If images belong together, split them by group, and give fit the groups."
        result.warnings.insert(0, Caveat("leak", f"{message} {cure}"))


def _exact_vectors(
    model: Model, data: Dataset, manifest: Manifest, workspace: Workspace
) -> Dataset:
    """The first channel's, of all these test samples if they were kept, or else of some."""
    encoders = encoders_of(model.channels)
    if kept := kept_vectors(encoders, "test", data, manifest, workspace):
        return kept[0]
    return Extractor(encoders[0], manifest, workspace).extract("Leaks", data.sample(CHECKED))


def _message(card: Scorecard, split: str, checked: np.ndarray, copies: Copies) -> str | None:
    """None if the ``copies`` among the ``checked`` ids are few, and leave the figure as it is."""
    total, card = card.count, card.part(np.isin(card.data.ids, checked))
    is_copy = np.isin(card.data.ids, copies.ids)
    if not (_are_many(card, is_copy) or _flatter(card, is_copy)):
        return None
    among = f"the {total:,}" if card.count == total else f"{card.count:,} sampled"
    place = "another fold" if split == "cv" else "the training data"
    return (
        f"{len(copies.ids):,} of {among} {SPLIT_TITLES[split]} samples have a near-copy in "
        f"{place}. {with_and_without(card, is_copy)}"
    )


def _warning(message: str, manifest: Manifest) -> Caveat:
    cure = (
        "If samples belong together, as the shots of one object do, say so with data.groups, "
        "data.group_column or an array called groups."
    )
    if manifest.groups is not None:
        cure = "Join the groups that share them, in data.groups or wherever they are given."
    return Caveat("leak", f"{message} {cure}")


def _are_many(card: Scorecard, is_copy: np.ndarray) -> bool:
    """Then more are likely to be hidden among the rest, which cannot be trusted either."""
    share = _MANY_DESPITE_GROUPS if card.data.is_grouped() else _MANY
    return is_copy.mean() >= share and len(np.unique(card.data.groups[is_copy])) >= _FEWEST


def _flatter(card: Scorecard, is_copy: np.ndarray) -> bool:
    """Whether they raise the figure by a point, and do better than the rest beyond doubt.

    Given groups nearly always have a few faults, so there the gain must also pass a standard error.
    """
    if is_copy.all() or not is_copy.any():
        return False
    groups, is_right = card.data.groups, card.column("rank")[:, 0] == 0
    (_, whole), (_, rest), least_gain = figure_of(card), figure_of(card.part(~is_copy)), _MOVED
    if card.data.is_grouped():
        count = effective_count(np.ones(card.count), groups)
        least_gain = max(_MOVED, math.sqrt(whole * (1 - whole) / count))
    low, _ = wilson(is_right[is_copy].mean(), effective_count(is_copy, groups))
    return whole - rest >= least_gain and low > is_right[~is_copy].mean()


def _conflicts(card: Scorecard, held_out: Dataset, pool: Dataset, most: int) -> Copies:
    """Near-copies with different labels. A model gives both one answer, so one is a mistake."""
    wrong = card.data.ids[mistakes_of(card).rows]
    queries = held_out.take(np.isin(held_out.ids, wrong[np.isin(wrong, held_out.ids)][:most]))
    own, others = (data.labels.signatures() for data in (queries, pool))
    ids, partners = find_copies(queries, pool, (own, others))
    firsts = np.sort(np.unique(np.sort(np.c_[ids, partners]), axis=0, return_index=True)[1])
    return Copies(ids[firsts], partners[firsts])


def _regrouped(result: Result, settings: Settings, workspace: Workspace) -> str | None:
    """The figures of the chosen settings, on folds that hold near-copies together.

    None where that would take long, or where the copies chain into too few groups.
    """
    data, forecast = result.channels[0].seen().known(), workspace.forecast
    count = min(math.ceil(_REGROUPED * _FOLDS / len(data)), _FOLDS)

    def draw() -> np.ndarray | None:
        seconds = forecast.elapsed() + count * workspace.stopwatch.elapsed("sgd")  # at most
        if seconds > (forecast.budget or math.inf) or is_large(len(data), data.labels.classes):
            return None
        guesses = (join_copies(data, loosely=loosely) for loosely in (True, False))
        if (groups := next(filter(_can_be_folded, guesses), None)) is None:
            return None
        lots = np.random.default_rng(settings.seed).random(groups.max() + 1)
        parts = share_groups(groups, data.labels.strata(), [1] * _FOLDS, lots)[groups]
        folds = np.full(data.ids.max() + 1, -1)
        folds[data.ids] = np.where(parts < count, parts, -1)
        return folds

    if (folds := workspace.alone(draw)) is None:
        return None
    log.info("Near-copies cross the split: cross-validating with them kept together")
    channels = [Encoded(each.encoder, Splits(each.seen().known())) for each in result.channels]
    fixed = [fixed_settings(settings, fitted.selected) for fitted in result.fits]
    with workspace.apart("leaks"):
        workspace.forecast = Forecast()
        new = held_out_cards(result.model)
        (card,) = out_of_fold(channels, folds, fixed, result.model, new, workspace)
    name, value = figure_of(card)
    per_class = card.metrics()["top1_per_class"].item()
    return f"{value:.1%}" if name == "mAP" else f"{value:.1%}, or {per_class:.1%} per class"


def _can_be_folded(groups: np.ndarray) -> bool:
    return groups.max() >= _FOLDS and np.bincount(groups).max() <= len(groups) / 4
