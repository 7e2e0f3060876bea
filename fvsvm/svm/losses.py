"""The losses: the four of Table 1 in Akata et al., softmax and the squared hinge.

A loss's ``rule`` maps a block's scores (B, M, C) to coefficients A (B, M, C). Sample i then moves
class c by

    w_c ← (1 − ηλ) w_c + η A[i, c] x_i

``value`` is the loss itself, whose gradient in the scores is −A on average over the random draws.
For the paper's four, ``nn/losses.py`` defines it.
To add a loss, subclass ``Loss`` or ``JointLoss`` under ``@register_loss``, as ``Multiclass`` does.

In the equations, s_c is a sample's score for class c, y its label, and t_c is 1 for a positive of
class c and −1 for a negative. The equations' numbers are the paper's.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import logsigmoid

from fvsvm.data.labels import Labels
from fvsvm.nn import losses
from fvsvm.runtime.devices import CPU
from fvsvm.svm.config import AutoSettings, Candidate, JointSettings, LossSettings, OneVsRestSettings
from fvsvm.svm.kernels.hinge import DRAW_BITS, Work, run_mul, run_ovr, run_rnk, run_war
from fvsvm.svm.kernels.smooth import (
    STEEPEST,
    Minibatches,
    run_softmax,
    run_squared_hinge,
    softmax_minibatches,
    squared_hinge_minibatches,
)
from fvsvm.svm.sampler import other_classes

_MAX_RATE = 64  # with replacement, the highest mean number of times that a pass repeats a negative
_MIN_NEGATIVES = 4096  # that the best guess at β shows a class in a pass

LOSSES: dict[str, type["Loss"]] = {}  # by name; `register_loss` fills it

Rule = Callable[[Tensor], Tensor]  # from scores (B, M, C) to coefficients A (B, M, C)
_LossClass = TypeVar("_LossClass", bound=type["Loss"])


class ClassCounts(NamedTuple):
    """What a loss needs to know of its training set: mainly, how often a pass sees each class."""

    visits: int  # the samples in a pass
    positives: Tensor  # (C,): the visits to positives of each class
    negatives: Tensor  # (C,)
    costs: Tensor | None = None  # Δ (C, C) in uint8; None is 1 for every wrong class
    replacement: bool = False  # whether samples are drawn with replacement
    multilabel: bool = False

    @classmethod
    def of(cls, labels: Labels, rates: np.ndarray | None = None) -> "ClassCounts":
        """Count a pass that visits each sample ``rates`` (N,) times on average, or else once."""
        positives, negatives = (torch.tensor(each).double() for each in labels.counts(rates))
        return cls(len(labels), positives, negatives, multilabel=labels.multilabel)

    def join(self, other: "ClassCounts") -> "ClassCounts":
        """Return the sums of both counts, with the other fields of ``other``."""
        return other._replace(
            visits=self.visits + other.visits,
            positives=self.positives + other.positives,
            negatives=self.negatives + other.negatives,
        )


class Visits(NamedTuple):
    """A block's labels and random draws: all that its steps depend on, besides the scores."""

    labels: Tensor  # (B,), or (B, C) of 1, 0 and -1 (ignore) for several labels
    draws: Tensor  # (B, draws_per_sample): uniform integers below 2 ** DRAW_BITS
    dtype: torch.dtype  # of the scores
    # (B, M, C): how far one step moves the sample's own score. Only for `handles_replacement`.
    score_change: Tensor | None = None


class Loss(nn.Module, ABC):
    """A loss for M candidates at once. A subclass gives ``default_eta``, ``rule`` and ``value``.

    The rest has defaults. ``register_loss`` then makes it a value of the setting ``loss``.
    """

    # The dataclass of its `loss.*` keys. `self.settings` has their values.
    Settings: ClassVar[type[LossSettings]] = LossSettings
    # Whether labels may be a matrix (B, C) of 1, 0 and -1 (ignore).
    multilabel: ClassVar[bool] = False
    # Whether it draws with replacement itself, so that a pass still visits each sample once.
    handles_replacement: ClassVar[bool] = False
    # Whether each class trains without regard to the others, so that threads can share classes.
    by_class: ClassVar[bool] = False
    # Whether A varies smoothly with the scores. Each sample then steps every class.
    smooth: ClassVar[bool] = False
    # Whether a step needs only the scores of a few classes that it draws.
    draws_rivals: ClassVar[bool] = False
    # Whether, with λ = 0, it stops well short of the widest margin on separable data.
    stalls: ClassVar[bool] = False
    # The best guess at η for a sample of unit length, among about a hundred of its class.
    default_eta: ClassVar[float]
    # The factor on it in averaged minibatches, which bear longer steps.
    step_multiplier: ClassVar[float] = 2
    # A bias that starts at zero is the unregularised weight of a constant feature of this value.
    # Beside vectors of unit length the feature must be small, or the bias swings with every step.
    bias_feature: ClassVar[float] = 0.1
    # A CPU kernel that takes the same steps as `rule`. Without one, the torch engine runs.
    compiled: Callable[[Work], None] | None = None
    # The same for `in_minibatch`, where a minibatch is so small that torch's calls cost the most.
    compiled_minibatches: Callable[[Minibatches], None] | None = None

    # `__init__` sets these, and a subclass may replace them.
    draws_per_sample: int  # how many random draws `rule` needs for each sample
    scores_per_sample: float  # how many of the C scores `compiled` reads, on average
    constants: Tensor  # float64, three-dimensional: whatever else `compiled` needs
    costs: Tensor  # Δ(y, c) (C, C) in uint8; no rows if every wrong class costs 1
    decay_share: Tensor  # λ_c / λ (M or 1, C or 1): each class's share of the weight decay

    def __init__(
        self, counts: ClassCounts, candidates: Sequence[Candidate], settings: Any = None
    ) -> None:
        super().__init__()
        self.settings = settings or self.Settings(type(self).__name__)
        self.classes = len(counts.positives)
        self.draws_per_sample = 0
        self.scores_per_sample = self.classes
        buffers = {
            "decay_share": torch.ones(1, 1, dtype=torch.float64),
            "constants": torch.zeros(0, 0, 0, dtype=torch.float64),
            "costs": torch.zeros(0, 0, dtype=torch.uint8) if counts.costs is None else counts.costs,
        }
        for name, values in buffers.items():
            self.register_buffer(name, values, persistent=False)

    def __init_subclass__(cls) -> None:
        """Keep a subclass that changes its steps from running its parent's kernels."""
        if "rule" in vars(cls) and "compiled" not in vars(cls):
            cls.compiled = None
        if {"rule", "in_minibatch"} & vars(cls).keys() and "compiled_minibatches" not in vars(cls):
            cls.compiled_minibatches = None

    def forward(self, scores: Tensor, labels: Tensor, draws: Tensor) -> Tensor:
        """Return the coefficients A (B, M, C) of a step on each sample."""
        return self.rule(Visits(labels, draws, scores.dtype))(scores)

    def in_minibatch(self, scores: Tensor, labels: Tensor, draws: Tensor) -> Tensor:
        """Return A for a default minibatch, which has all scores and need not follow ``rule``."""
        return self.forward(scores, labels, draws)

    @abstractmethod
    def rule(self, visits: Visits) -> Rule:
        """Return the function from a block's scores (B, M, C) to its coefficients A (B, M, C).

        That function runs many times a block, so keep outside it whatever needs no scores.
        """

    @abstractmethod
    def value(self, scores: Tensor, labels: Tensor) -> Tensor:
        """Return each sample's loss (B, M) from its scores (B, M, C), for the training curves."""

    def prior_bias(self, counts: ClassCounts) -> Tensor:
        """Return the bias (M or 1, C) that is best while W is zero, from which SGD may start."""
        return torch.zeros(1, self.classes)

    @staticmethod
    def curvature(counts: ClassCounts) -> float:
        """Return how fast a coefficient changes with its score, on average over the classes.

        The less it is, the more samples can step together. Here a sample weighs on two classes.
        """
        return 2 / len(counts.positives)

    @staticmethod
    def betas(settings: Any, counts: ClassCounts) -> Sequence[float | None]:
        """Return the values of β for the search, if the loss has one. The best guess is first."""
        return [None]

    @staticmethod
    def default_decay(classes: int, beta: float | None) -> float:
        """Return the best guess at λ N, for vectors of unit length."""
        return 1.0

    def label_masks(self, labels: Tensor) -> tuple[Tensor, Tensor]:
        """Return the masks (B, 1, C) of each sample's positive and negative classes."""
        if labels.ndim == 2:
            return labels[:, None] > 0, labels[:, None] == 0
        positive = labels[:, None, None] == torch.arange(self.classes, device=labels.device)
        return positive, ~positive

    def one_hot(self, classes: Tensor, dtype: torch.dtype) -> Tensor:
        """Return one-hot rows (B, M or 1, C) for ``classes`` (B, M or 1)."""
        rows = torch.zeros(*classes.shape, self.classes, dtype=dtype, device=classes.device)
        return rows.scatter_(2, classes[..., None], 1)


def register_loss(name: str) -> Callable[[_LossClass], _LossClass]:
    """Return a class decorator that offers a loss as ``loss=name``."""

    def register(loss: _LossClass) -> _LossClass:
        if not hasattr(loss, "default_eta") or "__dataclass_fields__" not in vars(loss.Settings):
            raise TypeError(f"{loss.__name__} needs a default_eta, and a @dataclass as Settings")
        LOSSES[name] = loss
        return loss

    return register


@register_loss("ovr")
class OneVsRest(Loss):
    """One-vs-rest (OVR): C binary hinges, each shown β negatives per positive.

      L = Σ_c max(0, 1 − t_c s_c), over the positives and the drawn negatives   (equations 4, 13)

    A class with N_c positives draws each negative at the rate β N_c / (N − N_c), so a sample is
    read once a pass for all classes. That is a Bernoulli draw, with a rate of 1 at most, or with
    replacement a Poisson count.

    The paper decays a class only on its own N_c (1 + β) steps of a pass, which ``decay_share``
    spreads over all N.
    """

    Settings = OneVsRestSettings
    multilabel = handles_replacement = by_class = draws_rivals = True
    default_eta = 0.1
    bias_feature = 0.4  # nearly every sample is a negative, so the bias has far to go
    compiled = staticmethod(run_ovr)
    negative_rates: Tensor  # (M, C): how often, in a pass, a negative is shown to each class

    def __init__(
        self, counts: ClassCounts, candidates: Sequence[Candidate], settings: Any = None
    ) -> None:
        super().__init__(counts, candidates, settings)
        betas = torch.tensor([candidate.beta for candidate in candidates], dtype=torch.float64)
        rates = losses.negative_rates(betas[:, None], counts.positives, counts.negatives)
        rates = rates.clamp(max=_MAX_RATE if counts.replacement else 1)
        self.register_buffer("negative_rates", rates, persistent=False)
        self.draws_per_sample = self.classes if counts.replacement or (rates < 1).any() else 0
        self.scores_per_sample = 1 + rates.clamp(max=1).sum(1).mean().item()
        class_steps = counts.positives + rates * counts.negatives
        self.decay_share = class_steps.clamp(min=1) / counts.visits
        # A negative is shown to class c when its draw is under `constants[m, c, 0]`, which is the
        # rate on the scale of the draws. `rule` tests that, and so does `run_ovr`.
        probabilities = rates[..., None]
        if counts.replacement:  # then entry k is the Poisson probability of more than k showings
            most = rates.max().item()
            repeats = torch.arange(1, math.ceil(most + 7 * math.sqrt(most)) + 8).double()
            probabilities = torch.special.gammainc(repeats, probabilities)
        self.constants = probabilities * 2**DRAW_BITS

    def rule(self, visits: Visits) -> Rule:
        if self.constants.shape[2] > 1:
            return self._rule_with_replacement(visits)
        positive, negative = self.label_masks(visits.labels)
        if self.draws_per_sample:  # β acts here, and likewise in the CPU's `run_ovr`
            negative = negative & (visits.draws[:, None] < self.constants[..., 0])
        signs = positive.to(visits.dtype) - negative.to(visits.dtype)
        return lambda scores: signs * (signs * scores < 1)

    def _rule_with_replacement(self, visits: Visits) -> Rule:
        """Return the rule under which a negative steps as often as it is drawn."""
        positive, negative = self.label_masks(visits.labels)
        negated_draws = -visits.draws.T.double().expand(len(self.constants), -1, -1).contiguous()
        showings = torch.searchsorted(-self.constants, negated_draws).permute(2, 0, 1)
        drawn = (showings * negative).to(visits.dtype)

        def coefficients(scores: Tensor) -> Tensor:
            repeats = drawn
            if visits.score_change is not None:  # the hinge is tested again between repeats
                repeats = drawn.fmin(((scores + 1) / visits.score_change).ceil_())
            return torch.where(positive, scores < 1, -repeats.where(scores > -1, 0))

        return coefficients

    def value(self, scores: Tensor, labels: Tensor) -> Tensor:
        """Return the sum over classes of equation 13, or of equation 4 for β = all."""
        positive, negative = self.label_masks(labels)
        rates, share = self.negative_rates.to(scores.dtype), self.decay_share.to(scores.dtype)
        return losses.one_vs_rest(scores, positive, (negative * rates).add_(positive).div_(share))

    def prior_bias(self, counts: ClassCounts) -> Tensor:
        shown = self.negative_rates.cpu() * counts.negatives
        return (counts.positives - shown) / (counts.positives + shown).clamp(min=1e-9)

    @staticmethod
    def curvature(counts: ClassCounts) -> float:
        return 1.0

    @staticmethod
    def betas(settings: OneVsRestSettings, counts: ClassCounts) -> Sequence[float | None]:
        """Return numbers for ``loss.beta``, in which ``all`` is infinity."""
        if settings.beta != "auto":
            return [math.inf if settings.beta == "all" else float(settings.beta)]
        # The paper's best β grows with the classes: 64 for 1,000, and 256 for 10,000.
        beta = 2.0 ** math.ceil(math.log2(2 * len(counts.positives)) / 2)
        ratio = (counts.negatives / counts.positives.clamp(min=1)).max().item()
        if beta >= ratio:  # it would show the rarest class all its negatives
            return [math.inf]
        is_enough = beta * counts.positives.median() >= _MIN_NEGATIVES
        return [beta, math.inf] if is_enough else [math.inf, beta]

    @staticmethod
    def default_decay(classes: int, beta: float | None) -> float:
        return 0.5 * max(1, classes / (1 + (beta or 0)))  # a class sees N_c (1 + β) samples


class JointLoss(Loss):
    """The base of the losses that want the true class to lead each rival c by a cost Δ(y, c).

    They are made of triplet hinges:

      L_tri(c) = max(0, Δ(y, c) + s_c − s_y)   (equation 8)
    """

    Settings = JointSettings

    @property
    def _table(self) -> Tensor | None:
        """The ``costs``, or None if every wrong class costs 1."""
        return self.costs if len(self.costs) else None

    def _margins(self, labels: Tensor, dtype: torch.dtype) -> Tensor:
        """Return Δ(y, c) (B, 1, C)."""
        return losses.margins(labels[:, None], self._table, self.classes, dtype)

    def triplet_hinges(self, scores: Tensor, labels: Tensor) -> Tensor:
        """Return L_tri for every class (B, M, C)."""
        return losses.triplet_hinges(scores, labels[:, None], self._table)

    def _violations(self, visits: Visits, rivals: Tensor) -> Callable[[Tensor], Tensor]:
        """Return the function from scores to L_tri > 0 (B, M, n), for ``rivals`` (B, n)."""
        margins = _gather(self._margins(visits.labels, visits.dtype), rivals)
        truth = visits.labels[:, None]
        return lambda scores: _gather(scores, rivals) + margins > _gather(scores, truth)


@register_loss("mul")
class Multiclass(JointLoss):
    """Crammer and Singer's multiclass SVM (MUL). A tie goes to the lowest class.

    L = max_c L_tri(c)   (equation 6)
    """

    default_eta = 0.05
    compiled = staticmethod(run_mul)

    def rule(self, visits: Visits) -> Rule:
        labels, _, dtype, _ = visits
        truth, margins = self.one_hot(labels[:, None], dtype), self._margins(labels, dtype)
        return lambda scores: truth - self.one_hot((scores + margins).argmax(2), dtype)

    def value(self, scores: Tensor, labels: Tensor) -> Tensor:
        return losses.multiclass(scores, labels[:, None], self._table)


@register_loss("rnk")
class Ranking(JointLoss):
    """The ranking SVM (RNK): a step sets the true class against one other, drawn at random.

      L = Σ_c L_tri(c) / (C − 1)   (equation 9)

    The paper's sum is divided by C − 1, since a step of Table 1 takes one of its terms.
    """

    draws_rivals = stalls = True
    default_eta, step_multiplier = 0.1, 3
    compiled = staticmethod(run_rnk)

    def __init__(
        self, counts: ClassCounts, candidates: Sequence[Candidate], settings: Any = None
    ) -> None:
        super().__init__(counts, candidates, settings)
        self.draws_per_sample = 1
        self.scores_per_sample = 2

    def rule(self, visits: Visits) -> Rule:
        labels, draws, dtype, _ = visits
        rivals = other_classes(draws, labels, self.classes)
        direction = self.one_hot(labels[:, None], dtype) - self.one_hot(rivals, dtype)
        violations = self._violations(visits, rivals)
        return lambda scores: direction * violations(scores)

    def in_minibatch(self, scores: Tensor, labels: Tensor, draws: Tensor) -> Tensor:
        """Take the mean step over all rivals, which has none of a draw's noise."""
        steps = self.triplet_hinges(scores, labels).sign_().div_(1 - self.classes)
        own = labels[:, None, None].expand(-1, scores.shape[1], 1)
        return steps.scatter_(2, own, -steps.sum(2, keepdim=True))

    def value(self, scores: Tensor, labels: Tensor) -> Tensor:
        return losses.ranking(scores, labels[:, None], self._table)

    @staticmethod
    def default_decay(classes: int, beta: float | None) -> float:
        return 5 / (classes - 1)


@register_loss("war")
class WeightedRanking(JointLoss):
    """Weighted approximate ranking (WAR): draw classes until one violates the margin.

      L = ℓ_r Σ_c L_tri(c) / r,  with ℓ_r = 1 + 1/2 + … + 1/r   (equations 11, 16)

    The rank r counts the classes with L_tri > 0. A step that took k draws estimates it as ⌊(C − 1)
    / k⌋, and is weighted by that ℓ_r.
    """

    draws_rivals = stalls = True
    default_eta, step_multiplier = 0.01, 5
    compiled = staticmethod(run_war)

    def __init__(
        self, counts: ClassCounts, candidates: Sequence[Candidate], settings: Any = None
    ) -> None:
        super().__init__(counts, candidates, settings)
        self.draws_per_sample = self.classes - 1
        # The weight of a step, by the number k of draws that it took.
        self.constants = losses.sampled_rank_weights(self.classes, torch.float64, CPU)[None, None]

    def rule(self, visits: Visits) -> Rule:
        labels, draws, dtype, _ = visits
        rivals = other_classes(draws, labels, self.classes)
        truth, weights = self.one_hot(labels[:, None], dtype), self.constants[0, 0].to(dtype)
        violations = self._violations(visits, rivals)

        def coefficients(scores: Tensor) -> Tensor:
            found, first = violations(scores).max(2)  # the first of equals
            rival = self.one_hot(rivals.gather(1, first), dtype)
            return (truth - rival) * (found * weights[first])[..., None]

        return coefficients

    def value(self, scores: Tensor, labels: Tensor) -> Tensor:
        return losses.weighted_ranking(scores, labels[:, None], self._table)


@register_loss("softmax")
class Softmax(Loss):
    """The cross-entropy of logistic regression. With several labels, each class has a sigmoid.

    L = log Σ_c exp(s_c) − s_y,  or with several labels  L = Σ_c log(1 + exp(−t_c s_c))
    """

    multilabel = smooth = True
    default_eta, step_multiplier = 1.0, 1
    compiled = staticmethod(run_softmax)
    compiled_minibatches = staticmethod(softmax_minibatches)

    def rule(self, visits: Visits) -> Rule:
        labels = visits.labels[:, None]
        if labels.ndim == 3:
            truth, is_counted = (labels > 0).to(visits.dtype), labels >= 0
            return lambda scores: (truth - scores.sigmoid()) * is_counted

        def coefficients(scores: Tensor) -> Tensor:
            own, negated = (
                labels[..., None].expand(-1, scores.shape[1], 1),
                scores.softmax(2).neg_(),
            )
            return negated.scatter_(2, own, negated.gather(2, own).add_(1))

        return coefficients

    def prior_bias(self, counts: ClassCounts) -> Tensor:
        logs = (counts.positives + 0.5).log()
        return (logs - ((counts.negatives + 0.5).log() if counts.multilabel else logs.mean()))[None]

    @staticmethod
    def curvature(counts: ClassCounts) -> float:
        return 1 / 4 if counts.multilabel else Loss.curvature(counts)

    def value(self, scores: Tensor, labels: Tensor) -> Tensor:
        positive, negative = self.label_masks(labels)
        if labels.ndim == 2:
            return -(logsigmoid(scores.where(positive, -scores)) * (positive | negative)).sum(2)
        return scores.logsumexp(2) - (scores * positive).sum(2)


@register_loss("squared_hinge")
class SquaredHinge(Loss):
    """Unweighted one-vs-rest with each hinge squared, as in liblinear.

    L = Σ_c max(0, 1 − t_c s_c)²
    """

    multilabel = smooth = True
    default_eta, step_multiplier = 0.03, 3
    bias_feature = OneVsRest.bias_feature
    compiled = staticmethod(run_squared_hinge)
    compiled_minibatches = staticmethod(squared_hinge_minibatches)

    def rule(self, visits: Visits) -> Rule:
        positive, negative = (side.to(visits.dtype) for side in self.label_masks(visits.labels))
        signs = positive - negative
        slopes, one = 2 * signs, signs.new_ones(1)
        return lambda scores: one.addcmul(signs, scores, value=-1).relu_().mul_(slopes)

    def in_minibatch(self, scores: Tensor, labels: Tensor, draws: Tensor) -> Tensor:
        """Cut the slope beyond the rival's margin, or a batch that overshoots would diverge."""
        return self.forward(scores, labels, draws).clamp_(-STEEPEST, STEEPEST)

    def prior_bias(self, counts: ClassCounts) -> Tensor:
        _, positives, negatives, *_ = counts
        return ((positives - negatives) / (positives + negatives).clamp(min=1e-9))[None]

    @staticmethod
    def curvature(counts: ClassCounts) -> float:
        return 1.0

    def value(self, scores: Tensor, labels: Tensor) -> Tensor:
        return (self.forward(scores, labels, labels) / 2).square().sum(2)


def loss_schemas() -> dict[str, type[LossSettings]]:
    """Return the dataclass of settings for each value of ``loss``."""
    return {name: loss.Settings for name, loss in LOSSES.items()} | {"auto": AutoSettings}


def _gather(scores: Tensor, classes: Tensor) -> Tensor:
    """Return the scores (B, M, n) of each sample's ``classes`` (B, n)."""
    return scores.gather(2, classes[:, None].expand(-1, scores.shape[1], -1))
