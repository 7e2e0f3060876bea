"""Per-sample SGD for the CPU, with a compiled ``rule`` for each hinge loss.

A step adds a multiple of a row of ``source`` to a row of ``table``. That serves two uses:

- the one-sample loop, where ``table`` is W and ``source`` the block's vectors;
- the sweep, where ``table`` is the block's scores and ``source`` its Gram matrix.

The joint losses take a block sample by sample. One-vs-rest takes it class by class, since no class
depends on another: a row of ``table`` then stays in cache, and threads can share out the classes.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fvsvm.runtime.compute import helper, kernel

DRAW_BITS = 31  # a random draw is an integer of this many bits
# The constants of the generator SplitMix64.
GOLDEN = 0x9E3779B97F4A7C15
MIXERS = (0xBF58476D1CE4E5B9, 0x94D049BB133111EB)

_u = np.uint64
_GOLDEN, _MIXER_1, _MIXER_2 = _u(GOLDEN), _u(MIXERS[0]), _u(MIXERS[1])
_TILE = 1024  # columns of a block that stay in cache while all its steps are added
_POSITIVE, _IGNORED = -1, 1 << DRAW_BITS  # below and above all draws


class Work(NamedTuple):
    """The arrays that a kernel needs for one block.

    Row m·C + c of ``table``, ``bias`` and ``steps`` is class c of candidate m.
    """

    candidates: np.ndarray  # the candidates m to work on
    classes: np.ndarray  # the classes c to work on, for a rule that goes class by class
    class_count: int  # C
    holds_scores: bool  # whether `table` holds scores, and not W
    table: np.ndarray  # (M·C, B or D); updated
    source: np.ndarray  # the vectors or their Gram matrix, with the columns of `table`
    steps: np.ndarray  # receives the steps if `table` holds scores; otherwise one row of scratch
    bias: np.ndarray  # (M·C,); updated
    bias_gain: float  # the square of the bias's constant feature
    eta: np.ndarray  # (B or 1, M·C)
    decay: np.ndarray  # (B + 1, M·C): the weight decay before each step; no rows for λ = 0
    labels: np.ndarray  # (B,); empty with several labels
    label_matrix: np.ndarray  # (B, C) of 1, 0 and -1 (ignore); empty with one label
    keys: np.ndarray  # (B,): the seeds of the samples' random draws
    constants: np.ndarray  # `Loss.constants`
    costs: np.ndarray  # (C, C): Δ; no rows for the flat cost
    draws: np.ndarray  # (B,): scratch for the samples' draws for one class
    score_count: np.ndarray  # (1,): counts the scores that the rule asks for


# The helpers allocate nothing, so their kernels skip the costly reference counts (`_nrt=False`).
# Throughout, i is a sample of the block, m a candidate and c a class.


@helper
def _split_mix_output(state: int, counter: int) -> np.uint64:
    """Return output number ``counter`` of SplitMix64, started from ``state``."""
    z = _u(state) + _u(counter + 1) * _GOLDEN
    z = (z ^ (z >> _u(30))) * _MIXER_1
    z = (z ^ (z >> _u(27))) * _MIXER_2
    return z ^ (z >> _u(31))


@kernel()
def split_mix(state: int, counters: np.ndarray) -> np.ndarray:
    """Return the outputs numbered ``counters`` of SplitMix64, started from ``state``."""
    outputs = np.empty_like(counters)
    for n in range(len(counters)):
        outputs[n] = _split_mix_output(state, counters[n])
    return outputs


@helper
def _draw(key: int, counter: int) -> np.int64:
    """Return draw number ``counter`` of a sample, as ``sampler.draw`` does."""
    return np.int64(_split_mix_output(key, counter) >> _u(64 - DRAW_BITS))


@helper
def _other_class(work: Work, i: int, counter: int) -> int:
    """Return a random class other than the label, as ``sampler.other_classes`` does."""
    pick = (_draw(work.keys[i], counter) * (work.class_count - 1)) >> DRAW_BITS
    return pick + (pick >= work.labels[i])


@helper
def _dot(a: np.ndarray, b: np.ndarray) -> float:
    total = a.dtype.type(0)
    for d in range(len(a)):
        total += a[d] * b[d]
    return total


@helper
def _add_scaled(total: np.ndarray, weight: float, values: np.ndarray) -> None:
    for d in range(len(total)):
        total[d] += weight * values[d]


@helper
def _score(work: Work, i: int, m: int, c: int) -> float:
    """Return w_c · x_i + b_c, after all the steps so far."""
    row = m * work.class_count + c
    work.score_count[0] += 1
    score = work.table[row, i] if work.holds_scores else _dot(work.table[row], work.source[i])
    if len(work.decay):
        score *= work.decay[i, row]
    return score + work.bias[row]


@helper
def _augmented_score(work: Work, i: int, m: int, c: int) -> float:
    """Return the score plus the cost Δ(y_i, c)."""
    label = work.labels[i]
    return _score(work, i, m, c) + (
        work.costs[label, c] if len(work.costs) else np.uint8(label != c)
    )


@helper
def _eta(work: Work, i: int, row: int) -> float:
    return work.eta[i if len(work.eta) > 1 else 0, row]


@helper
def _score_change(work: Work, i: int, m: int, c: int) -> float:
    """Return how far one step on sample i moves its own score for class c."""
    x = work.source[i]
    norm = x[i] if work.holds_scores else _dot(x, x)
    return _eta(work, i, m * work.class_count + c) * (norm + work.bias_gain)


@helper
def _step(work: Work, i: int, m: int, c: int, coefficient: float) -> None:
    """Add η · coefficient · x_i to w_c. If ``table`` holds scores, W follows from ``steps``."""
    row = m * work.class_count + c
    step = _eta(work, i, row) * coefficient
    work.bias[row] += work.bias_gain * step
    if len(work.decay):
        step /= work.decay[i + 1, row]
    if work.holds_scores:
        work.steps[row, i] += step
    _add_scaled(work.table[row], work.table.dtype.type(step), work.source[i])


@helper
def _negative_steps(work: Work, i: int, m: int, c: int) -> float:
    """Return how many steps sample i takes as a negative of class c, once it is drawn.

    It is 0 or 1 without replacement. With it, the repeats stop when the margin is met.
    """
    score = _score(work, i, m, c)
    if score <= -1:
        return 0.0
    drawn = 1
    while drawn < work.constants.shape[2] and work.draws[i] < work.constants[m, c, drawn]:
        drawn += 1
    if drawn == 1:
        return 1.0
    needed = np.ceil((score + 1) / _score_change(work, i, m, c))
    return needed if needed < drawn else drawn


@helper
def _draw_for_class(work: Work, c: int) -> None:
    """Fill ``draws`` for class c. Positives go below every threshold, and ignored samples above."""
    draws, least = work.draws, float(_IGNORED)
    for m in work.candidates:
        least = min(least, work.constants[m, c, 0])
    if least < _IGNORED or work.constants.shape[2] > 1:
        for i in range(len(draws)):
            draws[i] = _draw(work.keys[i], c)
    else:  # every negative is shown once, whatever its draw
        for i in range(len(draws)):
            draws[i] = 0
    for i in range(len(work.labels)):
        if work.labels[i] == c:
            draws[i] = _POSITIVE
    for i in range(len(work.label_matrix)):
        if work.label_matrix[i, c]:
            draws[i] = _POSITIVE if work.label_matrix[i, c] > 0 else _IGNORED


@kernel(_nrt=False)
def run_ovr(work: Work) -> None:
    """Take the steps of ``OneVsRest``: on each positive, and on the negatives that are drawn."""
    draws = work.draws
    for c in work.classes:
        _draw_for_class(work, c)
        for m in work.candidates:
            threshold = np.int64(np.ceil(work.constants[m, c, 0]))  # β, as a bound on the draws
            for i in range(len(draws)):
                if draws[i] >= threshold:
                    continue
                if draws[i] == _POSITIVE:
                    coefficient = 1.0 if _score(work, i, m, c) < 1 else 0.0
                else:
                    coefficient = -_negative_steps(work, i, m, c)
                if coefficient:
                    _step(work, i, m, c, coefficient)


# A joint rule returns the rival class to push down and the step's weight, which is 0 for no step.


@helper
def _mul(work: Work, i: int, m: int) -> tuple[int, float]:
    """Pick the class with the highest score plus cost, as ``Multiclass`` does."""
    rival, highest = 0, _augmented_score(work, i, m, 0)
    for c in range(1, work.class_count):
        augmented = _augmented_score(work, i, m, c)
        if augmented > highest:
            rival, highest = c, augmented
    return rival, 1.0 if rival != work.labels[i] else 0.0


@helper
def _rnk(work: Work, i: int, m: int) -> tuple[int, float]:
    """Pick one random class, and step if it violates the margin, as ``Ranking`` does."""
    rival = _other_class(work, i, 0)
    violated = _augmented_score(work, i, m, rival) > _score(work, i, m, work.labels[i])
    return rival, 1.0 if violated else 0.0


@helper
def _war(work: Work, i: int, m: int) -> tuple[int, float]:
    """Draw classes until one violates the margin, as ``WeightedRanking`` does."""
    own = _score(work, i, m, work.labels[i])
    for k in range(work.class_count - 1):
        rival = _other_class(work, i, k)
        if _augmented_score(work, i, m, rival) > own:
            return rival, work.constants[0, 0, k]
    return 0, 0.0


@kernel(inline="always")
def _run_joint(rule: Callable[[Work, int, int], tuple[int, float]], work: Work) -> None:
    """Step each sample's own class up, and the rival that ``rule`` picks down."""
    for m in work.candidates:
        for i in range(len(work.keys)):
            rival, weight = rule(work, i, m)
            if weight:
                _step(work, i, m, work.labels[i], weight)
                _step(work, i, m, rival, -weight)


# Numba caches no function that is handed another at run time, so each rule gets its own entry.
@kernel(_nrt=False)
def run_mul(work: Work) -> None:
    _run_joint(_mul, work)


@kernel(_nrt=False)
def run_rnk(work: Work) -> None:
    _run_joint(_rnk, work)


@kernel(_nrt=False)
def run_war(work: Work) -> None:
    _run_joint(_war, work)


@kernel()
def add_sparse_product(matrix: np.ndarray, steps: np.ndarray, x: np.ndarray) -> None:
    """Compute ``matrix += steps @ x``, skipping the steps that are zero."""
    rows, samples = np.nonzero(steps)
    # Tiles pay off when a row of x is used again; otherwise whole rows stream better.
    tile = _TILE if len(rows) > 2 * len(x) else matrix.shape[1]
    for start in range(0, matrix.shape[1], tile):
        for n in range(len(rows)):
            row, i, span = rows[n], samples[n], slice(start, start + tile)
            _add_scaled(matrix[row, span], steps[row, i], x[i, span])
