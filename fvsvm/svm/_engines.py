"""Ways to take a block's SGD steps. All but ``minibatch`` take the steps of a one-sample loop.

With the draws fixed, and P[i] the decay built up before step i:

    S = X Wᵀ,  L = the strictly lower triangle of X Xᵀ
    U[j] = η A[j] / P[j + 1]          the steps, in units of the block's starting weights
    A = loss(P · (S + L U) + bias)
    W ← P[B] · (W + Uᵀ X)
"""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from fvsvm._compute import share_out
from fvsvm.svm._kernels import Work
from fvsvm.svm._products import add_block, add_sparse_product, lanes_of, score_block
from fvsvm.svm._sampler import draw
from fvsvm.svm._schedule import Rates
from fvsvm.svm._weights import SPARSE_DENSITY, Arrays, DenseWeights

if TYPE_CHECKING:
    from fvsvm.svm._linear_svm import LinearSvm

# Takes the model, then a block's inputs, labels (B,) or (B, C), and sampler keys (B,).
Engine = Callable[["LinearSvm", Tensor, Tensor, Tensor], None]

_SWEEP = 64  # samples of a short sweep
_BURST = 4  # further rounds between two questions to the device
_ROUNDING = 16  # units in the last place of a block's longest step


def iterate(svm: "LinearSvm", inputs: Tensor, labels: Tensor, keys: Tensor) -> None:
    """The definition, on any device: repeat A = loss(...) until A stops changing.

    Row i of A depends only on the rows above it, so each round settles at least one more. A round
    too many changes nothing, so as many as the last block took are run before the host asks.
    """
    weights = svm.weights
    start, gram = weights.products(inputs)
    eta, decay = svm.schedule.advance(len(labels), start.dtype)
    draws = draw(keys, svm.loss.draws_per_sample)
    reach = [eta * (gram.diagonal()[:, None] + svm.bias_gain)] if svm.loss.repeats else []
    # Without decay, the bias is one more feature.
    start = (start.T + weights.bias if decay is None else start.T).contiguous()
    lower = (gram + svm.bias_gain if decay is None else gram).tril(-1)
    scaled = steps = torch.zeros_like(start)  # η A, and U
    unchanged: list[Tensor] = []
    while len(unchanged) <= len(labels):
        # Rows that have yet to settle may overflow, and 0 · ∞ would spoil the rows above them.
        scores = torch.addmm(start, lower, steps.nan_to_num() if svm.loss.smooth else steps)
        if decay is not None:
            scores *= decay[:-1]
            scores += weights.bias + svm.bias_gain * pad(scaled[:-1].cumsum(0), (0, 0, 1, 0))
        previous, scaled = scaled, eta * _coefficients(svm, scores, labels, draws, *reach)
        steps = scaled if decay is None else scaled / decay[1:]
        unchanged.append(_is_settled(scaled, previous, smooth=svm.loss.smooth))
        if len(unchanged) >= svm.rounds and (len(unchanged) - svm.rounds) % _BURST == 0:
            settled = torch.stack(unchanged).tolist()
            if settled[-1]:
                svm.rounds = settled.index(True) + 1
                break
    weights.bias += svm.bias_gain * scaled.sum(0)
    weights.add(steps.T, inputs)
    if decay is not None:
        weights.scale(decay[-1])


def _is_settled(steps: Tensor, previous: Tensor, *, smooth: bool) -> Tensor:
    """Smooth steps come within rounding long before their last bits stand still."""
    if not smooth:
        return (steps == previous).all()
    rounding = _ROUNDING * torch.finfo(steps.dtype).eps * steps.abs().amax(0)
    return ((steps - previous).abs() <= rounding).all() & rounding.isfinite().all()


def sweep(svm: "LinearSvm", inputs: Tensor, labels: Tensor, keys: Tensor) -> None:
    """Settle the rows of A in one compiled sweep down the Gram matrix."""
    table, gram = svm.weights.products(inputs)
    steps = table.new_empty(table.shape[::-1]) if svm.loss.smooth else torch.zeros_like(table)
    arrays = Arrays(table, gram, torch.arange(len(labels)), steps)
    rates = svm.schedule.advance(len(labels), table.dtype)
    _run_compiled(svm, _work(svm, arrays, rates, labels, keys, holds_scores=True))
    svm.weights.add(steps.T if svm.loss.smooth else steps, inputs)
    if rates.decay is not None:
        svm.weights.scale(rates.decay[-1])


def tiles(svm: "LinearSvm", inputs: Tensor, labels: Tensor, keys: Tensor) -> None:
    """Many short sweeps with compiled products, for a small W: torch's calls would take longer."""
    rates, rule = svm.schedule.advance(len(labels), inputs.dtype), svm.loss.compiled
    work = _work(svm, svm.weights.arrays(inputs), rates, labels, keys, holds_scores=True)
    matrix, x, is_smooth = work.table, work.source, svm.loss.smooth
    table, gram = (np.empty((rows, _SWEEP), x.dtype) for rows in (len(matrix), _SWEEP))
    steps, lanes = (
        np.empty(table.shape[::-1] if is_smooth else table.shape, x.dtype),
        lanes_of(x.dtype),
    )
    assert rule is not None
    work = work._replace(table=table, source=gram, steps=steps)
    for start in range(0, len(x), _SWEEP):
        block, part = x[start : start + _SWEEP], work.part(start, start + _SWEEP)
        score_block(matrix, block, lanes, table, gram)
        steps.fill(0)
        rule(part)
        if not is_smooth and np.count_nonzero(steps) <= SPARSE_DENSITY * steps.size:
            add_sparse_product(matrix, steps, block, part.places)
        else:
            add_block(matrix, steps.T if is_smooth else steps, block, lanes)
    svm.touched = work.asked.item() / len(x)
    if rates.decay is not None:
        svm.weights.scale(rates.decay[-1])


def loop(svm: "LinearSvm", inputs: Tensor, labels: Tensor, keys: Tensor) -> None:
    """The compiled one-sample loop, which computes only the scores that the loss asks for."""
    holds_scores = not isinstance(svm.weights, DenseWeights)
    if holds_scores and svm.loss.smooth:  # every step would go over the whole table
        return sweep(svm, inputs, labels, keys)
    rates = svm.schedule.advance(len(labels), svm.weights.bias.dtype)
    arrays = svm.weights.arrays(inputs)
    _run_compiled(svm, _work(svm, arrays, rates, labels, keys, holds_scores=holds_scores))
    if rates.decay is not None:
        svm.weights.scale(rates.decay[-1])


def minibatch(svm: "LinearSvm", inputs: Tensor, labels: Tensor, keys: Tensor) -> None:
    """One step on the block's mean loss.

    A pass's short last batch takes a step that is shorter in proportion. Otherwise each of its few
    samples would outweigh the others.
    """
    scores, draws = svm.weights(inputs), draw(keys, svm.loss.draws_per_sample)
    eta, decay = svm.schedule.advance(1, scores.dtype, len(labels) / svm.batch_size)
    steps = eta / len(labels) * _coefficients(svm, scores, labels, draws)
    if decay is not None:
        svm.weights.scale(decay[-1])
    svm.weights.bias += svm.bias_gain * steps.sum(0)
    svm.weights.add(steps.T, inputs)


def _coefficients(
    svm: "LinearSvm", scores: Tensor, labels: Tensor, draws: Tensor, *reach: Tensor
) -> Tensor:
    """A (B, M·C), from scores (B, M·C)."""
    scores, *rest = (each.unflatten(1, (-1, svm.loss.classes)) for each in (scores, *reach))
    return svm.loss(scores, labels, draws, *rest).flatten(1)


def _run_compiled(svm: "LinearSvm", work: Work) -> None:
    """Run the loss's compiled rule over a block. Threads share the classes or the candidates."""
    rule, count = svm.loss.compiled, len(work.places)
    assert rule is not None
    divided = "classes" if svm.loss.by_class else "candidates"
    every = getattr(work, divided)

    def run(part: slice) -> int:
        own = {"lots": np.empty(count, np.int64), "asked": np.zeros(1, int), divided: every[part]}
        rule(work._replace(**own))
        return own["asked"].item()

    values = count * (len(work.table) + svm.touched * work.table.shape[1])
    svm.touched = sum(share_out(run, len(every), values)) / count


def _work(
    svm: "LinearSvm",
    arrays: Arrays,
    rates: Rates,
    labels: Tensor,
    keys: Tensor,
    *,
    holds_scores: bool,
) -> Work:
    loss, given, eta = svm.loss, labels.contiguous().numpy(), rates.eta.numpy()
    return Work(
        candidates=np.arange(len(svm.candidates)),
        classes=np.arange(loss.classes),
        class_count=loss.classes,
        holds_scores=holds_scores,
        table=arrays.table.contiguous().numpy(),
        source=arrays.source.contiguous().numpy(),
        places=arrays.places.contiguous().numpy(),
        steps=arrays.steps.contiguous().numpy(),
        bias=svm.weights.bias.numpy(),
        bias_gain=svm.bias_gain,
        eta=eta,
        decay=eta[:0] if rates.decay is None else rates.decay.numpy(),
        labels=given if given.ndim == 1 else np.zeros(0, np.int64),
        label_matrix=given if given.ndim == 2 else np.zeros((0, 0), np.int8),
        keys=keys.contiguous().numpy(),
        constants=loss.constants.numpy(),
        costs=loss.costs.numpy(),
        lots=np.empty(len(given), np.int64),
        asked=np.zeros(1, int),
    )
