"""Probabilities from scores. All classes share one curve, so a sample's order of them is kept."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fvsvm._labels import Labels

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
