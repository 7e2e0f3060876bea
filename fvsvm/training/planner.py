"""The work and the memory of a fit, from its shape. It chooses the space, and foretells a run."""

import math
from typing import NamedTuple

import torch

from fvsvm.runtime.clock import product_rate
from fvsvm.runtime.devices import CPU, free_memory, whole_memory
from fvsvm.runtime.machine import total_memory
from fvsvm.svm.config import LossSettings
from fvsvm.svm.losses import ClassCounts
from fvsvm.training.config import SgdSettings
from fvsvm.training.folds import fold_count, search_sizes
from fvsvm.training.grid import Grids
from fvsvm.training.moments import Moments
from fvsvm.training.plan import SCORE_COST, SHORT, TrainingPlan
from fvsvm.training.spaces import held_room

_GRAM_SHARE, _SEARCH_SHARE = 4, 8  # each takes at most this part of the machine's memory
_GPU_SEARCH_SHARE = 2
_CROWDED = 1.2  # a GPU counts as no larger than so many times its free memory
# Costs, in the multiplications of a matrix product that take as long.
_READ_COST = 100  # of one stored value
_GRAM_COST = 1.5  # of one multiplication for the Gram matrix, which is far larger than any cache
_GRAM_STEP_COST = 32  # of one sample's steps, for each candidate and column of the Gram matrix
_SAMPLED_COST = 25, 6  # of a sampled score's value and steps: by sample, and by class
_DRAW_COST = 100  # of deciding whether a sample is shown to one class


def search_bytes() -> int:
    """Of weights in one round of a search, unless one candidate needs more."""
    return total_memory() // _SEARCH_SHARE


def gpu_search_bytes(device: torch.device) -> int:
    return _gpu_memory(device) // _GPU_SEARCH_SHARE


def _gpu_memory(device: torch.device) -> int:
    """All of it, so that a run is repeatable, unless other programs hold much of it."""
    return min(whole_memory(device), int(_CROWDED * free_memory(device)))


class Workload(NamedTuple):
    vectors: int  # all that the fit reads
    dimension: int
    classes: int
    itemsize: int
    scores: float  # the cost of a sample for one candidate, in scores of a product
    candidates: int  # of the first round
    folds: int  # that validate
    passes: int  # that a candidate is likely to make
    searched: int  # training samples in the search
    train: int
    held_out: int  # that the search scores after each pass, in each fold
    trains_again: bool  # on all the samples, once the settings are chosen
    averages: bool
    is_brief: bool
    is_quick: bool
    is_preconditioned: bool
    device: torch.device = CPU

    @classmethod
    def of(
        cls,
        method: TrainingPlan,
        grid: Grids,
        *,
        vectors: int,
        train: int,
        val: int,
        folds: int,
        again: bool,
    ) -> "Workload":
        """``train`` and ``val`` are the sizes of one of the ``folds``."""
        sgd, first, classes = method.sgd, grid.start(), len(grid.task.positives)
        passes, scores = sgd.max_epochs, float(classes)
        if sgd.early_stopping and folds:
            passes = min(passes, 3 * method.patience(train))
        if method.is_brief:
            asked = method.loss_class(grid.task, [grid.candidate(first[0])]).scores_per_sample
            scores = min(_SAMPLED_COST[method.loss_class.by_class] * asked, classes)
        sizes = search_sizes(train, val, classes)
        searched, held_out = sizes if len(first) > 1 else (train, val)
        return cls(
            vectors=vectors,
            dimension=len(method.moments.mean),
            classes=classes,
            itemsize=getattr(torch, sgd.dtype).itemsize,
            scores=scores,
            candidates=len(first),
            folds=folds,
            passes=passes,
            searched=searched,
            train=train,
            held_out=held_out,
            trains_again=again,
            averages=method.averages,
            is_brief=method.is_brief,
            is_quick=method.is_quick,
            is_preconditioned=method.is_preconditioned,
        )

    @classmethod
    def foreseen(
        cls,
        loss: LossSettings,
        sgd: SgdSettings,
        train: int,
        val: int,
        classes: int,
        dimension: int,
    ) -> "Workload":
        """Before there are any vectors, as if the classes were of one size."""
        moments = Moments(train + val * sgd.refit, torch.zeros(dimension), 1.0)
        each = torch.full((classes,), train / classes, dtype=torch.float64)
        task, method = (
            ClassCounts(train, each, train - each),
            TrainingPlan(loss, sgd, moments, 0, sgd.batch_size),
        )
        method = method.for_shape(train, classes)
        searches = len(Grids(method, task).start()) > 1
        method = method.for_search(train, classes) if searches else method
        vectors, folds, again = train + val, 1, sgd.refit
        if not val:
            folds = (
                fold_count(train, is_quick=method.is_quick) if searches or sgd.early_stopping else 0
            )
            train, val, again = train - train // 5 * bool(folds), train // 5, bool(folds)
        grid = Grids(method, task)
        return cls.of(method, grid, vectors=vectors, train=train, val=val, folds=folds, again=again)

    @property
    def gram_bytes(self) -> int:
        return self.vectors**2 * self.itemsize

    @property
    def _goes_slower(self) -> bool:
        return self.is_brief and self.dimension <= SHORT and not self.is_quick

    def gram_seconds(self, device: torch.device) -> float:
        return _GRAM_COST * self.vectors**2 * self.dimension / 2 / product_rate(device)

    def prefers_gram(self) -> bool:
        """By the cost, for each sample, of the planned passes over all candidates."""
        count, candidates = self.vectors, self.candidates * max(self.folds, 1)
        passes = self.passes * (1 + self.trains_again)
        dense = passes * (candidates * self.scores + _READ_COST) * self.dimension
        gram = count * self.dimension / 2 + passes * candidates * _GRAM_STEP_COST * count
        memory = total_memory()  # the matrix passes through it into a checkpoint
        if self.device.type == "cuda":
            memory = min(memory, _gpu_memory(self.device))
        fits = self.gram_bytes <= memory // _GRAM_SHARE and count < 2 * self.dimension
        return fits and gram < dense and not self.is_preconditioned

    def weight_bytes(self, *, gram: bool, one_at_a_time: bool = False) -> float:
        """At the most: the candidates in training with their means, and the best so far."""
        own = self.classes * self.itemsize * (2 * self.vectors if gram else self.dimension)
        copies = max(self.folds, 1) * (1 + self.averages)
        room = gpu_search_bytes(self.device) if self.device.type == "cuda" else search_bytes()
        raced = 1 if one_at_a_time else min(self.candidates, max(room // ((copies + 1) * own), 1))
        return own * (raced * copies + raced - 1 + self.folds)  # dropping one copies the others

    def held_bytes(self) -> float:
        """Of the preconditioned copies of the vectors, one for each fold, if they are kept."""
        copy = self.vectors * self.dimension * self.itemsize
        return self.is_preconditioned * (copy <= held_room(copy)) * max(self.folds, 1) * copy

    def visit_cost(self, *, gram: bool) -> float:
        """Of one candidate's visit to one sample, with its share of validation."""
        steps = _GRAM_STEP_COST * self.vectors
        if not gram:
            steps = math.ceil(self.scores + _READ_COST / 2) * self.dimension
        validation = self.validation_cost(gram=gram) / max(self.folds * self.searched, 1)
        return steps + _DRAW_COST * self.classes + validation

    def validation_cost(self, *, gram: bool) -> float:
        """Of one candidate, after one pass."""
        return (
            self.folds * self.held_out * self.classes * (SCORE_COST + self.dimension * (not gram))
        )

    def visits(self, *, gram: bool) -> float:
        """Of the whole fit. Most rivals of the winner are dropped early."""
        rivals = 1 + (self.candidates - 1) / 3
        first = max(self.folds, 1) * self.searched * self.passes * rivals
        return first + self.visits_after_search(gram=gram)

    def visits_after_search(self, *, gram: bool) -> float:
        """After its first round, that is. The winner's neighbours take about as long again.

        On short vectors a brief search also tries a smaller η, which takes longer.
        """
        rounds = self.candidates > 1 and (gram or not self.is_brief)
        neighbours = (3 if self._goes_slower else rounds) * max(self.folds, 1) * self.searched
        again = self.train * (self.searched < self.train)
        return (neighbours + again) * self.passes + self.refit_visits(gram=gram)

    def refit_visits(self, *, gram: bool) -> float:
        epochs = math.ceil(self.passes * (1.5 if self._goes_slower else 2 / 3))
        return self.trains_again * self.vectors * (self.warm_passes(epochs, gram=gram) or epochs)

    def warm_passes(self, epochs: int, *, gram: bool) -> int | None:
        """Of a refit that goes on from weights of so many ``epochs``.

        One from zero is a little better, and much better if many samples are new. So it is taken
        then, and wherever passes are cheap.
        """
        is_dear = self.is_brief and not gram and self.dimension > SHORT and epochs > 4
        return max(3, epochs // 3) if is_dear and self.vectors <= 1.5 * self.train else None
