"""Measure a saved model on labelled samples, and know those that it was trained on."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from fvsvm._errors import FvsvmError, SharedError
from fvsvm._labels import some
from fvsvm._progress import log
from fvsvm.data._manifest import Manifest
from fvsvm.data._splits import draw_splits, redraw
from fvsvm.evaluation._metrics import Scorecard
from fvsvm.model._model import Model, trained_on
from fvsvm.pipeline._datasets import Numbering, require_hierarchy_fits
from fvsvm.pipeline._identity import checksums, group_checksums
from fvsvm.pipeline._result import Result, find_skipped, ids_of
from fvsvm.pipeline._scoring import held_out_cards, score_samples
from fvsvm.pipeline._warnings import LEAKED, Caveat, with_and_without
from fvsvm.pipeline._workspace import Workspace


class Test(NamedTuple):
    manifest: Manifest  # with the samples to score as its test
    seen: np.ndarray | None  # ids that trained or tuned the model, if it can tell
    is_own: bool = False  # whether the samples are from the data of its training
    left_out: int = 0  # samples that are not scored, since they were seen

    @classmethod
    def of(cls, model: Model, manifest: Manifest, own: Manifest | None = None) -> "Test":
        """``own`` has the splits of the model's training, if that was on exactly these samples."""
        rows = manifest.rows("test")
        if manifest.groups is not None:  # through which the other samples matter too
            rows = np.arange(len(manifest.samples))
        if record := trained_on(model):
            kind, sums = checksums(manifest, rows)
            if kind in (record.kind, ""):
                seen = rows[np.isin(sums, record.samples)]
                return cls(manifest, seen, own is not None or len(seen) > 0)
        if own is None:
            return cls(manifest, None)
        return cls(manifest, np.setdiff1d(rows, own.rows("test")), is_own=True)


def evaluate_model(model: Model, test: Test, workspace: Workspace) -> Result:
    manifest = test.manifest
    numbering = Numbering(manifest, model.classes)
    numbering.warn_of_unknown("test")
    with workspace.stopwatch.stage("scoring"):
        data = numbering.dataset("test")
        (card,) = score_samples(model, "test", data, manifest, workspace, held_out_cards(model))
    if not card.count and test.left_out:
        raise SharedError(
            "The model was trained on all the samples that can be read: add split=all."
        )
    if not card.count:
        raise SharedError("None of the samples can be read: check their files.")
    cards = {"test": card}
    skipped = find_skipped(manifest, ids_of(cards), workspace.tolerance)
    return Result(model, cards, skipped=skipped, warnings=[*exposure(model, test, card)])


def choose_test(model: Model, manifest: Manifest, split: str, draw: dict[str, Any]) -> Test:
    """The samples that the setting ``split`` stands for."""
    own = redraw(manifest, model.origin)
    rows = _test_rows(manifest, own, split, draw)
    found = manifest.classes_in(rows)
    if set(map(str, found)).isdisjoint(map(str, model.classes)):
        raise FvsvmError(
            f"The model knows none of these classes (it has {model.classes[0]}, the data has "
            f"{some(found[:1]) or 'none'}): check data and data.root, or label new samples with "
            "fvsvm.predict."
        )
    require_hierarchy_fits(manifest)
    test = Test.of(model, manifest.with_splits(test=rows), own)
    if split != "auto" or own is not None or test.seen is None:
        return test
    if not len(new := np.setdiff1d(rows, test.seen)):
        return test
    return test._replace(manifest=manifest.with_splits(test=new), left_out=len(rows) - len(new))


def exposure(model: Model, test: Test, card: Scorecard) -> Iterator[Caveat]:
    """What the model knew of the scored samples beforehand."""
    ids, record = card.data.ids, trained_on(model)
    is_seen = np.isin(ids, () if test.seen is None else test.seen)
    if test.seen is None:
        cause = (
            "was trained on samples in another form" if record else "has no record of its samples"
        )
        yield Caveat(
            "unknown_training",
            f"The model {cause}, so it cannot tell whether it was trained on these. Any that it "
            "was trained on flatter the figures.",
        )
    if is_seen.any():
        yield Caveat(
            "trained_on",
            f"The model was trained on {is_seen.sum():,} of these {len(ids):,} samples, which "
            f"flatter the figures. {with_and_without(card, is_seen)}",
        )
    if test.left_out:
        yield Caveat(
            "left_out",
            f"Samples that the model was trained on are left out: {test.left_out:,}. The figures "
            f"are for the other {len(ids):,}.",
        )
    if (is_akin := _in_trained_groups(model, test, ids) & ~is_seen).any():
        yield Caveat(
            "shared_groups",
            f"{is_akin.sum():,} of these {len(ids):,} samples are new, but the training data had "
            f"a group of the same name. {with_and_without(card, is_akin)}",
        )
    elif test.is_own and model.origin.get(LEAKED):
        yield Caveat(
            "leak",
            "When the model was trained on this data, held-out samples had near-copies in "
            "training, which flatter the figures. Its own report has them. If samples belong "
            "together, train with data.groups.",
        )


def _in_trained_groups(model: Model, test: Test, ids: np.ndarray) -> np.ndarray:
    """By the model's record of them, or by the samples here that it has seen."""
    groups, record = test.manifest.groups, trained_on(model)
    if groups is None or test.seen is None:
        return np.zeros(len(ids), bool)
    is_akin = np.isin(groups[ids], groups[test.seen])
    if record is not None:
        is_akin |= np.isin(group_checksums(test.manifest, ids), record.groups)
    return is_akin


def _test_rows(
    manifest: Manifest, own: Manifest | None, split: str, draw: dict[str, Any]
) -> np.ndarray:
    everything = np.arange(len(manifest.samples))
    if split == "all":
        return everything
    if len(given := manifest.rows("test")):
        return given
    if split == "test":
        drawn = draw_splits(manifest, **draw | {"val_fraction": 0})
    elif own is not None:
        log.info("The model was trained on this data: scoring the test part that it held out")
        drawn = own
    else:
        return everything
    if not len(rows := drawn.rows("test")):
        raise FvsvmError("No samples were held out for testing: add split=all to score them all.")
    return rows
