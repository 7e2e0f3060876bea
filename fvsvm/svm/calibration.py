"""Probabilities from scores, and bias shifts under which rare classes and tags are predicted too.

All classes share one calibration curve, so it keeps each sample's order of classes.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from fvsvm.data.labels import Labels

_TIE = 1e-7  # among slopes that fit equally well, this favours the smallest
_BLOCK_VALUES = 1 << 16  # scores that stay in cache
_LEANING = 0.1  # of the way to the shared threshold, for a tag that is too rare to be seen
_PRIOR = 4  # samples' worth of belief that the probabilities follow the classes' frequencies


class Calibration(NamedTuple):
    """The map to probabilities: softmax(slope · s), or sigmoid(slope · s + offset) for tags."""

    slope: float
    offset: float = 0.0
    multilabel: bool = False

    def probabilities(self, scores: Tensor) -> Tensor:
        """Return the probabilities of scores (..., C), in float64."""
        logits = self.slope * scores.double() + self.offset
        return logits.sigmoid() if self.multilabel else logits.softmax(-1)


def calibrate(
    scores: Tensor, labels: Labels, *, held_out: bool, weights: np.ndarray | None = None
) -> Calibration:
    """Fit a calibration to scores (N, C) by maximum likelihood, with sample ``weights`` (N,).

    As in Platt's method, n samples vouch for no more than (n + 1) / (n + 2), so that flawless
    scores give a finite slope. Scores that are not ``held_out`` are optimistic, so n is then N / C.
    """
    scores, truth = scores.double().cpu(), torch.from_numpy(labels.values)
    smoothing = 1 / (2 + len(scores) / (1 if held_out else scores.shape[1]))
    importance = unit_mean_weights(weights, len(scores))
    if not labels.multilabel:
        return _fit_softmax(scores, truth, importance, smoothing)
    known = truth >= 0
    return _fit_sigmoid(
        scores[known], truth[known] > 0, importance[known.nonzero()[:, 0]], smoothing
    )


def fit_bias_shift(
    scores: Tensor,
    labels: Labels,
    weights: np.ndarray | None,
    counts: tuple[np.ndarray, np.ndarray],
    calibration: Calibration,
) -> tuple[Tensor, Calibration]:
    """Return a shift (C,) of the bias in favour of rare classes, and the calibration after it.

    The ``scores`` (N, C) are held out. ``counts`` are each class's positives and negatives in
    training. A tag that lacks either is not shifted.
    """
    if labels.multilabel:
        varies = torch.from_numpy(np.all(counts, 0))
        rates = counts[0] / np.maximum(counts[0] + counts[1], 1e-9)
        return -tag_thresholds(scores, labels, weights, rates) * varies, calibration
    return _balance_classes(scores, labels, weights, counts[0], calibration)


def tag_thresholds(
    scores: Tensor, labels: Labels, weights: np.ndarray | None, rates: np.ndarray | None = None
) -> Tensor:
    """Return the score (C,) above which each tag is predicted as often as it occurs.

    A rare tag's count among these samples is mostly chance. So its rate (C,) in training is taken,
    as far as that count allows. It also leans toward the threshold that all tags would share.
    """
    values, targets = scores.double().numpy(), labels.values
    importance = (targets >= 0) * unit_mean_weights(weights, len(targets)).numpy()[:, None]
    counts = (importance * (targets > 0)).sum(0)
    shared = _quantile(values.ravel(), importance.ravel(), counts.sum())
    if rates is not None:
        doubt = 2 * np.sqrt(counts + 1)
        counts = (rates * importance.sum(0)).clip(counts - doubt, counts + doubt)
    own = np.array([_quantile(*each) for each in zip(values.T, importance.T, counts, strict=True)])
    trust = 1 - _LEANING / (counts + 1)
    return torch.from_numpy(np.where(np.isnan(own), shared, trust * own + (1 - trust) * shared))


def unit_mean_weights(weights: np.ndarray | None, count: int) -> Tensor:
    """Return the sample weights (N,) scaled to a mean of 1. None stands for equal weights."""
    return torch.from_numpy(np.ones(count) if weights is None else weights / weights.mean())


def _fit_softmax(scores: Tensor, truth: Tensor, weights: Tensor, smoothing: float) -> Calibration:
    """Fit the slope, with ``smoothing`` of each label's probability moved to the other classes."""
    from scipy.optimize import minimize_scalar

    given, scores = scores, scores - scores.mean(1, keepdim=True)
    scale = _score_scale(scores, given)
    own = (weights * scores.gather(1, truth[:, None])[:, 0]).mean()
    own *= 1 - smoothing - smoothing / (scores.shape[1] - 1)
    best = scores.amax(1)
    gaps = scores.sub_(best[:, None]).split(max(_BLOCK_VALUES // scores.shape[1], 1))

    def loss(log_slope: float) -> float:
        slope = math.exp(log_slope) / scale
        sums = torch.cat([(slope * block).exp_().sum(1) for block in gaps])
        normaliser = (weights * (slope * best + sums.log())).mean()
        return (normaliser - slope * own).item() + _TIE * log_slope

    return Calibration(math.exp(minimize_scalar(loss, bounds=(-7, 7)).x) / scale)


def _score_scale(deviations: Tensor, scores: Tensor) -> float:
    """Return the deviations' root mean square, or the margin of 1 if they are rounding errors."""
    scale = deviations.square().mean().sqrt().item()
    return scale if scale > 1e-6 * scores.abs().mean().item() else 1.0


def _fit_sigmoid(
    scores: Tensor, positive: Tensor, weights: Tensor, smoothing: float
) -> Calibration:
    """Fit the slope and offset to single scores, with targets smoothed toward the base rate."""
    from scipy.optimize import minimize

    centre, scale = scores.mean().item(), _score_scale(scores - scores.mean(), scores)
    share = (weights * positive).mean() / weights.mean()
    values = (scores - centre) / scale
    targets = torch.where(positive, 1 - smoothing * (1 - share), smoothing * share)

    def loss(parameters: np.ndarray) -> tuple[float, list[float]]:
        logits = parameters[0] * values + parameters[1]
        errors = weights * (logits.sigmoid() - targets)
        total = torch.nn.functional.binary_cross_entropy_with_logits(logits, targets, weights)
        return total.item(), [(errors * values).mean().item(), errors.mean().item()]

    bounds = [(1e-3, 1e3), (-1e3, 1e3)]
    slope, offset = minimize(loss, [1.0, 0.0], jac=True, bounds=bounds, tol=1e-10).x.tolist()
    return Calibration(slope / scale, offset - slope * centre / scale, multilabel=True)


def _balance_classes(
    scores: Tensor,
    labels: Labels,
    weights: np.ndarray | None,
    counts: np.ndarray,
    calibration: Calibration,
) -> tuple[Tensor, Calibration]:
    """Return the shift that gives all classes the same prior, and the calibration after it.

    This is logit adjustment (Menon et al., 2021): probabilities are divided by a power of the
    training ``counts`` (C,). The held-out ``scores`` (N, C) choose that power, since a loss that
    weighs its classes has already done a part of the work.
    """
    from scipy.optimize import minimize

    logs = torch.from_numpy(np.log(np.where(counts > 0, counts, counts.max())))
    if logs.min() == logs.max():
        return torch.zeros_like(logs), calibration
    logs, truth = logs - logs.mean(), labels.values
    importance = np.ones(len(truth)) if weights is None else weights
    importance = importance / np.bincount(truth, importance)[truth]
    # They add up to the effective number of samples.
    importance *= importance.sum() / np.square(importance).sum()
    # A class with no held-out sample would sink without end, so it is left out.
    present, indices = map(torch.from_numpy, np.unique(truth, return_inverse=True))
    # Scores that tell little have a slope near 0, under which any shift would swamp them.
    slope = max(calibration.slope, 1 / _score_scale(scores - scores.mean(1, keepdim=True), scores))
    logits, start = slope * scores[:, present].double(), np.array([0.0, 1.0])

    @torch.enable_grad()
    def loss(values: np.ndarray) -> tuple[float, np.ndarray]:
        log_gain, power = parameters = torch.tensor(values, requires_grad=True)
        adjusted = log_gain.exp() * logits - power * logs[present]
        total = torch.from_numpy(importance) @ cross_entropy(adjusted, indices, reduction="none")
        total = total + _PRIOR / 2 * (parameters - torch.from_numpy(start)).square().sum()
        return total.item(), torch.autograd.grad(total, parameters)[0].numpy()

    log_gain, power = minimize(loss, start, jac=True, bounds=[(-5, 5), (0, 100)], tol=1e-6).x
    shift = -logs * power / (np.exp(log_gain) * slope)
    return shift, calibrate(scores + shift, labels, held_out=True, weights=importance)


def _quantile(scores: np.ndarray, weights: np.ndarray, count: float) -> float:
    """Return the score that has a weight of ``count`` above it, or NaN if all weights are 0."""
    order = np.flatnonzero(weights)[np.argsort(-scores[weights > 0])]
    above = weights[order].cumsum() - weights[order] / 2
    return np.interp(count, above, scores[order]) if len(order) else np.nan
