"""The four losses of Table 1 in Akata et al., as functions and as modules.

The functions take scores (..., C) and labels (...) that broadcast against them, and return each
sample's loss. The trainer's ``svm/losses.py`` takes its values from them, and adds their steps.

In the equations, s_c is a sample's score for class c, y its label, and t_c is 1 for a positive of
class c and −1 for a negative. The equations' numbers are the paper's.
"""

from typing import Any

import torch
from torch import Tensor, nn

from fvsvm.nn.checks import (
    as_tensor,
    is_number,
    require_finite,
    require_floats,
    require_same_device,
    require_shape,
)
from fvsvm.nn.dispatch import has_values, working_dtype
from fvsvm.runtime.errors import FvsvmError, is_one_of, require


def one_vs_rest(scores: Tensor, positive: Tensor, weights: Tensor) -> Tensor:
    """Return Σ_c weights_c max(0, 1 − t_c s_c). ``positive`` is true where t_c is 1."""
    return ((1 + scores.where(~positive, -scores)).relu_() * weights).sum(-1)


def negative_rates(beta: Tensor | float, positives: Tensor, negatives: Tensor) -> Tensor:
    """Return how often a pass shows each negative to a class (C,), for β negatives a positive."""
    # A class that has no positive yet still needs negatives, or its score of 0 would lead.
    rates = beta * positives.clamp(min=1) / negatives.clamp(min=1)
    return rates.where(rates.isfinite(), 1)  # β = all shows every negative once


def margins(labels: Tensor, costs: Tensor | None, classes: int, dtype: torch.dtype) -> Tensor:
    """Return Δ(y, c) (..., C), which without ``costs`` is 1 for every wrong class."""
    if costs is not None:
        return costs[labels].to(dtype)
    return (labels[..., None] != torch.arange(classes, device=labels.device)).to(dtype)


def triplet_hinges(scores: Tensor, labels: Tensor, costs: Tensor | None) -> Tensor:
    """Return L_tri(c) = max(0, Δ(y, c) + s_c − s_y) for every class (equation 8)."""
    raised = scores + margins(labels, costs, scores.shape[-1], scores.dtype)
    return (raised - _own(scores, labels)).relu_()


def multiclass(scores: Tensor, labels: Tensor, costs: Tensor | None) -> Tensor:
    """Return max_c L_tri(c). Of equal classes, the lowest gets the gradient."""
    raised = scores + margins(labels, costs, scores.shape[-1], scores.dtype)
    return (raised.gather(-1, raised.argmax(-1, keepdim=True)) - _own(scores, labels))[..., 0]


def ranking(scores: Tensor, labels: Tensor, costs: Tensor | None) -> Tensor:
    """Return Σ_c L_tri(c) / (C − 1)."""
    return triplet_hinges(scores, labels, costs).sum(-1) / (scores.shape[-1] - 1)


def weighted_ranking(scores: Tensor, labels: Tensor, costs: Tensor | None) -> Tensor:
    """Return ℓ_r Σ_c L_tri(c) / r, with the exact rank r."""
    hinges = triplet_hinges(scores, labels, costs)
    rank = (hinges > 0).sum(-1).clamp(min=1)
    weights = _harmonic(scores.shape[-1], scores.dtype, scores.device)
    return weights[rank - 1] * hinges.sum(-1) / rank


def sampled_rank_weights(classes: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    """Return ℓ_r (C − 1,) for a violator that took k = 1, 2, … draws: r is ⌊(C − 1) / k⌋."""
    draws = torch.arange(1, classes, device=device)
    return _harmonic(classes, dtype, device)[(classes - 1) // draws - 1]


class OneVsRestLoss(nn.Module):
    """One-vs-rest (OVR): C binary hinges, each of which sees β negatives for a positive.

        L = Σ_c ρ_c max(0, 1 − t_c s_c)   (equations 4, 13)

    ρ_c is 1 for a positive. For a negative it is min(1, β N_c / (N − N_c)), the rate at which
    fvsvm's trainer draws it, so that this loss has the mean of those steps as its gradient.

    Parameters
    ----------
    beta : "all" or float
        The negatives for each positive. ``"all"`` gives the unweighted loss.
    counts : Tensor or array, optional
        The number N_c of training samples in each class (C,), for a ``beta`` that is a number.
        Without it, the classes count as equally large.

    Examples
    --------
    >>> import torch
    >>> from fvsvm import nn
    >>> nn.OneVsRestLoss()(torch.tensor([[0.5, 0.25, -2.0]]), torch.tensor([0]))
    tensor(1.7500)
    """

    counts: Tensor | None

    def __init__(self, beta: float | str = "all", counts: Any = None) -> None:
        super().__init__()
        valid = is_one_of(beta, ["all"]) or (is_number(beta) and float(beta) > 0)
        require(valid, "beta", repr(beta), "'all', or a number above 0")
        if counts is not None:
            counts = _checked_table("counts", counts, ("C",))
            if has_values(counts) and (counts != counts.round()).any():
                raise FvsvmError("counts must be whole numbers of samples, not shares or weights.")
            counts = counts.long()  # which no cast of the module rounds
        self.beta = beta
        self.register_buffer("counts", counts)

    def forward(self, scores: Tensor, labels: Tensor) -> Tensor:
        """Return the mean loss of a batch.

        Parameters
        ----------
        scores : Tensor
            (B, C).
        labels : Tensor
            (B,), from 0 to C − 1.
        """
        scores, labels = _checked_batch(scores, labels, "counts", self.counts)
        counts = torch.ones_like(scores[0]) if self.counts is None else self.counts.to(scores)
        beta = torch.inf if self.beta == "all" else float(self.beta)
        rates = negative_rates(beta, counts, counts.sum() - counts).clamp(max=1)
        positive = labels[:, None] == torch.arange(scores.shape[1], device=scores.device)
        return one_vs_rest(scores, positive, rates.where(~positive, 1)).mean()

    def extra_repr(self) -> str:
        return f"beta={self.beta!r}"


class _JointLoss(nn.Module):
    """The base of the losses that want the true class to lead each rival c by a cost Δ(y, c)."""

    costs: Tensor | None

    def __init__(self, costs: Any = None) -> None:
        super().__init__()
        if costs is not None:
            costs = _checked_table("costs", costs, ("C", "C"))
            require_shape("costs", costs, (len(costs), len(costs)))
            if has_values(costs) and costs.diagonal().any():
                raise FvsvmError("costs must have zeros on the diagonal: the truth costs nothing.")
        self.register_buffer("costs", costs)

    def forward(self, scores: Tensor, labels: Tensor) -> Tensor:
        """Return the mean loss of a batch.

        Parameters
        ----------
        scores : Tensor
            (B, C).
        labels : Tensor
            (B,), from 0 to C − 1.
        """
        scores, labels = _checked_batch(scores, labels, "costs", self.costs)
        costs = None if self.costs is None else self.costs.to(scores.device)
        return self._of_samples(scores, labels, costs).mean()

    def _of_samples(self, scores: Tensor, labels: Tensor, costs: Tensor | None) -> Tensor:
        raise NotImplementedError


class MulticlassLoss(_JointLoss):
    """Crammer and Singer's multiclass SVM (MUL).

        L = max_c max(0, Δ(y, c) + s_c − s_y)   (equation 6)

    Parameters
    ----------
    costs : Tensor or array, optional
        Δ (C, C), the cost of answering c for a sample of class y. Without it, every mistake
        costs 1.

    Examples
    --------
    >>> import torch
    >>> from fvsvm import nn
    >>> nn.MulticlassLoss()(torch.tensor([[0.5, 0.25, 1.0]]), torch.tensor([0]))
    tensor(1.5000)
    """

    def _of_samples(self, scores: Tensor, labels: Tensor, costs: Tensor | None) -> Tensor:
        return multiclass(scores, labels, costs)


class RankingLoss(_JointLoss):
    """The ranking SVM (RNK): the true class against each of the others.

        L = Σ_c max(0, Δ(y, c) + s_c − s_y) / (C − 1)   (equation 9)

    The paper's sum is divided by C − 1, since a step of its Table 1 draws one of the terms.

    Parameters
    ----------
    costs : Tensor or array, optional
        As in ``MulticlassLoss``.

    Examples
    --------
    >>> import torch
    >>> from fvsvm import nn
    >>> nn.RankingLoss()(torch.tensor([[0.5, 0.25, 1.0]]), torch.tensor([0]))
    tensor(1.1250)
    """

    def _of_samples(self, scores: Tensor, labels: Tensor, costs: Tensor | None) -> Tensor:
        return ranking(scores, labels, costs)


class WeightedRankingLoss(_JointLoss):
    """Weighted approximate ranking (WAR, or WARP), which weighs the top of the list most.

        L = ℓ_r Σ_c L_tri(c) / r,  with ℓ_r = 1 + 1/2 + … + 1/r   (equations 11, 16)

    L_tri(c) is max(0, Δ(y, c) + s_c − s_y), and the rank r counts the classes where it is above 0.

    In training mode the rank is sampled, from torch's global generator: up to C − 1 rivals are
    drawn, until one violates the margin. If that took k draws, the loss is ℓ_r L_tri of that rival,
    with r = ⌊(C − 1) / k⌋. After ``eval()`` it is the exact L.

    Parameters
    ----------
    costs : Tensor or array, optional
        As in ``MulticlassLoss``.

    Examples
    --------
    >>> import torch
    >>> from fvsvm import nn
    >>> nn.WeightedRankingLoss().eval()(torch.tensor([[0.5, 0.25, 1.0]]), torch.tensor([0]))
    tensor(1.6875)
    """

    def _of_samples(self, scores: Tensor, labels: Tensor, costs: Tensor | None) -> Tensor:
        if not self.training:
            return weighted_ranking(scores, labels, costs)
        count, classes = scores.shape
        picks = torch.randint(classes - 1, (count, classes - 1), device=scores.device)
        drawn = triplet_hinges(scores, labels, costs).gather(1, picks + (picks >= labels[:, None]))
        first = (drawn != 0).byte().argmax(1, keepdim=True)  # if there is none, its hinge is 0
        weights = sampled_rank_weights(classes, scores.dtype, scores.device)
        return (weights[first] * drawn.gather(1, first))[:, 0]


def _own(scores: Tensor, labels: Tensor) -> Tensor:
    """Return s_y (..., 1)."""
    return scores.gather(-1, labels[..., None].expand(*scores.shape[:-1], 1))


def _harmonic(classes: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    """Return the harmonic numbers ℓ_1 to ℓ_(C−1)."""
    return (1 / torch.arange(1, classes, dtype=dtype, device=device)).cumsum(0)


def _checked_table(name: str, value: Any, shape: tuple[str, ...]) -> Tensor:
    """Return a constructor's table of numbers as a tensor."""
    table = as_tensor(name, value)
    require_shape(name, table, shape)
    table = table if table.is_floating_point() else table.long()  # torch can do little with uint16
    require_finite(name, table)
    if has_values(table) and (table < 0).any():
        raise FvsvmError(f"{name} must not be negative.")
    return table


def _checked_batch(
    scores: Tensor, labels: Tensor, name: str, table: Tensor | None
) -> tuple[Tensor, Tensor]:
    """Return scores in at least float32, and labels in int64. A ``table`` has a row a class."""
    require_floats("scores", scores, ("B", "C"))
    count, classes = scores.shape
    if count < 1 or classes < 2:
        raise FvsvmError(f"scores of shape {(count, classes)} need a sample, and two classes.")
    if table is not None and len(table) != classes:
        raise FvsvmError(f"scores has {classes} classes, and {name} has {len(table)}.")
    require_shape("labels", labels, (count,))
    require_same_device("labels", labels, "scores", scores)
    if labels.is_floating_point():
        raise FvsvmError(f"labels must hold whole numbers, not {labels.dtype}.")
    labels = labels.long()
    if has_values(labels) and ((labels < 0) | (labels >= classes)).any():
        raise FvsvmError(
            f"labels must be from 0 to {classes - 1}, for scores of {classes} classes."
        )
    return scores.to(working_dtype(scores)), labels
