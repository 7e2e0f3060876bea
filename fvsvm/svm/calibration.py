"""MERGED: A shift of each class's bias, under which rare classes and tags are predicted too.

Probabilities from scores. All classes share one curve, so a sample's order of them is kept.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from fvsvm.data.labels import Labels

_TIE = 1e-7  # among slopes that fit equally well, this favours the least


class Calibration(NamedTuple):
    """softmax(slope · s) over the classes; for several labels, sigmoid(slope · s + offset)."""

    slope: float
    offset: float = 0.0
    multilabel: bool = False

    def probabilities(self, scores: Tensor) -> Tensor:
        """From scores (..., C), in float64."""
        logits = self.slope * scores.double() + self.offset
        return logits.sigmoid() if self.multilabel else logits.softmax(-1)


def calibrate(
    scores: Tensor, labels: Labels, *, held_out: bool, weights: np.ndarray | None = None
) -> Calibration:
    """Maximise the likelihood of the labels, given scores (N, C) and the samples' weights (N,).

    As in Platt's method, n samples vouch for no more than (n + 1) / (n + 2), so that flawless
    scores give a finite slope. Training scores flatter a model, and so count as one class's worth.
    """
    scores, truth = scores.double().cpu(), torch.from_numpy(labels.values)
    doubt = 1 / (2 + len(scores) / (1 if held_out else scores.shape[1]))
    worth = relative_weights(weights, len(scores))
    if not labels.multilabel:
        return _fit_softmax(scores, truth, worth, doubt)
    counts = truth >= 0
    return _fit_sigmoid(scores[counts], truth[counts] > 0, worth[counts.nonzero()[:, 0]], doubt)


def relative_weights(weights: np.ndarray | None, count: int) -> Tensor:
    """With a mean of 1."""
    return torch.from_numpy(np.ones(count) if weights is None else weights / weights.mean())


def _fit_softmax(scores: Tensor, truth: Tensor, weights: Tensor, doubt: float) -> Calibration:
    from scipy.optimize import minimize_scalar

    spread = spread_of(scores - scores.mean(1, keepdim=True), scores)
    scores = scores - scores.mean(1, keepdim=True)
    own = (weights * scores.gather(1, truth[:, None])[:, 0]).mean()
    own *= 1 - doubt - doubt / (scores.shape[1] - 1)
    best = scores.amax(1)
    gaps = scores - best[:, None]

    def loss(log_slope: float) -> float:
        slope = math.exp(log_slope) / spread
        normaliser = (weights * (slope * best + (slope * gaps).exp_().sum(1).log())).mean()
        return (normaliser - slope * own).item() + _TIE * log_slope

    return Calibration(math.exp(minimize_scalar(loss, bounds=(-7, 7)).x) / spread)


def spread_of(deviations: Tensor, scores: Tensor) -> float:
    """Their root mean square, or the margin of 1 if they are only rounding errors."""
    spread = deviations.square().mean().sqrt().item()
    return spread if spread > 1e-6 * scores.abs().mean().item() else 1.0


def _fit_sigmoid(scores: Tensor, positive: Tensor, weights: Tensor, doubt: float) -> Calibration:
    from scipy.optimize import minimize

    centre, spread = scores.mean().item(), spread_of(scores - scores.mean(), scores)
    share = (weights * positive).mean() / weights.mean()
    values = (scores - centre) / spread
    targets = torch.where(positive, 1 - doubt * (1 - share), doubt * share)

    def loss(parameters: np.ndarray) -> tuple[float, list[float]]:
        logits = parameters[0] * values + parameters[1]
        errors = weights * (logits.sigmoid() - targets)
        total = torch.nn.functional.binary_cross_entropy_with_logits(logits, targets, weights)
        return total.item(), [(errors * values).mean().item(), errors.mean().item()]

    bounds = [(1e-3, 1e3), (-1e3, 1e3)]
    slope, offset = minimize(loss, [1.0, 0.0], jac=True, bounds=bounds, tol=1e-10).x.tolist()
    return Calibration(slope / spread, offset - slope * centre / spread, multilabel=True)


_PRIOR = 4  # samples' worth of belief that the probabilities follow the classes' frequencies


def fit_bias_shift(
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
