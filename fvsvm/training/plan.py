"""The plan of a fit: its settings, and all that follows from them and from its data.

``planner.make_plan`` makes it once, and nothing changes it afterwards.
"""

import math
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fvsvm.runtime.errors import FvsvmError
from fvsvm.store.dataset import Dataset
from fvsvm.svm.config import AutoSettings, LossSettings
from fvsvm.svm.losses import LOSSES, ClassCounts, Loss, candidate_losses
from fvsvm.training.config import SgdSettings
from fvsvm.training.moments import Moments
from fvsvm.training.preconditioner import KINDS

SHORT = 4096  # dimensions, up to which vectors are preconditioned and a search can look widely
SCORE_COST = 300  # multiplications that take as long as drawing and ranking one score
_LARGE_SAMPLES = 10_000  # make a set large,
_LARGE_PAIRS = 2_000_000  # as do so many pairs of a sample and a class
_EXPENSIVE = 5e10  # multiplications of one candidate's patience, from which a search is brief
_BRIEF_PATIENCE = 130_000  # steps that a brief search waits for a gain, within 3 to 10 passes
_FAR_OFFSET = 1e4  # times the spread of the vectors
_QUICK_DELTA = 0.002
_QUICK_PATIENCE = 50_000  # a quick search waits for the square root of so many steps' passes


def is_large(samples: int, classes: int) -> bool:
    """Return whether a training set is large enough for its search to economise."""
    return samples >= _LARGE_SAMPLES or samples * classes >= _LARGE_PAIRS


@dataclass(frozen=True)
class TrainingPlan:
    """The settings of a fit, with every ``auto`` settled but those that the search tries.

    What all the solvers of a fit have in common, whatever their candidates and samples.
    """

    loss: LossSettings
    sgd: SgdSettings
    moments: Moments  # of the training vectors
    seed: int
    batch_size: int
    with_objective: bool = False  # whether validation also measures equation 1
    is_brief: bool = False  # whether the search has few candidates, and little patience
    is_weighted: bool = False  # whether the samples' weights favour some classes
    is_isotropic: bool = False  # whether a quick search found the noise alike in all directions
    is_update: bool = False  # whether it brings an earlier run's model up to date
    searches: bool = False  # whether there are several candidates
    uses_gram: bool = False  # whether SGD runs on the Gram matrix

    def state(self) -> dict[str, Any]:
        """Return all but the loss as tensors and plain values, for a checkpoint."""
        values = vars(self) | {"sgd": asdict(self.sgd), "moments": tuple(self.moments)}
        return {name: value for name, value in values.items() if name != "loss"}

    @classmethod
    def restore(cls, loss: LossSettings, state: dict[str, Any]) -> "TrainingPlan":
        """Rebuild a plan from its ``state``."""
        state = state | {"sgd": SgdSettings(**state["sgd"]), "moments": Moments(*state["moments"])}
        return cls(loss, **state)

    @property
    def is_preconditioned(self) -> bool:
        return self.sgd.precondition in KINDS

    @property
    def is_quick(self) -> bool:
        """Whether the search is the quick one, for preconditioned vectors without weight decay.

        Their steps peak in a few passes, and one η suits most sets.
        """
        return self.is_preconditioned and not self.sgd.weight_decay

    def for_shape(self, samples: int, classes: int) -> "TrainingPlan":
        """Return the plan with what follows from the shape of the data alone settled.

        Short vectors are preconditioned. A loss that would stall gets weight decay, and the passes
        that it needs.
        """
        sgd, loss, dimension = self.sgd, self.loss_class, len(self.moments.mean)
        if sgd.precondition == "auto":
            whitens = sgd.may_precondition() and dimension <= SHORT
            sgd = replace(sgd, precondition="whiten" if whitens else "none")
        are_few = samples <= dimension and not is_large(samples, classes)
        if not (are_few and self.loss.name != "auto" and loss.stalls and sgd.may_decay()):
            return replace(self, sgd=replace(sgd, weight_decay=sgd.weight_decay or 0))
        sgd = replace(sgd, weight_decay="auto", schedule="decaying")
        passes = loss.min_epochs_with_decay(classes)
        if sgd.patience == sgd.min_epochs == "auto":
            sgd = replace(sgd, min_epochs=passes, patience=max(passes, sgd.patience_for(samples)))
        return replace(self, sgd=sgd)

    def preconditioned(self, kind: str) -> "TrainingPlan":
        """Return the plan with this kind of preconditioner."""
        return replace(self, sgd=replace(self.sgd, precondition=kind))

    def for_search(self, samples: int, classes: int) -> "TrainingPlan":
        """Return the plan with a brief search for a large set, unless the full one is cheap."""
        each = classes * (len(self.moments.mean) + SCORE_COST)
        work = self.sgd.patience_for(samples) * samples * each
        return replace(self, is_brief=bool(is_large(samples, classes) and work >= _EXPENSIVE))

    def candidate_losses(self, *, multilabel: bool) -> list[str]:
        """Return the losses to try. The likeliest is first, so that the others are soon dropped."""
        names = candidate_losses(self.loss.name, multilabel=multilabel)
        likeliest = "softmax" if self.is_preconditioned else "ovr"
        return sorted(names, key=lambda name: name != likeliest)

    def for_loss(self, name: str | None) -> "TrainingPlan":
        """Return the plan for one of the losses that ``loss=auto`` tries."""
        if name is None or not isinstance(self.loss, AutoSettings):
            return self
        return replace(self, loss=self.loss.of(name, LOSSES[name].Settings))

    def patience(self, samples: int) -> int:
        """Return the epochs without a gain after which a candidate stops, on so many samples."""
        if self.is_quick and self.sgd.patience == "auto":
            return min(max(round(math.sqrt(_QUICK_PATIENCE / samples)), 2), 10)
        if self.is_brief and self.sgd.patience == "auto":
            return min(max(_BRIEF_PATIENCE // samples, 3), 10)
        return self.sgd.patience_for(samples)

    def min_delta(self) -> float:
        """Return the least gain that counts. A quick search does not wait for small ones."""
        is_open = self.is_quick and self.sgd.patience == "auto"
        return self.sgd.min_delta or _QUICK_DELTA * is_open

    @property
    def loss_class(self) -> type[Loss]:
        """The class of the loss, or of the first that ``loss=auto`` tries."""
        return LOSSES[self.candidate_losses(multilabel=False)[0]]

    @property
    def squared_norm(self) -> float:
        """The mean of ‖x‖², as SGD sees the vectors."""
        return self.moments.squared_norm(centred=self.sgd.centers())

    @property
    def dtype(self) -> torch.dtype:
        """The type of the weights: float64 where a large offset would use up float32's digits."""
        is_far = self.moments.mean.square().sum() > _FAR_OFFSET**2 * self.squared_norm
        return torch.float64 if is_far else getattr(torch, self.sgd.dtype)

    @property
    def centre(self) -> Tensor | None:
        """What is subtracted (D,) from every vector, if anything."""
        return self.moments.mean if self.sgd.centers() else None

    @property
    def averages(self) -> bool:
        return self.sgd.averages(self.moments.samples, len(self.moments.mean))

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
        if labels.costs is not None and self._has_costs:
            costs = torch.from_numpy(labels.costs)[: labels.classes, : labels.classes].contiguous()
        counts = ClassCounts.of(labels, self.visit_rates(data))
        return counts._replace(costs=costs, replacement=self.sgd.replacement)

    def with_own_costs(self, counts: ClassCounts) -> ClassCounts:
        """Return the counts without the hierarchy's costs, if this loss takes none."""
        return counts if self._has_costs else counts._replace(costs=None)

    @property
    def _has_costs(self) -> bool:
        return getattr(self.loss, "cost", "flat") != "flat"


def require_suited(loss: LossSettings, sgd: SgdSettings, *, multilabel: bool) -> None:
    """Refuse a loss or class weights that cannot serve several labels for a sample."""
    if not candidate_losses(loss.name, multilabel=multilabel):
        raise FvsvmError(
            f"loss={loss.name} needs one label per sample, and these have several labels or "
            "ignore marks: use loss=ovr, softmax or squared_hinge."
        )
    if multilabel and sgd.class_weight is not None:
        raise FvsvmError(
            "sgd.class_weight needs one label per sample, and these have several labels: "
            "leave it out, since loss.beta balances each class."
        )
