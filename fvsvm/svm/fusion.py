"""Late fusion: a weighted sum of several classifiers' scores, fitted to held-out labels."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

from fvsvm.data.labels import Labels
from fvsvm.svm.calibration import Calibration, calibrate, unit_mean_weights


class Fusion(NamedTuple):
    """A fusion of classifiers, its members: score_c = Σ_m share_m (gain_mc s_mc + shift_mc)."""

    shares: Tensor  # (members,), which sum to 1
    gains: Tensor  # (members, C): 0 where the member lacks the class
    shifts: Tensor  # (members, C)
    calibration: Calibration

    def apply(self, scores: Sequence[Tensor]) -> Tensor:
        """Return the fused scores (N, C), from each member's scores (N, C)."""
        parts = zip(self.shares, self.rescale(scores), strict=True)
        return torch.stack([share * each for share, each in parts]).sum(0)

    def rescale(self, scores: Sequence[Tensor]) -> list[Tensor]:
        """Put each member's scores (N, C) on the scale of the fused ones."""
        return [g * s.cpu() + b for s, g, b in zip(scores, self.gains, self.shifts, strict=True)]


def learn_fusion(
    scores: Sequence[Tensor],
    slopes: Sequence[float],
    known: Tensor,
    labels: Labels,
    *,
    held_out: bool = True,
    weights: np.ndarray | None = None,
) -> Fusion:
    """Fit a fusion to each member's scores (N, C), by maximum likelihood.

    ``slopes`` are those of the members' calibrations, and ``known`` (members, C) masks the classes
    that each has. A class gets a weighted mean of the logits of the members that know it. A
    member's offset makes its classes comparable with those that it lacks. Without ``held_out``
    scores the weights are equal and the members' calibration stands, since training scores favour
    the one that overfits most.
    """
    from scipy.optimize import minimize

    slope = torch.tensor(slopes).double()[:, None]
    scores = [each.double().cpu() for each in scores]
    likelihood_loss = _negative_log_likelihood(labels, unit_mean_weights(weights, len(labels)))

    def fusion(parameters: Tensor) -> Fusion:
        logs, offsets = parameters.view(2, -1)
        shares = logs.softmax(0)
        scale = known * logs.exp().sum() / (shares @ known.double())
        return Fusion(shares, scale * slope, scale * offsets[:, None], Calibration(1.0))

    @torch.enable_grad()
    def loss(values: np.ndarray) -> tuple[float, np.ndarray]:
        parameters = torch.tensor(values, requires_grad=True)
        total = likelihood_loss(fusion(parameters).apply(scores))
        # A prior worth about one sample keeps few or flawless scores from extremes.
        total = (total + (parameters - start).square().sum() / 2) / len(labels)
        return total.item(), torch.autograd.grad(total, parameters)[0].numpy()

    start = torch.tensor([-np.log(len(scores)), 0]).repeat_interleave(len(scores))
    best = minimize(loss, start.numpy(), jac=True, method="L-BFGS-B").x if held_out else start
    shares, gains, shifts, _ = fusion(torch.as_tensor(best))
    unit = (shares @ gains).mean()  # so that scores stay in units of the margin
    if held_out:  # a share is of the fused spread, to which a member with flat logits adds little
        spreads = torch.stack([s[:, k].std() for s, k in zip(scores, known, strict=True)])
        spreads = (spreads * slope[:, 0]).nan_to_num().clamp(min=1e-6)
        spreads = spreads / (shares @ spreads)
        shares, gains, shifts = (
            shares * spreads,
            gains / spreads[:, None],
            shifts / spreads[:, None],
        )
    found = Fusion(shares, gains / unit, shifts / unit, Calibration(1.0))
    calibration = Calibration(unit.item(), multilabel=labels.multilabel)
    if held_out:
        calibration = calibrate(found.apply(scores), labels, held_out=True, weights=weights)
    shifts = found.shifts + calibration.offset / calibration.slope  # 0 is then an even chance
    return found._replace(shifts=shifts, calibration=calibration._replace(offset=0.0))


def _negative_log_likelihood(labels: Labels, weights: Tensor) -> Callable[[Tensor], Tensor]:
    """Return the function from logits (N, C) to the labels' negative log-likelihood.

    A class with no positive would sink without end, so it is left out.
    """
    truth, absent = torch.from_numpy(labels.values), torch.from_numpy(labels.sizes() == 0)

    def of_softmax(logits: Tensor) -> Tensor:
        return weights @ cross_entropy(
            logits.masked_fill(absent, -torch.inf), truth, reduction="none"
        )

    def of_sigmoids(logits: Tensor) -> Tensor:
        importance = weights[:, None] * ((truth >= 0) & ~absent)
        return binary_cross_entropy_with_logits(
            logits, (truth > 0).double(), importance, reduction="sum"
        )

    return of_sigmoids if labels.multilabel else of_softmax
