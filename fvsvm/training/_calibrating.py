"""Choose the scores that a classifier's probabilities are fitted to, and fit them."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from fvsvm._progress import log
from fvsvm.store._dataset import Dataset, Splits
from fvsvm.svm._calibration import Calibration, calibrate
from fvsvm.svm._weights import Weights
from fvsvm.training._spaces import Space

_SCORES = 1 << 23  # at most
_TRAINING_SAMPLES = 1024


class Evidence(NamedTuple):
    """The scores (N, C) of some ``data``. Channels are fused by them too."""

    scores: Tensor
    data: Dataset
    held_out: bool


def gather_evidence(
    space: Space,
    folds: Sequence[Splits],
    tuned: Sequence[Weights],
    weights: Weights,
    train: Dataset,
) -> Evidence:
    """From what the ``tuned`` weights of each fold held out, or else from the final weights."""
    if any(held_out := [fold.val.known() for fold in folds if fold.val]):
        return _scored(space, tuned, held_out, held_out=True)
    log.info("Nothing is held out: probabilities are fitted to training scores, and are rough")
    return _scored(space, [weights], [train.sample(_TRAINING_SAMPLES)], held_out=False)


def fit_calibration(evidence: Evidence) -> tuple[Calibration, float]:
    """Also return a shift for the bias.

    With several labels, a shifted score above 0 says that the label is more likely than not.
    """
    scores, data, held_out = evidence
    found = calibrate(scores, data.labels, held_out=held_out, weights=data.weights)
    if not held_out:
        return found, 0.0
    return found._replace(offset=0.0), found.offset / found.slope


def _scored(
    space: Space, weights: Sequence[Weights], sets: Sequence[Dataset], *, held_out: bool
) -> Evidence:
    most = max(_SCORES // sets[0].labels.classes // len(sets), 1)
    sets = [data.sample(most) for data in sets]
    pairs = zip(weights, sets, strict=True)
    blocks = [scores for each, data in pairs for _, scores in space.scores(each, data)]
    return Evidence(torch.cat(blocks)[:, 0].cpu(), sets[0].concat(*sets[1:]), held_out)
