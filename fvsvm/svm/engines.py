"""MERGED: Ways to take a block's SGD steps. All but ``minibatch`` take the steps of a one-sample loop.

With the draws fixed, and P[i] the decay built up before step i:

    S = X Wᵀ,  L = the strictly lower triangle of X Xᵀ
    U[j] = η A[j] / P[j + 1]          the steps, in units of the block's starting weights
    A = loss(P · (S + L U) + bias)
    W ← P[B] · (W + Uᵀ X)

Repeat a block's rounds until its steps have settled, and seldom wait for the device.

Row i of the steps depends only on the rows above it, so each round settles at least one more. In
practice ten to thirty rounds settle a thousand. A round too many changes nothing, so the host
queues more than recent blocks needed, and then asks once.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from fvsvm.runtime.compute import parallel_for
from fvsvm.runtime.devices import exact_products, fast_products
from fvsvm.svm.kernels.hinge import Work
from fvsvm.svm.kernels.products import add_block, add_sparse_product, lanes_of, score_block
from fvsvm.svm.losses import Visits
from fvsvm.svm.sampler import draw
from fvsvm.svm.schedule import Rates
from fvsvm.svm.weights import SPARSE_DENSITY, Arrays, DenseWeights

FIRST_GUESS, _MOST = 8, 256  # likely rounds
_ROUNDING = 16  # units in the last place of a block's longest step


def settle(
    one_round: Callable[[Tensor], Tensor], start: Tensor, likely: int, *, smooth: bool
) -> tuple[Tensor, int]:
    """Return the steps (B, M·C) for the scores ``start``, and the next block's ``likely`` rounds.

    Those stay at about what three blocks in four need.
    """
    steps, done, enough = torch.zeros_like(start), 0, len(start)

    def run_until(last: int) -> Tensor:
        """Whether that round changes nothing."""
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
            return steps, max(likely - change, 2) if early else min(likely + 3 * change, _MOST)
        likely = done + 1


def _is_within_rounding(steps: Tensor, previous: Tensor, start: Tensor) -> Tensor:
    """Smooth steps get there long before their last bits stand still.

    A class whose weights have already overflowed never will, and is not waited for.
    """
    rounding = _ROUNDING * torch.finfo(steps.dtype).eps * steps.abs().amax(0)
    is_close = ((steps - previous).abs_().amax(0) <= rounding) & (rounding < torch.inf)
    has_overflowed = ~(start[0].abs() < torch.inf)
    return (is_close | has_overflowed).all()


if TYPE_CHECKING:
    from fvsvm.svm.linear_svm import LinearSvm

# Takes the model, then a block's inputs, labels (B,) or (B, C), and sampler keys (B,).
Engine = Callable[["LinearSvm", Tensor, Tensor, Tensor], None]

_SWEEP = 64  # samples of a short sweep


def iterate(svm: "LinearSvm", inputs: Tensor, labels: Tensor, keys: Tensor) -> None:
    """The definition, on any device: repeat A = loss(...) until A stops changing.

    Nothing is changed until the last allocation, so a GPU that is full can take a shorter block.
    """
    weights, loss, gain = svm.weights, svm.loss, svm.bias_gain
    start, gram = weights.products(inputs)
    eta, decay = svm.schedule.advance(len(labels), start.dtype)
    reach = None
    if loss.repeats and svm.task.replacement:
        reach = _by_class(svm, eta * (gram.diagonal()[:, None] + gain))
    rule = loss.rule(Visits(labels, draw(keys, loss.draws_per_sample), start.dtype, reach))

    def finite(steps: Tensor) -> Tensor:
        """Rows that have yet to settle may overflow, and 0 · ∞ would spoil the rows above them."""
        return steps.nan_to_num() if loss.smooth else steps

    if decay is None:  # the bias is then one more feature
        start, lower = (start.T + weights.bias).contiguous(), (gram + gain).tril_(-1)
    else:
        start, lower = start.T.contiguous(), gram.tril(-1)
        earlier = torch.full_like(gram, gain).tril_(-1)

    def one_round(scaled: Tensor) -> Tensor:
        """From one guess at η A to the next."""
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
    steps = eta / len(labels) * svm.loss(_by_class(svm, scores), labels, draws).flatten(1)
    shift = svm.bias_gain * steps.sum(0)  # as in `iterate`, all that allocates comes first
    svm.weights.add((steps if decay is None else steps / decay[-1]).T, inputs)
    svm.weights.bias += shift
    if decay is not None:
        svm.weights.scale(decay[-1])


def _by_class(svm: "LinearSvm", values: Tensor) -> Tensor:
    """From (B, M·C) to (B, M, C)."""
    return values.unflatten(1, (-1, svm.loss.classes))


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
    svm.touched = sum(parallel_for(run, len(every), values)) / count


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
