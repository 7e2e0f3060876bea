"""``partial_fit``: training on samples as they arrive. A batch is one epoch, with no validation."""

from dataclasses import replace
from typing import NamedTuple

import torch

from fvsvm.store.dataset import Dataset, Splits
from fvsvm.svm.config import AutoSettings, Candidate, LossSettings
from fvsvm.svm.losses import LOSSES, ClassCounts
from fvsvm.svm.weights import Weights
from fvsvm.training.config import SgdSettings
from fvsvm.training.grid import usual_candidate
from fvsvm.training.moments import Moments
from fvsvm.training.plan import Shape, TrainingPlan, make_plan, require_suited
from fvsvm.training.preconditioner import KINDS, Preconditioner, WithinClassScatter
from fvsvm.training.solver import InitialWeights, require_finite
from fvsvm.training.spaces import Linear, PreconditionedSpace, Space
from fvsvm.training.trial import Trial


class Stream(NamedTuple):
    """All that the next batch needs to know of the earlier ones, or of a fit. It is on the CPU."""

    seed: int
    epochs: int = 0
    steps: int = 0
    moments: Moments | None = None  # of all the samples so far
    counts: ClassCounts | None = None
    preconditioner: Preconditioner | None = None
    # If it follows a fit: its loss, its `SgdSettings.searched`, and what the search made of them.
    chosen: tuple[LossSettings, tuple[object, ...], Candidate] | None = None
    weights: Linear | None = None  # after the last step
    mean: Linear | None = None  # of the weights over all steps, if they are averaged

    @property
    def result(self) -> Linear:
        """The classifier so far."""
        assert self.weights is not None
        return self.mean or self.weights


def partial_fit(
    stream: Stream, data: Dataset, loss: LossSettings, sgd: SgdSettings, device: torch.device
) -> tuple[Stream, Candidate]:
    """Make one pass over ``data``. Return the stream after it, and the settings that it took.

    ``auto`` stands for what an earlier fit chose, or else for the steps of single samples under
    ``ovr``, with the loss's usual η.
    """
    require_suited(loss, sgd, multilabel=data.labels.multilabel)
    preconditioner = None if sgd.precondition == "none" else stream.preconditioner
    if preconditioner is None and sgd.precondition in KINDS:
        preconditioner = WithinClassScatter.of(data).spectrum(sgd.precondition).preconditioner()
    chosen = stream.chosen if stream.chosen and stream.chosen[0] == loss else None
    moments = Moments.of(data.vectors)
    moments = stream.moments.join(moments) if stream.moments else moments
    plan = _plan(Shape.of(data)._replace(samples=moments.samples), loss, sgd, chosen and chosen[2])
    plan = replace(plan, seed=stream.seed, moments=moments)
    counts = plan.class_counts(data)
    counts = stream.counts.join(counts) if stream.counts else counts
    candidate = usual_candidate(plan, counts)
    if chosen and chosen[1] == sgd.searched() and chosen[2].takes_steps:
        candidate = chosen[2]

    dtype = stream.weights[1].dtype if stream.weights else plan.dtype
    base, initial = Space(data.vectors, dtype, device, plan.centre), None
    if stream.weights:
        weights = base.place(stream.weights)
        mean = (base.place(stream.mean), stream.steps) if stream.mean else (weights, 0)
        initial = InitialWeights([weights], stream.epochs, stream.steps, mean=mean)
    space = PreconditionedSpace(base, preconditioner) if preconditioner else base
    trial = Trial("SGD", plan, space, [Splits(data)], epochs=1, initial=initial, counts=counts)
    trial.start([candidate])
    svm = trial.solvers[0].svm
    trial.run_epoch()
    trial.finish()  # which folds the preconditioner into `svm.result`

    def plain(weights: Weights) -> Linear:
        weight, bias = space.plain(weights)
        require_finite(weight, bias)
        return weight.cpu(), bias.cpu()

    return stream._replace(
        epochs=stream.epochs + 1,
        steps=svm.schedule.taken,
        moments=moments,
        counts=counts,
        preconditioner=preconditioner,
        weights=plain(space.fold(svm.weights) if plan.sgd.average else svm.result),
        mean=plain(svm.result) if plan.sgd.average else None,
    ), candidate


def _plan(
    shape: Shape, loss: LossSettings, sgd: SgdSettings, chosen: Candidate | None
) -> TrainingPlan:
    """Return the plan of a pass. It keeps the loss that a fit has ``chosen``, and has no start."""
    size = 1 if sgd.batch_size == "auto" else sgd.batch_size
    sgd = replace(sgd, eta=sgd.eta or "auto", batch_size=size, start="zero", early_stopping=False)
    sgd = replace(sgd, precondition="none") if sgd.precondition == "auto" else sgd
    if not isinstance(loss, AutoSettings):
        return make_plan(shape, loss, sgd)
    name = (chosen and chosen.loss) or "ovr"
    return replace(make_plan(shape, loss.of(name, LOSSES[name].Settings), sgd), names_loss=True)
