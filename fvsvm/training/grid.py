"""The size of a minibatch, and the values of η, λ and β that the search tries.

η is in units of 1 / ‖x‖² and λ in units of ‖x‖² / N, so the vectors' scale has no effect.
"""

import math
from dataclasses import replace
from itertools import product

import torch
from torch import Tensor

from fvsvm.runtime import distributed
from fvsvm.svm.config import BLOCK_SCORES, LONGEST, Candidate
from fvsvm.svm.losses import ClassCounts
from fvsvm.svm.schedule import bottou_eta
from fvsvm.training.plan import TrainingPlan

_FACTORS = 1, 1 / 3, 3, 10, 1 / 10  # on the best guess at η, of which a plan takes the first few
_DECAY_FACTORS = 1, 1 / 5, 5
_USUAL_SIZE = 125  # samples a class, for which the best guess is the loss's `default_eta`
_LONG_FACTOR = 3  # longer steps, and so fewer passes, where those are dear
_STEPS = 16  # in a pass, at least, unless a batch would then be under the least size
_BATCHES = 8, 128, 1024  # the least size, that under which η is lowered instead, and the most


def with_scale(plan: TrainingPlan, products: Tensor) -> TrainingPlan:
    """Return the plan with its ``usual`` and ``stiffness``, from inner products (n, n) of a sample.

    Of n rows, any one alone makes the stiffness seem 1 / n more than it is.
    """
    lengths, usual = products.diagonal(), 1.0
    if not plan.is_exact:  # where long rows are damped, and so need not shorten the others' steps
        usual = min(2 * lengths.median().item() / plan.squared_norm, 1) or 1
        damping = (LONGEST * usual * plan.squared_norm / lengths).clamp(max=1).sqrt()
        products = products * damping.outer(damping)
    squares = torch.linalg.eigvalsh(products)
    top = (squares[-1] / squares.sum()).nan_to_num(1).item()
    top = max(top - (1 - top) / len(products), top / 4)
    usual, top = distributed.broadcast((usual, top))
    return replace(plan, usual=usual, stiffness=top)


def largest_batch(plan: TrainingPlan) -> int:
    """Return the most samples that a default minibatch may have, whatever the vectors' values.

    Long vectors get up to twice the size, since each batch has the whole of W to go over.
    """
    return min(_BATCHES[-1] * (2 if plan.reads_long_vectors else 1), plan.shape.samples // _STEPS)


def with_batch_size(plan: TrainingPlan, counts: ClassCounts) -> TrainingPlan:
    """Return the plan with the largest minibatch in which each sample can keep its own step."""
    if plan.sgd.batch_size != "auto":
        return plan
    (least, usual, _), most = _BATCHES, largest_batch(plan)
    if plan.sgd.start != "means":  # where a step scores only some of the classes
        most = min(most, BLOCK_SCORES // plan.shape.classes)
    size = int(_stable_step(plan, counts) / _best_guess(plan, counts))
    return plan.with_sgd(batch_size=max(min(max(size, usual), most), least))


def candidates(plan: TrainingPlan, counts: ClassCounts) -> list[Candidate]:
    """Return the candidates for SGD on a set with these ``counts``, the best guess first."""
    sgd, norm, found = plan.sgd, plan.squared_norm, []
    betas = plan.loss_class.betas(plan.loss, counts)[: 1 if plan.reads_long_vectors else plan.etas]
    etas = [sgd.eta]
    if sgd.eta == "auto":  # a minibatch's step is a mean, so η grows with its size
        guess = _best_guess(plan, counts) * plan.batch_size
        guess = min(guess, _stable_step(plan, counts)) if plan.batch_size > 1 else guess
        etas = [_rounded(guess * factor / norm) for factor in _FACTORS[: plan.etas]]

    def usual_decay(beta: float | None, factor: float = 1) -> float:
        middle = plan.loss_class.default_decay(len(counts.positives), beta) / _margin(counts)
        return _rounded(factor * middle * norm / counts.visits)

    for beta in betas if sgd.weight_decay else ():
        decays = [sgd.weight_decay]
        if sgd.weight_decay == "auto":
            decays = [usual_decay(beta, factor) for factor in _DECAY_FACTORS]
        for decay in decays:  # by default, the steps then decay from Bottou's η
            eta, decaying = etas[0], sgd.schedule == "decaying"
            if sgd.eta == "auto" and sgd.schedule != "constant":
                eta, decaying = _rounded(bottou_eta(decay, norm), 6), True
            found.append(Candidate(eta, decay, beta, decaying))

    # Without early stopping, a given λ asks for its optimum, which a fixed η never reaches.
    given = 0 if sgd.weight_decay == "auto" else sgd.weight_decay
    to_optimum = given and not sgd.early_stopping
    if sgd.schedule == "constant" or (sgd.schedule == "auto" and not to_optimum):
        for eta, beta in product(etas, betas):
            found.append(Candidate(eta, usual_decay(beta) if plan.decays else given, beta))
    return list(dict.fromkeys(_usable(each, plan) for each in found))


def usual_candidate(plan: TrainingPlan, counts: ClassCounts) -> Candidate:
    """Return the best guess for a set of unknown size, which shows a class all its negatives."""
    shape = plan.shape._replace(samples=_USUAL_SIZE * plan.shape.classes)
    guess = candidates(replace(plan, shape=shape, reads_long_vectors=False), counts)[0]
    return guess._replace(beta=math.inf) if getattr(plan.loss, "beta", 0) == "auto" else guess


def _best_guess(plan: TrainingPlan, counts: ClassCounts) -> float:
    """Return η for one sample of unit length. In a larger class, each sample counts less."""
    size = plan.shape.samples / plan.shape.classes
    eta = plan.loss_class.default_eta * _margin(counts) * (_USUAL_SIZE / size) ** (1 / 3)
    eta *= 1 if plan.sgd.batch_size == 1 else plan.loss_class.step_multiplier
    return eta * (_LONG_FACTOR if plan.reads_long_vectors else 1)


def _stable_step(plan: TrainingPlan, counts: ClassCounts) -> float:
    """Return the most that a batch's η may add up to, or its step would overshoot."""
    return _margin(counts) / (plan.loss_class.curvature(counts) * plan.stiffness)


def _margin(counts: ClassCounts) -> float:
    return 1.0 if counts.costs is None else counts.costs.max().item() / 2 + 0.5


def _usable(candidate: Candidate, plan: TrainingPlan) -> Candidate:
    """Return a candidate with ηλ under 1, by lowering whichever is open, and its loss's name."""
    eta, decay = float(candidate.eta), float(candidate.weight_decay)
    if eta * decay >= 1:
        is_open = plan.sgd.eta == "auto"
        eta, decay = (_rounded(0.5 / decay), decay) if is_open else (eta, _rounded(0.5 / eta))
    name = plan.loss.name if plan.names_loss else None
    return candidate._replace(eta=eta, weight_decay=decay, loss=name)


def _rounded(value: float, digits: int = 3) -> float:
    """Return a number that is short to type, so that typing it repeats the run exactly."""
    return float(f"{value:.{digits}g}")
