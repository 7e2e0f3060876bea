"""Training on samples as they arrive: each batch is one pass, with no validation."""

import copy
import dataclasses
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fvsvm.store.dataset import Dataset
from fvsvm.svm.config import Candidate, LossSettings
from fvsvm.svm.linear_svm import LinearSvm
from fvsvm.svm.losses import ClassCounts
from fvsvm.training.config import SgdSettings
from fvsvm.training.grid import Grids
from fvsvm.training.moments import Moments
from fvsvm.training.plan import TrainingPlan, require_suited
from fvsvm.training.preconditioner import KINDS, Preconditioner, WithinClassScatter
from fvsvm.training.solver import Solver, require_finite
from fvsvm.training.spaces import DenseSpace, PreconditionedSpace


class Progress(NamedTuple):
    """Where a fit ended, for a stream to go on from."""

    loss: LossSettings
    searched: tuple[object, ...]  # the settings that `candidate` stands for
    candidate: Candidate
    moments: Moments
    task: ClassCounts
    passes: int
    steps: int
    preconditioner: Preconditioner | None = None


class Stream:
    """The class counts, the mean and the norm are those of all the samples so far.

    ``auto`` is the middle of the search's grid, or what an ``earlier`` fit chose.
    """

    _preconditioner: Preconditioner | None = None  # for pickles of release 1

    def __init__(self, seed: int, earlier: Progress | None = None) -> None:
        self._seed, self._earlier = seed, earlier
        self._moments = earlier.moments if earlier else None
        self._task = earlier.task if earlier else None
        self._preconditioner = earlier.preconditioner if earlier else None
        self.follows_fit = earlier is not None
        self._passes = earlier.passes if earlier else 0
        self._svm: LinearSvm | None = None
        self._centre: Tensor | None = None

    def __getstate__(self) -> dict[str, Any]:
        """A pickle must open where there is no GPU."""
        held = {name: getattr(self, name) for name in ("_svm", "_centre")}
        return vars(self) | {k: copy.deepcopy(v).cpu() for k, v in held.items() if v is not None}

    def update(
        self,
        data: Dataset,
        loss: LossSettings,
        sgd: SgdSettings,
        device: torch.device,
        start: tuple[Tensor, Tensor] | None,
    ) -> tuple[Tensor, Tensor, Candidate]:
        """Return W, the bias and the settings used. The first call goes on from ``start``."""
        require_suited(loss, sgd, multilabel=data.labels.multilabel)
        preconditioner = None if sgd.precondition == "none" else self._preconditioner
        if preconditioner is None and sgd.precondition in KINDS:
            preconditioner = WithinClassScatter.of(data).preconditioner(sgd.precondition)
        sgd = dataclasses.replace(sgd, early_stopping=False, weight_decay=sgd.weight_decay or 0)
        moments = Moments.of(data.vectors)
        moments = self._moments.join(moments) if self._moments else moments
        method = TrainingPlan(loss, sgd, moments, self._seed, sgd.batch_size)
        task = self._task.join(method.task(data)) if self._task else method.task(data)
        grid = Grids(method, task)
        candidate = grid.candidate(grid.start()[0])
        if self._earlier and (self._earlier.loss, self._earlier.searched) == (loss, sgd.searched()):
            candidate = self._earlier.candidate

        dtype = self._svm.weights.bias.dtype if self._svm else method.dtype
        plain = DenseSpace(data.vectors, dtype, device, method.centre)
        space = PreconditionedSpace(plain, preconditioner) if preconditioner else plain
        solver = Solver(method, space, data, [candidate], task)
        svm = solver.svm
        if self._svm:
            svm.resume(self._svm)
        elif start and self._earlier:
            svm.weights.load_state_dict({"matrix": start[0], "bias": start[1]})
            svm.schedule.taken = self._earlier.steps
        for each in {svm.weights, svm.result}:  # the same scores, about the new centre
            for sign, point in ((-1, self._centre), (1, space.centre)):
                if point is not None:
                    each.bias += sign * each.get_buffer("matrix") @ point.to(device)
            space.unfold(each)

        solver.begin_epoch(self._passes)
        for block in solver.blocks:
            solver.step(block)
        for each in {svm.weights, svm.result}:
            space.fold(each)
        weight, bias = space.plain(svm.result.take(slice(None)))
        require_finite(weight, bias)
        self._moments, self._task, self._svm, self._centre = moments, task, svm, space.centre
        self._passes, self._preconditioner = self._passes + 1, preconditioner
        return weight, bias, candidate
