"""A shift of each class's bias, under which rare classes and tags are predicted too."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from fvsvm._labels import Labels
from fvsvm.svm._calibration import Calibration, calibrate, spread_of

_PRIOR = 4  # samples' worth of belief that the probabilities follow the classes' frequencies


def decide(
    scores: Tensor,
    labels: Labels,
    weights: np.ndarray | None,
    counts: tuple[np.ndarray, np.ndarray],
    calibration: Calibration,
) -> tuple[Tensor, Calibration]:
    """Return the shift (C,) and its calibration, from held-out scores (N, C) and their labels.

    ``counts`` are each class's positives and negatives in training. A tag needs both.
    """
    if labels.multilabel:
        varies = torch.from_numpy(np.all(counts, 0))
        return -tag_thresholds(scores, labels, weights) * varies, calibration
    return _balance_classes(scores, labels, weights, counts[0], calibration)


def _balance_classes(
    scores: Tensor,
    labels: Labels,
    weights: np.ndarray | None,
    counts: np.ndarray,
    calibration: Calibration,
) -> tuple[Tensor, Calibration]:
    """Make all classes as likely beforehand.

    This is logit adjustment (Menon et al., 2021): probabilities are divided by a power of the
    training ``counts`` (C,). The held-out ``scores`` (N, C) choose that power, since a loss that
    weighs its classes has already done a part of the work.
    """
    from scipy.optimize import minimize

    logs = torch.from_numpy(np.log(np.where(counts > 0, counts, counts.max())))
    if logs.min() == logs.max():
        return torch.zeros_like(logs), calibration
    logs, truth = logs - logs.mean(), labels.values
    worth = np.ones(len(truth)) if weights is None else weights
    worth = worth / np.bincount(truth, worth)[truth]
    worth *= worth.sum() / np.square(worth).sum()  # they add up to the effective number of samples
    # A class with no held-out sample would sink without end, so it has no say.
    present, places = map(torch.from_numpy, np.unique(truth, return_inverse=True))
    # Scores that tell little have a slope near 0, under which any shift would swamp them.
    slope = max(calibration.slope, 1 / spread_of(scores - scores.mean(1, keepdim=True), scores))
    logits, start = slope * scores[:, present].double(), np.array([0.0, 1.0])

    @torch.enable_grad()
    def loss(values: np.ndarray) -> tuple[float, np.ndarray]:
        log_gain, power = parameters = torch.tensor(values, requires_grad=True)
        adjusted = log_gain.exp() * logits - power * logs[present]
        total = torch.from_numpy(worth) @ cross_entropy(adjusted, places, reduction="none")
        total = total + _PRIOR / 2 * (parameters - torch.from_numpy(start)).square().sum()
        return total.item(), torch.autograd.grad(total, parameters)[0].numpy()

    log_gain, power = minimize(loss, start, jac=True, bounds=[(-5, 5), (0, 100)], tol=1e-6).x
    shift = -logs * power / (np.exp(log_gain) * slope)
    return shift, calibrate(scores + shift, labels, held_out=True, weights=worth)


def tag_thresholds(scores: Tensor, labels: Labels, weights: np.ndarray | None) -> Tensor:
    """Return the score (C,) above which each of several labels is given as often as it occurs.

    One with few held-out samples leans toward the threshold that all of them would share.
    """
    values, marks = scores.double().numpy(), labels.values
    worth = (marks >= 0) * (1.0 if weights is None else weights[:, None])
    shared = _break_even(values.ravel(), marks.ravel(), worth.ravel())
    own = np.array([_break_even(*each) for each in zip(values.T, marks.T, worth.T, strict=True)])
    trust = 1 - 0.5 / (labels.sizes() + 1)
    return torch.from_numpy(np.where(np.isnan(own), shared, trust * own + (1 - trust) * shared))


def _break_even(scores: np.ndarray, marks: np.ndarray, weights: np.ndarray) -> float:
    """The score with as much weight above it as the positives have, or NaN if nothing has any."""
    order = np.flatnonzero(weights)[np.argsort(-scores[weights > 0])]
    above = weights[order].cumsum() - weights[order] / 2
    return np.interp(weights[marks > 0].sum(), above, scores[order]) if len(order) else np.nan
