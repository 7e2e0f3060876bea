"""MERGED: The four losses of Table 1 in Akata et al., and two smooth ones, as the coefficients of a step.

For a block's labels (B,) and random draws, a loss's ``rule`` maps scores (B, M, C) to coefficients
A (B, M, C). Sample i then moves class c by w_c ← (1 − ηλ) w_c + η A[i, c] x_i. ``value`` is the
loss itself (B, M), whose gradient is −A on average over the draws.

What a loss needs to know of its training set.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import logsigmoid

from fvsvm.data.labels import Labels
from fvsvm.svm.config import AutoSettings, Candidate, JointSettings, LossSettings, OneVsRestSettings
from fvsvm.svm.kernels import hinge
from fvsvm.svm.kernels import smooth as smooth_module
from fvsvm.svm.sampler import other_classes


class ClassCounts(NamedTuple):
    """The visits that a pass makes, in all and as a positive or negative (C,) of each class."""

    visits: int
    positives: Tensor
    negatives: Tensor
    costs: Tensor | None = None  # Δ (C, C) in uint8; None is 1 for every wrong class
    replacement: bool = False
    multilabel: bool = False

    @classmethod
    def of(cls, labels: Labels, rates: np.ndarray | None = None) -> "ClassCounts":
        """A pass visits each sample ``rates`` (N,) times on average, or else once."""
        positives, negatives = (torch.tensor(each).double() for each in labels.counts(rates))
        return cls(len(labels), positives, negatives, multilabel=labels.multilabel)

    def join(self, other: "ClassCounts") -> "ClassCounts":
        return other._replace(
            visits=self.visits + other.visits,
            positives=self.positives + other.positives,
            negatives=self.negatives + other.negatives,
        )


MAX_RATE = 64  # with replacement, the mean number of times that a pass repeats one negative
_NEGATIVES = 4096  # that a pass should show each class, where β is a guess

Rule = Callable[[Tensor], Tensor]


class Visits(NamedTuple):
    """All that a block's steps depend on, but for its scores."""

    labels: Tensor  # (B,), or (B, C) for several
    draws: Tensor  # (B, draws_per_sample)
    dtype: torch.dtype  # of the scores
    reach: Tensor | None = None  # (B, M, C): how far one step moves the sample's own score


class SearchAxis(NamedTuple):
    """The values that the search may give one of a loss's own settings."""

    values: list[float]  # the search moves on from a winner to its neighbours in this list
    first: list[float]  # those of the first round, led by the best guess
    cheap: float  # the best guess where a pass is dear
    quick: list[float]  # the first round under a preconditioner


class Loss(nn.Module):
    Settings: ClassVar[type[LossSettings]]
    multilabel: ClassVar[bool] = False  # whether labels may be a matrix (B, C) of 1, 0 and -1
    # Whether sampling with replacement is the loss's own affair, and not the order's.
    repeats: ClassVar[bool] = False
    by_class: ClassVar[bool] = False  # whether each class trains without regard to the others
    smooth: ClassVar[bool] = False  # whether A varies smoothly with the scores, for every class
    stalls: ClassVar[bool] = False  # whether, with λ = 0, it stops well short of the widest margin
    default_eta: ClassVar[float]  # the middle of the search: per sample, for vectors of unit length
    step_multiplier: ClassVar[float] = 3  # its factor in a quick search, which has fewer passes
    # The bias is the unregularised weight of a constant feature. Beside vectors of unit length the
    # feature must be small, or the bias swings with every step.
    bias_feature: ClassVar[float] = 0.1
    # The same as `rule`, compiled for the CPU. Without one, the torch engine runs.
    compiled: Callable[[hinge.Work], None] | None = None
    constants: Tensor  # float64, three-dimensional: what the rule needs beyond scores and draws
    costs: Tensor  # Δ (C, C) in uint8, or no rows for the flat cost
    decay_share: Tensor  # λ_c / λ, to broadcast to (M, C)

    def __init__(self, task: ClassCounts, candidates: Sequence[Candidate]) -> None:
        super().__init__()
        self.classes = len(task.positives)
        self.draws_per_sample = 0
        self.scores_per_sample: float = self.classes
        buffers = {
            "decay_share": torch.ones(1, 1, dtype=torch.float64),
            "constants": torch.zeros(0, 0, 0, dtype=torch.float64),
            "costs": torch.zeros(0, 0, dtype=torch.uint8) if task.costs is None else task.costs,
        }
        for name, values in buffers.items():
            self.register_buffer(name, values, persistent=False)

    def forward(self, scores: Tensor, labels: Tensor, draws: Tensor) -> Tensor:
        return self.rule(Visits(labels, draws, scores.dtype))(scores)

    def rule(self, visits: Visits) -> Rule:
        """A GPU applies it several times to a block, so what needs no scores is done before."""
        raise NotImplementedError

    def value(self, scores: Tensor, labels: Tensor) -> Tensor:
        raise NotImplementedError

    @staticmethod
    def axes(settings: Any, task: ClassCounts) -> dict[str, SearchAxis]:
        """The loss's own settings, under their names in a ``Candidate``."""
        return {}

    @staticmethod
    def default_decay(classes: int, **own: float) -> float:
        """λ N in the middle of the search, for vectors of unit length and values of the axes."""
        return 1.0

    @staticmethod
    def least_passes(classes: int) -> int:
        """That a loss which stalls needs, for weight decay to widen its margin."""
        return 40

    def _sides(self, labels: Tensor) -> tuple[Tensor, Tensor]:
        """Whether a sample is a positive, and whether a negative (B, 1, C)."""
        if labels.ndim == 2:
            return labels[:, None] > 0, labels[:, None] == 0
        positive = labels[:, None, None] == torch.arange(self.classes, device=labels.device)
        return positive, ~positive

    def _indicator(self, classes: Tensor, dtype: torch.dtype) -> Tensor:
        """One-hot rows (B, M or 1, C) for ``classes`` (B, M or 1)."""
        rows = torch.zeros(*classes.shape, self.classes, dtype=dtype, device=classes.device)
        return rows.scatter_(2, classes[..., None], 1)


class OneVsRest(Loss):
    """OVR, equations 4 and 13: C binary hinges, each shown β negatives per positive.

    A sample is a negative of class c at the rate β N_c / (N − N_c), so it is read once a pass for
    all classes. That is a Bernoulli draw or, with replacement, a Poisson count. The paper decays a
    class only on its own N_c (1 + β) steps of a pass, which ``decay_share`` spreads over all N.
    """

    Settings = OneVsRestSettings
    multilabel = repeats = by_class = True
    default_eta = 0.1
    bias_feature = 0.4  # nearly every sample is a negative, so the bias has far to go
    compiled = staticmethod(hinge.run_ovr)
    negative_rates: Tensor  # (M, C): how often, in a pass, a negative is shown to each class

    @staticmethod
    def axes(settings: OneVsRestSettings, task: ClassCounts) -> dict[str, SearchAxis]:
        """β, from ``loss.beta``. From here on it is a number, and ``all`` is infinity."""
        if settings.beta != "auto":
            beta = math.inf if settings.beta == "all" else float(settings.beta)
            return {"beta": SearchAxis([beta], [beta], beta, [beta])}
        # Without replacement, a β beyond the rarest class's negatives per positive is all.
        ratio = (task.negatives / task.positives.clamp(min=1)).max().item()
        betas = [2.0**power for power in reversed(range(math.ceil(math.log2(max(ratio, 1)))))]
        # The paper's best β grows with the classes: 64 for 1,000, and 256 for 10,000.
        low = math.sqrt(len(task.positives) / 2)
        likely = [beta for beta in betas if low <= beta < 16 * low]
        # A class with few positives needs more negatives for each. Past a quarter of them, one
        # product with all costs no more.
        enough = max(2.1 * low, _NEGATIVES / task.positives.clamp(min=1).median().item())
        cheap = min((beta for beta in betas if enough <= beta < ratio / 4), default=math.inf)
        quick = [beta for beta in betas if 2 * low <= beta < min(4 * low, ratio / 2)]
        return {
            "beta": SearchAxis([math.inf, *betas], [math.inf, *likely], cheap, [*quick, math.inf])
        }

    def __init__(self, task: ClassCounts, candidates: Sequence[Candidate]) -> None:
        super().__init__(task, candidates)
        betas = torch.tensor([candidate.beta for candidate in candidates], dtype=torch.float64)
        # A class that has no positive yet still needs negatives, or its score of 0 would lead.
        rates = betas[:, None] * task.positives.clamp(min=1) / task.negatives.clamp(min=1)
        rates = rates.where(rates.isfinite(), 1)  # β = all shows every negative once
        rates = rates.clamp(max=MAX_RATE if task.replacement else 1)
        self.register_buffer("negative_rates", rates, persistent=False)
        self.draws_per_sample = self.classes if task.replacement or (rates < 1).any() else 0
        self.scores_per_sample = 1 + rates.clamp(max=1).sum(1).mean().item()
        self.decay_share = (task.positives + rates * task.negatives).clamp(min=1) / task.visits
        # A negative is shown to class c when its draw is under `constants[m, c, 0]`, which is the
        # rate on the scale of the draws. `rule` tests that, and so does `_kernels.run_ovr`.
        chances = rates[..., None]
        if task.replacement:  # then entry k is the Poisson chance of more than k showings
            most = rates.max().item()
            repeats = torch.arange(1, math.ceil(most + 7 * math.sqrt(most)) + 8).double()
            chances = torch.special.gammainc(repeats, chances)
        self.constants = chances * 2**hinge.DRAW_BITS

    def rule(self, visits: Visits) -> Rule:
        if self.constants.shape[2] > 1:
            return self._rule_with_replacement(visits)
        positive, negative = self._sides(visits.labels)
        if self.draws_per_sample:
            negative = negative & (visits.draws[:, None] < self.constants[..., 0])
        signs = positive.to(visits.dtype) - negative.to(visits.dtype)
        return lambda scores: signs * (signs * scores < 1)

    def _rule_with_replacement(self, visits: Visits) -> Rule:
        positive, negative = self._sides(visits.labels)
        lots = -visits.draws.T.double().expand(len(self.constants), -1, -1).contiguous()
        showings = torch.searchsorted(-self.constants, lots).permute(2, 0, 1)
        drawn = (showings * negative).to(visits.dtype)

        def coefficients(scores: Tensor) -> Tensor:
            pushes = drawn
            if visits.reach is not None:  # the hinge is tested again between repeats
                pushes = drawn.fmin(((scores + 1) / visits.reach).ceil_())
            return torch.where(positive, scores < 1, -pushes.where(scores > -1, 0))

        return coefficients

    def value(self, scores: Tensor, labels: Tensor) -> Tensor:
        """The sum over classes of equation 13, or of equation 4 for β = all."""
        positive, negative = (side.to(scores.dtype) for side in self._sides(labels))
        rates, share = self.negative_rates.to(scores.dtype), self.decay_share.to(scores.dtype)
        hinges = (scores * (negative - positive)).add_(1).relu_()
        return (hinges * (negative * rates).add_(positive).div_(share)).sum(2)

    @staticmethod
    def default_decay(classes: int, **own: float) -> float:
        return 0.5 * max(1, classes / (1 + own["beta"]))  # a class sees N_c (1 + β) samples


class JointLoss(Loss):
    """A loss that sets the true class against others, by a margin of the cost Δ."""

    Settings = JointSettings

    def _margins(self, labels: Tensor, dtype: torch.dtype) -> Tensor:
        """Δ(y, c) (B, 1, C)."""
        if len(self.costs):
            return self.costs[labels][:, None].to(dtype)
        return 1 - self._indicator(labels[:, None], dtype)

    def _triplets(self, scores: Tensor, labels: Tensor) -> Tensor:
        """L_tri of equation 8, for every class (B, M, C)."""
        own = _pick(scores, labels[:, None])
        return (scores + self._margins(labels, scores.dtype) - own).relu_()

    def _violations(self, visits: Visits, rivals: Tensor) -> Callable[[Tensor], Tensor]:
        """From scores to whether L_tri is positive (B, M, n), for each of ``rivals`` (B, n)."""
        margins = _pick(self._margins(visits.labels, visits.dtype), rivals)
        truth = visits.labels[:, None]
        return lambda scores: _pick(scores, rivals) + margins > _pick(scores, truth)


class Multiclass(JointLoss):
    """MUL, equation 6: Crammer and Singer's loss. A tie goes to the lowest class."""

    default_eta = 0.05
    compiled = staticmethod(hinge.run_mul)

    def rule(self, visits: Visits) -> Rule:
        labels, _, dtype, _ = visits
        truth, margins = self._indicator(labels[:, None], dtype), self._margins(labels, dtype)
        return lambda scores: truth - self._indicator((scores + margins).argmax(2), dtype)

    def value(self, scores: Tensor, labels: Tensor) -> Tensor:
        return self._triplets(scores, labels).amax(2)


class Ranking(JointLoss):
    """RNK, equation 9: the true class against one other, drawn at random."""

    stalls = True
    default_eta, step_multiplier = 0.1, 1.5
    compiled = staticmethod(hinge.run_rnk)

    def __init__(self, task: ClassCounts, candidates: Sequence[Candidate]) -> None:
        super().__init__(task, candidates)
        self.draws_per_sample = 1
        self.scores_per_sample = 2

    def rule(self, visits: Visits) -> Rule:
        labels, draws, dtype, _ = visits
        rivals = other_classes(draws, labels, self.classes)
        direction = self._indicator(labels[:, None], dtype) - self._indicator(rivals, dtype)
        violations = self._violations(visits, rivals)
        return lambda scores: direction * violations(scores)

    def value(self, scores: Tensor, labels: Tensor) -> Tensor:
        """Equation 9 over C − 1, since a step of Table 1 takes one of its terms."""
        return self._triplets(scores, labels).sum(2) / (self.classes - 1)

    @staticmethod
    def default_decay(classes: int, **own: float) -> float:
        return 3 / (classes - 1)

    @staticmethod
    def least_passes(classes: int) -> int:
        return max(3 * (classes - 1), 40)  # a sample meets a given rival once in C − 1


class WeightedRanking(JointLoss):
    """WAR, equations 11 and 16: draw classes until one violates the margin.

    After k draws the rank is about ⌊(C − 1) / k⌋, and the step is weighted by its harmonic number.
    """

    stalls = True
    default_eta, step_multiplier = 0.01, 6
    compiled = staticmethod(hinge.run_war)
    harmonic: Tensor  # (C − 1,): ℓ_1, ℓ_2 and so on

    def __init__(self, task: ClassCounts, candidates: Sequence[Candidate]) -> None:
        super().__init__(task, candidates)
        k = torch.arange(1, self.classes)
        self.register_buffer("harmonic", (1 / k.double()).cumsum(0), persistent=False)
        self.draws_per_sample = self.classes - 1
        self.constants = self.harmonic[(self.classes - 1) // k - 1][None, None]

    def rule(self, visits: Visits) -> Rule:
        labels, draws, dtype, _ = visits
        rivals = other_classes(draws, labels, self.classes)
        truth, weights = self._indicator(labels[:, None], dtype), self.constants[0, 0].to(dtype)
        violations = self._violations(visits, rivals)

        def coefficients(scores: Tensor) -> Tensor:
            found, first = violations(scores).max(2)  # the first of equals
            rival = self._indicator(rivals.gather(1, first), dtype)
            return (truth - rival) * (found * weights[first])[..., None]

        return coefficients

    def value(self, scores: Tensor, labels: Tensor) -> Tensor:
        triplets = self._triplets(scores, labels)
        rank = (triplets > 0).sum(2).clamp(min=1)
        return self.harmonic[rank - 1].to(scores.dtype) * triplets.sum(2) / rank


class Softmax(Loss):
    """The cross-entropy of logistic regression. With several labels, each class has a sigmoid."""

    Settings = LossSettings
    multilabel = smooth = True
    default_eta, step_multiplier = 1.0, 1
    compiled = staticmethod(smooth_module.run_softmax)

    def rule(self, visits: Visits) -> Rule:
        positive, negative = self._sides(visits.labels)
        truth = positive.to(visits.dtype)
        if visits.labels.ndim == 2:
            counts = positive | negative
            return lambda scores: (truth - scores.sigmoid()) * counts
        return lambda scores: truth - scores.softmax(2)

    def value(self, scores: Tensor, labels: Tensor) -> Tensor:
        positive, negative = self._sides(labels)
        if labels.ndim == 2:
            return -(logsigmoid(scores.where(positive, -scores)) * (positive | negative)).sum(2)
        return scores.logsumexp(2) - (scores * positive).sum(2)


class SquaredHinge(Loss):
    """Unweighted one-vs-rest with each hinge squared, as in liblinear."""

    Settings = LossSettings
    multilabel = smooth = True
    default_eta, step_multiplier = 0.03, 2
    bias_feature = OneVsRest.bias_feature
    compiled = staticmethod(smooth_module.run_squared_hinge)

    def rule(self, visits: Visits) -> Rule:
        positive, negative = (side.to(visits.dtype) for side in self._sides(visits.labels))
        signs = positive - negative
        slopes, one = 2 * signs, signs.new_ones(1)
        return lambda scores: slopes * one.addcmul(signs, scores, value=-1).relu_()

    def value(self, scores: Tensor, labels: Tensor) -> Tensor:
        return (self.forward(scores, labels, labels) / 2).square().sum(2)


def _pick(scores: Tensor, classes: Tensor) -> Tensor:
    """From (B, M, C), those (B, M, n) of each sample's ``classes`` (B, n)."""
    return scores.gather(2, classes[:, None].expand(-1, scores.shape[1], -1))


PAPERS_LOSSES: dict[str, type[Loss]] = {
    "ovr": OneVsRest,
    "mul": Multiclass,
    "rnk": Ranking,
    "war": WeightedRanking,
}
LOSSES = PAPERS_LOSSES | {"softmax": Softmax, "squared_hinge": SquaredHinge}


def loss_schemas() -> dict[str, type[LossSettings]]:
    """The class of settings for each value of ``loss``."""
    return {name: loss.Settings for name, loss in LOSSES.items()} | {"auto": AutoSettings}


def contenders(name: str, *, multilabel: bool) -> list[str]:
    """The losses that a ``name`` stands for, and that suit the labels."""
    names = list(LOSSES) if name == "auto" else [name]
    return [each for each in names if LOSSES[each].multilabel or not multilabel]
