"""The plan of a fit: its settings, and all that follows from the shape of its data.

``make_plan`` decides everything that ``auto`` leaves open, except what ``grid.py`` has the search
try. docs/method.md gives the outline.
"""

import math
from dataclasses import asdict, dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from fvsvm.runtime.errors import FvsvmError
from fvsvm.store.dataset import Dataset
from fvsvm.svm.config import MANY_CLASSES, AutoSettings, LossSettings
from fvsvm.svm.losses import LOSSES, ClassCounts, Loss
from fvsvm.training.config import SgdSettings
from fvsvm.training.moments import Moments

SHORT = 4096  # dimensions, up to which vectors are whitened
GRAM_VECTORS = 8192  # up to which longer ones train in Gram space
_READ_COST = 100  # scores that take as long as reading their vector
_SCARCE, _PLENTY = 3, 100  # samples a class: under which a set is scarce, and over which plentiful
_FEW_CLASSES = 32  # up to which further candidates cost little beside reading the vectors
_TINY_WORK = 3e7  # multiplications a pass, which take less time than its calls
_PATIENT_SAMPLES = 100_000  # a smooth loss waits √(this / N) passes for a gain, from 1 to 10
_HINGE_PATIENCE = 4  # times as long, since the accuracy under a hinge rises in fits and starts
_FAR_OFFSET = 1e4  # times the spread of the vectors


class Shape(NamedTuple):
    """The size of a training set: N, C and D."""

    samples: int
    classes: int
    dimension: int
    multilabel: bool = False

    @classmethod
    def of(cls, data: Dataset) -> "Shape":
        return cls(len(data), data.labels.classes, data.vectors.dimension, data.labels.multilabel)


@dataclass(frozen=True)
class TrainingPlan:
    """What all the solvers of a fit have in common, whatever their candidates and samples.

    ``make_plan`` fills in the first group of fields from a shape. The second group is measured.
    """

    loss: LossSettings  # never `auto`
    sgd: SgdSettings
    shape: Shape
    patience: int
    etas: int = 1  # how many values of η the search tries
    reads_long_vectors: bool = False  # outside Gram space, which makes each candidate dear
    refits_warm: bool = False  # whether the refit goes on from the weights of the search
    uses_gram: bool = False
    races_closed_form: bool = False
    decays: bool = False  # whether the loss gets its usual λ unasked
    names_loss: bool = False  # whether the loss was chosen here, so that a candidate names it

    seed: int = 0
    moments: Moments | None = None  # of the training vectors
    usual: float = 1.0  # the usual ‖x‖² as a share of their mean, which a few long rows can raise
    stiffness: float = 1.0  # their largest variance in any direction, as a share of the usual ‖x‖²
    is_weighted: bool = False  # whether the samples' weights favour some classes
    is_update: bool = False  # whether it brings an earlier run's model up to date
    with_objective: bool = False  # whether validation also measures equation 1

    def state(self) -> dict[str, Any]:
        """Return it as tensors and plain values, for a checkpoint."""
        plain = {"loss": asdict(self.loss), "sgd": asdict(self.sgd), "shape": tuple(self.shape)}
        return vars(self) | plain | {"moments": self.moments and tuple(self.moments)}

    @classmethod
    def restore(cls, state: dict[str, Any]) -> "TrainingPlan":
        """Rebuild a plan from its ``state``."""
        parts: dict[str, Any] = {
            "loss": LOSSES[state["loss"]["name"]].Settings(**state["loss"]),
            "sgd": SgdSettings(**state["sgd"]),
            "shape": Shape(*state["shape"]),
            "moments": Moments(*state["moments"]),
        }
        return cls(**state | parts)

    def with_sgd(self, **changes: Any) -> "TrainingPlan":
        """Return the plan with some of its ``sgd`` settings changed."""
        return replace(self, sgd=replace(self.sgd, **changes))

    @property
    def loss_class(self) -> type[Loss]:
        return LOSSES[self.loss.name]

    @property
    def batch_size(self) -> int:
        return min(self.sgd.batch_size, self.shape.samples)

    @property
    def is_exact(self) -> bool:
        """Whether its steps are the textbook's. Others may round, damp, and skip some classes."""
        return self.sgd.start == "zero" or self.sgd.batch_size == 1

    @property
    def squared_norm(self) -> float:
        """The usual ‖x‖², as SGD sees the vectors."""
        assert self.moments is not None
        return self.usual * self.moments.squared_norm(centred=self.sgd.center)

    @property
    def dtype(self) -> torch.dtype:
        """The type of the weights: float64 where a large offset would use up float32's digits."""
        assert self.moments is not None
        spread = self.moments.squared_norm(centred=self.sgd.center)
        is_far = self.moments.mean.square().sum() > _FAR_OFFSET**2 * spread
        return torch.float64 if is_far else getattr(torch, self.sgd.dtype)

    @property
    def centre(self) -> Tensor | None:
        """What is subtracted (D,) from every vector, if anything."""
        return self.moments.mean if self.moments and self.sgd.center else None

    @property
    def bias_feature(self) -> float:
        """The constant feature whose weight is the bias.

        A bias that starts near its place needs no longer steps than any other direction bears.
        """
        share = self.loss_class.bias_feature if self.sgd.start == "zero" else self.stiffness**0.5
        return share * self.squared_norm**0.5 * self.sgd.fit_intercept

    def metric(self, data: Dataset) -> str:
        """Return the name of the validation metric that decides."""
        return self.sgd.metric_for(multilabel=data.labels.multilabel, weighted=self.is_weighted)

    def visit_rates(self, data: Dataset) -> np.ndarray | None:
        """Return the mean visits (N,) that an epoch pays each sample, or None if all are 1."""
        rates, by_class = data.weights, self.sgd.class_weight
        if by_class == "balanced":  # equation 14
            by_class = 1 / np.bincount(data.labels.values, data.weights).clip(1e-300)
        if by_class is not None:
            of_samples = np.asarray(by_class)[data.labels.values]
            rates = of_samples if rates is None else rates * of_samples
        return None if rates is None else rates / rates.mean()

    def class_counts(self, data: Dataset) -> ClassCounts:
        """Return what the loss needs to know of a training set."""
        labels, costs = data.labels, None
        if labels.costs is not None and getattr(self.loss, "cost", "flat") != "flat":
            costs = torch.from_numpy(labels.costs)[: labels.classes, : labels.classes].contiguous()
        counts = ClassCounts.of(labels, self.visit_rates(data))
        return counts._replace(costs=costs, replacement=self.sgd.replacement)


def make_plan(
    shape: Shape, loss: LossSettings, sgd: SgdSettings, *, allows_gram: bool = True
) -> TrainingPlan:
    """Settle every ``auto`` that the shape of the data decides. It does not depend on the machine.

    ``sgd.batch_size`` stays open if minibatches pay, until ``grid.with_batch_size`` has measured.
    """
    samples, classes, dimension, multilabel = shape
    is_long, are_many = dimension > SHORT, classes > MANY_CLASSES
    is_plentiful = samples > max(GRAM_VECTORS, _PLENTY * classes)

    # The loss, and whether the plan is free to depart from the paper's single steps from zero.
    has_default_steps, names_loss = sgd.allows_default_steps(), isinstance(loss, AutoSettings)
    chooses_loss = has_default_steps and names_loss and getattr(loss, "beta", None) == "auto"
    if isinstance(loss, AutoSettings):
        is_scarce = samples < _SCARCE * classes and not are_many
        by_class = multilabel or is_scarce or (is_long and not is_plentiful)
        name = "ovr" if not chooses_loss else "squared_hinge" if by_class else "softmax"
        loss = loss.of(name, LOSSES[name].Settings)
    kind = LOSSES[loss.name]
    if are_many and kind.draws_rivals and sgd.batch_size == "auto":
        has_default_steps = False  # single steps need only the scores that they draw

    # The space. A Gram matrix costs N / 2 scores a sample, which few plain passes do not repay.
    precondition = sgd.precondition
    uses_gram = allows_gram and is_long and samples <= min(GRAM_VECTORS, dimension)
    if precondition == "auto":
        precondition = "whiten" if sgd.may_precondition() and (uses_gram or not is_long) else "none"
    repays = samples < 2 * sgd.max_epochs * (classes + _READ_COST)
    uses_gram &= precondition == "whiten" or (precondition == "none" and repays)
    reads_long_vectors = is_long and not uses_gram

    # The search.
    etas = 5 if samples * classes * dimension < _TINY_WORK else 3
    if are_many or (reads_long_vectors and classes > _FEW_CLASSES):
        etas = 1
    patience = min(max(math.isqrt(_PATIENT_SAMPLES // samples), 1), 10)
    patience *= 1 if has_default_steps and kind.smooth else _HINGE_PATIENCE
    means_can_win = not (multilabel or (reads_long_vectors and is_plentiful))

    # The steps.
    batch_size, start = ("auto", "prior") if has_default_steps else (1, "zero")
    # With fewer classes, a start from the means ends less accurate on real embeddings.
    if has_default_steps and are_many and not multilabel:
        start = "means"
    settled: dict[str, Any] = {
        "weight_decay": sgd.weight_decay or 0,
        "batch_size": batch_size if sgd.batch_size == "auto" else sgd.batch_size,
        "start": start if sgd.start == "auto" else sgd.start,
        "center": sgd.centers(),
        "average": (has_default_steps and sgd.average == "auto")
        or sgd.averages(samples, dimension),
        "precondition": precondition,
    }
    return TrainingPlan(
        loss,
        replace(sgd, **settled),
        shape,
        patience if sgd.patience == "auto" else sgd.patience,
        etas,
        reads_long_vectors,
        # Any other set would lose accuracy by going on, so its refit starts again.
        refits_warm=is_plentiful and has_default_steps and not is_long,
        uses_gram=uses_gram,
        races_closed_form=chooses_loss and means_can_win and sgd.start in ("auto", "means"),
        decays=has_default_steps
        and kind.stalls
        and sgd.weight_decay is None
        and samples <= dimension,
        names_loss=names_loss,
    )


def require_suited(loss: LossSettings, sgd: SgdSettings, *, multilabel: bool) -> None:
    """Refuse a loss, a start or class weights that cannot serve several labels for a sample."""
    if not multilabel:
        return
    if loss.name != "auto" and not LOSSES[loss.name].multilabel:
        raise FvsvmError(
            f"loss={loss.name} needs one label per sample, and these have several labels or "
            "ignore marks: use loss=ovr, softmax or squared_hinge."
        )
    if sgd.start == "means":
        raise FvsvmError(
            "sgd.start=means needs one label per sample, and these have several: leave it out."
        )
    if sgd.class_weight is not None:
        raise FvsvmError(
            "sgd.class_weight needs one label per sample, and these have several labels: "
            "leave it out, since loss.beta balances each class."
        )
