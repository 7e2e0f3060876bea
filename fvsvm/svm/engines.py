"""The engines: ways to take a block's SGD steps.

``minibatch`` takes one step for the whole block, and ``small_minibatches`` one for each batch.
The others take exactly the steps of a loop over single samples, and differ only in speed.
``iterate`` is their definition. With the draws fixed, and P[i] the weight decay built up before
step i:

    S = X Wᵀ,  L = the strictly lower triangle of X Xᵀ
    U[j] = η A[j] / P[j + 1]          the steps, in units of the block's starting weights
    A = rule(P · (S + L U) + bias)    each sample's scores include the steps before it
    W ← P[B] · (W + Uᵀ X)
"""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from fvsvm.runtime import distributed
from fvsvm.runtime.devices import exact_products, fast_products
from fvsvm.runtime.threads import parallel_for
from fvsvm.svm.batches import QuantizedBatch
from fvsvm.svm.config import Candidate
from fvsvm.svm.kernels.hinge import DRAW_BITS, Work
from fvsvm.svm.kernels.smooth import Minibatches
from fvsvm.svm.losses import ClassCounts, Loss, Visits
from fvsvm.svm.sampler import draw, sample_classes
from fvsvm.svm.schedule import Schedule, StepSizes
from fvsvm.svm.weights import Inputs, Weights

# The rounds of `iterate` that a block is expected to need: at first, and at most.
INITIAL_ROUNDS, _MAX_ROUNDS = 8, 256
_ROUNDING = 16  # smooth steps have settled within this many last bits of a block's longest step


class SgdState(Protocol):
    """What an engine reads and updates. ``LinearSvm`` is the one implementation."""

    weights: Weights
    averaged: Weights | None  # their mean, if there is one
    snapshot_steps: int  # between the snapshots that `small_minibatches` takes inside a block
    loss: Loss
    sampled_loss: Loss | None  # the same on fewer classes, if a minibatch scores only so many
    schedule: Schedule
    counts: ClassCounts
    candidates: list[Candidate]
    batch_size: int
    bias_gain: float  # the square of the bias's constant feature
    longest: float | None  # ‖x‖², beyond which a default minibatch damps a sample. None is exact
    rounds: int  # how many rounds of `iterate` the next block is likely to need
    scores_needed: float  # how many scores a sample of the last block needed, of all M·C

    def advance_mean(self, steps: int) -> float: ...


# Takes the state, then a block's inputs, labels (B,) or (B, C), and sampler keys (B,).
Engine = Callable[[SgdState, Any, Tensor, Tensor], None]


def minibatch(svm: SgdState, inputs: Inputs, labels: Tensor, keys: Tensor) -> None:
    """Take one step on the block's mean loss. It never waits for a device.

    A pass's short last batch takes a step that is shorter in proportion. Otherwise each of its few
    samples would outweigh the others.
    """
    weights, loss, rows = svm.weights, svm.sampled_loss or svm.loss, None
    eta, decay = svm.schedule.advance(1, weights.bias.dtype, len(labels) / svm.batch_size)
    eta = eta[0] / len(labels)
    if svm.sampled_loss:
        classes, labels = sample_classes(labels, keys, svm.loss.classes, loss.classes)
        firsts = torch.arange(0, len(eta), svm.loss.classes, device=eta.device)
        rows = (firsts[:, None] + classes).flatten()
        weights, eta = weights.take(rows), eta.index_select(0, rows)
    scores = weights(inputs).unflatten(1, (-1, loss.classes))
    given = scores, labels, draw(keys, loss.draws_per_sample)
    if svm.longest is None:
        coefficients = loss(*given).flatten(1)
    else:
        damping = (svm.longest / _squares(inputs)).clamp_(max=1)
        coefficients = loss.in_minibatch(*given).flatten(1).mul_(damping[:, None])
    shift = eta * coefficients.sum(0)  # as in `iterate`, all that allocates comes first
    eta = eta if decay is None else eta / decay[-1]
    if isinstance(inputs, QuantizedBatch):  # the keys' lowest bits serve no draw
        inputs.step(weights.matrix, coefficients, eta, (keys % 2**DRAW_BITS) / 2**DRAW_BITS)
    else:
        weights.add((coefficients * eta).T, inputs)
    weights.bias.add_(shift, alpha=svm.bias_gain)
    if rows is not None:
        svm.weights.put(rows, weights)
    if decay is not None:
        svm.weights.scale(decay[-1])


def small_minibatches(svm: SgdState, inputs: Tensor, labels: Tensor, keys: Tensor) -> None:
    """Take the steps of ``minibatch`` on each batch of the block, in one compiled loop.

    It serves default minibatches under a fixed η, with no weight decay.
    """
    assert svm.loss.compiled_minibatches is not None
    assert svm.longest is not None
    x, bias, mean = inputs.contiguous().numpy(), svm.weights.bias.numpy(), svm.averaged
    shares = np.zeros(-(-len(x) // svm.batch_size), x.dtype)
    for steps in range(svm.snapshot_steps, len(shares), svm.snapshot_steps) if mean else ():
        shares[steps - 1] = svm.advance_mean(svm.schedule.taken + steps)
    work = Minibatches(
        x,
        *_label_arrays(labels),
        size=svm.batch_size,
        longest=svm.longest,
        eta=np.array([candidate.eta for candidate in svm.candidates], x.dtype),
        matrix=svm.weights.matrix.numpy(),
        bias=bias,
        bias_gain=svm.bias_gain,
        steps=np.empty((svm.batch_size, len(bias)), x.dtype),
        shares=shares,
        mean_matrix=(mean or svm.weights).matrix.numpy(),
        mean_bias=(mean or svm.weights).bias.numpy(),
    )
    svm.loss.compiled_minibatches(work)
    svm.schedule.taken += len(shares)


def _squares(inputs: Inputs) -> Tensor:
    """Return ‖x‖² (B,) over the columns of all ranks."""
    if isinstance(inputs, QuantizedBatch):
        return distributed.all_reduce(inputs.squares())
    return distributed.all_reduce(torch.linalg.vector_norm(inputs, dim=1).square_())


def iterate(svm: SgdState, inputs: Tensor, labels: Tensor, keys: Tensor) -> None:
    """Take the steps in torch, on any device: repeat A = rule(...) until A stops changing.

    Nothing is changed until the last allocation, so a GPU that is full can take a shorter block.
    """
    weights, loss, gain = svm.weights, svm.loss, svm.bias_gain
    start, gram = weights.products(inputs)
    eta, decay = svm.schedule.advance(len(labels), start.dtype)
    score_change = None
    if loss.handles_replacement and svm.counts.replacement:
        score_change = _by_class(svm, eta * (gram.diagonal()[:, None] + gain))
    rule = loss.rule(Visits(labels, draw(keys, loss.draws_per_sample), start.dtype, score_change))

    def finite(steps: Tensor) -> Tensor:
        """Replace overflows in unsettled rows, since 0 · ∞ would spoil the rows above them."""
        return steps.nan_to_num() if loss.smooth else steps

    if decay is None:  # the bias is then one more feature
        start, lower = (start.T + weights.bias).contiguous(), (gram + gain).tril_(-1)
    else:
        start, lower = start.T.contiguous(), gram.tril(-1)
        earlier = torch.full_like(gram, gain).tril_(-1)

    def one_round(scaled: Tensor) -> Tensor:
        """Return the next guess at η A (B, M·C)."""
        if decay is None:
            scores = torch.addmm(start, lower, finite(scaled))
        else:
            scores = torch.addmm(start, lower, finite(scaled / decay[1:]))
            scores = weights.bias.addcmul(decay[:-1], scores).addmm_(earlier, finite(scaled))
        return eta * rule(_by_class(svm, scores)).flatten(1)

    # TF32's rounding would keep smooth steps from coming to rest.
    with (exact_products if loss.smooth else fast_products)(start.device):
        scaled, svm.rounds = settle(one_round, start, svm.rounds, smooth=loss.smooth)
    shift = scaled.sum(0)
    weights.add((scaled if decay is None else scaled / decay[1:]).T, inputs)
    weights.bias.add_(shift, alpha=gain)
    if decay is not None:
        weights.scale(decay[-1])


def settle(
    one_round: Callable[[Tensor], Tensor], start: Tensor, likely: int, *, smooth: bool
) -> tuple[Tensor, int]:
    """Repeat ``one_round`` until the steps stop changing, and seldom wait for the device.

    Return the steps (B, M·C) for the scores ``start``, and the next block's ``likely`` rounds,
    which stay at about what three blocks in four need.

    Row i of the steps depends only on the rows above it, so each round settles at least one more.
    In practice ten to thirty rounds settle a thousand. A round too many changes nothing, so the
    host queues more than recent blocks needed, and then asks once.
    """
    steps, done, enough = torch.zeros_like(start), 0, len(start)

    def run_until(last: int) -> Tensor:
        """Run up to round ``last``, and return whether it changed nothing."""
        nonlocal steps, done
        previous = steps
        while done < min(last, enough):
            previous, steps, done = steps, one_round(steps), done + 1
        return _is_within_rounding(steps, previous, start) if smooth else (steps == previous).all()

    while True:
        answers = [run_until(likely), run_until(likely + likely // 2 + 2)]
        early, late = torch.stack(answers).tolist()
        if late or done == enough:
            change = 1 + likely // 8
            return steps, max(likely - change, 2) if early else min(
                likely + 3 * change, _MAX_ROUNDS
            )
        likely = done + 1


def _is_within_rounding(steps: Tensor, previous: Tensor, start: Tensor) -> Tensor:
    """Return whether two rounds agree up to rounding.

    Smooth steps get there long before their last bits stand still. A class whose weights have
    already overflowed never will, and is not waited for.
    """
    rounding = _ROUNDING * torch.finfo(steps.dtype).eps * steps.abs().amax(0)
    is_close = ((steps - previous).abs_().amax(0) <= rounding) & (rounding < torch.inf)
    has_overflowed = ~(start[0].abs() < torch.inf)
    return (is_close | has_overflowed).all()


def sweep(svm: SgdState, inputs: Tensor, labels: Tensor, keys: Tensor) -> None:
    """Take the steps in one compiled sweep down the block's Gram matrix."""
    table, gram = svm.weights.products(inputs)
    steps = table.new_empty(table.shape[::-1]) if svm.loss.smooth else torch.zeros_like(table)
    sizes = svm.schedule.advance(len(labels), table.dtype)
    _run_compiled(svm, (table, gram, steps), sizes, labels, keys)
    svm.weights.add(steps.T if svm.loss.smooth else steps, inputs)
    if sizes.decay is not None:
        svm.weights.scale(sizes.decay[-1])


def loop(svm: SgdState, inputs: Tensor, labels: Tensor, keys: Tensor) -> None:
    """Take the steps one sample at a time, computing only the scores that the loss asks for."""
    matrix, sizes = svm.weights.matrix, svm.schedule.advance(len(labels), inputs.dtype)
    _run_compiled(svm, (matrix, inputs, matrix.new_empty(1, len(matrix))), sizes, labels, keys)
    if sizes.decay is not None:
        svm.weights.scale(sizes.decay[-1])


def _by_class(svm: SgdState, values: Tensor) -> Tensor:
    """Reshape (B, M·C) to (B, M, C)."""
    return values.unflatten(1, (-1, svm.loss.classes))


def _label_arrays(labels: Tensor) -> tuple[np.ndarray, np.ndarray]:
    """Return a kernel's ``labels`` (B,) and ``label_matrix`` (B, C), one of which is empty."""
    given = labels.contiguous().numpy()
    return (given, np.zeros((0, 0), np.int8)) if given.ndim == 1 else (np.zeros(0, np.int64), given)


def _run_compiled(
    svm: SgdState, arrays: tuple[Tensor, ...], sizes: StepSizes, labels: Tensor, keys: Tensor
) -> None:
    """Run the loss's compiled rule on the ``table``, ``source`` and ``steps`` of a ``Work``.

    Threads share the classes or the candidates.
    """
    loss, eta, (single, several) = svm.loss, sizes.eta.numpy(), _label_arrays(labels)
    table, source, steps = (each.contiguous().numpy() for each in arrays)
    work = Work(
        candidates=np.arange(len(svm.candidates)),
        classes=np.arange(loss.classes),
        class_count=loss.classes,
        holds_scores=arrays[0] is not svm.weights.matrix,
        table=table,
        source=source,
        steps=steps,
        bias=svm.weights.bias.numpy(),
        bias_gain=svm.bias_gain,
        eta=eta,
        decay=eta[:0] if sizes.decay is None else sizes.decay.numpy(),
        labels=single,
        label_matrix=several,
        keys=keys.contiguous().numpy(),
        constants=loss.constants.numpy(),
        costs=loss.costs.numpy(),
        draws=np.empty(0, np.int64),
        score_count=np.zeros(1, int),
    )
    divided = "classes" if loss.by_class else "candidates"
    every = getattr(work, divided)

    def run(part: slice) -> int:
        assert loss.compiled is not None
        own = work._replace(draws=np.empty(len(keys), np.int64), score_count=np.zeros(1, int))
        loss.compiled(own._replace(**{divided: every[part]}))
        return own.score_count.item()

    values = len(keys) * (len(table) + svm.scores_needed * table.shape[1])
    svm.scores_needed = sum(parallel_for(run, len(every), values)) / len(keys)
