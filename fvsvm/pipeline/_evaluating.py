"""Measure a saved model on labelled samples."""

from typing import Any

import numpy as np

from fvsvm._errors import FvsvmError, SharedError
from fvsvm._labels import some
from fvsvm._progress import log
from fvsvm.data._manifest import Manifest
from fvsvm.data._splits import draw_splits
from fvsvm.model._model import Model
from fvsvm.pipeline._datasets import Numbering, require_hierarchy_fits
from fvsvm.pipeline._result import Result, find_skipped, ids_of
from fvsvm.pipeline._scoring import held_out_cards, score_samples
from fvsvm.pipeline._workspace import Workspace


def evaluate_model(model: Model, manifest: Manifest, workspace: Workspace) -> Result:
    """On the manifest's test samples."""
    numbering = Numbering(manifest, model.classes)
    numbering.warn_of_unknown("test")
    with workspace.stopwatch.stage("scoring"):
        data = numbering.dataset("test")
        (card,) = score_samples(model, "test", data, manifest, workspace, held_out_cards(model))
    if not card.count:
        raise SharedError("None of the samples can be read: check their files.")
    cards = {"test": card}
    return Result(model, cards, skipped=find_skipped(manifest, ids_of(cards), workspace.tolerance))


def choose_test(model: Model, manifest: Manifest, split: str, draw: dict[str, Any]) -> Manifest:
    """With the samples that the setting ``split`` stands for as its test, and no other splits."""
    rows = _test_rows(model, manifest, split, draw)
    found = manifest.classes_in(rows)
    if set(map(str, found)).isdisjoint(map(str, model.classes)):
        raise FvsvmError(
            f"The model knows none of these classes (it has {model.classes[0]}, the data has "
            f"{some(found[:1]) or 'none'}): check data and data.root, or label new samples with "
            "fvsvm.predict."
        )
    require_hierarchy_fits(manifest)
    return manifest.with_splits(test=rows)


def _test_rows(model: Model, manifest: Manifest, split: str, draw: dict[str, Any]) -> np.ndarray:
    everything = np.arange(len(manifest.samples))
    if split == "all":
        return everything
    if len(given := manifest.rows("test")):
        return given
    if split == "test":
        draw = draw | {"val_fraction": 0}
    elif manifest.listing() == model.origin.get("listing"):
        log.info("The model was trained on this data: scoring the test part that it held out")
        draw = model.origin["draw"]
    else:
        log.info("Scoring all samples. Any that the model was trained on will flatter it")
        return everything
    if not len(rows := draw_splits(manifest, **draw).rows("test")):
        raise FvsvmError("No samples were held out for testing: add split=all to score them all.")
    return rows
